//! Every call that ran is in its node's audit log, once and under its caller's name.

use super::{Promise, Verdict};
use crate::history::{Execution, Fault, History, Kind};
use std::collections::BTreeSet;

/// A killed node may lack the records of the calls that began this recently. A call can be open for twice its timeout
/// if it asks a question, and longer if the node is frozen.
const UNWRITTEN_MS: u64 = 8000;

pub(super) fn records(history: &History, verdict: &mut Verdict) {
    let mut lives: Vec<_> = history.lives.iter().map(|life| (life, Vec::<&Execution>::new())).collect();
    lives.sort_by_key(|(life, _)| life.span.from);
    for run in &history.executions {
        match lives.iter_mut().rfind(|(life, _)| life.node == run.node && life.span.from <= run.at) {
            Some((_, runs)) => runs.push(run),
            None => verdict.require(false, Promise::Audited, || format!("no node was running for {run:?}")),
        }
    }

    let (mut recorded, mut killed, mut counted) = (0, 0, 0);
    for (life, runs) in lives {
        let mut audited = BTreeSet::new();
        for (number, caller) in &life.audited {
            let is_right = history.calls.get(*number).is_some_and(|call| call.caller == *caller);
            verdict.require(audited.insert(*number) && is_right, Promise::Audited, || {
                format!("the record of call {number} by {caller} on n{} is wrong or repeated", life.node)
            });
        }

        let missing: Vec<_> = runs.iter().filter(|run| !audited.contains(&run.call)).collect();
        let unexcused: Vec<_> =
            missing.iter().filter(|run| !life.is_killed || run.at + UNWRITTEN_MS < life.span.to).collect();
        verdict.require(unexcused.len() <= life.records_lost, Promise::Audited, || {
            let (count, lost) = (unexcused.len(), life.records_lost);
            format!("{count} calls have no record, and {lost} were counted as lost; the first is {:?}", unexcused[0])
        });

        for run in &unexcused {
            let was_full = |fault: &Fault| {
                let is_near = fault.span.from <= run.at + UNWRITTEN_MS && run.at <= fault.span.to;
                fault.kind == Kind::FullDisk && fault.target == run.node && is_near
            };
            verdict.require(history.faults.iter().any(was_full), Promise::Audited, || {
                format!("{run:?} has no record, though its node had room for one")
            });
        }

        recorded += runs.len() - missing.len();
        killed += missing.len() - unexcused.len();
        counted += unexcused.len();
    }
    verdict.figure("calls that ran and have an audit record", recorded, 1);
    verdict.figure("calls that ran and have none, since their node was killed", killed, 0);
    verdict.figure("calls that ran and have none, which was counted", counted, 0);
}
