//! Three real servers that route to each other and share JetStream.

use crate::link::{Flow, Link};
use crate::{SIZE, http};
use async_nats::jetstream::{self, consumer::pull::OrderedConfig};
use futures_util::{StreamExt, TryStreamExt};
use mesh_testkit::{Bus, BusOptions, Caller, Port, eventually};
use std::time::Duration;
use tokio::time::timeout;

/// How long a message between two servers may take, if they count as connected.
const PROBE_TIMEOUT: Duration = Duration::from_millis(250);

/// A cluster on loopback. Its servers do not tell clients of each other, so a client uses only the URLs it was given.
pub struct Cluster {
    /// Each can be frozen, killed and started again.
    pub servers: Vec<Bus>,
    pub(crate) network: Network,
    /// A client of each server.
    clients: Vec<Caller>,
    monitors: [Port; SIZE],
    _ports: Vec<Port>,
}

/// The links between the servers: for each pair, one that either of them dials.
pub(crate) struct Network(Vec<Dialled>);

struct Dialled {
    from: usize,
    to: usize,
    link: Link,
}

impl Network {
    /// Sets what becomes of the bytes that one server sends to the others, and of those that it is sent.
    pub(crate) fn set(&self, server: usize, sent: Flow, received: Flow) {
        for Dialled { from, to, link } in &self.0 {
            if *from == server {
                link.set(sent, received);
            } else if *to == server {
                link.set(received, sent);
            }
        }
    }

    pub(crate) fn reset(&self, server: usize) {
        for dialled in self.0.iter().filter(|dialled| dialled.from == server || dialled.to == server) {
            dialled.link.reset();
        }
    }
}

impl Cluster {
    /// Waits until JetStream has a leader that can place a stream on all three.
    pub async fn start() -> Self {
        Self::form(false).await
    }

    /// The same, with a [`Network`] between the servers.
    pub(crate) async fn start_with_links() -> Self {
        Self::form(true).await
    }

    async fn form(has_links: bool) -> Self {
        let (listeners, monitors) = ([(); SIZE].map(|()| Port::free()), [(); SIZE].map(|()| Port::free()));
        // Servers tell each other where to find the rest. That must lead nowhere, or it would lead around the links.
        let nowhere = Port::free();

        let (mut servers, mut network) = (Vec::new(), Vec::new());
        for from in 0..SIZE {
            let mut routes = Vec::new();
            for to in (0..SIZE).filter(|to| *to != from) {
                let mut port = listeners[to].number();
                if has_links {
                    let link = Link::to(port).await;
                    port = link.port;
                    network.push(Dialled { from, to, link });
                }
                routes.push(format!("nats://127.0.0.1:{port}"));
            }

            let listen = listeners[from].number();
            let mut cluster =
                format!("name: test, listen: '127.0.0.1:{listen}', routes: {routes:?}, no_advertise: true");
            if has_links {
                cluster += &format!(", advertise: '127.0.0.1:{}'", nowhere.number());
            }
            let monitor = monitors[from].number();
            let config = format!("server_name: s{from}\nhttp: '127.0.0.1:{monitor}'\ncluster {{ {cluster} }}");
            servers.push(BusOptions { config, jetstream: true, old: false }.start().await);
        }

        let mut clients = Vec::new();
        for server in &servers {
            clients.push(server.caller().await);
        }
        let _ports = listeners.into_iter().chain([nowhere]).collect();
        let cluster = Self { servers, network: Network(network), clients, monitors, _ports };

        let context = cluster.jetstream().await;
        let probe = jetstream::stream::Config { name: "PROBE".into(), num_replicas: SIZE, ..Default::default() };
        eventually("the cluster has formed", async || context.create_stream(&probe).await.is_ok()).await;
        let _ = context.delete_stream(&probe.name).await;
        cluster
    }

    pub(crate) fn client(&self, server: usize) -> &async_nats::Client {
        self.clients[server].nats()
    }

    /// A link from a new program to each server.
    pub(crate) async fn links(&self) -> Vec<Link> {
        let mut links = Vec::new();
        for server in &self.servers {
            links.push(Link::to(server.port()).await);
        }
        links
    }

    /// Whether a message gets from one server to a new subscriber at another.
    pub(crate) async fn carries(&self, from: usize, to: usize) -> bool {
        let subject = self.client(to).new_inbox();
        let mut heard = self.client(to).subscribe(subject.clone()).await.unwrap();
        let send = async {
            loop {
                self.client(from).publish(subject.clone(), "".into()).await.unwrap();
                tokio::time::sleep(PROBE_TIMEOUT / 10).await;
            }
        };
        tokio::select! {
            heard = timeout(PROBE_TIMEOUT, heard.next()) => heard.is_ok(),
            () = send => false,
        }
    }

    pub(crate) async fn await_routes(&self) {
        for server in 0..SIZE {
            eventually("the servers are connected", async || self.carries(server, (server + 1) % SIZE).await).await;
        }
    }

    /// Waits until each server says that its copies of all streams are current.
    pub(crate) async fn await_replicas(&self) {
        for monitor in &self.monitors {
            http::await_body(&format!("http://127.0.0.1:{}/healthz", monitor.number())).await;
        }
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
