//! Replicas, idle and lazy modules, many launches, and many modules.

use crate::{assert_says, load::Load, mesh, shop, site};
use futures_util::future::join_all;
use mesh_testkit::{Bus, BusOptions, Running, eventually, json, module};
use std::collections::HashSet;

#[tokio::test]
async fn each_call_goes_to_the_least_busy_replica_and_a_death_touches_only_its_own() {
    let (_bus, node) = shop(&[], "replicas = 3").await;
    eventually("three serve", async || node.serve.log().matches("ready with").count() == 3).await;
    let go = node.site.path("go");
    let held: Vec<_> = (0..2).map(|_| node.call("shop.hold", json!({"file": go}))).collect();
    node.journal("shop").await_calls("hold", 2).await;
    let free = node.call("shop.who", json!({})).await.ok()["pid"].clone();
    assert_eq!(node.call("shop.who", json!({})).await.ok()["pid"], free);
    node.call("shop.crash", json!({})).await.failure("exited");
    node.site.write("go", "");
    let pids: HashSet<_> = join_all(held).await.iter().map(|reply| reply.ok()["pid"].to_string()).collect();
    assert!(pids.len() == 2 && !pids.contains(&free.to_string()));
    node.call("shop.who", json!({})).await.ok();
    node.await_entry("shop", "is whole again", |entry| entry["launches"] == 4 && entry["pids"][2].is_u64()).await;
}

#[tokio::test]
async fn a_wedged_replica_is_ended_alone() {
    let (_bus, node) =
        shop(&[], "replicas = 2\nhandshake_timeout = '3s'\n[modules.shop.tools.wedge]\ncall_timeout = '300ms'").await;
    eventually("two serve", async || node.serve.log().matches("ready with").count() == 2).await;
    let held = node.call("shop.hold", json!({"file": node.site.path("go")}));
    node.call("shop.wedge", json!({})).await.failure("timeout");
    // It has no open call now, and must not be taken for the least busy.
    for _ in 0..4 {
        node.call("shop.who", json!({})).await.ok();
    }
    node.serve.await_log("wedged").await;
    node.site.write("go", "");
    held.await.ok();
}

#[tokio::test]
async fn an_unused_child_is_stopped_and_no_call_is_lost_in_the_race() {
    let (_bus, node) = shop(&[], "idle_timeout = '5ms'").await;
    let entry =
        node.await_entry("shop", "is idle", |entry| entry["state"] == "idle" && entry["pids"] == json!([])).await;
    assert!(entry["error"].is_null() && entry["registrations"][0]["tools"][0].is_object());
    for n in 0..200 {
        assert_eq!(node.call("shop.sleep", json!({"ms": n % 8, "n": n})).await.ok()["arguments"]["n"], n);
        // The pause is the subject: calls arrive before, at and after the moment of stopping.
        tokio::time::sleep(std::time::Duration::from_millis(n % 10)).await;
    }
    crate::load::assert_ran_once(&node.journal("shop"), 200);
    assert!(node.entry("shop").await["launches"].as_u64().unwrap() > 10);
}

#[tokio::test]
async fn a_lazy_module_is_launched_at_boot_only_if_its_program_or_settings_are_new() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.install("shop", &["--tool", "first"]);
    let boot = async |keys: &str| {
        let node = site.serve(&format!("[modules.shop]\ncommand = './shop'\nstart = 'lazy'\n{keys}")).await;
        let entry = node.request("mesh.tools.shop", &[], b"").await.ok();
        node.call("shop.who", json!({})).await.ok();
        node.stop().await;
        entry
    };
    let (first, second) = (boot("").await, boot("").await);
    assert_eq!(json!([first["launches"], second["launches"], second["state"]]), json!([1, 0, "idle"]));
    assert_eq!(first["registrations"], second["registrations"]);
    assert_eq!(boot("env = {A = 'b'}").await["launches"], 1);
    site.install("shop", &["--tool", "second"]);
    assert_says(boot("env = {A = 'b'}").await.to_string(), &["mesh.tool.shop.second"]);
    site.write("state/nodes/alpha/tools/shop.json", "{ torn");
    assert_eq!(boot("env = {A = 'b'}").await["launches"], 1);
}

