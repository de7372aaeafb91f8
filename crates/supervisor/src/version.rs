//! What a module runs. A [`Version`] is one set of settings, and [`Resolved`] is what those come to at one launch.
//! Nothing here knows of children.

mod admission;
mod files;
mod id;
mod resolved;
pub(crate) mod store;
mod versions;
pub mod watch;

pub(crate) use admission::Admission;
pub(crate) use files::Snapshot;
pub(crate) use resolved::{Inputs, Resolved, program_of_callers};
pub(crate) use versions::{FileChange, Versions};

use crate::context::NodeContext;
use crate::lifecycle::Policy;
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
}

/// One set of a module's settings. It never changes: a reload makes another.
pub(crate) struct Version {
    config: Arc<ModuleConfig>,
    /// For a caller's child: the module's version, which is the one that the gate judges.
    general: Option<Arc<Version>>,
}

impl Version {
    pub(crate) fn new(config: Arc<ModuleConfig>) -> Arc<Self> {
        Arc::new(Self { config, general: None })
    }

    /// This version with a caller's name for `${caller}`.
    pub(crate) fn for_caller(self: &Arc<Self>, caller: &str) -> Arc<Self> {
        Arc::new(Self { config: Arc::new(self.config.for_caller(caller)), general: Some(self.clone()) })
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
