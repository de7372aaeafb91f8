//! Calls through `mesh-tools mcp` on stdio, line by line.

use crate::{assert_says, mesh, shop, site};
use mesh_testkit::{Running, Signal, Site, Value, eventually, json, module};
use std::{io::Write, process::ChildStdin};

/// A gateway, and its client.
pub(crate) struct Session {
    pub(crate) gateway: Running,
    stdin: ChildStdin,
    last_id: u64,
    is_stateless: bool,
}

pub(crate) fn initialize(revision: &str) -> Value {
    json!({"protocolVersion": revision, "capabilities": {"elicitation": {}}, "clientInfo": {"name": "test", "version": "1"}})
}

impl Session {
    pub(crate) fn spawn(site: &Site, flags: &[&str]) -> Self {
        let gateway = site.spawn(&[&["mcp"], flags].concat());
        Self { stdin: gateway.stdin(), gateway, last_id: 0, is_stateless: false }
    }

    pub(crate) async fn open(site: &Site, flags: &[&str]) -> Self {
        let mut session = Self::spawn(site, flags);
        session.ask("initialize", initialize("2025-11-25")).await;
        session.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        session
    }

    /// Closes the gateway's stdin, as an editor does, and waits for its end.
    pub(crate) async fn close(self) -> mesh_testkit::Finished {
        drop(self.stdin);
        self.gateway.finish().await
    }

    /// A client of 2026-07-28.
    pub(crate) fn stateless(site: &Site, flags: &[&str]) -> Self {
        Self { is_stateless: true, ..Self::spawn(site, flags) }
    }

