//! What the node says that it serves. Each caller is shown only what some rule could grant it.

use crate::access::{View, Viewer};
use crate::bus::{Bus, ReplyTo};
use crate::module::BusModule;
use crate::module::state::shown_state;
use crate::module::tenure::Tenure;
use mesh_config::ModuleConfig;
use mesh_protocol::{Catalogue, ModuleEntry, Registration, State, Subjects, ToolEntry};
use mesh_supervisor::{Status, Tool};
use serde_json::value::RawValue;
use std::collections::HashMap;
use std::sync::Arc;

/// What a page needs beside its modules.
const PAGE_OVERHEAD: usize = 512;

/// JSON as a bundle wrote it.
type Raw = Box<RawValue>;

#[derive(Clone, Copy, PartialEq)]
enum Detail {
    /// No tools.
    Brief,
    Names,
    /// Descriptions and schemas too.
    Schemas,
}

/// The entry, with schemas, that a node would give for a module in this state.
pub fn describe(status: &Status) -> Result<ModuleEntry, serde_json::Error> {
    Ok(mesh_client::with_values(entry_of_status(status, &Subjects::new("mesh"), &View::All, Detail::Schemas)))
}

/// Answers a request for one module's entry.
pub(crate) fn reply_with_entry(module: &Arc<BusModule>, viewer: Viewer, is_brief: bool, to: Option<ReplyTo>) {
    if is_brief {
        return reply_briefly(module, &viewer, to);
    }
    let Some(to) = to else { return };

    let asked = module.clone();
    let entry = move || crate::to_json(&lone_entry(&asked, &viewer, Detail::Schemas));
    module.entry_lane.reply(module.bus(), to, module.name(), std::iter::once_with(entry));
}

/// Answers with a module's entry, without its tools.
pub(crate) fn reply_briefly(module: &BusModule, viewer: &Viewer, to: Option<ReplyTo>) {
    if let Some(to) = to {
        module.bus().reply_json(to, module.name(), &lone_entry(module, viewer, Detail::Brief));
    }
}

/// Whoever names a module is told where it is and how long a call may take, whatever its rights.
fn lone_entry(module: &BusModule, viewer: &Viewer, detail: Detail) -> ModuleEntry<Raw> {
    let mut entry = entry(module, viewer, detail).unwrap_or_else(|| {
        let mut bare = outline(&module.config(), module.shown_state(), detail);
        bare.restricted = true;
        bare.stopping = module.is_stopping();
        bare
    });
    entry.node = module.bus().node.clone();
    entry
}

/// As many of the modules named after `after` as fit in one message, and at least one. `modules` are sorted by name.
pub(crate) fn page(bus: &Bus, modules: &[Arc<BusModule>], viewer: &Viewer, after: &str) -> Catalogue<Raw> {
    let mut page = Catalogue::new(&bus.node, crate::VERSION);
    page.id = mesh_supervisor::node_id().to_owned();
    let mut size = PAGE_OVERHEAD;
    let mut last = None;

    for module in modules.iter().filter(|module| module.name() > after) {
        let Some(entry) = entry(module, viewer, Detail::Names) else { continue };
        let Ok(entry) = serde_json::value::to_raw_value(&entry) else { continue };
        size += entry.get().len() + 1;
        if size > bus.max_payload() && last.is_some() {
            page.next = last.map(str::to_owned);
            break;
        }

        last = Some(module.name());
        page.modules.push(entry);
    }
    page
}

/// `None` if the viewer may do nothing at the module.
fn entry(module: &BusModule, viewer: &Viewer, detail: Detail) -> Option<ModuleEntry<Raw>> {
    let (status, view) = (module.supervisor.status(), module.view(viewer));
    if !view.shows_module(status.listing.as_deref()) {
        return None;
    }

    let mesh = &module.bus().subjects;
    let subjects = viewer.origin.speaker().map_or_else(|| mesh.clone(), |name| mesh.of_caller(name));
    let mut entry = entry_of_status(&status, &subjects, &view, detail);
    entry.restricted = module.has_rules() || status.config.needs_name();
    entry.stopping = module.is_stopping();
    if detail != Detail::Brief && module.supervisor.list_through(&viewer.origin) {
        entry.state = State::Starting;
    }

    for seat in entry.registrations.iter_mut().filter(|registration| registration.exclusive) {
        seat.token = module.tenures().token(&seat.module).ok();
        seat.held = Some(seat.token.is_some());
        if let Some(Tenure::Barred(cause)) = module.tenures().get(&seat.module) {
            entry.error.get_or_insert_with(|| format!("cannot hold the seat {}: {cause}", seat.module));
        }
    }
    Some(entry)
}

