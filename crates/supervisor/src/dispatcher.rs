//! Every call that a module has taken and not answered: the queue, its limits, deadlines, and the choice of a child.
//!
//! This is a state machine. It does no I/O and reads no clock; what must happen next comes out as an [`Output`].
//! A call leaves only as [`Output::Finished`], which is what makes its answer the only one.

mod addresses;
mod admission;
mod affinities;
mod child;
mod children;
mod clock;
mod continuation;
mod handle;
mod liveness;
mod notifications;
mod owner;
mod questions;
mod queue;
mod remote;
mod request;
mod response;
mod rounds;
mod subscriptions;
mod tasks;

pub(crate) use admission::check_call;
pub(crate) use child::{ChildConnection, Waiter};
pub(crate) use handle::DispatcherHandle;
pub(crate) use liveness::StuckCall;

use crate::audience::Asking;
use crate::audited::ChildFacts;
use crate::call::{Answer, Call, Caller, Failure, FailureKind, InFlight, Recording};
use crate::lifecycle::Generation;
use affinities::Affinities;
use bytes::Bytes;
use child::{ChildCalls, OpenCalls};
use clock::Clock;
use continuation::Destination;
use liveness::Doubt;
use mesh_config::ModuleConfig;
use mesh_mcp::{Incoming, Listing, code};
use mesh_protocol::{Method, Origin};
use questions::Questions;
use queue::FairQueue;
use request::Request;
use rounds::Rounds;
use std::sync::Arc;
use std::time::Instant;
use subscriptions::Subscriptions;
use tasks::Tasks;
use tokio::sync::oneshot;

/// Gives the fencing token for a call to an exclusive seat, as [`Host::fence`](crate::Host::fence) does.
type Fence = Box<dyn Fn(&str) -> Option<Result<u64, String>> + Send>;

/// What the dispatcher's owner must do.
enum Output {
    Finished(Finished),
    /// Put a question to a caller, until it is `withdrawn`. The reply goes to [`Dispatcher::answer_question`].
    Ask {
        number: u64,
        asking: Asking,
        withdrawn: oneshot::Receiver<()>,
    },
    /// Have the missing children launched.
    Demand,
    /// [`Dispatcher::next_deadline`] is earlier than it was.
    DeadlineMoved,
    /// A call has run out of the module's time at this child, which may be wedged.
    TimedOut(Generation),
    /// This draining child has answered everything.
    Drained(Generation),
}

/// A call and the answer that its caller is owed.
struct Finished {
    tool: Box<str>,
    method: Option<Method>,
    arrived: Instant,
    /// When it was handed to a child.
    sent: Option<Instant>,
    origin: Origin,
    recording: Recording,
    caller: Box<dyn Caller>,
    outcome: Result<Answer, Failure>,
}

pub(crate) struct Dispatcher {
    config: Arc<ModuleConfig>,
    fence: Fence,
    /// When the current operation began. Nearly any operation can hand a call to a child.
    now: Instant,
    /// The calls that any child may take.
    queue: FairQueue,
    /// Of those, and of the calls that wait for one child.
    queued_bytes: usize,
    /// The last call to leave a queue was one that waited for one child.
    pinned_went_last: bool,
    children: Vec<ChildCalls>,
    /// Of the child that began to serve last, for the records of calls that reach none.
    latest_child: Option<Arc<ChildFacts>>,
    questions: Questions,
    rounds: Rounds,
    tasks: Tasks,
    subscriptions: Subscriptions,
    affinities: Affinities,
    /// What the last child listed, while there is none and a call would launch one.
    listing_while_idle: Option<Arc<Listing>>,
    /// Why no call can be served now.
    refusal: Option<String>,
    /// Children that are launched now run a version that is being rolled back.
    suspends_new_children: bool,
    /// Whether the next call must ask for children.
    lacks_children: bool,
    /// No call, task or subscription expires before this.
    next_deadline: Option<Instant>,
    outputs: Vec<Output>,
}

