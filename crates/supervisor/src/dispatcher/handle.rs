//! The dispatcher as tasks share it: a lock around it, and the carrying out of its outputs.

use super::{Dispatcher, Finished, Output};
use crate::audience::Asking;
use crate::call::{Recording, TooLarge};
use crate::command::{ChildEvent, Command};
use crate::shared::Shared;
use mesh_config::ModuleConfig;
use mesh_protocol::{CallRecord, ErrorKind};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::Instant;
use tokio::sync::oneshot;

pub(crate) struct DispatcherHandle {
    shared: Arc<Shared>,
    inner: Mutex<Inner>,
    /// For the tasks that wait for callers' answers.
    this: Weak<Self>,
}

struct Inner {
    dispatcher: Dispatcher,
    last_used: Instant,
    /// Dropped when no call is open.
    awaiting_quiet: Vec<oneshot::Sender<()>>,
}

impl DispatcherHandle {
    pub(crate) fn new(shared: Arc<Shared>, config: Arc<ModuleConfig>) -> Arc<Self> {
        let host = shared.host.clone();
        let dispatcher = Dispatcher::new(config, Box::new(move |seat| host.fence(seat)), Instant::now());
        let inner = Mutex::new(Inner { dispatcher, last_used: Instant::now(), awaiting_quiet: Vec::new() });
        Arc::new_cyclic(|this| Self { shared, inner, this: this.clone() })
    }

    /// Runs `operation`, and then does what follows from it with the lock released.
    pub(crate) fn with<T>(&self, operation: impl FnOnce(&mut Dispatcher) -> T) -> T {
        self.with_at(Instant::now(), operation)
    }

    /// The same for whoever has just read the clock, as each call's arrival and each response do.
    pub(crate) fn with_at<T>(&self, began: Instant, operation: impl FnOnce(&mut Dispatcher) -> T) -> T {
        let mut inner = self.inner.lock();
        inner.dispatcher.now = began;
        let result = operation(&mut inner.dispatcher);
        let outputs = inner.dispatcher.take_outputs();
        if outputs.is_empty() {
            return result;
        }

        let now = Instant::now();
        if outputs.iter().any(|output| matches!(output, Output::Finished(_))) {
            inner.last_used = now;
        }
        let is_quiet = !inner.awaiting_quiet.is_empty() && inner.dispatcher.is_quiet();
        let awaiting_quiet = if is_quiet { std::mem::take(&mut inner.awaiting_quiet) } else { Vec::new() };
        drop(inner);

        for output in outputs {
            match output {
                Output::Finished(finished) => self.answer(finished, now),
                Output::Ask { number, asking, withdrawn } => self.ask(number, asking, withdrawn),
                Output::Demand => self.shared.send(Command::Demand),
                Output::DeadlineMoved => self.shared.send(Command::DeadlineMoved),
                Output::TimedOut(child) => self.shared.report(child, ChildEvent::TimedOut),
                Output::Drained(child) => self.shared.report(child, ChildEvent::Drained),
            }
        }

        // Only now have the last callers been answered.
        drop(awaiting_quiet);
        result
    }

    fn ask(&self, number: u64, asking: Asking, withdrawn: oneshot::Receiver<()>) {
        let this = self.this.clone();
        tokio::spawn(async move {
            let reply = tokio::select! {
                biased;
                _ = withdrawn => return,
                reply = asking => reply,
            };
            if let Some(this) = this.upgrade() {
                this.with(|dispatcher| dispatcher.answer_question(number, reply, Instant::now()));
            }
        });
    }

    /// Answers the caller, and makes the call's one record.
    fn answer(&self, finished: Finished, now: Instant) {
        let Finished { tool, method, arrived, sent, origin, recording, caller, outcome } = finished;
        let Recording { trace_id, span, audited } = recording;
        let mut failure = match &outcome {
            Ok(answer) => answer.tool_error.clone().map(|message| (ErrorKind::ToolError, message)),
            Err(failure) => Some((failure.kind_on_bus(), failure.message.clone())),
        };
        let code = outcome.as_ref().err().and_then(|failure| Some(failure.rpc.as_ref()?.code));
        if let Err(TooLarge(message)) = caller.deliver(outcome) {
            failure = Some((ErrorKind::TooLarge, message));
        }

        let failure = failure.as_ref().map(|(kind, message)| (*kind, message.as_str()));
        let duration = now - arrived;
        let at_bundle = sent.map(|sent| now - sent);
        let record = CallRecord { origin: &origin, tool: &tool, method, duration, at_bundle, trace_id, failure };
        self.shared.stats.lock().record(&record);
        if self.shared.outcomes.count(&record, arrived, now) {
            self.shared.wake_controller();
        }
        if let Some(span) = span {
            span.end_call(&record, code);
        }
        self.shared.host.record(&record, audited);
    }

    /// When a call was last answered, or [`DispatcherHandle::mark_used`] was called.
    pub(crate) fn last_used(&self) -> Instant {
        self.inner.lock().last_used
    }

    pub(crate) fn mark_used(&self, now: Instant) {
        self.inner.lock().last_used = now;
    }

    /// Waits until no call is open.
    pub(crate) async fn quiet(&self) {
        let (waiter, quiet) = oneshot::channel();
        {
            let mut inner = self.inner.lock();
            if inner.dispatcher.is_quiet() {
                return;
            }
            inner.awaiting_quiet.retain(|waiter| !waiter.is_closed());
            inner.awaiting_quiet.push(waiter);
        }
        let _ = quiet.await;
    }
}
