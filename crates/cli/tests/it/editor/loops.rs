//! The editor's own file, which lists the gateway, is the configuration.

use super::*;

#[tokio::test]
async fn an_entry_that_is_this_gateway_is_skipped_and_one_for_another_file_is_served() {
    let desk = Desk(site());
    desk.servers("other.json", json!({"mail": entry(&[])}));
    let mut other = gateway_entry("other.json");
    other["env"] = json!({"STATE_DIRECTORY": desk.path("state")});
    let servers = json!({
        "shop": entry(&[]),
        "other": other,
        "mesh": gateway_entry(&desk.path(".cursor/mcp.json")),
        "short": {"command": "mesh-tools", "args": ["mcp", "--start", "--search", "-c", "~/.cursor/mcp.json"]},
        "joined": {"command": "mesh-tools", "args": ["mcp", "--config=${workspaceFolder}/.cursor/mcp.json"]},
        "variable": {"command": "mesh-tools", "args": ["mcp", "--start"], "env": {"MESH_TOOLS_CONFIG": ".cursor/mcp.json"}},
        "bare": {"command": "mesh-tools", "args": ["mcp"]},
    });
    desk.servers(".cursor/mcp.json", servers);

    let mut editor = desk.editor(".cursor/mcp.json", &[]).await;
    await_modules(&mut editor, &["other", "shop"]).await;
    bundle_pid(&mut editor, "other__mail").await;
    for name in ["mesh", "short", "joined", "variable", "bare"] {
        editor.gateway.await_log(&format!("{name:?} is skipped: it is this mesh's own gateway")).await;
    }
}

#[tokio::test]
async fn a_gateway_behind_a_script_refuses_to_be_its_own_module_and_holds_no_node() {
    let desk = Desk(site());
    desk.executable("start", format!("#!/bin/sh\n'{BINARY}' mcp --start --config mcp.json\n"));
    desk.servers("mcp.json", json!({"shop": entry(&[]), "mesh": {"command": "./start"}}));

    let mut editor = desk.editor("mcp.json", &["--stop-after", "1ms"]).await;
    assert_says(editor.gateway.await_log("mesh has not started").await, &["leads back to the node that runs it"]);
    assert_eq!(modules(&mut editor).await, ["shop"]);
    editor.close().await.ok();
    desk.emptied().await;
}

#[tokio::test]
async fn two_files_that_list_each_others_gateway_make_no_loop() {
    let desk = Desk(site());
    desk.servers("one.json", json!({"shop": entry(&[]), "two": gateway_entry("two.json")}));
    desk.servers("two.json", json!({"mail": entry(&[]), "one": gateway_entry("one.json")}));

    let mut editor = desk.editor("one.json", &[]).await;
    assert_says(editor.gateway.await_log("two has not started").await, &["two.json", "leads back"]);
    assert_eq!(modules(&mut editor).await, ["shop"]);
}

#[tokio::test]
async fn an_agent_that_the_node_runs_may_use_it_but_does_not_keep_it() {
    let desk = Desk(site());
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "shop__who"}});
    let client = format!("(echo '{request}'; sleep 60) | '{BINARY}' mcp --start --config mcp.json >heard &");
    desk.executable("agent", format!("#!/bin/sh\n{client}\nexec '{}'\n", puppet()));
    let agent = json!({"command": "./agent", "env": {"STATE_DIRECTORY": desk.path("state")}});
    desk.servers("mcp.json", json!({"shop": entry(&[]), "agent": agent}));

    let editor = desk.editor("mcp.json", &["--stop-after", "1ms"]).await;
    let heard = || fs::read_to_string(desk.path("heard")).unwrap_or_default();
    eventually("the agent has its answer", async || heard().contains("pid")).await;
    editor.close().await.ok();
    desk.emptied().await;
}
