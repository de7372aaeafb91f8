//! The task of one caller's pool. It launches that caller's child when a call needs it, and ends with the pool.
//!
//! What happens here is logged, but is no lifecycle event: those reach every listener, and a cause may be private.

use super::{CallerPool, CallerPools, Standing, session_lost};
use crate::call::FailureKind;
use crate::command::{ChildEvent, Command, Requester};
use crate::dispatcher::Dispatcher;
use crate::lifecycle::{Event, Generation, State};
use crate::pool::{Loss, Pool, PoolEvent};
use crate::secret_watch::SecretWatch;
use crate::status::Process;
use crate::version::Version;
use futures_util::future::join_all;
use mesh_mcp::Listing;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, watch};

pub(super) struct PoolTask {
    pools: Arc<CallerPools>,
    this: Arc<CallerPool>,
    standing: watch::Sender<Standing>,
    pool: Pool,
    /// What its next child runs.
    version: Arc<Version>,
    /// Of that version. `None` if it is only being tried.
    epoch: Option<u64>,
    /// Dropped when the change to that version is over, however it went.
    requesters: Vec<Requester>,
    /// For the secret files that are this caller's own.
    secrets: SecretWatch,
    /// The children that this pool takes the place of are not gone yet.
    is_held_back: bool,
    /// A child has been asked for meanwhile.
    is_wanted: bool,
    /// Of the last child that served.
    listing: Option<Arc<Listing>>,
    is_retired: bool,
    /// What calls are told once the module has been stopped.
    halted: Option<String>,
    last_cause: Option<Arc<str>>,
}

impl PoolTask {
    pub(super) fn new(
        pools: Arc<CallerPools>,
        this: Arc<CallerPool>,
        standing: watch::Sender<Standing>,
        version: Arc<Version>,
        epoch: Option<u64>,
    ) -> Self {
        Self {
            pool: Pool::new(this.shared.clone(), this.dispatcher.clone(), version.policy()),
            pools,
            this,
            standing,
            version,
            epoch,
            requesters: Vec::new(),
            secrets: SecretWatch::default(),
            is_held_back: true,
            is_wanted: false,
            listing: None,
            is_retired: false,
            halted: None,
            last_cause: None,
        }
    }

    pub(super) async fn run(
        mut self,
        mut commands: mpsc::UnboundedReceiver<Command>,
        predecessors: Vec<Arc<CallerPool>>,
    ) {
        let (pools, this) = (self.pools.clone(), self.this.clone());
        let is_trial = self.epoch.is_none();
        let mut way_is_clear = pin!(async move {
            join_all(predecessors.iter().map(|pool| pool.ended())).await;
            if !is_trial {
                pools.take_room(&this).await;
                let _ = pools.may_launch.subscribe().wait_for(|may_launch| *may_launch).await;
            }
        });

        while !self.pool.lifecycle().is_over() {
            let deadline = self.pool.deadline(self.idle_timeout()).into_iter().chain(self.unused_at()).min();
            let due = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into());
            tokio::select! {
                Some(command) = commands.recv() => self.handle(command),
                () = &mut way_is_clear, if self.is_held_back => self.go_ahead(),
                () = due, if deadline.is_some() => self.tick(),
            }
            self.settle();
        }

        // A call may outlast its child, while it waits for its caller's answer to a question.
        let message = format!("this caller's child of {} ended before it answered", self.this.shared.name);
        self.this.dispatcher.with(|dispatcher| dispatcher.abandon(&message));

