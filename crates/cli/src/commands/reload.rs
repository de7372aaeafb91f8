//! `mesh-tools reload`

use super::{Outcome, verdict};
use crate::mesh::Mesh;
use crate::output::{self, joined, print};
use anyhow::Context;

pub(super) async fn run(mesh: Mesh) -> Outcome {
    let (client, node) = mesh.settings.own_node().await?;
    let report = client.node(&node).reload().await.with_context(|| format!("{node} was not reloaded"))?;
    if mesh.json {
        output::print_json(&report)?;
    } else {
        let lists = [("added", &report.added), ("changed", &report.changed), ("removed", &report.removed)];
        let lists = lists
            .into_iter()
            .chain([("access changed", &report.access), ("takes effect only at a restart", &report.needs_restart)]);
        let lines: Vec<_> = lists
            .filter(|(_, names)| !names.is_empty())
            .map(|(what, names)| format!("{what}: {}", joined(names)))
            .collect();
        print(if lines.is_empty() { "nothing changed".to_owned() } else { lines.join("\n") })?;
        report.warnings.iter().try_for_each(|warning| print(format!("warning: {}", output::plain(warning))))?;
        report.failed.iter().try_for_each(|(name, cause)| print(format!("{name} failed: {}", output::plain(cause))))?;
    }
    verdict(report.failed.is_empty())
}
