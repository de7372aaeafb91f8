//! The gateway as commands run it: whom it calls as, and its thread beside a node.

use crate::background::SharedNode;
use crate::usage;
use mesh_client::{Client, Error};
use mesh_config::Config;
use mesh_gateway::{DELEGATE, Endpoint, Gateway, Selection, Server, Voice};
use mesh_protocol::ANONYMOUS;
use std::sync::Arc;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};

/// Between attempts to join the mesh. It doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// A node and its private bus take a moment to come up, which is not worth a warning.
const QUIET_START: Duration = Duration::from_secs(5);

/// How a gateway joins the mesh.
#[derive(Clone)]
pub(crate) struct Membership {
    /// With the gateway's own credentials, if it has any.
    config: Arc<Config>,
    name: Option<String>,
    voice: Voice,
}

impl Membership {
    /// `name` is that of `--as`. The configuration's `[gateway]` counts, if it has one.
    pub(crate) fn new(mut config: Config, name: Option<&str>) -> anyhow::Result<Self> {
        let table = config.gateway.clone().unwrap_or_default();
        if let Some(auth) = &table.bus {
            mesh_runtime::check_credentials(auth).map_err(|problem| usage(format!("gateway.bus: {problem}")))?;
            config.bus.auth = auth.clone();
            config.bus.inbox_prefix = None;
            config.bus.urls = config.bus.urls_without_credentials();
        }

        let (name, voice) = match name {
            Some(ANONYMOUS) if table.names_callers() => {
                return Err(usage("a gateway with `tokens` or `oidc` needs a delegate's name; leave --as out"));
            }
            _ if table.names_callers() => (Some(name.unwrap_or(DELEGATE)), Voice::Delegate),
            None | Some(ANONYMOUS) => (None, Voice::Anonymous),
            Some(name) => (Some(name), Voice::Named),
        };
        Ok(Self { config: Arc::new(config), name: name.map(str::to_owned), voice })
    }

    /// Why a node with this configuration would refuse every call of the gateway's.
    pub(crate) fn lacks_trust(&self) -> Option<String> {
        let name = self.name.as_deref().filter(|_| self.voice == Voice::Delegate)?;
        let problem = format!("the gateway speaks for its callers as {name}, so callers.delegates must list {name}");
        (!self.config.callers.is_delegate(name)).then_some(problem)
    }

    async fn connect(self) -> Result<Client, Error> {
        mesh_runtime::connect_as(&self.config, self.name.as_deref()).await
    }

    /// A node that is started again may be on another bus.
    async fn connect_to(self, node: Option<Arc<SharedNode>>) -> Result<Client, Error> {
        let Some(mut config) = node.map(|node| node.config()) else { return self.connect().await };
        config.gateway.clone_from(&self.config.gateway);
        let moved = Self::new(config, self.name.as_deref()).map_err(|error| Error::Invalid(error.to_string()))?;
        moved.connect().await
    }

    /// `node` is that of `mcp --start`.
    pub(crate) async fn join(
        &self,
        selection: Selection,
        node: Option<Arc<SharedNode>>,
    ) -> Result<Arc<Gateway>, Error> {
        let (membership, limits) = (self.clone(), self.config.gateway.clone().unwrap_or_default().limits);
        Gateway::start_as(move || membership.clone().connect_to(node.clone()), selection, self.voice, limits).await
    }

