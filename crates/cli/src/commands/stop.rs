//! `mesh-tools stop`

use super::{Outcome, verdict};
use crate::loaded::Loaded;
use crate::mesh::{self, Settings};
use crate::{output, usage};
use mesh_runtime::LocalNode;

pub(super) async fn run(settings: Settings) -> Outcome {
    let source = settings.source();
    if source.bus_url.is_some() {
        return Err(usage("stop takes no --bus: it stops only a node on this machine"));
    }
    let loaded = Loaded::leniently(&source)?;

    let mut nodes = LocalNode::all(&loaded.config.state_dir);
    nodes.retain(|node| source.file.as_ref().is_none_or(|file| node.serves(file)));
    nodes.retain(|node| settings.node.as_ref().is_none_or(|name| node.name() == name));

    if nodes.is_empty() {
        // A file that cannot be read may name another state folder.
        loaded.ensure_valid()?;
        let name = settings.node.map(|name| format!(" as {name}")).unwrap_or_default();
        let file = source.file.map(|file| format!(" for {}", file.display())).unwrap_or_default();
        output::print(format!("no node runs{name}{file} in {}", loaded.config.state_dir.display()))?;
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

        let patience = node.time_to_stop();
        if tokio::time::timeout(patience, node.process.ended()).await.is_err() {
            tracing::warn!(target: "mesh", "the node has not stopped in {patience:?}, so it is killed");
            node.kill()?;
            node.process.ended().await;
        }
        output::print(format!("stopped {}", mesh::describe(&node)))?;
    }
    verdict(true)
}
