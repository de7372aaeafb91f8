//! Exclusive seats.

use crate::{assert_says, site};
use mesh_testkit::{Bus, BusOptions, Caller, Node, Signal, Value, eventually, json, module};

/// So long that a handover within a test's patience cannot have waited for it.
const FOR_EVER: &str = "10m";

pub(crate) async fn jetstream() -> Bus {
    BusOptions { jetstream: true, ..Default::default() }.start().await
}

async fn candidate(bus: &Bus, name: &str, lease: &str) -> Node {
    let site = site().on(bus).named(name);
    site.install("cron", &["--tool", "scheduler.tick"]);
    site.write("settings", "");
    let keys = format!("exclusive_seats = ['scheduler']\nseat_lease = '{lease}'\nenv_file = 'settings'");
    site.serve(&format!("[modules.cron]\ncommand = './cron'\n{keys}")).await
}

/// Waits until this node serves the seat, and gives its token.
pub(crate) async fn await_holder(caller: &Caller, node: &str) -> u64 {
    let mut answer = Value::Null;
    eventually(&format!("{node} holds the seat"), async || {
        let reply = caller.try_request("mesh.seat.scheduler.tick", &[], b"");
        let reply = tokio::time::timeout(std::time::Duration::from_secs(2), reply).await;
        answer = reply.ok().and_then(Result::ok).map_or(Value::Null, |reply| reply.json());
        answer["node"] == node
    })
    .await;
    answer["meta"]["mesh/fencing-token"].as_u64().unwrap()
}

async fn pair(lease: &str) -> (Bus, Node, Node, u64) {
    let bus = jetstream().await;
    let alpha = candidate(&bus, "alpha", lease).await;
    let token = await_holder(&alpha, "alpha").await;
    let beta = candidate(&bus, "beta", lease).await;
    beta.serve.await_log("stands by for the seat scheduler").await;
    (bus, alpha, beta, token)
}

#[tokio::test]
async fn only_the_holder_serves_the_seat_by_any_route() {
    let (_bus, alpha, beta, token) = pair(FOR_EVER).await;
    for _ in 0..40 {
        let answer = alpha.request("mesh.seat.scheduler.tick", &[], b"").await.ok();
        assert_eq!((&answer["node"], &answer["meta"]["mesh/fencing-token"]), (&json!("alpha"), &json!(token)));
        let by_module = alpha.call("cron.scheduler.tick", json!({})).await;
        assert!(by_module.kind().map_or(by_module.json()["node"] == "alpha", |kind| kind == "unavailable"));
    }
    for route in ["tool.cron.scheduler.tick", "seat.scheduler.tick", "tool.cron.scheduler%2Etick"] {
        let held = alpha.request(&format!("mesh.node.alpha.{route}"), &[], b"").await.ok();
        assert_eq!(held["meta"]["mesh/fencing-token"], token);
        let refusal = alpha.request(&format!("mesh.node.beta.{route}"), &[], b"").await.failure("unavailable");
        assert_says(refusal, &["scheduler", "cron on alpha holds it"]);
    }
    assert_eq!(beta.journal("cron").calls("scheduler.tick"), [Value::Null; 0]);
    assert!(alpha.request("mesh.node.beta.tool.cron.who", &[], b"").await.ok()["meta"]["mesh/fencing-token"].is_null());

    let place = |node| json!([{"module": "cron", "node": node, "state": "ready"}]);
    let seat = json!([{
        "seat": "scheduler", "exclusive": true, "token": token, "holders": place("alpha"), "standbys": place("beta"),
    }]);
    eventually("both are listed", async || alpha.site.cli(&["seats", "--json"]).await.json() == seat).await;
    assert_says(alpha.site.cli(&["seats"]).await.ok(), &["STANDBYS", "scheduler", "exclusive"]);
}

#[tokio::test]
async fn a_clean_stop_hands_the_seat_over_at_once() {
    let (_bus, alpha, beta, token) = pair(FOR_EVER).await;
    alpha.stop().await;
    assert!(await_holder(&beta, "beta").await > token);
}

