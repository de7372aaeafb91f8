//! The test root: which folders may be one, its lock, and whether it is clean.

use crate::ledger::{self, OWN};
use mesh_process::{Ledger, Lock, LockError};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MARK: &str = "mesh-verify-root 1\n";
const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

/// A root that this process holds.
pub(crate) struct Root {
    /// Without links.
    pub(crate) path: PathBuf,
    pub(crate) launches: Ledger,
    _lock: Lock,
    /// A fresh root goes with the run.
    temporary: Option<tempfile::TempDir>,
}

/// Marks a folder as one that runs may work in, creating it if it is missing.
pub fn init_root(folder: &Path) -> Result<(), String> {
    let unusable = |error| format!("{} cannot be made a test root: {error}", folder.display());
    fs::create_dir_all(folder).map_err(unusable)?;
    let own = permitted(folder, std::env::home_dir())?.join(OWN);
    fs::create_dir_all(&own).and_then(|()| fs::write(own.join("root"), MARK)).map_err(unusable)
}

/// Ends and removes what an unfinished run left, so that the root can be used again.
pub async fn reset_root(folder: &Path) -> Result<(), String> {
    let root = Root::lock(folder)?;
    root.sweep().await?;
    ledger::end(&root.path)
}

/// The folder without links, unless a mistake there could cost somebody their files.
fn permitted(folder: &Path, home: Option<PathBuf>) -> Result<PathBuf, String> {
    let path =
        folder.canonicalize().map_err(|error| format!("the root {} cannot be used: {error}", folder.display()))?;
    let home = home.map(|home| home.canonicalize().unwrap_or(home));
    if path.parent().is_none() || home.is_some_and(|home| home.starts_with(&path)) {
        return Err(format!(
            "{} is refused as a root: it is /, the home folder, or above the home folder",
            path.display()
        ));
    }
    if path.join(OWN).is_symlink() {
        return Err(format!("{} is refused as a root: its {OWN} is a link", path.display()));
    }
    Ok(path)
}

impl Root {
    /// A clean root: `folder`, or else a fresh one.
    pub(crate) fn open(folder: Option<&Path>) -> Result<Self, String> {
        let Some(folder) = folder else {
            let fresh = tempfile::Builder::new().prefix("mesh-verify-").tempdir();
            let fresh = fresh.map_err(|error| format!("no temporary root can be made: {error}"))?;
            init_root(fresh.path())?;
            let root = Self::lock(fresh.path())?;
            return Ok(Self { temporary: Some(fresh), ..root });
        };
        let root = Self::lock(folder)?;
        let launches_left =
            !root.launches.is_empty().map_err(|error| format!("the root's ledger cannot be read: {error}"))?;
        if ledger::read(&root.path)?.is_some() || launches_left {
            let shown = root.path.display();
            return Err(format!(
                "the root {shown} is dirty from an unfinished run; run `mesh-tools verify --reset {shown}`"
            ));
        }
        Ok(root)
    }

    fn lock(folder: &Path) -> Result<Self, String> {
        let path = permitted(folder, std::env::home_dir())?;
        let (own, shown) = (path.join(OWN), path.display());
        if !fs::read_to_string(own.join("root")).is_ok_and(|mark| mark == MARK) {
            return Err(format!("{shown} is not marked as a test root; run `mesh-tools verify --init-root {shown}`"));
        }
        let lock = Lock::take(own.join("lock")).map_err(|error| match error {
            LockError::Held { pid } => format!("the root {shown} is locked by another run (pid {pid})"),
            other => other.to_string(),
        })?;
        let launches = Ledger::open(own.join("launches"))
            .map_err(|error| format!("the root's ledger cannot be opened: {error}"))?;
        Ok(Self { path, launches, _lock: lock, temporary: None })
    }

    pub(crate) fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    /// Ends the listed processes, and then removes the listed paths, which nothing can be changing any more.
    pub(crate) async fn sweep(&self) -> Result<(), String> {
        self.launches.sweep(SWEEP_TIMEOUT).await.map_err(|error| error.to_string())?;
        let path = self.path.clone();
        tokio::task::spawn_blocking(move || ledger::remove_listed(&path)).await.map_err(|error| error.to_string())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(folder: &Path) -> String {
        Root::open(Some(folder)).err().unwrap()
    }

    #[test]
    fn the_home_folder_and_all_above_it_are_refused_by_any_name() {
        let place = tempfile::tempdir().unwrap();
        let at = |name: &str| place.path().join(name);
        fs::create_dir_all(at("users/ann/roots")).and_then(|()| fs::create_dir(at("users/an"))).unwrap();
        std::os::unix::fs::symlink(at("users/ann"), at("link")).unwrap();
        for home in ["users/ann", "link"] {
            let allowed = ["users/ann", "users", "link", "users/ann/roots/..", "users/ann/roots", "users/an"];
            let allowed = allowed.map(|name| permitted(&at(name), Some(at(home))).is_ok());
            assert_eq!(allowed, [false, false, false, false, true, true]);
        }
        assert!(permitted(Path::new("/"), None).is_err());
        std::os::unix::fs::symlink(at("users"), at("users/an").join(OWN)).unwrap();
        assert!(permitted(&at("users/an"), None).unwrap_err().contains("is a link"));
    }

    #[tokio::test]
    async fn a_root_must_be_marked_free_and_clean() {
        let place = tempfile::tempdir().unwrap();
        let folder = place.path();
        assert!(refusal(folder).contains("--init-root") && reset_root(folder).await.is_err());
        init_root(folder).unwrap();
        let held = Root::open(Some(folder)).unwrap();
        assert!(!held.is_temporary() && refusal(folder).contains("locked") && reset_root(folder).await.is_err());
        ledger::begin(&held.path, &["made".into()]).and_then(|()| fs::write(folder.join("made"), "")).unwrap();
        drop(held);
        assert!(refusal(folder).contains("--reset"));
        reset_root(folder).await.unwrap();
        assert!(Root::open(Some(folder)).is_ok() && !folder.join("made").exists());

        fs::write(folder.join(OWN).join("launches/x.launch"), "garbled").unwrap();
        assert!(refusal(folder).contains("dirty") && reset_root(folder).await.unwrap_err().contains("x.launch"));
        fs::write(folder.join(OWN).join("root"), "mesh-verify-root 2\n").unwrap();
        assert!(refusal(folder).contains("not marked"));
    }

    #[test]
    fn a_fresh_root_goes_with_its_run() {
        let root = Root::open(None).unwrap();
        let path = root.path.clone();
        assert!(root.is_temporary() && path.is_dir());
        drop(root);
        assert!(!path.exists());
    }
}
