//! A server that still has the permissions which a release printed.

use super::streams::await_token;
use super::{Release, serve, with_stream, words};
use crate::assert_says;
use crate::durable::{lines, publish};
use crate::gateway::{Session, said};
use mesh_testkit::{Bus, BusOptions, Caller, Node, Signal, Site, eventually, json};

const PLAIN: &str = "permissions/plain.conf";
const DURABLE: &str = "permissions/durable.conf";

pub(super) async fn record(release: &Release) {
    let print = words("config permissions --node alpha --config fleet.toml");
    release.keep(PLAIN, &release.old_site().cli(&print).await.ok());
    release.keep(DURABLE, &with_stream(release.old_site()).cli(&print).await.ok());
}

async fn guarded(roles: &str) -> Bus {
    let user = |role: &str| format!("{{user: {role}, password: p, permissions: $MESH_{}}}", role.to_uppercase());
    let users = ["node", "caller", "operator", "module_bank"].map(user).join(", ");
    let config = format!("{roles}\nauthorization {{ users: [{users}] }}");
    BusOptions { config, jetstream: true, old: false }.start().await
}

fn url(bus: &Bus, role: &str) -> String {
    bus.url().replace("//", &format!("//{role}:p@"))
}

/// A node in its role, which the test reaches as a caller.
async fn node(site: Site, bus: &Bus) -> Node {
    let site = site.on_url(&url(bus, "caller")).env("MESH_TOOLS_BUS__URL", url(bus, "node"));
    let node = serve(&site, "alpha", "fleet.toml").await;
    node.serve.await_log("node alpha is ready").await;
    await_token(&node, "scheduler.tick").await;
    node
}

async fn act_as_caller(bus: &Bus, node: &Node) {
    let caller = crate::site().on_url(&url(bus, "caller"));
    let listener = caller.spawn(&["events", "-n", "1"]);
    listener.await_log("listening").await;
    publish(node, "shop", json!({"event": "order.placed", "data": {"n": 1}})).await;
    publish(node, "bank", json!({"event": "paid"})).await;
    assert_says(listener.finish().await.ok(), &["shop.order.placed"]);
    node.journal("audit").await_calls("who", 1).await;

    for command in [
        "ls",
        "ls shop",
        "seats",
        "call shop.progress steps=2",
        "call --seat mailer.send",
        "call --node alpha shop.who",
    ] {
        caller.cli(&words(command)).await.ok();
    }

    let held = caller.spawn(&["call", "shop.hold", "{}"]);
    node.journal("shop").await_calls("hold", 1).await;
    held.end(Signal::INT).await;
    node.journal("shop").await_received("notifications/cancelled", 1).await;
}

async fn act_as_operator(bus: &Bus) {
    let operator = crate::site().on_url(&url(bus, "operator"));
    for command in ["status", "calls shop", "logs shop", "health", "restart shop", "reload"] {
        operator.cli(&words(&format!("{command} --node alpha"))).await.ok();
    }
    Caller::connect(&url(bus, "operator")).await.request("$SRV.PING", &[], b"").await.ok();

    let mut gateway = Session::open(&operator, &[]).await;
    assert_eq!(said(&gateway.call("shop__who", json!({})).await)["node"], "alpha");
}

/// Only the subjects that the release did not have are refused, and the node says so once.
async fn assert_nothing_was_refused(bus: &Bus, node: &Node) {
    let own_log = node.stop().await.stderr;
    assert_eq!(own_log.matches("mesh.mcp.").count(), 1, "{own_log}");
    assert_eq!(own_log.matches("mesh.as.").count(), 1, "{own_log}");
    assert_says(own_log, &["serves tools alone", "serves no named caller", "config permissions"]);

    let log = bus.server().log();
    let is_new = |line: &str| line.contains("\"mesh.mcp.") || line.contains("\"mesh.as.");
    assert!(log.lines().all(|line| !line.contains("Violation") || is_new(line)), "{log}");
}

#[tokio::test]
async fn a_node_a_caller_and_an_operator_need_no_new_right() {
    for release in Release::all() {
        let bus = guarded(&release.text(PLAIN)).await;
        let node = node(release.new_site(), &bus).await;

        act_as_caller(&bus, &node).await;
        act_as_operator(&bus).await;

        assert_nothing_was_refused(&bus, &node).await;
    }
}

#[tokio::test]
async fn a_stream_its_replay_and_its_dead_letters_need_no_new_right() {
    for release in Release::all() {
        let bus = guarded(&release.text(DURABLE)).await;
        let node = node(with_stream(release.new_site()), &bus).await;

        act_as_caller(&bus, &node).await;
        act_as_operator(&bus).await;

        let operator = crate::site().on_url(&url(&bus, "operator"));
        publish(&node, "shop", json!({"event": "order.broken", "data": [1]})).await;
        assert_eq!(lines(&operator.cli(&words("events --since 1h --json -n 3")).await).len(), 3);
        let dead = async || lines(&operator.cli(&words("events --dead --json")).await).len() == 1;
        eventually("there is a dead letter", dead).await;

        assert_nothing_was_refused(&bus, &node).await;
    }
}

#[tokio::test]
async fn a_node_that_may_not_read_a_dead_letter_names_the_right_and_the_letter_stays() {
    for release in Release::all() {
        let bus = guarded(&release.text(DURABLE)).await;
        let node = node(with_stream(release.new_site()), &bus).await;
        let operator = crate::site().on_url(&url(&bus, "operator"));
        publish(&node, "shop", json!({"event": "order.broken", "data": [1]})).await;
        let dead = async || lines(&operator.cli(&words("events --dead --json")).await).len() == 1;
        eventually("there is a dead letter", dead).await;

        for command in ["events --dead --retry", "events --dead --drop"] {
            let refused = operator.cli(&words(command)).await;
            refused.failed(1);
            let right = "stays: alpha: it may not publish to $JS.API.STREAM.MSG.GET.MESH_EVENTS_DEAD";
            assert_says(refused.stdout, &[right, "config permissions"]);
        }
        assert!(dead().await);
    }
}
