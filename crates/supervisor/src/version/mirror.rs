//! The folder that an old program or script runs from. It repeats the file's path, with the copy in the file's place
//! and a link for each of its neighbours, so that `dirname $0`, imports and `node_modules` lead where they did.

use super::release::Original;
use mesh_process::{FileAccess, with_files};
use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

/// How the names of mirrors begin, in a module's folder.
pub(super) const PREFIX: &str = "run-";
/// The file in a mirror that lists its copies.
const LIST: &str = "copies.json";
const MOST_NEIGHBOURS: usize = 10_000;
/// A folder further up that has more entries, as `/tmp` may, is no part of a project, and gets no links.
const MOST_IN_ANCESTOR: usize = 1000;

pub(super) struct Copy<'a> {
    pub(super) path: PathBuf,
    pub(super) original: &'a Original,
}

/// Removed when it is dropped.
pub(crate) struct Mirror {
    /// In the module's folder: the mirror, or a link to it.
    entry: PathBuf,
    root: PathBuf,
}

impl Mirror {
    /// A bundle that `is_confined` cannot see into the state folder, so its mirror is among the temporary files.
    pub(super) fn build(copies: &[&Copy], folder: &Path, is_confined: bool, files: &FileAccess) -> io::Result<Self> {
        let mirror = Self::create(folder, is_confined)?;
        let places: Vec<_> = copies.iter().map(|copy| mirror.path_of(&copy.original.path)).collect();
        fs::write(mirror.root.join(LIST), serde_json::to_vec(&places)?)?;

        for (copy, place) in copies.iter().zip(&places) {
            fs::create_dir_all(place.parent().unwrap_or(place))?;
            if is_confined || fs::hard_link(&copy.path, place).is_err() {
                fs::copy(&copy.path, place)?;
                imitate(place, copy.original.mode & 0o555, copy.original.user, copy.original.group)?;
            }
        }

        let folders: BTreeSet<_> = copies.iter().flat_map(|copy| copy.original.path.ancestors().skip(1)).collect();
        for folder in folders {
            let metadata = files.stat(folder).map_err(io::Error::other)?;
            let holds_a_copy = copies.iter().any(|copy| copy.original.path.parent() == Some(folder));
            mirror.link_entries(folder, holds_a_copy)?;

            // Whoever could not reach the original cannot reach the copy.
            if let Some(original) = metadata.filter(|_| is_confined) {
                imitate(&mirror.path_of(folder), original.mode() & 0o055 | 0o700, original.uid(), original.gid())?;
            }
        }

        if is_confined {
            fs::set_permissions(&mirror.root, Permissions::from_mode(0o711))?;
        }
        Ok(mirror)
    }

    fn create(folder: &Path, is_confined: bool) -> io::Result<Self> {
        let parent = if is_confined { std::env::temp_dir() } else { folder.to_owned() };
        let prefix = format!("{PREFIX}mesh-tools-");
        let root =
            tempfile::Builder::new().prefix(&prefix).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;

        let entry = folder.join(root.path().file_name().unwrap_or_default());
        if is_confined {
            symlink(root.path(), &entry)?;
        }
        Ok(Self { entry, root: root.keep() })
    }

    fn link_entries(&self, folder: &Path, holds_a_copy: bool) -> io::Result<()> {
        let most = if holds_a_copy { MOST_NEIGHBOURS } else { MOST_IN_ANCESTOR };
        let entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().take(most + 1).collect();
        if entries.len() > most && holds_a_copy {
            return Err(io::Error::other(format!("{} has more than {most} entries", folder.display())));
        }
        if entries.len() > most {
            return Ok(());
        }

        // Python would put what it compiles from the old script among the operator's files.
        for entry in entries.iter().filter(|entry| entry.file_name() != "__pycache__") {
            match symlink(entry.path(), self.path_of(&entry.path())) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns once it is gone, so that a node which stops leaves none.
    pub(crate) async fn remove(mut self) {
        let entry = std::mem::take(&mut self.entry);
        let _ = with_files(move |_| remove(&entry)).await;
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// Where it has an absolute path.
    pub(super) fn path_of(&self, path: &Path) -> PathBuf {
        self.root.join("tree").join(path.strip_prefix("/").unwrap_or(path))
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        // What is not done when the node exits is done at its next start.
        let entry = std::mem::take(&mut self.entry);
        if !entry.as_os_str().is_empty() {
            let _ = std::thread::Builder::new().name("files".into()).spawn(move || remove(&entry));
        }
    }
}

fn imitate(path: &Path, mode: u32, user: u32, group: u32) -> io::Result<()> {
    // Only root can give a file away, and only root can run a bundle as another user.
    if chown(path, Some(user), Some(group)).is_err() {
        return fs::set_permissions(path, Permissions::from_mode(mode | 0o500));
    }
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Removes what the node has put into a mirror. Files that the bundle has made there stay, and are named in the log.
pub(super) fn remove(entry: &Path) {
    let root = fs::read_link(entry).unwrap_or_else(|_| entry.to_owned());

    // After a reboot, a name among the temporary files may be somebody else's.
    let is_ours = |root: fs::Metadata| root.is_dir() && root.uid() == rustix::process::geteuid().as_raw();
    if fs::symlink_metadata(&root).is_ok_and(is_ours) {
        let list = fs::read(root.join(LIST)).unwrap_or_default();
        let mut copies: Vec<PathBuf> = serde_json::from_slice(&list).unwrap_or_default();
        copies.push(root.join(LIST));

        if let Some(file) = remove_own(&root, &copies) {
            let file = file.display();
            return tracing::warn!(target: "mesh", "an earlier version has left {file} beside its copy; move or delete it");
        }
    }
    let _ = fs::remove_file(entry);
}

/// Returns a file that had to stay, if any did.
fn remove_own(folder: &Path, copies: &[PathBuf]) -> Option<PathBuf> {
    let mut foreign = None;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (Ok(kind), path) = (entry.file_type(), entry.path()) else { continue };
        if kind.is_dir() && entry.file_name() == "__pycache__" {
            let _ = fs::remove_dir_all(path);
        } else if kind.is_dir() {
            foreign = remove_own(&path, copies).or(foreign);
        } else if kind.is_file() && !copies.contains(&path) {
            foreign = Some(path);
        } else {
            let _ = fs::remove_file(path);
        }
    }
    let _ = fs::remove_dir(folder);
    foreign
}
