//! The request and the answer of the command `recent`: the finished calls that a node still remembers.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Which calls are wanted. A call must meet every condition that is set.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CallFilter {
    /// Empty for all modules.
    pub module: String,
    pub caller: Option<String>,
    pub failed: bool,
    /// Only calls that took at least this long, from arrival to answer.
    pub slow_ms: f64,
}

impl CallFilter {
    pub fn matches(&self, module: &str, caller: &str, has_failed: bool, duration: Duration) -> bool {
        (self.module.is_empty() || self.module == module)
            && self.caller.as_ref().is_none_or(|wanted| wanted == caller)
            && (has_failed || !self.failed)
            && millis(duration) >= self.slow_ms
    }
}

/// The body of `recent`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentRequest {
    #[serde(flatten)]
    pub filter: CallFilter,
    /// The `last` of an earlier answer, to get only the calls that have finished since.
    pub after: u64,
    /// The most calls to return. The latest are chosen.
    pub limit: Option<usize>,
}

/// The answer to `recent`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecentAnswer {
    /// Oldest first.
    pub calls: Vec<CallSummary>,
    /// The number of the latest call, whether or not it is among `calls`. Numbers also grow across restarts.
    pub last: u64,
    /// Whether calls that were asked for may have been forgotten, or were left out for `limit`.
    pub incomplete: bool,
}

/// One call, for an operator.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallSummary {
    /// When it was answered, in RFC 3339.
    pub time: String,
    pub node: String,
    /// Empty if the call named a seat that the node does not have, or nothing at all.
    pub module: String,
    /// The tool's name, or a method such as `resources/read`.
    pub tool: String,
    pub caller: String,
    /// `ok`, or the kind of failure.
    pub outcome: String,
    /// The start of the failure's message.
    pub error: Option<String>,
    /// From arrival to answer.
    pub duration_ms: f64,
    /// How long it waited for a child.
    pub queue_ms: f64,
    /// How long a child had it. `None` if it reached none.
    pub bundle_ms: Option<f64>,
    pub trace_id: Option<String>,
}

/// Milliseconds, to the microsecond.
pub fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}
