//! The task of one child, from its launch to the cause of its end.

mod endpoint;
mod session;
mod stderr;

use crate::command::ChildEvent;
use crate::dispatcher::DispatcherHandle;
use crate::lifecycle::Generation;
use crate::prepare::{Prepared, prepare};
use crate::secrets::Secrets;
use crate::shared::Shared;
use crate::slots::Slot;
use crate::transport::{Broken, EXIT_GRACE, End, StdioTransport};
use crate::version::{LaunchError, Version};
use bytesize::ByteSize;
use endpoint::ChildEndpoint;
use mesh_config::ModuleConfig;
use mesh_process::{Exit, Launch};
use mesh_protocol::NODE_CALLER;
use session::{GiveUp, Omit, Session};
use std::sync::Arc;
use stderr::StderrReader;
use tokio::sync::Notify;
use tokio::time::timeout;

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

/// What ended a child's service.
enum Ending {
    Exited(Exit),
    Broken(Broken),
    GaveUp(GiveUp),
    Stopped,
}

pub(crate) struct ChildTask {
    pub(crate) id: Generation,
    pub(crate) version: Arc<Version>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) dispatcher: Arc<DispatcherHandle>,
    pub(crate) signals: Arc<Signals>,
}

/// A child that runs and has not been spoken to.
struct Launched<'a> {
    transport: StdioTransport,
    prepared: Prepared,
    slot: Slot<'a>,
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
            Ok(launched) => self.supervise(launched, omit).await,
            Err(error) => {
                let cause = format!("{}: {error}", self.shared.name);
                let lacks_own_files = Box::pin(self.lacks_own_files(&error)).await;
                self.report(ChildEvent::Lost { cause, stderr: String::new(), lacks_own_files });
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

    async fn launch(&self) -> Result<Launched<'_>, LaunchError> {
        let (launch, prepared) = prepare(&self.shared, &self.version).await?;
        if let Some(warning) = launch.sandbox_warning() {
            self.shared.sandbox_warning.call_once(|| self.shared.log.warn(&warning));
        }

        let slot = self.shared.node.slots.take().await;
        let transport = self.spawn(launch, &prepared.secrets).await?;
        Ok(Launched { transport, prepared, slot })
    }

    async fn spawn(&self, launch: Launch, secrets: &Secrets) -> Result<StdioTransport, LaunchError> {
        let spawned = StdioTransport::launch(launch, self.config().max_message).await;
        spawned.map_err(|error| LaunchError::Spawn(secrets.mask(&error.to_string()).into_owned()))
    }

    async fn supervise(&self, launched: Launched<'_>, omit: Omit) -> Option<Omit> {
        let Launched { mut transport, prepared, slot } = launched;
        let process = transport.process().clone();
        let secrets = &prepared.secrets;
        self.dispatcher.with(|dispatcher| dispatcher.connect(self.id, secrets.clone()));
        self.report(ChildEvent::Launched(process.clone()));

        let mut endpoint = ChildEndpoint::new(self, secrets);
        let mut stderr = StderrReader::new(&self.shared.log, secrets);
        stderr.announce(self.config().ready.as_deref(), &self.signals.announced);
        let session = Session::new(self, &prepared, omit);

        let until = async {
            tokio::select! {
                biased;
                () = self.signals.stop.notified() => Ending::Stopped,
                reason = session.run(&process, slot) => Ending::GaveUp(reason),
            }
        };
        let mut ending = match transport.run(&mut endpoint, &mut stderr, until).await {
            End::Exited(exit) => Ending::Exited(exit),
            End::Broken(broken) => Ending::Broken(broken),
            End::Until(ending) => ending,
        };
        self.dispatcher.with(|dispatcher| dispatcher.mark_broken(self.id));

        let was_stopped = matches!(ending, Ending::Stopped);
        match ending {
            Ending::Broken(Broken::StdoutClosed | Broken::StdinClosed) => {
                if let Ok(exit) = timeout(EXIT_GRACE, transport.run_until_exit(&mut endpoint, &mut stderr)).await {
                    ending = Ending::Exited(exit);
                }
            }
            Ending::Stopped => {
                transport.close_stdin();
                process.stop();
                ending = Ending::Exited(transport.run_until_exit(&mut endpoint, &mut stderr).await);
            }
            Ending::Exited(_) | Ending::Broken(Broken::LineTooLong) | Ending::GaveUp(_) => {}
        }
        transport.finish(&mut endpoint, &mut stderr);
        stderr.finish();

        let awaited = session.awaited_method();
        let ended_itself = matches!(ending, Ending::Exited(_) | Ending::Broken(_)) && !was_stopped;
        let omit_next = session.omit_next(endpoint.has_refused_revision()).filter(|_| ended_itself);

        let last_words = match &ending {
            Ending::GaveUp(GiveUp::Wedged { call, .. }) => {
                call.as_ref().and_then(|call| stderr.last_line_since(call.arrived))
            }
            // Some programs say on stdout why they cannot start.
            _ => endpoint.crash_on_stdout().or(stderr.last_words()).or(awaited.and(endpoint.into_last_unreadable())),
        };
        let cause = secrets.mask(&self.describe(&ending, last_words, awaited)).into_owned();
        self.fail_open_calls(&cause, was_stopped);
        if omit_next.is_none() {
            self.report(ChildEvent::Lost { cause, stderr: stderr.tail(), lacks_own_files: false });
        }

        if !matches!(ending, Ending::Exited(_)) {
            process.terminate();
        }
        transport.gone(&mut stderr).await;
        omit_next
    }

    fn fail_open_calls(&self, cause: &str, was_stopped: bool) {
        // Only a child that has run out of time to drain is stopped with calls open.
        let ModuleConfig { name, drain_timeout, .. } = self.config();
        let not_drained =
            format!("{name}'s bundle was replaced, and did not answer within drain_timeout ({drain_timeout:?})");

        let message = if was_stopped { &not_drained } else { cause };
        self.dispatcher.with(|dispatcher| dispatcher.disconnect(self.id, message));
    }

    /// `awaited` is the request that a child which was still starting had not answered.
    fn describe(&self, ending: &Ending, last_words: Option<String>, awaited: Option<&str>) -> String {
        let name = &self.shared.name;
        let what = match ending {
            Ending::Exited(exit) => {
                let words = last_words.as_deref().unwrap_or("it wrote nothing to stderr");
                let when = awaited.map(|method| format!(" (before it answered {method})")).unwrap_or_default();
                return format!("{name}'s bundle exited ({exit}): {words}{when}");
            }
            Ending::Broken(Broken::LineTooLong) => {
                let limit = ByteSize(self.config().max_message as u64);
                format!("was ended: it wrote a line longer than max_message ({limit})")
            }
            Ending::Broken(Broken::StdoutClosed) => "was ended: it closed its stdout".to_owned(),
            Ending::Broken(Broken::StdinClosed) => "was ended: it closed its stdin".to_owned(),
            Ending::GaveUp(reason) => reason.to_string(),
            Ending::Stopped => "was stopped".to_owned(),
        };

        match last_words {
            Some(words) => format!("{name}'s bundle {what}; it last said: {words}"),
            None => format!("{name}'s bundle {what}"),
        }
    }

    fn config(&self) -> &ModuleConfig {
        self.version.config()
    }

    fn report(&self, event: ChildEvent) {
        self.shared.report(self.id, event);
    }
}
