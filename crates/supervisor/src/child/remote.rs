//! A child that is a session with a server: what becomes of a request that fails, and of the session.

use super::ChildTask;
use super::endpoint::ChildEndpoint;
use super::session::{Omit, Session};
use crate::call::{Failure, FailureKind};
use crate::command::{ChildEvent, Command, Lost};
use crate::dispatcher::Waiter;
use crate::prepare::Prepared;
use crate::secrets::Secrets;
use crate::transport::{Endpoint, HttpEndpoint, HttpTransport};
use bytes::Bytes;
use mesh_config::Start;
use mesh_mcp::{Arguments, RpcError, json};
use mesh_remote::{Fault, FaultKind, Link};
use std::io::{self, IoSlice};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// In characters. The server's own words come last, and are what is cut.
const LONGEST_CAUSE: usize = 1000;
/// A connection that fails costs next to nothing, so a server that is away is looked for this often at least.
const LONGEST_PAUSE_WHILE_AWAY: Duration = Duration::from_secs(5);
/// A server that drops each session at once is sent a new one no more often than this, unless calls need it.
const SHORTEST_SESSION: Duration = Duration::from_secs(5);
/// As much of a `Retry-After` as the next start waits.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5 * 60);

impl ChildTask {
    pub(super) async fn supervise_session(&self, link: Arc<Link>, prepared: Prepared) {
        let (secrets, origin, opened) = (&prepared.secrets, link.server().origin(), Instant::now());
        self.dispatcher.with(|dispatcher| dispatcher.connect(self.id, secrets.clone()));
        self.report(ChildEvent::Connecting(secrets.mask(&origin).into_owned()));

        let session = Session::new(self, &prepared, Omit::default(), Some(&link));
        let server = format!("{}'s server at {origin}", self.shared.name);
        let inner = ChildEndpoint::new(self, secrets);
        let mut endpoint = RemoteEndpoint { inner, task: self, secrets, server, retry_after: None };
        let mut transport = HttpTransport::new(link.clone());

        let until = async {
            tokio::select! {
                biased;
                () = self.signals.stop.notified() => None,
                reason = session.run(std::future::pending()) => Some(reason),
            }
        };
        let ending = transport.run(&mut endpoint, until).await;
        self.dispatcher.with(|dispatcher| dispatcher.mark_broken(self.id));

        let (cause, fault) = match &ending {
            Ok(None) => (endpoint.describe("was left"), None),
            Ok(Some(reason)) => (endpoint.describe(&reason.to_string()), None),
            Err(fault) => (endpoint.describe(&fault.cause), Some(fault.kind)),
        };
        let has_started = session.awaited_method().is_none();
        if has_started && fault == Some(FaultKind::Stale) {
            *self.shared.session_lost_at.lock() = Some(Instant::now());
        }
        if has_started && fault == Some(FaultKind::Loop) {
            // Its tools are the mesh's own, and must not be passed round again.
            self.report(ChildEvent::ToolsChanged(Arc::default()));
        }

        // The next session may begin while this one's last calls are answered.
        let pause = endpoint.pause_after(fault);
        self.report(ChildEvent::Lost(Lost { cause: cause.clone(), pause, ..Lost::default() }));
        if fault.is_some() {
            if has_started {
                self.reopen(opened + SHORTEST_SESSION);
            }
            transport.finish_calls(&mut endpoint).await;
        }
        self.fail_open_calls(&cause, matches!(ending, Ok(None)));

        if !matches!(fault, Some(FaultKind::Unreachable | FaultKind::Unauthorized | FaultKind::Stale)) {
            transport.close().await;
        }
    }

    /// Unlike a crash, the end of a session is routine. A module that is always on gets another without waiting for a
    /// call, so that it goes on hearing the server, and its state shows whether the server is there.
    fn reopen(&self, not_before: Instant) {
        let config = self.config();
        if config.start == Start::Lazy || config.idle_timeout.is_some() {
            return;
        }

        let shared = Arc::downgrade(&self.shared);
        tokio::spawn(async move {
            tokio::time::sleep_until(not_before.into()).await;
            if let Some(shared) = shared.upgrade() {
                shared.send(Command::Demand);
            }
        });
    }
}

