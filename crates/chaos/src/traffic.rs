//! Steady calls: from a plain NATS client on each server, and from MCP clients of the gateways.

mod on_bus;
mod through_gateway;

use crate::history::{CALL_TIMEOUT, Call, Entry, History, Question, Reply, Route, Shared, now};
use crate::world::World;
use mesh_testkit::{Value, eventually, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::task::JoinSet;

pub(crate) struct Traffic {
    context: Context,
    callers: JoinSet<()>,
    _listeners: JoinSet<()>,
}

/// What all callers share.
#[derive(Clone)]
struct Context {
    history: Shared,
    is_over: Arc<AtomicBool>,
}

impl Traffic {
    pub(crate) async fn start(world: &World, seed: u64) -> Self {
        let context = Context { history: world.history.clone(), is_over: Arc::default() };
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut callers, mut listeners) = (JoinSet::new(), JoinSet::new());

        let mut clients = Vec::new();
        for (server, bus) in world.cluster.servers.iter().enumerate() {
            let client = bus.caller().await.nats().clone();
            listeners.spawn(on_bus::listen(client.clone(), server, context.clone()).await);
            clients.push(client);
        }
        callers.spawn(on_bus::call(clients, context.clone(), rng.fork()));

        for door in world.gateways.doors() {
            // Two sessions of one caller must be kept apart too.
            for _ in 0..if door.caller == "ann" { 2 } else { 1 } {
                callers.spawn(through_gateway::call(door.clone(), context.clone(), rng.fork()));
            }
        }
        Self { context, callers, _listeners: listeners }
    }

    pub(crate) async fn await_every_route(&self) {
        eventually("every route is served", async || unserved(&self.context.history.lock(), 0).is_none()).await;
    }

    /// Waits for the calls that are under way. Later replies are still heard.
    pub(crate) async fn stop_calling(&mut self) {
        self.context.is_over.store(true, Relaxed);
        while let Some(caller) = self.callers.join_next().await {
            caller.unwrap();
        }
        tokio::time::sleep(2 * CALL_TIMEOUT).await;
    }
}

/// A route by which no call that was sent since this time has succeeded.
pub(crate) fn unserved(history: &History, since: u64) -> Option<String> {
    let successes: Vec<_> =
        history.calls.iter().rev().take_while(|call| call.sent >= since).filter(|call| call.succeeded()).collect();

    for route in Route::ON_BUS {
        if !successes.iter().any(|call| call.route == route && !call.is_by_gateway()) {
            return Some(format!("{route:?} on the bus"));
        }
    }
    for gateway in 0..crate::gateways::COUNT {
        let is_its = |call: &Call| matches!(call.entry, Entry::Gateway { number, .. } if number == gateway);
        for route in Route::BY_GATEWAY {
            if !successes.iter().any(|call| call.route == route && is_its(call)) {
                return Some(format!("{route:?} through g{gateway}"));
            }
        }
    }
    None
}

/// The last call to fail among those sent since this time, on the routes where nothing fails without a fault.
pub(crate) fn last_failure(history: &History, since: u64) -> Option<&Call> {
    let is_sure = |route| matches!(route, Route::Tool | Route::Seat | Route::Guarded | Route::Remote | Route::Release);
    let calls = history.calls.iter().rev().take_while(|call| call.sent >= since);
    let failures = calls.filter(|call| is_sure(call.route) && call.is_granted() && !call.succeeded());
    failures.filter(|call| call.ended.is_some()).max_by_key(|call| call.ended)
}

impl Context {
    fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// Writes down a call that is about to be sent, and returns its number and its arguments.
    fn begin(&self, route: Route, entry: Entry, caller: &str, rng: &mut fastrand::Rng) -> (usize, Value) {
        let mut history = self.history.lock();
        let (number, amount) = (history.calls.len(), rng.u64(..200));
        let caller = caller.to_owned();
        history.calls.push(Call {
            route,
            entry,
            caller,
            amount,
            sent: now(),
            event: None,
            replies: Vec::new(),
            ended: None,
        });

        let mut arguments = json!({"call": number, "ms": rng.u8(..100), "amount": amount});
        if route.tool() == "ask" {
            arguments["method"] = json!("elicitation/create");
            arguments["params"] =
                json!({"message": number.to_string(), "requestedSchema": {"type": "object", "properties": {}}});
        }
        (number, arguments)
    }

    /// `None` if the caller has given up.
    fn end(&self, number: usize, reply: Option<Reply>) {
        let call = &mut self.history.lock().calls[number];
        call.ended.get_or_insert_with(now);
        call.replies.extend(reply);
    }

    /// Writes down that a caller has been asked, and returns its answer.
    fn hear(&self, params: &Value, caller: &str, entry: Entry) -> Value {
        let about = params["message"].as_str().and_then(|number| number.parse().ok()).unwrap_or(usize::MAX);
        let question = Question { about, caller: caller.to_owned(), entry };
        let answer = json!({"action": "accept", "content": {"heard": json!(question).to_string()}});
        self.history.lock().questions.push(question);
        answer
    }
}

/// What the text of a tool's result says.
fn read_result(route: Route, text: &str) -> Reply {
    let body: Value = serde_json::from_str(text).unwrap_or_default();
    if let (Some(call), Some(pid)) = (body["arguments"]["call"].as_u64(), body["pid"].as_u64()) {
        return Reply::Answer { call: call as usize, pid };
    }

    // The tools that send a request of their own answer with the node's response to it.
    let (result, is_error) = (&body["result"], body["error"]["code"].is_i64());
    match route.tool() {
        "publish" if *result == json!({}) => Reply::Published(true),
        "publish" if is_error => Reply::Published(false),
        "ask" if is_error || result["action"] == "decline" || result["action"] == "cancel" => Reply::Asked(None),
        "ask" => match serde_json::from_str(result["content"]["heard"].as_str().unwrap_or_default()) {
            Ok(question) => Reply::Asked(Some(question)),
            Err(_) => Reply::Garbled(text.to_owned()),
        },
        _ => Reply::Garbled(text.to_owned()),
    }
}
