//! The task that decides which version of a module runs, and reports how the module stands. Calls never come here.

mod boot;
mod callers;
mod causes;
mod changes;
mod children;
mod health;
mod probation;
mod releases;
mod report;
mod retries;
mod rollback;
mod watches;

use crate::command::{Command, Requester};
use crate::dispatcher::DispatcherHandle;
use crate::health::Health;
use crate::isolation::CallerPools;
use crate::lifecycle::{Event, State};
use crate::pool::{Pool, PoolEvent};
use crate::secret_watch::SecretWatch;
use crate::shared::Shared;
use crate::status::Status;
use crate::version::Versions;
use boot::Boot;
use causes::Causes;
use mesh_config::ModuleConfig;
use mesh_mcp::Listing;
use probation::OnProbation;
use releases::Releases;
use retries::DiskRetry;
use rollback::Rollback;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, watch};
use tokio::task::{self, AbortHandle};
use watches::Watches;

pub(crate) struct Controller {
    shared: Arc<Shared>,
    dispatcher: Arc<DispatcherHandle>,
    status: watch::Sender<Status>,
    /// The children that callers share, or with `isolate` the one for `_node`.
    pool: Pool,
    callers: Arc<CallerPools>,
    boot: Boot,
    /// Callers' children wait for the outcome of the first start.
    holds_callers_back: bool,
    versions: Versions,
    releases: Releases,
    probation: Option<Box<OnProbation>>,
    /// The candidate is the previous version.
    rollback: Option<Rollback>,
    /// The settings under which the version on disk was rolled back, or last found to be that one.
    held_back: Option<Arc<ModuleConfig>>,
    /// The children that have begun to serve last were a candidate's, and no mere relaunch.
    has_promoted: bool,
    health: Health,
    watches: Watches,
    secrets: SecretWatch,
    causes: Causes,
    /// What a candidate must pass before the pool hears of it: a look at whether it was rolled back, the gate while the
    /// old version has not been stopped yet, or the start of a caller's child.
    examination: Option<AbortHandle>,
    /// Changes that wait for the history to be read, or for a rollback to end.
    deferred: VecDeque<Command>,
    /// Those who asked for the candidate, and wait to hear how it went.
    requesters: Vec<Requester>,
    /// What they are to be told, once the status shows it.
    outcome: Option<Result<(), String>>,
    /// The active version's files have changed while other settings were being tried.
    active_files_changed: bool,
    /// Why the latest child was lost, for the failure that follows from it.
    latest_loss: String,
    /// That child was never launched, for want of something that any version would need.
    was_shortage: bool,
    /// A version on disk that has failed in that way.
    disk_retry: Option<DiskRetry>,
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
            boot: Boot::ReadingHistory,
            holds_callers_back: false,
            versions,
            releases: Releases::default(),
            probation: None,
            rollback: None,
            held_back: None,
            has_promoted: false,
            health: Health::default(),
            watches: Watches::default(),
            secrets: SecretWatch::default(),
            causes: Causes::default(),
            examination: None,
            deferred: VecDeque::new(),
            requesters: Vec::new(),
            outcome: None,
            active_files_changed: false,
            latest_loss: String::new(),
            was_shortage: false,
            disk_retry: None,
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
        self.read_history();
        self.settle();

