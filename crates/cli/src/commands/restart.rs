//! `mesh-tools restart`

use super::{Outcome, verdict};
use crate::rollout::change_each;
use crate::{mesh::Mesh, output};
use anyhow::Context;
use mesh_client::Client;

#[derive(clap::Args)]
pub(crate) struct Args {
    module: String,
    /// Run the version on disk even if `rollback` has turned it down
    #[arg(long)]
    retry: bool,
    /// Go on to the next node without waiting for a new version's probation
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    mesh: Mesh,
}

/// One node after another, so that a bad version stops at the first.
pub(super) async fn run(args: Args) -> Outcome {
    let client = args.mesh.settings.connect().await?;
    let nodes = args.mesh.settings.nodes(&client, Some(&args.module)).await?;

    let change = async |node: &str| restart(&client, node, &args).await.map(|()| vec![args.module.clone()]);
    change_each(&client, &nodes, !args.no_wait, change).await?;
    verdict(true)
}

async fn restart(client: &Client, name: &str, Args { module, retry, mesh, .. }: &Args) -> anyhow::Result<()> {
    let node = client.node(name);
    let restarted = if *retry { node.retry_version(module).await } else { node.restart(module).await };
    restarted.with_context(|| format!("{module} was not restarted on {name}"))?;
    if mesh.json {
        return output::print_json(&serde_json::json!({"module": module, "node": name}));
    }

    // A node that is too old to keep versions has none that are held back.
    let rejected = node.versions(module).await.unwrap_or_default().rejected;
    let is_held_back = rejected.iter().any(|rejected| rejected.held && rejected.reason == "operator");
    let remark = if is_held_back { ", still rolled back; --retry runs the version on disk" } else { "" };
    Ok(output::print(format!("restarted {module} on {name}{remark}"))?)
}
