//! Repeats what has failed through a [shortage](crate::shortage): the launch of the version on disk, a rollback, and the
//! storing of the history and its copies.

use super::Controller;
use crate::command::Occasion;
use crate::shared::Shared;
use crate::shortage::{Retry, Shortage};
use crate::version::History;
use mesh_config::Watch;
use mesh_process::FileError;
use std::sync::Weak;
use std::time::Instant;

impl Controller {
    /// An operator who has been told of the failure decides what follows. With `watch = false`, the files on disk may
    /// by then be a version that waits for its rollout.
    pub(super) fn schedule_disk_retry(&mut self) {
        let was_asked_for = self.requesters.iter().any(|requester| !requester.is_closed());
        if !was_asked_for && self.versions.requested().config().watch != Watch::Off {
            self.disk_retry.schedule(Instant::now());
        }
    }

    pub(super) fn retry_deadline(&self) -> Option<Instant> {
        let deadlines = [self.rollback_retry_due(), self.disk_retry.due().filter(|_| self.can_try_disk())];
        deadlines.into_iter().flatten().min().filter(|_| self.halted.is_none())
    }

    /// A module that is down tries the version on disk anyway.
    fn can_try_disk(&self) -> bool {
        !self.is_changing_version() && !self.is_down() && !self.defers_changes()
    }

    pub(super) fn retry_when_due(&mut self) {
        let now = Instant::now();
        self.retry_rollback_if_due(now);

        if self.can_try_disk() && self.disk_retry.take_if_due(now) {
            self.shared.log.info("trying the version on disk again");
            self.screen(self.versions.requested().clone(), Occasion::NewFiles);
        }
    }
}

/// Gives up once the module is gone, or a later history has taken this one's place.
pub(super) async fn store_until_done(shared: Weak<Shared>, history: Weak<History>) {
    let mut retry = Retry::default();
    while let Some((shared, history)) = shared.upgrade().zip(history.upgrade()) {
        let has_failed_before = retry.due().is_some();
        match store(&shared, &history).await {
            Ok(()) if has_failed_before => return shared.log.info("its versions have been stored now"),
            Ok(()) => return,
            Err(error) if !error.is_shortage() => {
                return shared
                    .log
                    .warn(&format!("its versions will not be known after a restart of the node: {error}"));
            }
            Err(_) if has_failed_before => {}
            Err(error) => {
                shared.log.warn(&format!("its versions cannot be stored yet, so a rollback may fail: {error}"))
            }
        }

        drop((shared, history));
        tokio::time::sleep_until(retry.schedule(Instant::now()).into()).await;
    }
}

async fn store(shared: &Shared, history: &History) -> Result<(), FileError> {
    shared.archive.flush().await?;
    let Some(active) = history.active() else { return Ok(()) };
    shared.archive.catch_up(active.release.clone()).await
}
