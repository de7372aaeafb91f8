//! Watches a new version for as long as `probation` says, and has it rolled back if it turns out bad.

use super::Controller;
use super::callers::may_differ_by_caller;
use crate::version::{History, Reason, VersionId};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

pub(super) struct OnProbation {
    id: VersionId,
    ends: Instant,
    /// The same, to be shown.
    ends_at: SystemTime,
    /// The version before was unhealthy too, and this one has not been healthy yet.
    inherits_ill_health: bool,
    /// One caller can crash a child of its own, so it takes a second.
    crashed_for: Option<Arc<str>>,
    verdict: Option<String>,
    /// It has failed, and the previous version cannot be run.
    is_stuck: bool,
}

impl Controller {
    /// Begins or ends a probation, now that a child of the history's active version serves.
    pub(super) fn follow_history_with_probation(&mut self) {
        let length = self.versions.active().config().probation;
        self.shared.outcomes.set_on(length.is_some());

        let Some(active) = self.releases.history.active() else { return };
        let id = active.release.id.clone();
        match length {
            _ if active.is_proven => self.end_probation(true),
            Some(_) if self.probation.as_ref().is_some_and(|probation| probation.id == id) => {}
            Some(length) if self.releases.history.previous().is_some() => {
                self.shared.log.info(&format!("{} is on probation for {length:?}", active.name()));
                self.shared.outcomes.begin_probation(self.listing.clone());
                self.probation = Some(Box::new(OnProbation {
                    id,
                    ends: Instant::now() + length,
                    ends_at: SystemTime::now() + length,
                    inherits_ill_health: self.health.cause().is_some(),
                    crashed_for: None,
                    verdict: None,
                    is_stuck: false,
                }));
            }
            _ => {
                self.record(History::prove);
                self.end_probation(true);
            }
        }
    }

    /// `stays` says whether calls go on to the version that was on probation, or to a later one.
    pub(super) fn end_probation(&mut self, stays: bool) {
        if self.probation.take().is_some() {
            self.shared.outcomes.end_probation(stays);
        }
    }

    pub(super) fn note_stuck_with_version(&mut self) {
        if let Some(probation) = &mut self.probation {
            probation.is_stuck = true;
            self.shared.outcomes.end_probation(true);
        }
    }

    pub(super) fn is_stuck_with_version(&self) -> bool {
        self.probation.as_ref().is_some_and(|probation| probation.is_stuck)
    }

    pub(super) fn probation_ends(&self) -> Option<SystemTime> {
        self.probation.as_ref().filter(|probation| !probation.is_stuck).map(|probation| probation.ends_at)
    }

    /// The first cause is the one that counts.
    fn fail_probation(&mut self, cause: String) {
        if let Some(probation) = &mut self.probation {
            probation.verdict.get_or_insert(cause);
        }
    }

    /// A child that was serving has ended unasked. The end of a session with a remote server is routine.
    pub(super) fn note_crash_on_probation(&mut self, cause: &str) {
        if !self.versions.active().config().is_remote() {
            self.fail_probation(cause.to_owned());
        }
    }

    pub(super) fn note_failed_start_on_probation(&mut self) {
        let is_relaunch = self.versions.candidate().is_none() && !may_differ_by_caller(self.versions.active());
        if is_relaunch && self.releases.failed.as_ref().is_some_and(|failed| self.releases.history.is_active(failed)) {
            self.note_crash_on_probation(&self.latest_loss.clone());
        }
    }

    /// Every caller can read the verdict, and one caller's cause may be private.
    pub(super) fn caller_crashed(&mut self, caller: Arc<str>) {
        let Some(probation) = &mut self.probation else { return };
        if *probation.crashed_for.get_or_insert(caller.clone()) != caller {
            self.note_crash_on_probation("the children of two callers have crashed; see the log");
        }
    }

    pub(super) fn note_health_on_probation(&mut self, ill_health: Option<&str>, has_passed: bool) {
        let Some(probation) = &mut self.probation else { return };
        probation.inherits_ill_health &= !has_passed;
        if let Some(cause) = ill_health.filter(|_| !probation.inherits_ill_health) {
            self.fail_probation(cause.to_owned());
        }
    }

    pub(super) fn probation_deadline(&self) -> Option<Instant> {
        let probation = self.probation.as_ref().filter(|probation| probation.verdict.is_none())?;
        let calls = self.shared.outcomes.with_probation(|calls| calls.deadline());
        let end = Some(probation.ends).filter(|_| !self.awaits_health_call());
        calls.into_iter().chain(end).min().filter(|_| self.halted.is_none())
    }

    /// Ends the probation if the version has failed it, or has lasted.
    pub(super) fn judge_probation(&mut self) {
        let Some(probation) = self.probation.as_mut().filter(|probation| !probation.is_stuck) else { return };
        let now = Instant::now();
        let by_calls = self.shared.outcomes.with_probation(|calls| {
            calls.judge(now);
            calls.verdict().map(str::to_owned)
        });
        probation.verdict = probation.verdict.take().or(by_calls);

        match (probation.verdict.clone(), probation.ends) {
            // A version that is starting may be the remedy.
            (Some(_), _) if self.rollback.is_some() || self.is_changing_version() => {}
            (Some(cause), _) => drop(self.begin_rollback(Reason::Probation, &cause)),
            (None, ends) if ends <= now && !self.awaits_health_call() => {
                self.shared.log.info("the new version has passed its probation");
                self.record(History::prove);
                self.end_probation(true);
            }
            (None, _) => {}
        }
    }
}
