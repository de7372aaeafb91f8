//! What a module counts. Only listed tools get a row, so callers cannot make it grow.

use crate::{Failure, FailureKind};
use std::{collections::BTreeMap, time::Duration};

/// The upper bounds of the latency histogram's buckets, in microseconds.
pub const LATENCY_BOUNDS: [u64; 12] =
    [100, 500, 1_000, 5_000, 10_000, 50_000, 100_000, 500_000, 1_000_000, 5_000_000, 30_000_000, 120_000_000];
/// A bundle that keeps renaming its tools gets no more rows than this.
const MOST_ROWS: usize = 4096;

/// A module's counts since it was added to the node.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stats {
    /// By tool.
    pub tools: BTreeMap<String, ToolStats>,
    /// Calls to names that the module never listed.
    pub unlisted: ToolStats,
    /// Calls by the first of [`LATENCY_BOUNDS`] that they kept; the last counts those that kept none.
    pub latency: [u64; LATENCY_BOUNDS.len() + 1],
    /// Children that ended unasked, after they had started.
    pub exits: u64,
    /// Events that the bus accepted.
    pub events: u64,
    /// Events that were refused or not confirmed.
    pub events_failed: u64,
    /// Calls that wait for a child now.
    pub queued: usize,
    /// Calls at a child now.
    pub in_flight: usize,
}

/// The calls to one tool.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ToolStats {
    /// All that were answered.
    pub calls: u64,
    /// Those among them that failed.
    pub failures: BTreeMap<FailureKind, u64>,
    /// From arrival to answer, added up.
    pub time: Duration,
    /// The start of the last failure's message.
    pub last_error: Option<String>,
}

impl Stats {
    /// Every row, the unlisted one under an empty name.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &ToolStats)> {
        self.tools.iter().map(|(name, row)| (name.as_str(), row)).chain([("", &self.unlisted)])
    }

    pub(crate) fn add_row(&mut self, tool: &str) {
        if self.tools.len() < MOST_ROWS {
            self.tools.entry(tool.to_owned()).or_default();
        }
    }

    pub(crate) fn record(&mut self, tool: &str, took: Duration, failure: Option<&Failure>) {
        let row = self.tools.get_mut(tool).unwrap_or(&mut self.unlisted);
        row.calls += 1;
        row.time = row.time.saturating_add(took);
        if let Some(failure) = failure {
            *row.failures.entry(failure.kind).or_default() += 1;
            row.last_error = Some(failure.message.chars().take(200).collect());
        }
        let micros = took.as_micros() as u64;
        self.latency[LATENCY_BOUNDS.partition_point(|bound| *bound < micros)] += 1;
    }
}
