//! One tool: what it takes, a form to try it, and how the call goes.

use super::layout::Page;
use super::parts::{card, cut, heading_under, nothing, prose, table, text, ticket};
use super::result;
use crate::console::fields::Fields;
use crate::console::jobs::Job;
use crate::console::paths;
use crate::console::refusal::Refusal;
use crate::console::request::Request;
use crate::console::schema_form::{self, Control, Field};
use crate::console::tool_call::ListedTool;
use maud::{Markup, html};
use mesh_mcp::json;

/// MCP's annotations, and the word for each that is true.
const HINTS: [(&str, &str); 3] =
    [("readOnlyHint", "read-only"), ("destructiveHint", "destructive"), ("idempotentHint", "idempotent")];

pub(in crate::console) async fn page(request: &Request, module: &str) -> Result<Page, Refusal> {
    let name = request.query.get("name");
    let title = format!("{module}.{name}");
    let job = request.job(&paths::tool(module, name));
    let outcome = match &job {
        Some(job) if request.wants("job") => result::card(request, &title, job),
        _ => html! {},
    };
    if !request.wants_all() {
        return Ok(Page::under_module(title, outcome));
    }

    let tool = match ListedTool::find(request, module).await {
        Ok(tool) => tool,
        // The call's outcome is worth showing even if the tool is gone by now.
        Err(refusal) if job.is_some() => {
            let body = html! { (heading_under(module, name)) (nothing(&refusal.message)) (outcome) };
            return Ok(Page::under_module(title, body));
        }
        Err(refusal) => return Err(refusal),
    };

    let annotations = tool.entry.annotations.clone().unwrap_or_default();
    let body = html! {
        (heading_under(module, name))
        p.hints {
            @if let Some(title) = &tool.entry.title { span { (text(title)) } }
            @for (hint, word) in HINTS { @if annotations[hint] == true { span.tag { (word) } } }
        }
        @if let Some(description) = &tool.entry.description { (prose(description)) }
        div.columns {
            div {
                @if request.console.is_read_only {
                    (card("Parameters", parameters(&tool)))
                } @else {
                    (form(request, &tool, job.as_deref()))
                }
                details.card {
                    summary { "Schema" }
                    (result::json_block(&tool.schema().to_string()))
                }
            }
            div { (outcome) }
        }
    };
    Ok(Page::under_module(title, body))
}

fn parameters(tool: &ListedTool) -> Markup {
    let fields = schema_form::fields(tool.schema());
    if fields.is_empty() {
        return nothing("Its schema names none.");
    }
    let rows = html! {
        @for field in &fields {
            tr {
                th.name scope="row" { (text(field.key)) }
                td { (facts(field)) }
                td { (text(field.schema["description"].as_str().unwrap_or_default())) }
            }
        }
    };
    table("Parameters", &["Name", "Type", "Description"], rows)
}

fn facts(field: &Field<'_>) -> String {
    text(&format!("{}{}", field.type_name, if field.is_required { ", required" } else { "" }))
}

/// It is filled in as it was for the `job`, so that the call can be changed and made again.
fn form(request: &Request, tool: &ListedTool, job: Option<&Job>) -> Markup {
    let typed = job.map(|job| job.form.clone()).unwrap_or_default();
    let is_json = typed.get("mode") == "json";
    let sent = job.and_then(|job| job.arguments.get()).filter(|_| !is_json);
    let fields = schema_form::fields(tool.schema());
    let nodes = request.nodes_to_change(&tool.module).unwrap_or_default();

    // The style sheet shows only the part that is chosen, and each part keeps what was typed in it.
    html! {
        form.card.arguments method="post" action=(paths::tool(&tool.module, &tool.name)) {
            (ticket())
            div.title {
                h2 { "Arguments" }
                div.modes role="radiogroup" aria-label="How to enter them" {
                    label { input type="radio" name="mode" value="form" checked[!is_json]; "Form" }
                    label { input type="radio" name="mode" value="json" checked[is_json]; "JSON" }
                }
            }
            div.as-form {
                @if fields.is_empty() { p.muted { "Its schema names no parameter. To send some anyway, use JSON." } }
                @for field in &fields { (control(field, &typed)) }
            }
            div.as-json {
                label for="json" { "One JSON object " span.muted { "sent instead of the form's fields" } }
                textarea #json name="json" rows="10" spellcheck="false" placeholder="{}" {
                    "\n" (sent.map_or(typed.get("json"), String::as_str))
                }
            }

            @if nodes.len() > 1 {
                label for="node" { "Node" }
                select #node name="node" {
                    option value="" { "any" }
                    @for node in &nodes { option value=(node) selected[node == typed.get("node")] { (text(node)) } }
                }
            }
            div.buttons {
                button.primary { "Call" }
                button name="action" value="command" { "Show as a command" }
                span.muted { "Ctrl+Enter calls" }
            }
        }
    }
}

fn control(field: &Field<'_>, typed: &Fields) -> Markup {
    let (name, value) = (&field.name, typed.get(&field.name));
    let default = field.schema.get("default").map(|default| cut(&json::display(&default.to_string()), 80));
    let default = default.map(|default| format!("default: {default}"));
    let description = field.schema["description"].as_str().or(field.schema["title"].as_str());
    let about = description.map(|_| format!("about-{name}"));

    html! {
        label for=(name) { span.name { (text(field.key)) } " " span.muted { (facts(field)) } }
        @match &field.control {
            Control::Choice(values) => select id=(name) name=(name) aria-describedby=[&about] {
                option value="" { (default.as_deref().unwrap_or("not set")) }
                @for choice in values {
                    option value=(choice) selected[choice == value] { (text(&json::display(choice))) }
                }
            },
            Control::Number => input id=(name) name=(name) value=(value)
                placeholder=[&default] aria-describedby=[&about] autocomplete="off";,
            // A browser drops the first line end of a text area, so one is put there for it to drop.
            Control::Text | Control::Json => textarea id=(name) name=(name) rows="1" spellcheck="false"
                placeholder=[&default] aria-describedby=[&about] { "\n" (value) },
        }
        @if let Some(description) = description { div.muted id=[&about] { (prose(description)) } }
    }
}
