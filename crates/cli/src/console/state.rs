//! What the pages and the background tasks share.

use super::feed::Feed;
use super::history::History;
use super::jobs::Jobs;
use super::snapshot::Snapshot;
use crate::mesh::Settings;
use mesh_client::{Client, Error};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, watch};

/// The mesh is watched for this long after the last request. A console that nobody looks at puts no load on the nodes.
const ATTENTION: Duration = Duration::from_secs(5 * 60);
/// How long a page waits for the first look at the mesh, before it says that there has been none.
const FIRST_LOOK: Duration = Duration::from_secs(3);

pub(crate) struct Console {
    pub(super) settings: Settings,
    pub(super) is_read_only: bool,
    /// Or why there is none.
    pub(super) connection: RefCell<Result<Client, String>>,
    /// `None` while the mesh is not watched.
    pub(super) snapshot: watch::Sender<Option<Rc<Snapshot>>>,
    pub(super) history: RefCell<History>,
    pub(super) feed: RefCell<Feed>,
    pub(super) jobs: Jobs,
    last_request: Cell<Instant>,
    requested: Notify,
}

impl Console {
    /// Fails on a mistake in the settings. A bus that is down is for the pages to report.
    pub(crate) async fn connect(settings: Settings, is_read_only: bool) -> anyhow::Result<Self> {
        let connection = match settings.connect().await {
            Ok(client) => Ok(client),
            Err(error) if matches!(error.downcast_ref(), Some(Error::Bus(_))) => {
                tracing::warn!(target: "mesh", "{error}; the console keeps trying");
                Err(error.to_string())
            }
            Err(error) => return Err(error),
        };

        Ok(Self {
            settings,
            is_read_only,
            connection: RefCell::new(connection),
            snapshot: watch::Sender::new(None),
            history: RefCell::default(),
            feed: RefCell::default(),
            jobs: Jobs::default(),
            last_request: Cell::new(Instant::now()),
            requested: Notify::new(),
        })
    }

    /// Fails at once while the bus is lost, so that no request is left to go out when it comes back.
    pub(super) fn client(&self) -> Result<Client, String> {
        let client = self.connection.borrow().clone()?;
        if client.nats().connection_state() != async_nats::connection::State::Connected {
            return Err("the connection to the bus has broken".to_owned());
        }
        Ok(client)
    }

    /// The mesh as it was last seen. This also keeps the monitor going.
    pub(super) async fn look(&self) -> Rc<Snapshot> {
        self.last_request.set(Instant::now());
        self.requested.notify_waiters();

        let mut snapshots = self.snapshot.subscribe();
        let _ = tokio::time::timeout(FIRST_LOOK, snapshots.wait_for(Option::is_some)).await;
        self.snapshot.borrow().clone().unwrap_or_default()
    }

    pub(super) fn is_attended(&self) -> bool {
        self.last_request.get().elapsed() < ATTENTION
    }

    pub(super) async fn await_attention(&self) {
        while !self.is_attended() {
            self.requested.notified().await;
        }
    }
}
