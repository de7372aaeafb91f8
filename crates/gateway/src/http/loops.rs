//! Keeps meshes that serve each other's gateways from going round in a circle.
//!
//! A node names itself in each request to a remote server. It is refused if the gateway draws on that
//! node. Otherwise it is told on which nodes the gateway does draw, and lists those in its own catalogue.

use crate::viewer::Viewer;
use axum::http::HeaderValue;
use std::collections::BTreeSet;

/// The most ids that one response names.
const MOST_SOURCES: usize = 256;

pub(super) const REFUSAL: &str = "this gateway serves that node's own modules, directly or through another mesh";

/// What to tell the node with this id, or `None` if its request would come back to it.
pub(super) async fn sources_for(viewer: &Viewer, node: &HeaderValue) -> Option<HeaderValue> {
    let snapshot = viewer.gateway.directory.snapshot().await;
    let copies = snapshot.copies(viewer.lone_module());
    let mut sources: BTreeSet<_> = copies.flat_map(|copy| &copy.entry.sources).map(String::as_str).collect();

    // The whole mesh also has whatever module a node is about to add.
    if viewer.lone_module().is_none() {
        sources.extend(snapshot.nodes.values().map(String::as_str).filter(|id| !id.is_empty()));
    }
    if node.to_str().is_ok_and(|id| sources.contains(id)) {
        return None;
    }

    let list = sources.into_iter().take(MOST_SOURCES).collect::<Vec<_>>().join(",");
    Some(HeaderValue::from_str(&list).unwrap_or(HeaderValue::from_static("")))
}
