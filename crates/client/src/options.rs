//! Where a call goes and what it asks for, as its subject and its headers.

use crate::directory::Owner;
use crate::inbox::Slot;
use crate::session::Place;
use crate::speaker::Speaker;
use crate::{Error, header};
use async_nats::{HeaderMap, HeaderName, HeaderValue};
use mesh_protocol::{Subjects, is_name};
use std::time::Duration;

/// A server drops the connection over a control line past 4 KiB.
const LONGEST_OPERATION: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    Tool,
    Seat,
    /// Another of MCP's methods.
    Method,
}

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) target: Target,
    /// The module's or the seat's.
    pub(crate) name: String,
    /// The tool, the verb or the method.
    pub(crate) operation: String,
    pub(crate) node: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) full_result: bool,
    pub(crate) takes_progress: bool,
    pub(crate) takes_notifications: bool,
    pub(crate) takes_questions: bool,
    pub(crate) session: Option<u64>,
    /// Where the child of the client's [session](crate::Session) is, if the call goes to one.
    pub(crate) place: Option<Box<Place>>,
    pub(crate) skips_probe: bool,
    /// Nobody would hear of it if it were told that the session is lost.
    pub(crate) is_background: bool,
    pub(crate) more_headers: Vec<(String, String)>,
}

impl Options {
    pub(crate) fn new(target: Target, name: &str, operation: &str) -> Self {
        Self {
            target,
            name: name.to_owned(),
            operation: operation.to_owned(),
            node: None,
            timeout: None,
            full_result: false,
            takes_progress: false,
            takes_notifications: false,
            takes_questions: false,
            session: None,
            place: None,
            skips_probe: false,
            is_background: false,
            more_headers: Vec::new(),
        }
    }

    pub(crate) fn owner(&self) -> Owner<'_> {
        Owner::new(self.target == Target::Seat, &self.name)
    }

    pub(crate) fn subject(&self, subjects: &Subjects) -> Result<String, Error> {
        self.owner().check_name()?;
        let subjects = match &self.node {
            Some(node) if !is_name(node) => return Err(Error::Invalid(format!("{node:?} cannot be a node's name"))),
            Some(node) => &subjects.of_node(node),
            None => subjects,
        };
        if !(1..=LONGEST_OPERATION).contains(&self.operation.len()) {
            return Err(Error::Invalid(format!("a tool's name has 1 to {LONGEST_OPERATION} bytes")));
        }

        Ok(match self.target {
            Target::Tool => subjects.tool(&self.name, &self.operation),
            Target::Seat => subjects.seat(&self.name, &self.operation),
            Target::Method => subjects.mcp(&self.name, &self.operation),
        })
    }

    pub(crate) fn headers(&self, speaker: &Speaker, slot: &Slot, reply_to: &str) -> Result<HeaderMap, Error> {
        let mut headers = HeaderMap::new();
        let mut set = |name, value: &str| headers.insert(HeaderName::from_static(name), value);

        set(header::ACCEPT_PIECES, "true");
        set(header::CALL_ID, reply_to);
        if self.full_result {
            set(header::RESULT, "full");
        }
        if let Some(timeout) = self.timeout {
            set(header::TIMEOUT_MS, &timeout.as_millis().max(1).to_string());
        }
        if self.takes_progress {
            set(header::PROGRESS_TO, &slot.progress_to());
            set(header::ACCEPT_PROGRESS, "true");
        }
        if self.takes_notifications {
            set(header::NOTIFY_TO, &slot.notify_to());
        }
        if self.takes_questions {
            set(header::ASK_TO, &slot.ask_to());
        }

        if let Some(child) = self.place.as_ref().and_then(|place| place.child.as_deref()) {
            set(header::SESSION_CHILD, child);
        }
        speaker.add_headers(&mut headers);

        for (name, value) in &self.more_headers {
            let parsed = name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
            let (name, value) = parsed.ok_or_else(|| Error::Invalid(format!("the header {name:?} cannot be sent")))?;
            headers.insert(name, value);
        }
        Ok(headers)
    }
}
