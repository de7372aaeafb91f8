//! What a module counts. Only listed tools get a row, so callers cannot make it grow.

use crate::call::FailureKind;
use mesh_mcp::Listing;
use mesh_protocol::latency::Histogram;
use mesh_protocol::{CallRecord, ErrorKind};
use std::collections::BTreeMap;
use std::time::Duration;

/// The upper bounds of the latency histogram's buckets, in microseconds.
pub const LATENCY_BOUNDS: [u64; 12] =
    [100, 500, 1_000, 5_000, 10_000, 50_000, 100_000, 500_000, 1_000_000, 5_000_000, 30_000_000, 120_000_000];
/// A bundle that keeps renaming its tools gets no more rows than this.
const MOST_ROWS: usize = mesh_mcp::MOST_TOOLS;

/// A module's counts since it was added to the node.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Stats {
    /// By tool.
    pub tools: BTreeMap<String, ToolStats>,
    /// Requests that are no calls to tools, by their method.
    pub methods: BTreeMap<&'static str, ToolStats>,
    /// Calls to names that the module never listed.
    pub unlisted: ToolStats,
    /// Calls by their bucket of [`LATENCY_BOUNDS`]. The last counts those that took longer than every bound.
    pub latency: [u64; LATENCY_BOUNDS.len() + 1],
    /// Children that ended unasked, after they had started.
    pub exits: u64,
    /// New versions that did not start, or did not pass their gate.
    #[doc(hidden)]
    pub versions_rejected: u64,
    #[doc(hidden)]
    pub rollbacks_on_probation: u64,
    #[doc(hidden)]
    pub rollbacks_by_hand: u64,
    #[doc(hidden)]
    pub health_calls_passed: u64,
    #[doc(hidden)]
    pub health_calls_failed: u64,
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
    /// Those among them whose reply did not fit the bus. They are not in `failures`.
    pub too_large: u64,
    /// Those among them that no rule granted. They are not in `failures`.
    pub forbidden: u64,
    /// Those among them that were told of a lost session. They are not in `failures`.
    pub session_lost: u64,
    /// From arrival to answer, added up.
    pub time: Duration,
    /// The part of `time` that calls have waited for a child.
    #[doc(hidden)]
    pub queue_time: Duration,
    #[doc(hidden)]
    pub latency: Histogram,
    /// The start of the last failure's message.
    pub last_error: Option<String>,
}

impl Stats {
    /// Every tool's row, the unlisted one under an empty name.
    pub fn rows(&self) -> impl Iterator<Item = (&str, &ToolStats)> {
        self.tools.iter().map(|(name, row)| (name.as_str(), row)).chain([("", &self.unlisted)])
    }

    /// The same, and then the other methods' rows.
    #[doc(hidden)]
    pub fn all_rows(&self) -> impl Iterator<Item = (&str, &ToolStats)> {
        // A tool may have a method's name, and no two rows may have one.
        let methods = self.methods.iter().filter(|(name, _)| !self.tools.contains_key(**name));
        self.rows().chain(methods.map(|(name, row)| (*name, row)))
    }

    pub(crate) fn add_rows(&mut self, listing: &Listing) {
        for tool in &listing.tools {
            if self.tools.len() < MOST_ROWS && !self.tools.contains_key(&tool.name) {
                self.tools.insert(tool.name.clone(), ToolStats::default());
            }
        }
    }

    /// Counts one call.
    #[doc(hidden)]
    pub fn record(&mut self, record: &CallRecord<'_>) {
        let row = match record.method {
            Some(method) => self.methods.entry(method.name()).or_default(),
            None => self.tools.get_mut(record.tool).unwrap_or(&mut self.unlisted),
        };
        row.calls += 1;
        row.time = row.time.saturating_add(record.duration);
        row.queue_time += record.queue_time();
        row.latency.record(record.duration);

        if let Some((kind, message)) = record.failure {
            match FailureKind::from_bus(kind) {
                Some(kind) => *row.failures.entry(kind).or_default() += 1,
                None if kind == ErrorKind::Forbidden => row.forbidden += 1,
                None if kind == ErrorKind::SessionLost => row.session_lost += 1,
                None => row.too_large += 1,
            }
            row.last_error = Some(message.chars().take(200).collect());
        }

        let micros = record.duration.as_micros() as u64;
        self.latency[LATENCY_BOUNDS.partition_point(|bound| *bound < micros)] += 1;
    }
}

impl ToolStats {
    /// How many calls failed in each way that any did.
    #[doc(hidden)]
    pub fn errors_by_kind(&self) -> impl Iterator<Item = (ErrorKind, u64)> {
        let failures = self.failures.iter().map(|(kind, count)| (kind.on_the_bus(), *count));
        let others = [
            (ErrorKind::TooLarge, self.too_large),
            (ErrorKind::Forbidden, self.forbidden),
            (ErrorKind::SessionLost, self.session_lost),
        ];
        failures.chain(others.into_iter().filter(|(_, count)| *count > 0))
    }

    /// How many calls failed.
    #[doc(hidden)]
    pub fn errors(&self) -> u64 {
        self.errors_by_kind().map(|(_, count)| count).sum()
    }
}
