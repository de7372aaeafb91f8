//! Connecting to the bus: a node's patient connection, and a command's quick one.

use crate::private_bus;
use async_nats::{ConnectErrorKind, ConnectOptions, Event};
use mesh_client::{Address, Client};
use mesh_config::{Auth, BusConfig, Config};
use parking_lot::Mutex;
use std::{sync::Arc, time::Duration};
use tokio::sync::mpsc;

const PING_INTERVAL: Duration = Duration::from_secs(5);
/// Each subscription is emptied whenever it is polled, so this is never reached; it must only exceed one burst.
const SUBSCRIPTION_CAPACITY: usize = 1 << 22;
const OUTBOUND_CAPACITY: usize = 8192;
/// How many events async-nats keeps for its callback before it drops them.
pub(crate) const UPSET_CAPACITY: usize = 128;

/// Something that may void what was just published.
pub(crate) enum Upset {
    Disconnected,
    /// The server's words.
    Refusal(String),
}

/// A connection that reconnects for ever.
pub(crate) struct Link {
    pub(crate) client: async_nats::Client,
    pub(crate) news: News,
}

/// What a connection reports of itself.
pub(crate) struct News {
    pub(crate) upsets: mpsc::Receiver<Upset>,
    /// While it is down, this says why.
    pub(crate) latest: Arc<Mutex<String>>,
}

/// Connects to the mesh as a caller: to the configured bus, or else to the private bus of the node on this machine.
pub async fn connect(config: &Config) -> Result<Client, mesh_client::Error> {
    let urls = match config.bus.urls.is_empty() {
        true => vec![private_bus::read_url(&config.state_dir).map_err(mesh_client::Error::Bus)?],
        false => config.bus.urls.clone(),
    };
    let address = Address::parse(urls.iter().map(String::as_str))?;
    let options = options(&config.bus, &config.bus.auth).map_err(mesh_client::Error::Invalid)?;
    let options = options.subscription_capacity(SUBSCRIPTION_CAPACITY).event_callback(|event| async move {
        if let Event::ServerError(error) = event {
            tracing::warn!(target: "mesh", "the bus refused: {error}");
        }
    });
    let unreachable = |error| mesh_client::Error::Bus(format!("cannot reach the bus at {address}: {error}"));
    Ok(Client::new(address.connect(options).await.map_err(unreachable)?).with_prefix(&config.bus.prefix))
}

/// Fails if the bus's URLs, or the files and keys of the node's credentials, cannot be used.
pub fn check_bus(bus: &BusConfig) -> Result<(), mesh_client::Error> {
    Address::parse(bus.urls.iter().map(String::as_str))?;
    options(bus, &bus.auth).map(drop).map_err(mesh_client::Error::Invalid)
}

/// The node's connection. It waits for a bus that is not up; one that turns the node away is an error.
pub(crate) async fn for_node(address: &Address, bus: &BusConfig, node: &str) -> Result<Link, String> {
    let mut said = String::new();
    for attempt in 1.. {
        let (options, news) = lasting(options(bus, &bus.auth)?, format!("mesh-tools node {node}"));
        let error = match address.connect(options).await {
            Ok(client) => return Ok(Link { client, news }),
            Err(error) => error,
        };
        // TLS reports a certificate that it does not trust as bad data, which no wait will mend.
        let cause = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
        let passing = matches!(error.kind(), ConnectErrorKind::Io | ConnectErrorKind::Dns | ConnectErrorKind::TimedOut);
        if !passing || cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::InvalidData) {
            return Err(format!("the bus at {address} cannot be joined: {error}"));
        }
        if said != error.to_string() {
            said = error.to_string();
            tracing::warn!(target: "mesh", "waiting for the bus at {address}: {said}");
        }
        tokio::time::sleep(retry_delay(attempt + 1)).await;
    }
    Err(format!("gave up on the bus at {address}"))
}

/// A module's own connection, which is made in the background.
pub(crate) async fn for_module(address: &Address, bus: &BusConfig, auth: &Auth, module: &str) -> Result<Link, String> {
    let (options, news) = lasting(options(bus, auth)?, format!("mesh-tools module {module}"));
    let client = address.without_credentials().connect(options.retry_on_initial_connect()).await;
    Ok(Link { client: client.map_err(|error| error.to_string())?, news })
}

fn retry_delay(attempt: usize) -> Duration {
    Duration::from_millis(25) * attempt.saturating_sub(1).min(40) as u32
}

fn lasting(options: ConnectOptions, name: String) -> (ConnectOptions, News) {
    let (upset, upsets) = mpsc::channel(UPSET_CAPACITY);
    let options = options.name(&name).ping_interval(PING_INTERVAL).max_reconnects(None);
    let options = options.reconnect_delay_callback(retry_delay).client_capacity(OUTBOUND_CAPACITY);
    let news = News { upsets, latest: Arc::default() };
    let latest = news.latest.clone();
    let options = options.subscription_capacity(SUBSCRIPTION_CAPACITY).event_callback(move |event| {
        // Each try to reconnect fails in the same words; they are logged once.
        let repeated = std::mem::replace(&mut *latest.lock(), event.to_string()) == event.to_string();
        match event {
            Event::Connected => tracing::info!(target: "mesh", "{name} is connected to the bus"),
            Event::Disconnected => {
                tracing::warn!(target: "mesh", "{name} lost the bus; reconnecting");
                let _ = upset.try_send(Upset::Disconnected);
            }
            Event::ServerError(error) => {
                if !repeated {
                    tracing::warn!(target: "mesh", "the bus refused {name}: {error}");
                }
                let _ = upset.try_send(Upset::Refusal(error.to_string()));
            }
            Event::Closed | Event::Draining => {}
            other if !repeated => tracing::warn!(target: "mesh", "{name}: {other}"),
            _ => {}
        }
        std::future::ready(())
    });
    (options, news)
}

fn options(bus: &BusConfig, auth: &Auth) -> Result<ConnectOptions, String> {
    let mut options = ConnectOptions::new();
    if let Some(file) = &auth.creds {
        let unusable = |error| format!("the creds file {} cannot be used: {error}", file.display());
        options = std::fs::read_to_string(file).and_then(|creds| options.credentials(&creds)).map_err(unusable)?;
    }
    if let Some(seed) = &auth.nkey {
        nkeys::KeyPair::from_seed(seed).map_err(|_| "`nkey` is no seed: that has 58 letters and digits, SU first")?;
        options = options.nkey(seed.clone());
    }
    if let Some(token) = &auth.token {
        options = options.token(token.clone());
    }
    if let Some(user) = &auth.user {
        options = options.user_and_password(user.clone(), auth.password.clone().unwrap_or_default());
    }
    let tls = &bus.tls;
    for file in [&tls.ca, &tls.cert, &tls.key].into_iter().flatten() {
        std::fs::File::open(file).map_err(|error| format!("[bus.tls] names {}: {error}", file.display()))?;
    }
    if let Some(ca) = &tls.ca {
        options = options.add_root_certificates(ca.clone());
    }
    if let Some((cert, key)) = tls.cert.clone().zip(tls.key.clone()) {
        options = options.add_client_certificate(cert, key);
    }
    Ok(if tls.required || tls.ca.is_some() || tls.cert.is_some() { options.require_tls(true) } else { options })
}
