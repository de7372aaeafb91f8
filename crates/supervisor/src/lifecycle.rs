//! When to launch, swap and stop the children behind one name. No I/O, and time is passed in.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// One launch. Never used twice, so that a late report cannot touch a successor.
pub type Generation = u64;

/// The settings that decisions depend on.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// How many children serve side by side.
    pub replicas: usize,
    /// Whether the old children must be gone before a new one starts.
    pub stop_first: bool,
    /// How long a replaced child may take to answer what it was asked.
    pub drain_timeout: Duration,
}

/// What happened.
#[derive(Debug, Clone, Copy)]
pub enum Event {
    /// Somebody needs the children that are missing.
    Demand,
    /// There is a new version to run.
    Replace(Policy),
    /// Nobody has needed the children for a while.
    Unused,
    /// Let the children finish, and launch no more.
    Retire,
    /// Stop the children now, and launch no more.
    Halt,
    /// The child has handshaken.
    Ready(Generation),
    /// The child will take no call: it could not start, or it has ended.
    Lost(Generation),
    /// The draining child has answered everything.
    Drained(Generation),
    /// The child's whole tree is gone.
    Gone(Generation),
    /// [`Lifecycle::deadline`] has come.
    Tick,
}

/// What the owner must do, in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Launch a child, and report it `Ready` or `Lost`, and in the end `Gone`.
    Launch(Generation),
    /// Send new calls to the child.
    Serve(Generation),
    /// Send it no more, and report `Drained` once it has answered.
    Drain(Generation),
    /// End the child.
    Stop(Generation),
    /// A new version has taken over from one that was serving.
    Swapped,
    /// The new version failed, and the old one stays.
    SwapFailed,
    /// A start failed; it will be tried again.
    StartFailed,
}

/// How things stand, as callers see it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Calls wait for a child.
    Starting,
    /// A child takes calls.
    Ready,
    /// No child; the next call launches one.
    Idle,
    /// The last start failed; calls are refused.
    Failed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Serves as soon as it is ready.
    Starting,
    /// Starts beside the version that it is to replace.
    Candidate,
    /// A candidate that is ready and waits for the other replicas.
    Proven,
    Serving,
    Draining(Instant),
    Ending,
}

/// A replacement that is under way.
#[derive(Debug, Clone, Copy)]
struct Change {
    policy: Policy,
    /// No child was running or due when it began.
    was_idle: bool,
}

/// The state machine.
#[derive(Debug)]
pub struct Lifecycle {
    /// The policy in force. A replacement's applies only once one of its children serves.
    policy: Policy,
    change: Option<Change>,
    children: BTreeMap<Generation, Phase>,
    last_generation: Generation,
    /// Missing children are to be launched as soon as nothing forbids it.
    wanted: bool,
    /// The next child to serve replaces a version that was serving.
    swapping: bool,
    retry_at: Option<Instant>,
    backoff: Duration,
    failed: bool,
    retired: bool,
    actions: VecDeque<Action>,
}

