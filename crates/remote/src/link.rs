//! What the exchanges of one session share, and the sending of one HTTP request.
//!
//! A request is sent again only where it cannot have run: no connection was made, it was redirected with 307 or 308, or
//! its token was refused.

mod credentials;
mod probe;

use crate::event::Reporter;
use crate::fault::{Fault, FaultKind};
use crate::http::{self, Http, MOST_REDIRECTS};
use crate::mirrors::Mirrors;
use crate::oauth::Tokens;
use crate::outgoing::Outgoing;
use crate::sse::EVENT_STREAM;
use bytes::Bytes;
use mesh_config::ModuleConfig;
use mesh_config::remote::Server;
use mesh_mcp::{Listing, STATELESS};
use mesh_protocol::header::SOURCES;
use parking_lot::Mutex;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Response};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use url::Url;

const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
const REVISION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// A request stops waiting for a connection this long before its deadline, so that its caller hears the cause.
const DEADLINE_MARGIN: Duration = Duration::from_millis(500);
/// The most ids that are taken from a gateway.
const MOST_SOURCES: usize = 256;

/// What gateways know this process by. It is random, since the nodes of two meshes may have the same name.
pub fn node_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| format!("{:016x}", RandomState::new().hash_one(())));
    &ID
}

pub struct Options {
    /// What the server's settings were read from.
    pub config: Arc<ModuleConfig>,
    /// When the session before this one was lost. The server may be restarting, and is then waited for.
    pub lost_at: Option<Instant>,
}

pub struct Link {
    pub(crate) server: Server,
    pub(crate) options: Options,
    http: Http,
    /// Those that go with every request.
    headers: HeaderMap,
    /// `None` if the headers have the credentials.
    tokens: Option<Arc<Tokens>>,
    state: Mutex<State>,
}

struct State {
    /// The server's URL, or where it has redirected the greeting to.
    url: Url,
    /// Under HTTP+SSE: where messages go.
    endpoint: Option<Url>,
    session_id: Option<HeaderValue>,
    /// `None` until the server has answered a greeting.
    revision: Option<HeaderValue>,
    /// When connecting first failed, and when last. `None` once the server has answered.
    outage: Option<(Instant, Instant)>,
    mirrors: Mirrors,
    /// As a gateway has last named them.
    sources: Option<HeaderValue>,
}

/// One HTTP request.
pub(crate) struct Request {
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Bytes,
    /// The server has not answered a greeting yet. Where a redirect leads becomes its URL.
    opens_session: bool,
    pub(crate) names_session: bool,
}

/// How long a request may wait for a server that has gone away.
#[derive(Clone, Copy)]
pub(crate) struct Patience {
    pub(crate) deadline: Instant,
    /// A caller's short deadline says nothing of the session.
    pub(crate) is_callers: bool,
}

impl Link {
    pub fn new(server: Server, http: Http, tokens: Arc<Tokens>, options: Options) -> Result<Arc<Self>, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in
            server.headers.iter().map(|(name, value)| (&**name, &**value)).chain([(SOURCES, node_id())])
        {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
            let (name, value) = pair.ok_or_else(|| format!("the header {name} cannot be sent"))?;
            headers.try_insert(name, value).map_err(|_| "there are too many headers")?;
        }

        let state = State {
            url: server.url.clone(),
            endpoint: None,
            session_id: None,
            revision: None,
            outage: None,
            mirrors: Mirrors::default(),
            sources: None,
        };
        let tokens = Some(tokens).filter(|_| !server.has_authorization());
        Ok(Arc::new(Self { server, options, http, headers, tokens, state: Mutex::new(state) }))
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Notes what calls to these tools must repeat in headers, and adds what only HTTP has told of them.
    pub fn adopt_tools(&self, listing: &mut Listing) {
        if listing.revision.as_str() >= STATELESS {
            let mirrors = Mirrors::of(listing);
            self.state.lock().mirrors = mirrors;
        }

        let state = self.state.lock();
        let sources = state.sources.as_ref().and_then(|list| list.to_str().ok()).unwrap_or_default().split(',');
        let is_id = |id: &&str| id.len() == node_id().len() && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        listing.sources = sources.filter(is_id).take(MOST_SOURCES).map(str::to_owned).collect();
    }

    pub(crate) fn is_stateless(&self) -> bool {
        self.state.lock().revision.as_ref().is_some_and(|revision| revision.as_bytes() >= STATELESS.as_bytes())
    }

    pub(crate) fn has_session_id(&self) -> bool {
        self.state.lock().session_id.is_some()
    }

    /// Whether the server speaks HTTP+SSE.
    pub(crate) fn has_endpoint(&self) -> bool {
        self.state.lock().endpoint.is_some()
    }

    /// Sends messages to the endpoint that an HTTP+SSE server has named.
    pub(crate) fn set_endpoint(&self, named: &str) -> Result<(), Fault> {
        let mut state = self.state.lock();
        let endpoint = state.url.join(named.trim()).ok().filter(|endpoint| endpoint.origin() == state.url.origin());
        let elsewhere = "named an endpoint at another origin, where credentials are not sent";
        state.endpoint = Some(endpoint.ok_or_else(|| FaultKind::Unreachable.because(elsewhere))?);
        Ok(())
    }

    /// Notes the session that the response to `initialize` opens.
    pub(crate) fn note_session(&self, response: &Response) {
        self.state.lock().session_id = response.headers().get(SESSION_ID).filter(|id| !id.is_empty()).cloned();
    }

    pub(crate) fn note_revision(&self, revision: &str) {
        self.state.lock().revision = HeaderValue::from_str(revision).ok();
    }

