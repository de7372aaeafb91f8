//! Counts how the calls to a module with `probation` end, for its version in force. Any other module pays one flag.

use crate::probation::{Probation, Tally};
use mesh_mcp::Listing;
use mesh_protocol::{CallRecord, ErrorKind, Method};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

#[derive(Default)]
pub(crate) struct Outcomes {
    is_on: AtomicBool,
    counting: Mutex<Option<Box<Counting>>>,
}

struct Counting {
    /// Calls that arrived earlier may have gone to another version.
    since: Instant,
    stage: Stage,
}

enum Stage {
    /// For the next version to be compared with.
    Proven(Tally),
    /// With the tools of the version before.
    OnProbation(Probation, Option<Arc<Listing>>),
}

impl Outcomes {
    /// Says whether the controller must look at the probation.
    pub(crate) fn count(&self, record: &CallRecord<'_>, arrived: Instant, now: Instant) -> bool {
        // Lists and the like work even in a version that can do nothing else.
        if !self.is_on.load(Relaxed) || !matches!(record.method, None | Some(Method::ReadResource | Method::GetPrompt))
        {
            return false;
        }
        let mut counting = self.counting.lock();
        let Some(counting) = counting.as_mut().filter(|counting| arrived >= counting.since) else { return false };

        let has_failed = match (record.failure, &counting.stage) {
            (None, _) => false,
            (Some((ErrorKind::ToolError | ErrorKind::Exited | ErrorKind::Timeout, _)), _) => true,
            (Some((ErrorKind::UnknownTool, _)), Stage::OnProbation(_, Some(before)))
                if before.tools.iter().any(|tool| tool.name == record.tool) =>
            {
                true
            }
            // The bundle never had the call, or its caller gave up.
            (Some(_), _) => return false,
        };

        match &mut counting.stage {
            Stage::OnProbation(probation, _) => probation.count(record.origin.name(), has_failed, now),
            Stage::Proven(tally) => {
                tally.count(record.origin.name(), has_failed, now);
                false
            }
        }
    }

    /// Follows the setting `probation`.
    pub(crate) fn set_on(&self, is_on: bool) {
        if self.is_on.swap(is_on, Relaxed) != is_on {
            let now = Instant::now();
            *self.counting.lock() =
                is_on.then(|| Box::new(Counting { since: now, stage: Stage::Proven(Tally::new(now)) }));
        }
    }

    /// `tools_before` are those of the version that is replaced.
    pub(crate) fn begin_probation(&self, tools_before: Option<Arc<Listing>>) {
        self.set_on(true);
        self.change(true, |before, now| Stage::OnProbation(Probation::new(before, now), tools_before));
    }

    /// Goes on counting for the new version if that `stays`, else for the one before it.
    pub(crate) fn end_probation(&self, stays: bool) {
        self.change(stays, |tally, _| Stage::Proven(tally));
    }

    fn change(&self, latest_stays: bool, next: impl FnOnce(Tally, Instant) -> Stage) {
        let mut counting = self.counting.lock();
        let Some(earlier) = counting.take() else { return };

        let tally = match earlier.stage {
            Stage::Proven(tally) => tally,
            Stage::OnProbation(probation, _) => probation.end(latest_stays),
        };
        let now = Instant::now();
        *counting = Some(Box::new(Counting { since: now, stage: next(tally, now) }));
    }

    /// `None` unless a version is on probation.
    pub(crate) fn with_probation<T>(&self, operation: impl FnOnce(&mut Probation) -> Option<T>) -> Option<T> {
        match &mut self.counting.lock().as_mut()?.stage {
            Stage::OnProbation(probation, _) => operation(probation),
            Stage::Proven(_) => None,
        }
    }
}
