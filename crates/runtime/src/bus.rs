//! The node's side of the bus: sending without waiting, and replying to requests.

pub(crate) mod connect;
mod connection;
mod creds;
pub(crate) mod lame_duck;
pub(crate) mod lane;
mod options;
mod outbound;
pub(crate) mod private;
mod rotation;
mod server_program;
pub(crate) mod subscription;
pub(crate) mod unsent;

use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, Message, Request, Subject};
use bytes::Bytes;
use bytesize::ByteSize;
use connection::{Connection, ROUND_TRIP_TIMEOUT};
use futures_util::StreamExt;
use mesh_client::pieces;
use mesh_config::BusConfig;
use mesh_protocol::{ErrorKind, Failure, FailureBody, Subjects, header};
use mesh_supervisor::TooLarge;
use outbound::Outbound;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// With this many bytes or messages unsent, new calls are told `busy`.
const MOST_UNSENT: usize = 256 * 1024 * 1024;
const MOST_WAITING: usize = 128 * 1024;
/// What a failure's header may hold.
const LONGEST_ERROR_HEADER: usize = 200;

pub(crate) struct Bus {
    pub(crate) subjects: Subjects,
    pub(crate) node: String,
    pub(crate) jetstream_domain: Option<String>,
    connection: Mutex<Arc<Connection>>,
    /// How often that has been replaced.
    moves: AtomicU64,
    outbound: Arc<Outbound>,
    pace: lane::Pace,
    dropped: AtomicU64,
}

/// Where one request's reply goes. The ingress has checked that the node may publish there.
#[derive(Clone)]
pub(crate) struct ReplyTo {
    pub(crate) subject: Subject,
    pub(crate) accepts_pieces: bool,
}

impl Bus {
    pub(crate) fn new(client: async_nats::Client, config: &BusConfig, node: &str) -> Self {
        Self {
            subjects: Subjects::new(&config.prefix),
            node: node.to_owned(),
            jetstream_domain: config.jetstream_domain.clone(),
            connection: Mutex::new(Connection::new(client.clone())),
            moves: AtomicU64::new(0),
            outbound: Outbound::start(client),
            pace: lane::Pace::default(),
            dropped: AtomicU64::new(0),
        }
    }

    fn connection(&self) -> Arc<Connection> {
        self.connection.lock().clone()
    }

    /// The present connection. One that is kept goes on working when the node has moved to another.
    pub(crate) fn client(&self) -> async_nats::Client {
        self.connection().client.clone()
    }

    /// How often the node has moved to another connection.
    pub(crate) fn moves(&self) -> u64 {
        self.moves.load(Relaxed)
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.connection().is_connected()
    }

    pub(crate) fn max_payload(&self) -> usize {
        self.outbound.max_payload()
    }

    /// Whether so much waits to be sent that the node should take no more work.
    pub(crate) fn is_congested(&self) -> bool {
        self.outbound.unsent() > MOST_UNSENT || self.outbound.waiting() > MOST_WAITING
    }

    /// Whether it is halfway there. Progress stops here, so that it never costs a call.
    pub(crate) fn is_half_congested(&self) -> bool {
        self.outbound.unsent() > MOST_UNSENT / 2 || self.outbound.waiting() > MOST_WAITING / 2
    }

    /// Whether even refusals have piled up, so that nothing more should be sent that is not owed already.
    pub(crate) fn is_overwhelmed(&self) -> bool {
        self.outbound.waiting() > 2 * MOST_WAITING
    }

    /// Queues a message. False if it does not fit the bus.
    pub(crate) fn send(&self, subject: Subject, headers: Option<HeaderMap>, payload: Bytes) -> bool {
        let fits = size_on_bus(headers.as_ref(), &payload) <= self.max_payload();
        if fits {
            self.outbound.push(OutboundMessage { subject, reply: None, payload, headers });
        }
        fits
    }

