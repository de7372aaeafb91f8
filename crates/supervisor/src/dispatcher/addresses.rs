//! Where the callers of work that a child may still be doing can be reached, after their calls have been answered.

use super::request::Request;
use crate::audience::Channel;
use mesh_protocol::Origin;
use std::collections::VecDeque;
use std::time::Instant;

const MOST_ABANDONED: usize = 1024;

pub(super) struct Addresses {
    pub(super) origin: Origin,
    notifications: Option<Box<str>>,
    questions: Option<Box<str>>,
}

impl Addresses {
    pub(super) fn of(request: &Request) -> Self {
        let caller = &request.caller;
        Self {
            origin: request.origin.clone(),
            notifications: caller.address(Channel::Notifications).map(Box::from),
            questions: caller.address(Channel::Questions).map(Box::from),
        }
    }

    pub(super) fn get(&self, channel: Channel) -> Option<&str> {
        match channel {
            Channel::Notifications => self.notifications.as_deref(),
            Channel::Questions => self.questions.as_deref(),
        }
    }
}

/// The calls that timed out or were cancelled at one child, and that it has not answered since. A bundle that heeds a
/// cancellation never answers, so each is remembered only for a time.
#[derive(Default)]
pub(super) struct Abandoned {
    /// Oldest first.
    calls: VecDeque<AbandonedCall>,
    /// Until then, one that there was no room for may still run.
    overflow: Option<Instant>,
}

struct AbandonedCall {
    number: u64,
    addresses: Addresses,
    until: Instant,
}

impl Abandoned {
    pub(super) fn add(&mut self, number: u64, addresses: Addresses, until: Instant) {
        if self.calls.len() == MOST_ABANDONED {
            self.overflow = self.overflow.max(self.calls.pop_front().map(|oldest| oldest.until));
        }
        self.calls.push_back(AbandonedCall { number, addresses, until });
    }

    pub(super) fn note_answered(&mut self, number: u64) {
        self.calls.retain(|call| call.number != number);
    }

    /// Whether all that may still run are known to pass this test.
    pub(super) fn all(&self, now: Instant, test: impl Fn(&Addresses) -> bool) -> bool {
        self.overflow.is_none_or(|until| until <= now)
            && self.calls.iter().all(|call| call.until <= now || test(&call.addresses))
    }
}
