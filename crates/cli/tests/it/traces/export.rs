//! The settings of the export, and collectors that do not work.

use super::collector::Collector;
use super::{site, traceparent};
use crate::assert_says;
use crate::door::tls::certificate;
use mesh_testkit::{Node, Port, Site, json, module, soon};
use std::fs;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const AN_HOUR: &str = "3600000";

async fn shop(site: Site) -> Node {
    site.serve(&module("shop", &[], "")).await
}

fn has_export_thread(node: &Node) -> bool {
    let threads = fs::read_dir(format!("/proc/{}/task", node.process().pid())).unwrap();
    let mut names = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    names.any(|name| name.starts_with("OpenTelemetry"))
}

/// A collector that answers only as the test tells it to.
struct Listener(TcpListener);

impl Listener {
    async fn start() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// Reads the request on the next connection, and returns its head.
    async fn request(&self) -> (String, TcpStream) {
        let mut connection = BufReader::new(soon("the node exports", self.0.accept()).await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert!(connection.read_line(&mut head).await.unwrap() > 0, "{head}");
        }

        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        connection.read_exact(&mut vec![0; length.parse().unwrap()]).await.unwrap();
        (head, connection.into_inner())
    }
}

async fn answer(mut connection: TcpStream, status: &str, body: &[u8]) {
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    connection.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
}

#[tokio::test]
async fn the_standard_variables_name_the_service_and_pick_the_sampler() {
    let collector = Collector::start().await;
    let site = site()
        .env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url() + "/v1/traces")
        .env("OTEL_SERVICE_NAME", "tools")
        .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=beaten,team=a%2Cb")
        .env("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
        .env("OTEL_TRACES_SAMPLER_ARG", "0");
    let node = shop(site).await;

    node.call("shop.echo", json!({})).await.ok();
    node.call_with("shop.who", &[("traceparent", &traceparent(1))], json!({})).await.ok();

    collector.under(1).await.assert_has(&[("service.name", "tools"), ("team", "a,b")]);
    assert_eq!(collector.spans().len(), 1);
    assert!(has_export_thread(&node));
}

#[tokio::test]
async fn a_node_that_stops_sends_its_last_spans() {
    let collector = Collector::start().await;
    let node = shop(site().env(ENDPOINT, collector.url()).env("OTEL_BSP_SCHEDULE_DELAY", AN_HOUR)).await;
    node.call("shop.echo", json!({})).await.ok();

    node.stop().await;

    collector.named("tools/call echo").await;
}

#[tokio::test]
async fn https_needs_a_certificate_that_the_system_trusts() {
    let files = site();
    let (served, other) = (certificate(&files, "served").await, certificate(&files, "other").await);
    let tls = json!({"cert_file": served, "key_file": files.path("served.key")});
    let collector = Collector::start_on(Port::free(), Some(tls)).await;

    let wary = shop(site().env(ENDPOINT, collector.url()).env("SSL_CERT_FILE", other)).await;
    wary.call("shop.who", json!({})).await.ok();
    assert_says(wary.serve.await_log("spans do not reach").await, &["certificate"]);

    let trusting = shop(site().env(ENDPOINT, collector.url()).env("SSL_CERT_FILE", served)).await;
    trusting.call("shop.echo", json!({})).await.ok();
    collector.named("tools/call echo").await;
}

#[tokio::test]
async fn headers_reach_the_collector_but_no_log() {
    let listener = Listener::start().await;
    let site = site()
        .env(ENDPOINT, listener.url() + "/hunter2-path")
        .env("OTEL_EXPORTER_OTLP_HEADERS", "Authorization=Bearer%20hunter2,x-team=a")
        .env("MESH_TOOLS_LOG_LEVEL", "debug");
    let node = shop(site).await;
    node.call("shop.write", json!({"stderr": "my exporter sent hunter2 in vain"})).await.ok();

    let (head, connection) = listener.request().await;
    let expected = ["POST /hunter2-path/v1/traces ", "authorization: Bearer hunter2\r", "x-team: a\r", "x-protobuf"];
    assert_says(head, &expected);
    answer(connection, "401 Unauthorized", b"hunter2 is wrong").await;

    assert_says(node.serve.await_log("spans do not reach").await, &[&listener.url(), "1 lost", "401 Unauthorized"]);
    node.serve.await_log("my exporter sent *** in vain").await;
    assert!(!node.stop().await.stderr.contains("hunter2"));
}

#[tokio::test]
async fn spans_that_a_collector_rejects_are_logged() {
    let listener = Listener::start().await;
    let node = shop(site().env(ENDPOINT, listener.url())).await;
    node.call("shop.echo", json!({})).await.ok();

    // The protobuf for `partial_success { rejected_spans: 1 }`.
    answer(listener.request().await.1, "200 OK", &[0x0a, 2, 0x08, 1]).await;

    assert_says(node.serve.await_log("spans do not reach").await, &["1 lost", "it rejected 1"]);
}

