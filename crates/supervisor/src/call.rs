//! A call, and the one answer that it gets.

use crate::audience::{Asking, Channel, Listener};
use crate::audited::Audited;
use bytes::Bytes;
use mesh_mcp::json::Object;
use mesh_mcp::{Listing, Tool};
use mesh_protocol::{ErrorKind, LogLevel, Method, Origin, RpcError, TraceId};
use mesh_telemetry::Span;
use std::sync::Arc;
use std::time::Duration;

/// What a caller asks of a module.
#[non_exhaustive]
pub struct Call {
    /// The tool's name as listed.
    pub tool: Box<str>,
    /// One JSON object, or nothing.
    pub arguments: Bytes,
    /// The caller's own deadline, counted from arrival. It cannot lengthen the module's.
    pub timeout: Option<Duration>,
    /// Whether the answer is the whole MCP result.
    pub whole: bool,
    /// Whether the caller wants to hear of progress.
    pub progress: bool,
    /// More members of a tool's `params`: one JSON object, or nothing.
    #[doc(hidden)]
    pub params: String,
    /// The least severe log messages that the caller wants.
    #[doc(hidden)]
    pub log_level: Option<LogLevel>,
    /// Whether the caller takes an `input_required` result, and repeats the call itself.
    #[doc(hidden)]
    pub accepts_input_required: bool,
    /// Whose it is. The node's own go to no caller's child.
    #[doc(hidden)]
    pub origin: Origin,
    /// The token of the child that its session had. No other may take it.
    #[doc(hidden)]
    pub session_child: Option<Box<str>>,
    #[doc(hidden)]
    pub recording: Recording,
    /// If it is no call to a tool. `tool` is then the method's name, and `arguments` its `params`.
    pub(crate) method: Option<Method>,
    pub(crate) meta: Object,
}

/// What a call carries along only for its record.
#[derive(Default)]
#[doc(hidden)]
pub struct Recording {
    /// The trace that the call belongs to.
    pub trace_id: Option<TraceId>,
    /// Set if traces are on. It ends with the record.
    pub span: Option<Span>,
    /// Set if the record goes to the audit log.
    pub audited: Option<Box<Audited>>,
}

impl Call {
    /// A call with nothing but its arguments.
    pub fn new(tool: impl Into<Box<str>>, arguments: Bytes) -> Self {
        Self {
            tool: tool.into(),
            arguments,
            timeout: None,
            whole: false,
            progress: false,
            params: String::new(),
            log_level: None,
            accepts_input_required: false,
            origin: Origin::Node,
            session_child: None,
            recording: Recording::default(),
            method: None,
            meta: Object::new(),
        }
    }

    /// A request for another of MCP's methods. Its answer is the whole result.
    #[doc(hidden)]
    pub fn for_method(method: Method, params: Bytes) -> Self {
        Self { method: Some(method), ..Self::new(method.name(), params) }
    }

    /// `None` for a call to a tool.
    #[doc(hidden)]
    pub fn method(&self) -> Option<Method> {
        self.method
    }

    /// Hands the bundle a string in `_meta`.
    pub fn add_meta(&mut self, key: &str, value: &str) {
        self.meta = std::mem::take(&mut self.meta).string(key, value);
    }
}

/// A call that has not been answered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct InFlight {
    /// The tool's name.
    pub tool: String,
    /// How long ago it arrived.
    pub age: Duration,
    /// Whether it still waits for a child.
    pub queued: bool,
    /// Its caller's name.
    pub caller: String,
    /// The part of its age since it was handed to a child.
    #[doc(hidden)]
    pub at_bundle: Option<Duration>,
}

/// Whoever waits for a call. Its methods must neither block nor call into the module.
pub trait Caller: Send {
    /// Called exactly once.
    fn answer(self: Box<Self>, outcome: Result<Answer, Failure>);

    /// What the module calls in place of [`Caller::answer`], for a caller that cannot take every answer.
    #[doc(hidden)]
    fn deliver(self: Box<Self>, outcome: Result<Answer, Failure>) -> Result<(), TooLarge> {
        self.answer(outcome);
        Ok(())
    }

    /// The tool's `progress`, `total` and `message`, as a JSON object.
    fn progress(&self, _report: String) {}

    /// What [`Module::cancel`](crate::Module::cancel) knows this call by.
    fn key(&self) -> Option<&str> {
        None
    }

    /// Another name that a cancellation may give it.
    #[doc(hidden)]
    fn second_key(&self) -> Option<&str> {
        None
    }

