//! Takes connections, and lets a request through to its route if the guard allows that.

use super::fields::Fields;
use super::guard::{self, Guard};
use super::refusal::Refusal;
use super::request::Request;
use super::state::Console;
use super::{pages, routes};
use axum::body::Body;
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, spawn_local};

/// Past this many the oldest is closed, so that idle ones keep no browser out. A browser opens it again.
const MOST_CONNECTIONS: usize = 64;
const LARGEST_HEAD: usize = 64 * 1024;
const LARGEST_FORM: usize = 8 * 1024 * 1024;
/// The script sends it when it wants only the live parts of a page.
const REFRESH_HEADER: &str = "console-refresh";

const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Never returns.
pub(super) async fn accept_all(listener: TcpListener, console: Rc<Console>, guard: Rc<Guard>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);

        connections.retain(|connection| !connection.is_finished());
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }

        let (console, guard) = (console.clone(), guard.clone());
        connections.push_back(spawn_local(async move {
            let service = service_fn(|request| respond(&console, &guard, request));
            http1::Builder::new().max_buf_size(LARGEST_HEAD).serve_connection(TokioIo::new(stream), service).await
        }));
    }
}

async fn respond(
    console: &Rc<Console>,
    guard: &Guard,
    request: hyper::Request<Incoming>,
) -> Result<Response, Infallible> {
    let mut response = match admit(console, guard, request).await {
        Ok(response) => response,
        Err(refusal) => pages::layout::stranger(&refusal),
    };
    guard::add_headers(response.headers_mut());
    Ok(response)
}

async fn admit(console: &Rc<Console>, guard: &Guard, request: hyper::Request<Incoming>) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    guard::check_source(&head.method, &head.headers).map_err(|why| Refusal::new(StatusCode::FORBIDDEN, why))?;

    if let Some((_, media_type, text)) = ASSETS.into_iter().find(|(path, ..)| *path == head.uri.path()) {
        return Ok(([(header::CONTENT_TYPE, media_type)], text).into_response());
    }

    let query = Fields::parse(head.uri.query().unwrap_or_default().as_bytes());
    if head.method == Method::GET
        && let Some(cookie) = guard.redeem(query.get("token"))
    {
        return Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response());
    }
    if !guard.has_session(&head.headers) {
        let why = "Open the address that the console printed. It works once, so if it has been used, start \
                   the console again to get a new one.";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, why));
    }
    if !query.get("token").is_empty() {
        return Ok(Redirect::to("/").into_response());
    }

    let form = axum::body::to_bytes(Body::new(body), LARGEST_FORM).await.map_err(|_| {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "A form may have 8 MiB. The command takes larger arguments.")
    })?;
    let request = Request {
        console: console.clone(),
        snapshot: console.look().await,
        query,
        form: Fields::parse(&form),
        refresh: head.headers.get(REFRESH_HEADER).and_then(|ids| ids.to_str().ok()).map(str::to_owned),
    };
    Ok(routes::answer(&head.method, head.uri.path(), &request).await)
}
