//! One module as the bus sees it: its supervisor, and its standing with its seats.

mod host;
pub(crate) mod state;
pub(crate) mod tenure;

use crate::access::{Access, View, Viewer};
use crate::audit::Audit;
use crate::bus::Bus;
use crate::bus::lane::Lane;
use crate::bus::unsent::Unsent;
use crate::events::Events;
use crate::records::Records;
use host::ModuleHost;
use mesh_access::Policy;
use mesh_config::{Callers, ModuleConfig, Rule};
use mesh_protocol::Origin;
use mesh_supervisor::{Listing, Module, NodeContext, State, Status};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;
use tenure::Tenures;
use tokio::sync::watch;

/// The bus, and the name under which a module speaks on it. An open call holds this, and not the module.
pub(crate) struct ModuleBus {
    pub(crate) bus: Arc<Bus>,
    pub(crate) name: Arc<str>,
    pub(crate) unsent_reports: Unsent,
    pub(crate) records: Arc<Records>,
}

pub(crate) struct BusModule {
    pub(crate) supervisor: Module,
    /// When it was added to the node.
    pub(crate) added: SystemTime,
    /// For its entry with schemas.
    pub(crate) entry_lane: Lane,
    on_bus: Arc<ModuleBus>,
    host: Arc<ModuleHost>,
    status: watch::Receiver<Status>,
    rules: Mutex<Option<Rules>>,
    stopping: AtomicBool,
    dead_letters: AtomicU64,
}

/// A module's access rules, and the groups that they are read with.
#[derive(Clone)]
struct Rules {
    policy: Arc<Policy>,
    callers: Arc<Callers>,
}

impl BusModule {
    /// Launches the module. Nothing on the bus leads to it until it has routes.
    pub(crate) fn start(
        config: Arc<ModuleConfig>,
        bus: Arc<Bus>,
        records: Arc<Records>,
        events: Arc<Events>,
        context: Arc<NodeContext>,
    ) -> Arc<Self> {
        let on_bus =
            Arc::new(ModuleBus { bus, name: config.name.as_str().into(), unsent_reports: Unsent::default(), records });
        let host = Arc::new(ModuleHost::new(on_bus.clone(), events, &config));
        let supervisor = Module::start(config, context, host.clone());

        let status = supervisor.statuses();
        Arc::new(Self {
            supervisor,
            added: SystemTime::now(),
            entry_lane: Lane::default(),
            on_bus,
            host,
            status,
            rules: Mutex::default(),
            stopping: AtomicBool::new(false),
            dead_letters: AtomicU64::new(0),
        })
    }

    pub(crate) fn name(&self) -> &str {
        &self.on_bus.name
    }

    pub(crate) fn bus(&self) -> &Arc<Bus> {
        &self.on_bus.bus
    }

    pub(crate) fn on_bus(&self) -> &Arc<ModuleBus> {
        &self.on_bus
    }

    pub(crate) fn audit(&self) -> &Audit {
        &self.on_bus.records.audit
    }

    pub(crate) fn state(&self) -> State {
        self.status.borrow().state
    }

    /// The settings in force.
    pub(crate) fn config(&self) -> Arc<ModuleConfig> {
        self.status.borrow().config.clone()
    }

    pub(crate) fn shown_state(&self) -> mesh_protocol::State {
        state::shown_state(&self.status.borrow())
    }

    /// Whether a call that came now would be served, by a healthy child.
    pub(crate) fn works(&self) -> bool {
        matches!(self.state(), State::Ready | State::Idle) && !self.is_out_of_order()
    }

    /// Whether it has failed or is unhealthy.
    pub(crate) fn is_out_of_order(&self) -> bool {
        let status = self.status.borrow();
        status.state == State::Failed || status.unhealthy.is_some()
    }

    pub(crate) fn tenures(&self) -> &Tenures {
        &self.host.tenures
    }

    /// Whether its settings give it this seat, exclusive or not.
    pub(crate) fn has_seat(&self, seat: &str) -> bool {
        let config = &self.status.borrow().config;
        config.seats.iter().chain(&config.exclusive_seats).any(|other| other == seat)
    }

    /// Whether it answers on a seat's subjects now.
    pub(crate) fn holds(&self, seat: &str) -> bool {
        self.status.borrow().config.seats.iter().any(|other| other == seat) || self.tenures().token(seat).is_ok()
    }

    /// How many events this node has made dead letters of the module. A retry that fails makes no new one.
    pub(crate) fn dead_letters(&self) -> u64 {
        self.dead_letters.load(Relaxed)
    }

    pub(crate) fn count_dead_letter(&self) {
        self.dead_letters.fetch_add(1, Relaxed);
    }

    /// Publishes a lifecycle event.
    pub(crate) fn announce(&self, event: &str, message: &str) {
        self.host.announce(event, None, message);
    }

    /// Whether it takes no new calls, and only answers those that it has.
    pub(crate) fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub(crate) fn mark_stopping(&self) {
        if !self.stopping.swap(true, Relaxed) {
            self.announce("stop", "takes no new calls");
        }
    }

    /// Stops its children, and waits until their last events are settled.
    pub(crate) async fn stop(&self, why: &str) {
        self.supervisor.stop(why).await;
        self.host.flush_events().await;
    }
}

/// Who may use it.
impl BusModule {
    /// Puts rules in force for every call from now on. Says whether they differ from the last.
    pub(crate) fn set_rules(&self, rules: &[Rule], callers: Arc<Callers>) -> bool {
        let mut current = self.rules.lock();
        let earlier = current.take().map(|rules| rules.policy);
        *current =
            Policy::new(self.name(), rules, earlier.as_deref()).map(|policy| Rules { policy: policy.into(), callers });
        !earlier.map_or(rules.is_empty(), |earlier| earlier.has_rules(rules))
    }

    pub(crate) fn has_rules(&self) -> bool {
        self.rules.lock().is_some()
    }

    /// `None` if it has no rules, and so everyone may call.
    pub(crate) fn access(&self, origin: &Origin) -> Option<Access> {
        let Rules { policy, callers } = self.rules.lock().clone()?;
        Some(Access::new(policy, callers, origin.clone()))
    }

    pub(crate) fn view(&self, viewer: &Viewer) -> View {
        View::new(self.access(&viewer.origin), &self.status.borrow().config, viewer)
    }

    /// What its settings and its rules name, and its bundle does not list.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = self.status.borrow().warnings.clone();
        let rules = self.rules.lock().clone();
        if let Some((rules, listing)) = rules.zip(self.listing()) {
            warnings.extend(rules.policy.unmatched(&listing));
        }
        warnings
    }

    /// Its tools, if they are known.
    pub(crate) fn listing(&self) -> Option<Arc<Listing>> {
        self.status.borrow().listing.clone()
    }
}
