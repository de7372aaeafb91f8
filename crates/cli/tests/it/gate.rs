//! `verify` on a module: no version serves before it has passed.

use crate::{assert_says, load::Load, site};
use mesh_testkit::{Bus, Node, Site, json};

const SHOP: &str = "[modules.shop]\ncommand = './shop'\nverify = 'scenario.toml'\nenv = { DB = 'real' }\n";

/// Only a version that has the tool `right` passes. Each run of the scenario leaves a line in `runs`.
async fn gated(keys: &str) -> (Bus, Node) {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.install("shop", &["--tool", "right"]);
    site.write("scenario.toml", concat!(
        "[bundle]\ncommand = './some-other-copy'\nenv = { DB = 'test' }\n[hooks]\ninstall = ['sh', '-c', 'echo >> runs; [ ! -e broken ]']\n",
        "[[steps]]\ncall = 'env'\nexpect = { env = { DB = 'test' } }\n[[steps]]\ncall = 'publish'\nargs = { event = 'tested' }\n[[steps]]\ncall = 'right'",
    ));
    let node = site.serve(&format!("{SHOP}{keys}")).await;
    (bus, node)
}

fn runs(site: &Site) -> usize {
    std::fs::read(site.path("runs")).unwrap().len()
}

#[tokio::test]
async fn a_replacement_that_handshakes_but_answers_wrongly_never_takes_a_call_under_load() {
    let (_bus, node) = gated("replicas = 2").await;
    let (mut lifecycle, mut events) =
        (node.listen("mesh.node.alpha.lifecycle.shop").await, node.listen("mesh.event.>").await);
    let load = Load::start(&node, "shop", 64);
    for round in 2..7 {
        node.site.install("shop", &["--version", &format!("wrong{round}")]);
        let entry = node.await_entry("shop", "has rejected it", |entry| entry["error"].is_string()).await;
        assert_says(entry["error"].to_string(), &["rejected", "failed", "step 3", "right"]);
        assert_says(node.site.cli(&["status"]).await.ok(), &["rejected by verify: failed"]);
        node.site.install("shop", &["--version", &round.to_string(), "--tool", "right"]);
        node.await_entry("shop", "has swapped", |entry| entry["version"] == round.to_string().as_str()).await;
    }
    let answers = load.finish(&node.journal("shop")).await;
    assert!(answers.iter().all(|answer| !answer["version"].to_string().contains("wrong")));
    assert!(
        lifecycle.arrived().iter().any(|event| event.json()["event"] == "failure" && event.text().contains("step 3"))
    );
    assert!(events.arrived().is_empty());
    assert_eq!(runs(&node.site), 11);
}

#[tokio::test]
async fn a_rejected_version_comes_in_by_no_relaunch_wake_up_or_restart() {
    for (keys, leave) in [("watch = false", "shop.crash"), ("watch = false\nidle_timeout = '300ms'", "shop.who")] {
        let (_bus, node) = gated(keys).await;
        let site = node.site.clone();
        let last_call = node.call("shop.hold", json!({"file": site.path("go")}));
        node.journal("shop").await_calls("hold", 1).await;
        site.install("shop", &["--version", "wrong"]);
        node.call(leave, json!({})).await;
        site.write("go", "");
        last_call.await;
        node.await_state("shop", "idle").await;
        assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "1");
        assert_says(node.entry("shop").await["error"].to_string(), &["rejected by verify", "failed"]);
        node.stop().await;

        let node = site.serve(&format!("{SHOP}{keys}")).await;
        assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "1");
        assert_says(node.entry("shop").await["error"].to_string(), &["rejected by verify"]);
        site.install("shop", &["--tool", "right"]);
        site.cli(&["restart", "shop"]).await.ok();
        assert_eq!(node.entry("shop").await["error"], json!(null));
        // The first version and the wrong one were each examined once; both verdicts were kept.
        assert_eq!(runs(&site), 2);
    }
}

#[tokio::test]
async fn any_other_outcome_keeps_the_old_version_and_restart_examines_again() {
    let (_bus, node) = gated("").await;
    node.site.write("broken", "");
    node.site.install("shop", &["--version", "2", "--tool", "right"]);
    let entry = node.await_entry("shop", "has rejected it", |entry| entry["error"].is_string()).await;
    assert_says(entry["error"].to_string(), &["interrupted", "install"]);
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "1");
    std::fs::remove_file(node.site.path("broken")).unwrap();
    node.site.cli(&["restart", "shop"]).await.ok();
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "2");
}

