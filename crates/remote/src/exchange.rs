//! One message on its way to the server, and all that comes back for it.

use crate::error_response::ErrorResponse;
use crate::event::{Event, Report, Reporter};
use crate::fault::{Fault, FaultKind};
use crate::http::{self, BodyError};
use crate::link::{Link, Patience};
use crate::outgoing::{Outgoing, answered_ids};
use crate::sse::{self, EventStream};
use crate::standing::{self, Backoff};
use mesh_config::remote::Transport;
use mesh_mcp::{STATELESS, json};
use reqwest::Response;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout, timeout_at};

/// How long a stream may stay open after its response, before its connection is closed and not used again.
const LINGER: Duration = Duration::from_millis(100);
/// For each break of a stream.
const MOST_RESUME_ATTEMPTS: u32 = 4;
/// The one that Streamable HTTP came with.
const FIRST_REVISION: &str = "2025-03-26";

pub(crate) struct Exchange {
    pub(crate) link: Arc<Link>,
    pub(crate) message: Outgoing,
    pub(crate) patience: Patience,
    pub(crate) reporter: Reporter,
    /// For a greeting: takes the stream of a server that turns out to speak HTTP+SSE.
    pub(crate) found_stream: Option<oneshot::Sender<EventStream>>,
}

/// The stream on which a response came, if it is still open.
type Rest = Option<EventStream>;

impl Exchange {
    pub(crate) async fn run_request(mut self, id: u64) {
        let outcome = if self.patience.is_callers {
            // Its owner keeps the deadline, and cancels it.
            self.deliver().await
        } else if self.message.method == "subscriptions/listen" {
            Box::pin(self.listen(id)).await
        } else {
            // By then its owner has stopped waiting.
            Box::pin(timeout_at(self.patience.deadline.into(), self.open_and_deliver())).await.unwrap_or(Ok(None))
        };

        let Self { message, reporter, .. } = self;
        let rest = match outcome {
            Ok(rest) => rest,
            Err(fault) => {
                reporter.event(Event::Failed { id, request: message.body, fault }).await;
                None
            }
        };
        reporter.report(Report::Done(id)).await;
        linger(rest).await;
    }

    /// Sends a notification or an answer. The server may be waiting for it, so it outlasts a 429.
    pub(crate) async fn run_delivery(self) {
        let deliver = async {
            loop {
                match self.deliver().await {
                    Err(Fault { kind: FaultKind::Busy(wait), .. })
                        if Instant::now() + pause(wait) < self.patience.deadline =>
                    {
                        sleep(pause(wait)).await;
                    }
                    outcome => return outcome,
                }
            }
        };

        let cause = match timeout_at(self.patience.deadline.into(), deliver).await {
            Ok(Ok(rest)) => return linger(rest).await,
            Ok(Err(fault)) => fault.cause,
            Err(_) => "did not answer in time".to_owned(),
        };
        let what = if self.message.method.is_empty() { "an answer" } else { &self.message.method };
        self.reporter.warn(format!("has not taken {what}: it {cause}"));
    }

    async fn deliver(&self) -> Result<Rest, Fault> {
        match self.post().await? {
            Ok(response) => self.read(response).await,
            Err(refusal) => self.pass_on(refusal).await,
        }
    }

    /// The same, but a greeting finds out which transport the server speaks.
    async fn open_and_deliver(&mut self) -> Result<Rest, Fault> {
        if self.found_stream.is_none() {
            return self.deliver().await;
        }

        let is_sse_first = self.link.server.transport == Transport::Sse;
        if is_sse_first && self.open_sse().await? {
            return self.deliver().await;
        }
        match self.post().await? {
            Ok(response) => self.read(response).await,
            Err(refusal) if !is_sse_first && refusal.suggests_other_transport() && self.open_sse().await? => {
                self.deliver().await
            }
            Err(refusal) => self.pass_on(refusal).await,
        }
    }

