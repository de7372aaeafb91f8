//! The task of one child, from its launch to the cause of its end. A child is a process, or a session with a server
//! that is a URL.

mod endpoint;
mod health_call;
mod process;
mod remote;
mod session;
mod stderr;

use crate::command::{ChildEvent, Lost};
use crate::dispatcher::DispatcherHandle;
use crate::lifecycle::Generation;
use crate::prepare::{Backend, Prepared, prepare};
use crate::shared::Shared;
use crate::shortage::Shortage;
use crate::slots::Slot;
use crate::transport::StdioTransport;
use crate::version::{Found, LaunchError, Version};
use mesh_config::ModuleConfig;
use mesh_protocol::NODE_CALLER;
use mesh_remote::Link;
use session::Omit;
use std::sync::Arc;
use tokio::sync::Notify;

/// What a child's task can be asked to do.
#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) stop: Notify,
    /// Find out whether the child is wedged.
    pub(crate) probe: Notify,
    /// The child has said that its tools have changed.
    list_again: Notify,
    resources_changed: Notify,
    prompts_changed: Notify,
    /// Its stderr has matched the module's `ready`.
    announced: Notify,
}

pub(crate) struct ChildTask {
    pub(crate) id: Generation,
    pub(crate) version: Arc<Version>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) dispatcher: Arc<DispatcherHandle>,
    pub(crate) signals: Arc<Signals>,
}

/// A child that has not been spoken to.
#[allow(clippy::large_enum_variant, reason = "it is taken apart at once")]
enum Launched<'a> {
    Process(StdioTransport, Slot<'a>),
    Remote(Arc<Link>),
}

impl ChildTask {
    /// Reports `Gone` in the end, whatever happens.
    pub(crate) async fn run(self) {
        let mut omit = Omit::default();
        while let Some(more) = self.run_once(omit).await {
            let method = if more.undeclared_list { "tools/list" } else { "initialize" };
            self.shared.log.info(&format!("it exited over {method}; launching it again without that"));
            omit = more;
        }
        self.report(ChildEvent::Gone);
    }

    /// Returns what to leave out for another process, if this one did not outlive its handshake.
    async fn run_once(&self, omit: Omit) -> Option<Omit> {
        // Boxed, so that a child that runs for months does not hold the memory that its launch needed.
        let launched = tokio::select! {
            biased;
            () = self.signals.stop.notified() => return None,
            launched = Box::pin(self.launch()) => launched,
        };

        match launched {
            Ok((Launched::Process(transport, slot), mut prepared)) => {
                let mirror = prepared.mirror.take();
                let omit_next = self.supervise(transport, slot, prepared, omit).await;
                if let Some(mirror) = mirror {
                    Box::pin(mirror.remove()).await;
                }
                omit_next
            }
            Ok((Launched::Remote(link), prepared)) => {
                Box::pin(self.supervise_session(link, prepared)).await;
                None
            }
            Err(error) => {
                let cause = format!("{}: {error}", self.shared.name);
                let lacks_own_files = Box::pin(self.lacks_own_files(&error)).await;
                let is_shortage = error.is_shortage();
                self.report(ChildEvent::Lost(Lost { cause, lacks_own_files, is_shortage, ..Lost::default() }));
                None
            }
        }
    }

    async fn lacks_own_files(&self, error: &LaunchError) -> bool {
        let is_for_node = self.config().depends_on_caller() && self.version.general().is_none();
        is_for_node
            && matches!(error, LaunchError::Settings(_) | LaunchError::Spawn(_))
            && self.version.lacks_files_of(NODE_CALLER, &self.shared.node).await
    }

    async fn launch(&self) -> Result<(Launched<'_>, Prepared), LaunchError> {
        let mut found = Found::default();
        let prepared = prepare(&self.shared, &self.version, &mut found).await;
        self.report(ChildEvent::Found(found));

        let launched = match prepared? {
            (Backend::Process(launch), prepared) => (self.spawn(*launch, &prepared.secrets).await?, prepared),
            (Backend::Remote(link), prepared) => (Launched::Remote(link), prepared),
        };
        Ok(launched)
    }

    fn fail_open_calls(&self, cause: &str, was_stopped: bool) {
        // Only a child that has run out of time to drain is stopped with calls open.
        let ModuleConfig { name, drain_timeout, .. } = self.config();
        let noun = self.config().noun();
        let not_drained =
            format!("{name}'s {noun} was replaced, and did not answer within drain_timeout ({drain_timeout:?})");

        let message = if was_stopped { &not_drained } else { cause };
        self.dispatcher.with(|dispatcher| dispatcher.disconnect(self.id, message));
    }

    fn config(&self) -> &ModuleConfig {
        self.version.config()
    }

    fn report(&self, event: ChildEvent) {
        self.shared.report(self.id, event);
    }
}
