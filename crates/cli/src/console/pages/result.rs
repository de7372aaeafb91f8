//! A call that the user has made: its progress, its result, and its command.

use super::job;
use super::parts::{badge, cut, nothing, text};
use crate::console::jobs::{Ending, Job};
use crate::console::request::Request;
use crate::console::tool_call;
use crate::output::plain_lines;
use maud::{Markup, html};
use mesh_mcp::json;

/// As many characters of one text as are shown, and as many parts of a result.
const LONGEST_TEXT: usize = 200_000;
const MOST_PARTS: usize = 100;
/// JSON that is nested deeper is shown as it was written.
const DEEPEST_INDENT: usize = 12;

/// `name` is `MODULE.TOOL`.
pub(super) fn card(request: &Request, name: &str, job: &Job) -> Markup {
    let (standing, outcome) = match job.ending() {
        None => (badge("warning", "running"), progress(job)),
        Some(Ending::Answered(result)) if json::member(Some(result), "isError") == Some("true") => {
            (badge("error", "tool_error"), contents(result))
        }
        Some(Ending::Answered(result)) => (badge("ok", "ok"), contents(result)),
        Some(Ending::Failed(cause)) => (badge("error", "failed"), html! { pre.bad { (block_text(cause)) } }),
        Some(Ending::Cancelled) => (badge("neutral", "cancelled"), nothing("The tool was told to stop.")),
        Some(Ending::Done) => (badge("neutral", "not called"), html! {}),
    };

    let flags = request.console.settings.flags();
    let arguments = job.arguments.get().filter(|arguments| arguments.len() <= LONGEST_TEXT / 2);
    let command = arguments.and_then(|arguments| tool_call::command(&flags, request.node_of(job), name, arguments));
    let content = html! {
        div { (outcome) }
        @if let Some(command) = command {
            div.title { h3 { "As a command" } button type="button" data-copy="command" { "Copy" } }
            pre #command { (command) }
        }
    };
    job::card(job, "Result", standing, content)
}

fn progress(job: &Job) -> Markup {
    let report = job.progress.borrow();
    let total = report.as_ref().and_then(|report| report.total).filter(|total| *total > 0.0);
    // Without a total, the bar only shows that something is going on.
    let done = total.and(report.as_ref()).map(|report| report.progress);
    html! {
        form.progress method="post" action="/cancel" {
            progress aria-label="Progress" max=[total] value=[done] {}
            button name="job" value=(job.id) { "Cancel" }
        }
        p.muted {
            @if let Some(report) = &*report {
                (report.progress) @if let Some(total) = total { " of " (total) }
                " " (text(report.message.as_deref().unwrap_or_default()))
            }
        }
    }
}

fn contents(result: &str) -> Markup {
    let [content, structured] = json::members(result, ["content", "structuredContent"]).unwrap_or_default();
    let parts = content.and_then(json::elements).unwrap_or_default();
    html! {
        @for part in parts.iter().take(MOST_PARTS) { (content_part(part)) }
        @if parts.len() > MOST_PARTS { (nothing(&format!("And {} more parts.", parts.len() - MOST_PARTS))) }
        @if let Some(structured) = structured { h3 { "Structured content" } (json_block(structured)) }
        details open[parts.is_empty() && structured.is_none()] { summary { "The whole result" } (json_block(result)) }
    }
}

fn content_part(part: &str) -> Markup {
    // An embedded resource has the same members as the other parts, one level down.
    let part = json::member(Some(part), "resource").unwrap_or(part);
    let members = json::members(part, ["uri", "text", "mimeType", "data", "blob"]).unwrap_or_default();
    let [uri, words, media_type, data, blob] = members.map(|member| member.and_then(json::lossy_string));

    html! {
        // A link is shown and not offered, since it could lead anywhere.
        @if let Some(uri) = &uri { p { code { (text(uri)) } } }
        @if let Some(words) = words {
            @if words.trim_start().starts_with(['{', '[']) && json::is_valid(&words) {
                (json_block(&words))
            } @else {
                pre { (block_text(&words)) }
            }
        } @else if let Some(base64) = data.or(blob) {
            (media(&media_type.unwrap_or_default(), &base64))
        } @else if uri.is_none() {
            (json_block(part))
        }
    }
}

/// In an `img` element, even SVG can neither run a script nor load anything.
fn media(media_type: &str, base64: &str) -> Markup {
    let essence = media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    let (kind, subtype) = essence.split_once('/').unwrap_or_default();
    let is_plain = subtype.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    let source = format!("data:{essence};base64,{base64}");

    match kind {
        "image" if is_plain => html! { img.result src=(source) alt={ "An image in the result, " (essence) }; },
        "audio" if is_plain => html! { audio controls src=(source) {} },
        _ => nothing(&format!("About {} bytes of {media_type:.100}, which are not shown.", base64.len() / 4 * 3)),
    }
}

fn block_text(text: &str) -> String {
    plain_lines(&cut(text, LONGEST_TEXT))
}

pub(super) fn json_block(json: &str) -> Markup {
    let shown = if json.len() > LONGEST_TEXT { json.to_owned() } else { indented(json.trim(), 0) };
    html! { pre { (block_text(&shown)) } }
}

/// Numbers keep their digits, which they would not in a parsed tree.
fn indented(json: &str, depth: usize) -> String {
    let inner = |value| indented(value, depth + 1);
    let (lines, brackets): (Vec<_>, _) = match (json::entries(json), json::elements(json)) {
        _ if depth == DEEPEST_INDENT => return json.to_owned(),
        (Some(members), _) => {
            (members.iter().map(|(key, value)| format!("{}: {}", json::quote(key), inner(value))).collect(), ['{', '}'])
        }
        (_, Some(elements)) => (elements.into_iter().map(inner).collect(), ['[', ']']),
        (None, None) => return json.to_owned(),
    };
    if lines.is_empty() {
        return String::from_iter(brackets);
    }

    let margin = "  ".repeat(depth);
    format!("{}\n{margin}  {}\n{margin}{}", brackets[0], lines.join(&format!(",\n{margin}  ")), brackets[1])
}

#[cfg(test)]
mod tests {
    #[test]
    fn indenting_changes_only_the_spaces() {
        let shown = super::indented(r#"{"n":12345678901234567890123,"a":[1.50,{}],"s":"x,{"}"#, 0);
        assert_eq!(
            shown,
            "{\n  \"n\": 12345678901234567890123,\n  \"a\": [\n    1.50,\n    {}\n  ],\n  \"s\": \"x,{\"\n}"
        );
    }
}
