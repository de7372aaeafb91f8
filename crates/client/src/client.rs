//! A connection to the mesh, and the two ways to put a question on it: to one node, or to all.

use crate::inbox::Inbox;
use crate::pieces::Assembly;
use crate::refusals::{RefusalWatch, Refusals};
use crate::speaker::Speaker;
use crate::{Address, Error, header};
use async_nats::{HeaderMap, Message, StatusCode, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use mesh_protocol::{FailureBody, Subjects};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

/// A question to every node waits this long for the first answer, and then until none has come for a moment.
pub(crate) const FIRST_ANSWER: Duration = Duration::from_secs(2);
const NEXT_ANSWER: Duration = Duration::from_millis(400);

/// A handle on the mesh; cheap to clone.
#[derive(Clone)]
pub struct Client(Arc<Handle>);

#[derive(Clone)]
struct Handle {
    nats: async_nats::Client,
    subjects: Subjects,
    speaker: Speaker,
    /// Those that it calls on: under its name, if it has one.
    own_subjects: Subjects,
    jetstream_domain: Option<String>,
    /// `None` on a connection that somebody else has made.
    refusals: Option<Refusals>,
    /// From the first call on.
    inbox: Arc<Mutex<Option<Arc<Inbox>>>>,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").field("nats", self.nats()).field("subjects", self.subjects()).finish_non_exhaustive()
    }
}

impl Client {
    /// Connects to one URL or to several with commas between. A URL may carry `TOKEN@` or `USER:PASSWORD@`.
    pub async fn connect(urls: &str) -> Result<Self, Error> {
        let address = Address::parse(urls.split(','))?;
        Self::connect_with(&address, async_nats::ConnectOptions::new()).await
    }

    /// Connects with these options, apart from their event callback.
    pub async fn connect_with(address: &Address, options: async_nats::ConnectOptions) -> Result<Self, Error> {
        let refusals = Refusals::default();
        let listener = refusals.clone();
        let options = options.event_callback(move |event| {
            listener.note(&event);
            std::future::ready(())
        });

        match address.connect(options).await {
            Ok(nats) => Ok(Self::on(nats, Some(refusals))),
            Err(error) => Err(Error::Bus(format!("cannot reach the bus at {address}: {error}"))),
        }
    }

    /// Uses a connection that is already there. A request that the bus refuses on it is not failed at once, as it is
    /// after [`Client::connect_with`], but goes unanswered.
    pub fn new(nats: async_nats::Client) -> Self {
        Self::on(nats, None)
    }

    fn on(nats: async_nats::Client, refusals: Option<Refusals>) -> Self {
        Self(Arc::new(Handle {
            nats,
            subjects: Subjects::new("mesh"),
            speaker: Speaker::default(),
            own_subjects: Subjects::new("mesh"),
            jetstream_domain: None,
            refusals,
            inbox: Arc::default(),
        }))
    }

    /// For stored events in another JetStream domain than the server's own, as behind a leaf node.
    #[must_use]
    pub fn with_jetstream_domain(mut self, domain: &str) -> Self {
        Arc::make_mut(&mut self.0).jetstream_domain = Some(domain.to_owned());
        self
    }

    /// For a mesh whose subjects start with something other than `mesh`.
    #[must_use]
    pub fn with_prefix(mut self, prefix: &str) -> Self {
        let handle = Arc::make_mut(&mut self.0);
        handle.subjects = Subjects::new(prefix);
        handle.own_subjects = subjects_of(&handle.speaker, &handle.subjects);
        handle.inbox = Arc::default();
        self
    }

    /// Another handle on the same connection and inbox.
    pub(crate) fn with_speaker(&self, speaker: Speaker) -> Self {
        Self(Arc::new(Handle {
            nats: self.0.nats.clone(),
            subjects: self.0.subjects.clone(),
            own_subjects: subjects_of(&speaker, &self.0.subjects),
            speaker,
            jetstream_domain: self.0.jetstream_domain.clone(),
            refusals: self.0.refusals.clone(),
            inbox: self.0.inbox.clone(),
        }))
    }

    /// The connection.
    pub fn nats(&self) -> &async_nats::Client {
        &self.0.nats
    }

    /// The mesh's subjects.
    pub fn subjects(&self) -> &Subjects {
        &self.0.subjects
    }

    pub(crate) fn speaker(&self) -> &Speaker {
        &self.0.speaker
    }

    pub(crate) fn own_subjects(&self) -> &Subjects {
        &self.0.own_subjects
    }

    pub(crate) fn jetstream_domain(&self) -> Option<&str> {
        self.0.jetstream_domain.as_deref()
    }

    pub(crate) fn watch_refusals(&self) -> RefusalWatch {
        RefusalWatch::new(self.0.refusals.as_ref())
    }

    /// Where the replies to calls come. One that the bus has refused is opened anew, since rights can change.
    pub(crate) async fn inbox(&self) -> Result<Arc<Inbox>, Error> {
        let current = || self.0.inbox.lock().clone().filter(|inbox| inbox.is_open());
        if let Some(inbox) = current() {
            return Ok(inbox);
        }

        let opened = Box::pin(Inbox::open(self.nats(), self.subjects(), self.watch_refusals())).await?;
        // Another call may have been quicker.
        Ok(current().unwrap_or_else(|| self.0.inbox.lock().insert(opened).clone()))
    }

