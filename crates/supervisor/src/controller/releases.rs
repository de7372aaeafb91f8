//! Keeps the module's history, and goes back to the last good release when the one on disk cannot start.
//!
//! | what has not started | while | what follows |
//! | --- | --- | --- |
//! | a candidate | the version in force can start | `reject_candidate`, and `keep_files` if its files are gone |
//! | the version on disk | nothing can serve | `fall_back` makes the last good release the candidate |
//! | the last good release | nothing can serve | the disk has the next try, unless its version was rolled back |
//!
//! The last two take turns, with the pool's backoff between them, until a child serves.

use super::Controller;
use super::callers::may_differ_by_caller;
use crate::command::{Command, Occasion};
use crate::lifecycle::Event;
use crate::version::{Found, History, Rejected, Release, Version};
use mesh_mcp::Listing;
use std::sync::Arc;
use std::time::SystemTime;
use tokio::sync::oneshot;

#[derive(Default)]
pub(super) struct Releases {
    pub(super) history: Arc<History>,
    /// Why the stored history is not used, and nothing is kept.
    pub(super) unreadable: Option<String>,
    /// What serves could not be told, so it may not be the history's active release.
    is_unknown: bool,
    /// That of the latest launch that failed.
    pub(super) failed: Option<Arc<Release>>,
    /// While no child starts: why the version on disk does not, and why the last good one does not.
    disk_failure: Option<String>,
    kept_failure: Option<String>,
}

impl Releases {
    pub(super) fn last_good(&self) -> Option<&Arc<Release>> {
        self.history.active().filter(|_| !self.is_unknown).map(|active| &active.release)
    }

    pub(super) fn bars_any(&self) -> bool {
        self.history.barred().next().is_some()
    }

    pub(super) fn bar_on(&self, release: &Release) -> Option<&Rejected> {
        self.history.barred().find(|barred| barred.id == release.id)
    }

    fn failure(&self) -> String {
        match (&self.disk_failure, &self.kept_failure) {
            (Some(disk), Some(kept)) if disk != kept => format!("{disk}; nor does the last good version start: {kept}"),
            (Some(disk), _) => disk.clone(),
            (None, kept) => format!("the last good version does not start: {}", kept.as_deref().unwrap_or_default()),
        }
    }
}

impl Controller {
    pub(super) fn adopt_history(&mut self, history: Result<History, String>) {
        match history {
            Ok(history) => self.releases.history = history.into(),
            Err(error) => {
                let warning = format!("no version is kept: {error}; mend or delete that file, and restart the node");
                self.shared.log.warn(&warning);
                self.releases.unreadable = Some(warning);
            }
        }
        if self.releases.last_good().is_some_and(|release| release.lacks_copies()) {
            self.store_history();
        }
    }

    /// Changes the history, and has it stored.
    pub(super) fn record<T>(&mut self, change: impl FnOnce(&mut History) -> T) -> T {
        // Always a copy, since the status shows a change by its address.
        let mut history = History::clone(&self.releases.history);
        let result = change(&mut history);
        self.releases.history = history.into();

        self.shared.archive.save(self.releases.history.clone());
        self.store_history();
        result
    }

    /// The release that a child's start vouches for. One that another child has served stays good, whatever happened to
    /// the files while this child was starting.
    pub(super) fn confirmed_release(&self, found: Found) -> Option<Arc<Release>> {
        let release = found.release?;
        if let Some(doubt) = found.doubt
            && !self.releases.history.is_active(&release)
        {
            self.shared.log.warn(&format!("this version is not kept, and has no probation: {doubt}"));
            return None;
        }
        Some(release)
    }

    /// A child of the version in force serves.
    pub(super) fn note_served(&mut self, release: Option<Arc<Release>>, listing: &Listing) {
        let is_kept = self.versions.running().kept().is_some();
        let had_both_failed = self.releases.disk_failure.take().zip(self.releases.kept_failure.take()).is_some();
        self.releases.failed = None;
        self.releases.is_unknown = release.is_none();

        self.end_disk_retry_if_served();

        if !is_kept && self.releases.bars_any() {
            self.record(History::lift_bars);
        }
        if let Some(release) = release {
            if !self.releases.history.is_active(&release) {
                self.discard_if_found_bad();
            }
            let active = self.releases.history.active();
            if !active.is_some_and(|active| Arc::ptr_eq(&active.release, &release) && active.label == listing.version) {
                self.record(|history| history.serve(release, listing.version.as_deref(), SystemTime::now()));
            }
        }
        self.follow_history_with_probation();

        // What held both back may have been outside, such as a database that was down.
        if had_both_failed && is_kept && !self.releases.bars_any() {
            self.shared.log.info("the last good version has started, so the one on disk is tried once more");
            let (outcome, _) = oneshot::channel();
            self.shared.send(Command::Replace { config: None, occasion: Occasion::Restart, outcome });
        }
    }

