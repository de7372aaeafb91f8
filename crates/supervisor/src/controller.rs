//! The task that decides which version of a module runs, and reports how the module stands. Calls never come here.

mod callers;
mod causes;
mod watches;

use crate::command::{ChildEvent, Command};
use crate::dispatcher::DispatcherHandle;
use crate::host::{Notice, NoticeKind};
use crate::isolation::{CallerPools, Summary};
use crate::lifecycle::{Event, Generation, State};
use crate::pool::{Loss, Pool, PoolEvent};
use crate::prepare::{prepare, stored_tools};
use crate::shared::Shared;
use crate::status::Status;
use crate::version::{FileChange, Version, Versions};
use causes::Causes;
use mesh_config::{Start, Swap};
use mesh_mcp::Listing;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use watches::Watches;

pub(crate) struct Controller {
    shared: Arc<Shared>,
    dispatcher: Arc<DispatcherHandle>,
    status: watch::Sender<Status>,
    /// The children that callers share, or with `isolate` the one for `_node`.
    pool: Pool,
    callers: Arc<CallerPools>,
    versions: Versions,
    watches: Watches,
    causes: Causes,
    /// What a candidate must pass before the pool hears of it: the gate while the old version has not been stopped yet,
    /// or the start of a caller's child.
    examination: Option<AbortHandle>,
    /// Those who asked for the candidate, and wait to hear how it went.
    requesters: Vec<oneshot::Sender<Result<(), String>>>,
    /// What they are to be told, once the status shows it.
    outcome: Option<Result<(), String>>,
    /// The active version's files have changed while other settings were being tried.
    active_files_changed: bool,
    /// A lazy module's stored tools are being looked up.
    awaits_stored_tools: bool,
    /// Why the latest child was lost, for the failure that follows from it.
    latest_loss: String,
    /// That child was the one for `_node`, and a file or folder of that name is missing.
    lacks_own_files: bool,
    /// The listing is from a caller's child of the active version.
    has_callers_listing: bool,
    /// What calls are told once the module has been stopped.
    halted: Option<String>,
    listing: Option<Arc<Listing>>,
    /// What the active version's settings name, and that listing lacks.
    warnings: Vec<String>,
    launches: u64,
    serving_since: Option<Instant>,
}

impl Controller {
    pub(crate) fn new(
        shared: Arc<Shared>,
        dispatcher: Arc<DispatcherHandle>,
        status: watch::Sender<Status>,
        callers: Arc<CallerPools>,
        versions: Versions,
    ) -> Self {
        Self {
            pool: Pool::new(shared.clone(), dispatcher.clone(), versions.active().policy()),
            shared,
            dispatcher,
            status,
            callers,
            versions,
            watches: Watches::default(),
            causes: Causes::default(),
            examination: None,
            requesters: Vec::new(),
            outcome: None,
            active_files_changed: false,
            awaits_stored_tools: false,
            latest_loss: String::new(),
            lacks_own_files: false,
            has_callers_listing: false,
            halted: None,
            listing: None,
            warnings: Vec::new(),
            launches: 0,
            serving_since: None,
        }
    }

    /// Runs until the module has been stopped and its children are gone.
    pub(crate) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        self.boot();
        self.settle();

