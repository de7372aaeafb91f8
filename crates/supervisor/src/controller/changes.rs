//! A candidate's way, from the change that brings it to where it takes over or is given up.

use super::Controller;
use crate::command::{Command, Occasion, Requester};
use crate::host::NoticeKind;
use crate::lifecycle::Event;
use crate::prepare::{prepare, survey};
use crate::shortage::Shortage;
use crate::version::{FileChange, Found, LaunchError, Reason, Release, Version};
use mesh_config::{ModuleConfig, Swap, Watch};
use std::sync::Arc;

impl Controller {
    pub(super) fn replace(&mut self, config: Option<Arc<ModuleConfig>>, occasion: Occasion, requester: Requester) {
        self.requesters.retain(|requester| !requester.is_closed());
        self.requesters.push(requester);
        self.screen(config.map_or_else(|| self.versions.requested().clone(), Version::new), occasion);
    }

    pub(super) fn files_changed(&mut self, version: Arc<Version>) {
        if self.halted.is_some() {
            return;
        }

        let is_watched_alike = self.watches.are_alike(&version, self.versions.requested());
        match self.versions.on_file_change(&version, is_watched_alike, self.is_down()) {
            FileChange::Ignore => {}
            FileChange::Defer => self.active_files_changed = true,
            FileChange::Try => {
                self.shared.log.info("its files changed; starting the new version");
                self.screen(version, Occasion::NewFiles);
            }
        }
    }

    /// Swaps the version that runs for itself, if its secrets have changed. A change that is under way goes first.
    pub(super) fn follow_secrets(&mut self) {
        self.secrets.follow(&self.shared, self.versions.active());
        if self.is_changing_version() || !self.secrets.take_change() {
            return;
        }

        self.shared.log.info("its secrets changed; starting it with the new ones");
        let version = self.versions.candidate().unwrap_or(self.versions.running()).clone();

        // With `watch = false`, the files on disk may be a version that waits for its rollout.
        if version.config().watch == Watch::Off && version.kept().is_none() && !self.is_down() {
            self.look_at_disk(version, Occasion::NewSecrets);
        } else {
            self.propose(version);
        }
    }

    /// A module that is down has a candidate for as long as it stays so.
    pub(super) fn is_changing_version(&self) -> bool {
        self.examination.is_some() || (self.versions.candidate().is_some() && !self.is_down())
    }

    /// Proposes the version on disk. After a rollback, it first finds out whether that is the one that was rolled back.
    pub(super) fn screen(&mut self, version: Arc<Version>, occasion: Occasion) {
        if occasion != Occasion::Retry && self.releases.bars_any() {
            self.look_at_disk(version, occasion);
        } else {
            self.propose(version);
        }
    }

    fn look_at_disk(&mut self, version: Arc<Version>, occasion: Occasion) {
        let shared = self.shared.clone();
        self.examine(version.clone(), async move {
            let (_, release) = survey(&shared, &version).await;
            Command::Screened(tokio::task::id(), occasion, release)
        });
    }

    pub(super) fn screened(&mut self, occasion: Occasion, release: Option<&Release>) {
        let Some(candidate) = self.versions.candidate().cloned() else { return };
        let last_good = self.releases.last_good().cloned();
        let Some((release, good)) = release.zip(last_good) else { return self.propose(candidate) };

        let is_rolled_back_by_hand = self.releases.history.barred().any(|barred| barred.reason == Reason::Operator);
        match (occasion, self.releases.bar_on(release).cloned()) {
            (Occasion::NewSecrets, _) if release.id != good.id => {
                self.propose(Version::returning_to(&good, candidate.config()));
            }
            (Occasion::Restart, Some(_)) if is_rolled_back_by_hand => self.propose(self.versions.running().clone()),
            (Occasion::Reload, Some(_)) => {
                self.held_back = Some(candidate.config().clone());
                self.propose(Version::returning_to(&good, candidate.config()));
            }
            (Occasion::NewFiles, Some(barred)) => {
                let (name, version) = (&self.shared.name, barred.name());
                let refusal = format!("{version} was rolled back; `mesh-tools restart {name} --retry` tries it again");
                self.shared.log.info(&refusal);
                self.held_back = Some(candidate.config().clone());
                self.versions.reject();
                self.outcome = Some(Err(refusal));
            }
            _ => self.propose(candidate),
        }
    }

    pub(super) fn propose(&mut self, version: Arc<Version>) {
        // Under `stop-first` the old version would have been stopped before the launch showed that this one must not run.
        let config = version.config();
        let may_be_refused = config.verify.is_some() || version.kept().is_some();
        if may_be_refused && config.swap == Swap::StopFirst && self.pool.lifecycle().is_serving() {
            let shared = self.shared.clone();
            return self.examine(version.clone(), async move {
                let mut found = Found::default();
                let verdict = prepare(&shared, &version, &mut found).await.map(drop);
                Command::Examined(tokio::task::id(), found, verdict)
            });
        }

        self.abort_examination();
        self.pool.handle(Event::Replace(version.policy()));
        self.versions.propose(version);
    }

