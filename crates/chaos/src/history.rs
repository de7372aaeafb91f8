//! What happened in a run. Times are milliseconds of the wall clock; nodes, servers and gateways are numbered from 0.

use mesh_testkit::Value;
use serde::{Deserialize, Serialize};
use std::time::{Duration, UNIX_EPOCH};
use std::{collections::BTreeSet, sync::Arc};

/// Every module's.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// The module `vault` grants Ann everything, Bob amounts up to [`MOST_FOR_BOB`], and nobody else anything.
pub(crate) const CALLERS: [&str; 3] = ["ann", "bob", "eve"];
pub(crate) const MOST_FOR_BOB: u64 = 100;
pub(crate) const ANONYMOUS: &str = "anonymous";
/// How the label of a bad release begins.
pub(crate) const BAD: &str = "bad-";

pub(crate) type Shared = Arc<parking_lot::Mutex<History>>;

pub(crate) fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

/// All that the checker is told.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// What callers sent and heard. A call's number is its place here.
    pub calls: Vec<Call>,
    /// What bundles and the remote server wrote down before they acted.
    pub executions: Vec<Execution>,
    /// What callers were asked.
    pub questions: Vec<Question>,
    /// In the order in which they ended.
    pub faults: Vec<Fault>,
    /// Each run of each node.
    pub lives: Vec<Life>,
    /// Each time that the faults stopped.
    pub recoveries: Vec<Recovery>,
    /// How many swaps, reloads and releases had their version running within a few seconds.
    pub prompt_deploys: usize,
    /// How often a node has returned to an earlier version.
    pub rollbacks: usize,
    /// The id of each event in the stream at the end.
    pub stored: Vec<String>,
    /// The ids of the events that reached the reacting tool.
    pub reacted: BTreeSet<String>,
    /// How many processes had to end with their bundle or their node.
    pub doomed: usize,
    /// Those that did not.
    pub left: Vec<u32>,
}

/// What calls are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
    /// A module with access rules.
    Guarded,
    /// A tool that asks its caller a question, at a child that all callers share.
    Question,
    /// A module with a child for each session.
    Session,
    /// A question from such a child.
    SessionQuestion,
    /// A module that is a URL.
    Remote,
    /// A module that gets bad releases.
    Release,
}

impl Route {
    pub(crate) const ON_BUS: [Self; 9] = [
        Self::Tool,
        Self::Seat,
        Self::Exclusive,
        Self::Bypass,
        Self::Publish,
        Self::Guarded,
        Self::Question,
        Self::Remote,
        Self::Release,
    ];
    pub(crate) const BY_GATEWAY: [Self; 8] = [
        Self::Tool,
        Self::Exclusive,
        Self::Guarded,
        Self::Question,
        Self::Session,
        Self::SessionQuestion,
        Self::Remote,
        Self::Release,
    ];

    /// The module that serves it, and its tool as the bundle lists that.
    pub(crate) fn target(self) -> (&'static str, &'static str) {
        match self {
            Self::Tool => ("work", "sleep"),
            Self::Seat => ("work", "mailer.send"),
            Self::Exclusive | Self::Bypass => ("cron", "scheduler.tick"),
            Self::Publish => ("work", "publish"),
            Self::Guarded => ("vault", "sleep"),
            Self::Question => ("desk", "ask"),
            Self::Session => ("notes", "sleep"),
            Self::SessionQuestion => ("notes", "ask"),
            Self::Remote => ("far", "sleep"),
            Self::Release => ("shop", "sleep"),
        }
    }

    pub(crate) fn tool(self) -> &'static str {
        self.target().1
    }

    pub(crate) fn is_in_session(self) -> bool {
        matches!(self, Self::Session | Self::SessionQuestion)
    }
}

/// Where a caller meets the mesh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Entry {
    /// As a plain NATS client of this server.
    Server(usize),
    /// As an MCP client.
    Gateway {
        /// Which of the two.
        number: usize,
        /// Its MCP session. No other in the run has the same number.
        session: usize,
    },
}

/// One request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// What it is for.
    pub route: Route,
    /// How it was sent.
    pub entry: Entry,
    /// Under which name.
    pub caller: String,
    /// Its argument that the access rules look at.
    pub amount: u64,
    /// Just before it left.
    pub sent: u64,
    /// The id of the event that it publishes.
    pub event: Option<String>,
    /// Everything that came back, however late.
    pub replies: Vec<Reply>,
    /// When the first of that came, or a gateway's client gave up.
    pub ended: Option<u64>,
}

impl Call {
    /// Its event's id, if the bundle was told that the event is stored.
    pub fn acknowledged(&self) -> Option<&String> {
        self.event.as_ref().filter(|_| self.replies.contains(&Reply::Published(true)))
    }

    /// Whether it did all that it asked for.
    pub fn succeeded(&self) -> bool {
        matches!(self.replies.first(), Some(Reply::Answer { .. } | Reply::Published(true) | Reply::Asked(Some(_))))
    }

