//! With no URL configured, a node runs a nats-server of its own.

use crate::{assert_says, site};
use mesh_testkit::{Process, Signal, eventually, json, module};
use std::{fs, os::unix::fs::PermissionsExt};

#[tokio::test]
async fn the_private_bus_is_on_loopback_roomy_durable_and_closed_to_strangers() {
    let node = site().serve(&module("shop", &[], "")).await;
    let info = node.nats().server_info();
    assert_eq!((info.host.as_str(), info.max_payload, info.jetstream), ("127.0.0.1", 8 << 20, true));
    assert_eq!(node.call("shop.big", json!({"bytes": 4 << 20})).await.text().len(), (4 << 20) + 2);
    let refusal = async_nats::connect(format!("127.0.0.1:{}", info.port)).await.unwrap_err();
    assert_eq!(refusal.kind(), async_nats::ConnectErrorKind::AuthorizationViolation);

    let file = node.site.path("state/bus.url");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    let address: async_nats::ServerAddr = fs::read_to_string(file).unwrap().trim().parse().unwrap();
    let token = address.password().or(address.username()).unwrap();
    assert!(token.len() >= 16 && !node.serve.log().contains(token));
    assert!(!node.call("shop.env", json!({})).await.text().contains(token));
    for process in node.process().descendants() {
        assert!(!fs::read_to_string(format!("/proc/{}/cmdline", process.pid())).unwrap().contains(token));
    }
}

#[tokio::test]
async fn commands_find_the_private_bus_and_it_ends_with_its_node() {
    let node = site().serve(&module("shop", &[], "")).await;
    assert_eq!(node.site.cli(&["call", "--json", "shop.echo", r#"{"n":1}"#]).await.json(), json!({"n": 1}));
    assert_says(site().cli(&["ls", "--state-dir", &node.site.path("state")]).await.ok(), &["shop"]);
    let children = node.process().descendants();
    node.stop().await;
    assert!(children.len() >= 2 && !children.iter().any(|child| child.exists()));
    assert_says(node.site.cli(&["call", "shop.echo"]).await.stderr, &["bus"]);
}

#[tokio::test]
async fn a_killed_node_takes_its_bus_along_and_the_next_has_another_token() {
    let site = site();
    let node = site.serve("").await;
    let (children, url) = (node.process().descendants(), fs::read_to_string(site.path("state/bus.url")).unwrap());
    node.serve.end(Signal::KILL).await;
    eventually("the bus is gone", async || !children.iter().any(|child| child.is_alive())).await;
    let _next = site.serve("").await;
    let credentials = |url: &str| url.split('@').next().unwrap().to_owned();
    assert_ne!(credentials(&fs::read_to_string(site.path("state/bus.url")).unwrap()), credentials(&url));
}

#[tokio::test]
async fn a_nats_server_that_fails_is_named() {
    let site = site();
    let site = site.clone().env("PATH", site.path("bin"));
    let serve = ["serve", "--config", &site.configure("")];
    site.executable("bin/nats-server", "#!/bin/sh\necho 'error: out of sockets' >&2\nexit 1\n");
    let failing = site.cli(&serve).await;
    assert!(!failing.status.success());
    assert_says(failing.stderr, &["nats-server", "out of sockets"]);
}

#[tokio::test]
async fn a_private_bus_that_dies_is_started_again() {
    let node = site().serve(&module("shop", &[], "")).await;
    let bundle = node.bundle("shop").await;
    let name = |process: &Process| fs::read_to_string(format!("/proc/{}/comm", process.pid())).unwrap();
    let server = node.process().descendants().into_iter().find(|process| name(process) == "nats-server\n").unwrap();
    server.signal(Signal::KILL);
    server.ended().await;
    node.reachable().await;
    assert_eq!(node.site.cli(&["call", "shop.who"]).await.json()["pid"], bundle.pid());
}
