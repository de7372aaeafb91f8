//! Watches output, in whatever pieces it comes, for a pattern.

use std::collections::BTreeMap;

use regex_lite::Regex;

use crate::printable;

/// How far back a match can start.
const WINDOW: usize = 8 * 1024;

pub(crate) type Captures = BTreeMap<String, String>;

/// A search through a stream. The pattern is tried on each line and across lines, with colour codes removed.
#[derive(Debug)]
pub struct Announcement {
    pattern: Regex,
    recent: Vec<u8>,
}

/// A match, and whether the rest of an unfinished line could change it.
pub(crate) struct Sighting {
    pub(crate) captures: Captures,
    pub(crate) settled: bool,
}

impl Announcement {
    /// A search for `pattern`.
    pub fn new(pattern: Regex) -> Announcement {
        Announcement { pattern, recent: Vec::new() }
    }

    /// Takes the next bytes, and returns the named captures if the output now matches, its line finished or not.
    pub fn push(&mut self, bytes: &[u8]) -> Option<BTreeMap<String, String>> {
        self.look(bytes).map(|sighting| sighting.captures)
    }

    pub(crate) fn look(&mut self, bytes: &[u8]) -> Option<Sighting> {
        if let Some(excess) = self.recent.len().checked_sub(WINDOW) {
            // Back to the line's start if that is near, so that `^` keeps its meaning.
            let into_line = self.recent[..excess].iter().rev().take_while(|&&byte| byte != b'\n').count();
            self.recent.drain(..if into_line < WINDOW { excess - into_line } else { excess });
        }
        self.recent.extend_from_slice(bytes);
        let lines: Vec<_> = self.recent.split(|&byte| byte == b'\n').map(printable).collect();
        let (unfinished, finished) = lines.split_last()?;
        let newly_finished = bytes.iter().filter(|&&byte| byte == b'\n').count();
        if let Some(captures) = finished[finished.len() - newly_finished..].iter().find_map(|line| self.captures(line))
        {
            return Some(Sighting { captures, settled: true });
        }
        [unfinished.as_ref(), &lines.join("\n")].into_iter().filter(|text| !text.is_empty()).find_map(|text| {
            let captures = self.captures(text)?;
            let unchanged_by = |next: char| self.captures(&format!("{text}{next}")).as_ref() == Some(&captures);
            let settled = unfinished.is_empty() || "0aA".chars().all(unchanged_by);
            Some(Sighting { captures, settled })
        })
    }

    fn captures(&self, text: &str) -> Option<Captures> {
        let found = self.pattern.captures(text)?;
        let named = |name: &str| Some((name.to_owned(), found.name(name)?.as_str().to_owned()));
        Some(self.pattern.capture_names().flatten().filter_map(named).collect())
    }
}
