//! One session with a server: starts an exchange for each message, and gathers what they report.

use crate::event::{Event, Key, Report, Reporter};
use crate::exchange::Exchange;
use crate::link::{Link, Patience};
use crate::outgoing::Outgoing;
use crate::standing;
use bytes::Bytes;
use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

/// How many of the server's messages may wait to be taken.
const MOST_REPORTS: usize = 32;
/// How many notifications and answers may be on their way at once.
const MOST_OTHERS: usize = 256;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it ends all its requests.
pub struct Session {
    link: Arc<Link>,
    reporter: Reporter,
    reports: mpsc::Receiver<Report>,
    exchanges: HashMap<Key, Running>,
    /// How many of them are callers' requests, and how many are no requests.
    calls: usize,
    others: usize,
    last_other: u64,
    /// Nothing may overtake this `notifications/initialized`.
    initialized: Option<Key>,
    /// The task of the standing stream.
    standing: Option<AbortOnDropHandle<()>>,
}

struct Running {
    task: AbortOnDropHandle<()>,
    is_call: bool,
}

impl Session {
    pub fn new(link: Arc<Link>) -> Self {
        let (sender, reports) = mpsc::channel(MOST_REPORTS);
        Self {
            link,
            reporter: Reporter(sender),
            reports,
            exchanges: HashMap::new(),
            calls: 0,
            others: 0,
            last_other: 0,
            initialized: None,
            standing: None,
        }
    }

    /// Whether it can take another message. If not, an event or the end of an exchange will change that.
    pub fn has_room(&self) -> bool {
        self.initialized.is_none() && self.others < MOST_OTHERS
    }

    /// Whether a caller's request is on its way, or waits for its response on a stream of its own.
    pub fn has_calls(&self) -> bool {
        self.calls > 0
    }

    /// Sends one message. `deadline_of` gives the deadline of a request that is a caller's.
    pub fn send(&mut self, body: Bytes, deadline_of: impl FnOnce(u64) -> Option<Instant>) {
        let message = Outgoing::read(body);
        if let Some(request) = message.cancels() {
            // In the stateless revision, closing the request's stream is all that is said.
            self.remove(Key::Request(request));
            if self.link.is_stateless() {
                return;
            }
        }

        let key = message.id.map(Key::Request).unwrap_or_else(|| {
            self.last_other += 1;
            self.others += 1;
            Key::Other(self.last_other)
        });
        if message.method == "notifications/initialized" {
            self.initialized = Some(key);
        }

        let deadline = message.id.and_then(deadline_of);
        let patience =
            deadline.map_or_else(|| self.link.own_patience(), |deadline| Patience { deadline, is_callers: true });
        self.calls += usize::from(patience.is_callers);

        let mut found_stream = None;
        if message.is_greeting() && !self.link.has_endpoint() {
            let (sender, stream) = oneshot::channel();
            let reporter = self.reporter.clone();
            found_stream = Some(sender);
            self.standing = Some(spawn(async move {
                if let Ok(stream) = stream.await {
                    standing::follow_sse(stream, reporter).await;
                }
            }));
        }

        let (link, reporter) = (self.link.clone(), self.reporter.clone());
        let task = spawn(Exchange { key, link, message, patience, reporter, found_stream }.run());
        self.exchanges.insert(key, Running { task, is_call: patience.is_callers });
    }

    /// `None` if an exchange has only ended.
    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Option<Event>> {
        let key = match ready!(self.reports.poll_recv(cx)) {
            Some(Report::Event(event)) => return Poll::Ready(Some(event)),
            Some(Report::Done(key)) => key,
            None => return Poll::Pending,
        };

        // It may still be reading the end of its response.
        if let Some(running) = self.remove(key) {
            running.task.detach();
        }
        if self.initialized.take_if(|initialized| *initialized == key).is_some() && !self.link.has_endpoint() {
            self.standing = Some(spawn(standing::follow(self.link.clone(), self.reporter.clone())));
        }
        Poll::Ready(None)
    }

    fn remove(&mut self, key: Key) -> Option<Running> {
        let running = self.exchanges.remove(&key)?;
        self.calls -= usize::from(running.is_call);
        self.others -= usize::from(matches!(key, Key::Other(_)));
        Some(running)
    }

    /// Ends its requests, and tells the server that the session is over.
    pub async fn close(self) {
        let (link, reporter) = (self.link.clone(), self.reporter.clone());
        drop(self);

        let mut request = link.delete();
        if request.names_session {
            let no_waiting = Patience { deadline: Instant::now(), is_callers: false };
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, link.send(&mut request, no_waiting, &reporter)).await;
        }
    }
}

fn spawn(task: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(task))
}
