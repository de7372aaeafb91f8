//! Finding a node's calls, open or finished, for `calls` and the console.

use mesh_client::operate::{NodeStatus, OpenCall};
use mesh_client::{Client, Error, ErrorKind};
use mesh_protocol::recent::{CallFilter, CallSummary, RecentAnswer, RecentRequest};
use std::time::Duration;

/// The outcomes of calls that have none yet.
pub(crate) const QUEUED: &str = "queued";
pub(crate) const RUNNING: &str = "running";

/// An unanswered call, and where it is.
#[derive(serde::Serialize)]
pub(crate) struct PlacedCall {
    pub(crate) node: String,
    pub(crate) module: String,
    #[serde(flatten)]
    pub(crate) call: OpenCall,
}

impl PlacedCall {
    /// For a list that also has finished calls. It has no time.
    pub(crate) fn summary(self) -> CallSummary {
        let Self { node, module, call } = self;
        let queue_ms = call.queue_ms.unwrap_or(if call.queued { call.age_ms } else { 0 });
        CallSummary {
            node,
            module,
            tool: call.tool,
            caller: call.caller,
            outcome: if call.queued { QUEUED } else { RUNNING }.to_owned(),
            duration_ms: call.age_ms as f64,
            queue_ms: queue_ms as f64,
            bundle_ms: (!call.queued).then_some(call.age_ms.saturating_sub(queue_ms) as f64),
            ..CallSummary::default()
        }
    }
}

pub(crate) async fn open_at_module(client: &Client, node: &str, module: &str) -> Result<Vec<PlacedCall>, Error> {
    let calls = client.node(node).calls(module).await?;
    Ok(calls.into_iter().map(|call| PlacedCall { node: node.to_owned(), module: module.to_owned(), call }).collect())
}

/// Asks only the modules that had calls when the node gave this status.
pub(crate) async fn open_at_node(
    client: &Client,
    status: &NodeStatus,
    filter: &CallFilter,
) -> Result<Vec<PlacedCall>, Error> {
    let mut calls = Vec::new();
    for module in status.modules.iter().filter(|module| module.in_flight + module.queued > 0) {
        if filter.failed || !(filter.module.is_empty() || filter.module == module.name) {
            continue;
        }
        match open_at_module(client, &status.node, &module.name).await {
            Ok(open) => calls.extend(open),
            // A reload has removed it since.
            Err(Error::Failed(failure)) if failure.kind == ErrorKind::UnknownTool => {}
            Err(error) => return Err(error),
        }
    }

    calls.retain(|PlacedCall { module, call, .. }| {
        filter.matches(module, &call.caller, false, Duration::from_millis(call.age_ms))
    });
    Ok(calls)
}

pub(crate) async fn finished(client: &Client, node: &str, request: &RecentRequest) -> Result<RecentAnswer, Error> {
    match client.node(node).recent_calls(request).await {
        Err(Error::Failed(failure)) if failure.kind == ErrorKind::UnknownTool => {
            Err(Error::Missing("its release keeps no recent calls; upgrade it".to_owned()))
        }
        answer => answer,
    }
}

/// Puts the calls of several nodes in order, oldest first, and keeps the latest `limit`.
pub(crate) fn keep_latest(calls: &mut Vec<CallSummary>, limit: usize) {
    calls.sort_by(|a, b| a.time.cmp(&b.time));
    calls.drain(..calls.len().saturating_sub(limit));
}

/// `MODULE.TOOL`, as far as the call named them.
pub(crate) fn name(call: &CallSummary) -> String {
    match (call.module.as_str(), call.tool.as_str()) {
        ("", name) | (name, "") => name.to_owned(),
        (module, tool) => format!("{module}.{tool}"),
    }
}

/// A time in milliseconds, with about three digits and the unit that fits.
pub(crate) fn duration(millis: f64) -> String {
    match millis {
        ..0.0005 => "0".to_owned(),
        ..9.995 => format!("{millis:.2}ms"),
        ..999.5 => format!("{millis:.0}ms"),
        ..59_995.0 => format!("{:.2}s", millis / 1000.0),
        _ => crate::output::age(millis.max(60_000.0) as u64),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn durations_change_their_unit_where_rounding_does() {
        let shown = [0.0, 0.044, 9.996, 999.4, 999.6, 59_996.0, 125_000.0].map(super::duration);
        assert_eq!(shown, ["0", "0.04ms", "10ms", "999ms", "1.00s", "1m", "2m5s"]);
    }
}
