//! Runs a [`Release`] that is no longer the one on disk, or says why that cannot be done faithfully.
//!
//! A link that has been flipped is passed by, for its old target. A program or a script that has been replaced runs
//! from its copy. Every other file must still be as it was, since nothing tells by which path a bundle finds it.

use super::files::Snapshot;
use super::mirror::{Copy, Mirror};
use super::release::{Contents, Link, Part, Release, Role};
use super::resolved::Resolved;
use super::{LaunchError, copies, paths};
use crate::shortage::Shortage;
use mesh_process::FileAccess;
use std::path::{Path, PathBuf};

/// What a child of an earlier release must hold.
pub(crate) struct Restored {
    /// The files that are run where they are. The child can be trusted only if they are still so once it has started.
    pub(crate) in_place: Snapshot,
    pub(crate) mirror: Option<Mirror>,
}

/// Where each part of a release is to be had.
pub(super) struct Plan<'a> {
    flipped: Vec<&'a Link>,
    in_place: Vec<(&'a Part, PathBuf)>,
    copied: Vec<(&'a Part, Copy<'a>)>,
}

impl<'a> Plan<'a> {
    /// `folder` has the module's copies.
    pub(super) fn make(release: &'a Release, folder: &Path, files: &FileAccess) -> Result<Self, LaunchError> {
        let mut plan = Self { flipped: Vec::new(), in_place: Vec::new(), copied: Vec::new() };
        for link in &release.links {
            files.stat(&link.path)?;
            if link.path.canonicalize().ok().as_ref() == Some(&link.target) {
                continue;
            }
            if link.is_in_script {
                let link = link.path.display();
                let why =
                    format!("its script names {link}, which leads elsewhere now (use paths relative to the script)");
                return Err(LaunchError::NotKept(why));
            }
            if link.is_named {
                plan.flipped.push(link);
            }
        }

        for part in &release.parts {
            // A script finds these by itself, and cannot be pointed elsewhere.
            let moved = if part.role == Role::Imported { None } else { plan.before_flip(&part.path) };
            let place = moved.unwrap_or_else(|| part.path.clone());

            let contents = Contents::list(part.role, &place, &part.except, files)?;
            if contents.stamp() == part.stamp || contents.digest(files)? == part.digest {
                plan.in_place.push((part, place));
            } else {
                plan.copied.push((part, copy_of(part, &place, folder, files)?));
            }
        }
        Ok(plan)
    }

    /// Where a path led, if it goes through a link that has been flipped since.
    fn before_flip(&self, path: &Path) -> Option<PathBuf> {
        self.flipped.iter().find_map(|link| paths::moved(path, &link.path, &link.target))
    }

    /// Points a launch at the release's files.
    pub(super) fn apply(
        self,
        resolved: &mut Resolved,
        folder: &Path,
        files: &FileAccess,
    ) -> Result<Restored, LaunchError> {
        let config = resolved.config().clone();
        let mut mirror = None;
        if !self.copied.is_empty() {
            let copies: Vec<_> = self.copied.iter().map(|(_, copy)| copy).collect();
            let is_confined = config.sandbox.is_some() || config.user.is_some();
            mirror = Some(Mirror::build(&copies, folder, is_confined, files).map_err(|error| {
                let message = format!("its copy cannot be set up: {error}");
                if error.is_shortage() { LaunchError::Shortage(message) } else { LaunchError::NotKept(message) }
            })?);
        }

        let mut places: Vec<_> = self.in_place.iter().map(|(part, place)| (*part, place.clone())).collect();
        if let Some(mirror) = &mirror {
            places.extend(self.copied.iter().map(|(part, copy)| (*part, mirror.path_of(&copy.original.path))));
        }

        let place_of = |role| places.iter().find(|(part, _)| part.role == role);
        let script = place_of(Role::Script).filter(|(part, place)| part.path != *place);
        let moved_script = |path: &Path| script.filter(|(part, _)| part.path == path).map(|(_, place)| place.clone());
        let program = place_of(Role::Program).map(|(_, place)| place.as_path());

        resolved.redirect(program, &mut |path| moved_script(path).or_else(|| self.before_flip(path)));
        if let Some(mirror) = &mirror {
            resolved.let_read(mirror.root());
        }

        let run_in_place = self.in_place.into_iter().filter(|(part, _)| part.role != Role::Imported);
        let in_place = Snapshot::take(run_in_place.map(|(_, place)| place).collect(), files)?;
        Ok(Restored { in_place, mirror })
    }
}

/// For a part that is no longer at its `place`.
fn copy_of<'a>(part: &'a Part, place: &Path, folder: &Path, files: &FileAccess) -> Result<Copy<'a>, LaunchError> {
    let change = format!("{} {}", place.display(), if place.exists() { "has changed" } else { "is gone" });
    let Some(original) = &part.original else {
        let what = if part.role == Role::Imported { "which it may load" } else { "which it watches" };
        let advice = if place == part.path { " (give each version a folder, and flip a link)" } else { "" };
        return Err(LaunchError::NotKept(format!(
            "{change}, {what}, and only a program and its script are kept{advice}"
        )));
    };

    // A copy that failed at first may have been made since.
    let path = folder.join(&part.digest);
    if copies::digest_of(&path, files)? != part.digest {
        let missing = format!("its copy {} is missing or damaged", path.display());
        return Err(LaunchError::NotKept(format!(
            "{change}, and {}",
            original.not_copied.as_ref().unwrap_or(&missing)
        )));
    }
    Ok(Copy { path, original })
}
