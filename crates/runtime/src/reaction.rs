//! Events that call tools: `[[modules.X.on]]`.

use crate::{served::Served, share::Share, streams::Streams};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, AckKind};
use futures_util::StreamExt;
use mesh_client::header;
use mesh_config::Reaction;
use mesh_supervisor::{Answer, Call, Caller, Failure, FailureKind};
use std::{sync::Arc, time::Duration};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;

/// How many events one reaction works on at a time, on one node.
const AT_ONCE: usize = 16;
/// An event goes to another node this long after the last sign of life from the node that has it.
const ACK_WAIT: Duration = Duration::from_secs(10);
const PULL_WAIT: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Names the durable consumer, or the queue group, that all of a module's nodes share for one reaction.
pub(crate) fn name(module: &str, on: &Reaction) -> String {
    format!("{module}-on-{:08x}", crc32fast::hash(format!("{} {}", on.event, on.tool).as_bytes()))
}

fn event_name<'a>(served: &Served, event: &'a async_nats::Message) -> &'a str {
    &event.subject[served.counter.bus.subjects.event("").len()..]
}

fn call_for(served: &Served, on: &Reaction, event: &async_nats::Message) -> Call {
    // An event without data is `null`, which is a call without arguments.
    let arguments = if &*event.payload == b"null" { bytes::Bytes::new() } else { event.payload.clone() };
    let mut call = Call::new(on.tool.as_str(), arguments);
    call.add_meta("mesh/event", event_name(served, event));
    for (name, key) in [("ce-id", "mesh/event-id"), ("traceparent", "traceparent"), ("tracestate", "tracestate")] {
        header::get(event.headers.as_ref(), name).into_iter().for_each(|value| call.add_meta(key, value));
    }
    call
}

/// Without a stream an event is tried once, and a failure is only logged.
pub(crate) fn once(served: &Served, on: &Reaction, event: &async_nats::Message) {
    struct Logged(String, String);
    impl Caller for Logged {
        fn answer(self: Box<Self>, outcome: Result<Answer, Failure>) {
            if let Err(failure) = outcome {
                tracing::warn!(target: "mesh", module = self.0, "its reaction to {:?} failed: {failure}", self.1);
            }
        }
    }
    let caller = Logged(served.counter.module.clone(), event_name(served, event).to_owned());
    served.module.call(call_for(served, on, event), Box::new(caller));
}

/// Works through the reaction's durable consumer until `end`. `created` is dropped once the first try to create the
/// consumer is over: from then on no event is missed.
pub(crate) async fn durable(
    served: Arc<Served>,
    streams: Arc<Streams>,
    on: Reaction,
    created: oneshot::Sender<()>,
    end: oneshot::Receiver<()>,
) {
    let (on, free) = (Arc::new(on), Arc::new(Semaphore::new(AT_ONCE)));
    let (mut created, mut said) = (Some(created), String::new());
    let work = async {
        loop {
            let consumer = open(&served, &streams, &on).await;
            created = None;
            let cause = match consumer {
                Ok(consumer) => consume(&served, &streams, &on, &consumer, &free).await,
                Err(cause) => cause,
            };
            if cause != said {
                tracing::warn!(target: "mesh", module = served.counter.module, "its reaction to {} waits: {cause}", on.event);
            }
            said = cause;
            sleep(FIRST_RETRY).await;
        }
    };
    tokio::select! {
        () = work => {}
        _ = end => {}
    }
}

async fn open(served: &Served, streams: &Streams, on: &Reaction) -> Result<PullConsumer, String> {
    let name = name(&served.counter.module, on);
    let config = pull::Config {
        durable_name: Some(name.clone()),
        description: Some(format!("mesh-tools reaction, format 1: {} calls {}", on.event, on.tool)),
        filter_subject: served.counter.bus.subjects.event(&on.event),
        deliver_policy: DeliverPolicy::New,
        ack_policy: AckPolicy::Explicit,
        ack_wait: ACK_WAIT,
        // The node counts deliveries itself, since the server would drop an event and keep no dead letter.
        max_deliver: -1,
        ..pull::Config::default()
    };
    streams.dead_letters().await?;
    streams.events().await?.get_or_create_consumer(&name, config).await.map_err(|error| error.to_string())
}

