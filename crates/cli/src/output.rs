//! Results on stdout.

use mesh_client::{ModuleEntry, Registration};
use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

/// Unlike `println!`, a closed pipe is an error and no panic.
pub(crate) fn print(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub(crate) fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(print(serde_json::to_string(value)?)?)
}

/// Text from a bundle, on one line and unable to steer the terminal.
pub(crate) fn plain(text: &str) -> String {
    mesh_process::printable(text.replace(['\n', '\r', '\t'], " ").as_bytes()).into_owned()
}

/// The same, but with its lines and tabs.
pub(crate) fn plain_lines(text: &str) -> String {
    let clean = |line: &str| line.trim_end_matches('\r').split('\t').map(plain).collect::<Vec<_>>().join("\t");
    text.split('\n').map(clean).collect::<Vec<_>>().join("\n")
}

/// Prints a bundle's text: unchanged to a file or a pipe, but unable to steer a terminal.
pub(crate) fn print_text(text: &str) -> io::Result<()> {
    let text = text.strip_suffix('\n').unwrap_or(text);
    if io::stdout().is_terminal() { print(plain_lines(text)) } else { print(text) }
}

/// A tool's answer: a string as its text, anything else as the JSON that it is.
pub(crate) fn print_answer(body: &[u8], json: bool) -> io::Result<()> {
    let body = String::from_utf8_lossy(body);
    let for_a_person = || wrapped_lines(&body).filter(|_| io::stdout().is_terminal());
    match mesh_mcp::json::lossy_string(body.trim()).or_else(for_a_person) {
        Some(text) if !json => print_text(&text),
        _ => print_text(body.trim()),
    }
}

/// The text in an answer such as `{"content": "one\ntwo"}`, which is how many servers return a file or a listing.
fn wrapped_lines(answer: &str) -> Option<Cow<'_, str>> {
    let [(_, value)] = mesh_mcp::json::entries(answer)?[..] else { return None };
    mesh_mcp::json::lossy_string(value).filter(|text| text.contains('\n'))
}

/// Columns without borders. `header` has the titles with commas between.
pub(crate) fn table(header: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header.split(','));
    table.add_rows(rows.into_iter().map(|row| row.into_iter().map(|cell| plain(&cell))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub(crate) fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A cause, after the second at which it happened. An older node gives no time.
pub(crate) fn dated(cause: &Option<String>, time: &Option<String>) -> String {
    let Some(cause) = cause else { return String::new() };
    match time.as_deref().map(humantime::parse_rfc3339) {
        Some(Ok(time)) => format!("{} {cause}", humantime::format_rfc3339_seconds(time)),
        Some(Err(_)) | None => cause.clone(),
    }
}

/// A time in RFC 3339, without its fraction.
pub(crate) fn to_the_second(time: &str) -> String {
    let parsed = humantime::parse_rfc3339(time);
    parsed.map_or_else(|_| time.to_owned(), |time| humantime::format_rfc3339_seconds(time).to_string())
}

/// The two largest units.
pub(crate) fn age(millis: u64) -> String {
    let exact = if millis < 1000 { Duration::from_millis(millis) } else { Duration::from_secs(millis / 1000) };
    humantime::format_duration(exact).to_string().split(' ').take(2).collect()
}

pub(crate) fn seat_standing(seat: &Registration) -> &'static str {
    match (seat.held == Some(true), seat.exclusive) {
        (true, _) => "held",
        (false, true) => "standby",
        (false, false) => "not held",
    }
}

/// A module's registrations, each tool with its parameters and what it does.
pub(crate) fn describe(entry: &ModuleEntry) -> String {
    let place = if entry.node.is_empty() { String::new() } else { format!(" on {}", entry.node) };
    let facts = [Some(entry.state.to_string()), entry.version.as_ref().map(|version| format!("version {version}"))];
    let facts = facts.into_iter().chain([entry.revision.as_ref().map(|revision| format!("MCP {revision}"))]).flatten();
    let mut lines = vec![format!("{}{place}: {}", entry.name, joined(facts))];
    if entry.error.is_some() {
        lines.push(format!("  last cause: {}", dated(&entry.error, &entry.error_time)));
    }
    if let Some(instructions) = &entry.instructions {
        lines.push("  instructions".to_owned());
        lines.extend(instructions.trim().lines().map(|line| format!("    {line}")));
    }
    for group in &entry.registrations {
        lines.push(if group.seat {
            format!("  seat {} ({})", group.module, seat_standing(group))
        } else {
            "  tools".to_owned()
        });
        for tool in &group.tools {
            lines.push(format!(
                "    {}({})  {}",
                tool.name,
                crate::arguments::signature(tool.input.as_ref()),
                tool.subject
            ));
            let about =
                tool.description.as_deref().or(tool.title.as_deref()).and_then(|text| text.trim().lines().next());
            lines.extend(about.map(|about| format!("        {about}")));
        }
    }
    lines.iter().map(|line| plain(line)).collect::<Vec<_>>().join("\n")
}
