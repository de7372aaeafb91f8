//! A node on the bus: its table of modules, and the subjects that are the node's own.

use crate::publisher::{Publisher, Settings};
use crate::served::{Served, works};
use crate::{bus::Bus, calls, catalogue, connection, control, membership::Membership, service_api};
use async_nats::Message;
use dashmap::DashMap;
use futures_util::future::join_all;
use mesh_client::{Address, ErrorKind};
use mesh_config::{Config, ModuleConfig, Source};
use mesh_supervisor::{Site, State};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::time::Instant;

pub(crate) struct Node {
    pub(crate) bus: Arc<Bus>,
    pub(crate) site: Arc<Site>,
    pub(crate) source: Source,
    pub(crate) events: Arc<Settings>,
    pub(crate) modules: DashMap<String, Arc<Served>>,
    /// Modules that a reload has removed, until they have stopped.
    pub(crate) retiring: Mutex<Vec<Arc<Served>>>,
    /// Held through the part of a reload that changes the table.
    pub(crate) reloading: tokio::sync::Mutex<()>,
    pub(crate) started: Instant,
    pub(crate) stopping: AtomicBool,
    /// Every module has been ready or has failed.
    pub(crate) booted: AtomicBool,
    pub(crate) config: Mutex<Arc<Config>>,
    pub(crate) address: Address,
    pub(crate) publisher: Publisher,
}

impl Node {
    pub(crate) fn config(&self) -> Arc<Config> {
        self.config.lock().clone()
    }

    pub(crate) fn module(&self, name: &str) -> Option<Arc<Served>> {
        self.modules.get(name).map(|served| served.clone())
    }

    /// By name.
    pub(crate) fn all(&self) -> Vec<Arc<Served>> {
        let mut all: Vec<_> = self.modules.iter().map(|served| served.clone()).collect();
        all.sort_by(|a, b| a.counter.module.cmp(&b.counter.module));
        all
    }

    pub(crate) fn add(&self, config: Arc<ModuleConfig>) -> Arc<Served> {
        let served = Served::start(self, config);
        self.modules.insert(served.counter.module.clone(), served.clone());
        served
    }

    /// The node's own publisher, unless the module has credentials, and so a connection, of its own.
    pub(crate) fn publisher_for(&self, module: &ModuleConfig) -> Publisher {
        let Some(auth) = module.bus.clone() else { return self.publisher.clone() };
        let (address, config, name) = (self.address.clone(), self.config(), module.name.clone());
        Publisher::start(self.events.clone(), async move {
            connection::for_module(&address, &config.bus, &auth, &name).await
        })
    }

    /// Why the node should not be sent calls, if so. One failed module among working ones is no such reason.
    pub(crate) fn unready(&self) -> Option<String> {
        let failed = |served: &Arc<Served>| served.statuses.borrow().state == State::Failed;
        let all = self.all();
        if self.stopping.load(Relaxed) {
            Some("it is stopping".to_owned())
        } else if !self.bus.is_connected() {
            Some("it has lost the bus".to_owned())
        } else if !self.booted.load(Relaxed) {
            Some("its modules are starting".to_owned())
        } else {
            let first = all.first().filter(|_| all.iter().all(failed))?;
            Some(format!("every module has failed: {}", first.statuses.borrow().error.as_deref().unwrap_or_default()))
        }
    }

    /// Subscribes to the subjects that bring calls, which are left first at a stop, and to those that bring none.
    pub(crate) async fn listen(self: &Arc<Self>) -> (Vec<Membership>, Vec<Membership>) {
        let (subjects, own) = (&self.bus.subjects, self.bus.subjects.of_node(&self.bus.node));
        let on = |subject: String, handle: fn(&Arc<Self>, Message, usize)| {
            let (node, rest_at) = (self.clone(), subject.trim_end_matches(['*', '>']).len());
            Membership::join(&self.bus, subject, None, move |message| handle(&node, message, rest_at))
        };
        let calls = vec![
            on(format!("{}.tool.>", own.prefix()), Self::call_tool).await,
            on(format!("{}.seat.>", own.prefix()), Self::call_seat).await,
        ];
        let others = vec![
            on(subjects.cancel("*"), Self::cancel).await,
            on(subjects.control(&self.bus.node, "*"), control::handle).await,
            on(format!("{}.*", own.catalogue()), Self::describe).await,
            on("$SRV.>".to_owned(), service_api::handle).await,
            on(own.catalogue(), Self::list).await,
            on(subjects.catalogue(), Self::list).await,
        ];
        (calls, others)
    }

