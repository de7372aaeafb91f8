//! An operator's commands to one node and their answers, on `mesh.node.<node>.ctl.<verb>`.

use crate::catalogue::State;
use crate::latency::Histogram;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// How often a node reports that a command is still under way, to a sender that accepts progress.
#[doc(hidden)]
pub const HEARTBEAT: Duration = Duration::from_secs(2);

/// The body of a command. Each verb reads the fields that it needs.
#[doc(hidden)]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ControlRequest {
    /// The module that the command is about.
    pub module: String,
    /// For `logs`: only the lines with a higher number.
    pub after: u64,
    /// For `retry` and `drop`: the dead letter's number in its stream.
    pub sequence: u64,
    /// For `retry` and `drop`: if given, the letter must be of an event with this id. For `rollback`: if given,
    /// the active version must have it.
    pub id: Option<String>,
    /// For `restart`: run the version on disk even if an operator has rolled it back.
    pub retry: bool,
}

/// What a node can be told to do with a dead letter.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LetterAction {
    Retry,
    Drop,
}

/// What has become of a dead letter: the answer to `retry` and `drop`.
#[doc(hidden)]
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
#[non_exhaustive]
pub enum LetterOutcome {
    /// The tool succeeded, and the letter was removed.
    Handled,
    /// It was removed.
    Dropped,
    /// The call failed again, and the letter has the new cause.
    Failed { error: String },
    /// It is as it was.
    Stays { error: String },
    /// It was no longer there.
    Gone,
    /// No answer came. No node says this.
    Unknown { error: String },
}

/// The answer to `status`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The node's name.
    pub node: String,
    /// Its version of mesh-tools.
    pub version: String,
    /// Its process.
    pub pid: u32,
    /// How long it has run.
    pub uptime_ms: u64,
    /// Why it should not be sent calls, if so.
    pub unready: Option<String>,
    /// What it can do beyond the first release, as in its catalogue.
    #[serde(default)]
    pub features: Vec<String>,
    /// How many audit records it has failed to store.
    #[serde(default)]
    pub audit_records_lost: u64,
    /// By name.
    pub modules: Vec<ModuleStatus>,
}

/// How one module is doing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModuleStatus {
    /// The module's name.
    pub name: String,
    /// How it stands.
    pub state: State,
    /// The bundle's `serverInfo` version.
    pub version: Option<String>,
    /// The bundle's own processes.
    pub pids: Vec<u32>,
    /// How long its newest child has served.
    pub uptime_ms: Option<u64>,
    /// The resident bytes of its process trees.
    pub memory: u64,
    /// How many children it has launched.
    pub launches: u64,
    /// Calls answered.
    pub calls: u64,
    /// Those among them that failed.
    pub errors: u64,
    /// The time from arrival to answer of all those calls.
    pub call_time_us: u64,
    /// The same calls, by how long each took.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Histogram::is_empty")]
    pub latency: Histogram,
    /// Calls at a child now.
    pub in_flight: u64,
    /// Calls waiting now.
    pub queued: u64,
    /// Why a child last ended or failed to start, for as long as that holds.
    pub last_cause: Option<String>,
    /// When that happened, in RFC 3339.
    pub last_cause_time: Option<String>,
    /// Settings that name a tool or a seat which the bundle does not list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// How often it has returned to its previous version since it was added to the node.
    #[serde(default)]
    pub rollbacks: u64,
    /// While its version is on probation: the earliest that this can end, in RFC 3339.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub probation_ends: Option<String>,
    /// Whether it has access rules.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_rules: bool,
    /// `caller` or `session`, if each has a child of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isolate: Option<String>,
    /// With `isolate`: each caller's or session's child.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildStatus>,
}

/// How one caller's child, or one session's, is doing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChildStatus {
    /// The caller's name.
    pub caller: String,
    /// How it stands.
    pub state: State,
    /// Its process, and during a swap its successor's.
    pub pids: Vec<u32>,
    /// Why it last ended or failed to start, until it has started again.
    pub last_cause: Option<String>,
}

/// The answer to `versions` and `rollback`.
#[doc(hidden)]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ModuleVersions {
    /// `None` until one has served.
    pub active: Option<ServedVersion>,
    /// What a rollback returns to.
    pub previous: Option<ServedVersion>,
    /// The latest comes first.
    pub rejected: Vec<RejectedVersion>,
    /// While the active version is on probation: the earliest that this can end, in RFC 3339.
    pub probation_ends: Option<String>,
}

/// A version that has taken calls.
#[doc(hidden)]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ServedVersion {
    /// The start of a digest of its files and settings.
    pub id: String,
    /// The bundle's `serverInfo` version.
    pub version: Option<String>,
    /// When it last took over, in RFC 3339.
    pub since: String,
    /// Whether it has passed its probation, or had none.
    pub proven: bool,
    /// Why it cannot be launched again, if so.
    pub problem: Option<String>,
}

/// A version that was turned down.
#[doc(hidden)]
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RejectedVersion {
    pub id: String,
    pub version: Option<String>,
    /// In RFC 3339.
    pub time: String,
    /// `start`, `probation` or `operator`.
    pub reason: String,
    pub cause: String,
    /// Whether it is left alone until an operator asks for it.
    pub held: bool,
}

/// One row of the answer to `calls`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenCall {
    /// The tool's name.
    pub tool: String,
    /// How long ago it arrived.
    pub age_ms: u64,
    /// Whether it still waits for a child.
    pub queued: bool,
    /// Its caller's name.
    #[serde(default)]
    pub caller: String,
    /// The part of its age that it has waited for a child. An older node does not say.
    #[serde(default)]
    pub queue_ms: Option<u64>,
}

/// One row of the answer to `logs`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    /// Counts up from 1; a gap means that the ring dropped lines.
    pub number: u64,
    /// In RFC 3339.
    pub time: String,
    /// The line.
    pub text: String,
}

/// The answer to `reload`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reloaded {
    /// Modules that were started.
    pub added: Vec<String>,
    /// Modules that were swapped.
    pub changed: Vec<String>,
    /// Modules whose access rules, or the groups that those name, have changed. That takes no swap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub access: Vec<String>,
    /// Modules that are draining.
    pub removed: Vec<String>,
    /// Those added or changed that could not start, and why.
    pub failed: BTreeMap<String, String>,
    /// Keys that changed and take effect only at a restart.
    pub needs_restart: Vec<String>,
    /// What was skipped in the configuration, and each module's [warnings](ModuleStatus::warnings).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
