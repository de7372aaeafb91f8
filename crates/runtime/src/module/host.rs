//! What the supervisor is given for one module: where its events go, and the state of its leases.

use super::ModuleBus;
use super::tenure::Tenures;
use crate::events::Events;
use crate::events::publisher::Publisher;
use mesh_config::{Auth, ModuleConfig};
use mesh_protocol::{CallRecord, LifecycleEvent};
use mesh_supervisor::{Audited, Host, Notice, NoticeKind, Publication, Receipt};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::SystemTime;

pub(super) struct ModuleHost {
    module: Arc<ModuleBus>,
    events: Arc<Events>,
    /// Every publisher that is in use. One for credentials that are not in force lasts only as long as its children.
    publishers: Mutex<Vec<Weak<ModulePublisher>>>,
    active: Mutex<Active>,
    pub(super) tenures: Tenures,
}

/// What follows from the settings in force.
struct Active {
    seats: Vec<String>,
    publisher: Arc<ModulePublisher>,
}

/// Publishes a module's events under one set of credentials.
struct ModulePublisher {
    module: Arc<str>,
    /// `None` for the node's own.
    auth: Option<Auth>,
    publisher: Publisher,
}

impl ModulePublisher {
    fn start(events: &Events, module: &Arc<str>, auth: Option<&Auth>) -> Arc<Self> {
        Arc::new(Self { module: module.clone(), auth: auth.cloned(), publisher: events.publisher(module, auth) })
    }
}

impl Host for ModulePublisher {
    fn publish(&self, event: Publication, receipt: Receipt) {
        self.publisher.publish(self.module.clone(), event, receipt);
    }
}

impl ModuleHost {
    pub(super) fn new(module: Arc<ModuleBus>, events: Arc<Events>, config: &ModuleConfig) -> Self {
        let publisher = ModulePublisher::start(&events, &module.name, config.bus.as_ref());
        Self {
            module,
            events,
            publishers: Mutex::new(vec![Arc::downgrade(&publisher)]),
            active: Mutex::new(Active { seats: seats_of(config), publisher }),
            tenures: Tenures::default(),
        }
    }

    /// Publishes a lifecycle event.
    pub(super) fn announce(&self, event: &str, pid: Option<u32>, message: &str) {
        let ModuleBus { bus, name, .. } = &*self.module;
        if bus.is_overwhelmed() {
            return bus.note_dropped("the bus does not take the node's lifecycle events");
        }

        let body = LifecycleEvent {
            event: event.to_owned(),
            node: bus.node.clone(),
            module: name.to_string(),
            seats: self.active.lock().seats.clone(),
            pid,
            message: message.to_owned(),
            time: crate::timestamp(SystemTime::now()),
        };
        bus.send(bus.subjects.lifecycle(&bus.node, name).into(), None, crate::to_json(&body));
    }

    pub(super) async fn flush_events(&self) {
        let active = self.active.lock().publisher.clone();
        active.publisher.flush().await;
    }

    fn publisher_for(&self, config: &ModuleConfig) -> Arc<ModulePublisher> {
        let mut publishers = self.publishers.lock();
        publishers.retain(|publisher| publisher.strong_count() > 0);
        if let Some(publisher) = publishers.iter().filter_map(Weak::upgrade).find(|known| known.auth == config.bus) {
            return publisher;
        }

        let publisher = ModulePublisher::start(&self.events, &self.module.name, config.bus.as_ref());
        publishers.push(Arc::downgrade(&publisher));
        publisher
    }
}

impl Host for ModuleHost {
    fn publish(&self, event: Publication, receipt: Receipt) {
        self.active.lock().publisher.publish(event, receipt);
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
        let node = &self.module.bus.node;
        Some(self.tenures.token(seat).map_err(|why| format!("the exclusive seat {seat} is not held on {node}: {why}")))
    }

    fn events_for(&self, config: &ModuleConfig) -> Option<Arc<dyn Host>> {
        Some(self.publisher_for(config))
    }

    fn announce(&self, event: &str, pid: Option<u32>, message: &str) {
        ModuleHost::announce(self, event, pid, message);
    }

    fn record(&self, record: &CallRecord<'_>, audited: Option<Box<Audited>>) {
        self.module.records.add(Some(&self.module.name), record, audited);
    }

    fn activate(&self, config: &ModuleConfig) {
        *self.active.lock() = Active { seats: seats_of(config), publisher: self.publisher_for(config) };
    }
}

fn seats_of(config: &ModuleConfig) -> Vec<String> {
    config.seats.iter().chain(&config.exclusive_seats).cloned().collect()
}
