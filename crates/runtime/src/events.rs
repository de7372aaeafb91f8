//! What modules publish: the connections that their events go out on, and the streams that keep them.

mod batch;
pub(crate) mod dead_letters;
pub(crate) mod publisher;
pub(crate) mod stored;
pub(crate) mod streams;

use crate::bus::connect::{Connector, Link};
use mesh_config::{Auth, Config};
use mesh_protocol::Subjects;
use publisher::Publisher;
use std::sync::Arc;
use std::time::Duration;
use streams::Streams;

/// What every publisher of a node shares.
struct Settings {
    node: String,
    subjects: Subjects,
    timeout: Duration,
    streams: Option<Arc<Streams>>,
}

pub(crate) struct Events {
    settings: Arc<Settings>,
    connector: Connector,
    /// On the node's own connection.
    shared_publisher: Publisher,
}

impl Events {
    /// `link` is the node's connection, which `connector` has made.
    pub(crate) async fn start(config: &Config, connector: Connector, link: Link) -> Result<Self, String> {
        let subjects = Subjects::new(&config.bus.prefix);
        let mut streams = None;
        if let Some(name) = &config.events.stream {
            // A stored event with a header that the client cannot read ends its connection at each delivery. Calls
            // must not be on that one.
            let link = connector.for_streams().connect_when_up().await?;
            streams = Some(Streams::start(link, name, &subjects, config).await);
        }
        let settings =
            Arc::new(Settings { node: config.node.clone(), subjects, timeout: config.events.publish_timeout, streams });

        let shared_publisher = Publisher::start(settings.clone(), connector.clone(), Some(link));
        Ok(Self { settings, connector, shared_publisher })
    }

    /// `None` without `[events] stream`.
    pub(crate) fn streams(&self) -> Option<&Arc<Streams>> {
        self.settings.streams.as_ref()
    }

    /// The node's own publisher, or a new one with its own connection if the module has credentials.
    pub(crate) fn publisher(&self, module: &str, auth: Option<&Auth>) -> Publisher {
        match auth {
            Some(auth) => Publisher::start(self.settings.clone(), self.connector.for_module(module, auth), None),
            None => self.shared_publisher.clone(),
        }
    }
}
