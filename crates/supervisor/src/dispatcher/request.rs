//! A call that has been taken: what it asks, and who waits for it.

use super::Finished;
use super::clock::Clock;
use crate::call::{Answer, Call, Caller, Failure, FailureKind, InFlight, Recording};
use crate::capabilities;
use bytes::Bytes;
use mesh_config::ModuleConfig;
use mesh_mcp::json::Object;
use mesh_mcp::{Arguments, Params, Shape};
use mesh_protocol::{LogLevel, Method, Origin};
use std::time::Instant;

pub(crate) struct Request {
    /// The tool's name, or else the method's.
    pub(super) tool: Box<str>,
    /// `None` for a call to a tool.
    pub(super) method: Option<Method>,
    /// A tool's. Empty while a connection has them, unless the child may want them again.
    pub(super) arguments: Arguments,
    /// All else that the caller has sent.
    pub(super) params: Params,
    /// The task that it is about, by the id that callers know.
    pub(super) task: Option<Box<str>>,
    /// How the result is read. Whether the tool has an `outputSchema` is known only once a child is chosen.
    pub(super) shape: Shape,
    /// How many children have ended with this call unwritten.
    pub(super) attempts: u8,
    /// Whether a remote server has turned it away already, for want of a session.
    pub(super) was_refused: bool,
    /// How often it has been answered `input_required`.
    pub(super) rounds: u8,
    /// Its id at the child that has it.
    pub(super) number: u64,
    pub(super) clock: Clock,
    pub(super) log_level: Option<LogLevel>,
    pub(super) accepts_input_required: bool,
    pub(super) origin: Origin,
    pub(super) recording: Recording,
    pub(super) caller: Box<dyn Caller>,
    reports_progress: bool,
}

/// Takes a call's JSON out of it, checked.
pub(super) fn check(call: &mut Call, config: &ModuleConfig) -> Result<(Arguments, Params), Failure> {
    let body = std::mem::take(&mut call.arguments);
    let meta = std::mem::take(&mut call.meta);
    read(call, body, meta, config)
}

pub(super) fn read(
    call: &Call,
    body: Bytes,
    meta: Object,
    config: &ModuleConfig,
) -> Result<(Arguments, Params), Failure> {
    let Some(method) = call.method else {
        let arguments = Arguments::new(body).map_err(|why| FailureKind::BadRequest.with(why))?;
        let params = Params::read(&call.params, &["name", "arguments"], meta);
        return Ok((arguments, params.map_err(|why| FailureKind::BadRequest.with(format!("the extra params {why}")))?));
    };

    let text = str::from_utf8(&body).map_err(|error| format!("are not UTF-8: {error}"));
    let params = text.and_then(|text| Params::read(text, &[], meta));
    let params = params.map_err(|why| FailureKind::BadRequest.with(format!("the params {why}")))?;
    if let Some(what) = capabilities::withheld(config, method, &params) {
        return Err(FailureKind::UnknownTool.with(format!("{} does not offer {what}; see its `offer`", config.name)));
    }
    Ok((Arguments::default(), params))
}

impl Request {
    pub(super) fn new(
        call: Call,
        (arguments, params): (Arguments, Params),
        caller: Box<dyn Caller>,
        config: &ModuleConfig,
        now: Instant,
    ) -> Self {
        let timeout = if call.method.is_some() { config.call_timeout } else { config.timeout_of(&call.tool) };
        Self {
            tool: call.tool,
            method: call.method,
            arguments,
            params,
            task: None,
            shape: if call.whole || call.method.is_some() { Shape::Whole } else { Shape::Text },
            attempts: 0,
            was_refused: false,
            rounds: 0,
            number: 0,
            clock: Clock::start(timeout, config.max_call_timeout, call.timeout, now),
            log_level: call.log_level,
            accepts_input_required: call.accepts_input_required,
            origin: call.origin,
            recording: call.recording,
            caller,
            reports_progress: call.progress,
        }
    }

    pub(super) fn method_name(&self) -> &'static str {
        self.method.map_or("tools/call", Method::name)
    }

    /// What it counts for in a queue. It does not change there.
    pub(super) fn size(&self) -> usize {
        self.arguments.size() + self.params.size()
    }

    pub(super) fn has_key(&self, which: &dyn Fn(&Origin, &str) -> bool) -> bool {
        [self.caller.key(), self.caller.second_key()].into_iter().flatten().any(|key| which(&self.origin, key))
    }

    /// Whether the bundle is to be asked for progress.
    pub(super) fn needs_progress(&self) -> bool {
        self.reports_progress || self.clock.counts_progress()
    }

    pub(super) fn progress(&mut self, report: String, now: Instant) {
        self.clock.note_progress(now);
        if self.reports_progress {
            self.caller.progress(report);
        }
    }

    /// It goes back to the queue, since the child that it was handed to never saw it.
    pub(super) fn note_unsent(&mut self) {
        if self.rounds == 0 {
            self.clock.sent = None;
        }
    }

    pub(super) fn describe(&self, queued: bool, now: Instant) -> InFlight {
        InFlight {
            tool: self.tool.to_string(),
            age: now - self.clock.arrived,
            queued,
            caller: self.origin.name().to_owned(),
            at_bundle: self.clock.sent.map(|sent| now - sent),
        }
    }

    pub(super) fn finish(self, outcome: Result<Answer, Failure>) -> Finished {
        let Self { tool, method, clock, origin, recording, caller, .. } = self;
        Finished { tool, method, arrived: clock.arrived, sent: clock.sent, origin, recording, caller, outcome }
    }
}
