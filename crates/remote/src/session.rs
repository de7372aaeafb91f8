//! One session with a server: starts a task for each message, and gathers what they report.

use crate::event::{Event, Report, Reporter};
use crate::exchange::Exchange;
use crate::link::{Link, Patience};
use crate::outgoing::Outgoing;
use crate::sse::EventStream;
use crate::standing;
use bytes::Bytes;
use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

/// How many of the server's messages may wait to be taken.
const MOST_REPORTS: usize = 32;
/// How many notifications and answers may be on their way at once.
const MOST_DELIVERIES: usize = 256;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it ends all its requests.
pub struct HttpSession {
    link: Arc<Link>,
    reporter: Reporter,
    reports: mpsc::Receiver<Report>,
    requests: HashMap<u64, Running>,
    /// The tasks of notifications and answers. They end without a report, so that they do when none is being taken.
    deliveries: JoinSet<()>,
    /// Nothing may overtake `notifications/initialized`.
    is_initializing: bool,
    /// The task of the standing stream.
    standing: Option<AbortOnDropHandle<()>>,
}

struct Running {
    task: AbortOnDropHandle<()>,
    is_call: bool,
}

impl HttpSession {
    pub fn new(link: Arc<Link>) -> Self {
        let (sender, reports) = mpsc::channel(MOST_REPORTS);
        Self {
            link,
            reporter: Reporter(sender),
            reports,
            requests: HashMap::new(),
            deliveries: JoinSet::new(),
            is_initializing: false,
            standing: None,
        }
    }

    /// Ready when it can take another message.
    pub fn poll_room(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(Some(_)) = self.deliveries.poll_join_next(cx) {}

        if self.is_initializing && self.deliveries.is_empty() {
            self.is_initializing = false;
            if !self.link.has_endpoint() {
                self.standing = Some(spawn(standing::follow(self.link.clone(), self.reporter.clone())));
            }
        }
        if self.is_initializing || self.deliveries.len() >= MOST_DELIVERIES { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Whether a caller's request is on its way, or waits for its response on a stream of its own.
    pub fn has_calls(&self) -> bool {
        self.requests.values().any(|running| running.is_call)
    }

    /// Sends one message. For a request that is a caller's, `wait_until` says how long it may wait for a connection.
    pub fn send(&mut self, body: Bytes, wait_until: impl FnOnce(u64) -> Option<Instant>) {
        let message = Outgoing::read(body);
        if let Some(request) = message.cancels() {
            // In the stateless revision, closing the request's stream is all that is said.
            self.requests.remove(&request);
            if self.link.is_stateless() {
                return;
            }
        }
        self.is_initializing |= message.method == "notifications/initialized";

        let id = message.id;
        let patience = match id.and_then(wait_until) {
            Some(deadline) => Patience { deadline, is_callers: true },
            None => self.link.own_patience(),
        };
        let found_stream = (message.is_greeting() && !self.link.has_endpoint()).then(|| self.expect_sse_stream());
        let (link, reporter) = (self.link.clone(), self.reporter.clone());
        let exchange = Exchange { link, message, patience, reporter, found_stream };

        match id {
            Some(id) => {
                let task = spawn(exchange.run_request(id));
                self.requests.insert(id, Running { task, is_call: patience.is_callers });
            }
            None => drop(self.deliveries.spawn(exchange.run_delivery())),
        }
    }

    /// Starts the task that reads the stream of an HTTP+SSE server, if a greeting finds one.
    fn expect_sse_stream(&mut self) -> oneshot::Sender<EventStream> {
        let ((found, stream), reporter) = (oneshot::channel(), self.reporter.clone());
        self.standing = Some(spawn(async move {
            if let Ok(stream) = stream.await {
                standing::follow_sse(stream, reporter).await;
            }
        }));
        found
    }

    pub fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Event> {
        loop {
            match ready!(self.reports.poll_recv(cx)) {
                Some(Report::Event(event)) => return Poll::Ready(event),
                Some(Report::AnsweredElsewhere(id)) => drop(self.requests.remove(&id)),
                Some(Report::Done(id)) => {
                    // It may still be reading the end of its response.
                    if let Some(running) = self.requests.remove(&id) {
                        running.task.detach();
                    }
                }
                None => return Poll::Pending,
            }
        }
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
