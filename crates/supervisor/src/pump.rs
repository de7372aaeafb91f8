//! Moves bytes between a line and its child's stdin and stdout, and acts on each message that comes.

use crate::{Answer, FailureKind, Publication, Receipt, life::Generation, line::Line, log::Secrets, module::Shared};
use bytes::Bytes;
use mesh_config::ModuleConfig;
use mesh_mcp::{Body, CallResult, Lines, Message, RpcError, Shape, TooLong, json, read_result};
use std::io::IoSlice;
use std::os::fd::AsFd;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{borrow::Cow, sync::atomic::AtomicUsize, sync::atomic::Ordering::Relaxed};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::unix::pipe;

/// After this much in one go, other tasks get their turn.
const LINES_PER_TURN: usize = 256;
const READS_PER_TURN: usize = 4;
/// A child that is sent large messages gets pipes that hold them whole. Pipe memory is budgeted per user, so only a
/// few children do.
const WIDE_PIPE: usize = 1024 * 1024;
const MOST_WIDENED: usize = 8;
static WIDENED: AtomicUsize = AtomicUsize::new(0);

/// Why the conversation cannot go on.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Trouble {
    TooLong,
    StdoutClosed,
    StdinClosed,
}

pub(crate) struct Pump {
    shared: Arc<Shared>,
    config: Arc<ModuleConfig>,
    secrets: Arc<Secrets>,
    child: Generation,
    stdin: Option<pipe::Sender>,
    stdout: Option<pipe::Receiver>,
    lines: Lines,
    widened: bool,
    /// The last line that was no message: all that some programs say before they exit.
    pub(crate) noise: Option<String>,
}

impl Pump {
    pub(crate) fn new(
        shared: Arc<Shared>,
        config: Arc<ModuleConfig>,
        secrets: Arc<Secrets>,
        child: Generation,
        process: &mut mesh_process::Child,
    ) -> Self {
        let (stdin, stdout, lines) = (process.stdin.take(), process.stdout.take(), Lines::new(config.max_message));
        Self { shared, config, secrets, child, stdin, stdout, lines, widened: false, noise: None }
    }

