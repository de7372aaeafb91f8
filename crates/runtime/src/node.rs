//! A node on the bus: its table of modules, and whether it is ready.

use crate::bus::Bus;
use crate::bus::lane::Lane;
use crate::bus::subscription::Subscription;
use crate::events::Events;
use crate::events::streams::Streams;
use crate::ingress::Ingress;
use crate::module::BusModule;
use crate::routes::{RouteContext, Routes};
use futures_util::future::join_all;
use mesh_config::{Config, ModuleConfig, Rule, Source};
use mesh_protocol::State;
use mesh_supervisor::NodeContext;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use tokio::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Some module has neither started nor failed yet.
    Booting,
    Running,
    Stopping,
}

pub(crate) struct Node {
    pub(crate) bus: Arc<Bus>,
    pub(crate) ingress: Arc<Ingress>,
    pub(crate) context: Arc<NodeContext>,
    /// Where the configuration is read from at a reload.
    pub(crate) source: Source,
    /// Held through the part of a reload that changes the table.
    pub(crate) reloading: tokio::sync::Mutex<()>,
    pub(crate) started: Instant,
    pub(crate) catalogue_lane: Lane,
    pub(crate) service_lane: Lane,
    /// The keys of the calls that were withdrawn in this turn of the runtime, by module or seat, and by caller.
    pub(crate) cancellations: Mutex<HashMap<String, HashMap<String, HashSet<String>>>>,
    /// The node's own settings. Its `modules` and `access` are empty: each module holds its own.
    settings: Mutex<Config>,
    events: Arc<Events>,
    route_context: Arc<RouteContext>,
    modules: Mutex<BTreeMap<String, Arc<Routes>>>,
    /// Modules that a reload has removed, until they have stopped.
    retiring: Mutex<Vec<Arc<Routes>>>,
    phase: Mutex<Phase>,
}

impl Node {
    /// Starts the configuration's modules. They have no routes until [`Routes::update`].
    pub(crate) fn start(
        source: Source,
        mut config: Config,
        context: NodeContext,
        ingress: Arc<Ingress>,
        events: Events,
    ) -> Arc<Self> {
        let modules = std::mem::take(&mut config.modules);
        let access = std::mem::take(&mut config.access);
        let route_context = RouteContext {
            ingress: ingress.clone(),
            streams: events.streams().cloned(),
            bucket_replicas: config.events.replicas,
        };

        let node = Arc::new(Self {
            bus: ingress.bus().clone(),
            ingress,
            context: Arc::new(context),
            source,
            reloading: tokio::sync::Mutex::default(),
            started: Instant::now(),
            catalogue_lane: Lane::default(),
            service_lane: Lane::default(),
            cancellations: Mutex::default(),
            settings: Mutex::new(config),
            events: Arc::new(events),
            route_context: Arc::new(route_context),
            modules: Mutex::default(),
            retiring: Mutex::default(),
            phase: Mutex::new(Phase::Booting),
        });
        for (name, module) in modules {
            node.add(module, access.get(&name).map_or(&[], Vec::as_slice));
        }
        node
    }

    pub(crate) fn settings(&self) -> Config {
        self.settings.lock().clone()
    }

    /// Takes over those of the node's own settings that need no restart.
    pub(crate) fn update_settings(&self, new: &Config) {
        self.settings.lock().shutdown_timeout = new.shutdown_timeout;
    }

    /// Its connection for calls, and that for streams if it has one.
    pub(crate) fn connections(&self) -> impl Iterator<Item = async_nats::Client> {
        [self.bus.client()].into_iter().chain(self.events.streams().map(|streams| streams.jetstream.client()))
    }

    /// `None` without `[events] stream`.
    pub(crate) fn streams(&self) -> Option<&Arc<Streams>> {
        self.events.streams()
    }

    pub(crate) fn phase(&self) -> Phase {
        *self.phase.lock()
    }

    /// Says whether the node was still booting, and not stopping.
    pub(crate) fn finish_booting(&self) -> bool {
        let mut phase = self.phase.lock();
        let was_booting = *phase == Phase::Booting;
        if was_booting {
            *phase = Phase::Running;
        }
        was_booting
    }

