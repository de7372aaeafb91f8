//! The entries that wait for one sink, and the count of those that it never stored.

use super::entry::Entry;
use parking_lot::{Condvar, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::watch;

/// Past this much, a new entry is lost: about 200,000 without arguments.
const MOST_WAITING_BYTES: usize = 64 * 1024 * 1024;
/// A sink rests this long after a batch, so that a busy node wakes it a hundred times a second and not for each call.
const REST: Duration = Duration::from_millis(10);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Queue {
    /// What the log calls the sink.
    sink: String,
    state: Mutex<State>,
    has_work: Condvar,
    has_ended: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    waiting: Batch,
    waiting_bytes: usize,
    /// How many entries the sink has taken, and neither stored nor given up.
    taken: usize,
    lost: u64,
    /// When losses were last logged, and how many there were by then.
    reported: Option<(Instant, u64)>,
}

/// What a sink is to do next.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) entries: Vec<Entry>,
    /// Open the file again first.
    pub(super) reopens: bool,
    /// End after this one.
    pub(super) is_last: bool,
}

impl Queue {
    pub(super) fn new(sink: String) -> Self {
        Self { sink, state: Mutex::default(), has_work: Condvar::new(), has_ended: watch::Sender::new(false) }
    }

    pub(super) fn push(&self, entry: Entry) {
        let size = entry.size();
        let mut state = self.state.lock();
        if state.waiting_bytes + size > MOST_WAITING_BYTES || state.waiting.is_last {
            let cause = if state.waiting.is_last { "the node is stopping" } else { "too many are waiting for it" };
            return self.count_lost(&mut state, 1, cause);
        }

        state.waiting_bytes += size;
        state.waiting.entries.push(entry);
        if state.waiting.entries.len() == 1 {
            self.has_work.notify_one();
        }
    }

    pub(super) fn ask_to_reopen(&self) {
        self.state.lock().waiting.reopens = true;
        self.has_work.notify_one();
    }

    pub(super) fn lost(&self) -> u64 {
        self.state.lock().lost
    }

    pub(super) fn is_closing(&self) -> bool {
        self.state.lock().waiting.is_last
    }

    /// Waits for the sink to store what is left, and logs all that was lost.
    pub(super) async fn close(&self, timeout: Duration) {
        self.state.lock().waiting.is_last = true;
        self.has_work.notify_one();
        let _ = tokio::time::timeout(timeout, self.has_ended.subscribe().wait_for(|has_ended| *has_ended)).await;

        let state = self.state.lock();
        let lost = state.lost + (state.taken + state.waiting.entries.len()) as u64;
        if lost > 0 {
            tracing::error!(target: "mesh", "{lost} audit records in all were not stored in {}", self.sink);
        }
    }

    /// Runs on the sink's own thread, until the queue is closed. `store` says how many it has lost, and why.
    pub(super) fn drain(&self, mut store: impl FnMut(&Batch) -> Result<(), (usize, String)>) {
        loop {
            let batch = self.next_batch();
            let outcome = store(&batch);

            let mut state = self.state.lock();
            state.taken = 0;
            match outcome {
                Ok(()) if batch.entries.is_empty() => {}
                Ok(()) => self.note_recovery(&mut state),
                Err((count, cause)) => self.count_lost(&mut state, count, &cause),
            }
            drop(state);

            if batch.is_last {
                self.has_ended.send_replace(true);
                return;
            }
            drop(batch);
            std::thread::sleep(REST);
        }
    }

    fn next_batch(&self) -> Batch {
        let mut state = self.state.lock();
        while state.waiting.entries.is_empty() && !state.waiting.reopens && !state.waiting.is_last {
            self.has_work.wait(&mut state);
        }

        let next = Batch { is_last: state.waiting.is_last, ..Batch::default() };
        state.waiting_bytes = 0;
        state.taken = state.waiting.entries.len();
        std::mem::replace(&mut state.waiting, next)
    }

    fn count_lost(&self, state: &mut State, count: usize, cause: &str) {
        state.lost += count as u64;
        if state.reported.is_none_or(|(time, _)| time.elapsed() >= REPORT_INTERVAL) {
            state.reported = Some((Instant::now(), state.lost));
            tracing::error!(target: "mesh", "audit records are not stored in {} ({} so far): {cause}", self.sink, state.lost);
        }
    }

    /// Logs the losses that came too soon after the last report.
    fn note_recovery(&self, state: &mut State) {
        if let Some((_, reported)) = state.reported.as_mut().filter(|(time, _)| time.elapsed() >= REPORT_INTERVAL)
            && std::mem::replace(reported, state.lost) != state.lost
        {
            tracing::warn!(target: "mesh", "audit records are stored in {} again; {} were lost", self.sink, state.lost);
        }
    }
}
