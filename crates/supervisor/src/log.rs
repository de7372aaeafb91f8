//! A module's log: masked, paced, and kept in a small ring for `mesh-tools logs`.

use mesh_process::{Tail, printable};
use parking_lot::Mutex;
use std::borrow::Cow;
use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime};

const RING_LINES: usize = 1000;
const RING_BYTES: usize = 128 * 1024;
const LINES_PER_SECOND: usize = 2000;
/// A longer line of stderr is logged in parts.
const LONGEST_LINE: usize = 8 * 1024;
/// Shorter values, such as `true` or a port, are no secrets, and masking them would garble the log.
const SHORTEST_SECRET: usize = 6;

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
    second: Option<Instant>,
    in_this_second: usize,
    dropped: usize,
}

pub(crate) struct Log {
    module: String,
    ring: Mutex<Ring>,
}

impl Log {
    pub(crate) fn new(module: &str) -> Self {
        Self { module: module.to_owned(), ring: Mutex::default() }
    }

    /// The node's own word on the module.
    pub(crate) fn info(&self, text: &str) {
        let text = self.keep(text);
        tracing::info!(target: "mesh", module = self.module, "{text}");
    }

    /// The node's own word on something that went wrong.
    pub(crate) fn warn(&self, text: &str) {
        let text = self.keep(text);
        tracing::warn!(target: "mesh", module = self.module, "{text}");
    }

    /// For the ring alone: something that has gone to the node's log in another form.
    pub(crate) fn remember(&self, text: &str) {
        self.keep(text);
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

    fn admit(&self) -> bool {
        let mut ring = self.ring.lock();
        let mut dropped = 0;
        if ring.second.is_none_or(|began| began.elapsed() >= Duration::from_secs(1)) {
            (ring.second, ring.in_this_second) = (Some(Instant::now()), 0);
            dropped = std::mem::take(&mut ring.dropped);
        }
        ring.in_this_second += 1;
        let admitted = ring.in_this_second <= LINES_PER_SECOND;
        ring.dropped += usize::from(!admitted);
        let first_dropped = ring.dropped == 1 && !admitted;
        drop(ring);
        if first_dropped {
            self.warn(&format!("its bundle logs more than {LINES_PER_SECOND} lines a second; dropping the excess"));
        } else if dropped > 0 {
            self.warn(&format!("{dropped} lines of its log were dropped"));
        }
        admitted
    }

    fn keep(&self, text: &str) -> String {
        let text = printable(&text.as_bytes()[..text.floor_char_boundary(2 * LONGEST_LINE)]).into_owned();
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

/// The values that one child was given as secrets.
#[derive(Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// A value of several lines, such as a key file, is masked line by line, since that is how it would be logged.
    pub(crate) fn new(values: &[String]) -> Self {
        let lines = values.iter().flat_map(|value| value.lines()).map(str::trim);
        let spellings = |line: &str| {
            // As a structured log writes it.
            let quoted = mesh_mcp::json::quote(line);
            [quoted[1..quoted.len() - 1].to_owned(), line.to_owned()]
        };
        let mut secrets: Vec<_> = lines.filter(|line| line.len() >= SHORTEST_SECRET).flat_map(spellings).collect();
        secrets.dedup();
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub(crate) fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let hide = |text: Cow<'a, str>, secret: &String| match text.contains(secret.as_str()) {
            true => Cow::Owned(text.replace(secret.as_str(), "***")),
            false => text,
        };
        self.0.iter().fold(Cow::Borrowed(text), hide)
    }

    /// Where an unfinished line can be cut without cutting a secret, or a character, in two.
    fn safe_cut(&self, line: &[u8]) -> usize {
        let splits = |cut: usize, secret: &[u8]| {
            (1..secret.len().min(cut + 1)).any(|before| {
                let rest = &line[cut - before..];
                rest.starts_with(secret) || secret.starts_with(rest)
            })
        };
        let safe =
            |cut: &usize| line[*cut] & 0xC0 != 0x80 && !self.0.iter().any(|secret| splits(*cut, secret.as_bytes()));
        (0..line.len()).rev().take(LONGEST_LINE / 2).find(safe).unwrap_or(line.len())
    }
}

/// One child's stderr, on its way to the log and to its last words.
#[derive(Default)]
pub(crate) struct Stderr {
    unfinished: Vec<u8>,
    pub(crate) tail: Tail,
}

impl Stderr {
    /// False if the log had to drop some of it.
    pub(crate) fn push(&mut self, chunk: &[u8], secrets: &Secrets, log: &Log) -> bool {
        self.unfinished.extend_from_slice(chunk);
        let mut whole = memchr::memrchr(b'\n', &self.unfinished).map_or(0, |at| at + 1);
        if self.unfinished.len() - whole > LONGEST_LINE {
            whole += secrets.safe_cut(&self.unfinished[whole..]);
        }
        self.emit(whole, secrets, log)
    }

    /// Takes the last line as it is, with no line break.
    pub(crate) fn finish(&mut self, secrets: &Secrets, log: &Log) {
        self.emit(self.unfinished.len(), secrets, log);
    }

    fn emit(&mut self, length: usize, secrets: &Secrets, log: &Log) -> bool {
        let text = String::from_utf8_lossy(&self.unfinished[..length]);
        let text = secrets.mask(&text);
        self.tail.push(text.as_bytes());
        let mut lines = text.lines().filter(|line| !line.trim_ascii().is_empty());
        let complete = lines.by_ref().all(|line| log.bundle(line));
        log.ring.lock().dropped += lines.count();
        self.unfinished.drain(..length);
        complete
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_ring_keeps_the_newest_lines() {
        let log = Log::new("shop");
        (1..=1500).for_each(|n| log.info(&format!("line {n}")));
        let kept = log.since(0);
        assert_eq!((kept.len(), kept[0].text.as_str()), (RING_LINES, "line 501"));
        assert_eq!(log.since(1499).len(), 1);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_secret_is_masked_wherever_chunks_and_long_lines_are_cut(before in 8150..8250usize, step in 1..64usize) {
            let (log, secrets, mut stderr) = (Log::new("shop"), Secrets::new(&["hunter2-größe".into()]), Stderr::default());
            let text = format!("{}hunter2-größe{}\n", "x".repeat(before), "y".repeat(90));
            for chunk in text.as_bytes().chunks(step) {
                stderr.push(chunk, &secrets, &log);
            }
            let logged: String = log.since(0).into_iter().map(|line| line.text).collect();
            prop_assert_eq!(logged, text.trim_end().replace("hunter2-größe", "***"));
        }
    }
}
