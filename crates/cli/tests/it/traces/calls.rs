//! A node's spans.

use super::{SERVER, traced, traceparent};
use crate::shop;
use mesh_testkit::{Value, eventually, json, module};
use std::fs;

#[tokio::test]
async fn a_calls_span_is_the_child_of_the_callers_and_the_parent_of_the_bundles() {
    let (collector, _bus, node) = traced(&module("shop", &[], "")).await;
    let headers = [("traceparent", &*traceparent(1)), ("tracestate", "a=1"), ("baggage", "b=2")];

    let who = node.request("mesh.as.ann.tool.shop.who", &headers, b"{}").await.ok();

    let span = collector.under(1).await;
    assert_eq!((&*span.name, &*span.scope), ("tools/call who", "mesh-node"));
    assert_eq!((&span.json["kind"], &span.json["traceState"]), (&json!(SERVER), &json!("a=1")));
    span.assert_has(&[
        ("service.name", "mesh-tools"),
        ("mcp.method.name", "tools/call"),
        ("gen_ai.operation.name", "execute_tool"),
        ("gen_ai.tool.name", "who"),
        ("mesh.module", "shop"),
        ("mesh.node", "alpha"),
        ("mesh.caller", "ann"),
        ("error.type", ""),
    ]);
    assert!(!span.has_failed() && span.links().is_empty());

    let meta = json!({"traceparent": span.traceparent(), "tracestate": "a=1", "baggage": "b=2", "mesh/caller": "ann"});
    assert_eq!(who["meta"], meta);
    assert_eq!(who["line"].as_str().unwrap().matches("traceparent").count(), 1);
}

#[tokio::test]
async fn a_parent_in_meta_counts_unless_a_header_names_another() {
    let (collector, _bus, node) = traced(&module("shop", &["--library"], "")).await;
    let params = |number| json!({"_meta": {"traceparent": traceparent(number)}});

    let who = node.call_with("shop.who", &[("Mesh-Params", &params(1).to_string())], json!({})).await.ok();
    assert_eq!(who["meta"], json!({"traceparent": collector.under(1).await.traceparent()}));

    let both = [("Mesh-Params", &*params(2).to_string()), ("traceparent", &*traceparent(3))];
    let who = node.call_with("shop.who", &both, json!({})).await.ok();
    assert_eq!(who["meta"], json!({"traceparent": collector.under(3).await.traceparent()}));

    let mut get = params(4);
    get["name"] = json!("greet");
    node.request("mesh.mcp.shop.prompts.get", &[], get.to_string().as_bytes()).await.ok();
    let span = collector.under(4).await;
    assert_eq!((&*span.name, span.text("gen_ai.prompt.name")), ("prompts/get greet", "greet"));
    assert_eq!(node.journal("shop").received("prompts/get")[0]["params"]["_meta"]["traceparent"], span.traceparent());
}

#[tokio::test]
async fn a_trace_that_the_node_begins_is_in_the_audit_log_and_among_the_recent_calls() {
    let (collector, _bus, node) = traced(&format!("audit.file = 'audit.log'\n{}", module("shop", &[], ""))).await;

    node.call_with("shop.who", &[("traceparent", "00-malformed")], json!({})).await.ok();
    node.request("mesh.node.alpha.tool.absent.lost", &[], b"{}").await.failure("unknown_tool");

    let recent = node.request("mesh.node.alpha.ctl.recent", &[], b"{}").await.ok();
    let log = || fs::read_to_string(node.site.path("audit.log")).unwrap();
    eventually("both calls are in the audit log", async || log().matches('\n').count() >= 2).await;
    let log: Vec<Value> = log().lines().take(2).map(|line| serde_json::from_str(line).unwrap()).collect();

    for (index, name) in ["tools/call who", "tools/call lost"].into_iter().enumerate() {
        let span = collector.named(name).await;
        assert_eq!(span.parent, "");
        assert_eq!(log[index]["trace_id"], span.trace);
        assert_eq!(recent["calls"][index]["trace_id"], span.trace);
    }
}