    /// Makes a version the candidate, and launches nothing for it before the examination has given its command.
    fn examine(&mut self, version: Arc<Version>, examination: impl Future<Output = Command> + Send + 'static) {
        self.abort_examination();
        self.versions.propose(version);

        // An earlier candidate that is still starting must not take over in this one's name.
        self.pool.revert();
        let shared = self.shared.clone();
        self.examination = Some(tokio::spawn(async move { shared.send(examination.await) }).abort_handle());
    }

    pub(super) fn examined(&mut self, found: Found, verdict: Result<(), LaunchError>) {
        let Some(candidate) = self.versions.candidate() else { return };
        match verdict {
            Ok(()) => self.pool.handle(Event::Replace(candidate.policy())),
            Err(cause) => {
                self.latest_loss = format!("{}: {cause}", self.shared.name);
                self.was_shortage = cause.is_shortage();
                self.releases.failed = found.release;
                self.announce(NoticeKind::Failure, None, self.latest_loss.clone());
                self.reject_candidate();
            }
        }
    }

    pub(super) fn abort_examination(&mut self) {
        if let Some(examination) = self.examination.take() {
            examination.abort();
        }
    }

    /// The candidate whose children are being launched. One that is still being examined has none.
    pub(super) fn starting_candidate(&self) -> Option<&Arc<Version>> {
        self.versions.candidate().filter(|_| self.examination.is_none())
    }

    pub(super) fn promote_candidate(&mut self) {
        self.versions.promote();
        self.active_files_changed = false;
        self.causes.replaced(self.is_behind());
        self.finish_rollback();
        self.shared.host.activate(self.versions.active().config());
        self.turn_callers_away();
    }

    pub(super) fn reject_candidate(&mut self) {
        let Some(candidate) = self.versions.candidate().cloned() else { return };
        self.versions.reject();
        if let Some(rollback) = self.rollback.take() {
            return self.abandon_rollback(rollback);
        }

        self.shared.log.warn("the new version failed; the old one keeps serving");
        self.causes.change_failed(&self.latest_loss);
        self.outcome = self.causes.latest().map(|cause| Err(cause.error.clone()));
        if candidate.kept().is_none() {
            self.note_rejection(&candidate);
            if self.must_keep_files() {
                self.keep_files();
            }
        }

        // The change may have been meant for a new secret, which the old version must then get.
        let was_asked_for = !self.requesters.is_empty() || candidate.config().watch_secrets;
        if was_asked_for && !Arc::ptr_eq(&candidate, self.versions.running()) && self.pool.lifecycle().is_serving() {
            self.secrets.look_again(&self.shared, self.versions.running());
        }
        if std::mem::take(&mut self.active_files_changed) {
            self.shared.send(Command::FilesChanged(Arc::downgrade(self.versions.active())));
        }
    }

    pub(super) fn swap_failed(&mut self) {
        if self.starting_candidate().is_none() {
            self.relaunch_failed();
        } else if self.is_for_callers_to_prove() {
            self.prove_through_callers();
        } else {
            self.reject_candidate();
        }
    }

    pub(super) fn start_failed(&mut self) {
        if self.is_for_callers_to_prove() && !self.is_falling_back() {
            return self.prove_through_callers();
        }

        // A replica that fails beside others that serve is simply tried again.
        if self.pool.lifecycle().is_serving() || self.examination.is_some() {
            self.relaunch_failed();
            return self.show_failed_start(self.latest_loss.clone());
        }

        if !self.candidate_has_predecessor() {
            self.versions.note_failed_start();
        }
        if self.rollback.is_some() || self.versions.can_fall_back() {
            self.pool.revert();
            return self.reject_candidate();
        }
        self.note_failed_start_on_probation();
        self.fall_back();
    }

    /// A child that was no candidate's has not started beside those that serve. It may have met a new file.
    fn relaunch_failed(&mut self) {
        if self.examination.is_none() && self.must_keep_files() {
            self.keep_files();
            self.note_rejection(&self.versions.active().clone());
            self.causes.change_failed(&self.latest_loss);
        }
    }

    /// Whether the candidate that has just failed ran other files than the version in force would.
    fn candidate_has_predecessor(&self) -> bool {
        self.versions.candidate().is_some_and(|candidate| match candidate.kept() {
            Some(_) => !self.is_falling_back() && !Arc::ptr_eq(candidate, self.versions.running()),
            None => self.is_overwritten(),
        })
    }

    pub(super) fn show_failed_start(&mut self, cause: String) {
        // Most such modules are never given files for `_node`, so this is tried again only when a reaction needs it.
        if self.lacks_own_files {
            self.pool.await_demand();
        }

        self.causes.start_failed(&cause);
        if self.starting_candidate().is_some() {
            self.outcome = Some(Err(cause));
        }
    }
}
