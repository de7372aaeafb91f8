//! Whom `mesh-tools mcp --http` lets in, how much, and in what form it answers.

use crate::gateway::initialize;
use crate::{assert_says, shop, site};
use mesh_testkit::{Running, Signal, Site, Value, json, soon};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// A gateway on a free loopback port, and its URL.
pub(crate) async fn listen(site: &Site, flags: &[&str]) -> (Running, String) {
    let gateway = site.spawn(&[&["mcp", "--http", "0"], flags].concat());
    let line = gateway.await_log("MCP is on ").await;
    (gateway, line.rsplit(' ').next().unwrap().to_owned())
}

/// Sends a request. A `Host` or an `Accept` among the headers replaces the usual one, and `Accept:` leaves it out.
async fn send(method: &str, url: &str, headers: &[&str], body: &str) -> TcpStream {
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let mut request = format!("{method} /{path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
    request += "Content-Type: application/json\r\n";
    for (name, usual) in [("Host", address), ("Accept", "application/json, text/event-stream")] {
        if !headers.iter().any(|header| header.starts_with(name)) {
            request += &format!("{name}: {usual}\r\n");
        }
    }
    request.extend(headers.iter().filter(|header| **header != "Accept:").map(|header| format!("{header}\r\n")));

    let mut connection = TcpStream::connect(address).await.unwrap();
    // A refusal may close the connection before all is written or read.
    let _ = connection.write_all(format!("{request}\r\n{body}").as_bytes()).await;
    connection
}

async fn whole_response(mut connection: TcpStream) -> String {
    let mut response = Vec::new();
    let _ = soon("the gateway answers", connection.read_to_end(&mut response)).await;
    String::from_utf8(response).unwrap()
}

pub(crate) async fn exchange(method: &str, url: &str, headers: &[&str], body: &str) -> String {
    whole_response(send(method, url, headers, body).await).await
}

pub(crate) fn call(id: u64, tool: &str, arguments: Value, meta: Value) -> String {
    let params = json!({"name": format!("shop__{tool}"), "arguments": arguments, "_meta": meta});
    format!("{:#}", json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}))
}

pub(crate) async fn open(url: &str, headers: &[&str]) -> String {
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": initialize("2025-11-25")});
    exchange("POST", url, headers, &body.to_string()).await
}

