//! The bus as an outside program sees it.

use crate::{PATIENCE, Value, soon};
use async_nats::{Client, ConnectOptions, HeaderMap, Message, Request, RequestError, ServerAddr, Subscriber};
use futures_util::{FutureExt, StreamExt};
use std::{fmt, time::Duration};

/// A connection. Its requests leave without being awaited, so a test can do something else meanwhile.
#[derive(Clone)]
pub struct Caller(Client);

impl Caller {
    /// Connects, with the URL's token or user and password if it has any.
    pub async fn connect(url: &str) -> Self {
        let address: ServerAddr = url.parse().unwrap();
        let options = match (address.username(), address.password()) {
            (Some(user), Some(password)) => ConnectOptions::with_user_and_password(user.into(), password.into()),
            (Some(token), None) => ConnectOptions::with_token(token.into()),
            (None, _) => ConnectOptions::new(),
        };
        let options = options.request_timeout(Some(PATIENCE)).connection_timeout(PATIENCE).retry_on_initial_connect();
        let options = options.reconnect_delay_callback(|tries| Duration::from_millis(tries.min(50) as u64));
        Self(options.connect(address).await.unwrap())
    }

    /// The client underneath.
    pub fn nats(&self) -> &Client {
        &self.0
    }

    /// Calls `<module>.<tool>` on the shared subject.
    pub fn call(&self, tool: &str, arguments: Value) -> impl Future<Output = Reply> + use<> {
        self.call_with(tool, &[], arguments)
    }

    /// The same, with headers.
    pub fn call_with(
        &self,
        tool: &str,
        headers: &[(&str, &str)],
        arguments: Value,
    ) -> impl Future<Output = Reply> + use<> {
        self.request(&format!("mesh.tool.{tool}"), headers, arguments.to_string().as_bytes())
    }

    /// A request that somebody must answer.
    pub fn request(&self, subject: &str, headers: &[(&str, &str)], body: &[u8]) -> impl Future<Output = Reply> + use<> {
        let name = subject.to_owned();
        self.try_request(subject, headers, body)
            .map(move |reply| reply.unwrap_or_else(|error| panic!("{name}: {error}")))
    }

    /// A request that may find no responder, or time out.
    pub fn try_request(
        &self,
        subject: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> impl Future<Output = Result<Reply, RequestError>> + use<> {
        let mut request = Request::new().payload(body.to_vec().into());
        if !headers.is_empty() {
            let mut map = HeaderMap::new();
            headers.iter().for_each(|&(name, value)| map.append(name, value));
            request = request.headers(map);
        }
        let (client, subject) = (self.0.clone(), subject.to_owned());
        tokio::spawn(async move { client.send_request(subject, request).await.map(Reply) }).map(Result::unwrap)
    }

    /// Sends a request, and listens for all its replies.
    pub async fn scatter(&self, subject: &str, body: &[u8]) -> Listener {
        let inbox = self.0.new_inbox();
        let replies = self.listen(&inbox).await;
        self.0.publish_with_reply(subject.to_owned(), inbox, body.to_vec().into()).await.unwrap();
        replies
    }

    /// Subscribes, and returns once the server knows. A wildcard silences "no responders" for what it covers.
    pub async fn listen(&self, pattern: &str) -> Listener {
        let subscriber = self.0.subscribe(pattern.to_owned()).await.unwrap();
        self.round_trip().await;
        Listener(subscriber)
    }

    /// Returns once the server has handled all that this connection sent, and delivered all that it had for it.
    pub async fn round_trip(&self) {
        let inbox = self.0.new_inbox();
        let mut echo = self.0.subscribe(inbox.clone()).await.unwrap();
        self.0.publish(inbox, "".into()).await.unwrap();
        soon("the bus answers", echo.next()).await;
    }
}

/// A subscription.
pub struct Listener(Subscriber);

impl Listener {
    /// The next message.
    pub async fn next(&mut self) -> Reply {
        Reply(soon("a message arrives", self.0.next()).await.unwrap())
    }

    /// Those that have arrived already.
    pub fn arrived(&mut self) -> Vec<Reply> {
        std::iter::from_fn(|| tokio::task::unconstrained(self.0.next()).now_or_never().flatten().map(Reply)).collect()
    }
}

/// A reply or an event.
pub struct Reply(pub Message);

impl Reply {
    /// Its subject.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// One header.
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.0.headers.as_ref()?.get(name)?.as_str())
    }

    /// Its body, untouched.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.0.payload).unwrap()
    }

    /// Its body as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.0.payload).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// The kind of failure, or `None` for a success.
    pub fn kind(&self) -> Option<String> {
        self.header("Nats-Service-Error-Code").map(|_| self.json()["error"]["kind"].as_str().unwrap().to_owned())
    }

    /// Its body; it must be a success.
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.kind(), None, "{self:?}");
        self.json()
    }

    /// Its message; it must be a failure of this kind, with that kind's code.
    #[track_caller]
    pub fn failure(&self, kind: &str) -> String {
        assert_eq!(self.kind().as_deref(), Some(kind), "{self:?}");
        let code = match kind {
            "bad_request" => Some("400"),
            "forbidden" => Some("403"),
            "unknown_tool" => Some("404"),
            "session_lost" => Some("410"),
            "too_large" => Some("413"),
            "busy" => Some("429"),
            "tool_error" => Some("500"),
            "exited" => Some("502"),
            "unavailable" => Some("503"),
            "timeout" => Some("504"),
            _ => None,
        };
        assert!(code.is_none() || code == self.header("Nats-Service-Error-Code"), "{self:?}");
        assert!(self.header("Nats-Service-Error").is_some(), "{self:?}");
        self.json()["error"]["message"].as_str().unwrap().to_owned()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.1000} with {:?}", String::from_utf8_lossy(&self.0.payload), self.0.headers)
    }
}
