//! Carries MCP's messages to a server that is a URL, and gets its access tokens. Knows no module and no NATS.
//!
//! An [`HttpSession`] takes messages as bytes, and gives back the server's as [`Event`]s. Each message is an
//! `exchange`: a task that sends one POST over the session's [`Link`] and reads what comes back. Nothing here is
//! released.
#![doc(hidden)]
#![allow(missing_docs, reason = "only sibling crates use these items")]

mod error_response;
mod event;
mod exchange;
mod fault;
mod http;
mod link;
mod mirrors;
pub mod oauth;
mod outgoing;
mod session;
mod sse;
mod standing;
mod tls;

pub use event::Event;
pub use fault::{Fault, FaultKind};
pub use http::Http;
pub use link::{Link, Options, node_id};
pub use session::HttpSession;

use mesh_config::remote::Server;

/// Whether the server's certificates and keys can be used. It sends nothing.
pub fn check(server: &Server) -> Result<(), String> {
    Http::new(server)?;
    oauth::check(&server.oauth)
}

/// Property tests here run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
