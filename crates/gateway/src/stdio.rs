//! One client on stdin and stdout.

use crate::context::{Origin, Streaming};
use crate::message::{self, Input, Message};
use crate::outlet::Outlet;
use crate::rpc::{Fault, Response};
use crate::session::Session;
use crate::trace::Carrier;
use crate::viewer::Viewer;
use crate::{Gateway, MAX_MESSAGE, PARTING, methods};
use bytes::Bytes;
use mesh_mcp::{Lines, code};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter, Stdin};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout, timeout_at};

/// With this much that the client has not read, no more of its requests are taken.
const PAUSE_AT: usize = 4 * 1024 * 1024;
/// With this much, a result that is already under way gives way to an error.
const MOST_UNREAD: usize = 128 * 1024 * 1024;
/// How many requests are started before any is answered. Their results may be large, and the client may not be reading.
/// The number doubles after each `WIDEN_AFTER` that requests have waited, unless the client has left output unread.
const FIRST_WINDOW: usize = 16;
const WIDEN_AFTER: Duration = Duration::from_millis(100);
/// It starts anew once it has not been reached for this long.
const NARROW_AFTER: Duration = Duration::from_secs(1);
/// A client with less than this unread counts as reading.
const READING: usize = 64 * 1024;
/// What the calls of a client that has closed stdin are given to finish.
const LAST_CALLS: Duration = Duration::from_secs(5);
/// How long a gateway that cannot start waits for a request to answer with the cause.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(5);

struct Connection {
    origin: Origin,
    /// How many requests are being answered, apart from `subscriptions/listen`.
    open: watch::Sender<usize>,
    window: usize,
    /// When the window may be widened, once it has been full.
    widen_at: Option<Instant>,
    /// A message has been written.
    written: Arc<Notify>,
}

pub(crate) async fn serve(gateway: Arc<Gateway>, stop: impl Future<Output = ()>) {
    let outlet = Outlet::default();
    let session = Session::new(outlet.clone());
    let viewer = Viewer { gateway: gateway.clone(), pass: Arc::default(), path: None };
    let origin = Origin { viewer, session, outlet: outlet.clone(), streaming: Streaming::Yes, carrier: Carrier::Stdio };

    let written = Arc::new(Notify::new());
    let mut writing = tokio::spawn(write(outlet.clone(), written.clone()));
    let mut connection =
        Connection { origin, open: watch::Sender::new(0), window: FIRST_WINDOW, widen_at: None, written };

    let client_is_gone = tokio::select! {
        () = connection.read() => false,
        () = stop => false,
        _ = &mut writing => true,
    };
    gateway.withdraw_calls().await;
    let _ = timeout(PARTING, connection.answered()).await;

    connection.origin.session.end();
    if !client_is_gone {
        let _ = timeout(PARTING, writing).await;
    }
}

async fn write(outlet: Outlet, written: Arc<Notify>) -> std::io::Result<()> {
    let mut stdout = BufWriter::with_capacity(64 * 1024, tokio::io::stdout());
    while let Some(message) = outlet.next().await {
        stdout.write_all(&message).await?;
        stdout.write_all(b"\n").await?;
        if outlet.size() == 0 {
            stdout.flush().await?;
        }
        written.notify_one();
    }
    Ok(())
}

impl Connection {
    async fn read(&mut self) {
        let mut stdin = tokio::io::stdin();
        let mut lines = Lines::new(MAX_MESSAGE);
        loop {
            self.wait_for_room().await;
            match lines.next_line() {
                Ok(Some(line)) => self.receive(&line),
                Ok(None) if matches!(stdin.read_buf(lines.space()).await, Ok(1..)) => {}
                Ok(None) => break,
                Err(_) => self.skip_long_line(&mut lines, &mut stdin).await,
            }
        }

        self.receive(&lines.rest());
        let _ = timeout(LAST_CALLS, self.answered()).await;
    }

