//! Repeats what has failed through a [shortage](crate::shortage): the launch of the version on disk, a rollback, and the
//! storing of the history and its copies.

use super::Controller;
use crate::command::Occasion;
use crate::shared::Shared;
use crate::shortage::{Retry, Shortage};
use crate::version::{History, Version};
use mesh_config::Watch;
use mesh_process::FileError;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub(super) struct DiskRetry {
    version: Arc<Version>,
    retry: Retry,
}

impl Controller {
    /// An operator who has been told of the failure decides what follows. With `watch = false`, the files on disk may
    /// by then be a version that waits for its rollout.
    pub(super) fn schedule_disk_retry(&mut self, version: &Arc<Version>) {
        let mut retry = self.disk_retry.take().map(|earlier| earlier.retry).unwrap_or_default();
        let was_asked_for = self.requesters.iter().any(|requester| !requester.is_closed());
        if !was_asked_for && version.config().watch != Watch::Off {
            retry.schedule(Instant::now());
            self.disk_retry = Some(DiskRetry { version: version.clone(), retry });
        }
    }

    /// A child of the version in force serves.
    pub(super) fn end_disk_retry_if_served(&mut self) {
        self.disk_retry.take_if(|disk| Arc::ptr_eq(&disk.version, self.versions.running()));
    }

    pub(super) fn retry_deadline(&self) -> Option<Instant> {
        let of_disk = self.disk_retry.as_ref().filter(|_| self.can_try_disk()).and_then(|disk| disk.retry.due());
        [self.rollback_retry_due(), of_disk].into_iter().flatten().min().filter(|_| self.halted.is_none())
    }

    /// A module that is down tries the version on disk anyway.
    fn can_try_disk(&self) -> bool {
        !self.is_changing_version() && !self.is_down() && !self.defers_changes()
    }

    pub(super) fn retry_when_due(&mut self) {
        let now = Instant::now();
        self.retry_rollback_if_due(now);

        self.disk_retry.take_if(|disk| !self.versions.contains(&disk.version));
        if self.can_try_disk()
            && let Some(DiskRetry { version, retry }) = &mut self.disk_retry
            && retry.take_if_due(now)
        {
            let version = version.clone();
            self.shared.log.info("trying the version on disk again");
            self.screen(version, Occasion::NewFiles);
        }
    }

    pub(super) fn store_history(&self) {
        tokio::spawn(store_until_done(Arc::downgrade(&self.shared), Arc::downgrade(&self.releases.history)));
    }
}

/// Gives up once the module is gone, or a later history has taken this one's place.
async fn store_until_done(shared: Weak<Shared>, history: Weak<History>) {
    let mut retry = Retry::default();
    while let Some((shared, history)) = shared.upgrade().zip(history.upgrade()) {
        let has_failed_before = retry.due().is_some();
        match store(&shared, &history).await {
            Ok(_) if !has_failed_before => return,
            Ok(true) => return shared.log.info("its versions have been stored now"),
            Ok(false) => return shared.log.warn("its active version has no copy, and cannot be restored"),
            Err(error) if !error.is_shortage() => return shared.warn_of_lost_history(&error),
            Err(_) if has_failed_before => {}
            Err(error) => {
                shared.log.warn(&format!("its versions cannot be stored yet, so a rollback may fail: {error}"))
            }
        }

        drop((shared, history));
        tokio::time::sleep_until(retry.schedule(Instant::now()).into()).await;
    }
}

/// Says whether the active version has its copies.
async fn store(shared: &Shared, history: &History) -> Result<bool, FileError> {
    shared.archive.flush().await?;
    let Some(active) = history.active() else { return Ok(true) };
    shared.archive.catch_up(active.release.clone()).await
}
