//! The server behind the module `far`. It speaks Streamable HTTP, and writes down each call before it answers.

use crate::history::{Execution, Shared, now};
use crate::link::{Flow, Link};
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use mesh_testkit::{Value, json};
use parking_lot::Mutex;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use tokio::{net::TcpListener, task::JoinSet};

const SESSION_HEADER: &str = "mcp-session-id";
/// What it gives as its process.
const PID: u64 = 0;

pub(crate) struct RemoteServer {
    server: Arc<Server>,
    link: Link,
    _task: JoinSet<()>,
}

struct Server {
    history: Shared,
    /// The ids of the sessions that it knows.
    sessions: Mutex<std::ops::Range<u64>>,
}

impl RemoteServer {
    pub(crate) async fn start(history: Shared) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let link = Link::to(listener.local_addr().unwrap().port()).await;
        let server = Arc::new(Server { history, sessions: Mutex::new(0..0) });

        let router = Router::new().route("/{node}", post(answer)).with_state(server.clone());
        let mut task = JoinSet::new();
        task.spawn(async move { axum::serve(listener, router).await.unwrap() });
        Self { server, link, _task: task }
    }

    /// Each node adds its number.
    pub(crate) fn url(&self) -> String {
        format!("http://127.0.0.1:{}/", self.link.port)
    }

    /// It falls silent, and comes back without its connections and its sessions.
    pub(crate) async fn restart(&self, silence: Duration) {
        self.link.set(Flow::Blocked, Flow::Blocked);
        tokio::time::sleep(silence).await;

        let mut sessions = self.server.sessions.lock();
        sessions.start = sessions.end;
        self.link.reset();
    }
}

async fn answer(
    State(server): State<Arc<Server>>,
    Path(node): Path<usize>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let request: Value = serde_json::from_str(&body).unwrap();
    let respond = |result: Value| {
        let body = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        ([(header::CONTENT_TYPE, "application/json")], body.to_string())
    };

    if request["method"] == "initialize" {
        let mut sessions = server.sessions.lock();
        sessions.end += 1;
        let result =
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "far"}});
        return ([(SESSION_HEADER, (sessions.end - 1).to_string())], respond(result)).into_response();
    }
    let Some(session) = headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok()?.parse().ok()) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    if !server.sessions.lock().contains(&session) {
        return StatusCode::NOT_FOUND.into_response();
    }

    match request["method"].as_str() {
        _ if request["id"].is_null() => StatusCode::ACCEPTED.into_response(),
        Some("tools/list") => {
            let tools = ["sleep", "who"].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
            respond(json!({"tools": tools})).into_response()
        }
        Some("tools/call") => {
            let params = &request["params"];
            server.history.lock().executions.extend(Execution::read(params, node, PID, 0, now()));
            tokio::time::sleep(Duration::from_millis(params["arguments"]["ms"].as_u64().unwrap_or(0))).await;

            let text = json!({"pid": PID, "arguments": params["arguments"]}).to_string();
            respond(json!({"content": [{"type": "text", "text": text}]})).into_response()
        }
        _ => respond(json!({})).into_response(),
    }
}
