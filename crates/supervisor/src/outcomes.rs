//! Counts how the calls to a module with `probation` end, for its version in force. Any other module pays one flag.

use crate::probation::{Probation, Tally};
use mesh_protocol::{CallRecord, ErrorKind, Method};
use parking_lot::Mutex;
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
    OnProbation(Probation, Vec<String>),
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
            (Some((ErrorKind::UnknownTool, _)), Stage::OnProbation(_, before))
                if before.iter().any(|tool| tool == record.tool) =>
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

    /// `tools_before` are those of the version that is replaced. If that was on probation itself, the new one is
    /// compared with the last that was not.
    pub(crate) fn begin_probation(&self, tools_before: Vec<String>) {
        self.change(|stage, now| match stage {
            Stage::Proven(before) => Stage::OnProbation(Probation::new(before, now), tools_before),
            Stage::OnProbation(earlier, tools) => Stage::OnProbation(earlier.next(now), tools),
        });
    }

    pub(crate) fn end_probation(&self, has_passed: bool) {
        self.change(|stage, _| match stage {
            Stage::OnProbation(probation, _) => Stage::Proven(probation.end(has_passed)),
            proven => proven,
        });
    }

    fn change(&self, next: impl FnOnce(Stage, Instant) -> Stage) {
        let mut counting = self.counting.lock();
        let now = Instant::now();
        *counting = counting.take().map(|earlier| Box::new(Counting { since: now, stage: next(earlier.stage, now) }));
    }

    /// A tool that the settings now keep off the mesh is not one that the version has lost.
    pub(crate) fn retain_tools(&self, is_exposed: impl Fn(&str) -> bool) {
        if let Some(Counting { stage: Stage::OnProbation(_, tools), .. }) = self.counting.lock().as_deref_mut() {
            tools.retain(|tool| is_exposed(tool));
        }
    }

    /// `None` unless a version is on probation.
    pub(crate) fn with_probation<T>(&self, operation: impl FnOnce(&mut Probation) -> Option<T>) -> Option<T> {
        match &mut self.counting.lock().as_mut()?.stage {
            Stage::OnProbation(probation, _) => operation(probation),
            Stage::Proven(_) => None,
        }
    }
}
