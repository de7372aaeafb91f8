//! One module: how each copy is doing, what it offers, its versions, its calls and its log.

use super::layout::Page;
use super::parts::{self, card, nothing, prose, summary, table, text};
use super::{calls, library, plots};
use crate::console::refusal::Refusal;
use crate::console::request::Request;
use crate::console::snapshot::{ModuleCopy, Node};
use crate::console::{paths, problems, tool_call};
use crate::output::{age, joined};
use bytesize::ByteSize;
use futures_util::future::join_all;
use maud::{Markup, html};
use mesh_client::{ModuleEntry, State};
use mesh_protocol::recent::CallFilter;
use std::time::Duration;

const CALLS_SHOWN: usize = 15;
const LOG_LINES_SHOWN: usize = 300;
/// A node reads files to tell its versions, which must not hold the rest of the page up.
const VERSIONS_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::console) async fn page(request: &Request, name: &str) -> Result<Page, Refusal> {
    let copies = request.copies(name)?;
    let nodes: Vec<_> = copies.iter().map(|copy| copy.node).filter(|node| node.takes_commands()).collect();
    let filter = CallFilter { module: name.to_owned(), ..CallFilter::default() };

    // These are read again only when a child has been launched or has changed its state or its tools.
    let described = format!("described-{:08x}", fingerprint(&copies));
    let describe = async {
        if request.has_version(&described) { (html! {}, true) } else { description(request, &nodes, name).await }
    };
    let ((description, is_whole), calls, log) =
        tokio::join!(describe, calls::list(request, &nodes, filter, CALLS_SHOWN), log(request, &nodes, name));

    let history = request.console.history.borrow();
    let problems = problems::of_module(name, &copies, &history);
    let may_change = !request.console.is_read_only && !nodes.is_empty();
    let body = html! {
        div #top .stale[request.snapshot.bus_problem.is_some()] data-live {
            nav.trail aria-label="Where you are" { a href="/" { "Overview" } }
            div.title {
                h1 { (text(name)) }
                @if let Some(worst) = copies.iter().min_by_key(|copy| copy.rank()) { (parts::state_of(worst)) }
                nav.jumps aria-label="On this page" {
                    a href="#description" { "Tools" } a href="#calls" { "Calls" } a href="#log" { "Log" }
                }
                div.actions {
                    @if may_change {
                        a.button href=(paths::under_module(name, "restart")) { "Restart…" }
                        a.button href=(paths::under_module(name, "rollback")) { "Roll back…" }
                    }
                }
            }
            div { @if !problems.is_empty() { (card("Needs attention", parts::problem_list(&problems))) } }
            div { @if !nodes.is_empty() { (plots::traffic(&history, Some(name))) } }
            (card("Children", children(&copies)))
        }
        div #description data-live data-version=[is_whole.then_some(&described)] { (description) }
        section #calls .card data-live {
            div.title {
                h2 { "Recent calls" }
                a href=(paths::with_query("/calls", &[("module", name), ("failed", "1")])) { "Failed only" }
                a href=(paths::with_query("/calls", &[("module", name), ("slow", "1s")])) { "Slow only" }
            }
            (calls)
        }
        section #log .card data-live { h2 { "Log" } (log) }
    };
    Ok(Page::under_module(name.to_owned(), body))
}

