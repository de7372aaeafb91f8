//! A child for each caller or session. Each has a pool, a dispatcher and a task of its own, so that its queue, its
//! crashes and its backoff touch nobody else. The module's controller decides the version, and these follow it.

mod losses;
mod rollout;
mod room;
mod task;
mod trial;

pub(crate) use rollout::Rollout;

use crate::call::{Call, Failure};
use crate::command::Command;
use crate::dispatcher::{self, DispatcherHandle};
use crate::lifecycle::State;
use crate::shared::Shared;
use crate::status::{CallerChild, Process};
use crate::version::Version;
use losses::Losses;
use mesh_config::{Isolate, ModuleConfig, Swap};
use mesh_mcp::Listing;
use mesh_protocol::{ErrorKind, Origin};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;
use task::PoolTask;
use tokio::sync::{Notify, mpsc, watch};
use trial::RecentCallers;

/// Whose a pool is. `session` is empty with `isolate = "caller"`, and for a caller that names none.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct PoolKey {
    caller: Arc<str>,
    session: Box<str>,
}

/// One caller's pool, as others see it.
pub(crate) struct CallerPool {
    key: PoolKey,
    /// For a session: what tells its child from any that came before, also on another node or before a restart.
    pub(crate) token: Option<Arc<str>>,
    pub(crate) dispatcher: Arc<DispatcherHandle>,
    shared: Arc<Shared>,
    /// It counts against `max_children`, and so may launch. Written under the table's lock.
    is_counted: AtomicBool,
    /// Closes when its task has ended, and so its children are gone.
    standing: watch::Receiver<Standing>,
}

#[derive(Clone)]
struct Standing {
    state: State,
    processes: Vec<Process>,
    /// Of the last child that served.
    listing: Option<Arc<Listing>>,
    last_cause: Option<Arc<str>>,
}

pub(crate) struct CallerPools {
    /// The module's own.
    shared: Arc<Shared>,
    /// Spares the calls of a module without `isolate` the lock.
    is_on: AtomicBool,
    table: Mutex<Table>,
    one_has_ended: Notify,
    /// False while the version in force may be one that is not to run: at the start, and during a rollback.
    may_launch: watch::Sender<bool>,
}

struct Table {
    version: Arc<Version>,
    /// Counts versions, since new files come with the same settings.
    epoch: u64,
    pools: BTreeMap<PoolKey, Arc<CallerPool>>,
    /// Those that take no calls, until their children are gone: the closed ones, and one that tries a new version.
    ending: Vec<Arc<CallerPool>>,
    losses: Losses,
    recent_callers: RecentCallers,
    /// The tools of the first child of this version that served.
    first_listing: Option<Arc<Listing>>,
    launches: u64,
    is_halted: bool,
}

/// How all of a module's pools for callers stand.
#[derive(Default)]
pub(crate) struct Summary {
    pub(crate) children: Vec<CallerChild>,
    pub(crate) processes: Vec<Process>,
    pub(crate) first_listing: Option<Arc<Listing>>,
    pub(crate) launches: u64,
}

impl PoolKey {
    fn of(origin: &Origin, config: &ModuleConfig) -> Self {
        let session = origin.session().filter(|_| config.isolate == Some(Isolate::Session));
        Self { caller: origin.name().into(), session: session.unwrap_or_default().into() }
    }
}

impl CallerPool {
    fn is_idle(&self) -> bool {
        !self.dispatcher.with(|dispatcher| dispatcher.is_in_use())
    }

    fn has_child(&self) -> bool {
        matches!(self.standing.borrow().state, State::Starting | State::Ready)
    }

    async fn ended(&self) {
        let mut standing = self.standing.clone();
        while standing.changed().await.is_ok() {}
    }
}

/// What a call is told whose session has ended for this cause.
fn session_lost(module: &str, cause: &str) -> Failure {
    let message = format!("the session at {module} was lost, and the next call begins anew: {cause}");
    Failure::refusal(ErrorKind::SessionLost, message)
}

/// Calls coming in.
impl CallerPools {
    pub(crate) fn new(shared: Arc<Shared>, version: Arc<Version>) -> Arc<Self> {
        let is_on = AtomicBool::new(version.config().isolate.is_some());
        let table = Table {
            version,
            epoch: 0,
            pools: BTreeMap::new(),
            ending: Vec::new(),
            losses: Losses::default(),
            recent_callers: RecentCallers::default(),
            first_listing: None,
            launches: 0,
            is_halted: false,
        };
        let may_launch = watch::Sender::new(false);
        Arc::new(Self { shared, is_on, table: Mutex::new(table), one_has_ended: Notify::new(), may_launch })
    }

