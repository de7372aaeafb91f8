//! The node that `mcp --start` shares between all clients of one file.
//!
//! A gateway looks for that node in the state folder. If there is none, it runs the hidden command `start-node`, which
//! launches `serve` and exits once that answers. So the node is no child of the gateway, nor of its editor.

mod nesting;
pub(crate) mod starter;

use crate::loaded::Loaded;
use crate::mesh::Settings;
use crate::usage;
use futures_util::future::BoxFuture;
use mesh_config::{Config, Source};
use mesh_gateway::{NodeProcess, NodeStarter};
use mesh_runtime::{BackgroundFolder, LocalNode, Stage};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

/// Finds or starts the node of one file.
#[derive(Clone)]
struct Launcher {
    source: Source,
    file: PathBuf,
    stop_after: Duration,
    /// Noted early: after an upgrade, Linux names the running program as a deleted file.
    program: PathBuf,
}

/// A gateway's hold on that node.
pub(crate) struct SharedNode {
    launcher: Launcher,
    /// What leads to the node that was found last.
    config: Mutex<Config>,
    /// Locked for as long as the gateway counts as a client.
    _clients_lock: Option<File>,
}

struct Run(LocalNode);

impl Launcher {
    fn new(settings: &Settings, stop_after: Duration) -> anyhow::Result<Self> {
        let source = settings.source();
        let file = source.file.as_ref().ok_or_else(|| usage("--start needs --config FILE"))?;
        Ok(Self { file: std::path::absolute(file)?, source, stop_after, program: std::env::current_exe()? })
    }

    /// The node that serves the file. It may be one that `serve` runs in a terminal.
    fn find(&self, config: &Config) -> Option<LocalNode> {
        LocalNode::all(&config.state_dir).into_iter().find(|node| node.serves(&self.file))
    }

    /// This program, with the arguments that both `start-node` and `serve` take.
    fn command(&self, name: &str, state_dir: &Path) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(name).arg("--config").arg(&self.file).arg("--state-dir").arg(state_dir);
        command.arg("--stop-after").arg(humantime::format_duration(self.stop_after).to_string());
        if let Some(url) = &self.source.bus_url {
            // Not as an argument, since it may hold a password.
            command.env("MESH_TOOLS_BUS__URL", url);
        }
        command.stdin(Stdio::null());
        command
    }

    /// Blocks until the node answers. The configuration that it returns leads to that node.
    fn find_or_start(&self) -> anyhow::Result<(Config, LocalNode)> {
        let mut loaded = Loaded::leniently(&self.source)?;
        let serving = |config: &Config| self.find(config).filter(|node| node.stage() == Some(Stage::Serving));

        let mut node = serving(&loaded.config);
        if node.is_none() {
            loaded.ensure_valid()?;
            self.start(&loaded.config)?;
            node = serving(&loaded.config);
        }
        let node = node.ok_or_else(|| anyhow::anyhow!("the node has ended just after its start"))?;
        loaded.point_at(&node);
        Ok((loaded.config, node))
    }

    fn start(&self, config: &Config) -> anyhow::Result<()> {
        let mut command = self.command("start-node", &config.state_dir);
        if let Some(node) = &self.source.node {
            command.args(["--node", node]);
        }

        let ended = command.output().map_err(|error| anyhow::anyhow!("cannot run {:?}: {error}", self.program))?;
        let cause = String::from_utf8_lossy(if ended.stdout.is_empty() { &ended.stderr } else { &ended.stdout });
        anyhow::ensure!(ended.status.success(), "the node for {} cannot start: {}", self.file.display(), cause.trim());
        Ok(())
    }
}

impl SharedNode {
    /// Becomes a client of the file's node, which is started if none runs. This blocks.
    pub(crate) fn join(settings: &Settings, stop_after: Duration) -> anyhow::Result<(Arc<Self>, Arc<dyn NodeProcess>)> {
        let launcher = Launcher::new(settings, stop_after)?;
        nesting::refuse_loop(&launcher.file)?;

        // The lock comes first, so that the node cannot stop between being found and being used.
        let mut clients_lock = None;
        if !nesting::runs_under_node_of(&launcher.file) {
            let state_dir = Loaded::leniently(&launcher.source)?.config.state_dir;
            let file = BackgroundFolder::of(&state_dir, &launcher.file).open_clients_lock()?;
            file.lock_shared()?;
            file.set_modified(SystemTime::now())?;
            clients_lock = Some(file);
        }

        let (config, node) = launcher.find_or_start()?;
        for note in &config.notes {
            tracing::info!(target: "mesh", "{note}");
        }
        Ok((Arc::new(Self { launcher, config: Mutex::new(config), _clients_lock: clients_lock }), Arc::new(Run(node))))
    }

    pub(crate) fn config(&self) -> Config {
        self.config.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl NodeStarter for SharedNode {
    fn start(&self) -> BoxFuture<'_, Result<Arc<dyn NodeProcess>, String>> {
        let launcher = self.launcher.clone();
        Box::pin(async move {
            let started = tokio::task::spawn_blocking(move || launcher.find_or_start()).await;
            let (config, node) = started.map_err(|error| error.to_string())?.map_err(|error| error.to_string())?;
            *self.config.lock().unwrap_or_else(PoisonError::into_inner) = config;
            Ok(Arc::new(Run(node)) as Arc<dyn NodeProcess>)
        })
    }
}

impl NodeProcess for Run {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn age(&self) -> Duration {
        self.0.age()
    }

    fn is_serving(&self) -> bool {
        self.0.stage() == Some(Stage::Serving)
    }

    fn ended(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.0.process.ended())
    }

    fn was_stopped(&self) -> bool {
        self.0.was_stopped()
    }
}
