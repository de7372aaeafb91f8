//! The handle by which a module is called, watched and changed.

use crate::call::{Answer, Call, Caller, Failure, FailureKind, InFlight};
use crate::command::{Command, Occasion};
use crate::context::NodeContext;
use crate::controller::Controller;
use crate::dispatcher::DispatcherHandle;
use crate::host::Host;
use crate::isolation::CallerPools;
use crate::lifecycle::State;
use crate::log::LogLine;
use crate::shared::Shared;
use crate::stats::Stats;
use crate::status::Status;
use crate::version::Versions;
use mesh_config::ModuleConfig;
use mesh_protocol::Origin;
use mesh_protocol::control::ModuleVersions;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::{mpsc, oneshot, watch};

/// A supervised module. Dropping it stops it.
pub struct Module {
    shared: Arc<Shared>,
    dispatcher: Arc<DispatcherHandle>,
    callers: Arc<CallerPools>,
    /// The controller writes to a clone. This one keeps receivers open for as long as the module exists.
    status: watch::Sender<Status>,
}

impl Module {
    /// Starts the module, on the current tokio runtime.
    pub fn start(config: Arc<ModuleConfig>, node: Arc<NodeContext>, host: Arc<dyn Host>) -> Self {
        let (sender, commands) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared::new(&config.name, node, host, sender));
        let dispatcher = DispatcherHandle::new(shared.clone(), config.clone());
        let status = watch::Sender::new(Status::starting(config.clone()));
        let versions = Versions::new(config);
        let callers = CallerPools::new(shared.clone(), versions.active().clone());