    /// Where its notifications or questions go, if it takes any. Callers with the same address may see each other's.
    #[doc(hidden)]
    fn address(&self, _channel: Channel) -> Option<&str> {
        None
    }

    /// The way to its address for notifications.
    #[doc(hidden)]
    fn listener(&self) -> Option<Box<dyn Listener>> {
        None
    }

    /// Prepares a question, if it takes any. `params` is JSON text.
    #[doc(hidden)]
    fn ask(&self, _method: &str, _params: &str) -> Option<Asking> {
        None
    }

    /// Asked just before a call to a tool goes to a child with this list, which may refuse it.
    #[doc(hidden)]
    fn permit(&mut self, _listing: &Arc<Listing>) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether a hint may name this tool.
    #[doc(hidden)]
    fn may_see(&self, _tool: &Tool) -> bool {
        true
    }

    /// The call goes to its session's own child, which has this token.
    #[doc(hidden)]
    fn join_session(&mut self, _child: &Arc<str>) {}
}

impl Caller for tokio::sync::oneshot::Sender<Result<Answer, Failure>> {
    fn answer(self: Box<Self>, outcome: Result<Answer, Failure>) {
        let _ = self.send(outcome);
    }
}

/// An answer did not fit, and its caller was told so in these words.
#[doc(hidden)]
pub struct TooLarge(pub String);

/// A call's result.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Answer {
    /// One JSON value.
    pub body: Bytes,
    /// How many parts of the tool's result the body leaves out.
    pub omitted: usize,
    /// Whether what follows it, such as the next page, must come to this node.
    #[doc(hidden)]
    pub is_located: bool,
    /// The tool's words, if the body is a whole result with `isError`.
    pub(crate) tool_error: Option<String>,
}

/// Why a call has no result.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// What sort of failure it is.
    pub kind: FailureKind,
    /// Its cause, for a person.
    pub message: String,
    /// If the bundle answered with a JSON-RPC error: the rest of that error.
    #[doc(hidden)]
    pub rpc: Option<Box<RpcError>>,
    /// When a caller that is past its rate will be let in again.
    #[doc(hidden)]
    pub retry_after: Option<Duration>,
    /// A kind that [`FailureKind`], which was released as exhaustive, has no variant for.
    pub(crate) newer_kind: Option<ErrorKind>,
}

impl Failure {
    /// The failure of a call that did not run.
    #[doc(hidden)]
    pub fn refusal(kind: ErrorKind, message: String) -> Self {
        match FailureKind::from_bus(kind) {
            Some(kind) => kind.with(message),
            None => Self { newer_kind: Some(kind), ..FailureKind::Unavailable.with(message) },
        }
    }

    /// The kind that a caller on the bus is told.
    #[doc(hidden)]
    pub fn kind_on_bus(&self) -> ErrorKind {
        self.newer_kind.unwrap_or(self.kind.on_the_bus())
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// The ways in which a call fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    /// The arguments are not one JSON object.
    BadRequest,
    /// The module has no such tool.
    UnknownTool,
    /// The queue was full, or the deadline passed in it.
    Busy,
    /// The caller withdrew it.
    Cancelled,
    /// The tool said that it failed.
    ToolError,
    /// The child ended before it answered.
    Exited,
    /// No child can take it.
    Unavailable,
    /// The child did not answer in time.
    Timeout,
}

impl FailureKind {
    /// The kind that a caller on the bus is told.
    #[doc(hidden)]
    pub fn on_the_bus(self) -> ErrorKind {
        match self {
            Self::BadRequest => ErrorKind::BadRequest,
            Self::UnknownTool => ErrorKind::UnknownTool,
            Self::Busy => ErrorKind::Busy,
            Self::Cancelled => ErrorKind::Cancelled,
            Self::ToolError => ErrorKind::ToolError,
            Self::Exited => ErrorKind::Exited,
            Self::Unavailable => ErrorKind::Unavailable,
            Self::Timeout => ErrorKind::Timeout,
        }
    }

    /// `None` for the kinds that only the bus knows.
    pub(crate) fn from_bus(kind: ErrorKind) -> Option<Self> {
        use FailureKind::*;
        let all = [BadRequest, UnknownTool, Busy, Cancelled, ToolError, Exited, Unavailable, Timeout];
        all.into_iter().find(|own| own.on_the_bus() == kind)
    }

    pub(crate) fn with(self, message: impl Into<String>) -> Failure {
        Failure { kind: self, message: message.into(), rpc: None, retry_after: None, newer_kind: None }
    }
}
