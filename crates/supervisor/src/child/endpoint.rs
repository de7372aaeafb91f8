//! Joins a child's transport to its connection, and acts on the requests and notifications that the child sends.

use super::ChildTask;
use crate::dispatcher::{ChildConnection, Waiter};
use crate::host::Host;
use crate::publication::{Publication, Receipt};
use crate::secrets::Secrets;
use crate::transport::Endpoint;
use bytes::Bytes;
use mesh_mcp::code::{INVALID_PARAMS, PARSE_ERROR, SERVER_ERROR};
use mesh_mcp::json::{self, Object};
use mesh_mcp::{Incoming, RpcError};
use mesh_process::Tail;
use std::borrow::Cow;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

pub(super) struct ChildEndpoint<'a> {
    task: &'a ChildTask,
    secrets: &'a Secrets,
    /// Where this child's events go.
    events: Arc<dyn Host>,
    /// Only the child's own requests can saturate the connection, so it is not checked after a response.
    may_be_saturated: bool,
    last_unreadable: Option<String>,
    /// The lines that were no messages, among which the JVM reports a crash.
    unreadable: Tail,
    has_refused_revision: bool,
    has_warned_of_shared_log: bool,
    /// When the lines that are being handled were read.
    read_at: Instant,
}

impl Endpoint for ChildEndpoint<'_> {
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<()> {
        if self.may_be_saturated {
            self.may_be_saturated = self.with_connection(|connection| connection.is_saturated()) == Some(true);
        }

        // `poll_send` runs next, and leaves the waker with the connection.
        if self.may_be_saturated { Poll::Pending } else { Poll::Ready(()) }
    }

    fn note_input(&mut self) {
        self.read_at = Instant::now();
        self.task.dispatcher.with_at(self.read_at, |dispatcher| {
            dispatcher.note_output(self.task.id);

            // `poll_send` runs next anyway, so this task need not wake itself for what it is about to queue.
            if let Some(connection) = dispatcher.connection(self.task.id) {
                connection.set_writer(None);
            }
        });
    }

    fn receive(&mut self, line: Bytes) {
        // `from_utf8` is several times faster than the lossy form on valid text.
        let text = str::from_utf8(&line).map_or_else(|_| String::from_utf8_lossy(&line), Cow::Borrowed);
        let text = text.trim_ascii().trim_start_matches('\u{feff}');
        if text.is_empty() {
            return;
        }

        let (child, now) = (self.task.id, self.read_at);
        for incoming in self.task.dispatcher.with_at(now, |dispatcher| dispatcher.receive(child, &line, text, now)) {
            match incoming {
                Incoming::Response { waiter, response } => {
                    if let Waiter::Node(waiter) = waiter {
                        let result = response.result().map(str::to_owned);
                        self.has_refused_revision |= result.as_ref().is_err_and(RpcError::refuses_revision);
                        let _ = waiter.send(result);
                    }
                }
                Incoming::BrokenResponse { waiter } => {
                    if let Waiter::Node(waiter) = waiter {
                        let _ = waiter.send(self.salvage(text));
                    }
                }
                Incoming::BrokenRequest { id } => {
                    self.may_be_saturated = true;
                    self.skip(text);
                    self.respond(id, Err((PARSE_ERROR, &format!("the request is no JSON: {}", self.fault(text)))));
                }
                Incoming::Progress { id, progress, total, message } => {
                    let report = Object::new().optional("progress", progress).optional("total", total);
                    self.progress(id, report, message);
                }
                Incoming::Request { id, method, params } => {
                    self.may_be_saturated = true;
                    self.handle(id, &method, params);
                }
                Incoming::Late { .. } => {}
                Incoming::Unreadable => self.skip(text),
            }
        }
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        mut write: impl FnMut(&mut Context<'_>, &[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<()>> {
        self.task.dispatcher.with(|dispatcher| {
            loop {
                // Each response that was read, and each write, may have made room for a queued call.
                dispatcher.dispatch();
                let Some(connection) = dispatcher.connection(self.task.id) else { return Poll::Pending };

                if connection.unwritten() > 0 {
                    let mut slices = [IoSlice::new(&[]); 8];
                    let filled = connection.output(&mut slices);
                    if let Poll::Ready(count) = write(cx, &slices[..filled])? {
                        connection.advance(count);
                        continue;
                    }
                }

                if self.may_be_saturated && !connection.is_saturated() {
                    // Reading was paused, and the writes have made room.
                    cx.waker().wake_by_ref();
                }
                connection.set_writer(Some(cx.waker().clone()));
                return Poll::Pending;
            }
        })
    }
}