        let controller = Controller::new(shared.clone(), dispatcher.clone(), status.clone(), callers.clone(), versions);
        tokio::spawn(controller.run(commands));
        Self { shared, dispatcher, callers, status }
    }

    /// Takes a call. The caller is answered exactly once, perhaps before this returns.
    pub fn call(&self, call: Call, mut caller: Box<dyn Caller>) {
        let pool = match self.callers.route(&call) {
            Ok(pool) => pool,
            Err(failure) => return self.refuse(call, caller, failure),
        };
        if let Some(token) = pool.as_ref().and_then(|pool| pool.token.as_ref()) {
            caller.join_session(token);
        }

        let dispatcher = pool.as_ref().map_or(&self.dispatcher, |pool| &pool.dispatcher);
        let now = Instant::now();
        dispatcher.with_at(now, |dispatcher| dispatcher.submit(call, caller, now));
    }

    /// Answers a call that the owner will not pass on, and records it as any other.
    #[doc(hidden)]
    pub fn refuse(&self, call: Call, caller: Box<dyn Caller>, failure: Failure) {
        // A caller's own dispatcher knows the secrets to keep out of the record.
        let own = call.recording.audited.as_ref().and_then(|_| self.callers.dispatcher_of(&call.origin));
        let dispatcher = own.as_ref().unwrap_or(&self.dispatcher);
        dispatcher.with(|dispatcher| dispatcher.refuse(call, caller, failure, Instant::now()));
    }

    /// Makes a call and waits for its answer.
    pub async fn ask(&self, call: Call) -> Result<Answer, Failure> {
        let (caller, answered) = oneshot::channel();
        self.call(call, Box::new(caller));
        answered.await.unwrap_or_else(|_| Err(FailureKind::Exited.with("the module was dropped")))
    }

    /// Withdraws the calls whose [`Caller::key`] this is.
    pub fn cancel(&self, key: &str) {
        self.cancel_all(&|_, other| other == key);
    }

    /// Withdraws the calls that `which` picks by their origin and key, in one pass.
    #[doc(hidden)]
    pub fn cancel_all(&self, which: &dyn Fn(&Origin, &str) -> bool) {
        for dispatcher in self.dispatchers() {
            dispatcher.with(|dispatcher| dispatcher.cancel(which));
        }
    }

    /// Stops the child of a session that its caller has left.
    #[doc(hidden)]
    pub fn end_session(&self, origin: &Origin) {
        self.callers.end_session(origin);
    }

    /// If no child of the module's own can list its tools, launches this caller's. Says whether that is starting.
    #[doc(hidden)]
    pub fn list_through(&self, origin: &Origin) -> bool {
        let status = self.status.borrow();
        let has_none = status.listing.is_none() && status.state != State::Starting;
        drop(status);
        has_none && self.callers.launch(origin)
    }

    fn dispatchers(&self) -> impl Iterator<Item = Arc<DispatcherHandle>> {
        [self.dispatcher.clone()].into_iter().chain(self.callers.dispatchers())
    }

    /// How it stands now.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Its status, as it changes.
    pub fn statuses(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Waits until it is no longer starting.
    pub async fn started(&self) -> Status {
        let _ = self.statuses().wait_for(|status| status.state != State::Starting || status.over).await;
        self.status()
    }

    /// What it has counted.
    pub fn stats(&self) -> Stats {
        let mut stats = self.shared.stats.lock().clone();
        for dispatcher in self.dispatchers() {
            dispatcher.with(|dispatcher| {
                stats.queued += dispatcher.queued();
                stats.in_flight += dispatcher.in_flight();
            });
        }
        stats
    }

    /// Its unanswered calls, oldest first.
    pub fn calls(&self) -> Vec<InFlight> {
        let now = Instant::now();
        let mut calls = Vec::new();
        for dispatcher in self.dispatchers() {
            calls.extend(dispatcher.with(|dispatcher| dispatcher.open_calls(now)));
        }
        calls.sort_by_key(|call| std::cmp::Reverse(call.age));
        calls
    }

    /// The kept lines of its log with a number above `after`.
    pub fn log(&self, after: u64) -> Vec<LogLine> {
        self.shared.log.since(after)
    }

    /// Swaps its children for new ones, under `config` if given. A version that was rejected is examined again.
    /// The swap begins at once; the future tells how it went. One that fails leaves the old settings in force.
    /// After an operator's rollback, the version that was rolled back is left out.
    pub fn replace(&self, config: Option<Arc<ModuleConfig>>) -> impl Future<Output = Result<(), String>> + use<> {
        let occasion = if config.is_some() { Occasion::Reload } else { Occasion::Restart };
        self.change(config, occasion)
    }

    /// Swaps in the version on disk, whoever has rolled it back.
    #[doc(hidden)]
    pub async fn retry(&self) -> Result<(), String> {
        self.change(None, Occasion::Retry).await
    }

    fn change(
        &self,
        config: Option<Arc<ModuleConfig>>,
        occasion: Occasion,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let (outcome, told) = oneshot::channel();
        self.shared.admission.reconsider();
        self.shared.send(Command::Replace { config, occasion, outcome });
        outcome_of(told)
    }

    /// Returns to the previous version, until there is a new one. `from` is the id of the version to leave, if known.
    #[doc(hidden)]
    pub async fn roll_back(&self, from: Option<String>) -> Result<(), String> {
        let (outcome, told) = oneshot::channel();
        self.shared.send(Command::RollBack { from, outcome });
        outcome_of(told).await?;

        let flushed = self.shared.archive.flush().await;
        flushed.map_err(|error| format!("it was rolled back, but only until the node restarts: {error}"))
    }

    /// The versions that it has served, and those that it has turned down.
    #[doc(hidden)]
    pub async fn versions(&self) -> ModuleVersions {
        crate::version::report(&self.status(), &self.shared.archive).await
    }

    /// Waits until it has no unanswered call.
    pub async fn quiet(&self) {
        while let Some(busy) = self.dispatchers().find(|each| !each.with(|dispatcher| dispatcher.is_quiet())) {
            busy.quiet().await;
        }
    }

    /// Fails the calls that are left, saying `why`, stops every child and waits until their trees are gone.
    pub async fn stop(&self, why: &str) {
        self.shared.send(Command::Halt(why.to_owned()));
        let _ = self.statuses().wait_for(|status| status.over).await;
        if let Err(error) = self.shared.archive.flush().await {
            self.shared.warn_of_lost_history(&error);
        }
    }
}

async fn outcome_of(told: oneshot::Receiver<Result<(), String>>) -> Result<(), String> {
    told.await.unwrap_or_else(|_| Err("the module was stopped".to_owned()))
}

impl Drop for Module {
    fn drop(&mut self) {
        self.shared.send(Command::Halt("its owner is gone".to_owned()));
    }
}
