//! A call as it is prepared, and the simple way to make it.

use crate::client::{decode, encode};
use crate::directory::RawEntry;
use crate::exchange::{Exchange, Reply, Step};
use crate::options::{Options, Target};
use crate::question::{Notification, Question};
use crate::{Client, Error, header};
use bytes::Bytes;
use mesh_mcp::json;
use mesh_protocol::{ErrorKind, LogLevel, State, ToolEntry};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::time::Duration;

/// A tool's word on how far it has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// Grows with each report.
    pub progress: f64,
    /// Where it will end, if the tool knows.
    pub total: Option<f64>,
    /// What the tool is doing.
    pub message: Option<String>,
}

type Listener<'a, T> = Option<Box<dyn FnMut(T) + Send + 'a>>;

/// A call that has not been sent yet.
#[must_use = "a request does nothing until `call` or `send`"]
pub struct Request<'a> {
    client: &'a Client,
    options: Options,
    on_progress: Listener<'a, Progress>,
    on_notification: Listener<'a, Notification>,
    on_question: Listener<'a, Question>,
}

/// What an [`Exchange`] is to get beside its reply.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, Default)]
pub struct Wanted {
    pub progress: bool,
    pub notifications: bool,
    pub questions: bool,
    /// A [unique number](crate::unique_number) that calls share if they may get each other's notifications and
    /// questions. A node then need not tell them apart.
    pub session: Option<u64>,
}

impl Client {
    /// Prepares a call to a module's tool.
    pub fn tool(&self, module: &str, tool: &str) -> Request<'_> {
        Request::new(self, Options::new(Target::Tool, module, tool))
    }

    /// Prepares a call to whichever module holds a seat.
    pub fn seat(&self, seat: &str, verb: &str) -> Request<'_> {
        Request::new(self, Options::new(Target::Seat, seat, verb))
    }

    /// Prepares a request for another of MCP's methods, such as `resources/read` or `tasks/get`. Its arguments are
    /// MCP's `params`, and its reply the whole `result`.
    pub fn mcp(&self, module: &str, method: &str) -> Request<'_> {
        Request::new(self, Options::new(Target::Method, module, method))
    }
}

impl<'a> Request<'a> {
    fn new(client: &'a Client, options: Options) -> Self {
        Self { client, options, on_progress: None, on_notification: None, on_question: None }
    }

    /// Sends it to this node, not to any that serves it.
    pub fn on_node(mut self, node: &str) -> Self {
        self.options.node = Some(node.to_owned());
        self
    }

    /// The same, if there is a node.
    #[doc(hidden)]
    pub fn at(self, node: Option<&str>) -> Self {
        match node {
            Some(node) => self.on_node(node),
            None => self,
        }
    }

    /// For a module that is known to have no child for each session: spares a session's first call the question.
    #[doc(hidden)]
    pub fn skip_probe(mut self) -> Self {
        self.options.skips_probe = true;
        self
    }

    /// A deadline shorter than the module's. Without one, the call waits as long as the module allows.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Asks for the whole MCP result, `isError` and all.
    pub fn full_result(mut self) -> Self {
        self.options.full_result = true;
        self
    }

    /// Adds a header, such as `traceparent`.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.options.more_headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds several headers.
    #[doc(hidden)]
    pub fn headers(mut self, headers: &[(&str, String)]) -> Self {
        for (name, value) in headers {
            self = self.header(name, value);
        }
        self
    }

    /// For a tool: more members of MCP's `params`, such as `_meta` or `task`, as the text of a JSON object.
    pub fn params(self, members: &str) -> Self {
        self.header(header::PARAMS, &json::printable_ascii(members))
    }

    /// Hears the tool's progress.
    pub fn on_progress(mut self, listener: impl FnMut(Progress) + Send + 'a) -> Self {
        self.on_progress = Some(Box::new(listener));
        self
    }

    /// Hears the call's log messages, and the withdrawal of a question.
    pub fn on_notification(mut self, listener: impl FnMut(Notification) + Send + 'a) -> Self {
        self.on_notification = Some(Box::new(listener));
        self
    }

