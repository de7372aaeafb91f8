//! A node that dies, is stopped, or cannot start.

use super::*;

#[tokio::test]
async fn a_node_that_dies_is_started_again_and_its_open_calls_are_answered() {
    let desk = Desk(site());
    desk.servers("mcp.json", json!({"shop": entry(&["--journal", &desk.path("shop.journal")])}));
    let (mut one, mut two) = tokio::join!(desk.editor("mcp.json", &[]), desk.editor("mcp.json", &[]));
    let (dead, bundle) = (desk.node(), desk.inhabitant(&bundle_pid(&mut one, "shop").await));

    let open = one.send("tools/call", json!({"name": "shop__sleep", "arguments": {"ms": 50_000}}));
    let journal = || fs::read_to_string(desk.path("shop.journal")).unwrap();
    eventually("the call has arrived", async || journal().contains("50000")).await;
    dead.signal(Signal::KILL);
    assert_fails(&one.answer(open).await["result"], &["the node ended before it answered"]);
    bundle.ended().await;

    // No request has asked for it.
    let is_new = |record: &Value| record["pid"] != dead.pid() && record["stage"] == "serving";
    eventually("another node serves", async || desk.records().iter().any(is_new)).await;
    assert_eq!(bundle_pid(&mut one, "shop").await, bundle_pid(&mut two, "shop").await);
    assert_eq!(journal().matches("50000").count(), 1);
}

#[tokio::test]
async fn a_call_just_after_the_death_waits_for_its_module_and_the_list_never_changes() {
    let desk = Desk(site());
    let slow = format!("sleep 0.5; exec '{}'", puppet());
    desk.servers("mcp.json", json!({"shop": {"command": "sh", "args": ["-c", slow]}}));
    let mut editor = desk.editor("mcp.json", &[]).await;

    for deaths in 1..=2 {
        let pid = bundle_pid(&mut editor, "shop").await;
        desk.node().signal(Signal::KILL);
        eventually("it has died", async || editor.gateway.log().matches("the node has ended").count() == deaths).await;
        assert_ne!(bundle_pid(&mut editor, "shop").await, pid);
    }
    assert_eq!(editor.changes(), 0);
}

#[tokio::test]
async fn a_node_that_was_stopped_stays_so_until_the_next_request() {
    let bus = mesh_testkit::Bus::start().await;
    for desk in [Desk(site()), Desk(site().on(&bus))] {
        desk.servers("mcp.json", json!({"shop": entry(&["--linger"])}));
        let mut editor = desk.editor("mcp.json", &[]).await;
        let pid = bundle_pid(&mut editor, "shop").await;

        assert_says(desk.cli(&["stop", "--config", "mcp.json"]).await.ok(), &["stopped the node", "mcp.json"]);
        editor.gateway.await_log("the next request starts it again").await;
        editor.result("ping", json!({})).await;
        assert_eq!(desk.inhabitants(), [editor.gateway.process().pid()]);
        assert_says(desk.cli(&["stop"]).await.ok(), &["no node runs"]);

        desk.write("mcp.json", "{");
        assert_fails(&editor.call("shop__who", json!({})).await, &["unavailable", "mcp.json"]);
        desk.servers("mcp.json", json!({"shop": entry(&[])}));
        assert_ne!(bundle_pid(&mut editor, "shop").await, pid);
        assert_eq!(editor.changes(), 0);
    }
}

