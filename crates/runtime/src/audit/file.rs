//! Appends the audit log to a file.

use super::entry::Format;
use super::queue::{Batch, Queue};
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

const OPEN_TIMEOUT: Duration = Duration::from_secs(10);
/// How many records go into one write.
const CHUNK: usize = 256;

/// Returns once the file is open.
pub(super) async fn start(path: &Path, format: Format) -> Result<Arc<Queue>, String> {
    let queue = Arc::new(Queue::new(path.display().to_string()));
    let (opened, is_open) = oneshot::channel();

    let mut sink = FileSink { path: path.to_owned(), format, file: None };
    let entries = queue.clone();
    let run = move || {
        let _ = opened.send(sink.file().map(drop));
        entries.drain(|batch| sink.store(batch));
    };

    let failed = |cause: String| format!("the audit file {} cannot be opened: {cause}", path.display());
    std::thread::Builder::new().name("audit-file".into()).spawn(run).map_err(|error| failed(error.to_string()))?;
    match tokio::time::timeout(OPEN_TIMEOUT, is_open).await {
        Ok(Ok(outcome)) => outcome.map(|()| queue).map_err(|error| failed(error.to_string())),
        _ => Err(failed(format!("no answer in {OPEN_TIMEOUT:?} (is it on a stalled mount?)"))),
    }
}

struct FileSink {
    path: PathBuf,
    format: Format,
    /// `None` after a failure, so that each batch tries anew.
    file: Option<File>,
}

impl FileSink {
    fn file(&mut self) -> io::Result<&mut File> {
        match &mut self.file {
            Some(file) => Ok(file),
            closed => Ok(closed.insert(open(&self.path)?)),
        }
    }

    fn store(&mut self, batch: &Batch) -> Result<(), (usize, String)> {
        if batch.reopens {
            match open(&self.path) {
                Ok(file) => self.file = Some(file),
                Err(error) => {
                    let path = self.path.display();
                    tracing::error!(target: "mesh", "the audit file {path} cannot be opened again, so the old one stays: {error}");
                }
            }
        }

        let mut stored = 0;
        let mut lines = Vec::new();
        for chunk in batch.entries.chunks(CHUNK) {
            lines.clear();
            for entry in chunk {
                entry.write(&self.format, &mut lines);
                lines.push(b'\n');
            }

            let mut rest = &lines[..];
            if let Err(error) = self.file().and_then(|file| write_all(file, &mut rest)) {
                self.file = None;
                let whole_lines = lines[..lines.len() - rest.len()].iter().filter(|byte| **byte == b'\n').count();
                return Err((batch.entries.len() - stored - whole_lines, error.to_string()));
            }
            stored += chunk.len();
        }

        if let Some(file) = self.file.as_ref().filter(|_| batch.is_last) {
            // A pipe or a terminal cannot be synced, and need not be.
            let _ = file.sync_data();
        }
        Ok(())
    }
}

/// Leaves in `rest` what was not written.
fn write_all(file: &mut File, rest: &mut &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match file.write(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => *rest = &rest[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn open(path: &Path) -> io::Result<File> {
    let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;

    // A full disk or a power cut may have left half a line, which must not swallow the next record.
    let mut last = [b'\n'];
    if let Some(offset) = file.metadata()?.len().checked_sub(1)
        && File::open(path).and_then(|reader| reader.read_exact_at(&mut last, offset)).is_ok()
        && last != [b'\n']
    {
        file.write_all(b"\n")?;
    }
    Ok(file)
}
