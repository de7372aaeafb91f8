//! A module's folder under `versions/` in the state folder: its history, and the copies that its releases need.

use super::history::History;
use super::release::Release;
use super::resolved::Resolved;
use super::restore::{Plan, Restored};
use super::survey::Survey;
use super::{LaunchError, copies, mirror, store};
use crate::context::NodeContext;
use mesh_config::ModuleConfig;
use mesh_process::{FileAccess, FileError, with_files};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

const FORMAT: u32 = 1;
const HISTORY: &str = "history.json";
/// How long the folder of a module that the node no longer has is kept.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    history: T,
}

pub(crate) struct Archive {
    /// `None` where nothing is kept, as under `verify` and `inspect`.
    folder: Option<PathBuf>,
    /// The history could not be read, so nothing in the folder is changed.
    is_closed: AtomicBool,
    /// The releases that anybody still holds. Their copies are needed.
    in_use: Mutex<Vec<Weak<Release>>>,
    /// Held while the folder is changed, so that a copy is not removed before its release is in use.
    turn: tokio::sync::Mutex<()>,
    /// The history that is waiting to be written.
    unsaved: Mutex<Option<Arc<History>>>,
}

impl Archive {
    pub(crate) fn new(node: &NodeContext, module: &str) -> Self {
        let folder = node.state_dir.as_ref().map(|state| state.join("versions").join(module));
        Self {
            folder,
            is_closed: AtomicBool::new(false),
            in_use: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
            unsaved: Mutex::default(),
        }
    }

    fn open_folder(&self) -> Option<PathBuf> {
        self.folder.clone().filter(|_| !self.is_closed.load(Relaxed))
    }

    /// What an earlier run has stored.
    pub(crate) async fn load(&self) -> Result<History, String> {
        let Some(folder) = self.open_folder() else { return Ok(History::default()) };
        let history = with_files(move |files| read(&folder, files)).await;
        let history = history.unwrap_or_else(|error| Err(error.to_string()));

        match &history {
            Ok(history) => self.in_use.lock().extend(history.releases().map(Arc::downgrade)),
            Err(_) => self.is_closed.store(true, Relaxed),
        }
        history
    }

    /// The release that is on disk, whose copies exist from now on.
    pub(crate) async fn survey(
        &self,
        config: Arc<ModuleConfig>,
        resolved: Arc<Resolved>,
    ) -> Result<Option<Arc<Release>>, FileError> {
        let Some(folder) = self.open_folder() else { return Ok(None) };
        let _turn = self.turn.lock().await;

        let known = self.releases_in_use();
        let release = with_files(move |files| {
            files.stat(&folder)?;
            // If this fails, so does the copy, which then says why.
            let _ = create(&folder);
            let new = Survey { folder: &folder, known: &known, files }.release(&config, &resolved)?;

            let is_same = |old: &&Arc<Release>| {
                (&old.id, &old.parts, &old.links, &old.definition) == (&new.id, &new.parts, &new.links, &new.definition)
            };
            if let Some(same) = known.iter().find(is_same) {
                return Ok::<_, FileError>(same.clone());
            }

            let new = Arc::new(new);
            remove_unused(&folder, &[known, vec![new.clone()]].concat());
            Ok(new)
        })
        .await??;

        let mut in_use = self.in_use.lock();
        if !in_use.iter().any(|known| known.as_ptr() == Arc::as_ptr(&release)) {
            in_use.push(Arc::downgrade(&release));
        }
        Ok(Some(release))
    }

    /// Makes the copies that failed when this release was found, and says whether it now has them all.
    pub(crate) async fn catch_up(&self, release: Arc<Release>) -> Result<bool, FileError> {
        let Some(folder) = self.open_folder().filter(|_| release.lacks_copies()) else { return Ok(true) };
        let _turn = self.turn.lock().await;
        with_files(move |files| copies::catch_up(&release, &folder, files)).await?
    }

    /// Points a launch at an earlier release.
    pub(crate) fn restore(
        &self,
        release: &Release,
        resolved: &mut Resolved,
        files: &FileAccess,
    ) -> Result<Restored, LaunchError> {
        let folder = self.folder.as_deref().unwrap_or(Path::new(""));
        Plan::make(release, folder, files)?.apply(resolved, folder, files)
    }