        while !self.status.borrow().over {
            let deadline = self.pool.deadline(self.idle_timeout());
            let due = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into());
            tokio::select! {
                Some(command) = commands.recv() => self.handle(command),
                () = due, if deadline.is_some() => self.pool.tick(self.idle_timeout()),
            }
            self.settle();
        }
    }

    /// Launches the module, unless it is lazy and its tools may be known.
    fn boot(&mut self) {
        let version = self.versions.active().clone();
        if version.config().start == Start::Eager {
            return self.pool.handle(Event::Demand);
        }

        self.awaits_stored_tools = true;
        let shared = self.shared.clone();
        tokio::spawn(async move { shared.send(Command::StoredTools(stored_tools(shared.clone(), version).await)) });
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Demand => self.pool.handle(Event::Demand),
            // The loop reads the deadline and the callers' pools anew after each command. This pool is never retired.
            Command::DeadlineMoved | Command::CallersChanged | Command::Retire => {}
            Command::Replace { config, outcome } => {
                self.requesters.retain(|requester| !requester.is_closed());
                self.requesters.push(outcome);
                self.propose(config.map_or_else(|| self.versions.requested().clone(), Version::new));
            }
            Command::Watching(version, watch) => self.watches.insert(version, watch),
            Command::FilesChanged(version) => {
                if let Some(version) = version.upgrade() {
                    self.files_changed(version);
                }
            }
            Command::StoredTools(listing) => self.use_stored_tools(listing),
            Command::Examined(task, verdict) => {
                if self.examination.take_if(|current| current.id() == task).is_some() {
                    self.examined(verdict);
                }
            }
            Command::Tried(task, outcome) => {
                if self.examination.take_if(|current| current.id() == task).is_some() {
                    self.tried(outcome);
                }
            }
            Command::Halt(why) => self.halt(&why),
            Command::Child(id, event) => self.handle_child(id, event),
        }
    }

    fn use_stored_tools(&mut self, listing: Option<Listing>) {
        self.awaits_stored_tools = false;
        match listing {
            Some(listing) if self.listing.is_none() => self.show_tools(Arc::new(listing)),
            Some(_) => {}
            None => self.pool.handle(Event::Demand),
        }
    }

    fn halt(&mut self, why: &str) {
        self.abort_examination();
        self.halted = Some(self.pool.halt(why));
        self.callers.halt(why);
    }

    fn idle_timeout(&self) -> Option<Duration> {
        self.versions.active().config().idle_timeout
    }
}

/// Changing versions.
impl Controller {
    fn files_changed(&mut self, version: Arc<Version>) {
        if self.halted.is_some() {
            return;
        }

        let is_watched_alike = self.watches.are_alike(&version, self.versions.requested());
        let is_down = self.pool.lifecycle().state() == State::Failed;
        match self.versions.on_file_change(&version, is_watched_alike, is_down) {
            FileChange::Ignore => {}
            FileChange::Defer => self.active_files_changed = true,
            FileChange::Try => {
                self.shared.log.info("its files changed; starting the new version");
                self.propose(version);
            }
        }
    }

    fn propose(&mut self, version: Arc<Version>) {
        self.abort_examination();
        self.versions.propose(version.clone());

        // Every launch is examined, but under `stop-first` the old version would have been stopped by then.
        let config = version.config();
        if config.verify.is_some() && config.swap == Swap::StopFirst && self.pool.lifecycle().is_serving() {
            // An earlier candidate that is still starting must not take over in this one's name.
            self.pool.revert();

            let shared = self.shared.clone();
            let examination = tokio::spawn(async move {
                let verdict = prepare(&shared, &version).await.map(drop).map_err(|error| error.to_string());
                shared.send(Command::Examined(tokio::task::id(), verdict));
            });
            self.examination = Some(examination.abort_handle());
        } else {
            self.pool.handle(Event::Replace(version.policy()));
        }
    }

    fn examined(&mut self, verdict: Result<(), String>) {
        let Some(candidate) = self.versions.candidate() else { return };
        match verdict {
            Ok(()) => self.pool.handle(Event::Replace(candidate.policy())),
            Err(cause) => {
                self.latest_loss = format!("{}: {cause}", self.shared.name);
                self.announce(NoticeKind::Failure, None, self.latest_loss.clone());
                self.reject_candidate();
            }
        }
    }

    fn abort_examination(&mut self) {
        if let Some(examination) = self.examination.take() {
            examination.abort();
        }
    }

    /// The candidate whose children are being launched. One that is still before the gate has none.
    fn starting_candidate(&self) -> Option<&Arc<Version>> {
        self.versions.candidate().filter(|_| self.examination.is_none())
    }

    /// `listing` is that of a caller's child, if such a one has proved the candidate.
    fn promote_candidate(&mut self, listing: Option<Arc<Listing>>) {
        self.versions.promote();
        self.active_files_changed = false;
        self.causes.replaced(self.versions.has_rejected());
        self.shared.host.activate(self.versions.active().config());
        self.turn_callers_away();
        self.roll_out(listing);
    }

