//! The conversation with one peer: ids, the requests that are pending in each direction, and the bytes to send.
//!
//! Lines go in and [`Incoming`] messages come out. Moving the bytes, and keeping time, are the owner's jobs.

use crate::json::{self, Object, Outline};
use crate::message::{Message, batch};
use crate::outbox::{Arguments, Outbox};
use crate::result::{CallResult, Response};
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::io::IoSlice;
use std::task::Waker;

/// Past any of these limits the connection is [saturated](Connection::is_saturated).
const MOST_DEFERRED: usize = 1024;
const MOST_DEFERRED_BYTES: usize = 8 * 1024 * 1024;
const MOST_UNREAD_RESPONSE_BYTES: u64 = 4 * 1024 * 1024;

/// One peer. `T` is whoever waits for the response to a request of ours.
#[doc(hidden)]
pub struct Connection<T> {
    outbox: Outbox,
    pending: FxHashMap<u64, Pending<T>>,
    last_id: u64,
    /// The last call with large arguments, until its first byte has been written.
    large_call: Option<u64>,
    /// Where the last call ends in the output. What waits behind it is responses to the peer's requests.
    end_of_calls: u64,
    deferred: usize,
    deferred_bytes: usize,
    writer: Option<Waker>,
}

struct Pending<T> {
    waiter: T,
    /// Where the request begins in the output.
    position: u64,
    /// A call's arguments, kept so that it can go to another peer if this one never gets it.
    arguments: Arguments,
}

