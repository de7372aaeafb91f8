//! `mesh-tools console`

use super::{Outcome, verdict};
use crate::console::{self, Console, Guard};
use crate::{mesh::Settings, output};
use anyhow::Context;
use std::net::SocketAddr;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The address to serve the pages on; port 0 is any free one
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Offer no call, restart, rollback or retry
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    settings: Settings,
}

pub(super) async fn run(Args { listen, read_only, settings }: Args) -> Outcome {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() {
        tracing::warn!(target: "mesh", "{address} is not loopback, and the console has no TLS; prefer an SSH tunnel");
    }

    let console = Console::connect(settings, read_only).await?;
    let guard = Guard::new(address)?;
    tracing::info!(target: "mesh", "open this address in a browser; it lets one browser in, once");
    output::print(guard.entry_url())?;

    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    console::serve(console, guard, listener, stop).await;
    verdict(true)
}
