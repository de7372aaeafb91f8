//! The span of one MCP request, named and described as OpenTelemetry's conventions for MCP say.

use crate::parent::{self, Parent};
use crate::tracers;
use mesh_protocol::{CallRecord, TraceId};
use opentelemetry::trace::{Span as _, SpanBuilder, SpanKind, Status, TraceContextExt, Tracer as _};
use opentelemetry::{Context, KeyValue};
use std::borrow::Cow;

/// The bytes of any one text that a span keeps. Callers choose much of it.
const LONGEST_TEXT: usize = 256;
/// As many as most spans get, so that their list is allocated once.
const USUAL_ATTRIBUTES: usize = 8;

/// Who makes a span, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The gateway, for a client's request.
    Gateway,
    /// A node, for a call from the bus.
    Node,
    /// A node, for its reaction to an event. The span is also linked to its parent.
    Reaction,
}

/// A span that has begun. One that is not sampled has ids to pass on, but records nothing.
/// If it is dropped before it has ended, its request counts as cancelled.
pub struct Span(Box<opentelemetry_sdk::trace::Span>);

impl Span {
    /// `None` if traces are off. Without a parent it begins a trace.
    pub fn start(role: Role, method: &'static str, parent: Option<Parent>) -> Option<Self> {
        let tracers = tracers::get()?;
        let (tracer, kind) = match role {
            Role::Gateway => (&tracers.gateway, SpanKind::Server),
            Role::Node => (&tracers.node, SpanKind::Server),
            Role::Reaction => (&tracers.node, SpanKind::Consumer),
        };

        let mut attributes = Vec::with_capacity(USUAL_ATTRIBUTES);
        attributes.push(KeyValue::new("mcp.method.name", method));
        let mut builder = SpanBuilder::from_name(method).with_kind(kind);
        builder.attributes = Some(attributes);

        let link = parent.as_ref().filter(|_| role == Role::Reaction).map(|parent| parent.0.clone());
        let context = match parent {
            Some(Parent(parent)) => Context::new().with_remote_span_context(parent),
            None => Context::new(),
        };
        let mut span = tracer.build_with_context(builder, &context);
        if let Some(link) = link {
            span.add_link(link, Vec::new());
        }

        // After the last export, the SDK makes spans without ids.
        span.span_context().is_valid().then(|| Self(Box::new(span)))
    }

    /// Whether it will be exported. If not, describing it does nothing.
    pub fn is_sampled(&self) -> bool {
        self.0.is_recording()
    }

    /// The id of its trace.
    pub fn trace_id(&self) -> TraceId {
        TraceId(self.0.span_context().trace_id().to_bytes())
    }

    /// What makes it the parent of the next hop's span.
    pub fn traceparent(&self) -> String {
        parent::traceparent(self.0.span_context())
    }

    /// What it has kept of its parent's `tracestate`.
    pub fn tracestate(&self) -> Option<String> {
        Some(self.0.span_context().trace_state().header()).filter(|state| !state.is_empty())
    }

    /// Says which tool a `tools/call` is for.
    pub fn set_tool(&mut self, tool: &str) {
        if self.is_sampled() {
            self.0.update_name(["tools/call ", bounded(tool)].concat());
            self.0.set_attribute(KeyValue::new("gen_ai.operation.name", "execute_tool"));
            self.set("gen_ai.tool.name", tool);
        }
    }

    /// Says which tool, prompt or resource a request is about. `param` finds a string among its `params`.
    pub fn set_target<'a>(&mut self, method: &str, param: impl Fn(&str) -> Option<Cow<'a, str>>) {
        if !self.is_sampled() {
            return;
        }

        match method {
            "tools/call" => {
                if let Some(tool) = param("name") {
                    self.set_tool(&tool);
                }
            }
            "prompts/get" => {
                if let Some(prompt) = param("name") {
                    self.0.update_name(["prompts/get ", bounded(&prompt)].concat());
                    self.set("gen_ai.prompt.name", &prompt);
                }
            }
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
                if let Some(uri) = param("uri") {
                    self.set("mcp.resource.uri", &without_secrets(&uri));
                }
            }
            _ => {}
        }
    }

    /// Adds an attribute.
    pub fn set(&mut self, key: &'static str, text: &str) {
        if self.is_sampled() {
            self.0.set_attribute(KeyValue::new(key, bounded(text).to_owned()));
        }
    }

    /// Ends a node's span with its call's record. `code` is that of the bundle's JSON-RPC error, if it gave one.
    pub fn end_call(mut self, record: &CallRecord<'_>, code: Option<i64>) {
        self.0.set_attribute(KeyValue::new("mesh.queue.duration", record.queue_time().as_secs_f64()));
        self.set("mesh.caller", record.origin.name());

        match (record.failure, code) {
            (None, _) => self.succeed(),
            (Some(_), Some(code)) => self.fail_with_code(code),
            (Some((kind, _)), None) => self.fail(&kind.to_string()),
        }
    }

    /// Ends it as a success.
    pub fn succeed(mut self) {
        self.0.end();
    }

    /// Ends it as a failure of this kind. A failure's message is never recorded, since it may quote arguments.
    pub fn fail(mut self, kind: &str) {
        self.end_with_error(kind);
    }

    /// Ends it with the code of a JSON-RPC error.
    pub fn fail_with_code(mut self, code: i64) {
        let code = code.to_string();
        self.set("rpc.response.status_code", &code);
        self.end_with_error(&code);
    }

    fn end_with_error(&mut self, kind: &str) {
        self.set("error.type", kind);
        self.0.set_status(Status::error(""));
        self.0.end();
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        // A span that has ended records no longer.
        if self.0.is_recording() {
            self.end_with_error("cancelled");
        }
    }
}

fn bounded(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_TEXT)]
}

/// A URI without its user, password, query and fragment. Of a `data:` URI, only the scheme is left.
fn without_secrets(uri: &str) -> String {
    // The gateway may put a module's name before a bundle's own URI.
    let own = uri.strip_prefix("mesh://").and_then(|rest| rest.split_once('/')).map_or(uri, |(_, own)| own);
    if own.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
        return format!("{}data:", &uri[..uri.len() - own.len()]);
    }

    // A URI's path may hold further URIs, each with a user of its own.
    let mut pieces: Vec<_> = uri.split(['?', '#']).next().unwrap_or_default().split("://").collect();
    for rest in &mut pieces[1..] {
        let authority = rest.split('/').next().unwrap_or_default();
        *rest = &rest[authority.rfind('@').map_or(0, |at| at + 1)..];
    }
    pieces.join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_loses_the_parts_that_may_hold_a_secret() {
        assert_eq!(without_secrets("postgres://ann:p@ss@db/a@b?key=1#x"), "postgres://db/a@b");
        assert_eq!(without_secrets("mesh://shop/https://ann:pass@host/a"), "mesh://shop/https://host/a");
        assert_eq!(without_secrets("urn:note:a#part"), "urn:note:a");
        assert_eq!(without_secrets("https://ann:pass@host/web/https://bob:pass@x"), "https://host/web/https://x");
        assert_eq!(without_secrets("mesh://shop/data:text/plain,words"), "mesh://shop/data:");
        assert_eq!(without_secrets("DATA:text/plain,words"), "data:");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(bounded(&"€".repeat(1000)), "€".repeat(85));
    }
}