    /// Says whether the server speaks HTTP+SSE.
    async fn open_sse(&mut self) -> Result<bool, Fault> {
        let Some(stream) = standing::open_sse(&self.link, self.patience, &self.reporter).await? else {
            return Ok(false);
        };
        Ok(self.found_stream.take().is_some_and(|found| found.send(stream).is_ok()))
    }

    async fn post(&self) -> Result<Result<Response, ErrorResponse>, Fault> {
        let mut request = self.link.post(&self.message);
        let response = self.link.send(&mut request, self.patience, &self.reporter).await?;
        if response.status().is_success() {
            return Ok(Ok(response));
        }

        let refusal = Box::pin(ErrorResponse::read(response)).await;
        if !self.message.is_greeting() && refusal.may_be_about_session() {
            Box::pin(self.check_session(&refusal, request.names_session)).await?;
        }
        Ok(Err(refusal))
    }

    /// Fails if the refusal is certain to be about the session, so that the request has not run.
    async fn check_session(&self, refusal: &ErrorResponse, names_session: bool) -> Result<(), Fault> {
        if names_session && refusal.is_plain_not_found(self.message.id) {
            return Err(refusal.session_lost());
        }
        // A probe would only repeat a request for the tools.
        if self.message.id.is_none() || self.message.method == "tools/list" {
            return Ok(());
        }

        let Some(general) = self.link.probe(&self.reporter).await else { return Ok(()) };
        if refusal.says_the_same_as(&general) {
            return Err(refusal.session_lost());
        }
        self.reporter.event(Event::Ended(general.session_lost())).await;
        Ok(())
    }

    async fn pass_on(&self, refusal: ErrorResponse) -> Result<Rest, Fault> {
        if refusal.is_header_mismatch() && !self.message.is_greeting() {
            self.reporter.tools_may_have_changed().await;
        }

        let response = self.message.id.and_then(|id| refusal.as_response(id)).ok_or_else(|| refusal.fault())?;
        self.reporter.message(response, self.message.id).await;
        Ok(None)
    }

    async fn read(&self, response: Response) -> Result<Rest, Fault> {
        let limit = self.link.options.config.max_message;
        if self.message.method == "initialize" && !self.link.has_endpoint() {
            self.link.note_session(&response);
        }

        // Under HTTP+SSE the response comes on the session's one stream.
        let Some(id) = self.message.id.filter(|_| !self.link.has_endpoint()) else {
            return Ok(Some(EventStream::new(response, limit)));
        };
        if sse::is_stream(&response) {
            return self.read_stream(id, EventStream::new(response, limit)).await;
        }

        let status = response.status();
        let body = http::read_body(response, limit).await.map_err(|error| unreadable(&error))?;
        let mut text = String::from_utf8(body).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        if !answered_ids(&text).contains(&id) {
            return self.pass_on(ErrorResponse::of_body(status, text)).await;
        }
        self.respond(text).await?;
        Ok(None)
    }

    async fn read_stream(&self, id: u64, mut stream: EventStream) -> Result<Rest, Fault> {
        loop {
            let broken = match stream.next_message().await {
                Ok(Some(text)) if answered_ids(&text).contains(&id) => {
                    self.respond(text).await?;
                    return Ok(Some(stream));
                }
                Ok(Some(text)) => {
                    self.reporter.other_message(text, Some(id)).await;
                    continue;
                }
                Ok(None) => FaultKind::Failed.because("ended its stream before it answered"),
                Err(error @ BodyError::Broken(_)) => unreadable(&error),
                Err(error @ BodyError::TooLarge(_)) => return Err(unreadable(&error)),
            };
            Box::pin(self.resume(&mut stream, broken)).await?;
        }
    }

