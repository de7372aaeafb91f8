//! What the commands share that change one node after another.

use crate::output;
use anyhow::{Context, bail, ensure};
use mesh_client::operate::NodeStatus;
use mesh_client::{Client, State};
use mesh_protocol::VERSIONS_FEATURE;
use mesh_protocol::control::ServedVersion;
use std::time::{Duration, SystemTime};

const POLL: Duration = Duration::from_millis(500);

/// Says which nodes a command that has failed has left alone.
pub(crate) fn stopped_before(error: anyhow::Error, rest: &[String]) -> anyhow::Error {
    if rest.is_empty() { error } else { error.context(format!("stopped before {}", output::joined(rest))) }
}

/// Makes a change on one node after another, up to the first where it fails. `change` returns the modules that it has
/// swapped. If it `waits`, those must pass their probation before the next node has its turn.
pub(crate) async fn change_each(
    client: &Client,
    nodes: &[String],
    waits: bool,
    change: impl AsyncFn(&str) -> anyhow::Result<Vec<String>>,
) -> anyhow::Result<()> {
    for (index, node) in nodes.iter().enumerate() {
        let rest = &nodes[index + 1..];
        let outcome = if waits && !rest.is_empty() {
            change_and_wait(client, node, &change).await
        } else {
            change(node).await.map(drop)
        };
        outcome.map_err(|error| stopped_before(error, rest))?;
    }
    Ok(())
}

async fn change_and_wait(
    client: &Client,
    node: &str,
    change: &impl AsyncFn(&str) -> anyhow::Result<Vec<String>>,
) -> anyhow::Result<()> {
    let before = client.node(node).status().await.with_context(|| format!("{node} does not answer"))?;
    for module in change(node).await? {
        await_probation(client, &before, &module).await?;
    }
    Ok(())
}

/// After a swap: waits until the module's version has passed its probation, if it has one. `before` is the node's
/// status from before the swap, since a bad version may be gone again by the first look.
async fn await_probation(client: &Client, before: &NodeStatus, module: &str) -> anyhow::Result<()> {
    if !before.features.iter().any(|feature| feature == VERSIONS_FEATURE) {
        return Ok(());
    }
    let (name, node) = (&before.node, client.node(&before.node));
    let rollbacks = before.modules.iter().find(|row| row.name == module).map_or(0, |row| row.rollbacks);

    let mut has_told = false;
    loop {
        let Some(row) = node.status().await?.modules.into_iter().find(|row| row.name == module) else { return Ok(()) };
        let cause = output::joined(&row.last_cause);
        if row.rollbacks > rollbacks {
            bail!("{module} was rolled back on {name}: {cause}");
        }

        let Some(end) = &row.probation_ends else {
            let is_proven = node.versions(module).await?.active.is_none_or(|active| active.proven);
            ensure!(is_proven, "{module} has not passed its probation on {name}: {cause}");
            return Ok(());
        };

        // The probation of a version that is never healthy has no end.
        let is_over = humantime::parse_rfc3339(end).is_ok_and(|end| end <= SystemTime::now());
        if is_over && matches!(row.state, State::Unhealthy | State::Failed) {
            bail!("{module} has not passed its probation on {name}: {cause}");
        }
        if !std::mem::replace(&mut has_told, true) {
            let end = output::to_the_second(end);
            tracing::info!(target: "mesh", "{module} is on probation on {name} until {end}; waiting for that");
        }
        tokio::time::sleep(POLL).await;
    }
}

/// For a message.
pub(crate) fn describe(version: &ServedVersion) -> String {
    match &version.version {
        Some(label) => output::plain(&format!("version {label} ({})", version.id)),
        None => output::plain(&format!("version {}", version.id)),
    }
}