#[tokio::test]
async fn a_slow_call_does_not_hold_the_seat_of_a_stopping_node_back() {
    let (_bus, alpha, beta, token) = pair(FOR_EVER).await;
    let held = alpha.request("mesh.node.alpha.tool.cron.hold", &[], br#"{"file":"go"}"#);
    alpha.journal("cron").await_calls("hold", 1).await;
    alpha.process().signal(Signal::TERM);
    assert!(await_holder(&beta, "beta").await > token);
    alpha.site.write("go", "");
    held.await.ok();
}

#[tokio::test]
async fn a_failed_bundle_hands_the_seat_over_at_once() {
    let (_bus, alpha, beta, token) = pair(FOR_EVER).await;
    alpha.site.write("settings", "PUPPET_FLAGS='--exit 1'");
    alpha.request("mesh.node.alpha.tool.cron.crash", &[], b"").await.failure("exited");
    assert!(await_holder(&beta, "beta").await > token);
}

#[tokio::test]
async fn a_reload_that_drops_the_seat_hands_it_over_at_once() {
    let (_bus, alpha, beta, token) = pair(FOR_EVER).await;
    alpha.site.configure("[modules.cron]\ncommand = './cron'");
    alpha.process().signal(Signal::HUP);
    assert!(await_holder(&beta, "beta").await > token);
}

#[tokio::test]
async fn the_seat_of_a_killed_holder_passes_on() {
    let (_bus, alpha, beta, token) = pair("2s").await;
    alpha.serve.end(Signal::KILL).await;
    assert!(await_holder(&beta, "beta").await > token);
}

#[tokio::test]
async fn a_holder_that_was_frozen_past_its_lease_serves_nothing_when_it_wakes() {
    let (_bus, alpha, beta, token) = pair("4s").await;
    alpha.process().freeze().await;
    let waiting = beta.request("mesh.node.alpha.seat.scheduler.tick", &[], br#"{"late":true}"#);
    assert!(await_holder(&beta, "beta").await > token);
    alpha.process().thaw();
    waiting.await.failure("unavailable");
    assert!(!alpha.journal("cron").calls("scheduler.tick").contains(&json!({"late": true})));
}

#[tokio::test]
async fn a_queued_call_is_checked_when_it_is_written_and_not_when_it_arrives() {
    let bus = jetstream().await;
    let keys = "exclusive_seats = ['scheduler']\nseat_lease = '2s'\nmax_in_flight = 1\ncall_timeout = '60s'";
    let alpha = site().on(&bus).serve(&module("cron", &["--tool", "scheduler.tick"], keys)).await;
    await_holder(&alpha, "alpha").await;
    let held = alpha.call("cron.hold", json!({"file": "go"}));
    alpha.journal("cron").await_calls("hold", 1).await;
    let mut queued = alpha.scatter("mesh.node.alpha.seat.scheduler.tick", b"").await;
    alpha.catalogue().await;

    let record = json!({"format": 1, "holder": "cron on beta", "instance": "other", "lease_ms": 600_000});
    alpha.request("$KV.MESH_SEATS.scheduler", &[], record.to_string().as_bytes()).await;
    alpha.serve.await_log("which cron on beta holds").await;
    alpha.site.write("go", "");
    held.await.ok();
    assert_says(queued.next().await.failure("unavailable"), &["cron on beta holds it"]);
}

#[tokio::test]
async fn a_holder_that_cannot_renew_stops_serving_and_goes_on_when_it_can() {
    let mut bus = jetstream().await;
    let alpha = candidate(&bus, "alpha", "2s").await;
    let token = await_holder(&alpha, "alpha").await;
    bus.kill().await;
    alpha.serve.await_log("cannot hold the seat scheduler").await;
    bus.resume().await;
    assert!(await_holder(&alpha, "alpha").await > token);
}

#[tokio::test]
async fn a_server_that_cannot_keep_leases_is_named_as_the_cause() {
    for (old, jetstream, cause) in [(true, true, "2.10 or newer, and this is 2.9"), (false, false, "JetStream")] {
        let bus = BusOptions { old, jetstream, ..Default::default() }.start().await;
        let alpha = candidate(&bus, "alpha", "5s").await;
        assert_says(alpha.serve.await_log("cannot hold the seat").await, &[cause]);
        let ask = || alpha.try_request("mesh.seat.scheduler.tick", &[], b"");
        eventually("somebody says why", async || ask().await.is_ok()).await;
        assert_says(ask().await.unwrap().failure("unavailable"), &[cause]);
        alpha.call("cron.who", json!({})).await.ok();
    }
}
