//! Events that call tools: `[[modules.X.on]]`.

use super::role::{self, Role};
use super::{End, Started};
use crate::events::dead_letters::{DeadLetters, Letter, event_headers};
use crate::events::stored::StoreError;
use crate::events::streams::Streams;
use crate::ingress::Request;
use crate::module::BusModule;
use crate::spans;
use async_nats::HeaderMap;
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, AckKind};
use bytes::Bytes;
use futures_util::StreamExt;
use mesh_client::header;
use mesh_config::Reaction;
use mesh_protocol::{DeadLetter, Route, cloud_events, trace_context};
use mesh_supervisor::{Answer, Call, Caller, Failure, FailureKind};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::sync::Semaphore;
use tokio::time::sleep;

/// How many events one reaction works on at a time, on one node.
const AT_ONCE: usize = 16;
/// An event goes to another node this long after the last sign of life from the node that has it.
const ACK_WAIT: Duration = Duration::from_secs(10);
const PULL_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A bundle's are far shorter, but anybody with the right may publish an event.
const LONGEST_EVENT_ID: usize = 2048;

/// Names the durable consumer, or the queue group, that all of a module's nodes share for one reaction.
pub(crate) fn name(module: &str, on: &Reaction) -> String {
    format!("{module}-on-{:08x}", crc32fast::hash(format!("{} {}", on.event, on.tool).as_bytes()))
}

/// `event` is `<module>.<event>`.
pub(crate) fn call_for(
    module: &BusModule,
    on: &Reaction,
    event: &str,
    headers: Option<&HeaderMap>,
    data: &Bytes,
) -> Call {
    // An event without data is `null`, which is a call without arguments.
    let arguments = if data == "null" { Bytes::new() } else { data.clone() };

    let mut call = Call::new(on.tool.as_str(), arguments);
    call.recording.audited = module.audit().begin(None, &call.arguments);
    call.add_meta("mesh/event", event);
    if let Some(id) = cloud_events::id(|name| header::get(headers, name)).filter(|id| id.len() <= LONGEST_EVENT_ID) {
        call.add_meta("mesh/event-id", &id);
    }

    let span = spans::for_reaction(&module.bus().node, &on.tool, event, headers);
    spans::pass_on(&mut call, trace_context(|name| header::get(headers, name)));
    spans::attach(&mut call, span, headers, module.name());
    call
}

/// Without a stream an event is tried once, and a failure is only logged.
pub(super) fn once(module: &BusModule, on: &Reaction, event: Request<'_>) {
    let Route::Event { name } = event.route else { return };
    let caller = FailureLogger { module: module.name().to_owned(), event: name.to_owned() };
    module.supervisor.call(call_for(module, on, name, event.headers.as_ref(), &event.payload), Box::new(caller));
}

struct FailureLogger {
    module: String,
    event: String,
}

impl Caller for FailureLogger {
    fn answer(self: Box<Self>, outcome: Result<Answer, Failure>) {
        if let Err(failure) = outcome {
            tracing::warn!(target: "mesh", module = self.module, "its reaction to {:?} failed: {failure}", self.event);
        }
    }
}

/// Works through the reaction's durable consumer until `end`. `started` is dropped once the first attempt to create
/// the consumer is over: from then on no event is missed.
pub(super) async fn consume(on: Reaction, module: Arc<BusModule>, streams: Arc<Streams>, started: Started, end: End) {
    let consumer = Arc::new(Consumer { on, module, streams, places: Arc::new(Semaphore::new(AT_ONCE)) });
    tokio::select! {
        never = consumer.run(started) => match never {},
        _ = end => {}
    }
}

/// What becomes of an event whose call has failed.
#[derive(Debug, PartialEq, Eq)]
enum Fate {
    /// Another node gets it at once.
    PassOn,
    Retry,
    DeadLetter,
}

fn fate(failure: FailureKind, deliveries: u64, max_deliver: u32, is_stopping: bool) -> Fate {
    if is_stopping {
        return Fate::PassOn;
    }
    // Data that is no JSON object will be none the next time either.
    if failure == FailureKind::BadRequest || deliveries >= u64::from(max_deliver) {
        return Fate::DeadLetter;
    }
    Fate::Retry
}