    /// The least severe log messages to hear. Without it, those that the bundle sends anyway.
    pub fn log_level(self, level: LogLevel) -> Self {
        self.header(header::LOG_LEVEL, level.name())
    }

    /// Takes the bundle's questions. The listener must not block; it may hand a question on to be answered later.
    pub fn on_question(mut self, listener: impl FnMut(Question) + Send + 'a) -> Self {
        self.on_question = Some(Box::new(listener));
        self
    }

    /// The tool's description and schemas, waiting for a module that is starting. `None` if no node lists it.
    pub async fn describe(self) -> Result<Option<ToolEntry>, Error> {
        let Options { target, name, operation, .. } = &self.options;
        let listed = if *target == Target::Seat { format!("{name}.{operation}") } else { operation.clone() };
        let lists_it = |entry: &RawEntry| entry.listed_tools().any(|(name, _)| name == listed);
        loop {
            let entries = self.client.entries(self.options.owner(), lists_it).await?;
            let mut tools = entries.iter().flat_map(|entry| entry.tools());
            let found = tools.find(|(name, _)| *name == listed).map(|(_, tool)| tool.clone());
            // A start ends, one way or the other, within the module's timeouts.
            if found.is_some() || entries.iter().all(|entry| entry.state != State::Starting) {
                return Ok(found);
            }
        }
    }

    /// Calls the tool with typed arguments and a typed result. Dropping the future cancels the tool.
    pub async fn call<T: DeserializeOwned>(self, arguments: &impl Serialize) -> Result<T, Error> {
        let reply = self.send(encode(arguments)?).await?;
        decode(&reply.body)
    }

    /// Calls the tool with a JSON object as bytes. Dropping the future cancels the tool.
    pub async fn send(self, arguments: impl Into<Bytes>) -> Result<Reply, Error> {
        let Self { client, mut options, mut on_progress, mut on_notification, mut on_question } = self;
        options.takes_progress |= on_progress.is_some();
        options.takes_notifications |= on_notification.is_some();
        options.takes_questions |= on_question.is_some();

        let mut exchange = Exchange::start(client, options, arguments.into()).await?;
        loop {
            match exchange.next().await {
                Step::Progress(report) => tell(&mut on_progress, Progress::read(&report)),
                Step::Notification(notification) => tell(&mut on_notification, Some(notification)),
                Step::Question(question) => match &mut on_question {
                    Some(listener) => listener(question),
                    None => exchange.pass_on(question),
                },
                Step::Done(outcome) => return outcome,
            }
        }
    }

    /// For a list or a subscription, whose failures often reach nobody. If the session turns out to be lost, this is sent
    /// again, and the session's next call is told instead.
    pub(crate) async fn send_in_background(mut self, params: String) -> Result<Reply, Error> {
        self.options.is_background = true;
        let again = Self::new(self.client, self.options.clone());

        match (self.send(params.clone()).await, &again.client.speaker().session) {
            (Err(Error::Failed(loss)), Some(session)) if loss.kind == ErrorKind::SessionLost => {
                session.keep_untold(&again.options.name, loss);
                again.send(params).await
            }
            (outcome, _) => outcome,
        }
    }

    #[doc(hidden)]
    pub fn wanting(mut self, wanted: Wanted) -> Self {
        self.options.takes_progress = wanted.progress;
        self.options.takes_notifications = wanted.notifications;
        self.options.takes_questions = wanted.questions;
        self.options.session = wanted.session;
        self
    }

    /// Sends it, for a caller that takes each step itself.
    #[doc(hidden)]
    pub async fn start(self, arguments: Bytes) -> Result<Exchange, Error> {
        Exchange::start(self.client, self.options, arguments).await
    }
}

fn tell<T>(listener: &mut Listener<'_, T>, news: Option<T>) {
    if let (Some(listener), Some(news)) = (listener, news) {
        listener(news);
    }
}

impl Progress {
    /// From the bytes of a [`Step::Progress`].
    #[doc(hidden)]
    pub fn read(report: &[u8]) -> Option<Self> {
        serde_json::from_value(json::to_value(str::from_utf8(report).ok()?)).ok()
    }
}