    pub(crate) fn routes(&self, module: &str) -> Option<Arc<Routes>> {
        self.modules.lock().get(module).cloned()
    }

    /// By the module's name.
    pub(crate) fn all_routes(&self) -> Vec<Arc<Routes>> {
        self.modules.lock().values().cloned().collect()
    }

    pub(crate) fn module(&self, name: &str) -> Option<Arc<BusModule>> {
        Some(self.modules.lock().get(name)?.module.clone())
    }

    /// By name.
    pub(crate) fn modules(&self) -> Vec<Arc<BusModule>> {
        self.modules.lock().values().map(|routes| routes.module.clone()).collect()
    }

    /// Of the modules that are given a seat: one that holds it, else one that works, else the first by name.
    pub(crate) fn module_for_seat(&self, seat: &str) -> Option<Arc<BusModule>> {
        let modules = self.modules.lock();
        let given = modules.values().map(|routes| &routes.module).filter(|module| module.has_seat(seat));
        given.min_by_key(|module| (!module.holds(seat), !module.works())).cloned()
    }

    pub(crate) fn add(&self, config: Arc<ModuleConfig>, rules: &[Rule]) -> Arc<Routes> {
        let records = self.ingress.records.clone();
        let module = BusModule::start(config, self.bus.clone(), records, self.events.clone(), self.context.clone());
        module.set_rules(rules, self.ingress.callers());

        let routes = Routes::new(module, self.route_context.clone());
        self.modules.lock().insert(routes.module.name().to_owned(), routes.clone());
        routes
    }

    /// Takes a module out of the table, and lets it drain and stop in the background.
    pub(crate) fn remove(self: &Arc<Self>, routes: Arc<Routes>) {
        self.modules.lock().remove(routes.module.name());
        self.retiring.lock().push(routes.clone());

        let node = self.clone();
        tokio::spawn(async move {
            let deadline = Instant::now() + routes.module.config().drain_timeout;
            routes.retire(deadline, "it was removed from the configuration").await;
            node.retiring.lock().retain(|other| !Arc::ptr_eq(other, &routes));
        });
    }

    pub(crate) fn current_and_retiring(&self) -> Vec<Arc<Routes>> {
        let mut all = self.all_routes();
        all.extend(self.retiring.lock().iter().cloned());
        all
    }

    /// Why the node should not be sent calls, if so. One failed module among working ones is no such reason.
    pub(crate) fn unready(&self) -> Option<String> {
        match self.phase() {
            Phase::Stopping => return Some("it is stopping".to_owned()),
            _ if !self.bus.is_connected() => return Some("it has lost the bus".to_owned()),
            Phase::Booting => return Some("its modules are starting".to_owned()),
            Phase::Running => {}
        }

        let modules = self.modules();
        if !modules.iter().all(|module| module.is_out_of_order()) {
            return None;
        }
        let cause = modules.first()?.supervisor.status().error.unwrap_or_default();
        let or_unhealthy = if self.unhealthy_modules().is_empty() { "" } else { " or is unhealthy" };
        Some(format!("every module has failed{or_unhealthy}: {cause}"))
    }

    pub(crate) fn unhealthy_modules(&self) -> Vec<String> {
        let modules = self.modules().into_iter().filter(|module| module.shown_state() == State::Unhealthy);
        modules.map(|module| module.name().to_owned()).collect()
    }

    /// Takes no new calls, answers those that it has, and stops every child. `calls` are the node's own subscriptions
    /// that bring calls.
    pub(crate) async fn stop(&self, calls: Vec<Subscription>) {
        let deadline = Instant::now() + self.settings.lock().shutdown_timeout;
        *self.phase.lock() = Phase::Stopping;

        let all = self.current_and_retiring();
        let leaving = join_all(calls.into_iter().map(Subscription::leave));
        tokio::join!(leaving, join_all(all.iter().map(|routes| routes.withdraw())));
        join_all(all.iter().map(|routes| routes.retire(deadline, "the node is shutting down"))).await;

        // The last replies and acknowledgements have left before the process ends.
        let acknowledgements = async {
            if let Some(streams) = self.events.streams() {
                streams.flush().await;
            }
        };
        tokio::join!(self.bus.round_trip(), acknowledgements, self.ingress.records.audit.close());
    }
}
