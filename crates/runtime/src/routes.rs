//! What a module keeps up on the bus: its queue groups, its leases and its reactions. Each is a task.
//!
//! Routes follow the settings in force, so a replacement that fails changes none of them.

pub(crate) mod lease;
mod queue_group;
pub(crate) mod reaction;
pub(crate) mod role;

use crate::bus::subscription::Subscription;
use crate::events::streams::Streams;
use crate::ingress::Ingress;
use crate::module::BusModule;
use futures_util::future::{FutureExt, Shared, join_all};
use mesh_config::{ModuleConfig, Reaction};
use queue_group::Group;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

/// How long a copy that is out of a queue group is given to join it, before a stopping one leaves.
const HANDOVER: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, PartialEq)]
enum RouteKind {
    QueueGroup(Group),
    /// A reaction that works through a durable JetStream consumer.
    Consumer(Reaction),
    Lease {
        seat: String,
        length: Duration,
    },
}

/// Dropped by a route's task once it has made its first move: joined its group, say, or decided not to.
type Started = oneshot::Sender<()>;
/// Resolves when a route's task is to end.
type End = oneshot::Receiver<()>;

struct Running {
    route: RouteKind,
    has_started: Shared<oneshot::Receiver<()>>,
    /// Dropped to end the task.
    keep: oneshot::Sender<()>,
    /// A queue group's task gives back the subscriptions that describe the module.
    task: JoinHandle<Vec<Subscription>>,
}

/// What the routes of all of a node's modules need.
pub(crate) struct RouteContext {
    pub(crate) ingress: Arc<Ingress>,
    pub(crate) streams: Option<Arc<Streams>>,
    /// How many servers hold a bucket of leases that this node creates, at least.
    pub(crate) bucket_replicas: usize,
}

/// A module and its routes.
pub(crate) struct Routes {
    pub(crate) module: Arc<BusModule>,
    context: Arc<RouteContext>,
    running: tokio::sync::Mutex<Vec<Running>>,
    /// Kept until the module has stopped, since callers ask whether their calls can still be answered.
    descriptions: parking_lot::Mutex<Vec<Subscription>>,
}

impl Routes {
    /// No route runs until [`Routes::update`]. From then on they follow the module's settings.
    pub(crate) fn new(module: Arc<BusModule>, context: Arc<RouteContext>) -> Arc<Self> {
        let statuses = module.supervisor.statuses();
        let config = module.config();
        let routes = Arc::new(Self { module, context, running: Default::default(), descriptions: Default::default() });

        tokio::spawn(follow_settings(Arc::downgrade(&routes), statuses, config));
        routes
    }

    /// Brings the routes in line with the settings in force, and waits until each has made its first move.
    pub(crate) async fn update(&self) {
        let mut running = self.running.lock().await;
        if self.module.is_stopping() {
            return;
        }

        let wanted = self.wanted(&self.module.config());
        end(running.extract_if(.., |running| !wanted.contains(&running.route)).collect()).await;

        for route in wanted {
            if !running.iter().any(|running| running.route == route) {
                running.push(self.spawn(route));
            }
        }

        // Another update may have spawned a route a moment ago.
        let starting: Vec<_> = running.iter().map(|running| running.has_started.clone()).collect();
        drop(running);
        join_all(starting).await;
    }

    fn wanted(&self, config: &ModuleConfig) -> Vec<RouteKind> {
        let mut routes = vec![RouteKind::QueueGroup(Group::Tools)];
        for seat in config.seats.iter().chain(&config.exclusive_seats) {
            routes.push(RouteKind::QueueGroup(Group::Seat(seat.clone())));
        }
        for seat in &config.exclusive_seats {
            routes.push(RouteKind::Lease { seat: seat.clone(), length: config.seat_lease });
        }
        for on in &config.on {
            routes.push(match self.context.streams {
                Some(_) => RouteKind::Consumer(on.clone()),
                None => RouteKind::QueueGroup(Group::Reaction(on.clone())),
            });
        }
        routes
    }

    fn spawn(&self, route: RouteKind) -> Running {
        let (started, has_started) = oneshot::channel();
        let (keep, end) = oneshot::channel();
        let module = self.module.clone();
        let context = self.context.clone();

        let task = match route.clone() {
            RouteKind::QueueGroup(group) => {
                tokio::spawn(queue_group::run(group, module, context.ingress.clone(), started, end))
            }
            RouteKind::Consumer(on) => tokio::spawn(async move {
                if let Some(streams) = context.streams.clone() {
                    reaction::consume(on, module, streams, started, end).await;
                }
                Vec::new()
            }),
            RouteKind::Lease { seat, length } => tokio::spawn(async move {
                lease::run(&module, &seat, length, context.bucket_replicas, end).await;
                Vec::new()
            }),
        };
        Running { route, has_started: has_started.shared(), keep, task }
    }

    /// Takes no new calls, without losing one that is under way, and hands its exclusive seats over.
    pub(crate) async fn withdraw(&self) {
        self.module.mark_stopping();

        let mut running = self.running.lock().await;
        if !running.is_empty() {
            tokio::time::sleep(HANDOVER).await;
            let descriptions = end(std::mem::take(&mut running)).await;
            self.descriptions.lock().extend(descriptions);
        }
    }

    /// Withdraws, answers the calls that the module has until `deadline`, and stops it.
    pub(crate) async fn retire(&self, deadline: Instant, why: &str) {
        self.withdraw().await;
        let _ = tokio::time::timeout_at(deadline, self.module.supervisor.quiet()).await;
        self.module.stop(why).await;
        self.descriptions.lock().clear();
    }
}

async fn follow_settings(
    routes: Weak<Routes>,
    mut statuses: tokio::sync::watch::Receiver<mesh_supervisor::Status>,
    mut routed: Arc<ModuleConfig>,
) {
    while statuses.changed().await.is_ok() {
        let config = statuses.borrow_and_update().config.clone();
        if !Arc::ptr_eq(&config, &routed) {
            let Some(routes) = routes.upgrade() else { return };
            routed = config;
            routes.update().await;
        }
    }
}

/// Leases end last: until a seat's subject is left, calls that need its lease may still come.
async fn end(routes: Vec<Running>) -> Vec<Subscription> {
    let (leases, others): (Vec<_>, Vec<_>) =
        routes.into_iter().partition(|running| matches!(running.route, RouteKind::Lease { .. }));

    let descriptions = end_together(others).await;
    end_together(leases).await;
    descriptions
}

async fn end_together(routes: Vec<Running>) -> Vec<Subscription> {
    let mut tasks = Vec::new();
    for Running { keep, task, .. } in routes {
        drop(keep);
        tasks.push(task);
    }
    join_all(tasks).await.into_iter().flatten().flatten().collect()
}
