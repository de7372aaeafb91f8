//! Whether a call may join the queue, and who gives way when that is full.

use super::queue::Shortage;
use super::{Dispatcher, request};
use crate::call::{Call, Failure, FailureKind};
use bytesize::ByteSize;
use mesh_config::ModuleConfig;
use mesh_mcp::json::Object;
use mesh_mcp::{Arguments, Params};
use mesh_protocol::Origin;
use std::time::Duration;

/// Fails as a dispatcher would, if the call could run at no child.
pub(crate) fn check_call(call: &Call, config: &ModuleConfig) -> Result<(), Failure> {
    check_deadline(call)?;
    request::read(call, call.arguments.clone(), Object::new(), config).map(drop)
}

fn check_deadline(call: &Call) -> Result<(), Failure> {
    if call.timeout == Some(Duration::ZERO) {
        return Err(FailureKind::Busy.with("the call's deadline had passed when it arrived"));
    }
    Ok(())
}

impl Dispatcher {
    /// The call's checked JSON, if it may join the queue. The checks that cost nothing come first.
    pub(super) fn admit(&mut self, call: &mut Call) -> Result<(Arguments, Params), Failure> {
        check_deadline(call)?;
        if let Some(cause) = &self.refusal {
            return Err(FailureKind::Unavailable.with(cause));
        }

        let size = call.arguments.len() + call.params.len();
        let Some(shortage) = self.shortage(size) else { return request::check(call, &self.config) };
        if self.rival(&call.origin, size, shortage).is_none() {
            return Err(self.full(shortage, ""));
        }

        // Nobody gives way to a call that is refused anyway.
        if !self.could_fit(&call.origin, size) {
            return Err(self.full(Shortage::Bytes, ""));
        }
        let checked = request::check(call, &self.config)?;
        while let Some(shortage) = self.shortage(size) {
            let rival = self.rival(&call.origin, size, shortage);
            let Some(displaced) = rival.and_then(|index| self.queues_mut().nth(index)?.displace(shortage)) else {
                return Err(self.full(shortage, ""));
            };

            self.queued_bytes -= displaced.size();
            let failure = self.full(shortage, ", and this caller has the most of that, so it gave way to another");
            self.finish(displaced, Err(failure));
        }
        Ok(checked)
    }

    /// Which of the [queues](Dispatcher::queues) must give way to a call of `size` bytes: the one with the largest line,
    /// if that would still be more than all that the caller has waiting.
    fn rival(&self, origin: &Origin, size: usize, shortage: Shortage) -> Option<usize> {
        let own = self.share(origin, shortage);
        let more = if shortage == Shortage::Places { 1 } else { size };

        let shares = self.queues().map(|queue| queue.largest_share(shortage));
        let (index, largest) = shares.enumerate().max_by_key(|(_, share)| *share)?;
        (largest > own + more).then_some(index)
    }

    /// Whether there would be bytes enough once every [rival](Dispatcher::rival) had given way.
    fn could_fit(&self, origin: &Origin, size: usize) -> bool {
        let excess = (self.queued_bytes + size).saturating_sub(self.config.max_queued_bytes);
        if excess == 0 {
            return true;
        }

        let own = self.share(origin, Shortage::Bytes);
        self.queues().map(|queue| queue.bytes_above(own + size)).sum::<usize>() >= excess
    }

    /// How much of it a caller has in all the queues.
    fn share(&self, origin: &Origin, shortage: Shortage) -> usize {
        self.queues().map(|queue| queue.share(origin, shortage)).sum()
    }

    fn shortage(&self, size: usize) -> Option<Shortage> {
        let ModuleConfig { max_in_flight, max_queued, max_queued_bytes, .. } = &*self.config;
        let serving = self.children.iter().filter(|child| child.is_serving());
        let free_places =
            serving.map(|child| max_in_flight.saturating_sub(child.places_taken())).reduce(usize::saturating_add);

        // A call that has a place at a child, and waits only for its pipe, does not count as queued. With no child,
        // one call must be let in to ask for one.
        let capacity = match free_places {
            Some(places) => places.saturating_add(*max_queued),
            None => (*max_queued).max(1),
        };
        if self.queued() >= capacity {
            return Some(Shortage::Places);
        }

        let is_next = self.queued() == 0 && free_places != Some(0);
        (self.queued_bytes + size > *max_queued_bytes && !is_next).then_some(Shortage::Bytes)
    }

    fn full(&self, shortage: Shortage, more: &str) -> Failure {
        let ModuleConfig { name, max_queued, max_queued_bytes, .. } = &*self.config;
        let limit = match shortage {
            Shortage::Places => format!("{max_queued} calls are waiting (max_queued)"),
            Shortage::Bytes => format!("it holds at most {} (max_queued_bytes)", ByteSize(*max_queued_bytes as u64)),
        };
        FailureKind::Busy.with(format!("{name}'s queue is full: {limit}{more}"))
    }
}
