//! The conversation with one child: what it was asked, and what is on its way to it.

use crate::call::add_member;
use crate::{Caller, desk::Waiting, life::Generation};
use mesh_mcp::{Arguments, Listing, Outbox, RpcError, Server, Shape, json};
use rustc_hash::FxHashMap;
use std::{sync::Arc, task::Waker};
use tokio::sync::{Notify, oneshot};

/// A line with this much unwritten takes no further call, so calls wait where they can still expire unsent.
const WRITE_AHEAD: usize = 64 * 1024;
/// Past any of these, the child's stdout is not read until some of it has cleared: it slows itself alone.
const MOST_EVENTS: usize = 1024;
const MOST_EVENT_BYTES: usize = 8 * 1024 * 1024;
const MOST_UNREAD_ANSWERS: usize = 4 * 1024 * 1024;

/// What others ask of the task that owns a child.
#[derive(Default)]
pub(crate) struct Orders {
    pub(crate) stop: Notify,
    pub(crate) probe: Notify,
    pub(crate) list_again: Notify,
}

/// What writing a call needs to know of its tool.
pub(crate) struct Entry {
    quoted: String,
    structured: bool,
}

/// A call at the child.
pub(crate) struct Sent {
    pub(crate) call: Waiting,
    pub(crate) shape: Shape,
    /// Where in the child's input it begins.
    pub(crate) position: u64,
}

pub(crate) struct Line {
    pub(crate) child: Generation,
    pub(crate) orders: Arc<Orders>,
    pub(crate) outbox: Outbox,
    pub(crate) sent: FxHashMap<u64, Sent>,
    pub(crate) tools: FxHashMap<Box<str>, Entry>,
    /// Our own requests that wait for a reply.
    pub(crate) asked: Vec<(u64, oneshot::Sender<Result<String, RpcError>>)>,
    pub(crate) serving: bool,
    /// Its pipes failed; it takes no call while its end is awaited.
    pub(crate) broken: bool,
    /// The control task waits to hear that it has answered everything.
    pub(crate) draining: bool,
    /// It said that its tools changed, and they have not been listed since.
    pub(crate) stale: bool,
    /// How many reads of its stdout brought something.
    pub(crate) heard: u64,
    /// The value of `heard` when a call last ran out of the module's own time.
    pub(crate) timed_out_at: Option<u64>,
    /// The pump's, while it waits.
    pub(crate) waker: Option<Waker>,
    last_id: u64,
    /// The last call with large arguments, until the child has begun to get it.
    large: Option<u64>,
    meta: String,
    events: usize,
    event_bytes: usize,
    /// Where the last call ends in the child's input; what waits behind that is answers to its requests.
    end_of_calls: u64,
}

impl Line {
    pub(crate) fn new(child: Generation, orders: Arc<Orders>) -> Self {
        Self {
            child,
            orders,
            outbox: Outbox::default(),
            sent: FxHashMap::default(),
            tools: FxHashMap::default(),
            asked: Vec::new(),
            serving: false,
            broken: false,
            draining: false,
            stale: false,
            heard: 0,
            timed_out_at: None,
            waker: None,
            last_id: 0,
            large: None,
            meta: String::new(),
            events: 0,
            event_bytes: 0,
            end_of_calls: 0,
        }
    }

    pub(crate) fn learn(&mut self, server: &Server, listing: &Listing) {
        let entry =
            |tool: &mesh_mcp::Tool| Entry { quoted: json::quote(&tool.name), structured: tool.output.is_some() };
        self.tools = listing.tools.iter().map(|tool| (tool.name.as_str().into(), entry(tool))).collect();
        self.meta = server.meta().to_owned();
    }

    pub(crate) fn is_open(&self) -> bool {
        self.serving && !self.broken
    }

    pub(crate) fn can_take(&self, max_in_flight: usize) -> bool {
        self.is_open() && self.sent.len() < max_in_flight && self.outbox.waiting() < WRITE_AHEAD
    }

