//! Calls across the mesh: those that are open, and then the latest that have finished.

use super::layout::Page;
use super::parts::{self, badge, latency, nothing, table, text};
use crate::calls::{self, PlacedCall, QUEUED, RUNNING};
use crate::console::paths;
use crate::console::request::Request;
use crate::console::snapshot::Node;
use futures_util::future::join_all;
use maud::{Markup, html};
use mesh_client::{Client, Error};
use mesh_protocol::audit;
use mesh_protocol::recent::{CallFilter, CallSummary, RecentRequest, millis};

/// Of open calls, and of finished ones.
const MOST_ROWS: usize = 100;
const SLOW_CHOICES: [&str; 5] = ["100ms", "1s", "2s", "10s", "1m"];

pub(in crate::console) async fn page(request: &Request) -> Page {
    let query = &request.query;
    let filter = CallFilter {
        module: query.get("module").trim().to_owned(),
        caller: Some(query.get("caller").trim().to_owned()).filter(|name| !name.is_empty()),
        failed: !query.get("failed").is_empty(),
        slow_ms: millis(mesh_config::parse_duration(query.get("slow")).unwrap_or_default()),
    };
    let nodes: Vec<_> = request.snapshot.nodes.iter().collect();

    let body = html! {
        h1 { "Calls" }
        form.filters role="search" data-filter {
            label { "Module" input type="search" name="module" value=(query.get("module")) list="names"; }
            datalist #names {
                @if request.wants_all() { @for name in request.snapshot.modules().keys() { option value=(name) {} } }
            }
            label { "Caller" input type="search" name="caller" value=(query.get("caller")) autocomplete="off"; }
            label {
                "Took at least"
                select name="slow" {
                    option value="" { "any time" }
                    @for choice in SLOW_CHOICES { option selected[choice == query.get("slow")] { (choice) } }
                }
            }
            label.check { input type="checkbox" name="failed" value="1" checked[filter.failed]; "Failed only" }
            button { "Filter" }
        }
        section #calls .card data-live { (list(request, &nodes, filter, MOST_ROWS).await) }
    };
    Page { title: "Calls".to_owned(), section: "/calls", body }
}

pub(super) async fn list(request: &Request, nodes: &[&Node], filter: CallFilter, limit: usize) -> Markup {
    let client = match request.client() {
        Ok(client) => client,
        Err(cause) => return nothing(&format!("The calls cannot be read: {cause}")),
    };
    let nodes: Vec<_> = nodes.iter().filter(|node| node.takes_commands()).collect();
    if nodes.is_empty() {
        return nothing("There is no node that this user can ask for its calls.");
    }

    let asked = RecentRequest { filter, after: 0, limit: Some(limit) };
    let (mut open, mut finished, mut failures) = (Vec::new(), Vec::new(), Vec::new());
    for (node, answer) in nodes.iter().zip(join_all(nodes.iter().map(|node| ask(&client, node, &asked))).await) {
        match answer {
            Ok((more_open, more_finished)) => {
                open.extend(more_open.into_iter().map(PlacedCall::summary));
                finished.extend(more_finished);
            }
            Err(error) => failures.push((node.name(), error)),
        }
    }
    open.sort_by(|a, b| b.duration_ms.total_cmp(&a.duration_ms));
    calls::keep_latest(&mut finished, limit);

    let columns = ["Time (UTC)", "Call", "Outcome", "#Queue", "#Bundle", "Caller", "Node", "Trace"];
    let rows = open.iter().take(limit).chain(finished.iter().rev());
    html! {
        div { @for (node, error) in failures { (parts::left_out(node, error)) } }
        @if open.is_empty() && finished.is_empty() {
            (nothing("The nodes remember no such call."))
        } @else {
            (table("Calls", &columns, html! { @for call in rows { (row(call)) } }))
        }
    }
}

async fn ask(
    client: &Client,
    node: &Node,
    asked: &RecentRequest,
) -> Result<(Vec<PlacedCall>, Vec<CallSummary>), Error> {
    // In this order, a call that ends in between is shown twice for a moment, and not never.
    let open = calls::open_at_node(client, &node.status, &asked.filter).await?;
    Ok((open, calls::finished(client, node.name(), asked).await?.calls))
}

fn row(call: &CallSummary) -> Markup {
    let tone = match call.outcome.as_str() {
        audit::OK => "ok",
        QUEUED | RUNNING => "warning",
        _ => "error",
    };
    html! {
        tr {
            td.tight { @if call.time.is_empty() { "now" } @else { (parts::time(&call.time)) } }
            td.wide {
                @let link = (!call.module.is_empty()).then(|| paths::module(&call.module));
                a.name href=[link] { (text(&calls::name(call))) }
                @if let Some(error) = &call.error { p.cause { (text(error)) } }
            }
            td { (badge(tone, &call.outcome)) }
            td.number data-label="queue" { (latency(Some(call.queue_ms))) }
            td.number data-label="bundle" { (latency(call.bundle_ms)) }
            td { (text(&call.caller)) }
            td { (text(&call.node)) }
            td { @if let Some(id) = &call.trace_id { code.id title=(id) { (text(id)) } } }
        }
    }
}
