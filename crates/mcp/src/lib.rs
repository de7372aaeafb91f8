//! The client side of MCP over any byte stream, with payloads left as bytes.
//!
//! This crate does no I/O and keeps no time. It knows no process and no NATS.

#[doc(hidden)]
pub mod code;
mod connection;
mod framing;
mod handshake;
pub mod json;
mod listing;
mod message;
#[doc(hidden)]
pub mod meta;
#[doc(hidden)]
pub mod mirror;
mod outbox;
mod params;
mod result;

pub use framing::{Lines, TooLong};
pub use handshake::{Peer, Refused, Server, greet, list_tools};
pub use listing::{Listing, Tool};
pub use message::{Message, RpcError, batch};
pub use outbox::{Arguments, Outbox};
pub use result::{Body, CallResult, Shape, read_result};

#[doc(hidden)]
pub use {
    connection::{Connection, Deferred, Incoming, Unanswered, parse_id},
    handshake::{
        MOST_TOOLS, STATELESS, discover, greet_stateless_first, greet_with, initialize_params, read_tools,
        stateless_meta,
    },
    params::{Params, distinct_entries, fold_key},
    result::{Response, salvage_result},
};

/// Property tests here run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
