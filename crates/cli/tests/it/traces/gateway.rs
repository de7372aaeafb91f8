//! The gateway's spans, and the whole way from a client to a bundle.

use super::collector::Collector;
use super::{SERVER, site, traced, traceparent};
use crate::editor::Desk;
use crate::gateway::{Session, said};
use crate::gateway_http::{call, exchange, listen, open, session_of};
use crate::{assert_says, shop};
use mesh_testkit::{Bus, Value, json, module, repository};

fn with_parent(number: u8, mut params: Value) -> Value {
    params["_meta"] = json!({"traceparent": traceparent(number)});
    params
}

#[tokio::test]
async fn the_gateway_the_node_and_a_python_bundle_are_in_one_trace() {
    let (collector, bus) = tokio::join!(Collector::start(), Bus::start());
    let site = site().on(&bus).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    let python = json!(repository().join("target/tools/python-traced/bin/python"));
    let script = json!(repository().join("crates/cli/tests/it/traces/bundle.py"));
    let toml = format!("[modules.shop]\ncommand = {python}\nargs = [{script}]\nenv.OTEL_SERVICE_NAME = 'shop'\n");
    let _node = site.serve(&toml).await;
    let mut session = Session::open(&site, &[]).await;

    let params = with_parent(1, json!({"name": "shop__quote", "arguments": {"sku": "A1"}}));
    assert_says(session.result("tools/call", params).await.to_string(), &["A1 costs 12"]);

    let gateway = collector.under(1).await;
    assert_eq!((&*gateway.name, &*gateway.scope), ("tools/call shop__quote", "mesh-gateway"));
    assert_eq!((&gateway.json["kind"], gateway.has_failed()), (&json!(SERVER), false));
    gateway.assert_has(&[
        ("mcp.method.name", "tools/call"),
        ("gen_ai.tool.name", "shop__quote"),
        ("jsonrpc.request.id", "2"),
        ("network.transport", "pipe"),
        ("mesh.module", "shop"),
    ]);
    let node = collector.child_of(&gateway).await;
    assert_eq!((&*node.name, &*node.scope), ("tools/call quote", "mesh-node"));
    let bundle = collector.child_of(&node).await;
    assert_eq!((&*bundle.name, bundle.text("service.name")), ("tools/call quote", "shop"));
    assert_eq!(collector.child_of(&bundle).await.name, "look up the price");
}

#[tokio::test]
async fn each_request_that_goes_on_to_a_node_has_a_span_above_the_nodes() {
    let (collector, _bus, node) = traced(&module("shop", &["--library"], "")).await;
    let mut session = Session::open(&node.site, &["--config", "mesh.toml"]).await;
    session.tools().await;

    let requests = [
        ("resources/list", json!({}), "resources/list"),
        ("resources/read", json!({"uri": "mesh://shop/note://a"}), "resources/read"),
        ("resources/subscribe", json!({"uri": "mesh://shop/note://a"}), "resources/subscribe"),
        ("prompts/get", json!({"name": "shop__greet", "arguments": {"who": "ann"}}), "prompts/get greet"),
    ];
    for (number, (method, params, at_node)) in (1..).zip(requests) {
        session.result(method, with_parent(number, params)).await;

        let gateway = collector.under(number).await;
        assert_eq!((gateway.text("mcp.method.name"), &*gateway.scope), (method, "mesh-gateway"));
        collector.find(at_node, |span| span.parent == gateway.id && span.name == at_node).await;
    }
    assert_eq!(collector.spans().iter().filter(|span| span.scope == "mesh-gateway").count(), 4);
}