    /// The pool that a call goes to; `None` for the module's own.
    pub(crate) fn route(self: &Arc<Self>, call: &Call) -> Result<Option<Arc<CallerPool>>, Failure> {
        if call.origin == Origin::Node || (!self.is_on.load(Relaxed) && call.session_child.is_none()) {
            return Ok(None);
        }

        let mut table = self.table.lock();
        let config = table.version.config().clone();
        let key = PoolKey::of(&call.origin, &config);
        let pool = table.pools.get(&key).cloned();

        let token = pool.as_ref().and_then(|pool| pool.token.as_deref());
        let expects_another = call.session_child.as_deref().is_some_and(|expected| token != Some(expected));
        if let Some(cause) = table.losses.take(&key) {
            return Err(session_lost(&config.name, &cause));
        }
        if expects_another {
            return Err(session_lost(&config.name, &format!("its child is no longer on {}", self.shared.node.node)));
        }

        // The module's own dispatcher says why it was stopped.
        if config.isolate.is_none() || table.is_halted {
            return Ok(None);
        }
        check_name(&call.origin, &config)?;
        if pool.is_some() {
            return Ok(pool);
        }

        // Nobody loses a child to a call that is refused anyway.
        dispatcher::check_call(call, &config)?;
        self.add(&mut table, key).map(Some)
    }

    /// Launches a caller's child without a call, so that it lists its tools. Says whether it is starting.
    pub(crate) fn launch(self: &Arc<Self>, origin: &Origin) -> bool {
        let mut table = self.table.lock();
        let config = table.version.config().clone();
        if config.isolate.is_none() || table.is_halted || check_name(origin, &config).is_err() {
            return false;
        }

        let key = PoolKey::of(origin, &config);
        let Ok(pool) = table.pools.get(&key).cloned().map_or_else(|| self.add(&mut table, key), Ok) else {
            return false;
        };
        pool.shared.send(Command::Demand);
        pool.has_child()
    }

    fn add(self: &Arc<Self>, table: &mut Table, key: PoolKey) -> Result<Arc<CallerPool>, Failure> {
        table.make_room(&key.caller)?;
        let pool = self.spawn(table, key.clone(), &table.version, Some(table.epoch));
        table.pools.insert(key, pool.clone());
        Ok(pool)
    }

    /// `epoch` is `None` for a version that is only being tried.
    fn spawn(
        self: &Arc<Self>,
        table: &Table,
        key: PoolKey,
        version: &Arc<Version>,
        epoch: Option<u64>,
    ) -> Arc<CallerPool> {
        let mut predecessors = Vec::new();
        if [version, &table.version].iter().any(|version| version.config().swap == Swap::StopFirst) {
            predecessors.extend(table.ending.iter().filter(|pool| pool.key.caller == key.caller).cloned());
        }

        let (sender, commands) = mpsc::unbounded_channel();
        let shared = Arc::new(self.shared.for_caller(&key.caller, sender));
        let version = version.for_caller(&key.caller);
        let (report, standing) =
            watch::channel(Standing { state: State::Starting, processes: Vec::new(), listing: None, last_cause: None });
        let pool = Arc::new(CallerPool {
            token: (version.config().isolate == Some(Isolate::Session)).then(new_token),
            dispatcher: DispatcherHandle::new(shared.clone(), version.config().clone()),
            key,
            shared,
            is_counted: AtomicBool::new(false),
            standing,
        });

        tokio::spawn(PoolTask::new(self.clone(), pool.clone(), report, version, epoch).run(commands, predecessors));
        pool
    }

    /// Ends a session that its caller has left. Its child stops when it has answered what it has.
    pub(crate) fn end_session(&self, origin: &Origin) {
        let mut table = self.table.lock();
        let key = PoolKey::of(origin, table.version.config());
        if key.session.is_empty() {
            return;
        }

        table.losses.take(&key);
        if let Some(pool) = table.pools.get(&key).cloned() {
            table.retire(&pool, None);
        }
    }

    pub(crate) fn dispatcher_of(&self, origin: &Origin) -> Option<Arc<DispatcherHandle>> {
        let table = self.table.lock();
        Some(table.pools.get(&PoolKey::of(origin, table.version.config()))?.dispatcher.clone())
    }

    /// Every dispatcher that may have a call.
    pub(crate) fn dispatchers(&self) -> Vec<Arc<DispatcherHandle>> {
        self.table.lock().all().map(|pool| pool.dispatcher.clone()).collect()
    }
}

