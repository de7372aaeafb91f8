//! What nodes say of themselves.

use crate::{shop, site};
use mesh_testkit::{Bus, Process, Value, json, module};

/// The catalogue may say more than was promised, but not less or otherwise.
#[track_caller]
fn assert_includes(actual: &Value, promised: &Value) {
    match (actual, promised) {
        (Value::Object(members), Value::Object(promised)) => {
            for (key, value) in promised {
                assert_includes(members.get(key).unwrap_or_else(|| panic!("no {key} in {actual}")), value);
            }
        }
        (Value::Array(items), Value::Array(promised)) if items.len() == promised.len() => {
            items.iter().zip(promised).for_each(|(item, value)| assert_includes(item, value));
        }
        _ => assert_eq!(actual, promised),
    }
}

#[tokio::test]
async fn the_catalogue_groups_tools_into_registrations() {
    let flags = ["--bare", "--tool", "quote", "--tool", "mailer.send", "--tool", "printer.print"];
    let (_bus, node) = shop(&flags, "seats = ['mailer']").await;
    let pid = &node.call("shop.quote", json!({})).await.ok()["pid"];
    let promised = json!({"node": "alpha", "version": env!("CARGO_PKG_VERSION"), "modules": [
        {"name": "shop", "state": "ready", "pids": [pid], "launches": 1, "error": null, "registrations": [
            {"module": "shop", "tools": [{"name": "quote", "subject": "mesh.tool.shop.quote"}]},
            {"module": "mailer", "seat": true, "held": true,
             "tools": [{"name": "send", "subject": "mesh.seat.mailer.send"}]},
            {"module": "printer", "seat": true, "held": false,
             "tools": [{"name": "print", "subject": "mesh.tool.shop.printer.print"}]}]}]});
    assert_includes(&node.request("mesh.tools", &[], b"").await.ok(), &promised);
    assert_includes(&node.catalogue().await, &promised);
    Process::living(pid);
}

#[tokio::test]
async fn a_modules_entry_has_its_tools_descriptions_and_schemas() {
    let (input, output) = (json!({"type": "object", "required": ["sku"]}), json!({"type": "object", "title": "Quote"}));
    let list =
        json!({"tools": [{"name": "quote", "description": "Prices.", "inputSchema": input, "outputSchema": output}]});
    let (_bus, node) = shop(&["--list", &list.to_string()], "").await;
    let tool = json!({"name": "quote", "description": "Prices.", "input": input, "output": output});
    let promised = json!({"node": "alpha", "name": "shop", "state": "ready", "registrations": [{"tools": [tool]}]});
    assert_includes(&node.request("mesh.tools.shop", &[], b"").await.ok(), &promised);
}

#[tokio::test]
async fn every_node_concerned_answers_and_no_other() {
    let (bus, mut nodes) = (Bus::start().await, Vec::new());
    for (name, serves) in [("alpha", "shop"), ("beta", "shop"), ("gamma", "other")] {
        nodes.push(site().on(&bus).named(name).serve(&module(serves, &[], "")).await);
    }
    let caller = bus.caller().await;
    for (subject, expected) in [
        ("mesh.tools", &["alpha", "beta", "gamma"][..]),
        ("mesh.tools.shop", &["alpha", "beta"]),
        ("mesh.node.beta.tools", &["beta"]),
    ] {
        let (mut replies, mut names) = (caller.scatter(subject, b"").await, Vec::new());
        for _ in expected {
            names.push(replies.next().await.ok()["node"].as_str().unwrap().to_owned());
        }
        for name in ["alpha", "beta", "gamma"] {
            caller.request(&format!("mesh.node.{name}.tools"), &[], b"").await.ok();
        }
        names.sort();
        assert_eq!(names, expected);
        assert!(replies.arrived().is_empty(), "{subject}");
    }
}

#[tokio::test]
async fn a_bundle_that_announces_a_change_is_listed_again() {
    let (_bus, node) = shop(&["--tool", "before"], "").await;
    node.call("shop.relist", json!({"tools": ["after"]})).await.ok();
    node.await_entry("shop", "lists the new tool", |entry| entry.to_string().contains("mesh.tool.shop.after")).await;
    node.call("shop.after", json!({})).await.ok();
    node.call("shop.before", json!({})).await.failure("unknown_tool");
}

#[tokio::test]
async fn only_a_list_that_differs_is_announced() {
    let (_bus, node) = shop(&[], "").await;
    let mut lifecycle = node.listen("mesh.node.alpha.lifecycle.shop").await;
    node.call("shop.relist", json!({"tools": []})).await.ok();
    node.journal("shop").await_received("tools/list", 2).await;
    node.call("shop.relist", json!({"tools": ["fresh"]})).await.ok();
    node.await_entry("shop", "has it", |entry| entry.to_string().contains("fresh")).await;
    assert_eq!(lifecycle.arrived().len(), 1);
}