#[tokio::test]
async fn the_gateways_span_says_how_a_request_has_failed() {
    let (collector, _bus, node) = traced(&module("shop", &[], "")).await;
    let mut session = Session::open(&node.site, &["--config", "mesh.toml"]).await;

    session.ask("tools/call", with_parent(1, json!({"name": "absent"}))).await;
    let failed = json!({"result": {"content": [], "isError": true}});
    session.ask("tools/call", with_parent(2, json!({"name": "shop__raw", "arguments": failed}))).await;
    let held = session.send("tools/call", with_parent(3, json!({"name": "shop__hold", "arguments": {"key": "k"}})));
    node.journal("shop").await_calls("hold", 1).await;
    session.write(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": held}}));

    for (number, error) in (1..).zip(["-32602", "tool_error", "cancelled"]) {
        let span = collector.under(number).await;
        assert_eq!((span.text("error.type"), span.has_failed()), (error, true));
    }
}

#[tokio::test]
async fn over_http_the_parent_is_in_meta_or_else_in_a_header() {
    let door = "[gateway]\nlisten = '127.0.0.1:0'\ntokens = 'tokens.toml'\n";
    let (collector, _bus, node) = traced(&(module("shop", &[], "") + door)).await;
    let url = node.serve.await_log("MCP is on ").await.rsplit(' ').next().unwrap().to_owned();
    let token = node.site.cli(&["token", "add", "ann", "--config", "mesh.toml"]).await.ok();
    let bearer = format!("Authorization: Bearer {}", token.trim());
    let mut opened = String::new();
    mesh_testkit::eventually("the gateway lets ann in", async || {
        opened = open(&url, &[&bearer]).await;
        opened.starts_with("HTTP/1.1 200")
    })
    .await;
    let parent = format!("traceparent: {}", traceparent(1));
    let headers = [&bearer, session_of(&opened), &parent, "tracestate: a=1"];

    exchange("POST", &url, &headers, &call(2, "who", json!({}), json!({}))).await;
    exchange("POST", &url, &headers, &call(3, "who", json!({}), json!({"traceparent": traceparent(2)}))).await;

    for (number, state) in [(1, json!("a=1")), (2, Value::Null)] {
        let gateway = collector.under(number).await;
        gateway.assert_has(&[("network.transport", "tcp"), ("mesh.caller", "ann")]);
        let at_node = collector.child_of(&gateway).await;
        at_node.assert_has(&[("mesh.caller", "ann")]);

        let meta = node.journal("shop").received("tools/call")[usize::from(number - 1)]["params"]["_meta"].take();
        assert_eq!((&meta["traceparent"], &meta["tracestate"]), (&json!(at_node.traceparent()), &state));
    }
    let session_id = session_of(&opened).rsplit(' ').next().unwrap();
    assert!(!collector.text().contains(token.trim()) && !collector.text().contains(session_id));
}

#[tokio::test]
async fn a_gateway_begins_a_trace_that_a_node_without_traces_passes_on() {
    let (collector, (_bus, node)) = tokio::join!(Collector::start(), shop(&[], ""));
    let site = node.site.clone().env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url());
    let (gateway, url) = listen(&site, &[]).await;
    let opened = open(&url, &[]).await;

    exchange("POST", &url, &[session_of(&opened)], &call(2, "who", json!({}), json!({}))).await;
    gateway.end(mesh_testkit::Signal::TERM).await.ok();

    let span = collector.named("tools/call shop__who").await;
    assert_eq!(span.parent, "");
    assert_eq!(node.journal("shop").received("tools/call")[0]["params"]["_meta"]["traceparent"], span.traceparent());
}

#[tokio::test]
async fn under_start_both_programs_trace_and_the_gateway_sends_its_last_spans_when_its_client_leaves() {
    let collector = Collector::start().await;
    let desk = Desk(crate::site().env("OTEL_BSP_SCHEDULE_DELAY", "3600000"));
    desk.write("mesh.toml", collector.key() + &module("shop", &[], ""));
    let mut session = Session::open(&desk, &["--config", "mesh.toml", "--start"]).await;

    let who = said(&session.result("tools/call", with_parent(1, json!({"name": "shop__who"}))).await);
    session.close().await.ok();
    let gateway = collector.under(1).await;

    desk.cli(&["stop", "--config", "mesh.toml"]).await.ok();
    assert_eq!(who["meta"]["traceparent"], collector.child_of(&gateway).await.traceparent());
}
