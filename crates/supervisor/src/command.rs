//! What a module's controller, or the task of one caller's pool, is told. Each sender has a bounded number of commands
//! under way.

use crate::lifecycle::Generation;
use crate::version::Version;
use crate::version::watch::Watch;
use mesh_config::ModuleConfig;
use mesh_mcp::Listing;
use mesh_process::Child;
use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::oneshot;

pub(crate) enum Command {
    /// A call has come while children are missing.
    Demand,
    /// A call has an earlier deadline than the one that the controller is waiting for.
    DeadlineMoved,
    /// Run what is on disk now, under `config` if one is given, and say how that went.
    Replace {
        config: Option<Arc<ModuleConfig>>,
        outcome: oneshot::Sender<Result<(), String>>,
    },
    /// A watch on a version's files, to keep for as long as that version matters.
    Watching(Arc<Version>, Watch),
    FilesChanged(Weak<Version>),
    /// What the state folder has of a lazy module's tools.
    StoredTools(Option<Listing>),
    /// The gate's verdict, from the task with this id, on a candidate that is examined before the old version stops.
    Examined(tokio::task::Id, Result<(), String>),
    /// From the task with this id: how the candidate has fared with callers' children.
    Tried(tokio::task::Id, Result<Option<Arc<Listing>>, String>),
    /// Stop the module, for this reason.
    Halt(String),
    /// To a caller's pool: let its child finish, and launch no other.
    Retire,
    /// A caller's child has come or gone.
    CallersChanged,
    Child(Generation, ChildEvent),
}

/// What happened to one child.
pub(crate) enum ChildEvent {
    Launched(Arc<Child>),
    /// It is a session that is being opened with the server at this origin.
    Connecting(String),
    /// It has finished the handshake and listed these tools.
    Ready(Arc<Listing>),
    ToolsChanged(Arc<Listing>),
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
    /// Its server leads back to this node, so its tools must not be passed round again.
    pub(crate) is_loop: bool,
    /// Bounds on the backoff, if it could not start.
    pub(crate) pause: Option<RangeInclusive<Duration>>,
}
