//! Calls from plain NATS clients. Every reply is kept, so a second one shows.

use super::{Context, read_result};
use crate::SIZE;
use crate::history::{ANONYMOUS, CALLERS, Entry, Reply, Route, now};
use async_nats::{Client, HeaderMap, Message, StatusCode, connection::State};
use futures_util::StreamExt;
use mesh_testkit::{Value, json};
use std::time::Duration;
use tokio::time::{MissedTickBehavior, interval};

const PERIOD: Duration = Duration::from_millis(10);
/// Replies come to `<INBOX>.<server>.<call>`, and questions to `<INBOX>.<server>.<caller>`.
const INBOX: &str = "_INBOX.chaos";

/// Subscribes, and returns the task that takes replies and answers questions.
pub(super) async fn listen(client: Client, server: usize, context: Context) -> impl Future<Output = ()> {
    let mut messages = client.subscribe(format!("{INBOX}.{server}.*")).await.unwrap();
    async move {
        while let Some(message) = messages.next().await {
            let last_token = message.subject.rsplit('.').next().unwrap();
            if let Ok(number) = last_token.parse::<usize>() {
                let route = context.history.lock().calls[number].route;
                context.end(number, Some(read(route, &message)));
                continue;
            }

            let question: Value = serde_json::from_slice(&message.payload).unwrap();
            let answer = json!({"result": context.hear(&question["params"], last_token, Entry::Server(server))});
            client.publish(message.reply.unwrap(), answer.to_string().into()).await.unwrap();
        }
    }
}

pub(super) async fn call(clients: Vec<Client>, context: Context, mut rng: fastrand::Rng) {
    let mut ticks = interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // The last event's number, and when it was first published.
    let mut event = (0, 0);

    while !context.is_over() {
        ticks.tick().await;
        let (server, route) = (rng.usize(..SIZE), rng.choice(Route::ON_BUS).unwrap());
        if clients[server].connection_state() != State::Connected {
            continue;
        }

        let caller = if rng.u8(..4) == 0 { ANONYMOUS } else { rng.choice(CALLERS).unwrap() };
        let (number, mut arguments) = context.begin(route, Entry::Server(server), caller, &mut rng);
        if route == Route::Publish {
            // One in three repeats the last id, most often through another node.
            if rng.u8(..3) > 0 || now() - event.1 > 10_000 {
                event = (number, now());
            }
            let id = format!("e{}", event.0);
            arguments["event"] = json!("tick");
            arguments["id"] = json!(id);
            context.history.lock().calls[number].event = Some(id);
        }

        let mut headers = HeaderMap::new();
        if route == Route::Question {
            headers.insert("Mesh-Ask-To", format!("{INBOX}.{server}.{caller}"));
        }
        let (subject, reply) = (subject(route, caller, &mut rng), format!("{INBOX}.{server}.{number}"));
        let body = arguments.to_string().into();
        clients[server].publish_with_reply_and_headers(subject, reply, headers, body).await.unwrap();
    }
}

fn subject(route: Route, caller: &str, rng: &mut fastrand::Rng) -> String {
    let (module, tool) = route.target();
    let node = rng.usize(..SIZE);
    let place = match (route, rng.u8(..3)) {
        (Route::Seat | Route::Exclusive, _) => "seat".to_owned(),
        (Route::Bypass, 0) => format!("node.n{node}.seat"),
        (Route::Bypass, 1) => format!("node.n{node}.tool.{module}"),
        _ => format!("tool.{module}"),
    };
    if caller == ANONYMOUS { format!("mesh.{place}.{tool}") } else { format!("mesh.as.{caller}.{place}.{tool}") }
}

fn read(route: Route, message: &Message) -> Reply {
    if message.status == Some(StatusCode::NO_RESPONDERS) {
        return Reply::NoResponders;
    }
    let body: Value = serde_json::from_slice(&message.payload).unwrap_or_default();
    match body["error"]["kind"].as_str() {
        Some(kind) => Reply::Failed(kind.to_owned()),
        None => read_result(route, &String::from_utf8_lossy(&message.payload)),
    }
}
