//! Puts bundles' events on the bus, in order, and tells each bundle only what the server has confirmed.
//!
//! Events leave in batches. Without a stream, one message to the publisher's own inbox follows each batch, and its
//! return shows that the server has handled all before it. With a stream, each event has JetStream's acknowledgement.

use crate::connection::{Link, UPSET_CAPACITY, Upset};
use crate::{bus::size_on_bus, streams::Streams};
use async_nats::client::traits::Publisher as _;
use async_nats::{HeaderMap, Message, StatusCode, Subscriber, connection::State, message::OutboundMessage};
use bytes::Bytes;
use futures_util::StreamExt;
use mesh_client::{Subjects, header};
use mesh_supervisor::{Publication, Receipt};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout_at};

/// If every event of a batch is refused, the refusals must still fit the queue that they arrive in.
const BATCH: usize = UPSET_CAPACITY - 8;

/// What every publisher of a node shares.
pub(crate) struct Settings {
    pub(crate) node: String,
    pub(crate) subjects: Subjects,
    pub(crate) timeout: Duration,
    pub(crate) streams: Option<Arc<Streams>>,
}

struct Outgoing {
    module: Arc<str>,
    event: Publication,
    receipt: Receipt,
    taken: Instant,
}

enum Job {
    Publish(Outgoing),
    /// Dropped once all that was taken before it is settled.
    Flush(#[allow(dead_code, reason = "dropping it is the signal")] oneshot::Sender<()>),
}

/// The queue is bounded by its senders: each child may have only so many events unsettled.
#[derive(Clone)]
pub(crate) struct Publisher(mpsc::UnboundedSender<Job>);

impl Publisher {
    /// Publishes over the link that `link` resolves to; if it fails, so does every event, with its cause.
    pub(crate) fn start(
        settings: Arc<Settings>,
        link: impl Future<Output = Result<Link, String>> + Send + 'static,
    ) -> Self {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut wire = async { Wire::open(settings, link.await?).await }.await;
            let mut taken = Vec::new();
            while queue.recv_many(&mut taken, BATCH).await > 0 {
                let (mut events, mut flushes) = (Vec::new(), Vec::new());
                for job in taken.drain(..) {
                    match job {
                        Job::Publish(event) => events.push(event),
                        flush @ Job::Flush(_) => flushes.push(flush),
                    }
                }
                match &mut wire {
                    Ok(wire) => wire.publish(events).await,
                    Err(cause) => events.into_iter().for_each(|event| event.receipt.settle(Err(cause))),
                }
            }
        });
        Self(jobs)
    }

    pub(crate) fn publish(&self, module: Arc<str>, event: Publication, receipt: Receipt) {
        let _ = self.0.send(Job::Publish(Outgoing { module, event, receipt, taken: Instant::now() }));
    }

    pub(crate) async fn flush(&self) {
        let (flush, flushed) = oneshot::channel();
        let _ = self.0.send(Job::Flush(flush));
        let _ = flushed.await;
    }
}

/// An event that is on its way.
struct Unconfirmed {
    subject: async_nats::Subject,
    outcome: Option<Result<(), String>>,
    receipt: Receipt,
}

struct Wire {
    settings: Arc<Settings>,
    link: Link,
    inbox: String,
    returns: Subscriber,
    /// Makes the ids of events that bring none.
    id_prefix: String,
    /// Numbers everything that is sent, so that a late return cannot confirm a later batch.
    sent: u64,
}

impl Wire {
    async fn open(settings: Arc<Settings>, link: Link) -> Result<Self, String> {
        let inbox = link.client.new_inbox();
        let returns = link.client.subscribe(format!("{inbox}.*")).await.map_err(|error| error.to_string())?;
        Ok(Self { settings, link, inbox, returns, id_prefix: crate::random_token()[..16].to_owned(), sent: 0 })
    }

    async fn publish(&mut self, mut events: Vec<Outgoing>) {
        let limit = self.settings.timeout;
        // What is sent while the connection is down would go out later, after its bundle was told that it failed.
        loop {
            let connected = self.link.client.connection_state() == State::Connected;
            for late in events.extract_if(.., |event| event.taken.elapsed() >= limit) {
                let state =
                    if connected { "slow".into() } else { format!("unreachable ({})", self.link.news.latest.lock()) };
                late.receipt.settle(Err(&format!("the event was not sent in {limit:?}: the bus was {state}")));
            }
            if events.is_empty() || connected {
                break;
            }
            sleep(Duration::from_millis(20)).await;
        }
        let Some(deadline) = events.last().map(|event| event.taken + limit) else { return };
        while self.link.news.upsets.try_recv().is_ok() {}

        let first = self.sent;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        let (messages, mut batch): (Vec<_>, Vec<_>) =
            events.into_iter().map(|event| self.envelop(event, &time)).unzip();
        let unsure = match timeout_at(deadline, self.exchange(first, messages, &mut batch)).await {
            Ok(Ok(())) => None,
            Ok(Err(cause)) => Some(cause),
            Err(_) => {
                let trouble = self.settings.streams.as_ref().map(|streams| streams.doubt()).unwrap_or_default();
                Some(format!("the bus did not confirm the event in {limit:?}, and it may have been published{trouble}"))
            }
        };
        for Unconfirmed { outcome, receipt, .. } in batch {
            receipt.settle(
                outcome
                    .as_ref()
                    .map_or(unsure.as_ref(), |outcome| outcome.as_ref().err())
                    .map_or(Ok(()), |cause| Err(cause)),
            );
        }
    }

