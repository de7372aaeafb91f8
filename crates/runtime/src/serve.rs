//! A node's process from start to exit: its state folder, its bus, its signals, and what it tells systemd.

use crate::publisher::{Publisher, Settings};
use crate::{
    Error, bus::Bus, claim::Claim, connection, http, node::Node, private_bus::PrivateBus, reload, streams::Streams,
};
use futures_util::future::join_all;
use mesh_client::Address;
use mesh_config::{Config, Source};
use mesh_process::{Ledger, Lock, LockError};
use mesh_supervisor::{Gate, Site, State};
use sd_notify::NotifyState;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::{Arc, OnceLock, atomic::Ordering::Relaxed};
use std::{path::PathBuf, time::Duration};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs a node until SIGTERM or SIGINT. `source` is read again at each reload.
pub async fn serve(source: Source, config: Config, gate: Arc<dyn Gate>) -> Result<(), Error> {
    let unable = |error| Error(format!("cannot set the process up: {error}"));
    let (mut stop, hangup) = (stop_signals().map_err(unable)?, signal(SignalKind::hangup()).map_err(unable)?);
    mesh_process::raise_descriptor_limit();
    mesh_process::adopt_orphans().map_err(unable)?;
    config.notes.iter().for_each(|note| tracing::warn!(target: "mesh", "{note}"));

    let (_lock, mut site) = take_state_folder(&config).await.map_err(Error)?;
    site.gate = Some(gate);
    let shown = Arc::new(OnceLock::new());
    if let Some(address) = config.http_listen {
        http::listen(address, shown.clone()).await.map_err(Error)?;
    }
    tokio::spawn(feed_watchdog(shown.clone()));
    let private = match (config.bus.urls.is_empty(), &site.ledger) {
        (true, Some(ledger)) => Some(PrivateBus::start(&config.state_dir, ledger).await.map_err(Error)?),
        _ => None,
    };
    let urls = private.as_ref().map_or(config.bus.urls.clone(), |private| vec![private.url.clone()]);
    let joined = tokio::select! {
        joined = join(&urls, source, config, site) => Some(joined),
        _ = stop.changed() => None,
    };
    let outcome = match joined {
        Some(Ok((node, claim))) => run(shown.get_or_init(|| node), claim, stop, hangup).await,
        Some(Err(cause)) => Err(cause),
        None => Ok(()),
    };
    if let Some(private) = private {
        // Closed first, or the connection would report the bus as lost.
        if let Some(node) = shown.get().filter(|node| node.bus.is_connected()) {
            let _ = tokio::time::timeout(Duration::from_secs(1), node.bus.client.drain()).await;
        }
        private.stop().await;
    }
    outcome.map_err(Error)
}

/// Changes at the first SIGTERM or SIGINT. A SIGINT after that ends every child and the process at once.
fn stop_signals() -> std::io::Result<watch::Receiver<()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (stop, stopped) = watch::channel(());
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => tracing::info!(target: "mesh", "stopping"),
            _ = interrupt.recv() => tracing::info!(target: "mesh", "stopping; press Ctrl-C again to stop at once"),
        }
        stop.send_replace(());
        interrupt.recv().await;
        mesh_process::kill_all();
        std::process::exit(130);
    });
    Ok(stopped)
}

/// Locks the node's folder, and ends whatever an earlier run left behind.
async fn take_state_folder(config: &Config) -> Result<(Lock, Site), String> {
    let folder: PathBuf = config.state_dir.join("nodes").join(&config.node);
    let unusable = |error| format!("the state folder {} cannot be used: {error}; set state_dir", folder.display());
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(unusable)?;
    let lock = Lock::take(folder.join("lock")).map_err(|error| match error {
        LockError::Held { pid } => {
            format!("a node named {} is already running on {} (pid {pid})", config.node, config.state_dir.display())
        }
        other => other.to_string(),
    })?;
    let ledger = Ledger::open(folder.join("ledger")).map_err(unusable)?;
    match ledger.sweep(SWEEP_TIMEOUT).await {
        Ok(0) => {}
        Ok(count) => tracing::warn!(target: "mesh", "ended what was left of {count} launches of an earlier run"),
        Err(error) => tracing::error!(target: "mesh", "processes of an earlier run may be left: {error}"),
    }
    let mut site = Site::new(&config.node, config.max_parallel_launches);
    (site.state_dir, site.ledger) = (Some(folder), Some(ledger));
    site.hide(reload::hidden_files(config));
    Ok((lock, site))
}

