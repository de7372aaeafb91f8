//! `mesh-tools supervise`

use super::Outcome;
use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file or folder whose change is a new version; may be repeated [default: the program]
    #[arg(long, value_name = "PATH")]
    watch: Vec<PathBuf>,
    /// Variables for the server, read at each start
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// How long a new server may take to answer the replayed handshake [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = mesh_config::parse_duration)]
    handshake_timeout: Option<Duration>,
    /// How long a replaced server may take to answer what it was asked [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = mesh_config::parse_duration)]
    drain_timeout: Option<Duration>,
    /// The server and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub(super) async fn run(mut args: Args) -> Outcome {
    let mut options = mesh_relay::Options::new(args.command.remove(0), args.command);
    (options.watch, options.env_file) = (args.watch, args.env_file);
    options.handshake_timeout = args.handshake_timeout.unwrap_or(options.handshake_timeout);
    options.drain_timeout = args.drain_timeout.unwrap_or(options.drain_timeout);
    Ok(ExitCode::from(mesh_relay::run(options).await.map_err(crate::usage)? as u8))
}
