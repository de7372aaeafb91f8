//! An operator's commands to one node, on `mesh.node.<node>.ctl.<verb>`.

use crate::client::encode;
use crate::directory::{Owner, RawEntry, with_values};
use crate::{Client, Error, StoredLetter, header};
use mesh_protocol::control::{ControlRequest, HEARTBEAT, LetterAction, LetterOutcome, ModuleVersions};
use mesh_protocol::recent::{RecentAnswer, RecentRequest};
use mesh_protocol::{ModuleEntry, is_name};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::time::Duration;

pub use mesh_protocol::control::{ChildStatus, LogLine, ModuleStatus, NodeStatus, OpenCall, Reloaded};

const QUICK: Duration = Duration::from_secs(5);
/// The node reads the files of an earlier version, to see whether that can still be run.
const READING: Duration = Duration::from_secs(30);
/// A swap may wait for a gate, a drain and a slow start.
const SLOW: Duration = Duration::from_secs(30 * 60);
const LONGEST_ID: usize = 2048;

/// One node, to an operator.
pub struct Node<'a> {
    client: &'a Client,
    name: &'a str,
}

impl Client {
    /// One node, to operate.
    pub fn node<'a>(&'a self, name: &'a str) -> Node<'a> {
        Node { client: self, name }
    }
}

impl Node<'_> {
    /// How it and its modules are doing.
    pub async fn status(&self) -> Result<NodeStatus, Error> {
        self.ask("status", ControlRequest::default(), QUICK).await
    }

    /// Its copy of a module, with the tools' schemas. Unlike [`Client::module`], this waits for no other node.
    pub async fn module(&self, module: &str) -> Result<ModuleEntry, Error> {
        self.raw_module(module).await.map(with_values)
    }

    /// The same, with its bundle's JSON as it was written.
    #[doc(hidden)]
    pub async fn raw_module(&self, module: &str) -> Result<RawEntry, Error> {
        Owner::Module(module).check_name()?;
        self.check_name()?;
        let subject = self.client.own_subjects().of_node(self.name).module_entry(module);
        let answer = self.client.ask(subject, bytes::Bytes::new(), QUICK).await?;
        answer.ok_or_else(|| Error::Missing(format!("no node named {} is on the bus", self.name)))
    }

    /// A module's unanswered calls, oldest first.
    pub async fn calls(&self, module: &str) -> Result<Vec<OpenCall>, Error> {
        self.ask("calls", about(module), QUICK).await
    }

    /// The finished calls that it still remembers.
    #[doc(hidden)]
    pub async fn recent_calls(&self, request: &RecentRequest) -> Result<RecentAnswer, Error> {
        self.ask("recent", request, QUICK).await
    }

    /// The kept lines of a module's log with a number above `after`.
    pub async fn logs(&self, module: &str, after: u64) -> Result<Vec<LogLine>, Error> {
        self.ask("logs", ControlRequest { after, ..about(module) }, QUICK).await
    }

    /// Swaps a module's children for new ones, and waits until they serve.
    pub async fn restart(&self, module: &str) -> Result<(), Error> {
        self.ask::<IgnoredAny>("restart", about(module), SLOW).await.map(drop)
    }

    /// The same, with the version on disk even if an operator has rolled it back.
    #[doc(hidden)]
    pub async fn retry_version(&self, module: &str) -> Result<(), Error> {
        self.ask::<IgnoredAny>("restart", ControlRequest { retry: true, ..about(module) }, SLOW).await.map(drop)
    }

    /// The versions that a module has served there, and those that were turned down.
    #[doc(hidden)]
    pub async fn versions(&self, module: &str) -> Result<ModuleVersions, Error> {
        self.ask("versions", about(module), READING).await
    }

    /// Returns a module to its previous version, and waits until that serves. `from` is the id of the one to leave.
    #[doc(hidden)]
    pub async fn roll_back(&self, module: &str, from: Option<String>) -> Result<ModuleVersions, Error> {
        self.ask("rollback", ControlRequest { id: from, ..about(module) }, SLOW).await
    }

    /// Has it read its configuration again, and waits until the difference is applied.
    pub async fn reload(&self) -> Result<Reloaded, Error> {
        self.ask("reload", ControlRequest::default(), SLOW).await
    }

    /// Has it retry or drop one dead letter. It waits for as long as the node reports that it is working.
    #[doc(hidden)]
    pub async fn settle_letter(&self, action: LetterAction, letter: &StoredLetter) -> Result<LetterOutcome, Error> {
        let verb = match action {
            LetterAction::Retry => "retry",
            LetterAction::Drop => "drop",
        };
        // Anybody with the right may publish an event, with an id that would not fit in a command.
        let id = Some(letter.event.id.clone()).filter(|id| id.len() <= LONGEST_ID);
        let body = ControlRequest { sequence: letter.sequence, id, ..about(&letter.record.module) };
        self.ask_with(verb, &[(header::ACCEPT_PROGRESS, "true")], body, 5 * HEARTBEAT).await
    }

    fn check_name(&self) -> Result<(), Error> {
        is_name(self.name)
            .then_some(())
            .ok_or_else(|| Error::Invalid(format!("{:?} cannot be a node's name", self.name)))
    }

    async fn ask<T: DeserializeOwned>(&self, verb: &str, body: impl Serialize, patience: Duration) -> Result<T, Error> {
        self.ask_with(verb, &[], body, patience).await
    }

    async fn ask_with<T: DeserializeOwned>(
        &self,
        verb: &str,
        headers: &[(&str, &str)],
        body: impl Serialize,
        patience: Duration,
    ) -> Result<T, Error> {
        self.check_name()?;
        let subject = self.client.subjects().control(self.name, verb);
        let answer = self.client.ask_with(subject, headers, encode(&body)?, patience).await?;
        answer.ok_or_else(|| Error::Missing(format!("no node named {} is on the bus", self.name)))
    }
}

fn about(module: &str) -> ControlRequest {
    ControlRequest { module: module.to_owned(), ..ControlRequest::default() }
}
