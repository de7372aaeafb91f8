//! Exclusive seats: one holder in the whole mesh, by a record in JetStream's key-value store.
//!
//! The holder rewrites the record four times a lease, and serves for four fifths of a lease from when it *sent* the
//! last write that succeeded. A standby takes over once it has *seen* one revision for a whole lease. Each side reads
//! only its own clock, and every write is a compare-and-set.

use crate::served::{Served, works};
use async_nats::jetstream::{self, kv};
use mesh_supervisor::State;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

const FORMAT: u32 = 1;
const LONGEST_FAREWELL: Duration = Duration::from_millis(250);

/// How a module stands with one exclusive seat.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Tenure {
    /// `token` is the revision at which it took the seat.
    Holds { token: u64, until: Instant },
    /// Names the holder, if there is one.
    StandsBy(Option<String>),
    /// The store cannot be used, for this reason.
    Barred(String),
}

pub(crate) type Tenures = watch::Sender<BTreeMap<String, Tenure>>;

/// The token for a call that is written now, or why the seat may not be served.
pub(crate) fn fence(tenures: &Tenures, seat: &str, node: &str) -> Result<u64, String> {
    let why = match tenures.borrow().get(seat) {
        Some(Tenure::Holds { token, until }) if Instant::now() < *until => return Ok(*token),
        Some(Tenure::Holds { .. }) => "its lease could not be renewed in time".to_owned(),
        Some(Tenure::StandsBy(Some(holder))) => format!("{holder} holds it; call the seat, not the module"),
        Some(Tenure::StandsBy(None)) | None => "it has no holder just now".to_owned(),
        Some(Tenure::Barred(cause)) => cause.clone(),
    };
    Err(format!("the exclusive seat {seat} is not held on {node}: {why}"))
}

pub(crate) fn bucket_name(prefix: &str) -> String {
    format!("{}_SEATS", prefix.to_ascii_uppercase())
}

/// The stored record. A record of another format counts as held, so that a newer node's lease is respected.
#[derive(Serialize, Deserialize)]
struct Record {
    format: u32,
    /// `<module> on <node>`; absent once it has been handed back.
    holder: Option<String>,
    /// Tells this holder from an earlier one of the same names.
    instance: String,
    lease_ms: u64,
}

pub(crate) struct Lease<'a> {
    served: &'a Served,
    seat: &'a str,
    length: Duration,
    instance: String,
    /// The revision of our last write, while we hold the seat.
    revision: Option<u64>,
    /// Somebody else's record: its revision, when we first saw it, and how long it lasts.
    seen: Option<(u64, Instant, Duration)>,
}

impl<'a> Lease<'a> {
    /// Competes for the seat until `end`, and then hands it back.
    pub(crate) async fn run(
        served: &'a Served,
        seat: &'a str,
        length: Duration,
        replicas: usize,
        end: oneshot::Receiver<()>,
    ) {
        let mut lease = Self { served, seat, length, instance: crate::random_token(), revision: None, seen: None };
        let mut store = None;
        let compete = async {
            loop {
                let pause = match &store {
                    Some(opened) => lease.step(opened).await,
                    None => open(served, replicas).await.map(|opened| store = Some(opened)).map(|()| Duration::ZERO),
                };
                if let Err(cause) = &pause {
                    if fence(&served.host.tenures, seat, "").is_err() {
                        lease.show(Tenure::Barred(cause.clone()));
                        store = None;
                    }
                    sleep((length / 10).min(Duration::from_millis(500))).await;
                }
                let (mut statuses, holds) = (served.module.statuses(), lease.revision.is_some());
                let failed = statuses.wait_for(|status| holds && status.state == State::Failed);
                let _ = timeout(pause.unwrap_or_default(), failed).await.map(drop);
            }
        };
        tokio::select! {
            () = compete => {}
            _ = end => {}
        }
        // Calls that were taken still need the lease, but a slow one must not hold the seat back.
        let _ = timeout((length / 5).min(LONGEST_FAREWELL), served.module.quiet()).await;
        served.host.tenures.send_modify(|tenures| _ = tenures.remove(seat));
        if let Some(store) = &store {
            let _ = lease.hand_back(store).await;
        }
    }

    /// One look or one write; gives the time until the next.
    async fn step(&mut self, store: &kv::Store) -> Result<Duration, String> {
        let state = self.served.module.status().state;
        let poll = (self.length / 40).clamp(Duration::from_millis(20), Duration::from_millis(250));
        match self.revision {
            Some(_) if state == State::Failed => {
                self.show(Tenure::StandsBy(None));
                self.hand_back(store).await.map(|()| poll)
            }
            Some(revision) => match self.write(store, revision, true).await {
                Ok(()) => Ok(self.length / 4),
                // The write may have landed unseen, or somebody may have taken over; the record says which.
                Err(cause) => match self.look(store).await? {
                    Some(ours) if ours != revision && self.revision.is_some() => {
                        self.revision = Some(ours);
                        Ok(Duration::ZERO)
                    }
                    Some(_) => Err(cause),
                    None => Ok(poll),
                },
            },
            None => match self.look(store).await? {
                Some(free) if works(state) => {
                    Ok(self.write(store, free, true).await.map_or(poll, |()| self.length / 4))
                }
                _ => Ok(poll),
            },
        }
    }

