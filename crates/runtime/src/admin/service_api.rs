//! The NATS service API: each module answers `$SRV.PING`, `INFO` and `STATS` as a service whose id is the node's name.
//! Its subjects name no caller, so it shows what `anonymous` may see.

use crate::access::Viewer;
use crate::bus::ReplyTo;
use crate::module::BusModule;
use crate::module::state::shown_state;
use crate::node::Node;
use bytes::Bytes;
use mesh_protocol::QUEUE_GROUP;
use mesh_supervisor::{Status, Tool, ToolStats};
use regex_lite::Regex;
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::sync::LazyLock;

/// Room for the count of the endpoints that are left out.
const NOTE_SIZE: usize = 64;

static SEMVER: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"^\d+\.\d+\.\d+([-+][0-9A-Za-z.+-]+)?$").ok());

/// `name` and `id` narrow the request to one module and one node. Other services answer what is not ours.
pub(crate) fn handle(node: &Node, verb: &str, name: Option<&str>, id: Option<&str>, to: ReplyTo) {
    if !matches!(verb, "PING" | "INFO" | "STATS") || id.is_some_and(|id| id != node.bus.node) {
        return;
    }

    let mut modules = match name {
        Some(name) => Vec::from_iter(node.module(name)),
        None => node.modules(),
    };
    modules.retain(|module| module.view(&Viewer::ANONYMOUS).shows_module(module.listing().as_deref()));

    let limit = if to.accepts_pieces { usize::MAX } else { node.bus.max_payload() };
    let verb = verb.to_owned();
    let responses = modules.into_iter().map(move |module| fitted(response(&module, &verb), limit));
    node.service_lane.reply(&node.bus, to, "", responses);
}

/// The API has no pages, so a response that is too large keeps the busiest endpoints, and counts the others.
fn fitted(mut response: Value, limit: usize) -> Bytes {
    let whole = crate::to_json(&response);
    if whole.len() <= limit {
        return whole;
    }
    let Some(Value::Array(endpoints)) = response.get_mut("endpoints") else { return whole };
    endpoints.sort_by_key(|endpoint| Reverse(endpoint["num_requests"].as_u64()));

    let mut size = whole.len() + NOTE_SIZE;
    let mut omitted = 0;
    while size > limit
        && let Some(endpoint) = endpoints.pop()
    {
        size -= endpoint.to_string().len();
        omitted += 1;
    }
    response["metadata"]["omitted_endpoints"] = omitted.to_string().into();
    crate::to_json(&response)
}

fn response(module: &BusModule, verb: &str) -> Value {
    let node = &module.bus().node;
    let status = module.supervisor.status();
    let view = module.view(&Viewer::ANONYMOUS);
    let tools = status.listing.iter().flat_map(|listing| &listing.tools).filter(|tool| view.shows_tool(tool));

    let mut response = json!({
        "type": format!("io.nats.micro.v1.{}_response", verb.to_ascii_lowercase()),
        "name": module.name(),
        "id": node,
        "version": semantic_version(&status).unwrap_or("0.0.0"),
        "metadata": {"node": node, "state": shown_state(&status)},
    });

    if verb == "INFO" {
        response["description"] = format!("a mesh-tools module on {node}").into();
        response["endpoints"] = tools.map(|tool| endpoint(module, tool)).collect();
    } else if verb == "STATS" {
        let mut stats = module.supervisor.stats();
        // The last failure may have been any caller's.
        if module.has_rules() || status.config.isolate.is_some() {
            stats.tools.values_mut().for_each(|row| row.last_error = None);
        }

        let unused = ToolStats::default();
        let counted = |tool: &Tool| with_counts(endpoint(module, tool), stats.tools.get(&tool.name).unwrap_or(&unused));
        response["started"] = crate::timestamp(module.added).into();
        response["endpoints"] = tools.map(counted).collect();
    }
    response
}

/// The API allows no other kind of version.
fn semantic_version(status: &Status) -> Option<&str> {
    let version = status.listing.as_ref()?.version.as_deref()?;
    SEMVER.as_ref()?.is_match(version).then_some(version)
}

fn endpoint(module: &BusModule, tool: &Tool) -> Value {
    let name = tool.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let subject = module.bus().subjects.tool(module.name(), &tool.name);
    json!({"name": name, "subject": subject, "queue_group": QUEUE_GROUP})
}

fn with_counts(mut endpoint: Value, row: &ToolStats) -> Value {
    let nanos = row.time.as_nanos() as u64;
    endpoint["num_requests"] = row.calls.into();
    endpoint["num_errors"] = row.errors().into();
    endpoint["last_error"] = row.last_error.as_deref().unwrap_or_default().into();
    endpoint["processing_time"] = nanos.into();
    endpoint["average_processing_time"] = (nanos / row.calls.max(1)).into();
    endpoint
}