    /// Asks for the rest of a stream, which runs nothing again.
    async fn resume(&self, stream: &mut EventStream, broken: Fault) -> Result<(), Fault> {
        let Some(last_id) = stream.last_id().filter(|_| !self.link.is_stateless()) else { return Err(broken) };

        let mut attempts = 0;
        let cause = loop {
            sleep(stream.retry() * 2_u32.pow(attempts)).await;
            attempts += 1;

            let mut request = self.link.get(Some(last_id.clone()));
            let (cause, may_pass) = match self.link.send(&mut request, self.patience, &self.reporter).await {
                Ok(response) if sse::is_stream(&response) => {
                    stream.resume(response);
                    return Ok(());
                }
                Ok(response) => {
                    let refusal = ErrorResponse::read(response).await;
                    (refusal.describe(), standing::may_pass(&refusal))
                }
                Err(fault) => (fault.cause, fault.kind == FaultKind::Failed),
            };
            if !may_pass || attempts == MOST_RESUME_ATTEMPTS {
                break cause;
            }
        };
        Err(FaultKind::Failed.because(format!("{}; the stream was not resumed, since it {cause}", broken.cause)))
    }

    async fn respond(&self, text: String) -> Result<(), Fault> {
        if self.is_told_to_greet(&text) {
            return Err(FaultKind::Stale.because("has begun to keep sessions, and wants a new greeting"));
        }
        if self.message.is_greeting()
            && let Some(result) = json::member(Some(&text), "result")
        {
            let unnamed = if self.message.method == "initialize" { FIRST_REVISION } else { STATELESS };
            self.link.note_revision(&json::string_member(result, "protocolVersion").unwrap_or(unnamed.into()));
        }
        self.reporter.message(text, self.message.id).await;
        Ok(())
    }

    /// The Go SDK says so with the status 200, to a request that names no session.
    fn is_told_to_greet(&self, response: &str) -> bool {
        if response.len() > 256 || !response.contains("is invalid during session initialization") {
            return false;
        }
        let words = json::member(json::member(Some(response), "error"), "message").map(json::display);
        let expected = format!("method {:?} is invalid during session initialization", self.message.method);
        words.is_some_and(|words| words == expected) && !self.message.is_greeting() && !self.link.has_session_id()
    }

    /// Keeps a `subscriptions/listen` open. It changes nothing at the server, so it may be sent again.
    async fn listen(&mut self, id: u64) -> Result<Rest, Fault> {
        let mut backoff = Backoff::new();
        let mut has_missed = false;
        loop {
            self.patience = self.link.own_patience();
            match self.post().await {
                Ok(Ok(response)) if sse::is_stream(&response) => {
                    if has_missed {
                        self.reporter.tools_may_have_changed().await;
                    }
                    let mut stream = EventStream::new(response, self.link.options.config.max_message);
                    while let Ok(Some(text)) = stream.next_message().await {
                        if !answered_ids(&text).contains(&id) {
                            self.reporter.other_message(text, None).await;
                        } else if json::member(Some(&text), "error").is_some() {
                            return self.respond(text).await.map(|()| None);
                        } else {
                            // A result only says that the server is closing the stream.
                            break;
                        }
                    }
                }
                Ok(Ok(response)) => return self.read(response).await,
                Ok(Err(refusal)) if !standing::may_pass(&refusal) => return self.pass_on(refusal).await,
                Err(fault) if fault.kind.ends_session() => return Err(fault),
                Ok(Err(_)) | Err(_) => {}
            }
            has_missed = true;
            backoff.wait(Duration::ZERO).await;
        }
    }
}

async fn linger(rest: Rest) {
    if let Some(stream) = rest {
        let _ = timeout(LINGER, stream.discard_rest()).await;
    }
}

/// After a 429.
fn pause(retry_after: Option<Duration>) -> Duration {
    retry_after.unwrap_or_default().max(Duration::from_millis(250))
}

fn unreadable(error: &BodyError) -> Fault {
    FaultKind::Failed.because(error.describe("max_message"))
}
