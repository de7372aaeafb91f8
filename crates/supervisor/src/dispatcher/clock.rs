//! How long one call may take. Time spent waiting for an answer to a question has a limit of its own.

use std::time::{Duration, Instant};

pub(super) struct Clock {
    pub(super) arrived: Instant,
    /// When it was handed to a child. Later rounds do not move this.
    pub(super) sent: Option<Instant>,
    /// The module's timeout. Progress lengthens it.
    timeout: Duration,
    /// How far each progress notification moves the deadline.
    extension: Duration,
    /// The longest that progress can make the timeout; `None` if it does not count.
    longest_timeout: Option<Duration>,
    /// Counted from arrival, whatever the call waits for.
    callers_timeout: Option<Duration>,
    /// From its first question on.
    pause: Option<Box<Pause>>,
}

struct Pause {
    limit: Duration,
    /// The length of the pauses that are over.
    spent: Duration,
    open_questions: usize,
    since: Instant,
}

impl Clock {
    pub(super) fn start(
        timeout: Duration,
        longest_timeout: Option<Duration>,
        callers_timeout: Option<Duration>,
        now: Instant,
    ) -> Self {
        Self { arrived: now, sent: None, timeout, extension: timeout, longest_timeout, callers_timeout, pause: None }
    }

    pub(super) fn note_sent(&mut self, now: Instant) {
        self.sent.get_or_insert(now.max(self.arrived));
    }

    /// The timeout that applies, for a message.
    pub(super) fn allowed(&self) -> Duration {
        match self.callers_timeout {
            Some(callers) if self.arrived + callers <= self.module_deadline() => callers,
            _ => self.open_pause().map_or(self.timeout, |pause| pause.limit),
        }
    }

    pub(super) fn deadline(&self) -> Instant {
        let modules = self.module_deadline();
        self.callers_timeout.map_or(modules, |callers| modules.min(self.arrived + callers))
    }

    /// The deadline without the caller's own.
    pub(super) fn module_deadline(&self) -> Instant {
        match self.open_pause() {
            Some(pause) => pause.since + pause.limit.saturating_sub(pause.spent),
            None => self.arrived + self.timeout + self.paused_for(),
        }
    }

    pub(super) fn counts_progress(&self) -> bool {
        self.longest_timeout.is_some()
    }

    pub(super) fn note_progress(&mut self, now: Instant) {
        let Some(longest) = self.longest_timeout else { return };
        let worked =
            (self.open_pause().map_or(now, |pause| pause.since) - self.arrived).saturating_sub(self.paused_for());

        // Whole milliseconds, since the timeout is shown in messages.
        let extended = Duration::from_millis((worked + self.extension).as_millis() as u64);
        self.timeout = extended.min(longest).max(self.timeout);
    }

    /// Stops the module's timeout for one more question. All pauses together may last for `limit`.
    pub(super) fn pause(&mut self, limit: Duration, now: Instant) {
        let first = || Box::new(Pause { limit, spent: Duration::ZERO, open_questions: 0, since: now });
        let pause = self.pause.get_or_insert_with(first);
        if pause.open_questions == 0 {
            pause.since = now;
        }
        pause.open_questions += 1;
    }

    /// Notes that one of its questions is over.
    pub(super) fn resume(&mut self, now: Instant) {
        let Some(pause) = self.pause.as_mut().filter(|pause| pause.open_questions > 0) else { return };
        pause.open_questions -= 1;
        if pause.open_questions == 0 {
            pause.spent += now - pause.since;
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.open_pause().is_some()
    }

    fn open_pause(&self) -> Option<&Pause> {
        self.pause.as_deref().filter(|pause| pause.open_questions > 0)
    }

    fn paused_for(&self) -> Duration {
        self.pause.as_ref().map_or(Duration::ZERO, |pause| pause.spent)
    }
}
