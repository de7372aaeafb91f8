//! What a module's handle, its controller and its children have in common.

use crate::command::{ChildEvent, Command};
use crate::context::NodeContext;
use crate::host::Host;
use crate::lifecycle::Generation;
use crate::log::Log;
use crate::outcomes::Outcomes;
use crate::remote::SharedTokens;
use crate::stats::Stats;
use crate::version::{Admission, Archive};
use mesh_process::FileError;
use parking_lot::Mutex;
use std::sync::{Arc, Once};
use std::time::Instant;
use tokio::sync::mpsc;

pub(crate) struct Shared {
    pub(crate) name: String,
    pub(crate) node: Arc<NodeContext>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) log: Log,
    /// What the sandbox leaves open is logged at the first launch only.
    pub(crate) sandbox_warning: Arc<Once>,
    pub(crate) stats: Arc<Mutex<Stats>>,
    pub(crate) admission: Arc<Admission>,
    pub(crate) archive: Arc<Archive>,
    pub(crate) outcomes: Arc<Outcomes>,
    pub(crate) tokens: Arc<SharedTokens>,
    /// When a remote server last dropped a session of this pool.
    pub(crate) session_lost_at: Mutex<Option<Instant>>,
    commands: mpsc::UnboundedSender<Command>,
    /// The same as `commands`, except for a caller's pool.
    controller: mpsc::UnboundedSender<Command>,
}

impl Shared {
    pub(crate) fn new(
        name: &str,
        node: Arc<NodeContext>,
        host: Arc<dyn Host>,
        commands: mpsc::UnboundedSender<Command>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            archive: Archive::new(&node, name).into(),
            node,
            host,
            log: Log::new(name),
            sandbox_warning: Arc::new(Once::new()),
            stats: Arc::default(),
            admission: Arc::default(),
            outcomes: Arc::default(),
            tokens: Arc::default(),
            session_lost_at: Mutex::default(),
            controller: commands.clone(),
            commands,
        }
    }

    /// The same for one caller's pool, whose own task takes the `commands`.
    pub(crate) fn for_caller(&self, caller: &str, commands: mpsc::UnboundedSender<Command>) -> Self {
        Self {
            name: self.name.clone(),
            node: self.node.clone(),
            host: self.host.clone(),
            log: self.log.for_caller(caller),
            sandbox_warning: self.sandbox_warning.clone(),
            stats: self.stats.clone(),
            admission: self.admission.clone(),
            archive: self.archive.clone(),
            outcomes: self.outcomes.clone(),
            tokens: self.tokens.clone(),
            session_lost_at: Mutex::default(),
            controller: self.controller.clone(),
            commands,
        }
    }

    pub(crate) fn send(&self, command: Command) {
        // The controller is gone only when the module has stopped, and then nothing is left to decide.
        let _ = self.commands.send(command);
    }

    /// Has the module's controller look at how things stand.
    pub(crate) fn wake_controller(&self) {
        let _ = self.controller.send(Command::DeadlineMoved);
    }

    pub(crate) fn warn_of_lost_history(&self, error: &FileError) {
        self.log.warn(&format!("its versions will not be known after a restart of the node: {error}"));
    }

    pub(crate) fn report(&self, child: Generation, event: ChildEvent) {
        self.send(Command::Child(child, event));
    }
}
