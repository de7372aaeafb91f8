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
use mesh_config::{Start, Swap};
use mesh_mcp::{Arguments, RpcError, json};
use mesh_remote::{Fault, FaultKind, Link};
use std::io::{self, IoSlice};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// In characters. The server's own words come last, and are what is cut.
const LONGEST_CAUSE: usize = 1000;
/// A connection that fails costs next to nothing, so this is the pause between starts while a server is away.
const WHILE_AWAY: RangeInclusive<Duration> = Duration::ZERO..=Duration::from_secs(5);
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
        let mut endpoint = RemoteEndpoint { inner, task: self, secrets, server, pause: None };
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

        match ending {
            Ok(reason) => {
                let cause = endpoint.describe(&reason.as_ref().map_or("was left".to_owned(), ToString::to_string));
                self.fail_open_calls(&cause, reason.is_none());
                self.report(ChildEvent::Lost(Lost { cause, pause: endpoint.pause, ..Lost::default() }));
                transport.close().await;
            }
            Err(fault) => {
                if session.awaited_method().is_none() {
                    self.prepare_successor(fault.kind, opened);
                }
                self.wind_down(transport, endpoint, fault).await;
            }
        }
    }

    /// For a session that the server's side has ended. The next may begin while this one's last calls are answered.
    async fn wind_down(&self, mut transport: HttpTransport, mut endpoint: RemoteEndpoint<'_>, fault: Fault) {
        let (cause, is_loop) = (endpoint.describe(&fault.cause), fault.kind == FaultKind::Loop);
        let pause = Some(WHILE_AWAY).filter(|_| fault.kind == FaultKind::Unreachable);
        self.report(ChildEvent::Lost(Lost { cause, pause, is_loop, ..Lost::default() }));
        if self.config().swap == Swap::StopFirst {
            // Its successor waits for this, and the server no longer has it.
            self.report(ChildEvent::Gone);
        }

        transport.finish_calls(&mut endpoint).await;
        let unanswered = format!("did not answer before its session ended: it {}", fault.cause);
        self.fail_open_calls(&endpoint.describe(&unanswered), false);
        if is_loop {
            transport.close().await;
        }
    }

    /// Unlike a crash, the end of a session is routine. A module that is always on gets another without waiting for a
    /// call, so that it goes on hearing the server, and its state shows whether the server is there.
    fn prepare_successor(&self, kind: FaultKind, opened: Instant) {
        if kind == FaultKind::Stale {
            *self.shared.session_lost_at.lock() = Some(Instant::now());
        }

        let config = self.config();
        if config.start == Start::Lazy || config.idle_timeout.is_some() {
            return;
        }

        let shared = Arc::downgrade(&self.shared);
        tokio::spawn(async move {
            tokio::time::sleep_until((opened + SHORTEST_SESSION).into()).await;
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
    /// Bounds on the wait before another start, from how a request of the node's own has failed.
    pause: Option<RangeInclusive<Duration>>,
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
}

impl HttpEndpoint for RemoteEndpoint<'_> {
    fn wait_until(&self, id: u64) -> Option<Instant> {
        self.task.dispatcher.with(|dispatcher| dispatcher.wait_until(self.task.id, id))
    }

    fn receive_related(&mut self, line: Bytes, related: Option<u64>) {
        self.task.dispatcher.with(|dispatcher| dispatcher.set_related(self.task.id, related));
        self.inner.note_input();
        self.inner.receive(line);
    }

    fn fail(&mut self, id: u64, request: &Bytes, fault: &Fault) {
        // Whatever refuses a request is not wedged.
        self.inner.note_input();

        let (child, failure) = (self.task.id, self.failure(fault));
        let again = if fault.kind == FaultKind::Stale { arguments_in(request) } else { None };
        let other = self.task.dispatcher.with(|dispatcher| {
            if fault.kind.ends_session() {
                dispatcher.mark_broken(child);
            }
            dispatcher.fail_sent(child, id, failure, again)
        });

        // A fault that ends the session is the better cause, and is reported as that.
        let Some(Waiter::Node(waiter)) = other.filter(|_| !fault.kind.ends_session()) else { return };
        match fault.kind {
            FaultKind::Busy(Some(wait)) => self.pause = Some(wait.min(LONGEST_RETRY_AFTER)..=LONGEST_RETRY_AFTER),
            // Most likely a proxy answers for a server that is away.
            FaultKind::Failed => self.pause = Some(WHILE_AWAY),
            _ => {}
        }
        let _ = waiter.send(Err(RpcError::read(&json::quote(&self.shown(&format!("it {}", fault.cause))))));
    }

    fn warn(&mut self, text: &str) {
        self.task.shared.log.mistake(&self.shown(&format!("its server {text}")));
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
