//! The task that owns a module's children: it feeds [`Life`] and does what that decides. Calls never come here.

use crate::life::{Action, Event, Generation, Life, Policy, State};
use crate::{Notice, NoticeKind, Status, child::Run, files, line::Orders, module::Shared, store, watch};
use mesh_config::{ModuleConfig, Start, Swap};
use mesh_mcp::Listing;
use mesh_process::Child;
use std::{collections::BTreeMap, sync::Arc, time::Instant};
use tokio::sync::{mpsc, oneshot};

/// What the control task is told. Each sender has a bounded number under way.
pub(crate) enum Note {
    Demand,
    /// The desk has an earlier deadline.
    Rearm,
    /// Run what is on disk now, with this configuration if one is given, and say how that went.
    Replace(Option<Arc<ModuleConfig>>, Option<oneshot::Sender<Result<(), String>>>),
    /// The gate's verdict on a version that was to be examined before the old one stops.
    Examined(tokio::task::Id, Result<(), String>),
    Halt(String),
    Launched(Generation, Arc<Child>),
    Ready(Generation, Arc<Listing>),
    Listed(Generation, Arc<Listing>),
    Drained(Generation),
    /// The end of the child's stderr, just before it is `Lost`.
    Tail(Generation, String),
    Lost(Generation, String),
    Gone(Generation),
}

/// What is known of one launch.
struct Launch {
    config: Arc<ModuleConfig>,
    orders: Arc<Orders>,
    /// Under what key its tool list is kept, if the module is lazy.
    key: Option<String>,
    process: Option<Arc<Child>>,
    listing: Option<Arc<Listing>>,
    tail: String,
    stopped: bool,
}

pub(crate) struct Control {
    shared: Arc<Shared>,
    /// What the next swap tries. `status.config` is what the serving children were launched with.
    config: Arc<ModuleConfig>,
    /// What stayed in force when the last swap failed, so that a relaunch or a wake-up does not repeat that failure.
    kept: Option<Arc<ModuleConfig>>,
    examination: Option<tokio::task::AbortHandle>,
    life: Life,
    launches: BTreeMap<Generation, Launch>,
    status: Status,
    watch: Option<watch::Watch>,
    /// The cause of the latest loss, for the action that follows from it.
    cause: String,
    /// `status.error` is a failure to start, which a start that works puts right.
    start_failed: bool,
    halted: Option<String>,
    await_outcome: Vec<oneshot::Sender<Result<(), String>>>,
}

impl Control {
    /// Makes the first decision at once, so that a new module's status is never stale.
    pub(crate) fn start(shared: Arc<Shared>, notes: mpsc::UnboundedReceiver<Note>) {
        let status = shared.status.borrow().clone();
        let config = status.config.clone();
        let mut control = Self {
            life: Life::new(policy(&config)),
            shared,
            config,
            kept: None,
            examination: None,
            launches: BTreeMap::new(),
            status,
            watch: None,
            cause: String::new(),
            start_failed: false,
            halted: None,
            await_outcome: Vec::new(),
        };
        control.watch_files();
        match control.lazy_key().and_then(|key| store::load_tools(&control.shared.site, &control.config.name, &key)) {
            Some(listing) => control.show(Arc::new(listing)),
            None => control.handle(Event::Demand),
        }
        control.settle();
        tokio::spawn(control.run(notes));
    }

