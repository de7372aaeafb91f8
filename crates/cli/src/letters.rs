//! Finds a node that will retry or drop a dead letter.

use crate::mesh::Settings;
use futures_util::future::join_all;
use mesh_client::{Client, Error, ErrorKind, State, StoredLetter};
use mesh_protocol::LETTERS_FEATURE;
use mesh_protocol::control::{LetterAction, LetterOutcome, ModuleStatus, NodeStatus};
use std::cell::OnceCell;
use std::time::Duration;
use tokio::time::{Instant, sleep};

/// Between attempts at a node that is busy. It doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long one letter waits for a node that is busy.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);

/// The nodes as they were when the command began.
pub(crate) struct Fleet<'a> {
    client: &'a Client,
    nodes: Vec<Node>,
    /// Whether `--node` has left the others out.
    is_narrowed: bool,
}

struct Node {
    status: NodeStatus,
    /// Why it is sent no more letters.
    unusable: OnceCell<String>,
}

impl Node {
    fn new(status: NodeStatus) -> Self {
        let unusable = OnceCell::new();
        if !status.features.iter().any(|feature| feature == LETTERS_FEATURE) {
            unusable.get_or_init(|| "its release cannot retry or drop dead letters; upgrade it".to_owned());
        }
        Self { status, unusable }
    }

    fn module(&self, name: &str) -> Option<&ModuleStatus> {
        self.status.modules.iter().find(|module| module.name == name)
    }

    fn is_working(&self, module: &str) -> bool {
        self.module(module).is_some_and(|module| matches!(module.state, State::Ready | State::Idle))
    }
}

impl<'a> Fleet<'a> {
    /// It goes by each node's status, since access rules can keep a module out of the catalogue.
    pub(crate) async fn survey(client: &'a Client, settings: &Settings) -> anyhow::Result<Self> {
        let names = settings.nodes(client, None).await?;
        let statuses = join_all(names.iter().map(async |name| client.node(name).status().await)).await;

        let mut nodes = Vec::new();
        for (name, status) in names.iter().zip(statuses) {
            match status {
                Ok(status) => nodes.push(Node::new(status)),
                Err(error @ Error::Bus(_)) => return Err(error.into()),
                Err(error) if names.len() == 1 => return Err(error.into()),
                Err(error) => tracing::warn!(target: "mesh", "the node {name} is left out: {error}"),
            }
        }
        Ok(Self { client, nodes, is_narrowed: settings.node.is_some() })
    }

    /// Tries node after node, until one has acted or may have.
    pub(crate) async fn settle(&self, action: LetterAction, letter: &StoredLetter) -> LetterOutcome {
        let module = &letter.record.module;
        let mut refusals = Vec::new();

        for node in self.candidates(action, module) {
            let name = &node.status.node;
            if let Some(why) = node.unusable.get() {
                refusals.push(format!("{name}: {why}"));
                continue;
            }

            let error = match self.ask(name, action, letter).await {
                Ok(outcome) => return outcome,
                Err(error) => error,
            };
            refusals.push(format!("{name}: {error}"));
            match &error {
                // It may be working on this very letter, which another node would then retry a second time.
                Error::Failed(failure) if failure.kind == ErrorKind::Busy => break,
                Error::Failed(failure) if failure.kind != ErrorKind::Forbidden => {}
                Error::Failed(_) | Error::Missing(_) | Error::Bus(_) => _ = node.unusable.set(error.to_string()),
                _ => {
                    let _ = node.unusable.set("it has stopped answering".to_owned());
                    return LetterOutcome::Unknown { error: format!("{name}: {error}") };
                }
            }
        }

        if refusals.is_empty() && self.is_narrowed {
            refusals.push(format!("the node of --node does not serve the module {module}"));
        } else if refusals.is_empty() {
            refusals.push(format!("no node serves the module {module}"));
        }
        LetterOutcome::Stays { error: refusals.join("; ") }
    }

    /// In the same order for every command, so that two about one letter meet at one node, which takes them in turn.
    fn candidates(&self, action: LetterAction, module: &str) -> Vec<&Node> {
        let can_act = |node: &&Node| action == LetterAction::Drop || node.module(module).is_some();
        let mut nodes: Vec<_> = self.nodes.iter().filter(can_act).collect();
        nodes.sort_by_key(|node| (!node.is_working(module), node.module(module).is_none()));
        nodes
    }

    /// Waits for a node that is busy.
    async fn ask(&self, node: &str, action: LetterAction, letter: &StoredLetter) -> Result<LetterOutcome, Error> {
        let began = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let answer = self.client.node(node).settle_letter(action, letter).await;
            let is_busy = matches!(&answer, Err(Error::Failed(failure)) if failure.kind == ErrorKind::Busy);
            if !is_busy || began.elapsed() > BUSY_PATIENCE {
                return answer;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

/// What has become of a letter, for a person.
pub(crate) fn describe(outcome: &LetterOutcome) -> String {
    match outcome {
        LetterOutcome::Handled => "handled".to_owned(),
        LetterOutcome::Dropped => "dropped".to_owned(),
        LetterOutcome::Failed { error } => format!("failed again: {error}"),
        LetterOutcome::Stays { error } => format!("stays: {error}"),
        LetterOutcome::Gone => "gone: it has expired, or another command has retried or dropped it".to_owned(),
        LetterOutcome::Unknown { error } => format!("unknown, so list the letters again: {error}"),
        _ => format!("{outcome:?}"),
    }
}
