//! The audit log's records, as they are stored in a file or a stream.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::borrow::Cow;

/// The `format` of the records that this release writes.
pub const FORMAT: u32 = 1;
/// The `caller` of a control command.
pub const OPERATOR: &str = "operator";
/// The `outcome` of what did not fail.
pub const OK: &str = "ok";

/// One call or control command, on one line. Later formats may add members.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditRecord<'a> {
    pub format: u32,
    /// When it was answered, in RFC 3339.
    pub time: Cow<'a, str>,
    pub node: Cow<'a, str>,
    pub caller: Cow<'a, str>,
    /// The delegate that spoke for the caller.
    pub via: Option<Cow<'a, str>>,
    pub module: Option<Cow<'a, str>>,
    /// MCP's method, or `ctl/<verb>`.
    pub method: Cow<'a, str>,
    /// The tool's name, the prompt's, or the resource's URI.
    pub tool: Option<Cow<'a, str>>,
    /// [`OK`], or the kind of failure.
    pub outcome: Cow<'a, str>,
    pub duration_ms: f64,
    /// The bundle's `serverInfo` version.
    pub version: Option<Cow<'a, str>>,
    pub trace_id: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Box<RawValue>>,
}
