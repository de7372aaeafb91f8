//! An operator's commands to one node, on `mesh.node.<node>.ctl.<verb>`.

use crate::{Client, Error, State, is_name};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use std::{collections::BTreeMap, time::Duration};

const QUICK: Duration = Duration::from_secs(5);
/// A swap may wait for a gate, a drain and a slow start.
const SLOW: Duration = Duration::from_secs(30 * 60);

/// The answer to `status`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// The node's name.
    pub node: String,
    /// Its version of mesh-tools.
    pub version: String,
    /// Its process.
    pub pid: u32,
    /// How long it has run.
    pub uptime_ms: u64,
    /// Why it should not be sent calls, if so.
    pub unready: Option<String>,
    /// By name.
    pub modules: Vec<ModuleStatus>,
}

/// How one module is doing.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModuleStatus {
    /// The module's name.
    pub name: String,
    /// How it stands.
    pub state: State,
    /// The bundle's `serverInfo` version.
    pub version: Option<String>,
    /// The bundle's own processes.
    pub pids: Vec<u32>,
    /// How long its newest child has served.
    pub uptime_ms: Option<u64>,
    /// The resident bytes of its process trees.
    pub memory: u64,
    /// How many children it has launched.
    pub launches: u64,
    /// Calls answered.
    pub calls: u64,
    /// Those among them that failed.
    pub errors: u64,
    /// The time from arrival to answer of all those calls.
    pub call_time_us: u64,
    /// Calls at a child now.
    pub in_flight: u64,
    /// Calls waiting now.
    pub queued: u64,
    /// Why a child last ended or failed to start.
    pub last_cause: Option<String>,
}

/// One row of the answer to `calls`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenCall {
    /// The tool's name.
    pub tool: String,
    /// How long ago it arrived.
    pub age_ms: u64,
    /// Whether it still waits for a child.
    pub queued: bool,
}

/// One row of the answer to `logs`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogLine {
    /// Counts up from 1; a gap means that the ring dropped lines.
    pub number: u64,
    /// In RFC 3339.
    pub time: String,
    /// The line.
    pub text: String,
}

/// The answer to `reload`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reloaded {
    /// Modules that were started.
    pub added: Vec<String>,
    /// Modules that were swapped.
    pub changed: Vec<String>,
    /// Modules that are draining.
    pub removed: Vec<String>,
    /// Those added or changed that could not start, and why.
    pub failed: BTreeMap<String, String>,
    /// Keys that changed and take effect only at a restart.
    pub needs_restart: Vec<String>,
}

/// One node, to an operator.
pub struct Node<'a> {
    pub(crate) client: &'a Client,
    pub(crate) name: &'a str,
}

impl Node<'_> {
    /// How it and its modules are doing.
    pub async fn status(&self) -> Result<NodeStatus, Error> {
        self.ask("status", json!({}), QUICK).await
    }

    /// Its copy of a module, with the tools' schemas. Unlike [`Client::module`], this waits for no other node.
    pub async fn module(&self, module: &str) -> Result<crate::ModuleEntry, Error> {
        crate::client::check_name(false, module)?;
        self.check_name()?;
        let subject = self.client.subjects().of_node(self.name).module_entry(module);
        let answer = self.client.ask(subject, bytes::Bytes::new(), QUICK).await?;
        answer.ok_or_else(|| Error::Missing(format!("no node named {} is on the bus", self.name)))
    }

    /// A module's unanswered calls, oldest first.
    pub async fn calls(&self, module: &str) -> Result<Vec<OpenCall>, Error> {
        self.ask("calls", json!({ "module": module }), QUICK).await
    }

    /// The kept lines of a module's log with a number above `after`.
    pub async fn logs(&self, module: &str, after: u64) -> Result<Vec<LogLine>, Error> {
        self.ask("logs", json!({ "module": module, "after": after }), QUICK).await
    }

    /// Swaps a module's children for new ones, and waits until they serve.
    pub async fn restart(&self, module: &str) -> Result<(), Error> {
        self.ask::<serde::de::IgnoredAny>("restart", json!({ "module": module }), SLOW).await.map(drop)
    }

    /// Has it read its configuration again, and waits until the difference is applied.
    pub async fn reload(&self) -> Result<Reloaded, Error> {
        self.ask("reload", json!({}), SLOW).await
    }

    fn check_name(&self) -> Result<(), Error> {
        is_name(self.name)
            .then_some(())
            .ok_or_else(|| Error::Invalid(format!("{:?} cannot be a node's name", self.name)))
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        verb: &str,
        body: serde_json::Value,
        patience: Duration,
    ) -> Result<T, Error> {
        self.check_name()?;
        let subject = self.client.subjects().control(self.name, verb);
        let answer = self.client.ask(subject, body.to_string().into(), patience).await?;
        answer.ok_or_else(|| Error::Missing(format!("no node named {} is on the bus", self.name)))
    }
}
