//! Listening to events: as they come, and from the stream.

use crate::{Client, Error, header};
use async_nats::jetstream::{self, consumer::DeliverPolicy, consumer::pull::OrderedConfig};
use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use mesh_protocol::cloud_events;
use std::future::ready;
use std::time::{Duration, SystemTime};

/// What a module published.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Event {
    /// The module.
    pub module: String,
    /// The event's name within the module.
    pub event: String,
    /// The node that the module ran on.
    pub node: String,
    /// Its `ce-id`, decoded.
    pub id: String,
    /// Its `ce-time`.
    pub time: String,
    /// JSON.
    pub data: Bytes,
    /// All of its headers.
    pub headers: async_nats::HeaderMap,
}

impl Event {
    /// `None` if the subject does not start as those of events do. JetStream can deliver a message under any subject.
    fn from_message(subject_start: &str, message: &async_nats::Message) -> Option<Self> {
        Some(Self::read(message.subject.strip_prefix(subject_start)?, message))
    }

    /// `name` is `<module>.<event>`.
    pub(crate) fn read(name: &str, message: &async_nats::Message) -> Self {
        let text = |name| header::get(message.headers.as_ref(), name).unwrap_or_default().to_owned();
        let (module, event) = name.split_once('.').unwrap_or((name, ""));
        Self {
            module: module.to_owned(),
            event: event.to_owned(),
            node: text(header::NODE),
            id: cloud_events::id(|name| header::get(message.headers.as_ref(), name)).unwrap_or_default().into_owned(),
            time: text("ce-time"),
            data: message.payload.clone(),
            headers: message.headers.clone().unwrap_or_default(),
        }
    }
}

/// JetStream in this domain, or else in the server's own.
#[doc(hidden)]
pub fn jetstream(nats: async_nats::Client, domain: Option<&str>) -> jetstream::Context {
    match domain {
        Some(domain) => jetstream::with_domain(nats, domain),
        None => jetstream::new(nats),
    }
}

impl Client {
    /// Events as they come. `pattern` is `<module>.<event>` with `*` and `>`; a module's name alone means all of its.
    pub async fn events(&self, pattern: &str) -> Result<BoxStream<'static, Event>, Error> {
        let start = self.subjects().event("");
        let messages = self.nats().subscribe(self.event_filter(pattern)?).await.map_err(Error::bus)?;
        Ok(messages.filter_map(move |message| ready(Event::from_message(&start, &message))).boxed())
    }

    /// The stored events of the last `since`, and then new ones as they come. Needs `[events] stream`.
    pub async fn replay(
        &self,
        pattern: &str,
        since: Duration,
    ) -> Result<BoxStream<'static, Result<Event, Error>>, Error> {
        let start = self.subjects().event("");
        let (_, messages) = self.stored("events", reading(self.event_filter(pattern)?, Some(since))).await?;
        Ok(messages.try_filter_map(move |message| ready(Ok(Event::from_message(&start, &message)))).boxed())
    }

    /// How many records the audit stream has of the last `since`, and those and all later ones, each a line of JSON.
    #[doc(hidden)]
    pub async fn audit_records(
        &self,
        since: Option<Duration>,
    ) -> Result<(usize, BoxStream<'static, Result<Bytes, Error>>), Error> {
        let (count, messages) = self.stored("audit", reading(self.subjects().audit("*"), since)).await?;
        Ok((count, messages.map_ok(|stored| stored.message.payload).boxed()))
    }

    pub(crate) fn event_filter(&self, pattern: &str) -> Result<String, Error> {
        let tokens: Vec<_> = pattern.split('.').collect();
        let misplaced = tokens[..tokens.len() - 1].contains(&">");
        if misplaced || tokens.contains(&"") || pattern.contains(char::is_whitespace) || pattern.len() > 1024 {
            return Err(Error::Invalid(format!("{pattern:?} is no pattern of events; try shop.order.* or shop.>")));
        }
        Ok(self.subjects().event(pattern) + if tokens.len() == 1 && pattern != ">" { ".>" } else { "" })
    }

    /// How many stored messages match now, and those and all later ones. `table` is where their stream is configured.
    pub(crate) async fn stored(
        &self,
        table: &'static str,
        config: OrderedConfig,
    ) -> Result<(usize, BoxStream<'static, Result<jetstream::Message, Error>>), Error> {
        let context = jetstream(self.nats().clone(), self.jetstream_domain());
        let filter = &config.filter_subject;
        let missing =
            |error| Error::Missing(format!("no stream keeps {filter} ({error}); set `stream` under [{table}]"));
        let name = context.stream_by_subject(filter.clone()).await.map_err(missing)?;

        let consumer =
            context.create_consumer_on_stream(config, name).await.map_err(|error| unreadable(table, &error))?;
        let count = consumer.cached_info().num_pending as usize;
        let messages = consumer.messages().await.map_err(|error| unreadable(table, &error))?;
        Ok((count, messages.map_err(move |error| unreadable(table, &error)).boxed()))
    }
}

/// Selects the stored messages under `filter` of the last `since`, or else all.
pub(crate) fn reading(filter: String, since: Option<Duration>) -> OrderedConfig {
    let start =
        since.and_then(|since| SystemTime::now().checked_sub(since)).filter(|start| *start > SystemTime::UNIX_EPOCH);
    let deliver_policy =
        start.map_or(DeliverPolicy::All, |start| DeliverPolicy::ByStartTime { start_time: start.into() });
    OrderedConfig { filter_subject: filter, deliver_policy, ..OrderedConfig::default() }
}

pub(crate) fn unreadable(table: &str, error: &dyn std::fmt::Display) -> Error {
    Error::Bus(format!("cannot read the stream of [{table}]: {error}"))
}
