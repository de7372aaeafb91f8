//! MCP's Streamable HTTP, for a request that has been let in.

use super::headers::{self, Accept, REVISION, SESSION_ID};
use super::sessions::Entry;
use super::{Shared, body, reply};
use crate::context::Origin;
use crate::message::{Input, Message};
use crate::methods;
use crate::outlet::Outlet;
use crate::revision::{self, Era, WITH_SESSIONS};
use crate::rpc::{self, Fault};
use crate::session::Session;
use crate::trace::Carrier;
use crate::viewer::Viewer;
use axum::body::Body;
use axum::http::header::{ALLOW, RETRY_AFTER};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use mesh_mcp::code;
use std::sync::Arc;

struct Transport<'a> {
    shared: &'a Shared,
    viewer: Viewer,
}

pub(super) async fn answer(shared: &Shared, viewer: Viewer, request: &Parts, body: Body) -> Response {
    let (transport, headers) = (Transport { shared, viewer }, &request.headers);
    let has_session = headers.contains_key(SESSION_ID);

    let outcome = match request.method {
        Method::POST => transport.post(headers, body).await,
        Method::GET if has_session => transport.open_stream(headers),
        Method::DELETE if has_session => transport.end_session(headers),
        _ => return (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")], "send JSON-RPC by POST").into_response(),
    };
    outcome.unwrap_or_else(IntoResponse::into_response)
}

/// An answer that ends a request before it is taken.
struct Refusal(StatusCode, Box<rpc::Response>);

impl Refusal {
    fn new(status: StatusCode, id: Option<&str>, fault: Fault) -> Self {
        Self(status, Box::new(rpc::Response::refusal(id, fault)))
    }

    fn invalid(status: StatusCode, id: Option<&str>, why: impl Into<String>) -> Self {
        Self::new(status, id, Fault::new(code::INVALID_REQUEST, why))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = reply::json(self.0, self.1.body);
        if matches!(self.0, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("5"));
        }
        response
    }
}

