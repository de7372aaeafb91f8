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
    let (cause, modules) = match asked.await {
        Ok(node) => (node.unready, node.modules),
        Err(error) => (Some(error.to_string()), Vec::new()),
    };
    let names =
        |state| Vec::from_iter(modules.iter().filter(|module| module.state == state).map(|module| &module.name));
    let (failed, unhealthy) = (names(State::Failed), names(State::Unhealthy));

    if mesh.json {
        let mut report = serde_json::json!({"healthy": cause.is_none(), "cause": cause, "failed": failed});
        if !unhealthy.is_empty() {
            report["unhealthy"] = serde_json::json!(unhealthy);
        }
        output::print_json(&report)?;
    } else if let Some(cause) = &cause {
        output::print(format!("unhealthy: {}", output::plain(cause)))?;
    } else {
        let mut line = "healthy".to_owned();
        for (what, names) in [("have failed", failed), ("are unhealthy", unhealthy)] {
            if !names.is_empty() {
                line += &format!(", but these modules {what}: {}", output::joined(names));
            }
        }
        output::print(line)?;
    }
    verdict(cause.is_none())
}
