//! Takes a new version to the children of a module's callers, a few at a time, so that a caller who needs a first
//! child does not wait behind a thousand launches.

use super::CallerPool;
use crate::command::Command;
use futures_util::{StreamExt, stream};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

const AT_ONCE: usize = 4;
/// A child that is slow to drain or start holds the others up no longer than this.
const LONGEST_TURN: Duration = Duration::from_secs(5);

type Outcome = Result<(), String>;

/// The pools that run an older version.
pub(crate) struct Rollout(pub(super) Vec<Arc<CallerPool>>);

impl Rollout {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns how it went for each caller that had a child to replace.
    pub(crate) async fn run(self) -> Vec<Outcome> {
        let mut turns = stream::iter(self.0).map(Turn::take).buffer_unordered(AT_ONCE);
        let mut taken = Vec::new();
        while let Some(turn) = turns.next().await {
            taken.push(turn);
        }

        let mut outcomes = Vec::new();
        for turn in taken {
            outcomes.extend(match turn {
                Turn::Over(outcome) => outcome,
                Turn::Overdue(told) => told.await.ok(),
            });
        }
        outcomes
    }
}

enum Turn {
    /// `None` if the pool had no child to replace.
    Over(Option<Outcome>),
    Overdue(oneshot::Receiver<Outcome>),
}

impl Turn {
    async fn take(pool: Arc<CallerPool>) -> Self {
        let (outcome, mut told) = oneshot::channel();
        pool.shared.send(Command::Replace { config: None, outcome });

        match tokio::time::timeout(LONGEST_TURN, &mut told).await {
            Ok(outcome) => Self::Over(outcome.ok()),
            Err(_) => Self::Overdue(told),
        }
    }
}