struct RemoteEndpoint<'a> {
    inner: ChildEndpoint<'a>,
    task: &'a ChildTask,
    secrets: &'a Secrets,
    /// How a cause begins.
    server: String,
    /// What the server has last said to a request of the node's own.
    retry_after: Option<Duration>,
}

impl RemoteEndpoint<'_> {
    /// `what` follows "the server".
    fn describe(&self, what: &str) -> String {
        self.shown(&format!("{} {what}", self.server))
    }

    /// Masked, on one line, and of a length that a log can hold.
    fn shown(&self, text: &str) -> String {
        let masked = self.secrets.mask(text);
        let words: Vec<_> =
            masked.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
        format!("{:.LONGEST_CAUSE$}", words.join(" "))
    }

    fn failure(&self, fault: &Fault) -> Failure {
        let cause = self.describe(&fault.cause);
        match fault.kind {
            FaultKind::Failed => FailureKind::Exited.with(cause),
            FaultKind::Busy(retry_after) => Failure { retry_after, ..FailureKind::Busy.with(cause) },
            FaultKind::Refused
            | FaultKind::Unreachable
            | FaultKind::Stale
            | FaultKind::Unauthorized
            | FaultKind::Loop => FailureKind::Unavailable.with(cause),
        }
    }

    /// The bounds on the wait before another start, if this one has failed.
    fn pause_after(&self, fault: Option<FaultKind>) -> Option<RangeInclusive<Duration>> {
        if fault == Some(FaultKind::Unreachable) {
            return Some(Duration::ZERO..=LONGEST_PAUSE_WHILE_AWAY);
        }
        Some(self.retry_after?.min(LONGEST_RETRY_AFTER)..=LONGEST_RETRY_AFTER)
    }
}

impl HttpEndpoint for RemoteEndpoint<'_> {
    fn deadline(&self, id: u64) -> Option<Instant> {
        self.task.dispatcher.with(|dispatcher| dispatcher.deadline_of(self.task.id, id))
    }

    fn receive_related(&mut self, line: Bytes, related: Option<u64>) {
        self.task.dispatcher.with(|dispatcher| dispatcher.set_related(self.task.id, related));
        self.inner.note_input();
        self.inner.receive(line);
    }

    fn fail(&mut self, id: Option<u64>, message: Bytes, fault: &Fault) {
        let (child, failure) = (self.task.id, self.failure(fault));
        let Some(id) = id else {
            return self.task.shared.log.mistake(&format!("a notification or an answer was not delivered: {failure}"));
        };

        let other = self.task.dispatcher.with(|dispatcher| {
            if fault.kind.ends_session() {
                dispatcher.mark_broken(child);
            }
            let again = if fault.kind == FaultKind::Stale { arguments_in(&message) } else { None };
            dispatcher.fail_sent(child, id, failure, again)
        });

        // A fault that ends the session is the better cause, and is reported as that.
        if let Some(Waiter::Node(waiter)) = other.filter(|_| !fault.kind.ends_session()) {
            if let FaultKind::Busy(retry_after) = fault.kind {
                self.retry_after = retry_after;
            }
            let _ = waiter.send(Err(RpcError::read(&json::quote(&self.shown(&format!("it {}", fault.cause))))));
        }
    }
}

/// The arguments of a request as it was sent, which its connection no longer has.
fn arguments_in(request: &Bytes) -> Option<Arguments> {
    let arguments = json::member(json::member(str::from_utf8(request).ok(), "params"), "arguments");
    Arguments::new(request.slice_ref(arguments.unwrap_or_default().as_bytes())).ok()
}

impl Endpoint for RemoteEndpoint<'_> {
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.inner.poll_ready(cx)
    }

    fn receive(&mut self, line: Bytes) {
        self.receive_related(line, None);
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnMut(&mut Context<'_>, &[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<()>> {
        self.inner.poll_send(cx, write)
    }
}
