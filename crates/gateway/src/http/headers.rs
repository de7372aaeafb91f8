//! What a request's headers accept, and whether those that repeat its body agree with it.

use crate::context::Streaming;
use crate::listing::Tool;
use crate::message::{Message, Request};
use crate::rpc::{self, Fault};
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderValue};
use base64::Engine;
use mesh_mcp::{STATELESS, code, json, meta};

pub(super) const SESSION_ID: &str = "mcp-session-id";
pub(super) const REVISION: &str = "mcp-protocol-version";

#[derive(Clone, Copy)]
pub(super) struct Accept {
    pub(super) json: bool,
    pub(super) streaming: Streaming,
}

impl Accept {
    /// `None` if the client takes neither JSON nor a stream.
    pub(super) fn read(headers: &HeaderMap) -> Option<Self> {
        match headers.get(ACCEPT) {
            None => return Some(Self { json: true, streaming: Streaming::IfAsked }),
            Some(usual) if usual == "application/json, text/event-stream" => {
                return Some(Self { json: true, streaming: Streaming::Yes });
            }
            Some(_) => {}
        }

        let mut accept = Self { json: false, streaming: Streaming::No };
        let values = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        for range in values.flat_map(|value| value.split(',')) {
            let is = |name: &str| media_type(range).eq_ignore_ascii_case(name);
            let is_anything = is("*/*") || is("");

            accept.json |= is_anything || is("application/json") || is("application/*");
            if is("text/event-stream") {
                accept.streaming = Streaming::Yes;
            } else if (is_anything || is("text/*")) && accept.streaming == Streaming::No {
                accept.streaming = Streaming::IfAsked;
            }
        }
        (accept.json || accept.takes_stream()).then_some(accept)
    }

    pub(super) fn takes_stream(self) -> bool {
        self.streaming != Streaming::No
    }
}

fn media_type(value: &str) -> &str {
    value.split(';').next().unwrap_or_default().trim()
}

/// A web page can send other types without asking the server first.
pub(super) fn is_json(headers: &HeaderMap) -> bool {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.is_some_and(|value| media_type(value).eq_ignore_ascii_case("application/json"))
}

fn mismatch(header: &str) -> Fault {
    Fault::new(code::HEADER_MISMATCH, format!("the header {header} is missing, or does not say what the body says"))
}

pub(super) fn check_revision(announced: Option<&str>, request: &Request) -> Result<(), Fault> {
    match request.meta.string(meta::PROTOCOL_VERSION) {
        Some(own) if announced != Some(&own) => Err(mismatch("MCP-Protocol-Version")),
        _ => Ok(()),
    }
}

/// Whether the headers of a batch, or any request in it, name the stateless revision.
pub(super) fn names_stateless(headers: &HeaderMap, batch: &[Message]) -> bool {
    let is_stateless = |message: &Message| match message {
        Message::Request(request) => request.meta.string(meta::PROTOCOL_VERSION).as_deref() == Some(STATELESS),
        _ => false,
    };
    headers.get(REVISION).is_some_and(|revision| revision == STATELESS) || batch.iter().any(is_stateless)
}

/// A proxy may have routed the request by these headers, so the body must not say anything else.
pub(super) fn check_mirrors(headers: &HeaderMap, request: &Request, tool: Option<&Tool>) -> Result<(), Fault> {
    let method = sole_value(headers, "mcp-method");
    if method.is_none_or(|value| value.as_bytes().trim_ascii() != request.method.as_bytes()) {
        return Err(mismatch("Mcp-Method"));
    }
    let Some(name) = request.name() else { return Ok(()) };
    if decoded(headers, "mcp-name").as_deref() != Some(&name) {
        return Err(mismatch("Mcp-Name"));
    }

    for mirror in tool.iter().flat_map(|tool| &tool.mirrors) {
        let arguments = request.arguments.as_deref().map(rpc::text);
        let argument = mirror.value_in(arguments);

        let agrees = match (argument, decoded(headers, &mirror.header)) {
            (None, _) => !headers.contains_key(&mirror.header),
            (Some(_), None) => false,
            (Some(argument), Some(value)) => {
                json::display(argument) == value
                    || argument.parse::<f64>().is_ok_and(|number| value.parse() == Ok(number))
            }
        };
        if !agrees {
            return Err(mismatch(&mirror.header));
        }
    }
    Ok(())
}

/// `None` also if the header is repeated with another value, since a proxy may have read either.
fn sole_value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a HeaderValue> {
    let mut values = headers.get_all(name).iter();
    let first = values.next()?;
    values.all(|other| other == first).then_some(first)
}

/// A header's text. What a header cannot hold comes as `=?base64?…?=`.
fn decoded(headers: &HeaderMap, name: &str) -> Option<String> {
    let value = sole_value(headers, name)?.to_str().ok()?.trim();
    match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(base64::engine::general_purpose::STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::Input;

    #[test]
    fn a_repeated_header_must_say_what_the_body_says_each_time() {
        let body = r#"{"id":1,"method":"tools/call","params":{"name":"erase"}}"#;
        let Input::One(Message::Request(request)) = Input::read(&body.into()) else { panic!("no request") };
        let passes_with = |name: &'static str, value: &'static str| {
            let mut headers = HeaderMap::new();
            for (name, value) in [("mcp-method", "tools/call"), ("mcp-name", "erase"), (name, value)] {
                headers.append(name, HeaderValue::from_static(value));
            }
            check_mirrors(&headers, &request, None).is_ok()
        };

        assert!(passes_with("mcp-name", "erase"));
        assert!(!passes_with("mcp-name", "read"));
        assert!(!passes_with("mcp-method", "tools/list"));
    }
}
