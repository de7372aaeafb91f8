//! The files under deploy/ agree with systemd and with the product.

use crate::{BINARY, assert_says, shop, site};
use mesh_testkit::{Port, Running, json, repository};
use std::io::{Read, Write};

fn shipped(name: &str) -> String {
    std::fs::read_to_string(repository().join("deploy").join(name)).unwrap()
}

#[tokio::test]
async fn systemd_finds_nothing_to_say_about_the_unit() {
    let (site, unit) = (site(), shipped("mesh-tools.service").replace("/usr/bin/mesh-tools", BINARY));
    let verify = async |unit: &str| {
        let mut command = site.program("systemd-analyze");
        command.args(["verify", "--man=no", &site.write("mesh-tools.service", unit)]);
        let finished = Running::spawn(&mut command).finish().await;
        // It also remarks on the machine's own units.
        let said = finished.ok() + &finished.stderr;
        said.lines().filter(|line| line.contains("mesh-tools")).collect::<String>()
    };
    assert_says(verify(&unit.replace("KillMode", "KilMode")).await, &["KilMode"]);
    assert_eq!(verify(&unit).await, "");
}

#[tokio::test]
async fn the_capabilities_for_a_modules_user_reach_no_bundle() {
    let (site, granted) = (site(), "+chown,+kill,+setgid,+setuid,+net_bind_service");
    let mut command = site.program("unshare");
    command.args(["--map-root-user", "setpriv", "--inh-caps", granted, "--ambient-caps", granted, BINARY, "serve"]);
    command.args(["--config", &site.configure(&mesh_testkit::module("shop", &[], ""))]);
    let node = site.attach(Running::spawn(&mut command)).await;
    let pid = node.await_state("shop", "ready").await["pids"][0].take();
    // The one that is left was meant for the bundles.
    assert_says(std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap(), &["CapAmb:\t0000000000000400"]);
    node.stop().await;
}

#[tokio::test]
async fn the_configurations_for_containers_are_valid() {
    let (site, manifests) = (site(), shipped("kubernetes.yaml"));
    let embedded = manifests.split_once("mesh-tools.toml: |\n").unwrap().1.split_once("---").unwrap().0;
    site.executable("bin/uvx", "#!/bin/sh\n");
    site.executable("bin/npx", "#!/bin/sh\n");
    let site = site.clone().env("PATH", site.path("bin")).env("NATS_URL", "nats://127.0.0.1:1");
    for toml in [embedded, &shipped("compose.toml")] {
        let finished = site.cli(&["check", "--config", &site.write("mesh.toml", toml)]).await;
        finished.ok();
        assert_eq!(finished.stderr, "");
    }
}

#[tokio::test]
async fn the_alerts_use_only_metrics_that_a_node_has() {
    let port = Port::free();
    let address = format!("127.0.0.1:{}", port.number());
    let (_bus, node) = shop(&[], &format!("[http]\nlisten = '{address}'")).await;
    node.call("shop.echo", json!({})).await.ok();
    let (mut connection, mut metrics) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    connection.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    connection.read_to_string(&mut metrics).unwrap();

    let (rules, apart) = (shipped("alerts.yml"), |c: char| !c.is_ascii_lowercase() && c != '_');
    let used: Vec<_> = rules.split(apart).filter(|word| word.starts_with("mesh_")).collect();
    assert!(!used.is_empty());
    for name in used {
        assert!(metrics.lines().any(|line| line.split(apart).next() == Some(name)), "no node has {name}");
    }
}
