//! Slow and failed starts: each has its own message, and harms no neighbour.

use crate::{assert_says, mesh, shop, site};
use mesh_testkit::{Bus, json, module, puppet};

#[tokio::test]
async fn each_way_of_not_starting_is_named_while_the_others_serve() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.write("plain", "#!/bin/sh\n");
    site.executable("lost", "#!/no/such/python\n");
    site.executable("dos", "#!/bin/sh\r\nexit 0\r\n");
    let mut foreign = std::fs::read("/bin/true").unwrap();
    // The ELF header's machine: IBM Z.
    foreign[18..20].copy_from_slice(&[22, 0]);
    site.executable("foreign", foreign);
    let command = |name: &str, command: &str| format!("[modules.{name}]\ncommand = '{command}'\n");
    let cases: [(_, _, &[&str]); 9] = [
        ("a", command("a", "./absent"), &["absent", "no such file"]),
        ("b", command("b", "absent-program"), &["absent-program", "PATH"]),
        ("c", command("c", "./plain"), &["plain", "not executable", "chmod +x"]),
        ("d", command("d", "./lost"), &["interpreter", "/no/such/python"]),
        ("e", command("e", "./dos"), &["dos", "CRLF"]),
        ("f", command("f", "./foreign"), &["foreign", "architecture"]),
        ("g", module("g", &[], "cwd = 'nowhere'"), &["cwd", "nowhere"]),
        ("h", module("h", &[], "env = { KEY = '${NEVER_SET}' }"), &["NEVER_SET"]),
        (
            "i",
            module("i", &["--say", "error: no database", "--exit", "3"], ""),
            &["i's bundle exited (3): error: no database"],
        ),
    ];
    let node = site.serve(&(cases.iter().map(|case| &*case.1).collect::<String>() + &module("shop", &[], ""))).await;
    for (name, _, cause) in cases {
        assert_says(node.await_state(name, "failed").await["error"].as_str().unwrap(), cause);
        assert_says(node.call(&format!("{name}.echo"), json!({})).await.failure("unavailable"), cause);
        node.serve.await_log(cause[1.min(cause.len() - 1)]).await;
    }
    node.call("shop.echo", json!({})).await.ok();
}

#[tokio::test]
async fn a_handshake_that_takes_too_long_is_named_with_what_the_bundle_last_said() {
    let mute =
        |name, method| module(name, &["--say", "loading the model", "--ignore", method], "handshake_timeout = '2s'");
    let endless = module("c", &["--list", r#"{"tools":[],"nextCursor":"0"}"#], "handshake_timeout = '2s'");
    let (_bus, node) = mesh(&(mute("a", "initialize") + &mute("b", "tools/list") + &endless)).await;
    for (name, cause) in [
        ("a", &["a's bundle did not answer initialize in 2s", "loading the model"][..]),
        ("b", &["b's bundle did not answer tools/list in 2s", "loading the model"]),
        ("c", &["tools/list", "2s"]),
    ] {
        assert_says(node.entry(name).await["error"].as_str().unwrap(), cause);
    }
    assert!(node.journal("a").received("notifications/cancelled").is_empty());
}

#[tokio::test]
async fn failed_starts_are_tried_again_ever_more_slowly_until_one_works() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.install("shop", &["--exit", "1"]);
    let node = site.serve("[modules.shop]\ncommand = './shop'\nwatch = false").await;
    // Calls must not hurry it.
    for _ in 0..20 {
        node.call("shop.echo", json!({})).await.failure("unavailable");
    }
    let starts = node.journal("shop").await_entries("start", 5).await;
    for (pair, least) in starts.windows(2).zip([100, 200, 400, 800]) {
        assert!(pair[1]["ms"].as_u64().unwrap() - pair[0]["ms"].as_u64().unwrap() >= least, "{starts:?}");
    }
    site.install("shop", &[]);
    node.await_state("shop", "ready").await;
    node.call("shop.echo", json!({})).await.ok();
}

#[tokio::test]
async fn calls_wait_for_a_starting_module_and_its_neighbours_do_not() {
    let bus = Bus::start().await;
    let slow = module("a-slow", &["--await", "go"], "handshake_timeout = '90s'");
    let node = site().on(&bus).launch(&(slow + &module("quick", &[], ""))).await;
    node.await_state("quick", "ready").await;
    let waiting = node.call("a-slow.echo", json!({"n": 1}));
    let hasty = node.call_with("a-slow.echo", &[("Mesh-Timeout-Ms", "50")], json!({"n": 2}));
    hasty.await.failure("busy");
    assert_eq!(node.entry("a-slow").await["state"], "starting");
    node.site.write("go", "");
    assert_eq!(waiting.await.ok(), json!({"n": 1}));
    assert_eq!(node.journal("a-slow").calls("echo"), [json!({"n": 1})]);
}

#[tokio::test]
async fn ready_holds_the_handshake_back_until_stderr_matches() {
    let flags = ["--say", "warming up", "--delay", "2500", "--announce", "listening on 4242"];
    let (_bus, node) = shop(&flags, "ready = 'listening on \\d+'\nhandshake_timeout = '2s'").await;
    let entry = node.entry("shop").await;
    assert_eq!((&entry["state"], &entry["launches"]), (&json!("ready"), &json!(1)), "{entry}");
}

#[tokio::test]
async fn a_bundle_that_never_announces_itself_is_named_with_its_output() {
    let (_bus, node) = shop(&["--say", "warming up"], "ready = 'listening'\nready_timeout = '1s'").await;
    assert_says(node.entry("shop").await["error"].as_str().unwrap(), &["listening", "1s", "warming up"]);
    assert!(node.journal("shop").received("initialize").is_empty());
}

#[tokio::test]
async fn a_command_is_looked_up_on_path_and_never_goes_through_a_shell() {
    let bus = Bus::start().await;
    let site = site().on(&bus).env("PATH", std::path::Path::new(puppet()).parent().unwrap());
    let args = json!(["--say", "$HOME; `id` * 'a b'"]);
    let node = site.serve(&format!("[modules.shop]\ncommand = 'puppet'\nargs = {args}")).await;
    assert_eq!(node.call("shop.env", json!({})).await.ok()["args"], args);
}
