//! Each call runs at most once, gets one reply, and is told the truth.

use super::{Case, Promise, Verdict};
use crate::history::{CALL_TIMEOUT, Entry, Fault, History, Kind, Life, Reply, Route};
use std::collections::BTreeMap;

/// How long a message may take where nothing is frozen, and how long servers take to learn of a change.
const SLACK_MS: u64 = 1000;
/// How long before its end a node may have left its subjects.
const STOPPING_MS: u64 = 10_000;

pub(super) fn outcomes(cases: &[Case<'_>], verdict: &mut Verdict) {
    let mut tally = BTreeMap::<&str, usize>::new();
    for case in cases {
        let Case { call, runs, .. } = case;
        let is_once = runs.len() <= 1 && runs.iter().all(|run| run.tool == call.route.tool());
        let is_truthful = call.replies.iter().all(|reply| is_true_of(reply, case));
        verdict.require(is_once && is_truthful, Promise::RunOnce, || case.to_string());

        let outcome = match call.replies.first() {
            _ if call.succeeded() => continue,
            Some(Reply::Failed(kind)) => kind,
            Some(Reply::NoResponders) => "taken by nobody",
            Some(Reply::Unanswered) => "told by a gateway that no answer came",
            Some(Reply::Published(_)) => "event not acknowledged",
            Some(Reply::Asked(_)) => "question refused",
            Some(_) => "garbled",
            None => "no reply",
        };
        *tally.entry(outcome).or_default() += 1;
    }

    verdict.figure("calls", cases.len(), 1);
    verdict.figure("calls through a gateway", cases.iter().filter(|case| case.call.is_by_gateway()).count(), 1);
    let on_bus = Route::ON_BUS.map(|route| (route, false));
    for (route, by_gateway) in on_bus.into_iter().chain(Route::BY_GATEWAY.map(|route| (route, true))) {
        let calls = cases.iter().map(|case| case.call).filter(|call| call.is_granted());
        let calls: Vec<_> = calls.filter(|call| call.route == route && call.is_by_gateway() == by_gateway).collect();
        let way = if by_gateway { "through a gateway" } else { "on the bus" };
        let succeeded = calls.iter().filter(|call| call.succeeded()).count();
        verdict.figure(format!("succeeded by {route:?} {way}, of {}", calls.len()), succeeded, 1);
    }
    for (outcome, count) in tally {
        verdict.figure(outcome, count, 0);
    }
}

fn is_true_of(reply: &Reply, Case { number, call, runs }: &Case<'_>) -> bool {
    match reply {
        Reply::Answer { call, pid } => call == number && runs.iter().any(|run| run.pid == *pid),
        Reply::Published(_) | Reply::Asked(_) => !runs.is_empty(),
        Reply::Failed(kind) => match kind.as_str() {
            "exited" | "timeout" => true,
            "tool_error" => call.route == Route::Release && !runs.is_empty(),
            "session_lost" => call.route.is_in_session() && runs.is_empty(),
            "busy" | "unavailable" | "forbidden" => runs.is_empty(),
            _ => false,
        },
        Reply::NoResponders => runs.is_empty(),
        Reply::Unanswered => true,
        Reply::Garbled(_) => false,
    }
}

pub(super) fn replies(history: &History, cases: &[Case<'_>], verdict: &mut Verdict) {
    let mut faults: Vec<_> = history.faults.iter().collect();
    faults.sort_by_key(|fault| fault.span.from);

    // Each on the bus, and through a gateway.
    let (mut calls, mut bound) = ([0, 0], [0, 0]);
    let mut excused = 0;
    let mut last_uses = BTreeMap::new();
    for case in cases {
        let is_owed = match case.call.entry {
            Entry::Server(server) => {
                !may_have_crossed(case, history, &faults) && is_owed_by_node(case, server, &faults)
            }
            Entry::Gateway { number, session } => {
                let last_use = last_uses.insert(session, case.call.sent).unwrap_or(case.call.sent);
                is_owed_by_gateway(case, number, last_use, &faults)
            }
        };
        let count = case.call.replies.len();
        verdict.require((usize::from(is_owed)..=1).contains(&count), Promise::AnsweredOnce, || {
            format!("{count} replies to {case}")
        });
        calls[usize::from(case.call.is_by_gateway())] += 1;
        bound[usize::from(case.call.is_by_gateway())] += usize::from(is_owed);
        excused += usize::from(!is_owed && count == 0 && !case.runs.is_empty());
    }
    verdict.figure("calls on the bus that no fault could excuse from a reply", bound[0], (calls[0] / 10).max(1));
    verdict.figure("calls through a gateway that no fault could excuse", bound[1], (calls[1] / 2).max(1));
    verdict.figure("calls that ran, and lost their reply with a connection", excused, 0);
}

/// A gateway answers whatever becomes of the bus. Only its own death excuses it, and that also ends its sessions: the
/// first call after it finds that out, however much later. `last_use` is when the session's previous call was sent.
fn is_owed_by_gateway(case: &Case<'_>, gateway: usize, last_use: u64, faults: &[&Fault]) -> bool {
    let ended = case.call.ended.unwrap_or(u64::MAX);
    !faults.iter().any(|fault| {
        let overlaps = fault.span.from <= ended && last_use <= fault.span.to + SLACK_MS;
        fault.kind == Kind::KillGateway && fault.target == gateway && overlaps
    })
}

/// A request whose only subscriber leaves while it is between two servers is taken by nobody. An exclusive seat changes
/// hands whenever a renewal is late, and a node's own subjects go when it stops.
fn may_have_crossed(Case { call, runs, .. }: &Case<'_>, history: &History, faults: &[&Fault]) -> bool {
    let was_stopping = |life: &Life| {
        life.span.to <= settled(faults, call.sent + STOPPING_MS, None)
            && call.sent <= settled(faults, life.span.to, None)
    };
    match call.route {
        Route::Exclusive => runs.is_empty(),
        Route::Bypass => runs.is_empty() && history.lives.iter().any(was_stopping),
        _ => false,
    }
}

/// A reply may be missing only if the caller's server was killed or cut off, or the way to the node that ran the call
/// was broken, while the call was under way. A shared call that no bundle saw could have gone to any node.
fn is_owed_by_node(Case { call, runs, .. }: &Case<'_>, server: usize, faults: &[&Fault]) -> bool {
    let node = runs.first().map(|run| run.node);
    let began = runs.first().map_or(call.sent, |run| run.at);
    let over = settled(faults, began + longest_wait(call.route, node.is_some()), node);
    let breaks = |fault: &&Fault| {
        let was_still_felt = || call.sent <= settled(faults, fault.span.to, None);
        match node {
            _ if fault.span.from > over => false,
            _ if fault.servers.contains(&server) => was_still_felt(),
            Some(node) => fault.severed.contains(&node) && call.sent <= fault.span.to,
            None => !(fault.severed.is_empty() && fault.servers.is_empty()) && was_still_felt(),
        }
    };
    // Faults last seconds, so those of minutes ago cannot have touched it.
    let first = faults.partition_point(|fault| fault.span.from + 180_000 < call.sent);
    !faults[first..].iter().take_while(|fault| fault.span.from <= over).any(breaks)
}

/// How long a call may wait for something that another fault has taken away.
fn longest_wait(route: Route, has_run: bool) -> u64 {
    let timeout = CALL_TIMEOUT.as_millis() as u64;
    match route {
        Route::Question => 2 * timeout,
        Route::Publish | Route::Remote | Route::Release => timeout,
        _ if has_run => 0,
        _ => timeout,
    }
}

/// When what was under way at `time` has surely arrived. `faults` are in the order of their starts.
fn settled(faults: &[&Fault], time: u64, node: Option<usize>) -> u64 {
    let delays = |fault: &Fault| match fault.kind {
        Kind::FreezeServer | Kind::Split | Kind::OneWaySplit | Kind::SlowLinks => true,
        Kind::FreezeNode | Kind::FreezeBundle => node.is_none_or(|node| node == fault.target),
        _ => false,
    };

    let mut end = time + SLACK_MS;
    for fault in faults {
        if fault.span.from > end {
            break;
        }
        if delays(fault) {
            end = end.max(fault.span.to + SLACK_MS);
        }
    }
    end
}