    /// Waits for the bus, and then for the node of this process, so that the first list has its modules.
    async fn join_when_up(&self, server: &Server) {
        let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
        let mut logged = String::new();
        loop {
            let joined = match self.clone().connect().await {
                Ok(client) => {
                    self.await_own_node(&client).await;
                    self.join(Selection::default(), None).await
                }
                Err(error) => Err(error),
            };
            let cause = match joined {
                Ok(gateway) => return server.set_gateway(Ok(gateway)),
                Err(error) => error.to_string(),
            };

            if began.elapsed() >= QUIET_START && cause != logged {
                tracing::warn!(target: "mesh", "the gateway is waiting for the bus: {cause}");
                logged.clone_from(&cause);
            }
            server.set_gateway(Err(cause));
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Other nodes can be served meanwhile, so it does not wait for long.
    async fn await_own_node(&self, client: &Client) {
        let Some(module) = self.config.modules.keys().next() else { return };
        let answers = async {
            // A refusal is an answer too.
            while matches!(client.node(&self.config.node).module(module).await, Err(Error::Missing(_))) {
                sleep(FIRST_PAUSE).await;
            }
        };
        let _ = tokio::time::timeout(QUIET_START, answers).await;
    }
}

/// Resolves at the first SIGTERM or SIGINT.
pub(crate) fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A gateway on a thread of its own, so that the node's thread does no TLS and never polls.
pub(crate) struct BesideNode {
    /// Dropped when the node begins to stop.
    keep_serving: oneshot::Sender<()>,
    /// Dropped when it has stopped.
    keep_open: oneshot::Sender<()>,
    ended: oneshot::Receiver<()>,
}

impl BesideNode {
    /// Returns once the port is bound.
    pub(crate) async fn start(config: &Config, name: Option<&str>) -> anyhow::Result<Self> {
        let membership = Membership::new(config.clone(), name)?;
        if let Some(problem) = membership.lacks_trust() {
            return Err(usage(problem));
        }
        let endpoint = Endpoint::configured(config, None).map_err(usage)?;
        mesh_process::raise_descriptor_limit();

        let (bound, binding) = oneshot::channel();
        let (keep_serving, stopping) = oneshot::channel();
        let (keep_open, stopped) = oneshot::channel();
        let (has_ended, ended) = oneshot::channel();
        let work = async move {
            match Server::bind(endpoint) {
                Ok(server) => {
                    let _ = bound.send(Ok(()));
                    serve(server, membership, stopping, stopped).await;
                }
                Err(error) => _ = bound.send(Err(error)),
            }
        };

        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_all().thread_name("gateway-files");
        std::thread::Builder::new().name("gateway".to_owned()).spawn(move || {
            match runtime.build() {
                Ok(runtime) => {
                    runtime.block_on(work);
                    // A read of a stalled file may never return.
                    runtime.shutdown_background();
                }
                Err(error) => tracing::error!(target: "mesh", "the gateway cannot have a runtime: {error}"),
            }
            let _ = has_ended.send(());
        })?;

        binding.await.map_err(|_| anyhow::anyhow!("the gateway's thread has ended"))??;
        Ok(Self { keep_serving, keep_open, ended })
    }

    /// Runs the node, and stops the gateway with it.
    pub(crate) async fn accompany<T>(self, node: impl Future<Output = T>) -> T {
        let Self { keep_serving, keep_open, ended } = self;
        let relay_signal = async move {
            if let Ok(signal) = stop_signal() {
                signal.await;
                drop(keep_serving);
            }
            std::future::pending().await
        };

        // The node is polled first, so that it has its own handlers before any signal is caught here.
        let outcome = tokio::select! {
            biased;
            outcome = node => outcome,
            never = relay_signal => never,
        };
        drop(keep_open);
        let _ = ended.await;
        outcome
    }
}

async fn serve(
    server: Server,
    membership: Membership,
    stopping: oneshot::Receiver<()>,
    stopped: oneshot::Receiver<()>,
) {
    let lifetime = async {
        let mut stopping = std::pin::pin!(stopping);
        tokio::select! {
            () = membership.join_when_up(&server) => drop(stopping.await),
            _ = &mut stopping => {}
        }

        // The port stays open, since a call that is under way may need the answer to a question.
        let deadline = Instant::now() + membership.config.shutdown_timeout;
        server.drain();
        let _ = stopped.await;
        // These are at other nodes.
        let _ = timeout_at(deadline, server.drained()).await;
    };

    tokio::select! {
        () = lifetime => {}
        () = server.run() => {}
    }
    server.close().await;
}
