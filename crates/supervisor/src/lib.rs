//! Supervises a module: its versions, its children and its calls. Knows no NATS.
//!
//! A call goes from [`Module::call`] to the `dispatcher`, which queues it on the connection of the least busy child.
//! That child's `transport` moves the bytes, and the response goes back through the dispatcher to the caller.
//!
//! Beside that path, the `controller` task decides which `version` runs, and its `pool` launches and stops each
//! `child` as the [`lifecycle`] says. With `isolate`, `isolation` gives each caller a pool and a dispatcher of its own.

mod audience;
mod audited;
mod call;
mod capabilities;
mod child;
mod command;
mod compat;
mod context;
mod controller;
mod dispatcher;
mod gate;
mod health;
mod host;
mod isolation;
pub mod lifecycle;
mod log;
mod module;
mod outcomes;
mod pool;
mod prepare;
mod probation;
mod publication;
mod remote;
mod secret_watch;
mod secrets;
mod shared;
mod shortage;
mod slots;
mod stats;
mod status;
#[doc(hidden)]
pub mod transport;
mod unmatched;
mod version;

pub use call::{Answer, Call, Caller, Failure, FailureKind, InFlight};
#[allow(deprecated)]
pub use compat::{Site, life};
pub use context::NodeContext;
pub use gate::{Gate, Rejection};
pub use host::{Host, Notice, NoticeKind};
pub use lifecycle::State;
pub use log::LogLine;
pub use mesh_mcp::{Listing, Tool};
pub use module::Module;
pub use publication::{Publication, Receipt};
pub use stats::{LATENCY_BOUNDS, Stats, ToolStats};
pub use status::Status;
pub use version::watch;

#[doc(hidden)]
pub use {
    audience::{Asking, Channel, Listener, Reply},
    audited::Audited,
    call::{Recording, TooLarge},
    gate::{Baseline, Examination, Input, Pass},
    mesh_remote::node_id,
    remote::Logins,
    secrets::Secrets,
    status::CallerChild,
    version::tidy_versions,
};

/// Property tests here run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
