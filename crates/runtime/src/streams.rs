//! The JetStream streams that keep events and dead letters.

use async_nats::jetstream::{self, stream};
use mesh_client::Subjects;
use mesh_config::EventsConfig;
use parking_lot::Mutex;
use std::sync::{Arc, atomic::AtomicBool, atomic::Ordering::Relaxed};
use std::time::Duration;

pub(crate) struct Streams {
    pub(crate) name: String,
    pub(crate) context: jetstream::Context,
    events: stream::Config,
    dead: stream::Config,
    trouble: Mutex<Option<String>>,
    doubted: AtomicBool,
}

/// Where the dead letters of a stream's events are kept.
pub(crate) fn dead_name(stream: &str) -> String {
    format!("{stream}_DEAD")
}

impl Streams {
    /// Tries once to have the stream there, and goes on in the background until it is, and after each reconnect:
    /// a server may come back without its storage.
    pub(crate) async fn start(
        client: &async_nats::Client,
        subjects: &Subjects,
        config: &EventsConfig,
    ) -> Option<Arc<Self>> {
        let name = config.stream.clone()?;
        let described = |name: String, subject: String, what: &str| stream::Config {
            name,
            description: Some(format!("mesh-tools {what}, format 1")),
            subjects: vec![subject],
            max_age: config.max_age,
            num_replicas: config.replicas,
            ..stream::Config::default()
        };
        let streams = Arc::new(Self {
            events: described(name.clone(), subjects.event(">"), "events"),
            dead: described(dead_name(&name), subjects.dead("*"), "dead letters"),
            name,
            context: jetstream::new(client.clone()),
            trouble: Mutex::default(),
            doubted: AtomicBool::new(false),
        });
        let statistics = client.statistics();
        let mut ensured_at = streams.events().await.ok().map(|_| statistics.connects.load(Relaxed));
        let kept = streams.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                let connects = statistics.connects.load(Relaxed);
                if kept.doubted.swap(false, Relaxed) || ensured_at != Some(connects) {
                    ensured_at = kept.events().await.ok().map(|_| connects);
                }
            }
        });
        Some(streams)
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
    pub(crate) fn doubt(&self) -> String {
        self.doubted.store(true, Relaxed);
        self.trouble.lock().as_ref().map(|cause| format!(": {cause}")).unwrap_or_default()
    }

    async fn ensure(&self, config: &stream::Config) -> Result<stream::Stream, String> {
        if !self.context.client().server_info().jetstream && self.context.client().server_info().cluster.is_none() {
            return Err(format!("the stream {} needs JetStream, which is off on this server", config.name));
        }
        let failed = |error| format!("the stream {} cannot be opened or created: {error}", config.name);
        self.context.get_or_create_stream(config.clone()).await.map_err(failed)
    }
}
