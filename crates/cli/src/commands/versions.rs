//! `mesh-tools versions`

use super::{Outcome, verdict};
use crate::mesh::Mesh;
use crate::output::{self, joined, to_the_second};
use mesh_protocol::control::{ModuleVersions, RejectedVersion, ServedVersion};

#[derive(clap::Args)]
pub(crate) struct Args {
    module: String,
    #[command(flatten)]
    mesh: Mesh,
}

#[derive(serde::Serialize)]
struct OnNode {
    node: String,
    #[serde(flatten)]
    versions: ModuleVersions,
}

pub(super) async fn run(Args { module, mesh }: Args) -> Outcome {
    let client = mesh.settings.connect().await?;
    let nodes = mesh.settings.nodes(&client, Some(&module)).await?;

    let mut fleet = Vec::new();
    for node in &nodes {
        match client.node(node).versions(&module).await {
            Ok(versions) => fleet.push(OnNode { node: node.clone(), versions }),
            Err(error) => tracing::error!(target: "mesh", "{node} cannot tell its versions: {error}"),
        }
    }

    if mesh.json {
        output::print_json(&fleet)?;
    } else if !fleet.is_empty() {
        output::print(output::table("NODE,STANDING,ID,VERSION,TIME,NOTE", fleet.iter().flat_map(rows)))?;
    }
    verdict(fleet.len() == nodes.len())
}

fn rows(OnNode { node, versions }: &OnNode) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    let mut add = |standing: &str, id: &str, label: &Option<String>, time: &str, note: String| {
        rows.push(vec![node.clone(), standing.to_owned(), id.to_owned(), joined(label), to_the_second(time), note]);
    };

    match &versions.active {
        Some(active) => {
            add("active", &active.id, &active.version, &active.since, note(active, &versions.probation_ends))
        }
        None => add("active", "", &None, "", "none has served yet".to_owned()),
    }
    if let Some(previous) = &versions.previous {
        add("previous", &previous.id, &previous.version, &previous.since, note(previous, &None));
    }
    for rejected in &versions.rejected {
        add("rejected", &rejected.id, &rejected.version, &rejected.time, cause(rejected));
    }
    rows
}

fn note(version: &ServedVersion, probation_ends: &Option<String>) -> String {
    match (&version.problem, probation_ends) {
        (Some(problem), _) => format!("cannot be launched again: {problem}"),
        (None, Some(end)) => format!("on probation until {}", to_the_second(end)),
        (None, None) if version.proven => String::new(),
        (None, None) => "has not passed its probation".to_owned(),
    }
}

fn cause(rejected: &RejectedVersion) -> String {
    let what = if rejected.reason == "start" { "did not start" } else { "rolled back" };
    format!("{what}: {}", rejected.cause)
}
