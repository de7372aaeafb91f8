//! The door's files: reading one within a limit, and telling whether it has changed since.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// About 100,000 tokens.
pub(crate) const LARGEST_FILE: usize = 16 << 20;
/// Two writes within one tick of the kernel's clock get the same time.
const FINE_TICK: Duration = Duration::from_millis(50);
/// The same on a file system that keeps whole seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Reads a regular file. It does not wait for a pipe's writer.
pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(rustix::fs::OFlags::NONBLOCK.bits() as i32).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }

    let mut bytes = Vec::new();
    if file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)? > LARGEST_FILE {
        return Err(io::Error::other(format!("it is larger than {} MiB", LARGEST_FILE >> 20)));
    }
    Ok(bytes)
}

/// Changes when a file is written, replaced or removed. All zero if there is none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    /// Since 1970. Unlike the time of modification, no program can set it back.
    changed: Duration,
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Self {
        let Ok(file) = fs::metadata(path) else { return Self::default() };
        let changed = Duration::new(file.ctime().unsigned_abs(), file.ctime_nsec() as u32);
        Self { device: file.dev(), inode: file.ino(), size: file.size(), changed }
    }

    /// Whether any write from now on is sure to give another stamp.
    pub(crate) fn is_settled(self) -> bool {
        let tick = if self.changed.subsec_nanos() == 0 { COARSE_TICK } else { FINE_TICK };
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().abs_diff(self.changed) > tick
    }
}
