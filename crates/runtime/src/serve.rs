//! A node's process from start to exit: its state folder, its bus and its signals.

mod background;
mod claim;
mod systemd;

use crate::Error;
use crate::admin::http::{self, NodeSlot};
use crate::admin::reload;
use crate::audit::Audit;
use crate::bus::connect::Connector;
use crate::bus::private::PrivateBus;
use crate::bus::{Bus, lame_duck};
use crate::events::Events;
use crate::ingress::Ingress;
use crate::ingress::node_subjects::{self, NodeSubjects};
use crate::local::{RunRecord, Stage};
use crate::node::{Node, Phase};
use crate::records::Records;
use claim::Claim;
use futures_util::future::join_all;
use mesh_client::Address;
use mesh_config::{Config, Source};
use mesh_process::{Ledger, Lock, LockError};
use mesh_protocol::ErrorKind;
use mesh_supervisor::{Gate, Logins, NodeContext};
use sd_notify::NotifyState;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;

const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// What a shell reports for a program that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

#[derive(PartialEq, Eq)]
enum Ending {
    Stopped,
    /// Its clients are to start it again, as if it had died.
    ForRestart,
}

/// Runs a node until SIGTERM or SIGINT. `source` is read again at each reload.
pub async fn serve(source: Source, config: Config, gate: Arc<dyn Gate>) -> Result<(), Error> {
    let cannot_set_up = |error| Error(format!("cannot set the process up: {error}"));
    let unused = background::unused(&config).map_err(cannot_set_up)?;
    let mut stop = stop_signals(unused).map_err(cannot_set_up)?;
    let hangup = signal(SignalKind::hangup()).map_err(cannot_set_up)?;
    mesh_process::raise_descriptor_limit();
    mesh_process::adopt_orphans().map_err(cannot_set_up)?;
    for note in &config.notes {
        tracing::warn!(target: "mesh", "{note}");
    }

    let (_lock, record, mut context) = take_state_folder(&config).await.map_err(Error)?;
    context.gate = Some(gate);

    let slot = NodeSlot::default();
    if let Some(address) = config.http_listen {
        http::listen(address, slot.clone()).await.map_err(Error)?;
    }
    tokio::spawn(systemd::feed_watchdog(slot.clone()));

    let mut urls = config.bus.urls.clone();
    let mut private_bus = None;
    if urls.is_empty()
        && let Some(ledger) = &context.ledger
    {
        let started = PrivateBus::start(config.run_dir(), ledger).await.map_err(Error)?;
        urls.push(started.url.clone());
        private_bus = Some(started);
    }

    let followed = config.background_dir.is_some().then(|| Box::new(config.clone()));
    let joined = tokio::select! {
        joined = join(&urls, source, config, context) => Some(joined),
        _ = stop.changed() => None,
    };
    let outcome = match joined {
        Some(Ok((node, claim))) => run(slot.get_or_init(|| node), claim, &record, followed, stop, hangup).await,
        Some(Err(cause)) => Err(cause),
        None => Ok(Ending::Stopped),
    };

    if let Some(private_bus) = private_bus {
        // The connections are closed first, or they would report the bus as lost.
        if let Some(node) = slot.get().filter(|node| node.bus.is_connected()) {
            for client in node.connections() {
                let _ = tokio::time::timeout(CLOSE_TIMEOUT, client.drain()).await;
            }
        }
        private_bus.stop().await;
    }
    if outcome.map_err(Error)? == Ending::Stopped {
        record.remove();
    }
    Ok(())
}

/// Changes at the first SIGTERM or SIGINT, or once the node is `unused`. A SIGINT after that ends every child and the
/// process at once.
fn stop_signals(unused: impl Future<Output = ()> + Send + 'static) -> std::io::Result<watch::Receiver<()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (stop, stopped) = watch::channel(());

    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => tracing::info!(target: "mesh", "stopping"),
            _ = interrupt.recv() => tracing::info!(target: "mesh", "stopping; press Ctrl-C again to stop at once"),
            () = unused => {}
        }
        stop.send_replace(());

        interrupt.recv().await;
        mesh_process::kill_all();
        std::process::exit(INTERRUPTED);
    });
    Ok(stopped)
}

