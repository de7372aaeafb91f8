//! `isolate = "caller"`: each caller's own child.

use super::{call_as, control, reload, request_as, status};
use crate::{assert_says, shop, site};
use futures_util::future::join_all;
use mesh_testkit::{Bus, Node, Process, Signal, Value, eventually, json, module};

const ISOLATE: &str = "isolate = 'caller'\n";
const OWN_TOKEN: &str = "isolate = 'caller'\nenv = { TOKEN = '${file:tokens/${caller}}' }\n";

async fn child_of(node: &Node, caller: &str) -> Process {
    Process::living(&call_as(node, caller, "shop.who", json!({})).await.ok()["pid"])
}

async fn version_of(node: &Node, caller: &str) -> Value {
    call_as(node, caller, "shop.who", json!({})).await.ok()["version"].take()
}

/// A node whose `shop` is the replaceable `./run`, and where Ann and Bob have tokens but `_node` has none.
async fn with_tokens(keys: &str) -> (Bus, Node) {
    let (bus, site) = (Bus::start().await, site());
    site.write("tokens/ann", "secret-of-ann\n");
    site.write("tokens/bob", "secret-of-bob\n");
    site.install("run", &[]);
    let node = site.on(&bus).serve(&format!("[modules.shop]\ncommand = './run'\n{keys}")).await;
    node.serve.await_log("is ready: ").await;
    (bus, node)
}

#[tokio::test]
async fn each_caller_has_a_child_with_its_own_settings_and_none_is_left() {
    let (bus, site) = (Bus::start().await, site());
    for caller in ["ann", "b.b", "_node"] {
        site.write(&format!("homes/{caller}/env"), format!("GREETING=hello {caller}"));
    }
    let keys = "cwd = 'homes/${caller}'\nenv_file = 'homes/${caller}/env'\nenv = { FILE = '${caller}.json' }";
    let node = site.on(&bus).serve(&module("shop", &["--say", "I am ${caller}"], &[ISOLATE, keys].concat())).await;

    for (token, caller) in [("ann", "ann"), ("b%2Eb", "b.b")] {
        let seen = call_as(&node, token, "shop.env", json!({})).await.ok();
        assert_eq!(seen["cwd"], node.site.path(&format!("homes/{caller}")));
        assert_eq!(seen["env"]["FILE"], format!("{caller}.json"));
        assert_eq!(seen["env"]["GREETING"], format!("hello {caller}"));
        node.serve.await_log(&format!("[{caller}] I am {caller}")).await;
    }
    let ann = child_of(&node, "ann").await;
    let in_session = request_as(&node, "ann", "node.alpha.tool.shop.who", &[("Mesh-Session", "x")], json!({})).await;
    assert_eq!(in_session.ok()["pid"], ann.pid());
    assert_says(node.call("shop.who", json!({})).await.failure("forbidden"), &["shop", "needs a name"]);

    let row = status(&node).await;
    assert_eq!((row["pids"].as_array().unwrap().len(), &row["launches"]), (3, &json!(3)));
    assert_eq!(row["children"][0], json!({"caller": "ann", "state": "ready", "pids": [ann.pid()], "last_cause": null}));
    assert_says(node.site.cli(&["status"]).await.ok(), &["CALLER", "b.b"]);

    call_as(&node, "ann", "shop.descend", json!({"shapes": ["daemon"]})).await.ok();
    let held = call_as(&node, "ann", "shop.hold", json!({"file": node.site.path("open")}));
    node.journal("shop").await_calls("hold", 1).await;
    node.process().signal(Signal::TERM);
    node.serve.await_log("stopping").await;
    node.site.write("open", "");
    held.await.ok();
    node.serve.finish().await.ok();
    assert_eq!(node.site.inhabitants(), [0u32; 0]);
}

#[tokio::test]
async fn a_killed_node_leaves_no_callers_child() {
    let (_bus, node) = shop(&["--linger"], ISOLATE).await;
    let children = [child_of(&node, "ann").await, child_of(&node, "bob").await];
    node.serve.end(Signal::KILL).await;
    join_all(children.map(Process::ended)).await;
}