/// The wait after delivery number `deliveries`, counted from 1.
fn retry_delay(deliveries: u64) -> Duration {
    (FIRST_RETRY * 2u32.pow(deliveries.clamp(1, 10) as u32 - 1)).min(LONGEST_RETRY)
}

/// What a reaction has seen of its stream. If its consumer has to be made, this decides where that begins.
#[derive(Clone, Copy)]
enum Seen {
    Nothing,
    /// It has tried in vain since this time, while others may have published.
    Unreachable(SystemTime),
    /// It has had a consumer on the stream that was created at this time.
    Stream(SystemTime),
}

impl Seen {
    fn start_in(self, stream_created: SystemTime) -> DeliverPolicy {
        match self {
            Self::Nothing => DeliverPolicy::New,
            Self::Unreachable(since) => DeliverPolicy::ByStartTime { start_time: since.into() },
            // Somebody has deleted the consumer, and with it its place in the stream.
            Self::Stream(created) if created == stream_created => DeliverPolicy::New,
            // The server has lost its store, so every event in the new stream is news.
            Self::Stream(_) => DeliverPolicy::All,
        }
    }
}

struct Consumer {
    on: Reaction,
    module: Arc<BusModule>,
    streams: Arc<Streams>,
    /// One for each event that may be worked on.
    places: Arc<Semaphore>,
}

/// One delivery of a stored event.
struct Delivery<'a> {
    message: &'a jetstream::Message,
    /// `<module>.<event>`.
    event: &'a str,
    /// How often it has been delivered, this time included.
    count: u64,
    sequence: u64,
}

impl Consumer {
    async fn run(self: &Arc<Self>, started: Started) -> Infallible {
        let mut started = Some(started);
        let mut logged = String::new();
        let began = SystemTime::now();
        let mut seen = Seen::Nothing;

        loop {
            let opened = self.open(&mut seen).await;
            if let Seen::Nothing = seen {
                seen = Seen::Unreachable(began);
            }
            drop(started.take());

            let Err(cause) = match opened {
                Ok(consumer) => self.pull(&consumer).await,
                Err(cause) => Err(cause),
            };
            if cause != logged {
                tracing::warn!(target: "mesh", module = self.module.name(), "its reaction to {} waits: {cause}", self.on.event);
                logged = cause;
            }
            sleep(FIRST_RETRY).await;
        }
    }

    async fn open(&self, seen: &mut Seen) -> Result<PullConsumer, String> {
        self.streams.dead_letters().await?;
        let stream = self.streams.events().await?;
        let created = stream.cached_info().created.into();

        let name = name(self.module.name(), &self.on);
        let config = pull::Config {
            durable_name: Some(name.clone()),
            description: Some(format!("mesh-tools reaction, format 1: {} calls {}", self.on.event, self.on.tool)),
            filter_subject: self.module.bus().subjects.event(&self.on.event),
            deliver_policy: seen.start_in(created),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            // The node counts deliveries itself, since the server would drop an event and keep no dead letter.
            max_deliver: -1,
            ..pull::Config::default()
        };

        let consumer = stream.get_or_create_consumer(&name, config).await.map_err(|error| error.to_string())?;
        *seen = Seen::Stream(created);
        Ok(consumer)
    }

    /// Pulls only as many events as can be worked on at once, and only while the tool can be called here, so that
    /// neither a broken copy nor a standby uses up deliveries.
    async fn pull(self: &Arc<Self>, consumer: &PullConsumer) -> Result<Infallible, String> {
        loop {
            drop(self.places.acquire().await);
            role::wait_until(&self.module, || Role::for_reaction(&self.module, &self.on) == Role::Works).await;

            let batch = consumer.batch().max_messages(self.places.available_permits().max(1)).expires(PULL_WAIT);
            let mut messages = batch.messages().await.map_err(|error| error.to_string())?;
            let mut pulled = 0;
            while let Some(message) = messages.next().await {
                let message = message.map_err(|error| error.to_string())?;
                pulled += 1;

                let place = self.places.clone().acquire_owned().await;
                let consumer = self.clone();
                tokio::spawn(async move {
                    consumer.react(&message).await;
                    drop(place);
                });
            }

            // A consumer that was deleted, or lost with a server's storage, may answer with silence.
            if pulled == 0 {
                consumer.get_info().await.map_err(|error| error.to_string())?;
            }
        }
    }

