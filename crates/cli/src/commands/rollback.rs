//! `mesh-tools rollback`

use super::{Outcome, verdict};
use crate::rollout::{describe, stopped_before};
use crate::{mesh::Mesh, output};
use anyhow::Context;
use mesh_protocol::control::ModuleVersions;

#[derive(clap::Args)]
pub(crate) struct Args {
    module: String,
    #[command(flatten)]
    mesh: Mesh,
}

pub(super) async fn run(Args { module, mesh }: Args) -> Outcome {
    let client = mesh.settings.connect().await?;
    let nodes = mesh.settings.nodes(&client, Some(&module)).await?;
    let mut fleet = Vec::new();
    for node in &nodes {
        let versions = client.node(node).versions(&module).await;
        fleet
            .push(versions.with_context(|| format!("nothing was rolled back, since {node} cannot tell its versions"))?);
    }

    let is_there = already_there(&fleet);
    anyhow::ensure!(is_there.contains(&false), "the nodes would only trade versions; name one with --node");

    let mut is_complete = true;
    for (index, (node, before)) in nodes.iter().zip(&fleet).enumerate() {
        let (outcome, now) = if is_there[index] {
            ("left", before.clone())
        } else if before.previous.is_none() {
            tracing::error!(target: "mesh", "{module} has had no earlier version on {node}");
            is_complete = false;
            continue;
        } else {
            let from = before.active.as_ref().map(|active| active.id.clone());
            let rolled_back = client.node(node).roll_back(&module, from).await;
            let rolled_back = rolled_back.with_context(|| format!("{module} was not rolled back on {node}"));
            ("rolled back", rolled_back.map_err(|error| stopped_before(error, &nodes[index + 1..]))?)
        };

        if mesh.json {
            let row =
                serde_json::json!({"module": module, "node": node, "changed": !is_there[index], "active": now.active});
            output::print_json(&row)?;
        } else {
            let version = output::joined(now.active.as_ref().map(describe));
            output::print(format!("{outcome} {module} on {}: it runs {version}", output::plain(node)))?;
        }
    }
    verdict(is_complete)
}

/// For each node: whether it must be left alone, because it has been rolled back before the others, or never got
/// their version.
fn already_there(fleet: &[ModuleVersions]) -> Vec<bool> {
    let active = |node: &ModuleVersions| node.active.as_ref().map(|version| version.id.clone());
    let is_rolled_back = |node: &ModuleVersions| node.rejected.iter().any(|rejected| rejected.held);

    let is_there = |node: &ModuleVersions| {
        if fleet.iter().any(|other| returns_to(other, node)) {
            return true;
        }

        let others: Vec<_> = fleet.iter().filter(|other| !is_rolled_back(other)).collect();
        is_rolled_back(node) && !others.is_empty() && others.iter().all(|other| active(other) != active(node))
    };
    fleet.iter().map(is_there).collect()
}

/// Whether the previous version of one node is the active one of the `other`. Nodes whose paths differ give one version
/// different ids, so labels count too, if they tell that node's two versions apart.
fn returns_to(node: &ModuleVersions, other: &ModuleVersions) -> bool {
    let (Some(active), Some(previous), Some(others)) = (&node.active, &node.previous, &other.active) else {
        return false;
    };
    previous.id == others.id || (previous.version != active.version && previous.version == others.version)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn node(active: &str, previous: &str, is_rolled_back: bool) -> ModuleVersions {
        let versions =
            json!({"active": {"id": active}, "previous": {"id": previous}, "rejected": [{"held": is_rolled_back}]});
        serde_json::from_value(versions).unwrap()
    }

    fn labelled(name: &str, active: &str, previous: &str) -> ModuleVersions {
        let version = |label| json!({"id": format!("{name}{label}"), "version": label});
        serde_json::from_value(json!({"active": version(active), "previous": version(previous)})).unwrap()
    }

    #[test]
    fn a_node_that_is_where_the_others_are_going_is_left_alone() {
        let cases = [
            ("alike", [node("3", "2", false), node("3", "2", false)], [false, false]),
            ("a second rollback", [node("2", "1", true), node("2", "1", true)], [false, false]),
            ("a rollout that stopped", [node("3", "2", false), node("2", "1", false)], [false, true]),
            ("a rollback that stopped", [node("2", "1", true), node("3", "2", false)], [true, false]),
            ("the same, with other ids", [node("a2", "a1", true), node("b3", "b2", false)], [true, false]),
            ("a rollout with other ids", [labelled("a", "3", "2"), labelled("b", "2", "1")], [false, true]),
            ("alike, with other ids", [labelled("a", "3", "2"), labelled("b", "3", "2")], [false, false]),
            ("one has tried a later version", [node("2", "1", true), node("2", "1", false)], [false, false]),
        ];
        for (case, fleet, expected) in cases {
            assert_eq!(already_there(&fleet), expected, "{case}");
        }
    }
}
