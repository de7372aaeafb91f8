//! `mesh-tools supervise`: one client, no bus.

use crate::{assert_says, site};
use mesh_testkit::{Running, Signal, Site, Value, eventually, json, puppet, repository};
use std::io::Write;
use std::process::{ChildStdin, Stdio};

struct Editor {
    site: Site,
    relay: Running,
    stdin: Option<ChildStdin>,
}

impl Editor {
    fn start(site: Site, args: &[&str]) -> Self {
        let relay = site.spawn(&[&["supervise"], args].concat());
        Self { stdin: Some(relay.stdin()), site, relay }
    }

    /// In front of the puppet, with the handshake done.
    async fn open(args: &[&str]) -> Self {
        let site = site();
        site.install("server", &[]);
        site.write("env", "COLOUR=red\n");
        let mut editor = Self::start(site, &[args, &["--", "./server"]].concat());
        editor.send(json!({"id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25", "clientInfo": {"name": "ed"}}}));
        assert_eq!(editor.reply(0).await["result"]["capabilities"]["tools"]["listChanged"], true);
        editor.send(json!({"method": "notifications/initialized"}));
        editor
    }

    fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn call(&mut self, id: u64, tool: &str, arguments: Value) {
        self.send(json!({"id": id, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}));
    }

    async fn heard(&self, count: usize, which: impl Fn(&Value) -> bool) -> Vec<Value> {
        let all = || {
            self.relay
                .stdout()
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .filter(&which)
                .collect::<Vec<_>>()
        };
        eventually("the relay says it", async || all().len() >= count).await;
        all()
    }

    async fn reply(&self, id: u64) -> Value {
        let replies = self.heard(1, |message| message["id"] == id && message["method"].is_null()).await;
        assert_eq!(replies.len(), 1);
        replies[0].clone()
    }

    async fn answer(&self, id: u64) -> Value {
        serde_json::from_str(self.reply(id).await["result"]["content"][0]["text"].as_str().unwrap()).unwrap()
    }

    async fn told_of_changes(&self, count: usize) {
        self.heard(count, |message| message["method"] == "notifications/tools/list_changed").await;
    }
}

#[tokio::test]
async fn an_official_client_calls_through_a_hundred_replacements_and_loses_nothing() {
    let site = site();
    let (python, client) = (
        repository().join("target/tools/python/bin/python"),
        repository().join("crates/cli/tests/it/supervised_client.py"),
    );
    let run = Running::spawn(site.program(python).arg(client).args([crate::BINARY, puppet()]));
    for round in (20..=100).step_by(20) {
        run.await_log(&format!("round {round} done")).await;
    }
    let calls = run.finish().await.json()["calls"].as_u64().unwrap();
    crate::load::assert_ran_once(&site.journal("server"), calls as usize);
    eventually("nothing is left", async || site.inhabitants().is_empty()).await;
}

#[tokio::test]
async fn every_byte_passes_through_and_the_end_of_stdin_brings_the_servers_code() {
    let mut editor = Editor::start(site(), &["--", "sh", "-c", "echo 'on stderr' >&2; tee received; exit 7"]);
    let lines = "not json\n\n { \"id\" : 1.0, \"method\":\"x\", \"n\": 123456789012345678901234567890 }\r\n[1]\n";
    editor.stdin.as_mut().unwrap().write_all(&[lines.as_bytes(), b"\xff\n"].concat()).unwrap();
    editor.stdin = None;
    assert_says(editor.relay.finish().await.failed(7), &["on stderr"]);
    assert_eq!(std::fs::read(editor.site.path("received")).unwrap(), [lines.as_bytes(), b"\xff\n"].concat());
    assert!(editor.relay.stdout().starts_with(lines));
}

#[tokio::test]
async fn old_and_new_may_ask_under_one_id_and_each_gets_its_own_answer() {
    let mut editor = Editor::open(&[]).await;
    let ask = json!({"method": "roots/list", "id": 5});
    editor.call(1, "ask", ask.clone());
    editor.heard(1, |message| message["method"] == "roots/list").await;
    editor.site.install("server", &["--version", "2"]);
    editor.told_of_changes(1).await;
    editor.call(2, "ask", ask);
    let asked = editor.heard(2, |message| message["method"] == "roots/list").await;
    assert!(asked[0]["id"] == 5 && asked[1]["id"] != 5);
    editor.send(json!({"id": asked[1]["id"], "result": {"for": "new"}}));
    editor.send(json!({"id": 5, "result": {"for": "old"}}));
    let (old, new) = (editor.answer(1).await, editor.answer(2).await);
    assert_eq!(json!([old["result"]["for"], new["result"]["for"], new["id"]]), json!(["old", "new", 5]));
    let hellos = editor.site.journal("server").received("initialize");
    assert!(hellos.len() == 2 && hellos[0]["params"] == hellos[1]["params"]);
    eventually("the old one is gone", async || editor.relay.process().descendants().len() == 2).await;
}

#[tokio::test]
async fn what_is_sent_during_a_replacement_is_held_and_goes_to_the_old_server_if_that_fails() {
    let mut editor = Editor::open(&[]).await;
    for (id, flags, answered_by) in [(1, ["--exit", "1"], "1"), (2, ["--version", "2"], "2")] {
        let go = editor.site.path(&format!("go{id}"));
        editor.site.install("server", &[&["--await", &go, "--say", &go], &flags[..]].concat());
        editor.relay.await_log(&go).await;
        editor.call(id, "who", json!({}));
        std::fs::write(go, "").unwrap();
        assert_eq!(editor.answer(id).await["version"], answered_by);
    }
    assert_says(editor.relay.log(), &["the old one keeps serving"]);
}

