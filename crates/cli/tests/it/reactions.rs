//! Events that call tools.

use crate::durable::{STREAM, lines, publish};
use crate::leases::{await_holder, jetstream};
use crate::{assert_says, site};
use mesh_testkit::{Bus, BusOptions, Node, Signal, Value, eventually, json, module};

fn audit(flags: &[&str], tool: &str, keys: &str) -> String {
    module("audit", flags, &format!("on = [{{ event = 'shop.order.*', tool = '{tool}', max_deliver = 3 }}]\n{keys}"))
}

async fn node(bus: &Bus, name: &str, events: &str, module: &str) -> Node {
    site().on(bus).named(name).serve(&[events, module].concat()).await
}

async fn shop(bus: &Bus, events: &str) -> Node {
    node(bus, "store", events, &module("shop", &[], "")).await
}

/// The `n` of each event that reached the tool on any of these nodes, sorted.
fn reacted(nodes: &[&Node], tool: &str) -> Vec<u64> {
    let calls = nodes.iter().flat_map(|node| node.journal("audit").calls(tool));
    let mut numbers: Vec<_> = calls.filter_map(|arguments| arguments["n"].as_u64()).collect();
    numbers.sort_unstable();
    numbers
}

async fn await_dead(node: &Node, count: usize) -> Vec<Value> {
    let dead = async || lines(&node.site.cli(&["events", "--dead", "--json"]).await);
    eventually("there are dead letters", async || dead().await.len() >= count).await;
    dead().await
}

#[tokio::test]
async fn an_event_calls_the_tool_on_one_node_with_its_data_name_and_id() {
    for (events, old) in [("", false), (STREAM, false), (STREAM, true)] {
        let bus = BusOptions { jetstream: true, old, ..Default::default() }.start().await;
        let (shop, module) = (shop(&bus, events).await, audit(&[], "who", ""));
        let alpha = node(&bus, "alpha", events, &module).await;
        publish(&shop, "shop", json!({"event": "refund.made", "data": {"n": 1000}})).await;
        publish(&shop, "shop", json!({"event": "order.placed", "id": "o-1", "data": {"total": 5}})).await;
        let call = &alpha.journal("audit").await_received("tools/call", 1).await[0]["params"];
        assert_eq!(call["arguments"], json!({"total": 5}));
        assert_eq!(call["_meta"], json!({"mesh/event": "shop.order.placed", "mesh/event-id": "o-1"}));

        let beta = node(&bus, "beta", events, &module).await;
        shop.call("shop.publish", json!({"event": "order.paid", "count": 200})).await.ok();
        eventually("all have reacted", async || reacted(&[&alpha, &beta], "who").len() >= 200).await;
        assert!(reacted(&[&alpha, &beta], "who").into_iter().eq(0..200));
    }
}

#[tokio::test]
async fn a_durable_reaction_gets_what_it_missed_and_what_a_killed_node_had() {
    let bus = jetstream().await;
    let (shop, module) = (shop(&bus, STREAM).await, audit(&[], "hold", ""));
    let alpha = node(&bus, "alpha", STREAM, &module).await;
    publish(&shop, "shop", json!({"event": "order.placed", "data": {"n": 1, "key": "never"}})).await;
    alpha.journal("audit").await_calls("hold", 1).await;
    alpha.serve.end(Signal::KILL).await;
    publish(&shop, "shop", json!({"event": "order.placed", "data": {"n": 2, "key": "never"}})).await;
    let beta = node(&bus, "beta", STREAM, &module).await;
    eventually("both arrive", async || reacted(&[&beta], "hold") == [1, 2]).await;
}

#[tokio::test]
async fn a_failing_reaction_is_retried_with_backoff_and_then_kept_as_a_dead_letter() {
    let bus = jetstream().await;
    let (shop, alpha) = (shop(&bus, STREAM).await, node(&bus, "alpha", STREAM, &audit(&[], "raw", "")).await);
    assert_eq!(await_dead(&shop, 0).await, [Value::Null; 0]);
    let failing = json!({"error": {"code": 1, "message": "the ledger is full"}});
    publish(&shop, "shop", json!({"event": "order.placed", "id": "o-1", "data": failing})).await;
    let letter = &await_dead(&shop, 1).await[0];
    assert_eq!((&letter["id"], &letter["event"], &letter["data"]), (&json!("o-1"), &json!("order.placed"), &failing));
    let fate = json!({
        "format": 1, "event": "shop.order.placed", "module": "audit", "tool": "raw", "deliveries": 3,
        "error": "the ledger is full",
    });
    assert_eq!(letter["dead"], fate);
    let tries = alpha.journal("audit").entries("received").into_iter();
    let tries = tries.filter(|entry| entry["message"]["method"] == "tools/call");
    let times: Vec<_> = tries.map(|entry| entry["ms"].as_u64().unwrap()).collect();
    assert!(times.len() == 3 && times[1] - times[0] >= 450 && times[2] - times[1] >= 950, "{times:?}");

    publish(&shop, "shop", json!({"event": "order.placed", "data": [1]})).await;
    assert_eq!(await_dead(&shop, 2).await[1]["dead"]["deliveries"], 1);
    let shown = shop.site.cli(&["events", "--dead"]).await.ok();
    assert_says(shown, &["audit.raw gave up after 3 deliveries: the ledger is full", "must be one JSON object"]);
}

#[tokio::test]
async fn a_failed_copy_uses_up_no_deliveries() {
    let bus = jetstream().await;
    let shop = shop(&bus, STREAM).await;
    let _broken = node(&bus, "alpha", STREAM, &audit(&["--exit", "1"], "who", "")).await;
    shop.call("shop.publish", json!({"event": "order.paid", "count": 20})).await.ok();
    let consumers = shop.request("$JS.API.CONSUMER.LIST.MESH_EVENTS", &[], b"").await.json();
    assert_eq!(consumers["consumers"][0]["delivered"]["consumer_seq"], 0);
    let beta = node(&bus, "beta", STREAM, &audit(&[], "who", "")).await;
    eventually("all have reacted", async || reacted(&[&beta], "who").into_iter().eq(0..20)).await;
}

#[tokio::test]
async fn events_for_the_verb_of_an_exclusive_seat_go_to_its_holder_alone() {
    for events in ["", STREAM] {
        let bus = jetstream().await;
        let keys = "exclusive_seats = ['scheduler']\nseat_lease = '10m'";
        let (shop, module) = (shop(&bus, events).await, audit(&["--tool", "scheduler.tick"], "scheduler.tick", keys));
        let holder = node(&bus, "alpha", events, &module).await;
        await_holder(&shop, "alpha").await;
        let standby = node(&bus, "beta", events, &module).await;
        shop.call("shop.publish", json!({"event": "order.paid", "count": 100})).await.ok();
        eventually("all have reacted", async || reacted(&[&holder], "scheduler.tick").into_iter().eq(0..100)).await;
        assert!(!standby.serve.log().contains("its reaction to"));
    }
}
