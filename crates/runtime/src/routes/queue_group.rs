//! Keeps a module in or out of one queue group, as [`QueueGroup`] decides, and answers for the module's entry.

mod state;

use super::role::{self, Role};
use super::{End, Started, reaction};
use crate::bus::subscription::Subscription;
use crate::catalogue;
use crate::ingress::{Ingress, Request, call};
use crate::module::BusModule;
use async_nats::{HeaderMap, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use mesh_config::Reaction;
use mesh_protocol::{LifecycleEvent, QUEUE_GROUP, Subjects, header};
use mesh_supervisor::State;
use state::{Event, QueueGroup, Wait};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The least time between two repeated probes of a node. If thousands of modules that wait for their launch each probed
/// twice a second, the node would have no time left to launch them.
const PROBE_SPACING: Duration = Duration::from_millis(2);

/// A queue group that a module belongs in.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Group {
    Tools,
    Seat(String),
    /// Without a stream, events reach a module's nodes as calls do.
    Reaction(Reaction),
}

impl Group {
    fn role(&self, module: &BusModule) -> Role {
        match self {
            Self::Tools => Role::for_tools(module),
            Self::Seat(seat) => Role::for_seat(module, seat),
            Self::Reaction(on) => Role::for_reaction(module, on),
        }
    }

    /// Where the copies in this group describe themselves, and answer probes.
    fn entry_subject(&self, module: &BusModule, subjects: &Subjects) -> String {
        match self {
            Self::Seat(seat) => subjects.seat_entry(seat),
            Self::Tools | Self::Reaction(_) => subjects.module_entry(module.name()),
        }
    }
}

/// Runs until `end`, and leaves the group. What it returns goes on describing the module until it is dropped.
pub(super) async fn run(
    group: Group,
    module: Arc<BusModule>,
    ingress: Arc<Ingress>,
    started: Started,
    end: End,
) -> Vec<Subscription> {
    let mut member =
        Member { group, module, ingress, subscriptions: Vec::new(), descriptions: Vec::new(), peer_events: None };
    tokio::select! {
        () = member.follow(started) => {}
        _ = end => {}
    }

    join_all(member.subscriptions.into_iter().map(Subscription::leave)).await;
    member.descriptions
}

/// Waits until `time`, and then behind the node's other modules whose probes are due.
async fn turn_to_probe(time: Instant) {
    static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

    tokio::time::sleep_until(time.into()).await;
    let _turn = TURN.lock().await;
    tokio::time::sleep(PROBE_SPACING).await;
}

struct Member {
    group: Group,
    module: Arc<BusModule>,
    ingress: Arc<Ingress>,
    /// While it is in the group.
    subscriptions: Vec<Subscription>,
    descriptions: Vec<Subscription>,
    /// The lifecycle events of other copies, while this one is unready.
    peer_events: Option<Subscriber>,
}

impl Member {
    async fn follow(&mut self, started: Started) {
        let (group, module) = (self.group.clone(), self.module.clone());
        let mut state = QueueGroup::new(group.role(&module));
        let mut started = Some(started);

        loop {
            if let Some(is_member) = state.is_member() {
                self.set_membership(is_member).await;

                // Only now: a subscriber that stays silent would have kept the first probe from hearing "no responders".
                if let Some(_started) = started.take() {
                    self.descriptions = self.describe().await;
                }
            }

            let event = tokio::select! {
                biased;
                () = role::wait_until(&module, || group.role(&module) != state.role()) => Event::Role(group.role(&module)),
                event = self.wait(state.wait()) => event,
            };
            state.handle(event, Instant::now());
        }
    }

    async fn wait(&mut self, wait: Wait) -> Event {
        match wait {
            Wait::Nothing => {
                self.peer_events = None;
                std::future::pending().await
            }
            Wait::Probe(timeout) => Event::Probed { answered: Box::pin(self.probe(timeout)).await },
            Wait::Until(time) => tokio::select! {
                biased;
                event = Box::pin(self.next_peer_event()) => event,
                () = Box::pin(turn_to_probe(time)) => Event::Tick,
            },
        }
    }

