//! What happened in a run. Times are milliseconds of the wall clock; nodes and servers are numbered from 0.

use serde::Serialize;
use std::{collections::BTreeSet, sync::Arc, time::UNIX_EPOCH};

pub(crate) type Shared = Arc<parking_lot::Mutex<History>>;

pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// All that the checker is told.
#[derive(Clone, Default, Serialize)]
pub struct History {
    /// What callers sent and heard. A call's number is its place here.
    pub calls: Vec<Call>,
    /// What bundles wrote down before they acted.
    pub executions: Vec<Execution>,
    /// In the order in which they ended.
    pub faults: Vec<Fault>,
    /// The id of each event in the stream at the end.
    pub stored: Vec<String>,
    /// The ids of the events that reached the reacting tool.
    pub reacted: BTreeSet<String>,
    /// How many processes had to end with their bundle or their node.
    pub doomed: usize,
    /// Those that did not.
    pub left: Vec<u32>,
}

/// The ways in which calls are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Route {
    /// A module's shared subject.
    Tool,
    /// A seat that every node holds.
    Seat,
    /// The exclusive seat's subject.
    Exclusive,
    /// The exclusive seat's verb by its module's or a node's subject, which reach standbys too.
    Bypass,
    /// A shared tool that publishes an event.
    Publish,
}

impl Route {
    pub(crate) const ALL: [Self; 5] = [Self::Tool, Self::Seat, Self::Exclusive, Self::Bypass, Self::Publish];

    pub(crate) fn tool(self) -> &'static str {
        match self {
            Self::Tool => "sleep",
            Self::Seat => "mailer.send",
            Self::Exclusive | Self::Bypass => "scheduler.tick",
            Self::Publish => "publish",
        }
    }
}

/// One request.
#[derive(Clone, Debug, Serialize)]
pub struct Call {
    /// How it was sent.
    pub route: Route,
    /// The server that its caller is connected to.
    pub server: usize,
    /// Just before it left.
    pub sent: u64,
    /// The id of the event that it publishes.
    pub event: Option<String>,
    /// Everything that came back, however late.
    pub replies: Vec<Reply>,
}

impl Call {
    /// Its event's id, if the bundle was told that the event is stored.
    pub fn acknowledged(&self) -> Option<&String> {
        self.event.as_ref().filter(|_| self.replies.contains(&Reply::Published(true)))
    }

    /// Whether it did all that it asked for.
    pub fn succeeded(&self) -> bool {
        matches!(self.replies.first(), Some(Reply::Answer { .. } | Reply::Published(true)))
    }
}

/// One message to a call's reply subject.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Reply {
    /// The tool's answer.
    Answer {
        /// The number in the arguments that it was given.
        call: usize,
        /// The bundle that gave it.
        pid: u64,
    },
    /// Whether the node acknowledged the bundle's event.
    Published(bool),
    /// A failure of this kind.
    Failed(String),
    /// The server found no subscriber.
    NoResponders,
    /// None of these.
    Garbled(String),
}

/// A call that reached a bundle.
#[derive(Clone, Debug, Serialize)]
pub struct Execution {
    /// The call's number.
    pub call: usize,
    /// The tool that it named.
    pub tool: String,
    /// The bundle's node.
    pub node: usize,
    /// The bundle.
    pub pid: u64,
    /// When the bundle read it.
    pub at: u64,
    /// Its fencing token.
    pub token: Option<u64>,
}

/// What can be done to the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[allow(missing_docs, reason = "the names say it: to kill is SIGKILL, to freeze SIGSTOP, to restart SIGTERM")]
pub enum Kind {
    KillBundle,
    FreezeBundle,
    Swap,
    Reload,
    KillNode,
    FreezeNode,
    RestartNode,
    Cut,
    KillServer,
    FreezeServer,
}

impl Kind {
    pub(crate) const ALL: [Self; 10] = [
        Self::KillBundle,
        Self::FreezeBundle,
        Self::Swap,
        Self::Reload,
        Self::KillNode,
        Self::FreezeNode,
        Self::RestartNode,
        Self::Cut,
        Self::KillServer,
        Self::FreezeServer,
    ];
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Span {
    /// Its start.
    pub from: u64,
    /// Its end.
    pub to: u64,
}

/// A fault that took effect.
#[derive(Clone, Debug, Serialize)]
pub struct Fault {
    /// What was done.
    pub kind: Kind,
    /// To which server or node, or to a bundle of which node.
    pub target: usize,
    /// How long it lasted.
    pub span: Span,
    /// The nodes whose connection it broke.
    pub severed: Vec<usize>,
}