    fn reject_candidate(&mut self) {
        self.versions.reject();
        self.shared.log.warn("the new version failed; the old one keeps serving");
        self.causes.change_failed(&self.latest_loss);
        self.outcome = self.causes.latest().map(|cause| Err(cause.error.clone()));

        if std::mem::take(&mut self.active_files_changed) {
            self.shared.send(Command::FilesChanged(Arc::downgrade(self.versions.active())));
        }
    }

    fn swap_failed(&mut self) {
        if self.is_for_callers_to_prove() { self.prove_through_callers() } else { self.reject_candidate() }
    }

    fn start_failed(&mut self) {
        if self.is_for_callers_to_prove() {
            return self.prove_through_callers();
        }

        // A replica that fails beside others that serve is simply tried again.
        if !self.pool.lifecycle().is_serving() && self.examination.is_none() {
            self.versions.note_failed_start();
            if self.versions.can_fall_back() {
                self.pool.revert();
                return self.reject_candidate();
            }
        }

        // Most such modules are never given files for `_node`, so this is tried again only when a reaction needs it.
        if self.lacks_own_files {
            self.pool.await_demand();
        }

        self.causes.start_failed(&self.latest_loss);
        if self.starting_candidate().is_some() {
            self.outcome = Some(Err(self.latest_loss.clone()));
        }
    }
}

/// Following the children.
impl Controller {
    fn handle_child(&mut self, id: Generation, event: ChildEvent) {
        match event {
            ChildEvent::Launched(process) => {
                self.launches += 1;
                self.announce(NoticeKind::Launch, Some(process.pid()), format!("launched pid {}", process.pid()));
                self.pool.launched(id, process);
            }
            ChildEvent::Connecting(origin) => {
                self.launches += 1;
                self.announce(NoticeKind::Launch, None, format!("connecting to {origin}"));
            }
            ChildEvent::Ready(listing) => {
                self.pool.listed(id, listing);
                self.pool.handle(Event::Ready(id));
            }
            ChildEvent::ToolsChanged(listing) => {
                if self.pool.listed(id, listing.clone()) {
                    self.show_tools(listing);
                    self.notify(NoticeKind::Tools, None, "its tools were listed again".to_owned());
                }
            }
            ChildEvent::TimedOut => self.pool.probe(id),
            ChildEvent::Drained => self.pool.handle(Event::Drained(id)),
            ChildEvent::Lost(lost) => {
                if let Some(loss) = self.pool.lost(id, &lost) {
                    // The end of an older version's child says nothing about the version that is starting.
                    if !loss.was_stopped && !loss.had_started {
                        self.lacks_own_files =
                            lost.lacks_own_files && self.versions.requested().config().verify.is_none();
                    }
                    if lost.is_loop && !self.pool.lifecycle().is_serving() {
                        self.listing = None;
                    }
                    self.report_loss(loss, lost.cause, &lost.stderr);
                }
            }
            ChildEvent::Gone => self.pool.gone(id),
        }
    }

    fn report_loss(&mut self, loss: Loss, cause: String, stderr: &str) {
        let Loss { pid, was_stopped, had_started } = loss;
        if was_stopped {
            return self.announce(NoticeKind::Exit, pid, loss.stop_message(self.versions.active().config()));
        }

        self.shared.log.loss(&cause, stderr);
        if had_started {
            self.shared.stats.lock().exits += 1;
            self.causes.exited(&cause);
            self.notify(NoticeKind::Exit, pid, cause.clone());
        } else {
            self.notify(NoticeKind::Failure, pid, cause.clone());
        }
        self.latest_loss = cause;
    }

    fn serving(&mut self, pid: Option<u32>, listing: Arc<Listing>) {
        self.lacks_own_files = false;
        if self.starting_candidate().is_some() {
            self.promote_candidate(None);
        } else {
            self.versions.note_started();
            self.causes.started(self.versions.has_rejected());
        }
        self.serving_since = Some(Instant::now());

        let count = listing.tools.len();
        self.show_tools(listing);
        self.announce(NoticeKind::Ready, pid, format!("ready with {count} tool{}", if count == 1 { "" } else { "s" }));
    }