/// Calls coming in.
impl Dispatcher {
    fn new(config: Arc<ModuleConfig>, fence: Fence, now: Instant) -> Self {
        Self {
            config,
            fence,
            now,
            queue: FairQueue::default(),
            queued_bytes: 0,
            pinned_went_last: false,
            children: Vec::new(),
            latest_child: None,
            questions: Questions::default(),
            rounds: Rounds::default(),
            tasks: Tasks::default(),
            subscriptions: Subscriptions::default(),
            affinities: Affinities::default(),
            listing_while_idle: None,
            refusal: None,
            suspends_new_children: false,
            lacks_children: false,
            next_deadline: None,
            outputs: Vec::new(),
        }
    }

    pub(crate) fn submit(&mut self, mut call: Call, caller: Box<dyn Caller>, now: Instant) {
        let checked = match self.admit(&mut call) {
            Ok(checked) => checked,
            Err(failure) => return self.refuse(call, caller, failure, now),
        };

        let mut request = Request::new(call, checked, caller, &self.config, now);
        match self.destination(&mut request) {
            Destination::AnyChild => self.enqueue(request, None),
            Destination::Child(child) => self.enqueue(request, Some(child)),
            Destination::Answered(outcome) => self.finish(request, outcome),
        }
    }

    fn enqueue(&mut self, mut request: Request, child: Option<Generation>) {
        self.note_deadline(request.clock.deadline());
        self.queued_bytes += request.size();

        match child.and_then(|child| self.child(child)) {
            Some(child) => {
                request.arguments.detach();
                let queue = if request.task.is_some() { &mut child.about_tasks } else { &mut child.pinned };
                queue.push_back(request);
                self.dispatch();
            }
            None => {
                let free_child = if self.queued() == 0 { self.child_with_room(&request) } else { None };
                if let Some(index) = free_child {
                    self.send(index, request);
                } else {
                    request.arguments.detach();
                    self.queue.push_back(request);
                    self.dispatch();
                }
            }
        }

        if std::mem::take(&mut self.lacks_children) {
            self.outputs.push(Output::Demand);
        }
    }

    fn note_deadline(&mut self, deadline: Instant) {
        if self.next_deadline.is_none_or(|next| deadline < next) {
            self.next_deadline = Some(deadline);
            self.outputs.push(Output::DeadlineMoved);
        }
    }

    /// Answers a call without taking it.
    pub(crate) fn refuse(&mut self, call: Call, caller: Box<dyn Caller>, failure: Failure, now: Instant) {
        let Call { tool, method, origin, recording, .. } = call;
        let outcome = Err(failure);
        self.finished(Finished { tool, method, arrived: now, sent: None, origin, recording, caller, outcome });
    }

    /// Moves calls from the queues to the least busy children, while any has room.
    pub(crate) fn dispatch(&mut self) {
        loop {
            // Calls for one child and calls for any take turns, so that a flood of one kind does not starve the other.
            let next = if self.pinned_went_last {
                self.next_for_any_child().or_else(|| self.next_pinned())
            } else {
                self.next_pinned().or_else(|| self.next_for_any_child())
            };
            let Some((index, request)) = next else { return };
            self.send(index, request);
        }
    }

    fn next_pinned(&mut self) -> Option<(usize, Request)> {
        let max_in_flight = self.config.max_in_flight;
        let mut children = self.children.iter_mut().enumerate();
        let next = children.find_map(|(index, child)| Some((index, child.next_pinned(max_in_flight)?)))?;
        self.pinned_went_last = true;
        Some(next)
    }

    fn next_for_any_child(&mut self) -> Option<(usize, Request)> {
        let index = self.child_with_room(self.queue.front()?)?;
        self.pinned_went_last = false;
        Some((index, self.queue.pop_front()?))
    }

    /// The index of the least busy child, if it can take this call now.
    fn child_with_room(&self, request: &Request) -> Option<usize> {
        let with_room = self.children.iter().enumerate().filter(|(_, child)| child.has_room(self.config.max_in_flight));
        let (index, child) = with_room.min_by_key(|(_, child)| child.load())?;
        if child.is_unhealthy && self.children.iter().any(|other| other.is_serving() && !other.is_unhealthy) {
            return None;
        }

        // The tool may be on the list that is being fetched.
        if child.tools_are_stale && child.lacks_tool(request) { None } else { Some(index) }
    }

