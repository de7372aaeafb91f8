//! Connecting to the bus: the lasting connections of a node and its modules, and a command's quick one.

use super::{options, private, rotation};
use async_nats::{ConnectError, ConnectErrorKind, Event};
use mesh_client::{Address, Client};
use mesh_config::{Auth, BusConfig, Config};
use mesh_process::FileAccess;
use mesh_protocol::{ANONYMOUS, caller_inbox, is_caller_name, not_a_caller_name};
use parking_lot::Mutex;
use std::error::Error as _;
use std::io;
use std::sync::{Arc, Once};
use std::time::Duration;
use tokio::sync::{mpsc, watch};

const PING_INTERVAL: Duration = Duration::from_secs(5);
const OUTBOUND_CAPACITY: usize = 8192;
/// How many events async-nats keeps for its callback before it drops them.
pub(crate) const EVENT_CAPACITY: usize = 128;

/// Something that may void what was just published.
pub(crate) enum ConnectionEvent {
    Disconnected,
    /// The server's words.
    Refused(String),
}

/// A connection that reconnects for ever.
pub(crate) struct Link {
    pub(crate) client: async_nats::Client,
    pub(crate) events: mpsc::Receiver<ConnectionEvent>,
    /// The connection's last event. While it is down, this says why.
    pub(crate) last_event: Arc<Mutex<String>>,
    /// Whether its server has said that it is about to shut down.
    pub(crate) is_lame_duck: watch::Receiver<bool>,
}

/// Why a connection could not be made.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LinkError {
    /// Its credentials or TLS files cannot be used.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Connect(#[from] ConnectError),
}

/// All that it takes to make one lasting connection.
#[derive(Clone)]
pub(crate) struct Connector {
    address: Address,
    bus: BusConfig,
    /// What the server and the log call the connection.
    name: String,
}

/// Connects to the mesh as a caller: to the configured bus, or else to the private bus of the node on this machine.
pub async fn connect(config: &Config) -> Result<Client, mesh_client::Error> {
    connect_as(config, None).await
}

/// As [`connect`], under a name if one is given. Replies then come to that name's inbox, unless `bus.inbox_prefix` is set.
pub async fn connect_as(config: &Config, caller: Option<&str>) -> Result<Client, mesh_client::Error> {
    let caller = caller.filter(|name| *name != ANONYMOUS);
    let mut bus = config.bus.clone();
    if let Some(name) = caller {
        if !is_caller_name(name) {
            return Err(mesh_client::Error::Invalid(not_a_caller_name(name)));
        }
        bus.inbox_prefix.get_or_insert_with(|| caller_inbox(name));
    }

    let mut urls = config.bus.urls.clone();
    if urls.is_empty() {
        urls.push(private::read_url(config.run_dir()).map_err(mesh_client::Error::Bus)?);
    }
    let address = Address::parse(urls.iter().map(String::as_str))?;

    let options = rotation::options("mesh-tools client", &bus, &address).await.map_err(mesh_client::Error::Invalid)?;
    let client = Client::connect_with(&address, options).await?.with_prefix(&bus.prefix);
    let client = client.with_caller(caller.unwrap_or(ANONYMOUS))?;
    Ok(match &config.bus.jetstream_domain {
        Some(domain) => client.with_jetstream_domain(domain),
        None => client,
    })
}

/// Fails if the bus's URLs, or the files and keys of the node's credentials, cannot be used.
pub fn check_bus(bus: &BusConfig) -> Result<(), mesh_client::Error> {
    Address::parse(bus.urls.iter().map(String::as_str))?;
    check_credentials(&bus.auth).map_err(mesh_client::Error::Invalid)?;
    options::check_tls(&bus.tls, &FileAccess::default()).map_err(mesh_client::Error::Invalid)
}

/// Fails if the files and keys of a module's own credentials cannot be used.
#[doc(hidden)]
pub fn check_credentials(auth: &Auth) -> Result<(), String> {
    options::check_auth(auth, &FileAccess::default())
}

/// The inbox prefix of a module's own connection, beside a node that has this one.
pub(crate) fn module_inbox_prefix(node_prefix: &str, module: &str) -> String {
    format!("{node_prefix}_module_{module}")
}

impl Connector {
    pub(crate) fn for_node(address: Address, bus: &BusConfig, node: &str) -> Self {
        Self { address, bus: bus.clone(), name: format!("mesh-tools node {node}") }
    }

    /// The same bus, under a module's own credentials.
    pub(crate) fn for_module(&self, module: &str, auth: &Auth) -> Self {
        let mut bus = self.bus.clone();
        bus.auth = auth.clone();
        bus.inbox_prefix = bus.inbox_prefix.map(|prefix| module_inbox_prefix(&prefix, module));
        Self { address: self.address.without_credentials(), bus, name: format!("mesh-tools module {module}") }
    }

    /// A second connection of the node's, for what it does in JetStream.
    pub(crate) fn for_streams(&self) -> Self {
        Self { name: format!("{} (streams)", self.name), ..self.clone() }
    }

