//! Records of what has happened: to a call, to a module, and to an event that nobody could handle.

use crate::caller::Origin;
use crate::error::ErrorKind;
use crate::method::Method;
use crate::trace_id::TraceId;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How one call ended. Every call that reaches a node makes exactly one, whether it ran or was refused.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub struct CallRecord<'a> {
    pub origin: &'a Origin,
    /// The name that the caller used, which the module may not list.
    pub tool: &'a str,
    /// `None` for a call to a tool.
    pub method: Option<Method>,
    /// From arrival to answer.
    pub duration: Duration,
    /// The part of that since it was handed to a child; `None` if it never was.
    pub at_bundle: Option<Duration>,
    pub trace_id: Option<TraceId>,
    /// The kind of failure and its message, with secrets masked; `None` for a success.
    pub failure: Option<(ErrorKind, &'a str)>,
}

impl CallRecord<'_> {
    /// How long it waited for a child.
    pub fn queue_time(&self) -> Duration {
        self.duration.saturating_sub(self.at_bundle.unwrap_or_default())
    }
}

/// The body of a message on `mesh.node.<node>.lifecycle.<module>`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
#[doc(hidden)]
pub struct LifecycleEvent {
    /// What happened, such as `launch` or `stop`.
    pub event: String,
    pub node: String,
    pub module: String,
    /// The seats that the module holds or stands by for.
    pub seats: Vec<String>,
    /// The child that it happened to.
    pub pid: Option<u32>,
    pub message: String,
    /// In RFC 3339.
    pub time: String,
}

/// How the reaction to an event failed for good. Stored with the event, in the header [`DEAD`](crate::header::DEAD).
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The version of this record.
    pub format: u32,
    /// `<module>.<event>`.
    pub event: String,
    /// The module that was to react.
    pub module: String,
    /// The tool that was called.
    pub tool: String,
    /// How often the event was delivered.
    pub deliveries: u64,
    /// Why the last try failed.
    pub error: String,
    /// Where the letter's data is `null`: whether that stands for data too large to keep. Release 0.1.0 did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_omitted: Option<bool>,
    /// After a retry that failed: the number, in their stream, of the letter that this one replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<u64>,
}
