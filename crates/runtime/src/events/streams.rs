//! The JetStream streams that keep events and dead letters.

use super::stored::StoredMessages;
use crate::bus::connect::Link;
use async_nats::jetstream::{self, stream};
use mesh_config::Config;
use mesh_protocol::Subjects;
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub(crate) struct Streams {
    pub(crate) name: String,
    pub(crate) jetstream: jetstream::Context,
    pub(super) stored: StoredMessages,
    domain: Option<String>,
    events: stream::Config,
    dead: stream::Config,
    /// Why the stream of events could not be had when last tried.
    trouble: Mutex<Option<String>>,
    needs_check: AtomicBool,
}

/// Where the dead letters of a stream's events are kept.
pub(crate) fn dead_name(stream: &str) -> String {
    format!("{stream}_DEAD")
}

impl Streams {
    /// Tries once to have the stream there, and goes on in the background until it is, and after each reconnect:
    /// a server may come back without its storage.
    pub(crate) async fn start(link: Link, name: &str, subjects: &Subjects, config: &Config) -> Arc<Self> {
        let domain = config.bus.jetstream_domain.clone();
        let described = |name: String, subject: String, what: &str| stream::Config {
            name,
            description: Some(format!("mesh-tools {what}, format 1")),
            subjects: vec![subject],
            max_age: config.events.max_age,
            num_replicas: config.events.replicas,
            ..stream::Config::default()
        };
        let streams = Arc::new(Self {
            events: described(name.to_owned(), subjects.event(">"), "events"),
            dead: described(dead_name(name), subjects.dead("*"), "dead letters"),
            name: name.to_owned(),
            jetstream: mesh_client::jetstream(link.client.clone(), domain.as_deref()),
            stored: StoredMessages::new(link.client, link.events, domain.as_deref()),
            domain,
            trouble: Mutex::default(),
            needs_check: AtomicBool::new(false),
        });

        let connects = streams.check().await;
        tokio::spawn(streams.clone().keep_checking(connects));
        streams
    }

    /// Writes the acknowledgements that are queued, if the bus is there.
    pub(crate) async fn flush(&self) {
        let client = self.jetstream.client();
        if client.connection_state() == async_nats::connection::State::Connected {
            let _ = tokio::time::timeout(Duration::from_secs(2), client.flush()).await;
        }
    }

    /// Makes sure of the stream of events. If it is there, returns how often the client has connected so far.
    async fn check(&self) -> Option<u64> {
        let connects = self.connects();
        self.events().await.ok()?;
        Some(connects)
    }

    async fn keep_checking(self: Arc<Self>, mut connects_when_found: Option<u64>) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.needs_check.swap(false, Relaxed) || connects_when_found != Some(self.connects()) {
                connects_when_found = self.check().await;
            }
        }
    }

    fn connects(&self) -> u64 {
        self.jetstream.client().statistics().connects.load(Relaxed)
    }

    /// The stream of events, created if it is missing. One that exists is used as it is.
    pub(crate) async fn events(&self) -> Result<stream::Stream, String> {
        let found = self.ensure(&self.events).await;
        let trouble = found.as_ref().err().cloned();
        if std::mem::replace(&mut *self.trouble.lock(), trouble.clone()) != trouble {
            match trouble {
                Some(cause) => tracing::error!(target: "mesh", "{cause}"),
                None => tracing::info!(target: "mesh", "the stream {} is available", self.name),
            }
        }
        found
    }

    pub(crate) async fn dead_letters(&self) -> Result<stream::Stream, String> {
        self.ensure(&self.dead).await
    }

    /// For an event that the stream did not answer: has the stream looked for again, since it may have been deleted,
    /// and says why it could not be had when last tried, to append to a message.
    pub(crate) fn recheck(&self) -> String {
        self.needs_check.store(true, Relaxed);
        self.trouble.lock().as_ref().map(|cause| format!(": {cause}")).unwrap_or_default()
    }

    async fn ensure(&self, config: &stream::Config) -> Result<stream::Stream, String> {
        crate::bus::check_jetstream(&self.jetstream.client(), self.domain.as_deref())
            .map_err(|why| format!("the stream {} needs {why}", config.name))?;

        let failed = |error| format!("the stream {} cannot be opened or created: {error}", config.name);
        self.jetstream.get_or_create_stream(config.clone()).await.map_err(failed)
    }
}
