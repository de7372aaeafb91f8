//! How commands find a node in the background.

use super::*;

#[tokio::test]
async fn commands_find_the_only_node_and_ask_which_of_several_is_meant() {
    let desk = Desk::new();
    let mut editor = desk.editor("mcp.json", &[]).await;
    let pid = bundle_pid(&mut editor, "shop").await.to_string();
    assert_says(desk.cli(&["status"]).await.ok(), &["shop", "ready", &pid]);
    assert_says(desk.cli(&["logs", "shop"]).await.ok(), &[&format!("launched pid {pid}")]);
    assert_says(desk.cli(&["call", "shop.who"]).await.ok(), &[&pid]);
    desk.cli(&["reload"]).await.ok();
    assert_says(desk.cli(&["stop", "--bus", "nats://127.0.0.1:1"]).await.failed(2), &["no --bus"]);

    desk.servers("other.json", json!({"mail": entry(&[])}));
    let _other = desk.editor("other.json", &[]).await;
    for command in ["status", "logs", "stop"] {
        assert_says(desk.cli(&[command]).await.failed(2), &["--config", "mcp.json", "other.json"]);
    }
    assert!(!desk.cli(&["status", "--config", "other.json"]).await.ok().contains("shop"));

    fs::remove_file(desk.path("other.json")).unwrap();
    assert_says(desk.cli(&["stop", "--config", "other.json"]).await.ok(), &["stopped", "other.json"]);
    assert_says(desk.cli(&["status"]).await.ok(), &[&pid]);
}

#[tokio::test]
async fn a_node_in_a_terminal_keeps_the_commands_that_name_no_file() {
    let desk = Desk::new();
    let _editor = desk.editor("mcp.json", &[]).await;
    let _node = desk.serve(&mesh_testkit::module("mail", &[], "")).await;

    let shown = desk.cli(&["ls"]).await.ok();
    assert!(shown.contains("mail") && !shown.contains("shop"), "{shown}");
    assert_says(desk.cli(&["ls", "--config", "mcp.json"]).await.ok(), &["shop"]);
}

#[tokio::test]
async fn a_record_whose_pid_is_now_another_process_gets_no_signal() {
    let desk = Desk::new();
    desk.editor("mcp.json", &[]).await.close().await.ok();
    let mut record = desk.records().remove(0);
    desk.cli(&["stop"]).await.ok();

    let bystander = mesh_testkit::Running::spawn(&mut desk.program("cat"));
    record["pid"] = bystander.process().pid().into();
    desk.write("state/nodes/old/run.json", record.to_string());
    assert_says(desk.cli(&["stop"]).await.ok(), &["no node runs"]);
    bystander.finish().await.ok();
}

#[tokio::test]
async fn the_log_is_private_has_a_limit_and_can_be_followed_past_it() {
    use std::io::Write;
    use std::os::unix::fs::PermissionsExt;

    let desk = Desk::new();
    let _editor = desk.editor("mcp.json", &[]).await;
    let folder = fs::read_dir(desk.path("state/background")).unwrap().next().unwrap().unwrap().path();
    let following = desk.spawn(&["logs", "-f"]);
    following.await_stdout("is ready").await;

    let mut log = fs::File::options().append(true).open(folder.join("node.log")).unwrap();
    log.write_all(format!("{}\n", "x".repeat(1023)).repeat(4097).as_bytes()).unwrap();
    eventually("the log is emptied", async || log.metadata().unwrap().len() < 1 << 20).await;
    let older = fs::metadata(folder.join("node.log.1")).unwrap();
    assert!(older.len() > 4 << 20 && older.permissions().mode() & 0o077 == 0);

    eventually("a new line is shown", async || {
        desk.cli(&["reload"]).await.ok();
        following.stdout().contains("reloaded")
    })
    .await;
}
