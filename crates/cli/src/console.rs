//! The web console: a client of the bus that shows what it learns as pages.
//!
//! A request passes `server`, `guard` and `routes`, and a file in `pages` renders the answer. `monitor` watches the
//! mesh in the background. Whatever changes something is a job, which outlives the request that began it.
//!
//! It all runs on one thread. No borrow of its state is held across an `await`.

mod actions;
mod feed;
mod fields;
mod guard;
mod history;
mod jobs;
mod monitor;
mod pages;
mod paths;
mod problems;
mod refusal;
mod request;
mod routes;
mod schema_form;
mod server;
mod snapshot;
mod state;
mod tool_call;

pub(crate) use guard::Guard;
pub(crate) use state::Console;

use std::rc::Rc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::{LocalSet, spawn_local};

/// How long a stopping console waits for its cancellations to leave.
const LAST_MESSAGES: Duration = Duration::from_secs(2);

/// Serves until `stop`, and then cancels the calls that it still has.
pub(crate) async fn serve(console: Console, guard: Guard, listener: TcpListener, stop: impl Future<Output = ()>) {
    let console = Rc::new(console);
    let run = async {
        spawn_local(monitor::run(console.clone()));
        tokio::select! {
            () = server::accept_all(listener, console.clone(), Rc::new(guard)) => {}
            () = stop => {}
        }

        let leave = async {
            console.jobs.cancel_calls().await;
            if let Ok(client) = console.client() {
                let _ = client.nats().flush().await;
            }
        };
        let _ = tokio::time::timeout(LAST_MESSAGES, leave).await;
    };
    LocalSet::new().run_until(run).await;
}
