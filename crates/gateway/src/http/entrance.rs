//! What every request passes before it is MCP: its host, its path, its credentials and its caller's limit.

use super::connections::Turn;
use super::{Shared, loops, transport};
use crate::door::{Denial, Logins};
use crate::viewer::Viewer;
use axum::extract::Request;
use axum::http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use mesh_client::is_name;
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;

/// [`mesh_protocol::header::SOURCES`], as HTTP looks it up.
const SOURCES: HeaderName = HeaderName::from_static("mesh-sources");
const PATHS: &str = "MCP is at /mcp, and one module alone at /mcp/MODULE";

/// Also returns the request's place among its caller's.
pub(super) async fn answer(shared: &Shared, request: Request, turn: &Turn) -> (Response, Option<OwnedSemaphorePermit>) {
    let (request, body) = request.into_parts();
    let (viewer, place) = match admit(shared, &request).await {
        Ok(admitted) => admitted,
        Err(response) => return (*response, None),
    };

    turn.note_admitted();

    let mut sources = None;
    if let Some(node) = request.headers.get(SOURCES).filter(|_| request.method != Method::DELETE) {
        sources = Box::pin(loops::sources_for(&viewer, node)).await;
        if sources.is_none() {
            return ((StatusCode::LOOP_DETECTED, [(SOURCES, node)], loops::REFUSAL).into_response(), None);
        }
    }

    let mut response = transport::answer(shared, viewer, &request, body).await;
    if let Some(sources) = sources {
        response.headers_mut().insert(SOURCES, sources);
    }
    (response, place)
}

type Admitted = (Viewer, Option<OwnedSemaphorePermit>);

async fn admit(shared: &Shared, request: &axum::http::request::Parts) -> Result<Admitted, Box<Response>> {
    shared.door.hosts.check(&request.headers).map_err(|why| plain(StatusCode::FORBIDDEN, why))?;

    let path = request.uri.path();
    if let Some(described) = Logins::described_path(path) {
        return Err(metadata(shared, &request.method, described));
    }
    let module = module_in(shared, path).ok_or_else(|| plain(StatusCode::NOT_FOUND, PATHS))?;
    let pass = shared.door.admit(&request.headers, module).await.map_err(|denial| deny(shared, denial, module))?;

    let mut place = None;
    if let Some(requests) = pass.caller.share.as_ref().map(|share| &share.requests) {
        let busy = || format!("busy: this caller already has {} requests open", requests.limit);
        place = Some(requests.take().ok_or_else(|| later(StatusCode::TOO_MANY_REQUESTS, busy()))?);
    }

    let gateway = shared.gateway().await.map_err(|why| later(StatusCode::SERVICE_UNAVAILABLE, why))?;
    let path = match (&gateway.directory.selection.module, module) {
        (Some(only), Some(module)) if only != module => return Err(plain(StatusCode::NOT_FOUND, "MCP is at /mcp")),
        (Some(_), _) => None,
        (None, module) => module.map(Arc::from),
    };
    Ok((Viewer { gateway, pass, path }, place))
}

/// `None` if MCP is not at this path; otherwise the module that it names, if any. A proxy may or may not have taken
/// the start of the public URL's path off.
fn module_in<'a>(shared: &Shared, path: &'a str) -> Option<Option<&'a str>> {
    let path = path.trim_end_matches('/');
    let below = |base: &str| match path.strip_prefix(base)? {
        "" => Some(None),
        rest => rest.strip_prefix('/').filter(|module| is_name(module)).map(Some),
    };

    let public = shared.table.url.as_deref().and_then(|url| Some(&url[url.match_indices('/').nth(2)?.0..]));
    public.and_then(below).or_else(|| below("/mcp"))
}

/// It is the same for any module's name, so it tells a stranger nothing of the mesh.
fn metadata(shared: &Shared, method: &Method, described: &str) -> Box<Response> {
    let Some(logins) = &shared.door.logins else {
        return plain(StatusCode::NOT_FOUND, "this gateway has no login; its operator gives out any tokens");
    };
    let module = if matches!(described, "" | "/") { Some(None) } else { module_in(shared, described) };

    Box::new(match module {
        None => (StatusCode::NOT_FOUND, PATHS).into_response(),
        Some(module) if matches!(*method, Method::GET | Method::HEAD) => {
            super::reply::json(StatusCode::OK, logins.metadata(module).to_string().into())
        }
        Some(_) => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")]).into_response(),
    })
}

fn deny(shared: &Shared, denial: Denial, module: Option<&str>) -> Box<Response> {
    tracing::debug!(target: "mesh", "the gateway has turned a request away: {denial:?}");
    let (status, error, why) = match denial {
        Denial::NoToken => (StatusCode::UNAUTHORIZED, None, "send a token as `Authorization: Bearer TOKEN`".to_owned()),
        Denial::BadToken(why) => (StatusCode::UNAUTHORIZED, Some("invalid_token"), why),
        Denial::LacksScope(why) => (StatusCode::FORBIDDEN, Some("insufficient_scope"), why),
        Denial::Unfit(why) => return plain(StatusCode::FORBIDDEN, why),
        Denial::Unavailable(why) => return later(StatusCode::SERVICE_UNAVAILABLE, why),
    };

    let mut parameters = shared.door.logins.as_ref().map(|logins| logins.challenge(module)).unwrap_or_default();
    parameters.extend(error.map(|error| format!("error=\"{error}\"")));
    let challenge = format!("Bearer {}", parameters.join(", "));
    Box::new((status, [(WWW_AUTHENTICATE, challenge.trim_end())], why).into_response())
}

fn plain(status: StatusCode, why: impl Into<String>) -> Box<Response> {
    Box::new((status, why.into()).into_response())
}

fn later(status: StatusCode, why: String) -> Box<Response> {
    Box::new((status, [(RETRY_AFTER, "5")], why).into_response())
}