/// What the peer has said. Ids, parameters and values are JSON text.
#[doc(hidden)]
#[derive(Debug, PartialEq, Eq)]
pub enum Incoming<'a, T> {
    /// The response to a pending request, which is no longer pending.
    Response { waiter: T, response: Response<'a> },
    /// A response to a request that nobody waits for.
    Late { id: u64 },
    /// Progress of the request with this id.
    Progress { id: u64, progress: Option<&'a str>, total: Option<&'a str>, message: Option<&'a str> },
    /// A request, or with no `id` a notification.
    Request { id: Option<&'a str>, method: Cow<'a, str>, params: &'a str },
    /// A line that is no JSON, but was meant as the response to a request, which is no longer pending.
    BrokenResponse { waiter: T },
    /// A line that is no JSON, but was meant as a request. The peer waits for an answer.
    BrokenRequest { id: &'a str },
    /// Any other line that is no JSON-RPC message.
    Unreadable,
}

/// A request of the peer's that is being worked on. It counts toward saturation until it is
/// [completed](Connection::complete).
#[doc(hidden)]
#[derive(Debug)]
pub struct Deferred {
    id: Option<Box<str>>,
    size: usize,
}

/// A request that was pending when its connection closed.
#[doc(hidden)]
pub struct Unanswered<T> {
    pub waiter: T,
    /// Its arguments, if not one byte of it was written. Only then is it safe to send again.
    pub unsent: Option<Arguments>,
}

impl<T> Default for Connection<T> {
    fn default() -> Self {
        Self {
            outbox: Outbox::default(),
            pending: FxHashMap::default(),
            last_id: 0,
            large_call: None,
            end_of_calls: 0,
            deferred: 0,
            deferred_bytes: 0,
            writer: None,
        }
    }
}

/// Our requests.
impl<T> Connection<T> {
    /// The id that the next request will get, which is also its progress token.
    pub fn next_id(&self) -> u64 {
        self.last_id + 1
    }

    /// Queues `tools/call`. `name` is a JSON string, and `more` the other members of `params`.
    pub fn call(&mut self, name: &str, arguments: Arguments, more: &Object, meta: &Object, waiter: T) {
        self.last_id += 1;
        let position = self.outbox.queued();
        self.outbox.call_with(self.last_id, name, &arguments, more.members(), meta.members());
        self.end_of_calls = self.outbox.queued();

        if arguments.is_large() {
            self.large_call = Some(self.last_id);
        }
        self.pending.insert(self.last_id, Pending { waiter, position, arguments });
        self.wake_writer();
    }

    /// Queues a caller's request that is no `tools/call`.
    pub fn forward(&mut self, method: &str, params: &str, waiter: T) {
        self.request(method, params, Some(waiter));
        self.end_of_calls = self.outbox.queued();
    }

    /// Queues any other request. With no `waiter`, its response counts as late.
    pub fn request(&mut self, method: &str, params: &str, waiter: Option<T>) {
        self.last_id += 1;
        let position = self.outbox.queued();
        self.outbox.request(Some(self.last_id), method, params);

        if let Some(waiter) = waiter {
            self.pending.insert(self.last_id, Pending { waiter, position, arguments: Arguments::default() });
        }
        self.wake_writer();
    }

    pub fn notify(&mut self, method: &str, params: &str) {
        self.outbox.request(None, method, params);
        self.wake_writer();
    }

    /// Whoever waits for a response, in no particular order.
    pub fn waiters(&self) -> impl Iterator<Item = &T> {
        self.pending.values().map(|pending| &pending.waiter)
    }

    pub fn waiter_mut(&mut self, id: u64) -> Option<&mut T> {
        Some(&mut self.pending.get_mut(&id)?.waiter)
    }

    /// Takes back one request that will get no response.
    pub fn take(&mut self, id: u64) -> Option<T> {
        Some(self.pending.remove(&id)?.waiter)
    }

    /// Takes back the requests that `which` picks, and tells the peer. A response that still comes is [late](Incoming::Late).
    pub fn cancel(&mut self, reason: &str, which: impl Fn(&T) -> bool) -> Vec<T> {
        let cancelled: Vec<_> = self.pending.extract_if(|_, pending| which(&pending.waiter)).collect();

        let mut waiters = Vec::new();
        for (id, pending) in cancelled {
            let params = Object::new().number("requestId", id).string("reason", reason);
            self.notify("notifications/cancelled", &params.finish());
            waiters.push(pending.waiter);
        }
        waiters
    }

    /// Stops waiting for the requests that `which` picks, without telling the peer.
    pub fn forget(&mut self, which: impl Fn(&T) -> bool) {
        self.pending.retain(|_, pending| !which(&pending.waiter));
    }

    /// The requests that are still pending, oldest first.
    pub fn close(self) -> Vec<Unanswered<T>> {
        let written = self.outbox.written();
        let mut pending: Vec<_> = self.pending.into_values().collect();
        pending.sort_by_key(|pending| pending.position);

        let unanswered = |Pending { waiter, position, arguments }| {
            let unsent = if position >= written { Some(arguments) } else { None };
            Unanswered { waiter, unsent }
        };
        pending.into_iter().map(unanswered).collect()
    }
}

/// What the peer sends.
impl<T> Connection<T> {
    /// Reads one line, and hands each of its messages to `handle`.
    pub fn receive<'a>(&mut self, line: &'a str, mut handle: impl FnMut(Incoming<'a, T>)) {
        if let Some((id, result)) = CallResult::in_reply(line) {
            if let Some(incoming) = self.response(id, Response::Object(result)) {
                handle(incoming);
            }
            return;
        }

        let Some(messages) = Message::parse(line).map(|message| vec![message]).or_else(|| batch(line)) else {
            return handle(self.broken(line).unwrap_or(Incoming::Unreadable));
        };
        for message in messages {
            let incoming = match message {
                Message::Reply { id, outcome } => self.response(id, Response::read(outcome)),
                Message::Request { id: None, method, params } if method == "notifications/progress" => progress(params),
                Message::Request { id, method, params } => {
                    Some(Incoming::Request { id, method, params: params.unwrap_or("{}") })
                }
            };
            if let Some(incoming) = incoming {
                handle(incoming);
            }
        }
    }

    fn response<'a>(&mut self, id: &str, response: Response<'a>) -> Option<Incoming<'a, T>> {
        let id = parse_id(id)?;
        Some(match self.pending.remove(&id) {
            Some(pending) => Incoming::Response { waiter: pending.waiter, response },
            None => Incoming::Late { id },
        })
    }

    fn broken<'a>(&mut self, line: &'a str) -> Option<Incoming<'a, T>> {
        Some(match json::outline(line)? {
            Outline::Response { id } => {
                Incoming::BrokenResponse { waiter: self.pending.remove(&parse_id(id)?)?.waiter }
            }
            Outline::Request { id } => Incoming::BrokenRequest { id },
        })
    }

    /// Answers a request of the peer's: with `{}`, or with an error's code and message.
    pub fn respond(&mut self, id: &str, outcome: Result<(), (i32, &str)>) {
        self.outbox.answer(id, outcome);
        self.wake_writer();
    }

    /// Answers with a `result`, or an `error`, that is JSON on one line.
    pub fn respond_with(&mut self, id: &str, outcome: Result<&str, &str>) {
        self.outbox.relay_answer(id, outcome);
        self.wake_writer();
    }

    /// Notes a request, or a notification, whose `size` bytes are held until later.
    pub fn defer(&mut self, id: Option<&str>, size: usize) -> Deferred {
        self.deferred += 1;
        self.deferred_bytes += size;
        Deferred { id: id.map(Box::from), size }
    }

    /// Answers a request that this connection deferred.
    pub fn complete(&mut self, deferred: Deferred, outcome: Result<(), (i32, &str)>) {
        self.deferred -= 1;
        self.deferred_bytes -= deferred.size;
        if let Some(id) = &deferred.id {
            self.outbox.answer(id, outcome);
        }

        // Also for a notification: the connection may no longer be saturated.
        self.wake_writer();
    }

    /// Whether reading more from the peer would let it use memory without bound. Pausing slows that peer alone.
    pub fn is_saturated(&self) -> bool {
        let unread_responses = self.outbox.queued() - self.end_of_calls.max(self.outbox.written());
        self.deferred >= MOST_DEFERRED
            || self.deferred_bytes >= MOST_DEFERRED_BYTES
            || unread_responses >= MOST_UNREAD_RESPONSE_BYTES
    }
}