fn outline(config: &ModuleConfig, state: State, detail: Detail) -> ModuleEntry<Raw> {
    let mut entry = ModuleEntry::new(&config.name, state);
    entry.isolate = config.isolate.map(|isolate| isolate.name().to_owned());
    if detail != Detail::Names {
        entry.longest_call_ms = Some(config.longest_call().as_millis().try_into().unwrap_or(u64::MAX));
    }
    entry
}

fn entry_of_status(status: &Status, subjects: &Subjects, view: &View, detail: Detail) -> ModuleEntry<Raw> {
    let mut entry = outline(&status.config, shown_state(status), detail);
    entry.pids = status.pids();
    entry.launches = status.launches;
    entry.error = status.error.clone();
    entry.error_time = status.cause_time.map(crate::timestamp);
    entry.asks = status.config.asks.clone();
    if status.config.is_remote() {
        entry.sources.push(mesh_supervisor::node_id().to_owned());
        entry.sources.extend(status.listing.iter().flat_map(|listing| listing.sources.clone()));
    }

    let mut tools: &[Tool] = &[];
    if let Some(listing) = &status.listing {
        entry.version = listing.version.clone();
        entry.revision = Some(listing.revision.clone());
        entry.capabilities = listing.capabilities.as_deref().and_then(mended);
        if detail == Detail::Schemas {
            entry.capabilities = listing.capabilities.clone();
            entry.instructions = listing.instructions.clone();
            entry.server_info = listing.server_info.clone();
        }
        if let Some(narrowed) = entry.capabilities.as_deref().and_then(|all| view.narrow(all.get())) {
            entry.capabilities = RawValue::from_string(narrowed).ok();
        }
        tools = &listing.tools;
    }

    if detail != Detail::Brief {
        let shown: Vec<_> = tools.iter().filter(|tool| view.shows_tool(tool)).collect();
        entry.registrations = registrations(&status.config, &shown, subjects, detail);
        if shown.len() < tools.len() {
            entry.registrations.retain(|registration| !registration.tools.is_empty());
        }
    }
    entry
}

/// The module's own tools, if it has any, and then each seat that it lists verbs of or is given.
fn registrations(
    config: &ModuleConfig,
    tools: &[&Tool],
    subjects: &Subjects,
    detail: Detail,
) -> Vec<Registration<Raw>> {
    let mut own = Registration::new(&config.name);
    let mut seats = Seats::default();
    let is_split = tools.iter().any(|tool| tool.seat_and_verb().is_some());

    for (position, tool) in tools.iter().enumerate() {
        let tool_entry = |name, subject| match detail {
            Detail::Schemas => detailed_entry(tool, name, subject, is_split.then_some(position)),
            Detail::Names | Detail::Brief => {
                ToolEntry::new(name, subject, tool.title.clone(), tool.annotations.as_deref().and_then(mended))
            }
        };
        let Some((seat, verb)) = tool.seat_and_verb() else {
            own.tools.push(tool_entry(&tool.name, subjects.tool(&config.name, &tool.name)));
            continue;
        };

        let registration = seats.registration(config, seat);
        let is_given = registration.exclusive || registration.held == Some(true);
        let subject = if is_given { subjects.seat(seat, verb) } else { subjects.tool(&config.name, &tool.name) };
        registration.tools.push(tool_entry(verb, subject));
    }
    for seat in config.seats.iter().chain(&config.exclusive_seats) {
        seats.registration(config, seat);
    }

    let mut registrations = seats.registrations;
    if !own.tools.is_empty() {
        registrations.insert(0, own);
    }
    registrations
}

/// The seats' registrations, in the order that they were first named.
#[derive(Default)]
struct Seats<'a> {
    registrations: Vec<Registration<Raw>>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Seats<'a> {
    /// Finds the seat's registration, or adds it.
    fn registration(&mut self, config: &ModuleConfig, seat: &'a str) -> &mut Registration<Raw> {
        let place = *self.places.entry(seat).or_insert(self.registrations.len());
        if place == self.registrations.len() {
            let mut registration = Registration::new(seat);
            registration.seat = true;
            registration.held = Some(config.seats.iter().any(|other| other == seat));
            registration.exclusive = config.exclusive_seats.iter().any(|other| other == seat);
            self.registrations.push(registration);
        }
        &mut self.registrations[place]
    }
}

fn detailed_entry(tool: &Tool, name: &str, subject: String, list_position: Option<usize>) -> ToolEntry<Raw> {
    let entry = ToolEntry::new(name, subject, tool.title.clone(), tool.annotations.clone());
    let mut entry = entry.with_details(tool.description.clone(), tool.input.clone(), tool.output.clone());
    entry.other = tool.other.clone();
    entry.list_position = list_position;
    entry
}

/// A page holds many modules, and a strict reader would refuse them all over one bundle's odd JSON.
fn mended(json: &RawValue) -> Option<Raw> {
    RawValue::from_string(mesh_mcp::json::mend(json.get())).ok()
}
