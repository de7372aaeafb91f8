//! A module's life: launch, queue, backoff, relaunch and swap. Knows no NATS.
//!
//! A call goes from [`Module::call`] to the `desk`, which writes it to a child's `line`; that child's `pump` moves
//! the bytes and answers the caller. Beside that path, the `control` task runs [`life`] and launches each `child`.

mod admission;
mod call;
mod child;
mod control;
mod desk;
mod files;
mod host;
pub mod life;
mod line;
mod log;
mod module;
mod publication;
mod pump;
mod slots;
mod stats;
mod store;
pub mod watch;

pub use admission::{Gate, Rejection};
pub use call::{Answer, Call, Caller, Failure, FailureKind};
pub use host::{Host, Notice, NoticeKind, Site};
pub use life::State;
pub use log::LogLine;
pub use mesh_mcp::{Listing, Tool};
pub use module::{InFlight, Module, Status};
pub use publication::{Publication, Receipt};
pub use stats::{LATENCY_BOUNDS, Stats, ToolStats};

/// Property tests here run the same cases every time.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
