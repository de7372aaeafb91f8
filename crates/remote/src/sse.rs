//! A response that is a stream of server-sent events, and what is needed to resume it.

use crate::http::{self, BodyError};
use bytes::Bytes;
use reqwest::Response;
use reqwest::header::HeaderValue;
use sse_core::{MessageEvent, SseDecoder, SseEvent};
use std::num::NonZeroUsize;
use std::time::Duration;

pub(crate) const EVENT_STREAM: &str = "text/event-stream";
/// How long to wait before resuming a stream whose server has not said, and the bounds on what it may say.
const USUAL_RETRY: Duration = Duration::from_millis(250);
const SHORTEST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

pub(crate) fn is_stream(response: &Response) -> bool {
    response.status().is_success() && http::has_type(response, EVENT_STREAM)
}

pub(crate) struct EventStream {
    response: Response,
    decoder: SseDecoder,
    unread: Bytes,
    limit: usize,
    retry: Duration,
}

impl EventStream {
    /// `limit` is the size of the largest event.
    pub(crate) fn new(response: Response, limit: usize) -> Self {
        let decoder = SseDecoder::with_limit(NonZeroUsize::new(limit).unwrap_or(NonZeroUsize::MIN));
        Self { response, decoder, unread: Bytes::new(), limit, retry: USUAL_RETRY }
    }

    /// `None` at the end of the response. After an event that is too large, it goes on with the next.
    pub(crate) async fn next_event(&mut self) -> Result<Option<MessageEvent>, BodyError> {
        loop {
            match self.decoder.next(&mut self.unread) {
                Some(Ok(SseEvent::Message(event))) => return Ok(Some(event)),
                Some(Ok(SseEvent::Retry(millis))) => {
                    self.retry = Duration::from_millis(millis.into()).clamp(SHORTEST_RETRY, LONGEST_RETRY);
                }
                Some(Err(_)) => return Err(BodyError::TooLarge(self.limit)),
                None => match self.response.chunk().await.map_err(BodyError::Broken)? {
                    Some(chunk) => self.unread = chunk,
                    None => return Ok(None),
                },
            }
        }
    }

    /// The same, for the events that carry a message. One without data only gives the stream an id.
    pub(crate) async fn next_message(&mut self) -> Result<Option<String>, BodyError> {
        while let Some(event) = self.next_event().await? {
            if event.event == "message" && !event.data.trim_ascii().is_empty() {
                return Ok(Some(event.data));
            }
        }
        Ok(None)
    }

    /// `None` if the server has given no id, and so cannot resume the stream.
    pub(crate) fn last_id(&self) -> Option<HeaderValue> {
        HeaderValue::from_str(self.decoder.last_event_id().filter(|id| !id.is_empty())?).ok()
    }

    pub(crate) fn forget_id(&mut self) {
        self.decoder.clear();
    }

    pub(crate) fn retry(&self) -> Duration {
        self.retry
    }

    /// Goes on with another response. An event that the last one left unfinished is dropped.
    pub(crate) fn resume(&mut self, response: Response) {
        self.response = response;
        self.unread.clear();
        self.decoder.reconnect();
    }

    /// Reads to the end, which frees the connection for another request.
    pub(crate) async fn discard_rest(mut self) {
        while let Ok(Some(_)) = self.response.chunk().await {}
    }
}
