//! Holds each caller to one rule's rate. A caller may use a whole period's calls at once, and gets them back one by one.

use mesh_config::Rate;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How many callers may have used the rule within one period. Further ones wait.
const MOST_CALLERS: usize = 100_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Limiter {
    rate: Rate,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    /// When each caller has all its calls back.
    rested_at: HashMap<Box<str>, Instant>,
    swept: Option<Instant>,
}

impl Limiter {
    pub(crate) fn new(rate: Rate) -> Self {
        Self { rate, usage: Mutex::default() }
    }

    /// Counts one call, or says how long the caller must wait for it.
    pub(crate) fn take(&self, caller: &str, now: Instant) -> Result<(), Duration> {
        let Rate { calls, period } = self.rate;
        let usage = &mut *self.usage.lock();

        if let Some(rested_at) = usage.rested_at.get_mut(caller) {
            let later = now.max(*rested_at) + period / calls;
            if later > now + period {
                return Err(later - (now + period));
            }
            *rested_at = later;
            return Ok(());
        }

        if usage.swept.is_none_or(|swept| now >= swept + SWEEP_INTERVAL) {
            usage.swept = Some(now);
            usage.rested_at.retain(|_, rested_at| *rested_at > now);
        }
        if usage.rested_at.len() >= MOST_CALLERS {
            return Err(SWEEP_INTERVAL);
        }
        usage.rested_at.insert(caller.into(), now + period / calls);
        Ok(())
    }
}
