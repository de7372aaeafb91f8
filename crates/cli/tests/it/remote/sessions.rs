//! A session with a remote server: its end, and its successor.

use super::mock::{Mock, Request, event, holding, is_held, json_body, next, status, stream};
use super::{desk, serve, start_error};
use crate::team::{call_as, request_as};
use crate::{assert_says, site};
use futures_util::future::join_all;
use mesh_testkit::{Bus, BusOptions, eventually, json};
use std::sync::{Arc, Mutex};

#[tokio::test]
async fn a_session_is_opened_in_order_named_in_each_request_and_closed() {
    let server = Mock::start(|_| None).await;
    let (_bus, node) = serve(&server.url(), "").await;
    node.call("desk.echo", json!({})).await.ok();
    node.stop().await;

    let seen = server.requests(|request| request.verb != "GET");
    let steps: Vec<_> = seen.iter().map(|request| request.body["method"].as_str().unwrap_or(&request.verb)).collect();
    assert_eq!(steps, ["initialize", "notifications/initialized", "tools/list", "tools/call", "DELETE"]);
    for request in &seen[1..] {
        assert_eq!(
            (request.header("mcp-session-id"), request.header("mcp-protocol-version")),
            ("session-1", "2025-06-18")
        );
    }
}

#[tokio::test]
async fn a_lost_session_is_opened_again_and_the_calls_that_it_had_are_still_answered() {
    for swap in ["overlap", "stop-first"] {
        lose_a_session_with_a_call(swap).await;
    }
}

async fn lose_a_session_with_a_call(swap: &str) {
    let (server, mut held) = holding(is_held).await;
    let (_bus, node) = serve(&server.url(), &format!("swap = '{swap}'")).await;
    let slow = node.call("desk.echo", json!({"hold": true}));
    let (request, events) = next(&mut held).await;

    server.forget_sessions();
    let arguments = |n: usize| json!({"n": n, "padding": "x".repeat(n * 1000)});
    let replies = join_all((0..20).map(|n| node.call("desk.echo", arguments(n)))).await;
    for (n, reply) in replies.iter().enumerate() {
        assert_eq!(reply.ok(), arguments(n));
    }

    events.send(event(&request.answer(json!({"late": true})))).unwrap();
    assert_eq!(slow.await.ok(), json!({"late": true}));
    assert_eq!(
        server.requests(|request| request.is_call() && request.header("mcp-session-id") == "session-2").len(),
        20
    );
    assert_eq!(node.entry("desk").await["launches"], 2);
}

#[tokio::test]
async fn a_call_that_every_session_refuses_gets_one_more_try() {
    let server = Mock::start(|request| status(404, &[], "").filter(|_| request.is_call())).await;
    let (_bus, node) = serve(&server.url(), "").await;

    assert_says(
        node.call("desk.echo", json!({})).await.failure("unavailable"),
        &["no longer knows the session", "404"],
    );
    assert_eq!(server.calls().len(), 2);
}

#[tokio::test]
async fn a_call_waits_for_a_server_that_has_gone_away_and_keeps_its_session() {
    let mut server = Mock::start(|_| None).await;
    let (_bus, node) = serve(&server.url(), "reconnect_timeout = '1m'").await;
    server.stop().await;
    node.catalogue().await;

    let patient = node.call("desk.echo", json!({"n": 1}));
    let hasty = node.call_with("desk.echo", &[("Mesh-Timeout-Ms", "3000")], json!({}));
    assert_says(hasty.await.failure("unavailable"), &["the connection was refused"]);

    server.listen().await;
    assert_eq!(patient.await.ok(), json!({"n": 1}));
    assert_eq!((server.calls().len(), &node.entry("desk").await["launches"]), (1, &json!(1)));
}