    /// How much longer a session that is being opened waits for a server that may be restarting.
    pub fn time_to_wait(&self) -> Duration {
        let waited = self.options.lost_at.map(|lost_at| lost_at.elapsed());
        waited.map_or(Duration::ZERO, |waited| self.server.reconnect_timeout.saturating_sub(waited))
    }

    /// For a message that is no caller's. It never gives up on the server before `reconnect_timeout` does.
    pub(crate) fn own_patience(&self) -> Patience {
        let limit = self.server.reconnect_timeout + self.options.config.handshake_timeout + Duration::from_secs(1);
        Patience { deadline: Instant::now() + limit, is_callers: false }
    }
}

/// The requests.
impl Link {
    pub(crate) fn post(&self, message: &Outgoing) -> Request {
        let is_stateless = self.is_stateless() || message.method == "server/discover";
        let mut request = self.request(Method::POST, "application/json, text/event-stream");
        request.body = message.body.clone();
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        if let Some(method) = HeaderValue::from_str(&message.method).ok().filter(|method| !method.is_empty()) {
            request.headers.insert("mcp-method", method);
        }

        let state = self.state.lock();
        if is_stateless {
            state.mirrors.add_headers(message, &mut request.headers);
        }
        if state.revision.is_none()
            && let Some(revision) = message.own_revision().and_then(|revision| HeaderValue::try_from(revision).ok())
        {
            request.headers.insert(REVISION, revision);
        }
        if let Some(endpoint) = &state.endpoint {
            request.url = endpoint.clone();
            request.names_session = true;
        }
        request
    }

    /// Opens a stream, or with `last_id` resumes one.
    pub(crate) fn get(&self, last_id: Option<HeaderValue>) -> Request {
        let mut request = self.request(Method::GET, EVENT_STREAM);
        if let Some(id) = last_id {
            request.headers.insert("last-event-id", id);
        }
        request
    }

    pub(crate) fn delete(&self) -> Request {
        self.request(Method::DELETE, "application/json, text/event-stream")
    }

    fn request(&self, method: Method, accept: &'static str) -> Request {
        let state = self.state.lock();
        let mut headers = self.headers.clone();
        headers.insert(ACCEPT, HeaderValue::from_static(accept));
        for (name, value) in [(SESSION_ID, &state.session_id), (REVISION, &state.revision)] {
            if let Some(value) = value {
                headers.insert(name, value.clone());
            }
        }

        let (opens_session, names_session) = (state.revision.is_none(), state.session_id.is_some());
        Request { method, url: state.url.clone(), headers, body: Bytes::new(), opens_session, names_session }
    }
}

/// Sending.
impl Link {
    /// Follows the redirects that keep the request as it is, and stay within the server's origin.
    async fn follow(&self, request: &mut Request, patience: Patience, to: &Reporter) -> Result<Response, Fault> {
        for _ in 0..=MOST_REDIRECTS {
            let response = self.connect_and_send(request, patience, to).await?;

            let is_kept = request.method == Method::GET || matches!(response.status().as_u16(), 307 | 308);
            let target = http::location(&response).filter(|target| is_kept && target.origin() == request.url.origin());
            let Some(target) = target else { return Ok(response) };

            if request.opens_session && !self.has_endpoint() {
                self.state.lock().url = target.clone();
            }
            request.url = target;
        }
        Err(FaultKind::Refused.because(format!("redirected the request more than {MOST_REDIRECTS} times")))
    }

    async fn connect_and_send(&self, request: &Request, patience: Patience, to: &Reporter) -> Result<Response, Fault> {
        let mut pause = FIRST_PAUSE;
        loop {
            let builder = self.http.request(request.method.clone(), &request.url).headers(request.headers.clone());
            let builder = if request.body.is_empty() { builder } else { builder.body(request.body.clone()) };
            let error = match builder.send().await {
                Ok(response) => {
                    if self.note_response(&response) {
                        to.tools_may_have_changed().await;
                    }
                    return Ok(response);
                }
                Err(error) => error,
            };

            let (cause, tls) = (http::describe(&error, &request.url), http::tls_error(&error));
            if tls.is_some_and(|tls| error.is_connect() || http::refuses_certificate(tls)) {
                return Err(FaultKind::Unreachable.because(cause));
            }
            if !error.is_connect() {
                return Err(FaultKind::Failed.because(cause));
            }

            self.may_wait(Instant::now() + pause, patience).map_err(|kind| kind.because(cause))?;
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// Says whether the server may have other tools than when it last answered.
    fn note_response(&self, response: &Response) -> bool {
        let mut state = self.state.lock();
        let mut has_changed = state.outage.take().is_some();

        let sources = response.headers().get(SOURCES);
        if sources.is_some() && sources != state.sources.as_ref() {
            state.sources = sources.cloned();
            has_changed = true;
        }
        has_changed && state.revision.is_some()
    }

    /// Notes that a connection has failed, and decides whether to try again at `next`.
    fn may_wait(&self, next: Instant, patience: Patience) -> Result<(), FaultKind> {
        let (mut state, now, timeout) = (self.state.lock(), Instant::now(), self.server.reconnect_timeout);
        if state.endpoint.is_some() {
            // Under HTTP+SSE a session ends with its stream.
            return Err(FaultKind::Stale);
        }

        // After a long silence nobody knows how long the server has been away.
        let began =
            state.outage.filter(|(_, last)| now < *last + timeout + LONGEST_PAUSE).map_or(now, |(began, _)| began);
        state.outage = Some((began, now));

        let since = if state.revision.is_some() { Some(began) } else { self.options.lost_at };
        if since.is_none_or(|since| next > since + timeout) {
            return Err(FaultKind::Unreachable);
        }
        if next + DEADLINE_MARGIN > patience.deadline {
            return Err(if patience.is_callers { FaultKind::Refused } else { FaultKind::Unreachable });
        }
        Ok(())
    }
}
