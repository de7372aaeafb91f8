//! Events as they come.

use super::layout::Page;
use super::parts::{self, nothing, table, text};
use crate::console::request::Request;
use maud::html;

const MOST_ROWS: usize = 100;

pub(in crate::console) fn page(request: &Request) -> Page {
    let wanted = request.query.get("q").trim();
    let feed = request.console.feed.borrow();
    let matching = feed.events().filter(|event| event.name.contains(wanted) || event.data.to_string().contains(wanted));
    let events: Vec<_> = matching.take(MOST_ROWS).collect();

    let rows = html! {
        @for event in &events {
            tr {
                td.tight { (parts::time(&event.time)) }
                th.name scope="row" { (text(&event.name)) }
                td { (text(&event.node)) }
                td.wide { code { (event.data) } }
            }
        }
    };
    let body = html! {
        div.title {
            h1 { "Events" }
            form role="search" data-filter {
                input type="search" name="q" value=(wanted) aria-label="Filter the events by name or data"
                    placeholder="Filter (press /)" autocomplete="off";
            }
        }
        section #events .card data-live {
            @if !events.is_empty() {
                (table("Events", &["Time (UTC)", "Event", "Node", "Data"], rows))
            } @else if wanted.is_empty() {
                (nothing("No event has come since the console began to listen. New ones appear here."))
            } @else {
                (nothing("No recent event has that in its name or its data."))
            }
        }
    };
    Page { title: "Events".to_owned(), section: "/events", body }
}
