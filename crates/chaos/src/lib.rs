//! Three servers and three nodes on loopback, under steady calls and seeded faults. [`run`] writes down what happened,
//! and [`check`] judges that [`History`] without knowing anything else.

mod checker;
mod cluster;
mod faults;
mod fleet;
mod history;
mod proxy;
mod traffic;

pub use checker::{Promise, Verdict, check};
pub use cluster::Cluster;
pub use history::{Call, Execution, Fault, History, Kind, Reply, Route, Span};

use std::path::Path;

/// How many servers there are, and how many nodes.
const SIZE: usize = 3;

/// Runs the `mesh-tools` at `binary` under this many faults. The seed decides their kinds, targets and lengths, and
/// the calls; timing is the machine's. Panics if the fleet does not recover. The nodes' logs go to the folder `logs`.
pub async fn run(binary: &Path, faults: usize, seed: u64, logs: &Path) -> History {
    let history = history::Shared::default();
    let mut cluster = Cluster::start().await;
    let fleet = fleet::Fleet::start(binary, &cluster, history.clone(), logs).await;
    let traffic = traffic::Traffic::start(&cluster, history.clone(), seed).await;
    traffic.await_every_route().await;

    faults::inflict(faults::plan(faults, seed), &mut cluster, &fleet, &history).await;
    // Whatever the seed chose, the exclusive seat changes hands at least once.
    for node in 0..SIZE {
        fleet.end(node, mesh_testkit::Signal::TERM).await;
        fleet.launch(node).await;
    }
    traffic.await_every_route().await;

    traffic.stop_calling().await;
    fleet.await_reactions().await;
    for node in 0..SIZE {
        fleet.end(node, mesh_testkit::Signal::TERM).await;
    }
    let stored = cluster.stored_ids(fleet::STREAM).await;
    drop(traffic);
    let mut history = std::mem::take(&mut *history.lock());
    (history.stored, history.executions, history.reacted) = (stored, fleet.executions(), fleet.reacted());
    history
}
