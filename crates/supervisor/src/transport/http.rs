//! The transport to a server that is a URL. Each message is a request of its own, so one can fail while others go on.

use super::Endpoint;
use bytes::{Bytes, BytesMut};
use mesh_remote::{Event, Fault, HttpSession, Link};
use std::future::poll_fn;
use std::io::IoSlice;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

/// What HTTP adds to an [`Endpoint`].
pub(crate) trait HttpEndpoint: Endpoint {
    /// How long the request with this id may wait for a connection, if it is a caller's.
    fn wait_until(&self, id: u64) -> Option<Instant>;

    /// Takes a message that came on the stream of the request `related`, or on none.
    fn receive_related(&mut self, line: Bytes, related: Option<u64>);

    /// The request with this id will get no response.
    fn fail(&mut self, id: u64, request: &Bytes, fault: &Fault);

    /// `text` follows "the server".
    fn warn(&mut self, text: &str);
}

pub(crate) struct HttpTransport {
    session: HttpSession,
}

impl HttpTransport {
    pub(crate) fn new(link: Arc<Link>) -> Self {
        Self { session: HttpSession::new(link) }
    }

    /// Moves messages until a fault ends the session, or `until` finishes.
    pub(crate) async fn run<T>(
        &mut self,
        endpoint: &mut impl HttpEndpoint,
        until: impl Future<Output = T>,
    ) -> Result<T, Fault> {
        tokio::select! {
            biased;
            fault = poll_fn(|cx| self.poll(cx, endpoint)) => Err(fault),
            output = until => Ok(output),
        }
    }

    /// After the session has ended: waits for the calls that are under way, which the server may still answer.
    pub(crate) async fn finish_calls(&mut self, endpoint: &mut impl HttpEndpoint) {
        poll_fn(|cx| {
            while self.poll(cx, endpoint).is_ready() {}
            if self.session.has_calls() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Tells the server that the session is over.
    pub(crate) async fn close(self) {
        self.session.close().await;
    }

    fn poll(&mut self, cx: &mut Context<'_>, endpoint: &mut impl HttpEndpoint) -> Poll<Fault> {
        // Reading comes first, since a response makes room for the next request. The channel lets other tasks have a
        // turn.
        while endpoint.poll_ready(cx).is_ready() {
            let Poll::Ready(event) = self.session.poll_event(cx) else { break };
            match event {
                Event::Message { line, related } => endpoint.receive_related(line, related),
                Event::Failed { id, request, fault } => {
                    endpoint.fail(id, &request, &fault);
                    if fault.kind.ends_session() {
                        return Poll::Ready(fault);
                    }
                }
                Event::Warning(text) => endpoint.warn(&text),
                Event::Ended(fault) => return Poll::Ready(fault),
            }
        }

        while self.session.poll_room(cx).is_ready()
            && let Some(message) = next_message(cx, endpoint)
        {
            self.session.send(message, |id| endpoint.wait_until(id));
        }
        Poll::Pending
    }
}

/// Takes one whole line of what the endpoint has to send. What is left there counts as never sent.
fn next_message(cx: &mut Context<'_>, endpoint: &mut impl Endpoint) -> Option<Bytes> {
    let mut line = BytesMut::new();
    let mut is_whole = false;

    let _ = endpoint.poll_send(cx, |_, slices: &[IoSlice<'_>]| {
        let Some(slice) = slices.iter().find(|slice| !slice.is_empty()).filter(|_| !is_whole) else {
            return Poll::Pending;
        };
        let end = memchr::memchr(b'\n', slice);
        line.extend_from_slice(&slice[..end.unwrap_or(slice.len())]);
        is_whole = end.is_some();
        Poll::Ready(Ok(end.map_or(slice.len(), |end| end + 1)))
    });
    is_whole.then(|| line.freeze())
}