    /// Counts a message that is dropped, coming in or going out, and logs it unless there are many.
    pub(crate) fn note_dropped(&self, why: &str) {
        let count = self.dropped.fetch_add(1, Relaxed) + 1;
        if count <= 100 || count.is_power_of_two() {
            tracing::warn!(target: "mesh", "dropped a message ({count} so far): {why}");
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Sends a reply, in pieces if it needs them and the caller accepts them. Otherwise the caller is told `too_large`.
    pub(crate) fn reply(
        &self,
        to: ReplyTo,
        module: &str,
        headers: Option<HeaderMap>,
        body: Bytes,
    ) -> Result<(), TooLarge> {
        let size = size_on_bus(headers.as_ref(), &body);
        let limit = self.max_payload();
        if size <= limit {
            self.outbound.push(OutboundMessage { subject: to.subject, reply: None, payload: body, headers });
            return Ok(());
        }

        if to.accepts_pieces {
            for (headers, piece) in pieces::split(&headers.unwrap_or_default(), &body, limit) {
                self.send(to.subject.clone(), Some(headers), piece);
            }
            return Ok(());
        }

        let message = format!(
            "the reply is {size} bytes, and the bus carries at most {limit} ({}); send {}: true to get it in pieces",
            ByteSize(limit as u64),
            header::ACCEPT_PIECES
        );
        self.reply_error(to, module, ErrorKind::TooLarge, &message);
        Err(TooLarge(message))
    }

    pub(crate) fn reply_json(&self, to: ReplyTo, module: &str, value: &impl serde::Serialize) {
        // If it is too large, the caller has been told.
        let _ = self.reply(to, module, None, crate::to_json(value));
    }

    pub(crate) fn reply_error(&self, to: ReplyTo, module: &str, kind: ErrorKind, message: &str) {
        self.reply_failure(to, HeaderMap::new(), FailureBody::new(kind, message, module, &self.node));
    }

    /// A failure must always get through, so it loses its `data`, and then ever more of its message, until it fits.
    pub(crate) fn reply_failure(&self, to: ReplyTo, more: HeaderMap, mut body: FailureBody) {
        loop {
            let headers = error_headers(more.clone(), &body.error);
            if self.send(to.subject.clone(), Some(headers), crate::to_json(&body)) {
                return;
            }

            let Failure { message, rpc, .. } = &mut body.error;
            if rpc.as_mut().and_then(|rpc| rpc.data.take()).is_some() {
                continue;
            }
            if message.is_empty() {
                return;
            }
            message.truncate(message.floor_char_boundary((message.len() / 2).min(self.max_payload() / 2)));
        }
    }

    /// The first reply that comes in time, if anybody listens.
    pub(crate) async fn request(&self, subject: String, request: Request, timeout: Duration) -> Option<Message> {
        let client = self.client();
        // The client's shared inbox would remember every request that was never answered.
        let request = request.inbox(client.new_inbox()).timeout(None);
        tokio::time::timeout(timeout, client.send_request(subject, request)).await.ok()?.ok()
    }

    /// Waits until the server has handled all that the node sent before; false if it did not in time.
    pub(crate) async fn round_trip(&self) -> bool {
        let trip = async {
            let client = self.client();
            let inbox = client.new_inbox();
            let mut back = client.subscribe(inbox.clone()).await.ok()?;
            self.send(inbox.into(), None, Bytes::new());
            back.next().await
        };
        self.is_connected() && matches!(tokio::time::timeout(ROUND_TRIP_TIMEOUT, trip).await, Ok(Some(_)))
    }
}

/// Fails where JetStream is plainly out of reach. The error follows "needs".
pub(crate) fn check_jetstream(client: &async_nats::Client, domain: Option<&str>) -> Result<(), &'static str> {
    let server = client.server_info();
    if server.jetstream || server.cluster.is_some() || domain.is_some() {
        return Ok(());
    }
    Err("JetStream, which is off on this server; behind a leaf node, set bus.jetstream_domain")
}

fn error_headers(mut headers: HeaderMap, failure: &Failure) -> HeaderMap {
    let first_line = failure.message.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    let summary = first_line[..first_line.floor_char_boundary(LONGEST_ERROR_HEADER)].replace(char::is_control, " ");

    headers.insert(header::ERROR, summary);
    headers.insert(header::ERROR_CODE, failure.kind.code().to_string());
    if let Some(millis) = failure.retry_after_ms {
        headers.insert(header::RETRY_AFTER_MS, millis.to_string());
    }
    headers
}

/// Headers count toward `max_payload`, as `NATS/1.0\r\n`, `name: value\r\n` each, and `\r\n`.
pub(crate) fn size_on_bus(headers: Option<&HeaderMap>, payload: &[u8]) -> usize {
    let Some(headers) = headers else { return payload.len() };

    let mut size = payload.len() + "NATS/1.0\r\n\r\n".len();
    for (name, values) in headers.iter() {
        for value in values {
            size += AsRef::<str>::as_ref(name).len() + value.as_str().len() + ": \r\n".len();
        }
    }
    size
}
