//! Takes a new version to the children of a module's callers, a few at a time, so that a caller who needs a first
//! child does not wait behind a thousand launches.

use super::CallerPool;
use crate::command::Command;
use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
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

    /// Returns how it went for each caller that had a child to replace.
    pub(crate) async fn run(self) -> Vec<Result<(), String>> {
        let take_turn = |pool: Arc<CallerPool>| async move {
            let (outcome, told) = oneshot::channel();
            pool.shared.send(Command::Replace { config: None, outcome });

            let told = told.shared();
            let _ = tokio::time::timeout(LONGEST_TURN, told.clone()).await;
            told
        };

        let outcomes: Vec<_> = stream::iter(self.0).map(take_turn).buffer_unordered(AT_ONCE).collect().await;
        join_all(outcomes).await.into_iter().flatten().collect()
    }
}