fn fingerprint(copies: &[ModuleCopy<'_>]) -> u32 {
    let facts = copies.iter().map(|ModuleCopy { node, status, tools }| {
        let has_ended = status.probation_ends.is_none();
        let tools = tools.map(|tools| tools.checksum);
        format!("{} {} {} {} {tools:?} {has_ended}", node.name(), node.takes_commands(), status.state, status.launches)
    });
    crc32fast::hash(joined(facts).as_bytes())
}

fn children(copies: &[ModuleCopy<'_>]) -> Markup {
    let rows = html! {
        @for copy in copies {
            @let status = copy.status;
            @let is_shared = |pid: &&u32| !status.children.iter().any(|child| child.pids.contains(pid));
            tr {
                th.name scope="row" { (text(copy.node.name())) }
                td { (parts::state_of(copy)) }
                td {
                    (text(&joined(&status.version)))
                    @if let Some(end) = &status.probation_ends {
                        p.muted { "on probation until " (parts::time(end)) " UTC" }
                    }
                }
                td { (joined(status.pids.iter().filter(is_shared))) }
                td.number { (joined(status.uptime_ms.map(age))) }
                td.number { (joined((status.memory > 0).then_some(ByteSize(status.memory)))) }
                td.number { (status.launches) }
                @for count in [status.calls, status.errors, status.in_flight + status.queued] {
                    td.number { @if copy.node.takes_commands() { (count) } @else { "–" } }
                }
            }
        }
    };
    let columns =
        ["Node", "State", "Version", "Processes", "#Uptime", "#Memory", "#Launches", "#Calls", "#Errors", "#Open"];
    html! { (table("Children", &columns, rows)) div { (callers_children(copies)) } div { (last_words(copies)) } }
}

fn callers_children(copies: &[ModuleCopy<'_>]) -> Markup {
    if copies.iter().all(|copy| copy.status.children.is_empty()) {
        return html! {};
    }
    let rows = html! {
        @for copy in copies {
            @for child in &copy.status.children {
                tr {
                    th.name scope="row" { (text(&child.caller)) }
                    td { (text(copy.node.name())) }
                    td { (parts::state(child.state)) }
                    td { (joined(&child.pids)) }
                    td.wide { p.cause { (text(&joined(&child.last_cause))) } }
                }
            }
        }
    };
    let columns = ["Caller", "Node", "State", "Processes", "Last words"];
    html! { h3 { "For each caller" } (table("Children for each caller", &columns, rows)) }
}

fn last_words(copies: &[ModuleCopy<'_>]) -> Markup {
    html! {
        @for copy in copies {
            @if let Some(cause) = &copy.status.last_cause {
                h3 {
                    "Last words on " (text(copy.node.name()))
                    @if let Some(when) = &copy.status.last_cause_time {
                        span.muted { " at " (parts::time(when)) " UTC" }
                    }
                }
                pre { (text(cause)) }
            }
        }
    }
}

/// What it offers and its versions, and whether that is all there or is worth asking for again.
async fn description(request: &Request, nodes: &[&Node], name: &str) -> (Markup, bool) {
    let (entry, versions) = tokio::join!(tool_call::module_entry(request, name), versions(request, nodes, name));
    let is_whole = entry.is_ok();
    let markup = html! {
        @match entry {
            Ok(entry) => {
                (card("Tools", tools(&entry)))
                (library::preview(&entry))
            }
            Err(refusal) => (card("Tools", nothing(&format!("They cannot be listed: {}", refusal.message)))),
        }
        @if !nodes.is_empty() { (card("Versions", versions)) }
    };
    (markup, is_whole)
}

fn tools(entry: &ModuleEntry) -> Markup {
    let rows = html! {
        @for (name, tool) in entry.tools() {
            tr {
                th scope="row" { a.name href=(paths::tool(&entry.name, &name)) { (text(&name)) } }
                td { code { (parts::cut(&text(&crate::arguments::signature(tool.input.as_ref())), 120)) } }
                td.wide { (summary(tool.description.as_deref().or(tool.title.as_deref()))) }
            }
        }
    };
    html! {
        @if let Some(instructions) = &entry.instructions { (prose(instructions)) }
        @if entry.tools().next().is_some() {
            div.limited { (table("Tools", &["Tool", "Parameters", "Description"], rows)) }
        } @else if entry.restricted {
            (nothing("Its access rules show this caller no tool. Start the console with --as NAME to see a caller's."))
        } @else if matches!(entry.state, State::Starting | State::Failed) {
            (nothing("Its tools are not known until it has started."))
        } @else {
            (nothing("It lists no tool."))
        }
    }
}

async fn versions(request: &Request, nodes: &[&Node], name: &str) -> Markup {
    let Ok(client) = request.client() else { return nothing("They cannot be read without the bus.") };
    let ask = async |node: &&Node| {
        let answer = tokio::time::timeout(VERSIONS_TIMEOUT, client.node(node.name()).versions(name)).await;
        answer.map_err(|_| "it takes too long; load the page again".to_owned())?.map_err(|error| error.to_string())
    };

    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for (node, answer) in nodes.iter().zip(join_all(nodes.iter().map(ask)).await) {
        match answer {
            Ok(versions) => rows.extend(crate::versions::rows(node.name(), &versions)),
            Err(cause) => failures.push(parts::left_out(node.name(), cause)),
        }
    }
    let rows = html! { @for row in &rows { tr { @for cell in row { td { (text(cell)) } } } } };
    html! {
        @for failure in failures { (failure) }
        (table("Versions", &["Node", "Standing", "Id", "Version", "Time", "Note"], rows))
    }
}

async fn log(request: &Request, nodes: &[&Node], name: &str) -> Markup {
    let Some(client) = request.client().ok().filter(|_| !nodes.is_empty()) else {
        return nothing("There is no node that this user can ask for the log.");
    };

    let (mut lines, mut failures) = (Vec::new(), Vec::new());
    let answers = join_all(nodes.iter().map(async |node| client.node(node.name()).logs(name, 0).await)).await;
    for (node, answer) in nodes.iter().zip(answers) {
        match answer {
            Ok(more) => lines.extend(more.into_iter().map(|line| (node.name(), line))),
            Err(error) => failures.push(parts::left_out(node.name(), error)),
        }
    }
    lines.sort_by(|(_, a), (_, b)| a.time.cmp(&b.time));

    html! {
        div { @for failure in failures { (failure) } }
        div.log role="region" aria-label="Log" tabindex="0" {
            div {
                @if lines.is_empty() { (nothing("Nothing has been logged.")) }
                @for (node, line) in &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..] {
                    div {
                        (parts::time(&line.time))
                        @if nodes.len() > 1 { span.muted { (text(node)) } }
                        span { (text(&line.text)) }
                    }
                }
            }
        }
    }
}
