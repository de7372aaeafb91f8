//! A bus that is late, restarts, is old, or carries something that it should not.

use crate::{shop, site};
use mesh_testkit::{Bus, BusOptions, eventually, json, module};
use std::io::{BufRead, BufReader, Write};

#[tokio::test]
async fn a_node_waits_for_a_late_bus_and_says_so() {
    let mut bus = Bus::start().await;
    bus.kill().await;
    let site = site().on(&bus);
    let serve = site.spawn(&["serve", "--config", &site.configure(&module("shop", &[], ""))]);
    serve.await_log(&bus.port().to_string()).await;
    bus.resume().await;
    site.attach(serve).await.call("shop.echo", json!({})).await.ok();
}

#[tokio::test]
async fn a_node_that_waits_for_its_bus_can_be_stopped() {
    let mut bus = Bus::start().await;
    bus.kill().await;
    let site = site().on(&bus);
    let serve = site.spawn(&["serve", "--config", &site.configure("")]);
    serve.await_log(&bus.port().to_string()).await;
    serve.end(mesh_testkit::Signal::TERM).await.ok();
}

#[tokio::test]
async fn a_node_carries_on_with_the_same_children_after_the_bus_restarts() {
    let (mut bus, node) = shop(&["--tool", "mailer.send"], "seats = ['mailer']").await;
    let bundle = node.bundle("shop").await;
    for _ in 0..2 {
        bus.restart().await;
        node.reachable().await;
        for subject in ["mesh.tool.shop.who", "mesh.seat.mailer.send"] {
            eventually("it has subscribed again", async || node.try_request(subject, &[], b"").await.is_ok()).await;
            assert_eq!(node.request(subject, &[], b"").await.ok()["pid"], bundle.pid());
        }
        let mut events = node.listen("mesh.event.>").await;
        assert_eq!(node.call("shop.publish", json!({"event": "back"})).await.ok()["result"], json!({}));
        assert_eq!(events.next().await.subject(), "mesh.event.shop.back");
    }
}

#[tokio::test]
async fn a_node_survives_a_header_that_is_not_utf8() {
    let (bus, node) = shop(&[], "").await;
    let bundle = node.bundle("shop").await;
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", bus.port())).unwrap();
    let headers = b"NATS/1.0\r\nX-Name: gr\xf6\xdfe\r\n\r\n";
    let start = format!("CONNECT {{\"headers\":true}}\r\nHPUB mesh.tool.shop.echo {0} {0}\r\n", headers.len());
    socket.write_all(&[start.as_bytes(), headers, b"\r\nPING\r\n"].concat()).unwrap();
    assert!(BufReader::new(&socket).lines().any(|line| line.unwrap() == "PONG"));
    node.reachable().await;
    eventually("it has subscribed again", async || node.try_request("mesh.tool.shop.who", &[], b"").await.is_ok())
        .await;
    assert_eq!(node.call("shop.who", json!({})).await.ok()["pid"], bundle.pid());
}

#[tokio::test]
async fn calls_and_events_work_on_nats_2_9() {
    let bus = BusOptions { old: true, ..Default::default() }.start().await;
    let node = site().on(&bus).serve(&module("shop", &[], "")).await;
    assert!(node.nats().server_info().version.starts_with("2.9."));
    let mut events = node.listen("mesh.event.>").await;
    assert_eq!(node.call("shop.publish", json!({"event": "old", "data": 1})).await.ok()["result"], json!({}));
    assert_eq!(events.next().await.json(), 1);
    node.call("shop.ehco", json!({})).await.failure("unknown_tool");
    assert_eq!(node.site.cli(&["call", "--json", "shop.echo", r#"{"n":1}"#]).await.json(), json!({"n": 1}));
    node.stop().await;
}
