//! The event streams of a session: what comes on them, and what follows when they break.

use super::mock::{Mock, Request, event, holding, is_held, json_body, next, status, stream};
use super::serve;
use crate::assert_says;
use crate::team::request_as;
use mesh_testkit::{eventually, json, soon};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[tokio::test]
async fn bytes_pass_through_in_both_directions() {
    const VALUE: &str = r#"{"n":123456789012345678901234567890,"f":1.10,"s":"\ud83d"}"#;
    let server = Mock::start(|request| {
        // The tree of this request cannot be built, which leaves its text.
        let id = request.text.strip_prefix(r#"{"jsonrpc":"2.0","id":"#).filter(|_| request.text.contains(VALUE))?;
        let id = id.split(',').next()?;
        let lines =
            format!("data: {{\"jsonrpc\":\"2.0\",\"id\":{id},\r\ndata: \"result\":{{\"structuredContent\":{VALUE}}}}}");
        stream(&["\u{feff}: ping\r\n\r\n".into(), lines, "\r\n\r\n".into()]).1
    })
    .await;
    let (_bus, node) = serve(&server.url(), "").await;

    let reply = node.request("mesh.tool.desk.echo", &[("Mesh-Result", "full")], VALUE.as_bytes()).await;
    assert_eq!(reply.text(), format!(r#"{{"structuredContent":{VALUE}}}"#));
}

#[tokio::test]
async fn a_broken_stream_is_resumed_from_its_last_event() {
    let (mut call, mut is_early) = (None, true);
    let server = Mock::start(move |request| match request.header("last-event-id") {
        "" if request.is_call() => {
            call = Some(request.clone());
            let id = request.arguments()["id"].as_str()?;
            stream(&[format!("id: {id}\nretry: 10\ndata:\n\n"), "id: cut\ndata: {\"json".into()]).1
        }
        "first" if std::mem::take(&mut is_early) => status(409, &[], ""),
        "first" => stream(&["id: second\n\n".into()]).1,
        "second" => stream(&[event(&call.take()?.answer(json!({"resumed": true})))]).1,
        _ => None,
    })
    .await;
    let (_bus, node) = serve(&server.url(), "").await;

    assert_eq!(node.call("desk.echo", json!({"id": "first"})).await.ok(), json!({"resumed": true}));
    let cause = node.call("desk.echo", json!({"id": "unknown"})).await.failure("exited");
    assert_says(cause, &["ended its stream before it answered", "not resumed", "405"]);
    assert_eq!(server.calls().len(), 2);
}

#[tokio::test]
async fn a_call_that_times_out_is_cancelled_and_its_stream_closed() {
    let (server, mut held) = holding(is_held).await;
    let (_bus, node) = serve(&server.url(), "tools.echo.call_timeout = '1s'").await;

    let late = node.call("desk.echo", json!({"hold": true}));
    let (request, events) = next(&mut held).await;
    assert_says(late.await.failure("timeout"), &["desk's server did not answer tools/call"]);

    soon("the stream is closed", events.closed()).await;
    let cancelled = server.await_requests(1, |request| request.body["method"] == "notifications/cancelled").await;
    assert_eq!(cancelled[0].body["params"]["requestId"], request.body["id"]);
}

#[tokio::test]
async fn the_standing_stream_carries_events_and_changes_and_is_opened_again() {
    let (server, mut held) = holding(|request| request.verb == "GET").await;
    let (_bus, node) = serve(&server.url(), "").await;
    let mut published = node.listen("mesh.event.>").await;

    let (_, events) = next(&mut held).await;
    let publish =
        json!({"jsonrpc": "2.0", "id": "p", "method": "mesh/publish", "params": {"event": "opened", "data": 1}});
    events.send(format!("id: 41\n{}", event(&publish))).unwrap();
    assert_eq!(published.next().await.subject(), "mesh.event.desk.opened");
    assert_eq!(server.await_requests(1, |request| request.body["id"] == "p").await[0].body["result"], json!({}));

    drop(events);
    let (request, events) = next(&mut held).await;
    assert_eq!(request.header("last-event-id"), "41");
    events.send(event(&json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))).unwrap();
    server.await_requests(2, |request| request.body["method"] == "tools/list").await;
}

#[tokio::test]
async fn a_question_goes_to_the_caller_on_whose_stream_it_came() {
    let (server, mut held) = holding(is_held).await;
    let (_bus, node) = serve(&server.url(), "asks = ['elicitation']").await;

    let mut open = Vec::new();
    for name in ["ann", "bob"] {
        let inbox = format!("_INBOX.{name}");
        let questions = node.listen(&inbox).await;
        let call = request_as(&node, name, "tool.desk.echo", &[("Mesh-Ask-To", &inbox)], json!({"hold": true}));
        open.push((name, questions, call, next(&mut held).await));
    }

    for (name, questions, _, (_, events)) in &mut open {
        let params = json!({"message": name, "requestedSchema": {"type": "object", "properties": {}}});
        events
            .send(event(&json!({"jsonrpc": "2.0", "id": name, "method": "elicitation/create", "params": params})))
            .unwrap();

        let question = questions.next().await;
        assert_eq!(question.json()["params"]["message"], *name);
        let answer = json!({"result": {"action": "accept", "content": {"by": name}}}).to_string();
        node.nats().publish(question.0.reply.unwrap(), answer.into()).await.unwrap();
        let answered = server.await_requests(1, |request| request.body["id"] == *name).await;
        assert_eq!(answered[0].body["result"]["content"]["by"], *name);
    }
}

#[tokio::test]
async fn a_standing_stream_that_cannot_be_resumed_is_opened_anew() {
    let server = Mock::start(|request| match (request.verb.as_str(), request.header("last-event-id")) {
        ("GET", "") => stream(&["id: 1\n\n".into()]).1,
        ("GET", _) => status(400, &[], "Invalid event ID format"),
        _ => None,
    })
    .await;
    let (_bus, node) = serve(&server.url(), "").await;

    server.await_requests(2, |request| request.verb == "GET" && request.header("last-event-id").is_empty()).await;
    server.await_requests(2, |request| request.body["method"] == "tools/list").await;
    assert_says(node.serve.await_log("did not resume its stream").await, &["Invalid event ID format"]);
}

#[tokio::test]
async fn a_call_that_is_answered_on_another_stream_lets_go_of_its_own() {
    let (server, mut held) = holding(|request| request.verb == "GET" || request.is_call()).await;
    let (_bus, node) = serve(&server.url(), "").await;
    let (_, standing) = next(&mut held).await;

    let call = node.call("desk.echo", json!({}));
    let (request, own) = next(&mut held).await;
    standing.send(event(&request.answer(json!({"n": 1})))).unwrap();
    assert_eq!(call.await.ok(), json!({"n": 1}));
    soon("its own stream is closed", own.closed()).await;
}

#[tokio::test]
async fn a_server_that_asks_faster_than_it_takes_answers_is_slowed_and_gets_them_all() {
    const PINGS: usize = 600;
    let is_limiting = Arc::new(AtomicBool::new(true));
    let (limit, mut standing) = (is_limiting.clone(), None);
    let is_answer = |request: &Request| request.body["id"].is_string();

    // The answers repeat these long ids, so that they soon fill what may wait to be sent.
    let ping = |n| event(&json!({"jsonrpc": "2.0", "id": format!("{n:020000}"), "method": "ping"}));
    let server = Mock::start(move |request| {
        if request.verb == "GET" {
            let (events, response) = stream(&Vec::from_iter((0..PINGS).map(ping)));
            standing.replace(events);
            return response;
        }
        status(429, &["Retry-After: 2"], "").filter(|_| is_answer(request) && limit.load(Relaxed))
    })
    .await;
    let (_bus, node) = serve(&server.url(), "handshake_timeout = '1m'").await;

    server.await_requests(300, is_answer).await;
    is_limiting.store(false, Relaxed);
    let last = format!("{:020000}", PINGS - 1);
    server.await_requests(1, |request| request.body["id"] == *last).await;
    eventually("it serves", async || node.call("desk.echo", json!({})).await.kind().is_none()).await;
    assert!(!node.serve.log().contains("has not taken"));
}

#[tokio::test]
async fn a_stateless_server_that_ends_a_listen_is_listened_to_again() {
    let server = Mock::start(|request| match request.body["method"].as_str()? {
        "server/discover" => {
            json_body(200, &request.response(json!({"capabilities": {"tools": {"listChanged": true}}})))
        }
        "subscriptions/listen" => stream(&[event(&request.response(json!({})))]).1,
        _ => json_body(200, &request.response(json!({"tools": []}))),
    })
    .await;
    let (_bus, _node) = serve(&server.url(), "stateless = true").await;

    server.await_requests(2, |request| request.header("mcp-method") == "subscriptions/listen").await;
    server.await_requests(2, |request| request.header("mcp-method") == "tools/list").await;
}
