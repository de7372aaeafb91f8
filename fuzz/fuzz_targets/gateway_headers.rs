//! HTTP headers that the gateway accepts come from no strange web page, and say what the body says.
#![no_main]
#![allow(dead_code, reason = "the gateway's files have more than these checks")]

#[path = "../../crates/gateway/src/http/headers.rs"]
mod headers;
#[path = "../../crates/gateway/src/door/hosts.rs"]
mod hosts;
#[path = "../../crates/gateway/src/message.rs"]
mod message;
#[path = "../../crates/gateway/src/rpc.rs"]
mod rpc;

// Stand-ins for what those files name of the rest of the gateway.
#[derive(Debug)]
struct Error(String);

mod context {
    #[derive(Clone, Copy, PartialEq)]
    pub enum Streaming {
        Yes,
        IfAsked,
        No,
    }
}

mod listing {
    pub struct Tool {
        pub mirrors: Vec<mesh_mcp::mirror::Mirror>,
    }
}

use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::{Engine, engine::general_purpose::STANDARD};
use mesh_config::gateway::GatewayConfig;
use mesh_mcp::mirror::Mirror;
use message::{Input, Message, Request};
use serde_json::Value;
use std::net::IpAddr;
use std::sync::LazyLock;
use url::{Host, Url};

const OWN_NAME: &str = "mesh.example.com";

static HOSTS: LazyLock<hosts::Hosts> = LazyLock::new(|| {
    let mut table = GatewayConfig::default();
    table.allow_hosts.push(OWN_NAME.to_owned());
    hosts::Hosts::of(&table).unwrap()
});

static TOOL: LazyLock<listing::Tool> =
    LazyLock::new(|| listing::Tool { mirrors: Mirror::all_in(r#"{"properties":{"zone":{"x-mcp-header":"Zone"}}}"#) });

/// A browser sends only what its own parser of URLs writes, so that parser says whose page it is.
fn assert_is_trusted(origin: &[u8], is_trusted: fn(IpAddr) -> bool) {
    let Some(url) = str::from_utf8(origin).ok().and_then(|origin| Url::parse(origin).ok()) else { return };
    if url.origin().ascii_serialization().as_bytes() != origin {
        return;
    }

    match url.host().unwrap() {
        Host::Domain(name) => assert!(["localhost", OWN_NAME].contains(&name), "{url}"),
        Host::Ipv4(address) => assert!(is_trusted(address.into()), "{url}"),
        Host::Ipv6(address) => assert!(is_trusted(address.into()), "{url}"),
    }
}

fn check_sender(headers: &HeaderMap) {
    if HOSTS.check(headers).is_ok() {
        assert_is_trusted(&[b"http://", headers["host"].as_bytes()].concat(), |_| true);
        for origin in headers.get_all("origin") {
            assert_is_trusted(origin.as_bytes(), |address| address.is_loopback());
        }
    }

    if headers::is_json(headers) {
        let value = headers["content-type"].as_bytes().trim_ascii().to_ascii_lowercase();
        let rest = value.strip_prefix(b"application/json").unwrap().trim_ascii();
        assert!(rest.is_empty() || rest.starts_with(b";"));
    }
}

fn check_accept(headers: &HeaderMap) {
    let Some(accept) = headers::Accept::read(headers) else { return assert!(headers.contains_key("accept")) };
    assert!(accept.json || accept.takes_stream());

    if accept.streaming == context::Streaming::Yes {
        let names_streams = |value: &HeaderValue| {
            String::from_utf8_lossy(value.as_bytes()).to_ascii_lowercase().contains("text/event-stream")
        };
        assert!(headers.get_all("accept").iter().any(names_streams));
    }
}

fn says(value: &HeaderValue, text: &str) -> bool {
    let value = value.as_bytes().trim_ascii();
    value == text.as_bytes() || value == format!("=?base64?{}?=", STANDARD.encode(text)).as_bytes()
}

fn check_mirrors(headers: &HeaderMap, request: &Request) {
    if headers::check_mirrors(headers, request, Some(&TOOL)).is_err() {
        return;
    }

    // A proxy may go by any line of a header that is repeated.
    let all_say = |name: &str, text: &str| {
        headers.contains_key(name) && headers.get_all(name).iter().all(|value| says(value, text))
    };
    assert!(all_say("mcp-method", &request.method));
    let Some(name) = request.name() else { return };
    assert!(all_say("mcp-name", &name));

    let Ok(arguments) = serde_json::from_slice::<Value>(request.arguments.as_deref().unwrap_or(b"{}")) else { return };
    match &arguments["zone"] {
        Value::Null => assert!(!headers.contains_key("mcp-param-zone")),
        Value::String(zone) => assert!(all_say("mcp-param-zone", zone)),
        Value::Bool(flag) => assert!(all_say("mcp-param-zone", &flag.to_string())),
        _ => assert!(headers.contains_key("mcp-param-zone")),
    }
}

/// What a client writes by the rules is not refused.
fn check_honest_mirrors(request: &Request) {
    let (Some(name), Ok(method)) = (request.name(), request.method.parse()) else { return };
    let mut headers = HeaderMap::new();
    headers.insert("mcp-method", method);
    headers.insert("mcp-name", format!("=?base64?{}?=", STANDARD.encode(&*name)).parse().unwrap());
    assert!(headers::check_mirrors(&headers, request, None).is_ok());
}

// The input is headers as `name: value`, an empty line, and a body.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    let (head, body) = text.split_once("\n\n").unwrap_or((&text, ""));
    let header = |line: &str| {
        let (name, value) = line.split_once(": ")?;
        Some((name.parse::<HeaderName>().ok()?, value.parse::<HeaderValue>().ok()?))
    };
    let headers: HeaderMap = head.split('\n').filter_map(header).collect();

    check_sender(&headers);
    check_accept(&headers);
    if let Input::One(Message::Request(request)) = Input::read(&body.to_owned().into()) {
        check_mirrors(&headers, &request);
        check_honest_mirrors(&request);
    }
});
