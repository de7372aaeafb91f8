//! Who shares a node, and how long it lives.

use super::*;
use mesh_testkit::{Bus, Running, module};
use std::os::unix::{fs::symlink, process::CommandExt};

#[tokio::test]
async fn clients_that_come_at_one_instant_share_one_node_however_they_spell_the_file() {
    let desk = Desk::new();
    symlink(".", desk.path("here")).unwrap();
    symlink("mcp.json", desk.path("link.json")).unwrap();
    let files = ["mcp.json", "./mcp.json", &desk.path("mcp.json"), "here/mcp.json", "link.json", "~/mcp.json"];

    let mut editors = futures_util::future::join_all(files.repeat(2).iter().map(|file| desk.editor(file, &[]))).await;
    let mut pids = Vec::new();
    for editor in &mut editors {
        assert_eq!(modules(editor).await, ["shop"]);
        pids.push(bundle_pid(editor, "shop").await);
    }
    pids.dedup();
    assert_eq!(pids.len(), 1);

    let log = desk.cli(&["logs"]).await.ok();
    assert_eq!((log.matches("launched pid").count(), log.matches("ERROR").count()), (1, 0), "{log}");
    for editor in editors {
        editor.close().await.ok();
    }
    assert!(desk.node().is_alive());
    desk.cli(&["stop"]).await.ok();
    desk.emptied().await;
}

#[tokio::test]
async fn nodes_of_different_files_stay_apart_also_on_one_bus() {
    let bus = Bus::start().await;
    for desk in [Desk(site()), Desk(site().on(&bus))] {
        desk.servers("one/mcp.json", json!({"shop": entry(&["--version", "1"]), "mail": entry(&[])}));
        desk.servers("two/mcp.json", json!({"shop": entry(&["--version", "2"])}));
        let (mut one, mut two) = tokio::join!(desk.editor("one/mcp.json", &[]), desk.editor("two/mcp.json", &[]));

        assert_eq!(modules(&mut one).await, ["mail", "shop"]);
        assert_eq!(modules(&mut two).await, ["shop"]);
        for _ in 0..10 {
            assert_eq!(said(&one.call("shop__who", json!({})).await)["version"], "1");
            assert_eq!(said(&two.call("shop__who", json!({})).await)["version"], "2");
        }

        let pid = bundle_pid(&mut two, "shop").await;
        desk.cli(&["stop", "--config", "one/mcp.json"]).await.ok();
        assert_eq!(bundle_pid(&mut two, "shop").await, pid);
    }
}

#[tokio::test]
async fn a_node_that_serve_runs_for_the_file_is_shared_too() {
    let desk = Desk(site());
    let node = desk.serve(&module("shop", &[], "")).await;
    let mut editor = desk.editor("mesh.toml", &[]).await;
    assert_eq!(bundle_pid(&mut editor, "shop").await, node.bundle("shop").await.pid());
    assert_eq!(desk.records().len(), 0);

    assert_says(desk.cli(&["stop"]).await.ok(), &["stopped the node alpha", "mesh.toml"]);
    node.serve.finish().await.ok();
    bundle_pid(&mut editor, "shop").await;
    assert!(desk.node().is_alive());
}

#[tokio::test]
async fn the_node_stays_while_it_has_a_client_and_stops_after_the_last_even_if_that_is_killed() {
    let desk = Desk::new();
    let first = desk.editor("mcp.json", &["--stop-after", "1ms"]).await;
    let mut last = desk.editor("mcp.json", &[]).await;
    let node = desk.node();
    first.close().await.ok();

    // Long enough for the node to count its clients twice.
    assert!(last.call("shop__sleep", json!({"ms": 1200})).await["isError"] != true);
    assert_eq!(desk.node().pid(), node.pid());

    last.gateway.end(Signal::KILL).await;
    desk.emptied().await;
    assert_says(desk.cli(&["logs", "--config", "mcp.json"]).await.ok(), &["no client for 1ms"]);
    assert_says(desk.cli(&["mcp", "--help"]).await.ok(), &["[default: 10m]"]);
}

#[tokio::test]
async fn a_client_that_comes_while_the_node_stops_gets_a_new_one() {
    let desk = Desk(site());
    desk.write("mcp.toml", module("shop", &["--linger", "--ignore-term"], "stop_timeout = '2s'"));
    let first = desk.editor("mcp.toml", &["--stop-after", "1ms"]).await;
    let old = desk.node();
    first.close().await.ok();
    eventually("it is stopping", async || desk.records().iter().all(|record| record["stage"] == "stopping")).await;

    bundle_pid(&mut desk.editor("mcp.toml", &[]).await, "shop").await;
    assert!(!old.is_alive());
}

