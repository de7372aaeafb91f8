//! Three servers, three nodes and two gateways on loopback, under steady calls and seeded faults. [`run`] writes down
//! what happened, and [`check`] judges that [`History`] without knowing anything else.

mod checker;
mod cluster;
mod faults;
mod fleet;
mod gateways;
mod history;
mod http;
mod link;
mod plan;
mod recovery;
mod remote;
mod traffic;
mod wait;
mod world;

pub use checker::{Promise, Verdict, check};
pub use cluster::Cluster;
pub use history::{Call, Entry, Execution, Fault, History, Kind, Life, Question, Recovery, Reply, Route, Span};

use mesh_testkit::Signal;
use std::path::Path;

/// How many servers there are, and how many nodes.
const SIZE: usize = 3;
/// After this many rounds the faults stop, until the fleet has recovered.
const ROUNDS_BETWEEN_LULLS: usize = 5;

/// Runs the `mesh-tools` at `binary` under this many faults, rounded up to whole rounds of one of each kind. The seed
/// decides their order, targets and lengths, and the calls; timing is the machine's. Logs go to the folder `logs`.
pub async fn run(binary: &Path, faults: usize, seed: u64, logs: &Path) -> History {
    let mut world = world::World::start(binary, logs).await;
    let mut traffic = traffic::Traffic::start(&world, seed).await;
    traffic.await_every_route().await;

    let rounds = plan::rounds(faults.div_ceil(Kind::ALL.len()), seed);
    for (lull, rounds) in rounds.chunks(ROUNDS_BETWEEN_LULLS).enumerate() {
        for round in rounds {
            faults::inflict(round, &mut world).await;
        }
        faults::leave_bad_release(lull, &world.fleet).await;
        if !recovery::watch(&world).await {
            break;
        }
    }

    // Whatever the seed chose, the exclusive seat changes hands at least once.
    for node in 0..SIZE {
        world.fleet.end(node, Signal::TERM).await;
        world.fleet.launch(node).await;
    }
    recovery::watch(&world).await;

    traffic.stop_calling().await;
    world.finish().await
}
