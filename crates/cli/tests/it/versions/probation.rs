//! A new version that turns out bad is rolled back.

use super::*;
use crate::assert_says;
use crate::observing::get;
use crate::team::{call_as, reload};
use mesh_testkit::{Caller, Port, Reply, module};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use tokio::task::JoinSet;

const FOR_EVER: &str = "probation = '10m'\n";
const CALLERS: usize = 8;

/// Anonymous callers, each of which makes one call after another. A call that gets no reply fails the test.
struct Traffic {
    stop: Arc<AtomicBool>,
    count: Arc<AtomicU64>,
    callers: JoinSet<Vec<Reply>>,
}

impl Traffic {
    fn start(bus: &Caller) -> Self {
        let (stop, count, mut callers) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default(), JoinSet::new());
        for _ in 0..CALLERS {
            let (bus, stop, count) = (bus.clone(), stop.clone(), count.clone());
            callers.spawn(async move {
                let mut replies = Vec::new();
                while !stop.load(Relaxed) {
                    replies.push(bus.call("shop.sleep", json!({"ms": 10, "n": count.fetch_add(1, Relaxed)})).await);
                }
                replies
            });
        }
        Self { stop, count, callers }
    }

    async fn await_more(&self, calls: u64) {
        let goal = self.count.load(Relaxed) + calls;
        eventually("more calls have been made", async || self.count.load(Relaxed) >= goal).await;
    }

    /// Each caller's replies, in order.
    async fn finish(self) -> Vec<Vec<Reply>> {
        self.stop.store(true, Relaxed);
        self.callers.join_all().await
    }
}

#[tokio::test]
async fn under_steady_load_each_kind_of_release_ends_on_the_right_version_and_every_call_is_answered() {
    for swap in ["overlap", "stop-first"] {
        let port = Port::free();
        let (_bus, node) =
            deployed(&format!("probation = '5s'\nswap = '{swap}'\n[http]\nlisten = '127.0.0.1:{}'", port.number()))
                .await;
        let mut events = node.listen("mesh.node.alpha.lifecycle.shop").await;
        let traffic = Traffic::start(&node);

        node.site.install("shop", &["--version", "good"]);
        await_proven(&node, "good").await;

        let releases: [(&[&str], _); 3] = [
            (&CANNOT_START, "no schema"),
            (&["--version", "crashes", "--crash-after", "1000"], "rolled back, and version good"),
            (&["--version", "fails", "--fail", "*"], "of its last"),
        ];
        for (flags, error) in releases {
            node.site.install("shop", flags);
            await_error(&node, error).await;
            traffic.await_more(200).await;
            assert_eq!(version(&node).await, "good");
        }

        let mut answered_by = Vec::new();
        for replies in traffic.finish().await {
            let story = replies.iter().map(|reply| reply.kind().unwrap_or_else(|| reply.json()["version"].to_string()));
            let mut story: Vec<_> = story.map(|part| part.replace('"', "")).collect();
            assert!(story.iter().filter(|part| *part == "exited").count() <= 1);

            // Once a version has been found out, it gets no further call.
            story.retain(|part| part != "exited");
            story.dedup();
            answered_by.push(story.join(" "));
        }
        assert_eq!(answered_by, ["1 good crashes good tool_error good"; CALLERS]);

        let mut ran: Vec<_> = node.journal("shop").calls("sleep").iter().map(|call| call["n"].as_u64()).collect();
        let received = ran.len();
        ran.sort_unstable();
        ran.dedup();
        assert_eq!(ran.len(), received, "a call ran twice");

        let history = versions(&node).await;
        let rejected = history["rejected"].as_array().unwrap().iter();
        let rejected: Vec<_> = rejected.map(|row| json!([row["version"], row["reason"]])).collect();
        assert_eq!(json!(rejected), json!([["fails", "probation"], ["crashes", "probation"], [null, "start"]]));
        assert_eq!(history["previous"]["version"], "1");
        assert_says(history["rejected"][1]["cause"].to_string(), &["its time is up"]);

        assert_eq!(events.arrived().iter().filter(|event| event.json()["event"] == "rollback").count(), 2);
        let metrics = [
            "mesh_rollbacks_total{module=\"shop\",cause=\"probation\"} 2\n",
            "mesh_versions_rejected_total{module=\"shop\"} 1\n",
            "mesh_module_behind{module=\"shop\"} 1\n",
        ];
        assert_says(get(port.number(), "/metrics"), &metrics);
    }
}