    fn swapped(&self) {
        let message = match self.listing.as_ref().and_then(|listing| listing.version.as_ref()) {
            Some(version) => format!("version {version} has taken over"),
            None => "the new version has taken over".to_owned(),
        };
        self.announce(NoticeKind::Swap, None, message);
    }
}

/// Acting on decisions, and reporting.
impl Controller {
    /// Does what follows from the last command, and brings the dispatcher and the status in line with it.
    fn settle(&mut self) {
        self.advance_pool();
        self.pool.meet_demand();
        self.advance_pool();
        self.watches.retain(|version| self.versions.contains(version));

        let callers = self.callers.summary();
        self.show_callers_tools(&callers);
        let status = self.current_status(callers);

        let lifecycle = self.pool.lifecycle();
        let is_down =
            if self.lacks_own_files { lifecycle.is_backing_off() } else { lifecycle.state() == State::Failed };
        let failure = self.causes.latest().filter(|_| is_down).map(|cause| cause.error.as_str());
        self.dispatcher.with(|dispatcher| {
            dispatcher.set_config(status.config.clone());
            dispatcher.set_lacks_children(lifecycle.awaits_demand());
            dispatcher.set_listing_while_idle(self.listing.clone().filter(|_| status.state == State::Idle));
            dispatcher.set_refusal(self.halted.as_deref().or(failure));
            dispatcher.dispatch();
        });

        if !self.status.borrow().same_as(&status) {
            self.status.send_replace(status);
        }
        if let Some(outcome) = self.outcome.take() {
            for requester in self.requesters.drain(..) {
                let _ = requester.send(outcome.clone());
            }
        }
    }

    fn advance_pool(&mut self) {
        loop {
            let to_launch = self.starting_candidate().unwrap_or(self.versions.active()).clone();
            match self.pool.advance(&to_launch) {
                Some(PoolEvent::Serving { pid, listing }) => self.serving(pid, listing),
                Some(PoolEvent::Swapped) => self.swapped(),
                Some(PoolEvent::SwapFailed) => self.swap_failed(),
                Some(PoolEvent::StartFailed) => self.start_failed(),
                None => return,
            }
        }
    }

    fn current_status(&self, callers: Summary) -> Status {
        let state = match self.pool.lifecycle().state() {
            State::Idle if self.awaits_stored_tools => State::Starting,
            own => self.state_for_callers(own, &callers),
        };

        let mut warnings = self.warnings.clone();
        let mut cause = self.causes.latest();
        if self.can_do_without_own_child(&callers) {
            cause = self.causes.latest_but_start();
            let reason = self.causes.start().map_or("", |cause| &cause.reason);
            warnings.push(format!("its child for _node cannot start, so a caller's child lists its tools: {reason}"));
        }

        Status {
            state,
            config: self.versions.active().config().clone(),
            requested: self.versions.requested().config().clone(),
            listing: self.listing.clone(),
            error: cause.map(|cause| cause.error.clone()),
            last_cause: cause.map(|cause| cause.reason.clone()),
            cause_time: cause.map(|cause| cause.time),
            warnings,
            launches: self.launches + callers.launches,
            since: self.serving_since.filter(|_| state == State::Ready),
            callers: callers.children.into(),
            processes: [self.pool.processes(), callers.processes].concat(),
            over: self.pool.lifecycle().is_over() && self.callers.is_empty(),
        }
    }

    fn show_tools(&mut self, listing: Arc<Listing>) {
        self.shared.stats.lock().add_rows(&listing);

        let warnings = crate::unmatched::warnings(self.versions.active().config(), &listing);
        for new in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            self.shared.log.warn(new);
        }
        self.warnings = warnings;
        self.listing = Some(listing);
    }

    /// Logs a lifecycle event, and tells the host.
    fn announce(&self, kind: NoticeKind, pid: Option<u32>, message: String) {
        self.shared.log.info(&message);
        self.notify(kind, pid, message);
    }

    fn notify(&self, kind: NoticeKind, pid: Option<u32>, message: String) {
        self.shared.host.notice(Notice { kind, pid, message });
    }
}
