//! How one version's recent calls have gone, for each caller.

use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};

/// Counts are halved when they reach this, so that recent calls weigh most.
const WINDOW: u32 = 256;
/// Past this many, the caller with the fewest calls is forgotten.
const MOST_CALLERS: usize = 256;
/// The pace of successes is that of the last one or two of these.
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) calls: u32,
    pub(super) failed: u32,
}

impl Counts {
    fn add(&mut self, has_failed: bool) {
        if self.calls >= WINDOW {
            self.calls /= 2;
            self.failed /= 2;
        }
        self.calls += 1;
        self.failed += u32::from(has_failed);
    }

    /// Of failures.
    pub(super) fn share(self) -> f64 {
        f64::from(self.failed) / f64::from(self.calls.max(1))
    }

    /// Between which shares the true one lies, within `z` standard deviations: Wilson's score interval.
    pub(super) fn bounds(self, z: f64) -> (f64, f64) {
        let (calls, failed) = (f64::from(self.calls), f64::from(self.failed));
        let middle = failed + z * z / 2.0;
        let spread = z * (failed * (1.0 - self.share()) + z * z / 4.0).sqrt();
        ((middle - spread) / (calls + z * z), (middle + spread) / (calls + z * z))
    }
}

#[derive(Clone, Copy)]
struct Period {
    began: Instant,
    successes: u32,
}

pub(crate) struct Tally {
    all: Counts,
    callers: FxHashMap<Box<str>, Counts>,
    earlier: Period,
    current: Period,
}

impl Tally {
    pub(crate) fn new(now: Instant) -> Self {
        let period = Period { began: now, successes: 0 };
        Self { all: Counts::default(), callers: FxHashMap::default(), earlier: period, current: period }
    }

    pub(crate) fn count(&mut self, caller: &str, has_failed: bool, now: Instant) {
        self.all.add(has_failed);
        match self.callers.get_mut(caller) {
            Some(counts) => counts.add(has_failed),
            None => self.add_caller(caller).add(has_failed),
        }

        if now >= self.current.began + PERIOD {
            let new = Period { began: now, successes: 0 };
            let has_been_idle = now >= self.current.began + 2 * PERIOD;
            self.earlier = if has_been_idle { Period { began: now - PERIOD, ..new } } else { self.current };
            self.current = new;
        }
        self.current.successes += u32::from(!has_failed);
    }

    fn add_caller(&mut self, caller: &str) -> &mut Counts {
        if self.callers.len() >= MOST_CALLERS
            && let Some((least, _)) = self.callers.iter().min_by_key(|(_, counts)| counts.calls)
        {
            self.callers.remove(&least.clone());
        }
        self.callers.entry(caller.into()).or_default()
    }

    pub(super) fn all(&self) -> Counts {
        self.all
    }

    pub(super) fn of(&self, caller: &str) -> Counts {
        self.callers.get(caller).copied().unwrap_or_default()
    }

    pub(super) fn callers(&self) -> impl Iterator<Item = (&str, Counts)> {
        self.callers.iter().map(|(caller, counts)| (&**caller, *counts))
    }

    pub(super) fn all_but(&self, caller: &str) -> Counts {
        let mut sum = Counts::default();
        for (_, counts) in self.callers().filter(|(other, _)| *other != caller) {
            sum.calls += counts.calls;
            sum.failed += counts.failed;
        }
        sum
    }

    /// Successes a second, of late.
    pub(super) fn pace(&self, now: Instant) -> f64 {
        let seconds = now.saturating_duration_since(self.earlier.began).as_secs_f64().max(0.001);
        f64::from(self.earlier.successes + self.current.successes) / seconds
    }
}
