//! Takes a new version to the children of a module's callers, a few at a time, so that a caller who needs a first
//! child does not wait behind a thousand launches.

use super::CallerPool;
use crate::command::{Command, Occasion};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

const AT_ONCE: usize = 4;
/// A child that is slow to drain or start holds the others up no longer than this.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// The pools that run an older version.
pub(crate) struct Rollout(pub(super) Vec<Arc<CallerPool>>);

impl Rollout {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns when each has taken the new version, or failed to.
    pub(crate) async fn run(self) {
        let turns = stream::iter(self.0).map(take_turn).buffer_unordered(AT_ONCE);
        let overdue: Vec<_> = turns.collect().await;
        join_all(overdue.into_iter().flatten()).await;
    }
}

/// Returns what is left to wait for, if the pool is not done within its turn.
async fn take_turn(pool: Arc<CallerPool>) -> Option<oneshot::Receiver<Result<(), String>>> {
    let (outcome, mut told) = oneshot::channel();
    pool.shared.send(Command::Replace { config: None, occasion: Occasion::Restart, outcome });

    let is_overdue = tokio::time::timeout(LONGEST_TURN, &mut told).await.is_err();
    is_overdue.then_some(told)
}
