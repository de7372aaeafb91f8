//! What a module is handed by whoever runs it.

use crate::{Gate, Publication, Receipt, slots::Slots};
use mesh_config::ModuleConfig;
use mesh_process::{Launch, Ledger, Sandbox, Stream};
use parking_lot::Mutex;
use std::{path::PathBuf, sync::Arc};

/// Where one module's events and news go. Its methods must neither block nor call into the module.
pub trait Host: Send + Sync + 'static {
    /// Publishes an event, in the order of these calls, and settles the receipt.
    fn publish(&self, event: Publication, receipt: Receipt);

    /// Hears of a turn in the module's life.
    fn notice(&self, _notice: Notice) {}

    /// The fencing token for a call to an exclusive seat, or why it may not be served here now.
    /// `None` where nothing competes for the seat.
    fn fence(&self, _seat: &str) -> Option<Result<u64, String>> {
        None
    }
}

/// A turn in a module's life.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub kind: NoticeKind,
    /// The child that it happened to.
    pub pid: Option<u32>,
    /// Why, or what it means, for a person.
    pub message: String,
}

/// The turns that are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoticeKind {
    /// A child was launched.
    Launch,
    /// A child takes calls.
    Ready,
    /// A child that had started has ended.
    Exit,
    /// A child could not start.
    Failure,
    /// A new version has taken over.
    Swap,
    /// The serving child has changed its tools.
    Tools,
}

/// What the modules of one node share.
#[non_exhaustive]
pub struct Site {
    /// The node's name.
    pub node: String,
    /// Where tool lists and accepted versions are kept.
    pub state_dir: Option<PathBuf>,
    /// Where launches are recorded.
    pub ledger: Option<Ledger>,
    /// Judges new versions of modules that have `verify`.
    pub gate: Option<Arc<dyn Gate>>,
    pub(crate) hidden: Mutex<Vec<PathBuf>>,
    pub(crate) slots: Slots,
}

impl Site {
    /// With no bound given, as many children may be busy starting as there are cores.
    pub fn new(node: &str, max_parallel_launches: Option<usize>) -> Self {
        let slots = Slots::new(max_parallel_launches);
        Self { node: node.to_owned(), state_dir: None, ledger: None, gate: None, hidden: Mutex::default(), slots }
    }

    /// Names the files that no sandboxed bundle launched from now on may read.
    pub fn hide(&self, paths: Vec<PathBuf>) {
        *self.hidden.lock() = paths;
    }

    /// How the module would be launched now, and the secrets that it would be given.
    pub fn launch_of(&self, config: &ModuleConfig) -> Result<(Launch, Vec<String>), String> {
        let invocation = config.invocation(&self.node)?;
        let mut launch = Launch::new(invocation.program);
        (launch.args, launch.env, launch.cwd) = (invocation.args, invocation.env, Some(invocation.cwd));
        (launch.stdin, launch.stdout, launch.stderr) = (Stream::Pipe, Stream::Pipe, Stream::Pipe);
        (launch.stop_timeout, launch.ledger) = (config.stop_timeout, self.ledger.clone());
        let confinement = &mut launch.confinement;
        confinement.user = config.user.clone();
        confinement.memory = config.limits.memory;
        confinement.open_files = config.limits.open_files;
        confinement.processes = config.limits.processes;
        confinement.sandbox = config.sandbox.as_ref().map(|sandbox| Sandbox {
            read: sandbox.read.clone(),
            write: sandbox.write.clone(),
            network: sandbox.network,
            hidden: self.hidden.lock().clone(),
        });
        Ok((launch, invocation.secrets))
    }
}