#[tokio::test]
async fn a_missing_secret_or_a_crash_fails_that_caller_alone_and_is_told_to_nobody_else() {
    let (_bus, node) = with_tokens(OWN_TOKEN).await;
    let mut events = node.listen("mesh.node.alpha.lifecycle.shop").await;
    let bob = child_of(&node, "bob").await;

    assert_says(call_as(&node, "cy", "shop.who", json!({})).await.failure("unavailable"), &["tokens/cy"]);
    for _ in 0..3 {
        let crashed = call_as(&node, "ann", "shop.crash", json!({"stderr": "error: private secret-of-ann"})).await;
        assert_says(crashed.failure("exited"), &["private ***"]);
    }
    assert_eq!(child_of(&node, "bob").await.pid(), bob.pid());
    node.site.cli(&["health", "--node", "alpha"]).await.ok();

    let shown = request_as(&node, "bob", "tools.shop", &[], Value::Null).await;
    assert_eq!((&shown.ok()["state"], &shown.ok()["error"]), (&json!("ready"), &Value::Null));
    assert!(events.arrived().iter().all(|event| !event.text().contains("private") && !event.text().contains("cy")));
    assert_says(status(&node).await["children"].to_string(), &["private", "tokens/cy"]);

    node.site.write("tokens/cy", "secret-of-cy");
    eventually("cy is served", async || call_as(&node, "cy", "shop.who", json!({})).await.kind().is_none()).await;
    assert_eq!(call_as(&node, "ann", "shop.env", json!({})).await.ok()["env"]["TOKEN"], "secret-of-ann");
}

#[tokio::test]
async fn without_a_child_for_the_node_the_first_caller_supplies_the_list() {
    let (_bus, node) = with_tokens(OWN_TOKEN).await;
    let row = status(&node).await;
    assert_eq!(row["state"], "idle");
    assert_says(row["warnings"].to_string(), &["tokens/_node"]);
    assert_says(
        node.site.cli(&["check", "--config", "mesh.toml"]).await.ok(),
        &["warning: shop cannot start for _node"],
    );

    // The command must learn the tool's schema before it can call it.
    let typed = node.site.cli(&["call", "shop.typed", "integer=5", "--as", "ann", "--json"]).await.json();
    assert_eq!(typed, json!({"integer": 5}));
    assert_says(node.site.cli(&["ls", "shop", "--as", "bob"]).await.ok(), &["typed"]);
    assert_eq!(status(&node).await["launches"], 1);
}

#[tokio::test]
async fn a_new_version_reaches_every_child_and_a_broken_one_none() {
    for keys in [ISOLATE, OWN_TOKEN] {
        let (_bus, node) = with_tokens(keys).await;
        let old = [child_of(&node, "ann").await, child_of(&node, "bob").await];
        let held = call_as(&node, "ann", "shop.hold", json!({"file": node.site.path("open")}));
        node.journal("run").await_calls("hold", 1).await;

        node.site.install("run", &["--version", "2"]);
        for caller in ["ann", "bob"] {
            eventually("the new version serves", async || version_of(&node, caller).await == "2").await;
        }
        node.site.write("open", "");
        assert_eq!(held.await.ok()["version"], "1");
        join_all(old.map(Process::ended)).await;

        let before = child_of(&node, "bob").await;
        control(&node, "restart", json!({"module": "shop"})).await.ok();
        let after = child_of(&node, "bob").await;
        assert_ne!(after.pid(), before.pid());

        node.site.install("run", &["--say", "error: broken", "--exit", "1"]);
        assert_says(control(&node, "restart", json!({"module": "shop"})).await.failure("unavailable"), &["broken"]);
        assert_eq!(child_of(&node, "bob").await.pid(), after.pid());
    }
}

