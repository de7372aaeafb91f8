//! What a node does only when `mcp --start` has started it: it follows edits to its configuration, keeps its log small,
//! and ends after its last client.

use crate::admin::reload;
use crate::local::BackgroundFolder;
use crate::node::Node;
use bytesize::ByteSize;
use mesh_config::Config;
use mesh_supervisor::watch::{Watch, watch};
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, oneshot};

/// How often clients are counted, and the log is measured.
const LOOK: Duration = Duration::from_millis(500);
/// A larger log is moved to `node.log.1`.
const LARGEST_LOG: ByteSize = ByteSize::mib(4);
/// How often the configuration is read although none of its files has changed. `include` may match a new one.
const REREAD: Duration = Duration::from_secs(30);

/// Resolves once the node has had no client for its `stop_after`, and never for any other node.
pub(super) fn unused(config: &Config) -> io::Result<impl Future<Output = ()> + use<>> {
    let (is_unused, unused) = oneshot::channel();
    if let Some((folder, stop_after)) = config.background_dir.clone().zip(config.stop_after) {
        let folder = BackgroundFolder(folder);
        let clients = folder.open_clients_lock()?;
        std::thread::Builder::new().name("clients".to_owned()).spawn(move || {
            wait_until_unused(&folder, &clients, stop_after);
            tracing::info!(target: "mesh", "stopping: no client for {}", humantime::format_duration(stop_after));

            // A client that comes now waits for the end of this process, and then starts another.
            std::mem::forget(clients);
            let _ = is_unused.send(());
        })?;
    }

    Ok(async {
        if unused.await.is_err() {
            std::future::pending().await
        }
    })
}

/// Returns with the exclusive lock on `clients`.
fn wait_until_unused(folder: &BackgroundFolder, clients: &File, stop_after: Duration) {
    let latest_arrival = || clients.metadata().and_then(|file| file.modified()).ok();
    let (mut known_arrival, mut last_used) = (latest_arrival(), Instant::now());

    loop {
        std::thread::sleep(LOOK);
        let _ = trim_log(folder);

        // A client may have come and gone since the last look.
        let has_no_client = clients.try_lock().is_ok();
        let arrival = latest_arrival();
        if !has_no_client || arrival != known_arrival {
            known_arrival = arrival;
            last_used = Instant::now();
        } else if last_used.elapsed() >= stop_after {
            return;
        }
        let _ = clients.unlock();
    }
}

/// The log is this process's stderr, so it is emptied and not renamed.
fn trim_log(folder: &BackgroundFolder) -> io::Result<()> {
    let path = folder.log_path();
    if std::fs::metadata(&path)?.len() > LARGEST_LOG.as_u64() {
        // On a full disk the copy is given up, not the limit.
        let _ = std::fs::copy(&path, path.with_added_extension("1"));
        folder.open_log()?.set_len(0)?;
    }
    Ok(())
}

/// Reloads whenever the configuration has changed from `known`. Resolves if a change takes a restart.
pub(super) async fn follow_edits(node: &Arc<Node>, mut known: Config) {
    // These two come from the command line, and are in nothing that is read.
    known.background_dir = None;
    known.stop_after = None;

    let changed = Arc::new(Notify::new());
    let mut watch = watch_files(&known, &changed).await;
    let mut logged = None;

    loop {
        match reload::read(node).await {
            Ok(new) if new == known => logged = None,
            Ok(new) if reload::needs_restart(&known, &new).is_empty() => {
                tracing::info!(target: "mesh", "the configuration has changed");
                // In a task of its own: a module may take minutes to start, and the next edit may be what fixes it.
                let node = node.clone();
                tokio::spawn(async move { reload::reload(&node).await.is_ok() });

                known = new;
                drop(std::mem::replace(&mut watch, watch_files(&known, &changed).await));
                continue;
            }
            Ok(new) => {
                let keys = reload::needs_restart(&known, &new).join(", ");
                return tracing::info!(target: "mesh", "stopping: {keys} has changed, so a client starts the node anew");
            }
            Err(cause) => {
                let cause = cause.to_string();
                if logged.as_ref() != Some(&cause) {
                    tracing::error!(target: "mesh", "not reloaded: {cause}");
                }
                logged = Some(cause);
            }
        }
        let _ = tokio::time::timeout(REREAD, changed.notified()).await;
    }
}

async fn watch_files(config: &Config, changed: &Arc<Notify>) -> Option<Watch> {
    let (files, changed) = (config.files.clone(), changed.clone());
    tokio::task::spawn_blocking(move || watch(files, move || changed.notify_one())).await.ok()
}
