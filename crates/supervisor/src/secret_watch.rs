//! Tells whether a version's secret files still hold what its children were given.

use crate::command::Command;
use crate::shared::Shared;
use crate::version::Version;
use crate::version::watch::watch_with;
use mesh_process::with_files;
use std::sync::Arc;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

#[derive(Default)]
pub(crate) struct SecretWatch {
    /// With `watch_secrets`: the version whose files a task reads after each change.
    watching: Option<(Arc<Version>, AbortHandle)>,
    /// A digest of the files as the children were given them.
    in_use: Option<String>,
    /// The digest that a swap was last begun for, which may have failed.
    tried: Option<String>,
    /// The latest digest, until it has been acted on.
    on_disk: Option<String>,
}

impl SecretWatch {
    /// Watches the files of the version in force, if its settings ask for that.
    pub(crate) fn follow(&mut self, shared: &Arc<Shared>, version: &Arc<Version>) {
        if let Some((_, task)) = self.watching.take_if(|(watched, _)| !Arc::ptr_eq(watched, version)) {
            task.abort();
        }
        if self.watching.is_none() && version.config().watch_secrets {
            let task = tokio::spawn(report_changes(shared.clone(), version.clone()));
            self.watching = Some((version.clone(), task.abort_handle()));
        }
    }

    /// Has the files read once, whatever the settings say.
    pub(crate) fn look_again(&mut self, shared: &Arc<Shared>, version: &Arc<Version>) {
        self.tried = None;
        let (shared, version) = (shared.clone(), version.clone());
        tokio::spawn(async move { report(&shared, &version).await });
    }

    /// A child is launched. A later one says nothing of those that run beside it.
    pub(crate) fn note_launch(&mut self, digest: Option<&String>) {
        self.in_use = self.in_use.take().or(digest.cloned());
    }

    /// Every child has been replaced, or is about to be.
    pub(crate) fn note_swap(&mut self, digest: Option<String>) {
        self.in_use = digest;
        self.tried = None;
    }

    pub(crate) fn note_on_disk(&mut self, digest: String) {
        self.on_disk = Some(digest);
    }

    /// Whether the children must be swapped. Each change is told once.
    pub(crate) fn take_change(&mut self) -> bool {
        let Some(on_disk) = self.on_disk.take() else { return false };
        let has_changed = self.tried.as_ref().or(self.in_use.as_ref()).is_some_and(|known| *known != on_disk);
        if has_changed {
            self.tried = Some(on_disk);
        }
        has_changed
    }
}

impl Drop for SecretWatch {
    fn drop(&mut self) {
        if let Some((_, task)) = &self.watching {
            task.abort();
        }
    }
}

async fn report_changes(shared: Arc<Shared>, version: Arc<Version>) {
    let paths = version.secret_files();
    if paths.is_empty() {
        return;
    }

    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    let watch = with_files(move |files| watch_with(paths, files, move || notifier.notify_one())).await;
    if let Err(error) | Ok(Err(error)) = &watch {
        return shared.log.warn(&format!("its secrets cannot be watched: {error}"));
    }

    loop {
        report(&shared, &version).await;
        changed.notified().await;
    }
}

async fn report(shared: &Shared, version: &Version) {
    if let Some(digest) = version.secrets_digest().await {
        shared.send(Command::Secrets(digest));
    }
}
