//! Children coming and going.

use super::child::{ChildCalls, ChildConnection, Phase, Waiter};
use super::liveness::{Doubt, StuckCall};
use super::{Dispatcher, Output};
use crate::call::FailureKind;
use crate::lifecycle::Generation;
use crate::secrets::Secrets;
use mesh_config::Swap;
use mesh_mcp::{Listing, Unanswered};
use std::sync::Arc;
use std::time::Instant;

/// How many children may end before a call could be written to them, until the call fails.
pub(super) const MOST_ATTEMPTS: u8 = 3;

impl Dispatcher {
    /// Opens a connection to a new child. It gets no call until [`Dispatcher::serve`].
    pub(crate) fn connect(&mut self, id: Generation, secrets: Arc<Secrets>) {
        let mut child = ChildCalls::new(id, secrets);
        child.is_suspended = self.suspends_new_children;
        self.latest_child.get_or_insert_with(|| child.facts.clone());
        self.children.push(child);
    }

    /// Notes a child's tools, and the members of `_meta` that its revision wants with each call.
    pub(crate) fn set_tools(&mut self, id: Generation, listing: &Arc<Listing>, meta: &str) {
        if let Some(child) = self.child(id) {
            child.set_tools(listing, meta);
        }
    }

    /// While a child's tools are stale, a call to a name that it does not list waits.
    pub(crate) fn set_tools_stale(&mut self, id: Generation, stale: bool) {
        if let Some(child) = self.child(id) {
            child.tools_are_stale = stale;
        }
        self.dispatch();
    }

    pub(crate) fn serve(&mut self, id: Generation) {
        let Some(child) = self.children.iter_mut().find(|child| child.id == id) else { return };
        child.phase = Phase::Serving;
        self.latest_child = Some(child.facts.clone());
        for uri in self.subscriptions.uris() {
            child.subscribe(uri);
        }
    }

    pub(super) fn is_serving(&self, id: Generation) -> bool {
        self.children.iter().any(|child| child.id == id && child.is_serving())
    }

    /// Sends the child no more calls, and reports when it has answered those that it has and its tasks are over.
    pub(crate) fn drain(&mut self, id: Generation) {
        if let Some(child) = self.child(id) {
            child.phase = Phase::Draining;
        }

        // No new call is served until this child has stopped, and a task's result may never be fetched.
        if self.config.swap == Swap::StopFirst {
            self.tasks.lose(id, &format!("{}'s bundle was stopped (swap = \"stop-first\")", self.config.name));
        }
        self.report_drained();
    }

    pub(crate) fn set_unhealthy(&mut self, id: Generation, is_unhealthy: bool) {
        if let Some(child) = self.child(id) {
            child.is_unhealthy = is_unhealthy;
        }
    }

    /// Lets the children serve that are launched from now on.
    pub(crate) fn admit_new_children(&mut self) {
        self.suspends_new_children = false;
    }

    /// Sends its children, later ones too, no call that another could take, or lets them serve again.
    pub(crate) fn set_suspended(&mut self, is_suspended: bool) {
        self.suspends_new_children = is_suspended;
        for child in &mut self.children {
            child.is_suspended = is_suspended;
        }
        self.dispatch();
    }

    /// Sends no more calls to a child whose transport has ended. Its last responses may still come.
    pub(crate) fn mark_broken(&mut self, id: Generation) {
        if let Some(child) = self.child(id) {
            child.is_broken = true;
        }
    }

    /// Forgets a child. Calls that reached it fail with `cause`; those that never did return to the head of the queue.
    pub(crate) fn disconnect(&mut self, id: Generation, cause: &str) {
        let Some(index) = self.children.iter().position(|child| child.id == id) else { return };
        let ChildCalls { connection, mut pinned, mut about_tasks, .. } = self.children.remove(index);
        self.tasks.lose(id, cause);

        let mut to_place = Vec::new();
        for Unanswered { waiter, unsent } in connection.close() {
            let Waiter::Call(mut request) = waiter else { continue };
            request.attempts += 1;

            match unsent {
                Some(arguments) if request.attempts < MOST_ATTEMPTS => {
                    request.arguments = arguments;
                    request.note_unsent();
                    to_place.push(request);
                }
                _ => self.finish(request, Err(FailureKind::Exited.with(cause))),
            }
        }
        for request in about_tasks.take(|_| true).into_iter().chain(pinned.take(|_| true)) {
            self.queued_bytes -= request.size();
            to_place.push(request);
        }

        for request in to_place.into_iter().rev() {
            // No other child knows its tasks.
            if self.refusal.is_some() || request.task.is_some() {
                self.finish(request, Err(FailureKind::Exited.with(cause)));
            } else {
                self.queued_bytes += request.size();
                self.queue.push_front(request);
            }
        }
        self.tidy();
        self.dispatch();
    }

    /// A child's connection, for its transport and for requests that are no calls.
    pub(crate) fn connection(&mut self, id: Generation) -> Option<&mut ChildConnection> {
        Some(&mut self.child(id)?.connection)
    }

    /// Notes that a child has written something, which shows that it is not wedged.
    pub(crate) fn note_output(&mut self, id: Generation) {
        if let Some(child) = self.child(id) {
            child.liveness.note_output();
        }
    }

    /// How often [`Dispatcher::note_output`] was called for a child.
    pub(crate) fn output_count(&mut self, id: Generation) -> Option<u64> {
        Some(self.child(id)?.liveness.output_count())
    }

    /// Sends a child that has not answered a ping no more calls, until it writes something.
    pub(crate) fn mark_silent(&mut self, id: Generation) {
        if let Some(child) = self.child(id) {
            child.liveness.raise_doubt(Doubt::Silent);
        }
    }

    /// Whether any call that a child was sent, and has not answered, is still within its timeout.
    pub(crate) fn has_call_in_time(&mut self, id: Generation, now: Instant) -> bool {
        self.child(id).is_some_and(|child| child.calls() > 0 || child.liveness.may_be_working(now))
    }

    /// The oldest call that was taken back from a child, unless it has answered a later one.
    pub(crate) fn stuck_call(&mut self, id: Generation) -> Option<StuckCall> {
        self.child(id)?.liveness.stuck_call()
    }

    pub(super) fn child(&mut self, id: Generation) -> Option<&mut ChildCalls> {
        self.children.iter_mut().find(|child| child.id == id)
    }

    pub(super) fn report_drained(&mut self) {
        for child in &mut self.children {
            let is_awaited = || self.tasks.need(Some(child.id)) || self.rounds.need(child.id);
            let is_needed = || child.calls() > 0 || child.queued() > 0 || is_awaited();
            if child.phase == Phase::Draining && !is_needed() {
                child.phase = Phase::Drained;
                self.outputs.push(Output::Drained(child.id));
            }
        }
    }
}
