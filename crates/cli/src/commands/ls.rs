//! `mesh-tools ls`

use super::{Outcome, verdict};
use crate::library::{self, Described, Library};
use crate::mesh::{Mesh, catalogues};
use crate::output::{self, joined, seat_standing};
use mesh_client::{Client, ModuleEntry};

/// More tools than this in one row are only counted.
const NAMED_TOOLS: usize = 5;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show this module's instructions, tools, resources and prompts
    module: Option<String>,
    #[command(flatten)]
    mesh: Mesh,
}

pub(super) async fn run(Args { module, mesh }: Args) -> Outcome {
    let client = mesh.settings.connect().await?;
    let wanted = |node: &String| mesh.settings.node.as_ref().is_none_or(|wanted| wanted == node);
    if let Some(module) = module {
        let entries: Vec<_> = client.module(&module).await?.into_iter().filter(|entry| wanted(&entry.node)).collect();
        anyhow::ensure!(!entries.is_empty(), "that node does not serve {module}");
        // Where there is no choice of node, the module's own subjects do, which more callers may use.
        let is_alone = entries.len() == 1 && mesh.settings.node.is_none();
        show_module(&client, &entries, is_alone, mesh.json).await?;
        return verdict(true);
    }
    let nodes: Vec<_> = catalogues(&client).await?.into_iter().filter(|catalogue| wanted(&catalogue.node)).collect();
    anyhow::ensure!(!nodes.is_empty(), "no node of that name is on the bus");
    let rows = nodes.iter().flat_map(|catalogue| catalogue.modules.iter().map(|module| row(&catalogue.node, module)));
    match mesh.json {
        true => output::print_json(&nodes)?,
        false => output::print(output::table("MODULE,NODE,STATE,TOOLS,SEATS,LAST CAUSE", rows))?,
    }
    verdict(true)
}

async fn show_module(client: &Client, entries: &[ModuleEntry], is_alone: bool, json: bool) -> anyhow::Result<()> {
    let mut described = Vec::new();
    for entry in entries {
        // What is known is shown before the bundle is asked, which may take long.
        if !json {
            output::print(output::describe(entry))?;
        }

        let node = (!is_alone).then_some(entry.node.as_str());
        let library =
            Library::gather(entry, async |method| library::list(client, &entry.name, method, node).await).await;
        if !json {
            library.print()?;
        }
        described.push(Described { entry, library });
    }

    if json {
        output::print_json(&described)?;
    }
    Ok(())
}

fn row(node: &str, module: &ModuleEntry) -> Vec<String> {
    let tools: Vec<_> = module.tools().map(|(name, _)| name).collect();
    let more = (tools.len() > NAMED_TOOLS).then(|| format!("{} more", tools.len() - NAMED_TOOLS));
    let seats = module.registrations.iter().filter(|group| group.seat);
    vec![
        module.name.clone(),
        node.to_owned(),
        module.state.to_string(),
        joined(tools.into_iter().take(NAMED_TOOLS).chain(more)),
        joined(seats.map(|seat| format!("{} ({})", seat.module, seat_standing(seat)))),
        output::dated(&module.error, &module.error_time),
    ]
}
