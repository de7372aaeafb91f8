//! The `mesh-tools` command: one file per command, and no logic of its own.

mod arguments;
mod background;
mod begun_task;
mod calls;
mod commands;
mod console;
mod door;
mod elicitation;
mod exchange;
mod form;
mod letters;
mod library;
mod loaded;
mod logging;
mod mesh;
mod output;
mod rollback;
mod rollout;
mod seats;
mod task;
mod terminal;
mod versions;
mod warnings;

use clap::Parser;
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Serve any MCP server as a service on a NATS bus.
#[derive(Parser)]
#[command(name = "mesh-tools", version)]
struct Cli {
    #[command(flatten)]
    logging: logging::Args,
    #[command(subcommand)]
    command: commands::Command,
}

/// A mistake in the command line or the configuration: exit code 2.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

fn usage(cause: impl std::fmt::Display) -> anyhow::Error {
    Usage(cause.to_string()).into()
}

fn exit_code(error: &anyhow::Error) -> ExitCode {
    let misused = error.is::<Usage>() || matches!(error.downcast_ref(), Some(mesh_client::Error::Invalid(_)));
    ExitCode::from(if misused { 2 } else { 1 })
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let _flushed_at_exit = logging::start(&cli.logging);
    // One thread: a second costs a third more CPU per call, and the order of a connection's events relies on it.
    let outcome =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let outcome = runtime.block_on(cli.command.run());
            runtime.block_on(mesh_remote::oauth::finish_renewals());
            // A read of stdin may never return.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        tracing::error!(target: "mesh", "{error:#}");
        exit_code(&error)
    })
}
