//! The stream that stands for as long as a session does. Under Streamable HTTP it carries what the server says unasked,
//! and is opened again when it breaks. Under HTTP+SSE it carries everything, and its end is the session's.

use crate::error_response::ErrorResponse;
use crate::event::{Event, Reporter};
use crate::fault::{Fault, FaultKind};
use crate::http::BodyError;
use crate::link::{Link, Patience};
use crate::sse::{self, EventStream};
use reqwest::Response;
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
pub(crate) fn may_pass(refusal: &ErrorResponse) -> bool {
    matches!(refusal.status.as_u16(), 408 | 409 | 429 | 500 | 502..=504)
}

/// Passes messages on until the stream ends.
async fn forward(stream: &mut EventStream, reporter: &Reporter) -> Result<(), BodyError> {
    while let Some(text) = stream.next_message().await? {
        reporter.other_message(text, None).await;
    }
    Ok(())
}

/// Keeps the stream of a Streamable HTTP session open, if the server has one.
pub(crate) async fn follow(link: Arc<Link>, reporter: Reporter) {
    let mut backoff = Backoff::new();
    let Some(response) = open_first(&link, &reporter, &mut backoff).await else { return };
    let mut stream = EventStream::new(response, link.options.config.max_message);

    loop {
        // A message that is too large answers no call here, so it is only skipped.
        while let Err(error @ BodyError::TooLarge(_)) = forward(&mut stream, &reporter).await {
            reporter.warn(error.describe("max_message"));
        }
        if let Err(fault) = open_again(&link, &reporter, &mut backoff, &mut stream).await {
            return reporter.event(Event::Ended(fault)).await;
        }
    }
}

/// `None` if the server has no such stream. It may say so in any way, also with 404, which here ends no session.
async fn open_first(link: &Link, reporter: &Reporter, backoff: &mut Backoff) -> Option<Response> {
    loop {
        let is_passing = match link.send(&mut link.get(None), link.own_patience(), reporter).await {
            Ok(response) if sse::is_stream(&response) => return Some(response),
            Ok(response) => may_pass(&ErrorResponse::read(response).await),
            // The session's own requests show whether it is over.
            Err(Fault { kind: FaultKind::Unauthorized | FaultKind::Stale | FaultKind::Loop, cause }) => {
                reporter.warn(format!("has opened no stream for notifications: it {cause}"));
                false
            }
            Err(_) => true,
        };
        if !is_passing {
            return None;
        }
        backoff.wait(Duration::ZERO).await;
    }
}

/// Tries until it works, or the session turns out to be over.
async fn open_again(
    link: &Link,
    reporter: &Reporter,
    backoff: &mut Backoff,
    stream: &mut EventStream,
) -> Result<(), Fault> {
    let mut has_warned = false;
    loop {
        backoff.wait(stream.retry()).await;
        let last_id = stream.last_id();

        let mut request = link.get(last_id.clone());
        let refusal = match link.send(&mut request, link.own_patience(), reporter).await {
            Ok(response) if sse::is_stream(&response) => {
                if last_id.is_none() {
                    reporter.tools_may_have_changed().await;
                }
                stream.resume(response);
                return Ok(());
            }
            Ok(response) => ErrorResponse::read(response).await,
            Err(fault) if fault.kind.ends_session() => return Err(fault),
            Err(_) => continue,
        };

        if request.names_session && refusal.is_plain_not_found(None) {
            return Err(refusal.session_lost());
        }
        if refusal.may_be_about_session()
            && let Some(general) = link.probe(reporter).await
        {
            return Err(general.session_lost());
        }
        if !may_pass(&refusal) {
            stream.forget_id();
            if !std::mem::replace(&mut has_warned, true) {
                reporter
                    .warn(format!("did not resume its stream, so notifications are lost: it {}", refusal.describe()));
            }
        }
    }
}

/// Opens the stream of an HTTP+SSE session, and notes its endpoint. `None` if the server does not speak that.
pub(crate) async fn open_sse(link: &Link, patience: Patience, to: &Reporter) -> Result<Option<EventStream>, Fault> {
    let response = link.send(&mut link.get(None), patience, to).await?;
    if !sse::is_stream(&response) {
        let refusal = ErrorResponse::read(response).await;
        return if may_pass(&refusal) { Err(refusal.fault()) } else { Ok(None) };
    }

    let mut stream = EventStream::new(response, link.options.config.max_message);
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
