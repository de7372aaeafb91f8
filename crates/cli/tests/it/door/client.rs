//! An MCP client over HTTP, which shows a test each status and each message.

use crate::gateway::initialize;
use mesh_testkit::{Value, json, soon};
use reqwest::{Method, RequestBuilder, Response};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const STATELESS: &str = "2026-07-28";

/// Opens a connection for each request, and trusts the certificates in these files.
pub(super) fn http(trusted: &[&str]) -> reqwest::Client {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().map(|file| CertificateDer::from_pem_file(file).unwrap()));
    #[allow(deprecated, reason = "it takes ring, as the gateway does")]
    let mut tls = rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    tls.resumption = rustls::client::Resumption::disabled();
    reqwest::Client::builder().tls_backend_preconfigured(tls).no_proxy().pool_max_idle_per_host(0).build().unwrap()
}

#[derive(Clone)]
pub(super) struct Client {
    pub(super) http: reqwest::Client,
    pub(super) url: String,
    pub(super) token: String,
    /// Without one it is stateless.
    pub(super) session: Option<String>,
}

/// A response's messages, be it JSON or a stream.
pub(super) struct Messages {
    response: Response,
    unread: Vec<u8>,
}

impl Client {
    /// A client of 2026-07-28. An empty token is not sent.
    pub(super) fn stateless(url: &str, token: &str) -> Self {
        Self { http: http(&[]), url: url.to_owned(), token: token.to_owned(), session: None }
    }

    /// A client of 2025-11-25, with a new session.
    pub(super) async fn open(url: &str, token: &str) -> Self {
        Self::stateless(url, token).opened().await
    }

    pub(super) async fn opened(mut self) -> Self {
        let response = self.initialize().await;
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        self.session = Some(response.headers()["mcp-session-id"].to_str().unwrap().to_owned());

        assert_eq!(self.post(json!({"method": "notifications/initialized"})).await.status(), 202);
        self
    }

    pub(super) async fn initialize(&self) -> Response {
        self.post(json!({"id": 0, "method": "initialize", "params": initialize("2025-11-25")})).await
    }

    /// The same session, under another token.
    pub(super) fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub(super) fn request(&self, method: Method) -> RequestBuilder {
        let mut request = self.http.request(method, &self.url).header("accept", "application/json, text/event-stream");
        if !self.token.is_empty() {
            request = request.bearer_auth(&self.token);
        }
        if let Some(session) = &self.session {
            request = request.header("mcp-session-id", session);
        }
        request.header("content-type", "application/json")
    }

    pub(super) async fn post(&self, message: Value) -> Response {
        soon("the gateway answers", self.request(Method::POST).body(message.to_string()).send()).await.unwrap()
    }

    /// The request is on its way when this returns.
    pub(super) fn send(&self, method: &str, mut params: Value) -> impl Future<Output = Response> + use<> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let mut request = self.request(Method::POST);
        if self.session.is_none() {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = json!(STATELESS);
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] =
                json!({"elicitation": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
            request = request.header("mcp-protocol-version", STATELESS).header("mcp-method", method);
            if let Some(name) = ["name", "uri", "taskId"].iter().find_map(|key| params[key].as_str()) {
                request = request.header("mcp-name", name);
            }
        }

        let message =
            json!({"jsonrpc": "2.0", "id": LAST_ID.fetch_add(1, Relaxed), "method": method, "params": params});
        let sent = tokio::spawn(request.body(message.to_string()).send());
        async { soon("the gateway answers", sent).await.unwrap().unwrap() }
    }

    /// The status and text of the answer to a request that needs no module.
    pub(super) async fn knock(&self) -> (u16, String) {
        let response = self.send(if self.session.is_some() { "ping" } else { "server/discover" }, json!({})).await;
        (response.status().as_u16(), response.text().await.unwrap())
    }

    pub(super) async fn status(&self) -> u16 {
        self.knock().await.0
    }

    /// The whole answer.
    pub(super) async fn ask(&self, method: &str, params: Value) -> Value {
        Messages::of(self.send(method, params).await).await.answer().await
    }

    pub(super) async fn result(&self, method: &str, params: Value) -> Value {
        let mut answer = self.ask(method, params).await;
        assert!(answer["error"].is_null(), "{answer}");
        answer["result"].take()
    }

    pub(super) async fn call(&self, name: &str, arguments: Value) -> Value {
        self.result("tools/call", json!({"name": name, "arguments": arguments})).await
    }

    /// The call is on its way when this returns.
    pub(super) fn begin(&self, name: &str, arguments: Value) -> impl Future<Output = Messages> + use<> {
        let sent = self.send("tools/call", json!({"name": name, "arguments": arguments}));
        async { Messages::of(sent.await).await }
    }

    /// The `member` of each entry of a list, such as the `name` of each of the `tools`.
    pub(super) async fn listed(&self, list: &str, member: &str) -> Vec<String> {
        let result = self.result(&format!("{list}/list"), json!({})).await;
        result[list].as_array().unwrap().iter().map(|entry| entry[member].as_str().unwrap().to_owned()).collect()
    }

    pub(super) async fn tools(&self) -> Vec<String> {
        self.listed("tools", "name").await
    }

    /// What belongs to no request: its session's stream, or a stateless client's `subscriptions/listen`.
    pub(super) async fn listen(&self) -> Messages {
        if self.session.is_some() {
            return Messages::of(self.request(Method::GET).send().await.unwrap()).await;
        }

        let wanted = json!({"notifications": {"toolsListChanged": true}});
        let mut messages = Messages::of(self.send("subscriptions/listen", wanted).await).await;
        assert_eq!(messages.next().await.unwrap()["method"], "notifications/subscriptions/acknowledged");
        messages
    }

    pub(super) async fn end(&self) -> u16 {
        self.request(Method::DELETE).send().await.unwrap().status().as_u16()
    }
}

impl Messages {
    async fn of(response: Response) -> Self {
        assert_eq!(response.status(), 200, "{}", response.text().await.unwrap());
        Self { response, unread: Vec::new() }
    }

    /// `None` at the response's end.
    pub(super) async fn next(&mut self) -> Option<Value> {
        soon("a message comes, or the response ends", self.read()).await
    }

    async fn read(&mut self) -> Option<Value> {
        loop {
            while let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                let line: Vec<_> = self.unread.drain(..=end).collect();
                if let Some(data) = line.strip_prefix(b"data: ") {
                    return Some(serde_json::from_slice(data).unwrap());
                }
            }
            match self.response.chunk().await.unwrap() {
                Some(chunk) => self.unread.extend_from_slice(&chunk),
                None => return serde_json::from_slice(&std::mem::take(&mut self.unread)).ok(),
            }
        }
    }

    pub(super) async fn answer(&mut self) -> Value {
        loop {
            let message = self.next().await.expect("the response has ended without an answer");
            if message["method"].is_null() {
                return message;
            }
        }
    }

    /// Waits for the response's end.
    pub(super) async fn ended(mut self) {
        while self.next().await.is_some() {}
    }
}