#[tokio::test]
async fn a_failure_to_start_reaches_the_editor_with_its_cause() {
    let desk = Desk::new();
    assert_says(refusal(&desk, "missing.json", 2).await, &["missing.json"]);
    desk.write("typo.toml", "[modules.shop]\ncomand = 'x'");
    assert_says(refusal(&desk, "typo.toml", 2).await, &["typo.toml", "comand"]);

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    desk.write("port.toml", format!("[http]\nlisten = '{address}'"));
    assert_says(refusal(&desk, "port.toml", 1).await, &["cannot start", &address, "in use"]);

    desk.executable("bin/nats-server", "#!/bin/sh\necho 'error: out of sockets' >&2\nexit 1\n");
    let without_bus = desk.0.clone().env("PATH", desk.path("bin"));
    assert_says(refusal(&without_bus, "mcp.json", 1).await, &["nats-server", "out of sockets"]);

    let without_state = desk.0.clone().env("STATE_DIRECTORY", desk.path("mcp.json"));
    assert_says(refusal(&without_state, "mcp.json", 1).await, &["cannot open", "Not a directory"]);
    desk.emptied().await;
}

#[tokio::test]
async fn a_server_that_cannot_start_is_named_to_the_editor_and_the_others_work() {
    let desk = Desk(site());
    desk.servers("mcp.json", json!({"shop": entry(&[]), "mail": {"command": "no-such-server"}}));
    let mut editor = desk.editor("mcp.json", &[]).await;
    assert_eq!(modules(&mut editor).await, ["shop"]);

    assert_says(editor.gateway.await_log("mail has not started").await, &["no-such-server", "PATH"]);
    let answer = editor.ask("tools/call", json!({"name": "mail__send"})).await;
    assert_says(answer["error"]["message"].as_str().unwrap(), &["mail has not started", "no-such-server"]);

    let mut narrow = desk.editor("mcp.json", &["--only", "shop"]).await;
    assert!(!narrow.ask("tools/call", json!({"name": "mail__send"})).await.to_string().contains("no-such-server"));
}

#[tokio::test]
async fn the_editor_is_told_when_a_server_runs_with_its_previous_settings() {
    let desk = Desk::new();
    desk.editor("mcp.json", &[]).await.close().await.ok();
    desk.cli(&["stop"]).await.ok();

    desk.servers("mcp.json", json!({"shop": entry(&["--say", "error: no such folder", "--exit", "1"])}));
    let editor = desk.editor("mcp.json", &[]).await;
    let warning = editor.gateway.await_log("shop goes on with its previous version and settings").await;
    assert_says(warning, &["no such folder"]);
}

#[tokio::test]
async fn a_bus_that_is_down_is_named_and_a_corrected_url_works() {
    let (desk, closed) = (Desk(site()), mesh_testkit::Port::free());
    let shop = mesh_testkit::module("shop", &[], "");
    let address = format!("127.0.0.1:{}", closed.number());
    desk.write("mcp.toml", format!("{shop}[bus]\nurl = 'nats://{address}'"));
    assert_says(refusal(&desk, "mcp.toml", 1).await, &["does not answer", &address]);

    desk.emptied().await;
    desk.write("mcp.toml", shop);
    bundle_pid(&mut desk.editor("mcp.toml", &[]).await, "shop").await;
}

#[tokio::test]
async fn a_mistake_in_the_file_opens_no_port_without_its_tokens() {
    let desk = Desk::new();
    let _editor = desk.editor("mcp.json", &[]).await;
    desk.write("mcp.json", "{");

    for start in [&[][..], &["--start"]] {
        let ended = desk.cli(&[&["mcp", "--config", "mcp.json", "--http", "0"], start].concat()).await;
        assert_says(ended.failed(2), &["mcp.json"]);
    }
}

#[tokio::test]
async fn a_frozen_node_is_named_and_stop_kills_it() {
    let desk = Desk(site());
    desk.write("mcp.toml", format!("shutdown_timeout = '1ms'\n{}", mesh_testkit::module("shop", &[], "")));
    desk.editor("mcp.toml", &[]).await.close().await.ok();
    desk.node().freeze().await;

    let editor = desk.editor("mcp.toml", &[]).await;
    editor.gateway.await_log("runs but does not answer; try `mesh-tools stop`").await;
    editor.close().await.ok();

    let stopped = desk.cli(&["stop"]).await;
    assert_says(stopped.ok() + &stopped.stderr, &["stopped the node", "so it is killed"]);
    desk.emptied().await;
}
