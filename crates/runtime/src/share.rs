//! Whether this node takes its share of a queue group's messages.
//!
//! A copy that works always does. One that is starting or has failed does only while no working copy answers its
//! probes, so that calls go where they can be served, and somebody still says why when they cannot.

use crate::lease::Tenure;
use crate::served::{HANDOVER, Served, works};
use crate::{calls, catalogue, membership::Membership, reaction};
use async_nats::{HeaderMap, Message, Request};
use bytes::Bytes;
use futures_util::StreamExt;
use mesh_client::{QUEUE_GROUP, header};
use mesh_config::Reaction;
use mesh_supervisor::State;
use std::{sync::Arc, time::Duration};
use tokio::sync::oneshot;
use tokio::time::sleep;

/// Nobody may be taking the calls yet, so the first probe is brief.
const FIRST_PROBE: Duration = Duration::from_millis(300);
/// A working copy that is merely slow must not be taken for gone.
const LATER_PROBE: Duration = Duration::from_secs(1);
const PROBE_PAUSE: Duration = Duration::from_millis(500);

/// A queue group that a module belongs in.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Share {
    Tools,
    Seat(String),
    /// Without a stream, events reach a module's nodes as calls do.
    Reaction(Reaction),
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Works,
    /// Healthy, but the lease is another's.
    StandsBy,
    Broken,
}

impl Share {
    /// Steers until `end`, and leaves the group. What it returns goes on describing the module until it is dropped,
    /// since callers ask whether their calls can still be answered.
    pub(crate) async fn run(
        self,
        served: Arc<Served>,
        decided: oneshot::Sender<()>,
        end: oneshot::Receiver<()>,
    ) -> Option<Membership> {
        let (mut member, mut describer) = (None, None);
        tokio::select! {
            () = self.steer(&served, &mut member, &mut describer, decided) => {}
            _ = end => {}
        }
        if let Some(member) = member {
            member.leave().await;
        }
        describer
    }

    async fn steer(
        &self,
        served: &Arc<Served>,
        member: &mut Option<Membership>,
        describer: &mut Option<Membership>,
        decided: oneshot::Sender<()>,
    ) {
        let bus = &served.counter.bus;
        let (mut decided, mut news, mut patience) = (Some(decided), None, FIRST_PROBE);
        loop {
            let role = self.role(served);
            let wanted = match role {
                Role::Works => true,
                Role::StandsBy => false,
                Role::Broken => tokio::select! {
                    biased;
                    () = self.role_ends(served, role) => continue,
                    elsewhere = self.works_elsewhere(served, patience) => !elsewhere,
                },
            };
            patience = LATER_PROBE;
            if !wanted {
                // Dropping it leaves in the background, and so cannot delay joining again.
                *member = None;
            } else if member.is_none() {
                *member = Some(self.join(served).await);
            }
            if decided.is_some() {
                // Only now, or our own silence would have kept the bus from saying that nobody else is there.
                *describer = self.describe(served).await;
                decided = None;
            }
            if role != Role::Broken {
                news = None;
                self.role_ends(served, role).await;
                continue;
            }
            if news.is_none() {
                let module = if matches!(self, Self::Seat(_)) { "*" } else { &served.counter.module };
                news = bus.client.subscribe(bus.subjects.lifecycle("*", module)).await.ok();
            }
            let heard = tokio::select! {
                () = self.role_ends(served, role) => None,
                () = sleep(PROBE_PAUSE) => None,
                heard = self.news_from_elsewhere(served, news.as_mut()) => Some(heard),
            };
            // The last working copy may be leaving. A starting one can keep its calls if it steps in before that is
            // gone; a failed one would only fail them, and so can take its time to be sure.
            if heard.is_some_and(|event| event == "stop") && served.statuses.borrow().state == State::Starting {
                patience = HANDOVER / 2;
            }
        }
    }

    fn role(&self, served: &Served) -> Role {
        let status = served.statuses.borrow();
        let working = if works(status.state) { Role::Works } else { Role::Broken };
        let Some(seat) = self.seat().filter(|seat| status.config.exclusive_seats.iter().any(|other| other == seat))
        else {
            return working;
        };
        match served.host.tenures.borrow().get(seat) {
            Some(Tenure::Holds { .. }) => Role::Works,
            Some(Tenure::StandsBy(_)) | None if working == Role::Works => Role::StandsBy,
            // No caller is there to be told why, so only the holder takes events for the seat's verbs.
            _ if matches!(self, Self::Reaction(_)) => Role::StandsBy,
            Some(Tenure::StandsBy(_) | Tenure::Barred(_)) | None => Role::Broken,
        }
    }

