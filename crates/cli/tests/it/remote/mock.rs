//! An HTTP server that speaks MCP with sessions, except where a test's script says otherwise.

use mesh_testkit::{Port, Value, eventually, json, soon};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{JoinHandle, JoinSet};

#[derive(Clone, Debug)]
pub(super) struct Request {
    pub(super) verb: String,
    pub(super) target: String,
    /// By names in lower case.
    headers: BTreeMap<String, String>,
    pub(super) text: String,
    /// Null unless it is JSON.
    pub(super) body: Value,
}

impl Request {
    pub(super) fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub(super) fn is_call(&self) -> bool {
        self.body["method"] == "tools/call"
    }

    pub(super) fn arguments(&self) -> &Value {
        &self.body["params"]["arguments"]
    }

    pub(super) fn response(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.body["id"], "result": result})
    }

    /// The response of a tool.
    pub(super) fn answer(&self, value: Value) -> Value {
        self.response(json!({"content": [{"type": "text", "text": value.to_string()}]}))
    }
}

pub(super) enum Response {
    /// A status, lines of headers and a body.
    Whole(u16, String, String),
    /// An event stream, which ends with its channel.
    Stream(UnboundedReceiver<String>),
    HangUp,
}

pub(super) fn status(code: u16, headers: &[&str], body: &str) -> Option<Response> {
    Some(Response::Whole(code, headers.iter().map(|line| format!("{line}\r\n")).collect(), body.to_owned()))
}

pub(super) fn json_body(code: u16, body: &Value) -> Option<Response> {
    status(code, &["Content-Type: application/json"], &body.to_string())
}

/// A stream that begins with these events, and ends when the sender is dropped.
pub(super) fn stream(events: &[String]) -> (UnboundedSender<String>, Option<Response>) {
    let (sender, receiver) = unbounded_channel();
    events.iter().for_each(|event| sender.send(event.clone()).unwrap());
    (sender, Some(Response::Stream(receiver)))
}

pub(super) fn event(message: &Value) -> String {
    format!("data: {message}\n\n")
}

type Script = Box<dyn FnMut(&Request) -> Option<Response> + Send>;

struct State {
    script: Script,
    requests: Vec<Request>,
    sessions: BTreeSet<String>,
    opened: usize,
}

pub(super) struct Mock {
    port: Port,
    state: Arc<Mutex<State>>,
    task: Option<JoinHandle<()>>,
}

impl Mock {
    /// `script` sees each request first, and gives `None` for the usual response.
    pub(super) async fn start(script: impl FnMut(&Request) -> Option<Response> + Send + 'static) -> Self {
        let state = State { script: Box::new(script), requests: Vec::new(), sessions: BTreeSet::new(), opened: 0 };
        let mut mock = Self { port: Port::free(), state: Arc::new(Mutex::new(state)), task: None };
        mock.listen().await;
        mock
    }

    pub(super) async fn listen(&mut self) {
        let listener = TcpListener::bind(("127.0.0.1", self.port.number())).await.unwrap();
        let state = self.state.clone();
        self.task = Some(tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((connection, _)) = listener.accept().await {
                connections.spawn(converse(connection, state.clone()));
            }
        }));
    }

    /// Closes its port and its connections, and keeps its sessions.
    pub(super) async fn stop(&mut self) {
        let task = self.task.take().unwrap();
        task.abort();
        let _ = task.await;
        eventually("its connections are closed", async || Arc::strong_count(&self.state) == 1).await;
    }

    pub(super) fn origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.port.number())
    }

    pub(super) fn url(&self) -> String {
        self.origin() + "/mcp"
    }

    pub(super) fn forget_sessions(&self) {
        self.state.lock().unwrap().sessions.clear();
    }

    pub(super) fn requests(&self, which: impl Fn(&Request) -> bool) -> Vec<Request> {
        self.state.lock().unwrap().requests.iter().filter(|request| which(request)).cloned().collect()
    }

    pub(super) fn calls(&self) -> Vec<Request> {
        self.requests(Request::is_call)
    }

    pub(super) async fn await_requests(&self, count: usize, which: impl Fn(&Request) -> bool) -> Vec<Request> {
        eventually("the server has those requests", async || self.requests(&which).len() >= count).await;
        self.requests(which)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}

impl State {
    fn respond(&mut self, request: Request) -> Response {
        self.requests.push(request.clone());
        (self.script)(&request).or_else(|| self.usual(&request)).unwrap()
    }

    fn usual(&mut self, request: &Request) -> Option<Response> {
        let method = request.body["method"].as_str().unwrap_or_default();
        if request.verb == "GET" {
            return status(405, &[], "");
        }
        if method == "initialize" {
            self.opened += 1;
            let session = format!("session-{}", self.opened);
            self.sessions.insert(session.clone());

            let info = json!({"name": "mock", "version": "1"});
            let result = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info});
            let headers = ["Content-Type: application/json", &format!("Mcp-Session-Id: {session}")];
            return status(200, &headers, &request.response(result).to_string());
        }

        if !self.sessions.contains(request.header("mcp-session-id")) {
            return status(404, &[], "no such session");
        }
        let tools = ["echo", "mailer.send"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        match method {
            "tools/list" => json_body(200, &request.response(json!({"tools": tools}))),
            "tools/call" => json_body(200, &request.answer(request.arguments().clone())),
            "ping" => json_body(200, &request.response(json!({}))),
            _ => status(202, &[], ""),
        }
    }
}

async fn converse(connection: TcpStream, state: Arc<Mutex<State>>) -> Option<()> {
    let mut connection = BufReader::new(connection);
    loop {
        let request = read(&mut connection).await?;
        let response = state.lock().unwrap().respond(request);
        match response {
            Response::Whole(code, headers, body) => {
                let text = format!("HTTP/1.1 {code} -\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
                connection.write_all(text.as_bytes()).await.ok()?;
            }
            Response::Stream(mut events) => {
                let head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n";
                connection.write_all(head.as_bytes()).await.ok()?;
                loop {
                    tokio::select! {
                        event = events.recv() => connection.write_all(event?.as_bytes()).await.ok()?,
                        _ = connection.read_u8() => return None,
                    }
                }
            }
            Response::HangUp => return None,
        }
    }
}

async fn read(connection: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        connection.read_line(&mut head).await.ok().filter(|count| *count > 0)?;
    }

    let mut words = head.split(' ').map(str::to_owned);
    let lines = head.lines().filter_map(|line| line.split_once(": "));
    let headers: BTreeMap<_, _> = lines.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();

    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    connection.read_exact(&mut body).await.ok()?;
    let text = String::from_utf8(body).unwrap();
    let body = serde_json::from_str(&text).unwrap_or_default();
    Some(Request { verb: words.next()?, target: words.next()?, headers, text, body })
}

/// The requests that a script has picked, each with the stream that the test answers it on.
pub(super) type Held = UnboundedReceiver<(Request, UnboundedSender<String>)>;

pub(super) async fn holding(which: impl Fn(&Request) -> bool + Send + 'static) -> (Mock, Held) {
    let (found, held) = unbounded_channel();
    let script = move |request: &Request| {
        let (events, response) = Some(stream(&[])).filter(|_| which(request))?;
        found.send((request.clone(), events)).ok().and(response)
    };
    (Mock::start(script).await, held)
}

pub(super) fn is_held(request: &Request) -> bool {
    request.arguments()["hold"] == true
}

pub(super) async fn next(held: &mut Held) -> (Request, UnboundedSender<String>) {
    soon("the server has the request", held.recv()).await.unwrap()
}