/// Pulls only as many events as can be worked on at once, and only while the tool can be called here, so that neither a
/// broken copy nor a standby uses up deliveries. Returns what went wrong.
async fn consume(
    served: &Arc<Served>,
    streams: &Arc<Streams>,
    on: &Arc<Reaction>,
    consumer: &PullConsumer,
    free: &Arc<Semaphore>,
) -> String {
    let share = Share::Reaction(Reaction::clone(on));
    loop {
        let _ = free.acquire().await;
        share.await_working(served).await;
        let mut events =
            match consumer.batch().max_messages(free.available_permits().max(1)).expires(PULL_WAIT).messages().await {
                Ok(events) => events,
                Err(error) => return error.to_string(),
            };
        let mut pulled = 0;
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event,
                Err(error) => return error.to_string(),
            };
            pulled += 1;
            let (served, streams, on, place) =
                (served.clone(), streams.clone(), on.clone(), free.clone().acquire_owned().await);
            tokio::spawn(async move {
                react(&served, &streams, &on, event).await;
                drop(place);
            });
        }
        // A consumer that was deleted, or lost with a server's storage, may answer with silence.
        if let (0, Err(error)) = (pulled, if pulled == 0 { consumer.get_info().await.map(drop) } else { Ok(()) }) {
            return error.to_string();
        }
    }
}

async fn react(served: &Served, streams: &Streams, on: &Reaction, event: jetstream::Message) {
    let (deliveries, sequence) =
        event.info().map_or((1, 0), |info| (info.delivered.max(1) as u64, info.stream_sequence));
    let alive = async {
        loop {
            sleep(ACK_WAIT / 3).await;
            let _ = event.ack_with(AckKind::Progress).await;
        }
    };
    let outcome = tokio::select! {
        outcome = served.module.ask(call_for(served, on, &event)) => outcome,
        never = alive => never,
    };
    let retry = AckKind::Nak(Some((FIRST_RETRY * 2u32.pow(deliveries.min(10) as u32 - 1)).min(LONGEST_RETRY)));
    let verdict = match outcome {
        Ok(_) => AckKind::Ack,
        Err(_) if served.is_stopping() => AckKind::Nak(None),
        Err(failure) if deliveries < u64::from(on.max_deliver) && failure.kind != FailureKind::BadRequest => retry,
        Err(failure) => {
            let kept = bury(served, streams, on, &event, (deliveries, sequence), &failure.message).await;
            let fate = kept.as_ref().map_or_else(
                |error| format!("it cannot be kept as a dead letter yet ({error})"),
                |()| "it is a dead letter".into(),
            );
            let name = event_name(served, &event);
            tracing::warn!(target: "mesh", module = served.counter.module, "its reaction to {name:?} failed, and {fate}: {failure}");
            if kept.is_ok() { AckKind::Term } else { retry }
        }
    };
    // An acknowledgement that is lost means one more delivery, which "at least once" allows.
    let _ = event.ack_with(verdict).await;
}

async fn bury(
    served: &Served,
    streams: &Streams,
    on: &Reaction,
    event: &async_nats::Message,
    (deliveries, sequence): (u64, u64),
    error: &str,
) -> Result<(), String> {
    let module = &served.counter.module;
    let error = &error[..error.floor_char_boundary(500)];
    let record = serde_json::json!({
        "format": 1, "event": event_name(served, event), "module": module, "tool": on.tool, "deliveries": deliveries, "error": error,
    });
    let mut headers = async_nats::HeaderMap::new();
    let original = event.headers.iter().flat_map(|headers| headers.iter());
    for (name, values) in original.filter(|(name, _)| !name.to_string().starts_with("Nats-")) {
        values.iter().for_each(|value| headers.append(name.clone(), value.clone()));
    }
    headers.insert(header::DEAD, record.to_string());
    headers.insert(async_nats::header::NATS_MESSAGE_ID, format!("{}:{sequence}", name(module, on)));
    // An event that only just fitted the bus does not with the record; its data is still in the stream of events.
    let fits = crate::bus::size_on_bus(Some(&headers), &event.payload) <= served.counter.bus.client.max_payload();
    let data = if fits { event.payload.clone() } else { "null".into() };
    let sent = streams.context.publish_with_headers(served.counter.bus.subjects.dead(module), headers, data).await;
    sent.map_err(|error| error.to_string())?.await.map(drop).map_err(|error| error.to_string())
}
