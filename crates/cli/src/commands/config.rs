//! `mesh-tools config`

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a JSON Schema of the configuration, for editors
    Schema,
    /// Print the least NATS permissions for this node, its callers, its operators and a gateway
    Permissions(Permissions),
}

#[derive(clap::Args)]
pub(crate) struct Permissions {
    /// Print instead a role that can speak only as this name; may be repeated
    #[arg(long = "caller", value_name = "NAME", value_parser = named_caller)]
    callers: Vec<String>,
    #[command(flatten)]
    mesh: Mesh,
}

fn named_caller(text: &str) -> Result<String, String> {
    if text == mesh_client::ANONYMOUS {
        return Err("the role for callers without a name is MESH_CALLER, which is printed without this flag".to_owned());
    }
    crate::mesh::caller_name(text)
}

pub(super) fn run(command: Command) -> Outcome {
    match command {
        Command::Schema => output::print(format!("{:#}", mesh_config::schema()))?,
        Command::Permissions(args) => print_permissions(&args)?,
    }
    verdict(true)
}

fn print_permissions(Permissions { callers, mesh }: &Permissions) -> anyhow::Result<()> {
    let config = mesh.settings.source().load().map_err(crate::usage)?;
    if !mesh.json {
        return Ok(output::print(mesh_runtime::server_configuration(&config, callers))?);
    }

    if callers.is_empty() {
        output::print_json(&mesh_runtime::permissions(&config))
    } else {
        output::print_json(&mesh_runtime::caller_permissions(&config, callers))
    }
}
