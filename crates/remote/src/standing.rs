//! The stream that stands for as long as a session does. Under Streamable HTTP it carries what the server says unasked,
//! and is opened again when it breaks. Under HTTP+SSE it carries everything, and its end is the session's.

use crate::event::{Event, Reporter};
use crate::fault::{Fault, FaultKind};
use crate::http::BodyError;
use crate::link::{Link, Patience};
use crate::refusal::Refusal;
use crate::sse::{self, EventStream};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// An HTTP+SSE server names its endpoint at once. Any other may hold a stream open and say nothing.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(3);

/// The pauses between attempts to open a stream. They grow while no stream lasts.
pub(crate) struct Backoff {
    pause: Duration,
    last_attempt: Instant,
}

impl Backoff {
    pub(crate) fn new() -> Self {
        Self { pause: FIRST_BACKOFF, last_attempt: Instant::now() }
    }

    pub(crate) async fn wait(&mut self, at_least: Duration) {
        if self.last_attempt.elapsed() > self.pause.max(Duration::from_secs(1)) {
            self.pause = FIRST_BACKOFF;
        }
        sleep(self.pause.max(at_least)).await;
        self.pause = (self.pause * 2).min(LONGEST_BACKOFF);
        self.last_attempt = Instant::now();
    }
}

/// Whether a stream that was refused so may be granted later. 409 comes until the server has seen the last one end.
pub(crate) fn may_pass(refusal: &Refusal) -> bool {
    matches!(refusal.status.as_u16(), 408 | 409 | 429 | 500 | 502..=504)
}

pub(crate) fn session_lost(refusal: &Refusal) -> Fault {
    FaultKind::Stale.because(format!("no longer knows the session: it {}", refusal.describe()))
}

/// Passes messages on until the stream ends.
pub(crate) async fn forward(stream: &mut EventStream, reporter: &Reporter) -> Result<(), BodyError> {
    while let Some(text) = stream.next_message().await? {
        reporter.message(text, None).await;
    }
    Ok(())
}

/// Keeps the stream of a Streamable HTTP session open, if the server has one.
pub(crate) async fn follow(link: Arc<Link>, reporter: Reporter) {
    let mut stream: Option<EventStream> = None;
    let mut backoff = Backoff::new();
    let fault = loop {
        let mut request = link.get(stream.as_ref().and_then(EventStream::last_id));
        match link.send(&mut request, link.own_patience(), &reporter).await {
            Ok(response) if sse::is_stream(&response) => {
                let open = match &mut stream {
                    Some(earlier) => {
                        if earlier.last_id().is_none() {
                            reporter.tools_may_have_changed().await;
                        }
                        earlier.resume(response);
                        earlier
                    }
                    None => stream.insert(EventStream::new(response, link.options.max_message)),
                };
                // A message that is too large answers no call here, so it is only skipped.
                while let Err(BodyError::TooLarge(_)) = forward(open, &reporter).await {}
            }
            Ok(response) => {
                // A server that has no such stream may well answer 404 to the first request for it.
                let refusal = Refusal::read(response).await;
                if stream.is_some() && request.names_session && refusal.is_of_lost_session(None) {
                    break session_lost(&refusal);
                }
                if !may_pass(&refusal) {
                    return;
                }
            }
            Err(fault) if fault.kind == FaultKind::Failed || stream.is_some() && !fault.kind.ends_session() => {}
            Err(fault) if stream.is_some() || fault.kind == FaultKind::Unreachable => break fault,
            Err(_) => return,
        }
        backoff.wait(stream.as_ref().map_or(Duration::ZERO, EventStream::retry)).await;
    };
    reporter.event(Event::Ended(fault)).await;
}

/// Opens the stream of an HTTP+SSE session, and notes its endpoint. `None` if the server does not speak that.
pub(crate) async fn open_sse(link: &Link, patience: Patience, to: &Reporter) -> Result<Option<EventStream>, Fault> {
    let response = link.send(&mut link.get(None), patience, to).await?;
    if !sse::is_stream(&response) {
        let refusal = Refusal::read(response).await;
        return if may_pass(&refusal) { Err(refusal.fault()) } else { Ok(None) };
    }

    let mut stream = EventStream::new(response, link.options.max_message);
    match timeout(ENDPOINT_TIMEOUT, stream.next_event()).await {
        Ok(Ok(Some(event))) if event.event == "endpoint" => link.set_endpoint(&event.data).map(|()| Some(stream)),
        _ => Ok(None),
    }
}

/// Reads the stream of an HTTP+SSE session to its end.
pub(crate) async fn follow_sse(mut stream: EventStream, reporter: Reporter) {
    let cause = match forward(&mut stream, &reporter).await {
        Ok(()) => "ended the session's stream".to_owned(),
        Err(error) => error.describe("max_message"),
    };
    reporter.event(Event::Ended(FaultKind::Stale.because(cause))).await;
}
