//! `mesh-tools reload`

use super::{Outcome, verdict};
use crate::mesh::{Mesh, catalogues};
use crate::output::{self, joined, print};
use crate::rollout::change_each;
use anyhow::{Context, ensure};
use mesh_client::Client;
use mesh_client::operate::Reloaded;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Every node on the bus, one after another, up to the first that fails
    #[arg(long, conflicts_with = "node")]
    all: bool,
    /// Go on to the next node without waiting for a new version's probation
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    mesh: Mesh,
}

pub(super) async fn run(args: Args) -> Outcome {
    let settings = &args.mesh.settings;
    let config = settings.load()?;
    let client = mesh_runtime::connect_as(&config, settings.caller.as_deref()).await?;

    // A command that names no node means the only one, or this machine's, or else all.
    let mut own = config.node;
    if args.all || settings.names_no_node() {
        let mut nodes: Vec<_> = catalogues(&client).await?.into_iter().map(|catalogue| catalogue.node).collect();
        if !args.all && nodes.len() == 1 {
            own = nodes.remove(0);
        } else if args.all || !nodes.contains(&own) {
            let change = async |node: &str| reload_one_of_many(&client, node, args.mesh.json).await;
            change_each(&client, &nodes, !args.no_wait, change).await?;
            return verdict(true);
        }
    }

    let report = reload(&client, &own).await?;
    if args.mesh.json {
        output::print_json(&report)?;
    } else {
        lines(&report).iter().try_for_each(print)?;
    }
    verdict(report.failed.is_empty())
}

async fn reload(client: &Client, node: &str) -> anyhow::Result<Reloaded> {
    client.node(node).reload().await.with_context(|| format!("{node} was not reloaded"))
}

/// Returns the modules that it has swapped or started.
async fn reload_one_of_many(client: &Client, node: &str, json: bool) -> anyhow::Result<Vec<String>> {
    let report = reload(client, node).await?;
    if json {
        let mut row = serde_json::to_value(&report)?;
        row["node"] = node.into();
        output::print_json(&row)?;
    } else {
        lines(&report).iter().try_for_each(|line| print(format!("{}: {line}", output::plain(node))))?;
    }

    ensure!(report.failed.is_empty(), "{} failed on {node}", joined(report.failed.keys()));
    Ok([report.changed, report.added].concat())
}

fn lines(report: &Reloaded) -> Vec<String> {
    let lists = [
        ("added", &report.added),
        ("changed", &report.changed),
        ("removed", &report.removed),
        ("access changed", &report.access),
        ("takes effect only at a restart", &report.needs_restart),
    ];
    let changes = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let mut lines: Vec<_> = changes.map(|(what, names)| format!("{what}: {}", joined(names))).collect();
    if lines.is_empty() {
        lines.push("nothing changed".to_owned());
    }

    lines.extend(report.warnings.iter().map(|warning| format!("warning: {}", output::plain(warning))));
    lines.extend(report.failed.iter().map(|(name, cause)| format!("{name} failed: {}", output::plain(cause))));
    lines
}
