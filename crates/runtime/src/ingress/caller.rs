//! A caller on the bus: its one reply, and the progress, notifications and questions that come before it.

use crate::access::{Access, Pass};
use crate::bus::ReplyTo;
use crate::module::ModuleBus;
use async_nats::{HeaderMap, HeaderValue, RequestErrorKind, Subject};
use mesh_mcp::code;
use mesh_mcp::json::{self, Object};
use mesh_protocol::{ErrorKind, FailureBody, header};
use mesh_supervisor::{Answer, Asking, Caller, Channel, Failure, Listener, Listing, Reply, TooLarge, Tool};
use std::sync::Arc;

/// How much of a module's progress and notifications may wait for the bus. More is dropped, so that replies find room.
const MOST_UNSENT_REPORTS: usize = 4 * 1024 * 1024;
/// What a report counts for beside its bytes.
const REPORT_OVERHEAD: usize = 1024;

pub(super) struct BusCaller {
    pub(super) module: Arc<ModuleBus>,
    pub(super) reply_to: Option<ReplyTo>,
    pub(super) progress_to: Option<Subject>,
    pub(super) notify_to: Option<Subject>,
    pub(super) ask_to: Option<Subject>,
    /// Where it differs from the reply subject.
    pub(super) call_id: Option<Box<str>>,
    /// If the module has access rules.
    pub(super) pass: Option<Box<Pass>>,
    /// The token of its session's own child, if that has the call.
    session_child: Option<Arc<str>>,
}

impl BusCaller {
    pub(super) fn new(module: Arc<ModuleBus>, reply_to: Option<ReplyTo>) -> Self {
        Self {
            module,
            reply_to,
            progress_to: None,
            notify_to: None,
            ask_to: None,
            call_id: None,
            pass: None,
            session_child: None,
        }
    }

    /// The headers that say which call a notification or a question belongs to.
    fn call_headers(&self) -> HeaderMap {
        let mut headers = HeaderMap::new();
        if let Some(id) = self.second_key().or(self.key()).and_then(|id| id.parse::<HeaderValue>().ok()) {
            headers.insert(header::CALL_ID, id);
        }
        headers
    }

    /// `is_located` says that what follows the reply must come to this node.
    fn reply_headers(&self, omitted: usize, is_located: bool) -> Option<HeaderMap> {
        let is_located = is_located || self.session_child.is_some();
        if omitted == 0 && !is_located {
            return None;
        }

        let mut headers = HeaderMap::new();
        if omitted > 0 {
            headers.insert(header::OMITTED_PARTS, omitted.to_string());
        }
        if is_located {
            headers.insert(header::NODE, self.module.bus.node.as_str());
            headers.insert(header::MODULE, &*self.module.name);
        }
        if let Some(child) = &self.session_child {
            headers.insert(header::SESSION_CHILD, &**child);
        }
        Some(headers)
    }
}

impl Caller for BusCaller {
    fn answer(self: Box<Self>, outcome: Result<Answer, Failure>) {
        let _ = self.deliver(outcome);
    }

    fn deliver(mut self: Box<Self>, outcome: Result<Answer, Failure>) -> Result<(), TooLarge> {
        let Some(to) = self.reply_to.take() else { return Ok(()) };
        let ModuleBus { bus, name, .. } = &*self.module;

        match outcome {
            Ok(mut answer) => {
                if let Some(pass) = &self.pass {
                    pass.filter(&mut answer);
                }
                bus.reply(to, name, self.reply_headers(answer.omitted, answer.is_located), answer.body)
            }
            Err(failure) => {
                let kind = failure.kind_on_bus();
                let mut body = FailureBody::new(kind, &failure.message, name, &bus.node);
                body.error.rpc = failure.rpc;
                body.error.retry_after_ms = failure.retry_after.map(|wait| wait.as_millis() as u64);

                let headers = self.reply_headers(0, false).filter(|_| kind != ErrorKind::SessionLost);
                bus.reply_failure(to, headers.unwrap_or_default(), body);
                Ok(())
            }
        }
    }

    fn permit(&mut self, listing: &Arc<Listing>) -> Result<(), Failure> {
        self.pass.as_mut().map_or(Ok(()), |pass| pass.permit(listing))
    }

    fn may_see(&self, tool: &Tool) -> bool {
        self.pass.as_ref().is_none_or(|pass| pass.shows_tool(tool))
    }

    fn join_session(&mut self, child: &Arc<str>) {
        self.session_child = Some(child.clone());
    }

