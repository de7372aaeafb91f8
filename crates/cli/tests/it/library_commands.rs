//! Resources, prompts, questions, log messages and tasks on the command line.

use crate::{BINARY, assert_says, mesh, shop, site};
use mesh_testkit::{Finished, Node, Running, Signal, Site, Value, eventually, json, module, puppet};
use std::io::Write;

const ASKS: &str = "asks = ['elicitation.url', 'sampling']";

/// Runs a command on a terminal of its own, and copies what that shows to stdout. Its stdin is typed there.
const TERMINAL: &str = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/// A bundle whose prompt and resource are hard to show, and whose other lists fail.
const AWKWARD: &str = r#"
import json, sys
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"resources": {}, "prompts": {}},
                   "serverInfo": {"name": "awkward", "version": "1"}},
    "prompts/list": {"prompts": [{"name": "re\x1b[2Jview", "arguments": [{"name": "code", "description": "What to read."}]}]},
    "prompts/get": {"messages": [
        {"role": "user", "content": {"type": "resource", "resource": {"uri": "file:///a", "text": "inside"}}},
        {"role": "assistant", "content": {"type": "image", "mimeType": "image/png", "data": "AAAA"}}]},
    "resources/read": {"contents": [{"uri": "a", "text": "one\x1b[2J\ttwo\nthree"}]},
}
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    method = request["method"]
    error = {"code": -32603, "message": "the disk is gone"} if method == "resources/list" else {"code": -32601, "message": "unknown"}
    outcome = {"result": results[method]} if method in results else {"error": error}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"#;

fn on_a_terminal(site: &Site, command: &[&str]) -> Running {
    Running::spawn(site.program("python3").env("TERM", "xterm").args(["-c", TERMINAL]).args(command))
}

/// The arguments with which the puppet's `ask` puts an elicitation.
fn elicitation(params: Value) -> String {
    json!({"method": "elicitation/create", "params": params}).to_string()
}

fn asking_for_a_name() -> String {
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]});
    elicitation(json!({"message": "Who\u{1b}[2J are you?", "requestedSchema": schema}))
}

async fn with_input(node: &Node, args: &[&str], input: &str) -> Finished {
    let running = node.site.spawn(args);
    running.stdin().write_all(input.as_bytes()).unwrap();
    running.finish().await
}

fn assert_has_the_library(entry: &Value, module: &str) {
    assert_eq!(entry["resources"][1]["uri"], format!("note://{module}"));
    assert_eq!(entry["resourceTemplates"][0]["uriTemplate"], "note://{name}");
    assert_eq!(entry["prompts"][0]["arguments"][0]["name"], "who");
    assert_eq!(entry["registrations"][0]["module"], module);
}

#[tokio::test]
async fn ls_shows_a_modules_library_and_alone_asks_no_bundle() {
    let (bus, node) = shop(&["--library"], "").await;
    let beta = site().on(&bus).named("beta").serve(&module("shop", &["--library"], "offer = ['prompts']")).await;
    let lists = |node: &Node| node.journal("shop").received("prompts/list").len();
    let before = lists(&node);
    assert_says(node.site.cli(&["ls"]).await.ok(), &["shop"]);

    let entries = node.site.cli(&["ls", "shop", "--json", "--node", "beta"]).await.json();
    assert_eq!((entries[0].get("resources"), &entries[0]["prompts"][0]["name"]), (None, &json!("greet")));
    assert_eq!(lists(&node), before);
    assert!(lists(&beta) > 0);

    assert_has_the_library(&node.site.cli(&["ls", "shop", "--json"]).await.json()[0], "shop");
    let text = node.site.cli(&["ls", "shop"]).await.ok();
    assert_says(text, &["Read the notes first.", "echo(", "note://a", "note://shop", "note://{name}", "greet(who)"]);
}

#[tokio::test]
async fn inspect_shows_every_page_of_the_library() {
    let entry = site().cli(&["inspect", "--json", "--", puppet(), "--library"]).await.json();
    assert_has_the_library(&entry, "bundle");
    let text = site().cli(&["inspect", "--", puppet(), "--library"]).await.ok();
    assert_says(text, &["Read the notes first.", "note://bundle", "note://{name}", "greet(who)", "Greets somebody."]);
}

