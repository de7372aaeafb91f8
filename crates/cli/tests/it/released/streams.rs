//! What a release stored in JetStream: events, a reaction's progress, dead letters and leases.

use super::{Release, serve, with_stream, words};
use crate::assert_says;
use crate::durable::{lines, publish};
use crate::leases::jetstream;
use base64::prelude::{BASE64_STANDARD, Engine};
use mesh_testkit::{Bus, Caller, Node, Signal, Value, eventually, json};
use std::time::{Duration, Instant};

const LEASES: &str = "KV_MESH_SEATS";

/// Leaves three events (handled, dead and pending), `scheduler` handed back, and `janitor` held by a dead node.
pub(super) async fn record(release: &Release) {
    let bus = jetstream().await;
    let site = with_stream(release.old_site().on(&bus));

    let alpha = serve(&site, "alpha", "fleet.toml").await;
    await_token(&alpha, "scheduler.tick").await;
    publish(&alpha, "shop", json!({"event": "order.placed", "id": "handled", "data": {"n": 1}})).await;
    publish(&alpha, "shop", json!({"event": "order.broken", "id": "dead", "data": [2]})).await;
    await_acknowledged(&alpha, 2).await;
    alpha.stop().await;

    let beta = serve(&site, "beta", "holder.toml").await;
    await_token(&beta, "janitor.sweep").await;
    publish(&beta, "shop", json!({"event": "order.paid", "id": "pending", "data": {"n": 3}})).await;
    let events = lines(&site.cli(&["events", "--since", "1h", "--json", "-n", "3"]).await);
    let dead = lines(&site.cli(&["events", "--dead", "--json"]).await);
    beta.serve.end(Signal::KILL).await;

    release.keep_json("events.json", &json!({"events": events, "dead": dead}));
    release.keep_json("jetstream.json", &dump(&beta).await);
}

async fn api(caller: &Caller, subject: &str, body: Value) -> Value {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let answer = caller.request(&format!("$JS.API.{subject}"), &[], body.as_bytes()).await.json();
    assert!(answer["error"].is_null(), "{subject}: {answer}");
    answer
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

async fn consumers(caller: &Caller, stream: &str) -> Vec<Value> {
    let listed = api(caller, &format!("CONSUMER.LIST.{stream}"), Value::Null).await;
    let durable = items(&listed["consumers"]).iter().filter(|consumer| consumer["config"]["durable_name"].is_string());
    durable.cloned().collect()
}

/// Waits until every reaction is done with the events up to this one.
pub(super) async fn await_acknowledged(caller: &Caller, sequence: u64) {
    let done = |consumer: &Value| consumer["delivered"]["stream_seq"] == sequence && consumer["num_ack_pending"] == 0;
    eventually("the events are acknowledged", async || {
        let consumers = consumers(caller, "MESH_EVENTS").await;
        !consumers.is_empty() && consumers.iter().all(done)
    })
    .await;
}

/// Waits until an exclusive seat's verb is served, and gives its fencing token.
pub(super) async fn await_token(caller: &Caller, verb: &str) -> u64 {
    let mut token = None;
    eventually(&format!("{verb} is served"), async || {
        if let Ok(reply) = caller.try_request(&format!("mesh.seat.{verb}"), &[], b"").await {
            token = reply.json()["meta"]["mesh/fencing-token"].as_u64();
        }
        token.is_some()
    })
    .await;
    token.unwrap()
}

/// Each stream's configuration, messages and durable consumers, by its name.
async fn dump(caller: &Caller) -> Value {
    let mut dumped = json!({});
    for stream in items(&api(caller, "STREAM.LIST", Value::Null).await["streams"]) {
        let name = stream["config"]["name"].as_str().unwrap();

        let mut messages = Vec::new();
        let mut last = 0;
        while stream["state"]["last_seq"] != last {
            let next = json!({"seq": last + 1, "next_by_subj": ">"});
            let stored = api(caller, &format!("STREAM.MSG.GET.{name}"), next).await["message"].take();
            last = stored["seq"].as_u64().unwrap();
            let headers = decoded(&stored["hdrs"]);
            let headers: Vec<_> = headers.lines().filter(|line| line.contains(": ")).collect();
            messages.push(json!({
                "seq": last, "subject": stored["subject"], "headers": headers, "data": decoded(&stored["data"]),
            }));
        }

        let progress =
            |consumer: &Value| json!({"config": consumer["config"], "done": consumer["delivered"]["stream_seq"]});
        let consumers: Vec<_> = consumers(caller, name).await.iter().map(progress).collect();
        dumped[name] = json!({"config": stream["config"], "messages": messages, "consumers": consumers});
    }
    dumped
}

fn decoded(base64: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(base64.as_str().unwrap_or_default()).unwrap()).unwrap()
}

