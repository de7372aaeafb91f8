//! `mesh-tools health`

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};
use mesh_client::State;

/// Whatever goes wrong is exit code 1, the only failure that a container's health check may report.
pub(super) async fn run(mesh: Mesh) -> Outcome {
    let asked = async {
        let (client, node) = mesh.settings.own_node_strictly().await?;
        anyhow::Ok(client.node(&node).status().await?)
    };
    let (cause, failed) = match asked.await {
        Ok(node) => (
            node.unready,
            node.modules.into_iter().filter(|module| module.state == State::Failed).map(|module| module.name).collect(),
        ),
        Err(error) => (Some(error.to_string()), Vec::new()),
    };
    match (mesh.json, &cause) {
        (true, _) => {
            output::print_json(&serde_json::json!({"healthy": cause.is_none(), "cause": cause, "failed": failed}))?
        }
        (false, Some(cause)) => output::print(format!("unhealthy: {}", output::plain(cause)))?,
        (false, None) if failed.is_empty() => output::print("healthy")?,
        (false, None) => output::print(format!("healthy, but these modules have failed: {}", output::joined(&failed)))?,
    }
    verdict(cause.is_none())
}
