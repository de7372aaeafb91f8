//! What a bundle publishes, and what it is told about it.

use crate::{assert_says, mesh, shop, site};
use mesh_testkit::{BusOptions, json, module};

/// For a burst of events, which a loaded machine may not confirm in the default time.
fn patient_shop() -> String {
    format!("events.publish_timeout = '50s'\n{}", module("shop", &[], "call_timeout = '60s'"))
}

#[tokio::test]
async fn an_event_goes_out_as_a_binary_cloud_event() {
    let (_bus, node) = shop(&[], "").await;
    let mut events = node.listen("mesh.event.>").await;
    let params =
        r#"{"event":"order.placed","data":{"n":123456789012345678901234567890},"id":"o-1","headers":{"X-Tenant":"a"}}"#;
    assert_eq!(node.request("mesh.tool.shop.publish", &[], params.as_bytes()).await.ok()["result"], json!({}));
    let event = events.next().await;
    assert_eq!(
        (event.subject(), event.text()),
        ("mesh.event.shop.order.placed", r#"{"n":123456789012345678901234567890}"#)
    );
    for (name, value) in [
        ("ce-specversion", "1.0"),
        ("ce-id", "o-1"),
        ("ce-type", "order.placed"),
        ("ce-source", "/alpha/shop"),
        ("content-type", "application/json"),
        ("Mesh-Module", "shop"),
        ("Mesh-Node", "alpha"),
        ("X-Tenant", "a"),
    ] {
        assert_eq!(event.header(name), Some(value), "{name}");
    }
    assert_says(event.header("Nats-Msg-Id").unwrap(), &["o-1"]);
    humantime::parse_rfc3339(event.header("ce-time").unwrap()).unwrap();
}

#[tokio::test]
async fn events_keep_their_order_and_each_gets_an_id_of_its_own() {
    let (_bus, node) = mesh(&patient_shop()).await;
    let (mut events, mut ids) = (node.listen("mesh.event.>").await, std::collections::HashSet::new());
    for notify in [json!({}), json!({"notify": true})] {
        let mut arguments = notify;
        (arguments["event"], arguments["count"]) = (json!("tick"), json!(2000));
        let answers = node.call("shop.publish", arguments).await.ok();
        assert!(answers.as_array().unwrap().iter().all(|answer| answer["result"] == json!({})));
        for n in 0..2000 {
            let event = events.next().await;
            assert_eq!(event.json(), json!({"n": n}));
            assert!(ids.insert(event.header("ce-id").unwrap().to_owned()));
        }
    }
    let received = node.journal("shop").entries("received");
    assert_eq!(received.iter().filter(|entry| entry["message"]["method"].is_null()).count(), 2000);
}

#[tokio::test]
async fn a_bad_envelope_is_refused_and_nothing_is_published() {
    let (_bus, node) = shop(&[], "").await;
    let mut events = node.listen("mesh.event.>").await;
    let names =
        ["", "a b", "a.*", "a.>", "a..b", ".a", "a.", "a\r\nb", &"x".repeat(256)].map(|name| json!({"event": name}));
    let headers =
        [("X-A", "a\r\nX-B: b"), ("X\nA", "a"), ("Mesh-Module", "bank"), ("nats-msg-id", "1"), ("CE-Type", "a")];
    let headers = headers.map(|(name, value)| json!({"event": "a", "headers": {name: value}}));
    for params in names.into_iter().chain(headers).chain([json!({}), json!({"event": 1})]) {
        assert_eq!(node.call("shop.publish", params.clone()).await.ok()["error"]["code"], -32602, "{params}");
    }
    let longest = "x".repeat(255);
    node.call("shop.publish", json!({"event": longest})).await.ok();
    assert_eq!(events.next().await.subject(), format!("mesh.event.shop.{longest}"));
}

#[tokio::test]
async fn a_publish_is_not_confirmed_while_the_server_is_frozen() {
    let bus = mesh_testkit::Bus::start().await;
    let site = site().on(&bus);
    // The script publishes when the test says so, since no call gets through a frozen bus.
    let publish = json!({"jsonrpc": "2.0", "id": "p", "method": "mesh/publish", "params": {"event": "late"}});
    let wait = "for _ in $(seq 3000); do [ -e go ] && break; sleep 0.02; done";
    let puppet = site.install("shop", &[]);
    site.executable("run", format!("#!/bin/sh\n({wait}; echo '{publish}') &\nexec {puppet}\n"));
    let node = site.serve("[events]\npublish_timeout = '500ms'\n[modules.shop]\ncommand = './run'").await;
    let before = node.journal("shop").entries("received").len();
    bus.process().freeze().await;
    site.write("go", "");
    let answer = &node.journal("shop").await_entries("received", before + 1).await[before]["message"];
    assert_eq!((&answer["id"], &answer["error"]["code"]), (&json!("p"), &json!(-32000)), "{answer}");
    bus.process().thaw();
    assert_eq!(node.call("shop.publish", json!({"event": "again"})).await.ok()["result"], json!({}));
}

#[tokio::test]
async fn a_publish_that_the_server_refuses_is_an_error_with_the_cause() {
    let user = "{user: u, password: p, permissions: {publish: {deny: ['mesh.event.shop.secret']}}}";
    let config = format!("max_payload: 65536\nauthorization {{ users: [{user}] }}");
    let bus = BusOptions { config, ..Default::default() }.start().await;
    let node = site().on_url(&bus.url().replace("//", "//u:p@")).serve(&patient_shop()).await;
    let denied = node.call("shop.publish", json!({"event": "secret", "count": 200}));
    let allowed = node.call("shop.publish", json!({"event": "open", "count": 200}));
    for answer in denied.await.ok().as_array().unwrap() {
        assert_eq!(answer["error"]["code"], -32000, "{answer}");
        assert_says(answer["error"]["message"].as_str().unwrap().to_lowercase(), &["permission"]);
    }
    assert!(allowed.await.ok().as_array().unwrap().iter().all(|answer| answer["result"] == json!({})));
    // It fits as a call, but not with an event's headers.
    let large = node.call("shop.publish", json!({"event": "open", "data": "x".repeat(65_480)})).await.ok();
    assert_eq!(large["error"]["code"], -32000, "{large}");
}
