//! Whether a new version fails clearly more of its calls than the one before it. No I/O, and time is passed in.
//!
//! The node cannot tell a bad version from bad arguments by a call alone, so it looks at whose calls fail. All
//! anonymous callers count as one, and so do all reactions. A version is bad if:
//!
//! 1. Two callers, and a quarter of all, each fail clearly more often than they did before. Or:
//! 2. Nearly every call fails, which was not so before, and that is not the doing of one caller:
//!    - Other callers than the one with the most failures fail too. Or no other has had a success, and:
//!    - The caller is named, and is the only one that the version before had served well. Or:
//!    - The caller is not named, and successes have dried up. Bad arguments add failures to the successes of others,
//!      while a bad version takes the successes away.

mod tally;

pub(crate) use tally::Tally;

use mesh_protocol::{ANONYMOUS, NODE_CALLER};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};
use tally::Counts;

/// No fewer calls are judged.
const FEWEST_CALLS: u32 = 10;
const NEARLY_ALL: f64 = 0.9;
/// By this much the share of failures must have risen, beyond what chance explains.
const MARGIN: f64 = 0.1;
/// Chance is allowed this many standard deviations. The new version is judged after every call, so it needs more.
const DOUBT_NEW: f64 = 3.0;
const DOUBT_OLD: f64 = 2.0;
/// To see whether successes have dried up, it waits as long as the old version took for this many, within a limit.
const SUCCESSES_AWAITED: f64 = 20.0;
const LONGEST_WAIT: Duration = Duration::from_secs(3);
/// A version that has had that many successes itself is given twice as long, within these bounds. Any lull among good
/// callers during a flood would otherwise undo it.
const WAIT_ONCE_WORKING: RangeInclusive<Duration> = LONGEST_WAIT..=Duration::from_secs(30);
/// One that has had any success is given the time for this many, so that a slow caller can come again.
const SLOW_SUCCESSES_AWAITED: f64 = 4.0;
/// Successes have dried up if they come at less than this share of their old pace.
const DRIED_UP: f64 = 0.25;

/// The calls of a version on probation.
pub(crate) struct Probation {
    before: Tally,
    /// Successes a second, when the version before was replaced.
    pace_before: f64,
    now: Tally,
    successes: u32,
    /// Since nearly every call has been failing.
    drought: Option<Drought>,
    verdict: Option<String>,
}

struct Drought {
    since: Instant,
    /// Successes a second that are to be expected.
    pace: f64,
    /// Zero if there were too few successes for their absence to show.
    wait: Duration,
    successes: u32,
    /// The wait is over, and has been acted on.
    was_judged: bool,
}

impl Probation {
    pub(crate) fn new(before: Tally, now: Instant) -> Self {
        Self::at_pace(before.pace(now), before, now)
    }

    /// For a version that replaces this one. It is compared with the same, since this one may be bad.
    pub(crate) fn next(self, now: Instant) -> Self {
        Self::at_pace(self.pace_before, self.before, now)
    }

    fn at_pace(pace_before: f64, before: Tally, now: Instant) -> Self {
        Self { pace_before, before, now: Tally::new(now), successes: 0, drought: None, verdict: None }
    }

    /// Counts a call. Says whether [`Probation::verdict`] or [`Probation::deadline`] has changed.
    pub(crate) fn count(&mut self, caller: &str, has_failed: bool, now: Instant) -> bool {
        self.now.count(caller, has_failed, now);
        if self.verdict.is_some() {
            return false;
        }

        let deadline = self.deadline();
        self.successes = self.successes.saturating_add(u32::from(!has_failed));
        if !self.fails_nearly_all() {
            self.drought = None;
        } else if let Some(drought) = &mut self.drought {
            drought.successes = drought.successes.saturating_add(u32::from(!has_failed));
        } else {
            self.drought = Some(self.begin_drought(now));
        }

        if has_failed {
            self.judge(now);
        }
        self.verdict.is_some() || (deadline.is_none() && self.deadline().is_some())
    }

