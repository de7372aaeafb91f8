//! A request's body, within the limit of a message and its caller's share of memory.

use crate::MAX_MESSAGE;
use crate::caller::Places;
use axum::body::Body;
use axum::http::StatusCode;
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;

/// This much of each body is not counted, so that a caller at its limit can still cancel and answer.
const UNCOUNTED: usize = 64 * 1024;

/// Counts against its caller for as long as any part of it is in use.
#[derive(Default)]
struct Counted {
    bytes: Vec<u8>,
    room: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// `memory` has a place for each byte. The error is for the client.
pub(super) async fn read(body: Body, memory: Option<&Places>) -> Result<Bytes, (StatusCode, String)> {
    let too_large = || (StatusCode::PAYLOAD_TOO_LARGE, format!("a message has at most {} MiB", MAX_MESSAGE >> 20));
    let is_small = http_body::Body::size_hint(&body).upper().is_some_and(|size| size <= UNCOUNTED as u64);
    let Some(memory) = memory.filter(|_| !is_small) else {
        return axum::body::to_bytes(body, MAX_MESSAGE).await.map_err(|_| too_large());
    };

    let (mut chunks, mut read) = (body.into_data_stream(), Counted::default());
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| (StatusCode::BAD_REQUEST, format!("the body cannot be read: {error}")))?;
        let size = read.bytes.len() + chunk.len();
        if size > MAX_MESSAGE {
            return Err(too_large());
        }

        let Some(room) = memory.take_many(size.saturating_sub(UNCOUNTED).min(chunk.len())) else {
            let why = format!("busy: this caller's open requests already hold {} MiB", memory.limit >> 20);
            return Err((StatusCode::TOO_MANY_REQUESTS, why));
        };
        match &mut read.room {
            Some(held) => held.merge(room),
            None => read.room = Some(room),
        }
        read.bytes.extend_from_slice(&chunk);
    }
    Ok(Bytes::from_owner(read))
}
