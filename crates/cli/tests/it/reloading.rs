//! A new configuration under a running node.

use crate::{assert_says, load::Load, mesh, shop};
use mesh_testkit::{Signal, eventually, json, module};

#[tokio::test]
async fn a_hundred_reloads_some_bad_under_64_callers_fail_lose_and_repeat_no_call() {
    let (_bus, node) = shop(&[], "").await;
    let load = Load::start(&node, "shop", 64);
    let mut serving = "1".to_owned();
    for round in 2..102 {
        let version = round.to_string();
        let extra = module(&format!("extra{round}"), &[], "");
        match round % 5 {
            1 => node.site.configure("[modules.shop\n"),
            3 => node.site.configure(&module("shop", &["--version", &version, "--exit", "1"], "")),
            _ => {
                serving.clone_from(&version);
                node.site.configure(
                    &(module("shop", &["--version", &version], &format!("replicas = {}", 1 + round % 2)) + &extra),
                )
            }
        };
        let reply = node.request("mesh.node.alpha.ctl.reload", &[], b"").await;
        assert_eq!(reply.kind().is_none() && reply.json()["failed"] == json!({}), serving == version, "{reply:?}");
        assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], *serving);
    }
    let answers = load.finish(&node.journal("shop")).await;
    assert!(answers.iter().all(|answer| answer["version"].as_str().unwrap().parse::<u32>().unwrap() % 5 != 3));
    eventually("only shop and the last extra run", async || node.process().descendants().len() == 4).await;
    node.stop().await;
    assert_eq!(node.site.inhabitants(), [0; 0]);
}

#[tokio::test]
async fn reload_starts_the_new_swaps_the_changed_drains_the_removed_and_leaves_the_rest() {
    let verbs = ["--tool", "mailer.send"];
    let (_bus, node) =
        mesh(&[module("same", &[], ""), module("changed", &verbs, ""), module("removed", &[], "")].concat()).await;
    let (same, removed) = (node.bundle("same").await, node.bundle("removed").await);
    let held = node.call("removed.hold", json!({"file": node.site.path("go")}));
    node.journal("removed").await_calls("hold", 1).await;

    node.site.configure(
        &[module("same", &[], ""), module("changed", &verbs, "seats = ['mailer']"), module("added", &[], "")].concat(),
    );
    let report = node.site.cli(&["reload", "--json"]).await.json();
    assert_eq!(
        [&report["added"], &report["changed"], &report["removed"]],
        [&json!(["added"]), &json!(["changed"]), &json!(["removed"])]
    );
    assert_eq!(node.request("mesh.seat.mailer.send", &[], b"").await.ok()["module"], "changed");
    node.call("added.who", json!({})).await.ok();
    assert!(node.try_request("mesh.tool.removed.who", &[], b"").await.is_err());
    assert_eq!(node.bundle("same").await.pid(), same.pid());
    node.site.write("go", "");
    held.await.ok();
    removed.ended().await;
    assert_says(node.site.cli(&["reload"]).await.ok(), &["nothing changed"]);
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_a_key_that_needs_a_restart_is_named() {
    let (_bus, node) = shop(&[], "").await;
    node.site.configure(&(module("added", &[], "") + &module("shop", &[], "call_timout = '1s'")));
    assert_says(node.site.cli(&["reload"]).await.failed(1), &["mesh.toml", "call_timout"]);
    node.process().signal(Signal::HUP);
    assert_eq!(node.catalogue().await["modules"].as_array().unwrap().len(), 1);
    assert_eq!(node.entry("shop").await["launches"], 1);

    node.site.configure(&(module("shop", &["--version", "2"], "") + "[http]\nlisten = '127.0.0.1:9464'"));
    node.process().signal(Signal::HUP);
    node.serve.await_log("http.listen has changed").await;
    assert_eq!(node.entry("shop").await["version"], "2");
    assert_says(node.site.cli(&["reload"]).await.ok(), &["restart: http.listen"]);
}

#[tokio::test]
async fn a_change_that_cannot_start_takes_no_seat_and_is_forgotten_when_taken_back() {
    let (_bus, node) = shop(&["--tool", "mailer.send"], "").await;
    node.site.configure(&module("shop", &["--say", "error: no key", "--exit", "1"], "seats = ['mailer']"));
    let failed = node.site.cli(&["reload", "--json"]).await;
    assert_says(format!("{failed:?}"), &["no key"]);
    failed.failed(1);
    assert!(node.try_request("mesh.seat.mailer.send", &[], b"").await.is_err());
    node.site.configure(&module("shop", &["--tool", "mailer.send"], ""));
    node.site.cli(&["reload"]).await.ok();
    node.call("shop.crash", json!({})).await.failure("exited");
    node.call("shop.who", json!({})).await.ok();
}

#[tokio::test]
async fn after_a_change_that_failed_a_relaunch_has_the_settings_that_worked() {
    let (_bus, node) = shop(&[], "").await;
    node.site.configure(&module("shop", &["--exit", "1"], ""));
    node.site.cli(&["reload"]).await.failed(1);
    node.call("shop.crash", json!({})).await.failure("exited");
    node.call("shop.who", json!({})).await.ok();
    node.site.cli(&["reload"]).await.failed(1);
}
