//! From a request on the bus to a call, and from its outcome to the one reply.

use crate::bus::{Bus, ReplyTo};
use async_nats::{HeaderMap, Message, Subject};
use mesh_client::{ErrorKind, decode_tool, header};
use mesh_supervisor::{Answer, Call, Caller, Failure, FailureKind, Module};
use std::{sync::Arc, time::Duration};

/// One module's place on the bus.
pub(crate) struct Counter {
    pub(crate) bus: Arc<Bus>,
    pub(crate) module: String,
}

struct BusCaller {
    counter: Arc<Counter>,
    reply_to: Option<ReplyTo>,
    progress_to: Option<Subject>,
}

impl Caller for BusCaller {
    fn answer(self: Box<Self>, outcome: Result<Answer, Failure>) {
        let (Counter { bus, module }, Some(to)) = (&*self.counter, self.reply_to) else { return };
        match outcome {
            Ok(Answer { body, omitted: 0, .. }) => bus.answer(to, module, None, body),
            Ok(Answer { body, omitted, .. }) => {
                let mut headers = HeaderMap::new();
                headers.insert(header::OMITTED_PARTS, omitted.to_string());
                bus.answer(to, module, Some(headers), body);
            }
            Err(failure) => bus.fail(to, module, kind_of(failure.kind), &failure.message),
        }
    }

    fn progress(&self, report: String) {
        if let Some(subject) = self.progress_to.as_ref().filter(|_| !self.counter.bus.is_clogged()) {
            self.counter.bus.send(subject.clone(), None, report.into());
        }
    }

    fn key(&self) -> Option<&str> {
        Some(&self.reply_to.as_ref()?.subject)
    }
}

pub(crate) fn kind_of(kind: FailureKind) -> ErrorKind {
    match kind {
        FailureKind::BadRequest => ErrorKind::BadRequest,
        FailureKind::UnknownTool => ErrorKind::UnknownTool,
        FailureKind::Busy => ErrorKind::Busy,
        FailureKind::Cancelled => ErrorKind::Cancelled,
        FailureKind::ToolError => ErrorKind::ToolError,
        FailureKind::Exited => ErrorKind::Exited,
        FailureKind::Unavailable => ErrorKind::Unavailable,
        FailureKind::Timeout => ErrorKind::Timeout,
    }
}

/// Hands a request to its module. The tool's name is the subject from `name_at` on.
pub(crate) fn take(counter: &Arc<Counter>, module: &Module, mut message: Message, name_at: usize) {
    let bus = &counter.bus;
    let Ok(reply_to) = bus.reply_to(&mut message) else { return };
    let mut call = Call::new(decode_tool(&message.subject[name_at..]), message.payload);
    let mut caller = BusCaller { counter: counter.clone(), reply_to, progress_to: None };
    let refusal = match message.headers.map(|headers| read_headers(&headers, &mut call, &mut caller)) {
        Some(Err(why)) => (ErrorKind::BadRequest, why),
        _ if bus.is_clogged() => (ErrorKind::Busy, "the bus has not yet taken the node's earlier replies".to_owned()),
        _ => return module.call(call, Box::new(caller)),
    };
    if let Some(to) = caller.reply_to {
        bus.fail(to, &counter.module, refusal.0, &refusal.1);
    }
}

fn read_headers(headers: &HeaderMap, call: &mut Call, caller: &mut BusCaller) -> Result<(), String> {
    let get = |name| header::get(Some(headers), name);
    if let Some(text) = get(header::TIMEOUT_MS) {
        let bad = |_| format!("{} must be a whole number of milliseconds, not {text:?}", header::TIMEOUT_MS);
        call.timeout = Some(Duration::from_millis(text.parse().map_err(bad)?));
    }
    if let Some(text) = get(header::RESULT) {
        call.whole = text.eq_ignore_ascii_case("full");
        if !call.whole {
            return Err(format!("{} can only be `full`, not {text:?}", header::RESULT));
        }
    }
    for name in ["traceparent", "tracestate"] {
        get(name).into_iter().for_each(|value| call.add_meta(name, value));
    }
    if let Some(subject) = get(header::PROGRESS_TO) {
        let same_inbox = caller.key().is_some_and(|reply| reply.split('.').next() == subject.split('.').next());
        // Unlike a reply subject, this one has not been through the server's parser.
        let printable = subject.len() <= 512 && subject.bytes().all(|byte| byte.is_ascii_graphic());
        if !(same_inbox && printable && caller.counter.bus.may_answer_at(subject)) {
            return Err(format!("{} must be a subject in the same inbox as the reply subject", header::PROGRESS_TO));
        }
        (call.progress, caller.progress_to) = (true, Some(subject.into()));
    }
    Ok(())
}
