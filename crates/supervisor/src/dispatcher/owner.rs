//! Whose call a child's question, log message or event belongs to.
//!
//! On stdio such a message names no call. It is passed on only if all the work that the child may be doing is one
//! caller's, so that it cannot reach the wrong one. Over HTTP it may come on the stream of its call, which settles
//! that.

use super::Dispatcher;
use super::addresses::Addresses;
use super::request::Request;
use crate::audience::Channel;
use crate::lifecycle::Generation;
use mesh_config::Isolate;
use mesh_protocol::{Method, Origin};
use mesh_telemetry::Span;
use std::time::Instant;

/// Why a message has no owner.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unowned {
    NoCall,
    SeveralCallers,
    AbandonedCall,
    RunningTask,
}

impl Unowned {
    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::NoCall => "no call is open that it could belong to",
            Self::SeveralCallers => "the calls of several callers are unanswered, and it could belong to any",
            Self::AbandonedCall => "it could belong to another caller's call, which timed out or was cancelled",
            Self::RunningTask => "it could belong to another caller's task",
        }
    }

    /// For the operator.
    pub(crate) fn advice(self) -> Option<&'static str> {
        match self {
            Self::SeveralCallers | Self::RunningTask => Some(r#"with isolate = "session" each has a child of its own"#),
            Self::AbandonedCall => Some(
                "that counts until the bundle answers it, is restarted, or ask_timeout passes; with isolate = \
                 \"session\" each has a child of its own",
            ),
            Self::NoCall => None,
        }
    }
}

impl Dispatcher {
    /// The open calls that a message may belong to, all of one caller. There is at least one, and the first is to get it.
    /// `task` is the task that the message names, by the id that callers know.
    pub(super) fn owners(
        &self,
        id: Generation,
        channel: Channel,
        task: Option<&str>,
        now: Instant,
    ) -> Result<Vec<&Request>, Unowned> {
        let child = self.children.iter().find(|child| child.id == id).ok_or(Unowned::NoCall)?;

        // A task's messages go to whoever waits for its result.
        if task.is_some() {
            let waits =
                |request: &&Request| request.method == Some(Method::TaskResult) && request.task.as_deref() == task;
            let newest = child.requests().filter(waits).max_by_key(|request| request.number);
            return Ok(vec![newest.ok_or(Unowned::NoCall)?]);
        }

        if let Some(number) = child.related {
            return Ok(vec![child.requests().find(|request| request.number == number).ok_or(Unowned::NoCall)?]);
        }

        let rank = |request: &&Request| (request.caller.address(channel).is_some(), request.number);
        let recipient = child.requests().max_by_key(rank).ok_or(Unowned::NoCall)?;

        if self.config.isolate != Some(Isolate::Session) {
            let is_its = |origin: &Origin, address: Option<&str>| {
                are_one_caller((&recipient.origin, recipient.caller.address(channel)), (origin, address))
            };
            let were_its = |addresses: &Addresses| is_its(&addresses.origin, addresses.get(channel));

            if !child.requests().all(|request| is_its(&request.origin, request.caller.address(channel))) {
                return Err(Unowned::SeveralCallers);
            }
            if !child.abandoned.all(now, were_its) {
                return Err(Unowned::AbandonedCall);
            }
            if !self.tasks.running_at(id).all(were_its) {
                return Err(Unowned::RunningTask);
            }
        }

        let mut owners: Vec<_> = child.requests().collect();
        owners.sort_by_key(|request| std::cmp::Reverse(rank(request)));
        Ok(owners)
    }

    /// The span of the call that has published an event, if the child can be working on no other.
    pub(crate) fn publishing_span(&self, id: Generation, now: Instant) -> Option<&Span> {
        let child = self.children.iter().find(|child| child.id == id)?;
        if let Some(number) = child.related {
            return child.requests().find(|request| request.number == number)?.recording.span.as_ref();
        }

        let has_abandoned_call = !child.abandoned.all(now, |_| false);
        if child.calls() != 1 || has_abandoned_call || self.tasks.running_at(id).next().is_some() {
            return None;
        }
        child.requests().next()?.recording.span.as_ref()
    }
}

/// Whether a message that belongs to either of two calls, each with its address, may go to the first.
fn are_one_caller((one, to_one): (&Origin, Option<&str>), (other, to_other): (&Origin, Option<&str>)) -> bool {
    if to_one.is_none() && to_other.is_none() {
        return true;
    }
    one.name() == other.name() && (to_one == to_other || (one.is_named() && one.session() == other.session()))
}
