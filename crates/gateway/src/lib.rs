//! The mesh as one MCP server, on stdio or Streamable HTTP. To the mesh it is a caller like any other.

mod call;
mod directory;
mod guard;
mod http;
mod listing;
mod names;
mod session;
mod survey;

pub use guard::{Endpoint, Token};
pub use listing::Selection;

use futures_util::future::BoxFuture;
use mesh_client::Client;
use rmcp::{ServiceExt, service::ServerInitializeError, transport::async_rw::AsyncRwTransport};
use std::{sync::Arc, time::Duration};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// One message from a client: a line of stdin, or a request's body.
const MAX_MESSAGE: usize = 16 << 20;
/// Unanswered calls of all clients together.
const MAX_CALLS: u32 = 4096;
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
    calls: Semaphore,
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
        Ok(Arc::new(Self { directory, calls: Semaphore::new(MAX_CALLS as usize), stopping: CancellationToken::new() }))
    }

    /// Serves one client until stdin ends or `stop` resolves.
    pub async fn serve_stdio(self: Arc<Self>, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let (stdin, stdout) = rmcp::transport::io::stdio();
        let transport = AsyncRwTransport::new_server(stdin, stdout).with_max_line_length(MAX_MESSAGE);
        let ending = CancellationToken::new();
        let mut serving = std::pin::pin!(async {
            match session::Session::new(self.clone(), None).serve_with_ct(transport, ending.clone()).await {
                Ok(running) => running.waiting().await.map(drop).map_err(|error| Error(error.to_string())),
                Err(ServerInitializeError::ConnectionClosed(_) | ServerInitializeError::Cancelled) => Ok(()),
                Err(error) => Err(Error(format!("the client on stdin did not open an MCP session: {error}"))),
            }
        });
        let ended = tokio::select! {
            outcome = &mut serving => Some(outcome),
            () = stop => None,
        };
        self.withdraw_calls().await;
        ending.cancel();
        match ended {
            Some(outcome) => outcome,
            None => tokio::time::timeout(PARTING, serving).await.unwrap_or(Ok(())),
        }
    }

    /// Serves any number of clients until `stop` resolves.
    pub async fn serve_http(self: Arc<Self>, endpoint: Endpoint, stop: impl Future<Output = ()>) -> Result<(), Error> {
        http::serve(self, endpoint, stop).await
    }

    /// Answers every open call, and sees its cancellation onto the bus before the process ends.
    async fn withdraw_calls(&self) {
        self.stopping.cancel();
        let _ = tokio::time::timeout(PARTING, self.calls.acquire_many(MAX_CALLS)).await;
        let _ = tokio::time::timeout(PARTING, self.directory.client().nats().flush()).await;
    }
}