    /// The launch that has just failed was of this version, with the files on disk.
    pub(super) fn note_rejection(&mut self, version: &Arc<Version>) {
        if self.was_shortage {
            return self.schedule_disk_retry(version);
        }

        self.disk_retry = None;
        let Some(failed) = self.releases.failed.clone() else { return };
        let cause = self.latest_loss.clone();
        if !self.releases.history.is_active(&failed)
            && self.record(|history| history.reject(&failed.id, &cause, SystemTime::now()))
        {
            self.shared.stats.lock().versions_rejected += 1;
        }
    }

    /// Whether the launch that has just failed found other files in the place of the last good release's.
    pub(super) fn is_overwritten(&self) -> bool {
        let Some((good, failed)) = self.releases.last_good().zip(self.releases.failed.as_ref()) else { return false };
        let config = self.versions.active().config();
        let has_other_files = if failed.fits(config) { failed.id != good.id } else { failed.overwrites(good) };
        has_other_files && good.fits(config)
    }

    pub(super) fn must_keep_files(&self) -> bool {
        self.versions.running().kept().is_none() && self.is_overwritten()
    }

    /// Has every later launch run the last good release. No child is replaced for that.
    pub(super) fn keep_files(&mut self) {
        let Some(good) = self.releases.last_good() else { return };
        let kept = Version::returning_to(good, self.versions.active().config());
        self.versions.keep(kept.clone());
        self.callers.keep(kept);
    }

    /// Whether the candidate is the last good version, which is launched because the one on disk does not start.
    pub(super) fn is_falling_back(&self) -> bool {
        self.releases.disk_failure.is_some()
            && self.starting_candidate().is_some_and(|version| version.kept().is_some())
    }

    /// No child serves, and a start has failed. The version on disk and the last good one are tried in turn.
    pub(super) fn fall_back(&mut self) {
        let failed = self.starting_candidate().unwrap_or(self.versions.running()).clone();
        if failed.kept().is_some() {
            return self.kept_version_failed(&failed);
        }

        let Some(good) = self.version_to_fall_back_on(&failed) else {
            self.keep_for_callers();
            return self.show_failed_start(self.latest_loss.clone());
        };
        self.note_rejection(&failed);
        self.releases.disk_failure = Some(self.latest_loss.clone());
        self.causes.change_failed(&self.latest_loss);
        self.show_failed_start(self.releases.failure());

        if self.releases.kept_failure.is_some() {
            self.pool.retarget(good.policy());
        } else {
            self.shared.log.warn("the version on disk does not start; launching the last good one");
            self.pool.handle(Event::Replace(good.policy()));
        }
        self.versions.propose(good);
    }

    /// The last good release, unless that is what has failed.
    fn version_to_fall_back_on(&self, failed: &Version) -> Option<Arc<Version>> {
        // The child for `_node` may never have started, and callers' children are not to be held back for that.
        if may_differ_by_caller(failed) && (self.lacks_own_files || self.releases.kept_failure.is_some()) {
            return None;
        }

        let good = self.releases.last_good()?;
        let is_another =
            self.releases.failed.as_ref().map_or(!good.fits(failed.config()), |release| release.id != good.id);
        is_another.then(|| Version::returning_to(good, failed.config()))
    }

    /// Without a child for `_node`, only the history can show that the files on disk are bad.
    fn keep_for_callers(&mut self) {
        let history = self.releases.history.clone();
        let failed = self.releases.failed.as_ref().filter(|_| self.lacks_own_files);
        let rejected = failed.and_then(|failed| history.rejected().iter().find(|rejected| rejected.id == failed.id));
        if let Some(rejected) = rejected
            && self.must_keep_files()
        {
            self.keep_files();
            self.causes.change_failed(&rejected.cause);
        }
    }

    fn kept_version_failed(&mut self, kept: &Version) {
        // That says nothing about callers' children.
        if may_differ_by_caller(kept) && !self.is_falling_back() {
            return self.show_failed_start(self.latest_loss.clone());
        }

        self.releases.kept_failure = Some(self.latest_loss.clone());
        if self.releases.disk_failure.is_none() {
            self.releases.disk_failure = self.causes.change().map(|cause| cause.reason.clone());
        }
        self.show_failed_start(self.releases.failure());

        if !self.releases.bars_any() {
            let on_disk = self.versions.requested().clone();
            self.pool.retarget(on_disk.policy());
            self.versions.propose(on_disk);
        }
    }
}
