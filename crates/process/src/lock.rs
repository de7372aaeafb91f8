//! A file that one living process holds at a time. It reads `mesh-lock 1`, then `pid <holder>`.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const BEFORE_PID: &str = "mesh-lock 1\npid ";

/// An exclusive lock, which ends when it is dropped or its process dies. No child inherits it.
#[derive(Debug)]
pub struct Lock(File);

/// Why a lock was not taken.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum LockError {
    #[error("it is held by process {pid}")]
    Held { pid: u32 },
    #[error("cannot lock {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl Lock {
    /// Takes the lock at `path`, creating the file if it is missing.
    pub fn take(path: impl AsRef<Path>) -> Result<Lock, LockError> {
        let path = path.as_ref();
        let failed = |cause| LockError::Io { path: path.into(), cause };
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path).map_err(failed)?;
        // A holder writes its pid just after it has the lock.
        for _ in 0..100 {
            match file.try_lock() {
                Ok(()) => {
                    let text = format!("{BEFORE_PID}{}\n", std::process::id());
                    file.set_len(0).and_then(|()| (&file).write_all(text.as_bytes())).map_err(failed)?;
                    return Ok(Lock(file));
                }
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
                Err(TryLockError::WouldBlock) => {}
            }
            let text = fs::read_to_string(path).map_err(failed)?;
            if let Some(pid) = text.strip_prefix(BEFORE_PID).and_then(|pid| pid.trim().parse().ok()) {
                return Err(LockError::Held { pid });
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Err(failed(io::Error::other("it is held by a process that does not name itself")))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while another thread's new child still has a copy of the descriptor.
        let _ = self.0.set_len(0);
        let _ = self.0.unlock();
    }
}
