//! One call under way: what comes back for it, the wait for its reply, and its withdrawal if nobody waits any more.

use crate::client::whole_body;
use crate::inbox::{Delivery, Slot};
use crate::options::{Options, Target};
use crate::patience::{Limit, Patience, QUICK_CALL};
use crate::pieces::Assembly;
use crate::question::{Notification, Question};
use crate::{Client, Error, header, refusals, sticky};
use async_nats::{HeaderMap, Message, StatusCode, Subject};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// A node that reconnects is off the bus for a moment, so a call that nobody took is sent once more after this long.
const RESEND: Duration = Duration::from_millis(50);

/// A successful call's reply.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reply {
    /// One JSON value.
    pub body: Bytes,
    /// How many parts of the tool's result the body leaves out.
    pub omitted_parts: usize,
    /// If the reply may have begun something, such as a task or a list of pages: the node to send what follows to.
    pub node: Option<String>,
    /// The module that it began at, which for a seat's verb is not known otherwise.
    pub module: Option<String>,
}

/// What happens next in a call.
#[doc(hidden)]
pub enum Step {
    /// `progress`, `total` and `message`, as a JSON object.
    Progress(Bytes),
    Notification(Notification),
    Question(Question),
    /// The call's end. Only the notifications of a task that it has begun can follow.
    Done(Result<Reply, Error>),
}

/// A call that has been sent. Dropping it before its end cancels the tool.
#[doc(hidden)]
pub struct Exchange {
    client: Client,
    options: Options,
    subject: Subject,
    body: Bytes,
    slot: Slot,
    sent: Instant,
    assembly: Assembly,
    /// What is waited for beside the node's messages.
    background: BoxFuture<'static, Turn>,
    was_resent: bool,
    /// Whether a refusal on its subject could still be of this call.
    may_be_refused: bool,
    is_open: bool,
}

enum Turn {
    /// It is no quick call.
    Slow,
    LimitFound(Limit),
    Resent,
    Failed(Error),
}

impl Exchange {
    pub(crate) async fn start(client: &Client, mut options: Options, body: Bytes) -> Result<Self, Error> {
        if let Some(session) = &client.speaker().session {
            sticky::locate(client, session, &mut options).await?;
        }
        let subject = Subject::from(options.subject(client.own_subjects())?);
        let slot = client.inbox().await?.slot(subject.clone(), options.session);

        let reply_to = slot.reply_to();
        let headers = options.headers(client.speaker(), &slot, &reply_to)?;
        let sent = client.nats().publish_with_reply_and_headers(subject.clone(), reply_to, headers, body.clone());
        sent.await.map_err(Error::bus)?;

        let sent = Instant::now();
        Ok(Self {
            client: client.clone(),
            options,
            subject,
            body,
            slot,
            sent,
            assembly: Assembly::default(),
            background: until_slow(sent),
            was_resent: false,
            may_be_refused: true,
            is_open: true,
        })
    }

    /// Nothing is lost if this future is dropped.
    pub async fn next(&mut self) -> Step {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }

    /// While it cannot ask, questions go to another call of its session if there is one that can.
    pub fn set_can_ask(&self, can_ask: bool) {
        self.slot.set_can_ask(can_ask);
    }

    /// Hands this question, and all later ones, to another call of its session. If none can ask, they are declined.
    pub fn pass_on(&self, question: Question) {
        self.slot.pass_on(question);
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        loop {
            let step = match self.slot.poll_next(cx) {
                Poll::Ready(delivery) => self.receive(delivery),
                Poll::Pending => {
                    let turn = ready!(self.background.poll_unpin(cx));
                    self.take_turn(turn)
                }
            };

            if let Some(step) = step {
                if let Step::Done(outcome) = &step {
                    if let (Err(error), Some(place), Some(session)) =
                        (outcome, &self.options.place, &self.client.speaker().session)
                    {
                        sticky::note_error(session, place, error);
                    }
                    self.background = Box::pin(std::future::pending());
                    self.body = Bytes::new();
                    if self.options.takes_questions {
                        self.set_can_ask(false);
                    }
                }
                return Poll::Ready(step);
            }
        }
    }

