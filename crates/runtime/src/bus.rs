//! The node's side of the bus: sending without waiting, and answering only where a caller may be answered.

use async_nats::client::traits::Publisher;
use async_nats::{HeaderMap, Message, Request, Subject, message::OutboundMessage};
use bytes::Bytes;
use bytesize::ByteSize;
use futures_util::{FutureExt, SinkExt, StreamExt};
use mesh_client::{ErrorKind, Subjects, header, is_literal, pieces};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;

/// Messages that wait while the connection's own queue is full. Past this the bus is as good as gone.
const BACKLOG: usize = 256 * 1024;
/// With this much in large replies unsent, new calls are told `busy`.
const MOST_UNSENT: usize = 256 * 1024 * 1024;
const LARGE: usize = 4096;
const ROUND_TRIP: Duration = Duration::from_secs(2);
/// A server drops the connection over a control line of 4 KiB, which a caller must not be able to bring about.
const LONGEST_SUBJECT: usize = 2048;
/// What a failure's header may hold.
const SHORT_LINE: usize = 200;

pub(crate) struct Bus {
    pub(crate) client: async_nats::Client,
    pub(crate) subjects: Subjects,
    pub(crate) node: String,
    sink: Mutex<async_nats::Client>,
    backlog: mpsc::Sender<OutboundMessage>,
    unsent: Arc<AtomicUsize>,
    dropped: AtomicU64,
}

/// Where one request's answer goes.
pub(crate) struct ReplyTo {
    pub(crate) subject: Subject,
    accepts_pieces: bool,
}

/// A body that counts as unsent until the connection has let go of it.
struct Counted(Bytes, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}

