//! Keeps what is offered, and the connection to the bus, current. Clients read the listing without waiting for the mesh.

use crate::listing::ModuleCopy;
use crate::node_process::NodeProcess;
use crate::snapshot::Snapshot;
use crate::{Connect, Selection, Voice, survey::Survey};
use futures_util::{FutureExt, StreamExt, stream};
use mesh_client::{Client, Error};
use mesh_protocol::LifecycleEvent;
use parking_lot::Mutex;
use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

/// A killed node says nothing, and permissions may deny us the lifecycle events.
const POLL: Duration = Duration::from_secs(5);
/// Without those events, a schema that changes under the same name is found only by reading all again.
const REREAD: Duration = Duration::from_secs(60);
/// Many clients list once and never again, so the first list waits this long for modules that are starting.
const FIRST_LIST: Duration = Duration::from_secs(5);
/// The least time between two updates, whatever events or clients ask for.
const PAUSE: Duration = Duration::from_millis(100);
/// How long a call waits for an update before it goes by what is known.
const PATIENCE: Duration = Duration::from_secs(10);
/// With events about this many copies between two updates, all are read again.
const MOST_DOUBTS: usize = 4096;

/// What the lifecycle events have said that no listing shows. It is also sent anew with each snapshot.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// How often each module's resources may have changed. It has only modules that are on the mesh.
    pub(crate) resources: HashMap<String, u64>,
    /// The same for prompts.
    pub(crate) prompts: HashMap<String, u64>,
    /// How often access rules have changed, and when last.
    rules: u64,
    rules_changed: Option<Instant>,
}

struct Shared {
    changes: watch::Sender<Changes>,
    client: watch::Sender<Client>,
    /// `None` until the first list is made.
    snapshot: watch::Sender<Option<Arc<Snapshot>>>,
    /// When the last finished update began.
    updated: watch::Sender<Instant>,
    /// The nodes and modules that events have been about since the last update began.
    doubts: Mutex<HashSet<(String, String)>>,
    /// The node of `mcp --start`. Nothing else is offered.
    own_node: OnceLock<Mutex<Arc<dyn NodeProcess>>>,
    /// Whether the next update must connect anew, although the connection may look sound.
    must_reconnect: AtomicBool,
    wake: Notify,
}

pub(crate) struct Directory {
    shared: Arc<Shared>,
    pub(crate) selection: Selection,
    task: tokio::task::AbortHandle,
}

impl Drop for Directory {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Directory {
    pub(crate) async fn start(connect: Connect, selection: Selection, voice: Voice) -> Result<Self, Error> {
        let shared = Arc::new(Shared {
            changes: watch::Sender::default(),
            client: watch::Sender::new(connect().await?),
            snapshot: watch::Sender::new(None),
            updated: watch::Sender::new(Instant::now()),
            doubts: Mutex::default(),
            own_node: OnceLock::new(),
            must_reconnect: AtomicBool::new(false),
            wake: Notify::new(),
        });
        let task = tokio::spawn(follow(shared.clone(), connect, selection.clone(), voice)).abort_handle();
        Ok(Self { shared, selection, task })
    }

    pub(crate) fn client(&self) -> Client {
        self.shared.client.borrow().clone()
    }

    /// Changes whenever the gateway has a new connection.
    pub(crate) fn clients(&self) -> watch::Receiver<Client> {
        self.shared.client.subscribe()
    }

    /// A connection that can be used now.
    pub(crate) fn connected_client(&self) -> Result<Client, Error> {
        let client = self.client();
        // The connection would keep a call, and run it whenever the bus came back.
        if !is_connected(&client) {
            return Err(Error::Bus("unavailable: the gateway has lost the bus, so nothing ran".into()));
        }
        Ok(client)
    }

    pub(crate) async fn snapshot(&self) -> Arc<Snapshot> {
        let current = self.shared.snapshot.borrow().clone();
        match current {
            Some(snapshot) => snapshot,
            None => Box::pin(self.first_snapshot()).await,
        }
    }

    async fn first_snapshot(&self) -> Arc<Snapshot> {
        let mut snapshot = self.shared.snapshot.subscribe();
        snapshot.wait_for(Option::is_some).await.ok().and_then(|snapshot| snapshot.clone()).unwrap_or_default()
    }

