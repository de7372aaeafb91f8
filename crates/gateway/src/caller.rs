//! Whom a request is from, and what the gateway keeps for each caller apart from its sessions.

use crate::listing::{Digest, Listing};
use crate::mesh_session::MeshSession;
use crate::task_table::TaskTable;
use mesh_config::gateway::Limits;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// The bytes that the bodies of one caller's open requests may hold.
const BODIES: usize = 128 << 20;

/// One token's holder, one login, or everybody whom the gateway cannot tell apart. Two are the same caller only if they
/// are the same value, so whoever is given a removed token's name inherits nothing here.
#[derive(Default)]
pub(crate) struct Caller {
    /// `None` where the gateway's own voice stands for it.
    pub(crate) name: Option<String>,
    pub(crate) share: Option<Share>,
    /// Cancelled when its token is removed. `None` if it has none that can be.
    dismissal: Option<CancellationToken>,
    /// The tasks of its stateless clients.
    pub(crate) tasks: TaskTable,
    /// The one session of its stateless clients.
    pub(crate) session: MeshSession,
    /// What the nodes have last shown it, by the module of the path.
    pub(crate) views: Mutex<HashMap<Option<Arc<str>>, View>>,
    /// Held while the nodes are asked for that.
    pub(crate) viewing: tokio::sync::Mutex<()>,
}

/// What one caller may hold of the gateway.
pub(crate) struct Share {
    pub(crate) calls: Places,
    pub(crate) listeners: Places,
    /// HTTP requests that are being read or answered, each of which holds a connection.
    pub(crate) requests: Places,
    /// Their bytes.
    pub(crate) bodies: Places,
    pub(crate) sessions: usize,
}

/// A bounded number of something.
pub(crate) struct Places {
    pub(crate) limit: usize,
    free: Arc<Semaphore>,
}

/// What the nodes have shown a caller, and all that it depends on.
pub(crate) struct View {
    pub(crate) listing: Arc<Listing>,
    pub(crate) groups: Vec<String>,
    /// Of the listing that has everything.
    pub(crate) whole: Digest,
    /// How often access rules had changed.
    pub(crate) rule_changes: u64,
    pub(crate) asked: Instant,
}

/// What a request's credentials prove.
#[derive(Default)]
pub(crate) struct Pass {
    pub(crate) caller: Arc<Caller>,
    pub(crate) groups: Vec<String>,
    /// When a login ends, in seconds since 1970.
    pub(crate) expires: Option<u64>,
}

impl Caller {
    /// With `limits`, it gets one caller's share of them.
    pub(crate) fn new(name: Option<String>, limits: Option<&Limits>) -> Self {
        Self { name, share: limits.map(Share::of), ..Self::default() }
    }

    pub(crate) fn dismissible(self) -> Self {
        Self { dismissal: Some(CancellationToken::new()), ..self }
    }

    pub(crate) fn dismiss(&self) {
        if let Some(dismissal) = &self.dismissal {
            dismissal.cancel();
        }
        self.session.end();
    }

    pub(crate) fn is_dismissed(&self) -> bool {
        self.dismissal.as_ref().is_some_and(CancellationToken::is_cancelled)
    }

    pub(crate) async fn dismissed(&self) {
        match &self.dismissal {
            Some(dismissal) => dismissal.cancelled().await,
            None => pending().await,
        }
    }
}

impl Share {
    fn of(limits: &Limits) -> Self {
        let Limits { calls, listeners, sessions, connections, .. } = limits;
        // Each session may have a stream, and must be able to cancel or answer meanwhile.
        let requests = calls.per_caller + listeners.per_caller + 2 * sessions.per_caller;
        Self {
            calls: Places::new(calls.per_caller),
            listeners: Places::new(listeners.per_caller),
            requests: Places::new(requests.min(connections / 2)),
            bodies: Places::new(BODIES),
            sessions: sessions.per_caller,
        }
    }
}

impl Places {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, free: Arc::new(Semaphore::new(limit)) }
    }

    pub(crate) fn take(&self) -> Option<OwnedSemaphorePermit> {
        self.take_many(1)
    }

    pub(crate) fn take_many(&self, count: usize) -> Option<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_many_owned(count.try_into().ok()?).ok()
    }

    pub(crate) fn taken(&self) -> usize {
        self.limit - self.free.available_permits()
    }

    /// Waits until all are free.
    pub(crate) async fn emptied(&self) {
        let _ = self.free.acquire_many(u32::try_from(self.limit).unwrap_or(u32::MAX)).await;
    }
}

/// One of the gateway's places, which is also one of its caller's.
pub(crate) struct Place {
    _own: Option<OwnedSemaphorePermit>,
    _shared: OwnedSemaphorePermit,
}

impl Place {
    /// `what` is the plural of what the places are for. The error is for the client.
    pub(crate) fn take(shared: &Places, own: Option<&Places>, what: &str) -> Result<Self, String> {
        let take = |places: &Places, whose: &str| {
            places.take().ok_or_else(|| format!("busy: {whose} already has {} {what}", places.limit))
        };
        let own = own.map(|own| take(own, "this caller")).transpose()?;
        Ok(Self { _own: own, _shared: take(shared, "the gateway")? })
    }
}

impl Pass {
    pub(crate) fn of(caller: Caller) -> Arc<Self> {
        Arc::new(Self { caller: Arc::new(caller), groups: Vec::new(), expires: None })
    }

    /// `None` unless it is a login's.
    fn time_left(&self) -> Option<Duration> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Some(Duration::from_secs(self.expires?).saturating_sub(now))
    }

    pub(crate) fn has_expired(&self) -> bool {
        self.time_left().is_some_and(|left| left.is_zero())
    }

    pub(crate) async fn expired(&self) {
        if self.expires.is_none() {
            return pending().await;
        }
        // The clock may be set meanwhile, or the machine suspended.
        while let Some(left) = self.time_left().filter(|left| !left.is_zero()) {
            tokio::time::sleep(left.min(Duration::from_secs(60))).await;
        }
    }
}