    /// A line that may be wedged goes last, however few calls it has left. Among equally busy lines, the one that
    /// has been asked least goes first.
    pub(crate) fn load(&self) -> (bool, usize, u64) {
        (self.timed_out_at == Some(self.heard), self.sent.len(), self.last_id)
    }

    /// Queues a call to one of `self.tools`.
    pub(crate) fn send(&mut self, call: Waiting, fencing_token: Option<u64>) {
        self.last_id += 1;
        let (id, entry, position) = (self.last_id, &self.tools[&call.tool], self.outbox.queued());
        let mut meta = call.meta.clone();
        add_member(&mut meta, &self.meta);
        if call.progress || call.extensible_to.is_some() {
            add_member(&mut meta, &format!(r#""progressToken":{id}"#));
        }
        if let Some(token) = fencing_token {
            add_member(&mut meta, &format!(r#""mesh/fencing-token":{token}"#));
        }
        self.outbox.call(id, &entry.quoted, &call.arguments, &meta);
        let shape = match (call.whole, entry.structured) {
            (true, _) => Shape::Whole,
            (false, true) => Shape::Structured,
            (false, false) => Shape::Text,
        };
        self.large = call.arguments.is_large().then_some(id).or(self.large);
        self.sent.insert(id, Sent { call, shape, position });
        self.end_of_calls = self.outbox.queued();
        self.wake();
    }

    /// Notes a write. A call that has begun to reach the child is never sent again, so large arguments are let go,
    /// and the buffer that they came in can take the next request.
    pub(crate) fn wrote(&mut self, count: usize) {
        self.outbox.advance(count);
        let large = self.large.and_then(|id| self.sent.get_mut(&id));
        if let Some(sent) = large.filter(|sent| sent.position < self.outbox.written()) {
            (sent.call.arguments, self.large) = (Arguments::default(), None);
        }
    }

    /// Queues a request of our own, and gives its id.
    pub(crate) fn request(&mut self, method: &str, params: &str) -> u64 {
        self.last_id += 1;
        self.outbox.request(Some(self.last_id), method, params);
        self.wake();
        self.last_id
    }

    pub(crate) fn notify(&mut self, method: &str, params: &str) {
        self.outbox.request(None, method, params);
        self.wake();
    }

    /// Takes back every call that `which` picks, and tells the child so.
    pub(crate) fn withdraw(&mut self, reason: &str, which: impl Fn(&Waiting) -> bool) -> Vec<Waiting> {
        let withdrawn: Vec<_> = self.sent.extract_if(|_, sent| which(&sent.call)).collect();
        let cancel = |(id, sent): (u64, Sent)| {
            self.notify("notifications/cancelled", &format!(r#"{{"requestId":{id},"reason":"{reason}"}}"#));
            sent.call
        };
        withdrawn.into_iter().map(cancel).collect()
    }

    /// The caller of a call that reported progress, which may have earned it more time.
    pub(crate) fn progressed(&mut self, id: u64) -> Option<&dyn Caller> {
        let call = &mut self.sent.get_mut(&id)?.call;
        call.extend();
        call.progress.then_some(&*call.caller)
    }

    pub(crate) fn publishing(&mut self, size: usize) {
        self.events += 1;
        self.event_bytes += size;
    }

    pub(crate) fn published(&mut self, id: Option<&str>, size: usize, outcome: Result<(), &str>) {
        self.events -= 1;
        self.event_bytes -= size;
        if let Some(id) = id {
            self.outbox.answer(id, outcome.map_err(|cause| (-32000, cause)));
        }
        self.wake();
    }

    /// Whether reading more from the child would let it take up memory without bound.
    pub(crate) fn is_saturated(&self) -> bool {
        let unread_answers = self.outbox.queued() - self.end_of_calls.max(self.outbox.written());
        self.events >= MOST_EVENTS
            || self.event_bytes >= MOST_EVENT_BYTES
            || unread_answers >= MOST_UNREAD_ANSWERS as u64
    }

    pub(crate) fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}