#[tokio::test]
async fn one_callers_bad_arguments_undo_no_good_version() {
    let (_bus, node) = deployed("probation = '4s'").await;
    let traffic = Traffic::start(&node);
    traffic.await_more(100).await;
    node.site.install("shop", &["--version", "2"]);
    await_version(&node, "2").await;

    let refused = json!({"error": {"code": -32602, "message": "no such article"}});
    while versions(&node).await["probation_ends"].is_string() {
        let flood = (0..200).map(|_| call_as(&node, "mallory", "shop.raw", refused.clone()));
        futures_util::future::join_all(flood).await.iter().for_each(|reply| drop(reply.failure("tool_error")));
    }
    await_proven(&node, "2").await;
    traffic.finish().await;
}

#[tokio::test]
async fn a_version_that_was_rolled_back_is_left_alone_until_it_changes_or_an_operator_asks() {
    let (_bus, node) = deployed(FOR_EVER).await;
    node.site.install("shop", &["--version", "2"]);
    await_version(&node, "2").await;
    assert_says(node.site.cli(&["status"]).await.ok(), &["shop on alpha is on probation until"]);
    crash(&node).await;
    assert_eq!(version(&node).await, "1");

    node.site.install("shop", &["--version", "2"]);
    node.serve.await_log("was rolled back; `mesh-tools restart shop --retry`").await;
    let report = reload(&node, &format!("{SHOP}{FOR_EVER}call_timeout = '7s'")).await;
    assert_eq!((&report["changed"], &report["failed"]), (&json!(["shop"]), &json!({})));
    assert_eq!(version(&node).await, "1");

    let node = restarted(node).await;
    let entry = node.entry("shop").await;
    assert_eq!((&entry["version"], &entry["launches"]), (&json!("1"), &json!(1)));
    assert_says(entry["error"].to_string(), &["version 2 (", "was rolled back, and version 1 (", "exited"]);

    node.site.cli(&["restart", "shop"]).await.ok();
    assert_eq!(await_version(&node, "2").await["error"], Value::Null);
    crash(&node).await;
    assert_eq!(version(&node).await, "1");

    node.site.install("shop", &["--version", "3"]);
    assert_eq!(await_version(&node, "3").await["error"], Value::Null);
}

#[tokio::test]
async fn new_settings_are_rolled_back_and_a_reload_that_repeats_them_changes_nothing() {
    let bus = Bus::start().await;
    let node = site().on(&bus).serve(&module("shop", &[], FOR_EVER)).await;
    let second = module("shop", &["--version", "2"], FOR_EVER);
    reload(&node, &second).await;
    crash(&node).await;
    assert_eq!(version(&node).await, "1");

    assert_eq!(reload(&node, &second).await["changed"], json!([]));
    let node = restarted(node).await;
    assert_eq!(reload(&node, &second).await["changed"], json!([]));
    assert_eq!(version(&node).await, "1");
}

#[tokio::test]
async fn a_probation_outlasts_a_restart_of_the_node_and_a_crash_after_it_undoes_nothing() {
    let (_bus, node) = deployed(FOR_EVER).await;
    node.site.install("shop", &["--version", "2"]);
    await_version(&node, "2").await;
    let node = restarted(node).await;
    crash(&node).await;
    assert_eq!(version(&node).await, "1");

    node.site.install("shop", &["--version", "3"]);
    await_version(&node, "3").await;
    reload(&node, SHOP).await;
    await_proven(&node, "3").await;
    crash(&node).await;
    assert_eq!(version(&node).await, "3");
}

#[tokio::test]
async fn a_failing_health_call_rolls_back_even_after_the_time_is_up() {
    let (_bus, node) = deployed("probation = '10ms'\nhealth = { tool = 'echo', every = '100ms' }").await;
    node.site.install("shop", &["--version", "2", "--fail", "echo"]);
    let entry = await_error(&node, "was rolled back").await;
    assert_says(entry["error"].to_string(), &["health call to echo failed: version 2 is out of order"]);
    assert_eq!(node.await_state("shop", "ready").await["version"], "1");
}