    pub(crate) fn rule_changes(&self) -> u64 {
        self.shared.changes.borrow().rules
    }

    /// Waits until the snapshot is newer than the last change of access rules, which may have restricted a module.
    pub(crate) async fn settled(&self) {
        let Some(changed) = self.shared.changes.borrow().rules_changed else { return };
        if *self.shared.updated.borrow() <= changed {
            let mut updated = self.shared.updated.subscribe();
            let _ = Box::pin(timeout(PATIENCE, updated.wait_for(|began| *began > changed))).await;
        }
    }

    /// Keeps the snapshot as it is from now on.
    pub(crate) fn freeze(&self) {
        self.task.abort();
    }

    /// Waits for an update that begins after now.
    pub(crate) async fn refresh(&self) {
        let (asked, mut updated) = (Instant::now(), self.shared.updated.subscribe());
        self.shared.wake.notify_one();
        let _ = timeout(PATIENCE, updated.wait_for(|began| *began > asked)).await;
    }

    /// The node that gets every call, if there is one.
    pub(crate) fn node(&self) -> Option<Cow<'_, str>> {
        match self.shared.own_node() {
            Some(own) => Some(own.name().to_owned().into()),
            None => self.selection.node.as_deref().map(Cow::from),
        }
    }

    pub(crate) fn confine_to(&self, node: Arc<dyn NodeProcess>) {
        *self.shared.own_node.get_or_init(|| Mutex::new(node.clone())).lock() = node.clone();
    }

    /// Follows the gateway's own node to its next run, which may have another bus and another name.
    pub(crate) async fn move_to(&self, node: Arc<dyn NodeProcess>) {
        self.confine_to(node);
        self.shared.must_reconnect.store(true, Relaxed);
        self.refresh().await;
    }

    /// Waits until one module, or every module, has listed its tools or failed to start.
    pub(crate) async fn tools_known(&self, module: Option<&str>, patience: Duration) {
        let is_awaited = |copy: &ModuleCopy| copy.awaits_tools() && copy.failure().is_none();
        let is_complete = |snapshot: &Arc<Snapshot>| !snapshot.copies(module).any(is_awaited);
        let mut snapshots = self.shared.snapshot.subscribe();
        let _ = timeout(patience, snapshots.wait_for(|snapshot| snapshot.as_ref().is_some_and(is_complete))).await;
    }

    pub(crate) fn changes(&self) -> watch::Receiver<Changes> {
        self.shared.changes.subscribe()
    }
}

impl Shared {
    fn own_node(&self) -> Option<Arc<dyn NodeProcess>> {
        Some(self.own_node.get()?.lock().clone())
    }

    fn show(&self, snapshot: Snapshot) {
        let whole = snapshot.whole.clone();
        self.snapshot.send_replace(Some(Arc::new(snapshot)));
        self.changes.send_modify(|changes| {
            changes.resources.retain(|module, _| whole.modules.contains_key(module));
            changes.prompts.retain(|module, _| whole.modules.contains_key(module));
        });
    }

    fn handle_event(&self, message: &async_nats::Message) {
        let [module, _lifecycle, node, ..] = message.subject.rsplit('.').collect::<Vec<_>>()[..] else { return };
        let event = serde_json::from_slice::<LifecycleEvent>(&message.payload).unwrap_or_default().event;

        let snapshot = self.snapshot.borrow().clone().unwrap_or_default();
        let touches = |list: &str| {
            (event == list || event == "swap" || event == "access")
                && snapshot.whole.modules.get(module).is_some_and(|module| module.offers(list))
        };
        self.changes.send_if_modified(|changes| {
            for (list, counts) in [("resources", &mut changes.resources), ("prompts", &mut changes.prompts)] {
                if touches(list) {
                    *counts.entry(module.to_owned()).or_default() += 1;
                }
            }
            if event == "access" {
                changes.rules += 1;
                changes.rules_changed = Some(Instant::now());
            }
            event == "access" || touches("resources") || touches("prompts")
        });

        if !matches!(event.as_str(), "resources" | "prompts") {
            let mut doubts = self.doubts.lock();
            if doubts.len() < MOST_DOUBTS {
                doubts.insert((node.to_owned(), module.to_owned()));
            }
            self.wake.notify_one();
        }
    }

