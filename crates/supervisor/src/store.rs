//! What a module keeps in the state folder: one small JSON file per kind, each with a format version.

use crate::Site;
use mesh_mcp::Listing;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{fs, io, path::PathBuf};

const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Tools<L> {
    format: u32,
    key: String,
    listing: L,
}

/// What the gate has decided about a module's versions, by their fingerprints.
#[derive(Serialize, Deserialize, Default)]
pub(crate) struct Verdicts {
    format: u32,
    pub(crate) accepted: Option<String>,
    /// The version together with the scenario that it failed, and how it failed.
    pub(crate) rejected: Option<(String, String)>,
}

pub(crate) fn load_tools(site: &Site, module: &str, key: &str) -> Option<Listing> {
    let kept: Tools<Listing> = load(site, "tools", module)?;
    (kept.format == FORMAT && kept.key == key).then_some(kept.listing)
}

pub(crate) fn save_tools(site: &Site, module: &str, key: &str, listing: &Listing) -> io::Result<()> {
    save(site, "tools", module, &Tools { format: FORMAT, key: key.to_owned(), listing })
}

/// A file that cannot be read has accepted nothing, so its module is examined again.
pub(crate) fn load_verdicts(site: &Site, module: &str) -> Verdicts {
    let kept = load::<Verdicts>(site, "verdicts", module).filter(|kept| kept.format == FORMAT);
    kept.unwrap_or(Verdicts { format: FORMAT, ..Verdicts::default() })
}

pub(crate) fn save_verdicts(site: &Site, module: &str, verdicts: &Verdicts) -> io::Result<()> {
    save(site, "verdicts", module, verdicts)
}

fn path(site: &Site, kind: &str, module: &str) -> Option<PathBuf> {
    Some(site.state_dir.as_ref()?.join(kind).join(format!("{module}.json")))
}

fn load<T: DeserializeOwned>(site: &Site, kind: &str, module: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(path(site, kind, module)?).ok()?).ok()
}

fn save(site: &Site, kind: &str, module: &str, value: &impl Serialize) -> io::Result<()> {
    let Some(path) = path(site, kind, module) else { return Ok(()) };
    let draft = path.with_extension("new");
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&draft, serde_json::to_vec(value)?)?;
    fs::rename(draft, path)
}
