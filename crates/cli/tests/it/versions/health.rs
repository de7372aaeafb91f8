//! Health calls.

use super::*;
use crate::leases::{await_holder, jetstream};
use crate::observing::get;
use crate::{assert_says, mesh, shop};
use mesh_testkit::{Port, Process, module, puppet};

const HEALTH: &str = "health = { tool = 'echo', args = { deep = true }, every = '50ms', failures = 2 }\n";
const AILING: [&str; 4] = ["--fail", "echo", "--while", "ill"];

#[tokio::test]
async fn an_unhealthy_copy_steps_aside_gives_up_its_seat_and_comes_back() {
    let (bus, port) = (jetstream().await, Port::free());
    let keys = format!("{HEALTH}exclusive_seats = ['scheduler']\nseat_lease = '10m'");
    let toml = module("shop", &[&AILING[..], &["--tool", "scheduler.tick"]].concat(), &keys);
    let alpha = site().on(&bus).serve(&format!("{toml}[http]\nlisten = '127.0.0.1:{}'", port.number())).await;
    let token = await_holder(&alpha, "alpha").await;
    let beta = site().on(&bus).named("beta").serve(&toml).await;
    beta.serve.await_log("stands by for the seat scheduler").await;
    let mut events = alpha.listen("mesh.node.alpha.lifecycle.shop").await;

    alpha.site.write("ill", "");
    let entry = alpha.await_state("shop", "unhealthy").await;
    assert_says(entry["error"].to_string(), &["health call to echo failed: version 1 is out of order"]);
    assert!(await_holder(&beta, "beta").await > token);
    let nodes_that_answer = async || {
        let mut nodes = std::collections::BTreeSet::new();
        for _ in 0..40 {
            nodes.insert(alpha.call("shop.who", json!({})).await.ok()["node"].as_str().unwrap().to_owned());
        }
        Vec::from_iter(nodes)
    };
    eventually("only beta gets calls", async || nodes_that_answer().await == ["beta"]).await;

    assert_says(alpha.site.cli(&["status"]).await.ok(), &["unhealthy", "out of order"]);
    assert_says(get(port.number(), "/readyz"), &["503", "unhealthy"]);
    assert_says(get(port.number(), "/metrics"), &["mesh_module_state{module=\"shop\",state=\"unhealthy\"} 1\n"]);
    assert_says(alpha.site.cli(&["health", "--node", "alpha"]).await.stdout, &["unhealthy: "]);
    alpha.await_entry("shop", "has been launched again twice", |entry| entry["launches"].as_u64() >= Some(3)).await;

    fs::remove_file(alpha.site.path("ill")).unwrap();
    assert_eq!(alpha.await_state("shop", "ready").await["error"], Value::Null);
    eventually("both get calls", async || nodes_that_answer().await == ["alpha", "beta"]).await;
    assert_says(get(port.number(), "/readyz"), &["200"]);

    let kinds: Vec<_> = events.arrived().iter().map(|event| event.json()["event"].take()).collect();
    assert!(kinds.contains(&json!("unhealthy")) && kinds.contains(&json!("healthy")), "{kinds:?}");
    assert_eq!(alpha.journal("shop").calls("echo")[0], json!({"deep": true}));
}

#[tokio::test]
async fn a_lone_unhealthy_copy_goes_on_answering_and_its_neighbours_keep_the_node_ready() {
    let port = Port::free();
    let keys = format!("{HEALTH}idle_timeout = '200ms'\ndeny = ['echo']");
    let modules = module("shop", &["--fail", "echo"], &keys) + &module("bank", &[], "");
    let (_bus, node) = mesh(&format!("{modules}[http]\nlisten = '127.0.0.1:{}'", port.number())).await;

    node.await_state("shop", "unhealthy").await;
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "1");
    assert_says(get(port.number(), "/readyz"), &["200", "these modules are unhealthy: shop"]);
    assert_says(node.site.cli(&["health", "--node", "alpha"]).await.ok(), &["are unhealthy: shop"]);

    // No call would come to launch it again.
    node.call("shop.crash", json!({})).await.failure("exited");
    let launches = node.entry("shop").await["launches"].as_u64();
    node.await_entry("shop", "has been launched again", |entry| entry["launches"].as_u64() > launches).await;
}

