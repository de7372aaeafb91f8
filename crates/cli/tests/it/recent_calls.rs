//! `calls`, with the finished calls that nodes remember, and latency by tool.

use crate::observing::get;
use crate::{assert_says, shop, site};
use futures_util::future::join_all;
use mesh_testkit::{Bus, Node, Port, Signal, Site, Value, eventually, json, module};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

async fn listed(site: &Site, flags: &str) -> Vec<Value> {
    let words: Vec<_> = ["calls", "--json"].into_iter().chain(flags.split_whitespace()).collect();
    serde_json::from_value(site.cli(&words).await.json()).unwrap()
}

/// Each as `node module.tool outcome`.
async fn brief(site: &Site, flags: &str) -> Vec<String> {
    let text = |call: &Value, key: &str| call[key].as_str().unwrap().to_owned();
    let line = |call: &Value| {
        format!("{} {}.{} {}", text(call, "node"), text(call, "module"), text(call, "tool"), text(call, "outcome"))
    };
    listed(site, flags).await.iter().map(line).collect()
}

async fn serving(bus: &Bus, node: &str, name: &str) -> Node {
    site().on(bus).named(node).serve(&module(name, &["--library"], "env = { API_KEY = 'hunter2-key' }")).await
}

#[tokio::test]
async fn the_failed_and_the_slow_are_found_across_the_mesh_after_a_flood_of_fast_calls() {
    let bus = Bus::start().await;
    let (alpha, _beta) = (serving(&bus, "alpha", "shop").await, serving(&bus, "beta", "bank").await);
    let site = site().on(&bus);

    let traceparent = format!("00-{TRACE}-b7ad6b7169203331-01");
    let failure = json!({"error": {"code": 1, "message": "bad key hunter2-key\u{1b}[2J"}}).to_string();
    alpha
        .request("mesh.tool.shop.raw", &[("traceparent", &traceparent)], failure.as_bytes())
        .await
        .failure("tool_error");
    site.cli(&["call", "bank.sleep", "ms=2000", "--as", "ann"]).await.ok();
    site.cli(&["read", "bank", "note://missing"]).await.failed(1);
    alpha.request("mesh.node.alpha.tool.gone.echo", &[], b"").await.failure("unknown_tool");
    for _ in 0..100 {
        join_all(["shop.echo", "bank.echo"].repeat(5).iter().map(|tool| alpha.call(tool, json!({})))).await;
    }

    let failed = ["alpha shop.raw tool_error", "beta bank.resources/read tool_error", "alpha gone.echo unknown_tool"];
    assert_eq!(brief(&site, "--failed").await, failed);
    assert_eq!(brief(&site, "bank --failed").await, failed[1..2]);
    assert_eq!(brief(&site, "--failed --node alpha -n 1").await, failed[2..]);
    assert_eq!(brief(&site, "--slow 2s").await[0], "beta bank.sleep ok");
    assert_eq!(brief(&site, "--caller ann").await, ["beta bank.sleep ok"]);
    assert!(brief(&site, "shop --caller ann").await.is_empty());
    assert_eq!(listed(&site, "--recent").await.len(), 100);
    assert_says(site.cli(&["calls", "shpo", "--recent"]).await.failed(1), &["the nearest is shop"]);

    assert_eq!(listed(&site, "shop --failed").await[0]["trace_id"], TRACE);
    let table = site.cli(&["calls", "shop", "--failed"]).await.ok();
    assert_says(&table, &["QUEUE", "BUNDLE", "anonymous", "shop.raw", "bad key ***"]);
    assert!(!table.contains('\u{1b}'));
}