#[tokio::test]
async fn a_crashed_server_is_started_again_three_times_with_its_env_file_read_anew() {
    let mut editor = Editor::open(&["--env-file", "env"]).await;
    for (crash, colour) in (1..).zip(["green", "blue", "grey"]) {
        editor.site.write("env", format!("COLOUR={colour}\r\n"));
        editor.call(crash, "crash", json!({"stderr": "error: out of ink", "code": 9}));
        let error = editor.reply(crash).await["error"].clone();
        assert_eq!(error["code"], -32603);
        assert_says(error["message"].to_string(), &["out of ink", "ask again"]);
        editor.call(crash + 10, "env", json!({}));
        assert_eq!(editor.answer(crash + 10).await["env"]["COLOUR"], colour);
    }
    editor.call(20, "hold", json!({}));
    editor.call(21, "crash", json!({"code": 9}));
    editor.relay.finish().await.failed(9);
    assert_eq!(editor.reply(20).await["error"]["code"], -32603);
}

#[tokio::test]
async fn a_response_that_is_no_json_is_passed_on_and_counts_as_the_answer() {
    let mut editor = Editor::open(&[]).await;
    editor.call(1, "respond", json!({"line": r#"{"id":ID,"result":{"mean":NaN}}"#}));
    editor.relay.await_stdout(r#"{"id":1,"result":{"mean":NaN}}"#).await;

    editor.call(2, "crash", json!({}));
    editor.reply(2).await;
    assert!(editor.heard(0, |message| message["id"] == 1).await.is_empty(), "it was answered twice");
}

#[tokio::test]
async fn a_launch_whose_env_file_stalls_holds_up_no_answer() {
    let mut editor = Editor::open(&["--env-file", "env"]).await;
    editor.call(1, "hold", json!({"file": "go"}));
    editor.site.journal("server").await_calls("hold", 1).await;

    std::fs::remove_file(editor.site.path("env")).unwrap();
    assert!(editor.site.program("mkfifo").arg("env").status().unwrap().success());
    editor.site.install("server", &["--version", "2"]);
    editor.relay.await_log("starting the new version").await;

    editor.site.write("go", "");
    editor.answer(1).await;
    assert!(!editor.relay.log().contains("the new version failed"), "the answer waited for the launch");
    assert_says(editor.relay.await_log("the new version failed").await, &["env"]);
}

#[tokio::test]
async fn a_stateless_client_keeps_its_subscription_across_a_replacement() {
    let site = site();
    site.install("server", &["--revision", "2026-07-28"]);
    let mut editor = Editor::start(site, &["--", "./server"]);
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}, "io.modelcontextprotocol/clientInfo": {"name": "ed"}});
    editor.send(json!({"id": 1, "method": "subscriptions/listen", "params": {"notifications": {"toolsListChanged": true}, "_meta": meta}}));
    editor.site.journal("server").await_received("subscriptions/listen", 1).await;
    editor.site.install("server", &["--revision", "2026-07-28", "--version", "2"]);
    let told = editor.heard(1, |message| message["method"] == "notifications/tools/list_changed").await;
    assert_eq!(told[0]["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 1);
    editor.site.journal("server").await_received("subscriptions/listen", 2).await;
    editor.send(json!({"id": 2, "method": "tools/call", "params": {"name": "who", "_meta": meta}}));
    assert_eq!(editor.answer(2).await["version"], "2");
}

#[tokio::test]
async fn a_relay_that_is_ended_or_killed_leaves_no_process() {
    for signal in [Signal::TERM, Signal::KILL] {
        let mut editor = Editor::open(&[]).await;
        editor.call(1, "descend", json!({"shapes": ["daemon"]}));
        editor.answer(1).await;
        eventually("the daemon's parent has gone", async || editor.relay.process().descendants().len() == 3).await;
        editor.relay.process().signal(signal);
        eventually("nothing is left", async || editor.site.inhabitants().is_empty()).await;
    }
    assert_says(site().cli(&["supervise", "--", "./missing"]).await.failed(2), &["missing", "no such file"]);
}

#[tokio::test]
async fn a_message_with_bytes_that_are_no_utf_8_is_answered_once_like_any_other() {
    let script = r#"read -r _; read -r _; printf '{"id":1,"result":{"t":"\351"}}\n'; exit 7"#;
    let mut editor = Editor::start(site(), &["--", "sh", "-c", script]);
    let lines = b"{\"id\":1,\"method\":\"x\"}\n{\"id\":2,\"method\":\"x\",\"params\":{\"t\":\"\xe9\"}}\n";
    editor.stdin.take().unwrap().write_all(lines).unwrap();
    editor.relay.finish().await;
    assert!(editor.reply(1).await["result"].is_object());
    assert_eq!(editor.reply(2).await["error"]["code"], -32603);
}

#[tokio::test]
async fn sigterm_ends_a_relay_whose_client_has_stopped_reading() {
    let site = site();
    let mut command =
        site.command(&["supervise", "--", "sh", "-c", "head -c 4000000 /dev/zero; echo; touch full; sleep 100"]);
    let mut relay = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    eventually("the server has written", async || site.folder().join("full").exists()).await;
    mesh_testkit::Process::living(relay.id()).signal(Signal::TERM);
    eventually("nothing is left", async || site.inhabitants().is_empty()).await;
    relay.wait().unwrap();
}

#[tokio::test]
async fn a_server_that_is_itself_a_relay_can_be_replaced() {
    let mut editor = Editor::open(&[]).await;
    let wrapper = format!("#!/bin/sh\nexec '{}' supervise -- '{}' --version 2\n", crate::BINARY, puppet());
    editor.site.executable("server", wrapper);
    editor.told_of_changes(1).await;
    editor.call(1, "who", json!({}));
    assert_eq!(editor.answer(1).await["version"], "2");
}
