//! What the modules of one node share.

use crate::gate::Gate;
use crate::remote::Logins;
use crate::slots::Slots;
use mesh_config::{Invocation, ModuleConfig};
use mesh_process::{Launch, Ledger, Sandbox, SandboxMode, Stream};
use parking_lot::Mutex;
use std::path::PathBuf;
use std::sync::Arc;

/// What the modules of one node share.
#[non_exhaustive]
pub struct NodeContext {
    /// The node's name.
    pub node: String,
    /// Where tool lists and accepted versions are kept.
    pub state_dir: Option<PathBuf>,
    /// Where launches are recorded.
    pub ledger: Option<Ledger>,
    /// Judges new versions of modules that have `verify`.
    pub gate: Option<Arc<dyn Gate>>,
    /// Where the logins of remote servers are kept.
    #[doc(hidden)]
    pub logins: Option<Logins>,
    hidden: Mutex<Vec<PathBuf>>,
    pub(crate) slots: Slots,
}

impl NodeContext {
    /// With no bound given, as many children may be busy starting as there are cores.
    pub fn new(node: &str, max_parallel_launches: Option<usize>) -> Self {
        Self {
            node: node.to_owned(),
            state_dir: None,
            ledger: None,
            gate: None,
            logins: None,
            hidden: Mutex::default(),
            slots: Slots::new(max_parallel_launches),
        }
    }

    /// Names the files that no sandboxed bundle launched from now on may read.
    pub fn hide(&self, paths: Vec<PathBuf>) {
        *self.hidden.lock() = paths;
    }

    pub(crate) fn hidden(&self) -> Vec<PathBuf> {
        self.hidden.lock().clone()
    }

    /// How the module would be launched now, and the secrets that it would be given. Reads files, so it may block.
    pub fn launch_of(&self, config: &ModuleConfig) -> Result<(Launch, Vec<String>), String> {
        let invocation = config.invocation(&self.node)?;
        Ok((self.launch_for(config, &invocation), invocation.secrets))
    }

    /// The launch of an invocation that has been evaluated already.
    #[doc(hidden)]
    pub fn launch_for(&self, config: &ModuleConfig, invocation: &Invocation) -> Launch {
        let mut launch = Launch::new(&invocation.program);
        launch.args = invocation.args.clone();
        launch.env = invocation.env.clone();
        launch.cwd = Some(invocation.cwd.clone());
        launch.stdin = Stream::Pipe;
        launch.stdout = Stream::Pipe;
        launch.stderr = Stream::Pipe;
        launch.stop_timeout = config.stop_timeout;
        launch.ledger = self.ledger.clone();

        let confinement = &mut launch.confinement;
        confinement.user = config.user.clone();
        confinement.memory = config.limits.memory;
        confinement.open_files = config.limits.open_files;
        confinement.processes = config.limits.processes;
        confinement.sandbox = config.sandbox.as_ref().map(|sandbox| Sandbox {
            read: sandbox.read.clone(),
            write: sandbox.write.clone(),
            network: sandbox.network,
            hidden: self.hidden(),
        });
        if config.sandbox.as_ref().is_some_and(|sandbox| sandbox.mode == mesh_config::SandboxMode::Files) {
            launch.sandbox_mode = SandboxMode::Files;
        }
        launch
    }
}
