//! Everything that a run starts.

use crate::cluster::Cluster;
use crate::fleet::{self, Fleet};
use crate::gateways::Gateways;
use crate::history::{History, Shared};
use crate::remote::RemoteServer;
use mesh_testkit::Signal;
use std::path::Path;

pub(crate) struct World {
    pub(crate) history: Shared,
    pub(crate) fleet: Fleet,
    pub(crate) gateways: Gateways,
    pub(crate) remote: RemoteServer,
    pub(crate) cluster: Cluster,
}

impl World {
    pub(crate) async fn start(binary: &Path, logs: &Path) -> Self {
        let history = Shared::default();
        let cluster = Cluster::start_with_links().await;
        let remote = RemoteServer::start(history.clone()).await;
        let fleet = Fleet::start(binary, &cluster, &remote.url(), history.clone(), logs).await;
        let gateways = Gateways::start(binary, &cluster, logs).await;
        Self { history, fleet, gateways, remote, cluster }
    }

    /// Stops the nodes, and completes the history with what they and their bundles wrote down.
    pub(crate) async fn finish(self) -> History {
        self.fleet.await_reactions().await;
        self.gateways.stop().await;
        for node in 0..crate::SIZE {
            self.fleet.end(node, Signal::TERM).await;
        }
        let stored = self.cluster.stored_ids(fleet::STREAM).await;

        let mut history = self.history.lock().clone();
        history.stored = stored;
        history.executions.extend(self.fleet.executions());
        history.reacted = self.fleet.reacted();
        history
    }
}
