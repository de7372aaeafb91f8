//! Proves a new version where the child for `_node` cannot: with a child for a caller who has had one before. That
//! child takes no call, and is stopped as soon as it has listed its tools.

use super::{CallerPool, CallerPools, PoolKey};
use crate::command::Command;
use crate::version::Version;
use mesh_config::Swap;
use mesh_mcp::Listing;
use mesh_protocol::ANONYMOUS;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// One caller's failure is its own, so a version has failed only if it starts for none of this many.
const MOST_TRIED: usize = 3;

/// The callers whose children began to serve last, newest first.
#[derive(Default)]
pub(super) struct RecentCallers(VecDeque<Arc<str>>);

impl RecentCallers {
    pub(super) fn note(&mut self, caller: &Arc<str>) {
        if &**caller == ANONYMOUS {
            return;
        }
        self.0.retain(|known| known != caller);
        self.0.push_front(caller.clone());
        self.0.truncate(MOST_TRIED);
    }
}

/// Stops the child, also when the trial is given up.
struct TrialPool(Arc<CallerPool>);

impl Drop for TrialPool {
    fn drop(&mut self) {
        self.0.shared.send(Command::Retire);
    }
}

impl CallerPools {
    /// Whether there is a caller to [try](CallerPools::try_version) a version for.
    pub(crate) fn has_served(&self) -> bool {
        !self.table.lock().recent_callers.0.is_empty()
    }

    /// Returns the tools of the first child that starts, or why the first could not. `None` if nobody could be tried.
    pub(crate) async fn try_version(self: &Arc<Self>, version: &Arc<Version>) -> Result<Option<Arc<Listing>>, String> {
        let (callers, in_force) = {
            let table = self.table.lock();
            (table.recent_callers.0.clone(), table.version.clone())
        };
        let mut first_cause = None;

        for caller in callers {
            // Somebody who has left the team must not hold every new version up.
            if in_force.lacks_files_of(&caller, &self.shared.node).await {
                continue;
            }

            let trial = self.begin_trial(version, caller).ok_or("the module was stopped")?;
            let mut standing = trial.0.standing.clone();
            let _ = standing.wait_for(|standing| standing.listing.is_some() || standing.last_cause.is_some()).await;

            let standing = standing.borrow().clone();
            if standing.listing.is_some() {
                return Ok(standing.listing);
            }
            first_cause.get_or_insert(standing.last_cause.ok_or("the module was stopped")?);
        }
        first_cause.map_or(Ok(None), |cause| Err(cause.to_string()))
    }

    fn begin_trial(self: &Arc<Self>, version: &Arc<Version>, caller: Arc<str>) -> Option<TrialPool> {
        let mut table = self.table.lock();
        if table.is_halted {
            return None;
        }

        if version.config().swap == Swap::StopFirst {
            let own: Vec<_> = table.pools.values().filter(|pool| pool.key.caller == caller).cloned().collect();
            for pool in own {
                table.close(&pool, Some("it was stopped for a new version (stop-first)"));
                tokio::spawn(retire_when_quiet(pool, table.version.config().drain_timeout));
            }
        }

        let pool = self.spawn(&table, PoolKey { caller, session: Box::default() }, version, None);
        table.ending.push(pool.clone());
        pool.shared.send(Command::Demand);
        Some(TrialPool(pool))
    }
}

/// Lets a closed pool serve the calls in its queue, which no other pool can take over.
async fn retire_when_quiet(pool: Arc<CallerPool>, longest_wait: Duration) {
    pool.dispatcher.with(|dispatcher| dispatcher.set_suspended(false));
    let _ = tokio::time::timeout(longest_wait, pool.dispatcher.quiet()).await;
    pool.shared.send(Command::Retire);
}
