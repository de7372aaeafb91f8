//! The nodes that run on this machine, as commands find them in a state folder.
//!
//! Each node keeps `nodes/<name>/run.json`, in format 1. It removes the file when it is stopped, so a file that names
//! no living process says that the node has died. A node that `mcp --start` runs has its `nodes` folder, its private
//! bus and its log under `background/<file>-<hash>`.

use mesh_config::{Auth, Config, FileIdentity, Tls};
use mesh_process::Daemon;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const RECORD: &str = "run.json";
const FORMAT: u32 = 1;
/// What a node may take to stop beyond its `shutdown_timeout`.
const LAST_STEPS: Duration = Duration::from_secs(15);

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    format: u32,
    node: String,
    pid: u32,
    /// Tells its process from a later one with that pid.
    born: String,
    /// Its configuration file.
    config: Option<PathBuf>,
    /// Without credentials. Empty for a private bus.
    bus_urls: Vec<String>,
    bus_prefix: String,
    shutdown_timeout_ms: u64,
    stage: Stage,
}

/// How far a node has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It is not on its bus yet.
    Starting,
    /// It answers, though modules may still be starting.
    Serving,
    /// It takes no new calls.
    Stopping,
}

/// A node's own record.
pub(crate) struct RunRecord {
    path: PathBuf,
    record: Record,
}

impl RunRecord {
    /// `folder` is the node's, and locked.
    pub(crate) fn begin(folder: &Path, config: &Config) -> Self {
        let record = Record {
            format: FORMAT,
            node: config.node.clone(),
            pid: std::process::id(),
            born: Daemon::own_birth().unwrap_or_default(),
            config: config.files.first().cloned(),
            bus_urls: config.bus.urls_without_credentials(),
            bus_prefix: config.bus.prefix.clone(),
            shutdown_timeout_ms: config.shutdown_timeout.as_millis() as u64,
            stage: Stage::Starting,
        };
        let this = Self { path: folder.join(RECORD), record };
        this.set_stage(Stage::Starting);
        this
    }

    pub(crate) fn set_stage(&self, stage: Stage) {
        let text = serde_json::to_string(&Record { stage, ..self.record.clone() });
        let written = text.map_err(|error| error.to_string()).and_then(|text| crate::write_private(&self.path, &text));
        if let Err(error) = written {
            tracing::warn!(target: "mesh", "`stop` and `mcp --start` may not find this node: {error}");
        }
    }

    /// Says that the node was stopped, and is not to be started again at once.
    pub(crate) fn remove(self) {
        let _ = fs::remove_file(self.path);
    }
}

/// A node whose process was alive when it was found.
pub struct LocalNode {
    /// The process of `serve`.
    pub process: Daemon,
    /// Set if `mcp --start` has started it.
    pub background: Option<BackgroundFolder>,
    path: PathBuf,
    record: Record,
    /// When it reached the stage that it was found in.
    since: SystemTime,
}

impl Record {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice::<Self>(&fs::read(path).ok()?).ok().filter(|record| record.format == FORMAT)
    }
}

impl LocalNode {
    /// Every living node of a state folder.
    pub fn all(state_dir: &Path) -> Vec<Self> {
        let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let in_background = entries(state_dir.join("background")).map(|folder| Some(BackgroundFolder(folder)));

        let mut nodes = Vec::new();
        for background in [None].into_iter().chain(in_background) {
            let run_dir = background.as_ref().map_or(state_dir, BackgroundFolder::path);
            for folder in entries(run_dir.join("nodes")) {
                nodes.extend(Self::read(folder.join(RECORD), background.clone()));
            }
        }
        nodes.sort_by(|a, b| (a.file(), a.name()).cmp(&(b.file(), b.name())));
        nodes
    }

    fn read(path: PathBuf, background: Option<BackgroundFolder>) -> Option<Self> {
        let record = Record::read(&path)?;
        let process = Daemon::find(record.pid, &record.born)?;
        let since = fs::metadata(&path).and_then(|file| file.modified()).ok()?;
        Some(Self { process, background, path, record, since })
    }

