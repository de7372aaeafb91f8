//! Streamable HTTP at `/mcp`. A request comes through `listener`, `entrance` and `transport`.

mod body;
mod connections;
mod entrance;
mod headers;
mod listener;
mod loops;
mod reply;
mod sessions;
mod transport;

use crate::directory::is_connected;
use crate::door::Door;
use crate::endpoint::Endpoint;
use crate::tls::Tls;
use crate::{Error, Gateway, PARTING};
use connections::Connections;
use mesh_config::gateway::GatewayConfig;
use sessions::Sessions;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long a request waits for a gateway that has not joined the mesh yet.
const JOINING: Duration = Duration::from_secs(5);
const BACKLOG: u32 = 1024;
/// Between looks at whether the last answers have left.
const GLANCE: Duration = Duration::from_millis(5);

/// A port that is bound, and may have to wait for its gateway. It belongs to the runtime that it was bound on.
pub struct Server {
    listener: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    table: GatewayConfig,
    door: Door,
    tls: Option<Tls>,
    /// Or why there is none yet.
    gateway: watch::Sender<Result<Arc<Gateway>, String>>,
    sessions: Sessions,
    connections: Connections,
    is_draining: AtomicBool,
}

impl Server {
    /// Takes the port. Connections wait there until [`run`](Self::run).
    pub fn bind(endpoint: Endpoint) -> Result<Self, Error> {
        let warnings = endpoint.warnings();
        let Endpoint { table, door, tls } = endpoint;

        let address = table.listen;
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            std::io::Result::Ok((listener.local_addr()?, listener))
        };
        let (bound, listener) = listen().map_err(|error| {
            Error(format!(
                "the gateway cannot listen on {address}: {error}; choose another by gateway.listen or --http"
            ))
        })?;

        tracing::info!(target: "mesh", "MCP is on {}://{bound}/mcp", if tls.is_some() { "https" } else { "http" });
        for warning in warnings {
            tracing::warn!(target: "mesh", "{warning}");
        }
        let shared = Shared {
            door,
            tls,
            gateway: watch::Sender::new(Err("it is starting".to_owned())),
            sessions: Sessions::new(table.limits.sessions.total),
            connections: Connections::new(table.limits),
            is_draining: AtomicBool::new(false),
            table,
        };
        Ok(Self { listener, shared: Arc::new(shared) })
    }

    /// Gives it the gateway to serve, or the reason that clients are told while there is none.
    pub fn set_gateway(&self, gateway: Result<Arc<Gateway>, String>) {
        self.shared.gateway.send_modify(|current| *current = gateway);
    }

    /// Serves until it is dropped.
    pub async fn run(&self) {
        let shared = &self.shared;
        let certificate = async {
            if let Some(tls) = &shared.tls {
                tls.keep_current().await;
            }
        };
        tokio::join!(
            listener::accept_all(&self.listener, shared),
            shared.connections.close_overdue_ones(),
            shared.sessions.end_idle_ones(),
            shared.door.keep_current(|| shared.forget_dismissed()),
            certificate,
        );
    }

    /// Takes no new request from now on, and tells clients of no more changes to the lists.
    pub fn drain(&self) {
        self.shared.is_draining.store(true, Relaxed);
        if let Some(gateway) = self.shared.joined() {
            gateway.directory.freeze();
        }
    }

    /// Waits until no call is under way that can still be answered.
    pub async fn drained(&self) {
        let Some(gateway) = self.shared.joined() else { return };
        while gateway.calls.taken() > gateway.parked.count() && is_connected(&gateway.directory.client()) {
            sleep(GLANCE).await;
        }
    }

    /// Cancels what is still open, and gives the last answers a moment to leave.
    pub async fn close(self) {
        let Self { listener, shared } = self;
        drop(listener);
        shared.is_draining.store(true, Relaxed);

        if let Some(gateway) = shared.joined() {
            gateway.withdraw_calls().await;
        }
        shared.sessions.end_all();

        let answered = async {
            while shared.connections.is_any_in_use() {
                sleep(GLANCE).await;
            }
        };
        let _ = timeout(PARTING, answered).await;
        shared.connections.close_all();
    }
}

impl Shared {
    fn joined(&self) -> Option<Arc<Gateway>> {
        self.gateway.borrow().as_ref().ok().cloned()
    }

    /// The error is for the client.
    async fn gateway(&self) -> Result<Arc<Gateway>, String> {
        if let Some(gateway) = self.joined() {
            return Ok(gateway);
        }

        let _ = Box::pin(timeout(JOINING, self.gateway.subscribe().wait_for(Result::is_ok))).await;
        self.gateway.borrow().clone().map_err(|cause| format!("the gateway has not joined the mesh yet: {cause}"))
    }

    fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Ends what is left of callers whose tokens are gone. Their requests and streams have ended by themselves.
    fn forget_dismissed(&self) {
        self.sessions.end_dismissed_ones();
        if let Some(gateway) = self.joined() {
            gateway.parked.cancel_dismissed_ones();
        }
    }
}
