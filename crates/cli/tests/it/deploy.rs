//! The files under deploy/ agree with systemd and with the product.

use crate::observing::get;
use crate::{BINARY, assert_says, shop, site};
use mesh_testkit::{Bus, Port, Running, Value, eventually, json, repository, tool};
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

#[tokio::test]
async fn prometheus_has_data_for_every_query_of_the_dashboard() {
    let (metrics, api) = (Port::free(), Port::free());
    let site = site();
    site.install("shop", &[]);
    let toml = format!("[modules.shop]\ncommand = './shop'\n[http]\nlisten = '127.0.0.1:{}'", metrics.number());
    let bus = Bus::start().await;
    let node = site.on(&bus).serve(&toml).await;

    let target = format!("static_configs: [{{targets: ['127.0.0.1:{}']}}]", metrics.number());
    node.site.write("prometheus.yml", format!("scrape_configs: [{{job_name: a, scrape_interval: 1s, {target}}}]"));
    let mut command = node.site.program(tool("prometheus"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let prometheus = Running::spawn(command.arg(format!("--web.listen-address=127.0.0.1:{}", api.number())));
    prometheus.await_log("Server is ready").await;

    let query = |expression: &str| {
        let variables = [("$instance", ".*"), ("$module", ".*"), ("$__rate_interval", "1m"), ("$__range", "1h")];
        let expression = variables.iter().fold(expression.to_owned(), |text, (name, value)| text.replace(name, value));
        let encoded: String = url::form_urlencoded::byte_serialize(expression.as_bytes()).collect();
        let response = get(api.number(), &format!("/api/v1/query?query={encoded}"));
        let answer: Value = serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap();
        assert_eq!(answer["status"], "success", "{expression}: {answer}");
        answer["data"]["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN")
    };

    // Rates need a sample from before what they count.
    node.call("shop.crash", json!({})).await.failure("exited");
    eventually("it is scraped", async || query("mesh_exits_total == 1")).await;
    node.call("shop.crash", json!({})).await.failure("exited");
    node.site.install("shop", &["--version", "2"]);
    node.site.cli(&["restart", "shop"]).await.ok();
    node.site.cli(&["rollback", "shop"]).await.ok();

    let dashboard: Value = serde_json::from_str(&shipped("grafana-dashboard.json")).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        for target in panel["targets"].as_array().unwrap() {
            let expression = target["expr"].as_str().unwrap();
            eventually(&format!("there is data for {expression}"), async || query(expression)).await;
        }
    }
    assert!(!query("mesh_no_such_metric"));
}
