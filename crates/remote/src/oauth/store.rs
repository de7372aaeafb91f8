//! A module's login in the state folder: one JSON file that only its owner can read. Its format is 1.

use super::client::Client;
use super::token::Issued;
use mesh_process::with_files;
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FORMAT: u32 = 1;
/// Longer than the request for a token that another process may be making.
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StoredLogin {
    format: u32,
    pub(super) client: Client,
    /// Those that were asked for.
    pub(super) scopes: Vec<String>,
    pub(super) issued: Issued,
}

impl StoredLogin {
    pub(super) fn new(client: Client, scopes: Vec<String>, issued: Issued) -> Self {
        Self { format: FORMAT, client, scopes, issued }
    }

    /// The error quotes nothing, since the file holds tokens.
    fn parse(bytes: &[u8]) -> io::Result<Self> {
        let damaged = |_| io::Error::other("it is damaged");
        let document: serde_json::Value = serde_json::from_slice(bytes).map_err(damaged)?;
        if document["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err(io::Error::other("a later release of mesh-tools has written it"));
        }
        serde_json::from_value(document).map_err(damaged)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct LoginFile {
    state_dir: PathBuf,
    path: PathBuf,
}

impl LoginFile {
    pub fn new(state_dir: &Path, module: &str) -> Self {
        Self { state_dir: state_dir.to_owned(), path: state_dir.join("logins").join(format!("{module}.json")) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) async fn load(&self) -> Result<Option<StoredLogin>, String> {
        self.with("read", |file| match fs::read(&file.path) {
            Ok(bytes) => StoredLogin::parse(&bytes).map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        })
        .await
    }

    /// Puts the file in place whole, and on the disk: the refresh token that it replaces may be spent. Hold the lock.
    pub(super) async fn save(&self, login: StoredLogin) -> Result<(), String> {
        self.with("write", move |file| {
            let draft = file.path.with_extension("new");
            let _ = fs::remove_file(&draft);

            let mut out = file.create(&draft)?;
            out.write_all(&serde_json::to_vec_pretty(&login)?)?;
            out.sync_all()?;
            fs::rename(&draft, &file.path)
        })
        .await
    }

    /// Says whether there was a login.
    pub async fn remove(&self) -> Result<bool, String> {
        let _lock = self.lock().await?;
        self.with("remove", |file| match fs::remove_file(&file.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        })
        .await
    }

    /// Held until it is dropped. Two nodes with one state folder must not both spend a refresh token.
    pub(super) async fn lock(&self) -> Result<File, String> {
        let open = |file: &Self| {
            let path = file.path.with_extension("lock");
            match file.create(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => OpenOptions::new().write(true).open(&path),
                created => created,
            }
        };
        let (lock, began) = (self.with("lock", open).await?, Instant::now());

        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) if began.elapsed() < LOCK_TIMEOUT => tokio::time::sleep(LOCK_POLL).await,
                Err(error) => return Err(format!("cannot lock {}: {error}", self.path.display())),
            }
        }
    }

    /// Makes a new file. What root makes belongs to the state folder's owner, whose node must be able to use it.
    fn create(&self, path: &Path) -> io::Result<File> {
        let folder = self.state_dir.join("logins");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;

        if rustix::process::geteuid().is_root() {
            let owner = fs::metadata(&self.state_dir)?;
            std::os::unix::fs::lchown(&folder, Some(owner.uid()), Some(owner.gid()))?;
            std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
        }
        Ok(file)
    }

    async fn with<T: Send + 'static>(
        &self,
        verb: &'static str,
        job: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let file = self.clone();
        let done = with_files(move |files| {
            files.before_read(&file.path)?;
            job(&file).map_err(|error| format!("cannot {verb} {}: {error}", file.path.display()))
        });
        done.await.map_err(|error| error.to_string())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{"format": 1, "scopes": ["read"],
        "client": {"issuer": "https://id.example.com", "token_endpoint": "https://id.example.com/token",
            "resource": "https://example.com/mcp", "id": "c", "is_dynamic": true, "secret": "s", "secret_in": "header"},
        "issued": {"access_token": "a", "refresh_token": "r", "issued_at": 1798500000000, "expires_in": 3600}}"#;

    #[test]
    fn format_1_is_read_and_written_whole() {
        let login = StoredLogin::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(serde_json::to_value(login).unwrap(), serde_json::from_str::<serde_json::Value>(FORMAT_1).unwrap());
    }

    #[test]
    fn a_later_format_is_told_from_a_damaged_file() {
        let error = |text: &str| StoredLogin::parse(text.as_bytes()).err().unwrap().to_string();
        assert!(error(r#"{"format": 2}"#).contains("later release"));
        assert_eq!(error(&FORMAT_1[..200]), "it is damaged");
    }
}