    fn progress(&self, report: String) {
        let Some(subject) = &self.progress_to else { return };

        let mut headers = None;
        if self.key() == Some(subject) {
            headers.get_or_insert_with(HeaderMap::new).insert(header::PROGRESS, "true");
        }
        send_report(&self.module, subject, headers, report);
    }

    fn second_key(&self) -> Option<&str> {
        self.call_id.as_deref()
    }

    fn key(&self) -> Option<&str> {
        Some(&self.reply_to.as_ref()?.subject)
    }

    fn address(&self, channel: Channel) -> Option<&str> {
        match channel {
            Channel::Notifications => self.notify_to.as_deref(),
            Channel::Questions => self.ask_to.as_deref(),
        }
    }

    fn listener(&self) -> Option<Box<dyn Listener>> {
        let subject = self.notify_to.clone()?;
        let access = self.pass.as_ref().map(|pass| pass.access().clone());
        Some(Box::new(BusListener { module: self.module.clone(), subject, headers: self.call_headers(), access }))
    }

    fn ask(&self, method: &str, params: &str) -> Option<Asking> {
        let subject = self.ask_to.clone()?;
        let question = async_nats::Request::new().headers(self.call_headers()).payload(message(method, params).into());

        let bus = &self.module.bus;
        let client = bus.client();
        let unique = client.new_inbox();
        let answer_to = bus.subjects.answer(&bus.node, unique.rsplit('.').next().unwrap_or_default());
        Some(Box::pin(ask(client, subject, question, answer_to, self.listener())))
    }
}

fn message(method: &str, params: &str) -> String {
    Object::new().string("method", method).json("params", params).finish()
}

fn send_report(module: &ModuleBus, subject: &Subject, headers: Option<HeaderMap>, report: String) {
    let ModuleBus { bus, unsent_reports, .. } = module;
    if unsent_reports.size() < MOST_UNSENT_REPORTS && !bus.is_half_congested() {
        let size = report.len() + REPORT_OVERHEAD;
        bus.send(subject.clone(), headers, unsent_reports.count(report.into(), size));
    }
}

struct BusListener {
    module: Arc<ModuleBus>,
    subject: Subject,
    headers: HeaderMap,
    access: Option<Access>,
}

impl Listener for BusListener {
    fn notify(&self, method: &str, params: &str) {
        // An update may name a part of the resource that was subscribed to, which no rule need grant.
        if let Some(access) = self.access.as_ref().filter(|_| method == "notifications/resources/updated")
            && !json::string_member(params, "uri").is_some_and(|uri| access.shows_resource(&uri))
        {
            return;
        }
        send_report(&self.module, &self.subject, Some(self.headers.clone()), message(method, params));
    }
}

async fn ask(
    client: async_nats::Client,
    subject: Subject,
    question: async_nats::Request,
    answer_to: String,
    listener: Option<Box<dyn Listener>>,
) -> Reply {
    let mut withdrawal = Withdrawal { listener, answer_to: answer_to.clone() };
    let answer = client.send_request(subject, question.inbox(answer_to).timeout(None)).await;
    withdrawal.listener = None;

    match answer {
        Ok(answer) => read_reply(&answer.payload),
        Err(error) if error.kind() == RequestErrorKind::NoResponders => Reply::Absent,
        Err(error) => failed(&format!("the question could not be sent: {error}")),
    }
}

fn read_reply(body: &[u8]) -> Reply {
    let members = str::from_utf8(body).ok().and_then(|text| json::members(text, ["result", "error"]));
    match members {
        Some([_, Some(error)]) if error.starts_with('{') => Reply::Error(json::one_line(error).into_owned()),
        Some([_, Some(words)]) => failed(&json::display(words)),
        Some([Some(result), None]) if result.starts_with('{') => Reply::Result(json::one_line(result).into_owned()),
        _ => failed(r#"the caller's answer is neither {"result": {…}} nor {"error": {…}}"#),
    }
}

fn failed(message: &str) -> Reply {
    Reply::Error(Object::new().number("code", code::INTERNAL_ERROR).string("message", message).finish())
}

/// When dropped with a listener, tells the caller that the question with this reply subject needs no answer any more.
struct Withdrawal {
    listener: Option<Box<dyn Listener>>,
    answer_to: String,
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        if let Some(listener) = &self.listener {
            listener.notify("notifications/cancelled", &Object::new().string("requestId", &self.answer_to).finish());
        }
    }
}
