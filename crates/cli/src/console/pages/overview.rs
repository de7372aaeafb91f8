//! The mesh at a glance: what is wrong, the traffic, and the modules, nodes and seats.

use super::layout::Page;
use super::parts::{self, badge, card, counted, latency, module_link, nothing, notice, rate, table, text};
use super::plots;
use crate::console::history::{History, Traffic};
use crate::console::request::Request;
use crate::console::snapshot::{Contact, ModuleCopy, Node, Snapshot};
use crate::console::{paths, problems};
use crate::output::{age, joined};
use crate::seats::{Place, Seat};
use bytesize::ByteSize;
use maud::{Markup, html};
use std::time::Instant;

const MODULES_PER_PAGE: usize = 50;
const MOST_SEATS: usize = 100;

pub(in crate::console) fn page(request: &Request) -> Page {
    let snapshot = &*request.snapshot;
    let history = request.console.history.borrow();
    let is_empty = snapshot.nodes.is_empty();
    let is_stale = snapshot.bus_problem.is_some();

    let body = html! {
        div #top .stale[is_stale] data-live {
            @if is_empty { (empty_mesh(request)) } @else { (top(snapshot, &history)) }
        }
        section #modules .card .stale[is_stale] hidden[is_empty] data-live {
            div.title {
                h2 { "Modules" }
                form role="search" data-filter {
                    input type="search" name="q" value=(request.query.get("q")) aria-label="Filter the modules"
                        placeholder="Filter (press /)" autocomplete="off";
                }
            }
            div { (modules(request, &history)) }
        }
        div #rest .stale[is_stale] hidden[is_empty] data-live {
            (card("Nodes", nodes(&snapshot.nodes)))
            @if !snapshot.seats.is_empty() { (card("Seats", seats(&snapshot.seats))) }
        }
    };
    Page { title: "Overview".to_owned(), section: "/", body }
}

fn empty_mesh(request: &Request) -> Markup {
    let Some(client) = request.client().ok().filter(|_| request.snapshot.is_known) else {
        return html! { div.empty { h1 { "Nothing to show yet" } p { "The mesh appears here once the bus answers." } } };
    };
    html! {
        div.empty {
            h1 { "No node is on this bus" }
            @if let Some(node) = &request.console.settings.node {
                p { "The bus is up, but no node named " code { (node) } " answers." }
            } @else {
                p { "The bus is up, but nobody answers on " code { (client.subjects().catalogue()) } "." }
            }
            p { "Start one with " code { "mesh-tools serve --config FILE" } ", and it appears here." }
        }
    }
}

fn top(snapshot: &Snapshot, history: &History) -> Markup {
    let problems = problems::find(snapshot, history);
    let refusal = snapshot.nodes.iter().find_map(|node| match &node.contact {
        Contact::CatalogueOnly(refusal) => Some(refusal),
        _ => None,
    });
    let present = snapshot.nodes.iter().filter(|node| node.is_present()).count();

    html! {
        div.title {
            h1 { "Overview" }
            p.muted { (counted(present, "node")) ", " (counted(snapshot.modules().len(), "module")) }
        }
        div {
            @if let Some(refusal) = refusal {
                (notice("warning", "This user may not operate the nodes, so some facts are missing.", refusal))
            }
            @if !problems.is_empty() {
                (card("Needs attention", parts::problem_list(&problems)))
            } @else if snapshot.bus_problem.is_none() {
                (notice("ok", "Nothing is wrong.", "Every node answers, and no module has failed."))
            }
        }
        @if refusal.is_none() || snapshot.nodes.iter().any(Node::takes_commands) { (plots::traffic(history, None)) }
    }
}

