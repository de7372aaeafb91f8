//! Single messages of a stream, by their sequence number.

use crate::bus::connect::{ConnectionEvent, EVENT_CAPACITY};
use async_nats::Request;
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::message::StreamMessage;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RawMessage;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use std::time::Duration;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::sync::mpsc;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("it may not publish to {0}; give it the rights that `mesh-tools config permissions` prints")]
    Refused(String),
    #[error("JetStream failed: {0}")]
    Failed(String),
}

/// It sends JetStream's requests itself. Those of async-nats meet a missing right as a timeout, and its deletion
/// overwrites the message on disk, which is slow.
pub(crate) struct StoredMessages {
    client: async_nats::Client,
    /// How the subjects of JetStream's API begin.
    api: String,
    /// The subjects that the server has refused this connection.
    refusals: broadcast::Sender<String>,
}

#[derive(Deserialize)]
struct Found {
    message: RawMessage,
}

impl StoredMessages {
    /// `events` are those of the client's connection.
    pub(super) fn new(
        client: async_nats::Client,
        mut events: mpsc::Receiver<ConnectionEvent>,
        domain: Option<&str>,
    ) -> Self {
        let refusals = broadcast::Sender::new(EVENT_CAPACITY);
        let sender = refusals.clone();
        tokio::spawn(async move {
            while let Some(event) = events.recv().await {
                if let ConnectionEvent::Refused(words) = event
                    && let Some(subject) = mesh_client::refused_subject(&words)
                {
                    let _ = sender.send(subject);
                }
            }
        });

        let api = domain.map_or_else(|| "$JS.API".to_owned(), |domain| format!("$JS.{domain}.API"));
        Self { client, api, refusals }
    }

    /// `None` if the stream does not have it.
    pub(crate) async fn get(&self, stream: &str, sequence: u64) -> Result<Option<StreamMessage>, StoreError> {
        match self.request::<Found>(&format!("STREAM.MSG.GET.{stream}"), json!({"seq": sequence})).await? {
            Response::Ok(found) => found.message.try_into().map(Some).map_err(failed),
            Response::Err { error } if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => Ok(None),
            Response::Err { error } => Err(failed(error)),
        }
    }

    /// Succeeds too if it is gone already.
    pub(crate) async fn delete(&self, stream: &str, sequence: u64) -> Result<(), StoreError> {
        let body = json!({"seq": sequence, "no_erase": true});
        let answer = self.request::<IgnoredAny>(&format!("STREAM.MSG.DELETE.{stream}"), body).await?;
        let Response::Err { error } = answer else { return Ok(()) };

        // Servers have several errors for a message that is not there.
        match self.get(stream, sequence).await? {
            Some(_) => Err(failed(error)),
            None => Ok(()),
        }
    }

    async fn request<T: DeserializeOwned>(&self, operation: &str, body: Value) -> Result<Response<T>, StoreError> {
        let subject = format!("{}.{operation}", self.api);
        let refusals = self.refusals.subscribe();
        // A caller that could guess the inbox could have a node put an answer of the caller's making there.
        let inbox = format!("{}.{}", self.client.new_inbox(), crate::random_token());
        let request = Request::new().payload(crate::to_json(&body)).inbox(inbox).timeout(None);

        let answer = tokio::select! {
            answer = tokio::time::timeout(TIMEOUT, self.client.send_request(subject.clone(), request)) => answer,
            () = refused(refusals, operation) => return Err(StoreError::Refused(subject)),
        };
        let answer = answer.map_err(|_| failed(format!("no answer on {subject} in {TIMEOUT:?}")))?.map_err(failed)?;
        serde_json::from_slice(&answer.payload).map_err(failed)
    }
}

/// Only the end of the subject is compared, since a server takes its own domain out before it checks the right.
async fn refused(mut refusals: broadcast::Receiver<String>, operation: &str) {
    loop {
        match refusals.recv().await {
            Ok(subject) if subject.ends_with(operation) => return,
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}

fn failed(error: impl std::fmt::Display) -> StoreError {
    StoreError::Failed(error.to_string())
}