    fn receive(&mut self, delivery: Delivery) -> Option<Step> {
        match delivery {
            Delivery::Reply(message) => self.receive_reply(&message).transpose().map(Step::Done),
            Delivery::Progress(message) => Some(Step::Progress(message.payload)),
            Delivery::Notification(message) => Notification::read(&message.payload).map(Step::Notification),
            Delivery::Question(question) => Some(Step::Question(question)),
            Delivery::RequestRefused if self.may_be_refused => {
                Some(Step::Done(Err(refusals::of_request(&self.subject))))
            }
            Delivery::RequestRefused => None,
            Delivery::AnswerRefused => Some(Step::Done(Err(refusals::of_answer()))),
            Delivery::Closed(cause) => Some(Step::Done(Err(Error::Bus(cause)))),
        }
    }

    fn receive_reply(&mut self, message: &Message) -> Result<Option<Reply>, Error> {
        self.is_open = false;
        self.may_be_refused = false;
        if message.status == Some(StatusCode::NO_RESPONDERS) {
            self.background = if self.was_resent { self.explain_missing() } else { self.resend()? };
            return Ok(None);
        }

        if let Some(session) = &self.client.speaker().session {
            sticky::note_reply(session, &self.options, message);
        }
        let Some(body) = whole_body(&mut self.assembly, message)? else { return Ok(None) };
        let get = |name| header::get(message.headers.as_ref(), name);
        Ok(Some(Reply {
            body,
            omitted_parts: get(header::OMITTED_PARTS).and_then(|count| count.parse().ok()).unwrap_or(0),
            node: get(header::NODE).map(str::to_owned),
            module: get(header::MODULE).map(str::to_owned),
        }))
    }

    /// The bus has said that nobody took the call, so it has not run.
    fn resend(&mut self) -> Result<BoxFuture<'static, Turn>, Error> {
        self.was_resent = true;
        self.is_open = true;

        let reply_to = self.slot.reply_to();
        let headers = self.options.headers(self.client.speaker(), &self.slot, &reply_to)?;
        let (nats, subject, body) = (self.client.nats().clone(), self.subject.clone(), self.body.clone());
        Ok(Box::pin(async move {
            sleep(RESEND).await;
            let sent = nats.publish_with_reply_and_headers(subject, reply_to, headers, body).await;
            sent.map_or_else(|error| Turn::Failed(Error::bus(error)), |()| Turn::Resent)
        }))
    }

    fn explain_missing(&self) -> BoxFuture<'static, Turn> {
        let (client, options) = (self.client.clone(), self.options.clone());
        Box::pin(async move {
            let Options { target, name, node, place, .. } = &options;
            if let (Some(place), Some(node)) = (place, node) {
                return Turn::Failed(sticky::node_is_gone(&place.module, node));
            }
            if *target == Target::Method
                && let Ok(entries) = client.brief_entries(options.owner()).await
                && entries.iter().any(|entry| !entry.stopping && node.as_ref().is_none_or(|node| *node == entry.node))
            {
                return Turn::Failed(Error::Missing(format!(
                    "{name} is served with its tools alone: its node is of an older release, or may not subscribe to {}",
                    client.subjects().all_methods(name)
                )));
            }

            Turn::Failed(match node {
                Some(node) => Error::Missing(format!("no node named {node} is on the bus")),
                None => client.explain_missing(options.owner()).await,
            })
        })
    }

    fn take_turn(&mut self, turn: Turn) -> Option<Step> {
        self.background = match turn {
            Turn::Slow => {
                let found = self.patience().find_limit();
                Box::pin(found.map(|found| found.map_or_else(Turn::Failed, Turn::LimitFound)))
            }
            Turn::LimitFound(limit) => {
                // A refusal of this call would have come before the answer to any later request.
                self.may_be_refused = false;
                Box::pin(self.patience().give_up(limit).map(Turn::Failed))
            }
            Turn::Resent => {
                self.sent = Instant::now();
                until_slow(self.sent)
            }
            Turn::Failed(error) => return Some(Step::Done(Err(error))),
        };
        None
    }

    fn patience(&self) -> Patience {
        Patience {
            client: self.client.clone(),
            options: self.options.clone(),
            subject: self.subject.clone(),
            sent: self.sent,
        }
    }
}

fn until_slow(sent: Instant) -> BoxFuture<'static, Turn> {
    Box::pin(sleep_until(sent + QUICK_CALL).map(|()| Turn::Slow))
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.is_open {
            // With a full outbound queue the call simply runs to its end.
            let subject = self.client.own_subjects().cancel(&self.options.name);
            let mut headers = HeaderMap::new();
            self.client.speaker().add_headers(&mut headers);
            let publish = self.client.nats().publish_with_headers(subject, headers, self.slot.reply_to().into());
            tokio::task::unconstrained(publish).now_or_never();
        }
    }
}