async fn join(urls: &[String], source: Source, config: Config, site: Site) -> Result<(Arc<Node>, Claim), String> {
    let address = Address::parse(urls.iter().map(String::as_str)).map_err(|error| error.to_string())?;
    tell_systemd(&[NotifyState::Status(&format!("waiting for the bus at {address}"))]);
    let link = connection::for_node(&address, &config.bus, &config.node).await?;
    let bus = Arc::new(Bus::new(link.client.clone(), &config.bus.prefix, &config.node));
    let claim = Claim::make(&bus).await?;
    let events = Arc::new(Settings {
        node: config.node.clone(),
        subjects: bus.subjects.clone(),
        timeout: config.events.publish_timeout,
        streams: Streams::start(&bus.client, &bus.subjects, &config.events).await,
    });
    let node = Node {
        publisher: Publisher::start(events.clone(), async { Ok(link) }),
        bus,
        site: Arc::new(site),
        source,
        events,
        modules: dashmap::DashMap::with_shard_amount(2),
        retiring: parking_lot::Mutex::default(),
        reloading: tokio::sync::Mutex::default(),
        started: tokio::time::Instant::now(),
        stopping: false.into(),
        booted: false.into(),
        config: Arc::new(config).into(),
        address,
    };
    Ok((Arc::new(node), claim))
}

async fn run(
    node: &Arc<Node>,
    mut claim: Claim,
    mut stop: watch::Receiver<()>,
    mut hangup: Signal,
) -> Result<(), String> {
    let all: Vec<_> = node.config().modules.values().map(|module| node.add(module.clone())).collect();
    // The catalogue is offered only once what it shows can be called.
    join_all(all.iter().map(|served| served.route())).await;
    let (calls, _others) = node.listen().await;
    let booting = node.clone();
    tokio::spawn(async move {
        join_all(all.iter().map(|served| served.module.started())).await;
        while !booting.bus.round_trip().await {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        if !booting.stopping.load(Relaxed) {
            booting.booted.store(true, Relaxed);
            let summary = summary(&booting);
            tracing::info!(target: "mesh", "node {} is ready: {summary}", booting.bus.node);
            tell_systemd(&[NotifyState::Ready, NotifyState::Status(&summary)]);
            mesh_process::shed_startup_pages();
        }
    });

    let mut name_lost = std::pin::pin!(claim.lost());
    let outcome = loop {
        tokio::select! {
            _ = stop.changed() => break Ok(()),
            cause = &mut name_lost => break Err(cause),
            _ = hangup.recv() => drop(tokio::spawn(reload_on_signal(node.clone()))),
        }
    };
    tell_systemd(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
    node.stop(calls).await;
    outcome
}

async fn reload_on_signal(node: Arc<Node>) {
    let booted = node.booted.load(Relaxed);
    if let (true, Ok(now)) = (booted, NotifyState::monotonic_usec_now()) {
        tell_systemd(&[NotifyState::Reloading, now]);
    }
    let status = reload::reload(&node).await.map_or_else(|cause| format!("not reloaded: {cause}"), |_| summary(&node));
    if booted && !node.stopping.load(Relaxed) {
        tell_systemd(&[NotifyState::Ready, NotifyState::Status(&status.replace('\n', " "))]);
    }
}

fn summary(node: &Node) -> String {
    let states: Vec<_> = node.all().iter().map(|served| served.statuses.borrow().state).collect();
    let count = |state| states.iter().filter(|other| **other == state).count();
    let named =
        [State::Ready, State::Idle, State::Starting, State::Failed].into_iter().filter(|state| count(*state) > 0);
    let counts: Vec<_> =
        named.map(|state| format!("{} {}", count(state), crate::catalogue::state_name(state))).collect();
    let modules = if counts.is_empty() { "no modules".to_owned() } else { format!("modules: {}", counts.join(", ")) };
    if node.bus.is_connected() { modules } else { format!("the bus is lost; {modules}") }
}

/// Runs on the thread that serves calls, so whatever stalls calls stalls this. A lost bus does not count: a restart
/// would not bring it back.
async fn feed_watchdog(node: Arc<OnceLock<Arc<Node>>>) {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        match node.get().filter(|node| node.booted.load(Relaxed) && !node.stopping.load(Relaxed)) {
            Some(node) => tell_systemd(&[NotifyState::Watchdog, NotifyState::Status(&summary(node))]),
            None => tell_systemd(&[NotifyState::Watchdog]),
        }
        tokio::time::sleep(period / 3).await;
    }
}

fn tell_systemd(states: &[NotifyState<'_>]) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    // `sd_notify::notify` takes every address for a path, but the protocol lets `@` start an abstract one.
    let address = match socket.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();
    let send = |address| {
        let socket = UnixDatagram::unbound()?;
        // This is the thread that serves calls, and a manager that has stopped reading must not hold it.
        socket.set_write_timeout(Some(Duration::from_millis(50)))?;
        socket.send_to_addr(message.as_bytes(), &address)
    };
    if let Err(error) = address.and_then(send) {
        tracing::warn!(target: "mesh", "cannot notify systemd: {error}");
    }
}
