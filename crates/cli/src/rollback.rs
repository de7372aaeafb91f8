//! Rolling a module back on all its nodes: which of them must change, and the change itself.

use crate::output;
use crate::rollout::{describe, stopped_before};
use anyhow::Context;
use mesh_client::Client;
use mesh_protocol::control::{ModuleVersions, ServedVersion};

pub(crate) struct Plan {
    pub(crate) module: String,
    pub(crate) steps: Vec<Step>,
}

/// What a rollback will do on one node.
pub(crate) struct Step {
    pub(crate) node: String,
    pub(crate) versions: ModuleVersions,
    /// It runs the version that the others return to.
    pub(crate) is_there: bool,
}

/// What a rollback has done on one node.
#[derive(serde::Serialize)]
pub(crate) struct Done<'a> {
    module: &'a str,
    node: &'a str,
    changed: bool,
    active: Option<ServedVersion>,
}

impl std::fmt::Display for Done<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let outcome = if self.changed { "rolled back" } else { "left" };
        let version = output::joined(self.active.as_ref().map(describe));
        write!(f, "{outcome} {} on {}: it runs {version}", self.module, output::plain(self.node))
    }
}

impl Plan {
    pub(crate) async fn make(client: &Client, nodes: &[String], module: &str) -> anyhow::Result<Self> {
        let mut fleet = Vec::new();
        for node in nodes {
            let cause = || format!("nothing was rolled back, since {node} cannot tell its versions");
            fleet.push(client.node(node).versions(module).await.with_context(cause)?);
        }

        let is_there = already_there(&fleet);
        anyhow::ensure!(is_there.contains(&false), "the nodes would only trade versions; name one with --node");

        let mut steps = Vec::new();
        for ((node, versions), is_there) in nodes.iter().zip(fleet).zip(is_there) {
            steps.push(Step { node: node.clone(), versions, is_there });
        }
        Ok(Self { module: module.to_owned(), steps })
    }

    /// Each node's active version. It tells whether a plan that was shown earlier still holds.
    pub(crate) fn starting_point(&self) -> String {
        let id = |step: &Step| output::joined(step.versions.active.as_ref().map(|active| &active.id));
        output::joined(self.steps.iter().map(|step| format!("{}:{}", step.node, id(step))))
    }

    /// Goes from node to node, up to the first where it fails. Returns the nodes that have no earlier version.
    pub(crate) async fn run(
        &self,
        client: &Client,
        report: impl Fn(Done<'_>) -> anyhow::Result<()>,
    ) -> anyhow::Result<Vec<&str>> {
        let module = &self.module;
        let mut without_earlier = Vec::new();

        for (index, Step { node, versions, is_there }) in self.steps.iter().enumerate() {
            let active = if *is_there {
                versions.active.clone()
            } else if versions.previous.is_none() {
                without_earlier.push(node.as_str());
                continue;
            } else {
                let rest: Vec<_> = self.steps[index + 1..].iter().map(|step| step.node.clone()).collect();
                let from = versions.active.as_ref().map(|active| active.id.clone());
                let rolled_back = client.node(node).roll_back(module, from).await;
                let rolled_back = rolled_back.with_context(|| format!("{module} was not rolled back on {node}"));
                rolled_back.map_err(|error| stopped_before(error, &rest))?.active
            };
            report(Done { module, node, changed: !is_there, active })?;
        }
        Ok(without_earlier)
    }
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