        while !self.status.borrow().over {
            if !self.defers_changes()
                && let Some(command) = self.deferred.pop_front()
            {
                self.handle(command);
                self.settle();
                continue;
            }

            let deadlines = [
                self.pool.deadline(self.idle_timeout()),
                self.probation_deadline(),
                self.relaunch_deadline(),
                self.retry_deadline(),
            ];
            let deadline = deadlines.into_iter().flatten().min();
            let due = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into());
            tokio::select! {
                Some(command) = commands.recv() => self.handle(command),
                () = due, if deadline.is_some() => self.pool.tick(self.idle_timeout()),
            }
            self.settle();
        }
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Demand if self.boot == Boot::ReadingHistory => {}
            Command::Demand => self.pool.handle(Event::Demand),
            // The loop reads the deadline and the callers' pools anew after each command.
            Command::DeadlineMoved | Command::CallersChanged => {}
            // These are for a caller's pool.
            Command::Retire | Command::FilesKept => {}

            // One that came on top of another would go back two versions.
            Command::RollBack { outcome, .. } if self.rollback.is_some() => self.requesters.push(outcome),
            Command::Replace { .. } | Command::RollBack { .. } | Command::FilesChanged(_) if self.defers_changes() => {
                self.deferred.push_back(command);
            }
            Command::Replace { config, occasion, outcome } => self.replace(config, occasion, outcome),
            Command::RollBack { from, outcome } => self.roll_back_by_hand(from.as_deref(), outcome),
            Command::FilesChanged(version) => {
                if let Some(version) = version.upgrade() {
                    self.files_changed(version);
                }
            }
            Command::Watching(version, watch) => self.watches.insert(version, watch),
            Command::Secrets(digest) => self.secrets.note_on_disk(digest),

            Command::Recalled(history, on_disk) => self.begin(history, on_disk.as_deref()),
            Command::StoredTools(listing) => self.use_stored_tools(listing),
            Command::Screened(task, ..) | Command::Examined(task, ..) | Command::Tried(task, _)
                if !self.end_examination(task) => {}
            Command::Screened(_, occasion, release) => self.screened(occasion, release.as_deref()),
            Command::Examined(_, found, verdict) => self.examined(found, verdict),
            Command::Tried(_, outcome) => self.tried(outcome),

            Command::Halt(why) => self.halt(&why),
            Command::Child(id, event) => self.handle_child(id, event),
            Command::CallerCrashed(caller) => self.caller_crashed(caller),
        }
    }

    fn defers_changes(&self) -> bool {
        self.boot == Boot::ReadingHistory || self.rollback.is_some()
    }

    /// Says whether this task is the examination that is awaited, and not one that was given up.
    fn end_examination(&mut self, task: task::Id) -> bool {
        self.examination.take_if(|current| current.id() == task).is_some()
    }

    fn halt(&mut self, why: &str) {
        self.abort_examination();
        self.halted = Some(self.pool.halt(why));
        self.callers.halt(why);
    }

    /// Only a child that runs can pass a health call.
    fn idle_timeout(&self) -> Option<Duration> {
        self.versions
            .active()
            .config()
            .idle_timeout
            .filter(|_| self.health.cause().is_none() && !self.awaits_health_on_probation())
    }

    fn is_down(&self) -> bool {
        self.pool.lifecycle().state() == State::Failed
    }

    /// Does what follows from the last command, and brings the dispatcher and the status in line with it.
    fn settle(&mut self) {
        self.advance_pool();
        if self.boot != Boot::ReadingHistory && self.halted.is_none() {
            self.retry_when_due();
            // The verdicts come before `meet_demand`, which would launch a version that has just crashed again.
            self.judge_health();
            self.judge_probation();
            self.relaunch_unhealthy();
            self.follow_secrets();
            self.pool.meet_demand();
            self.advance_pool();
            self.admit_callers_when_due();
        }
        self.watches.retain(|version| self.versions.contains(version));
        self.report();

        if let Some(outcome) = self.outcome.take() {
            for requester in self.requesters.drain(..) {
                let _ = requester.send(outcome.clone());
            }
        }
    }

    fn advance_pool(&mut self) {
        loop {
            let to_launch = self.starting_candidate().unwrap_or(self.versions.running()).clone();
            match self.pool.advance(&to_launch) {
                Some(PoolEvent::Serving { pid, listing, found }) => self.serving(pid, listing, found),
                Some(PoolEvent::Swapped) if self.has_promoted => self.swapped(),
                Some(PoolEvent::Swapped) => {}
                Some(PoolEvent::SwapFailed) => self.swap_failed(),
                Some(PoolEvent::StartFailed) => self.start_failed(),
                None => return,
            }
        }
    }
}
