//! `call`, `ls`, `events` and `inspect`: their output and their exit codes.

use crate::{assert_says, shop, site};
use mesh_testkit::{Bus, Port, Signal, Value, json, module, puppet, soon};

#[tokio::test]
async fn call_takes_json_and_prints_the_result_alone_on_stdout() {
    let (bus, _node) = shop(&["--tool", "mailer.send"], "seats = ['mailer']").await;
    let call = async |args: &[&str]| site().cli(&[&["call", "--bus", &bus.url()], args].concat()).await;
    assert_eq!(call(&["shop.echo", r#"{"a": [1]}"#]).await.json(), json!({"a": [1]}));
    assert_eq!(call(&["shop.echo"]).await.json(), json!({}));
    assert_says(
        call(&["shop.echo", r#"{"n":123456789012345678901234567890}"#]).await.ok(),
        &["123456789012345678901234567890"],
    );
    assert_eq!(call(&["--seat", "mailer.send", "to=ann"]).await.json()["arguments"], json!({"to": "ann"}));
    assert_eq!(call(&["shop.mailer.send", "--node", "alpha"]).await.json()["tool"], "mailer.send");
    assert_eq!(call(&["--json", "shop.big", r#"{"bytes":3}"#]).await.json(), "xxx");
}

#[tokio::test]
async fn call_types_its_values_from_the_schema() {
    let (_bus, node) = shop(&[], "").await;
    let pairs = ["string=007", "integer=2", "number=1.5", "boolean=true", "array=[1,2]", r#"object={"a":"b=c"}"#];
    let typed = node.site.cli(&[&["call", "shop.typed"], &pairs[..]].concat()).await.json();
    let expected =
        json!({"string": "007", "integer": 2, "number": 1.5, "boolean": true, "array": [1, 2], "object": {"a": "b=c"}});
    assert_eq!(typed, expected);
    for text in ["12", "true", "", "\"quoted\"", "a=b"] {
        assert_eq!(
            node.site.cli(&["call", "shop.typed", &format!("string={text}")]).await.json(),
            json!({"string": text})
        );
    }
    assert_says(node.site.cli(&["call", "shop.typed", "integer=many"]).await.failed(2), &["integer", "many"]);
}

#[tokio::test]
async fn a_failed_call_exits_1_with_its_cause_on_stderr() {
    let (_bus, node) = shop(&[], "").await;
    let failed = node.site.cli(&["call", "shop.raw", r#"{"error":{"code":1,"message":"out of stock"}}"#]).await;
    assert_says(failed.failed(1), &["out of stock"]);
    assert_eq!(failed.stdout, "");
    assert_says(node.site.cli(&["call", "shop.ehco", "a=1"]).await.failed(1), &["ehco", "echo"]);
}

#[tokio::test]
async fn bad_usage_exits_2() {
    let (_bus, node) = shop(&[], "").await;
    let wrong: [&[&str]; 7] = [
        &["frobnicate"],
        &["call"],
        &["call", "shop"],
        &["call", "shop.echo", "{broken"],
        &["call", "shop.echo", "no-equals-sign"],
        &["inspect"],
        &["serve", "--name", "my shop", "--", "true"],
    ];
    for args in wrong {
        let finished = node.site.cli(args).await;
        assert!(finished.status.code() == Some(2) && finished.stdout.is_empty(), "{args:?}: {finished:?}");
    }
}

#[tokio::test]
async fn a_call_that_nobody_answers_says_what_is_missing() {
    let (_bus, node) = shop(&["--tool", "mailer.send"], "").await;
    let missing = async |args: &[&str]| node.site.cli(&[&["call"], args].concat()).await.failed(1);
    assert_says(missing(&["shpo.echo"]).await, &["module", "shpo"]);
    assert_says(missing(&["shpo.echo", "a=1"]).await, &["module", "shpo"]);
    assert_says(missing(&["--seat", "mailer.send"]).await, &["seat", "mailer"]);
    assert_says(missing(&["--node", "omega", "shop.echo"]).await, &["node", "omega"]);
    let closed = Port::free();
    let address = format!("127.0.0.1:{}", closed.number());
    let unreachable = missing(&["--bus", &format!("nats://ann:hunter2@{address}"), "shop.echo"]).await;
    assert_says(&unreachable, &["bus", &address]);
    assert!(!unreachable.contains("hunter2"));
}

#[tokio::test]
async fn ls_shows_every_node_and_ls_module_its_tools() {
    let (bus, alpha) = shop(&[], "").await;
    let broken = module("broken", &["--say", "error: no database", "--exit", "1"], "");
    let _beta = site().on(&bus).named("beta").serve(&broken).await;
    // Nobody knows how many nodes there are, so `ls` misses one that a loaded machine holds up for too long.
    let of_both = async |args: &[&str]| loop {
        let listed = alpha.site.cli(args).await;
        if listed.ok().contains("alpha") && listed.ok().contains("beta") {
            break listed;
        }
    };
    assert_says(soon("ls shows both", of_both(&["ls"])).await.ok(), &["shop", "ready", "broken", "no database"]);
    assert_says(alpha.site.cli(&["ls", "shop"]).await.ok(), &["echo", "The puppet's echo."]);
    let nodes = |listed: Value| Vec::from_iter(listed.as_array().unwrap().iter().map(|entry| entry["node"].clone()));
    assert_eq!(nodes(soon("ls shows both", of_both(&["ls", "--json"])).await.json()), ["alpha", "beta"]);
    assert_eq!(nodes(alpha.site.cli(&["ls", "shop", "--json"]).await.json()), ["alpha"]);
    assert_says(alpha.site.cli(&["ls", "shpo"]).await.failed(1), &["shpo"]);
}

#[tokio::test]
async fn events_prints_those_that_match_as_they_come() {
    let (_bus, node) = shop(&[], "").await;
    let (all, some) = (node.site.spawn(&["events"]), node.site.spawn(&["events", "--json", "shop.order.*"]));
    all.await_log("listening").await;
    some.await_log("listening").await;
    for event in ["stock.low", "order.placed"] {
        node.call("shop.publish", json!({"event": event, "data": {"sku": "A1"}})).await.ok();
        assert_says(all.await_stdout(event).await, &["shop", "A1"]);
    }
    some.await_stdout("order.placed").await;
    assert_eq!(serde_json::from_str::<Value>(&some.stdout()).unwrap()["data"], json!({"sku": "A1"}));
}

#[tokio::test]
async fn inspect_shows_registrations_with_no_bus_and_leaves_nothing() {
    let site = site().env("PATH", "/nowhere");
    let flags = ["--bare", "--tool", "quote", "--tool", "mailer.send", "--descend", "daemon"];
    assert_says(
        site.cli(&[&["inspect", "--", puppet()], &flags[..]].concat()).await.ok(),
        &["quote", "mailer", "send"],
    );
    let failed = site.cli(&["inspect", "--", puppet(), "--say", "error: no database", "--exit", "3"]).await;
    assert_says(failed.failed(1), &["exited (3): error: no database"]);
    assert_eq!(site.inhabitants(), [0; 0]);
}

#[tokio::test]
async fn one_command_is_served_with_no_file() {
    let bus = Bus::start().await;
    let site = site().on(&bus).env("MESH_TOOLS_NODE", "alpha");
    let node = site.attach(site.spawn(&["serve", "--name", "shop", "--", puppet(), "--version", "7"])).await;
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "7");
    node.stop().await;
}

#[tokio::test]
async fn a_call_whose_node_dies_fails_rather_than_waits() {
    let (_bus, node) = shop(&[], "call_timeout = '10m'").await;
    let call = node.site.spawn(&["call", "shop.hold"]);
    node.journal("shop").await_calls("hold", 1).await;
    node.serve.end(Signal::KILL).await;
    assert_says(call.finish().await.failed(1), &["shop"]);
}

#[tokio::test]
async fn an_interrupted_call_cancels_its_tool() {
    let (_bus, node) = shop(&[], "call_timeout = '10m'").await;
    let call = node.site.spawn(&["call", "shop.hold"]);
    node.journal("shop").await_calls("hold", 1).await;
    call.end(Signal::INT).await.failed(130);
    node.journal("shop").await_received("notifications/cancelled", 1).await;
}

#[tokio::test]
async fn a_missing_module_is_named_even_while_somebody_listens_to_everything() {
    let (_bus, node) = shop(&[], "").await;
    let _all = node.listen(">").await;
    assert_says(node.site.cli(&["call", "shpo.echo"]).await.failed(1), &["module", "shpo"]);
}
