//! `mesh-tools reload`

use super::{Outcome, verdict};
use crate::mesh::{Mesh, catalogues};
use crate::output::{self, joined, print};
use crate::rollout::{await_probation, status_before, stopped_before};
use anyhow::{Context, anyhow};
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
    let (client, own) = settings.own_node().await?;

    // A command that names no node, on a machine that runs none, can only mean all.
    if args.all || settings.names_no_node() {
        let nodes: Vec<_> = catalogues(&client).await?.into_iter().map(|catalogue| catalogue.node).collect();
        if args.all || !nodes.contains(&own) {
            return reload_each(&client, &nodes, &args).await;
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

async fn reload_each(client: &Client, nodes: &[String], args: &Args) -> Outcome {
    for (index, node) in nodes.iter().enumerate() {
        let rest = &nodes[index + 1..];
        let stop = |error| stopped_before(error, rest);
        let waits = !rest.is_empty() && !args.no_wait;

        let before = if waits { Some(status_before(client, node).await.map_err(stop)?) } else { None };
        let report = reload(client, node).await.map_err(stop)?;
        if args.mesh.json {
            let mut row = serde_json::to_value(&report)?;
            row["node"] = node.as_str().into();
            output::print_json(&row)?;
        } else {
            lines(&report).iter().try_for_each(|line| print(format!("{}: {line}", output::plain(node))))?;
        }
        if !report.failed.is_empty() {
            return Err(stop(anyhow!("{} failed on {node}", joined(report.failed.keys()))));
        }

        if let Some(before) = &before {
            for module in report.changed.iter().chain(&report.added) {
                await_probation(client, before, module).await.map_err(stop)?;
            }
        }
    }
    verdict(true)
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
