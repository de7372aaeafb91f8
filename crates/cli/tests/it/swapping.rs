//! A new file in the old one's place.

use crate::{assert_says, load::Load, site};
use mesh_testkit::{Bus, Node, Site, Value, eventually, json, puppet};
use std::{fs, io::Write, os::unix::fs::symlink};

async fn deployed(keys: &str) -> (Bus, Node) {
    let site = site();
    site.install("shop", &[]);
    serving(site, "./shop", keys).await
}

async fn serving(site: Site, command: &str, keys: &str) -> (Bus, Node) {
    let bus = Bus::start().await;
    let node = site.on(&bus).serve(&format!("[modules.shop]\ncommand = '{command}'\n{keys}")).await;
    (bus, node)
}

pub(crate) async fn await_version(node: &Node, version: &str) -> Value {
    node.await_entry("shop", &format!("is version {version}"), |entry| entry["version"] == version).await
}

pub(crate) async fn await_error(node: &Node, words: &str) -> Value {
    node.await_entry("shop", &format!("says {words}"), |entry| entry["error"].to_string().contains(words)).await
}

pub(crate) fn script(version: &str) -> String {
    format!("#!/bin/sh\nexec '{}' --version {version}\n", puppet())
}

#[tokio::test]
async fn a_hundred_replacements_some_broken_under_64_callers_fail_lose_and_repeat_no_call() {
    let (_bus, node) = deployed("").await;
    let load = Load::start(&node, "shop", 64);
    let mut good = vec!["1".to_owned()];
    for round in 2..102 {
        let version = round.to_string();
        let cause = format!("error: broken in round {round}.");
        match round % 10 {
            3 => _ = node.site.install("shop", &["--version", &version, "--say", &cause, "--exit", "1"]),
            6 => {
                _ = node
                    .site
                    .executable("shop", format!("#!/bin/sh\nread -r hello\necho '{cause}' >&2\nkill -SEGV $$\n"))
            }
            _ => {
                node.site.install("shop", &["--version", &version, "--descend", "daemon"]);
                assert_eq!(await_version(&node, &version).await["error"], Value::Null);
                good.push(version);
                continue;
            }
        }
        let entry = await_error(&node, &cause).await;
        assert_eq!((&entry["state"], &entry["version"]), (&json!("ready"), &json!(good.last())));
    }
    let answers = load.finish(&node.journal("shop")).await;
    assert!(answers.iter().all(|answer| good.iter().any(|version| answer["version"] == **version)));
    assert!(answers.iter().any(|answer| answer["version"] == "100"));
    eventually("only the node and the last version's tree are left", async || node.process().descendants().len() == 3)
        .await;
    node.stop().await;
    assert_eq!(node.site.inhabitants(), [0; 0]);
}

#[tokio::test]
async fn a_file_rewritten_in_place_or_deleted_and_created_is_a_new_version() {
    let (_bus, node) = deployed("").await;
    let site = &node.site;
    site.write("next", script("2"));
    assert!(site.program("cp").args(["next", "shop"]).status().unwrap().success());
    await_version(&node, "2").await;
    site.executable("next", script("3"));
    fs::remove_file(site.path("shop")).unwrap();
    assert!(site.program("cp").args(["next", "shop"]).status().unwrap().success());
    assert_eq!(await_version(&node, "3").await["launches"], 3);
}

#[tokio::test]
async fn a_flipped_link_anywhere_on_the_way_is_a_new_version() {
    let site = site();
    site.executable("volume/..v1/run", script("1"));
    site.executable("volume/..v2/run", script("2"));
    site.executable("other/run", script("3"));
    let flip = |link: &str, target: &str| {
        symlink(target, site.path("draft")).unwrap();
        fs::rename(site.path("draft"), site.path(link)).unwrap();
    };
    flip("volume/..data", "..v1");
    flip("volume/run", "..data/run");
    flip("current", "volume");
    let (_bus, node) = serving(site.clone(), "./current/run", "").await;
    flip("volume/..data", "..v2");
    await_version(&node, "2").await;
    flip("current", "other");
    await_version(&node, "3").await;
}

#[tokio::test]
async fn a_change_that_raises_no_event_is_noticed_all_the_same() {
    let (_bus, node) = deployed("").await;
    // A write through a link in a folder that nobody watches tells the watched folder nothing.
    node.site.write("elsewhere/next", script("2"));
    fs::hard_link(node.site.path("shop"), node.site.path("elsewhere/shop")).unwrap();
    assert!(node.site.program("cp").args(["elsewhere/next", "elsewhere/shop"]).status().unwrap().success());
    await_version(&node, "2").await;
}

