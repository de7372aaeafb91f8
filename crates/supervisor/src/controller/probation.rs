//! Watches a new version for as long as `probation` says, and has it rolled back if it turns out bad.

use super::Controller;
use super::callers::may_differ_by_caller;
use crate::dispatcher::DispatcherHandle;
use crate::lifecycle::Generation;
use crate::shortage::Retry;
use crate::version::{History, Reason, VersionId};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// How often a probation that is past its time is looked at.
const OVERTIME_POLL: Duration = Duration::from_millis(200);

pub(super) struct OnProbation {
    id: VersionId,
    ends: Instant,
    /// The same, to be shown.
    ends_at: SystemTime,
    /// It goes on until then while the version's calls leave a doubt.
    overtime_ends: Instant,
    /// The last proven version was unhealthy too, and none since has been healthy.
    inherits_ill_health: bool,
    /// A child of it had not passed its latest health call, when one last served.
    awaits_health: bool,
    /// One caller can crash a child of its own, so it takes a second.
    crashed_for: Option<Arc<str>>,
    verdict: Option<String>,
    /// It has failed, and the previous version cannot be run.
    is_stuck: bool,
    /// For a rollback that has failed through a shortage.
    retry: Retry,
}

impl Controller {
    /// Another release is about to become the history's active one.
    pub(super) fn discard_if_found_bad(&mut self) {
        let active = self.releases.history.active().map(|active| &active.release.id);
        if let Some(probation) = self.probation.as_ref().filter(|probation| Some(&probation.id) == active)
            && let Some(cause) = probation.verdict.clone()
        {
            self.record(|history| history.discard_active(&cause, SystemTime::now()));
        }
    }

    /// Begins or ends a probation, now that a child of the history's active version serves.
    pub(super) fn follow_history_with_probation(&mut self) {
        let config = self.versions.active().config().clone();
        self.shared.outcomes.set_on(config.probation.is_some());

        let history = self.releases.history.clone();
        let Some(active) = history.active() else { return };
        match config.probation {
            _ if active.is_proven => self.end_probation(false),
            Some(_) if self.probation.as_ref().is_some_and(|probation| probation.id == active.release.id) => {}
            Some(length) if history.previous().is_some() => {
                self.shared.log.info(&format!("{} is on probation for {length:?}", active.name()));
                self.begin_probation(active.release.id.clone(), length, config.call_timeout);
            }
            _ => {
                self.record(History::prove);
                self.end_probation(true);
            }
        }
        self.shared.outcomes.retain_tools(|tool| config.exposes(tool));
    }

    fn begin_probation(&mut self, id: VersionId, length: Duration, call_timeout: Duration) {
        let tools_before = self.listing.iter().flat_map(|listing| &listing.tools).map(|tool| tool.name.clone());
        self.shared.outcomes.begin_probation(tools_before.collect());

        let earlier = self.probation.take();
        let ends = Instant::now() + length;
        self.probation = Some(Box::new(OnProbation {
            id,
            ends,
            ends_at: SystemTime::now() + length,
            overtime_ends: ends + length + call_timeout,
            inherits_ill_health: earlier.map_or(self.health.cause().is_some(), |earlier| earlier.inherits_ill_health),
            awaits_health: false,
            crashed_for: None,
            verdict: None,
            is_stuck: false,
            retry: Retry::default(),
        }));
    }

    fn end_probation(&mut self, has_passed: bool) {
        if self.probation.take().is_some() {
            self.shared.outcomes.end_probation(has_passed);
        }
    }

    pub(super) fn note_stuck_with_version(&mut self) {
        if let Some(probation) = &mut self.probation {
            probation.is_stuck = true;
            if self.was_shortage {
                probation.retry.schedule(Instant::now());
            }
        }
    }

    pub(super) fn rollback_retry_due(&self) -> Option<Instant> {
        self.probation.as_ref()?.retry.due()
    }

    /// The verdict stands, so [`Controller::judge_probation`] begins the rollback again.
    pub(super) fn retry_rollback_if_due(&mut self, now: Instant) {
        if let Some(probation) = &mut self.probation
            && probation.retry.take_if_due(now)
        {
            probation.is_stuck = false;
        }
    }

    pub(super) fn is_stuck_with_version(&self) -> bool {
        self.probation.as_ref().is_some_and(|probation| probation.is_stuck)
    }

    pub(super) fn probation_ends(&self) -> Option<SystemTime> {
        self.probation.as_ref().filter(|probation| !probation.is_stuck).map(|probation| probation.ends_at)
    }

    /// A child that was serving has ended unasked. The end of a session with a remote server is routine.
    pub(super) fn note_crash_on_probation(&mut self, cause: &str) {
        if let Some(probation) = &mut self.probation
            && !self.versions.active().config().is_remote()
        {
            probation.verdict.get_or_insert_with(|| cause.to_owned());
        }
    }

    pub(super) fn note_failed_start_on_probation(&mut self) {
        if self.was_shortage {
            return;
        }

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

    /// `serving` are the children that serve, of which there is at least one.
    pub(super) fn note_health_on_probation(&mut self, serving: &[Generation]) {
        let Some(probation) = &mut self.probation else { return };
        probation.awaits_health = !serving.iter().all(|child| self.health.has_passed(*child));
        probation.inherits_ill_health &= !serving.iter().any(|child| self.health.has_passed(*child));

        let ill_health = serving.iter().find_map(|child| self.health.cause_of(*child));
        if let Some(cause) = ill_health.filter(|_| !probation.inherits_ill_health) {
            probation.verdict.get_or_insert_with(|| cause.to_owned());
        }
    }

    pub(super) fn awaits_health_on_probation(&self) -> bool {
        self.versions.active().config().health.is_some()
            && self.probation.as_ref().is_some_and(|probation| probation.awaits_health && !probation.is_stuck)
    }

    pub(super) fn probation_deadline(&self) -> Option<Instant> {
        let probation =
            self.probation.as_ref().filter(|probation| probation.verdict.is_none() && self.halted.is_none())?;
        let calls = self.shared.outcomes.with_probation(|calls| calls.deadline());

        let now = Instant::now();
        let end = if now < probation.ends { probation.ends } else { now + OVERTIME_POLL };
        Some(calls.map_or(end, |calls| calls.min(end)))
    }

    fn has_lasted(&self, probation: &OnProbation, now: Instant) -> bool {
        if now < probation.ends || self.awaits_health_on_probation() {
            return false;
        }

        let is_busy = |dispatcher: &Arc<DispatcherHandle>| dispatcher.with(|dispatcher| dispatcher.in_flight() > 0);
        let has_open_calls = is_busy(&self.dispatcher) || self.callers.dispatchers().iter().any(is_busy);
        let is_in_doubt = self.shared.outcomes.with_probation(|calls| Some(calls.is_in_doubt(has_open_calls)));
        now >= probation.overtime_ends || is_in_doubt != Some(true)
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

        match probation.verdict.clone() {
            // A version that is starting may be the remedy.
            Some(_) if self.rollback.is_some() || self.is_changing_version() => {}
            Some(cause) => drop(self.begin_rollback(Reason::Probation, &cause)),
            None if self.probation.as_ref().is_some_and(|probation| self.has_lasted(probation, now)) => {
                self.shared.log.info("its probation is over, and the new version stays");
                self.record(History::prove);
                self.end_probation(true);
            }
            None => {}
        }
    }
}