/// A server that holds the dump. It stamps each message as it arrives, so none is ever past `max_age`.
async fn restored(release: &Release) -> Bus {
    let bus = jetstream().await;
    let caller = bus.caller().await;
    for (name, stream) in release.json("jetstream.json").as_object().unwrap() {
        api(&caller, &format!("STREAM.CREATE.{name}"), stream["config"].clone()).await;

        for message in items(&stream["messages"]) {
            store(&caller, message).await;

            // A reaction starts at new events, so creating it here leaves exactly the later ones pending.
            for consumer in items(&stream["consumers"]).iter().filter(|consumer| consumer["done"] == message["seq"]) {
                let subject = format!("CONSUMER.CREATE.{name}.{}", consumer["config"]["name"].as_str().unwrap());
                api(&caller, &subject, json!({"stream_name": name, "config": consumer["config"]})).await;
            }
        }
    }
    bus
}

/// Stores a message under its recorded number. A lease is written over itself until it has that revision.
async fn store(caller: &Caller, message: &Value) {
    let headers = items(&message["headers"]).iter().map(|line| line.as_str().unwrap().split_once(": ").unwrap());
    let headers: Vec<_> = headers.filter(|(name, _)| !name.starts_with("Nats-Expected-")).collect();
    let subject = message["subject"].as_str().unwrap();
    let data = message["data"].as_str().unwrap();

    eventually("the message has its number", async || {
        caller.request(subject, &headers, data.as_bytes()).await.json()["seq"] == message["seq"]
    })
    .await;
}

async fn fleet(release: &Release, bus: &Bus) -> Node {
    serve(&with_stream(release.new_site().on(bus)), "alpha", "fleet.toml").await
}

/// The highest revision in the bucket, which no token given out so far exceeds.
fn last_revision(release: &Release) -> u64 {
    items(&release.json("jetstream.json")[LEASES]["messages"]).last().unwrap()["seq"].as_u64().unwrap()
}

#[tokio::test]
async fn stored_events_and_dead_letters_are_shown_as_the_release_showed_them() {
    for release in Release::all() {
        let bus = restored(&release).await;
        let node = fleet(&release, &bus).await;

        let events = lines(&node.site.cli(&["events", "--since", "1h", "--json", "-n", "3"]).await);
        let dead = lines(&node.site.cli(&["events", "--dead", "--json"]).await);

        super::shape::assert_kept(&release.json("events.json"), &json!({"events": events, "dead": dead}));
    }
}

#[tokio::test]
async fn a_reaction_goes_on_from_its_pending_event_with_the_consumer_that_it_had() {
    for release in Release::all() {
        let bus = restored(&release).await;
        let node = fleet(&release, &bus).await;

        await_acknowledged(&node, 3).await;

        let calls = node.journal("audit").received("tools/call");
        assert_eq!(calls.len(), 1, "{calls:?}");
        assert_eq!(calls[0]["params"]["arguments"], json!({"n": 3}));
        assert_eq!(calls[0]["params"]["_meta"]["mesh/event-id"], "pending");
        assert_eq!(consumers(&node, "MESH_EVENTS").await.len(), 1);
    }
}

