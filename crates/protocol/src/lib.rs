//! What nodes and their callers say on the bus: subjects, headers and bodies. It does no I/O and knows no NATS client.
//!
//! Programs use it through `mesh-client`, which re-exports the released part. Hidden items are for the node alone.

#[doc(hidden)]
pub mod audit;
mod call_headers;
mod caller;
mod catalogue;
#[doc(hidden)]
pub mod cloud_events;
pub mod control;
mod error;
pub mod header;
#[doc(hidden)]
pub mod latency;
mod log_level;
mod method;
mod nearest;
#[doc(hidden)]
pub mod recent;
mod record;
mod route;
mod subject;
mod trace_id;

pub use caller::{ANONYMOUS, is_caller_name};
pub use catalogue::{Catalogue, ModuleEntry, Registration, State, ToolEntry};
pub use error::{ErrorKind, Failure, RpcError};
pub use log_level::{LogLevel, UnknownLevel};
pub use record::DeadLetter;
pub use subject::{QUEUE_GROUP, Subjects, decode_tool, is_literal, is_name};

#[doc(hidden)]
pub use {
    call_headers::{CallHeaders, HeaderError, trace_context},
    caller::{Claims, FalseClaim, Identity, NODE_CALLER, Origin},
    caller::{caller_inbox, encode_groups, is_caused_by_name, is_session_id, not_a_caller_name},
    catalogue::{CALLERS_FEATURE, FEATURES, LETTERS_FEATURE, RECENT_FEATURE, VERSIONS_FEATURE},
    catalogue::{NEW_VERSION_FAILED, PageRequest},
    error::FailureBody,
    method::Method,
    nearest::nearest,
    record::{CallRecord, LifecycleEvent},
    route::Route,
    subject::subject_matches,
    trace_id::TraceId,
};

/// Property tests here run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() }
}