/// Locks the node's folder, and ends whatever an earlier run left behind.
async fn take_state_folder(config: &Config) -> Result<(Lock, RunRecord, NodeContext), String> {
    let folder = config.run_dir().join("nodes").join(&config.node);
    let unusable = |error| format!("the state folder {} cannot be used: {error}; set state_dir", folder.display());
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(unusable)?;

    let lock = Lock::take(folder.join("lock")).map_err(|error| match error {
        LockError::Held { pid } => {
            format!("a node named {} is already running on {} (pid {pid})", config.node, config.run_dir().display())
        }
        other => other.to_string(),
    })?;

    let record = RunRecord::begin(&folder, config);
    let ledger = Ledger::open(folder.join("ledger")).map_err(unusable)?;
    match ledger.sweep(SWEEP_TIMEOUT).await {
        Ok(0) => {}
        Ok(count) => tracing::warn!(target: "mesh", "ended what was left of {count} launches of an earlier run"),
        Err(error) => tracing::error!(target: "mesh", "processes of an earlier run may be left: {error}"),
    }

    mesh_supervisor::tidy_versions(&folder, |module| config.modules.contains_key(module));

    let mut context = NodeContext::new(&config.node, config.max_parallel_launches);
    context.state_dir = Some(folder);
    context.ledger = Some(ledger);
    context.logins = Some(Logins::of(config));
    context.hide(reload::hidden_files(config));
    Ok((lock, record, context))
}

/// Waits for the bus, claims the node's name, and starts the modules.
async fn join(
    urls: &[String],
    source: Source,
    config: Config,
    context: NodeContext,
) -> Result<(Arc<Node>, Claim), String> {
    let address = Address::parse(urls.iter().map(String::as_str)).map_err(|error| error.to_string())?;
    systemd::notify(&[NotifyState::Status(&format!("waiting for the bus at {address}"))]);

    let connector = Connector::for_node(address, &config.bus, &config.node);
    let link = connector.connect_when_up().await?;
    let bus = Arc::new(Bus::new(link.client.clone(), &config.bus, &config.node));
    tokio::spawn(lame_duck::follow(bus.clone(), connector.clone(), link.is_lame_duck.clone()));

    let audit = Audit::start(&config, &connector).await?;
    let ingress = Ingress::new(bus, config.callers.clone(), Records::new(audit));
    let claim = Claim::make(&ingress).await?;
    let events = Events::start(&config, connector, link).await?;

    Ok((Node::start(source, config, context, ingress, events), claim))
}

/// `followed` is the configuration of a node that follows edits to it.
async fn run(
    node: &Arc<Node>,
    mut claim: Claim,
    record: &RunRecord,
    followed: Option<Box<Config>>,
    mut stop: watch::Receiver<()>,
    mut hangup: Signal,
) -> Result<Ending, String> {
    // The catalogue is offered only once what it shows can be called.
    join_all(node.all_routes().iter().map(|routes| routes.update())).await;
    let NodeSubjects { calls, others: _others } = node_subjects::listen(node).await;
    tokio::spawn(announce_ready(node.clone()));

    let mut name_lost = std::pin::pin!(claim.lost());
    let mut needs_restart = Box::pin(async {
        await_subscriptions(node).await;
        record.set_stage(Stage::Serving);
        match followed {
            Some(config) => Box::pin(background::follow_edits(node, *config)).await,
            None => std::future::pending().await,
        }
    });
    let outcome = loop {
        tokio::select! {
            _ = stop.changed() => break Ok(Ending::Stopped),
            () = &mut needs_restart => break Ok(Ending::ForRestart),
            cause = &mut name_lost => break Err(cause),
            _ = hangup.recv() => {
                tokio::spawn(reload_on_signal(node.clone()));
            }
        }
    };

    record.set_stage(Stage::Stopping);
    systemd::notify(&[NotifyState::Stopping, NotifyState::Status("stopping")]);
    node.stop(calls).await;
    outcome
}

/// Waits until the server knows the node's subscriptions.
async fn await_subscriptions(node: &Node) {
    while !node.bus.round_trip().await {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Waits until each module has started or failed, and can be called.
async fn announce_ready(node: Arc<Node>) {
    join_all(node.modules().iter().map(|module| module.supervisor.started())).await;
    await_subscriptions(&node).await;

    if node.finish_booting() {
        let summary = systemd::summary(&node);
        tracing::info!(target: "mesh", "node {} is ready: {summary}", node.bus.node);
        systemd::notify(&[NotifyState::Ready, NotifyState::Status(&summary)]);
        mesh_process::shed_startup_pages();
    }
}

async fn reload_on_signal(node: Arc<Node>) {
    let was_running = node.phase() == Phase::Running;
    if was_running && let Ok(now) = NotifyState::monotonic_usec_now() {
        systemd::notify(&[NotifyState::Reloading, now]);
    }

    let began = std::time::Instant::now();
    let reloaded = reload::reload(&node).await;
    let failure = reloaded.is_err().then_some(ErrorKind::BadRequest);
    node.ingress.records.audit.record_command("reload", "", failure, began.elapsed(), None);

    let status = match reloaded {
        Ok(_) => systemd::summary(&node),
        Err(cause) => format!("not reloaded: {cause}").replace('\n', " "),
    };
    if was_running && node.phase() == Phase::Running {
        systemd::notify(&[NotifyState::Ready, NotifyState::Status(&status)]);
    }
}