    /// Sends a request that accepts pieces. `more` are other headers.
    async fn open(&self, subject: String, more: &[(&str, &str)], body: Bytes) -> Result<Inquiry, Error> {
        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT_PIECES, "true");
        for (name, value) in more {
            headers.insert(*name, *value);
        }
        if self.subjects().caller_token(&subject).is_some() {
            self.speaker().add_headers(&mut headers);
        }

        let refusals = self.watch_refusals();
        let inbox = self.nats().new_inbox();
        let answers = self.nats().subscribe(inbox.clone()).await.map_err(Error::bus)?;
        let sent = self.nats().publish_with_reply_and_headers(subject.clone(), inbox.clone(), headers, body);
        sent.await.map_err(Error::bus)?;
        Ok(Inquiry { subject, inbox, answers, refusals })
    }

    /// One node's answer, or `None` if nobody listens.
    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        subject: String,
        body: Bytes,
        patience: Duration,
    ) -> Result<Option<T>, Error> {
        self.ask_with(subject, &[], body, patience).await
    }

    /// The same, with more headers. Each report of progress renews the `patience`.
    pub(crate) async fn ask_with<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: &[(&str, &str)],
        body: Bytes,
        patience: Duration,
    ) -> Result<Option<T>, Error> {
        let mut inquiry = self.open(subject, headers, body).await?;
        let mut assembly = Assembly::default();
        loop {
            let Some(message) = inquiry.next(patience).await? else {
                return Err(Error::Unanswered(format!("nobody answered on {} in {patience:?}", inquiry.subject)));
            };
            if message.status == Some(StatusCode::NO_RESPONDERS) {
                return Ok(None);
            }
            if header::get(message.headers.as_ref(), header::PROGRESS).is_some() {
                continue;
            }
            if let Some(body) = whole_body(&mut assembly, &message)? {
                return decode(&body).map(Some);
            }
        }
    }

    /// The answers of all who answer, or up to one that is `enough`. One that fails hides no other.
    pub(crate) async fn gather<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: &[(&str, &str)],
        enough: impl Fn(&T) -> bool,
    ) -> Result<Vec<T>, Error> {
        let mut inquiry = self.open(subject, headers, Bytes::new()).await?;
        // Pieces from several nodes may be interleaved; their checksum tells them apart.
        let mut assemblies = HashMap::<String, Assembly>::new();
        let mut gathered = Vec::new();
        let mut failure = None;

        let mut patience = FIRST_ANSWER;
        while !gathered.last().is_some_and(&enough)
            && let Some(message) = inquiry.next(patience).await?
            && message.status != Some(StatusCode::NO_RESPONDERS)
        {
            let sum = header::get(message.headers.as_ref(), header::CRC32).unwrap_or_default();
            if let Some(body) = whole_body(assemblies.entry(sum.to_owned()).or_default(), &message).transpose() {
                assemblies.remove(sum);
                match body.and_then(|body| decode(&body)) {
                    Ok(answer) => gathered.push(answer),
                    Err(error) => failure = Some(error),
                }
            }
            patience = if assemblies.is_empty() { NEXT_ANSWER } else { FIRST_ANSWER };
        }

        if let Some(error) = failure {
            if gathered.is_empty() {
                return Err(error);
            }
            tracing::warn!(target: "mesh", "an answer on {} is left out: {error}", inquiry.subject);
        }
        Ok(gathered)
    }
}

fn subjects_of(speaker: &Speaker, mesh: &Subjects) -> Subjects {
    speaker.name.as_ref().map_or_else(|| mesh.clone(), |name| mesh.of_caller(name))
}

/// A request that has been sent.
struct Inquiry {
    subject: String,
    inbox: String,
    answers: Subscriber,
    refusals: RefusalWatch,
}

impl Inquiry {
    /// `None` if no message comes in time.
    async fn next(&mut self, patience: Duration) -> Result<Option<Message>, Error> {
        tokio::select! {
            biased;
            answer = timeout(patience, self.answers.next()) => Ok(answer.ok().flatten()),
            error = self.refusals.refused(&self.subject, &self.inbox) => Err(error),
        }
    }
}

/// The reply's body once it is complete, or the failure that it reports.
pub(crate) fn whole_body(assembly: &mut Assembly, message: &Message) -> Result<Option<Bytes>, Error> {
    if header::get(message.headers.as_ref(), header::ERROR_CODE).is_some() {
        return Err(decode::<FailureBody>(&message.payload)?.error.into());
    }
    assembly.add(message.headers.as_ref(), message.payload.clone())
}

pub(crate) fn encode(body: &impl Serialize) -> Result<Bytes, Error> {
    let json = serde_json::to_vec(body);
    json.map(Bytes::from).map_err(|error| Error::Invalid(format!("the arguments cannot be written as JSON: {error}")))
}

pub(crate) fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, Error> {
    serde_json::from_slice(body)
        .map_err(|error| Error::BadReply(format!("the reply is not what was expected: {error}")))
}
