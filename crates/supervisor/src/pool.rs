//! The children that share one queue of calls. The [`Lifecycle`] decides when they are launched and stopped, and the
//! dispatcher which of them gets a call. Which version they run is the controller's choice.

use crate::child::{ChildTask, Signals};
use crate::command::Lost;
use crate::dispatcher::DispatcherHandle;
use crate::lifecycle::{Action, Event, Generation, Lifecycle, Policy};
use crate::shared::Shared;
use crate::status::Process;
use crate::version::{Found, Release, Version};
use mesh_config::ModuleConfig;
use mesh_mcp::Listing;
use mesh_process::Child;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What the pool has done or found, for the controller to act on.
pub(crate) enum PoolEvent {
    /// A child has begun to take calls.
    Serving { pid: Option<u32>, listing: Arc<Listing>, found: Found },
    /// That child has taken over from a version that was serving.
    Swapped,
    /// The new version failed, and the old children go on serving.
    SwapFailed,
    /// A start failed, and will be tried again.
    StartFailed,
}

/// What was known of a child when it was lost.
pub(crate) struct Loss {
    pub(crate) pid: Option<u32>,
    pub(crate) was_stopped: bool,
    pub(crate) had_started: bool,
    pub(crate) was_serving: bool,
    pub(crate) release: Option<Arc<Release>>,
}

impl Loss {
    /// For the log, if the child was stopped.
    pub(crate) fn stop_message(&self, config: &ModuleConfig) -> String {
        match self.pid {
            None if config.is_remote() => "closed its session".to_owned(),
            pid => format!("stopped pid {}", pid.unwrap_or_default()),
        }
    }
}

struct Member {
    signals: Arc<Signals>,
    found: Found,
    /// From its launch until it is lost.
    process: Option<Arc<Child>>,
    /// Once it has started.
    listing: Option<Arc<Listing>>,
    is_serving: bool,
    was_stopped: bool,
}

pub(crate) struct Pool {
    shared: Arc<Shared>,
    dispatcher: Arc<DispatcherHandle>,
    lifecycle: Lifecycle,
    members: BTreeMap<Generation, Member>,
}

impl Pool {
    pub(crate) fn new(shared: Arc<Shared>, dispatcher: Arc<DispatcherHandle>, policy: Policy) -> Self {
        Self { shared, dispatcher, lifecycle: Lifecycle::new(policy), members: BTreeMap::new() }
    }

    pub(crate) fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    /// Takes in an event. [`Pool::advance`] does what follows from it.
    pub(crate) fn handle(&mut self, event: Event) {
        self.lifecycle.handle(event, Instant::now());
    }

    /// Gives up a replacement that could not start.
    pub(crate) fn revert(&mut self) {
        self.lifecycle.revert();
    }

    /// Has the next try after a failed start take another version's policy.
    pub(crate) fn retarget(&mut self, policy: Policy) {
        self.lifecycle.retarget(policy);
    }

    /// Replaces one serving child.
    pub(crate) fn relaunch(&mut self, id: Generation) {
        self.lifecycle.relaunch(id, Instant::now());
    }

    /// Tries a start that has failed again only when a call asks for it.
    pub(crate) fn await_demand(&mut self) {
        self.lifecycle.await_demand();
    }

    /// Takes a new version's policy while there is no child to replace.
    pub(crate) fn adopt(&mut self, policy: Policy) {
        self.lifecycle.adopt(policy);
    }

    /// Stops the children and fails every call. Returns what later calls are to be told.
    pub(crate) fn halt(&mut self, why: &str) -> String {
        self.handle(Event::Halt);

        let name = &self.shared.name;
        let refusal = format!("{name} was stopped: {why}");
        self.dispatcher.with(|dispatcher| {
            dispatcher.set_refusal(Some(&refusal));
            dispatcher.abandon(&format!("{name}'s {} was stopped before it answered: {why}", dispatcher.noun()));
        });
        refusal
    }

    /// Does what the lifecycle has decided, up to the next thing that the controller must know.
    /// New children run `version`.
    pub(crate) fn advance(&mut self, version: &Arc<Version>) -> Option<PoolEvent> {
        loop {
            match self.lifecycle.next_action()? {
                Action::Launch(id) => self.launch(id, version),
                Action::Drain(id) => self.drain(id),
                Action::Stop(id) => self.stop(id),
                Action::Serve(id) => {
                    if let Some(serving) = self.serve(id) {
                        return Some(serving);
                    }
                }
                Action::Swapped => return Some(PoolEvent::Swapped),
                Action::SwapFailed => return Some(PoolEvent::SwapFailed),
                Action::StartFailed => return Some(PoolEvent::StartFailed),
            }
        }
    }