fn modules(request: &Request, history: &History) -> Markup {
    let wanted = request.query.get("q").trim().to_lowercase();
    let now = Instant::now();

    let mut rows = Vec::new();
    for (name, copies) in request.snapshot.modules() {
        if name.to_lowercase().contains(&wanted) {
            rows.push((copies, history.lately(Some(name), now)));
        }
    }
    if rows.is_empty() {
        return nothing(if wanted.is_empty() { "No node has a module." } else { "No module has such a name." });
    }
    // Rows that changed places with every change of rate could not be clicked.
    rows.sort_by_key(|(copies, traffic)| (copies[0].rank(), traffic.errors == 0));

    let pages = rows.len().div_ceil(MODULES_PER_PAGE);
    let page = request.query.get("page").parse().unwrap_or(1).clamp(1, pages);
    let shown = rows.iter().skip((page - 1) * MODULES_PER_PAGE).take(MODULES_PER_PAGE);
    let link = |page: usize| paths::with_query("/", &[("q", &wanted), ("page", &page.to_string())]) + "#modules";

    let columns = ["Module", "State", "Nodes", "#Tools", "#Calls/s", "#Errors/s", "#Latency", "#Open", "#Memory"];
    html! {
        (table("Modules", &columns, html! { @for (copies, traffic) in shown { (module_row(copies, traffic)) } }))
        @if pages > 1 {
            nav.pages aria-label="Pages of modules" {
                @if page > 1 { a href=(link(page - 1)) { "Previous" } }
                span.muted { "Page " (page) " of " (pages) }
                @if page < pages { a href=(link(page + 1)) { "Next" } }
            }
        }
    }
}

/// The worst copy comes first.
fn module_row(copies: &[ModuleCopy<'_>], traffic: &Traffic) -> Markup {
    let mut nodes: Vec<_> = copies.iter().map(|copy| copy.node.name()).collect();
    nodes.sort_unstable();
    let alike = copies.iter().filter(|copy| copy.state() == copies[0].state()).count();
    let tools = copies.iter().filter_map(|copy| Some(copy.tools?.count)).max();
    let open: u64 = copies.iter().map(|copy| copy.status.in_flight + copy.status.queued).sum();
    let memory: u64 = copies.iter().map(|copy| copy.status.memory).sum();

    html! {
        tr {
            th scope="row" { (module_link(&copies[0].status.name)) }
            td.tight {
                (parts::state_of(&copies[0]))
                @if alike < copies.len() { span.muted { " on " (alike) " of " (copies.len()) } }
            }
            td { @if nodes.len() > 3 { (counted(nodes.len(), "node")) } @else { (text(&joined(nodes))) } }
            td.number { @if let Some(count) = tools { (count) } @else { "–" } }
            @if copies.iter().any(|copy| copy.node.takes_commands()) {
                td.number { (rate(traffic.rate)) }
                td.number.bad[traffic.errors > 0] { (rate(traffic.error_rate)) }
                td.number { (latency(traffic.mean_ms())) }
                td.number { (open) }
                td.number { @if memory > 0 { (ByteSize(memory).to_string()) } @else { "–" } }
            } @else {
                @for _ in 0..5 { td.number { "–" } }
            }
        }
    }
}

fn nodes(nodes: &[Node]) -> Markup {
    let rows = html! {
        @for node in nodes {
            tr {
                th.name scope="row" { (text(node.name())) }
                td { (match (&node.contact, &node.status.unready) {
                    (Contact::Silent { .. }, _) => badge("error", "no answer"),
                    (Contact::Left { .. }, _) => badge("neutral", "left"),
                    (Contact::CatalogueOnly(_), _) => badge("ok", "on the bus"),
                    (Contact::Full, Some(_)) => badge("warning", "not ready"),
                    (Contact::Full, None) => badge("ok", "ready"),
                }) }
                td { (text(&node.status.version)) }
                td.number { (node.status.modules.len()) }
                td.number { @if node.takes_commands() { (age(node.status.uptime_ms)) } @else { "–" } }
            }
        }
    };
    table("Nodes", &["Node", "State", "Release", "#Modules", "#Uptime"], rows)
}

fn seats(seats: &[Seat]) -> Markup {
    let places = |places: &[Place]| {
        html! { @for place in places { div { (module_link(&place.module)) " on " (text(&place.node)) } } }
    };
    let rows = html! {
        @for seat in seats.iter().take(MOST_SEATS) {
            tr {
                th.name scope="row" { (text(&seat.seat)) }
                td { (seat.kind()) }
                td { @if seat.holders.is_empty() { (badge("error", "nobody")) } (places(&seat.holders)) }
                td { (places(&seat.standbys)) }
            }
        }
    };
    html! {
        (table("Seats", &["Seat", "Kind", "Held by", "Standing by"], rows))
        @if seats.len() > MOST_SEATS { (parts::rest_by("mesh-tools seats")) }
    }
}
