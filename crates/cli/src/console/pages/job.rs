//! How a restart, a rollback or a retry is going.

use super::parts::{badge, text};
use crate::calls::duration;
use crate::console::jobs::{Ending, Job};
use maud::{Markup, html};
use mesh_protocol::recent::millis;

/// A card that the script refreshes often, until the job has ended.
pub(super) fn card(job: &Job, title: &str, standing: Markup, content: Markup) -> Markup {
    let is_busy = job.ending().is_none();
    html! {
        section #job .card data-live[is_busy] data-busy[is_busy] {
            div.title {
                h2 { (title) }
                span role="status" { (standing) }
                span.muted { (duration(millis(job.duration()))) }
            }
            (content)
        }
    }
}

pub(super) fn steps(job: &Job, title: &str) -> Markup {
    let standing = match job.ending() {
        None => badge("warning", "under way"),
        Some(Ending::Failed(_)) => badge("error", "failed"),
        Some(_) => badge("ok", "done"),
    };
    let content = html! {
        ul.steps { @for step in job.steps.borrow().iter() { li { (text(step)) } } }
        @if let Some(Ending::Failed(cause)) = job.ending() { pre.bad { (text(cause)) } }
    };
    card(job, title, standing, content)
}
