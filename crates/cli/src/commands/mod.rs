//! The commands.

mod audit;
mod bench;
mod call;
mod calls;
mod can;
mod check;
mod config;
mod console;
mod events;
mod health;
mod inspect;
mod login;
mod logs;
mod ls;
mod manual;
mod mcp;
mod new;
mod prompt;
mod read;
mod reload;
mod restart;
mod rollback;
mod seats;
mod serve;
mod status;
mod stop;
mod supervise;
mod token;
mod top;
mod verify;
mod versions;

use crate::background::starter;
use crate::mesh::{Mesh, Settings};
use std::{path::PathBuf, process::ExitCode};

type Outcome = anyhow::Result<ExitCode>;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a node
    Serve(serve::Args),
    /// Stop a node that runs on this machine
    Stop(Settings),
    /// Call a tool, or a seat's verb
    Call(call::Args),
    /// Print a module's resource
    Read(read::Args),
    /// Print a module's prompt
    Prompt(prompt::Args),
    /// Show the mesh's modules, or one module's tools, resources and prompts
    Ls(ls::Args),
    /// Offer the whole mesh as one MCP server, on stdio or HTTP
    Mcp(mcp::Args),
    /// Add, list or remove the tokens that the gateway lets callers in by
    #[command(subcommand)]
    Token(token::Command),
    /// Log in to a module that is a URL, and keep its tokens for the node
    Login(login::Args),
    /// Show events as they come, or from the stream
    Events(events::Args),
    /// Show who holds each seat, and who stands by
    Seats(Mesh),
    /// Show how each module is doing
    Status(Mesh),
    /// Watch the mesh's nodes and modules live
    Top(top::Args),
    /// Serve a web page that shows the mesh, and lets you try its tools
    Console(console::Args),
    /// Show calls: the unanswered, the recent, the failed or the slow
    Calls(calls::Args),
    /// Show a module's recent log, or that of the node which `mcp --start` runs
    Logs(logs::Args),
    /// Show the audit log: who called what, and how it ended
    Audit(audit::Args),
    /// Replace a module's children, losing no call
    Restart(restart::Args),
    /// Have a node, or one after another, apply its configuration anew
    Reload(reload::Args),
    /// Return a module to its previous version, on one node after another
    Rollback(rollback::Args),
    /// Show a module's active, previous and rejected versions on each node
    Versions(versions::Args),
    /// Exit 0 if the node can be sent calls, else 1
    Health(Mesh),
    /// Load a tool, and show its throughput and latency
    Bench(bench::Args),
    /// Validate a configuration, launching nothing
    Check(check::Args),
    /// Explain whether a caller may call a tool, with no bus
    Can(can::Args),
    /// Print the configuration's JSON Schema, or the NATS permissions that it needs
    #[command(subcommand)]
    Config(config::Command),
    /// Start a bundle from a working example
    New(new::Args),
    /// Launch a bundle, or reach a URL, with no bus, and show what it offers and its mistakes
    Inspect(inspect::Args),
    /// Test a bundle against scenarios, with no bus
    Verify(verify::Args),
    /// Relay one client's stdio to a server, and swap the server when it is rebuilt
    Supervise(supervise::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: PathBuf },
    /// Start the node of `mcp --start`
    #[command(hide = true)]
    StartNode(starter::Args),
}

impl Command {
    pub(crate) async fn run(self) -> Outcome {
        match self {
            Self::Serve(args) => serve::run(args).await,
            Self::Stop(settings) => stop::run(settings).await,
            Self::Call(args) => call::run(args).await,
            Self::Read(args) => read::run(args).await,
            Self::Prompt(args) => prompt::run(args).await,
            Self::Ls(args) => ls::run(args).await,
            Self::Mcp(args) => mcp::run(args).await,
            Self::Token(command) => token::run(command),
            Self::Login(args) => login::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Seats(mesh) => seats::run(mesh).await,
            Self::Status(mesh) => status::run(mesh).await,
            Self::Top(args) => top::run(args).await,
            Self::Console(args) => console::run(args).await,
            Self::Calls(args) => calls::run(args).await,
            Self::Logs(args) => logs::run(args).await,
            Self::Audit(args) => audit::run(args).await,
            Self::Restart(args) => restart::run(args).await,
            Self::Reload(args) => reload::run(args).await,
            Self::Rollback(args) => rollback::run(args).await,
            Self::Versions(args) => versions::run(args).await,
            Self::Health(mesh) => health::run(mesh).await,
            Self::Bench(args) => bench::run(args).await,
            Self::Check(args) => check::run(&args),
            Self::Can(args) => can::run(args).await,
            Self::Config(command) => config::run(command),
            Self::New(args) => new::run(&args),
            Self::Inspect(args) => inspect::run(args).await,
            Self::Verify(args) => verify::run(args).await,
            Self::Supervise(args) => supervise::run(args).await,
            Self::Completions { shell } => manual::completions(shell),
            Self::Man { folder } => manual::pages(&folder),
            Self::StartNode(args) => starter::run(&args),
        }
    }
}

/// Exit code 0 or 1.
fn verdict(good: bool) -> Outcome {
    Ok(if good { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
