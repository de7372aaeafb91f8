//! What the node says that it serves.

use crate::lease::{self, Tenure};
use crate::{node::Node, served::Served};
use mesh_client::Subjects;
use mesh_supervisor::{State, Status, Tool};
use serde::Serialize;
use serde_json::value::RawValue;

/// What a page needs beside its modules.
const PAGE_FRAME: usize = 512;

#[derive(Serialize)]
pub(crate) struct Entry {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    state: &'static str,
    pids: Vec<u32>,
    launches: u64,
    error: Option<String>,
    version: Option<String>,
    revision: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stopping: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    longest_call_ms: Option<u128>,
    registrations: Vec<Registration>,
}

#[derive(Serialize, Default)]
struct Registration {
    module: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    seat: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    exclusive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<u64>,
    tools: Vec<ToolEntry>,
}

#[derive(Serialize)]
struct ToolEntry {
    name: String,
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<Box<RawValue>>,
    #[serde(flatten)]
    details: Option<Details>,
}

#[derive(Serialize)]
struct Details {
    description: Option<String>,
    input: Option<Box<RawValue>>,
    output: Option<Box<RawValue>>,
}

#[derive(Serialize)]
pub(crate) struct Page<'a> {
    node: &'a str,
    version: &'static str,
    modules: Vec<Box<RawValue>>,
    /// Ask again with this as `after` for the rest.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

pub(crate) fn state_name(state: State) -> &'static str {
    match state {
        State::Starting => "starting",
        State::Ready => "ready",
        State::Idle => "idle",
        State::Failed => "failed",
    }
}

/// The entry, with schemas, that a node would give for a module in this state.
pub fn describe(status: &Status) -> Result<mesh_client::ModuleEntry, serde_json::Error> {
    serde_json::from_str(&serde_json::to_string(&plain_entry(status, &Subjects::new("mesh"), true))?)
}

/// `alone` is for an entry that is asked for by itself, which also has the node and the schemas.
pub(crate) fn entry(served: &Served, alone: bool) -> Entry {
    let (bus, tenures) = (&served.counter.bus, &served.host.tenures);
    let mut entry = plain_entry(&served.statuses.borrow(), &bus.subjects, alone);
    (entry.node, entry.stopping) = (alone.then(|| bus.node.clone()), served.is_stopping());
    for seat in entry.registrations.iter_mut().filter(|group| group.exclusive) {
        seat.token = lease::fence(tenures, &seat.module, &bus.node).ok();
        seat.held = Some(seat.token.is_some());
        if let Some(Tenure::Barred(cause)) = tenures.borrow().get(&seat.module) {
            entry.error.get_or_insert_with(|| format!("cannot hold the seat {}: {cause}", seat.module));
        }
    }
    entry
}

fn plain_entry(status: &Status, subjects: &Subjects, details: bool) -> Entry {
    let (config, listing) = (&status.config, status.listing.as_deref());
    let tools = listing.map_or(&[][..], |listing| &listing.tools);
    let has = |seats: &[String], seat: &str| seats.iter().any(|other| other == seat);
    let for_seat = |seat: &str| {
        let (held, exclusive) = (Some(has(&config.seats, seat)), has(&config.exclusive_seats, seat));
        Registration { module: seat.to_owned(), seat: true, held, exclusive, ..Registration::default() }
    };
    let mut own = Registration { module: config.name.clone(), ..Registration::default() };
    let mut seats: Vec<Registration> = Vec::new();
    for tool in tools {
        let Some((seat, verb)) = tool.seat_and_verb() else {
            own.tools.push(tool_entry(tool, &tool.name, subjects.tool(&config.name, &tool.name), details));
            continue;
        };
        let at = seats
            .iter()
            .position(|group| group.module == seat)
            .unwrap_or_else(|| (seats.len(), seats.push(for_seat(seat))).0);
        let by_seat = seats[at].exclusive || seats[at].held == Some(true);
        let subject = if by_seat { subjects.seat(seat, verb) } else { subjects.tool(&config.name, &tool.name) };
        seats[at].tools.push(tool_entry(tool, verb, subject, details));
    }
    for seat in config.seats.iter().chain(&config.exclusive_seats) {
        if !seats.iter().any(|group| group.module == *seat) {
            seats.push(for_seat(seat));
        }
    }
    Entry {
        name: config.name.clone(),
        node: None,
        state: state_name(status.state),
        pids: status.pids(),
        launches: status.launches,
        error: status.error.clone(),
        version: listing.and_then(|listing| listing.version.clone()),
        revision: listing.map(|listing| listing.revision.clone()),
        stopping: false,
        longest_call_ms: details.then(|| config.longest_call().as_millis()),
        registrations: Some(own).filter(|own| !own.tools.is_empty()).into_iter().chain(seats).collect(),
    }
}

fn tool_entry(tool: &Tool, name: &str, subject: String, details: bool) -> ToolEntry {
    let details = details.then(|| Details {
        description: tool.description.clone(),
        input: tool.input.clone(),
        output: tool.output.clone(),
    });
    ToolEntry {
        name: name.to_owned(),
        subject,
        title: tool.title.clone(),
        annotations: tool.annotations.clone(),
        details,
    }
}

/// As many of the modules named after `after` as fit in one message, and at least one.
pub(crate) fn page<'a>(node: &'a Node, after: &str) -> Page<'a> {
    let mut page = Page { node: &node.bus.node, version: crate::VERSION, modules: Vec::new(), next: None };
    let (mut size, mut last) = (PAGE_FRAME, None);
    for served in node.all().iter().filter(|served| served.counter.module.as_str() > after) {
        let Ok(entry) = serde_json::value::to_raw_value(&entry(served, false)) else { continue };
        size += entry.get().len() + 1;
        if size > node.bus.client.max_payload() && last.is_some() {
            page.next = last;
            break;
        }
        last = Some(served.counter.module.clone());
        page.modules.push(entry);
    }
    page
}
