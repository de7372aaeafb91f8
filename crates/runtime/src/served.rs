//! One module on the bus: its supervisor, and the routes that its configuration calls for.

use crate::lease::{self, Lease, Tenures};
use crate::{
    bus::Bus, calls::Counter, membership::Membership, node::Node, publisher::Publisher, reaction, share::Share,
    streams::Streams,
};
use mesh_config::{ModuleConfig, Reaction};
use mesh_supervisor::{Host, Module, Notice, NoticeKind, Publication, Receipt, State, Status};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

/// How long a copy that stood aside is given to step in, before a stopping one leaves.
pub(crate) const HANDOVER: Duration = Duration::from_millis(50);

/// Whether a call that came now would be served.
pub(crate) fn works(state: State) -> bool {
    matches!(state, State::Ready | State::Idle)
}

/// What the supervisor is handed for one module.
pub(crate) struct ModuleHost {
    bus: Arc<Bus>,
    module: Arc<str>,
    /// The configuration as last read, proven or not, and where its events go.
    pub(crate) wanted: Mutex<(Arc<ModuleConfig>, Publisher)>,
    pub(crate) tenures: Tenures,
}

impl ModuleHost {
    /// Publishes a turn in the module's life.
    pub(crate) fn announce(&self, event: &str, pid: Option<u32>, message: &str) {
        let config = self.wanted.lock().0.clone();
        let body = serde_json::json!({
            "event": event,
            "node": self.bus.node,
            "module": self.module,
            "seats": config.seats.iter().chain(&config.exclusive_seats).collect::<Vec<_>>(),
            "pid": pid,
            "message": message,
            "time": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        });
        self.bus.send(self.bus.subjects.lifecycle(&self.bus.node, &self.module).into(), None, body.to_string().into());
    }
}

impl Host for ModuleHost {
    fn publish(&self, event: Publication, receipt: Receipt) {
        self.wanted.lock().1.publish(self.module.clone(), event, receipt);
    }

    fn notice(&self, notice: Notice) {
        let event = match notice.kind {
            NoticeKind::Launch => "launch",
            NoticeKind::Ready => "ready",
            NoticeKind::Exit => "exit",
            NoticeKind::Failure => "failure",
            NoticeKind::Swap => "swap",
            NoticeKind::Tools => "tools",
        };
        self.announce(event, notice.pid, &notice.message);
    }

    fn fence(&self, seat: &str) -> Option<Result<u64, String>> {
        Some(lease::fence(&self.tenures, seat, &self.bus.node))
    }
}

/// Something that a module keeps up on the bus.
#[derive(Debug, Clone, PartialEq)]
enum Route {
    Share(Share),
    Consumer(Reaction),
    Lease(String, Duration),
}

struct Running {
    route: Route,
    keep: oneshot::Sender<()>,
    task: JoinHandle<Option<Membership>>,
}

pub(crate) struct Served {
    pub(crate) module: Module,
    pub(crate) statuses: watch::Receiver<Status>,
    pub(crate) counter: Arc<Counter>,
    pub(crate) host: Arc<ModuleHost>,
    pub(crate) added: SystemTime,
    streams: Option<Arc<Streams>>,
    store_replicas: usize,
    routes: tokio::sync::Mutex<Vec<Running>>,
    /// Kept until the module has stopped.
    describers: Mutex<Vec<Membership>>,
    stopping: AtomicBool,
}