    fn hand_doubts_to(&self, survey: &mut Survey) {
        let doubts = std::mem::take(&mut *self.doubts.lock());
        if doubts.len() >= MOST_DOUBTS {
            survey.doubt_all();
        }
        for (node, module) in doubts {
            survey.doubt(&node, &module);
        }
    }
}

pub(crate) fn is_connected(client: &Client) -> bool {
    client.nats().connection_state() == async_nats::connection::State::Connected
}

/// In a task of its own, so that a change of access rules is known at once, even in the middle of an update.
async fn hear_lifecycle(client: &Client, shared: Arc<Shared>) -> AbortOnDropHandle<()> {
    let events = client.nats().subscribe(client.subjects().lifecycle("*", "*")).await;
    let mut events = stream::iter(events).flatten();
    AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(event) = events.next().await {
            shared.handle_event(&event);
        }
    }))
}

async fn follow(shared: Arc<Shared>, connect: Connect, selection: Selection, voice: Voice) {
    let mut client = shared.client.borrow().clone();
    let mut _hearing = hear_lifecycle(&client, shared.clone()).await;
    let (mut survey, mut trouble) = (Survey::default(), None);
    let mut unmatched = Vec::new();
    let (started, mut reread) = (Instant::now(), Instant::now());
    loop {
        let began = Instant::now();
        shared.hand_doubts_to(&mut survey);
        if reread.elapsed() > REREAD {
            reread = began;
            survey.doubt_all();
        }
        let own_node = shared.own_node();
        let update = async {
            // The tools of a node that is away stay listed, since a call to one brings the node back.
            if own_node.as_ref().is_some_and(|node| !node.is_serving()) {
                return Ok(());
            }

            // Calls that are under way finish on the old connection, while its server still runs.
            let successor = if shared.must_reconnect.swap(false, Relaxed) || !is_connected(&client) {
                Some(connect().await?)
            } else if client.nats().server_info().lame_duck_mode {
                let successor = connect().await.ok();
                if let Some(server) = successor.as_ref().map(|client| client.nats().server_info().server_name) {
                    tracing::info!(target: "mesh", "the gateway has moved to the server {server}");
                }
                successor
            } else {
                None
            };
            if let Some(successor) = successor {
                client = successor;
                _hearing = hear_lifecycle(&client, shared.clone()).await;
                shared.client.send_replace(client.clone());
                survey.doubt_all();
            }
            let surveyor = if voice == Voice::Delegate { client.unfiltered() } else { client.clone() };
            survey.update(&surveyor, &selection, own_node.as_deref()).await
        };
        let cause = update.await.err().map(|error| error.to_string());
        if let Some(cause) = cause.as_ref().filter(|_| cause != trouble) {
            tracing::warn!(target: "mesh", "the list of tools may be out of date: {cause}");
        }
        trouble = cause;

        let first = shared.snapshot.borrow().is_none();
        let waited = own_node.as_ref().map_or_else(|| started.elapsed(), |node| node.age());
        let held_back = first && (survey.awaits_tools() || trouble.is_some()) && waited < FIRST_LIST;
        // A bus that went away during the update says nothing about the nodes.
        if !held_back && (first || (is_connected(&client) && survey.take_changed())) {
            let snapshot = survey.snapshot(&selection);
            let listing = &snapshot.whole;
            if first && listing.tools.is_empty() {
                tracing::warn!(target: "mesh", "there are no tools to offer yet; `mesh-tools ls` shows the mesh's");
            }
            for copy in snapshot.copies(None).filter(|copy| first && own_node.is_some() && copy.awaits_tools()) {
                tracing::info!(target: "mesh", "{} is still starting; its tools are listed later", copy.entry.name);
            }
            let known = std::mem::replace(&mut unmatched, listing.unmatched(&selection));
            for pattern in unmatched.iter().filter(|pattern| !known.contains(pattern)) {
                tracing::warn!(target: "mesh", "--only {pattern:?} matches no tool; `mesh-tools ls` shows the mesh's");
            }
            shared.show(snapshot);
        }
        shared.updated.send_replace(began);

        let _ = timeout(if held_back { Duration::ZERO } else { POLL }, shared.wake.notified()).await;
        sleep(PAUSE).await;
        // The next update also serves whoever has asked during the pause.
        shared.wake.notified().now_or_never();
    }
}
