//! Which version of a module is in force, and which is to replace it. Nothing else holds a module's settings.
//!
//! A candidate becomes active only when one of its children serves. Until then none of its settings apply.
//! While the disk holds a version that was turned down, a kept one is launched in place of the active one.

use super::Version;
use mesh_config::ModuleConfig;
use std::sync::Arc;

/// What to do when a version's files have changed.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum FileChange {
    Ignore,
    /// Try the active version's new files if the settings that are being tried fail.
    Defer,
    Try,
}

pub(crate) struct Versions {
    active: Arc<Version>,
    /// The active version's settings with the files that it last served with, if those on disk must not be run.
    kept: Option<Arc<Version>>,
    /// The last attempt to start the active version failed, so a change that fails has nothing to fall back on.
    active_is_failing: bool,
    /// What is being tried. After a change of files alone, that is the active version again.
    candidate: Option<Arc<Version>>,
    /// Settings that failed, and that a restart or a new file tries again.
    rejected: Option<Arc<Version>>,
}

impl Versions {
    pub(crate) fn new(config: Arc<ModuleConfig>) -> Self {
        Self { active: Version::new(config), kept: None, active_is_failing: false, candidate: None, rejected: None }
    }

    /// The version whose limits, seats and credentials apply.
    pub(crate) fn active(&self) -> &Arc<Version> {
        &self.active
    }

    /// What a relaunch runs.
    pub(crate) fn running(&self) -> &Arc<Version> {
        self.kept.as_ref().unwrap_or(&self.active)
    }

    pub(crate) fn candidate(&self) -> Option<&Arc<Version>> {
        self.candidate.as_ref()
    }

    /// The version that the operator asked for last.
    pub(crate) fn requested(&self) -> &Arc<Version> {
        self.new_settings().or(self.rejected.as_ref()).unwrap_or(&self.active)
    }

    /// Whether what runs is older than the settings or the files that are asked for.
    pub(crate) fn is_behind(&self) -> bool {
        self.rejected.is_some() || self.kept.is_some()
    }

    /// Whether a change to this version's files matters.
    pub(crate) fn contains(&self, version: &Arc<Version>) -> bool {
        Arc::ptr_eq(version, &self.active) || Arc::ptr_eq(version, self.requested())
    }

    /// `is_watched_alike` says whether the requested version watches the same files, and so hears of this change too.
    /// `is_down` says that the module has failed.
    pub(crate) fn on_file_change(&self, version: &Arc<Version>, is_watched_alike: bool, is_down: bool) -> FileChange {
        if Arc::ptr_eq(version, self.requested()) {
            return FileChange::Try;
        }
        if !Arc::ptr_eq(version, &self.active) || is_watched_alike {
            return FileChange::Ignore;
        }
        if self.new_settings().is_some() && !is_down { FileChange::Defer } else { FileChange::Try }
    }

    /// Makes a version the candidate. Settings that it displaces are forgotten, unless it is only the active version
    /// with new files, or a kept one.
    pub(crate) fn propose(&mut self, version: Arc<Version>) {
        if Arc::ptr_eq(&version, &self.active) || version.kept().is_some() {
            self.reject();
        } else {
            self.rejected = None;
        }
        self.candidate = Some(version);
    }

    /// A child of the candidate serves.
    pub(crate) fn promote(&mut self) {
        match self.candidate.take() {
            Some(kept) if kept.kept().is_some() => self.keep(kept),
            Some(candidate) => {
                self.active = candidate;
                self.kept = None;
            }
            None => {}
        }
        self.note_started();
    }

    /// Puts a kept version in force. The settings that were asked for stay so, and their files stay watched.
    pub(crate) fn keep(&mut self, kept: Arc<Version>) {
        if kept.config() != self.active.config() {
            // Either the requested settings fit the kept files and come into force, or they are set aside.
            let requested = self.rejected.take().unwrap_or_else(|| self.active.clone());
            if requested.config() == kept.config() {
                self.active = requested;
            } else {
                self.active = Version::new(kept.config().clone());
                self.rejected = Some(requested);
            }
        }
        self.kept = Some(kept);
    }

    /// Gives the candidate up.
    pub(crate) fn reject(&mut self) {
        if let Some(settings) = self.new_settings() {
            self.rejected = Some(settings.clone());
        }
        self.candidate = None;
    }

    /// A child of the active version serves.
    pub(crate) fn note_started(&mut self) {
        self.active_is_failing = false;
    }

    /// A start failed while no child serves.
    pub(crate) fn note_failed_start(&mut self) {
        if self.new_settings().is_none() {
            self.active_is_failing = true;
        }
    }

    /// Whether to give a candidate that failed up for the active version. Otherwise the same start is tried again.
    pub(crate) fn can_fall_back(&self) -> bool {
        !self.active_is_failing
    }

    /// The candidate, unless it is the active version with new files, or a kept one.
    fn new_settings(&self) -> Option<&Arc<Version>> {
        self.candidate.as_ref().filter(|candidate| !Arc::ptr_eq(candidate, &self.active) && candidate.kept().is_none())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config() -> Arc<ModuleConfig> {
        ModuleConfig::for_command("shop", &["shop".to_owned()]).unwrap().into()
    }

    #[test]
    fn the_active_versions_new_files_wait_for_settings_that_are_being_tried() {
        let mut versions = Versions::new(config());
        let (old, new) = (versions.active().clone(), Version::new(config()));
        assert_eq!(versions.on_file_change(&old, true, false), FileChange::Try);
        assert_eq!(versions.on_file_change(&new, false, false), FileChange::Ignore);

        versions.propose(new.clone());
        assert_eq!(versions.on_file_change(&old, false, false), FileChange::Defer);
        assert_eq!(versions.on_file_change(&old, false, true), FileChange::Try);
        assert_eq!(versions.on_file_change(&old, true, false), FileChange::Ignore);

        versions.reject();
        assert_eq!(versions.on_file_change(&old, false, false), FileChange::Try);
        assert_eq!(versions.on_file_change(&new, true, false), FileChange::Try);
    }

    #[test]
    fn new_settings_fall_back_only_to_a_version_that_could_start() {
        for active_failed in [false, true] {
            let mut versions = Versions::new(config());
            if active_failed {
                versions.note_failed_start();
            }
            versions.propose(Version::new(config()));
            versions.note_failed_start();
            assert_eq!(versions.can_fall_back(), !active_failed);
        }
    }
}