        self.pools.table.lock().ending.retain(|pool| !Arc::ptr_eq(pool, &self.this));
        self.pools.one_has_ended.notify_waiters();
        self.pools.shared.send(Command::CallersChanged);
    }

    fn go_ahead(&mut self) {
        self.is_held_back = false;
        if self.epoch.is_some() && !self.is_retired {
            self.follow_module();
            self.pool.adopt(self.version.policy());
        }
        if self.is_wanted {
            self.pool.handle(Event::Demand);
        }
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Demand if self.is_held_back => self.is_wanted = true,
            Command::Demand if self.has_lost_session() => {}
            Command::Demand => self.pool.handle(Event::Demand),
            Command::Replace { outcome, .. } => self.replace(outcome),
            Command::FilesKept => {
                let table = self.pools.table.lock();
                if self.epoch == Some(table.epoch) {
                    self.version = table.version.for_caller(&self.this.key.caller);
                }
            }
            Command::Secrets(digest) => self.secrets.note_on_disk(digest),
            Command::Retire => self.retire(),
            Command::Halt(why) => self.halted = Some(self.pool.halt(&why)),
            Command::Child(id, event) => self.handle_child(id, event),
            // The loop reads the deadline anew after each command.
            Command::DeadlineMoved => {}
            // These are for the module's controller.
            Command::Watching(..)
            | Command::FilesChanged(_)
            | Command::StoredTools(_)
            | Command::RollBack { .. }
            | Command::Recalled(..)
            | Command::Screened(..)
            | Command::Examined(..)
            | Command::Tried(..)
            | Command::CallersChanged
            | Command::CallerCrashed(_) => {}
        }
    }

    fn tick(&mut self) {
        let was_serving = self.pool.lifecycle().is_serving();
        self.pool.tick(self.idle_timeout());
        if was_serving && !self.pool.lifecycle().is_serving() && self.is_session() {
            self.lose_session("its child was unused for its idle_timeout");
        }

        if self.unused_at().is_some_and(|time| time <= Instant::now()) && self.this.is_idle() {
            self.pools.table.lock().retire(&self.this, None);
            self.retire();
        }
    }

    /// Moves to the module's version.
    fn replace(&mut self, outcome: Requester) {
        if self.is_up_to_date() || self.is_retired || self.halted.is_some() {
            return;
        }

        self.follow_module();
        if self.swap("its bundle was replaced") {
            self.requesters.push(outcome);
        }
    }

    fn is_up_to_date(&self) -> bool {
        self.epoch == Some(self.pools.table.lock().epoch)
    }

    fn follow_module(&mut self) {
        let table = self.pools.table.lock();
        self.version = table.version.for_caller(&self.this.key.caller);
        self.epoch = Some(table.epoch);
        drop(table);
        self.this.dispatcher.with(Dispatcher::admit_new_children);
    }

    /// Replaces its child, if it has one, and says whether another is starting. A session ends with that `cause`.
    fn swap(&mut self, cause: &str) -> bool {
        if self.is_session() && self.listing.is_some() {
            self.lose_session(cause);
            return false;
        }

        let has_child = matches!(self.pool.lifecycle().state(), State::Ready | State::Starting);
        if has_child {
            self.pool.handle(Event::Replace(self.version.policy()));
        } else {
            self.pool.adopt(self.version.policy());
        }
        has_child
    }

    fn follow_secrets(&mut self) {
        if self.epoch.is_none() || self.is_retired || self.halted.is_some() {
            return;
        }

        self.secrets.follow(&self.this.shared, &self.version);
        if !self.pool.lifecycle().is_changing() && self.secrets.take_change() {
            self.this.shared.log.info("its secrets changed");
            self.swap("its secrets changed");
        }
    }

    fn retire(&mut self) {
        self.is_retired = true;
        self.requesters.clear();
        self.pool.handle(Event::Retire);
    }

    fn handle_child(&mut self, id: Generation, event: ChildEvent) {
        match event {
            ChildEvent::Found(found) => {
                self.secrets.note_launch(found.secrets.as_ref());
                self.pool.found(id, found);
            }
            // Only the module's own children make health calls.
            ChildEvent::Checked(_) => {}
            ChildEvent::Launched(process) => {
                self.pools.table.lock().launches += 1;
                self.this.shared.log.info(&format!("launched pid {}", process.pid()));
                self.pool.launched(id, process);
            }
            ChildEvent::Connecting(origin) => {
                self.pools.table.lock().launches += 1;
                self.this.shared.log.info(&format!("connecting to {origin}"));
            }
            ChildEvent::Ready(listing) => {
                self.pool.listed(id, listing);
                self.pool.handle(Event::Ready(id));
            }
            ChildEvent::ToolsChanged(listing) => drop(self.pool.listed(id, listing)),
            ChildEvent::TimedOut => self.pool.probe(id),
            ChildEvent::Drained => self.pool.handle(Event::Drained(id)),
            ChildEvent::Lost(lost) => {
                if let Some(loss) = self.pool.lost(id, &lost) {
                    self.report_loss(loss, &lost.cause, &lost.stderr);
                }
            }
            ChildEvent::Gone => self.pool.gone(id),
        }
    }

    fn report_loss(&mut self, loss: Loss, cause: &str, stderr: &str) {
        let shared = &self.this.shared;
        if loss.was_stopped {
            return shared.log.info(&loss.stop_message(self.version.config()));
        }

        shared.log.loss(cause, stderr);
        shared.stats.lock().exits += u64::from(loss.had_started);
        if loss.was_serving && self.requesters.is_empty() && self.is_up_to_date() {
            self.pools.shared.send(Command::CallerCrashed(self.this.key.caller.clone()));
        }
        self.last_cause = Some(cause.into());
        if self.has_lost_session() {
            self.lose_session(cause);
        }
    }

    fn is_session(&self) -> bool {
        self.this.token.is_some()
    }

    /// A session has one child in its life.
    fn has_lost_session(&self) -> bool {
        self.is_session() && self.listing.is_some() && !self.pool.lifecycle().is_serving()
    }

    fn lose_session(&mut self, cause: &str) {
        if self.is_retired {
            return;
        }

        let failure = session_lost(&self.this.shared.name, cause);
        let was_told = self.this.dispatcher.with(|dispatcher| dispatcher.turn_away(&failure));
        self.pools.table.lock().retire(&self.this, Some(cause).filter(|_| !was_told));
        self.retire();
    }

    /// Does what follows from the last command, and brings the dispatcher and the pool's standing in line with it.
    fn settle(&mut self) {
        self.advance_pool();
        self.follow_secrets();
        self.advance_pool();
        if !self.is_held_back {
            self.pool.meet_demand();
            self.advance_pool();
        }

        let lifecycle = self.pool.lifecycle();
        let name = &self.this.shared.name;
        let failure = self.last_cause.as_deref().filter(|_| lifecycle.is_backing_off());
        self.this.dispatcher.with(|dispatcher| {
            dispatcher.set_config(self.version.config().clone());
            dispatcher.set_lacks_children(lifecycle.awaits_demand());
            dispatcher.set_refusal(self.halted.as_deref().or(failure));
            if self.is_retired {
                dispatcher
                    .turn_away(&FailureKind::Unavailable.with(format!("this caller's child of {name} has ended")));
            }
            dispatcher.dispatch();
        });

        let state = if self.is_held_back { State::Starting } else { lifecycle.state() };
        let (listing, last_cause) = (self.listing.clone(), self.last_cause.clone());
        self.report(Standing { state, processes: self.pool.processes(), listing, last_cause });
    }

    fn advance_pool(&mut self) {
        while let Some(event) = self.pool.advance(&self.version) {
            match event {
                PoolEvent::Serving { listing, found, .. } => {
                    self.secrets.note_swap(found.secrets);
                    self.serving(listing);
                }
                PoolEvent::Swapped => {}
                PoolEvent::SwapFailed => {
                    self.this.shared.log.warn("the new version failed; the old child keeps serving");
                    self.this.dispatcher.with(|dispatcher| dispatcher.set_suspended(false));
                    self.requesters.clear();
                }
                // The children of a thousand callers who have left must not be tried for ever.
                PoolEvent::StartFailed => {
                    self.pool.await_demand();
                    self.requesters.clear();
                }
            }
        }
    }

    fn serving(&mut self, listing: Arc<Listing>) {
        self.listing = Some(listing.clone());
        self.last_cause = None;
        self.requesters.clear();

        let mut table = self.pools.table.lock();
        table.recent_callers.note(&self.this.key.caller);
        if self.epoch == Some(table.epoch) {
            table.first_listing.get_or_insert(listing);
        }
    }

    fn report(&self, new: Standing) {
        let old = self.standing.send_replace(new.clone());
        let pid = |process: &Process| process.pid;
        let has_same_processes = old.processes.iter().map(pid).eq(new.processes.iter().map(pid));
        if old.state != new.state || old.last_cause != new.last_cause || !has_same_processes {
            self.pools.shared.send(Command::CallersChanged);
        }
    }

    fn idle_timeout(&self) -> Option<Duration> {
        self.version.config().idle_timeout
    }

    /// When a pool that has no child is forgotten, and its last cause and its backoff with it.
    fn unused_at(&self) -> Option<Instant> {
        if self.pool.lifecycle().has_children() || self.is_held_back || self.is_retired {
            return None;
        }
        Some(self.this.dispatcher.last_used() + self.idle_timeout()?)
    }
}
