//! What a module's health calls add up to, and when an unhealthy child is replaced. No I/O, and time is passed in.

use crate::lifecycle::Generation;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// The first relaunch is at once. The pause before the next doubles, from the one to the other.
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(crate) struct Health {
    /// The children that have made a health call.
    children: BTreeMap<Generation, Standing>,
    /// Why the module is unhealthy. That lasts until a child passes, however many are launched meanwhile.
    cause: Option<String>,
    backoff: Duration,
    last_relaunch: Option<Instant>,
}

enum Standing {
    Passed,
    /// It has failed this many calls in a row.
    Doubtful(usize),
    Unhealthy(String),
}

impl Health {
    /// Notes the outcome of a call. `limit` is the module's `health.failures`.
    pub(crate) fn note(&mut self, child: Generation, outcome: Result<(), String>, limit: usize) {
        let failures = match self.children.get(&child) {
            None | Some(Standing::Passed) => 1,
            Some(Standing::Doubtful(failures)) => failures + 1,
            Some(Standing::Unhealthy(_)) => limit,
        };
        let standing = match outcome {
            Ok(()) => Standing::Passed,
            Err(_) if failures < limit => Standing::Doubtful(failures),
            Err(cause) => Standing::Unhealthy(cause),
        };
        self.children.insert(child, standing);
    }

    pub(crate) fn forget(&mut self, child: Generation) {
        self.children.remove(&child);
    }

    /// Judges the module by the children that are `serving`.
    pub(crate) fn update(&mut self, serving: &[Generation]) {
        if serving.iter().any(|child| self.has_passed(*child)) {
            self.cause = None;
        } else if let Some(causes) = serving.iter().map(|child| self.cause_of(*child)).collect::<Option<Vec<_>>>()
            && let Some(cause) = causes.last()
        {
            self.cause = Some((*cause).to_owned());
        }
    }

    /// Why no child of the module works, if so.
    pub(crate) fn cause(&self) -> Option<&str> {
        self.cause.as_deref()
    }

    /// Why this child is unhealthy, if it is.
    pub(crate) fn cause_of(&self, child: Generation) -> Option<&str> {
        match self.children.get(&child)? {
            Standing::Unhealthy(cause) => Some(cause),
            Standing::Passed | Standing::Doubtful(_) => None,
        }
    }

    /// Whether its latest call has passed.
    pub(crate) fn has_passed(&self, child: Generation) -> bool {
        matches!(self.children.get(&child), Some(Standing::Passed))
    }

    /// When an unhealthy child may next be replaced.
    pub(crate) fn relaunch_at(&self, now: Instant) -> Instant {
        self.last_relaunch.map_or(now, |last| last + self.backoff)
    }

    pub(crate) fn note_relaunch(&mut self, now: Instant) {
        // A bundle that works for a moment after each launch must not start the backoff anew.
        let has_had_a_good_spell = self.last_relaunch.is_none_or(|last| now >= last + 2 * LONGEST_BACKOFF);
        self.backoff = if has_had_a_good_spell { FIRST_BACKOFF } else { (self.backoff * 2).min(LONGEST_BACKOFF) };
        self.last_relaunch = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_pause_between_relaunches_doubles_up_to_a_limit_and_a_good_spell_ends_it() {
        let mut now = Instant::now();
        let mut health = Health::default();
        let mut pauses = Vec::new();
        for _ in 0..12 {
            pauses.push((health.relaunch_at(now) - now).as_secs());
            now = health.relaunch_at(now);
            health.note_relaunch(now);
        }
        assert_eq!(pauses, [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);

        now += 2 * LONGEST_BACKOFF;
        health.note_relaunch(now);
        assert_eq!(health.relaunch_at(now), now + FIRST_BACKOFF);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_module_is_unhealthy_from_when_every_child_is_until_one_passes(
            limit in 1..4usize,
            replicas in 1..4usize,
            steps in prop::collection::vec((0..4usize, 0..8u8), 0..120),
        ) {
            let mut health = Health::default();
            let mut serving: Vec<Generation> = (0..replicas as u64).collect();
            let mut failures = vec![0; replicas];
            let mut is_unhealthy = false;

            for (number, (replica, kind)) in steps.into_iter().enumerate() {
                let replica = replica % replicas;
                match kind {
                    0 => {
                        health.forget(serving[replica]);
                        serving[replica] = 10 + number as u64;
                        failures[replica] = 0;
                    }
                    1 => {
                        health.note(serving[replica], Ok(()), limit);
                        failures[replica] = 0;
                        is_unhealthy = false;
                    }
                    _ => {
                        health.note(serving[replica], Err("no".to_owned()), limit);
                        failures[replica] += 1;
                        is_unhealthy |= failures.iter().all(|failures| *failures >= limit);
                    }
                }
                health.update(&serving);

                prop_assert_eq!(health.cause().is_some(), is_unhealthy);
                prop_assert_eq!(health.cause_of(serving[replica]).is_some(), failures[replica] >= limit);
            }
        }
    }
}
