//! Three real servers that route to each other and share JetStream.

use crate::SIZE;
use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use futures_util::{StreamExt, TryStreamExt};
use mesh_testkit::{Bus, BusOptions, Port, eventually};
use std::time::Duration;

/// A cluster on loopback. Its servers do not tell clients of each other, so a client uses only the URLs it was given.
pub struct Cluster {
    /// Each can be frozen, killed and started again.
    pub servers: Vec<Bus>,
    _routes: [Port; SIZE],
}

impl Cluster {
    /// Waits until JetStream has a leader that can place a stream on all three.
    pub async fn start() -> Self {
        let ports = [(); SIZE].map(|()| Port::free());
        let addresses = ports.each_ref().map(|port| format!("127.0.0.1:{}", port.number()));
        let routes = addresses.each_ref().map(|address| format!("nats://{address}"));
        let mut servers = Vec::new();
        for (number, address) in addresses.iter().enumerate() {
            let cluster = format!("name: test, listen: {address:?}, routes: {routes:?}, no_advertise: true");
            let config = format!("server_name: s{number}\ncluster {{ {cluster} }}");
            servers.push(BusOptions { config, jetstream: true, old: false }.start().await);
        }
        let cluster = Self { servers, _routes: ports };
        let context = cluster.jetstream().await;
        let probe = jetstream::stream::Config { name: "PROBE".into(), num_replicas: SIZE, ..Default::default() };
        eventually("the cluster has formed", async || context.create_stream(&probe).await.is_ok()).await;
        let _ = context.delete_stream(&probe.name).await;
        cluster
    }

    async fn jetstream(&self) -> jetstream::Context {
        let mut context = jetstream::new(self.servers[0].caller().await.nats().clone());
        context.set_timeout(Duration::from_secs(2));
        context
    }

    /// The `ce-id` of every message in a stream.
    pub(crate) async fn stored_ids(&self, stream: &str) -> Vec<String> {
        let context = self.jetstream().await;
        let read = async || {
            let stream = context.get_stream(stream).await.ok()?;
            let count = stream.cached_info().state.messages as usize;
            let messages = stream.create_consumer(OrderedConfig::default()).await.ok()?.messages().await.ok()?;
            let id = |message: jetstream::Message| Some(message.headers.as_ref()?.get("ce-id")?.to_string());
            messages.take(count).map_ok(|message| id(message).unwrap_or_default()).try_collect().await.ok()
        };
        let mut ids = None;
        eventually("the stream can be read", async || {
            ids = read().await;
            ids.is_some()
        })
        .await;
        ids.unwrap()
    }
}
