//! The NATS service API: each module answers `$SRV.PING`, `INFO` and `STATS` as a service whose id is the node's name.

use crate::{node::Node, served::Served};
use async_nats::Message;
use mesh_client::QUEUE_GROUP;
use mesh_supervisor::{Tool, ToolStats};
use serde_json::{Value, json};
use std::sync::{Arc, LazyLock};

static SEMVER: LazyLock<Option<regex_lite::Regex>> =
    LazyLock::new(|| regex_lite::Regex::new(r"^\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$").ok());

pub(crate) fn handle(node: &Arc<Node>, mut message: Message, verb_at: usize) {
    let subject = message.subject.clone();
    let mut words = subject[verb_at..].splitn(3, '.');
    let Some(verb @ ("PING" | "INFO" | "STATS")) = words.next() else { return };
    let asked = words.next().map_or_else(|| node.all(), |name| node.module(name).into_iter().collect());
    if asked.is_empty() || words.next().is_some_and(|id| id != node.bus.node) {
        return;
    }
    let Ok(Some(to)) = node.bus.reply_to(&mut message) else { return };
    for served in asked {
        node.bus.send(to.subject.clone(), None, answer(&served, verb).to_string().into());
    }
}

fn answer(served: &Served, verb: &str) -> Value {
    let (bus, module, status) = (&served.counter.bus, &served.counter.module, served.module.status());
    let tools = status.listing.as_ref().map_or(&[][..], |listing| &listing.tools);
    let version = status.listing.as_ref().and_then(|listing| listing.version.as_deref());
    let mut answer = json!({
        "type": format!("io.nats.micro.v1.{}_response", verb.to_ascii_lowercase()),
        "name": module,
        "id": bus.node,
        "version": version.filter(|version| SEMVER.as_ref().is_some_and(|semver| semver.is_match(version))).unwrap_or("0.0.0"),
        "metadata": {"node": bus.node, "state": crate::catalogue::state_name(status.state)},
    });
    let endpoint = |tool: &Tool| {
        let name = tool.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        json!({"name": name, "subject": bus.subjects.tool(module, &tool.name), "queue_group": QUEUE_GROUP})
    };
    if verb == "INFO" {
        answer["description"] = format!("a mesh-tools module on {}", bus.node).into();
        answer["endpoints"] = tools.iter().map(endpoint).collect();
    } else if verb == "STATS" {
        let (stats, unused) = (served.module.stats(), ToolStats::default());
        let counted = |tool: &Tool| {
            let (mut endpoint, row) = (endpoint(tool), stats.tools.get(&tool.name).unwrap_or(&unused));
            let nanos = row.time.as_nanos() as u64;
            endpoint["num_requests"] = row.calls.into();
            endpoint["num_errors"] = row.failures.values().sum::<u64>().into();
            endpoint["last_error"] = row.last_error.as_deref().unwrap_or_default().into();
            endpoint["processing_time"] = nanos.into();
            endpoint["average_processing_time"] = (nanos / row.calls.max(1)).into();
            endpoint
        };
        answer["started"] = humantime::format_rfc3339_millis(served.added).to_string().into();
        answer["endpoints"] = tools.iter().map(counted).collect();
    }
    answer
}