    /// Whether the access rules let it run, by the run's own reading of them.
    pub fn is_granted(&self) -> bool {
        self.route != Route::Guarded || self.caller == "ann" || (self.caller == "bob" && self.amount <= MOST_FOR_BOB)
    }

    pub(crate) fn is_by_gateway(&self) -> bool {
        matches!(self.entry, Entry::Gateway { .. })
    }
}

/// One answer to a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// What the bundle heard back from its question. `None` if that was refused or declined.
    Asked(Option<Question>),
    /// A failure of this kind.
    Failed(String),
    /// The server found no subscriber, or a gateway has said that nothing ran.
    NoResponders,
    /// A gateway has said that the bus brought no answer.
    Unanswered,
    /// None of these.
    Garbled(String),
}

/// A question, as a caller heard it. The caller's answer is this very record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// The call during which the bundle asked it.
    pub about: usize,
    /// Who heard it.
    pub caller: String,
    /// And where.
    pub entry: Entry,
}

/// A call that reached a bundle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Execution {
    /// The call's number.
    pub call: usize,
    /// The tool that it named.
    pub tool: String,
    /// Whose the bundle was told that it is.
    pub caller: String,
    /// The bundle's node.
    pub node: usize,
    /// The bundle.
    pub pid: u64,
    /// When the bundle began. A long run uses pids again.
    pub started: u64,
    /// When the bundle read it.
    pub at: u64,
    /// Its fencing token.
    pub token: Option<u64>,
}

impl Execution {
    /// From the `params` of a `tools/call`. `None` for a health call or a probe, which have no number.
    pub(crate) fn read(params: &Value, node: usize, pid: u64, started: u64, at: u64) -> Option<Self> {
        if params["name"] == "who" {
            return None;
        }
        Some(Self {
            call: params["arguments"]["call"].as_u64().map_or(usize::MAX, |call| call as usize),
            tool: params["name"].as_str().unwrap_or_default().to_owned(),
            caller: params["_meta"]["mesh/caller"].as_str().unwrap_or(ANONYMOUS).to_owned(),
            node,
            pid,
            started,
            at,
            token: params["_meta"]["mesh/fencing-token"].as_u64(),
        })
    }

    /// Tells its bundle's process from every other.
    pub(crate) fn child(&self) -> (usize, u64, u64) {
        (self.node, self.pid, self.started)
    }
}

/// One run of a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Life {
    /// Which node.
    pub node: usize,
    /// From its start to its end.
    pub span: Span,
    /// Whether it ended by SIGKILL.
    pub is_killed: bool,
    /// How many audit records it has said that it could not store.
    pub records_lost: usize,
    /// The number and the caller of each call in its audit log.
    pub audited: Vec<(usize, String)>,
}

/// How the fleet came back once the faults had stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recovery {
    /// How long it took until everything worked and went on working, or until the run gave up.
    pub millis: u64,
    /// What was the last to work again.
    pub last: String,
}

/// What can be done to the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it: to kill is SIGKILL, to freeze SIGSTOP, to restart SIGTERM")]
pub enum Kind {
    KillBundle,
    FreezeBundle,
    Swap,
    Reload,
    GoodRelease,
    BadRelease,
    KillNode,
    FreezeNode,
    RestartNode,
    /// Between a node and all servers.
    Cut,
    /// A node's state folder.
    FullDisk,
    KillServer,
    FreezeServer,
    /// Between one server and the others.
    Split,
    OneWaySplit,
    KillTwoServers,
    /// A server is killed, and comes back without its store.
    EmptyDisk,
    /// Those of all nodes and gateways.
    SlowLinks,
    KillGateway,
    RestartRemote,
}

impl Kind {
    pub(crate) const ALL: [Self; 20] = [
        Self::KillBundle,
        Self::FreezeBundle,
        Self::Swap,
        Self::Reload,
        Self::GoodRelease,
        Self::BadRelease,
        Self::KillNode,
        Self::FreezeNode,
        Self::RestartNode,
        Self::Cut,
        Self::FullDisk,
        Self::KillServer,
        Self::FreezeServer,
        Self::Split,
        Self::OneWaySplit,
        Self::KillTwoServers,
        Self::EmptyDisk,
        Self::SlowLinks,
        Self::KillGateway,
        Self::RestartRemote,
    ];
}

/// A stretch of time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Span {
    /// Its start.
    pub from: u64,
    /// Its end.
    pub to: u64,
}

/// A fault that took effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// What was done.
    pub kind: Kind,
    /// To which server, node or gateway, or to a bundle of which node.
    pub target: usize,
    /// How long it lasted.
    pub span: Span,
    /// The nodes whose way to the other servers it broke.
    pub severed: Vec<usize>,
    /// The servers that it killed, or parted from the others.
    pub servers: Vec<usize>,
}
