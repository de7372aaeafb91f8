//! `mesh-tools calls --follow`

use super::Args;
use crate::commands::Outcome;
use crate::{calls, output};
use futures_util::future::join_all;
use mesh_client::{Client, Error};
use mesh_protocol::recent::{CallSummary, RecentRequest};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_millis(250);
/// How often the bus is asked for nodes that have joined.
const BETWEEN_SURVEYS: Duration = Duration::from_secs(5);

/// How far one node has been followed.
#[derive(Default)]
struct Cursor {
    after: u64,
    /// What was last said of it, so that it is said once.
    warning: Option<String>,
}

pub(super) async fn run(client: &Client, args: &Args) -> Outcome {
    let nodes = args.mesh.settings.nodes(client, None).await?;
    let mut cursors: BTreeMap<_, _> = nodes.iter().map(|node| (node.clone(), Cursor::default())).collect();

    let mut rows = read_all(client, args, &mut cursors).await?;
    if rows.is_empty() {
        super::check_module(client, &nodes, args).await?;
    }
    calls::keep_latest(&mut rows, args.count);
    tracing::info!(target: "mesh", "following the calls of {}", output::joined(&nodes));

    let mut surveyed = Instant::now();
    loop {
        for call in &rows {
            show(call, args.mesh.json)?;
        }

        if surveyed.elapsed() < BETWEEN_SURVEYS {
            tokio::time::sleep(PAUSE).await;
        } else {
            for node in args.mesh.settings.nodes(client, None).await.unwrap_or_default() {
                cursors.entry(node).or_default();
            }
            surveyed = Instant::now();
        }
        rows = read_all(client, args, &mut cursors).await?;
    }
}

/// The calls that have finished since the last time, oldest first.
async fn read_all(
    client: &Client,
    args: &Args,
    cursors: &mut BTreeMap<String, Cursor>,
) -> Result<Vec<CallSummary>, Error> {
    let mut rows = Vec::new();
    for calls in join_all(cursors.iter_mut().map(|(node, cursor)| cursor.read(client, args, node))).await {
        rows.extend(calls?);
    }
    calls::keep_latest(&mut rows, usize::MAX);
    Ok(rows)
}

impl Cursor {
    /// Fails only if the bus refuses. A node that is gone may come back.
    async fn read(&mut self, client: &Client, args: &Args, node: &str) -> Result<Vec<CallSummary>, Error> {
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
