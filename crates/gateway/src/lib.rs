//! The mesh as one MCP server, on stdio or Streamable HTTP. To the mesh it is a caller like any other.
//!
//! A transport (`stdio`, `http`) reads a `message` and hands it to `methods`, which answers from the `directory` or
//! makes a `call`. Arguments and results cross it as bytes.

mod affinity;
mod call;
mod context;
mod directory;
mod door;
mod guard;
mod http;
mod listing;
mod message;
mod methods;
mod names;
mod outlet;
mod revision;
mod rpc;
mod selection;
mod session;
mod stdio;
mod survey;
mod task_table;
mod uris;

#[doc(hidden)]
pub use door::{TokenEntry, TokenFile};
pub use guard::{Endpoint, Token};
pub use selection::Selection;

use futures_util::future::BoxFuture;
use mesh_client::Client;
use std::{sync::Arc, time::Duration};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// One message from a client: a line of stdin, or a request's body.
const MAX_MESSAGE: usize = 16 << 20;
/// Unanswered calls of all clients together.
const MAX_CALLS: u32 = 4096;
/// Open `subscriptions/listen` requests of all clients together.
const MAX_LISTENERS: usize = 4096;
/// What each step of stopping may take.
const PARTING: Duration = Duration::from_secs(1);

/// Why the gateway cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Connect = Box<dyn Fn() -> BoxFuture<'static, Result<Client, mesh_client::Error>> + Send + Sync>;

/// What all of a gateway's clients share.
pub struct Gateway {
    directory: directory::Directory,
    calls: Arc<Semaphore>,
    listeners: Semaphore,
    parked: call::Parked,
    spinner: call::Spinner,
    stateless_tasks: task_table::TaskTable,
    task_claims: task_table::Claims,
    stopping: CancellationToken,
}

impl Gateway {
    /// Joins the mesh. `connect` is asked again whenever the bus is lost, since a private bus comes back elsewhere.
    pub async fn start<F>(
        connect: impl Fn() -> F + Send + Sync + 'static,
        selection: Selection,
    ) -> Result<Arc<Self>, mesh_client::Error>
    where
        F: Future<Output = Result<Client, mesh_client::Error>> + Send + 'static,
    {
        let directory = directory::Directory::start(Box::new(move || Box::pin(connect())), selection).await?;
        Ok(Arc::new(Self {
            directory,
            calls: Arc::new(Semaphore::new(MAX_CALLS as usize)),
            listeners: Semaphore::new(MAX_LISTENERS),
            parked: call::Parked::default(),
            spinner: call::Spinner::default(),
            stateless_tasks: task_table::TaskTable::default(),
            task_claims: task_table::Claims::default(),
            stopping: CancellationToken::new(),
        }))
    }

    /// Serves one client until stdin ends or `stop` resolves.
    pub async fn serve_stdio(self: Arc<Self>, stop: impl Future<Output = ()>) -> Result<(), Error> {
        stdio::serve(self, stop).await;
        Ok(())
    }

    /// Serves any number of clients until `stop` resolves.
    pub async fn serve_http(self: Arc<Self>, endpoint: Endpoint, stop: impl Future<Output = ()>) -> Result<(), Error> {
        http::serve(self, endpoint, stop).await
    }

    /// Answers every open call, and sees its cancellation onto the bus before the process ends.
    async fn withdraw_calls(&self) {
        self.stopping.cancel();
        self.parked.clear();
        let _ = tokio::time::timeout(PARTING, self.calls.acquire_many(MAX_CALLS)).await;
        let _ = tokio::time::timeout(PARTING, self.directory.client().nats().flush()).await;
    }
}

/// 128 bits that nobody can guess, in hex.
fn random_token() -> String {
    let mut bytes = [0; 16];
    let filled = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty());
    assert_eq!(filled, Ok(bytes.len()), "Linux always fills a request of up to 256 bytes");
    format!("{:032x}", u128::from_be_bytes(bytes))
}

/// Property tests here run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
