//! Reads the configuration again and applies the difference.

use crate::node::{Node, Phase};
use crate::routes::Routes;
use futures_util::future::{BoxFuture, FutureExt, join_all};
use mesh_config::gateway::GatewayConfig;
use mesh_config::{Config, ConfigError, ModuleConfig};
use mesh_protocol::control::Reloaded;
use mesh_supervisor::State;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How long the configuration's files may take to be read and parsed.
const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a reload has changed nothing.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ReloadError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("the configuration was not read in {LOAD_TIMEOUT:?} (is one of its files on a stalled mount?)")]
    Stalled,
    #[error("the node is stopping")]
    Stopping,
}

/// A module's name, and why its change failed if it did.
type Outcome = BoxFuture<'static, (String, Result<(), String>)>;

/// What no sandboxed bundle may read.
pub fn hidden_files(config: &Config) -> Vec<PathBuf> {
    let mut files = config.secret_files();
    files.extend(config.files.iter().cloned());
    files.extend(config.audit.as_ref().and_then(|audit| audit.file.clone()));
    files.push(config.state_dir.clone());
    files
}

/// Returns once every module that was added or changed serves or has failed.
pub(crate) async fn reload(node: &Arc<Node>) -> Result<Reloaded, ReloadError> {
    // Before anything that can fail: logrotate sends SIGHUP whatever the configuration on disk is like.
    node.ingress.records.audit.reopen();

    let applied = apply(node).await;
    let (mut report, outcomes) =
        applied.inspect_err(|cause| tracing::error!(target: "mesh", "not reloaded: {cause}"))?;

    for (module, outcome) in join_all(outcomes).await {
        if let Err(cause) = outcome {
            report.failed.insert(module, cause);
        }
    }
    for module in node.modules() {
        let warnings = module.warnings();
        report.warnings.extend(warnings.iter().map(|warning| format!("{}: {warning}", module.name())));
    }
    node.bus.round_trip().await;

    for key in &report.needs_restart {
        tracing::warn!(target: "mesh", "{key} has changed, which takes effect only at a restart");
    }
    tracing::info!(
        target: "mesh",
        "reloaded: {} added, {} changed, {} removed, {} failed",
        report.added.len(),
        report.changed.len(),
        report.removed.len(),
        report.failed.len(),
    );
    Ok(report)
}

/// Begins every change.
async fn apply(node: &Arc<Node>) -> Result<(Reloaded, Vec<Outcome>), ReloadError> {
    let _alone = node.reloading.lock().await;
    let (new, hidden) = load(node).await?;
    if node.phase() == Phase::Stopping {
        return Err(ReloadError::Stopping);
    }

    for note in &new.notes {
        tracing::warn!(target: "mesh", "{note}");
    }
    let mut report = Reloaded::default();
    report.warnings = new.notes.clone();
    report.needs_restart = needs_restart(&node.settings(), &new);
    node.context.hide(hidden);
    node.update_settings(&new);
    let groups_changed = node.ingress.set_callers(&new.callers);

    let mut outcomes = Vec::new();
    for (name, config) in &new.modules {
        let rules = new.access.get(name).map_or(&[][..], Vec::as_slice);
        let Some(routes) = node.routes(name) else {
            report.added.push(name.clone());
            outcomes.push(started(node.add(config.clone(), rules)));
            continue;
        };

        // Rules hold at once, whatever becomes of a swap that comes with them.
        if routes.module.set_rules(rules, node.ingress.callers()) || (groups_changed && !rules.is_empty()) {
            report.access.push(name.clone());
            routes.module.announce("access", "who may use it has changed");
        }

        // A change that failed is tried again, and one that was taken back must be forgotten.
        let status = routes.module.supervisor.status();
        if status.requested != *config || (status.config != *config && !status.is_held_back) {
            report.changed.push(name.clone());
            outcomes.push(change(routes, config));
        }
    }

    for routes in node.all_routes() {
        if !new.modules.contains_key(routes.module.name()) {
            report.removed.push(routes.module.name().to_owned());
            node.remove(routes.clone());
            outcomes.push(withdrawn(routes));
        }
    }
    Ok((report, outcomes))
}

