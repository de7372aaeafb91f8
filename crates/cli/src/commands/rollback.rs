//! `mesh-tools rollback`

use super::{Outcome, verdict};
use crate::rollback::{Done, Plan};
use crate::{mesh::Mesh, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    module: String,
    #[command(flatten)]
    mesh: Mesh,
}

pub(super) async fn run(Args { module, mesh }: Args) -> Outcome {
    let client = mesh.settings.connect().await?;
    let nodes = mesh.settings.nodes(&client, Some(&module)).await?;
    let plan = Plan::make(&client, &nodes, &module).await?;

    let report = |done: Done<'_>| if mesh.json { output::print_json(&done) } else { Ok(output::print(done)?) };
    let without_earlier = plan.run(&client, report).await?;
    for node in &without_earlier {
        tracing::error!(target: "mesh", "{module} has had no earlier version on {node}");
    }
    verdict(without_earlier.is_empty())
}
