//! A mesh-tools node: modules served on a NATS bus.
//!
//! It joins the supervisor and the bus, and expects a tokio runtime with one thread.
//!
//! | folder | job |
//! | --- | --- |
//! | `bus` | The connection: sending, replying, subscribing. |
//! | `ingress` | Every request comes in here, is checked, and becomes a call or a command. |
//! | `access` | What a caller may do and see. |
//! | `records`, `audit` | What is kept of each call. |
//! | `routes` | What a module keeps up on the bus: queue groups, leases, reactions. |
//! | `events` | What modules publish. |
//! | `admin` | What operators use: commands, metrics, reload. |
//! | `serve` | The process, from start to exit. |
//! | `local` | How commands find the nodes of this machine. |

mod access;
mod admin;
mod audit;
mod bus;
mod catalogue;
mod events;
mod ingress;
mod local;
mod module;
mod node;
mod records;
mod routes;
mod serve;
mod spans;

pub use admin::permissions::permissions;
#[doc(hidden)]
pub use admin::permissions::{caller_permissions, server_configuration};
pub use admin::reload::hidden_files;
#[doc(hidden)]
pub use bus::connect::check_credentials;
pub use bus::connect::{check_bus, connect, connect_as};
pub use catalogue::describe;
#[doc(hidden)]
pub use local::{BackgroundFolder, LocalNode, Stage};
pub use serve::serve;

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::SystemTime;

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

/// Puts the file in place whole, readable by its owner alone.
fn write_private(path: &Path, text: &str) -> Result<(), String> {
    let draft = path.with_extension(random_token());
    let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .and_then(|()| std::fs::rename(&draft, path))
        .map_err(|error| format!("cannot write {}: {error}", path.display()))
}

/// A time as the node writes it: RFC 3339, in milliseconds.
fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// The JSON of one of the node's own types, none of which can fail to serialise.
fn to_json(value: &impl serde::Serialize) -> bytes::Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

/// Property tests here run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