#[tokio::test]
async fn a_call_to_an_exclusive_seat_does_not_wait_past_the_check_of_its_lease() {
    let (mut server, bus) =
        (Mock::start(|_| None).await, BusOptions { jetstream: true, ..BusOptions::default() }.start().await);
    let keys = "exclusive_seats = ['mailer']\nreconnect_timeout = '10m'\ncall_timeout = '10m'";
    let node = site().on(&bus).serve(&desk(&server.url(), keys)).await;
    node.await_entry("desk", "holds its seat", |entry| entry.to_string().contains(r#""held":true"#)).await;
    server.stop().await;
    node.catalogue().await;

    assert_says(node.call("desk.mailer.send", json!({})).await.failure("unavailable"), &["the connection was refused"]);
}

#[tokio::test]
async fn a_server_that_stays_away_fails_its_module_until_it_is_back() {
    let mut server = Mock::start(|_| None).await;
    let (_bus, node) = serve(&server.url(), "reconnect_timeout = '100ms'").await;
    server.stop().await;
    node.catalogue().await;

    for _ in 0..2 {
        assert_says(node.call("desk.echo", json!({})).await.failure("unavailable"), &["the connection was refused"]);
    }
    assert_says(start_error(&node, "desk").await, &["the connection was refused"]);

    server.listen().await;
    node.await_state("desk", "ready").await;
    node.call("desk.echo", json!({})).await.ok();
}

#[tokio::test]
async fn a_session_that_is_lost_between_calls_is_opened_again_unasked() {
    let mut is_first = true;
    let server = Mock::start(move |request| match (request.verb.as_str(), request.header("mcp-session-id")) {
        ("GET", "session-1") if std::mem::take(&mut is_first) => stream(&[]).1,
        ("GET", "session-1") => status(404, &[], ""),
        _ => None,
    })
    .await;
    let (_bus, node) = serve(&server.url(), "").await;
    node.await_entry("desk", "has a new session", |entry| entry["launches"] == 2 && entry["state"] == "ready").await;
}

#[tokio::test]
async fn each_caller_has_its_own_session_and_headers() {
    let server =
        Mock::start(|request| status(401, &[], "").filter(|_| request.header("authorization") == "Bearer revoked"))
            .await;
    let bus = Bus::start().await;
    let site = site().on(&bus);
    for (name, token) in [("ann", "token-of-ann"), ("bob", "token-of-bob"), ("eve", "revoked")] {
        site.write(&format!("tokens/{name}"), token);
    }
    let keys =
        "isolate = 'caller'\nheaders = { Authorization = 'Bearer ${file:tokens/${caller}}', X-User = '${caller}' }";
    let node = site.serve(&desk(&server.url(), keys)).await;

    for name in ["ann", "bob", "ann"] {
        call_as(&node, name, "desk.echo", json!({})).await.ok();
    }
    let sent = |call: &Request| ["mcp-session-id", "authorization", "x-user"].map(|name| call.header(name)).join(", ");
    let (ann, bob) = ("session-1, Bearer token-of-ann, ann", "session-2, Bearer token-of-bob, bob");
    assert_eq!(server.calls().iter().map(sent).collect::<Vec<_>>(), [ann, bob, ann]);

    assert_says(call_as(&node, "eve", "desk.echo", json!({})).await.failure("unavailable"), &["401"]);
    assert_says(call_as(&node, "dan", "desk.echo", json!({})).await.failure("unavailable"), &["tokens/dan"]);
    node.call("desk.echo", json!({})).await.failure("forbidden");
}

#[tokio::test]
async fn a_callers_session_that_the_server_has_lost_is_told_so_once() {
    let server = Mock::start(|_| None).await;
    let (_bus, node) = serve(&server.url(), "isolate = 'session'").await;
    let call = || request_as(&node, "ann", "tool.desk.echo", &[("Mesh-Session", "one")], json!({}));
    call().await.ok();

    server.forget_sessions();
    assert_says(call().await.failure("session_lost"), &["no longer knows the session"]);
    call().await.ok();
    assert_eq!(server.calls().len(), 3);
}

#[tokio::test]
async fn a_refused_header_is_read_from_its_file_again() {
    for header in ["Authorization", "X-Api-Key"] {
        let valid = Arc::new(Mutex::new("first-key"));
        let checked = valid.clone();
        let is_refused = move |request: &Request| request.header(&header.to_lowercase()) != *checked.lock().unwrap();
        let server = Mock::start(move |request| status(401, &[], "").filter(|_| is_refused(request))).await;

        let bus = Bus::start().await;
        let site = site().on(&bus);
        site.write("key", "first-key\n");
        let node = site.serve(&desk(&server.url(), &format!("headers.{header} = '${{file:key}}'"))).await;
        eventually("its stream has been asked for", async || {
            !server.requests(|request| request.verb == "GET").is_empty()
        })
        .await;

        site.write("key", "second-key\n");
        *valid.lock().unwrap() = "second-key";
        node.call("desk.echo", json!({})).await.ok();
        assert_eq!(server.calls().len(), 2);
    }
}

#[tokio::test]
async fn a_401_ends_the_session_only_if_the_server_refuses_more_than_one_tool() {
    let is_revoked = Arc::new(Mutex::new(false));
    let checked = is_revoked.clone();
    let server =
        Mock::start(move |request| status(401, &[], "").filter(|_| request.is_call() || *checked.lock().unwrap()))
            .await;
    let (_bus, node) = serve(&server.url(), "headers.Authorization = 'Bearer abcdefgh'").await;

    assert_says(node.call("desk.echo", json!({})).await.failure("unavailable"), &["401"]);
    server.await_requests(2, |request| request.body["method"] == "tools/list").await;
    assert_eq!((server.calls().len(), &node.entry("desk").await["launches"]), (1, &json!(1)));

    *is_revoked.lock().unwrap() = true;
    node.call("desk.echo", json!({})).await.failure("unavailable");
    assert_says(start_error(&node, "desk").await, &["refused the header Authorization", "401"]);
}

#[tokio::test]
async fn a_server_that_refuses_a_ping_is_not_taken_for_wedged() {
    let mut held = Vec::new();
    let server = Mock::start(move |request| {
        let (events, response) = stream(&[]);
        held.push(events);
        status(429, &[], "").filter(|_| request.body["method"] == "ping").or(response.filter(|_| is_held(request)))
    })
    .await;
    let (_bus, node) = serve(&server.url(), "tools.echo.call_timeout = '500ms'").await;

    for round in 1..=2 {
        node.call("desk.echo", json!({"hold": true})).await.failure("timeout");
        server.await_requests(round, |request| request.body["method"] == "ping").await;
    }
    assert_eq!(node.entry("desk").await["launches"], 1);
}

#[tokio::test]
async fn a_lost_session_is_known_however_the_server_words_it() {
    for (code, words, has_id) in [
        (400, "Bad Request: Invalid or expired session ID", false),
        (404, "Not Found: Session has been terminated", true),
        (401, "Unauthorized: Session not found", false),
    ] {
        let mut is_lost = false;
        let server = Mock::start(move |request| {
            is_lost |= request.is_call();
            let id = if has_id { request.body["id"].clone() } else { json!(null) };
            let error = json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32000, "message": words}});
            json_body(code, &error).filter(|_| is_lost && request.header("mcp-session-id") == "session-1")
        })
        .await;
        let (_bus, node) = serve(&server.url(), "").await;
        assert_eq!(node.call("desk.echo", json!({"n": 1})).await.ok(), json!({"n": 1}), "{words}");
    }
}