    async fn react(&self, message: &jetstream::Message) {
        let bus = self.module.bus();

        // Somebody may have changed the stream's subjects and the consumer's filter.
        let Some(Route::Event { name: event }) = Route::parse(&bus.subjects, &message.subject) else {
            bus.note_dropped(&format!("a reaction's consumer delivered {:?}, which is no event", &*message.subject));
            let _ = message.ack_with(AckKind::Term).await;
            return;
        };
        let (count, sequence) =
            message.info().map_or((1, 0), |info| (info.delivered.max(1) as u64, info.stream_sequence));

        let call = call_for(&self.module, &self.on, event, message.headers.as_ref(), &message.payload);
        let outcome = tokio::select! {
            outcome = self.module.supervisor.ask(call) => outcome,
            never = keep_alive(message) => match never {},
        };
        let acknowledgement = match outcome {
            Ok(_) => AckKind::Ack,
            Err(failure) => self.failed(&Delivery { message, event, count, sequence }, &failure).await,
        };

        // An acknowledgement that is lost means one more delivery, which "at least once" allows.
        let _ = message.ack_with(acknowledgement).await;
    }

    async fn failed(&self, delivery: &Delivery<'_>, failure: &Failure) -> AckKind {
        let retry = AckKind::Nak(Some(retry_delay(delivery.count)));
        match fate(failure.kind, delivery.count, self.on.max_deliver, self.module.is_stopping()) {
            Fate::PassOn => return AckKind::Nak(None),
            Fate::Retry => return retry,
            Fate::DeadLetter => {}
        }

        let (acknowledgement, result) = match self.store_dead_letter(delivery, &failure.message).await {
            Ok(()) => (AckKind::Term, "it is a dead letter".to_owned()),
            Err(error) => (retry, format!("it cannot be kept as a dead letter yet ({error})")),
        };
        let event = delivery.event;
        tracing::warn!(target: "mesh", module = self.module.name(), "its reaction to {event:?} failed, and {result}: {failure}");
        acknowledgement
    }

    async fn store_dead_letter(&self, delivery: &Delivery<'_>, error: &str) -> Result<(), StoreError> {
        let module = self.module.name();

        let mut record = DeadLetter::default();
        record.event = delivery.event.to_owned();
        record.module = module.to_owned();
        record.tool = self.on.tool.clone();
        record.deliveries = delivery.count;
        record.error = error.to_owned();
        let letter = Letter {
            record,
            reaction: name(module, &self.on),
            event_sequence: delivery.sequence,
            headers: event_headers(delivery.message.headers.as_ref()),
            data: delivery.message.payload.clone(),
        };

        let letters = DeadLetters { streams: &self.streams, bus: self.module.bus() };
        if letters.add(letter).await? {
            self.module.count_dead_letter();
        }
        Ok(())
    }
}

/// Tells the server that the event is still being worked on.
async fn keep_alive(message: &jetstream::Message) -> Infallible {
    loop {
        sleep(ACK_WAIT / 3).await;
        let _ = message.ack_with(AckKind::Progress).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_is_a_dead_letter_at_max_deliver_or_for_bad_data_but_never_because_its_node_stops() {
        assert_eq!(fate(FailureKind::ToolError, 4, 5, false), Fate::Retry);
        assert_eq!(fate(FailureKind::ToolError, 5, 5, false), Fate::DeadLetter);
        assert_eq!(fate(FailureKind::BadRequest, 1, 5, false), Fate::DeadLetter);
        assert_eq!(fate(FailureKind::Exited, 5, 5, true), Fate::PassOn);
    }

    #[test]
    fn retries_wait_half_a_second_doubling_to_a_minute() {
        let waits = [0, 1, 2, 7, 8, u64::MAX].map(|deliveries| retry_delay(deliveries).as_millis());
        assert_eq!(waits, [500, 500, 1000, 32_000, 60_000, 60_000]);
    }
}
