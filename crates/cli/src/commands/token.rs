//! `mesh-tools token`

use super::{Outcome, verdict};
use crate::{output, usage};
use mesh_config::Source;
use mesh_gateway::TokenFile;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a caller's token, and print it this once
    Add(Named),
    /// Show who has a token
    Ls {
        #[command(flatten)]
        place: Place,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a caller's token, which ends its sessions and streams
    Rm(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The caller
    name: String,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args)]
pub(crate) struct Place {
    /// The configuration, whose [gateway] names the file in `tokens`
    #[arg(long, short, value_name = "FILE", env = "MESH_TOOLS_CONFIG")]
    config: Option<PathBuf>,
}

impl Place {
    fn file(self) -> anyhow::Result<TokenFile> {
        let config = Source { file: self.config, ..Source::default() }.load().map_err(usage)?;
        TokenFile::of(&config).ok_or_else(|| {
            usage("no file of tokens is named: give --config FILE, with `tokens = \"tokens.toml\"` under [gateway]")
        })
    }
}

pub(super) fn run(command: Command) -> Outcome {
    match command {
        Command::Add(Named { name, place }) => add(&place.file()?, &name)?,
        Command::Ls { place, json } => list(&place.file()?, json)?,
        Command::Rm(Named { name, place }) => place.file()?.remove(&name)?,
    }
    verdict(true)
}

fn add(file: &TokenFile, name: &str) -> anyhow::Result<()> {
    file.check_name(name).map_err(usage)?;
    let token = file.add(name)?;

    if let Err(error) = output::print(token) {
        file.remove(name)?;
        anyhow::bail!("the token cannot be printed, so none was added: {error}");
    }
    Ok(())
}

fn list(file: &TokenFile, json: bool) -> anyhow::Result<()> {
    let entries = file.list()?;
    for problem in entries.iter().filter_map(|entry| file.check_name(&entry.name).err()) {
        tracing::warn!(target: "mesh", "a token lets nobody in: {problem}");
    }

    if json {
        let entries = entries.iter().map(|entry| json!({"name": entry.name, "created": entry.created}));
        return output::print_json(&entries.collect::<Vec<_>>());
    }
    let rows = entries.into_iter().map(|entry| vec![entry.name, entry.created.unwrap_or_default()]);
    Ok(output::print(output::table("NAME,CREATED", rows))?)
}
