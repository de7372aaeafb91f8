//! What is around every page, and the pages that say no.

use super::parts::{cut, notice, text};
use crate::console::paths;
use crate::console::refusal::Refusal;
use crate::console::request::Request;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};

const SECTIONS: [(&str, &str); 4] =
    [("/", "Overview"), ("/calls", "Calls"), ("/events", "Events"), (paths::LETTERS, "Dead letters")];

pub(in crate::console) struct Page {
    pub(super) title: String,
    /// The path of the entry in the navigation that it is, if any.
    pub(super) section: &'static str,
    pub(super) body: Markup,
}

impl Page {
    pub(super) fn under_module(title: String, body: Markup) -> Self {
        Self { title, section: "", body }
    }
}

pub(in crate::console) fn render(request: &Request, page: Page) -> Response {
    Html(framed(request, &page, None).into_string()).into_response()
}

/// If `may_recover`, the script loads the page once there is one again.
pub(in crate::console) fn refusal(request: &Request, refusal: &Refusal, may_recover: bool) -> Response {
    let title = refusal.status.canonical_reason().unwrap_or_default().to_owned();
    let body = html! {
        div.empty data-retry[may_recover] {
            h1 { (title) }
            p { (text(&refusal.message)) }
            p { a href="/" { "Go to the overview" } }
        }
    };
    // A page that is open already stays as it is, and its banner says why.
    let news = Some(refusal.message.as_str()).filter(|_| request.wants("banner") && !request.wants_all());
    let page = framed(request, &Page { title, section: "", body }, news);
    (refusal.status, Html(page.into_string())).into_response()
}

/// For a request that the guard has turned away. It says nothing of the mesh.
pub(in crate::console) fn stranger(refusal: &Refusal) -> Response {
    let title = if refusal.status == StatusCode::UNAUTHORIZED { "Not signed in" } else { "Refused" };
    let body = html! { main { div.empty { h1 { (title) } p { (refusal.message) } } } };
    (refusal.status, Html(document(title, body).into_string())).into_response()
}

fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (text(title)) " · mesh-tools" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script type="module" src="/console.js" {}
            }
            body { (body) }
        }
    }
}

fn framed(request: &Request, page: &Page, news: Option<&str>) -> Markup {
    let console = &request.console;
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.bar {
            a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "mesh-tools" }
            nav aria-label="Sections" {
                @for (path, name) in SECTIONS {
                    a href=(path) aria-current=[(path == page.section).then_some("page")] { (name) }
                }
            }
            div.session {
                @if console.is_read_only { span.tag { "read-only" } }
                span { "as " (console.settings.caller.as_deref().unwrap_or(mesh_client::ANONYMOUS)) }
                button #pause type="button" aria-pressed="false" hidden { "Pause" }
            }
        }
        main #main tabindex="-1" {
            div #offline role="alert" hidden {
                (notice("error", "The console does not answer.", "If it was started again, open its new address."))
            }
            div #banner role="status" data-live { (banner(request, news)) }
            div #elsewhere data-live { (jobs_elsewhere(request)) }
            (page.body)
        }
    };
    document(&page.title, body)
}

/// Links to the jobs that are under way, and that this page does not show.
fn jobs_elsewhere(request: &Request) -> Markup {
    let mut jobs = request.console.jobs.under_way();
    jobs.retain(|job| job.id.to_string() != request.query.get("job"));
    html! {
        @if !jobs.is_empty() {
            p.notice.neutral {
                "Under way: "
                @for (place, job) in jobs.iter().enumerate() {
                    @if place > 0 { ", " }
                    a href=(job.path()) { (text(&cut(&job.title, 80))) }
                }
            }
        }
    }
}

fn banner(request: &Request, news: Option<&str>) -> Markup {
    html! {
        @if let Some(problem) = &request.snapshot.bus_problem {
            (notice("error", "The bus is lost.", &format!("The console keeps trying. The cause: {problem}")))
        } @else if !request.snapshot.is_known {
            (notice("warning", "Waiting for the nodes.", "They have not answered yet."))
        } @else if let Some(news) = news {
            (notice("warning", "This page cannot be brought up to date.", news))
        }
    }
}