    pub(crate) fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Runs until there is trouble. Can be dropped and called again, and goes on with the pipe that still works.
    pub(crate) async fn run(&mut self) -> Trouble {
        std::future::poll_fn(|cx| {
            let trouble = self.read(cx).and_then(|()| self.write(cx)).err();
            trouble.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Reads what an exited child left in the pipe, and no more: a grandchild may keep it open for ever.
    pub(crate) fn read_remains(&mut self) {
        if let Some(stdout) = self.stdout.take() {
            self.lines.space().extend_from_slice(&mesh_process::unread(&stdout));
            while let Ok(Some(line)) = self.lines.next_line() {
                self.hear(&line);
            }
            let rest = self.lines.rest();
            self.hear(&rest);
        }
    }

    fn with_line<T>(&self, act: impl FnOnce(&mut Line) -> T) -> Option<T> {
        self.shared.desk.lock().line(self.child).map(act)
    }

    fn read(&mut self, cx: &mut Context<'_>) -> Result<(), Trouble> {
        let (mut lines, mut reads) = (0, 0);
        // Without its waker the line cannot wake this task for what the task does itself.
        let mut saturated = self.with_line(|line| (line.waker.take(), line.is_saturated()).1) == Some(true);
        while let (Some(stdout), false) = (&mut self.stdout, saturated) {
            if lines == LINES_PER_TURN || reads == READS_PER_TURN {
                // Unlike a plain wake, this lets the runtime look at its sockets first.
                let _ = pin!(tokio::task::yield_now()).poll(cx);
                break;
            }
            match self.lines.next_line() {
                Ok(Some(line)) => {
                    lines += 1;
                    saturated = self.hear(&line) && self.with_line(|line| line.is_saturated()) == Some(true);
                }
                Ok(None) => match pin!(stdout.read_buf(self.lines.space())).poll(cx) {
                    Poll::Pending => break,
                    Poll::Ready(Ok(1..)) => {
                        if !self.lines.is_full() {
                            // The pipe is empty, and more would raise a new event: spare the read that says so.
                            let _ = stdout.try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
                        }
                        reads += 1;
                        self.with_line(|line| line.heard += 1);
                    }
                    Poll::Ready(Ok(0) | Err(_)) => {
                        self.read_remains();
                        return Err(Trouble::StdoutClosed);
                    }
                },
                Err(TooLong) => {
                    (self.stdout, self.lines) = (None, Lines::new(0));
                    return Err(Trouble::TooLong);
                }
            }
        }
        Ok(())
    }

    fn write(&mut self, cx: &mut Context<'_>) -> Result<(), Trouble> {
        let desk = &mut *self.shared.desk.lock();
        loop {
            desk.dispatch();
            let Some(line) = desk.line(self.child) else { return Ok(()) };
            let (Some(stdin), 1..) = (&mut self.stdin, line.outbox.waiting()) else {
                line.waker = Some(cx.waker().clone());
                return Ok(());
            };
            if !self.widened && line.outbox.waiting() > 128 * 1024 && WIDENED.load(Relaxed) < MOST_WIDENED {
                WIDENED.fetch_add(1, Relaxed);
                self.widened = true;
                for pipe in [stdin.as_fd()].into_iter().chain(self.stdout.as_ref().map(AsFd::as_fd)) {
                    // The kernel may say no; a narrow pipe is only slower.
                    let _ = rustix::pipe::fcntl_setpipe_size(pipe, WIDE_PIPE);
                }
            }
            let was_saturated = line.is_saturated();
            let mut slices = [IoSlice::new(&[]); 8];
            let filled = line.outbox.slices(&mut slices);
            match Pin::new(stdin).poll_write_vectored(cx, &slices[..filled]) {
                Poll::Ready(Ok(count)) => line.wrote(count),
                Poll::Pending => {
                    line.waker = Some(cx.waker().clone());
                    return Ok(());
                }
                Poll::Ready(Err(_)) => {
                    self.stdin = None;
                    return Err(Trouble::StdinClosed);
                }
            }
            if was_saturated && !line.is_saturated() {
                cx.waker().wake_by_ref();
            }
        }
    }

    /// True if the child asked for something, which is how it can saturate its line.
    fn hear(&mut self, line: &Bytes) -> bool {
        let text = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Cow::Borrowed);
        let text = text.trim_ascii().trim_start_matches('\u{feff}');
        if let Some((id, result)) = CallResult::in_reply(text) {
            self.replied(id, Ok(result.text()), |shape| result.body(shape), line);
            return false;
        }
        if let Some(message) = Message::parse(text) {
            return self.act(message, line);
        }
        if let Some(messages) = mesh_mcp::batch(text) {
            messages.into_iter().for_each(|message| _ = self.act(message, line));
            return true;
        }
        if !text.is_empty() {
            let shown = format!("{:.120}", self.secrets.mask(text));
            self.shared.log.mistake(&format!("skipped a line on stdout that is no JSON-RPC message: {shown}"));
            self.noise = Some(mesh_process::printable(shown.as_bytes()).into_owned());
        }
        false
    }

    fn act(&self, message: Message<'_>, line: &Bytes) -> bool {
        match message {
            Message::Reply { id, outcome } => {
                let body = |shape| read_result(outcome.map_err(|error| RpcError::read(error).message)?, shape);
                self.replied(id, outcome, body, line);
                false
            }
            Message::Request { id, method, params } => {
                self.asked(id, &method, params.unwrap_or("{}"));
                true
            }
        }
    }

    fn replied<'a>(
        &self,
        id: &str,
        outcome: Result<&str, &str>,
        body: impl FnOnce(Shape) -> Result<Body<'a>, String>,
        source: &Bytes,
    ) {
        let desk = &mut *self.shared.desk.lock();
        let Some((id, line)) = number(id).zip(desk.line(self.child)) else { return };
        let Some(sent) = line.sent.remove(&id) else {
            // One of our own requests, or else a call that has timed out.
            if let Some(at) = line.asked.iter().position(|(asked, _)| *asked == id) {
                let _ = line.asked.swap_remove(at).1.send(outcome.map(str::to_owned).map_err(RpcError::read));
            }
            return;
        };
        let outcome = match body(sent.shape) {
            Ok(body) => Ok(Answer { body: share(body.json, source), omitted: body.omitted }),
            Err(words) if words.trim().is_empty() => {
                Err(FailureKind::ToolError.with(format!("{}.{} failed", self.config.name, sent.call.tool)))
            }
            Err(words) => Err(FailureKind::ToolError.with(self.secrets.mask(&words))),
        };
        desk.finish(sent.call, outcome);
    }

    fn asked(&self, id: Option<&str>, method: &str, params: &str) {
        let answer = |outcome| _ = id.map(|id| self.with_line(|line| line.outbox.answer(id, outcome)));
        match (method, id) {
            ("mesh/publish", _) => {
                if let Err((code, cause)) = self.publish(id, params) {
                    let cause = self.secrets.mask(&cause);
                    self.shared.log.mistake(&format!("refused an event: {cause}"));
                    self.shared.desk.lock().stats.events_failed += 1;
                    id.map(|id| self.with_line(|line| line.outbox.answer(id, Err((code, &cause)))));
                }
            }
            ("ping", _) => answer(Ok(())),
            (_, Some(_)) => answer(Err((-32601, &format!("the runtime answers no {method:.200} from a bundle")))),
            ("notifications/progress", None) => self.progressed(params),
            ("notifications/message", None) => {
                let parts = json::members(params, ["level", "logger", "data"]).unwrap_or_default();
                let parts: Vec<_> = parts.into_iter().flatten().map(json::display).collect();
                self.secrets.mask(&parts.join(": ")).lines().all(|line| self.shared.log.bundle(line));
            }
            ("notifications/tools/list_changed", None) => {
                self.with_line(|line| {
                    line.stale = true;
                    line.orders.list_again.notify_one();
                });
            }
            (_, None) => {}
        }
    }

    fn publish(&self, id: Option<&str>, params: &str) -> Result<(), (i32, String)> {
        let event = Publication::read(params).map_err(|cause| (-32602, cause))?;
        if let Some(allowed) = self.config.publish.as_ref().filter(|all| !all.iter().any(|one| event.matches(one))) {
            return Err((
                -32000,
                format!("{} may not publish {}: publish = {allowed:?}", self.config.name, event.event),
            ));
        }
        self.with_line(|line| line.publishing(params.len()));
        let receipt =
            Receipt { shared: Some(self.shared.clone()), child: self.child, id: id.map(Box::from), size: params.len() };
        self.shared.host.publish(event, receipt);
        Ok(())
    }

    fn progressed(&self, params: &str) {
        let [token, progress, total, message] =
            json::members(params, ["progressToken", "progress", "total", "message"]).unwrap_or_default();
        let Some(id) = token.and_then(number) else { return };
        self.with_line(|line| {
            if let Some(caller) = line.progressed(id) {
                let members = [("progress", progress), ("total", total), ("message", message)];
                let members = members.iter().filter_map(|(name, value)| Some(format!(r#""{name}":{}"#, (*value)?)));
                caller.progress(format!("{{{}}}", members.collect::<Vec<_>>().join(",")));
            }
        });
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        WIDENED.fetch_sub(usize::from(self.widened), Relaxed);
    }
}

/// One of our ids, also where the child's language made a string or a float of it.
fn number(id: &str) -> Option<u64> {
    id.parse().ok().or_else(|| id.trim_matches('"').trim_end_matches(".0").parse().ok())
}

/// The body as bytes: without a copy if it is a part of `source`.
fn share(body: Cow<'_, str>, source: &Bytes) -> Bytes {
    match body {
        Cow::Borrowed(part) if source.as_ptr_range().contains(&part.as_ptr()) => source.slice_ref(part.as_bytes()),
        body => body.into_owned().into(),
    }
}
