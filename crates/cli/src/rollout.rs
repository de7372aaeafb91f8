//! What the commands share that change one node after another.

use crate::output;
use anyhow::bail;
use mesh_client::Client;
use mesh_protocol::VERSIONS_FEATURE;
use mesh_protocol::control::ServedVersion;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(500);

/// Says which nodes a command that has failed has left alone.
pub(crate) fn stopped_before(error: anyhow::Error, rest: &[String]) -> anyhow::Error {
    if rest.is_empty() { error } else { error.context(format!("stopped before {}", output::joined(rest))) }
}

/// After a swap: waits until the module's version has passed its probation, if it has one.
pub(crate) async fn await_probation(client: &Client, name: &str, module: &str) -> anyhow::Result<()> {
    let node = client.node(name);
    let mut has_told = false;
    loop {
        let status = node.status().await?;
        if !status.features.iter().any(|feature| feature == VERSIONS_FEATURE) {
            return Ok(());
        }

        let row = status.modules.into_iter().find(|row| row.name == module);
        let Some(end) = row.and_then(|row| row.probation_ends) else { break };
        if !std::mem::replace(&mut has_told, true) {
            let end = output::to_the_second(&end);
            tracing::info!(target: "mesh", "{module} is on probation on {name} until {end}; waiting for that");
        }
        tokio::time::sleep(POLL).await;
    }

    let versions = node.versions(module).await?;
    if let Some(rejected) = versions.rejected.iter().find(|rejected| rejected.held && rejected.reason == "probation") {
        bail!("{module} was rolled back on {name}: {}", rejected.cause);
    }
    if versions.active.is_some_and(|active| !active.proven) {
        bail!("{module} has not passed its probation on {name}; `mesh-tools status` says why");
    }
    Ok(())
}

/// For a message.
pub(crate) fn describe(version: &ServedVersion) -> String {
    match &version.version {
        Some(label) => output::plain(&format!("version {label} ({})", version.id)),
        None => output::plain(&format!("version {}", version.id)),
    }
}
