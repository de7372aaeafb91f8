//! The connections of clients: how many there may be, and how long each may keep the gateway waiting.
//!
//! A request costs no timer. Each connection notes what it is waiting for, and one task closes those that are overdue.

use mesh_config::gateway::Limits;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;

/// A timeout is noticed at most this much later.
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Connections {
    limits: Limits,
    open: Arc<Mutex<FxHashMap<u64, Open>>>,
}

struct Open {
    activity: Activity,
    task: AbortHandle,
}

/// What one connection is doing; cheap to clone.
#[derive(Clone)]
pub(super) struct Activity(Arc<Mutex<State>>);

#[derive(Clone, Copy)]
struct State {
    phase: Phase,
    since: Instant,
    /// Whether any of its requests has been let in.
    is_known: bool,
    /// Since when its client has taken no byte of what waits for it.
    blocked: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The TLS handshake, or a request's headers, are on their way.
    Headers,
    /// A request has come, and has not been let in so far.
    Checking,
    Answering,
    Idle,
}

impl State {
    fn is_overdue(&self, limits: &Limits, now: Instant) -> bool {
        let has_lasted = |since: Instant, limit: Duration| now.saturating_duration_since(since) >= limit;
        if let Some(since) = self.blocked {
            return has_lasted(since, limits.write_timeout);
        }
        match self.phase {
            Phase::Headers => has_lasted(self.since, limits.header_timeout),
            Phase::Idle => has_lasted(self.since, limits.idle_timeout),
            Phase::Checking | Phase::Answering => false,
        }
    }

    /// Whether a client that was let in waits for something on it.
    fn is_in_use(&self) -> bool {
        self.phase == Phase::Answering || (self.is_known && self.blocked.is_some())
    }
}

impl Connections {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, open: Arc::default() }
    }

    /// If there is no room, closes the connection that has waited longest: a stranger's while they have a quarter of
    /// all, and otherwise a caller's. So neither a flood nor idle callers keep a new client from its first request.
    /// False if a request is being answered on each.
    pub(super) fn make_room(&self) -> bool {
        let mut open = self.open.lock();
        if open.len() < self.limits.connections {
            return true;
        }

        let states = open.iter().map(|(number, open)| (*number, *open.activity.0.lock()));
        let spares_strangers = states.clone().filter(|(_, state)| !state.is_known).count() * 4 < open.len();
        let spare = states.filter(|(_, state)| state.phase != Phase::Answering);
        let oldest =
            spare.min_by_key(|(_, state)| (state.is_in_use(), state.is_known != spares_strangers, state.since));
        let Some(oldest) = oldest.and_then(|(number, _)| open.remove(&number)) else { return false };
        oldest.task.abort();
        true
    }

    /// Runs `serve` in a task of its own, which is ended if the connection is overdue or must make room.
    pub(super) fn spawn<F>(&self, stream: TcpStream, serve: impl FnOnce(Watched) -> F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // A stream is many small writes, which would each wait for the client's delayed acknowledgement.
        let _ = stream.set_nodelay(true);
        // This finds a client that has vanished while the socket's buffer still takes what little is written.
        let patience = i32::try_from(self.limits.write_timeout.as_millis()).unwrap_or(i32::MAX);
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, patience.unsigned_abs());

        let state = State { phase: Phase::Headers, since: Instant::now(), is_known: false, blocked: None };
        let activity = Activity(Arc::new(Mutex::new(state)));
        let serving = serve(Watched { stream, activity: activity.clone() });

        let (number, table) = (mesh_client::unique_number(), self.open.clone());
        let mut open = self.open.lock();
        let task = tokio::spawn(async move {
            serving.await;
            table.lock().remove(&number);
        });
        open.insert(number, Open { activity, task: task.abort_handle() });
    }

    /// Never returns.
    pub(super) async fn close_overdue_ones(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            let now = Instant::now();
            self.close_where(|state| state.is_overdue(&self.limits, now));
        }
    }

    pub(super) fn is_any_in_use(&self) -> bool {
        self.open.lock().values().any(|open| open.activity.0.lock().is_in_use())
    }

    pub(super) fn close_all(&self) {
        self.close_where(|_| true);
    }

    fn close_where(&self, which: impl Fn(&State) -> bool) {
        for (_, open) in self.open.lock().extract_if(|_, open| which(&open.activity.0.lock())) {
            open.task.abort();
        }
    }
}

/// One request on a connection, until its answer has been handed over.
pub(super) struct Turn(Activity);

impl Activity {
    pub(super) fn begin_request(&self) -> Turn {
        self.0.lock().phase = Phase::Checking;
        Turn(self.clone())
    }

    fn note_read(&self) {
        let mut state = self.0.lock();
        if state.phase == Phase::Idle {
            state.phase = Phase::Headers;
            state.since = Instant::now();
        }
    }

    fn note_write<T>(&self, written: Poll<T>) -> Poll<T> {
        let mut state = self.0.lock();
        if written.is_pending() {
            state.blocked.get_or_insert_with(Instant::now);
        } else if state.blocked.take().is_some() && state.phase == Phase::Idle {
            // The end of an answer is still leaving.
            state.since = Instant::now();
        }
        written
    }
}

impl Turn {
    pub(super) fn note_admitted(&self) {
        let mut state = self.0.0.lock();
        state.phase = Phase::Answering;
        state.is_known = true;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.phase = Phase::Idle;
        state.since = Instant::now();
    }
}

/// A socket that notes when bytes pass.
pub(super) struct Watched {
    pub(super) stream: TcpStream,
    pub(super) activity: Activity,
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        if read.is_ready() {
            self.activity.note_read();
        }
        read
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.activity.note_write(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.activity.note_write(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