    async fn set_membership(&mut self, is_member: bool) {
        if !is_member {
            // Dropping them leaves in the background, and so cannot delay joining again.
            self.subscriptions.clear();
        } else if self.subscriptions.is_empty() {
            self.subscriptions = Box::pin(self.join()).await;
        }
    }

    async fn join(&self) -> Vec<Subscription> {
        let subjects = &self.module.bus().subjects;
        let name = self.module.name();

        match &self.group {
            Group::Tools => self.take_calls(|under| vec![under.all_methods(name), under.all_tools(name)]).await,
            Group::Seat(seat) => self.take_calls(|under| vec![under.all_verbs(seat)]).await,
            Group::Reaction(on) => {
                let (pattern, queue) = (subjects.event(&on.event), reaction::name(name, on));
                let (module, on) = (self.module.clone(), on.clone());
                vec![self.ingress.listen(pattern, Some(&queue), move |event| reaction::once(&module, &on, event)).await]
            }
        }
    }

    /// The subjects of named callers, and then those of anonymous ones.
    fn both_forms(&self) -> [Subjects; 2] {
        let subjects = &self.module.bus().subjects;
        [subjects.of_caller("*"), subjects.clone()]
    }

    async fn take_calls(&self, patterns: impl Fn(&Subjects) -> Vec<String>) -> Vec<Subscription> {
        let mut subscriptions = Vec::new();
        for pattern in self.both_forms().map(|under| patterns(&under)).concat() {
            let module = self.module.clone();
            let submit = move |request: Request<'_>| call::submit(&module, request);
            subscriptions.push(self.ingress.listen(pattern, Some(QUEUE_GROUP), submit).await);
        }
        subscriptions
    }

    /// Whether another copy works.
    async fn probe(&self, timeout: Duration) -> bool {
        let bus = self.module.bus();
        let mut headers = HeaderMap::new();
        headers.insert(header::PROBE, "true");

        let probe = async_nats::Request::new().headers(headers);
        let subject = self.group.entry_subject(&self.module, &bus.subjects);
        bus.is_connected() && bus.request(subject, probe, timeout).await.is_some()
    }

    /// The next lifecycle event that could change which copies work.
    async fn next_peer_event(&mut self) -> Event {
        let bus = self.module.bus();
        let seat = if let Group::Seat(seat) = &self.group { Some(seat) } else { None };
        if self.peer_events.is_none() {
            let modules = if seat.is_some() { "*" } else { self.module.name() };
            self.peer_events = bus.client().subscribe(bus.subjects.lifecycle("*", modules)).await.ok();
        }

        while let Some(events) = &mut self.peer_events
            && let Some(message) = events.next().await
        {
            let event: LifecycleEvent = serde_json::from_slice(&message.payload).unwrap_or_default();
            let is_own = event.node == bus.node && event.module == self.module.name();
            if !is_own && seat.is_none_or(|seat| event.seats.contains(seat)) {
                let can_take_over = event.event == "stop" && self.module.state() == State::Starting;
                return Event::PeerChanged { can_take_over };
            }
        }
        std::future::pending().await
    }

    /// Answers requests for the module's entry, and the probes of other copies.
    async fn describe(&self) -> Vec<Subscription> {
        if let Group::Reaction(_) = self.group {
            return Vec::new();
        }

        let (group, module) = (self.group.clone(), self.module.clone());
        let answer = move |request: Request<'_>| {
            if request.header(header::PROBE).is_none() {
                return catalogue::reply_with_entry(&module, request.viewer(), request.is_brief(), request.reply_to);
            }
            if let Some(to) = request.reply_to
                && group.role(&module) == Role::Works
                && !module.is_stopping()
            {
                module.bus().send(to.subject, None, Bytes::new());
            }
        };

        let mut subscriptions = Vec::new();
        for under in self.both_forms() {
            let subject = self.group.entry_subject(&self.module, &under);
            subscriptions.push(self.ingress.listen(subject, None, answer.clone()).await);
        }
        subscriptions
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn probes_that_are_due_together_are_spread_out() {
        let due = Instant::now();
        join_all((0..200).map(|_| turn_to_probe(due))).await;
        assert!(due.elapsed() >= 200 * PROBE_SPACING);
    }
}
