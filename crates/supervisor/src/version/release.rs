//! A version as it was found on disk: all that is needed to tell whether it is still there, and to run it again.
//!
//! These types are stored, in format 1 of a module's history.

use super::files;
use super::id::{Digest, VersionId};
use mesh_config::{Definition, ModuleConfig, is_named_like_code};
use mesh_process::{FileAccess, FileError};
use serde::{Deserialize, Serialize};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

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
    /// A digest of the settings that decide what runs.
    pub(super) settings: String,
    pub(super) definition: Definition,
    pub(super) parts: Vec<Part>,
    /// Outermost first.
    pub(super) links: Vec<Link>,
    /// What `definition` comes to, or why it cannot be read again.
    #[serde(skip)]
    pub(super) config: OnceLock<Result<Arc<ModuleConfig>, String>>,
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
    /// Why there is no copy, if so.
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
}

pub(super) fn settings_digest(config: &ModuleConfig) -> String {
    let mut digest = Digest::default();
    for (name, value) in config.stored_identity() {
        digest.field(name, value);
    }
    digest.finish()
}

impl Release {
    pub(super) fn new(config: &Arc<ModuleConfig>, parts: Vec<Part>, links: Vec<Link>) -> Self {
        let settings = settings_digest(config);
        let mut id = Digest::default();
        id.field("settings", &settings);
        for part in &parts {
            id.field(&part.path.to_string_lossy(), &part.digest);
        }
        for link in &links {
            id.field(&link.path.to_string_lossy(), link.target.as_os_str().as_encoded_bytes());
        }

        let id = VersionId(id.finish());
        Self { id, settings, definition: config.definition(), parts, links, config: Ok(config.clone()).into() }
    }

    /// The settings that it ran with.
    pub(crate) fn config(&self) -> Result<Arc<ModuleConfig>, String> {
        self.config.get().cloned().unwrap_or_else(|| Err("its settings have not been read".to_owned()))
    }

    /// The same, with the secrets of the `current` settings if those still have them.
    pub(crate) fn config_with_secrets_of(&self, current: &ModuleConfig) -> Option<Arc<ModuleConfig>> {
        let renewed = Some(&self.definition).filter(|definition| definition.lacks_secrets());
        renewed.and_then(|definition| current.earlier(definition).ok()).map(Arc::new).or_else(|| self.config().ok())
    }

    /// Whether these settings run the same code, if given the same files.
    pub(crate) fn fits(&self, config: &ModuleConfig) -> bool {
        self.settings == settings_digest(config)
    }

    /// Whether it has other contents than `earlier` had under the same name.
    pub(crate) fn overwrites(&self, earlier: &Self) -> bool {
        let is_changed =
            |part: &Part| earlier.parts.iter().any(|old| old.path == part.path && old.digest != part.digest);
        let is_flipped =
            |link: &Link| earlier.links.iter().any(|old| old.path == link.path && old.target != link.target);
        self.parts.iter().any(is_changed) || self.links.iter().any(is_flipped)
    }

    /// Whether none of its files has been touched.
    pub(crate) fn is_untouched(&self, files: &FileAccess) -> Result<bool, FileError> {
        for part in &self.parts {
            if Contents::list(part.role, &part.path, &part.except, files)?.stamp() != part.stamp {
                return Ok(false);
            }
        }
        Ok(true)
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
            let facts = (file.ino(), file.size(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
            digest.field(&self.name_of(path).to_string_lossy(), format!("{facts:?}"));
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

            if file.size() <= allowance && files::add_contents(&mut digest, path, files).is_ok() {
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
