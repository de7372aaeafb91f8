//! Which files make up a module's version, and how a change in them shows.

use crate::Site;
use mesh_config::{ModuleConfig, Watch};
use sha2::{Digest, Sha256};
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::Read;
use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::path::{Path, PathBuf};

/// A watched folder is looked into this far and no further.
const MOST_ENTRIES: usize = 10_000;
const DEEPEST: usize = 16;

/// What shows that files have changed, without reading them.
pub(crate) type Stamp = [u8; 32];

/// Entries of a watched folder that change when a program merely runs, or that are too many to watch.
pub(crate) fn is_ignored(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || name == "__pycache__" || name == "node_modules"
}

/// Each path that exists and all that is under it, links followed, in a fixed order.
pub(crate) fn walk(paths: &[PathBuf]) -> Vec<(PathBuf, Metadata)> {
    let mut found = Vec::new();
    let mut ahead: Vec<_> = paths.iter().map(|path| (path.clone(), 0)).rev().collect();
    while let Some((path, depth)) = ahead.pop().filter(|_| found.len() < MOST_ENTRIES) {
        let Ok(metadata) = fs::metadata(&path) else { continue };
        if metadata.is_dir() && depth < DEEPEST {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let mut inside: Vec<_> =
                entries.filter(|entry| !is_ignored(&entry.file_name())).map(|entry| entry.path()).collect();
            inside.sort();
            ahead.extend(inside.into_iter().rev().map(|path| (path, depth + 1)));
        }
        found.push((path, metadata));
    }
    found
}

pub(crate) fn stamp(paths: &[PathBuf]) -> Stamp {
    let mut hash = Sha256::new();
    for (path, file) in walk(paths).iter().filter(|(_, metadata)| metadata.is_file()) {
        let facts = (file.ino(), file.size(), file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
        hash.update(format!("{path:?}{facts:?}"));
    }
    hash.finalize().into()
}

/// The files' names and contents and `context`, as one digest. Reads them whole, so it blocks.
pub(crate) fn fingerprint(paths: &[PathBuf], context: &str) -> Result<String, String> {
    let (mut hash, mut buffer) = (Sha256::new_with_prefix(context), vec![0; 64 * 1024]);
    for (path, metadata) in walk(paths).iter().filter(|(_, metadata)| metadata.is_file()) {
        let unreadable = |error| format!("cannot read {}: {error}", path.display());
        hash.update(format!("{path:?}{}", metadata.size()));
        let mut file = fs::File::open(path).map_err(unreadable)?;
        while let count @ 1.. = file.read(&mut buffer).map_err(unreadable)? {
            hash.update(&buffer[..count]);
        }
    }
    Ok(hex(&hash.finalize()))
}

fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The file that `command` names now, even if nothing is there yet.
fn program(site: &Site, config: &ModuleConfig) -> Option<PathBuf> {
    let (launch, _) = site.launch_of(config).ok()?;
    let named = Path::new(&launch.program);
    if named.is_absolute() {
        return Some(named.to_owned());
    }
    let on_path = || {
        std::env::split_paths(launch.env.get(OsStr::new("PATH"))?)
            .map(|dir| dir.join(named))
            .find(|file| file.is_file())
    };
    launch.resolve().ok().or_else(on_path)
}

/// The paths whose change is a new version.
pub(crate) fn watched(site: &Site, config: &ModuleConfig) -> Vec<PathBuf> {
    match &config.watch {
        Watch::Command => program(site, config).into_iter().collect(),
        Watch::Paths(paths) => paths.clone(),
        Watch::Off => Vec::new(),
    }
}

/// The program, its script and the watched paths, whether or not the first two are watched.
pub(crate) fn of_version(site: &Site, config: &ModuleConfig) -> Vec<PathBuf> {
    let script = config.invocation(&site.node).ok().and_then(|invocation| invocation.script());
    let mut paths: Vec<_> = program(site, config).into_iter().chain(watched(site, config)).chain(script).collect();
    paths.dedup();
    paths
}

/// Changes whenever the module could list other tools: with its files, a script that it names, or its settings.
pub(crate) fn listing_key(site: &Site, config: &ModuleConfig) -> String {
    let mut paths = of_version(site, config);
    let mut hash = Sha256::new_with_prefix(format!("{config:?}"));
    if let Ok((launch, _)) = site.launch_of(config) {
        hash.update(format!("{:?}", launch.args));
        let script = launch.cwd.zip(launch.args.first()).map(|(cwd, first)| cwd.join(first));
        paths.extend(script.filter(|script| script.is_file()));
    }
    hash.update(stamp(&paths));
    hex(&hash.finalize())
}
