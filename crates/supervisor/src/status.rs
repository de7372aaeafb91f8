//! How a module stands, as others see it.

use crate::lifecycle::State;
use crate::version::History;
use mesh_config::ModuleConfig;
use mesh_mcp::Listing;
use mesh_process::Child;
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

/// How a module stands.
#[derive(Clone)]
#[non_exhaustive]
pub struct Status {
    /// What a call would meet.
    pub state: State,
    /// The configuration in force: until a replacement serves, still the old one.
    pub config: Arc<ModuleConfig>,
    /// The tools that it exposes, once they are known.
    pub listing: Option<Arc<Listing>>,
    /// The last failure and its consequence, until a new version or a start that works has put it right.
    pub error: Option<String>,
    /// The cause of that failure alone.
    pub last_cause: Option<String>,
    /// When that failure happened.
    pub cause_time: Option<SystemTime>,
    /// Settings that name a tool or a seat which the bundle does not list.
    pub warnings: Vec<String>,
    /// How many children it has launched.
    pub launches: u64,
    /// When the newest serving child began to serve.
    pub since: Option<Instant>,
    /// The configuration that was asked for last, whether it is in force, being tried or has failed.
    #[doc(hidden)]
    pub requested: Arc<ModuleConfig>,
    /// With `isolate`: each caller's or session's child, in the order of their callers' names.
    #[doc(hidden)]
    pub callers: Arc<[CallerChild]>,
    /// Why its health calls fail, from when they do in every child until one passes.
    #[doc(hidden)]
    pub unhealthy: Option<String>,
    /// What runs is older than the files or the settings that are asked for.
    #[doc(hidden)]
    pub is_behind: bool,
    /// The settings that are asked for are those of a version that was rolled back.
    #[doc(hidden)]
    pub is_held_back: bool,
    /// The earliest that the active version's probation can end, while it is on probation.
    #[doc(hidden)]
    pub probation_ends: Option<SystemTime>,
    pub(crate) history: Arc<History>,
    pub(crate) processes: Vec<Process>,
    /// It was stopped, and all its children are gone.
    pub(crate) over: bool,
}

/// A child's process. A status may be kept for long, and must not keep the descriptors of a child that has gone open.
#[derive(Clone)]
pub(crate) struct Process {
    pub(crate) pid: u32,
    child: Weak<Child>,
}

impl Process {
    pub(crate) fn of(child: &Arc<Child>) -> Self {
        Self { pid: child.pid(), child: Arc::downgrade(child) }
    }
}

/// How one caller's child, or one session's, stands.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct CallerChild {
    pub caller: Arc<str>,
    pub state: State,
    pub pids: Vec<u32>,
    /// Why it last ended or failed to start.
    pub last_cause: Option<Arc<str>>,
}

impl Status {
    pub(crate) fn starting(config: Arc<ModuleConfig>) -> Self {
        Self {
            state: State::Starting,
            requested: config.clone(),
            config,
            listing: None,
            error: None,
            last_cause: None,
            cause_time: None,
            warnings: Vec::new(),
            launches: 0,
            since: None,
            callers: Arc::default(),
            unhealthy: None,
            is_behind: false,
            is_held_back: false,
            probation_ends: None,
            history: Arc::default(),
            processes: Vec::new(),
            over: false,
        }
    }

    /// The bundle's own processes: starting, serving or draining.
    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().map(|process| process.pid).collect()
    }

    /// The bytes that those processes and their descendants have in memory now.
    pub fn memory(&self) -> u64 {
        self.processes.iter().filter_map(|process| process.child.upgrade()).map(|child| child.usage().memory).sum()
    }

    pub(crate) fn same_as(&self, other: &Self) -> bool {
        self.state == other.state
            && Arc::ptr_eq(&self.config, &other.config)
            && Arc::ptr_eq(&self.requested, &other.requested)
            && self.listing.as_ref().map(Arc::as_ptr) == other.listing.as_ref().map(Arc::as_ptr)
            && self.error == other.error
            && self.cause_time == other.cause_time
            && self.launches == other.launches
            && self.since == other.since
            && self.pids() == other.pids()
            && self.warnings == other.warnings
            && self.callers == other.callers
            && self.unhealthy == other.unhealthy
            && self.is_behind == other.is_behind
            && self.is_held_back == other.is_held_back
            && self.probation_ends == other.probation_ends
            && Arc::ptr_eq(&self.history, &other.history)
            && self.over == other.over
    }
}