    async fn wait_for_room(&mut self) {
        loop {
            if self.origin.outlet.size() >= PAUSE_AT {
                self.written.notified().await;
                continue;
            }

            let open = *self.open.borrow();
            if open == 0 && self.widen_at.take_if(|time| time.elapsed() >= NARROW_AFTER).is_some() {
                self.window = FIRST_WINDOW;
            }
            if open < self.window {
                return;
            }

            let widen_at = *self.widen_at.get_or_insert_with(|| Instant::now() + WIDEN_AFTER);
            let _ = timeout_at(widen_at, self.open.subscribe().wait_for(|now| *now < open)).await;
            if widen_at <= Instant::now() {
                self.widen_at = Some(Instant::now() + WIDEN_AFTER);
                if self.origin.outlet.size() < READING {
                    self.window *= 2;
                }
            }
        }
    }

    async fn answered(&self) {
        let _ = self.open.subscribe().wait_for(|open| *open == 0).await;
    }

    fn receive(&self, line: &Bytes) {
        if !line.trim_ascii().is_empty() {
            self.accept(Input::read(line));
        }
    }

    fn accept(&self, input: Input) {
        let weight = match &input {
            Input::One(Message::Request(request)) if request.method == "subscriptions/listen" => 0,
            Input::One(_) => 1,
            Input::Batch(messages) => messages.len(),
        };
        let Some(answering) = methods::accept(&self.origin, input) else { return };

        self.open.send_modify(|open| *open += weight);
        let (open, outlet) = (self.open.clone(), self.origin.outlet.clone());
        tokio::spawn(async move {
            if let Some(response) = answering.await {
                outlet.push(within_limit(response, &outlet));
            }
            open.send_modify(|open| *open -= weight);
        });
    }

    /// Answers the line that has passed the limit, and reads on to its end.
    async fn skip_long_line(&self, lines: &mut Lines, stdin: &mut Stdin) {
        let mut skipped = lines.rest();
        let mut ends = skipped[..1024].to_vec();
        let mut last = Vec::new();

        loop {
            let end = memchr::memchr(b'\n', &skipped);
            let part = &skipped[..end.unwrap_or(skipped.len())];
            last.extend_from_slice(&part[part.len().saturating_sub(256)..]);
            last.drain(..last.len().saturating_sub(256));

            if let Some(end) = end {
                lines.space().extend_from_slice(&skipped[end + 1..]);
                break;
            }
            if !matches!(stdin.read_buf(lines.space()).await, Ok(1..)) {
                break;
            }
            skipped = lines.rest();
        }

        // The official TypeScript client writes a request's id last.
        if let Some(at) =
            memchr::memmem::rfind(&last, b",\"id\":").filter(|_| memchr::memmem::find(&ends, b"\"id\"").is_none())
        {
            ends = [br#"{"method":"""#, &last[at..]].concat();
        }
        let why = format!("it is longer than {} MiB", MAX_MESSAGE >> 20);
        self.accept(Input::One(message::unreadable(&String::from_utf8_lossy(&ends), &why)));
    }
}

fn within_limit(response: Response, outlet: &Outlet) -> Bytes {
    if outlet.size() < MOST_UNREAD {
        return response.body;
    }
    let cause =
        format!("the request was served, but its answer is dropped: the client has {} MiB unread", MOST_UNREAD >> 20);
    Response::new(response.id, Err(Fault::new(code::INTERNAL_ERROR, cause))).body
}

/// For a gateway that cannot start: answers the client's handshake with the cause, since few clients show stderr.
#[doc(hidden)]
pub async fn refuse_client(cause: &str) {
    let mut requests = BufReader::new(tokio::io::stdin().take(MAX_MESSAGE as u64)).lines();
    let mut stdout = tokio::io::stdout();

    while let Ok(Ok(Some(line))) = timeout(HANDSHAKE_PATIENCE, requests.next_line()).await {
        let Input::One(Message::Request(request)) = Input::read(&line.into()) else { continue };
        let response = Response::new(request.id, Err(Fault::new(code::INTERNAL_ERROR, cause)));
        let written = stdout.write_all(&[&response.body[..], b"\n"].concat()).await;

        // After a failed `server/discover`, a client tries `initialize`.
        if written.and(stdout.flush().await).is_err() || request.method == "initialize" {
            return;
        }
    }
}