    /// Hands a call that has left its queue to the child at this index.
    fn send(&mut self, index: usize, mut request: Request) {
        self.queued_bytes -= request.size();
        let child = &mut self.children[index];

        if request.method.is_none()
            && request.rounds == 0
            && let Err(failure) = request.caller.permit(&child.listing)
        {
            return self.finish(request, Err(failure));
        }
        if child.lacks_tool(&request) {
            let failure = child.unknown_tool(&self.config.name, &request);
            return self.finish(request, Err(failure));
        }

        // The stateless revision has no such request. A child of it is sent `subscriptions/listen`, which is not answered.
        if request.method == Some(Method::Subscribe) && child.is_stateless() {
            let outcome = if child.declares_subscriptions {
                self.add_subscriber(&request).map(|()| response::empty())
            } else {
                Err(response::rpc_failure(
                    code::METHOD_NOT_FOUND,
                    format!("{} offers no subscriptions", self.config.name),
                ))
            };
            return self.finish(request, outcome);
        }

        // A lease is checked here, at the last moment before the bundle has the call.
        match exclusive_seat(&self.config, &request.tool).and_then(&self.fence).transpose() {
            Ok(fencing_token) => {
                request.clock.note_sent(self.now);
                child.send(request, &self.config, fencing_token);
            }
            Err(cause) => self.finish(request, Err(FailureKind::Unavailable.with(cause))),
        }
    }
}

