//! Spans that follow OpenTelemetry's conventions for MCP, and their export by OTLP. Knows no bus and no process.
//!
//! Like the log, tracing belongs to the whole process. A command calls [`start`] once, and from then on anything may
//! begin a [`Span`]. A span that has ended waits in the `queue`, from which the SDK's thread hands it to the
//! `collector`. Until [`start`] has turned tracing on, there is no thread, and no span is made.

#![doc(hidden)]

mod collector;
mod losses;
mod parent;
mod queue;
mod settings;
mod span;
mod tracers;

pub use parent::Parent;
pub use span::{Role, Span};
pub use tracers::{Tracing, check, is_on, start};