#[tokio::test]
async fn new_events_and_dead_letters_join_the_stored_ones_and_a_stored_id_is_a_repeat() {
    for release in Release::all() {
        let bus = restored(&release).await;
        let node = fleet(&release, &bus).await;

        publish(&node, "shop", json!({"event": "order.placed", "id": "handled", "data": {"n": 1}})).await;
        publish(&node, "shop", json!({"event": "order.broken", "id": "later", "data": [4]})).await;
        await_acknowledged(&node, 4).await;

        let now = dump(&node).await;
        assert_eq!(items(&now["MESH_EVENTS"]["messages"]).len(), 4);
        assert_eq!(items(&now["MESH_EVENTS_DEAD"]["messages"]).len(), 2);
    }
}

#[tokio::test]
async fn a_stored_dead_letter_can_be_retried_and_dropped() {
    for release in Release::all() {
        for retries in [0, 1] {
            let bus = restored(&release).await;
            let node = fleet(&release, &bus).await;

            for _ in 0..retries {
                let retried = node.site.cli(&words("events --dead --retry --id dead")).await;
                assert_says(retried.stdout, &["audit.who  failed again: the arguments must be one JSON object"]);
            }
            let letter = node.site.cli(&words("events --dead --json")).await.json();
            assert_eq!((&letter["dead"]["deliveries"], &letter["data"]), (&json!(1 + retries), &json!([2])));

            node.site.cli(&words("events --dead --drop --id dead")).await.ok();
            assert_eq!(node.site.cli(&words("events --dead")).await.ok(), "");
        }
    }
}

#[tokio::test]
async fn a_stored_dead_letter_whose_data_is_null_is_retried_only_if_its_event_had_none() {
    for release in Release::all() {
        let bus = restored(&release).await;
        let node = fleet(&release, &bus).await;
        publish(&node, "shop", json!({"event": "order.broken", "id": "empty"})).await;
        await_acknowledged(&node, 4).await;
        node.site.cli(&words("events --dead --drop")).await.ok();

        // The recorded letter without its data, as if of the event with this id and number.
        let recorded = &release.json("jetstream.json")["MESH_EVENTS_DEAD"]["messages"][0];
        for (number, (id, event)) in (2..).zip([("dead", "2:again"), ("empty", "4"), ("expired", "99")]) {
            let text = recorded.to_string().replace("ce-id: dead", &format!("ce-id: {id}"));
            let mut letter: Value = serde_json::from_str(&text.replace(":2\"", &format!(":{event}\""))).unwrap();
            letter["data"] = json!("null");
            letter["seq"] = json!(number);
            store(&node, &letter).await;
        }

        let shown = node.site.cli(&words("events --dead --retry")).await.stdout;

        assert_says(&shown, &["id dead  audit.who  stays: alpha: the event's data was too large"]);
        assert_says(&shown, &["id empty  audit.who  handled"]);
        assert_says(&shown, &["id expired  audit.who  stays: alpha: the event's data may have been too large"]);
        let call = node.journal("audit").received("tools/call").pop().unwrap();
        assert_eq!(call["params"]["_meta"], json!({"mesh/event": "shop.order.broken", "mesh/event-id": "empty"}));
    }
}

#[tokio::test]
async fn a_seat_that_was_handed_back_is_taken_with_a_greater_token() {
    for release in Release::all() {
        let bus = restored(&release).await;
        let node = fleet(&release, &bus).await;

        // Its lease, and the node's own, are longer than a test waits.
        assert!(await_token(&node, "scheduler.tick").await > last_revision(&release));
    }
}

#[tokio::test]
async fn a_held_seat_is_taken_after_its_recorded_lease_with_a_greater_token() {
    for release in Release::all() {
        let bus = restored(&release).await;
        let began = Instant::now();
        let node = fleet(&release, &bus).await;

        // A node that could not read the record would wait for its own lease, which is longer than a test waits.
        assert!(await_token(&node, "janitor.sweep").await > last_revision(&release));
        assert!(began.elapsed() >= Duration::from_secs(3));
        node.serve.await_log("shop on beta").await;
    }
}
