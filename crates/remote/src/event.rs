//! What a session's tasks report.

use crate::fault::Fault;
use bytes::Bytes;
use mesh_mcp::json;
use tokio::sync::mpsc;

/// What has come from the server.
#[derive(Debug)]
pub enum Event {
    /// A message on one line. `related` is the request on whose stream it came.
    Message { line: Bytes, related: Option<u64> },
    /// The request with this id will get no response. With no id, it was a notification or an answer.
    Failed { id: Option<u64>, message: Bytes, fault: Fault },
    /// The session is over, though no request has failed over it.
    Ended(Fault),
}

pub(crate) enum Report {
    Event(Event),
    /// The exchange with this key has nothing more to say.
    Done(Key),
}

/// Names an exchange.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Key {
    Request(u64),
    /// A notification or an answer, by its number.
    Other(u64),
}

/// The way from a task to its session. A task waits here while the session's owner takes nothing, which slows the server.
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
