//! Every call that a module has taken and not answered: in its queue, or at one of its children.
//!
//! A call leaves only through [`Desk::finish`], which is what makes its answer the only one.

use crate::FailureKind::{BadRequest, Busy, Cancelled, Exited, Timeout, Unavailable, UnknownTool};
use crate::{Answer, Call, Caller, Failure, Host, Stats, control::Note, life::Generation, line::Line};
use bytesize::ByteSize;
use mesh_config::ModuleConfig;
use mesh_mcp::Arguments;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::{mpsc, oneshot};

/// How many children may end before a call could be written to them, until it is told so.
const MOST_MISSES: u8 = 3;

/// A call that has been taken.
pub(crate) struct Waiting {
    pub(crate) tool: Box<str>,
    pub(crate) arguments: Arguments,
    pub(crate) meta: String,
    pub(crate) whole: bool,
    pub(crate) progress: bool,
    pub(crate) caller: Box<dyn Caller>,
    pub(crate) arrived: Instant,
    /// How far progress can move `timeout`.
    pub(crate) extensible_to: Option<Duration>,
    /// The module's timeout, counted from arrival.
    timeout: Duration,
    /// What each report of progress earns.
    extension: Duration,
    callers_timeout: Duration,
    misses: u8,
}

impl Waiting {
    fn allowed(&self) -> Duration {
        self.timeout.min(self.callers_timeout)
    }

    fn deadline(&self) -> Instant {
        self.arrived + self.allowed()
    }

    pub(crate) fn extend(&mut self) {
        if let Some(longest) = self.extensible_to {
            let earned = Duration::from_millis((self.arrived.elapsed() + self.extension).as_millis() as u64);
            self.timeout = earned.min(longest).max(self.timeout);
        }
    }
}

pub(crate) struct Desk {
    pub(crate) config: Arc<ModuleConfig>,
    pub(crate) lines: Vec<Line>,
    pub(crate) stats: Stats,
    /// The next call must ask the control task for a child.
    pub(crate) awaits_demand: bool,
    /// When the control task will next look for calls past their deadline.
    pub(crate) armed: Option<Instant>,
    pub(crate) last_used: Instant,
    pub(crate) await_quiet: Vec<oneshot::Sender<()>>,
    queue: VecDeque<Waiting>,
    queued_bytes: usize,
    /// Why no call can be served now.
    refusal: Option<String>,
    host: Arc<dyn Host>,
    control: mpsc::UnboundedSender<Note>,
}