    fn launch(&mut self, id: Generation, version: &Arc<Version>) {
        let signals = Arc::<Signals>::default();
        let task = ChildTask {
            id,
            version: version.clone(),
            shared: self.shared.clone(),
            dispatcher: self.dispatcher.clone(),
            signals: signals.clone(),
        };
        tokio::spawn(task.run());

        let found = Found::default();
        self.members
            .insert(id, Member { signals, found, process: None, listing: None, is_serving: false, was_stopped: false });
    }

    fn serve(&mut self, id: Generation) -> Option<PoolEvent> {
        let member = self.members.get_mut(&id)?;
        member.is_serving = true;
        self.dispatcher.with(|dispatcher| dispatcher.serve(id));
        self.dispatcher.mark_used(Instant::now());

        let pid = member.process.as_ref().map(|process| process.pid());
        Some(PoolEvent::Serving { pid, listing: member.listing.clone()?, found: member.found.clone() })
    }

    fn drain(&mut self, id: Generation) {
        if let Some(member) = self.members.get_mut(&id) {
            member.is_serving = false;
        }
        self.dispatcher.with(|dispatcher| dispatcher.drain(id));
    }

    fn stop(&mut self, id: Generation) {
        if let Some(member) = self.members.get_mut(&id) {
            member.was_stopped = true;
            member.signals.stop.notify_one();
        }
    }

    pub(crate) fn found(&mut self, id: Generation, found: Found) {
        if let Some(member) = self.members.get_mut(&id) {
            member.found = found;
        }
    }

    pub(crate) fn launched(&mut self, id: Generation, process: Arc<Child>) {
        if let Some(member) = self.members.get_mut(&id) {
            member.process = Some(process);
        }
    }

    /// Notes a child's tools, and says whether it is serving, so that they are the module's.
    pub(crate) fn listed(&mut self, id: Generation, listing: Arc<Listing>) -> bool {
        let Some(member) = self.members.get_mut(&id) else { return false };
        member.listing = Some(listing);
        member.is_serving
    }

    /// Has a child checked for being wedged.
    pub(crate) fn probe(&self, id: Generation) {
        if let Some(member) = self.members.get(&id) {
            member.signals.probe.notify_one();
        }
    }

    pub(crate) fn lost(&mut self, id: Generation, lost: &Lost) -> Option<Loss> {
        self.handle(Event::Lost(id));
        if let Some(bounds) = &lost.pause {
            self.lifecycle.bound_pause(bounds, Instant::now());
        }

        let member = self.members.get_mut(&id)?;
        let pid = member.process.take().map(|process| process.pid());
        Some(Loss {
            pid,
            was_stopped: member.was_stopped,
            had_started: member.listing.is_some(),
            was_serving: std::mem::take(&mut member.is_serving),
            release: member.found.release.clone(),
        })
    }

    pub(crate) fn gone(&mut self, id: Generation) {
        self.handle(Event::Gone(id));
        self.members.remove(&id);
    }

    /// Asks for the missing children if calls are waiting.
    pub(crate) fn meet_demand(&mut self) {
        if self.lifecycle.awaits_demand() && self.dispatcher.with(|dispatcher| dispatcher.queued()) > 0 {
            self.handle(Event::Demand);
        }
    }

    /// When [`Pool::tick`] is due.
    pub(crate) fn deadline(&self, idle_timeout: Option<Duration>) -> Option<Instant> {
        let calls = self.dispatcher.with(|dispatcher| dispatcher.next_deadline());
        [calls, self.lifecycle.deadline(), self.idle_deadline(idle_timeout)].into_iter().flatten().min()
    }

    /// Fails late calls, and stops the children that are unused or have drained for too long.
    pub(crate) fn tick(&mut self, idle_timeout: Option<Duration>) {
        let now = Instant::now();
        let is_in_use = self.dispatcher.with(|dispatcher| {
            dispatcher.expire(now);
            dispatcher.is_in_use()
        });

        if is_in_use {
            self.dispatcher.mark_used(now);
        } else if self.idle_deadline(idle_timeout).is_some_and(|deadline| deadline <= now) {
            self.shared.log.info("unused for its idle_timeout; the next call launches it again");
            self.handle(Event::Unused);
        }
        self.handle(Event::Tick);
    }

    fn idle_deadline(&self, idle_timeout: Option<Duration>) -> Option<Instant> {
        if !self.lifecycle.is_serving() || self.lifecycle.is_changing() {
            return None;
        }
        Some(self.dispatcher.last_used() + idle_timeout?)
    }

    pub(crate) fn serving(&self) -> Vec<Generation> {
        self.members.iter().filter(|(_, member)| member.is_serving).map(|(id, _)| *id).collect()
    }

    pub(crate) fn pid(&self, id: Generation) -> Option<u32> {
        Some(self.members.get(&id)?.process.as_ref()?.pid())
    }

    /// The children that are starting, serving or draining.
    pub(crate) fn processes(&self) -> Vec<Process> {
        self.members.values().filter_map(|member| member.process.as_ref().map(Process::of)).collect()
    }
}
