//! `mesh-tools stop`

use super::{Outcome, verdict};
use crate::mesh::{self, Settings};
use crate::{background, output};
use mesh_runtime::LocalNode;
use std::time::Duration;

/// What a node may take beyond its `shutdown_timeout`, to stop its children and its bus.
const LAST_STEPS: Duration = Duration::from_secs(15);

pub(super) async fn run(settings: Settings) -> Outcome {
    let source = settings.source();
    let (config, _) = background::load_leniently(&source)?;

    let mut nodes = LocalNode::all(&config.state_dir);
    nodes.retain(|node| source.file.as_ref().is_none_or(|file| node.serves(file)));
    nodes.retain(|node| settings.node.as_ref().is_none_or(|name| node.name() == name));

    if nodes.is_empty() {
        let which = source.file.map(|file| format!(" for {}", file.display())).unwrap_or_default();
        output::print(format!("no node runs{which} in {}", config.state_dir.display()))?;
    } else if nodes.len() > 1 && source.file.is_none() {
        return Err(mesh::ambiguous(&nodes));
    }

    for node in nodes {
        // It may have ended by itself just now.
        if let Err(error) = node.process.terminate()
            && node.process.is_running()
        {
            anyhow::bail!("cannot stop {}: {error}", mesh::describe(&node));
        }

        let patience = config.shutdown_timeout + LAST_STEPS;
        if tokio::time::timeout(patience, node.process.ended()).await.is_err() {
            tracing::warn!(target: "mesh", "the node has not stopped in {patience:?}, so it is killed");
            node.kill()?;
            node.process.ended().await;
        }
        output::print(format!("stopped {}", mesh::describe(&node)))?;
    }
    verdict(true)
}
