//! `mesh-tools versions`

use super::{Outcome, verdict};
use crate::mesh::Mesh;
use crate::output::{self};
use mesh_protocol::control::ModuleVersions;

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
        let rows = fleet.iter().flat_map(|each| crate::versions::rows(&each.node, &each.versions));
        output::print(output::table("NODE,STANDING,ID,VERSION,TIME,NOTE", rows))?;
    }
    verdict(fleet.len() == nodes.len())
}