    fn envelop(
        &mut self,
        Outgoing { module, event, receipt, .. }: Outgoing,
        time: &str,
    ) -> (OutboundMessage, Unconfirmed) {
        let Settings { node, subjects, streams, .. } = &*self.settings;
        let id = event.id.unwrap_or_else(|| format!("{}-{}", self.id_prefix, self.sent));
        let mut headers = HeaderMap::new();
        headers.insert("content-type", "application/json");
        for (name, value) in event.headers.into_iter().filter(|(name, _)| !name.eq_ignore_ascii_case("content-type")) {
            headers.insert(name, value);
        }
        headers.insert("ce-specversion", "1.0");
        headers.insert("ce-type", event.event.as_str());
        headers.insert("ce-source", format!("/{node}/{module}"));
        headers.insert("ce-time", time);
        headers.insert(header::MODULE, &*module);
        headers.insert(header::NODE, node.as_str());
        // JetStream drops a repeated id whoever sent it, so one module's ids must not collide with another's.
        headers.insert(async_nats::header::NATS_MESSAGE_ID, format!("{module}:{id}"));
        headers.insert("ce-id", id);

        let (size, most) = (size_on_bus(Some(&headers), &event.data), self.link.client.max_payload());
        let outcome =
            (size > most).then(|| Err(format!("the event is {size} bytes, and the bus carries at most {most}")));
        let subject = async_nats::Subject::from(subjects.event(&format!("{module}.{}", event.event)));
        let reply = streams.as_ref().map(|_| format!("{}.{}", self.inbox, self.sent).into());
        self.sent += 1;
        let message = OutboundMessage { subject: subject.clone(), reply, payload: event.data, headers: Some(headers) };
        (message, Unconfirmed { subject, outcome, receipt })
    }

    /// Sends the batch and notes what is learnt of each event. `Ok` confirms those of which nothing was noted.
    async fn exchange(
        &mut self,
        first: u64,
        messages: Vec<OutboundMessage>,
        batch: &mut [Unconfirmed],
    ) -> Result<(), String> {
        let lost = || "the connection to the bus was lost; the event may have been published".to_owned();
        let statistics = self.link.client.statistics();
        let connects = statistics.connects.load(Relaxed);
        for (message, _) in messages.into_iter().zip(&*batch).filter(|(_, event)| event.outcome.is_none()) {
            self.link.client.publish_message(message).await.map_err(|error| error.to_string())?;
        }
        let marker = format!("{}.after-{}", self.inbox, self.sent);
        let durable = self.settings.streams.is_some();
        if !durable {
            self.link.client.publish(marker.clone(), Bytes::new()).await.map_err(|error| error.to_string())?;
        }

        let (mut refusals, mut returned) = (0, false);
        while !durable || batch.iter().any(|event| event.outcome.is_none()) {
            let upset = if returned {
                // Refusals came before the marker, but reach us by way of another task.
                tokio::task::yield_now().await;
                let Ok(upset) = self.link.news.upsets.try_recv() else { break };
                upset
            } else {
                tokio::select! {
                    Some(upset) = self.link.news.upsets.recv() => upset,
                    Some(message) = self.returns.next() => {
                        returned = message.subject.as_str() == marker;
                        self.note_acknowledgement(first, &message, batch);
                        continue;
                    }
                    else => return Err(lost()),
                }
            };
            let Upset::Refusal(words) = upset else { return Err(lost()) };
            refusals += 1;
            match refused_subject(&words) {
                // A connection that may not publish to its own inbox is refused in order too, which serves as well.
                Some(subject) if subject == marker => returned = true,
                Some(subject) => {
                    let refused = batch.iter_mut().filter(|event| event.subject.as_str() == subject);
                    refused.for_each(|event| event.outcome = Some(Err(format!("the bus refused the event: {words}"))));
                }
                None => return Err(format!("the bus refused something, perhaps this event: {words}")),
            }
        }
        let trusted = refusals < UPSET_CAPACITY && statistics.connects.load(Relaxed) == connects;
        if trusted || durable { Ok(()) } else { Err(lost()) }
    }

    fn note_acknowledgement(&self, first: u64, message: &Message, batch: &mut [Unconfirmed]) {
        #[derive(serde::Deserialize)]
        struct Acknowledgement {
            stream: Option<String>,
            error: Option<serde_json::Value>,
        }
        let Some(streams) = &self.settings.streams else { return };
        let number = message.subject.rsplit('.').next().and_then(|number| number.parse::<u64>().ok());
        let Some(event) = number.and_then(|number| batch.get_mut(number.checked_sub(first)? as usize)) else { return };
        if message.status == Some(StatusCode::NO_RESPONDERS) {
            event.outcome = Some(Err(format!("the stream {} is not available{}", streams.name, streams.doubt())));
        }
        // Any listener could answer here as well; only JetStream's words count.
        match serde_json::from_slice(&message.payload) {
            Ok(Acknowledgement { error: Some(error), .. }) => {
                event.outcome =
                    Some(Err(format!("the stream {} refused the event: {}", streams.name, error["description"])));
            }
            Ok(Acknowledgement { stream: Some(stream), .. }) if stream == streams.name => event.outcome = Some(Ok(())),
            Ok(Acknowledgement { stream: Some(stream), .. }) => {
                event.outcome = Some(Err(format!("the event went to the stream {stream}, not to {}", streams.name)));
            }
            _ => {}
        }
    }
}

/// The subject in `Permissions Violation for Publish to "a.b"`, and the like.
fn refused_subject(words: &str) -> Option<String> {
    let quoted = &words[words.find('"')?..];
    serde_json::Deserializer::from_str(quoted).into_iter().next()?.ok()
}
