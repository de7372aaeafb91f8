//! `mesh-tools restart`

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};
use anyhow::Context;

#[derive(clap::Args)]
pub(crate) struct Args {
    module: String,
    #[command(flatten)]
    mesh: Mesh,
}

/// One node after another, so that a bad version stops at the first.
pub(super) async fn run(Args { module, mesh }: Args) -> Outcome {
    let client = mesh.settings.connect().await?;
    for node in mesh.settings.nodes(&client, Some(&module)).await? {
        client.node(&node).restart(&module).await.with_context(|| format!("{module} was not restarted on {node}"))?;
        match mesh.json {
            true => output::print_json(&serde_json::json!({"module": module, "node": node}))?,
            false => output::print(format!("restarted {module} on {node}"))?,
        }
    }
    verdict(true)
}
