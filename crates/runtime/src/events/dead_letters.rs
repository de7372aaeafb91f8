//! How dead letters are stored: made, read back, replaced and removed.
//!
//! A letter is the event's data and headers, its record in `Mesh-Dead`, and `Nats-Msg-Id: <reaction>:<event>`, where
//! `<event>` is the event's sequence number. One that replaces another has that one's number after a further colon.

use super::stored::StoreError;
use super::streams::{Streams, dead_name};
use crate::bus::{Bus, size_on_bus};
use async_nats::HeaderMap;
use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::message::StreamMessage;
use bytes::Bytes;
use mesh_client::header;
use mesh_protocol::{DeadLetter, cloud_events};
use std::borrow::Cow;

const FORMAT: u32 = 1;
const LONGEST_ERROR: usize = 500;
/// The data of an event without any, and of a letter whose event's data did not fit.
const NULL: &str = "null";

pub(crate) struct Letter {
    pub(crate) record: DeadLetter,
    /// The name of the reaction's consumer.
    pub(crate) reaction: String,
    /// The event's number in the stream of events.
    pub(crate) event_sequence: u64,
    /// The event's own.
    pub(crate) headers: HeaderMap,
    pub(crate) data: Bytes,
}

/// Whether a letter has its event's data.
pub(crate) enum Data {
    Kept,
    TooLarge,
    /// The letter is of release 0.1.0, its data is `null`, and its event has left the stream.
    Unknown,
}

impl Letter {
    /// The event's id.
    pub(crate) fn id(&self) -> Cow<'_, str> {
        id_in(&self.headers)
    }

    /// Names must match in case too: release 0.1.0 kept a `mesh-dead` that an event's publisher had written.
    fn read(message: StreamMessage) -> Option<Self> {
        let record = serde_json::from_str(message.headers.get(header::DEAD)?.as_str()).ok()?;
        let mut key = message.headers.get(NATS_MESSAGE_ID)?.as_str().split(':');
        Some(Self {
            record,
            reaction: key.next()?.to_owned(),
            event_sequence: key.next()?.parse().ok()?,
            headers: event_headers(Some(&message.headers)),
            data: message.payload,
        })
    }

    fn stored_headers(&self) -> HeaderMap {
        let mut key = format!("{}:{}", self.reaction, self.event_sequence);
        if let Some(replaced) = self.record.replaces {
            key += &format!(":{replaced}");
        }

        let mut headers = self.headers.clone();
        headers.insert(header::DEAD, serde_json::to_string(&self.record).unwrap_or_default());
        headers.insert(NATS_MESSAGE_ID, key);
        headers
    }

    fn cut_error(&mut self, length: usize) {
        self.record.error.truncate(self.record.error.floor_char_boundary(length));
    }
}

fn id_in(headers: &HeaderMap) -> Cow<'_, str> {
    cloud_events::id(|name| header::get(Some(headers), name)).unwrap_or_default()
}

/// Without those that instruct JetStream, and without anything that could pass for a letter's record.
pub(crate) fn event_headers(headers: Option<&HeaderMap>) -> HeaderMap {
    let mut kept = HeaderMap::new();
    for (name, values) in headers.iter().flat_map(|headers| headers.iter()) {
        let text: &str = name.as_ref();
        if !text.starts_with("Nats-") && !text.eq_ignore_ascii_case(header::DEAD) {
            for value in values {
                kept.append(name.clone(), value.clone());
            }
        }
    }
    kept
}

/// The stream of dead letters.
pub(crate) struct DeadLetters<'a> {
    pub(crate) streams: &'a Streams,
    pub(crate) bus: &'a Bus,
}

impl DeadLetters<'_> {
    /// Stores a reaction's last failure. False if it was stored before.
    pub(crate) async fn add(&self, mut letter: Letter) -> Result<bool, StoreError> {
        letter.record.format = FORMAT;
        letter.cut_error(LONGEST_ERROR);

        if letter.data == NULL {
            letter.record.data_omitted = Some(false);
        } else if !self.fits(&letter) {
            // The event only just fitted the bus. Its data is still in the stream of events.
            letter.data = NULL.into();
            letter.record.data_omitted = Some(true);
        }
        self.publish(&letter).await
    }

    /// `None` if there is none of that number.
    pub(crate) async fn get(&self, sequence: u64) -> Result<Option<Letter>, StoreError> {
        let Some(message) = self.streams.stored.get(&self.name(), sequence).await? else { return Ok(None) };
        match Letter::read(message) {
            Some(letter) if letter.record.format == FORMAT => Ok(Some(letter)),
            _ => Err(StoreError::Failed(format!("message {sequence} is no dead letter of format {FORMAT}"))),
        }
    }

    pub(crate) async fn remove(&self, sequence: u64) -> Result<(), StoreError> {
        self.streams.stored.delete(&self.name(), sequence).await
    }

    /// Puts a letter with a new cause in the place of number `sequence`.
    ///
    /// The new one is stored first, so that a crash loses neither. It names the old one, which readers then pass over.
    pub(crate) async fn replace(&self, sequence: u64, mut letter: Letter, error: &str) -> Result<(), StoreError> {
        // Somebody may have dropped or replaced it through another node while the tool ran.
        if self.get(sequence).await?.is_none() {
            return Ok(());
        }

        letter.record.replaces = Some(sequence);
        letter.record.deliveries = letter.record.deliveries.saturating_add(1);
        letter.record.error = error.to_owned();
        letter.cut_error(LONGEST_ERROR);
        // A longer cause must not cost the data.
        while !self.fits(&letter) && !letter.record.error.is_empty() {
            letter.cut_error(letter.record.error.len() / 2);
        }

        self.publish(&letter).await?;
        self.remove(sequence).await
    }

    pub(crate) async fn data_of(&self, letter: &Letter) -> Result<Data, StoreError> {
        match letter.record.data_omitted {
            Some(true) => return Ok(Data::TooLarge),
            None if letter.data == NULL => {}
            Some(false) | None => return Ok(Data::Kept),
        }

        // Release 0.1.0 did not say what its `null` stood for, so only the event can tell.
        let subject = self.bus.subjects.event(&letter.record.event);
        let event = self.streams.stored.get(&self.streams.name, letter.event_sequence).await?;
        Ok(match event.filter(|event| *event.subject == subject && id_in(&event.headers) == letter.id()) {
            Some(event) if event.payload == NULL => Data::Kept,
            Some(_) => Data::TooLarge,
            None => Data::Unknown,
        })
    }

    fn name(&self) -> String {
        dead_name(&self.streams.name)
    }

    fn fits(&self, letter: &Letter) -> bool {
        size_on_bus(Some(&letter.stored_headers()), &letter.data) <= self.bus.max_payload()
    }

    /// False if the stream had it already.
    async fn publish(&self, letter: &Letter) -> Result<bool, StoreError> {
        if !self.fits(letter) {
            return Err(StoreError::Failed("the letter does not fit in a message".to_owned()));
        }

        let subject = self.bus.subjects.dead(&letter.record.module);
        let jetstream = &self.streams.jetstream;
        let stored = async {
            jetstream.publish_with_headers(subject, letter.stored_headers(), letter.data.clone()).await?.await
        };
        stored.await.map(|ack| !ack.duplicate).map_err(|error| StoreError::Failed(error.to_string()))
    }
}
