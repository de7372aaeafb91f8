//! Takes connections, and speaks TLS and HTTP on them.

use super::connections::{Activity, Turn, Watched};
use super::{Shared, entrance};
use axum::body::Body;
use bytes::Bytes;
use http_body::{Frame, SizeHint};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::OwnedSemaphorePermit;

/// Of one request's headers, and so what a stranger can make the gateway hold for a connection.
const LARGEST_HEADERS: usize = 128 * 1024;
/// After a connection could not be taken, as when descriptors have run out.
const PAUSE: Duration = Duration::from_millis(100);
const BETWEEN_WARNINGS: Duration = Duration::from_secs(60);
/// The first byte of a TLS handshake.
const HANDSHAKE: u8 = 0x16;
const SPEAK_TLS: &str = "HTTP/1.1 400 Bad Request\r\nconnection: close\r\n\r\nthis gateway speaks TLS: use https://\n";

/// Never returns.
pub(super) async fn accept_all(listener: &TcpListener, shared: &Arc<Shared>) {
    let mut warned = None::<Instant>;
    let mut warn = |cause: String| {
        if warned.is_none_or(|time| time.elapsed() >= BETWEEN_WARNINGS) {
            tracing::warn!(target: "mesh", "the gateway turns connections away: {cause}");
            warned = Some(Instant::now());
        }
    };

    loop {
        match listener.accept().await {
            Ok((stream, _)) if shared.connections.make_room() => {
                shared.connections.spawn(stream, |socket| serve(socket, shared.clone()));
            }
            Ok(_) => warn(format!(
                "all {} are in use; raise gateway.limits.connections, or the limit on open files",
                shared.table.limits.connections
            )),
            Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                warn(error.to_string());
                tokio::time::sleep(PAUSE).await;
            }
        }
        // A connection that has been taken gets its turn before a flood can push it out again.
        tokio::task::yield_now().await;
    }
}

async fn serve(mut socket: Watched, shared: Arc<Shared>) {
    let activity = socket.activity.clone();
    let Some(tls) = &shared.tls else { return speak_http(socket, activity, &shared).await };

    let mut first = [0];
    if matches!(socket.stream.peek(&mut first).await, Ok(1)) && first != [HANDSHAKE] {
        // Closing a socket with unread bytes would reset it, and lose the answer.
        let _ = socket.read(&mut vec![0; 8192]).await;
        let _ = socket.write_all(SPEAK_TLS.as_bytes()).await;
        return;
    }

    // Boxed, so that a plain connection does not carry the memory that TLS needs.
    let speak_tls = async {
        match tls.acceptor.accept(socket).await {
            Ok(stream) => speak_http(stream, activity, &shared).await,
            Err(error) => tracing::debug!(target: "mesh", "a client's TLS handshake has failed: {error}"),
        }
    };
    Box::pin(speak_tls).await;
}

async fn speak_http(stream: impl AsyncRead + AsyncWrite + Unpin, activity: Activity, shared: &Arc<Shared>) {
    let service = service_fn(|request: hyper::Request<hyper::body::Incoming>| {
        let turn = activity.begin_request();
        async move {
            let (response, place) = entrance::answer(shared, request.map(Body::new), &turn).await;
            Ok::<_, Infallible>(response.map(|body| Answer { body, _turn: turn, _place: place }))
        }
    });

    let mut http = http1::Builder::new();
    http.header_read_timeout(None).max_buf_size(LARGEST_HEADERS);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}

/// A response's body, with what its request holds until all of it has been handed over.
struct Answer {
    body: Body,
    _turn: Turn,
    _place: Option<OwnedSemaphorePermit>,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