impl<'a> ChildEndpoint<'a> {
    pub(super) fn new(task: &'a ChildTask, secrets: &'a Secrets) -> Self {
        let host = &task.shared.host;
        let events = host.events_for(task.config()).unwrap_or_else(|| host.clone());
        Self {
            task,
            secrets,
            events,
            may_be_saturated: false,
            last_unreadable: None,
            unreadable: Tail::default(),
            has_refused_revision: false,
            has_warned_of_shared_log: false,
            read_at: Instant::now(),
        }
    }

    /// The cause of a crash, if the child's runtime reported one on stdout.
    pub(super) fn crash_on_stdout(&self) -> Option<String> {
        self.unreadable.crash_on_stdout()
    }

    /// The start of the last line that was no message.
    pub(super) fn into_last_unreadable(self) -> Option<String> {
        self.last_unreadable
    }

    /// Whether the child has said that it does not speak the revision that it was offered.
    pub(super) fn has_refused_revision(&self) -> bool {
        self.has_refused_revision
    }

    /// Reads what it can of a broken answer to the node, so that one tool's `NaN` does not hide all the others.
    fn salvage(&self, line: &str) -> Result<String, RpcError> {
        let fault = self.fault(line);
        let Some(result) = mesh_mcp::salvage_result(line) else {
            return Err(RpcError::read(&json::quote(&format!("its answer is no JSON: {fault}"))));
        };
        self.task.shared.log.mistake(&format!("read NaN as null and Infinity as the largest number: {fault}"));
        Ok(result)
    }

    fn fault(&self, line: &str) -> String {
        json::describe_fault(&self.secrets.mask_line(line))
    }

    /// Handles a request, or with no `id` a notification.
    fn handle(&mut self, id: Option<&str>, method: &str, params: &str) {
        let (child, now) = (self.task.id, self.read_at);
        let dispatcher = &self.task.dispatcher;

        match (method, id) {
            ("mesh/publish", _) => self.publish(id, params),
            ("ping", Some(id)) => self.respond(id, Ok(())),
            (_, Some(id)) => self.ask(id, method, params),
            ("notifications/message", None) => {
                self.log(params);
                self.notify_caller(method, &self.secrets.mask_json(params));
            }
            ("notifications/elicitation/complete", None) => {
                dispatcher.with(|dispatcher| dispatcher.report_completion(child, method, params));
            }
            ("notifications/cancelled", None) => {
                let request_id = json::member(Some(params), "requestId").unwrap_or_default();
                dispatcher.with(|dispatcher| dispatcher.cancel_question(child, request_id, now));
            }
            ("notifications/tools/list_changed", None) => {
                dispatcher.with(|dispatcher| dispatcher.set_tools_stale(child, true));
                self.task.signals.list_again.notify_one();
            }
            ("notifications/resources/list_changed", None) => self.task.signals.resources_changed.notify_one(),
            ("notifications/prompts/list_changed", None) => self.task.signals.prompts_changed.notify_one(),
            ("notifications/resources/updated", None) => {
                dispatcher.with(|dispatcher| dispatcher.report_update(child, method, params));
            }
            ("notifications/tasks/status", None) => {
                dispatcher.with(|dispatcher| dispatcher.report_task_status(child, method, params, now));
            }
            (_, None) => {}
        }
    }

    fn ask(&self, id: &str, method: &str, params: &str) {
        let asked = self
            .task
            .dispatcher
            .with(|dispatcher| dispatcher.ask_caller(self.task.id, id, method, params, self.read_at));
        let Err(refusal) = asked else { return };

        self.task.shared.log.mistake(&format!("refused a request: {}", self.secrets.mask(&refusal.with_advice())));
        self.respond(id, Err((refusal.code, &refusal.message)));
    }