#[tokio::test]
async fn time_in_the_queue_is_told_apart_from_time_at_the_bundle() {
    let port = Port::free();
    let (_bus, node) = shop(&[], &format!("max_in_flight = 1\n[http]\nlisten = '127.0.0.1:{}'", port.number())).await;
    let held = node.call("shop.hold", json!({"file": node.site.path("go")}));
    node.journal("shop").await_calls("hold", 1).await;
    let waiting = node.call("shop.echo", json!({}));
    node.call_with("shop.who", &[("Mesh-Timeout-Ms", "500")], json!({})).await.failure("busy");

    let open = listed(&node.site, "").await;
    assert_eq!(
        (&open[0]["module"], &open[0]["tool"], &open[0]["queue_ms"]),
        (&json!("shop"), &json!("hold"), &json!(0))
    );
    assert_eq!((&open[1]["queued"], &open[1]["queue_ms"]), (&json!(true), &open[1]["age_ms"]));
    let slow = ["alpha shop.who busy", "alpha shop.hold running", "alpha shop.echo queued"];
    assert_eq!(brief(&node.site, "--slow 400ms").await, slow);

    node.site.write("go", "");
    held.await.ok();
    waiting.await.ok();
    let finished = listed(&node.site, "--recent").await;
    let times = |tool: &str| {
        let call = finished.iter().find(|call| call["tool"] == tool).unwrap();
        let [whole, queue, bundle] = ["duration_ms", "queue_ms", "bundle_ms"].map(|key| call[key].as_f64());
        assert!((whole.unwrap() - queue.unwrap() - bundle.unwrap_or_default()).abs() < 0.01, "{call}");
        (queue.unwrap(), bundle)
    };
    assert!(matches!(times("hold"), (0.0, Some(500.0..))), "{finished:?}");
    assert!(matches!(times("echo"), (500.0.., Some(_))), "{finished:?}");
    assert!(matches!(times("who"), (500.0.., None)), "{finished:?}");

    let metrics = get(port.number(), "/metrics");
    let bucket = |bound, count| {
        format!("mesh_tool_duration_seconds_bucket{{module=\"shop\",tool=\"hold\",le=\"{bound}\"}} {count}\n")
    };
    assert_says(&metrics, &[&bucket("0.001", 0), &bucket("0.25", 0), &bucket("600", 1), &bucket("+Inf", 1)]);
    assert_says(&metrics, &["mesh_tool_queue_seconds_total{module=\"shop\",tool=\"hold\"} 0\n"]);
    assert!(!metrics.contains("tool=\"crash\""));
}

#[tokio::test]
async fn following_shows_each_call_once_through_a_restart_and_from_a_node_that_joins() {
    let bus = Bus::start().await;
    let alpha = serving(&bus, "alpha", "shop").await;
    alpha.call("shop.before", json!({})).await.failure("unknown_tool");
    let follower = alpha.site.spawn(&["calls", "--failed", "-f"]);
    follower.await_stdout("shop.before").await;

    alpha.call("shop.echo", json!({})).await.ok();
    alpha.call("shop.during", json!({})).await.failure("unknown_tool");
    follower.await_stdout("shop.during").await;
    alpha.stop().await;
    follower.await_log("the node alpha is left out").await;

    let (alpha, _beta) = (serving(&bus, "alpha", "shop").await, serving(&bus, "beta", "bank").await);
    alpha.call("shop.after", json!({})).await.failure("unknown_tool");
    alpha.call("bank.joined", json!({})).await.failure("unknown_tool");
    eventually("both are shown", async || follower.stdout().lines().count() >= 4).await;

    let printed = follower.end(Signal::TERM).await.stdout;
    let tools: Vec<_> = printed.lines().map(|line| line.split("  ").nth(3).unwrap()).collect();
    assert_eq!(tools, ["shop.before", "shop.during", "shop.after", "bank.joined"]);
}

#[tokio::test]
async fn a_follower_that_falls_behind_is_told_so() {
    let (_bus, node) = shop(&[], "").await;
    let follower = node.site.spawn(&["calls", "-f"]);
    follower.await_log("following").await;

    follower.process().freeze().await;
    for _ in 0..1000 {
        node.call("shop.echo", json!({})).await.ok();
    }
    follower.process().thaw();
    follower.await_log("go by too fast").await;
}

#[tokio::test]
async fn a_node_that_does_not_answer_hides_no_other() {
    let bus = Bus::start().await;
    let (alpha, beta) = (serving(&bus, "alpha", "shop").await, serving(&bus, "beta", "bank").await);
    let follower = alpha.site.spawn(&["calls", "-f"]);
    follower.await_log("following the calls of alpha, beta").await;
    beta.process().freeze().await;

    for batch in 1..=3 {
        join_all((0..150).map(|_| alpha.call("shop.echo", json!({})))).await;
        eventually("they are shown", async || follower.stdout().lines().count() == batch * 150).await;
    }
    follower.await_log("the node beta is left out").await;

    let recent = alpha.site.cli(&["calls", "--recent"]).await;
    assert_says(recent.ok(), &["shop.echo"]);
    assert_says(recent.stderr, &["the nodes that were asked: alpha\n"]);
    assert_says(alpha.site.cli(&["calls", "--recent", "--node", "beta"]).await.failed(1), &["beta", "nobody answered"]);
}