#[tokio::test]
async fn the_node_shares_no_process_group_parent_or_pipe_with_the_editor() {
    let desk = Desk::new();
    let script = r#"exec "$0" mcp --config mcp.json --start 7>leaked"#;
    let gateway = Running::spawn(desk.program("sh").args(["-c", script, BINARY]).process_group(0));
    eventually("the node serves", async || desk.records().iter().any(|record| record["stage"] == "serving")).await;
    eventually("the gateway has no child", async || gateway.process().descendants().is_empty()).await;

    let node = desk.node().pid();
    let stat = fs::read_to_string(format!("/proc/{node}/stat")).unwrap();
    let group = stat.rsplit_once(") ").unwrap().1.split(' ').nth(2).unwrap();
    assert_ne!(group, gateway.process().pid().to_string());
    for descriptor in fs::read_dir(format!("/proc/{node}/fd")).unwrap() {
        assert!(!fs::read_link(descriptor.unwrap().path()).unwrap_or_default().ends_with("leaked"));
    }
}

#[tokio::test]
async fn edits_to_the_file_are_followed_and_a_mistake_in_it_loses_nothing() {
    let desk = Desk::new();
    let mut editor = desk.editor("mcp.json", &[]).await;
    let (node, shop) = (desk.node().pid(), bundle_pid(&mut editor, "shop").await);

    desk.servers("mcp.json", json!({"shop": entry(&[]), "mail": entry(&[])}));
    editor.hear("notifications/tools/list_changed").await;
    await_modules(&mut editor, &["mail", "shop"]).await;

    desk.write("mcp.json", r#"{"mcpServers": {"shop": "#);
    eventually("the mistake is logged", async || desk.cli(&["logs"]).await.ok().contains("not reloaded")).await;
    let mut late = desk.editor("mcp.json", &[]).await;
    late.gateway.await_log("goes on with its earlier configuration").await;
    assert_eq!(bundle_pid(&mut late, "shop").await, shop);
    let status = desk.cli(&["status", "--config", "mcp.json"]).await;
    assert_says(status.ok() + &status.stderr, &["mail", "earlier configuration"]);

    // As editors save: a new file is renamed over the old one.
    desk.servers("draft", json!({"mail": entry(&["--version", "2"])}));
    fs::rename(desk.path("draft"), desk.path("mcp.json")).unwrap();
    await_modules(&mut editor, &["mail"]).await;
    eventually("mail is swapped", async || said(&editor.call("mail__who", json!({})).await)["version"] == "2").await;
    assert_eq!(desk.node().pid(), node);
}

#[tokio::test]
async fn an_edit_that_takes_a_restart_gets_one_and_the_client_follows_to_the_other_bus() {
    let (bus, desk) = (Bus::start().await, Desk(site()));
    let _neighbour = site().on(&bus).serve(&(module("shop", &["--version", "2"], "") + &module("mail", &[], ""))).await;
    let shop = module("shop", &["--linger"], "stop_timeout = '3s'");
    desk.write("mcp.toml", &shop);
    let mut editor = desk.editor("mcp.toml", &[]).await;

    for toml in [format!("{shop}[bus]\nurl = '{}'", bus.url()), shop] {
        let (node, pid) = (desk.node(), bundle_pid(&mut editor, "shop").await);
        desk.write("mcp.toml", toml);
        let is_serving = |record: &Value| record["pid"] == node.pid() && record["stage"] == "serving";
        eventually("it begins to stop", async || !desk.records().iter().any(is_serving)).await;

        assert_ne!(bundle_pid(&mut editor, "shop").await, pid);
        assert_eq!(modules(&mut editor).await, ["shop"]);
        for _ in 0..10 {
            assert_eq!(said(&editor.call("shop__who", json!({})).await)["version"], "1");
        }
    }
}

#[tokio::test]
async fn a_client_or_a_command_without_the_nodes_nats_url_finds_it_on_its_bus() {
    let (bus, desk) = (Bus::start().await, Desk::new());
    let mut first = Session::open(&desk.0.clone().on(&bus), &["--config", "mcp.json", "--start"]).await;
    let pid = bundle_pid(&mut first, "shop").await;

    assert_eq!(bundle_pid(&mut desk.editor("mcp.json", &[]).await, "shop").await, pid);
    assert_says(desk.cli(&["status"]).await.ok(), &[&pid.to_string()]);
}

#[tokio::test]
async fn for_one_module_the_handshake_waits_for_the_bundles_own() {
    let desk = Desk(site());
    desk.servers("mcp.json", json!({"shop": entry(&["--library", "--delay", "6000"])}));
    let mut editor = Session::spawn(&desk, &["--config", "mcp.json", "--start", "--module", "shop"]);
    assert!(editor.result("initialize", initialize("2025-11-25")).await["capabilities"]["prompts"].is_object());

    let mistyped = desk.cli(&["mcp", "--config", "mcp.json", "--start", "--module", "shpo"]).await;
    assert_says(mistyped.failed(2), &["no module \"shpo\""]);
}

#[tokio::test]
async fn entries_that_are_a_url_are_served() {
    let (_bus, node) = crate::shop(&[], "").await;
    let server = node.site.spawn(&["mcp", "--http", "0", "--module", "shop"]);
    let line = server.await_log("http://").await;
    let url = line.split_whitespace().find(|word| word.starts_with("http://")).unwrap();

    let desk = Desk(site());
    desk.servers("mcp.json", json!({"far": {"type": "http", "url": url}}));
    let mut editor = desk.editor("mcp.json", &[]).await;
    assert_eq!(bundle_pid(&mut editor, "far").await, node.bundle("shop").await.pid());
}
