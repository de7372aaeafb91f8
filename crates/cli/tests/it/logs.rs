//! What a bundle says reaches the node's log, under its module's name.

use crate::{assert_says, shop, site};
use mesh_testkit::{Bus, Running, Value, json, module};

#[tokio::test]
async fn stderr_and_log_notifications_are_logged_under_the_modules_name() {
    let (_bus, node) = shop(&[], "").await;
    node.call("shop.write", json!({"stderr": "first line\n\x1b[31msecond line\x1b[0m"})).await.ok();
    node.call("shop.log", json!({"level": "warning", "data": "third line"})).await.ok();
    for line in ["first line", "second line", "third line"] {
        assert_says(node.serve.await_log(line).await, &["shop"]);
    }
    assert!(!node.serve.log().contains('\x1b'), "colour codes in a log that is no terminal");
}

#[tokio::test]
async fn noise_on_stdout_is_logged_in_part_and_skipped() {
    let (_bus, node) = shop(&[], "").await;
    let long = format!("{}{}", "é".repeat(120), "Z".repeat(50));
    for noise in [&long, r#"{"level":"info"}"#, "[1,2]"] {
        node.call("shop.write", json!({"stdout": noise})).await.ok();
        assert_says(node.serve.await_log(&format!("{noise:.120}")).await, &["shop"]);
    }
    assert!(!node.serve.log().contains("éZ"));
    assert_eq!(node.entry("shop").await["launches"], 1);
}

#[tokio::test]
async fn a_json_log_is_one_object_a_line() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let config = site.configure(&module("shop", &[], ""));
    let node = site.attach(site.spawn(&["serve", "--config", &config, "--log-format", "json"])).await;
    node.call("shop.crash", json!({"stderr": "error: \"quoted\" \\ words\n    at frame"})).await.failure("exited");
    let log = node.stop().await.stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(
        lines.iter().any(|line| line["module"] == "shop" && line["message"] == "error: \"quoted\" \\ words"),
        "{log}"
    );
}

#[tokio::test]
async fn a_log_that_nobody_reads_holds_up_neither_calls_nor_a_stop() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let (script, config) =
        (r#"mkfifo log && exec "$0" serve --config "$1" 2<>log"#, site.configure(&module("shop", &[], "")));
    let node = site.attach(Running::spawn(site.program("sh").args(["-c", script, crate::BINARY, &config]))).await;
    node.call("shop.write", json!({"stderr": "words ".repeat(100), "times": 3000})).await.ok();
    node.call("shop.echo", json!({})).await.ok();
    node.stop().await;
}
