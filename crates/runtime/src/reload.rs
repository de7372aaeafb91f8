//! Reads the configuration again and applies the difference.

use crate::{node::Node, served::Served};
use futures_util::future::{BoxFuture, FutureExt, join_all};
use mesh_client::operate::Reloaded;
use mesh_config::{Config, ModuleConfig};
use mesh_supervisor::State;
use std::path::PathBuf;
use std::sync::{Arc, atomic::Ordering::Relaxed};
use tokio::time::Instant;

/// What no sandboxed bundle may read.
pub fn hidden_files(config: &Config) -> Vec<PathBuf> {
    config.secret_files().into_iter().chain(config.files.iter().cloned()).chain([config.state_dir.clone()]).collect()
}

/// Returns once every module that was added or changed serves or has failed. An error has changed nothing.
pub(crate) async fn reload(node: &Arc<Node>) -> Result<Reloaded, String> {
    let mut report = Reloaded::default();
    let outcomes =
        apply(node, &mut report).await.inspect_err(|cause| tracing::error!(target: "mesh", "not reloaded: {cause}"))?;
    let (names, outcomes): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
    report.failed = names
        .into_iter()
        .zip(join_all(outcomes).await)
        .filter_map(|(name, outcome)| Some((name, outcome.err()?)))
        .collect();
    node.bus.round_trip().await;
    for key in &report.needs_restart {
        tracing::warn!(target: "mesh", "{key} has changed, which takes effect only at a restart");
    }
    let Reloaded { added, changed, removed, failed, .. } = &report;
    let counts = [added.len(), changed.len(), removed.len(), failed.len()];
    tracing::info!(target: "mesh", "reloaded: {} added, {} changed, {} removed, {} failed", counts[0], counts[1], counts[2], counts[3]);
    Ok(report)
}

type Outcome = BoxFuture<'static, Result<(), String>>;

async fn apply(node: &Arc<Node>, report: &mut Reloaded) -> Result<Vec<(String, Outcome)>, String> {
    let _alone = node.reloading.lock().await;
    let source = node.source.clone();
    let loaded = tokio::task::spawn_blocking(move || source.load()).await.map_err(|error| error.to_string())?;
    let new = loaded.map_err(|error| error.to_string())?;
    if node.stopping.load(Relaxed) {
        return Err("the node is stopping".to_owned());
    }
    new.notes.iter().for_each(|note| tracing::warn!(target: "mesh", "{note}"));
    let mut config = Config::clone(&node.config());
    report.needs_restart = needs_restart(&config, &new);
    node.site.hide([hidden_files(&config), hidden_files(&new)].concat());
    (config.modules, config.shutdown_timeout) = (new.modules, new.shutdown_timeout);
    let config = Arc::new(config);
    *node.config.lock() = config.clone();

    let mut outcomes = Vec::new();
    for (name, module) in &config.modules {
        let Some(served) = node.module(name) else {
            report.added.push(name.clone());
            outcomes.push((name.clone(), start(node.add(module.clone())).boxed()));
            continue;
        };
        // A change that failed is tried again; one that was taken back must be forgotten.
        if served.module.status().config != *module || served.host.wanted.lock().0 != *module {
            report.changed.push(name.clone());
            outcomes.push((name.clone(), change(node, served, module)));
        }
    }
    for served in node.all().into_iter().filter(|served| !config.modules.contains_key(&served.counter.module)) {
        report.removed.push(served.counter.module.clone());
        outcomes.push((served.counter.module.clone(), remove(node, served)));
    }
    Ok(outcomes)
}

async fn start(served: Arc<Served>) -> Result<(), String> {
    served.route().await;
    let status = served.module.started().await;
    status.error.filter(|_| status.state == State::Failed).map_or(Ok(()), Err)
}

fn change(node: &Node, served: Arc<Served>, module: &Arc<ModuleConfig>) -> Outcome {
    let mut wanted = served.host.wanted.lock();
    if wanted.0.bus != module.bus {
        wanted.1 = node.publisher_for(module);
    }
    wanted.0 = module.clone();
    drop(wanted);
    let swapped = served.module.replace(Some(module.clone()));
    async move {
        swapped.await?;
        served.route().await;
        Ok(())
    }
    .boxed()
}

fn remove(node: &Arc<Node>, served: Arc<Served>) -> Outcome {
    node.modules.remove(&served.counter.module);
    node.retiring.lock().push(served.clone());
    let (node, leaving) = (node.clone(), served.clone());
    tokio::spawn(async move {
        let patience = Instant::now() + served.module.status().config.drain_timeout;
        served.retire(patience, "it was removed from the configuration").await;
        node.retiring.lock().retain(|other| !Arc::ptr_eq(other, &served));
    });
    async move { leaving.withdraw().await }.map(Ok).boxed()
}

fn needs_restart(old: &Config, new: &Config) -> Vec<String> {
    let (bus, events) = ((&old.bus, &new.bus), (&old.events, &new.events));
    let auth = (&bus.0.auth, &bus.1.auth);
    let keys = [
        ("node", old.node != new.node),
        ("state_dir", old.state_dir != new.state_dir),
        ("max_parallel_launches", old.max_parallel_launches != new.max_parallel_launches),
        ("http.listen", old.http_listen != new.http_listen),
        ("bus.url", bus.0.urls != bus.1.urls),
        ("bus.prefix", bus.0.prefix != bus.1.prefix),
        ("bus.tls", bus.0.tls != bus.1.tls),
        ("bus.creds", auth.0.creds != auth.1.creds),
        ("bus.nkey", auth.0.nkey != auth.1.nkey),
        ("bus.token", auth.0.token != auth.1.token),
        ("bus.user", auth.0.user != auth.1.user),
        ("bus.password", auth.0.password != auth.1.password),
        ("events.stream", events.0.stream != events.1.stream),
        ("events.max_age", events.0.max_age != events.1.max_age),
        ("events.replicas", events.0.replicas != events.1.replicas),
        ("events.publish_timeout", events.0.publish_timeout != events.1.publish_timeout),
    ];
    keys.into_iter().filter(|(_, changed)| *changed).map(|(key, _)| key.to_owned()).collect()
}
