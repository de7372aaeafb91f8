//! Judges a history. A promise that the history did not put to the test is a violation too.

mod answers;
mod audit;
mod callers;
mod jetstream;

use crate::history::{Call, Execution, History, Kind};
use std::collections::BTreeMap;
use std::fmt;

/// How soon after the last fault everything must work again.
const RECOVERY_MS: u64 = 30_000;
/// How many violations of each promise are printed.
const MOST_SHOWN: usize = 8;

/// What is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// No call is run twice or answered wrongly.
    RunOnce,
    /// Every call that a surviving node or gateway took is answered once.
    AnsweredOnce,
    /// Every acknowledged event is in the stream once, and reaches its reaction.
    StoredOnce,
    /// No exclusive seat is served under a stale token.
    Fenced,
    /// No process is left.
    NothingLeft,
    /// No answer, question or state reaches the wrong caller.
    RightCaller,
    /// No forbidden call runs, and no granted one is forbidden.
    Guarded,
    /// A lost session is told.
    LossTold,
    /// Every call that ran has an audit record, unless its node was killed or the loss was counted.
    Audited,
    /// Once the faults stop, every module soon serves a good version.
    Recovers,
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

/// A call with its number, and each time that it reached a bundle.
struct Case<'a> {
    number: usize,
    call: &'a Call,
    runs: Vec<&'a Execution>,
}

impl fmt::Display for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "call {}, {:?}, ran as {:?}", self.number, self.call, self.runs)
    }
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
        for (name, count) in &self.figures {
            writeln!(f, "{count:>8}  {name}")?;
        }

        let mut counts = BTreeMap::<_, usize>::new();
        for (promise, what) in &self.violations {
            let count = counts.entry(promise).or_default();
            *count += 1;
            if *count <= MOST_SHOWN {
                writeln!(f, "{promise:?}: {what}")?;
            }
        }
        writeln!(f, "{:>8}  violations {counts:?}", self.violations.len())
    }
}

/// Checks every promise.
pub fn check(history: &History) -> Verdict {
    let mut verdict = Verdict::default();
    let sent = |call: Option<&Call>| call.map_or(0, |call| call.sent as usize);
    verdict.figure("seconds", (sent(history.calls.last()) - sent(history.calls.first())) / 1000, 0);
    verdict.figure("faults", history.faults.len(), 1);
    let rarest = Kind::ALL.map(|kind| history.faults.iter().filter(|fault| fault.kind == kind).count());
    verdict.figure("faults of the rarest kind", rarest.into_iter().min().unwrap_or(0), 1);

    let mut cases: Vec<_> =
        history.calls.iter().enumerate().map(|(number, call)| Case { number, call, runs: Vec::new() }).collect();
    for run in &history.executions {
        match cases.get_mut(run.call) {
            Some(case) => case.runs.push(run),
            None => verdict.require(false, Promise::RunOnce, || format!("nobody sent {run:?}")),
        }
    }

    answers::outcomes(&cases, &mut verdict);
    answers::replies(history, &cases, &mut verdict);
    callers::names(&cases, &mut verdict);
    callers::questions(history, &cases, &mut verdict);
    callers::sessions(&cases, &mut verdict);
    audit::records(history, &mut verdict);
    jetstream::events(history, &mut verdict);
    jetstream::tokens(history, &mut verdict);
    recoveries(history, &mut verdict);
    verdict.figure("processes that had to end", history.doomed, 1);
    verdict.require(history.left.is_empty(), Promise::NothingLeft, || format!("{:?} lived on", history.left));
    verdict
}

fn recoveries(history: &History, verdict: &mut Verdict) {
    for recovery in &history.recoveries {
        verdict.require(recovery.millis <= RECOVERY_MS, Promise::Recovers, || format!("{recovery:?}"));
    }
    let is_deploy = |kind| matches!(kind, Kind::Swap | Kind::Reload | Kind::GoodRelease | Kind::BadRelease);
    let deploys = history.faults.iter().filter(|fault| is_deploy(fault.kind)).count();
    verdict.figure(format!("deploys that ran within seconds, of {deploys}"), history.prompt_deploys, deploys / 2);
    verdict.figure("rollbacks", history.rollbacks, 1);
    verdict.figure("times that the faults stopped", history.recoveries.len(), 1);
    if let Some(slowest) = history.recoveries.iter().max_by_key(|recovery| recovery.millis) {
        verdict.figure(format!("ms for the slowest recovery, last of {}", slowest.last), slowest.millis as usize, 0);
    }
}
