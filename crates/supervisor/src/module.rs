//! The handle by which a module is called, watched and changed.

use crate::control::{Control, Note};
use crate::{Answer, Call, Caller, Failure, FailureKind, Host, LogLine, Site, State, Stats};
use crate::{admission::Admission, desk::Desk, log::Log};
use mesh_config::ModuleConfig;
use mesh_mcp::Listing;
use mesh_process::Child;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot, watch};

/// How a module stands.
#[derive(Clone)]
#[non_exhaustive]
pub struct Status {
    /// What a call would meet.
    pub state: State,
    /// The configuration in force: while a replacement is unproven, still the old one.
    pub config: Arc<ModuleConfig>,
    /// The tools that it exposes, once they are known.
    pub listing: Option<Arc<Listing>>,
    /// The last cause, until a new version or a start that works has put it right.
    pub error: Option<String>,
    /// The last cause, put right or not.
    pub last_cause: Option<String>,
    /// How many children it has launched.
    pub launches: u64,
    /// When the newest serving child began to serve.
    pub since: Option<Instant>,
    pub(crate) processes: Vec<Arc<Child>>,
    pub(crate) over: bool,
}

impl Status {
    /// The bundle's own processes: starting, serving or draining.
    pub fn pids(&self) -> Vec<u32> {
        self.processes.iter().map(|process| process.pid()).collect()
    }

    /// The bytes that those processes and their descendants have in memory now.
    pub fn memory(&self) -> u64 {
        self.processes.iter().map(|process| process.usage().memory).sum()
    }

    pub(crate) fn differs_from(&self, other: &Self) -> bool {
        let identity = |of: &Self| (Arc::as_ptr(&of.config), of.listing.as_ref().map(Arc::as_ptr));
        let facts = |of: &Self| (of.state, of.launches, of.since, of.over, of.pids());
        identity(self) != identity(other)
            || facts(self) != facts(other)
            || (&self.error, &self.last_cause) != (&other.error, &other.last_cause)
    }
}

/// A call that has not been answered.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct InFlight {
    /// The tool's name.
    pub tool: String,
    /// How long ago it arrived.
    pub age: Duration,
    /// Whether it still waits for a child.
    pub queued: bool,
}

/// What a module's handle, its control task and its children share.
pub(crate) struct Shared {
    pub(crate) desk: Mutex<Desk>,
    pub(crate) log: Log,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) site: Arc<Site>,
    pub(crate) admission: Admission,
    pub(crate) status: watch::Sender<Status>,
    control: mpsc::UnboundedSender<Note>,
}

impl Shared {
    pub(crate) fn tell(&self, note: Note) {
        // The control task is gone only when the module has stopped, and then nothing is left to decide.
        let _ = self.control.send(note);
    }
}

/// A supervised module. Dropping it stops it.
pub struct Module(Arc<Shared>);

impl Module {
    /// Starts the module, on the current tokio runtime.
    pub fn start(config: Arc<ModuleConfig>, site: Arc<Site>, host: Arc<dyn Host>) -> Self {
        let (control, notes) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            desk: Mutex::new(Desk::new(config.clone(), host.clone(), control.clone())),
            log: Log::new(&config.name),
            host,
            site,
            admission: Admission::default(),
            status: watch::Sender::new(Status {
                state: State::Starting,
                config,
                listing: None,
                error: None,
                last_cause: None,
                launches: 0,
                since: None,
                processes: Vec::new(),
                over: false,
            }),
            control,
        });
        Control::start(shared.clone(), notes);
        Self(shared)
    }

    /// Takes a call. The caller is answered exactly once, perhaps before this returns.
    pub fn call(&self, call: Call, caller: Box<dyn Caller>) {
        self.0.desk.lock().take(call, caller);
    }

    /// Makes a call and waits for its answer.
    pub async fn ask(&self, call: Call) -> Result<Answer, Failure> {
        let (caller, answered) = oneshot::channel();
        self.call(call, Box::new(caller));
        answered.await.unwrap_or_else(|_| Err(FailureKind::Exited.with("the module was dropped")))
    }

    /// Withdraws the calls whose [`Caller::key`] this is.
    pub fn cancel(&self, key: &str) {
        self.0.desk.lock().cancel(key);
    }

    /// How it stands now.
    pub fn status(&self) -> Status {
        self.0.status.borrow().clone()
    }

    /// Its status, as it changes.
    pub fn statuses(&self) -> watch::Receiver<Status> {
        self.0.status.subscribe()
    }

    /// Waits until it is no longer starting.
    pub async fn started(&self) -> Status {
        let _ = self.statuses().wait_for(|status| status.state != State::Starting).await;
        self.status()
    }

    /// What it has counted.
    pub fn stats(&self) -> Stats {
        let desk = self.0.desk.lock();
        let in_flight = desk.lines.iter().map(|line| line.sent.len()).sum();
        Stats { queued: desk.queue().len(), in_flight, ..desk.stats.clone() }
    }

    /// Its unanswered calls, oldest first.
    pub fn calls(&self) -> Vec<InFlight> {
        let desk = self.0.desk.lock();
        let sent = desk.lines.iter().flat_map(|line| line.sent.values()).map(|sent| (&sent.call, false));
        let calls = sent.chain(desk.queue().iter().map(|call| (call, true)));
        let mut calls: Vec<_> = calls
            .map(|(call, queued)| InFlight { tool: call.tool.to_string(), age: call.arrived.elapsed(), queued })
            .collect();
        calls.sort_by_key(|call| std::cmp::Reverse(call.age));
        calls
    }

    /// The kept lines of its log with a number above `after`.
    pub fn log(&self, after: u64) -> Vec<LogLine> {
        self.0.log.since(after)
    }

    /// Swaps its children for new ones, under `config` if given. A version that was rejected is examined again.
    /// The swap begins at once; the future tells how it went.
    pub fn replace(&self, config: Option<Arc<ModuleConfig>>) -> impl Future<Output = Result<(), String>> + use<> {
        let (outcome, told) = oneshot::channel();
        self.0.admission.reconsider();
        self.0.tell(Note::Replace(config, Some(outcome)));
        async { told.await.unwrap_or_else(|_| Err("the module was stopped".to_owned())) }
    }

    /// Waits until it has no unanswered call.
    pub async fn quiet(&self) {
        let (waiter, quiet) = oneshot::channel();
        {
            let mut desk = self.0.desk.lock();
            desk.await_quiet.retain(|waiter| !waiter.is_closed());
            desk.await_quiet.push(waiter);
            desk.report_progress();
        }
        let _ = quiet.await;
    }

    /// Fails the calls that are left, saying `why`, stops every child and waits until their trees are gone.
    pub async fn stop(&self, why: &str) {
        self.0.tell(Note::Halt(why.to_owned()));
        let _ = self.statuses().wait_for(|status| status.over).await;
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.0.tell(Note::Halt("its owner is gone".to_owned()));
    }
}
