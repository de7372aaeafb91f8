//! The node's copies of programs and scripts. Each is named by its digest, in the folder of its module. Modules that
//! run the same file share one copy, by hard links.

use super::release::{Contents, LARGEST_READ, Release, Role};
use crate::shortage::Shortage;
use bytesize::ByteSize;
use mesh_process::{FileAccess, FileError};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

const MOST_REMEMBERED: usize = 32;
/// Copying reports its progress after each part of this size.
const CHUNK: u64 = 1 << 20;

/// Holds the copy of one file, and is locked while that is being made.
type Slot = Arc<Mutex<Option<PathBuf>>>;

/// By the file's stamp, so that a thousand modules with one program read it once.
static RECENT: Mutex<VecDeque<(String, Slot)>> = Mutex::new(VecDeque::new());

/// Copies a file into `folder`, and returns its digest. The inner error says why there is no copy.
pub(super) fn keep(
    file: &Path,
    size: u64,
    stamp: &str,
    folder: &Path,
    files: &FileAccess,
) -> Result<io::Result<String>, FileError> {
    if size > LARGEST_READ {
        return Ok(Err(io::Error::other(format!("it is larger than {}", ByteSize(LARGEST_READ)))));
    }

    let slot = slot_for(stamp);
    let mut copy = loop {
        // This fails once the job that holds the slot is stuck.
        files.stat(file)?;
        if let Some(copy) = slot.try_lock_for(Duration::from_millis(500)) {
            break copy;
        }
    };

    let linked = copy.as_deref().and_then(|copy| link(copy, folder).ok());
    let kept = match linked {
        Some(path) => Ok(path),
        None => copy_into(file, size, folder, files),
    };
    Ok(kept.map(|path| copy.insert(path).file_name().unwrap_or_default().to_string_lossy().into_owned()))
}

/// Makes the copies that a release lacks, and says whether it now has them all. Fails only if another try may work.
pub(super) fn catch_up(release: &Release, folder: &Path, files: &FileAccess) -> Result<bool, FileError> {
    let mut has_all = true;
    for part in release.parts.iter().filter(|part| part.lacks_copy()) {
        let copy = folder.join(&part.digest);
        if files.stat(&copy)?.is_some() {
            continue;
        }

        let contents = Contents::list(part.role, &part.path, &[], files)?;
        if let [(_, file)] = contents.files.as_slice()
            && contents.stamp() == part.stamp
            && let Err(cause) = keep(&part.path, file.len(), &part.stamp, folder, files)?
            && cause.is_shortage()
        {
            return Err(FileError::Unwritable { path: copy, cause });
        }
        has_all &= copy.exists();
    }
    Ok(has_all)
}

fn slot_for(stamp: &str) -> Slot {
    let mut recent = RECENT.lock();
    if let Some((_, slot)) = recent.iter().find(|(known, _)| known == stamp) {
        return slot.clone();
    }

    let slot = Slot::default();
    recent.push_front((stamp.to_owned(), slot.clone()));
    recent.truncate(MOST_REMEMBERED);
    slot
}

fn link(copy: &Path, folder: &Path) -> io::Result<PathBuf> {
    let path = folder.join(copy.file_name().unwrap_or_default());
    match fs::hard_link(copy, &path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(path),
    }
}

/// The copy is what gets hashed, so its name is right even if the file is being overwritten.
fn copy_into(file: &Path, size: u64, folder: &Path, files: &FileAccess) -> io::Result<PathBuf> {
    // To find out by writing would fill the disk for a moment, and fail launches and audit records.
    let disk = rustix::fs::statvfs(folder)?;
    let free_blocks = if rustix::process::geteuid().is_root() { disk.f_bfree } else { disk.f_bavail };
    if disk.f_blocks > 0 && free_blocks.saturating_mul(disk.f_frsize) < size {
        return Err(rustix::io::Errno::NOSPC.into());
    }

    let mut original = File::open(file)?.take(LARGEST_READ);
    let mut draft = tempfile::NamedTempFile::with_prefix_in("draft-", folder)?;
    while io::copy(&mut (&mut original).take(CHUNK), draft.as_file_mut())? > 0 {
        files.note_progress();
    }

    let draft = draft.into_temp_path();
    fs::set_permissions(&draft, Permissions::from_mode(0o500))?;
    let path = folder.join(digest_of(&draft, files).map_err(into_cause)?);
    draft.persist(&path)?;
    Ok(path)
}

fn into_cause(error: FileError) -> io::Error {
    match error {
        FileError::Unreadable { cause, .. } => cause,
        error => io::Error::other(error),
    }
}

pub(super) fn digest_of(copy: &Path, files: &FileAccess) -> Result<String, FileError> {
    Contents::list(Role::Program, copy, &[], files)?.digest(files)
}