    /// Another of the node's, for the audit stream.
    pub(crate) fn for_audit(&self) -> Self {
        Self { name: format!("{} (audit)", self.name), ..self.clone() }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Makes one attempt.
    pub(crate) async fn connect(&self) -> Result<Link, LinkError> {
        self.connect_to(&self.address, None).await
    }

    /// Makes one attempt at the configured servers, and then at those that `old` was told of. Its own server is in
    /// lame duck mode, and takes no new connection.
    pub(crate) async fn connect_elsewhere(&self, old: &async_nats::Client) -> Result<Link, LinkError> {
        let error = match self.connect().await {
            Ok(link) => return Ok(link),
            Err(error) => error,
        };

        let pool = old.server_pool().await.unwrap_or_default();
        let told: Vec<_> = pool.into_iter().filter(|server| server.is_discovered).map(|server| server.addr).collect();
        if told.is_empty() {
            return Err(error);
        }

        // Servers are told of by their addresses, while their certificates are made out to the cluster's name.
        let has_tls = told.iter().any(|server| server.tls_required());
        let tls_name = self.address.first_host().filter(|_| has_tls);
        self.connect_to(&self.address.with_servers(told), tls_name).await
    }

    async fn connect_to(&self, address: &Address, tls_name: Option<&str>) -> Result<Link, LinkError> {
        let mut options = rotation::options(&self.name, &self.bus, address).await.map_err(LinkError::Settings)?;
        if let Some(name) = tls_name {
            options = options.tls_server_name(name);
        }

        let (sender, events) = mpsc::channel(EVENT_CAPACITY);
        let (lame_duck, is_lame_duck) = watch::channel(false);
        let last_event = Arc::<Mutex<String>>::default();
        let listener = Listener {
            name: self.name.clone(),
            events: sender,
            last_event: last_event.clone(),
            lame_duck,
            prefix: self.bus.prefix.clone(),
        };
        let options = options
            .name(&self.name)
            .ping_interval(PING_INTERVAL)
            .max_reconnects(None)
            .reconnect_delay_callback(retry_delay)
            .client_capacity(OUTBOUND_CAPACITY)
            .event_callback(move |event| {
                listener.handle(event);
                std::future::ready(())
            });

        Ok(Link { client: address.connect(options).await?, events, last_event, is_lame_duck })
    }

    /// Waits for a bus that is not up. One that turns the node away is an error.
    pub(crate) async fn connect_when_up(&self) -> Result<Link, String> {
        let address = &self.address;
        let mut logged = String::new();
        let mut attempt = 1;

        loop {
            let error = match self.connect().await {
                Ok(link) => return Ok(link),
                Err(LinkError::Settings(problem)) if attempt == 1 => return Err(problem),
                // The files could be used when the wait began, so they are being replaced.
                Err(LinkError::Settings(problem)) => problem,
                Err(LinkError::Connect(error)) if is_temporary(&error) => error.to_string(),
                Err(LinkError::Connect(error)) => {
                    return Err(format!("the bus at {address} cannot be joined: {error}"));
                }
            };
            if logged != error {
                tracing::warn!(target: "mesh", "waiting for the bus at {address}: {error}");
                logged = error;
            }

            attempt += 1;
            tokio::time::sleep(retry_delay(attempt)).await;
        }
    }
}

fn is_temporary(error: &ConnectError) -> bool {
    // TLS reports a certificate that it does not trust as bad data, which no wait will mend.
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::InvalidData) {
        return false;
    }
    matches!(error.kind(), ConnectErrorKind::Io | ConnectErrorKind::Dns | ConnectErrorKind::TimedOut)
}

/// None before the first attempt, and then 25 ms more each time, up to a second.
pub(crate) fn retry_delay(attempt: usize) -> Duration {
    Duration::from_millis(25) * attempt.saturating_sub(1).min(40) as u32
}

/// Logs a connection's events, and passes on those that its publisher must know.
struct Listener {
    name: String,
    events: mpsc::Sender<ConnectionEvent>,
    last_event: Arc<Mutex<String>>,
    lame_duck: watch::Sender<bool>,
    /// The first token of the mesh's subjects.
    prefix: String,
}

impl Listener {
    /// Says once which rights the first release's permissions lack. False if the refusal is about another subject.
    fn advise(&self, refusal: &str) -> bool {
        static MCP: Once = Once::new();
        static NAMES: Once = Once::new();

        let Self { name, prefix, .. } = self;
        let subject = mesh_client::refused_subject(refusal).unwrap_or_default();
        let (said, lack, needed) = match subject.strip_prefix(prefix.as_str()) {
            Some(rest) if rest.starts_with(".mcp.") => {
                (&MCP, "serves tools alone: for resources, prompts and tasks", "mcp.<module>.>")
            }
            Some(rest) if rest.starts_with(".as.") => (&NAMES, "serves no named caller: for those", "as.*.…"),
            _ => return false,
        };

        said.call_once(|| {
            tracing::warn!(
                target: "mesh",
                "{name} {lack} it must be allowed to subscribe to {prefix}.{needed}, as `mesh-tools config permissions` \
                 prints"
            );
        });
        true
    }

    fn handle(&self, event: Event) {
        let name = &self.name;
        // Each attempt to reconnect fails in the same words, which are logged once.
        let is_new = std::mem::replace(&mut *self.last_event.lock(), event.to_string()) != event.to_string();

        match event {
            Event::Connected => tracing::info!(target: "mesh", "{name} is connected to the bus"),
            Event::Disconnected => {
                if self.lame_duck.send_replace(false) {
                    tracing::info!(target: "mesh", "the server in lame duck mode has closed a connection of {name}");
                } else {
                    tracing::warn!(target: "mesh", "{name} lost the bus; reconnecting");
                }
                let _ = self.events.try_send(ConnectionEvent::Disconnected);
            }
            Event::ServerError(error) if self.advise(&error.to_string()) => {}
            Event::ServerError(error) => {
                if is_new {
                    tracing::warn!(target: "mesh", "the bus refused {name}: {error}");
                }
                let _ = self.events.try_send(ConnectionEvent::Refused(error.to_string()));
            }
            Event::LameDuckMode => {
                tracing::info!(target: "mesh", "the server of {name} is in lame duck mode");
                self.lame_duck.send_replace(true);
            }
            Event::Closed | Event::Draining => {}
            other if is_new => tracing::warn!(target: "mesh", "{name}: {other}"),
            _ => {}
        }
    }
}
