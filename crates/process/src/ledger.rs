//! A folder with a file for each living tree, by which a later owner ends what an earlier one left.
//!
//! `<MESH_LAUNCH>.launch` holds the lines `mesh-launch 1`, `boot <boot id>`, and `process <pid> <start time>`
//! for the keeper and then the program. Nothing is synced: what a power cut loses, it also ends.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::procfs::{BOOT_ID, Identity, Stat};
use crate::strays::{self, Mark, Trace};
use crate::{SpawnError, owner};

const HEADER: &str = "mesh-launch 1";
const EXTENSION: &str = "launch";

/// The record of an owner's trees. Hold a [`Lock`](crate::Lock) beside it: a sweep ends any other owner's.
#[derive(Clone, Debug)]
pub struct Ledger {
    folder: Arc<Path>,
    boot: Arc<str>,
}

/// Why a sweep is incomplete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum LedgerError {
    #[error("cannot read the ledger entry {path}: {cause} (end what it launched, then delete it)")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("cannot sweep {path}: {cause}")]
    Unswept { path: PathBuf, cause: io::Error },
}

impl Ledger {
    /// Opens the ledger in `folder`, which is created if missing.
    pub fn open(folder: impl AsRef<Path>) -> io::Result<Ledger> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let boot = fs::read_to_string(BOOT_ID)
            .map_err(|cause| io::Error::new(cause.kind(), format!("cannot read {BOOT_ID}: {cause}")))?;
        Ok(Ledger { folder: std::path::absolute(folder)?.into(), boot: boot.trim().into() })
    }

    /// Whether no tree is recorded.
    pub fn is_empty(&self) -> io::Result<bool> {
        Ok(self.files()?.is_empty())
    }

    /// Kills what earlier owners left, waits up to `timeout` for it to die, and says how many processes that was.
    pub async fn sweep(&self, timeout: Duration) -> Result<usize, LedgerError> {
        let unswept = |path: &Path, cause| LedgerError::Unswept { path: path.into(), cause };
        let (mut traces, mut swept, mut unreadable) = (Vec::new(), Vec::new(), None);
        for path in self.files().map_err(|cause| unswept(&self.folder, cause))? {
            match self.read(&path) {
                Ok(Some(trace)) if owner::TREES.lock().contains_key(&trace.mark) => {}
                Ok(trace) => {
                    traces.extend(trace);
                    swept.push(path);
                }
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => unreadable = Some(LedgerError::Unreadable { path, cause }),
            }
        }
        let mut ended = 0;
        if !traces.is_empty() {
            ended = strays::end(traces, timeout).await.map_err(|cause| unswept(&self.folder, cause))?;
        }
        for path in swept {
            match fs::remove_file(&path) {
                Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(unswept(&path, cause)),
                _ => {}
            }
        }
        unreadable.map_or(Ok(ended), Err)
    }

    fn files(&self) -> io::Result<Vec<PathBuf>> {
        let mut files = fs::read_dir(&self.folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        files.retain(|path| path.extension().is_some_and(|extension| extension == EXTENSION));
        Ok(files)
    }

    /// `None` if nothing of the entry's can be alive.
    fn read(&self, path: &Path) -> io::Result<Option<Trace>> {
        let text = fs::read_to_string(path)?;
        // Its owner died before writing it, and so before launching; or the power was cut.
        if text.bytes().all(|byte| byte == 0) {
            return Ok(None);
        }
        let parse = || {
            let mark = Mark::parse(path.file_stem()?.to_str()?)?;
            let mut lines = text.trim_end_matches('\0').lines();
            lines.next().filter(|&header| header == HEADER)?;
            let boot = lines.next()?.strip_prefix("boot ")?;
            let process = |line: &str| {
                let (pid, started) = line.strip_prefix("process ")?.split_once(' ')?;
                Some(Identity { pid: pid.parse().ok()?, started: started.parse().ok()? })
            };
            let known = lines.map(process).collect::<Option<_>>()?;
            Some((*boot == *self.boot).then_some(Trace { mark, known }))
        };
        parse().ok_or_else(|| io::Error::other(format!("it is not in the format {HEADER:?}")))
    }

    pub(crate) fn record(&self, mark: Mark, keeper: u32) -> Result<Entry, SpawnError> {
        let path = self.folder.join(format!("{mark}.{EXTENSION}"));
        let processes = Vec::from_iter(Stat::of(keeper).map(|stat| stat.identity));
        let text = format!("{HEADER}\nboot {}\n{}", self.boot, String::from_iter(processes.iter().map(line)));
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let entry = Entry { path, processes };
        match file.and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => Ok(entry),
            Err(cause) => {
                entry.remove();
                Err(SpawnError::Ledger { path: self.folder.to_path_buf(), cause })
            }
        }
    }
}

fn line(process: &Identity) -> String {
    format!("process {} {}\n", process.pid, process.started)
}

/// One tree's file.
pub(crate) struct Entry {
    path: PathBuf,
    pub(crate) processes: Vec<Identity>,
}

impl Entry {
    /// Records the program, unless it is gone already. If that fails, its marks still find it.
    pub(crate) fn add(&mut self, program: u32) {
        let keeper = self.processes.first().map(|keeper| keeper.pid);
        if let Some(stat) = Stat::of(program).filter(|stat| Some(stat.parent) == keeper) {
            self.processes.push(stat.identity);
            let file = File::options().append(true).open(&self.path);
            let _ = file.and_then(|mut file| file.write_all(line(&stat.identity).as_bytes()));
        }
    }

    /// If this fails, the next sweep finds nothing alive and removes the file.
    pub(crate) fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}