    /// Its name on the bus.
    pub fn name(&self) -> &str {
        &self.record.node
    }

    /// Its configuration.
    pub fn file(&self) -> Option<&Path> {
        self.record.config.as_deref()
    }

    /// Whether this is its configuration, however the path is spelt.
    pub fn serves(&self, file: &Path) -> bool {
        self.file().is_some_and(|own| FileIdentity::of(own) == FileIdentity::of(file))
    }

    /// Whether it runs its own nats-server.
    pub fn has_private_bus(&self) -> bool {
        self.record.bus_urls.is_empty()
    }

    /// Its stage now; `None` once it has ended.
    pub fn stage(&self) -> Option<Stage> {
        let record = Record::read(&self.path).filter(|record| record.pid == self.record.pid)?;
        self.process.is_running().then_some(record.stage)
    }

    /// How long ago it reached the stage that it was found in.
    pub fn age(&self) -> Duration {
        self.since.elapsed().unwrap_or_default()
    }

    /// How long it may take to stop, with its children and its bus.
    pub fn time_to_stop(&self) -> Duration {
        Duration::from_millis(self.record.shutdown_timeout_ms) + LAST_STEPS
    }

    /// Once its process has ended: whether it was asked to.
    pub fn was_stopped(&self) -> bool {
        !self.path.exists()
    }

    /// Ends it at once. It counts as stopped, not as dead.
    pub fn kill(&self) -> io::Result<()> {
        let _ = fs::remove_file(&self.path);
        self.process.kill()
    }

    /// Makes `config` lead to this node.
    pub fn point(&self, config: &mut Config) {
        config.node.clone_from(&self.record.node);
        config.background_dir = self.background.as_ref().map(|folder| folder.path().to_owned());
        config.bus.prefix.clone_from(&self.record.bus_prefix);

        // The node may have had another environment, or an earlier file. Credentials go only to their own bus.
        if config.bus.urls_without_credentials() != self.record.bus_urls {
            if !config.bus.urls.is_empty() {
                config.bus.auth = Auth::default();
                config.bus.tls = Tls::default();
            }
            config.bus.urls.clone_from(&self.record.bus_urls);
        }
    }
}

/// The folder of the node that `mcp --start` runs for one file.
#[derive(Clone)]
pub struct BackgroundFolder(pub(crate) PathBuf);

impl BackgroundFolder {
    /// Neither the file nor the folder need exist.
    pub fn of(state_dir: &Path, file: &Path) -> Self {
        let identity = FileIdentity::of(file);
        let stem = identity.target.file_stem().unwrap_or_default().to_string_lossy();
        let name = format!("{:.40}-{}", stem.trim_start_matches('.'), Self::hash(file));
        Self(state_dir.join("background").join(name))
    }

    /// Eight hex digits that stand for a file.
    pub fn hash(file: &Path) -> String {
        let FileIdentity { folder, target } = FileIdentity::of(file);
        let paths = [folder.as_os_str().as_encoded_bytes(), target.as_os_str().as_encoded_bytes()].join(&0);
        format!("{:08x}", crc32fast::hash(&paths))
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The node's stderr.
    pub fn log_path(&self) -> PathBuf {
        self.0.join("node.log")
    }

    /// Opens that log for reading and appending.
    pub fn open_log(&self) -> io::Result<File> {
        self.open(&self.log_path())
    }

    /// Each client holds a shared lock on this empty file, and sets its time when it comes. The node takes the
    /// exclusive lock to see that it has no client, and keeps it while it stops.
    pub fn open_clients_lock(&self) -> io::Result<File> {
        self.open(&self.0.join("clients.lock"))
    }

    /// Whoever starts the node holds the lock on this empty file.
    pub fn open_start_lock(&self) -> io::Result<File> {
        self.open(&self.0.join("start.lock"))
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        let opened = created.and_then(|()| File::options().read(true).append(true).create(true).mode(0o600).open(path));
        opened.map_err(|error| io::Error::new(error.kind(), format!("cannot open {}: {error}", path.display())))
    }
}
