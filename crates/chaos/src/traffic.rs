//! Steady calls from a plain NATS client on each server. Every reply is kept, so a second one shows.

use crate::fleet::CALL_TIMEOUT;
use crate::history::{Call, Reply, Route, Shared, now};
use crate::{Cluster, SIZE};
use async_nats::{Client, Message, StatusCode, connection::State};
use futures_util::StreamExt;
use mesh_testkit::{Value, eventually, json};
use std::time::Duration;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{MissedTickBehavior, interval, sleep};

const PERIOD: Duration = Duration::from_millis(10);
/// An hour's worth more than the longest run sends.
const MOST_CALLS: usize = 1_200_000;
const INBOX: &str = "_INBOX.chaos";

pub(crate) struct Traffic {
    history: Shared,
    caller: AbortHandle,
    _tasks: JoinSet<()>,
}

impl Traffic {
    pub(crate) async fn start(cluster: &Cluster, history: Shared, seed: u64) -> Self {
        let (mut tasks, mut clients) = (JoinSet::new(), Vec::new());
        for (number, server) in cluster.servers.iter().enumerate() {
            let (client, history) = (server.caller().await.nats().clone(), history.clone());
            let mut replies = client.subscribe(format!("{INBOX}.{number}.*")).await.unwrap();
            tasks.spawn(async move {
                while let Some(message) = replies.next().await {
                    let call: usize = message.subject.rsplit('.').next().unwrap().parse().unwrap();
                    history.lock().calls[call].replies.push(read(&message));
                }
            });
            clients.push(client);
        }
        Self { caller: tasks.spawn(call(clients, history.clone(), seed)), history, _tasks: tasks }
    }

    /// Waits until a call sent from now on has succeeded by each route.
    pub(crate) async fn await_every_route(&self) {
        let first = self.history.lock().calls.len();
        for route in Route::ALL {
            let served = async || self.history.lock().calls[first..].iter().any(|c| c.route == route && c.succeeded());
            eventually(&format!("the route {route:?} is served"), served).await;
        }
    }

    /// Replies are still heard afterwards.
    pub(crate) async fn stop_calling(&self) {
        self.caller.abort();
        sleep(CALL_TIMEOUT).await;
    }
}

async fn call(clients: Vec<Client>, history: Shared, seed: u64) {
    let (mut rng, mut ticks, mut event) = (fastrand::Rng::with_seed(seed), interval(PERIOD), (0, 0));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    for _ in 0..MOST_CALLS {
        ticks.tick().await;
        let (server, route) = (rng.usize(..SIZE), rng.choice(Route::ALL).unwrap());
        if clients[server].connection_state() != State::Connected {
            continue;
        }
        let subject = match (route, rng.usize(..SIZE), rng.u8(..3)) {
            (Route::Tool | Route::Publish, ..) => "mesh.tool.work".to_owned(),
            (Route::Seat | Route::Exclusive, ..) => "mesh.seat".to_owned(),
            (Route::Bypass, _, 0) => "mesh.tool.cron".to_owned(),
            (Route::Bypass, node, 1) => format!("mesh.node.n{node}.tool.cron"),
            (Route::Bypass, node, _) => format!("mesh.node.n{node}.seat"),
        };
        let number = history.lock().calls.len();
        let mut arguments = json!({"call": number, "ms": rng.u8(..100)});
        let id = (route == Route::Publish).then(|| {
            // One in three repeats the last id, most often through another node.
            event = if rng.u8(..3) == 0 && now() - event.1 < 10_000 { event } else { (number, now()) };
            format!("e{}", event.0)
        });
        if let Some(id) = &id {
            (arguments["event"], arguments["id"]) = (json!("tick"), json!(id));
        }
        history.lock().calls.push(Call { route, server, sent: now(), event: id, replies: Vec::new() });
        let (subject, reply) = (format!("{subject}.{}", route.tool()), format!("{INBOX}.{server}.{number}"));
        clients[server].publish_with_reply(subject, reply, arguments.to_string().into()).await.unwrap();
    }
}

fn read(message: &Message) -> Reply {
    let body: Value = serde_json::from_slice(&message.payload).unwrap_or_default();
    match (body["arguments"]["call"].as_u64().zip(body["pid"].as_u64()), body["error"]["kind"].as_str()) {
        _ if message.status == Some(StatusCode::NO_RESPONDERS) => Reply::NoResponders,
        (Some((call, pid)), _) => Reply::Answer { call: call as usize, pid },
        (_, Some(kind)) => Reply::Failed(kind.to_owned()),
        _ if body["result"] == json!({}) => Reply::Published(true),
        _ if body["error"]["code"] == -32000 => Reply::Published(false),
        _ => Reply::Garbled(String::from_utf8_lossy(&message.payload).into_owned()),
    }
}
