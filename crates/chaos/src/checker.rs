//! Judges a history. A promise that the history did not put to the test is a violation too.

use crate::history::{Call, Execution, Fault, History, Kind, Reply, Route};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// How long a message may take where nothing is frozen, and how long servers take to learn of a change.
const SLACK_MS: u64 = 1000;

/// What is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// No call is run twice or answered wrongly.
    RunOnce,
    /// Every call that a surviving node took is answered once.
    AnsweredOnce,
    /// Every acknowledged event is in the stream once, and reaches its reaction.
    StoredOnce,
    /// No exclusive seat is served under a stale token.
    Fenced,
    /// No process is left.
    NothingLeft,
    /// The run tried all of the above.
    Exercised,
}

/// What the checker found.
#[derive(Default)]
pub struct Verdict {
    /// Empty if the run is clean.
    pub violations: Vec<(Promise, String)>,
    figures: Vec<(String, usize)>,
}

impl Verdict {
    fn require(&mut self, holds: bool, promise: Promise, what: impl FnOnce() -> String) {
        if !holds {
            self.violations.push((promise, what()));
        }
    }

    fn figure(&mut self, name: impl Into<String>, count: usize, at_least: usize) {
        let name = name.into();
        self.require(count >= at_least, Promise::Exercised, || format!("{name}: {count}, not {at_least} or more"));
        self.figures.push((name, count));
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.figures.iter().try_for_each(|(name, count)| writeln!(f, "{count:>8}  {name}"))?;
        self.violations.iter().take(50).try_for_each(|(promise, what)| writeln!(f, "{promise:?}: {what}"))?;
        writeln!(f, "{:>8}  violations", self.violations.len())
    }
}

/// Checks every promise.
pub fn check(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    let sent = |call: Option<&Call>| call.map_or(0, |call| call.sent as usize);
    verdict.figure("seconds", (sent(history.calls.last()) - sent(history.calls.first())) / 1000, 0);
    for kind in Kind::ALL {
        verdict.figure(format!("faults: {kind:?}"), history.faults.iter().filter(|f| f.kind == kind).count(), 1);
    }
    let mut runs = vec![Vec::new(); history.calls.len()];
    for run in &history.executions {
        verdict.require(run.call < runs.len(), Promise::RunOnce, || format!("nobody sent {run:?}"));
        runs.get_mut(run.call).into_iter().for_each(|runs| runs.push(run));
    }
    outcomes(history, &runs, &mut verdict);
    answers(history, &runs, &mut verdict);
    events(history, &mut verdict);
    tokens(history, &mut verdict);
    verdict.figure("processes that had to end", history.doomed, 1);
    verdict.require(history.left.is_empty(), Promise::NothingLeft, || format!("{:?} lived on", history.left));
    verdict
}

fn outcomes(history: &History, runs: &[Vec<&Execution>], verdict: &mut Verdict) {
    let mut tally = BTreeMap::<&str, usize>::new();
    for (number, (call, runs)) in history.calls.iter().zip(runs).enumerate() {
        let truthful = |reply: &Reply| match reply {
            Reply::Answer { call, pid } => *call == number && runs.iter().any(|run| run.pid == *pid),
            Reply::Published(_) => call.route == Route::Publish && !runs.is_empty(),
            Reply::Failed(kind) if kind == "exited" || kind == "timeout" => true,
            Reply::Failed(kind) => (kind == "busy" || kind == "unavailable") && runs.is_empty(),
            Reply::NoResponders => runs.is_empty(),
            Reply::Garbled(_) => false,
        };
        let once = runs.len() <= 1 && runs.iter().all(|run| run.tool == call.route.tool());
        let right = once && call.replies.iter().all(truthful);
        verdict.require(right, Promise::RunOnce, || format!("call {number}, {call:?}, ran as {runs:?}"));
        let outcome = match call.replies.first() {
            _ if call.succeeded() => continue,
            Some(Reply::Failed(kind)) => kind,
            Some(Reply::NoResponders) => "no responders",
            Some(Reply::Published(_)) => "event not acknowledged",
            Some(_) => "garbled",
            None => "no reply",
        };
        *tally.entry(outcome).or_default() += 1;
    }
    verdict.figure("calls", history.calls.len(), 1);
    for route in Route::ALL {
        let calls = || history.calls.iter().filter(|call| call.route == route);
        let succeeded = calls().filter(|call| call.succeeded()).count();
        verdict.figure(format!("succeeded by {route:?}, of {}", calls().count()), succeeded, 1);
    }
    tally.into_iter().for_each(|(outcome, count)| verdict.figure(outcome, count, 0));
}

/// A reply may be missing only if the caller's server was killed, or the connection of the node that ran the call was
/// broken, while the call was under way. A shared call that no bundle saw could have gone to any node.
fn answers(history: &History, runs: &[Vec<&Execution>], verdict: &mut Verdict) {
    let mut faults: Vec<_> = history.faults.iter().collect();
    faults.sort_by_key(|fault| fault.span.from);
    let (mut bound, mut excused) = (0, 0);
    for (number, (call, runs)) in history.calls.iter().zip(runs).enumerate() {
        let node = runs.first().map(|run| run.node);
        let over = settled(&faults, runs.first().map_or(call.sent, |run| run.at), node);
        let breaks = |fault: &&Fault| match node {
            _ if fault.span.from > over => false,
            _ if fault.kind == Kind::KillServer && (node.is_none() || fault.target == call.server) => {
                call.sent <= settled(&faults, fault.span.to, None)
            }
            Some(node) => fault.severed.contains(&node) && call.sent <= fault.span.to,
            None => !fault.severed.is_empty() && call.sent <= settled(&faults, fault.span.to, None),
        };
        // With one subscriber, a request that crosses its leaving between two servers is taken by nobody.
        let taken = node.is_some() || matches!(call.route, Route::Tool | Route::Seat | Route::Publish);
        let owed = taken && !faults.iter().any(breaks);
        bound += usize::from(owed);
        excused += usize::from(node.is_some() && !owed && call.replies.is_empty());
        verdict.require((usize::from(owed)..=1).contains(&call.replies.len()), Promise::AnsweredOnce, || {
            format!("call {number} has {} replies: {call:?}, ran as {runs:?}", call.replies.len())
        });
    }
    verdict.figure("calls that no fault could excuse from a reply", bound, (history.executions.len() / 10).max(1));
    verdict.figure("calls that ran, and lost their reply with a connection", excused, 0);
}

/// When what was under way at `time` has surely arrived. `faults` are in the order of their starts.
fn settled(faults: &[&Fault], time: u64, node: Option<usize>) -> u64 {
    let delays = |fault: &&&Fault| match fault.kind {
        Kind::FreezeServer => true,
        Kind::FreezeNode | Kind::FreezeBundle => node.is_none_or(|node| node == fault.target),
        _ => false,
    };
    let extend =
        |end: u64, fault: &&Fault| if fault.span.from <= end { end.max(fault.span.to + SLACK_MS) } else { end };
    faults.iter().filter(delays).fold(time + SLACK_MS, extend)
}

fn events(history: &History, verdict: &mut Verdict) {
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
fn tokens(history: &History, verdict: &mut Verdict) {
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