/// For the module's controller.
impl CallerPools {
    /// Puts a version in force. Pools that are made from now on run it, and the [`Rollout`] takes it to the others.
    /// `listing` is that of a caller's child which has proved it.
    pub(crate) fn follow(&self, version: Arc<Version>, listing: Option<Arc<Listing>>) -> Rollout {
        let mut table = self.table.lock();
        let isolate = version.config().isolate;
        let keeps_keys = isolate == table.version.config().isolate;
        self.is_on.store(isolate.is_some(), Relaxed);
        table.version = version;
        table.epoch += 1;
        table.first_listing = listing;
        self.may_launch.send_replace(true);

        let pools: Vec<_> = table.pools.values().cloned().collect();
        if keeps_keys {
            return Rollout(pools);
        }

        table.losses = Losses::default();
        for pool in pools {
            table.retire(&pool, None);
        }
        Rollout(Vec::new())
    }

    /// Lets the pools launch children.
    pub(crate) fn note_booted(&self) {
        self.may_launch.send_replace(true);
    }

    /// Has all calls wait until their pool follows another version, or lets them go on.
    pub(crate) fn set_suspended(&self, is_suspended: bool) {
        self.may_launch.send_replace(!is_suspended);
        let pools: Vec<_> = self.table.lock().pools.values().cloned().collect();
        for pool in pools {
            pool.dispatcher.with(|dispatcher| dispatcher.set_suspended(is_suspended));
        }
    }

    /// Has every later child run the kept files of the version in force. No child is replaced for that.
    pub(crate) fn keep(&self, version: Arc<Version>) {
        let mut table = self.table.lock();
        table.version = version;
        for pool in table.pools.values() {
            pool.shared.send(Command::FilesKept);
        }
    }

    pub(crate) fn halt(&self, why: &str) {
        let mut table = self.table.lock();
        table.is_halted = true;

        let pools = std::mem::take(&mut table.pools);
        table.ending.extend(pools.into_values());
        for pool in &table.ending {
            pool.shared.send(Command::Halt(why.to_owned()));
        }
    }

    /// Whether every child is gone.
    pub(crate) fn is_empty(&self) -> bool {
        self.table.lock().all().next().is_none()
    }

    pub(crate) fn summary(&self) -> Summary {
        let table = self.table.lock();
        let mut summary =
            Summary { first_listing: table.first_listing.clone(), launches: table.launches, ..Summary::default() };

        for pool in table.all() {
            let Standing { state, processes, last_cause, .. } = pool.standing.borrow().clone();
            let pids = processes.iter().map(|process| process.pid).collect();
            summary.children.push(CallerChild { caller: pool.key.caller.clone(), state, pids, last_cause });
            summary.processes.extend(processes);
        }
        summary
    }
}

impl Table {
    fn all(&self) -> impl Iterator<Item = &Arc<CallerPool>> {
        self.pools.values().chain(&self.ending)
    }

    /// Closes a pool, and has its child stopped when that has answered what it has.
    fn retire(&mut self, pool: &Arc<CallerPool>, loss: Option<&str>) {
        self.close(pool, loss);
        pool.shared.send(Command::Retire);
    }

    /// Sends a pool no more calls. A session's next call is told of the `loss`.
    fn close(&mut self, pool: &Arc<CallerPool>, loss: Option<&str>) {
        if !self.pools.get(&pool.key).is_some_and(|known| Arc::ptr_eq(known, pool)) {
            return;
        }

        self.pools.remove(&pool.key);
        self.ending.push(pool.clone());
        if let Some(cause) = loss.filter(|_| pool.token.is_some() && pool.standing.borrow().state == State::Ready) {
            self.losses.add(pool.key.clone(), cause);
        }
    }
}

fn check_name(origin: &Origin, config: &ModuleConfig) -> Result<(), Failure> {
    if origin.is_named() || (!config.needs_name() && origin.session().is_some()) {
        return Ok(());
    }

    let needed = if config.needs_name() { "a name" } else { "a name or Mesh-Session" };
    let each = config.isolate.map_or("caller", Isolate::name);
    let message = format!("{} has a child for each {each}, so a call needs {needed}", config.name);
    Err(Failure::refusal(ErrorKind::Forbidden, message))
}

/// Each `RandomState` has keys of its own, which come from the kernel.
fn new_token() -> Arc<str> {
    format!("{:016x}", RandomState::new().hash_one(SystemTime::now())).into()
}
