//! The names of the headers that the mesh reads and writes.

/// On a request: a deadline shorter than the module's, in milliseconds from arrival.
pub const TIMEOUT_MS: &str = "Mesh-Timeout-Ms";
/// On a request: `full` asks for the whole MCP result.
pub const RESULT: &str = "Mesh-Result";
/// On a request: where in the caller's inbox the tool's progress goes.
pub const PROGRESS_TO: &str = "Mesh-Progress-To";
/// On a request: `true` allows a reply in pieces.
pub const ACCEPT_PIECES: &str = "Mesh-Accept-Pieces";
/// On a request: `true` allows the tool's progress on the reply subject, where [`PROGRESS_TO`] cannot be used.
pub const ACCEPT_PROGRESS: &str = "Mesh-Accept-Progress";
/// On a call to a tool: more members of MCP's `params`, as a JSON object in ASCII.
pub const PARAMS: &str = "Mesh-Params";
/// On a request: where in the caller's inbox its log messages, or a resource's updates, go.
pub const NOTIFY_TO: &str = "Mesh-Notify-To";
/// On a request: the least severe [level](crate::LogLevel) that goes there.
pub const LOG_LEVEL: &str = "Mesh-Log-Level";
/// On a request: where in the caller's inbox the bundle's questions go.
pub const ASK_TO: &str = "Mesh-Ask-To";
/// On a request: `true` says that the caller takes an `input_required` result, and repeats the request itself.
pub const ACCEPT_INPUT_REQUIRED: &str = "Mesh-Accept-Input-Required";
/// On a request: what a cancellation may call it. Across accounts the node does not see the caller's reply subject.
/// On a question or a notification: the call that it belongs to, by this id or else by its reply subject.
pub const CALL_ID: &str = "Mesh-Call-Id";
/// On a request for a module or a seat: `true` leaves the tools out of the entry.
pub const BRIEF: &str = "Mesh-Brief";
/// On a request for a module or a seat: only a copy that works is to answer, with an empty body. On a call
/// whose [`TIMEOUT_MS`] is 0: the answer is the module's entry without tools.
pub const PROBE: &str = "Mesh-Probe";
/// On a delegate's request: the caller that it speaks for.
pub const CALLER: &str = "Mesh-Caller";
/// On a delegate's request: that caller's groups, between commas, each percent-encoded.
pub const GROUPS: &str = "Mesh-Groups";
/// On a delegate's request for the catalogue or an entry: `true` asks for all that any caller could see.
pub const UNFILTERED: &str = "Mesh-Unfiltered";
/// On a request: which of its caller's sessions it belongs to.
pub const SESSION: &str = "Mesh-Session";
/// On a reply from a session's own child: a token for that child. On a request: no other child may take it.
pub const SESSION_CHILD: &str = "Mesh-Session-Child";
/// On a failure: in how many milliseconds a rule's `rate` will let the caller in again.
pub const RETRY_AFTER_MS: &str = "Mesh-Retry-After-Ms";
/// On a reply: how many parts of the tool's result it leaves out.
pub const OMITTED_PARTS: &str = "Mesh-Omitted-Parts";
/// On a message to the reply subject: `true` says that it is a report of progress, and not yet the reply.
pub const PROGRESS: &str = "Mesh-Progress";
/// On a piece: its number and their count, as `2/5`.
pub const PIECE: &str = "Mesh-Piece";
/// On a piece: the CRC-32 of the whole body, in eight hex digits.
pub const CRC32: &str = "Mesh-Crc32";
/// On a failure: its message, cut to one short line.
pub const ERROR: &str = "Nats-Service-Error";
/// On a failure: its [code](crate::ErrorKind::code).
pub const ERROR_CODE: &str = "Nats-Service-Error-Code";
/// On an event: the module that published it. On a reply that begins something: the module that has it.
pub const MODULE: &str = "Mesh-Module";
/// On an event: the node that published it. On a reply that begins something: where to send what follows.
pub const NODE: &str = "Mesh-Node";
/// On a dead letter: a JSON [description](crate::DeadLetter) of how it died.
pub const DEAD: &str = "Mesh-Dead";
/// Over HTTP, on a node's request to a remote server: the node's id. On a gateway's response to that: the ids of the
/// nodes that it draws on, between commas.
#[doc(hidden)]
pub const SOURCES: &str = "Mesh-Sources";
