//! What the log is told of spans that did not reach the collector: at most one warning a minute, and when it is over.

use std::time::{Duration, Instant};

const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Losses {
    origin: String,
    /// Since the process began.
    lost: usize,
    last_warning: Option<Instant>,
    /// Whether the last thing logged is a warning.
    is_failing: bool,
}

impl Losses {
    /// `origin` is the collector's.
    pub(crate) fn new(origin: String) -> Self {
        Self { origin, lost: 0, last_warning: None, is_failing: false }
    }

    /// Returns a warning, if one is due.
    pub(crate) fn note_loss(&mut self, spans: usize, cause: &str, now: Instant) -> Option<String> {
        self.lost += spans;
        if self.last_warning.is_some_and(|last| now < last + BETWEEN_WARNINGS) {
            return None;
        }

        self.last_warning = Some(now);
        self.is_failing = true;
        Some(format!("spans do not reach {} ({} lost so far): {cause}", self.origin, self.lost))
    }

    /// Returns the good news, if it follows a warning.
    pub(crate) fn note_success(&mut self) -> Option<String> {
        let was_failing = std::mem::take(&mut self.is_failing);
        was_failing.then(|| format!("spans reach {} again ({} lost so far)", self.origin, self.lost))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_that_comes_and_goes_costs_two_lines_a_minute_and_every_loss_is_counted() {
        let (mut losses, began) = (Losses::new("http://c.test".to_owned()), Instant::now());
        let mut lines = Vec::from_iter(losses.note_success());
        for second in 0..=60 {
            lines.extend(losses.note_loss(10, "refused", began + Duration::from_secs(second)));
            lines.extend(losses.note_success());
        }

        let expected = [
            "spans do not reach http://c.test (10 lost so far): refused",
            "spans reach http://c.test again (10 lost so far)",
            "spans do not reach http://c.test (610 lost so far): refused",
            "spans reach http://c.test again (610 lost so far)",
        ];
        assert_eq!(lines, expected);
    }
}
