//! What a module runs. A [`Version`] is one set of settings, and [`Resolved`] is what those come to at one launch.
//! A [`Release`] is a version together with the files that it had, by which it can be run again after they have changed.
//! Nothing here knows of children.

mod admission;
mod archive;
mod copies;
mod files;
mod history;
mod id;
mod imports;
mod mirror;
mod paths;
mod release;
mod report;
mod resolved;
mod restore;
pub(crate) mod store;
mod survey;
mod versions;
pub mod watch;

pub(crate) use admission::Admission;
pub(crate) use archive::Archive;
pub use archive::tidy_versions;
pub(crate) use files::Snapshot;
pub(crate) use history::{History, Reason, Rejected};
pub(crate) use id::VersionId;
pub(crate) use mirror::Mirror;
pub(crate) use release::Release;
pub(crate) use report::report;
pub(crate) use resolved::{Inputs, Resolved, program_of_callers};
pub(crate) use versions::{FileChange, Versions};

use crate::context::NodeContext;
use crate::lifecycle::Policy;
use crate::shortage::Shortage;
use mesh_config::{ModuleConfig, Swap, Watch};
use mesh_process::{FileAccess, FileError, with_files};
use mesh_protocol::is_caused_by_name;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why a version was not launched.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    /// A variable is not set, or a file that the settings name cannot be used.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    File(#[from] FileError),
    /// The program cannot be run. Secrets are masked in the message.
    #[error("{0}")]
    Spawn(String),
    #[error("it has `verify`, and nothing here can run a scenario")]
    NoGate,
    #[error("the version on disk was rejected by verify: {0}")]
    Rejected(String),
    #[error("its files changed while they were being verified")]
    ChangedWhileVerified,
    /// An earlier release cannot be run as it was.
    #[error("{0}")]
    NotKept(String),
    /// The machine lacks something that any version would need. Secrets are masked in the message.
    #[error("{0}")]
    Shortage(String),
}

impl Shortage for LaunchError {
    fn is_shortage(&self) -> bool {
        match self {
            Self::Shortage(_) => true,
            Self::File(error) => error.is_shortage(),
            _ => false,
        }
    }
}

/// What a launch has found on disk. That is known even if it then fails.
#[derive(Clone, Default)]
pub(crate) struct Found {
    /// `None` if it cannot be told, as without a state folder.
    pub(crate) release: Option<Arc<Release>>,
    /// Why the child may have loaded other files than those of `release`.
    pub(crate) doubt: Option<String>,
    /// A digest of its secret files.
    pub(crate) secrets: Option<String>,
}

/// One set of a module's settings. It never changes: a reload makes another.
pub(crate) struct Version {
    config: Arc<ModuleConfig>,
    /// For a caller's child: the module's version, which is the one that the gate judges.
    general: Option<Arc<Version>>,
    /// The files to run, if not those that are on disk.
    kept: Option<Arc<Release>>,
}

impl Version {
    pub(crate) fn new(config: Arc<ModuleConfig>) -> Arc<Self> {
        Arc::new(Self { config, general: None, kept: None })
    }

    /// One that runs an earlier release under the `current` settings. If that cannot be, its launch says why.
    pub(crate) fn returning_to(release: &Arc<Release>, current: &Arc<ModuleConfig>) -> Arc<Self> {
        let config = release.config_under(current).unwrap_or_else(|_| current.clone());
        Arc::new(Self { config, general: None, kept: Some(release.clone()) })
    }

    pub(crate) fn kept(&self) -> Option<&Arc<Release>> {
        self.kept.as_ref()
    }

    /// This version with a caller's name for `${caller}`.
    pub(crate) fn for_caller(self: &Arc<Self>, caller: &str) -> Arc<Self> {
        let config = Arc::new(self.config.for_caller(caller));
        Arc::new(Self { config, general: Some(self.clone()), kept: self.kept.clone() })
    }

    pub(crate) fn general(&self) -> Option<&Arc<Version>> {
        self.general.as_ref()
    }

    pub(crate) fn config(&self) -> &Arc<ModuleConfig> {
        &self.config
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy {
            replicas: self.config.replicas,
            stop_first: self.config.swap == Swap::StopFirst,
            drain_timeout: self.config.drain_timeout,
        }
    }

    /// Reads the variables and files that the settings name, as they are now.
    pub(crate) fn resolve(&self, node: &NodeContext, files: &FileAccess) -> Result<Resolved, LaunchError> {
        Resolved::read(self.config.clone(), node, files)
    }

    /// For a version that cannot be resolved: as much as is needed to find its files.
    pub(crate) fn resolve_files(&self, node: &NodeContext, files: &FileAccess) -> Option<Resolved> {
        let config = Some(&self.config).filter(|config| !config.is_remote())?;
        Resolved::read(config.without_environment().into(), node, files).ok()
    }

    /// The secret files that its launch reads. For a caller's child, those that the module's own does not.
    pub(crate) fn secret_files(&self) -> Vec<PathBuf> {
        let shared = self.general.as_ref().map(|general| general.secret_files()).unwrap_or_default();
        self.config.launch_secret_files().into_iter().filter(|file| !shared.contains(file)).collect()
    }

    /// Changes when the contents of those files do.
    pub(crate) async fn secrets_digest(&self) -> Option<String> {
        let paths = Some(self.secret_files()).filter(|paths| !paths.is_empty())?;
        with_files(move |files| files::fingerprint(&paths, "", files)).await.ok()?.ok()
    }

    /// Whether it cannot be launched for a caller because of a path that has that caller's name in it.
    pub(crate) async fn lacks_files_of(self: &Arc<Self>, caller: &str, node: &Arc<NodeContext>) -> bool {
        let (version, caller, node) = (self.clone(), caller.to_owned(), node.clone());
        let lacks_files = with_files(move |files| {
            let error_for = |caller: &str| version.for_caller(caller).launch_error(&node, files);
            error_for(&caller).is_some_and(|error| is_caused_by_name(&caller, &error, error_for))
        });
        lacks_files.await.unwrap_or(false)
    }

    fn launch_error(&self, node: &NodeContext, files: &FileAccess) -> Option<String> {
        match self.resolve(node, files) {
            Ok(resolved) => resolved.find_executable(node, files).err(),
            Err(error) => Some(error.to_string()),
        }
    }

    /// The paths whose change is a new version. `program` is the file that `command` names, if that is known.
    pub(crate) fn watched_paths(&self, program: Option<&Path>) -> Vec<PathBuf> {
        watched_paths(&self.config, program)
    }
}

fn watched_paths(config: &ModuleConfig, program: Option<&Path>) -> Vec<PathBuf> {
    match &config.watch {
        Watch::Command => program.map(Path::to_owned).into_iter().collect(),
        Watch::Paths(paths) => paths.clone(),
        Watch::Off => Vec::new(),
    }
}
