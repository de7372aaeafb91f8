//! What a module keeps in the state folder: one small JSON file for its tools, and one for the gate's verdicts.
//!
//! Format 2 is written. Format 1 differs in how a version is identified, and is still read.

use super::id::VersionId;
use super::resolved::{Inputs, Resolved};
use crate::context::NodeContext;
use mesh_mcp::Listing;
use mesh_process::{FileAccess, FileError, with_files};
use serde::{Deserialize, Serialize};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

const FORMAT: u32 = 2;
/// How many accepted versions are remembered.
const MOST_ACCEPTED: usize = 16;

#[derive(Serialize, Deserialize)]
struct Tools {
    format: u32,
    key: String,
    listing: Arc<Listing>,
}

/// What the gate has decided about a module's versions.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Verdicts {
    format: u32,
    /// The one that was admitted last comes first.
    pub(super) accepted: Vec<Accepted>,
    pub(super) rejected: Option<Rejected>,
    /// The inputs of a version that has served without `verify` since one was last admitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) untested: Option<Inputs>,
    /// The verdicts of format 1. Their ids can only be compared with the version on disk, not converted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) format_1: Option<Format1Verdicts>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Accepted {
    pub(super) id: VersionId,
    pub(super) inputs: Inputs,
    pub(super) input_files: Inputs,
    /// See [`Pass::substitution`](crate::Pass::substitution).
    pub(super) substitution: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rejected {
    /// A digest of the version together with the scenario that it failed.
    pub(super) trial: String,
    pub(super) message: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Format1Verdicts {
    pub(super) accepted: Option<VersionId>,
    /// The trial and the message.
    pub(super) rejected: Option<(String, String)>,
}

impl Default for Verdicts {
    fn default() -> Self {
        Self { format: FORMAT, accepted: Vec::new(), rejected: None, untested: None, format_1: None }
    }
}

impl Verdicts {
    pub(super) fn accept(&mut self, accepted: Accepted) {
        self.untested = None;
        self.accepted.retain(|other| other.id != accepted.id);
        self.accepted.insert(0, accepted);
        self.accepted.truncate(MOST_ACCEPTED);
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }

        match serde_json::from_slice::<Header>(bytes).ok()?.format {
            1 => Some(Self { format_1: serde_json::from_slice(bytes).ok(), ..Self::default() }),
            FORMAT => serde_json::from_slice(bytes).ok(),
            _ => None,
        }
    }
}

/// The stored tools, if they are those of this very version.
pub(crate) fn load_tools(node: &NodeContext, version: &Resolved, files: &FileAccess) -> Option<Listing> {
    let bytes = read(&path(node, "tools", &version.config().name)?, files).ok()??;
    let stored: Tools = serde_json::from_slice(&bytes).ok()?;

    let key = match stored.format {
        1 => version.format_1_tools_key(files).ok()?,
        FORMAT => version.tools_key(files).ok()?,
        _ => return None,
    };
    (stored.key == key).then(|| Arc::unwrap_or_clone(stored.listing))
}

pub(crate) async fn save_tools(
    node: &NodeContext,
    module: &str,
    key: &str,
    listing: &Arc<Listing>,
) -> Result<(), FileError> {
    save(path(node, "tools", module), Tools { format: FORMAT, key: key.to_owned(), listing: listing.clone() }).await
}

/// A file that is missing or cannot be understood has accepted nothing, so its module is examined again.
pub(super) async fn load_verdicts(node: &NodeContext, module: &str) -> Result<Verdicts, FileError> {
    let Some(path) = path(node, "verdicts", module) else { return Ok(Verdicts::default()) };
    let bytes = with_files(move |files| read(&path, files)).await??;
    Ok(bytes.and_then(|bytes| Verdicts::parse(&bytes)).unwrap_or_default())
}

pub(super) async fn save_verdicts(node: &NodeContext, module: &str, verdicts: &Verdicts) -> Result<(), FileError> {
    save(path(node, "verdicts", module), verdicts.clone()).await
}

fn path(node: &NodeContext, folder: &str, module: &str) -> Option<PathBuf> {
    Some(node.state_dir.as_ref()?.join(folder).join(format!("{module}.json")))
}

fn read(path: &Path, files: &FileAccess) -> Result<Option<Vec<u8>>, FileError> {
    files.stat(path)?;
    Ok(fs::read(path).ok())
}

async fn save(path: Option<PathBuf>, value: impl Serialize + Send + 'static) -> Result<(), FileError> {
    let Some(path) = path else { return Ok(()) };
    with_files(move |files| {
        files.stat(&path)?;
        replace_file(&path, &value).map_err(|cause| FileError::Unwritable { path, cause })
    })
    .await?
}

/// Puts the file in place whole. Replicas may do so at the same time, so each has a draft of its own.
pub(super) fn replace_file(path: &Path, value: &impl Serialize) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let draft = path.with_extension(format!("new{}", DRAFTS.fetch_add(1, Relaxed)));

    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let bytes = serde_json::to_vec(value)?;
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft);
    let written = file.and_then(|mut file| file.write_all(&bytes)).and_then(|()| fs::rename(&draft, path));
    if written.is_err() {
        let _ = fs::remove_file(&draft);
    }
    written
}
