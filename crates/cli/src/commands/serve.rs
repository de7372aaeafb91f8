//! `mesh-tools serve`

use super::{Outcome, verdict};
use crate::{door::BesideNode, mesh::Settings, usage};
use std::{path::PathBuf, time::Duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    settings: Settings,
    /// Serve the entries of clients' files that are a URL, too
    #[arg(long)]
    remote: bool,
    /// The folder of a node that `mcp --start` runs
    #[arg(long, hide = true, requires = "stop_after")]
    background: Option<PathBuf>,
    /// How long that node stays after its last client
    #[arg(long, hide = true, requires = "background", value_parser = mesh_config::parse_duration)]
    stop_after: Option<Duration>,
    /// Serve COMMAND as the module of this name
    #[arg(long, requires = "command")]
    name: Option<String>,
    /// A bundle and its arguments, or a URL
    #[arg(last = true, requires = "name")]
    command: Vec<String>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let mut source = args.settings.source();
    source.inline = args.name.map(|name| (name, args.command));
    let mut config = source.load_with(args.remote).map_err(usage)?;
    config.background_dir = args.background;
    config.stop_after = args.stop_after;
    if source.file.is_none() && config.modules.is_empty() {
        return Err(usage("nothing to serve: give --config FILE, or --name NAME -- COMMAND"));
    }
    mesh_runtime::check_bus(&config.bus)?;
    let _flushed_at_exit = mesh_telemetry::start(&config);

    let gateway = match config.gateway {
        Some(_) => Some(Box::pin(BesideNode::start(&config, args.settings.caller.as_deref())).await?),
        None => None,
    };
    let gate = std::sync::Arc::new(mesh_verify::ScenarioGate::default());
    let node = Box::pin(mesh_runtime::serve(source, config, gate.clone()));
    let served = match gateway {
        Some(gateway) => gateway.accompany(node).await,
        None => node.await,
    };

    gate.finished().await;
    served?;
    verdict(true)
}