/// Calls going out.
impl Dispatcher {
    /// Reads a line from a child, and finishes the calls that it answers. Returns its other messages.
    /// `text` is `line`, decoded.
    pub(crate) fn receive<'a>(
        &mut self,
        id: Generation,
        line: &Bytes,
        text: &'a str,
        now: Instant,
    ) -> Vec<Incoming<'a, Waiter>> {
        let mut others = Vec::new();
        let Some(child) = self.children.iter_mut().find(|child| child.id == id) else { return others };

        let mut answered = OpenCalls::default();
        let mut with_sequel = Vec::new();
        child.connection.receive(text, |incoming| match incoming {
            Incoming::Response { waiter: Waiter::Call(request), response } => {
                child.liveness.note_answered(request.number);
                answered.add(&request);

                let outcome = response::read(&response, line, &request, &self.config.name, &child.secrets);
                if request.method.is_some() || response.requires_input() || response.task(true).is_some() {
                    with_sequel.push((request, response, outcome));
                } else {
                    self.outputs.push(Output::Finished(request.finish(outcome)));
                }
            }
            Incoming::BrokenResponse { waiter: Waiter::Call(request) } => {
                child.liveness.note_answered(request.number);
                answered.add(&request);

                let failure = response::broken(text, &self.config.name, &child.secrets);
                self.outputs.push(Output::Finished(request.finish(Err(failure))));
            }
            Incoming::Late { id } => child.abandoned.note_answered(id),
            other => others.push(other),
        });
        child.note_ended(&answered);

        for (request, response, outcome) in with_sequel {
            self.conclude(id, request, &response, outcome, now);
        }
        self.tidy();
        others
    }

    /// Extends the deadline of a call that reported progress, and passes the report on if its caller asked for that.
    pub(crate) fn progress(&mut self, id: Generation, request_id: u64, report: String, now: Instant) {
        if let Some(Waiter::Call(request)) =
            self.connection(id).and_then(|connection| connection.waiter_mut(request_id))
        {
            request.progress(report, now);
        }
    }

    /// Fails the calls that are past their deadline, and forgets the tasks and subscriptions that are.
    pub(crate) fn expire(&mut self, now: Instant) {
        let config = self.config.clone();
        let (name, noun) = (&config.name, config.noun());
        let is_late = |request: &Request| request.clock.deadline() <= now;

        let doing = if self.children.iter().any(ChildCalls::is_serving) { "was busy" } else { "was starting" };
        for request in self.take_queued(is_late) {
            let message =
                format!("the call waited {:?} in {name}'s queue while its {noun} {doing}", request.clock.allowed());
            self.finish(request, Err(FailureKind::Busy.with(message)));
        }

        for child in &mut self.children {
            // A caller's own, shorter deadline says nothing about the child, and nor does a person's silence.
            if child.requests().any(|request| request.clock.module_deadline() <= now && !request.clock.is_paused()) {
                child.liveness.raise_doubt(Doubt::TimedOut);
                self.outputs.push(Output::TimedOut(child.id));
            }
        }
        for request in self.take_sent("timeout", is_late) {
            let allowed = request.clock.allowed();
            let message = if request.clock.is_paused() {
                format!("the caller did not answer {name}'s question in {allowed:?} (ask_timeout, or its own timeout)")
            } else {
                format!("{name}'s {noun} did not answer {} in {allowed:?}", request.method_name())
            };
            self.finish(request, Err(FailureKind::Timeout.with(message)));
        }

        let next_task = self.tasks.expire(now);
        self.expire_subscriptions(now);
        self.tidy();
        self.dispatch();
        let calls = self.waiting().chain(self.sent()).map(|request| request.clock.deadline());
        self.next_deadline = calls.chain(next_task).chain(self.subscriptions.next_expiry()).min();
    }

    /// Withdraws the calls that `which` picks by their origin and their [`Caller::key`].
    pub(crate) fn cancel(&mut self, which: &dyn Fn(&Origin, &str) -> bool) {
        let has_key = |request: &Request| request.has_key(which);
        let mut cancelled = self.take_queued(has_key);
        cancelled.extend(self.take_sent("cancelled by the caller", has_key));

        self.fail_all(cancelled, &FailureKind::Cancelled.with("the caller cancelled the call"));
        self.dispatch();
    }

    /// Fails the queue, and every call from now on, with this cause. `None` lets calls in again.
    pub(crate) fn set_refusal(&mut self, cause: Option<&str>) {
        self.refusal = cause.map(str::to_owned);
        if let Some(cause) = cause {
            let queued = self.take_queued(|_| true);
            self.fail_all(queued, &FailureKind::Unavailable.with(cause));
        }
    }

    /// Fails the calls of callers that wait for any child, and says whether there were any.
    pub(crate) fn turn_away(&mut self, failure: &Failure) -> bool {
        let queued = self.queue.take(|request| request.origin != Origin::Node);
        self.queued_bytes -= queued.iter().map(Request::size).sum::<usize>();

        let were_any = !queued.is_empty();
        self.fail_all(queued, failure);
        were_any
    }

    /// Gives up on the calls at every child.
    pub(crate) fn abandon(&mut self, message: &str) {
        let sent = self.take_sent("the module is stopping", |_| true);
        self.fail_all(sent, &FailureKind::Exited.with(message));
    }

    fn take_queued(&mut self, which: impl Fn(&Request) -> bool) -> Vec<Request> {
        let taken: Vec<_> = self.queues_mut().flat_map(|queue| queue.take(&which)).collect();
        self.queued_bytes -= taken.iter().map(Request::size).sum::<usize>();
        self.tidy();
        taken
    }

    /// Takes calls back from the children, which are told `reason`, and from between two rounds.
    fn take_sent(&mut self, reason: &str, which: impl Fn(&Request) -> bool) -> Vec<Request> {
        let mut taken = self.rounds.take(&which);
        for child in &mut self.children {
            taken.extend(child.cancel(reason, self.config.ask_timeout, &which));
        }
        self.tidy();
        taken
    }

    /// Does what follows when calls or tasks have ended.
    fn tidy(&mut self) {
        if !self.questions.is_empty() {
            self.withdraw_orphaned_questions();
        }
        self.report_drained();
    }

    fn fail_all(&mut self, requests: Vec<Request>, failure: &Failure) {
        for request in requests {
            self.finish(request, Err(failure.clone()));
        }
    }

    fn finish(&mut self, request: Request, mut outcome: Result<Answer, Failure>) {
        // These kinds promise that nothing ran, but the bundle has had this call in an earlier round.
        if let Err(Failure { kind, newer_kind, .. }) = &mut outcome
            && request.rounds > 0
        {
            *newer_kind = None;
            *kind = match *kind {
                FailureKind::Busy => FailureKind::Timeout,
                FailureKind::Unavailable | FailureKind::UnknownTool => FailureKind::Exited,
                other => other,
            };
        }
        self.finished(request.finish(outcome));
    }

    /// For a call that may have reached no child.
    fn finished(&mut self, mut finished: Finished) {
        if let Some(audited) = finished.recording.audited.as_mut().filter(|audited| audited.child.is_none()) {
            audited.child.clone_from(&self.latest_child);
        }
        self.outputs.push(Output::Finished(finished));
    }
}

