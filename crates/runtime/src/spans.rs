//! Begins the span of a call. The call carries it along, and it ends with the call's record.

use async_nats::HeaderMap;
use mesh_client::header;
use mesh_mcp::json;
use mesh_protocol::{Method, Route, TraceId};
use mesh_supervisor::Call;
use mesh_telemetry::{Parent, Role, Span};

/// For a method that the bus does not carry, or a subject that names none.
const UNKNOWN_METHOD: &str = "_OTHER";

/// The span of a request from the bus. `None` if traces are off.
pub(crate) fn for_request(
    node: &str,
    route: Option<&Route<'_>>,
    headers: Option<&HeaderMap>,
    payload: &[u8],
) -> Option<Span> {
    if !mesh_telemetry::is_on() {
        return None;
    }

    let (method, params) = match route {
        Some(Route::Tool { .. } | Route::Seat { .. }) => ("tools/call", header::get(headers, header::PARAMS)),
        Some(Route::Mcp { method, .. }) => {
            (Method::from_subject(method).map_or(UNKNOWN_METHOD, Method::name), str::from_utf8(payload).ok())
        }
        _ => (UNKNOWN_METHOD, None),
    };
    let mut span = Span::start(Role::Node, method, parent_in_headers(headers).or_else(|| parent_in_params(params)))?;

    match route {
        Some(Route::Tool { tool, .. } | Route::Seat { tool, .. }) => span.set_tool(tool),
        _ => span.set_target(method, |key| json::string_member(params?, key)),
    }
    span.set("mesh.node", node);
    Some(span)
}

/// The span of a reaction. `event` is `<module>.<event>`, and `headers` are the event's.
pub(crate) fn for_reaction(node: &str, tool: &str, event: &str, headers: Option<&HeaderMap>) -> Option<Span> {
    if !mesh_telemetry::is_on() {
        return None;
    }

    let mut span = Span::start(Role::Reaction, "tools/call", parent_in_headers(headers))?;
    span.set_tool(tool);
    span.set("mesh.node", node);
    span.set("mesh.event", event);
    Some(span)
}

/// Hands the bundle the trace headers that a call came with. If traces are on, [`attach`] gives the `traceparent`.
pub(crate) fn pass_on(call: &mut Call, trace_headers: Vec<(&'static str, &str)>) {
    for (name, value) in trace_headers {
        if name != "traceparent" || !mesh_telemetry::is_on() {
            call.add_meta(name, value);
        }
    }
}

/// The trace that a request or an event belongs to. Without a span, that is the one that its headers name.
pub(crate) fn trace_id(span: Option<&Span>, headers: Option<&HeaderMap>) -> Option<TraceId> {
    match span {
        Some(span) => Some(span.trace_id()),
        None => TraceId::in_traceparent(header::get(headers, "traceparent")?),
    }
}

/// Gives a call its trace and its span, and makes that the parent of the bundle's.
pub(crate) fn attach(call: &mut Call, span: Option<Span>, headers: Option<&HeaderMap>, module: &str) {
    call.recording.trace_id = trace_id(span.as_ref(), headers);
    let Some(mut span) = span else { return };
    span.set("mesh.module", module);

    call.add_meta("traceparent", &span.traceparent());
    call.recording.span = Some(span);
}

fn parent_in_headers(headers: Option<&HeaderMap>) -> Option<Parent> {
    Parent::read(header::get(headers, "traceparent")?, header::get(headers, "tracestate"))
}

fn parent_in_params(params: Option<&str>) -> Option<Parent> {
    let meta = json::member(params, "_meta")?;
    Parent::read(&json::string_member(meta, "traceparent")?, json::string_member(meta, "tracestate").as_deref())
}