    fn call_tool(self: &Arc<Self>, message: Message, rest_at: usize) {
        let (name, _) = message.subject[rest_at..].split_once('.').unwrap_or_default();
        let name_at = rest_at + name.len() + 1;
        match self.module(name) {
            Some(served) => calls::take(&served.counter, &served.module, message, name_at),
            None => self.refuse(message, rest_at, "serves no module"),
        }
    }

    fn call_seat(self: &Arc<Self>, message: Message, rest_at: usize) {
        let (seat, _) = message.subject[rest_at..].split_once('.').unwrap_or_default();
        let claims = |served: &&Arc<Served>| {
            let config = &served.statuses.borrow().config;
            config.seats.iter().chain(&config.exclusive_seats).any(|other| other == seat)
        };
        let fitness = |served: &&Arc<Served>| (served.holds(seat), works(served.statuses.borrow().state));
        match self.all().iter().rev().filter(claims).max_by_key(fitness) {
            Some(served) => calls::take(&served.counter, &served.module, message, rest_at),
            None => self.refuse(message, rest_at, "holds no seat"),
        }
    }

    fn describe(self: &Arc<Self>, mut message: Message, rest_at: usize) {
        let Some(served) = self.module(&message.subject[rest_at..]) else {
            return self.refuse(message, rest_at, "serves no module");
        };
        if let Ok(Some(to)) = self.bus.reply_to(&mut message) {
            self.bus.answer_json(to, &served.counter.module, &catalogue::entry(&served, true));
        }
    }

    fn refuse(&self, mut message: Message, rest_at: usize, lacks: &str) {
        if let Ok(Some(to)) = self.bus.reply_to(&mut message) {
            let name = message.subject[rest_at..].split('.').next().unwrap_or_default();
            self.bus.fail(
                to,
                "",
                ErrorKind::UnknownTool,
                &format!("the node {} {lacks} {name:?} with such a tool", self.bus.node),
            );
        }
    }

    fn cancel(self: &Arc<Self>, message: Message, rest_at: usize) {
        let (name, key) = (&message.subject[rest_at..], String::from_utf8_lossy(&message.payload));
        let retiring = self.retiring.lock().clone();
        for served in
            self.all().iter().chain(&retiring).filter(|served| served.counter.module == name || served.holds(name))
        {
            served.module.cancel(&key);
        }
    }

    fn list(self: &Arc<Self>, mut message: Message, _: usize) {
        let Ok(Some(to)) = self.bus.reply_to(&mut message) else { return };
        let asked: serde_json::Value = serde_json::from_slice(&message.payload).unwrap_or_default();
        self.bus.answer_json(to, "", &catalogue::page(self, asked["after"].as_str().unwrap_or_default()));
    }

    /// Takes no new calls, answers those that it has, and stops every child.
    pub(crate) async fn stop(&self, calls: Vec<Membership>) {
        let patience = Instant::now() + self.config().shutdown_timeout;
        self.stopping.store(true, Relaxed);
        let mut all = self.all();
        all.extend(self.retiring.lock().iter().cloned());
        tokio::join!(
            join_all(calls.into_iter().map(Membership::leave)),
            join_all(all.iter().map(|served| served.withdraw()))
        );
        join_all(all.iter().map(|served| served.retire(patience, "the node is shutting down"))).await;
        // The last replies are on the server before the process ends.
        self.bus.round_trip().await;
    }
}