#[tokio::test]
async fn every_failure_and_refusal_has_a_span_that_names_its_kind() {
    let vault = module("vault", &[], "access = [{ callers = ['ann'], tools = ['*'] }]");
    let (collector, _bus, node) = traced(&(module("shop", &[], "") + &vault)).await;
    let failed = json!({"result": {"content": [], "isError": true}}).to_string();
    let rpc_error = json!({"error": {"code": -32602, "message": "no"}}).to_string();

    let cases = [
        ("mesh.tool.shop.raw", ("Mesh-Call-Id", "a"), &*failed, "tools/call raw", "tool_error"),
        ("mesh.tool.shop.raw", ("Mesh-Result", "full"), &failed, "tools/call raw", "tool_error"),
        ("mesh.tool.shop.raw", ("Mesh-Call-Id", "b"), &rpc_error, "tools/call raw", "-32602"),
        ("mesh.tool.shop.absent", ("Mesh-Call-Id", "c"), "{}", "tools/call absent", "unknown_tool"),
        ("mesh.tool.shop.who", ("Mesh-Timeout-Ms", "soon"), "{}", "tools/call who", "bad_request"),
        ("mesh.tool.vault.who", ("Mesh-Call-Id", "d"), "{}", "tools/call who", "forbidden"),
        ("mesh.node.alpha.tool.absent.who", ("Mesh-Call-Id", "e"), "{}", "tools/call who", "unknown_tool"),
        ("mesh.mcp.shop.no.method", ("Mesh-Call-Id", "f"), "{}", "_OTHER", "bad_request"),
        ("mesh.tool.shop.crash", ("Mesh-Call-Id", "g"), "{}", "tools/call crash", "exited"),
    ];
    for (number, (subject, header, body, name, error)) in (1..).zip(cases) {
        node.request(subject, &[header, ("traceparent", &traceparent(number))], body.as_bytes()).await;

        let span = collector.under(number).await;
        assert_eq!((&*span.name, span.text("error.type"), span.has_failed()), (name, error, true), "{subject}");
    }
    assert_eq!(collector.spans().len(), cases.len());
}

#[tokio::test]
async fn a_span_tells_the_time_in_the_queue_from_the_time_at_the_bundle() {
    let (collector, _bus, node) = traced(&module("shop", &[], "max_in_flight = 1")).await;
    let held = node.call("shop.hold", json!({"file": node.site.path("go")}));
    node.journal("shop").await_calls("hold", 1).await;

    node.call_with("shop.who", &[("Mesh-Timeout-Ms", "200")], json!({})).await.failure("busy");
    node.site.write("go", "");
    held.await.ok();

    let queued = async |name| collector.named(name).await.attributes["mesh.queue.duration"].as_f64().unwrap();
    assert!(queued("tools/call who").await >= 0.2);
    let hold = collector.named("tools/call hold").await;
    let seconds = |key: &str| hold.json[key].as_str().unwrap().parse::<f64>().unwrap() / 1e9;
    assert!(seconds("endTimeUnixNano") - seconds("startTimeUnixNano") - queued("tools/call hold").await >= 0.19);
}

#[tokio::test]
async fn a_span_holds_no_arguments_results_or_secrets_and_only_so_much_of_a_name() {
    let (collector, _bus, node) = traced(&module("shop", &["--library"], "")).await;
    let failed = json!({"result": {"content": [{"type": "text", "text": "hunter2"}], "isError": true}});

    node.call_with("shop.echo", &[("baggage", "key=hunter2")], json!({"password": "hunter2"})).await.ok();
    node.call("shop.raw", failed).await.failure("tool_error");
    node.request("mesh.mcp.shop.resources.read", &[], br#"{"uri":"note://ann:hunter2@a?key=hunter2"}"#).await;
    let long = format!("shop.{}", "x".repeat(3000));
    node.call_with(&long, &[("traceparent", &traceparent(1))], json!({})).await.failure("unknown_tool");

    assert_eq!(collector.under(1).await.name, format!("tools/call {}", "x".repeat(256)));
    collector.named("resources/read").await.assert_has(&[("mcp.resource.uri", "note://a")]);
    assert_eq!(collector.spans().len(), 4);
    assert!(!collector.text().contains("hunter2") && !collector.text().contains(&"x".repeat(257)));
}

#[tokio::test]
async fn a_parent_that_is_not_sampled_gives_no_span_and_the_bundle_is_told_so() {
    let (collector, _bus, node) = traced(&module("shop", &[], "")).await;
    let unsampled = format!("00-{:032x}-00f067aa0ba902b7-00", 1);

    let who = node.call_with("shop.who", &[("traceparent", &unsampled)], json!({})).await.ok();
    node.call("shop.echo", json!({})).await.ok();

    let passed = who["meta"]["traceparent"].as_str().unwrap();
    assert!(passed.starts_with(&unsampled[..36]) && passed.ends_with("-00"), "{passed}");
    collector.named("tools/call echo").await;
    assert_eq!(collector.spans().len(), 1);
}

#[tokio::test]
async fn with_traces_off_a_node_passes_on_what_it_is_given_and_adds_nothing() {
    let (_bus, node) = shop(&[], "").await;
    let mut events = node.listen("mesh.event.>").await;
    let parent = [("traceparent", &*traceparent(1))];

    assert_eq!(node.call("shop.who", json!({})).await.ok()["meta"], Value::Null);
    assert_eq!(node.call_with("shop.who", &parent, json!({})).await.ok()["meta"], json!({"traceparent": parent[0].1}));
    node.call_with("shop.publish", &parent, json!({"event": "sold"})).await.ok();
    assert_eq!(events.next().await.header("traceparent"), None);
}
