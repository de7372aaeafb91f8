//! `mesh-tools calls`

mod follow;

use super::{Outcome, verdict};
use crate::calls::{self, PlacedCall};
use crate::{mesh::Mesh, output};
use futures_util::future::join_all;
use mesh_client::{Client, Error};
use mesh_protocol::recent::{CallFilter, CallSummary, RecentRequest, millis};
use std::time::Duration;

const COLUMNS: &str = "TIME,NODE,CALLER,CALL,OUTCOME,QUEUE,BUNDLE,ERROR";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Without one, the calls of all modules
    module: Option<String>,
    /// Show finished calls instead of unanswered ones
    #[arg(long)]
    recent: bool,
    /// Show the calls that failed
    #[arg(long)]
    failed: bool,
    /// Show the calls that took at least this long, such as 2s; without --recent, unanswered ones too
    #[arg(long, value_name = "DURATION", value_parser = mesh_config::parse_duration)]
    slow: Option<Duration>,
    /// Show this caller's calls; without --recent, unanswered ones too
    #[arg(long = "caller", value_name = "NAME")]
    of_caller: Option<String>,
    /// Go on showing calls as they finish
    #[arg(long, short)]
    follow: bool,
    /// Show at most this many finished calls, the latest
    #[arg(long, short = 'n', default_value_t = 100)]
    count: usize,
    #[command(flatten)]
    mesh: Mesh,
}

impl Args {
    fn filter(&self) -> CallFilter {
        CallFilter {
            module: self.module.clone().unwrap_or_default(),
            caller: self.of_caller.clone(),
            failed: self.failed,
            slow_ms: millis(self.slow.unwrap_or_default()),
        }
    }
}

pub(super) async fn run(args: Args) -> Outcome {
    let client = args.mesh.settings.connect().await?;
    if args.follow {
        return follow::run(&client, &args).await;
    }
    if args.recent || args.failed || args.slow.is_some() || args.of_caller.is_some() {
        return show_finished(&client, &args).await;
    }
    show_open(&client, &args).await
}

async fn show_open(client: &Client, args: &Args) -> Outcome {
    let nodes = args.mesh.settings.nodes(client, args.module.as_deref()).await?;
    let (mut rows, is_complete) = ask_each(&nodes, async |node| match &args.module {
        Some(module) => calls::open_at_module(client, node, module).await,
        None => open_at(client, node, args).await,
    })
    .await?;
    rows.sort_by_key(|row| std::cmp::Reverse(row.call.age_ms));

    let cells = |PlacedCall { node, module, call }: &PlacedCall| {
        let tool = if args.module.is_some() { call.tool.clone() } else { format!("{module}.{}", call.tool) };
        let place = if call.queued { "queued" } else { "at the bundle" };
        let waited = output::joined(call.queue_ms.map(output::age));
        vec![tool, node.clone(), output::age(call.age_ms), place.to_owned(), call.caller.clone(), waited]
    };
    match args.mesh.json {
        true => output::print_json(&rows)?,
        false => output::print(output::table("TOOL,NODE,AGE,WHERE,CALLER,QUEUE", rows.iter().map(cells)))?,
    }
    if rows.is_empty() && !args.mesh.json {
        tracing::info!(target: "mesh", "no call is unanswered; --recent shows the finished ones");
    }
    verdict(is_complete)
}

async fn show_finished(client: &Client, args: &Args) -> Outcome {
    // All nodes, since one remembers the calls of a module that it has dropped, or that its catalogue hides.
    let nodes = args.mesh.settings.nodes(client, None).await?;
    let request = RecentRequest { filter: args.filter(), after: 0, limit: Some(args.count) };
    let (mut rows, mut is_complete) =
        ask_each(&nodes, async |node| Ok(calls::finished(client, node, &request).await?.calls)).await?;
    calls::keep_latest(&mut rows, args.count);

    if !args.recent && !args.failed {
        let (open, has_all) = ask_each(&nodes, async |node| open_at(client, node, args).await).await?;
        rows.extend(open.into_iter().map(PlacedCall::summary));
        is_complete &= has_all;
    }
    if rows.is_empty() {
        check_module(client, &nodes, args).await?;
    }

    match args.mesh.json {
        true => output::print_json(&rows)?,
        false => output::print(output::table(COLUMNS, rows.iter().map(cells)))?,
    }
    // A frozen node is not found at all, and its failures must not seem to be absent.
    if !args.mesh.json {
        tracing::info!(target: "mesh", "the nodes that were asked: {}", output::joined(&nodes));
    }
    verdict(is_complete)
}

async fn open_at(client: &Client, node: &str, args: &Args) -> Result<Vec<PlacedCall>, Error> {
    calls::open_at_node(client, &client.node(node).status().await?, &args.filter()).await
}

/// Fails if the command names a module that no node has, so that a typing mistake does not pass for a quiet module.
async fn check_module(client: &Client, nodes: &[String], args: &Args) -> anyhow::Result<()> {
    let Some(name) = &args.module else { return Ok(()) };
    let statuses = join_all(nodes.iter().map(async |node| client.node(node).status().await)).await;
    if !statuses.iter().flatten().flat_map(|status| &status.modules).any(|module| module.name == *name) {
        client.module(name).await?;
    }
    Ok(())
}

/// The rows of all nodes, and whether every node has answered. It fails only if none has.
async fn ask_each<Row>(
    nodes: &[String],
    ask: impl AsyncFn(&str) -> Result<Vec<Row>, Error>,
) -> anyhow::Result<(Vec<Row>, bool)> {
    let mut rows = Vec::new();
    let mut failures = Vec::new();
    for (node, answer) in nodes.iter().zip(join_all(nodes.iter().map(|node| ask(node))).await) {
        match answer {
            Ok(more) => rows.extend(more),
            Err(error) => failures.push(anyhow::Error::from(error).context(format!("the node {node} is left out"))),
        }
    }

    let is_complete = failures.is_empty();
    let last = if failures.len() == nodes.len() { failures.pop() } else { None };
    for failure in failures {
        tracing::warn!(target: "mesh", "{failure:#}");
    }
    last.map_or(Ok((rows, is_complete)), Err)
}

fn cells(call: &CallSummary) -> Vec<String> {
    vec![
        call.time.clone(),
        call.node.clone(),
        call.caller.clone(),
        calls::name(call),
        call.outcome.clone(),
        calls::duration(call.queue_ms),
        call.bundle_ms.map_or("-".to_owned(), calls::duration),
        output::joined(&call.error),
    ]
}