impl Served {
    /// Launches the module. [`Served::route`] tells when it can be reached.
    pub(crate) fn start(node: &Node, config: Arc<ModuleConfig>) -> Arc<Self> {
        let wanted = Mutex::new((config.clone(), node.publisher_for(&config)));
        let host = Arc::new(ModuleHost {
            bus: node.bus.clone(),
            module: config.name.as_str().into(),
            wanted,
            tenures: Tenures::default(),
        });
        let module = Module::start(config.clone(), node.site.clone(), host.clone());
        let served = Arc::new(Self {
            statuses: module.statuses(),
            module,
            counter: Arc::new(Counter { bus: node.bus.clone(), module: config.name.clone() }),
            host,
            added: SystemTime::now(),
            streams: node.events.streams.clone(),
            store_replicas: node.config().events.replicas,
            routes: tokio::sync::Mutex::default(),
            describers: Mutex::default(),
            stopping: AtomicBool::new(false),
        });
        let (follower, mut statuses, mut routed) = (Arc::downgrade(&served), served.statuses.clone(), config);
        tokio::spawn(async move {
            // Routes follow the configuration in force, so a replacement that fails changes none.
            while let Ok(config) = statuses
                .wait_for(|status| !Arc::ptr_eq(&status.config, &routed))
                .await
                .map(|status| status.config.clone())
            {
                routed = config;
                let Some(served) = follower.upgrade() else { return };
                served.route().await;
            }
        });
        served
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    /// Whether the module answers on a seat's subjects now.
    pub(crate) fn holds(&self, seat: &str) -> bool {
        self.statuses.borrow().config.seats.iter().any(|held| held == seat)
            || lease::fence(&self.host.tenures, seat, "").is_ok()
    }

    /// Brings the routes in line with the configuration in force, and waits until each has made its first move.
    pub(crate) async fn route(self: &Arc<Self>) {
        let mut routes = self.routes.lock().await;
        if self.is_stopping() {
            return;
        }
        let config = self.module.status().config;
        let mut wanted = vec![Route::Share(Share::Tools)];
        wanted.extend(
            config.seats.iter().chain(&config.exclusive_seats).map(|seat| Route::Share(Share::Seat(seat.clone()))),
        );
        wanted.extend(config.exclusive_seats.iter().map(|seat| Route::Lease(seat.clone(), config.seat_lease)));
        let reaction = |on: &Reaction| {
            if self.streams.is_some() { Route::Consumer(on.clone()) } else { Route::Share(Share::Reaction(on.clone())) }
        };
        wanted.extend(config.on.iter().map(reaction));

        end(routes.extract_if(.., |running| !wanted.contains(&running.route)).collect()).await;
        let mut undecided = Vec::new();
        for route in wanted {
            if !routes.iter().any(|running| running.route == route) {
                let ((keep, end), (decided, decision)) = (oneshot::channel(), oneshot::channel());
                routes.push(Running { task: self.spawn(route.clone(), decided, end), route, keep });
                undecided.push(decision);
            }
        }
        drop(routes);
        futures_util::future::join_all(undecided).await;
    }

    fn spawn(
        self: &Arc<Self>,
        route: Route,
        decided: oneshot::Sender<()>,
        end: oneshot::Receiver<()>,
    ) -> JoinHandle<Option<Membership>> {
        let served = self.clone();
        match route {
            Route::Share(share) => tokio::spawn(share.run(served, decided, end)),
            Route::Consumer(on) => tokio::spawn(async move {
                reaction::durable(served.clone(), served.streams.clone()?, on, decided, end).await;
                None
            }),
            Route::Lease(seat, length) => tokio::spawn(async move {
                Lease::run(&served, &seat, length, served.store_replicas, end).await;
                None
            }),
        }
    }

    /// Takes no new calls, without losing one that is under way, and hands its exclusive seats over.
    pub(crate) async fn withdraw(&self) {
        if !self.stopping.swap(true, Relaxed) {
            self.host.announce("stop", None, "takes no new calls");
        }
        let mut routes = self.routes.lock().await;
        if !routes.is_empty() {
            tokio::time::sleep(HANDOVER).await;
            let describers = end(std::mem::take(&mut routes)).await;
            self.describers.lock().extend(describers);
        }
    }

    /// Withdraws, answers the calls that it has for as long as `patience` allows, and stops.
    pub(crate) async fn retire(&self, patience: tokio::time::Instant, why: &str) {
        self.withdraw().await;
        let _ = tokio::time::timeout_at(patience, self.module.quiet()).await;
        self.module.stop(why).await;
        let publisher = self.host.wanted.lock().1.clone();
        publisher.flush().await;
        self.describers.lock().clear();
    }
}

/// Leases end last: until a seat's subject is left, calls that need its lease may still come.
async fn end(mut routes: Vec<Running>) -> Vec<Membership> {
    let leases: Vec<_> = routes.extract_if(.., |running| matches!(running.route, Route::Lease(..))).collect();
    let mut describers = Vec::new();
    for stage in [routes, leases] {
        let tasks: Vec<_> = stage.into_iter().map(|Running { keep, task, .. }| (drop(keep), task).1).collect();
        describers.extend(futures_util::future::join_all(tasks).await.into_iter().flatten().flatten());
    }
    describers
}
