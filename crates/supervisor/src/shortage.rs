//! Failures that come from the machine, and say nothing about a version: a full disk, or no descriptors, memory or
//! processes left. What fails in this way is tried again.

use mesh_process::{FileError, SpawnError};
use rustix::io::Errno;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) trait Shortage {
    fn is_shortage(&self) -> bool;
}

impl Shortage for io::Error {
    fn is_shortage(&self) -> bool {
        use ErrorKind::{OutOfMemory, QuotaExceeded, StorageFull, WouldBlock};
        matches!(self.kind(), StorageFull | QuotaExceeded | OutOfMemory | WouldBlock)
            || matches!(Errno::from_io_error(self), Some(Errno::MFILE | Errno::NFILE))
    }
}

impl Shortage for FileError {
    fn is_shortage(&self) -> bool {
        match self {
            Self::Unreadable { cause, .. } | Self::Unwritable { cause, .. } | Self::Thread(cause) => {
                cause.is_shortage()
            }
            Self::Stalled { .. } => false,
        }
    }
}

impl Shortage for SpawnError {
    fn is_shortage(&self) -> bool {
        match self {
            Self::Ledger { cause, .. } | Self::Keeper(cause) | Self::Other { cause, .. } => cause.is_shortage(),
            _ => false,
        }
    }
}

/// `None` for a file that cannot be read. A shortage is an error, since it says nothing about the file.
pub(crate) fn if_readable<T>(path: &Path, read: io::Result<T>) -> Result<Option<T>, FileError> {
    match read {
        Err(cause) if cause.is_shortage() => Err(FileError::Unreadable { path: path.to_owned(), cause }),
        read => Ok(read.ok()),
    }
}

/// When to try again. The pause doubles from one try to the next.
#[derive(Default)]
pub(crate) struct Retry {
    due: Option<Instant>,
    pause: Duration,
}

impl Retry {
    pub(crate) fn schedule(&mut self, now: Instant) -> Instant {
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        *self.due.insert(now + self.pause)
    }

    pub(crate) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Says so once for each time that it was scheduled.
    pub(crate) fn take_if_due(&mut self, now: Instant) -> bool {
        self.due.take_if(|due| *due <= now).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_try_is_due_once_after_a_pause_that_doubles_up_to_a_limit() {
        let (mut retry, mut now) = (Retry::default(), Instant::now());
        let mut pauses = Vec::new();
        for _ in 0..7 {
            let due = retry.schedule(now);
            assert!(!retry.take_if_due(now) && retry.take_if_due(due) && !retry.take_if_due(due));
            pauses.push((due - now).as_secs());
            now = due;
        }
        assert_eq!(pauses, [1, 2, 4, 8, 16, 30, 30]);
    }

    #[test]
    fn what_is_wrong_with_a_program_is_no_shortage() {
        let of_launch = |errno: Errno| SpawnError::Other { path: "shop".into(), cause: errno.into() }.is_shortage();
        let shortages = [Errno::NOSPC, Errno::DQUOT, Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::AGAIN];
        assert!(shortages.into_iter().all(of_launch));
        assert!(![Errno::NOENT, Errno::ACCESS, Errno::NOEXEC, Errno::TOOBIG].into_iter().any(of_launch));
    }
}