    /// When [`Probation::judge`] is due although no call may come.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let drought = self.drought.as_ref().filter(|drought| !drought.was_judged && self.verdict.is_none())?;
        Some(drought.since + drought.wait)
    }

    /// Why the version is bad, if it is. It names no caller, since everybody may read it.
    pub(crate) fn verdict(&self) -> Option<&str> {
        self.verdict.as_deref()
    }

    pub(crate) fn judge(&mut self, now: Instant) {
        if self.verdict.is_none() && (self.has_two_witnesses() || self.fails_for_everybody(now)) {
            let (new, old) = (self.now.all(), self.before.all());
            let before = match old.calls {
                0 => String::new(),
                calls => format!(", and the one before it {} of {calls}", old.failed),
            };
            self.verdict = Some(format!("it failed {} of its last {} calls{before}", new.failed, new.calls));
        }

        if let Some(drought) = &mut self.drought {
            drought.was_judged |= now >= drought.since + drought.wait;
        }
    }

    /// Whether more calls may yet show that it is bad: it has had no success, or nearly all fail of late.
    pub(crate) fn is_in_doubt(&self, has_open_calls: bool) -> bool {
        self.deadline().is_some() || (self.successes == 0 && (has_open_calls || self.now.all().calls > 0))
    }

    /// The calls that a later version is compared with: those of this one only if it has passed.
    pub(crate) fn end(self, has_passed: bool) -> Tally {
        if has_passed { self.now } else { self.before }
    }

    fn has_two_witnesses(&self) -> bool {
        let (mut judged, mut witnesses) = (0, 0);
        for (caller, counts) in self.now.callers().filter(|(_, counts)| counts.calls >= FEWEST_CALLS) {
            judged += 1;
            witnesses += usize::from(counts.share() > MARGIN && is_clearly_worse(counts, self.before.of(caller)));
        }
        witnesses >= 2 && witnesses * 4 >= judged
    }

    fn fails_nearly_all(&self) -> bool {
        let all = self.now.all();
        all.calls >= FEWEST_CALLS
            && all.share() >= NEARLY_ALL
            && all.bounds(DOUBT_NEW).0 > f64::max(0.5, self.before.all().share() + MARGIN)
    }

    fn fails_for_everybody(&self, now: Instant) -> bool {
        let Some(drought) = &self.drought else { return false };
        let Some((worst, _)) = self.now.callers().max_by_key(|(_, counts)| counts.failed) else { return false };

        let others = self.now.all_but(worst);
        if others.calls >= 5 && others.share() >= 0.8 && others.bounds(DOUBT_OLD).0 > self.before.all_but(worst).share()
        {
            return true;
        }
        if others.failed < others.calls {
            return false;
        }

        if worst != ANONYMOUS && worst != NODE_CALLER {
            let (own, others) = (self.before.of(worst), self.before.all_but(worst));
            return own.calls > 0 && own.share() < 0.5 && others.failed == others.calls;
        }

        let waited = now.saturating_duration_since(drought.since);
        let expected = drought.pace * waited.as_secs_f64();
        drought.wait.is_zero() || (waited >= drought.wait && f64::from(drought.successes) < DRIED_UP * expected)
    }

    fn begin_drought(&self, now: Instant) -> Drought {
        let has_worked = f64::from(self.successes) >= SUCCESSES_AWAITED;
        let pace = if has_worked { self.now.pace(now) } else { self.pace_before };

        let time_for = |successes: f64| Duration::from_secs_f64(successes / pace);
        let wait = if pace == 0.0 {
            Duration::ZERO
        } else if has_worked {
            time_for(2.0 * SUCCESSES_AWAITED).clamp(*WAIT_ONCE_WORKING.start(), *WAIT_ONCE_WORKING.end())
        } else if time_for(SLOW_SUCCESSES_AWAITED) > LONGEST_WAIT && self.successes > 0 {
            time_for(SLOW_SUCCESSES_AWAITED).min(*WAIT_ONCE_WORKING.end())
        } else if time_for(1.0) > LONGEST_WAIT {
            Duration::ZERO
        } else {
            time_for(SUCCESSES_AWAITED).min(LONGEST_WAIT)
        };
        Drought { since: now, pace, wait, successes: 0, was_judged: false }
    }
}

fn is_clearly_worse(new: Counts, old: Counts) -> bool {
    new.bounds(DOUBT_NEW).0 > old.bounds(DOUBT_OLD).1 + MARGIN
}

#[cfg(test)]
mod tests;