#[tokio::test]
async fn a_failed_list_hides_nothing_else_and_a_bundles_text_steers_no_terminal() {
    let files = site();
    let script = files.write("awkward.py", AWKWARD);
    let (_bus, node) = mesh(&format!("[modules.odd]\ncommand = 'python3'\nargs = ['{script}']")).await;

    for command in [&["ls", "odd"][..], &["inspect", "--", "python3", &script]] {
        let listed = node.site.cli(command).await;
        assert_says(listed.ok(), &["review(code?)", "code: What to read."]);
        assert_says(&listed.stderr, &["resources/list failed", "the disk is gone"]);
        assert!(!listed.stderr.contains("templates"), "{}", listed.stderr);
    }

    let prompt = node.site.cli(&["prompt", "odd.review"]).await.ok();
    assert_eq!(prompt.trim(), "user: [resource file:///a]\ninside\n\nassistant: [image image/png]");
    assert_eq!(node.site.cli(&["read", "odd", "a"]).await.stdout, "one\u{1b}[2J\ttwo\nthree");
    assert_eq!(on_a_terminal(&node.site, &[BINARY, "read", "odd", "a"]).finish().await.stdout, "one\ttwo\r\nthree\r\n");
}

#[tokio::test]
async fn read_prints_text_and_bytes_as_they_are() {
    let (_bus, node) = shop(&["--library"], "").await;
    assert_eq!(node.site.cli(&["read", "shop", "note://a", "--node", "alpha"]).await.stdout, "note://a of shop");
    let whole = node.site.cli(&["read", "shop", "note://blob", "--json"]).await.json();
    assert_eq!(whole, json!({"contents": [{"uri": "note://blob", "blob": "AAH/"}]}));

    Running::spawn(node.site.program("sh").args(["-c", "\"$0\" read shop note://blob > blob", BINARY]))
        .finish()
        .await
        .ok();
    assert_eq!(std::fs::read(node.site.path("blob")).unwrap(), [0, 1, 255]);

    let refused = on_a_terminal(&node.site, &[BINARY, "read", "shop", "note://blob"]).finish().await;
    refused.failed(1);
    assert_says(&refused.stdout, &["is binary", "redirect"]);
}

#[tokio::test]
async fn a_failed_read_names_its_cause() {
    let (_bus, node) = shop(&["--library", "--ignore", "prompts/get"], "").await;
    assert_says(node.site.cli(&["read", "shop", "note://missing"]).await.failed(1), &["tool_error", "no such note"]);
    assert_says(node.site.cli(&["read", "shpo", "note://a"]).await.failed(1), &["shpo"]);
    assert_says(node.site.cli(&["read", "shop", "note://a", "--node", "nobody"]).await.failed(1), &["nobody"]);
    assert_says(node.site.cli(&["prompt", "shop.greet", "--timeout", "200ms"]).await.failed(1), &["timeout"]);

    let failed = node.site.cli(&["read", "shop", "note://missing", "--json"]).await;
    failed.failed(1);
    assert_eq!(serde_json::from_str::<Value>(&failed.stdout).unwrap()["error"]["rpc"]["code"], -32002);
}

#[tokio::test]
async fn read_follows_a_resource_until_ctrl_c() {
    let (_bus, node) = shop(&["--library"], "").await;
    let following = node.site.spawn(&["read", "shop", "note://a", "-f"]);
    following.await_stdout("note://a of shop").await;

    let update = json!({"method": "notifications/resources/updated", "params": {"uri": "note://a"}});
    node.call("shop.notify", update).await.ok();
    eventually("it has read again", async || following.stdout() == "note://a of shop\n".repeat(2)).await;
    following.end(Signal::INT).await.failed(130);
}

