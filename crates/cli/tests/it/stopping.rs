//! How a node stops, and how it stops its children.

use crate::{assert_says, mesh, shop, site};
use mesh_testkit::{BusOptions, Node, Signal, eventually, json, module};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

async fn await_refusal(node: &Node) {
    let refused =
        async || !node.try_request("mesh.tool.shop.who", &[], b"").await.is_ok_and(|reply| reply.kind().is_none());
    eventually("the node takes no new calls", refused).await;
}

#[tokio::test]
async fn a_stopping_node_takes_no_new_calls_and_answers_those_that_it_has() {
    for signal in [Signal::TERM, Signal::INT] {
        let (_bus, node) = shop(&[], "").await;
        let (held, bundle) = (node.call("shop.hold", json!({"file": "go"})), node.bundle("shop").await);
        node.journal("shop").await_calls("hold", 1).await;
        node.process().signal(signal);
        await_refusal(&node).await;
        node.site.write("go", "");
        held.await.ok();
        assert_eq!(node.serve.finish().await.ok(), "");
        assert!(!bundle.exists());
    }
}

#[tokio::test]
async fn past_shutdown_timeout_its_calls_are_answered_with_an_error() {
    let (_bus, node) = mesh(&format!("shutdown_timeout = '200ms'\n{}", module("shop", &[], "max_in_flight = 1"))).await;
    let held = node.call("shop.hold", json!({}));
    node.journal("shop").await_calls("hold", 1).await;
    let queued = node.call("shop.echo", json!({}));
    node.call_with("shop.echo", &[("Mesh-Timeout-Ms", "20")], json!({})).await.failure("busy");
    node.stop().await;
    held.await.failure("exited");
    queued.await.failure("unavailable");
}

#[tokio::test]
async fn a_child_gets_the_end_of_stdin_then_sigterm_then_sigkill() {
    let polite = module("polite", &[], "stop_timeout = '50s'");
    let (_bus, node) =
        mesh(&(polite + &module("stubborn", &["--linger", "--ignore-term"], "stop_timeout = '3s'"))).await;
    let (stubborn, asked) =
        (node.bundle("stubborn").await, std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64);
    node.stop().await;
    let since = |ms: u64| ms - asked;
    assert!(since(std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64) >= 3000 && !stubborn.exists());
    assert!(since(node.journal("stubborn").entries("term")[0]["ms"].as_u64().unwrap()) >= 600);
    assert_eq!(["polite", "stubborn"].map(|name| node.journal(name).entries("eof").len()), [1, 1]);
    assert!(node.journal("polite").entries("term").is_empty());
}

#[tokio::test]
async fn a_second_interrupt_stops_at_once() {
    let stubborn = module("shop", &["--linger", "--ignore-term"], "stop_timeout = '10m'\ncall_timeout = '10m'");
    let (_bus, node) = mesh(&format!("shutdown_timeout = '10m'\n{stubborn}")).await;
    let (_held, bundle) = (node.try_request("mesh.tool.shop.hold", &[], b""), node.bundle("shop").await);
    node.journal("shop").await_calls("hold", 1).await;
    node.process().signal(Signal::INT);
    await_refusal(&node).await;
    assert!(bundle.is_alive());
    node.serve.end(Signal::INT).await;
    bundle.ended().await;
}

#[tokio::test]
async fn a_node_stops_while_a_module_is_starting_or_its_bus_is_gone() {
    let mut bus = mesh_testkit::Bus::start().await;
    let slow = module("shop", &["--await", "never"], "handshake_timeout = '10m'\nstop_timeout = '1s'");
    let node = site().on(&bus).launch(&slow).await;
    node.journal("shop").await_entries("start", 1).await;
    bus.kill().await;
    node.stop().await;
    assert_eq!(node.site.inhabitants(), [0; 0]);
}

#[tokio::test]
async fn a_second_node_of_one_name_on_one_folder_is_refused_naming_the_holder() {
    let (_bus, node) = shop(&[], "").await;
    let second = node.site.cli(&["serve", "--config", "mesh.toml"]).await;
    assert!(!second.status.success());
    assert_says(second.stderr, &["alpha", &node.process().pid().to_string()]);
    assert_eq!(node.journal("shop").entries("start").len(), 1);
    node.site.clone().named("beta").serve("").await.stop().await;
    node.call("shop.echo", json!({})).await.ok();
}

async fn no_call_is_lost_while_nodes_leave(old: bool) {
    let bus = BusOptions { old, ..Default::default() }.start().await;
    let toml = format!("[modules.shop]\ncommand = '{}'", mesh_testkit::puppet());
    let (stays, done) = (site().on(&bus).serve(&toml).await, Arc::new(AtomicBool::new(false)));
    let callers = Vec::from_iter((0..128).map(|n| {
        let (caller, done) = (stays.clone(), done.clone());
        tokio::spawn(async move {
            while !done.load(Relaxed) {
                assert_eq!(caller.call("shop.echo", json!({"n": n})).await.ok(), json!({"n": n}));
            }
        })
    }));
    for _ in 0..6 {
        let leaves = site().on(&bus).named("beta").serve(&toml).await;
        eventually("it shares the load", async || stays.call("shop.who", json!({})).await.ok()["node"] == "beta").await;
        leaves.stop().await;
    }
    done.store(true, Relaxed);
    for caller in callers {
        caller.await.unwrap();
    }
}

#[tokio::test]
async fn no_call_is_lost_while_nodes_leave_the_queue_group() {
    no_call_is_lost_while_nodes_leave(false).await;
}

#[tokio::test]
async fn no_call_is_lost_while_nodes_leave_the_queue_group_on_nats_2_9() {
    no_call_is_lost_while_nodes_leave(true).await;
}

#[tokio::test]
async fn a_node_stops_while_its_bus_is_frozen() {
    let (bus, node) = shop(&[], "").await;
    bus.process().freeze().await;
    node.stop().await;
    assert_eq!(node.site.inhabitants(), [0; 0]);
}
