//! How calls fail.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

/// What sort of failure a node reports.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is malformed. The tool did not run.
    BadRequest,
    /// There is no such tool, or the module does not offer what was asked for. Nothing ran.
    UnknownTool,
    /// The tool ran, and its reply does not fit the bus.
    TooLarge,
    /// The queue was full, the deadline passed in it, or the caller is past a rule's rate. The tool did not run.
    Busy,
    /// The caller withdrew the call. The tool may have run.
    Cancelled,
    /// The tool ran and failed.
    ToolError,
    /// The bundle ended. The tool may have run.
    Exited,
    /// The bundle cannot start, or the seat is not held here. The tool did not run.
    Unavailable,
    /// The bundle did not answer in time. The tool may have run.
    Timeout,
    /// No access rule grants the call, or the module needs a named caller. The tool did not run.
    Forbidden,
    /// The child that held the caller's session has ended. The tool did not run, and the next call begins anew.
    SessionLost,
    /// A kind that is newer than this crate.
    #[serde(other)]
    Other,
}

impl ErrorKind {
    /// Its value of `Nats-Service-Error-Code`.
    pub fn code(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::Forbidden => 403,
            Self::UnknownTool => 404,
            Self::SessionLost => 410,
            Self::TooLarge => 413,
            Self::Busy => 429,
            Self::Cancelled => 499,
            Self::ToolError | Self::Other => 500,
            Self::Exited => 502,
            Self::Unavailable => 503,
            Self::Timeout => 504,
        }
    }
}

impl std::fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A node's answer to a call that failed: the `error` of the reply's body.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// What sort it is.
    pub kind: ErrorKind,
    /// Its cause.
    pub message: String,
    /// The module that was called; empty if the request named none that the node has.
    pub module: String,
    /// The node that answered.
    pub node: String,
    /// If the bundle answered with a JSON-RPC error: the rest of that error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rpc: Option<Box<RpcError>>,
    /// If the caller is past a rule's rate: in how many milliseconds it will be let in again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
}

/// What a JSON-RPC error has beside its message.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RpcError {
    /// Its `code`.
    pub code: i64,
    /// Its `data`, as the bundle wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
}

impl RpcError {
    /// `data` is JSON text.
    #[doc(hidden)]
    pub fn new(code: i64, data: Option<String>) -> Box<Self> {
        Box::new(Self { code, data: data.and_then(|data| RawValue::from_string(data).ok()) })
    }
}

impl PartialEq for RpcError {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code && self.data.as_deref().map(RawValue::get) == other.data.as_deref().map(RawValue::get)
    }
}

impl Eq for RpcError {}

/// The body of a failure's reply.
#[derive(Debug, Serialize, Deserialize)]
#[doc(hidden)]
pub struct FailureBody {
    pub error: Failure,
}

impl FailureBody {
    pub fn new(kind: ErrorKind, message: &str, module: &str, node: &str) -> Self {
        let (message, module, node) = (message.to_owned(), module.to_owned(), node.to_owned());
        Self { error: Failure { kind, message, module, node, rpc: None, retry_after_ms: None } }
    }
}