impl Lifecycle {
    /// No child yet: [`Event::Demand`] launches the first.
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            change: None,
            children: BTreeMap::new(),
            last_generation: 0,
            wanted: false,
            swapping: false,
            retry_at: None,
            backoff: FIRST_BACKOFF,
            failed: false,
            retired: false,
            actions: VecDeque::new(),
        }
    }

    /// Takes in an event. What follows from it comes out of [`Lifecycle::next_action`].
    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Demand => self.wanted = true,
            Event::Replace(policy) => self.replace(policy, now),
            Event::Unused if self.is_changing() => {}
            Event::Unused => self.drain_serving(now),
            Event::Retire => {
                self.retired = true;
                self.stop_unstarted();
                self.drain_serving(now);
            }
            Event::Halt => {
                self.retired = true;
                self.stop_all(|phase| phase != Phase::Ending);
            }
            Event::Ready(child) => self.ready(child, now),
            Event::Lost(child) => self.lost(child, now),
            Event::Drained(child) => {
                if let Some(Phase::Draining(_)) = self.children.get(&child) {
                    self.stop(child);
                }
            }
            Event::Gone(child) => {
                self.lost(child, now);
                self.children.remove(&child);
            }
            Event::Tick => self.stop_all(|phase| matches!(phase, Phase::Draining(until) if until <= now)),
        }
        self.retry_at.take_if(|at| *at <= now);
        self.fill();
    }

    /// Gives up the replacement that is under way, if any, and goes back to how things stood before it.
    pub(crate) fn revert(&mut self) {
        let Some(change) = self.change.take() else { return };

        self.stop_unstarted();
        self.forget_failures();
        self.swapping = false;
        self.wanted = !change.was_idle;
        self.fill();
    }

    /// After a start that failed: the next, which waits for the backoff as ever, is of another version.
    pub(crate) fn retarget(&mut self, policy: Policy) {
        self.change = Some(Change { policy, was_idle: false });
        self.stop_unstarted();
    }

    /// Lets a serving child finish, and launches another in its place.
    pub(crate) fn relaunch(&mut self, child: Generation, now: Instant) {
        if self.children.get(&child) == Some(&Phase::Serving) {
            self.drain(child, now);
            self.handle(Event::Demand, now);
        }
    }

    /// After a start that failed: waits for [`Event::Demand`] before it tries again, and for the backoff as ever.
    pub(crate) fn await_demand(&mut self) {
        self.wanted = false;
    }

    /// After a start that failed: keeps the wait before the next within bounds.
    pub(crate) fn bound_pause(&mut self, bounds: &RangeInclusive<Duration>, now: Instant) {
        self.retry_at = self.retry_at.map(|at| at.clamp(now + *bounds.start(), now + *bounds.end()));
    }

    /// With no child serving or starting: takes a new version's policy, and launches nothing for it.
    pub(crate) fn adopt(&mut self, policy: Policy) {
        self.policy = policy;
        self.change = None;
        self.forget_failures();
    }

    /// Whether a start has failed too recently for another.
    pub(crate) fn is_backing_off(&self) -> bool {
        self.retry_at.is_some() && !self.is_serving()
    }

    pub(crate) fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    /// The next thing to do.
    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`Event::Tick`] is due.
    pub fn deadline(&self) -> Option<Instant> {
        let drains = self.children.values().filter_map(|phase| match phase {
            Phase::Draining(until) => Some(*until),
            Phase::Starting | Phase::Candidate | Phase::Proven | Phase::Serving | Phase::Ending => None,
        });
        drains.chain(self.retry_at).min()
    }

    /// How things stand.
    pub fn state(&self) -> State {
        if self.is_serving() {
            State::Ready
        } else if self.failed {
            State::Failed
        } else if self.is_changing() {
            State::Starting
        } else {
            State::Idle
        }
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.count(Phase::Serving) > 0
    }

    /// Whether a launch is under way or due.
    pub fn is_changing(&self) -> bool {
        !self.retired && (self.wanted || self.count(Phase::Starting) > 0 || self.has_candidates())
    }

    /// Whether [`Event::Demand`] would change anything.
    pub fn awaits_demand(&self) -> bool {
        !self.retired && !self.wanted && !self.has_candidates() && self.missing() > 0
    }

    /// Whether it was retired or halted, and every child is gone.
    pub fn is_over(&self) -> bool {
        self.retired && self.children.is_empty()
    }

    fn replace(&mut self, policy: Policy, now: Instant) {
        if self.retired {
            return;
        }

        let was_idle = self.change.map_or(self.state() == State::Idle, |earlier| earlier.was_idle);
        self.change = Some(Change { policy, was_idle });
        self.stop_unstarted();
        self.forget_failures();
        self.swapping |= self.is_serving();

        if self.is_serving() && !policy.stop_first {
            self.wanted = false;
            self.launch(policy.replicas, Phase::Candidate);
        } else {
            self.wanted = true;
            self.drain_serving(now);
        }
    }

    fn forget_failures(&mut self) {
        self.retry_at = None;
        self.backoff = FIRST_BACKOFF;
        self.failed = false;
    }

    /// The policy of the children that are launched next.
    fn launch_policy(&self) -> Policy {
        self.change.map_or(self.policy, |change| change.policy)
    }

    fn commit_change(&mut self) {
        self.policy = self.launch_policy();
        self.change = None;
    }

    fn ready(&mut self, child: Generation, now: Instant) {
        match self.children.get(&child) {
            Some(Phase::Starting) => self.serve(child),
            Some(Phase::Candidate) => {
                self.children.insert(child, Phase::Proven);
                if self.count(Phase::Candidate) == 0 {
                    self.commit_change();
                    self.drain_serving(now);
                    for proven in self.find(|phase| phase == Phase::Proven) {
                        self.serve(proven);
                    }
                }
            }
            Some(Phase::Proven | Phase::Serving | Phase::Draining(_) | Phase::Ending) | None => {}
        }
    }

    fn serve(&mut self, child: Generation) {
        self.commit_change();
        self.children.insert(child, Phase::Serving);
        self.actions.push_back(Action::Serve(child));

        self.failed = false;
        if self.count(Phase::Serving) >= self.policy.replicas {
            self.backoff = FIRST_BACKOFF;
        }
        if std::mem::take(&mut self.swapping) {
            self.actions.push_back(Action::Swapped);
        }
    }

    fn lost(&mut self, child: Generation, now: Instant) {
        let Some(phase) = self.children.get_mut(&child) else { return };
        match std::mem::replace(phase, Phase::Ending) {
            Phase::Starting => self.start_failed(now),
            Phase::Candidate | Phase::Proven => {
                self.stop_all(|phase| matches!(phase, Phase::Candidate | Phase::Proven));
                if !self.is_serving() {
                    return self.start_failed(now);
                }

                self.change = None;
                self.swapping = false;
                self.actions.push_back(Action::SwapFailed);
            }
            Phase::Serving | Phase::Draining(_) | Phase::Ending => {}
        }
    }

    fn start_failed(&mut self, now: Instant) {
        // Replicas that fail together wait together.
        if self.retry_at.is_none() {
            self.retry_at = Some(now + self.backoff);
            self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
        }

        self.wanted = true;
        self.swapping = false;
        self.failed = !self.is_serving();
        self.actions.push_back(Action::StartFailed);
    }

    /// Launches the missing children, unless something forbids it yet.
    fn fill(&mut self) {
        let in_the_way = |phase: &Phase| matches!(phase, Phase::Draining(_) | Phase::Ending);
        let blocked =
            self.has_candidates() || (self.launch_policy().stop_first && self.children.values().any(in_the_way));
        if self.wanted && !self.retired && self.retry_at.is_none() && !blocked {
            self.wanted = false;
            self.launch(self.missing(), Phase::Starting);
        }
    }

    fn launch(&mut self, count: usize, phase: Phase) {
        for _ in 0..count {
            self.last_generation += 1;
            self.children.insert(self.last_generation, phase);
            self.actions.push_back(Action::Launch(self.last_generation));
        }
    }

    fn drain_serving(&mut self, now: Instant) {
        for child in self.find(|phase| phase == Phase::Serving) {
            self.drain(child, now);
        }
    }

    fn drain(&mut self, child: Generation, now: Instant) {
        self.children.insert(child, Phase::Draining(now + self.policy.drain_timeout));
        self.actions.push_back(Action::Drain(child));
    }

    fn stop(&mut self, child: Generation) {
        self.children.insert(child, Phase::Ending);
        self.actions.push_back(Action::Stop(child));
    }

    fn stop_all(&mut self, which: impl Fn(Phase) -> bool) {
        for child in self.find(which) {
            self.stop(child);
        }
    }

    /// Stops the children that have never served.
    fn stop_unstarted(&mut self) {
        self.stop_all(|phase| matches!(phase, Phase::Starting | Phase::Candidate | Phase::Proven));
    }

    fn find(&self, which: impl Fn(Phase) -> bool) -> Vec<Generation> {
        self.children.iter().filter(|(_, phase)| which(**phase)).map(|(child, _)| *child).collect()
    }

    fn count(&self, phase: Phase) -> usize {
        self.children.values().filter(|other| **other == phase).count()
    }

    fn has_candidates(&self) -> bool {
        self.count(Phase::Candidate) + self.count(Phase::Proven) > 0
    }

    fn missing(&self) -> usize {
        self.launch_policy().replicas.saturating_sub(self.count(Phase::Serving) + self.count(Phase::Starting))
    }
}

#[cfg(test)]
mod tests;
