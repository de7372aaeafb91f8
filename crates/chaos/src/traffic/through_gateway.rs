//! Calls from one MCP client of a gateway, one after another. It begins a new session when it has lost the last.

use super::{Context, read_result};
use crate::gateways::Door;
use crate::history::{Entry, Reply, Route};
use crate::http::CLIENT;
use mesh_testkit::{Value, json};
use reqwest::{Response, StatusCode};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// A gateway that lives must answer within this time, whatever has become of the bus.
const PATIENCE: Duration = Duration::from_secs(45);
const PAUSE: Duration = Duration::from_millis(50);
/// Now and then a client rests for longer than an idle child of its session lives.
const REST: Duration = Duration::from_secs(6);
const SESSION_HEADER: &str = "mcp-session-id";
const KINDS: [&str; 8] =
    ["busy", "unavailable", "exited", "timeout", "forbidden", "session_lost", "tool_error", "unknown_tool"];
/// How a gateway says that nobody took a call, and that it cannot tell what became of one.
const NOT_TAKEN: [&str; 3] = ["no node ", "no module holds", "the mesh offers no tool"];
const NOT_ANSWERED: [&str; 2] = ["no answer on", "nobody answered on"];

static SESSIONS: AtomicUsize = AtomicUsize::new(0);

struct Session<'a> {
    door: &'a Door,
    id: String,
    entry: Entry,
}

pub(super) async fn call(door: Door, context: Context, mut rng: fastrand::Rng) {
    while !context.is_over() {
        let Ok(Some(session)) = timeout(PATIENCE, Session::open(&door)).await else {
            sleep(PAUSE).await;
            continue;
        };

        while !context.is_over() {
            let route = rng.choice(Route::BY_GATEWAY).unwrap();
            let (number, arguments) = context.begin(route, session.entry, door.caller, &mut rng);
            let reply = timeout(PATIENCE, session.call(route, number, arguments, &context)).await.unwrap_or(None);

            let is_lost = reply.is_none();
            context.end(number, reply);
            if is_lost {
                break;
            }
            sleep(if rng.u16(..300) == 0 { REST } else { PAUSE }).await;
        }
    }
}

impl<'a> Session<'a> {
    async fn open(door: &'a Door) -> Option<Self> {
        let entry = Entry::Gateway { number: door.gateway, session: SESSIONS.fetch_add(1, Relaxed) };
        let mut session = Self { door, id: String::new(), entry };

        let client = json!({"name": "chaos", "version": "1"});
        let params =
            json!({"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": client});
        let response = session.post(json!({"id": "first", "method": "initialize", "params": params})).await?;
        session.id = response.headers().get(SESSION_HEADER)?.to_str().ok()?.to_owned();
        session.post(json!({"method": "notifications/initialized"})).await?;
        Some(session)
    }

    /// `None` if the gateway is gone, or is a new one that does not know the session.
    async fn post(&self, mut message: Value) -> Option<Response> {
        message["jsonrpc"] = json!("2.0");
        let mut request = CLIENT.post(&self.door.url).bearer_auth(&self.door.token).body(message.to_string());
        request = request.header("accept", "application/json, text/event-stream");
        request = request.header("content-type", "application/json");
        if !self.id.is_empty() {
            request = request.header(SESSION_HEADER, &self.id);
        }
        request.send().await.ok().filter(|response| response.status() != StatusCode::NOT_FOUND)
    }

    async fn call(&self, route: Route, number: usize, arguments: Value, context: &Context) -> Option<Reply> {
        let name = match route.target() {
            (_, verb) if route == Route::Exclusive => verb.replace('.', "__"),
            (module, tool) => format!("{module}__{tool}"),
        };
        let params = json!({"name": name, "arguments": arguments});
        let mut response = self.post(json!({"id": number, "method": "tools/call", "params": params})).await?;

        let mut unread = Vec::new();
        loop {
            let message = next_message(&mut response, &mut unread).await?;
            match message["method"].as_str() {
                Some("elicitation/create") => {
                    let answer = context.hear(&message["params"], self.door.caller, self.entry);
                    self.post(json!({"id": message["id"], "result": answer})).await?;
                }
                Some(_) => {}
                None if message["id"] == number => return Some(read(route, &message)),
                None => return Some(Reply::Garbled(message.to_string())),
            }
        }
    }
}

/// The next event of a stream, or else the whole body.
async fn next_message(response: &mut Response, unread: &mut Vec<u8>) -> Option<Value> {
    loop {
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            let line: Vec<_> = unread.drain(..=end).collect();
            if let Some(message) = line.strip_prefix(b"data: ").and_then(|data| serde_json::from_slice(data).ok()) {
                return Some(message);
            }
        }
        match response.chunk().await.ok()? {
            Some(chunk) => unread.extend_from_slice(&chunk),
            None => return serde_json::from_slice(unread).ok(),
        }
    }
}

fn read(route: Route, response: &Value) -> Reply {
    let result = &response["result"];
    let text = result["content"][0]["text"].as_str().or(response["error"]["message"].as_str()).unwrap_or_default();
    if result.is_object() && result["isError"] != true {
        return read_result(route, text);
    }

    if let Some((kind, _)) = text.split_once(": ").filter(|(kind, _)| KINDS.contains(kind)) {
        return Reply::Failed(kind.to_owned());
    }
    match text {
        _ if NOT_TAKEN.iter().any(|start| text.starts_with(start)) => Reply::NoResponders,
        _ if NOT_ANSWERED.iter().any(|start| text.starts_with(start)) => Reply::Unanswered,
        // A tool's own failure is passed on as the bundle wrote it.
        _ if text.ends_with("is out of order") => Reply::Failed("tool_error".to_owned()),
        _ => Reply::Garbled(response.to_string()),
    }
}