#[tokio::test]
async fn launches_keep_to_their_bound_and_the_wait_for_a_slot_is_not_the_handshakes() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let go = site.path("go");
    let first = module("a", &["--await", &go], "handshake_timeout = '60s'");
    let waiting = module("b", &[], "handshake_timeout = '2s'");
    let node = site.launch(&format!("max_parallel_launches = 1\n{first}")).await;
    node.await_entry("a", "has the slot", |entry| entry["launches"] == 1).await;

    site.configure(&format!("max_parallel_launches = 1\n{first}{waiting}"));
    let _reload = node.try_request("mesh.node.alpha.ctl.reload", &[], b"{}");
    node.await_state("b", "starting").await;
    eventually("b is on the bus", async || node.try_request("mesh.tools.b", &[], b"").await.is_ok()).await;
    let outwaited = node.call_with("b.who", &[("Mesh-Timeout-Ms", "2200")], json!({})).await;
    assert_says(outwaited.failure("busy"), &["starting"]);
    assert_eq!(node.entry("b").await["launches"], 0);
    site.write("go", "");
    assert_eq!(node.await_state("b", "ready").await["launches"], 1);
}

#[tokio::test]
async fn by_default_children_that_only_wait_keep_no_other_from_starting() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let hung = (0..12).map(|n| module(&format!("hung{n}"), &["--ignore", "initialize"], "handshake_timeout = '10m'"));
    let node = site.launch(&(hung.collect::<String>() + &module("shop", &[], ""))).await;
    node.call("shop.who", json!({})).await.ok();
}

#[tokio::test]
async fn a_catalogue_past_the_bus_limit_comes_in_pages() {
    let bus = BusOptions { config: "max_payload: 8192".into(), ..BusOptions::default() }.start().await;
    let node = site().on(&bus).launch(&(10..40).map(|n| module(&format!("m{n}"), &[], "")).collect::<String>()).await;
    node.serve.await_log("node alpha is ready").await;
    let page = node.catalogue().await;
    assert_eq!(page["next"], page["modules"].as_array().unwrap().last().unwrap()["name"]);
    let whole = node.site.cli(&["ls", "--json"]).await.json();
    let names: Vec<_> = whole[0]["modules"].as_array().unwrap().iter().map(|entry| entry["name"].clone()).collect();
    assert_eq!(names, (10..40).map(|n| json!(format!("m{n}"))).collect::<Vec<_>>());
}

#[tokio::test]
async fn the_node_raises_its_descriptor_limit_and_children_get_the_original() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let config = site.configure(&(0..30).map(|n| module(&format!("m{n}"), &[], "")).collect::<String>());
    let limited =
        Running::spawn(site.program("prlimit").args(["--nofile=64:", crate::BINARY, "serve", "--config", &config]));
    let node = site.attach(limited).await;
    node.serve.await_log("30 ready").await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", node.bundle("m29").await.pid())).unwrap();
    assert_eq!(limits.lines().find(|line| line.contains("open files")).unwrap().split_whitespace().nth(3), Some("64"));
}

#[tokio::test]
async fn children_that_stop_while_the_node_starts_leave_no_descriptor_open() {
    const LAZY: usize = 30;
    let bus = Bus::start().await;
    let never_ready = module("slow", &["--ignore", "initialize"], "handshake_timeout = '10m'");
    let lazy = (0..LAZY).map(|n| module(&format!("m{n}"), &[], "start = 'lazy'\nidle_timeout = '200ms'"));
    let node = site().on(&bus).launch(&(lazy.collect::<String>() + &never_ready)).await;

    eventually("each has been stopped", async || node.serve.log().matches("stopped pid").count() == LAZY).await;
    let descriptors = || std::fs::read_dir(format!("/proc/{}/fd", node.process().pid())).unwrap().count();
    eventually("their descriptors are closed", async || descriptors() < LAZY).await;
}

#[tokio::test]
async fn a_queue_is_bounded_in_bytes_and_its_neighbour_is_untouched() {
    let (_bus, node) =
        mesh(&(module("full", &[], "max_in_flight = 1\nmax_queued_bytes = '250kB'") + &module("shop", &[], ""))).await;
    let load = Load::start(&node, "shop", 4);
    let held = node.call("full.hold", json!({"file": node.site.path("go")}));
    let large = json!({"p": "x".repeat(100_000)});
    let queued = [node.call("full.echo", large.clone()), node.call("full.echo", large.clone())];
    assert_says(node.call("full.echo", large.clone()).await.failure("busy"), &["max_queued_bytes"]);
    node.site.write("go", "");
    held.await.ok();
    assert!(join_all(queued).await.iter().all(|reply| reply.ok() == large));
    node.call("full.echo", large).await.ok();
    load.finish(&node.journal("shop")).await;
}

#[tokio::test]
async fn thousands_of_events_in_flight_are_each_accepted_once_and_in_order() {
    let (_bus, node) = shop(&[], "").await;
    let mut events = node.listen("mesh.event.shop.tick").await;
    let answers = node.call("shop.publish", json!({"event": "tick", "count": 3000})).await.ok();
    assert_eq!(answers.as_array().unwrap().iter().filter(|answer| answer["result"] == json!({})).count(), 3000);
    for n in 0..3000 {
        assert_eq!(events.next().await.json()["n"], n);
    }
}
