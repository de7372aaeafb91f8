//! Keeps a session's calls with its child: finds the node before the first, and follows what the replies say.

use crate::options::{Options, Target};
use crate::session::{Place, Session};
use crate::{Client, Error, ErrorKind, header};
use async_nats::{HeaderMap, Message};
use bytes::Bytes;
use mesh_protocol::FailureBody;

impl Client {
    /// Has the nodes stop the children of this handle's session once they are idle. A later call begins anew.
    pub async fn end_session(&self) {
        let Some(session) = self.speaker().session.as_ref().filter(|session| session.header().is_some()) else {
            return;
        };

        for module in session.end() {
            let mut headers = HeaderMap::new();
            self.speaker().add_headers(&mut headers);
            // If this is lost, the child ends at its `idle_timeout`.
            let _ = self.nats().publish_with_headers(self.own_subjects().cancel(&module), headers, Bytes::new()).await;
        }
    }
}

/// Addresses a call to the session's child, if the module has one for each session.
pub(crate) async fn locate(client: &Client, session: &Session, options: &mut Options) -> Result<(), Error> {
    let is_seat = options.target == Target::Seat;
    if !options.is_background
        && let Some(loss) = session.take_untold(is_seat, &options.name)
    {
        return Err(loss.into());
    }
    let mut place = session.place(is_seat, &options.name);

    // Two first calls at once could reach two nodes, so the node is chosen before either is sent.
    if place.is_none() && !options.skips_probe && options.node.is_none() && session.header().is_some() {
        let probed = Box::pin(client.probe(&options.subject(client.own_subjects())?)).await;
        if let Some(entry) = probed.unwrap_or_default().pop() {
            let node = Some(entry.node).filter(|_| entry.isolate.as_deref() == Some("session"));
            place = Some(session.settle(seat(options), Place { module: entry.name, node, child: None }));
        }
    }

    let Some(place) = place.filter(|place| place.node.is_some() || place.child.is_some()) else { return Ok(()) };
    if options.node.is_none() || options.node == place.node {
        options.node.clone_from(&place.node);
        options.place = Some(Box::new(place));
    }
    Ok(())
}

/// Learns from a reply, be it a failure, which child has the session.
pub(crate) fn note_reply(session: &Session, options: &Options, message: &Message) {
    let get = |name| header::get(message.headers.as_ref(), name).map(str::to_owned);
    let Some(child) = get(header::SESSION_CHILD) else { return };
    let Some(module) = get(header::MODULE) else { return };

    let sent = options.place.as_ref().and_then(|place| place.child.as_deref());
    session.answered(seat(options), sent, Place { module, node: get(header::NODE), child: Some(child) });
}

pub(crate) fn note_error(session: &Session, place: &Place, error: &Error) {
    match error {
        Error::Failed(failure) if failure.kind == ErrorKind::SessionLost => session.forget(place),
        Error::Unanswered(_) => session.doubt(place),
        _ => {}
    }
}

/// What a caller is told when nobody listens at its session's node.
pub(crate) fn node_is_gone(module: &str, node: &str) -> Error {
    let message =
        format!("the session at {module} was lost: its node {node} has left the bus; the next call begins anew");
    FailureBody::new(ErrorKind::SessionLost, &message, module, node).error.into()
}

fn seat(options: &Options) -> Option<&str> {
    (options.target == Target::Seat).then_some(&options.name)
}
