//! Every queue and buffer has a limit, and a refusal past it.

use crate::{assert_says, mesh, shop};
use futures_util::{StreamExt, stream::FuturesUnordered};
use mesh_testkit::{json, module};

#[tokio::test]
async fn calls_past_max_in_flight_wait_and_those_past_max_queued_are_told_busy() {
    let (_bus, node) = shop(&[], "max_in_flight = 2\nmax_queued = 3").await;
    let mut calls: FuturesUnordered<_> = (0..7).map(|_| node.call("shop.hold", json!({"file": "go"}))).collect();
    for _ in 0..2 {
        assert_says(calls.next().await.unwrap().failure("busy"), &["full"]);
    }
    node.journal("shop").await_calls("hold", 2).await;
    assert_eq!(node.journal("shop").calls("hold").len(), 2);
    node.site.write("go", "");
    while let Some(reply) = calls.next().await {
        reply.ok();
    }
    assert_eq!(node.journal("shop").calls("hold").len(), 5);
}

#[tokio::test]
async fn a_deadline_that_passes_in_the_queue_is_busy_and_the_tool_never_runs() {
    let (_bus, node) = shop(&[], "max_in_flight = 1\ntools.echo.call_timeout = '100ms'").await;
    let held = node.call("shop.hold", json!({"file": "go"}));
    node.journal("shop").await_calls("hold", 1).await;
    node.call("shop.echo", json!({})).await.failure("busy");
    node.site.write("go", "");
    held.await.ok();
    node.call("shop.who", json!({})).await.ok();
    assert!(node.journal("shop").calls("echo").is_empty());
}

#[tokio::test]
async fn a_call_that_timed_out_gives_up_its_place() {
    let (_bus, node) = shop(&[], "max_in_flight = 1\nmax_queued = 0").await;
    node.call_with("shop.hold", &[("Mesh-Timeout-Ms", "200")], json!({})).await.failure("timeout");
    node.call("shop.echo", json!({})).await.ok();
}

#[tokio::test]
async fn a_reply_that_the_bus_cannot_carry_is_too_large_to_the_byte() {
    let (_bus, node) = shop(&[], "").await;
    let limit = node.nats().server_info().max_payload;
    assert_eq!(node.call("shop.big", json!({"bytes": limit - 2})).await.text().len(), limit);
    let message = node.call("shop.big", json!({"bytes": limit - 1})).await.failure("too_large");
    assert_says(message, &[&(limit + 1).to_string(), &limit.to_string()]);
    node.call("shop.echo", json!({})).await.ok();
}

#[tokio::test]
async fn a_failure_always_fits_the_bus() {
    let bus = mesh_testkit::BusOptions { config: "max_payload: 8192".into(), ..Default::default() }.start().await;
    let node = crate::site().on(&bus).serve(&module("shop", &[], "")).await;
    for message in ["x".repeat(8100), "\u{1}".repeat(1350)] {
        node.call("shop.raw", json!({"error": {"code": 1, "message": message}})).await.failure("tool_error");
    }
}

#[tokio::test]
async fn a_line_past_max_message_ends_the_child_and_its_calls_are_told_why() {
    let (_bus, node) = shop(&[], "max_message = '64KiB'").await;
    let (held, bundle) = (node.call("shop.hold", json!({})), node.bundle("shop").await);
    node.journal("shop").await_calls("hold", 1).await;
    node.call("shop.big", json!({"bytes": 65_000})).await.ok();
    assert_says(node.call("shop.big", json!({"bytes": 66_000})).await.failure("exited"), &["max_message", "64"]);
    assert_says(held.await.failure("exited"), &["max_message"]);
    bundle.ended().await;
    node.call("shop.echo", json!({})).await.ok();
}

#[tokio::test]
async fn a_child_that_stops_reading_or_floods_its_output_holds_up_no_neighbour() {
    let (_bus, node) = mesh(&["deaf", "loud", "shop"].map(|name| module(name, &[], "")).concat()).await;
    let _wedge = node.call("deaf.wedge", json!({}));
    node.journal("deaf").await_calls("wedge", 1).await;
    let large = json!({"pad": "x".repeat(500_000)});
    let stuck =
        Vec::from_iter((0..8).map(|_| node.call_with("deaf.echo", &[("Mesh-Timeout-Ms", "1000")], large.clone())));
    let flood =
        node.call("loud.write", json!({"stdout": "noise ".repeat(20), "stderr": "log ".repeat(30), "times": 20_000}));
    for _ in 0..20 {
        node.call("shop.echo", json!({})).await.ok();
    }
    flood.await.ok();
    for call in stuck {
        assert!(matches!(call.await.kind().as_deref(), Some("busy" | "timeout")));
    }
}