    /// Why an earlier release could not be run now, if so.
    pub(crate) async fn check(&self, release: Arc<Release>, current: &Arc<ModuleConfig>) -> Result<(), LaunchError> {
        release.config_under(current).map_err(LaunchError::NotKept)?;
        let folder = self.folder.clone().unwrap_or_default();
        with_files(move |files| Plan::make(&release, &folder, files).map(drop)).await?
    }

    /// Makes this the history that the next [`Archive::flush`] writes.
    pub(crate) fn save(&self, history: Arc<History>) {
        *self.unsaved.lock() = Some(history);
    }

    /// Returns once the latest history has been written, and the copies that nobody needs are gone.
    pub(crate) async fn flush(&self) -> Result<(), FileError> {
        let _turn = self.turn.lock().await;
        let Some((folder, history)) = self.open_folder().zip(self.unsaved.lock().take()) else { return Ok(()) };

        let written = self.write(folder, history.clone()).await;
        if written.is_err() {
            // Each later flush tries again, and so reports the error too.
            self.unsaved.lock().get_or_insert(history);
        }
        written
    }

    async fn write(&self, folder: PathBuf, history: Arc<History>) -> Result<(), FileError> {
        let in_use = self.releases_in_use();
        with_files(move |files| {
            let path = folder.join(HISTORY);
            files.stat(&path)?;
            let written =
                create(&folder).and_then(|()| store::replace_file(&path, &Stored { format: FORMAT, history }));
            written.map_err(|cause| FileError::Unwritable { path, cause })?;

            remove_unused(&folder, &in_use);
            Ok(())
        })
        .await?
    }

    fn releases_in_use(&self) -> Vec<Arc<Release>> {
        let mut in_use = self.in_use.lock();
        in_use.retain(|release| release.strong_count() > 0);
        in_use.iter().filter_map(Weak::upgrade).collect()
    }
}

fn create(folder: &Path) -> std::io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn read(folder: &Path, files: &FileAccess) -> Result<History, String> {
    // A loss of power can leave a file empty that has just been written.
    let path = folder.join(HISTORY);
    if files.stat(&path).map_err(|error| error.to_string())?.is_none_or(|file| file.len() == 0) {
        return Ok(History::default());
    }

    let unreadable = |error: &dyn std::fmt::Display| format!("cannot read {}: {error}", path.display());
    let bytes = fs::read(&path).map_err(|error| unreadable(&error))?;
    let header: Stored<serde::de::IgnoredAny> = serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))?;
    if header.format != FORMAT {
        return Err(unreadable(&format!("it has format {}, of a later release", header.format)));
    }
    serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))
}

fn is_mirror(entry: &fs::DirEntry) -> bool {
    entry.file_name().to_string_lossy().starts_with(mirror::PREFIX)
}

fn remove_unused(folder: &Path, in_use: &[Arc<Release>]) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_needed = in_use.iter().flat_map(|release| &release.parts).any(|part| name == *part.digest);
        if !is_needed && name != HISTORY && !is_mirror(&entry) {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// For a node's start, before any launch: removes the mirrors of its last run, and forgets the modules that it has not
/// had for a long time.
#[doc(hidden)]
pub fn tidy_versions(state_dir: &Path, is_configured: impl Fn(&str) -> bool) {
    for module in fs::read_dir(state_dir.join("versions")).into_iter().flatten().flatten() {
        let folder = module.path();
        let age = module.metadata().and_then(|folder| folder.modified()).ok().and_then(|time| time.elapsed().ok());
        for entry in fs::read_dir(&folder).into_iter().flatten().flatten().filter(is_mirror) {
            mirror::remove(&entry.path());
        }

        if is_configured(&module.file_name().to_string_lossy()) {
            let _ = fs::File::open(&folder).and_then(|folder| folder.set_modified(SystemTime::now()));
        } else if age.is_some_and(|age| age > FORGOTTEN_AFTER) {
            remove_unused(&folder, &[]);
            let _ = fs::remove_file(folder.join(HISTORY)).and_then(|()| fs::remove_dir(&folder));
        }
    }
}
