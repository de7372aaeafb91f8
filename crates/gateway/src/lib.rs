//! The mesh as one MCP server, on stdio or Streamable HTTP. To the mesh it is a caller like any other.
//!
//! A transport (`stdio`, `http`) reads a `message` and hands it to `methods`, which answers from the `directory` or
//! makes a `call`. Arguments and results cross it as bytes. Over HTTP the `door` first says which `caller` it is from,
//! and the `viewer` shows that caller its own part of the mesh.

mod affinity;
mod call;
mod caller;
mod context;
mod directory;
mod door;
mod endpoint;
mod files;
mod http;
mod listing;
mod mesh_session;
mod message;
mod methods;
mod names;
mod node_process;
mod outlet;
mod own_node;
mod revision;
mod rpc;
mod search;
mod selection;
mod session;
mod snapshot;
mod stdio;
mod survey;
mod task_table;
mod tls;
mod trace;
mod uris;
mod viewer;

pub use door::Token;
#[doc(hidden)]
pub use door::{TokenEntry, TokenFile};
pub use endpoint::Endpoint;
#[doc(hidden)]
pub use endpoint::{DELEGATE, check_door};
#[doc(hidden)]
pub use http::Server;
#[doc(hidden)]
pub use node_process::{NodeProcess, NodeStarter};
pub use selection::Selection;
#[doc(hidden)]
pub use stdio::refuse_client;

use futures_util::future::BoxFuture;
use mesh_client::Client;
use mesh_config::gateway::{GatewayConfig, Limits};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// One message from a client: a line of stdin, or a request's body.
const MAX_MESSAGE: usize = 16 << 20;
/// What each step of stopping may take.
const PARTING: Duration = Duration::from_secs(1);

/// Why the gateway cannot start or go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Connect = Box<dyn Fn() -> BoxFuture<'static, Result<Client, mesh_client::Error>> + Send + Sync>;

/// How the nodes know the gateway's connection.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Voice {
    Anonymous,
    /// It has a name, under which all of its clients call.
    Named,
    /// It has a delegate's name, and speaks for each client's caller.
    Delegate,
}

/// What all of a gateway's clients share.
pub struct Gateway {
    directory: directory::Directory,
    voice: Voice,
    views: viewer::SharedViews,
    /// Unanswered calls.
    calls: caller::Places,
    /// Open `subscriptions/listen` requests.
    listeners: caller::Places,
    parked: call::Parked,
    spinner: call::Spinner,
    task_claims: task_table::Claims,
    /// Each has a session's children stopped when it ends.
    session_enders: TaskTracker,
    stopping: CancellationToken,
    /// The search index that was made last, with the digest of its list.
    latest_index: Mutex<Option<(listing::Digest, Arc<search::Index>)>>,
    own_node: OnceLock<own_node::OwnNode>,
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
        Self::start_as(connect, selection, Voice::Anonymous, GatewayConfig::default().limits).await
    }

    /// The same, where `connect` may give a client with a name.
    #[doc(hidden)]
    pub async fn start_as<F>(
        connect: impl Fn() -> F + Send + Sync + 'static,
        selection: Selection,
        voice: Voice,
        limits: Limits,
    ) -> Result<Arc<Self>, mesh_client::Error>
    where
        F: Future<Output = Result<Client, mesh_client::Error>> + Send + 'static,
    {
        let directory = directory::Directory::start(Box::new(move || Box::pin(connect())), selection, voice).await?;
        Ok(Arc::new(Self {
            directory,
            voice,
            views: viewer::SharedViews::default(),
            calls: caller::Places::new(limits.calls.total),
            listeners: caller::Places::new(limits.listeners.total),
            parked: call::Parked::default(),
            spinner: call::Spinner::default(),
            task_claims: task_table::Claims::default(),
            session_enders: TaskTracker::new(),
            stopping: CancellationToken::new(),
            latest_index: Mutex::default(),
            own_node: OnceLock::new(),
        }))
    }

    /// Has the gateway offer this node alone, and start it again whenever it has ended.
    #[doc(hidden)]
    pub fn keep_node(self: &Arc<Self>, starter: Arc<dyn NodeStarter>, running: Arc<dyn NodeProcess>) {
        self.directory.confine_to(running.clone());
        self.own_node.get_or_init(|| own_node::OwnNode::new(starter, running));

        let gateway = self.clone();
        tokio::spawn(async move {
            if let Some(node) = gateway.own_node.get() {
                gateway.stopping.run_until_cancelled(node.restart_when_dead(&gateway.directory)).await;
            }
        });
    }

    /// Serves one client until stdin ends or `stop` resolves.
    pub async fn serve_stdio(self: Arc<Self>, stop: impl Future<Output = ()>) -> Result<(), Error> {
        stdio::serve(self, stop).await;
        Ok(())
    }

    /// Serves any number of clients until `stop` resolves.
    pub async fn serve_http(self: Arc<Self>, endpoint: Endpoint, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let server = Server::bind(endpoint)?;
        server.set_gateway(Ok(self));
        tokio::select! {
            () = stop => {}
            () = server.run() => {}
        }
        server.close().await;
        Ok(())
    }

    /// Answers every open call, and sees its cancellation onto the bus before the process ends.
    async fn withdraw_calls(&self) {
        self.stopping.cancel();
        self.parked.clear();
        self.session_enders.close();
        let ended = async { tokio::join!(self.calls.emptied(), self.session_enders.wait()) };
        let _ = tokio::time::timeout(PARTING, ended).await;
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
