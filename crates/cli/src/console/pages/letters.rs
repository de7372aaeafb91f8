//! The events that a module gave up reacting to.

use super::job;
use super::layout::Page;
use super::parts::{self, counted, module_link, nothing, table, text};
use crate::console::request::Request;
use crate::console::{feed::Excerpt, paths};
use futures_util::{StreamExt, TryStreamExt};
use maud::{Markup, html};
use mesh_client::{LetterFilter, StoredLetter};

const MOST_ROWS: usize = 100;

/// The list is read when the page is, and once more when a retry has ended. It is not live, so that no row moves away
/// from under its button.
pub(in crate::console) async fn page(request: &Request) -> Page {
    let job = request.job(&paths::letters(request.query.get("module")));
    let is_busy = job.as_ref().is_some_and(|job| job.ending().is_none());
    let is_wanted = request.wants_all() || (request.wants("letters") && !is_busy);
    let list = if is_wanted { list(request).await } else { nothing("Waiting for the retry.") };

    let body = html! {
        div.title {
            h1 { "Dead letters" }
            form role="search" {
                input type="search" name="module" value=(request.query.get("module")) autocomplete="off"
                    aria-label="Only the letters of this module" placeholder="Module (press /)";
            }
        }
        @if let Some(job) = &job { (job::steps(job, "Retry")) }
        section #letters .card data-live[is_busy] { (list) }
    };
    Page { title: "Dead letters".to_owned(), section: paths::LETTERS, body }
}

async fn list(request: &Request) -> Markup {
    let rows = match read(request).await {
        Ok(rows) if rows.is_empty() => return nothing("There is no dead letter."),
        Ok(rows) => rows,
        Err(cause) => return nothing(&format!("They cannot be listed: {cause}")),
    };

    let mut columns = vec!["Published (UTC)", "Event", "Reaction"];
    if !request.console.is_read_only {
        columns.push("#Action");
    }
    html! {
        (table("Dead letters", &columns, html! { @for row in rows.iter().take(MOST_ROWS) { (row) } }))
        @if rows.len() > MOST_ROWS { (parts::rest_by("mesh-tools events --dead")) }
    }
}

/// One row more than is shown, if there are that many.
async fn read(request: &Request) -> Result<Vec<Markup>, String> {
    let mut filter = LetterFilter::default();
    filter.module = Some(request.query.get("module").trim().to_owned()).filter(|name| !name.is_empty());

    let letters = request.client()?.stored_letters(filter).await.map_err(|error| error.to_string())?;
    let rows = letters.take(MOST_ROWS + 1).map_ok(|letter| row(request, &letter));
    rows.try_collect().await.map_err(|error| error.to_string())
}

fn row(request: &Request, StoredLetter { sequence, record, event, .. }: &StoredLetter) -> Markup {
    html! {
        tr {
            td.tight { (parts::time(&event.time)) }
            td.wide {
                span.name { (text(&record.event)) } " " span.muted { "id " (text(&event.id)) }
                p { @if record.data_omitted == Some(true) {
                    "Its data was too large to keep."
                } @else {
                    code { (Excerpt::of(&event.data)) }
                } }
            }
            td.wide {
                (module_link(&record.module)) span.name { "." (text(&record.tool)) } " "
                span.muted { "gave up after " (counted(record.deliveries as usize, "attempt")) }
                p.cause { (text(&record.error)) }
            }
            @if !request.console.is_read_only {
                td.number {
                    form method="post" action=(paths::letters(request.query.get("module"))) {
                        (parts::ticket())
                        input type="hidden" name="module" value=(record.module);
                        button name="sequence" value=(sequence) aria-label={ "Retry " (text(&event.id)) } { "Retry" }
                    }
                }
            }
        }
    }
}
