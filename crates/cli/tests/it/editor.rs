//! `mcp --start`: one node in the background for all clients of a file.

mod failures;
mod finding;
mod loops;
mod sharing;

use crate::gateway::{Session, assert_fails, initialize, said};
use crate::{BINARY, assert_says, site};
use mesh_testkit::{Process, Signal, Site, Value, eventually, json, puppet};
use std::fs;

/// A site whose background nodes are stopped when the test ends, since they are no descendants of it.
pub(crate) struct Desk(pub(crate) Site);

impl std::ops::Deref for Desk {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.0
    }
}

impl Drop for Desk {
    fn drop(&mut self) {
        for record in self.records() {
            let _ = self.command(&["stop", "--config", record["config"].as_str().unwrap()]).output();
        }
    }
}

impl Desk {
    /// With an `mcp.json` whose one server, `shop`, is the puppet.
    fn new() -> Self {
        let desk = Self(site());
        desk.servers("mcp.json", json!({"shop": entry(&[])}));
        desk
    }

    fn servers(&self, file: &str, servers: Value) {
        self.write(file, json!({"mcpServers": servers}).to_string());
    }

    async fn editor(&self, file: &str, flags: &[&str]) -> Session {
        Session::open(self, &[&["--config", file, "--start"], flags].concat()).await
    }

    /// The `run.json` of each background node, alive or dead.
    fn records(&self) -> Vec<Value> {
        let entries =
            |folder: std::path::PathBuf| fs::read_dir(folder).into_iter().flatten().map(|e| e.unwrap().path());
        let nodes = entries(self.folder().join("state/background")).flat_map(|folder| entries(folder.join("nodes")));
        nodes.filter_map(|node| serde_json::from_slice(&fs::read(node.join("run.json")).ok()?).ok()).collect()
    }

    /// The only living background node.
    pub(crate) fn node(&self) -> Process {
        let mut records = self.records();
        records.retain(|record| self.inhabitants().iter().any(|pid| record["pid"] == *pid));
        let [record] = &records[..] else { panic!("not one node: {records:?}") };
        self.inhabitant(&record["pid"])
    }

    pub(crate) async fn emptied(&self) {
        eventually("no process is left", async || self.inhabitants().is_empty()).await;
    }
}

fn entry(flags: &[&str]) -> Value {
    json!({"command": puppet(), "args": flags})
}

fn gateway_entry(file: &str) -> Value {
    json!({"command": BINARY, "args": ["mcp", "--config", file, "--start"]})
}

async fn bundle_pid(editor: &mut Session, module: &str) -> Value {
    said(&editor.call(&format!("{module}__who"), json!({})).await)["pid"].take()
}

async fn modules(editor: &mut Session) -> Vec<String> {
    let mut modules: Vec<_> = editor.names().await.iter().map(|name| name.split("__").next().unwrap().into()).collect();
    modules.dedup();
    modules
}

async fn await_modules(editor: &mut Session, expected: &[&str]) {
    eventually(&format!("the modules are {expected:?}"), async || modules(editor).await == expected).await;
}

/// The error that answers the handshake. It is on stderr too.
pub(crate) async fn refusal(site: &Site, file: &str, code: i32) -> String {
    let mut editor = Session::spawn(site, &["--config", file, "--start"]);
    let probed = editor.ask("server/discover", json!({})).await;
    let answer = editor.ask("initialize", initialize("2025-11-25")).await;
    assert_eq!(probed["error"], answer["error"]);

    let message = answer["error"]["message"].as_str().unwrap().to_owned();
    assert_says(editor.gateway.finish().await.failed(code), &message.lines().collect::<Vec<_>>());
    message
}