#[tokio::test]
async fn a_call_whose_own_error_comes_with_the_end_of_its_session_is_not_sent_again() {
    let mut is_lost = false;
    let server = Mock::start(move |request| {
        if request.arguments()["last"] == true {
            is_lost = true;
            return json_body(
                400,
                &json!({"id": request.body["id"], "error": {"code": 1, "message": "sold, and gone"}}),
            );
        }
        status(400, &[], "no session").filter(|_| is_lost && request.header("mcp-session-id") == "session-1")
    })
    .await;
    let (_bus, node) = serve(&server.url(), "").await;

    assert_eq!(node.call("desk.echo", json!({"last": true})).await.failure("tool_error"), "sold, and gone");
    node.call("desk.echo", json!({})).await.ok();
    assert_eq!(
        server.calls().iter().map(|call| call.header("mcp-session-id")).collect::<Vec<_>>(),
        ["session-1", "session-2"]
    );
}

#[tokio::test]
async fn the_wait_for_a_server_is_not_cut_short_by_the_handshakes_timeout() {
    let (mut server, mut held) = holding(|request| request.verb == "GET").await;
    let (_bus, node) = serve(&server.url(), "reconnect_timeout = '1m'\nhandshake_timeout = '2s'").await;
    let _standing = next(&mut held).await;
    server.stop().await;
    node.catalogue().await;

    node.call_with("desk.echo", &[("Mesh-Timeout-Ms", "5000")], json!({})).await.failure("unavailable");
    server.listen().await;
    node.call("desk.echo", json!({})).await.ok();
    assert_eq!(server.calls()[0].header("mcp-session-id"), "session-1");
}