impl Desk {
    pub(crate) fn new(config: Arc<ModuleConfig>, host: Arc<dyn Host>, control: mpsc::UnboundedSender<Note>) -> Self {
        Self {
            config,
            lines: Vec::new(),
            stats: Stats::default(),
            awaits_demand: false,
            armed: None,
            last_used: Instant::now(),
            await_quiet: Vec::new(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            refusal: None,
            host,
            control,
        }
    }

    pub(crate) fn line(&mut self, child: Generation) -> Option<&mut Line> {
        self.lines.iter_mut().find(|line| line.child == child)
    }

    pub(crate) fn queue(&self) -> &VecDeque<Waiting> {
        &self.queue
    }

    pub(crate) fn is_quiet(&self) -> bool {
        self.queue.is_empty() && self.lines.iter().all(|line| line.sent.is_empty())
    }

    pub(crate) fn take(&mut self, call: Call, caller: Box<dyn Caller>) {
        let arrived = Instant::now();
        let admitted = match call.timeout {
            Some(Duration::ZERO) => Err(Busy.with("the call's deadline had passed when it arrived")),
            _ => self.admit(call.arguments.len()),
        };
        let arguments = match admitted.and_then(|()| Arguments::new(call.arguments).map_err(|why| BadRequest.with(why)))
        {
            Ok(arguments) => arguments,
            Err(failure) => {
                self.stats.record(&call.tool, Duration::ZERO, Some(&failure));
                return caller.answer(Err(failure));
            }
        };
        let timeout = self.config.timeout_of(&call.tool);
        let call = Waiting {
            tool: call.tool,
            arguments,
            meta: call.meta,
            whole: call.whole,
            progress: call.progress,
            caller,
            arrived,
            extensible_to: self.config.max_call_timeout,
            timeout,
            extension: timeout,
            callers_timeout: call.timeout.unwrap_or(Duration::MAX),
            misses: 0,
        };
        self.arm(call.deadline());
        self.queued_bytes += call.arguments.size();
        self.queue.push_back(call);
        self.dispatch();
        if let Some(left_waiting) = self.queue.back_mut() {
            left_waiting.arguments.detach();
        }
        if std::mem::take(&mut self.awaits_demand) {
            let _ = self.control.send(Note::Demand);
        }
    }

    fn admit(&self, size: usize) -> Result<(), Failure> {
        if let Some(cause) = &self.refusal {
            return Err(Unavailable.with(cause));
        }
        let ModuleConfig { name, max_in_flight, max_queued, max_queued_bytes, .. } = &*self.config;
        // A call that has a place at a child, and waits only for its pipe, does not count as queued. With no child,
        // one call must be let in to ask for it.
        let open = self.lines.iter().filter(|line| line.is_open());
        let places = open.map(|line| max_in_flight.saturating_sub(line.sent.len())).reduce(usize::saturating_add);
        if self.queue.len() >= places.map_or(*max_queued.max(&1), |places| places.saturating_add(*max_queued)) {
            return Err(Busy.with(format!("{name}'s queue is full: {max_queued} calls are waiting (max_queued)")));
        }
        let goes_straight_on = self.queue.is_empty() && places != Some(0);
        if self.queued_bytes + size > *max_queued_bytes && !goes_straight_on {
            let limit = ByteSize(*max_queued_bytes as u64);
            return Err(Busy.with(format!("{name}'s queue is full: it holds at most {limit} (max_queued_bytes)")));
        }
        Ok(())
    }

    fn arm(&mut self, deadline: Instant) {
        if self.armed.is_none_or(|armed| deadline < armed) {
            self.armed = Some(deadline);
            let _ = self.control.send(Note::Rearm);
        }
    }

    /// Moves calls from the queue to the least busy children, while any has room.
    pub(crate) fn dispatch(&mut self) {
        while let Some(next) = self.queue.front() {
            let free = self.lines.iter_mut().filter(|line| line.can_take(self.config.max_in_flight));
            let Some(line) = free.min_by_key(|line| line.load()) else { return };
            let listed = line.tools.contains_key(&next.tool);
            if !listed && line.stale {
                return;
            }
            let Some(call) = self.queue.pop_front() else { return };
            self.queued_bytes -= call.arguments.size();
            let of_seat =
                |seat: &&String| call.tool.strip_prefix(seat.as_str()).is_some_and(|rest| rest.starts_with('.'));
            let failure = match self.config.exclusive_seats.iter().find(of_seat).and_then(|seat| self.host.fence(seat))
            {
                _ if !listed => UnknownTool.with(unknown_tool(&self.config.name, &call.tool, line)),
                Some(Err(cause)) => Unavailable.with(cause),
                token => {
                    line.send(call, token.and_then(Result::ok));
                    continue;
                }
            };
            self.finish(call, Err(failure));
        }
    }

    /// Answers a call that has left the queue or its line.
    pub(crate) fn finish(&mut self, call: Waiting, outcome: Result<Answer, Failure>) {
        self.last_used = Instant::now();
        self.stats.record(&call.tool, self.last_used - call.arrived, outcome.as_ref().err());
        call.caller.answer(outcome);
        self.report_progress();
    }

    /// Tells those who wait for a line, or the whole desk, to have no calls.
    pub(crate) fn report_progress(&mut self) {
        for line in self.lines.iter_mut().filter(|line| line.draining && line.sent.is_empty()) {
            line.draining = false;
            let _ = self.control.send(Note::Drained(line.child));
        }
        if !self.await_quiet.is_empty() && self.is_quiet() {
            self.await_quiet.clear();
        }
    }

    fn fail_queued(&mut self, which: impl Fn(&Waiting) -> bool, failure: impl Fn(&Waiting) -> Failure) {
        if !self.queue.iter().any(&which) {
            return;
        }
        let (failed, kept) = std::mem::take(&mut self.queue).into_iter().partition(which);
        self.queue = kept;
        for call in failed {
            self.queued_bytes -= call.arguments.size();
            let failure = failure(&call);
            self.finish(call, Err(failure));
        }
    }

    fn fail_sent(&mut self, reason: &str, which: impl Fn(&Waiting) -> bool, failure: impl Fn(&Waiting) -> Failure) {
        let withdrawn: Vec<_> = self.lines.iter_mut().flat_map(|line| line.withdraw(reason, &which)).collect();
        for call in withdrawn {
            let failure = failure(&call);
            self.finish(call, Err(failure));
        }
        self.dispatch();
    }

    /// Answers the calls that are past their deadline, and notes the next one.
    pub(crate) fn expire(&mut self, now: Instant) {
        let name = self.config.name.clone();
        let late = |call: &Waiting| call.deadline() <= now;
        let waits_for = if self.lines.iter().any(Line::is_open) { "was busy" } else { "was starting" };
        self.fail_queued(late, |call| {
            Busy.with(format!("the call waited {:?} in {name}'s queue while its bundle {waits_for}", call.allowed()))
        });
        for line in &mut self.lines {
            // A caller's impatience says nothing about the child.
            if line.sent.values().any(|sent| sent.call.arrived + sent.call.timeout <= now) {
                line.timed_out_at = Some(line.heard);
                line.orders.probe.notify_one();
            }
        }
        self.fail_sent("timeout", late, |call| {
            Timeout.with(format!("{name}'s bundle did not answer tools/call in {:?}", call.allowed()))
        });
        let sent = self.lines.iter().flat_map(|line| line.sent.values().map(|sent| &sent.call));
        self.armed = self.queue.iter().chain(sent).map(Waiting::deadline).min();
    }

    pub(crate) fn cancel(&mut self, key: &str) {
        let named = |call: &Waiting| call.caller.key() == Some(key);
        let failure = |_: &Waiting| Cancelled.with("the caller cancelled the call");
        self.fail_queued(named, failure);
        self.fail_sent("cancelled by the caller", named, failure);
    }

    /// Tells the queue, and every call from now on, why it cannot be served; or with `None` lets calls in again.
    pub(crate) fn refuse(&mut self, cause: Option<&str>) {
        self.refusal = cause.map(str::to_owned);
        if let Some(cause) = cause {
            self.fail_queued(|_| true, |_| Unavailable.with(cause));
        }
    }

    /// Gives up on the calls at every child.
    pub(crate) fn abandon(&mut self, message: &str) {
        self.fail_sent("the module is stopping", |_| true, |_| Exited.with(message));
    }

    /// Forgets a child. What reached it is told `cause`; what never did goes back to the head of the queue.
    pub(crate) fn hang_up(&mut self, child: Generation, cause: &str) {
        let Some(at) = self.lines.iter().position(|line| line.child == child) else { return };
        let line = self.lines.remove(at);
        let mut sent: Vec<_> = line.sent.into_values().collect();
        sent.sort_by_key(|sent| std::cmp::Reverse(sent.position));
        for crate::line::Sent { mut call, position, .. } in sent {
            call.misses += 1;
            if position >= line.outbox.written() && call.misses < MOST_MISSES && self.refusal.is_none() {
                self.queued_bytes += call.arguments.size();
                self.queue.push_front(call);
            } else {
                self.finish(call, Err(Exited.with(cause)));
            }
        }
        self.dispatch();
    }
}

fn unknown_tool(module: &str, tool: &str, line: &Line) -> String {
    let tool = &tool[..tool.floor_char_boundary(128)];
    match line.tools.keys().min_by_key(|name| (strsim::damerau_levenshtein(tool, name), &**name)) {
        Some(nearest) => format!("{module} has no tool {tool:?}; the nearest is {nearest:?}"),
        None => format!("{module} has no tool {tool:?}; it lists no tools"),
    }
}