    pub(crate) fn write(&mut self, message: impl std::fmt::Display) {
        self.stdin.write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    pub(crate) fn send(&mut self, method: &str, mut params: Value) -> u64 {
        if self.is_stateless {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({"elicitation": {}});
        }
        self.last_id += 1;
        self.write(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    fn heard(&self) -> Vec<Value> {
        let text = self.gateway.stdout();
        let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The first request or notification with this method.
    pub(crate) async fn hear(&self, method: &str) -> Value {
        serde_json::from_str(&self.gateway.await_stdout(&format!(r#""method":"{method}""#)).await).unwrap()
    }

    /// The answer to a request, as it was written.
    pub(crate) async fn line(&self, id: u64) -> String {
        let starts = ["result", "error"].map(|member| format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}""#));
        let find = || {
            let text = self.gateway.stdout();
            let is_it = |line: &&str| starts.iter().any(|start| line.trim_start_matches('[').starts_with(start));
            text.split_inclusive('\n').filter(|line| line.ends_with('\n')).find(is_it).map(str::to_owned)
        };
        eventually(&format!("the request {id} is answered"), async || find().is_some()).await;
        find().unwrap()
    }

    pub(crate) async fn answer(&self, id: u64) -> Value {
        serde_json::from_str(&self.line(id).await).unwrap()
    }

    pub(crate) async fn result(&mut self, method: &str, params: Value) -> Value {
        let mut answer = self.ask(method, params).await;
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    }

    pub(crate) async fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.answer(id).await
    }

    pub(crate) async fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments})).await["result"].take()
    }

    pub(crate) async fn tools(&mut self) -> Vec<Value> {
        self.ask("tools/list", json!({})).await["result"]["tools"].as_array().unwrap().clone()
    }

    pub(crate) async fn names(&mut self) -> Vec<String> {
        self.tools().await.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn changes(&self) -> usize {
        self.heard().iter().filter(|message| message["method"] == "notifications/tools/list_changed").count()
    }

    /// Lists again at each notification, as a client does, until the names are these.
    pub(crate) async fn follow(&mut self, mut seen: usize, names: &[&str]) {
        loop {
            eventually(&format!("the list is said to be {names:?}"), async || self.changes() > seen).await;
            seen = self.changes();
            if self.names().await == names {
                return;
            }
        }
    }
}

/// The JSON in a result's first part.
pub(crate) fn said(result: &Value) -> Value {
    serde_json::from_str(result["content"][0]["text"].as_str().unwrap()).unwrap_or_else(|_| panic!("{result}"))
}

#[track_caller]
pub(crate) fn assert_fails(result: &Value, parts: &[&str]) {
    assert_eq!(result["isError"], true, "{result}");
    assert_says(result["content"][0]["text"].as_str().unwrap(), parts);
}

#[tokio::test]
async fn results_come_back_whole() {
    let (_bus, node) = shop(&[], "").await;
    let mut session = Session::open(&node.site, &[]).await;
    let result = json!({
        "content": [
            {"type": "text", "text": "größe\n", "annotations": {"audience": ["user"]}},
            {"type": "image", "data": "AAAA", "mimeType": "image/png"},
            {"type": "resource_link", "uri": "file:///a", "name": "a"},
            {"type": "resource", "resource": {"uri": "file:///b", "blob": "AAAA"}},
        ],
        "structuredContent": {"big": u64::MAX, "fine": 0.1234567890123457, "tiny": 2.2250738585072014e-308},
        "isError": true,
        "_meta": {"shop/till": 7},
    });
    assert_eq!(session.call("shop__raw", json!({"result": result})).await, result);

    let ordered = session.call("shop__echo", json!({"z": 1, "a": 2})).await;
    assert_eq!(ordered["content"][0]["text"], r#"{"z":1,"a":2}"#);

    let large = session.call("shop__big", json!({"bytes": 3 << 20})).await;
    assert_eq!(large["content"][0]["text"].as_str().unwrap().len(), 3 << 20);

    let odd = json!({"type": "hologram", "depth": 3});
    assert_eq!(said(&session.call("shop__raw", json!({"result": {"content": [odd], "isError": false}})).await), odd);
}

#[tokio::test]
async fn a_failure_of_the_mesh_is_an_error_result_that_names_its_cause() {
    let (_bus, node) = shop(&[], "tools.hold.call_timeout = '200ms'").await;
    let mut session = Session::open(&node.site, &[]).await;
    assert_fails(&session.call("shop__hold", json!({})).await, &["shop", "200ms"]);
    assert_fails(&session.call("shop__raw", json!({"error": {"code": -1, "message": "no till"}})).await, &["no till"]);
    assert_fails(&session.call("shop__crash", json!({"stderr": "error: no luck"})).await, &["exited: ", "no luck"]);
    assert_fails(&session.call("shop__echo", json!({"text": "x".repeat(2 << 20)})).await, &["1048576"]);
    let question = json!({"result": {"resultType": "input_required", "inputRequests": {}}});
    assert_fails(&session.call("shop__raw", question).await, &["input_required"]);

    let unknown = session.ask("tools/call", json!({"name": "shop__ecko"})).await;
    assert_eq!(unknown["error"]["code"], -32602);
    assert_says(unknown.to_string(), &["shop__ecko", "the nearest is shop__echo"]);
    assert_eq!(said(&session.call("shop__echo", json!({"n": 1})).await), json!({"n": 1}));
}

#[tokio::test]
async fn progress_arrives_in_order_before_the_result_and_the_trace_reaches_the_bundle() {
    let (_bus, node) = shop(&[], "").await;
    let mut session = Session::open(&node.site, &[]).await;
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let meta = json!({"progressToken": "mine", "traceparent": trace});
    let call = json!({"name": "shop__progress", "arguments": {"steps": 3, "ms": 0}, "_meta": meta});
    assert_eq!(said(&session.ask("tools/call", call).await["result"])["meta"]["traceparent"], trace);
    let heard = session.heard();
    for (step, report) in (1..=3).zip(&heard[1..4]) {
        let report = &report["params"];
        assert_eq!((&report["progressToken"], &report["message"]), (&json!("mine"), &json!(format!("step {step}"))));
        assert_eq!((report["progress"].as_f64(), report["total"].as_f64()), (Some(step.into()), Some(3.0)));
    }
}

#[tokio::test]
async fn a_tool_is_cancelled_when_its_client_says_so_or_leaves_or_the_gateway_stops() {
    let (_bus, node) = shop(&[], "call_timeout = '10m'").await;
    for (count, way) in (1..).zip(["notification", "end of stdin", "signal"]) {
        let mut session = Session::open(&node.site, &[]).await;
        let id = session.send("tools/call", json!({"name": "shop__hold"}));
        node.journal("shop").await_calls("hold", count).await;
        match way {
            "notification" => {
                session
                    .write(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}));
                node.journal("shop").await_received("notifications/cancelled", count).await;
                session.call("shop__who", json!({})).await;
                assert!(session.heard().iter().all(|message| message["id"] != id));
            }
            "signal" => {
                session.gateway.end(Signal::TERM).await.ok();
                assert_fails(&session.answer(id).await["result"], &["the gateway is stopping"]);
            }
            _ => {
                drop(session.stdin);
                session.gateway.finish().await.ok();
            }
        }
        node.journal("shop").await_received("notifications/cancelled", count).await;
    }
}

#[tokio::test]
async fn a_client_of_any_revision_calls_a_bundle_of_either_era() {
    let modules = module("old", &["--revision", "2024-11-05"], "") + &module("new", &["--revision", "2026-07-28"], "");
    let (_bus, node) = mesh(&modules).await;
    for revision in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"] {
        let (mut session, stateless) = (Session::spawn(&node.site, &[]), revision == "2026-07-28");
        let mut meta = json!({});
        if stateless {
            meta["io.modelcontextprotocol/protocolVersion"] = revision.into();
            meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
            meta["io.modelcontextprotocol/clientInfo"] = json!({"name": "test", "version": "1"});
        } else {
            assert_eq!(session.ask("initialize", initialize(revision)).await["result"]["protocolVersion"], revision);
            session.write(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        }
        for name in ["old__echo", "new__echo"] {
            let answer = session.ask("tools/call", json!({"name": name, "arguments": {"n": 1}, "_meta": meta})).await;
            assert_eq!(said(&answer["result"]), json!({"n": 1}));
            assert_eq!(answer["result"]["resultType"].as_str(), stateless.then_some("complete"));
        }
    }
}

#[tokio::test]
async fn the_gateway_follows_a_private_bus_to_its_new_address() {
    let (site, toml) = (site(), module("shop", &[], ""));
    assert_says(site.cli(&["mcp"]).await.failed(1), &["bus"]);
    let node = site.serve(&toml).await;
    let mut session = Session::open(&site, &[]).await;
    let first = said(&session.call("shop__who", json!({})).await);
    node.stop().await;
    session.gateway.await_log("may be out of date").await;
    let refused = session.ask("tools/call", json!({"name": "shop__who"})).await;
    assert_says(refused.to_string(), &["has lost the bus"]);

    let node = site.serve(&toml).await;
    assert_ne!(said(&session.call("shop__who", json!({})).await)["pid"], first["pid"]);
    assert_eq!(node.journal("shop").calls("who").len(), 2);
}
