//! One child as the dispatcher sees it: its tools, its calls, and whether it can take another.

use super::addresses::{Abandoned, Addresses};
use super::liveness::{Doubt, Liveness, StuckCall};
use super::queue::FairQueue;
use super::request::Request;
use crate::audited::ChildFacts;
use crate::call::{Failure, FailureKind};
use crate::capabilities;
use crate::lifecycle::Generation;
use crate::secrets::Secrets;
use mesh_config::ModuleConfig;
use mesh_mcp::json::{self, Object};
use mesh_mcp::{Connection, Listing, RpcError, Shape};
use mesh_protocol::LogLevel;
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;

/// A child with this much unwritten takes no further call, so that calls wait where they can still expire unsent.
const WRITE_AHEAD: usize = 64 * 1024;
const MOST_REQUESTS_ABOUT_TASKS: usize = 4096;
/// As much of an unknown name as is quoted.
const LONGEST_SHOWN_NAME: usize = 128;
/// Finding the nearest name reads every tool's, so past this rate a caller is only told where to look.
const HINTS_PER_SECOND: u32 = 20;

pub(crate) type ChildConnection = Connection<Waiter>;

/// Who waits for a child's response.
#[allow(clippy::large_enum_variant, reason = "nearly all are calls, which a box would cost an allocation each")]
pub(crate) enum Waiter {
    Call(Request),
    /// The node itself, for the handshake, a tool list, a ping or a health call.
    Node(oneshot::Sender<Result<String, RpcError>>),
}

