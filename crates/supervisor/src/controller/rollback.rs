//! Returns to the previous version, for an operator or because the active one has failed its probation.

use super::Controller;
use crate::command::Requester;
use crate::version::{Reason, Rejected, Version};
use mesh_config::ModuleConfig;
use std::sync::Arc;
use std::time::SystemTime;

/// One that is under way.
pub(super) struct Rollback {
    reason: Reason,
    cause: String,
    /// The settings of the version that is left.
    config: Arc<ModuleConfig>,
}

impl Controller {
    pub(super) fn roll_back_by_hand(&mut self, from: Option<&str>, requester: Requester) {
        let history = &self.releases.history;
        if history.barred().any(|barred| from == Some(&barred.id.short())) {
            return drop(requester.send(Ok(())));
        }

        let name = &self.shared.name;
        let active = history.active().map(|active| active.release.id.short());
        let refusal = if let Some(halted) = &self.halted {
            halted.clone()
        } else if from.is_some() && from != active.as_deref() {
            format!("another version of {name} has taken over meanwhile")
        } else if self.is_changing_version() {
            format!("a new version of {name} is starting; try again when it has taken over or failed")
        } else if self.begin_rollback(Reason::Operator, "an operator asked for it") {
            return self.requesters.push(requester);
        } else {
            format!("{} has had no earlier version on this node", self.shared.name)
        };
        let _ = requester.send(Err(refusal));
    }

    /// Says whether there is a previous version.
    pub(super) fn begin_rollback(&mut self, reason: Reason, cause: &str) -> bool {
        let Some(previous) = self.releases.history.previous() else { return false };
        let version = Version::returning_to(&previous.release, self.versions.active().config());
        self.shared.log.warn(&format!("rolling back to {}: {cause}", previous.name()));

        // Calls wait for the previous version only if the active one is known to fail them.
        if reason == Reason::Probation {
            self.callers.set_suspended(true);
            self.dispatcher.with(|dispatcher| {
                dispatcher.set_suspended(true);
                dispatcher.admit_new_children();
            });
        }
        let config = self.versions.active().config().clone();
        self.rollback = Some(Rollback { reason, cause: cause.to_owned(), config });
        self.propose(version);
        true
    }

    /// The candidate has taken over.
    pub(super) fn finish_rollback(&mut self) {
        let Some(Rollback { reason, cause, config }) = self.rollback.take() else { return };
        self.record(|history| history.roll_back(reason, &cause, SystemTime::now()));

        // What an operator has returned to stays until they deploy again.
        if reason == Reason::Operator {
            self.disk_retry = None;
        }

        // A second rollback leaves the settings that are asked for as far behind as the first did.
        if self.versions.requested().config() == &config {
            self.held_back = Some(config);
        }

        let mut stats = self.shared.stats.lock();
        stats.rollbacks_by_hand += u64::from(reason == Reason::Operator);
        stats.rollbacks_on_probation += u64::from(reason == Reason::Probation);
        drop(stats);

        if let Some(barred) = self.releases.history.rejected().first().cloned() {
            self.show_rollback(&barred);
            let message = self.describe_rollback(&barred);
            self.shared.log.warn(&message);
            self.shared.host.announce("rollback", None, &message);
        }
    }

    /// The previous version has not started, so the active one stays.
    pub(super) fn abandon_rollback(&mut self, rollback: Rollback) {
        self.callers.set_suspended(false);
        self.dispatcher.with(|dispatcher| dispatcher.set_suspended(false));
        let failure = format!("the previous version cannot be run: {}", self.latest_loss);
        self.shared.log.warn(&format!("not rolled back: {failure}"));

        if rollback.reason == Reason::Probation {
            let reason = format!("{}; {failure}", rollback.cause);
            let stays = if self.was_shortage { "stays until it can be rolled back" } else { "stays" };
            self.causes.set_change(
                format!("the new version failed its probation, and {stays}: {reason}"),
                &reason,
                None,
            );
            self.note_stuck_with_version();
        }
        self.outcome = Some(Err(failure));
    }

    /// At the node's start: the version on disk is one that was rolled back.
    pub(super) fn resume_rollback(&mut self, barred: &Rejected) {
        let Some(active) = self.releases.history.active() else { return };
        let kept = Version::returning_to(&active.release, self.versions.active().config());

        self.held_back = Some(self.versions.requested().config().clone());
        self.pool.adopt(kept.policy());
        self.versions.keep(kept);
        self.shared.host.activate(self.versions.active().config());
        self.roll_out(None);
        self.show_rollback(barred);
        self.shared.log.warn(&self.describe_rollback(barred));
    }

    /// An operator's rollback is no failure, and shows as a warning.
    fn show_rollback(&mut self, barred: &Rejected) {
        if barred.reason == Reason::Probation {
            self.causes.set_change(self.describe_rollback(barred), &self.describe_rollback(barred), Some(barred.time));
        }
    }

    pub(super) fn describe_rollback(&self, barred: &Rejected) -> String {
        let active = self.releases.history.active().map(|active| active.name()).unwrap_or_default();
        format!("{} was rolled back, and {active} serves: {}", barred.name(), barred.cause)
    }
}
