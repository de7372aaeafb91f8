//! Acts on the health calls of the module's own children.

use super::Controller;
use crate::health::Health;
use crate::lifecycle::{Event, Generation};
use std::time::Instant;

impl Controller {
    pub(super) fn checked(&mut self, id: Generation, outcome: Result<(), String>) {
        let mut stats = self.shared.stats.lock();
        stats.health_calls_passed += u64::from(outcome.is_ok());
        stats.health_calls_failed += u64::from(outcome.is_err());
        drop(stats);

        let is_serving = self.pool.serving().contains(&id);
        let version = if is_serving { self.versions.active() } else { self.versions.requested() };
        let limit = version.config().health.as_ref().map_or(1, |health| health.failures);
        let was_unhealthy = self.health.cause_of(id).is_some();
        if let Some(cause) = outcome.as_ref().err().filter(|_| !was_unhealthy) {
            self.shared.log.mistake(cause);
        }

        self.health.note(id, outcome, limit);
        let cause = self.health.cause_of(id);
        self.dispatcher.with(|dispatcher| {
            dispatcher.set_unhealthy(id, cause.is_some());
            dispatcher.dispatch();
        });

        if let Some(cause) = cause.filter(|_| is_serving && !was_unhealthy) {
            self.shared.log.warn(&format!("unhealthy: {cause}"));
            self.shared.host.announce("unhealthy", self.pool.pid(id), cause);
        }
    }

    /// Judges the module by the children that serve.
    pub(super) fn judge_health(&mut self) {
        let was_unhealthy = self.health.cause().is_some();
        if self.versions.active().config().health.is_some() {
            let serving = self.pool.serving();
            self.health.update(&serving);
            if !serving.is_empty() {
                self.note_health_on_probation(&serving);
            }
        } else if was_unhealthy {
            self.health = Health::default();
        }

        self.causes.set_ill_health(self.health.cause());
        if was_unhealthy && self.health.cause().is_none() {
            self.shared.log.info("healthy again");
            self.shared.host.announce("healthy", None, "it is no longer unhealthy");
        }
    }

    fn unhealthy_child(&self) -> Option<Generation> {
        self.pool.serving().into_iter().find(|child| self.health.cause_of(*child).is_some())
    }

    /// When an unhealthy child is replaced. One that has crashed is too, since no call comes to launch another.
    pub(super) fn relaunch_deadline(&self) -> Option<Instant> {
        self.versions.active().config().health.as_ref()?;
        let lifecycle = self.pool.lifecycle();
        if self.halted.is_some() || self.examination.is_some() || lifecycle.is_changing() {
            return None;
        }

        let lacks_child = self.health.cause().is_some() && lifecycle.awaits_demand();
        (lacks_child || self.unhealthy_child().is_some()).then(|| self.health.relaunch_at(Instant::now()))
    }

    pub(super) fn relaunch_unhealthy(&mut self) {
        if self.relaunch_deadline().is_none_or(|deadline| deadline > Instant::now()) {
            return;
        }

        self.shared.log.info("launching it again, since it is unhealthy");
        self.health.note_relaunch(Instant::now());
        match self.unhealthy_child() {
            // These children are all that there is, so they stay until others have started.
            Some(_) if self.health.cause().is_some() => {
                self.pool.handle(Event::Replace(self.versions.running().policy()))
            }
            Some(child) => self.pool.relaunch(child),
            None => self.pool.handle(Event::Demand),
        }
    }
}