    async fn run(mut self, mut notes: mpsc::UnboundedReceiver<Note>) {
        while !self.life.is_over() {
            let armed = self.shared.desk.lock().armed;
            let deadline = [armed, self.life.deadline(), self.unused_at()].into_iter().flatten().min();
            let due = async {
                match deadline {
                    Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                Some(note) = notes.recv() => self.hear(note),
                () = due => self.tick(),
            }
            self.settle();
        }
    }

    fn unused_at(&self) -> Option<Instant> {
        let idle_timeout = self.status.config.idle_timeout?;
        (self.life.state() == State::Ready && !self.life.is_changing())
            .then(|| self.shared.desk.lock().last_used + idle_timeout)
    }

    fn tick(&mut self) {
        let now = Instant::now();
        let quiet = {
            let mut desk = self.shared.desk.lock();
            desk.expire(now);
            if !desk.is_quiet() {
                desk.last_used = now;
            }
            desk.is_quiet()
        };
        if quiet && self.unused_at().is_some_and(|at| at <= now) {
            self.shared.log.info("unused for its idle_timeout; the next call launches it again");
            self.handle(Event::Unused);
        }
        self.handle(Event::Tick);
    }

    fn hear(&mut self, note: Note) {
        match note {
            Note::Demand => self.handle(Event::Demand),
            Note::Rearm => {}
            Note::Replace(config, outcome) => {
                self.config = config.unwrap_or_else(|| self.config.clone());
                self.await_outcome.retain(|outcome| !outcome.is_closed());
                self.await_outcome.extend(outcome);
                self.examination.take().inspect(|superseded| superseded.abort());
                // A launch is examined anyway, but by then the old version would have been stopped for it.
                if self.config.verify.is_some()
                    && self.config.swap == Swap::StopFirst
                    && self.life.state() == State::Ready
                {
                    self.examine();
                } else {
                    self.replace();
                }
            }
            Note::Examined(task, _) if self.examination.take_if(|current| current.id() == task).is_none() => {}
            Note::Examined(_, Ok(())) => self.replace(),
            Note::Examined(_, Err(cause)) => {
                self.cause = format!("{}: {cause}", self.config.name);
                self.status.last_cause = Some(self.cause.clone());
                self.tell(NoticeKind::Failure, None, self.cause.clone());
                self.act(Action::SwapFailed);
            }
            Note::Halt(why) => {
                self.examination.take().inspect(|unwanted| unwanted.abort());
                let mut desk = self.shared.desk.lock();
                desk.refuse(Some(&format!("{} was stopped: {why}", self.config.name)));
                desk.abandon(&format!("{}'s bundle was stopped before it answered: {why}", self.config.name));
                drop(desk);
                (self.halted, self.watch) = (Some(format!("{} was stopped: {why}", self.config.name)), None);
                self.handle(Event::Halt);
            }
            Note::Launched(child, process) => {
                self.status.launches += 1;
                self.tell(NoticeKind::Launch, Some(process.pid()), format!("launched pid {}", process.pid()));
                self.launches.entry(child).and_modify(|launch| launch.process = Some(process));
            }
            Note::Ready(child, listing) => {
                self.launches.entry(child).and_modify(|launch| launch.listing = Some(listing));
                self.handle(Event::Ready(child));
            }
            // Some bundles announce a change whenever they are listed.
            Note::Listed(child, listing)
                if self.launches.get(&child).is_some_and(|launch| same_tools(launch.listing.as_deref(), &listing)) => {}
            Note::Listed(child, listing) => {
                self.launches.entry(child).and_modify(|launch| launch.listing = Some(listing));
                if self.shared.desk.lock().line(child).is_some_and(|line| line.serving) {
                    self.adopt_tools(child);
                    let message = "its tools were listed again".to_owned();
                    self.shared.host.notice(Notice { kind: NoticeKind::Tools, pid: None, message });
                }
            }
            Note::Drained(child) => self.handle(Event::Drained(child)),
            Note::Tail(child, tail) => _ = self.launches.entry(child).and_modify(|launch| launch.tail = tail),
            Note::Lost(child, cause) => self.lost(child, cause),
            Note::Gone(child) => {
                self.handle(Event::Gone(child));
                self.launches.remove(&child);
            }
        }
    }

    fn replace(&mut self) {
        self.kept = None;
        self.handle(Event::Replace(policy(&self.config)));
    }

    fn examine(&mut self) {
        self.kept = Some(self.status.config.clone());
        let (shared, config) = (self.shared.clone(), self.config.clone());
        let examination = tokio::spawn(async move {
            let verdict = shared.admission.admit(&shared.site, &config, &shared.log).await;
            shared.tell(Note::Examined(tokio::task::id(), verdict.map(drop)));
        });
        self.examination = Some(examination.abort_handle());
    }

    fn lost(&mut self, child: Generation, cause: String) {
        let Some(launch) = self.launches.get_mut(&child) else { return };
        let pid = launch.process.take().map(|process| process.pid());
        if launch.stopped {
            self.tell(NoticeKind::Exit, pid, format!("stopped pid {}", pid.unwrap_or_default()));
        } else {
            // The log has had these lines one by one, but a flood may have pushed them out, or other modules in between.
            tracing::warn!(target: "mesh", module = self.config.name, stderr = launch.tail, "{cause}");
            self.shared.log.remember(&cause);
            if launch.listing.is_some() {
                self.shared.desk.lock().stats.exits += 1;
                self.shared.host.notice(Notice { kind: NoticeKind::Exit, pid, message: cause.clone() });
                (self.status.error, self.start_failed) = (Some(cause.clone()), false);
            } else {
                self.shared.host.notice(Notice { kind: NoticeKind::Failure, pid, message: cause.clone() });
            }
            self.status.last_cause = Some(cause.clone());
            self.cause = cause;
        }
        self.handle(Event::Lost(child));
    }

    fn handle(&mut self, event: Event) {
        self.life.handle(event, Instant::now());
        while let Some(action) = self.life.next_action() {
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Launch(child) => {
                self.watch_files();
                let (config, key) = (self.to_launch().clone(), self.lazy_key());
                let orders = Run::start(self.shared.clone(), config.clone(), child);
                let launch =
                    Launch { config, orders, key, process: None, listing: None, tail: String::new(), stopped: false };
                self.launches.insert(child, launch);
            }
            Action::Serve(child) => self.serve(child),
            Action::Drain(child) => {
                let mut desk = self.shared.desk.lock();
                if let Some(line) = desk.line(child) {
                    (line.serving, line.draining) = (false, true);
                }
                desk.report_progress();
            }
            Action::Stop(child) => {
                if let Some(launch) = self.launches.get_mut(&child) {
                    launch.stopped = true;
                    launch.orders.stop.notify_one();
                }
            }
            Action::Swapped => {
                self.status.error = None;
                let version = self.status.listing.as_ref().and_then(|listing| listing.version.as_deref());
                let version = version.map_or("the new version".into(), |version| format!("version {version}"));
                self.tell(NoticeKind::Swap, None, format!("{version} has taken over"));
            }
            Action::SwapFailed => {
                self.kept = Some(self.status.config.clone());
                self.shared.log.warn("the new version failed; the old one keeps serving");
                self.fail(format!("the new version failed, and the old one keeps serving: {}", self.cause));
            }
            Action::StartFailed => self.fail(self.cause.clone()),
        }
    }

    fn serve(&mut self, child: Generation) {
        let Some(launch) = self.launches.get(&child) else { return };
        let pid = launch.process.as_ref().map(|process| process.pid());
        self.status.config = launch.config.clone();
        self.status.since = Some(Instant::now());
        if std::mem::take(&mut self.start_failed) {
            self.status.error = None;
        }
        self.adopt_tools(child);
        let mut desk = self.shared.desk.lock();
        desk.last_used = Instant::now();
        if let Some(line) = desk.line(child) {
            line.serving = true;
        }
        drop(desk);
        let tools = self.status.listing.as_ref().map_or(0, |listing| listing.tools.len());
        self.tell(NoticeKind::Ready, pid, format!("ready with {tools} tool{}", if tools == 1 { "" } else { "s" }));
        // The old version may be launched again while the new one is examined, which settles nothing.
        if self.examination.is_none() {
            self.await_outcome.drain(..).for_each(|outcome| _ = outcome.send(Ok(())));
        }
    }

    fn fail(&mut self, error: String) {
        self.await_outcome.drain(..).for_each(|outcome| _ = outcome.send(Err(error.clone())));
        (self.status.error, self.start_failed) = (Some(error), true);
    }

    fn adopt_tools(&mut self, child: Generation) {
        let Some(Launch { listing: Some(listing), key, .. }) = self.launches.get(&child) else { return };
        if let Some(Err(error)) =
            key.as_ref().map(|key| store::save_tools(&self.shared.site, &self.config.name, key, listing))
        {
            self.shared.log.warn(&format!("its tool list cannot be kept for a lazy start: {error}"));
        }
        self.show(listing.clone());
    }

    fn show(&mut self, listing: Arc<Listing>) {
        let stats = &mut self.shared.desk.lock().stats;
        listing.tools.iter().for_each(|tool| stats.add_row(&tool.name));
        self.status.listing = Some(listing);
    }

    /// Brings the desk and the status in line with what was decided.
    fn settle(&mut self) {
        let unserved = !self.shared.desk.lock().queue().is_empty();
        if unserved && self.life.awaits_demand() {
            self.handle(Event::Demand);
        }
        self.status.state = self.life.state();
        if self.status.state != State::Ready {
            (self.status.config, self.status.since) = (self.to_launch().clone(), None);
        }
        self.status.processes = self.launches.values().filter_map(|launch| launch.process.clone()).collect();
        let failure = self.status.error.as_deref().filter(|_| self.status.state == State::Failed);
        let mut desk = self.shared.desk.lock();
        desk.config = self.status.config.clone();
        desk.awaits_demand = self.life.awaits_demand();
        desk.refuse(self.halted.as_deref().or(failure));
        desk.dispatch();
        drop(desk);
        self.status.over = self.life.is_over();
        self.shared.status.send_if_modified(|shown| {
            let changed = shown.differs_from(&self.status);
            if changed {
                *shown = self.status.clone();
            }
            changed
        });
    }

    /// Called before each launch, so that no change can fall between the launch and the watch.
    fn watch_files(&mut self) {
        let paths = files::watched(&self.shared.site, &self.config);
        if self.watch.as_ref().map_or(&[][..], |watch| watch.paths()) != paths {
            let shared = Arc::downgrade(&self.shared);
            let changed = move || {
                if let Some(shared) = shared.upgrade() {
                    shared.log.info("its files changed; starting the new version");
                    shared.tell(Note::Replace(None, None));
                }
            };
            self.watch = (!paths.is_empty()).then(|| watch::watch(paths, changed));
        }
    }

    fn to_launch(&self) -> &Arc<ModuleConfig> {
        self.kept.as_ref().unwrap_or(&self.config)
    }

    fn lazy_key(&self) -> Option<String> {
        let config = self.to_launch();
        (config.start == Start::Lazy).then(|| files::listing_key(&self.shared.site, config))
    }

    fn tell(&self, kind: NoticeKind, pid: Option<u32>, message: String) {
        self.shared.log.info(&message);
        self.shared.host.notice(Notice { kind, pid, message });
    }
}

fn policy(config: &ModuleConfig) -> Policy {
    Policy {
        replicas: config.replicas,
        stop_first: config.swap == Swap::StopFirst,
        drain_timeout: config.drain_timeout,
    }
}

fn same_tools(old: Option<&Listing>, new: &Listing) -> bool {
    serde_json::to_string(&old).ok() == serde_json::to_string(new).ok()
}
