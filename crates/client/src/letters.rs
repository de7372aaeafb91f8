//! Reading the dead letters: the events that a module gave up reacting to.

use crate::client::decode;
use crate::events::unreadable;
use crate::{Client, Error, Event, header};
use async_nats::jetstream::{self, consumer::DeliverPolicy, consumer::pull};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use mesh_protocol::{DeadLetter, subject_matches};
use std::collections::HashSet;
use std::future::ready;
use std::time::Duration;

/// The table that configures their stream.
const TABLE: &str = "events";
/// After this long without a letter, the server is asked whether the rest have been removed.
const SILENCE: Duration = Duration::from_secs(1);
/// Of how many letters that failed again the predecessors are remembered. Beyond that, one may be listed twice.
const MOST_REPLACED: usize = 1_000_000;

/// A dead letter in its stream.
#[doc(hidden)]
#[derive(Debug)]
#[non_exhaustive]
pub struct StoredLetter {
    /// Its number there, by which a node is told to retry or drop it.
    pub sequence: u64,
    pub record: DeadLetter,
    pub event: Event,
}

/// Which dead letters to read. The default is all.
#[doc(hidden)]
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LetterFilter {
    /// Of events, as for [`Client::events`].
    pub pattern: Option<String>,
    /// How long ago it last failed, at most.
    pub since: Option<Duration>,
    /// The module that was to react.
    pub module: Option<String>,
    /// The events' ids; none means any.
    pub ids: Vec<String>,
    /// Leaves each event's data empty.
    pub without_data: bool,
}

impl Client {
    /// The events that a module gave up reacting to, oldest first. Needs `[events] stream`.
    pub async fn dead_letters(
        &self,
        since: Option<Duration>,
    ) -> Result<BoxStream<'static, Result<(DeadLetter, Event), Error>>, Error> {
        let letters = self.stored_letters(LetterFilter { since, ..LetterFilter::default() }).await?;
        Ok(letters.map_ok(|letter| (letter.record, letter.event)).boxed())
    }

    /// The same, for those that pass a filter.
    #[doc(hidden)]
    pub async fn stored_letters(
        &self,
        filter: LetterFilter,
    ) -> Result<BoxStream<'static, Result<StoredLetter, Error>>, Error> {
        let pattern = self.event_filter(filter.pattern.as_deref().unwrap_or(">"))?;
        if let Some(module) = &filter.module {
            crate::directory::Owner::Module(module).check_name()?;
        }
        let subject = self.subjects().dead(filter.module.as_deref().unwrap_or("*"));
        let config = crate::events::reading(subject, filter.since);
        let replaced = self.replaced_letters(config.clone()).await?;

        let subjects = self.subjects().clone();
        let letters = self.scan(pull::OrderedConfig { headers_only: filter.without_data, ..config }).await?;
        let is_wanted = move |letter: &StoredLetter| {
            !replaced.contains(&letter.sequence)
                && subject_matches(&pattern, &subjects.event(&letter.record.event))
                && (filter.ids.is_empty() || filter.ids.contains(&letter.event.id))
        };
        Ok(letters.and_then(|message| ready(read(&message))).try_filter(move |letter| ready(is_wanted(letter))).boxed())
    }

    /// The numbers of the letters that later ones stand for. A node that died in mid-change has not removed its one.
    async fn replaced_letters(&self, config: pull::OrderedConfig) -> Result<HashSet<u64>, Error> {
        let mut messages = self.scan(pull::OrderedConfig { headers_only: true, ..config }).await?;
        let mut replaced = HashSet::new();
        while replaced.len() < MOST_REPLACED
            && let Some(message) = messages.try_next().await?
        {
            // One that cannot be read is reported in its place in the list.
            if let Ok(letter) = read(&message) {
                replaced.extend(letter.record.replaces);
            }
        }
        Ok(replaced)
    }

    /// The messages that are stored now. It ends even if some are removed before it reaches them.
    async fn scan(
        &self,
        config: pull::OrderedConfig,
    ) -> Result<BoxStream<'static, Result<jetstream::Message, Error>>, Error> {
        let (count, messages) = self.stored(TABLE, config.clone()).await?;
        let scan = Scan { client: self.clone(), rest: config, messages };
        let next = |mut scan: Scan| async move { Ok(scan.next().await?.map(|message| (message, scan))) };
        Ok(stream::try_unfold(scan, next).take(count).boxed())
    }
}

struct Scan {
    client: Client,
    /// Selects the messages that have not come yet.
    rest: pull::OrderedConfig,
    messages: BoxStream<'static, Result<jetstream::Message, Error>>,
}

impl Scan {
    async fn next(&mut self) -> Result<Option<jetstream::Message>, Error> {
        loop {
            if let Ok(next) = tokio::time::timeout(SILENCE, self.messages.try_next()).await {
                let Some(message) = next? else { return Ok(None) };
                self.rest.deliver_policy = DeliverPolicy::ByStartSequence { start_sequence: sequence(&message)? + 1 };
                return Ok(Some(message));
            }

            let (left, _) = self.client.stored(TABLE, self.rest.clone()).await?;
            if left == 0 {
                return Ok(None);
            }
        }
    }
}

fn sequence(message: &jetstream::Message) -> Result<u64, Error> {
    Ok(message.info().map_err(|error| unreadable(TABLE, &error))?.stream_sequence)
}

fn read(message: &jetstream::Message) -> Result<StoredLetter, Error> {
    // The name must match in case too: release 0.1.0 kept a `mesh-dead` that an event's publisher had written.
    let record = message.headers.as_ref().and_then(|headers| headers.get(header::DEAD));
    let record: DeadLetter = decode(record.map_or("", |value| value.as_str()).as_bytes())?;
    Ok(StoredLetter { sequence: sequence(message)?, event: Event::read(&record.event, message), record })
}
