//! The promises that rest on JetStream: events are stored once, and exclusive seats are fenced.

use super::{Promise, Verdict};
use crate::history::{Call, History, Route};
use std::collections::{BTreeMap, BTreeSet};

pub(super) fn events(history: &History, verdict: &mut Verdict) {
    let sent: BTreeSet<_> = history.calls.iter().filter_map(|call| call.event.as_ref()).collect();
    let mut stored = BTreeSet::new();
    for id in &history.stored {
        verdict.require(stored.insert(id), Promise::StoredOnce, || format!("the event {id} is stored twice"));
        verdict.require(sent.contains(id), Promise::StoredOnce, || format!("nobody published the event {id}"));
    }
    let acknowledgements: Vec<_> = history.calls.iter().filter_map(Call::acknowledged).collect();
    let acknowledged = BTreeSet::from_iter(&acknowledgements);
    for &&id in &acknowledged {
        verdict.require(stored.contains(id), Promise::StoredOnce, || format!("the event {id} is not in the stream"));
        verdict.require(history.reacted.contains(id), Promise::StoredOnce, || format!("nothing reacted to {id}"));
    }
    verdict.figure("events acknowledged", acknowledged.len(), 1);
    verdict.figure("acknowledgements of a repeated id", acknowledgements.len() - acknowledged.len(), 1);
    verdict.figure("events in the stream", history.stored.len(), 1);
}

/// A token is stale for every call that was sent after some bundle had seen a greater one. An earlier call may still be
/// read later, by a bundle that was frozen: that is the case that the token exists for.
pub(super) fn tokens(history: &History, verdict: &mut Verdict) {
    let mut served: Vec<_> = history.executions.iter().filter(|run| run.tool == Route::Exclusive.tool()).collect();
    served.sort_by_key(|run| run.at);
    let mut first_uses = BTreeMap::new();
    served.iter().for_each(|run| _ = first_uses.entry(run.token).or_insert(run));
    for run in &served {
        let sent = history.calls.get(run.call).map_or(run.at, |call| call.sent);
        let newer = first_uses.range(run.token..).skip(1).find(|(_, first)| first.at < sent);
        let sole = run.token.is_some() && first_uses[&run.token].node == run.node;
        verdict.require(sole, Promise::Fenced, || format!("{run:?} has no token of its own node"));
        verdict.require(newer.is_none(), Promise::Fenced, || format!("{run:?} was sent at {sent}, after {newer:?}"));
    }
    verdict.figure("fencing tokens", first_uses.len(), 2);
}
