//! What a module's controller, or the task of one caller's pool, is told. Each sender has a bounded number of commands
//! under way.

use crate::lifecycle::Generation;
use crate::version::watch::Watch;
use crate::version::{Found, History, LaunchError, Release, Version};
use mesh_config::ModuleConfig;
use mesh_mcp::Listing;
use mesh_process::Child;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::oneshot;

/// Hears how a change has gone.
pub(crate) type Requester = oneshot::Sender<Result<(), String>>;

/// Why the version on disk is to be run. That decides what is done if it is one that was rolled back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    NewFiles,
    /// Only its secrets are to change.
    NewSecrets,
    Reload,
    Restart,
    /// A restart that also ends an operator's rollback.
    Retry,
}

pub(crate) enum Command {
    /// A call has come while children are missing.
    Demand,
    /// A call, or the probation, has an earlier deadline than the one that the controller is waiting for.
    DeadlineMoved,
    /// Run what is on disk now, under `config` if one is given, and say how that went.
    Replace {
        config: Option<Arc<ModuleConfig>>,
        occasion: Occasion,
        outcome: Requester,
    },
    /// Return to the previous version. `from` is the start of the id that the operator takes for the active one's.
    RollBack {
        from: Option<String>,
        outcome: Requester,
    },
    /// The stored history, and the release on disk if the start depends on which that is.
    Recalled(Result<History, String>, Option<Arc<Release>>),
    /// From the task with this id: the release that the candidate would run.
    Screened(tokio::task::Id, Occasion, Option<Arc<Release>>),
    /// A digest of the secret files, as they are now.
    Secrets(String),
    /// A watch on a version's files, to keep for as long as that version matters.
    Watching(Arc<Version>, Watch),
    FilesChanged(Weak<Version>),
    /// What the state folder has of a lazy module's tools.
    StoredTools(Option<Listing>),
    /// From the task with this id: whether a candidate can be launched, asked before the old version stops.
    Examined(tokio::task::Id, Found, Result<(), LaunchError>),
    /// From the task with this id: how the candidate has fared with callers' children.
    Tried(tokio::task::Id, Result<Option<Arc<Listing>>, String>),
    /// Stop the module, for this reason.
    Halt(String),
    /// To a caller's pool: let its child finish, and launch no other.
    Retire,
    /// A caller's child has come or gone.
    CallersChanged,
    /// This caller's child has ended unasked, while it ran the version in force.
    CallerCrashed(Arc<str>),
    /// To a caller's pool: its child may go on, but its next must run the version's kept files.
    FilesKept,
    Child(Generation, ChildEvent),
}

/// What happened to one child.
pub(crate) enum ChildEvent {
    /// What it is about to run, or could not.
    Found(Found),
    Launched(Arc<Child>),
    /// It is a session that is being opened with the server at this origin.
    Connecting(String),
    /// It has finished the handshake and listed these tools.
    Ready(Arc<Listing>),
    ToolsChanged(Arc<Listing>),
    /// How its health call has gone.
    Checked(Result<(), String>),
    /// A call at it has run out of the module's time.
    TimedOut,
    /// It was told to drain, and has answered everything.
    Drained,
    /// It will take no call: it could not start, or it has ended.
    Lost(Lost),
    /// Its whole process tree is gone.
    Gone,
}

#[derive(Default)]
pub(crate) struct Lost {
    pub(crate) cause: String,
    pub(crate) stderr: String,
    /// It is the child for `_node`, and was never launched for want of a file or folder of that name.
    pub(crate) lacks_own_files: bool,
    /// It was never launched, for want of something that any version would need.
    pub(crate) is_shortage: bool,
    /// Its server leads back to this node, so its tools must not be passed round again.
    pub(crate) is_loop: bool,
    /// Bounds on the backoff, if it could not start.
    pub(crate) pause: Option<RangeInclusive<Duration>>,
}
