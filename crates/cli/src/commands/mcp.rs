//! `mesh-tools mcp`

use super::{Outcome, verdict};
use crate::background::SharedNode;
use crate::door::{self, Membership};
use crate::{mesh::Settings, usage};
use mesh_config::{Config, parse_duration};
use mesh_gateway::{Endpoint, Gateway, Selection};
use mesh_telemetry::Tracing;
use std::io::IsTerminal;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Start a node for --config in the background, unless one runs. All clients of that file share it
    #[arg(long)]
    start: bool,
    /// How long a node that --start has started stays after its last client
    #[arg(long, value_name = "TIME", default_value = "10m", requires = "start", value_parser = parse_duration)]
    stop_after: Duration,
    /// List search_tools, describe_tool and call_tool instead of every tool
    #[arg(long)]
    search: bool,
    /// Offer only what matches: a module or seat, or a glob such as 'shop__get_*'; may be repeated
    #[arg(long, value_name = "PATTERN")]
    only: Vec<String>,
    /// Offer this module alone, under its own names
    #[arg(long, value_name = "NAME")]
    module: Option<String>,
    /// Of the tools, offer only those that declare readOnlyHint
    #[arg(long)]
    read_only: bool,
    /// Serve Streamable HTTP at /mcp instead of stdio, as [gateway] says, on IP:PORT or a loopback PORT
    /// [default: gateway.listen, else 127.0.0.1:8765]
    #[arg(long, value_name = "ADDR", num_args = 0..=1, value_parser = address)]
    http: Option<Option<SocketAddr>>,
    /// A bearer token that clients share, under no name; or set MESH_TOOLS_MCP_TOKEN
    #[arg(long, value_name = "FILE", requires = "http")]
    token_file: Option<PathBuf>,
    /// A name to accept in Host and Origin, beside localhost; may be repeated
    #[arg(long, value_name = "NAME", requires = "http")]
    allow_host: Vec<String>,
    #[command(flatten)]
    settings: Settings,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    match text.strip_prefix("localhost:").unwrap_or(text).parse() {
        Ok(port) => Ok(SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)),
        Err(_) => text.parse().map_err(|_| "write a port, or an address such as 127.0.0.1:8765 or [::1]:8765"),
    }
}

impl Args {
    fn selection(&self) -> anyhow::Result<Selection> {
        let mut selection = Selection::default();
        selection.module = self.module.clone();
        selection.node = self.settings.node.clone();
        selection.read_only = self.read_only;
        selection.search = self.search;
        if let Some(name) = self.module.as_ref().filter(|name| !mesh_client::is_name(name)) {
            return Err(usage(format!("--module {name:?} is no module's name; `mesh-tools ls` shows them")));
        }
        for pattern in &self.only {
            selection.only.push(pattern.parse().map_err(|error| usage(format!("--only {pattern:?}: {error}")))?);
        }
        Ok(selection)
    }

    /// The configuration, with the flags laid over its `[gateway]`. That table is not for a client on stdio.
    fn lay_over(&self, mut config: Config) -> Config {
        let mut table = config.gateway.take().unwrap_or_default();

        if let Some(address) = self.http {
            table.listen = address.unwrap_or(table.listen);
            if !self.allow_host.is_empty() {
                table.allow_hosts.clone_from(&self.allow_host);
            }
            config.gateway = Some(table);
        }
        config
    }
}

/// A gateway that is on the mesh.
struct Joined {
    gateway: Arc<Gateway>,
    /// `None` on stdio.
    endpoint: Option<Endpoint>,
    tracing: Option<Tracing>,
}

async fn join(args: &Args) -> anyhow::Result<Joined> {
    let selection = args.selection()?;
    let shared = args.start.then(|| SharedNode::join(&args.settings, args.stop_after)).transpose()?;
    let mut config = match &shared {
        Some((node, _)) => node.config(),
        None => args.settings.load()?,
    };
    if args.http.is_some() {
        // A running node is found even if its file has a mistake, but that file may be what demands a token.
        config.gateway = args.settings.source().load().map_err(usage)?.gateway;
    }
    let config = args.lay_over(config);
    if let Some(name) = args.module.as_ref().filter(|_| args.start && !config.modules.is_empty()) {
        crate::mesh::configured_module(&config, name)?;
    }

    let endpoint = args.http.map(|_| Endpoint::configured(&config, args.token_file.as_deref()));
    let endpoint = endpoint.transpose().map_err(usage)?;

    let tracing = mesh_telemetry::start(&config);
    let membership = Membership::new(config, args.settings.caller.as_deref())?;
    if let Some(problem) = membership.lacks_trust() {
        tracing::warn!(target: "mesh", "{problem} at every node");
    }
    let gateway = membership.join(selection, shared.as_ref().map(|(node, _)| node.clone())).await?;
    if let Some((node, running)) = shared {
        gateway.keep_node(node, running);
    }
    Ok(Joined { gateway, endpoint, tracing })
}

pub(super) async fn run(args: Args) -> Outcome {
    let joined = join(&args).await;
    if let Err(cause) = &joined
        && args.start
        && args.http.is_none()
        && !std::io::stdin().is_terminal()
    {
        // Logged first, since a client may kill a server as soon as its handshake has failed.
        tracing::error!(target: "mesh", "{cause:#}");
        mesh_gateway::refuse_client(&format!("{cause:#}")).await;
        return Ok(crate::exit_code(cause));
    }
    let Joined { gateway, endpoint, tracing: _flushed_at_exit } = joined?;

    let stop = door::stop_signal()?;
    match endpoint {
        Some(endpoint) => {
            mesh_process::raise_descriptor_limit();
            gateway.serve_http(endpoint, stop).await?;
        }
        None => gateway.serve_stdio(stop).await?,
    }
    verdict(true)
}
