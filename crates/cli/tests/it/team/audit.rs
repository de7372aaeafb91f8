//! The audit log, in a file and in a stream.

use super::{call_as, control, request_as, status};
use crate::durable::lines;
use crate::mcp_methods::OLD;
use crate::{assert_says, mesh, site};
use mesh_testkit::{Bus, BusOptions, Node, Signal, Value, eventually, json, module};
use std::os::unix::fs::PermissionsExt;

const FILE: &str = "audit.file = 'audit.jsonl'\n";
const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

fn records(node: &Node, file: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(node.site.path(file)).unwrap_or_default();
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn await_records(node: &Node, file: &str, count: usize) -> Vec<Value> {
    eventually("the records are written", async || records(node, file).len() >= count).await;
    records(node, file)
}

#[tokio::test]
async fn each_call_refusal_and_command_has_one_record() {
    let keys = "on = [{ event = 'bank.*', tool = 'echo' }]\n[[modules.shop.access]]\ncallers = ['ann']";
    let (_bus, node) = mesh(&[FILE, &module("shop", &OLD, keys)].concat()).await;
    node.serve.await_log("is ready: ").await;

    let parent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    let headers = [("Mesh-Caller", "ann"), ("traceparent", &parent)];
    request_as(&node, "gateway", "tool.shop.sleep", &headers, json!({"ms": 20})).await.ok();
    call_as(&node, "bob", "shop.who", json!({})).await.failure("forbidden");
    request_as(&node, "bob", "tool.shop.who", &[("Mesh-Caller", "ann")], json!({})).await.failure("forbidden");
    request_as(&node, "ann", "mcp.shop.resources.read", &[], json!({"uri": "note://a"})).await.ok();
    node.request("mesh.node.alpha.tool.absent.who", &[], b"").await.failure("unknown_tool");
    call_as(&node, "ann", "shop.crash", json!({})).await.failure("exited");
    control(&node, "restart", json!({"module": "shop"})).await.ok();
    node.nats().publish("mesh.event.bank.paid", "{}".into()).await.unwrap();
    node.journal("shop").await_calls("echo", 1).await;
    node.stop().await;

    let mut records = records(&node, "audit.jsonl");
    let row = |record: &Value| {
        ["caller", "module", "method", "tool", "outcome"].map(|key| record[key].as_str().unwrap_or("-")).join(" ")
    };
    let expected = [
        "ann shop tools/call sleep ok",
        "bob shop tools/call who forbidden",
        "bob shop tools/call who forbidden",
        "ann shop resources/read note://a ok",
        "anonymous absent tools/call who unknown_tool",
        "ann shop tools/call crash exited",
        "operator shop ctl/restart - ok",
        "_node shop tools/call echo ok",
    ];
    assert_eq!(records.iter().map(row).collect::<Vec<_>>(), expected);

    let first = records[0].as_object_mut().unwrap();
    assert!(first.shift_remove("duration_ms").unwrap().as_f64().unwrap() >= 20.0);
    humantime::parse_rfc3339(first.shift_remove("time").unwrap().as_str().unwrap()).unwrap();
    let rest = json!({
        "format": 1, "node": "alpha", "caller": "ann", "via": "gateway", "module": "shop", "method": "tools/call",
        "tool": "sleep", "outcome": "ok", "version": "1", "trace_id": TRACE,
    });
    assert_eq!(records[0], rest);
    assert_eq!(std::fs::metadata(node.site.path("audit.jsonl")).unwrap().permissions().mode() & 0o777, 0o600);

    let audit = async |flags: &str| {
        let words = [vec!["audit", "--config", "mesh.toml", "--json"], flags.split(' ').collect()].concat();
        lines(&node.site.cli(&words).await).len()
    };
    assert_eq!(
        [audit("--failed").await, audit("--caller ann --failed").await, audit("--module absent").await],
        [4, 1, 1]
    );
    assert_eq!([audit("--since 1h").await, audit("--since 1ns").await], [8, 0]);
}

#[tokio::test]
async fn text_stays_text_and_secrets_are_masked() {
    let keys = "isolate = 'caller'\nenv.TOKEN = 'token-of-${caller}'\n[[modules.shop.access]]\ncallers = ['*']\ntools = ['e*']";
    let (_bus, node) = mesh(&[FILE, "audit.arguments = true\n", &module("shop", &[], keys)].concat()).await;
    node.serve.await_log("is ready: ").await;

    let body = "{\"note\":\"my token-of-\\u0061nn\",\n\"in\":[{\"apiKey\":7}],\"key\":\"\\u001b[2J\u{2028}\",\"n\":12345678901234567890123}";
    node.request("mesh.as.ann.tool.shop.echo", &[], body.as_bytes()).await.ok();
    node.request("mesh.as.ann.tool.shop.x%0A%1B[2J%22}%20ok", &[], br#"{"a":"token-of-ann"}"#)
        .await
        .failure("forbidden");
    node.request("mesh.as.ann.tool.shop.echo", &[], b"\xff\n{").await.failure("bad_request");
    call_as(&node, "ann", "shop.echo", json!({"text": "x".repeat(100_000)})).await.ok();

    let records = await_records(&node, "audit.jsonl", 4).await;
    let text = std::fs::read_to_string(node.site.path("audit.jsonl")).unwrap();
    assert!(text.bytes().all(|byte| byte == b'\n' || (b' '..=b'~').contains(&byte)) && !text.contains("token-of"));
    assert_says(&text, &[r#""note":"my ***""#, r#""apiKey":"***""#, "12345678901234567890123"]);
    assert_eq!(records[0]["arguments"]["key"], "\u{1b}[2J\u{2028}");
    assert_eq!(records[1]["tool"], "x\n\u{1b}[2J\"} ok");
    assert_eq!(records[2]["arguments"], "(3 bytes that are no JSON)");
    assert_says(records[3]["arguments"].to_string(), &["left out"]);

    let shown = node.site.cli(&["audit", "--config", "mesh.toml"]).await.ok();
    assert!(shown.lines().count() == 4 && !shown.contains('\u{1b}'), "{shown}");
}

#[tokio::test]
async fn sighup_opens_the_file_again_even_with_a_broken_configuration_and_a_follower_goes_along() {
    let (bus, site) = (Bus::start().await, site());
    site.write("audit.jsonl", r#"{"format":1,"cut off"#);
    let node = site.on(&bus).serve(&[FILE, &module("shop", &[], "")].concat()).await;
    let follower = node.site.spawn(&["audit", "-f", "--file", "audit.jsonl"]);
    call_as(&node, "before", "shop.who", json!({})).await.ok();
    follower.await_stdout("before").await;
    follower.await_log("no audit record").await;

    std::fs::rename(node.site.path("audit.jsonl"), node.site.path("audit.jsonl.1")).unwrap();
    node.site.write("mesh.toml", "broken = ");
    node.process().signal(Signal::HUP);
    await_records(&node, "audit.jsonl", 1).await;
    call_as(&node, "after", "shop.who", json!({})).await.ok();

    let new = await_records(&node, "audit.jsonl", 2).await;
    assert_eq!((&new[0]["method"], &new[0]["outcome"]), (&json!("ctl/reload"), &json!("bad_request")));
    assert_eq!(new[1]["caller"], "after");
    follower.await_stdout("after").await;
}

#[tokio::test]
async fn a_record_that_cannot_be_stored_is_counted_and_logged_and_the_call_is_served() {
    let (bus, node) = mesh(&["audit.file = '/dev/full'\n", &module("shop", &[], "")].concat()).await;
    for _ in 0..3 {
        node.call("shop.who", json!({})).await.ok();
    }
    node.serve.await_log("No space left").await;
    let lost = async || control(&node, "status", json!({})).await.ok()["audit_records_lost"].as_u64().unwrap();
    eventually("they are counted", async || lost().await >= 3).await;
    assert_says(node.site.cli(&["status"]).await.ok(), &["could not store"]);

    let other = site().named("beta").on(&bus);
    let config = other.configure("audit.file = 'absent/audit.jsonl'");
    assert_says(other.cli(&["serve", "--config", &config]).await.failed(1), &["absent/audit.jsonl", "No such file"]);
    assert_says(other.cli(&["check", "--config", &config]).await.stdout, &["error: audit.file"]);
}

#[tokio::test]
async fn a_file_that_takes_nothing_delays_no_call() {
    let (bus, site) = (Bus::start().await, site());
    assert!(site.program("mkfifo").arg("audit.jsonl").status().unwrap().success());
    let _never_read = std::fs::File::options().read(true).write(true).open(site.path("audit.jsonl")).unwrap();
    let node = site.on(&bus).serve(&[FILE, &module("shop", &[], "")].concat()).await;

    // A pipe holds about 300 records.
    for _ in 0..1000 {
        node.call("shop.echo", json!({})).await.ok();
    }
    assert_eq!(status(&node).await["calls"], 1000);
    node.stop().await;
    assert_says(node.serve.log(), &["audit records in all were not stored"]);
}

#[tokio::test]
async fn a_stream_has_every_nodes_records_once_through_a_restart_of_the_bus() {
    let mut bus = BusOptions { jetstream: true, ..Default::default() }.start().await;
    let toml = ["audit = { stream = 'MESH_AUDIT', max_age = '1d' }\n", &module("shop", &[], "")].concat();
    let alpha = site().on(&bus).serve(&toml).await;
    let beta = site().named("beta").on(&bus).serve(&toml).await;
    request_as(&beta, "bob", "node.beta.tool.shop.who", &[], json!({})).await.ok();

    // This call ends while the bus is away.
    let open = alpha.site.path("open");
    let body = json!({"file": open, "stderr": "released"}).to_string();
    alpha.nats().publish("mesh.as.ann.node.alpha.tool.shop.hold", body.into()).await.unwrap();
    alpha.journal("shop").await_calls("hold", 1).await;
    bus.kill().await;
    alpha.site.write("open", "");
    alpha.serve.await_log("released").await;
    bus.resume().await;

    let follower = alpha.site.spawn(&["audit", "-f", "--config", "mesh.toml"]);
    follower.await_stdout("ann").await;
    follower.await_stdout("bob").await;
    alpha.stop().await;
    beta.stop().await;
    let stored = lines(&site().on(&bus).cli(&["audit", "--json", "--since", "1h"]).await);
    assert_eq!(stored.len(), 2, "{stored:?}");

    let info = bus.caller().await.request("$JS.API.STREAM.INFO.MESH_AUDIT", &[], b"").await.ok();
    assert_eq!(info["config"]["max_age"], 86_400_000_000_000u64);
}
