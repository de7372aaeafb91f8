//! `status`, `calls`, `restart`, `logs`, `health`, `top` and `bench`.

use crate::{assert_says, mesh, shop};
use mesh_testkit::{Running, Signal, eventually, json, module};
use std::io::Write;

#[tokio::test]
async fn status_counts_calls_and_errors_and_keeps_the_last_cause() {
    let (_bus, node) = shop(&[], "").await;
    node.call("shop.crash", json!({"stderr": "error: out of ink"})).await.failure("exited");
    let pid = node.call("shop.who", json!({})).await.ok()["pid"].clone();
    let shown = node.site.cli(&["status", "--json"]).await.json()[0]["modules"][0].clone();
    assert_eq!(json!([shown["state"], shown["pids"], shown["calls"], shown["errors"]]), json!(["ready", [pid], 2, 1]));
    assert!(shown["memory"].as_u64().unwrap() > 100_000 && shown["uptime_ms"].is_u64());
    assert_says(node.site.cli(&["status"]).await.ok(), &["shop", "ready", &pid.to_string(), "out of ink"]);
}

#[tokio::test]
async fn calls_shows_what_is_at_the_bundle_and_what_waits_oldest_first() {
    let (_bus, node) = shop(&[], "max_in_flight = 1").await;
    let _open = (node.call("shop.hold", json!({})), node.call("shop.echo", json!({})));
    node.journal("shop").await_calls("hold", 1).await;
    let calls = node.site.cli(&["calls", "shop", "--json"]).await.json();
    assert_eq!(
        json!([calls[0]["tool"], calls[0]["queued"], calls[1]["tool"], calls[1]["queued"]]),
        json!(["hold", false, "echo", true])
    );
    assert!(calls[0]["age_ms"].as_u64().unwrap() > 0);
    assert_says(node.site.cli(&["calls", "shoe"]).await.failed(1), &["shoe", "nearest is shop"]);
}

#[tokio::test]
async fn logs_shows_a_bounded_ring_and_follows() {
    let (_bus, node) = shop(&["--say", "the first line"], "").await;
    let following = node.site.spawn(&["logs", "shop", "-f"]);
    following.await_stdout("the first line").await;
    node.call("shop.write", json!({"stderr": "a later line"})).await.ok();
    following.await_stdout("a later line").await;
    node.call("shop.write", json!({"stderr": "filler", "times": 1500})).await.ok();
    eventually("the ring has turned over", async || !node.site.cli(&["logs", "shop"]).await.ok().contains("later"))
        .await;
    assert_eq!(node.site.cli(&["logs", "shop"]).await.ok().lines().count(), 1000);
}

#[tokio::test]
async fn health_is_1_when_no_module_works_or_the_node_is_gone() {
    let broken = module("broken", &["--exit", "1"], "");
    let (_bus, node) = mesh(&(module("shop", &[], "") + &broken)).await;
    node.serve.await_log("node alpha is ready").await;
    let health = async || node.site.cli(&["health", "--config", "mesh.toml"]).await;
    assert_says(health().await.ok(), &["healthy", "broken"]);
    node.site.configure(&broken);
    node.site.cli(&["reload"]).await.ok();
    health().await.failed(1);
    node.stop().await;
    health().await.failed(1);
}

#[tokio::test]
async fn top_shows_the_mesh_live_and_quits_on_q() {
    let (_bus, node) = shop(&[], "").await;
    let top = format!("stty rows 24 cols 200; exec '{}' top --interval 50ms", crate::BINARY);
    let terminal = Running::spawn(node.site.program("script").args(["-qec", &top, "/dev/null"]));
    let mut keys = terminal.stdin();
    let shown = async |text| eventually(text, async || terminal.stdout().contains(text)).await;
    shown("shop").await;
    assert_says(terminal.stdout(), &["alpha", "CALLS/S"]);
    node.call("shop.crash", json!({"stderr": "error: seen live"})).await.failure("exited");
    shown("seen live").await;
    keys.write_all(b"q").unwrap();
    terminal.finish().await.ok();
}

#[tokio::test]
async fn call_draws_progress_on_a_terminal_and_an_interrupt_cancels_the_tool() {
    let (_bus, node) = shop(&[], "").await;
    let call = format!("stty rows 24 cols 80; exec '{}' call shop.progress steps=4 ms=100", crate::BINARY);
    let drawn = Running::spawn(node.site.program("script").env("TERM", "xterm").args(["-qec", &call, "/dev/null"]));
    let _keys = drawn.stdin();
    assert_says(drawn.finish().await.ok(), &["█", "%"]);

    let waiting = node.site.spawn(&["call", "shop.hold"]);
    node.journal("shop").await_calls("hold", 1).await;
    waiting.end(Signal::INT).await.failed(130);
    node.journal("shop").await_received("notifications/cancelled", 1).await;
}

#[tokio::test]
async fn bench_makes_the_calls_that_it_reports() {
    let (_bus, node) = shop(&[], "").await;
    let report = node.site.cli(&["bench", "shop.sleep", "ms=2", "--calls", "100", "--json"]).await.json();
    assert_eq!((&report["ok"], node.journal("shop").calls("sleep").len()), (&json!(100), 100));
    assert!(report["latency_us"]["p50"].as_u64().unwrap() >= 2000);
    assert_eq!(
        report["histogram"].as_array().unwrap().iter().map(|bucket| bucket[1].as_u64().unwrap()).sum::<u64>(),
        100
    );
    assert_says(node.site.cli(&["bench", "shop.echo", "-n", "10"]).await.ok(), &["10 calls", "p99", "█"]);
    node.site.cli(&["bench", "shop.missing", "-n", "10"]).await.failed(1);
}
