//! What only a remote server's child needs: there each request has a stream of its own, and can fail alone.

use super::child::{OpenCalls, Waiter};
use super::{Dispatcher, Output, exclusive_seat};
use crate::call::Failure;
use crate::lifecycle::Generation;
use mesh_mcp::Arguments;
use std::time::Instant;

impl Dispatcher {
    /// Until when the request with this number may wait for its server, if it is a caller's.
    pub(crate) fn wait_until(&mut self, id: Generation, number: u64) -> Option<Instant> {
        let config = self.config.clone();
        match self.connection(id)?.waiter_mut(number)? {
            // Its lease has been checked just now, and may not last, so its time is already up.
            Waiter::Call(request) if exclusive_seat(&config, &request.tool).is_some() => Some(request.clock.arrived),
            Waiter::Call(request) => Some(request.clock.deadline()),
            Waiter::Node(_) => None,
        }
    }

    /// Notes on which request's stream the child's next message has come.
    pub(crate) fn set_related(&mut self, id: Generation, number: Option<u64>) {
        if let Some(child) = self.child(id) {
            child.related = number;
        }
    }

    /// Ends a request that will get no response, and returns its waiter if that is no caller.
    ///
    /// `again` has its arguments if the server has proved that it did not run. It then goes to one more child.
    pub(crate) fn fail_sent(
        &mut self,
        id: Generation,
        number: u64,
        failure: Failure,
        again: Option<Arguments>,
    ) -> Option<Waiter> {
        let child = self.child(id)?;
        let mut request = match child.connection.take(number)? {
            Waiter::Call(request) => request,
            other => return Some(other),
        };
        let mut ended = OpenCalls::default();
        ended.add(&request);
        child.note_ended(&ended);

        // No other session knows its tasks.
        match again.filter(|_| !request.was_refused && request.task.is_none() && self.refusal.is_none()) {
            Some(arguments) => {
                request.was_refused = true;
                request.note_unsent();
                if request.method.is_none() {
                    request.arguments = arguments;
                }
                self.queued_bytes += request.size();
                self.queue.push_front(request);
                self.outputs.push(Output::Demand);
            }
            None => self.finish(request, Err(failure)),
        }
        self.tidy();
        self.dispatch();
        None
    }
}