impl Waiter {
    fn request(&self) -> Option<&Request> {
        match self {
            Self::Call(request) => Some(request),
            Self::Node(_) => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Starting,
    Serving,
    Draining,
    Drained,
}

/// How many of a connection's pending requests are callers'.
#[derive(Default)]
pub(super) struct OpenCalls {
    /// Those that take one of the places of `max_in_flight`.
    working: usize,
    /// Requests about tasks take none: one that waits for a result would keep out the one that cancels the task.
    about_tasks: usize,
}

impl OpenCalls {
    pub(super) fn add(&mut self, request: &Request) {
        if request.task.is_some() { self.about_tasks += 1 } else { self.working += 1 }
    }
}

/// What writing a call needs to know of its tool.
struct ListedTool {
    quoted_name: String,
    has_output_schema: bool,
}

pub(super) struct ChildCalls {
    pub(super) id: Generation,
    pub(super) connection: ChildConnection,
    pub(super) secrets: Arc<Secrets>,
    pub(super) facts: Arc<ChildFacts>,
    pub(super) phase: Phase,
    /// Its transport has ended.
    pub(super) is_broken: bool,
    /// It gets calls only while no healthy child serves.
    pub(super) is_unhealthy: bool,
    /// Its version is being rolled back, so calls wait for another child.
    pub(super) is_suspended: bool,
    /// It said that its tools have changed, and they have not been listed since.
    pub(super) tools_are_stale: bool,
    pub(super) listing: Arc<Listing>,
    tools: FxHashMap<Box<str>, ListedTool>,
    /// The members of `_meta` that its revision of MCP wants with each call.
    meta: String,
    calls: OpenCalls,
    /// Calls that wait for a place at this child and no other.
    pub(super) pinned: FairQueue,
    /// Requests about its tasks. They need no place, so they must not wait behind a call that does.
    pub(super) about_tasks: FairQueue,
    pub(super) abandoned: Abandoned,
    /// Over HTTP: the request on whose stream its latest message came.
    pub(super) related: Option<u64>,
    pub(super) liveness: Liveness,
    declares_logging: bool,
    pub(super) was_asked_for_debug: bool,
    pub(super) declares_subscriptions: bool,
    /// The resources that it reports changes of, each with the id of the request that asked for that.
    subscribed: HashMap<String, u64>,
    /// When the current second of hints began, and how many it has had.
    hints: Option<(Instant, u32)>,
}

impl ChildCalls {
    pub(super) fn new(id: Generation, secrets: Arc<Secrets>) -> Self {
        Self {
            id,
            connection: Connection::default(),
            facts: Arc::new(ChildFacts { version: None, secrets: secrets.clone() }),
            secrets,
            phase: Phase::Starting,
            is_broken: false,
            is_unhealthy: false,
            is_suspended: false,
            tools_are_stale: false,
            listing: Arc::default(),
            tools: FxHashMap::default(),
            meta: String::new(),
            calls: OpenCalls::default(),
            pinned: FairQueue::default(),
            about_tasks: FairQueue::default(),
            abandoned: Abandoned::default(),
            related: None,
            liveness: Liveness::default(),
            declares_logging: false,
            was_asked_for_debug: false,
            declares_subscriptions: false,
            subscribed: HashMap::new(),
            hints: None,
        }
    }

    pub(super) fn set_tools(&mut self, listing: &Arc<Listing>, meta: &str) {
        self.listing = listing.clone();
        self.facts = Arc::new(ChildFacts { version: listing.version.clone(), secrets: self.secrets.clone() });

        self.tools.clear();
        for tool in &listing.tools {
            let listed = ListedTool { quoted_name: json::quote(&tool.name), has_output_schema: tool.output.is_some() };
            self.tools.insert(tool.name.as_str().into(), listed);
        }
        meta.clone_into(&mut self.meta);
        self.declares_logging = listing.capability("logging").is_some();
        self.declares_subscriptions = json::member(listing.capability("resources"), "subscribe") == Some("true");
    }

    pub(super) fn is_stateless(&self) -> bool {
        !self.meta.is_empty()
    }

    /// Whether it is for a tool that the child does not list.
    pub(super) fn lacks_tool(&self, request: &Request) -> bool {
        request.method.is_none() && !self.tools.contains_key(&request.tool)
    }

    pub(super) fn unknown_tool(&mut self, module: &str, request: &Request) -> Failure {
        let tool = &request.tool[..request.tool.floor_char_boundary(LONGEST_SHOWN_NAME)];

        self.hints.take_if(|(began, _)| request.clock.arrived >= *began + Duration::from_secs(1));
        let (_, count) = self.hints.get_or_insert((request.clock.arrived, 0));
        *count = count.saturating_add(1);

        let hint = if *count > HINTS_PER_SECOND {
            format!("`mesh-tools ls {module}` shows its tools")
        } else {
            let visible = self.listing.tools.iter().filter(|tool| request.caller.may_see(tool));
            match mesh_protocol::nearest(tool, visible.map(|tool| tool.name.as_str())) {
                Some(nearest) => format!("the nearest is {nearest:?}"),
                None => "it lists no tools".to_owned(),
            }
        };
        FailureKind::UnknownTool.with(format!("{module} has no tool {tool:?}; {hint}"))
    }

    pub(super) fn is_serving(&self) -> bool {
        self.phase == Phase::Serving && !self.is_broken
    }

    /// A draining child still answers for its tasks.
    pub(super) fn takes_pinned(&self) -> bool {
        matches!(self.phase, Phase::Serving | Phase::Draining) && !self.is_broken
    }

    pub(super) fn has_room(&self, max_in_flight: usize) -> bool {
        self.is_serving() && !self.is_suspended && self.calls.working < max_in_flight && self.is_reading()
    }

    fn is_reading(&self) -> bool {
        self.liveness.doubt() != Doubt::Silent && self.connection.unwritten() < WRITE_AHEAD
    }

    /// How many calls wait for this child and no other.
    pub(super) fn queued(&self) -> usize {
        self.pinned.len() + self.about_tasks.len()
    }

    pub(super) fn next_pinned(&mut self, max_in_flight: usize) -> Option<Request> {
        if self.queued() == 0 || !self.takes_pinned() || !self.is_reading() {
            return None;
        }
        if self.calls.about_tasks < MOST_REQUESTS_ABOUT_TASKS
            && let Some(request) = self.about_tasks.pop_front()
        {
            return Some(request);
        }
        if self.calls.working < max_in_flight { self.pinned.pop_front() } else { None }
    }

    /// The child with the lowest load gets the next call. One that is unhealthy or may be wedged goes last, however few
    /// calls it has. Among equally busy ones, the one that has been asked least goes first.
    pub(super) fn load(&self) -> (bool, Doubt, usize, u64) {
        (self.is_unhealthy, self.liveness.doubt(), self.calls.working, self.connection.next_id())
    }

    pub(super) fn calls(&self) -> usize {
        self.calls.working + self.calls.about_tasks
    }

    pub(super) fn places_taken(&self) -> usize {
        self.calls.working
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = &Request> {
        self.connection.waiters().filter_map(Waiter::request)
    }

    /// Queues a request. If it is for a tool, the child must list that.
    pub(super) fn send(&mut self, mut request: Request, config: &ModuleConfig, fencing_token: Option<u64>) {
        if request.log_level == Some(LogLevel::Debug) {
            self.ask_for_debug();
        }

        request.number = self.connection.next_id();
        if let Some(audited) = &mut request.recording.audited {
            audited.child = Some(self.facts.clone());
        }

        let mut meta = self.meta_for(&request, config);
        if request.origin.is_named() {
            meta = meta.string("mesh/caller", request.origin.name());
        }
        if request.needs_progress() {
            meta = meta.number("progressToken", request.number);
        }
        if let Some(token) = fencing_token {
            meta = meta.number("mesh/fencing-token", token);
        }

        self.calls.add(&request);
        let members = request.params.members.clone();
        if let Some(method) = request.method {
            let params = if meta.members().is_empty() { members } else { members.object("_meta", meta) };
            return self.connection.forward(method.name(), &params.finish(), Waiter::Call(request));
        }

        let tool = &self.tools[&request.tool];
        if request.shape != Shape::Whole {
            request.shape = if tool.has_output_schema { Shape::Structured } else { Shape::Text };
        }
        // A stateless child may answer `input_required`, and then wants the arguments again.
        let arguments =
            if self.is_stateless() { request.arguments.clone() } else { std::mem::take(&mut request.arguments) };
        self.connection.call(&tool.quoted_name, arguments, &members, &meta, Waiter::Call(request));
    }

    fn meta_for(&self, request: &Request, config: &ModuleConfig) -> Object {
        let callers = request.params.meta.clone();
        let wants_debug = request.log_level == Some(LogLevel::Debug);
        if !self.is_stateless() || (request.params.capabilities.is_none() && !wants_debug) {
            return callers.extend(&self.meta);
        }

        let capabilities = capabilities::of_client(config, request.params.capabilities.as_deref());
        callers.extend(mesh_mcp::stateless_meta(&capabilities, if wants_debug { "debug" } else { "info" }).members())
    }

    /// Under the older revisions a child has one level for all its callers, so it stays at `debug` from then on.
    fn ask_for_debug(&mut self) {
        if !std::mem::replace(&mut self.was_asked_for_debug, true) && self.declares_logging && !self.is_stateless() {
            self.connection.request("logging/setLevel", r#"{"level":"debug"}"#, None);
        }
    }

    pub(super) fn is_subscribed(&self, uri: &str) -> bool {
        self.subscribed.contains_key(uri)
    }

    /// It has accepted a caller's own `resources/subscribe`.
    pub(super) fn note_subscribed(&mut self, uri: String) {
        self.subscribed.entry(uri).or_default();
    }

    pub(super) fn subscribe(&mut self, uri: &str) {
        if self.is_subscribed(uri) {
            return;
        }
        self.subscribed.insert(uri.to_owned(), self.connection.next_id());

        if self.is_stateless() {
            let filter = Object::new().json("resourceSubscriptions", &json::array([json::quote(uri)]));
            let params =
                Object::new().object("notifications", filter).object("_meta", Object::new().extend(&self.meta));
            self.connection.request("subscriptions/listen", &params.finish(), None);
        } else {
            self.connection.request("resources/subscribe", &Object::new().string("uri", uri).finish(), None);
        }
    }

    pub(super) fn unsubscribe(&mut self, uri: &str) {
        let Some(request_id) = self.subscribed.remove(uri) else { return };
        if self.is_stateless() {
            self.connection.notify("notifications/cancelled", &Object::new().number("requestId", request_id).finish());
        } else {
            self.connection.request("resources/unsubscribe", &Object::new().string("uri", uri).finish(), None);
        }
    }

    /// Takes back every call that `which` picks, and tells the child so. For `remembered` after a call's deadline, the
    /// child's questions and log messages may still be that call's.
    pub(super) fn cancel(
        &mut self,
        reason: &str,
        remembered: Duration,
        which: impl Fn(&Request) -> bool,
    ) -> Vec<Request> {
        let mut cancelled = Vec::new();
        let mut ended = OpenCalls::default();
        for waiter in self.connection.cancel(reason, |waiter| waiter.request().is_some_and(&which)) {
            if let Waiter::Call(request) = waiter {
                self.liveness.note_withdrawn(StuckCall {
                    tool: request.tool.clone(),
                    arrived: request.clock.arrived,
                    number: request.number,
                    deadline: request.clock.module_deadline(),
                });
                let until = request.clock.module_deadline() + remembered;
                self.abandoned.add(request.number, Addresses::of(&request), until);
                ended.add(&request);
                cancelled.push(request);
            }
        }
        self.note_ended(&ended);
        cancelled
    }

    pub(super) fn note_ended(&mut self, ended: &OpenCalls) {
        self.calls.working -= ended.working;
        self.calls.about_tasks -= ended.about_tasks;
    }
}
