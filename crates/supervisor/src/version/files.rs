//! How a change in a version's files shows: in their metadata, or in their contents.
//!
//! Stored ids and keys are made from these digests, so the bytes that go into them must not change.

use super::id::Digest;
use crate::shortage::if_readable;
use mesh_process::{FileAccess, FileError, with_files};
use sha2::{Digest as _, Sha256};
use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A watched folder is looked into this far and no further.
const MOST_ENTRIES: usize = 10_000;
const DEEPEST: usize = 16;

/// A digest of files' metadata, which shows a change without reading them.
pub(super) type Stamp = [u8; 32];

/// Some files as they were at one moment.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Snapshot {
    paths: Vec<PathBuf>,
    stamp: Stamp,
}

impl Snapshot {
    pub(super) fn take(paths: Vec<PathBuf>, files: &FileAccess) -> Result<Self, FileError> {
        Ok(Self { stamp: stamp(&paths, files)?, paths })
    }

    /// Whether the files are still as they were.
    pub(crate) async fn is_current(&self) -> Result<bool, FileError> {
        let paths = self.paths.clone();
        Ok(with_files(move |files| stamp(&paths, files)).await?? == self.stamp)
    }
}

/// Entries of a watched folder that change when a program merely runs, or that are too many to watch.
pub(super) fn is_ignored(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || name == "__pycache__" || name == "node_modules"
}

/// Each path that exists and all that is under it, links followed, in a fixed order.
pub(super) fn walk(paths: &[PathBuf], files: &FileAccess) -> Result<Vec<(PathBuf, Metadata)>, FileError> {
    walk_up_to(MOST_ENTRIES, paths, files)
}

pub(super) fn walk_up_to(
    most_entries: usize,
    paths: &[PathBuf],
    files: &FileAccess,
) -> Result<Vec<(PathBuf, Metadata)>, FileError> {
    let mut found = Vec::new();
    let mut stack: Vec<_> = paths.iter().rev().map(|path| (path.clone(), 0)).collect();

    while found.len() < most_entries
        && let Some((path, depth)) = stack.pop()
    {
        let Some(metadata) = files.stat(&path)? else { continue };
        if metadata.is_dir() && depth < DEEPEST {
            stack.extend(entries_of(&path)?.into_iter().rev().map(|entry| (entry, depth + 1)));
        }
        found.push((path, metadata));
    }
    Ok(found)
}

pub(super) fn entries_of(folder: &Path) -> Result<Vec<PathBuf>, FileError> {
    let Some(entries) = if_readable(folder, fs::read_dir(folder))? else { return Ok(Vec::new()) };
    let mut paths: Vec<_> =
        entries.flatten().filter(|entry| !is_ignored(&entry.file_name())).map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}

pub(super) fn stamp(paths: &[PathBuf], files: &FileAccess) -> Result<Stamp, FileError> {
    let mut hash = Sha256::new();
    for (path, file) in walk(paths, files)? {
        if file.is_file() {
            hash.update(format!("{path:?}{}", facts(&file)));
        }
    }
    Ok(hash.finalize().into())
}

/// The metadata that changes when a file's contents do.
pub(super) fn facts(file: &Metadata) -> String {
    format!("{:?}", (file.ino(), file.size(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()))
}

/// One digest of `context` and of the files' names and contents.
pub(super) fn fingerprint(paths: &[PathBuf], context: &str, files: &FileAccess) -> Result<String, FileError> {
    let mut digest = Digest::default();
    digest.raw(context);

    for (path, file) in walk(paths, files)? {
        if file.is_file() {
            files.stat(&path)?;
            digest.raw(format!("{path:?}{}", file.size()));
            add_contents(&mut digest, &path, files).map_err(|cause| FileError::Unreadable { path, cause })?;
        }
    }
    Ok(digest.finish())
}

pub(super) fn add_contents(digest: &mut Digest, path: &Path, files: &FileAccess) -> io::Result<()> {
    let mut file = File::open(path)?;
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let count = file.read(&mut buffer)?;
        if count == 0 {
            return Ok(());
        }
        digest.raw(&buffer[..count]);
        files.note_progress();
    }
}