    /// The revision to write over, if the seat is ours or can be taken.
    async fn look(&mut self, store: &kv::Store) -> Result<Option<u64>, String> {
        let entry = self.within_time(store.entry(self.seat)).await?;
        let revision = entry.as_ref().map_or(0, |entry| entry.revision);
        let record = entry.and_then(|entry| serde_json::from_slice::<Record>(&entry.value).ok());
        if record.as_ref().is_some_and(|record| record.instance == self.instance && record.holder.is_some()) {
            return Ok(Some(revision));
        }
        let held_before = self.revision.take().is_some() || self.seen.is_some();
        let handed_back = record.as_ref().is_some_and(|record| record.format == FORMAT && record.holder.is_none());
        // A record that has vanished was not handed back: its holder may not know yet.
        let free = handed_back || (revision == 0 && !held_before);
        let lasts = record.as_ref().map_or(self.length, |record| Duration::from_millis(record.lease_ms));
        self.seen.take_if(|(known, ..)| *known != revision);
        let expired = !free && {
            let (_, since, lasts) = self.seen.get_or_insert((revision, Instant::now(), lasts));
            since.elapsed() >= *lasts
        };
        self.show(Tenure::StandsBy(record.and_then(|record| record.holder)));
        Ok((free || expired).then_some(revision))
    }

    async fn write(&mut self, store: &kv::Store, over: u64, hold: bool) -> Result<(), String> {
        let holder = hold.then(|| format!("{} on {}", self.served.counter.module, self.served.counter.bus.node));
        let record = Record {
            format: FORMAT,
            holder,
            instance: self.instance.clone(),
            lease_ms: self.length.as_millis() as u64,
        };
        let sent = Instant::now();
        let revision =
            self.within_time(store.update(self.seat, serde_json::json!(record).to_string().into(), over)).await?;
        if hold {
            let token = match (self.revision.replace(revision), self.served.host.tenures.borrow().get(self.seat)) {
                (Some(_), Some(Tenure::Holds { token, .. })) => *token,
                _ => revision,
            };
            self.show(Tenure::Holds { token, until: sent + self.length * 4 / 5 });
        }
        Ok(())
    }

    async fn hand_back(&mut self, store: &kv::Store) -> Result<(), String> {
        let Some(revision) = self.revision.take() else { return Ok(()) };
        if self.write(store, revision, false).await.is_ok() {
            return Ok(());
        }
        // A renewal that was cut short may have moved the revision on.
        let entry = self.within_time(store.entry(self.seat)).await?;
        let ours = |entry: &kv::Entry| {
            serde_json::from_slice::<Record>(&entry.value).is_ok_and(|record| record.instance == self.instance)
        };
        match entry.filter(ours) {
            Some(entry) => self.write(store, entry.revision, false).await,
            None => Ok(()),
        }
    }

    async fn within_time<T>(
        &self,
        request: impl Future<Output = Result<T, impl std::fmt::Display>>,
    ) -> Result<T, String> {
        let answer =
            timeout(self.length / 4, request).await.map_err(|_| "the store of leases does not answer".to_owned())?;
        answer.map_err(|error| format!("the store of leases failed: {error}"))
    }

    fn show(&self, tenure: Tenure) {
        let (seat, host) = (self.seat, &self.served.host);
        // A renewal only moves `until`, which nobody waits for.
        host.tenures.send_if_modified(|tenures| {
            let news = match (tenures.insert(seat.to_owned(), tenure.clone()), &tenure) {
                (Some(Tenure::Holds { token: old, .. }), Tenure::Holds { token, .. }) if old == *token => return false,
                (Some(old), new) if old == *new => return false,
                (_, Tenure::Holds { token, .. }) => format!("holds the seat {seat}, with token {token}"),
                (_, Tenure::StandsBy(Some(holder))) => format!("stands by for the seat {seat}, which {holder} holds"),
                (_, Tenure::StandsBy(None)) => format!("stands by for the seat {seat}"),
                (_, Tenure::Barred(cause)) => format!("cannot hold the seat {seat}: {cause}"),
            };
            tracing::info!(target: "mesh", module = self.served.counter.module, "{news}");
            host.announce("seat", None, &news);
            true
        });
    }
}

async fn open(served: &Served, replicas: usize) -> Result<kv::Store, String> {
    let bus = &served.counter.bus;
    let server = bus.client.server_info();
    if !bus.client.is_server_compatible(2, 10, 0) {
        return Err(format!("exclusive seats need nats-server 2.10 or newer, and this is {}", server.version));
    }
    if !server.jetstream && server.cluster.is_none() {
        return Err("exclusive seats need JetStream, which is off on this server".to_owned());
    }
    let (mut context, bucket) = (jetstream::new(bus.client.clone()), bucket_name(bus.subjects.prefix()));
    context.set_timeout(Duration::from_secs(2));
    if let Ok(store) = context.get_key_value(&bucket).await {
        return Ok(store);
    }
    // On one server alone, the seats would be lost with that server.
    let replicas = replicas.max(server.connect_urls.len().min(3));
    let description = format!("mesh-tools seat leases, format {FORMAT}");
    let config =
        kv::Config { bucket: bucket.clone(), description, history: 1, num_replicas: replicas, ..kv::Config::default() };
    context
        .create_key_value(config)
        .await
        .map_err(|error| format!("the bucket {bucket} cannot be opened or created: {error}"))
}
