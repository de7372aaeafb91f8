//! Streamable HTTP at `/mcp`.

use crate::{Endpoint, Error, Gateway, MAX_MESSAGE, PARTING, session::Session};
use axum::extract::{Request, State};
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{Router, http::StatusCode, serve::ListenerExt};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use std::{sync::Arc, time::Duration};
use tokio::sync::Semaphore;

/// Sessions, and stateless requests that are being answered, together.
const MAX_SESSIONS: usize = 1024;
/// A session with no request and no open stream ends after this; agents think for long between calls.
const IDLE_SESSION: Duration = Duration::from_secs(30 * 60);

struct Server {
    endpoint: Endpoint,
    places: Arc<Semaphore>,
    mcp: StreamableHttpService<Session, LocalSessionManager>,
}

pub(crate) async fn serve(
    gateway: Arc<Gateway>,
    endpoint: Endpoint,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let address = endpoint.address;
    let unusable = |error| Error(format!("cannot listen on {address}: {error}"));
    let listener = tokio::net::TcpListener::bind(address).await.map_err(unusable)?;
    tracing::info!(target: "mesh", "MCP is on http://{}/mcp", listener.local_addr().map_err(unusable)?);

    let places = Arc::new(Semaphore::new(MAX_SESSIONS));
    let (shared, free) = (gateway.clone(), places.clone());
    let session = move || {
        let place = free.clone().try_acquire_owned().map_err(|_| std::io::Error::other(full()))?;
        Ok(Session::new(shared.clone(), Some(place)))
    };
    let mut sessions = LocalSessionManager::default();
    sessions.session_config.keep_alive = Some(IDLE_SESSION);
    // `Endpoint` checks Host and Origin: rmcp's list cannot say "any IP address".
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts().with_max_request_body_bytes(MAX_MESSAGE);
    let mcp = StreamableHttpService::new(session, Arc::new(sessions), config);
    let routes = Router::new().fallback(answer).with_state(Arc::new(Server { endpoint, places, mcp }));

    // An answer is several small writes, which would each wait for the client's delayed acknowledgement.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let serving = axum::serve(listener, routes).with_graceful_shutdown(gateway.stopping.clone().cancelled_owned());
    let serving = tokio::spawn(serving.into_future());
    stop.await;
    gateway.withdraw_calls().await;
    // Time for the last answers to leave. A session's stream of notifications never ends by itself.
    let _ = tokio::time::timeout(PARTING, serving).await;
    Ok(())
}

fn full() -> String {
    format!("the gateway already has {MAX_SESSIONS} sessions")
}

async fn answer(State(server): State<Arc<Server>>, request: Request) -> Response {
    match server.endpoint.admit(request.headers()) {
        Err((status @ StatusCode::UNAUTHORIZED, why)) => (status, [(WWW_AUTHENTICATE, "Bearer")], why).into_response(),
        Err(refusal) => refusal.into_response(),
        Ok(()) if request.uri().path().trim_end_matches('/') != "/mcp" => {
            (StatusCode::NOT_FOUND, "MCP is at /mcp").into_response()
        }
        Ok(()) if server.places.available_permits() == 0 && !request.headers().contains_key("mcp-session-id") => {
            (StatusCode::SERVICE_UNAVAILABLE, [(RETRY_AFTER, "5")], full()).into_response()
        }
        Ok(()) => server.mcp.handle(request).await.into_response(),
    }
}
