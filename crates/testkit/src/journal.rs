//! What puppets received, as they wrote it down before acting on it.

use crate::{Value, eventually};
use std::{fs, path::PathBuf};

/// The file of a puppet's `--journal`.
pub struct Journal(pub PathBuf);

impl Journal {
    /// Entries `{what, pid, version, ms, message}` whose `what` is this: `start` (its message lists the pids of
    /// `--descend`), `received`, `garbage` (a line that is no JSON), `eof` or `term`.
    pub fn entries(&self, what: &str) -> Vec<Value> {
        let text = fs::read(&self.0).unwrap_or_default();
        let lines = text.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        // A puppet that is killed while it writes leaves a torn line.
        let entries = lines.filter_map(|line| serde_json::from_slice::<Value>(line).ok());
        entries.filter(|entry| entry["what"] == what).collect()
    }

    /// The messages with this method.
    pub fn received(&self, method: &str) -> Vec<Value> {
        let messages = self.entries("received").into_iter().map(|mut entry| entry["message"].take());
        messages.filter(|message| message["method"] == method).collect()
    }

    /// The arguments of each call of this tool.
    pub fn calls(&self, tool: &str) -> Vec<Value> {
        let calls = self.received("tools/call").into_iter().filter(|call| call["params"]["name"] == tool);
        calls.map(|mut call| call["params"]["arguments"].take()).collect()
    }

    /// Waits for at least `count` of [`entries`](Self::entries).
    pub async fn await_entries(&self, what: &str, count: usize) -> Vec<Value> {
        eventually(&format!("the journal has {count} of {what}"), async || self.entries(what).len() >= count).await;
        self.entries(what)
    }

    /// Waits for at least `count` of [`received`](Self::received).
    pub async fn await_received(&self, method: &str, count: usize) -> Vec<Value> {
        eventually(&format!("a puppet has {count} of {method}"), async || self.received(method).len() >= count).await;
        self.received(method)
    }

    /// Waits for at least `count` of [`calls`](Self::calls).
    pub async fn await_calls(&self, tool: &str, count: usize) {
        eventually(&format!("a puppet has {count} calls of {tool}"), async || self.calls(tool).len() >= count).await;
    }
}