#[tokio::test]
async fn a_bad_version_stays_and_says_so_if_the_old_one_cannot_be_run() {
    for swap in ["overlap", "stop-first"] {
        let (bus, site) = (Bus::start().await, site());
        site.write("settings", "");
        site.install("shop", &[]);
        let keys = format!("{FOR_EVER}watch = ['settings']\nswap = '{swap}'");
        let node = site.on(&bus).serve(&[SHOP, &keys].concat()).await;

        node.site.install("shop", &["--version", "2", "--fail", "echo"]);
        node.site.write("settings", "other");
        await_version(&node, "2").await;
        for _ in 0..30 {
            node.call("shop.echo", json!({})).await.failure("tool_error");
        }

        let entry = await_error(&node, "failed its probation, and stays").await;
        assert_says(entry["error"].to_string(), &["settings has changed"]);
        assert_eq!((version(&node).await, &entry["launches"]), (json!("2"), &json!(2)));
    }
}

#[tokio::test]
async fn a_hotfix_that_is_as_bad_is_compared_with_the_last_good_version() {
    for hotfix in [["--fail", "echo"], ["--crash-after", "500"]] {
        let (_bus, node) = deployed(FOR_EVER).await;
        node.site.install("shop", &["--version", "2", "--fail", "echo"]);
        await_version(&node, "2").await;
        for _ in 0..9 {
            node.call("shop.echo", json!({})).await.failure("tool_error");
        }

        node.site.install("shop", &[&["--version", "3"][..], &hotfix].concat());
        await_version(&node, "3").await;
        eventually("calls work again", async || {
            node.call("shop.echo", json!({})).await.kind().is_none() && node.entry("shop").await["version"] == "1"
        })
        .await;
    }
}

#[tokio::test]
async fn a_probation_goes_on_while_the_version_has_calls_and_no_success() {
    let (_bus, node) = deployed("probation = '500ms'\ncall_timeout = '2s'").await;
    node.site.install("shop", &["--version", "2", "--ignore", "tools/call"]);
    await_version(&node, "2").await;

    let calls = futures_util::future::join_all((0..12).map(|_| node.call("shop.who", json!({})))).await;
    calls.iter().for_each(|reply| drop(reply.failure("timeout")));
    await_error(&node, "was rolled back").await;
    assert_eq!(version(&node).await, "1");
}

#[tokio::test]
async fn a_rollback_undoes_no_confinement_and_a_denied_tool_is_no_failure() {
    let bus = Bus::start().await;
    let node = site().on(&bus).serve(&module("shop", &[], FOR_EVER)).await;
    reload(&node, &module("shop", &["--version", "2"], &format!("{FOR_EVER}deny = ['echo']"))).await;
    for _ in 0..20 {
        node.call("shop.echo", json!({})).await.failure("unknown_tool");
    }
    assert_eq!(version(&node).await, "2");

    crash(&node).await;
    assert_eq!(version(&node).await, "1");
    node.call("shop.echo", json!({})).await.failure("unknown_tool");

    // Settings that fail are tried at each reload, whatever was rolled back before.
    let broken = module("shop", &CANNOT_START, FOR_EVER);
    for _ in 0..2 {
        assert_says(reload(&node, &broken).await["failed"]["shop"].to_string(), &["no schema"]);
    }
}

#[tokio::test]
async fn an_operators_rollback_on_top_of_an_automatic_one_goes_back_once() {
    let (_bus, node) = deployed("probation = '1s'").await;
    node.site.write("go", "");
    node.site.install("shop", &["--version", "2", "--await", "go"]);
    await_proven(&node, "2").await;
    reload(&node, &[SHOP, FOR_EVER].concat()).await;
    node.site.install("shop", &["--version", "3"]);
    await_version(&node, "3").await;
    let from = json!({"module": "shop", "id": versions(&node).await["active"]["id"]}).to_string();

    fs::remove_file(node.site.path("go")).unwrap();
    crash(&node).await;
    node.serve.await_log("rolling back to version 2").await;
    let during = node.request("mesh.node.alpha.ctl.rollback", &[], br#"{"module": "shop"}"#);
    versions(&node).await;
    node.site.write("go", "");
    assert_eq!(during.await.ok()["active"]["version"], "2");

    let after = node.request("mesh.node.alpha.ctl.rollback", &[], from.as_bytes()).await;
    assert_eq!(after.ok()["active"]["version"], "2");

    // The version on disk is the one that probation turned down, and an operator's rollback holds against that too.
    node.site.cli(&["rollback", "shop"]).await.ok();
    node.site.cli(&["restart", "shop"]).await.ok();
    assert_eq!(version(&node).await, "1");
}
