//! A module's resources and prompts. Only its bundle knows them, so they are a page of their own, which the script
//! puts into the module's.

use super::layout::Page;
use super::parts::{self, card, heading_under, nothing, summary, table, text};
use crate::console::refusal::Refusal;
use crate::console::request::Request;
use crate::console::{paths, tool_call};
use crate::library;
use crate::output::joined;
use maud::{Markup, html};
use mesh_client::{Method, ModuleEntry, State};
use serde_json::Value;

const MOST_ROWS: usize = 500;
const LISTS: [(Method, &str); 3] = [
    (Method::ListResources, "Resources"),
    (Method::ListTemplates, "Resource templates"),
    (Method::ListPrompts, "Prompts"),
];

/// What stands for the lists on the module's page. Looking at that page launches no bundle.
pub(super) fn preview(entry: &ModuleEntry) -> Markup {
    if !LISTS.iter().any(|(method, _)| library::offers(entry, *method)) {
        return html! {};
    }

    let path = paths::under_module(&entry.name, "library");
    let is_running = entry.state == State::Ready && entry.isolate.is_none();
    let link = html! {
        p.nothing { a href=(path) { "List them" } @if !is_running { ", which may launch the bundle" } "." }
    };
    html! { div #library data-source=[is_running.then_some(&path)] { (card("Resources and prompts", link)) } }
}

pub(in crate::console) async fn page(request: &Request, name: &str) -> Result<Page, Refusal> {
    let title = "Resources and prompts";
    let mut cards = Vec::new();

    if request.wants("library") {
        let entry = tool_call::module_entry(request, name).await?;
        let client = request.client().map_err(Refusal::unavailable)?;
        for (method, title) in LISTS.into_iter().filter(|(method, _)| library::offers(&entry, *method)) {
            match library::list(&client, name, method, Some(&entry.node)).await {
                Ok(entries) if entries.is_empty() => {}
                Ok(entries) => cards.push(card(title, list(title, method, &entries))),
                Err(cause) => cards.push(card(title, nothing(&format!("They cannot be listed: {cause}")))),
            }
        }
    }

    let body = html! {
        (heading_under(name, title))
        div #library {
            @if cards.is_empty() { (card(title, nothing("It lists none."))) }
            @for card in cards { (card) }
        }
    };
    Ok(Page::under_module(format!("{title} of {name}"), body))
}

fn list(title: &str, method: Method, entries: &[Value]) -> Markup {
    let columns = if method == Method::ListPrompts {
        ["Name", "Arguments", "Description"]
    } else {
        ["URI", "Name and type", "Description"]
    };
    let rows = html! {
        @for entry in entries.iter().take(MOST_ROWS) {
            @let [name, details] = name_and_details(method, entry);
            tr {
                th.name scope="row" { (text(&name)) }
                td { (text(&details)) }
                td.wide { (summary(entry["description"].as_str().or(entry["title"].as_str()))) }
            }
        }
    };
    html! {
        div.limited { (table(title, &columns, rows)) }
        @if entries.len() > MOST_ROWS { (parts::rest_by("mesh-tools ls MODULE")) }
    }
}

fn name_and_details(method: Method, entry: &Value) -> [String; 2] {
    let strings = |keys: &[&str]| joined(keys.iter().filter_map(|key| entry[key].as_str()));
    if method == Method::ListPrompts {
        return [strings(&["name"]), library::prompt_signature(entry)];
    }
    [strings(&["uri", "uriTemplate"]), strings(&["name", "mimeType"])]
}