/// The bytes to send.
impl<T> Connection<T> {
    /// How many bytes wait to be written.
    pub fn unwritten(&self) -> usize {
        self.outbox.waiting()
    }

    /// Fills `slices` with the next bytes to write, and says how many it filled.
    pub fn output<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        self.outbox.slices(slices)
    }

    /// Notes that `count` bytes were written.
    pub fn advance(&mut self, count: usize) {
        self.outbox.advance(count);

        // A call that has begun to reach the peer is never sent again. Dropping its large arguments frees the buffer
        // that they arrived in.
        if let Some(id) = self.large_call
            && let Some(pending) = self.pending.get_mut(&id)
            && pending.position < self.outbox.written()
        {
            pending.arguments = Arguments::default();
            self.large_call = None;
        }
    }

    /// Sets whom to wake, once, when there is more to write or saturation may have ended.
    pub fn set_writer(&mut self, writer: Option<Waker>) {
        self.writer = writer;
    }

    fn wake_writer(&mut self) {
        if let Some(writer) = self.writer.take() {
            writer.wake();
        }
    }
}

fn progress<T>(params: Option<&str>) -> Option<Incoming<'_, T>> {
    let [token, progress, total, message] = json::members(params?, ["progressToken", "progress", "total", "message"])?;
    Some(Incoming::Progress { id: parse_id(token?)?, progress, total, message })
}

/// One of our ids, also where the peer's language made a string or a float of it.
#[doc(hidden)]
pub fn parse_id(id: &str) -> Option<u64> {
    id.parse().ok().or_else(|| id.trim_matches('"').trim_end_matches(".0").parse().ok())
}

#[cfg(test)]
mod tests;
