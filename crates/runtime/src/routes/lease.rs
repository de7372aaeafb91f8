//! Exclusive seats: one holder in the whole mesh, by a record in JetStream's key-value store.
//!
//! [`Lease`] has the rules. This task reads and writes the store for it, and shows its tenure to the module.

mod bucket;
mod state;

pub(crate) use bucket::bucket_name;

use super::End;
use super::role::wait_until;
use crate::module::BusModule;
use crate::module::tenure::Tenure;
use async_nats::jetstream::kv;
use state::{Entry, Lease, Step};
use std::fmt::Display;
use std::time::{Duration, Instant};
use tokio::time::timeout;

/// The longest that a seat is kept for the calls that its module still has.
const LONGEST_DRAIN: Duration = Duration::from_millis(250);

/// Competes for the seat until `end`, and then hands it back.
pub(super) async fn run(module: &BusModule, seat: &str, length: Duration, bucket_replicas: usize, end: End) {
    let holder = format!("{} on {}", module.name(), module.bus().node);
    let lease = Lease::new(holder, crate::random_token(), length);
    let mut contender = Contender { module, seat, lease, store: None, request_timeout: length / 4, is_leaving: false };

    tokio::select! {
        () = contender.compete(bucket_replicas) => {}
        _ = end => {}
    }

    // Calls that were taken still need the lease, but a slow one must not hold the seat back.
    let _ = timeout((length / 5).min(LONGEST_DRAIN), module.supervisor.quiet()).await;
    module.tenures().remove(seat);
    contender.is_leaving = true;
    let step = contender.lease.release();
    contender.finish_round(step).await;
}

struct Contender<'a> {
    module: &'a BusModule,
    seat: &'a str,
    lease: Lease,
    store: Option<kv::Store>,
    request_timeout: Duration,
    is_leaving: bool,
}

impl Contender<'_> {
    async fn compete(&mut self, bucket_replicas: usize) {
        let mut moves = self.module.bus().moves();
        loop {
            // The store's connection is to a server that is about to shut down.
            if std::mem::replace(&mut moves, self.module.bus().moves()) != moves {
                self.store = None;
            }

            let first_step = match self.ensure_store(bucket_replicas).await {
                Ok(()) => self.lease.begin_round(self.module.is_out_of_order(), Instant::now()),
                Err(cause) => self.lease.store_failed(cause, Instant::now()),
            };
            let wait = self.finish_round(first_step).await;

            // The bucket may have been lost, with a server's storage.
            if let Some(Tenure::Barred(_)) = self.lease.tenure() {
                self.store = None;
            }

            // A holder whose module fails, or turns unhealthy, hands the seat back before its next renewal.
            let can_hand_back = self.lease.is_ours() && self.store.is_some();
            let _ = timeout(wait, wait_until(self.module, || can_hand_back && self.module.is_out_of_order())).await;
        }
    }

    async fn ensure_store(&mut self, bucket_replicas: usize) -> Result<(), String> {
        if self.store.is_none() {
            self.store = Some(bucket::open(self.module.bus(), bucket_replicas).await?);
        }
        Ok(())
    }

    /// Takes steps up to the next wait, and returns its length.
    async fn finish_round(&mut self, mut step: Step) -> Duration {
        loop {
            self.show_tenure();
            step = match (step, &self.store) {
                (Step::Wait(wait), _) => return wait,
                (_, None) => return Duration::ZERO,
                (Step::Read, Some(store)) => {
                    let entry = self.request(store.entry(self.seat)).await.map(read_entry);
                    self.lease.read(entry, self.module.works(), Instant::now())
                }
                (Step::Write { over, record }, Some(store)) => {
                    let revision = self.request(store.update(self.seat, crate::to_json(&record), over)).await;
                    self.lease.written(revision, Instant::now())
                }
            };
        }
    }

    async fn request<T>(&self, request: impl Future<Output = Result<T, impl Display>>) -> Result<T, String> {
        match timeout(self.request_timeout, request).await {
            Ok(answer) => answer.map_err(|error| format!("the store of leases failed: {error}")),
            Err(_) => Err("the store of leases does not answer".to_owned()),
        }
    }

    fn show_tenure(&self) {
        let seat = self.seat;
        let Some(tenure) = self.lease.tenure().filter(|_| !self.is_leaving) else { return };
        if !self.module.tenures().set(seat, tenure) {
            return;
        }

        let message = match tenure {
            Tenure::Holds { token, .. } => format!("holds the seat {seat}, with token {token}"),
            Tenure::StandsBy(Some(holder)) => format!("stands by for the seat {seat}, which {holder} holds"),
            Tenure::StandsBy(None) => format!("stands by for the seat {seat}"),
            Tenure::Barred(cause) => format!("cannot hold the seat {seat}: {cause}"),
        };
        tracing::info!(target: "mesh", module = self.module.name(), "{message}");
        self.module.announce("seat", &message);
    }
}

fn read_entry(entry: Option<kv::Entry>) -> Entry {
    let Some(entry) = entry else { return Entry::default() };
    Entry { revision: entry.revision, record: serde_json::from_slice(&entry.value).ok() }
}
