//! A mesh-tools node: modules served on a NATS bus.
//!
//! It joins the supervisor and the bus, and expects a tokio runtime with one thread.

mod bus;
mod calls;
mod catalogue;
mod claim;
mod connection;
mod control;
mod http;
mod lease;
mod membership;
mod metrics;
mod node;
mod permissions;
mod private_bus;
mod publisher;
mod reaction;
mod reload;
mod serve;
mod served;
mod service_api;
mod share;
mod streams;

pub use catalogue::describe;
pub use connection::{check_bus, connect};
pub use permissions::permissions;
pub use reload::hidden_files;
pub use serve::serve;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Why a node could not run, for a person.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// 32 hex digits that nobody can guess.
fn random_token() -> String {
    let mut bytes = [0; 16];
    // The kernel fills up to 256 bytes whole and without fail once its pool is ready, which this waits for.
    while rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty()).is_err() {}
    format!("{:032x}", u128::from_ne_bytes(bytes))
}