#[tokio::test]
async fn an_unhealthy_replica_is_replaced_while_the_module_stays_ready() {
    let (_bus, node) = shop(&AILING, &format!("{HEALTH}replicas = 2")).await;
    let entry = node.await_entry("shop", "has two children", |entry| entry["pids"][1].is_number()).await;
    let (ill, well) = (Process::living(&entry["pids"][0]), Process::living(&entry["pids"][1]));
    let mut events = node.listen("mesh.node.alpha.lifecycle.shop").await;

    node.site.write(&format!("ill.{}", ill.pid()), "");
    ill.ended().await;
    let entry = node.await_entry("shop", "has a third child", |entry| entry["launches"] == 3).await;
    assert!(entry["state"] == "ready" && well.is_alive());
    assert!(events.arrived().iter().all(|event| event.json()["event"] != "healthy"));
}

#[tokio::test]
async fn a_health_call_that_hangs_fails_unless_the_bundle_is_busy_with_a_callers_call() {
    let hangs = "health = { tool = 'hold', args = { key = 'never' }, failures = 1 }\ntools.hold.call_timeout = '100ms'";
    let (_bus, node) = shop(&[], hangs).await;
    assert_says(node.await_state("shop", "unhealthy").await["error"].to_string(), &["not answered in 100ms"]);

    let (_bus, node) = shop(&["--serial"], &format!("{HEALTH}tools.echo.call_timeout = '300ms'")).await;
    let first = node.bundle("shop").await;
    node.call("shop.sleep", json!({"ms": 2000})).await.ok();
    assert!(first.is_alive() && node.entry("shop").await["launches"] == 1);
}

#[tokio::test]
async fn a_health_tool_that_the_bundle_lacks_is_a_warning() {
    let (_bus, node) = shop(&["--revision", "2026-07-28"], "health.tool = 'ecko'").await;
    assert_says(node.site.cli(&["status"]).await.ok(), &["health.tool names \"ecko\"", "the nearest is \"echo\""]);
    node.journal("shop").await_calls("ecko", 1).await;
}

#[tokio::test]
async fn an_unhealthy_child_stays_if_no_other_can_start() {
    let (bus, site) = (Bus::start().await, site());
    let flags = AILING.join(" ");
    site.executable("shop", format!("#!/bin/sh\n[ -e ill ] && exit 1\nexec '{}' {flags}\n", puppet()));
    let node = site.on(&bus).serve(&[SHOP, HEALTH].concat()).await;
    let first = node.bundle("shop").await;

    node.site.write("ill", "");
    node.await_entry("shop", "has tried twice", |entry| entry["launches"].as_u64() >= Some(3)).await;
    assert_eq!(node.call("shop.who", json!({})).await.ok()["pid"], first.pid());
}

#[tokio::test]
async fn a_version_that_is_never_healthy_goes_no_further_than_the_first_node() {
    let bus = Bus::start().await;
    let mut nodes = Vec::new();
    for name in ["alpha", "beta"] {
        let site = site().on(&bus).named(name);
        site.install("shop", &["--fail", "echo"]);
        let node = site.serve(&format!("{SHOP}{HEALTH}watch = false\nprobation = '2s'")).await;
        node.await_state("shop", "unhealthy").await;
        node.site.install("shop", &["--fail", "echo", "--version", "2"]);
        nodes.push(node);
    }

    let told = site().on(&bus).cli(&["restart", "shop"]).await.failed(1);
    assert_says(told, &["stopped before beta", "has not passed its probation on alpha", "out of order"]);
    assert_eq!(versions(&nodes[0]).await["active"]["proven"], false);
}