    fn notify_caller(&mut self, method: &str, params: &str) {
        let outcome = self
            .task
            .dispatcher
            .with(|dispatcher| dispatcher.notify_caller(self.task.id, method, params, self.read_at));
        if let Err(unowned) = outcome
            && !std::mem::replace(&mut self.has_warned_of_shared_log, true)
        {
            let advice = unowned.advice().map(|advice| format!("; {advice}")).unwrap_or_default();
            self.task.shared.log.info(&format!("a log message went to no caller: {}{advice}", unowned.cause()));
        }
    }

    fn progress(&self, request_id: u64, report: Object, message: Option<&str>) {
        let message = message.map(|message| self.secrets.mask_json(message));
        let report = report.optional("message", message.as_deref()).finish();
        self.task.dispatcher.with(|dispatcher| dispatcher.progress(self.task.id, request_id, report, Instant::now()));
    }

    fn log(&self, params: &str) {
        let parts = json::members(params, ["level", "logger", "data"]).unwrap_or_default();
        let is_debug = parts[0] == Some("\"debug\"");
        if is_debug && self.task.dispatcher.with(|dispatcher| dispatcher.logs_debug_for_callers(self.task.id)) {
            return;
        }

        let parts: Vec<_> = parts.into_iter().flatten().map(json::display).collect();

        for line in self.secrets.mask(&parts.join(": ")).lines() {
            if !self.task.shared.log.bundle(line) {
                break;
            }
        }
    }

    fn skip(&mut self, text: &str) {
        let what = if self.task.config().is_remote() { "an event" } else { "a line on stdout" };
        let shown = format!("{:.120}", self.secrets.mask_line(text));
        self.task.shared.log.mistake(&format!("skipped {what} that is no JSON-RPC message: {shown}"));
        self.unreadable.push(format!("{shown}\n").as_bytes());
        self.last_unreadable = Some(mesh_process::printable(shown.as_bytes()).into_owned());
    }

    fn publish(&self, id: Option<&str>, params: &str) {
        let mut event = match Publication::read(params) {
            Ok(event) => event,
            Err(cause) => return self.refuse_event(id, INVALID_PARAMS, &cause),
        };
        if let Some(allowed) = &self.task.config().publish
            && !allowed.iter().any(|pattern| event.matches(pattern))
        {
            let cause = format!("{} may not publish {}: publish = {allowed:?}", self.task.shared.name, event.event);
            return self.refuse_event(id, SERVER_ERROR, &cause);
        }
        let Some(deferred) = self.with_connection(|connection| connection.defer(id, params.len())) else { return };

        if mesh_telemetry::is_on() && !event.has_header("traceparent") {
            self.task.dispatcher.with(|dispatcher| {
                if let Some(span) = dispatcher.publishing_span(self.task.id, Instant::now()) {
                    event.join_trace(span);
                }
            });
        }

        // The event may be confirmed after this child has ended.
        let child = self.task.id;
        let shared = self.task.shared.clone();
        let dispatcher = self.task.dispatcher.clone();
        let receipt = Receipt::new(move |outcome| {
            match outcome {
                Ok(()) => shared.stats.lock().events += 1,
                Err(cause) => {
                    shared.log.mistake(&format!("an event failed: {cause}"));
                    shared.stats.lock().events_failed += 1;
                }
            }
            dispatcher.with(|dispatcher| {
                if let Some(connection) = dispatcher.connection(child) {
                    connection.complete(deferred, outcome.map_err(|cause| (SERVER_ERROR, cause)));
                }
            });
        });
        self.events.publish(event, receipt);
    }

    fn refuse_event(&self, id: Option<&str>, code: i32, cause: &str) {
        let cause = self.secrets.mask(cause);
        self.task.shared.log.mistake(&format!("refused an event: {cause}"));
        self.task.shared.stats.lock().events_failed += 1;

        if let Some(id) = id {
            self.respond(id, Err((code, &cause)));
        }
    }

    fn respond(&self, id: &str, outcome: Result<(), (i32, &str)>) {
        self.with_connection(|connection| connection.respond(id, outcome));
    }

    fn with_connection<T>(&self, operation: impl FnOnce(&mut ChildConnection) -> T) -> Option<T> {
        self.task.dispatcher.with(|dispatcher| dispatcher.connection(self.task.id).map(operation))
    }
}
