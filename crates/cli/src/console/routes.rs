//! Which page or action answers a request.

use super::actions;
use super::jobs::Job;
use super::pages::layout::{self, Page};
use super::pages::{calls, change, events, letters, library, module, overview, tool};
use super::refusal::Refusal;
use super::request::Request;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use std::rc::Rc;
use std::time::Duration;

/// A job that ends within this time is shown with its outcome at once.
const QUICK_JOB: Duration = Duration::from_millis(300);

pub(super) async fn answer(method: &Method, path: &str, request: &Request) -> Response {
    let segments: Vec<_> = path.split('/').skip(1).collect();
    let outcome = match *method {
        Method::GET | Method::HEAD => page(&segments, request).await.map(|page| layout::render(request, page)),
        Method::POST if request.console.is_read_only => Err(read_only()),
        Method::POST => act(&segments, request).await,
        _ => Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "The console takes only GET and POST.")),
    };
    outcome.unwrap_or_else(|refusal| layout::refusal(request, &refusal, method == Method::GET))
}

async fn page(segments: &[&str], request: &Request) -> Result<Page, Refusal> {
    match segments {
        [""] => Ok(overview::page(request)),
        ["calls"] => Ok(calls::page(request).await),
        ["events"] => Ok(events::page(request)),
        ["letters"] => Ok(letters::page(request).await),
        ["modules", name] => module::page(request, name).await,
        ["modules", name, "library"] => library::page(request, name).await,
        ["modules", name, "tool"] => tool::page(request, name).await,
        ["modules", _, "restart" | "rollback"] if request.console.is_read_only => Err(read_only()),
        ["modules", name, "restart"] => change::restart(request, name),
        ["modules", name, "rollback"] => change::rollback(request, name).await,
        _ => Err(no_such_page()),
    }
}

/// Sends the browser on to the page that shows the job, so that reloading that page repeats nothing.
async fn act(segments: &[&str], request: &Request) -> Result<Response, Refusal> {
    let job = match request.console.jobs.begun_by(&request.form) {
        Some(job) => job,
        None => job_for(segments, request)?,
    };
    let _ = tokio::time::timeout(QUICK_JOB, job.ended()).await;
    Ok(Redirect::to(&job.path()).into_response())
}

fn job_for(segments: &[&str], request: &Request) -> Result<Rc<Job>, Refusal> {
    match segments {
        ["modules", name, "tool"] => actions::call(request, name),
        ["modules", name, "restart"] => actions::restart(request, name),
        ["modules", name, "rollback"] => actions::roll_back(request, name),
        ["letters"] => actions::retry(request),
        ["cancel"] => actions::cancel(request),
        _ => Err(no_such_page()),
    }
}

fn read_only() -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, "This console is read-only.")
}

fn no_such_page() -> Refusal {
    Refusal::not_found("There is no such page.")
}
