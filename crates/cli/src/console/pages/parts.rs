//! The small pieces that several pages are made of.

use crate::console::problems::{Problem, Severity};
use crate::console::snapshot::ModuleCopy;
use crate::console::{jobs, paths};
use crate::output::{plain, plain_lines};
use maud::{Markup, html};
use mesh_client::State;
use std::time::SystemTime;

/// As many characters of a name, and of a description or a cause, as are shown.
const LONGEST_LINE: usize = 2000;
const LONGEST_PROSE: usize = 20_000;
/// How many problems a page lists.
const MOST_PROBLEMS: usize = 12;

/// Somebody else's text on one line, without the characters that would hide or reorder what is around it.
pub(super) fn text(text: &str) -> String {
    plain(&cut(text, LONGEST_LINE))
}

/// The same, with its lines.
pub(super) fn prose(text: &str) -> Markup {
    html! { p.prose { (plain_lines(&cut(text.trim(), LONGEST_PROSE))) } }
}

pub(super) fn cut(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// The first line of a description.
pub(super) fn summary(description: Option<&str>) -> String {
    plain(&cut(description.unwrap_or_default().trim().lines().next().unwrap_or_default(), 200))
}

/// `tone` is `ok`, `warning`, `error` or `neutral`.
pub(super) fn badge(tone: &str, label: &str) -> Markup {
    html! { span.badge.(tone) { (text(label)) } }
}

pub(super) fn notice(tone: &str, headline: &str, detail: &str) -> Markup {
    html! { p.notice.(tone) { strong { (text(headline)) } " " (text(detail)) } }
}

/// For a list to which one node has not given its part.
pub(super) fn left_out(node: &str, cause: impl ToString) -> Markup {
    notice("warning", &format!("{node} is left out:"), &cause.to_string())
}

/// For a list that is not shown whole.
pub(super) fn rest_by(command: &str) -> Markup {
    html! { p.nothing { "There are more. " code { (command) } " lists them all." } }
}

pub(super) fn state(state: State) -> Markup {
    let tone = match state {
        State::Ready => "ok",
        State::Starting => "warning",
        State::Failed | State::Unhealthy => "error",
        _ => "neutral",
    };
    badge(tone, &state.to_string())
}

pub(super) fn state_of(copy: &ModuleCopy<'_>) -> Markup {
    copy.state().map_or_else(|| badge("error", "no answer"), state)
}

pub(super) fn module_link(name: &str) -> Markup {
    html! { a.name href=(paths::module(name)) { (text(name)) } }
}

pub(super) fn heading_under(module: &str, title: &str) -> Markup {
    html! {
        nav.trail aria-label="Where you are" { a href="/" { "Overview" } " / " (module_link(module)) }
        h1 { (text(title)) }
    }
}

/// A time in RFC 3339, to the second and without today's date.
pub(super) fn time(time: &str) -> Markup {
    let today = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let whole = crate::output::to_the_second(time);
    let shown = whole.strip_prefix(&today[.."2026-01-31T".len()]).unwrap_or(&whole);
    html! { time datetime=(time) title=(time) { (text(&shown.replace('T', " ").replace('Z', ""))) } }
}

/// A number of calls per second.
pub(super) fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".to_owned(),
        ..0.095 => format!("{per_second:.2}"),
        ..9.95 => format!("{per_second:.1}"),
        _ => format!("{per_second:.0}"),
    }
}

pub(super) fn latency(millis: Option<f64>) -> String {
    millis.map_or("–".to_owned(), crate::calls::duration)
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// For each form that begins a job, so that a double click begins only one.
pub(super) fn ticket() -> Markup {
    html! { input type="hidden" name=(jobs::TICKET) value=(mesh_client::unique_number()); }
}

/// A titled card.
pub(super) fn card(title: &str, content: Markup) -> Markup {
    html! { section.card { h2 { (title) } (content) } }
}

/// A table that scrolls sideways on a narrow screen. A column's title begins with `#` if it holds numbers.
pub(super) fn table(label: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll role="region" aria-label=(label) tabindex="0" {
            table {
                thead { tr { @for title in columns {
                    th.number[title.starts_with('#')] scope="col" { (title.trim_start_matches('#')) }
                } } }
                tbody { (rows) }
            }
        }
    }
}

pub(super) fn nothing(words: &str) -> Markup {
    html! { p.nothing { (text(words)) } }
}

pub(super) fn problem_list(problems: &[Problem]) -> Markup {
    html! {
        ul.problems {
            @for problem in problems.iter().take(MOST_PROBLEMS) {
                @let tone = if problem.severity == Severity::Error { "error" } else { "warning" };
                li {
                    (badge(tone, tone))
                    div {
                        p {
                            @if let Some(module) = &problem.module { (module_link(module)) " " }
                            (text(&problem.what))
                            @if let Some(module) = problem.module.as_ref().filter(|_| problem.is_of_calls) {
                                @let link = paths::with_query("/calls", &[("module", module), ("failed", "1")]);
                                ": " a href=(link) { "see why" }
                            }
                            @if let Some(when) = &problem.time { span.muted { " at " (time(when)) " UTC" } }
                        }
                        @if let Some(cause) = &problem.cause { p.cause { (text(cause)) } }
                    }
                }
            }
        }
        @if problems.len() > MOST_PROBLEMS { (nothing(&format!("And {} more.", problems.len() - MOST_PROBLEMS))) }
    }
}
