//! `/metrics`, `/healthz` and `/readyz`.

use crate::{metrics, node::Node};
use axum::{Router, extract::State, http::StatusCode, http::header::CONTENT_TYPE, routing::get};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

/// Empty until the bus has been joined.
type Shown = Arc<OnceLock<Arc<Node>>>;

pub(crate) async fn listen(address: SocketAddr, node: Shown) -> Result<(), String> {
    let unusable = |error| format!("[http] listen = \"{address}\" cannot be used: {error}");
    let listener = tokio::net::TcpListener::bind(address).await.map_err(unusable)?;
    tracing::info!(target: "mesh", "metrics are on http://{}/metrics", listener.local_addr().map_err(unusable)?);
    let exposition = |State(node): State<Shown>| async move {
        (
            [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
            metrics::render(node.get().map(Arc::as_ref)).await,
        )
    };
    let readiness = |State(node): State<Shown>| async move {
        match node.get().map_or(Some("it is waiting for the bus".to_owned()), |node| node.unready()) {
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {why}\n")),
            None => (StatusCode::OK, "ready\n".to_owned()),
        }
    };
    let routes = Router::new().route("/metrics", get(exposition)).route("/readyz", get(readiness));
    let routes = routes.route("/healthz", get(|| async { "alive\n" })).with_state(node);
    tokio::spawn(async move { axum::serve(listener, routes).await });
    Ok(())
}
