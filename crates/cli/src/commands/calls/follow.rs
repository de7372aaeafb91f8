//! `mesh-tools calls --follow`

use super::Args;
use crate::commands::Outcome;
use crate::{calls, output};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use mesh_client::{Client, Error};
use mesh_protocol::recent::{CallSummary, RecentRequest};
use std::convert::Infallible;
use std::time::Duration;
use tokio::time::sleep;

const PAUSE: Duration = Duration::from_millis(250);
/// How often the bus is asked for nodes that have joined.
const BETWEEN_SURVEYS: Duration = Duration::from_secs(5);

/// How far one node has been followed.
struct Cursor {
    node: String,
    after: u64,
    /// What was last said of it, so that it is said once.
    warning: Option<String>,
}

pub(super) async fn run(client: &Client, args: &Args) -> Outcome {
    let mut nodes = args.mesh.settings.nodes(client, None).await?;
    let mut cursors: Vec<_> = nodes.iter().map(|node| Cursor::new(node)).collect();

    let mut earlier = Vec::new();
    for calls in join_all(cursors.iter_mut().map(|cursor| cursor.read(client, args))).await {
        earlier.extend(calls?);
    }
    if earlier.is_empty() {
        super::check_module(client, &nodes, args).await?;
    }
    calls::keep_latest(&mut earlier, args.count);
    tracing::info!(target: "mesh", "following the calls of {}", output::joined(&nodes));
    for call in &earlier {
        show(call, args.mesh.json)?;
    }

    // Each node is followed on its own, so that one which is silent costs no calls of the others.
    let mut followers: FuturesUnordered<_> = cursors.into_iter().map(|cursor| cursor.follow(client, args)).collect();
    loop {
        let survey = async {
            sleep(BETWEEN_SURVEYS).await;
            args.mesh.settings.nodes(client, None).await.unwrap_or_default()
        };
        let found = tokio::select! {
            Some(Err(error)) = followers.next() => return Err(error),
            found = survey => found,
        };

        for node in found {
            if !nodes.contains(&node) {
                followers.push(Cursor::new(&node).follow(client, args));
                nodes.push(node);
            }
        }
    }
}

impl Cursor {
    fn new(node: &str) -> Self {
        Self { node: node.to_owned(), after: 0, warning: None }
    }

    async fn follow(mut self, client: &Client, args: &Args) -> anyhow::Result<Infallible> {
        loop {
            sleep(PAUSE).await;
            for call in self.read(client, args).await? {
                show(&call, args.mesh.json)?;
            }
        }
    }

    /// The calls that have finished since the last time. Fails only if the bus refuses, since a node may come back.
    async fn read(&mut self, client: &Client, args: &Args) -> Result<Vec<CallSummary>, Error> {
        let node = &self.node;
        let request = RecentRequest { filter: args.filter(), after: self.after, limit: None };
        let (calls, warning) = match calls::finished(client, node, &request).await {
            Ok(answer) => {
                let has_gap = answer.incomplete && self.after > 0;
                self.after = answer.last;
                (answer.calls, has_gap.then(|| format!("calls on {node} go by too fast, so some may not be shown")))
            }
            Err(error @ (Error::Bus(_) | Error::Invalid(_))) => return Err(error),
            Err(error) => (Vec::new(), Some(format!("the node {node} is left out: {error}"))),
        };

        if let Some(text) = warning.as_ref().filter(|_| warning != self.warning) {
            tracing::warn!(target: "mesh", "{text}");
        }
        self.warning = warning;
        Ok(calls)
    }
}

fn show(call: &CallSummary, json: bool) -> anyhow::Result<()> {
    if json {
        return output::print_json(call);
    }

    let CallSummary { time, node, caller, outcome, .. } = call;
    let mut line = format!("{time}  {node}  {caller}  {}  {outcome}", calls::name(call));
    line += &format!("  queue {}", calls::duration(call.queue_ms));
    if let Some(millis) = call.bundle_ms {
        line += &format!("  bundle {}", calls::duration(millis));
    }
    if let Some(error) = &call.error {
        line += &format!("  {error}");
    }
    Ok(output::print(output::plain(&line))?)
}