#[tokio::test]
async fn a_half_written_file_waits_for_its_writer() {
    let site = site();
    site.write("app/version", "1");
    site.executable("shop", format!("#!/bin/sh\nexec '{}' --version \"$(cat app/version)\"\n", puppet()));
    site.install("clock", &[]);
    let (_bus, node) = serving(site, "./shop", "watch = ['app']\n[modules.clock]\ncommand = './clock'").await;
    let mut file = fs::File::create(node.site.path("app/version")).unwrap();
    file.write_all(b"half").unwrap();
    // Two swaps of a neighbour take longer than settling does.
    for version in ["2", "3"] {
        node.site.install("clock", &["--version", version]);
        node.await_entry("clock", "has swapped", |entry| entry["version"] == version).await;
    }
    assert_eq!(node.entry("shop").await["launches"], 1);
    file.write_all(b"-and-whole").unwrap();
    drop(file);
    assert_eq!(await_version(&node, "half-and-whole").await["launches"], 2);
}

#[tokio::test]
async fn watch_false_leaves_a_module_alone_until_it_is_restarted() {
    let (_bus, node) = deployed("watch = false\n[modules.twin]\ncommand = './shop'").await;
    node.site.install("shop", &["--version", "2"]);
    node.await_entry("twin", "has swapped", |entry| entry["version"] == "2").await;
    assert_eq!(node.entry("shop").await["launches"], 1);
    node.site.cli(&["restart", "shop"]).await.ok();
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "2");
}

#[tokio::test]
async fn a_stuck_call_holds_nothing_back_and_is_answered_by_the_version_that_it_asked() {
    let (_bus, node) = deployed("").await;
    let (old, stuck) = (node.bundle("shop").await, node.call("shop.hold", json!({"file": node.site.path("go")})));
    node.journal("shop").await_calls("hold", 1).await;
    node.site.install("shop", &["--version", "2", "--tool", "fresh"]);
    assert_eq!(await_version(&node, "2").await["pids"].as_array().unwrap().len(), 2);
    assert_eq!(node.call("shop.fresh", json!({})).await.ok()["version"], "2");
    node.site.write("go", "");
    assert_eq!(stuck.await.ok()["version"], "1");
    old.ended().await;
}

#[tokio::test]
async fn past_drain_timeout_the_old_version_is_stopped_and_its_calls_are_told_why() {
    let (_bus, node) = deployed("drain_timeout = '200ms'").await;
    let (old, stuck) = (node.bundle("shop").await, node.call("shop.hold", json!({})));
    node.journal("shop").await_calls("hold", 1).await;
    node.site.install("shop", &["--version", "2"]);
    assert_says(stuck.await.failure("exited"), &["drain_timeout", "200ms"]);
    old.ended().await;
}

#[tokio::test]
async fn stop_first_never_runs_two_keeps_calls_waiting_and_goes_back_from_a_bad_version() {
    let site = site();
    let locking =
        |flags: &str| format!("#!/bin/sh\nexec flock -n lock '{}' --journal shop.journal {flags}\n", puppet());
    site.executable("shop", locking(""));
    let (_bus, node) = serving(site, "./shop", "swap = 'stop-first'").await;
    let load = Load::start(&node, "shop", 16);
    for version in ["2", "3", "4"] {
        node.site.executable("shop", locking(&format!("--version {version} --delay 100")));
        await_version(&node, version).await;
    }
    assert_eq!(node.entry("shop").await["launches"], 4);

    node.site.executable("shop", locking("--say 'error: bad schema' --exit 1"));
    await_error(&node, "bad schema").await;
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "4");
    load.finish(&node.journal("shop")).await;
}

#[tokio::test]
async fn each_launch_exit_failure_and_swap_is_published() {
    let (_bus, node) = deployed("").await;
    let mut lifecycle = node.listen("mesh.node.alpha.lifecycle.shop").await;
    let mut next = async |count| {
        let mut events = Vec::new();
        for _ in 0..count {
            events.push(lifecycle.next().await.json());
        }
        events
    };
    let kinds =
        |events: &[Value]| events.iter().map(|event| event["event"].as_str().unwrap()).collect::<Vec<_>>().join(" ");
    node.site.install("shop", &["--say", "error: no database", "--exit", "1"]);
    let events = next(2).await;
    assert_eq!(kinds(&events), "launch failure");
    assert_says(events[1]["message"].to_string(), &["no database"]);
    node.serve.await_log("the old one keeps serving").await;
    node.site.install("shop", &["--version", "2"]);
    assert_eq!(kinds(&next(4).await), "launch ready swap exit");
    node.call("shop.crash", json!({"stderr": "error: gone"})).await.failure("exited");
    assert_says(next(1).await[0].to_string(), &["\"exit\"", "error: gone"]);
}