    /// The seat whose verbs this group's messages call.
    fn seat(&self) -> Option<&str> {
        match self {
            Self::Tools => None,
            Self::Seat(seat) => Some(seat),
            Self::Reaction(on) => Some(on.tool.split_once('.')?.0),
        }
    }

    fn works(&self, served: &Served) -> bool {
        self.role(served) == Role::Works
    }

    pub(crate) async fn await_working(&self, served: &Served) {
        while !self.works(served) {
            self.role_ends(served, self.role(served)).await;
        }
    }

    async fn role_ends(&self, served: &Served, role: Role) {
        let (mut statuses, mut tenures) = (served.module.statuses(), served.host.tenures.subscribe());
        while self.role(served) == role {
            tokio::select! {
                _ = statuses.changed() => {}
                _ = tenures.changed() => {}
            }
        }
    }

    /// The kind of the next lifecycle event that could change who works.
    async fn news_from_elsewhere(&self, served: &Served, news: Option<&mut async_nats::Subscriber>) -> String {
        if let Some(news) = news {
            while let Some(message) = news.next().await {
                let event: serde_json::Value = serde_json::from_slice(&message.payload).unwrap_or_default();
                let own = event["node"] == served.counter.bus.node.as_str()
                    && event["module"] == served.counter.module.as_str();
                let has =
                    |seat: &str| event["seats"].as_array().is_some_and(|seats| seats.iter().any(|other| other == seat));
                if !own && (if let Self::Seat(seat) = self { has(seat) } else { true }) {
                    return event["event"].as_str().unwrap_or_default().to_owned();
                }
            }
        }
        std::future::pending().await
    }

    fn probe_subject(&self, served: &Served) -> String {
        match self {
            Self::Seat(seat) => served.counter.bus.subjects.seat_entry(seat),
            Self::Tools | Self::Reaction(_) => served.counter.bus.subjects.module_entry(&served.counter.module),
        }
    }

    async fn works_elsewhere(&self, served: &Served, patience: Duration) -> bool {
        let (bus, mut headers) = (&served.counter.bus, HeaderMap::new());
        headers.insert(header::PROBE, "true");
        let probe = Request::new().headers(headers);
        bus.is_connected() && bus.ask(self.probe_subject(served), probe, patience).await.is_some()
    }

    async fn join(&self, served: &Arc<Served>) -> Membership {
        let (served, bus) = (served.clone(), served.counter.bus.clone());
        let (prefix, module) = (bus.subjects.prefix(), &served.counter.module);
        let (subject, name_at) = match self {
            Self::Tools => (format!("{prefix}.tool.{module}.>"), format!("{prefix}.tool.{module}.").len()),
            Self::Seat(seat) => (format!("{prefix}.seat.{seat}.>"), format!("{prefix}.seat.").len()),
            Self::Reaction(on) => {
                let (group, subject, on) = (reaction::name(module, on), bus.subjects.event(&on.event), on.clone());
                return Membership::join(&bus, subject, Some(&group), move |event| {
                    reaction::once(&served, &on, &event)
                })
                .await;
            }
        };
        let take = move |message| calls::take(&served.counter, &served.module, message, name_at);
        Membership::join(&bus, subject, Some(QUEUE_GROUP), take).await
    }

    async fn describe(&self, served: &Arc<Served>) -> Option<Membership> {
        if let Self::Reaction(_) = self {
            return None;
        }
        let (share, served, bus) = (self.clone(), served.clone(), served.counter.bus.clone());
        let subject = self.probe_subject(&served);
        let answer = move |mut message: Message| {
            let bus = &served.counter.bus;
            let Ok(Some(to)) = bus.reply_to(&mut message) else { return };
            if header::get(message.headers.as_ref(), header::PROBE).is_none() {
                bus.answer_json(to, &served.counter.module, &catalogue::entry(&served, true));
            } else if share.works(&served) && !served.is_stopping() {
                bus.send(to.subject, None, Bytes::new());
            }
        };
        Some(Membership::join(&bus, subject, None, answer).await)
    }
}
