//! The span of a request that goes on to the mesh, and the headers that make it the parent of the nodes' spans.

use crate::message::Request;
use crate::rpc::{self, Outcome};
use axum::http::HeaderMap;
use mesh_client::Method;
use mesh_mcp::json;
use mesh_telemetry::{Parent, Role, Span};
use std::sync::Arc;

/// What a request came by.
#[derive(Clone)]
pub(crate) enum Carrier {
    Stdio,
    /// With the trace context in its headers, if it has one and traces are on.
    Http(Option<Arc<TraceContext>>),
}

/// A client's span, and its `tracestate` as it was written.
#[derive(Clone)]
pub(crate) struct TraceContext {
    parent: Parent,
    state: Option<String>,
}

impl TraceContext {
    fn read(traceparent: &str, state: Option<&str>) -> Option<Self> {
        let state = state.filter(|state| fits_a_header(state));
        Some(Self { parent: Parent::read(traceparent, state)?, state: state.map(str::to_owned) })
    }

    fn in_meta(request: &Request) -> Option<Self> {
        Self::read(&request.meta.string("traceparent")?, request.meta.string("tracestate").as_deref())
    }
}

impl Carrier {
    pub(crate) fn http(headers: &HeaderMap) -> Self {
        if !mesh_telemetry::is_on() {
            return Self::Http(None);
        }

        let get = |name| headers.get(name)?.to_str().ok();
        Self::Http(get("traceparent").and_then(|parent| TraceContext::read(parent, get("tracestate"))).map(Arc::new))
    }
}

pub(crate) fn fits_a_header(value: &str) -> bool {
    value.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

pub(crate) struct Trace {
    pub(crate) span: Span,
    /// For each request on the bus.
    pub(crate) headers: Vec<(&'static str, String)>,
}

impl Trace {
    /// `None` if traces are off, or if the gateway answers this method itself.
    pub(crate) fn start(request: &Request, carrier: &Carrier, caller: Option<&str>) -> Option<Box<Self>> {
        if !mesh_telemetry::is_on() {
            return None;
        }
        let method = match request.method.as_str() {
            "tools/call" => "tools/call",
            other => Method::from_name(other)?.name(),
        };

        // `_meta` is about this very request, while one POST may carry several.
        let (transport, in_headers) = match carrier {
            Carrier::Stdio => ("pipe", None),
            Carrier::Http(context) => ("tcp", context.as_deref()),
        };
        let (parent, state) = match TraceContext::in_meta(request).or_else(|| in_headers.cloned()) {
            Some(TraceContext { parent, state }) => (Some(parent), state),
            None => (None, None),
        };

        let mut span = Span::start(Role::Gateway, method, parent)?;
        span.set_target(method, |key| request.params.string(key));
        span.set("jsonrpc.request.id", &json::display(&request.id));
        span.set("network.transport", transport);
        if let Some(caller) = caller {
            span.set("mesh.caller", caller);
        }

        let mut headers = vec![("traceparent", span.traceparent())];
        headers.extend(state.map(|state| ("tracestate", state)));
        Some(Box::new(Self { span, headers }))
    }

    pub(crate) fn end(self, outcome: &Outcome) {
        let is_tool_error = |result| json::member(Some(rpc::text(result)), "isError") == Some("true");
        match outcome {
            Err(fault) => self.span.fail_with_code(fault.code),
            Ok(result) if self.span.is_sampled() && is_tool_error(result) => self.span.fail("tool_error"),
            Ok(_) => self.span.succeed(),
        }
    }
}
