//! A version as it was found on disk: all that is needed to tell whether it is still there, and to run it again.
//!
//! These types are stored, in format 1 of a module's history.

use super::files;
use super::id::{Digest, VersionId};
use crate::shortage::if_readable;
use mesh_config::{Definition, ModuleConfig, is_named_like_code};
use mesh_process::{FileAccess, FileError};
use serde::{Deserialize, Serialize};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A larger program or script is not copied. Past this many bytes of one part, a file is known by its size and time.
pub(super) const LARGEST_READ: u64 = 256 << 20;
/// The same for code that a script only seems to load.
const LARGEST_IMPORT: u64 = 64 << 20;
/// A folder that a script only seems to load is looked into no further.
pub(super) const MOST_IMPORTED_ENTRIES: usize = 2000;

#[derive(Serialize, Deserialize)]
pub(crate) struct Release {
    /// Made of `settings`, `parts` and `links`.
    pub(crate) id: VersionId,
    /// A digest of the settings that say how it is started.
    pub(super) settings: String,
    pub(super) definition: Definition,
    pub(super) parts: Vec<Part>,
    /// Outermost first.
    pub(super) links: Vec<Link>,
}

/// A file or a folder that belongs to a release.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Part {
    pub(super) role: Role,
    /// As the settings name it.
    pub(super) path: PathBuf,
    /// In a folder, the program and the script, which are parts of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) except: Vec<PathBuf>,
    /// A digest of its metadata. While that stays the same, it need not be read again.
    pub(super) stamp: String,
    /// Of its contents. A copy has this as its name.
    pub(super) digest: String,
    /// For the program and the script, if they exist.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) original: Option<Original>,
}

impl Part {
    /// Whether its copy failed when it was found.
    pub(super) fn lacks_copy(&self) -> bool {
        self.original.as_ref().is_some_and(|original| original.not_copied.is_some())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    Program,
    Script,
    Watched,
    /// Code that the program or the script names.
    Imported,
}

/// Where a copy is to seem to be, and whose.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Original {
    /// With every link resolved.
    pub(super) path: PathBuf,
    pub(super) mode: u32,
    pub(super) user: u32,
    pub(super) group: u32,
    /// Why no copy was made when it was found, if so.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) not_copied: Option<String>,
}

/// A symbolic link on the way to a release's files.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Link {
    pub(super) path: PathBuf,
    /// With every link resolved.
    pub(super) target: PathBuf,
    /// Whether a launch names a path through it, and so can be pointed at the target instead.
    pub(super) is_named: bool,
    /// Whether the release's script names a path through it, and so follows it wherever it leads.
    pub(super) is_in_script: bool,
}

fn settings_digest(definition: &Definition) -> String {
    let mut digest = Digest::default();
    digest.raw(definition.identity());
    digest.finish()
}

impl Release {
    pub(super) fn new(config: &ModuleConfig, parts: Vec<Part>, links: Vec<Link>) -> Self {
        let definition = config.definition();
        let settings = settings_digest(&definition);
        let mut id = Digest::default();
        id.field("settings", &settings);
        for part in &parts {
            id.field(&part.path.to_string_lossy(), &part.digest);
        }
        for link in &links {
            id.field(&link.path.to_string_lossy(), link.target.as_os_str().as_encoded_bytes());
        }

        let id = VersionId(id.finish());
        Self { id, settings, definition, parts, links }
    }

    pub(crate) fn lacks_copies(&self) -> bool {
        self.parts.iter().any(Part::lacks_copy)
    }

    /// Whether these settings start the same code, if given the same files.
    pub(crate) fn fits(&self, config: &ModuleConfig) -> bool {
        self.settings == settings_digest(&config.definition())
    }

    /// The `current` settings, with the release's own way to be started.
    pub(crate) fn config_under(&self, current: &Arc<ModuleConfig>) -> Result<Arc<ModuleConfig>, String> {
        if self.fits(current) {
            return Ok(current.clone());
        }

        let config = current.earlier(&self.definition).map_err(|error| error.to_string())?;
        if !self.fits(&config) {
            return Err("its url was not kept, since it may hold a secret".to_owned());
        }
        Ok(config.into())
    }

    /// Whether it has other contents than `earlier` had under the same name.
    pub(crate) fn overwrites(&self, earlier: &Self) -> bool {
        let is_changed =
            |part: &Part| earlier.parts.iter().any(|old| old.path == part.path && old.digest != part.digest);
        let is_flipped =
            |link: &Link| earlier.links.iter().any(|old| old.path == link.path && old.target != link.target);
        self.parts.iter().any(is_changed) || self.links.iter().any(is_flipped)
    }

    /// One of its paths that has been touched. Imports do not count: some are generated at each start, and one that
    /// differs only keeps the release from being run again.
    pub(crate) fn find_touched(&self, files: &FileAccess) -> Result<Option<PathBuf>, FileError> {
        for part in self.parts.iter().filter(|part| part.role != Role::Imported) {
            if Contents::list(part.role, &part.path, &part.except, files)?.stamp() != part.stamp {
                return Ok(Some(part.path.clone()));
            }
        }
        Ok(None)
    }
}

/// The files of one part, as they are now.
pub(super) struct Contents {
    role: Role,
    root: PathBuf,
    pub(super) files: Vec<(PathBuf, Metadata)>,
}

impl Contents {
    /// `except` are paths within `root`.
    pub(super) fn list(role: Role, root: &Path, except: &[PathBuf], files: &FileAccess) -> Result<Self, FileError> {
        let paths = [root.to_owned()];
        let mut found = match role {
            Role::Imported => files::walk_up_to(MOST_IMPORTED_ENTRIES, &paths, files)?,
            Role::Program | Role::Script | Role::Watched => files::walk(&paths, files)?,
        };

        found.retain(|(path, file)| file.is_file() && (role != Role::Imported || is_code(path, file)));
        found.retain(|(path, _)| !except.iter().any(|name| root.join(name) == *path));
        Ok(Self { role, root: root.to_owned(), files: found })
    }

    /// A file's name within the part, which is empty if the part is that file.
    pub(super) fn name_of<'a>(&self, file: &'a Path) -> &'a Path {
        file.strip_prefix(&self.root).unwrap_or(file)
    }

    pub(super) fn stamp(&self) -> String {
        let mut digest = Digest::default();
        for (path, file) in &self.files {
            digest.field(&self.name_of(path).to_string_lossy(), files::facts(file));
        }
        digest.finish()
    }

    /// The same wherever the part is. A file that cannot be read is known by its size and time.
    pub(super) fn digest(&self, files: &FileAccess) -> Result<String, FileError> {
        let mut allowance = if self.role == Role::Imported { LARGEST_IMPORT } else { LARGEST_READ };
        let mut digest = Digest::default();

        for (path, file) in &self.files {
            digest.field(&self.name_of(path).to_string_lossy(), file.size().to_le_bytes());
            files.stat(path)?;

            if file.size() <= allowance && if_readable(path, files::add_contents(&mut digest, path, files))?.is_some() {
                allowance -= file.size();
            } else {
                digest.field("time", format!("{}.{}", file.mtime(), file.mtime_nsec()));
            }
        }
        Ok(digest.finish())
    }
}

/// Scripts, libraries and programs, as against a bundle's data.
pub(super) fn is_code(path: &Path, file: &Metadata) -> bool {
    match path.extension() {
        Some(extension) => is_named_like_code(path) || extension == "so" || extension == "node",
        None => file.mode() & 0o111 != 0,
    }
}
