//! Keeps a module to `max_children`: who makes room for a newcomer, and when the newcomer's child may start.

use super::{CallerPool, CallerPools, Table};
use crate::call::{Failure, FailureKind};
use mesh_config::ModuleConfig;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Table {
    /// Stops idle children until one more fits.
    pub(super) fn make_room(&mut self, newcomer: &str) -> Result<(), Failure> {
        let config = self.version.config().clone();

        // A child that still answers what it has may take until its `drain_timeout` to go.
        let draining = self.ending.iter().filter(|pool| !pool.is_idle()).count();
        while self.pools.len() + draining >= config.max_children {
            let Some(idle) = self.least_needed(newcomer) else {
                let ModuleConfig { name, max_children, .. } = &*config;
                let message = format!("{name} has {max_children} children, and none can be spared (max_children)");
                return Err(FailureKind::Busy.with(message));
            };
            self.retire(&idle, Some("its child was idle, and made room for another (max_children)"));
        }
        Ok(())
    }

    /// The idle pool that is to make room: one with no child, or else the longest unused of whoever has most.
    /// Nobody loses a child to a caller that has more already.
    fn least_needed(&self, newcomer: &str) -> Option<Arc<CallerPool>> {
        let mut counts = HashMap::<&str, usize>::new();
        for key in self.pools.keys() {
            *counts.entry(&key.caller).or_default() += 1;
        }
        let count = |caller: &str| counts.get(caller).copied().unwrap_or_default();

        let may_go = |pool: &&Arc<CallerPool>| !pool.has_child() || count(&pool.key.caller) >= count(newcomer);
        let idle = self.pools.values().filter(may_go).filter(|pool| pool.is_idle());
        idle.min_by_key(|pool| (pool.has_child(), Reverse(count(&pool.key.caller)), pool.dispatcher.last_used()))
            .cloned()
    }

    fn has_room(&self) -> bool {
        // With none on its way out there is nothing to wait for, though a reload may have lowered the limit.
        let is_any_leaving = self.ending.iter().any(|pool| pool.is_counted.load(Relaxed));
        let taken = || self.all().filter(|pool| pool.is_counted.load(Relaxed)).count();
        !is_any_leaving || taken() < self.version.config().max_children
    }
}

impl CallerPools {
    /// Waits until the children that have made room are gone, and takes that room for a pool.
    pub(super) async fn take_room(&self, pool: &CallerPool) {
        loop {
            let one_has_ended = self.one_has_ended.notified();
            {
                let table = self.table.lock();
                if table.has_room() {
                    return pool.is_counted.store(true, Relaxed);
                }
            }
            one_has_ended.await;
        }
    }
}
