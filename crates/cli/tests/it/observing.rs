//! Metrics, probes, and the NATS service API.

use crate::{assert_says, shop, site};
use mesh_testkit::{Bus, Port, Running, eventually, json, module};
use std::io::{Read, Write};

fn get(port: u16, path: &str) -> String {
    let (mut stream, mut response) = (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[tokio::test]
async fn metrics_count_by_tool_and_outcome_and_callers_cannot_add_labels() {
    let port = Port::free();
    let (_bus, node) = shop(&["--tool", "odd\"\\"], &format!("[http]\nlisten = '127.0.0.1:{}'", port.number())).await;
    for n in 0..20 {
        node.call(&format!("shop.invented{n}"), json!({})).await.failure("unknown_tool");
    }
    node.call("shop.odd\"\\", json!({})).await.ok();
    node.call("shop.publish", json!({"event": "made"})).await.ok();
    node.call("shop.crash", json!({})).await.failure("exited");
    node.await_state("shop", "idle").await;
    let metrics = get(port.number(), "/metrics");
    assert!(!metrics.contains("invented"));
    assert_says(
        metrics,
        &[
            "mesh_calls_total{module=\"shop\",tool=\"\",outcome=\"unknown_tool\"} 20\n",
            r#"mesh_calls_total{module="shop",tool="odd\"\\",outcome="ok"} 1"#,
            "mesh_calls_total{module=\"shop\",tool=\"crash\",outcome=\"exited\"} 1\n",
            "mesh_call_duration_seconds_bucket{module=\"shop\",le=\"+Inf\"} 23\n",
            "mesh_module_state{module=\"shop\",state=\"idle\"} 1\n",
            "mesh_calls_queued{module=\"shop\"} 0\n",
            "mesh_launches_total{module=\"shop\"} 1\n",
            "mesh_exits_total{module=\"shop\"} 1\n",
            "mesh_events_total{module=\"shop\",outcome=\"accepted\"} 1\n",
        ],
    );
}

#[tokio::test]
async fn a_node_is_alive_from_the_start_and_ready_only_with_its_bus_and_its_modules() {
    let (mut bus, port) = (Bus::start().await, Port::free());
    bus.kill().await;
    let site = site().on(&bus);
    let config =
        module("shop", &["--await", &site.path("go")], &format!("[http]\nlisten = '127.0.0.1:{}'", port.number()));
    let serve = site.spawn(&["serve", "--config", &site.configure(&config)]);
    serve.await_log("waiting for the bus").await;
    let readiness = async |words| eventually(words, async || get(port.number(), "/readyz").contains(words)).await;
    assert_says(get(port.number(), "/healthz") + &get(port.number(), "/readyz"), &["200 OK", "503"]);
    bus.resume().await;
    readiness("its modules are starting").await;
    site.write("go", "");
    readiness("200 OK").await;
    bus.kill().await;
    readiness("lost the bus").await;
}

#[tokio::test]
async fn the_nats_cli_lists_each_module_as_a_service_and_calls_it() {
    let (_bus, node) = shop(&["--version", "1.2.3", "--tool", "mailer.send"], "").await;
    let nats = async |args: &[&str]| Running::spawn(node.site.program("nats").args(args)).finish().await;
    assert_says(nats(&["request", "mesh.tool.shop.echo", r#"{"n":1}"#]).await.ok(), &[r#"{"n":1}"#]);
    node.call("shop.echo", json!([])).await.failure("bad_request");
    assert_says(nats(&["micro", "ls"]).await.ok(), &["shop", "1.2.3", "alpha"]);
    assert_says(nats(&["micro", "info", "shop"]).await.ok(), &["mesh.tool.shop.mailer.send", "mailer_send"]);
    let stats = nats(&["micro", "stats", "shop", "--json"]).await.json();
    let echo = stats[0]["endpoints"].as_array().unwrap().iter().find(|endpoint| endpoint["name"] == "echo").unwrap();
    assert_eq!(json!([echo["num_requests"], echo["num_errors"]]), json!([2, 1]));
    assert_eq!(node.request("$SRV.PING.shop.alpha", &[], b"").await.ok()["type"], "io.nats.micro.v1.ping_response");
}