#[tokio::test]
async fn without_a_child_for_the_node_a_version_is_tried_for_a_caller_before_it_is_taken() {
    for isolate in ["caller", "session"] {
        let keys = OWN_TOKEN.replace("'caller'", &format!("'{isolate}'"));
        let (_bus, node) = with_tokens(&keys).await;
        let ann = child_of(&node, "ann").await;

        let broken =
            format!("[modules.shop]\ncommand = './run'\nargs = ['--say', 'error: private', '--exit', '1']\n{keys}");
        assert_says(reload(&node, &broken).await["failed"].to_string(), &["private", "old one keeps serving"]);
        assert_eq!(child_of(&node, "ann").await.pid(), ann.pid());
        child_of(&node, "bob").await;
        assert!(!request_as(&node, "bob", "tools.shop", &[], Value::Null).await.ok().to_string().contains("private"));

        // Bob served last, so he is tried first, and only Ann has the file that this version needs.
        node.site.write("settings/ann", "COLOUR=green");
        let needs = "args = ['--tool', 'brand_new']\nenv_file = 'settings/${caller}'";
        let newer = format!("[modules.shop]\ncommand = './run'\n{needs}\n{keys}");
        assert_eq!(reload(&node, &newer).await["failed"], json!({}));
        assert_says(node.site.cli(&["ls", "shop", "--as", "ann"]).await.ok(), &["brand_new"]);
        ann.ended().await;

        node.stop().await;
        assert_eq!(node.site.inhabitants(), [0u32; 0]);
    }
}

#[tokio::test]
async fn a_reload_gives_each_a_secret_and_refuses_a_misspelt_path() {
    let table = format!("[modules.shop]\ncommand = './run'\n{ISOLATE}env.FILE = '${{caller}}.json'\n");
    for swap in ["", "swap = 'stop-first'\n"] {
        let (_bus, node) = with_tokens("").await;
        assert_eq!(reload(&node, &[&table, swap].concat()).await["failed"], json!({}));
        child_of(&node, "ann").await;

        let misspelt = reload(&node, &[&table, swap, "env.TOKEN = '${file:tokns/${caller}}'"].concat()).await;
        assert_says(misspelt["failed"].to_string(), &["tokns/ann"]);
        child_of(&node, "ann").await;

        let right = reload(&node, &[&table, swap, "env.TOKEN = '${file:tokens/${caller}}'"].concat()).await;
        assert_eq!(right["failed"], json!({}));
        assert_eq!(call_as(&node, "ann", "shop.env", json!({})).await.ok()["env"]["TOKEN"], "secret-of-ann");
    }
}

#[tokio::test]
async fn a_missing_program_is_an_error_whatever_it_is_called_and_whoever_has_files() {
    let site = site();
    site.write("tokens/_node", "a-token");
    for keys in ["command = './my_node'\nargs = ['${caller}']", "command = './run'\nenv.T = '${file:tokens/${caller}}'"]
    {
        site.write("mesh.toml", format!("[modules.shop]\n{ISOLATE}{keys}"));
        assert_says(site.cli(&["check", "--config", "mesh.toml"]).await.stdout, &["error: shop", "0 of 1"]);
    }
}

#[tokio::test]
async fn a_module_that_loses_its_child_for_the_node_by_a_reload_stays_healthy() {
    let (_bus, node) = with_tokens(ISOLATE).await;
    let old = Process::living(&status(&node).await["pids"][0]);
    assert_eq!(reload(&node, &format!("[modules.shop]\ncommand = './run'\n{OWN_TOKEN}")).await["failed"], json!({}));

    node.serve.await_log(&format!("stopped pid {}", old.pid())).await;
    eventually("it waits for a caller", async || status(&node).await["state"] == "idle").await;
    node.site.cli(&["health", "--node", "alpha"]).await.ok();
}

