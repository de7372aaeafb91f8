//! What a session's tasks report.

use crate::fault::Fault;
use crate::outgoing::answered_ids;
use bytes::Bytes;
use mesh_mcp::json;
use tokio::sync::mpsc;

/// What has come from the server.
#[derive(Debug)]
pub enum Event {
    /// A message on one line. `related` is the request on whose stream it came.
    Message { line: Bytes, related: Option<u64> },
    /// The request with this id will get no response.
    Failed { id: u64, request: Bytes, fault: Fault },
    /// For the log. It follows "the server", as a fault's cause does.
    Warning(String),
    /// The session is over, though no request has failed over it.
    Ended(Fault),
}

pub(crate) enum Report {
    Event(Event),
    /// The exchange of the request with this id has nothing more to say.
    Done(u64),
    /// That request has been answered on another stream than its own.
    AnsweredElsewhere(u64),
}

/// The way from a task to its session. A task waits here while the session's owner takes nothing, which slows the
/// server.
#[derive(Clone)]
pub(crate) struct Reporter(pub(crate) mpsc::Sender<Report>);

impl Reporter {
    pub(crate) async fn report(&self, report: Report) {
        // The session has been dropped, which aborts this task too.
        let _ = self.0.send(report).await;
    }

    pub(crate) async fn event(&self, event: Event) {
        self.report(Report::Event(event)).await;
    }

    /// It never waits, and is dropped if too much else does.
    pub(crate) fn warn(&self, text: String) {
        let _ = self.0.try_send(Report::Event(Event::Warning(text)));
    }

    /// A message that is not the response to the request `related`, on whose stream it came.
    pub(crate) async fn other_message(&self, text: String, related: Option<u64>) {
        let answered = answered_ids(&text);
        self.message(text, related).await;
        for id in answered {
            self.report(Report::AnsweredElsewhere(id)).await;
        }
    }

    /// Unlike stdio, HTTP lets a message span lines.
    pub(crate) async fn message(&self, text: String, related: Option<u64>) {
        let line = match json::one_line(&text) {
            std::borrow::Cow::Owned(line) => line,
            std::borrow::Cow::Borrowed(_) => text,
        };
        self.event(Event::Message { line: line.into(), related }).await;
    }

    /// Speaks for a server whose own notification may have been missed.
    pub(crate) async fn tools_may_have_changed(&self) {
        let line = Bytes::from_static(br#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}"#);
        self.event(Event::Message { line, related: None }).await;
    }
}