pub(crate) fn session_of(response: &str) -> &str {
    response.lines().find(|line| line.starts_with("mcp-session-id")).unwrap_or_else(|| panic!("{response}"))
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused() {
    let (_bus, node) = shop(&[], "").await;
    let (_gateway, url) = listen(&node.site, &["--allow-host", "mesh.example"]).await;
    assert!(url.starts_with("http://127.0.0.1:"));
    for header in ["Host: localhost:1", "Host: [::1]", "Host: MESH.example:443", "Origin: http://localhost:6274"] {
        assert_says(open(&url, &[header]).await, &["200 OK", "mesh-tools"]);
    }
    assert_says(open(&url, &["Origin: https://mesh.example"]).await, &["200 OK"]);
    for header in [
        "Host: other.example",
        "Host: localhost.other.example",
        "Origin: null",
        "Origin: http://192.0.2.1",
        "Origin: http://localhost.other.example",
    ] {
        assert_says(open(&url, &[header]).await, &["403 Forbidden", "--allow-host"]);
    }
    assert_says(open(&url.replace("/mcp", "/sse"), &[]).await, &["404", "MCP is at /mcp"]);
}

#[tokio::test]
async fn a_token_from_a_file_or_the_environment_is_demanded_of_every_request() {
    let (_bus, node) = shop(&[], "").await;
    let file = node.site.write("token", "\u{feff}s3cret\r\n");
    let by_variable = node.site.clone().env("MESH_TOOLS_MCP_TOKEN", "s3cret");
    for (gateway, url) in [listen(&node.site, &["--token-file", &file]).await, listen(&by_variable, &[]).await] {
        let opened = open(&url, &["Authorization: bearer s3cret"]).await;
        for wrong in ["Authorization: Bearer s3cre", "Authorization: Bearer s3cret1", "Authorization: Basic s3cret"] {
            assert_says(open(&url, &[wrong]).await, &["401", "www-authenticate: Bearer"]);
        }
        for method in ["POST", "GET", "DELETE"] {
            assert_says(exchange(method, &url, &[session_of(&opened)], "").await, &["401"]);
        }
        let finished = gateway.end(Signal::TERM).await;
        assert!(!(finished.ok() + &finished.stderr).contains("s3cre"));
    }
}

#[tokio::test]
async fn an_open_address_without_a_usable_token_is_bad_usage() {
    let site = site();
    assert_says(site.cli(&["mcp", "--http", "0.0.0.0:0"]).await.failed(2), &["bearer token", "--token-file"]);
    assert_says(site.cli(&["mcp", "--http", "somewhere"]).await.failed(2), &["127.0.0.1:8765"]);
    for file in [site.write("empty", "\n"), site.write("words", "two words"), site.path("missing")] {
        assert_says(site.cli(&["mcp", "--http", "0", "--token-file", &file]).await.failed(2), &[&file]);
    }
}

#[tokio::test]
async fn a_body_and_a_clients_capabilities_are_bounded_and_no_batch_is_stateless() {
    let (_bus, node) = shop(&[], "").await;
    let (_gateway, url) = listen(&node.site, &[]).await;
    assert_says(exchange("POST", &url, &[], &" ".repeat((16 << 20) + 1)).await, &["413"]);

    let initialize = json!({"id": 1, "method": "initialize", "params": {"capabilities": {"a": "x".repeat(70_000)}}});
    assert_says(exchange("POST", &url, &[], &initialize.to_string()).await, &["-32602", "capabilities"]);
    let batch = format!("[{}]", call(1, "who", json!({}), json!({})));
    assert_says(exchange("POST", &url, &["MCP-Protocol-Version: 2026-07-28"], &batch).await, &["400", "no batches"]);
}

#[tokio::test]
async fn the_answer_is_plain_json_unless_there_is_something_to_stream_and_the_client_takes_it() {
    let (_bus, node) = shop(&[], "").await;
    let (_gateway, url) = listen(&node.site, &[]).await;
    let opened = open(&url, &[]).await;
    let quiet = call(2, "who", json!({}), json!({"progressToken": 1}));
    let reporting = call(2, "progress", json!({}), json!({"progressToken": 1}));
    let logging = call(2, "log", json!({"level": "info", "data": "hi"}), json!({}));

    for (accept, streams) in [
        ("Accept: application/json, text/event-stream", [false, true, true]),
        ("Accept: */*", [false, true, false]),
        ("Accept:", [false, true, false]),
        ("Accept: application/json", [false, false, false]),
        ("Accept: text/event-stream", [true, true, true]),
    ] {
        for (body, is_stream) in [&quiet, &reporting, &logging].into_iter().zip(streams) {
            let kind = if is_stream { "text/event-stream" } else { "application/json" };
            let response = exchange("POST", &url, &[session_of(&opened), accept], body).await;
            assert_says(response, &["200 OK", &format!("content-type: {kind}"), r#""id":2,"result""#]);
        }
    }
    assert_says(exchange("POST", &url, &[session_of(&opened), "Accept: text/html"], &quiet).await, &["406"]);
}

#[tokio::test]
async fn a_new_client_takes_the_place_of_the_session_that_has_been_idle_longest() {
    let (_bus, node) = shop(&[], "call_timeout = '10m'").await;
    let (_gateway, url) = listen(&node.site, &[]).await;
    let ping = async |opened: &str| exchange("POST", &url, &[session_of(opened)], r#"{"id":9,"method":"ping"}"#).await;

    let (busy, listening) = (open(&url, &[]).await, open(&url, &[]).await);
    let _held = send("POST", &url, &[session_of(&busy)], &call(2, "hold", json!({}), json!({}))).await;
    node.journal("shop").await_calls("hold", 1).await;
    let mut stream = send("GET", &url, &[session_of(&listening)], "").await;
    stream.read_u8().await.unwrap();

    let (used, idle) = (open(&url, &[]).await, open(&url, &[]).await);
    ping(&used).await;
    for _ in 4..1025 {
        assert_says(open(&url, &[]).await, &["200 OK"]);
    }
    assert_says(ping(&idle).await, &["404", "initialize again"]);
    for kept in [&busy, &listening, &used] {
        assert_says(ping(kept).await, &["200 OK"]);
    }

    assert_says(exchange("DELETE", &url, &[session_of(&busy)], "").await, &["200 OK"]);
    node.journal("shop").await_received("notifications/cancelled", 1).await;
    assert_says(ping(&busy).await, &["404"]);
}

#[tokio::test]
async fn an_unread_stream_holds_up_neither_its_own_call_nor_its_sessions_others() {
    let (_bus, node) = shop(&[], "").await;
    let (_gateway, url) = listen(&node.site, &[]).await;
    let opened = open(&url, &[]).await;
    let flood = json!({"steps": 2000, "pad": 10_000, "stderr": "all reported"});
    let unread =
        send("POST", &url, &[session_of(&opened)], &call(2, "progress", flood, json!({"progressToken": 1}))).await;
    node.serve.await_log("all reported").await;

    let other = exchange("POST", &url, &[session_of(&opened)], &call(3, "who", json!({}), json!({}))).await;
    assert_says(other, &[r#""id":3,"result""#]);
    let late = whole_response(unread).await;
    assert!(late.contains(r#""id":2,"result""#) && late.matches("notifications/progress").count() < 2000);
}

#[tokio::test]
async fn a_closed_connection_cancels_a_stateless_call_but_not_one_in_a_session() {
    let (_bus, node) = shop(&[], "call_timeout = '10m'").await;
    let (_gateway, url) = listen(&node.site, &[]).await;
    let journal = node.journal("shop");
    let opened = open(&url, &[]).await;
    let in_session = send("POST", &url, &[session_of(&opened)], &call(2, "hold", json!({}), json!({}))).await;
    journal.await_calls("hold", 1).await;
    drop(in_session);

    let headers = ["MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call", "Mcp-Name: shop__hold"];
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}});
    let stateless = send("POST", &url, &headers, &call(1, "hold", json!({}), meta)).await;
    journal.await_calls("hold", 2).await;
    drop(stateless);

    let cancelled = journal.await_received("notifications/cancelled", 1).await;
    assert_eq!(cancelled[0]["params"]["requestId"], journal.received("tools/call")[1]["id"]);
}