#[tokio::test]
async fn status_tells_of_a_failed_trial_and_a_caller_who_has_left_holds_no_version_up() {
    let (_bus, node) = with_tokens(OWN_TOKEN).await;
    child_of(&node, "ann").await;

    node.site.install("run", &["--exit", "3"]);
    let has_failed = async || status(&node).await["last_cause"].to_string().contains("none of the callers");
    eventually("the failure is shown", has_failed).await;

    std::fs::remove_file(node.site.path("tokens/ann")).unwrap();
    node.site.install("run", &["--version", "2"]);
    eventually("the new version is taken", async || status(&node).await["last_cause"].is_null()).await;
    assert_eq!(version_of(&node, "bob").await, "2");
}

#[tokio::test]
async fn a_trial_under_stop_first_loses_no_call_and_waits_for_the_callers_child() {
    let (_bus, node) = with_tokens(&[OWN_TOKEN, "swap = 'stop-first'\nmax_in_flight = 1"].concat()).await;
    let old = child_of(&node, "ann").await;
    let held = call_as(&node, "ann", "shop.hold", json!({"file": node.site.path("open")}));
    node.journal("run").await_calls("hold", 1).await;
    let queued = call_as(&node, "ann", "shop.who", json!({}));
    eventually("her call waits", async || status(&node).await["queued"] == 1).await;

    let restart = node.request("mesh.node.alpha.ctl.restart", &[], br#"{"module":"shop"}"#);
    eventually("the trial waits", async || status(&node).await["children"][1]["state"] == "starting").await;
    let later = call_as(&node, "ann", "shop.who", json!({}));
    eventually("that call waits too", async || status(&node).await["queued"] == 2).await;
    assert_eq!(status(&node).await["pids"], json!([old.pid()]));

    node.site.write("open", "");
    held.await.ok();
    assert_eq!(queued.await.ok()["pid"], old.pid());
    assert_ne!(later.await.ok()["pid"], old.pid());
    restart.await.ok();
}

#[tokio::test]
async fn stop_first_never_has_two_children_of_one_caller() {
    let (_bus, node) = with_tokens(&[ISOLATE, "swap = 'stop-first'"].concat()).await;
    let old = child_of(&node, "ann").await;
    let held = call_as(&node, "ann", "shop.hold", json!({"file": node.site.path("open")}));
    node.journal("run").await_calls("hold", 1).await;

    let restart = node.request("mesh.node.alpha.ctl.restart", &[], br#"{"module":"shop"}"#);
    eventually("ann's child drains", async || status(&node).await["children"][0]["state"] == "starting").await;
    let waiting = call_as(&node, "ann", "shop.who", json!({}));
    eventually("her call waits", async || status(&node).await["queued"] == 1).await;
    assert_eq!(status(&node).await["children"][0]["pids"], json!([old.pid()]));

    node.site.write("open", "");
    held.await.ok();
    assert_ne!(waiting.await.ok()["pid"], old.pid());
    assert!(!old.is_alive());
    restart.await.ok();
}

#[tokio::test]
async fn a_reload_turns_isolation_on_and_off() {
    let (_bus, node) = with_tokens("").await;
    let shared = child_of(&node, "ann").await;
    let table = "[modules.shop]\ncommand = './run'\n";

    assert_eq!(reload(&node, &[table, OWN_TOKEN].concat()).await["failed"], json!({}));
    let own = [child_of(&node, "ann").await, child_of(&node, "bob").await];
    assert_ne!(own[0].pid(), own[1].pid());
    shared.ended().await;

    assert_eq!(reload(&node, table).await["failed"], json!({}));
    assert_eq!(child_of(&node, "ann").await.pid(), child_of(&node, "bob").await.pid());
    join_all(own.map(Process::ended)).await;
}

#[tokio::test]
async fn past_max_children_an_idle_child_makes_room_and_a_busy_one_does_not() {
    let (_bus, node) = shop(&[], &[ISOLATE, "max_children = 2"].concat()).await;
    let (ann, bob) = (child_of(&node, "ann").await, child_of(&node, "bob").await);
    let _held = call_as(&node, "ann", "shop.hold", json!({}));
    node.journal("shop").await_calls("hold", 1).await;

    child_of(&node, "cy").await;
    assert!(ann.is_alive() && !bob.is_alive());

    let _also_held = call_as(&node, "cy", "shop.hold", json!({}));
    node.journal("shop").await_calls("hold", 2).await;
    assert_says(call_as(&node, "bob", "shop.who", json!({})).await.failure("busy"), &["max_children"]);
}

#[tokio::test]
async fn an_unused_child_is_stopped_and_forgotten_and_limits_hold_for_each() {
    let (_bus, node) =
        shop(&[], &[ISOLATE, "idle_timeout = '300ms'\nlimits.memory = '32MiB'\nmax_message = '1GiB'"].concat()).await;
    let greedy = call_as(&node, "bob", "shop.big", json!({"bytes": 300_000_000})).await;
    assert_says(greedy.failure("exited"), &["over its memory limit"]);

    let first = call_as(&node, "ann", "shop.who", json!({})).await.ok()["pid"].take();
    eventually("no caller is remembered", async || status(&node).await["children"].is_null()).await;
    assert_ne!(call_as(&node, "ann", "shop.who", json!({})).await.ok()["pid"], first);
}

#[tokio::test]
async fn a_callers_child_runs_only_what_the_gate_has_passed() {
    let (bus, site) = (Bus::start().await, site());
    site.install("run", &[]);
    site.write("scenario.toml", "[[steps]]\ncall = 'who'\nexpect = { version = '1' }");
    let toml = format!("[modules.shop]\ncommand = './run'\nverify = 'scenario.toml'\nwatch = false\n{ISOLATE}");
    let node = site.on(&bus).serve(&toml).await;
    assert_eq!(version_of(&node, "ann").await, "1");

    node.site.install("run", &["--version", "2"]);
    assert_says(call_as(&node, "bob", "shop.who", json!({})).await.failure("unavailable"), &["rejected by verify"]);
}

#[tokio::test]
async fn a_sandboxed_child_has_its_own_folder_and_no_callers_secret_file() {
    let (bus, site) = (Bus::start().await, site());
    for caller in ["ann", "bob"] {
        site.write(&format!("etc/tokens/{caller}"), "a-token");
        site.write(&format!("homes/{caller}/note"), "a note");
    }
    site.write("etc/public", "a notice");
    site.executable("bin/puppet", std::fs::read(mesh_testkit::puppet()).unwrap());
    let probe = "for file in homes/ann/note homes/bob/note etc/tokens/ann etc/tokens/bob etc/public; do
        cat $file >/dev/null 2>&1 && READ=\"$READ $file\"; done; READ=$READ exec bin/puppet";
    site.executable("bin/run", format!("#!/bin/sh\n{probe}"));

    let keys = "env.TOKEN = '${file:etc/tokens/${caller}}'
        sandbox = { read = ['bin', 'etc'], write = ['homes/${caller}'], mode = 'files' }";
    let node = site.on(&bus).serve(&format!("[modules.shop]\ncommand = 'bin/run'\n{ISOLATE}{keys}")).await;
    let read = call_as(&node, "ann", "shop.env", json!({})).await.ok()["env"]["READ"].take();
    assert_eq!(read, " homes/ann/note etc/public");
}

#[tokio::test]
async fn no_metric_names_a_caller() {
    let port = mesh_testkit::Port::free();
    let toml = format!("http.listen = '127.0.0.1:{}'\n{}", port.number(), module("shop", &[], ISOLATE));
    let (_bus, node) = crate::mesh(&toml).await;
    node.serve.await_log("is ready: ").await;
    child_of(&node, "zelda").await;
    node.call("shop.who", json!({})).await.failure("forbidden");

    let metrics = crate::observing::get(port.number(), "/metrics");
    assert_says(&metrics, &[r#"mesh_caller_children{module="shop"} 1"#, r#"tool="who",outcome="forbidden"} 1"#]);
    assert!(!metrics.contains("zelda"));
}
