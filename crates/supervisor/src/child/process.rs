//! A child that is a process: its launch, its end, and its last words.

use super::endpoint::ChildEndpoint;
use super::session::{GiveUp, Omit, Session};
use super::stderr::StderrReader;
use super::{ChildTask, Launched};
use crate::command::{ChildEvent, Lost};
use crate::prepare::Prepared;
use crate::secrets::Secrets;
use crate::shortage::Shortage;
use crate::slots::Slot;
use crate::transport::{Broken, EXIT_GRACE, End, StdioTransport};
use crate::version::LaunchError;
use bytesize::ByteSize;
use mesh_process::{Exit, Launch};
use tokio::time::timeout;

/// What ended a child's service.
enum Ending {
    Exited(Exit),
    Broken(Broken),
    GaveUp(GiveUp),
    Stopped,
}

impl ChildTask {
    pub(super) async fn spawn(&self, launch: Launch, secrets: &Secrets) -> Result<Launched<'_>, LaunchError> {
        if let Some(warning) = launch.sandbox_warning() {
            self.shared.sandbox_warning.call_once(|| self.shared.log.warn(&warning));
        }

        let slot = self.shared.node.slots.take().await;
        match StdioTransport::launch(launch, self.config().max_message).await {
            Ok(transport) => Ok(Launched::Process(transport, slot)),
            Err(error) => {
                let message = secrets.mask(&error.to_string()).into_owned();
                Err(if error.is_shortage() { LaunchError::Shortage(message) } else { LaunchError::Spawn(message) })
            }
        }
    }

    pub(super) async fn supervise(
        &self,
        mut transport: StdioTransport,
        slot: Slot<'_>,
        prepared: Prepared,
        omit: Omit,
    ) -> Option<Omit> {
        let process = transport.process().clone();
        let secrets = &prepared.secrets;
        self.dispatcher.with(|dispatcher| dispatcher.connect(self.id, secrets.clone()));
        self.report(ChildEvent::Launched(process.clone()));

        let mut endpoint = ChildEndpoint::new(self, secrets);
        let mut stderr = StderrReader::new(&self.shared.log, secrets);
        stderr.announce(self.config().ready.as_deref(), &self.signals.announced);
        let session = Session::new(self, &prepared, omit, None);

        let until = async {
            tokio::select! {
                biased;
                () = self.signals.stop.notified() => Ending::Stopped,
                reason = session.run(slot.hold(&process)) => Ending::GaveUp(reason),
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
            self.report(ChildEvent::Lost(Lost { cause, stderr: stderr.tail(), ..Lost::default() }));
        }

        if !matches!(ending, Ending::Exited(_)) {
            process.terminate();
        }
        transport.gone(&mut stderr).await;
        omit_next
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
}