impl Transport<'_> {
    async fn post(self, headers: &HeaderMap, body: Body) -> Result<Response, Refusal> {
        let accept = Accept::read(headers).ok_or_else(|| {
            Refusal::invalid(StatusCode::NOT_ACCEPTABLE, None, "accept application/json or text/event-stream")
        })?;
        if !headers::is_json(headers) {
            return Err(Refusal::invalid(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                None,
                "send Content-Type: application/json",
            ));
        }
        let body = self.read_body(body).await?;

        let input = Input::read(&body);
        let request = match input {
            Input::One(Message::Invalid(response)) => return Err(Refusal(StatusCode::BAD_REQUEST, Box::new(response))),
            Input::One(Message::Request(ref request)) => Some(request),
            // No headers can repeat what several requests say.
            Input::Batch(ref messages) if headers::names_stateless(headers, messages) => {
                return Err(Refusal::invalid(StatusCode::BAD_REQUEST, None, "the stateless revision has no batches"));
            }
            _ => None,
        };
        let id = request.map(|request| request.id.as_str());
        // Answers and cancellations still pass, since the calls that are under way may need them.
        let is_new = request.is_some() || matches!(input, Input::Batch(_));
        if is_new && self.shared.is_draining() {
            return Err(Refusal::invalid(StatusCode::SERVICE_UNAVAILABLE, id, "the gateway is stopping"));
        }
        let era = self.era(headers, request).await.map_err(|fault| Refusal::new(StatusCode::BAD_REQUEST, id, fault))?;

        let mut new_id = None;
        let entry = match era {
            Era::Stateless => None,
            Era::Sessions if request.is_some_and(|request| request.method == "initialize") => {
                let opened = self.shared.sessions.open(&self.viewer);
                let (session_id, entry) =
                    opened.map_err(|why| Refusal::invalid(StatusCode::SERVICE_UNAVAILABLE, id, why))?;
                new_id = Some(session_id);
                Some(entry)
            }
            Era::Sessions => Some(self.session(headers, id)?),
        };

        let session = entry.as_ref().map_or_else(|| Session::new(Outlet::default()), |entry| entry.session.clone());
        let origin = Origin {
            viewer: self.viewer,
            session,
            outlet: Outlet::default(),
            streaming: accept.streaming,
            carrier: Carrier::http(headers),
        };
        let id = id.map(str::to_owned);
        let Some(answering) = methods::accept(&origin, input) else { return Ok(StatusCode::ACCEPTED.into_response()) };

        let mut response = reply::to_request(answering, origin.outlet, era, accept, id).await;
        if let Some(entry) = entry {
            entry.touch();
        }
        if let Some(id) = new_id.and_then(|id| HeaderValue::try_from(id).ok()) {
            response.headers_mut().insert(SESSION_ID, id);
        }
        Ok(response)
    }

    async fn read_body(&self, body: Body) -> Result<Bytes, Refusal> {
        let patience = self.shared.table.limits.body_timeout;
        let memory = self.viewer.pass.caller.share.as_ref().map(|share| &share.bodies);
        let (status, why) = match tokio::time::timeout(patience, body::read(body, memory)).await {
            Ok(Ok(_)) if self.viewer.pass.caller.is_dismissed() => {
                (StatusCode::UNAUTHORIZED, "the token has been removed".to_owned())
            }
            Ok(Ok(body)) => return Ok(body),
            Ok(Err(refusal)) => refusal,
            Err(_) => (StatusCode::REQUEST_TIMEOUT, format!("a request's body must arrive within {patience:?}")),
        };
        Err(Refusal::invalid(status, None, why))
    }

    /// Also checks that a stateless request's headers say what its body does.
    async fn era(&self, headers: &HeaderMap, request: Option<&crate::message::Request>) -> Result<Era, Fault> {
        let announced = headers.get(REVISION).map(|value| value.to_str().unwrap_or_default());
        let Some(request) = request else {
            return match announced {
                Some(mesh_mcp::STATELESS) => Ok(Era::Stateless),
                Some(revision) if !WITH_SESSIONS.contains(&revision) => Err(revision::unsupported(revision)),
                Some(_) | None => Ok(Era::Sessions),
            };
        };

        headers::check_revision(announced, request)?;
        let era = Era::of(request, announced)?;
        if era == Era::Stateless {
            let tool = match request.name().filter(|_| request.method == "tools/call") {
                Some(name) => self.viewer.tool(&name).await,
                None => None,
            };
            headers::check_mirrors(headers, request, tool.as_deref())?;
        }
        Ok(era)
    }

    fn session(&self, headers: &HeaderMap, id: Option<&str>) -> Result<Arc<Entry>, Refusal> {
        let Some(session_id) = headers.get(SESSION_ID) else {
            return Err(Refusal::invalid(
                StatusCode::BAD_REQUEST,
                id,
                "send the Mcp-Session-Id that initialize has given",
            ));
        };
        let Some(entry) = self.shared.sessions.get(session_id.to_str().unwrap_or_default(), &self.viewer) else {
            return Err(Refusal::invalid(StatusCode::NOT_FOUND, id, "this session has ended; send initialize again"));
        };

        if entry.note_pass(&self.viewer.pass) {
            methods::follow_new_groups(&self.viewer, &entry.session);
        }
        Ok(entry)
    }

    /// The stream of what belongs to no request.
    fn open_stream(&self, headers: &HeaderMap) -> Result<Response, Refusal> {
        let entry = self.session(headers, None)?;
        if !Accept::read(headers).is_some_and(|accept| accept.takes_stream()) {
            return Err(Refusal::invalid(StatusCode::NOT_ACCEPTABLE, None, "accept text/event-stream"));
        }

        let (replaced, guard) = entry.open_stream();
        let pass = self.viewer.pass.clone();
        let end = Box::pin(async move {
            tokio::select! {
                _ = replaced => {}
                () = pass.expired() => {}
                () = pass.caller.dismissed() => {}
            }
        });
        Ok(reply::events(entry.session.outlet.clone(), end, guard))
    }

    fn end_session(&self, headers: &HeaderMap) -> Result<Response, Refusal> {
        self.shared.sessions.end(&*self.session(headers, None)?);
        Ok(StatusCode::OK.into_response())
    }
}