#[tokio::test]
async fn a_dead_collector_is_logged_and_gets_spans_when_it_is_back() {
    let port = Port::free();
    let node = shop(site().env(ENDPOINT, format!("http://127.0.0.1:{}", port.number()))).await;

    node.call("shop.echo", json!({})).await.ok();
    assert_says(node.serve.await_log("spans do not reach").await, &["Connection refused"]);

    let collector = Collector::start_on(port, None).await;
    node.call("shop.who", json!({})).await.ok();
    collector.named("tools/call who").await;
    node.serve.await_log(&format!("spans reach {} again", collector.url())).await;
}

#[tokio::test]
async fn failures_in_a_row_are_counted_but_cost_one_warning() {
    let listener = Listener::start().await;
    let node = shop(site().env(ENDPOINT, listener.url())).await;

    for status in ["400 Bad Request", "404 Not Found", "400 Bad Request", "200 OK"] {
        node.call("shop.echo", json!({})).await.ok();
        answer(listener.request().await.1, status, b"").await;
    }

    node.serve.await_log("again (3 lost so far)").await;
    assert_eq!(node.serve.log().matches("spans do not reach").count(), 1);
}

#[tokio::test]
async fn a_collector_that_hangs_holds_up_neither_calls_nor_the_stop() {
    let listener = Listener::start().await;
    let site = site()
        .env(ENDPOINT, listener.url())
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", AN_HOUR)
        .env("OTEL_BSP_EXPORT_TIMEOUT", AN_HOUR)
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "8");
    let node = shop(site).await;
    node.call("shop.echo", json!({})).await.ok();
    let (_, first) = listener.request().await;

    for _ in 0..100 {
        node.call("shop.echo", json!({})).await.ok();
    }
    answer(first, "200 OK", b"").await;
    assert_says(node.serve.await_log("spans do not reach").await, &["92 lost", "only 8 can wait"]);

    let _never_answered = listener.request().await;
    assert_says(node.stop().await.stderr, &["the last spans are lost"]);
}

#[tokio::test]
async fn an_export_ends_at_its_timeout() {
    let listener = Listener::start().await;
    let node = shop(site().env(ENDPOINT, listener.url()).env("OTEL_EXPORTER_OTLP_TIMEOUT", "50")).await;
    node.call("shop.echo", json!({})).await.ok();

    assert_says(node.serve.await_log("spans do not reach").await, &["did not answer in 50ms"]);
}

#[tokio::test]
async fn a_variable_that_turns_traces_off_or_cannot_be_used_leaves_a_node_serving_without_them() {
    let port = Port::free();
    let toml = format!("telemetry.otlp = 'http://127.0.0.1:{}'\n{}", port.number(), module("shop", &[], ""));

    for (name, value, warning) in [
        ("OTEL_SDK_DISABLED", "true", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", Some("OTEL_EXPORTER_OTLP_PROTOCOL is grpc, but only http/protobuf")),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "18446744073709551615", Some("OTEL_BSP_MAX_QUEUE_SIZE must be a whole number")),
    ] {
        let node = site().env(name, value).serve(&toml).await;

        let who = node.call_with("shop.who", &[("traceparent", &traceparent(1))], json!({})).await.ok();
        assert_eq!(who["meta"]["traceparent"], traceparent(1));
        assert!(!has_export_thread(&node), "{name}");

        let checked = node.site.cli(&["check", "--config", "mesh.toml"]).await.ok();
        for text in [checked, node.stop().await.stderr] {
            assert_eq!(text.contains("traces are off"), warning.is_some(), "{text}");
            assert_says(text, warning.as_slice());
        }
    }
}

#[tokio::test]
async fn check_refuses_a_bad_key_and_warns_of_headers_in_the_clear() {
    let site = site().env("OTEL_EXPORTER_OTLP_HEADERS", "api-key=hunter2");
    let check =
        async |url: &str| site.cli(&["check", "--config", &site.configure(&format!("telemetry.otlp = '{url}'"))]).await;

    assert_says(check("collector.test:4317").await.failed(2), &["telemetry.otlp", "must begin with http://"]);
    assert_says(check("http://collector.test:4318").await.ok(), &["warning: telemetry", "plain HTTP"]);
    assert!(!check("https://collector.test:4318").await.ok().contains("warning"));
}

#[tokio::test]
async fn a_reload_says_that_another_collector_needs_a_restart() {
    let (node, port) = (shop(site()).await, Port::free());
    let key = format!("telemetry.otlp = 'http://127.0.0.1:{}'\n", port.number());
    node.site.configure(&(key + &module("shop", &[], "")));

    let reloaded = node.request("mesh.node.alpha.ctl.reload", &[], b"{}").await.ok();

    assert_eq!(reloaded["needs_restart"], json!(["telemetry.otlp"]));
}