/// The configuration as it is on disk now.
pub(crate) async fn read(node: &Node) -> Result<Config, ReloadError> {
    Ok(load(node).await?.0)
}

/// The new configuration, and the files to hide: its own, and those of the settings that may stay in force.
async fn load(node: &Node) -> Result<(Config, Vec<PathBuf>), ReloadError> {
    let source = node.source.clone();
    let mut in_force = node.settings();
    in_force.modules = node.modules().iter().map(|module| (module.name().to_owned(), module.config())).collect();

    let loading = tokio::task::spawn_blocking(move || {
        let new = source.load_with(in_force.remote_flag)?;
        let hidden = [hidden_files(&in_force), hidden_files(&new)].concat();
        Ok((new, hidden))
    });
    match tokio::time::timeout(LOAD_TIMEOUT, loading).await {
        Ok(Ok(loaded)) => loaded,
        // The task is cancelled only when the runtime shuts down.
        Ok(Err(_)) => Err(ReloadError::Stopping),
        Err(_) => Err(ReloadError::Stalled),
    }
}

fn started(routes: Arc<Routes>) -> Outcome {
    async move {
        routes.update().await;
        let status = routes.module.supervisor.started().await;
        let has_failed = status.state == State::Failed || (status.is_behind && !status.is_held_back);
        let outcome = if has_failed { Err(status.error.unwrap_or_default()) } else { Ok(()) };
        (routes.module.name().to_owned(), outcome)
    }
    .boxed()
}

fn change(routes: Arc<Routes>, config: &Arc<ModuleConfig>) -> Outcome {
    let swap = routes.module.supervisor.replace(Some(config.clone()));
    async move {
        let outcome = swap.await;
        if outcome.is_ok() {
            routes.update().await;
        }
        (routes.module.name().to_owned(), outcome)
    }
    .boxed()
}

fn withdrawn(routes: Arc<Routes>) -> Outcome {
    async move {
        routes.withdraw().await;
        (routes.module.name().to_owned(), Ok(()))
    }
    .boxed()
}

/// The keys that differ, of those that a running node cannot take over.
pub(crate) fn needs_restart(old: &Config, new: &Config) -> Vec<String> {
    let keys = [
        ("node", old.node != new.node),
        ("state_dir", old.state_dir != new.state_dir),
        ("max_parallel_launches", old.max_parallel_launches != new.max_parallel_launches),
        ("http.listen", old.http_listen != new.http_listen),
        ("bus.url", old.bus.urls != new.bus.urls),
        ("bus.prefix", old.bus.prefix != new.bus.prefix),
        ("bus.inbox_prefix", old.bus.inbox_prefix != new.bus.inbox_prefix),
        ("bus.jetstream_domain", old.bus.jetstream_domain != new.bus.jetstream_domain),
        ("bus.tls", old.bus.tls != new.bus.tls),
        ("bus.creds", old.bus.auth.creds != new.bus.auth.creds),
        ("bus.nkey", old.bus.auth.nkey != new.bus.auth.nkey),
        ("bus.token", old.bus.auth.token != new.bus.auth.token),
        ("bus.user", old.bus.auth.user != new.bus.auth.user),
        ("bus.password", old.bus.auth.password != new.bus.auth.password),
        ("events.stream", old.events.stream != new.events.stream),
        ("events.max_age", old.events.max_age != new.events.max_age),
        ("events.replicas", old.events.replicas != new.events.replicas),
        ("events.publish_timeout", old.events.publish_timeout != new.events.publish_timeout),
        ("audit", old.audit != new.audit),
        ("telemetry.otlp", old.telemetry.otlp != new.telemetry.otlp),
        // The node takes these at once, but its gateway keeps the names that no token may have.
        ("callers.delegates", old.gateway.is_some() && old.callers.delegates != new.callers.delegates),
    ];
    let changed = keys.into_iter().filter(|(_, changed)| *changed).map(|(key, _)| key.to_owned());
    changed.chain(GatewayConfig::needs_restart(old.gateway.as_ref(), new.gateway.as_ref())).collect()
}
