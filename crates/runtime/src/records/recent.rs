//! The latest finished calls of a node, kept in memory.
//!
//! There is one ring for each class of call: succeeded or failed, by how long it took. A call only ever replaces an
//! older one of its own class, so a flood of fast successes leaves the failed and the slow calls where they are.

use mesh_protocol::recent::{CallSummary, RecentAnswer, RecentRequest, millis};
use mesh_protocol::{CallRecord, ErrorKind, TraceId, audit};
use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

/// How many calls each ring holds.
const RING_SIZE: usize = 200;
/// The calls of a ring took less than its bound, and at least as long as the bound before.
const BOUNDS: [Duration; 4] =
    [Duration::from_millis(100), Duration::from_secs(1), Duration::from_secs(10), Duration::MAX];
/// As many bytes of a tool's name and of a failure's message as are kept.
const LONGEST_NAME: usize = 128;
const LONGEST_ERROR: usize = 500;

pub(crate) struct RecentCalls {
    succeeded: [Ring; BOUNDS.len()],
    failed: [Ring; BOUNDS.len()],
    /// The number of the latest call.
    last: u64,
}

#[derive(Default)]
struct Ring {
    calls: VecDeque<Kept>,
    /// The number of the latest call that has been pushed out.
    forgotten: u64,
}

struct Kept {
    number: u64,
    time: SystemTime,
    texts: Texts,
    failure: Option<ErrorKind>,
    duration: Duration,
    queue_time: Duration,
    at_bundle: Option<Duration>,
    trace_id: Option<TraceId>,
}

/// A new call takes these over from the one that it pushes out, so a full ring allocates nothing.
#[derive(Default)]
struct Texts {
    module: String,
    tool: String,
    caller: String,
    error: String,
}

impl RecentCalls {
    /// Numbering begins at the time in microseconds. No node answers a million calls a second, so the numbers go on
    /// growing after a restart, and a reader that follows the node misses nothing of the new run.
    pub(crate) fn new(now: SystemTime) -> Self {
        let last = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        Self { succeeded: Default::default(), failed: Default::default(), last }
    }

    pub(crate) fn add(&mut self, module: &str, record: &CallRecord<'_>, now: SystemTime) {
        let rings = if record.failure.is_some() { &mut self.failed } else { &mut self.succeeded };
        let ring = &mut rings[BOUNDS[..BOUNDS.len() - 1].partition_point(|bound| *bound <= record.duration)];

        let mut texts = ring.make_room();
        overwrite(&mut texts.module, module, LONGEST_NAME);
        overwrite(&mut texts.tool, record.method.map_or(record.tool, |method| method.name()), LONGEST_NAME);
        overwrite(&mut texts.caller, record.origin.name(), LONGEST_NAME);
        overwrite(&mut texts.error, record.failure.map_or("", |(_, message)| message), LONGEST_ERROR);

        self.last += 1;
        ring.calls.push_back(Kept {
            number: self.last,
            time: now,
            texts,
            failure: record.failure.map(|(kind, _)| kind),
            duration: record.duration,
            queue_time: record.queue_time(),
            at_bundle: record.at_bundle,
            trace_id: record.trace_id,
        });
    }

    pub(crate) fn find(&self, node: &str, request: &RecentRequest) -> RecentAnswer {
        let RecentRequest { filter, after, limit } = request;
        // A later number than ours is from an earlier run, under a clock that has been set back since.
        let after = if *after > self.last { 0 } else { *after };

        let succeeded = self.succeeded.iter().zip(BOUNDS).filter(|_| !filter.failed);
        let rings = succeeded.chain(self.failed.iter().zip(BOUNDS));

        let mut found = Vec::new();
        let mut incomplete = false;
        for (ring, _) in rings.filter(|(_, bound)| millis(*bound) > filter.slow_ms) {
            incomplete |= ring.forgotten > after;
            found.extend(ring.calls.iter().filter(|call| {
                let Texts { module, caller, .. } = &call.texts;
                call.number > after && filter.matches(module, caller, call.failure.is_some(), call.duration)
            }));
        }

        found.sort_unstable_by_key(|call| call.number);
        let excess = limit.map_or(0, |limit| found.len().saturating_sub(limit));
        let calls = found[excess..].iter().map(|call| call.describe(node)).collect();
        RecentAnswer { calls, last: self.last, incomplete: incomplete || excess > 0 }
    }
}

impl Ring {
    fn make_room(&mut self) -> Texts {
        if self.calls.len() == RING_SIZE
            && let Some(oldest) = self.calls.pop_front()
        {
            self.forgotten = oldest.number;
            return oldest.texts;
        }
        Texts::default()
    }
}