#[tokio::test]
async fn a_file_that_changes_between_its_verdict_and_its_handshake_is_not_trusted() {
    let (_bus, node) = gated("watch = false").await;
    let waits = "[ \"$DB\" = test ] || until [ -e go ]; do touch waiting; sleep 0.05; done";
    node.site.executable(
        "shop",
        format!("#!/bin/sh\n{waits}\nexec '{}' --tool right --version 2\n", mesh_testkit::puppet()),
    );
    let restart = node.site.spawn(&["restart", "shop"]);
    mesh_testkit::eventually("it has been launched", async || node.site.folder().join("waiting").exists()).await;
    node.site.install("shop", &["--version", "wrong"]);
    node.site.write("go", "");
    assert_says(restart.finish().await.failed(1), &["changed after they were verified"]);
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "1");
}

#[tokio::test]
async fn the_gate_judges_the_script_or_package_that_the_module_runs_not_only_its_interpreter() {
    for (command, ending) in [("sh", ".sh"), ("./npx", "@1")] {
        let bus = Bus::start().await;
        let site = site().on(&bus);
        site.executable("npx", "#!/bin/sh\nexec sh \"$@\"\n");
        let (good, bad) = (format!("good{ending}"), format!("bad{ending}"));
        site.install(&good, &["--tool", "right"]);
        site.install(&bad, &[]);
        let runs = |script: &str| format!("command = '{command}'\nargs = ['-e', '{script}']\n");
        site.write("scenario.toml", format!("[bundle]\n{}[[steps]]\ncall = 'right'", runs(&good)));
        let shop = |script: &str| format!("[modules.shop]\n{}verify = 'scenario.toml'", runs(script));
        let node = site.serve(&shop(&good)).await;

        site.configure(&shop(&bad));
        site.cli(&["reload"]).await.failed(1);
        assert_says(node.entry("shop").await["error"].to_string(), &["rejected by verify"]);
        site.configure(&shop(&good));
        site.cli(&["reload"]).await.ok();
        if command == "sh" {
            site.install(&good, &[]);
            assert_says(site.cli(&["restart", "shop"]).await.failed(1), &["rejected by verify"]);
        }
        node.call("shop.right", json!({})).await.ok();
    }
}

#[tokio::test]
async fn a_run_that_is_cut_short_cleans_up_before_the_next_run_and_before_the_node_exits() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.install("shop", &[]);
    site.write(
        "scenario.toml",
        concat!(
            "[hooks]\ninstall = ['sh', '-c', 'echo began >> runs; sleep 100']\n",
            "cleanup = ['sh', '-c', 'sleep 1; echo cleaned >> runs']\n[[steps]]\ncall = 'who'",
        ),
    );
    let node = site.launch(SHOP).await;
    let lines = || std::fs::read_to_string(site.path("runs")).unwrap_or_default();
    mesh_testkit::eventually("a run has begun", async || lines().contains("began")).await;
    site.install("shop", &["--version", "2"]);
    mesh_testkit::eventually("another has begun", async || lines().matches("began").count() == 2).await;
    node.stop().await;
    assert_eq!(lines(), "began\ncleaned\nbegan\ncleaned\n");
}

#[tokio::test]
async fn under_stop_first_the_old_version_stops_only_for_one_that_has_passed() {
    let (_bus, node) = gated("swap = 'stop-first'").await;
    let (old, load) = (node.bundle("shop").await, Load::start(&node, "shop", 8));
    node.site.install("shop", &["--version", "wrong"]);
    let entry = node.await_entry("shop", "has rejected it", |entry| entry["error"].is_string()).await;
    assert_says(entry["error"].to_string(), &["old one keeps serving", "failed"]);
    assert_eq!(entry["pids"], json!([old.pid()]));
    node.site.install("shop", &["--version", "2", "--tool", "right"]);
    node.await_entry("shop", "has swapped", |entry| entry["version"] == "2").await;
    load.finish(&node.journal("shop")).await;
    assert_eq!(runs(&node.site), 3);
}