impl Bus {
    pub(crate) fn new(client: async_nats::Client, prefix: &str, node: &str) -> Self {
        let (backlog, mut waiting) = mpsc::channel(BACKLOG);
        let sender = client.clone();
        tokio::spawn(async move {
            while let Some(message) = waiting.recv().await {
                let _ = sender.publish_message(message).await;
            }
        });
        let (subjects, node) = (Subjects::new(prefix), node.to_owned());
        Self {
            sink: Mutex::new(client.clone()),
            client,
            subjects,
            node,
            backlog,
            unsent: Arc::default(),
            dropped: AtomicU64::new(0),
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.client.connection_state() == async_nats::connection::State::Connected
    }

    pub(crate) fn is_clogged(&self) -> bool {
        self.unsent.load(Relaxed) > MOST_UNSENT
    }

    /// Queues a message. False if it does not fit the bus.
    pub(crate) fn send(&self, subject: Subject, headers: Option<HeaderMap>, mut payload: Bytes) -> bool {
        if size_on_bus(headers.as_ref(), &payload) > self.client.max_payload() {
            return false;
        }
        if payload.len() >= LARGE {
            self.unsent.fetch_add(payload.len(), Relaxed);
            payload = Bytes::from_owner(Counted(payload, self.unsent.clone()));
        }
        let message = OutboundMessage { subject, reply: None, payload, headers };
        let mut sink = self.sink.lock();
        // While anything is in the backlog, this must not overtake it.
        if self.backlog.capacity() == BACKLOG && has_room(&mut sink) {
            let _ = sink.start_send_unpin(message);
        } else if self.backlog.try_send(message).is_err() {
            self.warn_of_drop("the bus does not take the node's messages");
        }
        true
    }

    /// Whether the node may publish where a caller says. The caller could otherwise borrow the node's rights.
    pub(crate) fn may_answer_at(&self, subject: &str) -> bool {
        let under_prefix =
            subject.strip_prefix(self.subjects.prefix()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        !under_prefix && !subject.starts_with('$') && is_literal(subject) && subject.len() <= LONGEST_SUBJECT
    }

    /// `Ok(None)` for a request that wants no answer; `Err` for one that must be dropped.
    pub(crate) fn reply_to(&self, message: &mut Message) -> Result<Option<ReplyTo>, ()> {
        let Some(subject) = message.reply.take() else { return Ok(None) };
        if !self.may_answer_at(&subject) {
            self.warn_of_drop(&format!(
                "the request on {:?} names the reply subject {:?}",
                &*message.subject, &*subject
            ));
            return Err(());
        }
        let accepts_pieces = header::get(message.headers.as_ref(), header::ACCEPT_PIECES) == Some("true");
        Ok(Some(ReplyTo { subject, accepts_pieces }))
    }

    fn warn_of_drop(&self, why: &str) {
        let count = self.dropped.fetch_add(1, Relaxed) + 1;
        if count <= 100 || count.is_power_of_two() {
            tracing::warn!(target: "mesh", "dropped a message ({count} so far): {why}");
        }
    }

    pub(crate) fn answer(&self, to: ReplyTo, module: &str, headers: Option<HeaderMap>, body: Bytes) {
        let (size, limit) = (size_on_bus(headers.as_ref(), &body), self.client.max_payload());
        if size <= limit {
            self.send(to.subject, headers, body);
        } else if to.accepts_pieces {
            for (headers, piece) in pieces::split(&headers.unwrap_or_default(), &body, limit) {
                self.send(to.subject.clone(), Some(headers), piece);
            }
        } else {
            let message = format!(
                "the reply is {size} bytes, and the bus carries at most {limit} ({}); send {}: true to get it in pieces",
                ByteSize(limit as u64),
                header::ACCEPT_PIECES
            );
            self.fail(to, module, ErrorKind::TooLarge, &message);
        }
    }

    pub(crate) fn answer_json(&self, to: ReplyTo, module: &str, value: &impl serde::Serialize) {
        self.answer(to, module, None, serde_json::to_vec(value).unwrap_or_default().into());
    }

    /// A failure must always get through, so its message is cut until it fits.
    pub(crate) fn fail(&self, to: ReplyTo, module: &str, kind: ErrorKind, message: &str) {
        let mut kept = message.len().min(self.client.max_payload());
        loop {
            let message = &message[..message.floor_char_boundary(kept)];
            let first = message.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
            let mut headers = HeaderMap::new();
            headers
                .insert(header::ERROR, first[..first.floor_char_boundary(SHORT_LINE)].replace(char::is_control, " "));
            headers.insert(header::ERROR_CODE, kind.code().to_string());
            let body =
                serde_json::json!({"error": {"kind": kind, "message": message, "module": module, "node": self.node}});
            if self.send(to.subject.clone(), Some(headers), body.to_string().into()) || kept == 0 {
                return;
            }
            kept /= 2;
        }
    }

    /// The first answer that comes in time, if anybody listens.
    pub(crate) async fn ask(&self, subject: String, request: Request, patience: Duration) -> Option<Message> {
        // The client's shared inbox would remember every question that was never answered.
        let request = request.inbox(self.client.new_inbox()).timeout(None);
        tokio::time::timeout(patience, self.client.send_request(subject, request)).await.ok()?.ok()
    }

    /// Waits until the server has handled all that the node sent before; false if it did not in time.
    pub(crate) async fn round_trip(&self) -> bool {
        let trip = async {
            let inbox = self.client.new_inbox();
            let mut back = self.client.subscribe(inbox.clone()).await.ok()?;
            self.send(inbox.into(), None, Bytes::new());
            back.next().await
        };
        self.is_connected() && matches!(tokio::time::timeout(ROUND_TRIP, trip).await, Ok(Some(_)))
    }
}

fn has_room(sink: &mut async_nats::Client) -> bool {
    tokio::task::unconstrained(std::future::poll_fn(|cx| sink.poll_ready_unpin(cx))).now_or_never().is_some()
}

/// Headers count toward `max_payload`, as `NATS/1.0\r\n`, `name: value\r\n` each, and `\r\n`.
pub(crate) fn size_on_bus(headers: Option<&HeaderMap>, payload: &[u8]) -> usize {
    let Some(headers) = headers else { return payload.len() };
    let line = |(name, values): (&async_nats::HeaderName, &Vec<async_nats::HeaderValue>)| {
        values.iter().map(|value| AsRef::<str>::as_ref(name).len() + value.as_str().len() + 4).sum::<usize>()
    };
    payload.len() + 12 + headers.iter().map(line).sum::<usize>()
}