#[tokio::test]
async fn prompt_sends_strings_and_prints_the_messages() {
    let (_bus, node) = shop(&["--library"], "").await;
    assert_eq!(node.site.cli(&["prompt", "shop.greet", "who=007"]).await.stdout, "user: greet 007 from shop\n");
    let whole = node.site.cli(&["prompt", "shop.odd name", r#"{"who": 12}"#, "--json"]).await.json();
    assert_eq!(whole["messages"][0]["content"]["text"], "odd name 12 from shop");

    assert_says(node.site.cli(&["prompt", "shop"]).await.failed(2), &["MODULE.NAME"]);
    assert_says(node.site.cli(&["prompt", "shop.greet", "ann"]).await.failed(2), &["key=value"]);
}

#[tokio::test]
async fn a_form_is_filled_in_from_stdin_and_a_bad_value_is_asked_for_again() {
    let (_bus, node) = shop(&[], ASKS).await;
    let schema = json!({"type": "object", "required": ["mail", "count"], "properties": {
        "mail": {"type": "string", "format": "email", "title": "Address", "description": "For the receipt."},
        "count": {"type": "integer", "minimum": 1},
        "gift": {"type": "boolean", "default": true},
        "note": {"type": "string"},
        "size": {"type": "string", "enum": ["s", "l"], "enumNames": ["Small", "Large"]},
        "colour": {"type": "string", "oneOf": [{"const": "#f00", "title": "Red"}, {"const": "#0f0", "title": "Green"}]},
        "extras": {"type": "array", "maxItems": 2, "items": {"anyOf": [{"const": "a"}, {"const": "b"}, {"const": "c"}]}},
    }});
    let question = elicitation(json!({"message": "Your order?", "requestedSchema": schema}));
    let input = "\nann\nann@example.com\n1.5\n0\n3\n\n\nxl\n2\nred\na,b,c\nc, 1\n";

    let finished = with_input(&node, &["call", "shop.ask", &question], input).await;
    let content = json!({"mail": "ann@example.com", "count": 3, "gift": true, "size": "l", "colour": "#f00", "extras": ["c", "a"]});
    assert_eq!(finished.json()["result"], json!({"action": "accept", "content": content}));
    assert_says(
        &finished.stderr,
        &["shop asks: Your order?", "For the receipt.", "Address (email, required)", "2) l (Large)"],
    );
    assert_says(
        &finished.stderr,
        &["is required", "not an integer", "at least 1", "not among the choices", "at most 2"],
    );
}

#[tokio::test]
async fn a_question_can_be_declined_and_sampling_is_refused() {
    let (_bus, node) = shop(&[], ASKS).await;
    let form = asking_for_a_name();
    let url =
        elicitation(json!({"mode": "url", "message": "Pay", "url": "https://example.com/pay", "elicitationId": "1"}));
    let cases = [
        (&form, "", "decline"),
        (&form, "/decline\n", "decline"),
        (&form, "/cancel\n", "cancel"),
        (&url, "\n", "decline"),
        (&url, "y\n", "accept"),
    ];
    for (question, input, action) in cases {
        let finished = with_input(&node, &["call", "shop.ask", question], input).await;
        assert_eq!(finished.json()["result"], json!({"action": action}), "{input:?}");
        assert_eq!(finished.stderr.contains("https://example.com/pay"), *question == url);
    }
    assert_eq!(with_input(&node, &["call", "shop.ask", "-"], &form).await.json()["result"]["action"], "decline");

    let sampling = node.site.cli(&["call", "shop.ask", "method=sampling/createMessage"]).await.json();
    assert_eq!(sampling["error"]["code"], -32601);
}

#[tokio::test]
async fn the_questions_of_a_stateless_bundle_are_asked_one_after_another() {
    let (_bus, node) = shop(&["--library", "--revision", "2026-07-28"], ASKS).await;
    let question: Value = serde_json::from_str(&asking_for_a_name()).unwrap();
    let arguments = json!({"requests": {"a": question, "b": question}}).to_string();

    let responses = &with_input(&node, &["call", "shop.input", &arguments], "ann\nbob\n").await.json()["responses"];
    let mut names = ["a", "b"].map(|key| responses[key]["content"]["name"].as_str().unwrap());
    names.sort_unstable();
    assert_eq!(names, ["ann", "bob"]);
}

#[tokio::test]
async fn a_question_is_asked_on_the_terminal_even_if_stdin_held_the_arguments() {
    let (_bus, node) = shop(&[], ASKS).await;
    node.site.write("question.json", asking_for_a_name());

    for line in ["\"$0\" call shop.ask \"$(cat question.json)\" 2> log", "\"$0\" call shop.ask - < question.json"] {
        let terminal = on_a_terminal(&node.site, &["sh", "-c", line, BINARY]);
        let mut keyboard = terminal.stdin();
        terminal.await_stdout("Ctrl-D declines").await;
        keyboard.write_all(b"ann\n").unwrap();
        assert_says(terminal.finish().await.ok(), &["shop asks: Who are you?", r#""content":{"name":"ann"}"#]);
    }
}

#[tokio::test]
async fn a_prompt_ends_with_ctrl_c_or_with_its_call() {
    let (_bus, node) = shop(&[], ASKS).await;
    let waiting = node.site.spawn(&["call", "shop.ask", &asking_for_a_name()]);
    waiting.await_log("Ctrl-D declines").await;
    node.call("shop.crash", json!({"code": 3})).await.failure("exited");
    assert_says(waiting.finish().await.failed(1), &["exited"]);

    let terminal = on_a_terminal(&node.site, &[BINARY, "call", "shop.ask", &asking_for_a_name()]);
    let mut keyboard = terminal.stdin();
    terminal.await_stdout("Ctrl-D declines").await;
    keyboard.write_all(b"\x03").unwrap();
    terminal.finish().await.failed(130);
    node.journal("shop").await_received("notifications/cancelled", 1).await;
}

#[tokio::test]
async fn a_question_that_the_bundle_withdraws_is_asked_no_longer() {
    let (_bus, node) = shop(&["--library"], ASKS).await;
    let mut question: Value = serde_json::from_str(&asking_for_a_name()).unwrap();
    question["id"] = json!("first");
    let terminal = on_a_terminal(&node.site, &[BINARY, "call", "shop.ask", &question.to_string()]);
    terminal.await_stdout("Ctrl-D declines").await;

    node.call("shop.notify", json!({"method": "notifications/cancelled", "params": {"requestId": "first"}})).await.ok();
    terminal.await_stdout("the question was withdrawn").await;
    terminal.stdin().write_all(b"\x03").unwrap();
    terminal.finish().await.failed(130);
}

#[tokio::test]
async fn progress_is_drawn_on_a_terminal() {
    let (_bus, node) = shop(&[], "").await;
    let terminal = on_a_terminal(&node.site, &[BINARY, "call", "shop.progress", r#"{"steps": 4, "ms": 50}"#]);
    assert_says(terminal.finish().await.ok(), &["%", r#""tool":"progress""#]);
}

#[tokio::test]
async fn log_messages_go_to_stderr_from_the_level_asked_for() {
    let (_bus, node) = shop(&["--library"], "").await;
    let log = async |flags: &[&str]| {
        let arguments = r#"{"level": "warning", "data": "low on \u001b[31mstock"}"#;
        let finished = node.site.cli(&[&["call", "shop.log", arguments], flags].concat()).await;
        assert_eq!(finished.json()["tool"], "log");
        finished.stderr
    };
    assert_eq!(log(&["--log", "info"]).await, "shop: warning: low on stock\n");
    assert_eq!(log(&["--log", "error"]).await, "");
    assert_eq!(log(&[]).await, "");
    assert_says(node.site.cli(&["call", "shop.log", "--log", "loud"]).await.failed(2), &["no log level"]);
}

#[tokio::test]
async fn a_tool_that_requires_a_task_is_called_like_any_other() {
    let (_bus, node) = shop(&["--library"], "call_timeout = '1s'").await;
    let pid = node.bundle("shop").await.pid();
    assert_eq!(node.site.cli(&["call", "shop.task", "done:=true"]).await.json(), pid);
    let whole = node.site.cli(&["call", "shop.task", "done:=true", "--full"]).await.json();
    assert_eq!(whole["content"][0]["text"], pid.to_string());

    // It asks again when the module's timeout has passed.
    let waiting = node.site.spawn(&["call", "shop.task"]);
    node.journal("shop").await_received("tasks/result", 4).await;
    node.call("shop.finish", json!({})).await.ok();
    assert_eq!(waiting.finish().await.json(), pid);
}

#[tokio::test]
async fn a_task_is_cancelled_by_ctrl_c_and_by_the_timeout() {
    let (_bus, node) = shop(&["--library"], "").await;
    let waiting = node.site.spawn(&["call", "shop.task"]);
    node.journal("shop").await_received("tasks/result", 1).await;
    waiting.end(Signal::INT).await.failed(130);
    node.journal("shop").await_received("tasks/cancel", 1).await;

    assert_says(node.site.cli(&["call", "shop.task", "--timeout", "1s"]).await.failed(1), &["timeout"]);
    node.journal("shop").await_received("tasks/cancel", 2).await;
}

#[tokio::test]
async fn lines_in_an_answers_only_member_are_shown_as_text_on_a_terminal_alone() {
    let (_bus, node) = crate::shop(&[], "").await;
    let answer = r#"{"content":"one\ntwo"}"#;
    assert_eq!(node.site.cli(&["call", "shop.echo", answer]).await.ok().trim(), answer);

    let shown = on_a_terminal(&node.site, &[crate::BINARY, "call", "shop.echo", answer]);
    shown.await_stdout("two").await;
    assert!(!shown.stdout().contains("content"), "{}", shown.stdout());
}
