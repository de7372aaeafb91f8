//! `mesh-tools calls`

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};
use mesh_client::operate::OpenCall;

#[derive(clap::Args)]
pub(crate) struct Args {
    module: String,
    #[command(flatten)]
    mesh: Mesh,
}

#[derive(serde::Serialize)]
struct Row {
    node: String,
    #[serde(flatten)]
    call: OpenCall,
}

pub(super) async fn run(Args { module, mesh }: Args) -> Outcome {
    let client = mesh.settings.connect().await?;
    let mut rows = Vec::new();
    for node in mesh.settings.nodes(&client, Some(&module)).await? {
        rows.extend(client.node(&node).calls(&module).await?.into_iter().map(|call| Row { node: node.clone(), call }));
    }
    let cells = |Row { node, call }: &Row| {
        let place = if call.queued { "queued" } else { "at the bundle" };
        vec![call.tool.clone(), node.clone(), output::age(call.age_ms), place.to_owned(), call.caller.clone()]
    };
    match mesh.json {
        true => output::print_json(&rows)?,
        false => output::print(output::table("TOOL,NODE,AGE,WHERE,CALLER", rows.iter().map(cells)))?,
    }
    verdict(true)
}