impl Kept {
    fn describe(&self, node: &str) -> CallSummary {
        CallSummary {
            time: crate::timestamp(self.time),
            node: node.to_owned(),
            module: self.texts.module.clone(),
            tool: self.texts.tool.clone(),
            caller: self.texts.caller.clone(),
            outcome: self.failure.map_or(audit::OK.to_owned(), |kind| kind.to_string()),
            error: self.failure.map(|_| self.texts.error.clone()),
            duration_ms: millis(self.duration),
            queue_ms: millis(self.queue_time),
            bundle_ms: self.at_bundle.map(millis),
            trace_id: self.trace_id.map(|id| id.to_string()),
        }
    }
}

fn overwrite(buffer: &mut String, text: &str, longest: usize) {
    buffer.clear();
    buffer.push_str(&text[..text.floor_char_boundary(longest)]);
}

#[cfg(test)]
mod tests {
    use super::*;
    use mesh_protocol::Origin;
    use mesh_protocol::recent::CallFilter;
    use proptest::prelude::*;

    fn add(recent: &mut RecentCalls, tool: &str, millis: u64, error: Option<&str>) {
        let record = CallRecord {
            origin: &Origin::Anonymous,
            tool,
            method: None,
            duration: Duration::from_millis(millis),
            at_bundle: None,
            trace_id: None,
            failure: error.map(|message| (ErrorKind::ToolError, message)),
        };
        recent.add("shop", &record, SystemTime::UNIX_EPOCH);
    }

    fn find(recent: &RecentCalls, failed: bool, slow_ms: u64, after: u64) -> (Vec<String>, bool) {
        let filter = CallFilter { failed, slow_ms: slow_ms as f64, ..CallFilter::default() };
        let answer = recent.find("alpha", &RecentRequest { filter, after, limit: None });
        (answer.calls.into_iter().map(|call| call.tool).collect(), answer.incomplete)
    }

    #[test]
    fn floods_of_fast_calls_push_out_neither_the_slow_nor_the_failed() {
        let mut recent = RecentCalls::new(SystemTime::UNIX_EPOCH);
        add(&mut recent, "failed", 1, Some("no"));
        add(&mut recent, "slow", 2000, None);
        add(&mut recent, "timed out", 30_000, Some("late"));
        for _ in 0..10 * RING_SIZE {
            add(&mut recent, "fast", 1, None);
        }
        assert_eq!(find(&recent, true, 0, 0), (vec!["failed".to_owned(), "timed out".to_owned()], false));

        for _ in 0..10 * RING_SIZE {
            add(&mut recent, "refused", 0, Some("busy"));
        }
        assert_eq!(find(&recent, false, 2000, 0), (vec!["slow".to_owned(), "timed out".to_owned()], false));
        assert_eq!(find(&recent, false, 0, 0).0.len(), 2 * RING_SIZE + 2);
    }

    #[test]
    fn long_texts_are_cut_between_characters_and_a_limit_keeps_the_latest() {
        let mut recent = RecentCalls::new(SystemTime::UNIX_EPOCH);
        add(&mut recent, "first", 1, None);
        add(&mut recent, &"€".repeat(1000), 1, Some(&"€".repeat(1000)));

        let answer = recent.find("alpha", &RecentRequest { limit: Some(1), ..RecentRequest::default() });
        let [call] = &answer.calls[..] else { panic!("{answer:?}") };
        assert_eq!((call.tool.len(), call.error.as_ref().unwrap().len(), answer.incomplete), (126, 498, true));
    }

    #[test]
    fn a_reader_gets_the_calls_of_a_new_run_whichever_way_the_clock_went() {
        for start in [0, 2] {
            let mut recent = RecentCalls::new(SystemTime::UNIX_EPOCH + Duration::from_secs(start));
            add(&mut recent, "new", 1, None);
            assert_eq!(find(&recent, false, 0, 1_000_000).0, ["new"]);
        }
    }

    fn near_bounds() -> impl Strategy<Value = u64> {
        prop::sample::select(&[0, 99, 100, 500, 1000, 10_000][..])
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_reader_gets_every_call_that_it_asks_for_in_order_or_is_told_otherwise(
            bursts in prop::collection::vec((near_bounds(), any::<bool>(), 0..300), 0..6),
            failed: bool, slow_ms in near_bounds(), share in 0.0..1.0,
        ) {
            let mut recent = RecentCalls::new(SystemTime::UNIX_EPOCH);
            let after = (bursts.iter().map(|burst| f64::from(burst.2)).sum::<f64>() * share) as u64;
            let mut wanted = Vec::new();
            for (millis, fails, count) in bursts {
                for _ in 0..count {
                    let number = recent.last + 1;
                    add(&mut recent, &number.to_string(), millis, fails.then_some("no"));
                    if number > after && millis >= slow_ms && (fails || !failed) {
                        wanted.push(number.to_string());
                    }
                }
            }

            let (found, incomplete) = find(&recent, failed, slow_ms, after);
            let mut rest = wanted.iter();
            prop_assert!(found.iter().all(|tool| rest.any(|other| other == tool)));
            prop_assert!(incomplete || found == wanted);
        }
    }
}
