//! A module's log: limited in rate, and kept in a small ring for `mesh-tools logs`.

use mesh_process::printable;
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

const RING_LINES: usize = 1000;
const RING_BYTES: usize = 128 * 1024;
const LINES_PER_SECOND: usize = 2000;
/// A longer line of stderr is logged in parts.
pub(crate) const LONGEST_LINE: usize = 8 * 1024;

/// One line of a module's log.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LogLine {
    /// Counts up from 1.
    pub number: u64,
    /// When it was written.
    pub time: SystemTime,
    /// Without control characters.
    pub text: String,
}

#[derive(Default)]
struct Ring {
    lines: VecDeque<LogLine>,
    bytes: usize,
    written: u64,
    /// When the second that is being counted began.
    second: Option<Instant>,
    in_this_second: usize,
    /// Lines dropped in this second.
    dropped: usize,
}

pub(crate) struct Log {
    module: String,
    /// Names the caller, in the log of a caller's child.
    prefix: String,
    ring: Arc<Mutex<Ring>>,
}

impl Log {
    pub(crate) fn new(module: &str) -> Self {
        Self { module: module.to_owned(), prefix: String::new(), ring: Arc::default() }
    }

    /// The same log, with the caller's name before each line.
    pub(crate) fn for_caller(&self, caller: &str) -> Self {
        Self { module: self.module.clone(), prefix: format!("[{caller}] "), ring: self.ring.clone() }
    }

    /// A message of the node's about the module.
    pub(crate) fn info(&self, text: &str) {
        let text = self.keep(text);
        tracing::info!(target: "mesh", module = self.module, "{text}");
    }

    /// The same, about something that went wrong.
    pub(crate) fn warn(&self, text: &str) {
        let text = self.keep(text);
        tracing::warn!(target: "mesh", module = self.module, "{text}");
    }

    /// Why a child was lost. The log has had its stderr line by line, but a flood, or other modules, may have come in
    /// between.
    pub(crate) fn loss(&self, cause: &str, stderr: &str) {
        tracing::warn!(target: "mesh", module = self.module, stderr, "{}{cause}", self.prefix);
        self.keep(cause);
    }

    /// A warning that a bundle can cause at any rate.
    pub(crate) fn mistake(&self, text: &str) {
        if self.admit() {
            self.warn(text);
        }
    }

    /// What the bundle said. False if it is saying too much, and the line was dropped.
    pub(crate) fn bundle(&self, text: &str) -> bool {
        let admitted = self.admit();
        if admitted {
            let text = self.keep(text);
            tracing::info!(target: "bundle", module = self.module, "{text}");
        }
        admitted
    }

    /// The kept lines with a number above `after`.
    pub(crate) fn since(&self, after: u64) -> Vec<LogLine> {
        self.ring.lock().lines.iter().filter(|line| line.number > after).cloned().collect()
    }

    /// Counts lines that were not even offered, because the one before them was dropped.
    pub(crate) fn count_dropped(&self, lines: usize) {
        self.ring.lock().dropped += lines;
    }

    /// Whether one more line fits in this second. Logs when dropping begins, and afterwards how much was dropped.
    fn admit(&self) -> bool {
        let mut ring = self.ring.lock();
        let mut dropped_before = 0;
        if ring.second.is_none_or(|began| began.elapsed() >= Duration::from_secs(1)) {
            ring.second = Some(Instant::now());
            ring.in_this_second = 0;
            dropped_before = std::mem::take(&mut ring.dropped);
        }

        ring.in_this_second += 1;
        let admitted = ring.in_this_second <= LINES_PER_SECOND;
        if !admitted {
            ring.dropped += 1;
        }
        let is_first_dropped = !admitted && ring.dropped == 1;
        drop(ring);

        if is_first_dropped {
            self.warn(&format!("its bundle logs more than {LINES_PER_SECOND} lines a second; dropping the excess"));
        } else if dropped_before > 0 {
            self.warn(&format!("{dropped_before} lines of its log were dropped"));
        }
        admitted
    }

    fn keep(&self, text: &str) -> String {
        let text = printable(&text.as_bytes()[..text.floor_char_boundary(2 * LONGEST_LINE)]);
        let text = [self.prefix.as_str(), &text].concat();
        let ring = &mut *self.ring.lock();
        ring.written += 1;
        ring.bytes += text.len();
        ring.lines.push_back(LogLine { number: ring.written, time: SystemTime::now(), text: text.clone() });
        while ring.lines.len() > RING_LINES || ring.bytes > RING_BYTES {
            ring.bytes -= ring.lines.pop_front().map_or(0, |line| line.text.len());
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ring_keeps_the_newest_lines() {
        let log = Log::new("shop");
        (1..=1500).for_each(|n| log.info(&format!("line {n}")));
        let kept = log.since(0);
        assert_eq!((kept.len(), kept[0].text.as_str()), (RING_LINES, "line 501"));
        assert_eq!(log.since(1499).len(), 1);
    }
}
