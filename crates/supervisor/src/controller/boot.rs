//! Decides what a module begins with: the version on disk, its stored tools, or the version that a rollback left.

use super::Controller;
use crate::command::Command;
use crate::lifecycle::{Event, State};
use crate::prepare::{stored_tools, survey};
use crate::version::{History, Release};
use mesh_config::Start;
use mesh_mcp::Listing;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Boot {
    /// Nothing is launched meanwhile, since the version on disk may be one that was rolled back.
    ReadingHistory,
    /// A lazy module's stored tools are being looked up.
    ReadingTools,
    Done,
}

impl Controller {
    pub(super) fn read_history(&self) {
        let (shared, version) = (self.shared.clone(), self.versions.active().clone());
        tokio::spawn(async move {
            let history = shared.archive.load().await;
            let has_callers_children = version.config().isolate.is_some();
            let disk_matters = history.as_ref().is_ok_and(|history| {
                history.barred().next().is_some() || (has_callers_children && history.active().is_some())
            });
            let on_disk = if disk_matters { Box::pin(survey(&shared, &version)).await.1 } else { None };
            shared.send(Command::Recalled(history, on_disk));
        });
    }

    /// Launches the module, unless it is lazy and its tools may be known.
    pub(super) fn begin(&mut self, history: Result<History, String>, on_disk: Option<&Release>) {
        self.adopt_history(history);
        if let Some(barred) = on_disk.and_then(|release| self.releases.bar_on(release)).cloned() {
            self.resume_rollback(&barred);
        }

        // Callers' children wait until the module's own has shown whether a new version on disk starts.
        let is_untried = on_disk.is_some_and(|release| !self.releases.history.is_active(release));
        self.holds_callers_back = is_untried && self.versions.running().kept().is_none();
        if !self.holds_callers_back {
            self.callers.note_booted();
        }

        // Stored tools are those of the version on disk.
        let version = self.versions.running().clone();
        if version.config().start == Start::Eager || version.kept().is_some() {
            self.boot = Boot::Done;
            return self.pool.handle(Event::Demand);
        }

        self.boot = Boot::ReadingTools;
        let shared = self.shared.clone();
        tokio::spawn(async move { shared.send(Command::StoredTools(stored_tools(shared.clone(), version).await)) });
    }

    pub(super) fn admit_callers_when_due(&mut self) {
        if self.holds_callers_back && self.boot == Boot::Done && self.pool.lifecycle().state() != State::Starting {
            self.holds_callers_back = false;
            self.callers.note_booted();
        }
    }

    pub(super) fn use_stored_tools(&mut self, listing: Option<Listing>) {
        self.boot = Boot::Done;
        match listing {
            Some(listing) if self.listing.is_none() => self.show_tools(Arc::new(listing)),
            Some(_) => {}
            None => self.pool.handle(Event::Demand),
        }
    }
}
