//! Bounds how many children start at once, so that none misses its handshake for want of a core.

use mesh_process::Child;
use std::time::Duration;
use tokio::sync::{Semaphore, SemaphorePermit};

const SAMPLE: Duration = Duration::from_millis(15);
/// Children that spin for ever must not keep all the others from starting.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

pub(crate) struct Slots {
    free: Semaphore,
    /// A bound that the operator set is kept to the letter; the default one counts only children that use a core.
    strict: bool,
}

pub(crate) struct Slot<'a> {
    _permit: Option<SemaphorePermit<'a>>,
    strict: bool,
}

impl Slots {
    pub(crate) fn new(bound: Option<usize>) -> Self {
        let cores = || std::thread::available_parallelism().map_or(2, usize::from).max(2);
        Self { free: Semaphore::new(bound.unwrap_or_else(cores).min(Semaphore::MAX_PERMITS)), strict: bound.is_some() }
    }

    pub(crate) async fn take(&self) -> Slot<'_> {
        Slot { _permit: self.free.acquire().await.ok(), strict: self.strict }
    }
}

impl Slot<'_> {
    /// Keeps the slot until this future is dropped, or the child is seen waiting: for a download, say.
    pub(crate) async fn hold(self, child: &Child) -> std::convert::Infallible {
        if !self.strict {
            let _ = tokio::time::timeout(LONGEST_HOLD, async {
                let mut seen_waiting = 0;
                while seen_waiting < 2 {
                    tokio::time::sleep(SAMPLE).await;
                    seen_waiting = if child.usage().running { 0 } else { seen_waiting + 1 };
                }
            })
            .await;
            drop(self);
        }
        std::future::pending().await
    }
}
