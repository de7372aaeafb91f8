//! The pages that ask before a restart or a rollback, and then show how it goes.

use super::job;
use super::layout::Page;
use super::parts::{heading_under, table, text, ticket};
use crate::console::paths;
use crate::console::refusal::Refusal;
use crate::console::request::Request;
use crate::output::joined;
use crate::rollback::{Plan, Step};
use crate::rollout::describe;
use maud::{Markup, html};

pub(in crate::console) fn restart(request: &Request, name: &str) -> Result<Page, Refusal> {
    if let Some(page) = progress(request, name, "restart", "Restart") {
        return Ok(page);
    }

    let nodes = request.nodes_to_change(name)?;
    let explanation = html! {
        p { "This replaces its children on " strong { (text(&joined(&nodes))) } ". No call is lost." }
        @if nodes.len() > 1 {
            p { "It goes one node at a time, waits for a new version's probation, and stops at the first failure." }
        }
    };
    Ok(question(name, &format!("Restart {name}"), explanation, true))
}

pub(in crate::console) async fn rollback(request: &Request, name: &str) -> Result<Page, Refusal> {
    if let Some(page) = progress(request, name, "rollback", "Rollback") {
        return Ok(page);
    }
    let action = format!("Roll {name} back");
    if !request.wants_all() {
        return Ok(question(name, &action, html! {}, false));
    }

    let client = request.client().map_err(Refusal::unavailable)?;
    let plan = Plan::make(&client, &request.nodes_to_change(name)?, name).await.map_err(Refusal::unavailable)?;
    let is_possible = plan.steps.iter().any(|step| !step.is_there && step.versions.previous.is_some());

    let rows = html! {
        @for Step { node, versions, is_there } in &plan.steps {
            tr {
                th.name scope="row" { (text(node)) }
                td { (text(&joined(versions.active.as_ref().map(describe)))) }
                td { @match &versions.previous {
                    _ if *is_there => "the same, since the others return to it",
                    Some(previous) => (text(&describe(previous))),
                    None => "the same, since it has had no earlier version",
                } }
            }
        }
    };
    let explanation = html! {
        (table("Versions", &["Node", "Runs now", "Will run"], rows))
        input type="hidden" name="from" value=(plan.starting_point());
        @if is_possible {
            p { "The newer version stays turned down until it changes, or until " code { "restart --retry" } "." }
        } @else {
            p { "There is no earlier version to return to." }
        }
    };
    Ok(question(name, &action, explanation, is_possible))
}

fn question(module: &str, action: &str, explanation: Markup, is_possible: bool) -> Page {
    let body = html! {
        (heading_under(module, &format!("{action}?")))
        form.card.question method="post" {
            (explanation)
            (ticket())
            div.buttons {
                @if is_possible { button.danger { (text(action)) } }
                a.button href=(paths::module(module)) { "Cancel" }
            }
        }
    };
    Page::under_module(action.to_owned(), body)
}

/// `None` until the user has confirmed.
fn progress(request: &Request, module: &str, page: &str, noun: &str) -> Option<Page> {
    let job = request.job(&paths::under_module(module, page))?;
    let title = format!("{noun} of {module}");
    let body = html! {
        (heading_under(module, &title))
        (job::steps(&job, noun))
        p { a.button href=(paths::module(module)) { "Back to " (text(module)) } }
    };
    Some(Page::under_module(title, body))
}