/// Settings, and how things stand.
impl Dispatcher {
    /// Puts another version's limits and timeouts in force. Calls that were taken keep their deadlines.
    pub(crate) fn set_config(&mut self, config: Arc<ModuleConfig>) {
        self.config = config;
    }

    pub(crate) fn set_lacks_children(&mut self, lacks_children: bool) {
        self.lacks_children = lacks_children;
    }

    pub(crate) fn set_listing_while_idle(&mut self, listing: Option<Arc<Listing>>) {
        self.listing_while_idle = listing;
    }

    pub(crate) fn noun(&self) -> &'static str {
        self.config.noun()
    }

    /// When [`Dispatcher::expire`] is due.
    pub(crate) fn next_deadline(&self) -> Option<Instant> {
        self.next_deadline
    }

    /// How many calls wait for a child.
    pub(crate) fn queued(&self) -> usize {
        self.queue.len() + self.children.iter().map(ChildCalls::queued).sum::<usize>()
    }

    /// How many calls are at a child, or between two rounds.
    pub(crate) fn in_flight(&self) -> usize {
        self.children.iter().map(ChildCalls::calls).sum::<usize>() + self.rounds.len()
    }

    /// Whether every call has been answered.
    pub(crate) fn is_quiet(&self) -> bool {
        self.queued() == 0 && self.in_flight() == 0
    }

    /// Whether a call, a task or a subscription needs a child.
    pub(crate) fn is_in_use(&self) -> bool {
        !self.is_quiet() || self.tasks.need(None) || !self.subscriptions.is_empty()
    }

    /// The unanswered calls, oldest first.
    pub(crate) fn open_calls(&self, now: Instant) -> Vec<InFlight> {
        let mut calls: Vec<_> = self.sent().map(|request| request.describe(false, now)).collect();
        calls.extend(self.waiting().map(|request| request.describe(true, now)));
        calls.sort_by_key(|call| std::cmp::Reverse(call.age));
        calls
    }

    fn sent(&self) -> impl Iterator<Item = &Request> {
        self.children.iter().flat_map(ChildCalls::requests).chain(self.rounds.requests())
    }

    fn waiting(&self) -> impl Iterator<Item = &Request> {
        self.queues().flat_map(FairQueue::iter)
    }

    /// Every place where a call waits for a child.
    fn queues(&self) -> impl Iterator<Item = &FairQueue> {
        let of_children = self.children.iter().flat_map(|child| [&child.pinned, &child.about_tasks]);
        std::iter::once(&self.queue).chain(of_children)
    }

    fn queues_mut(&mut self) -> impl Iterator<Item = &mut FairQueue> {
        let of_children = self.children.iter_mut().flat_map(|child| [&mut child.pinned, &mut child.about_tasks]);
        std::iter::once(&mut self.queue).chain(of_children)
    }

    fn take_outputs(&mut self) -> Vec<Output> {
        std::mem::take(&mut self.outputs)
    }
}

/// The exclusive seat that a tool is a verb of.
fn exclusive_seat<'a>(config: &'a ModuleConfig, tool: &str) -> Option<&'a str> {
    let has_verb = |seat: &&str| tool.strip_prefix(seat).is_some_and(|rest| rest.starts_with('.'));
    config.exclusive_seats.iter().map(String::as_str).find(has_verb)
}

#[cfg(test)]
mod tests;
