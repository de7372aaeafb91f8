//! `/metrics`, `/healthz` and `/readyz`.

use super::metrics;
use crate::node::Node;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

/// Each takes a descriptor that a launch may need. Past this many the oldest is closed, so that idle ones keep no
/// probe out.
const MOST_CONNECTIONS: usize = 16;
/// The longest head of a request.
const BUFFER_SIZE: usize = 64 * 1024;

/// Empty until the bus has been joined.
pub(crate) type NodeSlot = Arc<OnceLock<Arc<Node>>>;

pub(crate) async fn listen(address: SocketAddr, node: NodeSlot) -> Result<(), String> {
    let unusable = |error| format!("[http] listen = \"{address}\" cannot be used: {error}");
    let listener = TcpListener::bind(address).await.map_err(unusable)?;
    tracing::info!(target: "mesh", "metrics are on http://{}/metrics", listener.local_addr().map_err(unusable)?);

    let router = Router::new()
        .route("/metrics", get(show_metrics))
        .route("/readyz", get(show_readiness))
        .route("/healthz", get(|| async { "alive\n" }))
        .with_state(node);
    tokio::spawn(serve(listener, router));
    Ok(())
}

async fn serve(listener: TcpListener, router: Router) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process may be out of descriptors for a moment.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };

        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }

        let service = TowerToHyperService::new(router.clone());
        let connection =
            http1::Builder::new().max_buf_size(BUFFER_SIZE).serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(connection));
    }
}

async fn show_metrics(State(node): State<NodeSlot>) -> impl IntoResponse {
    let text = metrics::render(node.get().map(Arc::as_ref)).await;
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text)
}

async fn show_readiness(State(node): State<NodeSlot>) -> impl IntoResponse {
    let unready = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n"));
    let Some(node) = node.get() else { return unready("it is waiting for the bus") };
    if let Some(why) = node.unready() {
        return unready(&why);
    }

    match node.unhealthy_modules().as_slice() {
        [] => (StatusCode::OK, "ready\n".to_owned()),
        names => (StatusCode::OK, format!("ready, but these modules are unhealthy: {}\n", names.join(", "))),
    }
}
