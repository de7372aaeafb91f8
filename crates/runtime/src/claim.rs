//! Keeps two live nodes from having one name: they would both run every call to that node.

use crate::{bus::Bus, membership::Membership};
use async_nats::{Message, Request};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::mpsc;

const ANSWER_TIMEOUT: Duration = Duration::from_millis(700);
const LOOK: Duration = Duration::from_secs(1);
/// A rival that was frozen, or behind a split between servers, turns up without any reconnect of ours.
const ASK_AGAIN: Duration = Duration::from_secs(5);

/// Ordered so that the node that started first keeps the name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Claimant {
    started_ms: u64,
    instance: String,
    host: String,
    pid: u32,
}

pub(crate) struct Claim {
    bus: Arc<Bus>,
    ours: Claimant,
    rivals: mpsc::Receiver<Claimant>,
    _listener: Membership,
}

pub(crate) fn subject(subjects: &mesh_client::Subjects, node: &str) -> String {
    format!("{}.claim", subjects.of_node(node).prefix())
}

impl Claim {
    /// Fails if a node of this name answers.
    pub(crate) async fn make(bus: &Arc<Bus>) -> Result<Self, String> {
        let ours = Claimant {
            started_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            instance: crate::random_token(),
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            pid: std::process::id(),
        };
        if let Some(holder) = ask(bus, None).await {
            return Err(taken(bus, &holder));
        }
        let (rival, rivals) = mpsc::channel(1);
        let (answering, us) = (bus.clone(), ours.clone());
        let answer = move |mut message: Message| {
            let theirs = serde_json::from_slice::<Claimant>(&message.payload).ok();
            if let (true, Ok(Some(to))) = (theirs.as_ref() != Some(&us), answering.reply_to(&mut message)) {
                answering.answer_json(to, "", &us);
                theirs.into_iter().for_each(|theirs| _ = rival.try_send(theirs));
            }
        };
        let listener = Membership::join(bus, subject(&bus.subjects, &bus.node), None, answer).await;
        Ok(Self { bus: bus.clone(), ours, rivals, _listener: listener })
    }

    /// Resolves if an older node of this name turns up: the two started together, or could not see each other.
    pub(crate) async fn lost(&mut self) -> String {
        let (statistics, mut checked_at, mut asked) = (self.bus.client.statistics(), 0, Instant::now());
        loop {
            let connects = statistics.connects.load(Relaxed);
            let rival = if (connects != checked_at || asked.elapsed() >= ASK_AGAIN) && self.bus.is_connected() {
                (checked_at, asked) = (connects, Instant::now());
                ask(&self.bus, Some(&self.ours)).await
            } else {
                tokio::time::timeout(LOOK, self.rivals.recv()).await.ok().flatten()
            };
            if let Some(older) = rival.filter(|rival| *rival < self.ours) {
                return taken(&self.bus, &older);
            }
        }
    }
}

async fn ask(bus: &Bus, ours: Option<&Claimant>) -> Option<Claimant> {
    let question = Request::new().payload(serde_json::json!(ours).to_string().into());
    let answer = bus.ask(subject(&bus.subjects, &bus.node), question, ANSWER_TIMEOUT).await?;
    serde_json::from_slice(&answer.payload).ok()
}

fn taken(bus: &Bus, holder: &Claimant) -> String {
    let Claimant { host, pid, .. } = holder;
    format!(
        "a node named {} is already on the bus (pid {pid} on {host:?}); give this one another name with --node",
        bus.node
    )
}
