//! Every way to a module, tried by callers without the right, and by one with it.

use crate::mcp_methods::OLD;
use crate::{assert_says, mesh};
use mesh_testkit::{Bus, Node, Reply, json, module};

const RULES: &str = "seats = ['mailer']
[[modules.shop.access]]
callers = ['ann']
[[modules.shop.access]]
callers = ['bob']
tools = ['echo']
resources = ['note://b*']
prompts = ['odd name']";

/// Who lacks the right: how its subjects begin, and its headers. Bob has rights, but to other things.
const OUTSIDERS: [(&str, &[(&str, &str)]); 7] = [
    ("mesh", &[]),
    ("mesh.as.anonymous", &[]),
    ("mesh.as.eve", &[]),
    ("mesh.as.eve", &[("Mesh-Unfiltered", "true"), ("Mesh-Session", "ann")]),
    ("mesh.as.gateway", &[]),
    ("mesh.as.gateway", &[("Mesh-Caller", "eve"), ("Mesh-Groups", "ann")]),
    ("mesh.as.bob", &[]),
];

/// Each route, its body, and the name that a refusal has.
const NAMED_THINGS: [(&str, &str, &str); 11] = [
    ("tool.shop.who", "{}", "shop.who"),
    ("tool.shop.%77ho", "{}", "shop.who"),
    ("tool.shop.mailer.send", "{}", "shop.mailer.send"),
    ("seat.mailer.send", "{}", "shop.mailer.send"),
    ("mcp.shop.resources.read", r#"{"uri":"note://a"}"#, "note://a"),
    ("mcp.shop.resources.read", r#"{"uri":"note://b/../a"}"#, "note://b/../a"),
    ("mcp.shop.resources.subscribe", r#"{"uri":"note://a"}"#, "note://a"),
    ("mcp.shop.resources.unsubscribe", r#"{"uri":"note://a"}"#, "note://a"),
    ("mcp.shop.prompts.get", r#"{"name":"greet"}"#, "greet"),
    ("mcp.shop.completion.complete", r#"{"ref":{"type":"ref/prompt","name":"greet"}}"#, "greet"),
    ("mcp.shop.completion.complete", r#"{"ref":{"type":"ref/resource","uri":"note://{name}"}}"#, "note://{name}"),
];

const LISTS_AND_TASKS: [&str; 8] = [
    "resources.list",
    "resources.templates.list",
    "prompts.list",
    "tasks.list",
    "tasks.get",
    "tasks.result",
    "tasks.update",
    "tasks.cancel",
];

async fn guarded() -> (Bus, Node) {
    let flags = [&OLD[..], &["--tool", "mailer.send"]].concat();
    let (bus, node) = mesh(&module("shop", &flags, RULES)).await;
    node.serve.await_log("is ready: ").await;
    (bus, node)
}

/// The request on the shared subject, and on the node's own.
async fn both_ways(node: &Node, (start, headers): (&str, &[(&str, &str)]), route: &str, body: &str) -> [Reply; 2] {
    let headers = [headers, &[("Mesh-Notify-To", "_INBOX.news")]].concat();
    let ask = |subject: String| node.request(&subject, &headers, body.as_bytes());
    [ask(format!("{start}.{route}")).await, ask(format!("{start}.node.alpha.{route}")).await]
}

#[tokio::test]
async fn every_route_refuses_a_caller_without_the_right_and_the_bundle_hears_nothing() {
    let (_bus, node) = guarded().await;
    let heard_before = node.journal("shop").entries("received").len();

    for outsider in OUTSIDERS {
        let absent = [("tool.shop.absent", "{}", "shop.absent"), ("seat.mailer.absent", "{}", "shop.mailer.absent")];
        for (route, body, name) in NAMED_THINGS.into_iter().chain(absent) {
            for reply in both_ways(&node, outsider, route, body).await {
                let message = reply.failure("forbidden");
                assert_says(&message, &["shop", name]);
                assert!(!["ann", "echo", "nearest", "odd name"].iter().any(|word| message.contains(word)), "{message}");
            }
        }
        for method in LISTS_AND_TASKS.into_iter().filter(|_| outsider.0 != "mesh.as.bob") {
            for reply in both_ways(&node, outsider, &format!("mcp.shop.{method}"), r#"{"taskId":"1"}"#).await {
                reply.failure("forbidden");
            }
        }
    }
    assert_eq!(node.journal("shop").entries("received").len(), heard_before);

    for (route, body, _) in NAMED_THINGS {
        for reply in both_ways(&node, ("mesh.as.ann", &[]), route, body).await {
            reply.ok();
        }
    }
}

#[tokio::test]
async fn every_list_and_hint_shows_only_what_a_rule_could_grant() {
    let (_bus, node) = guarded().await;
    let is_silent =
        |reply: &Reply| !["who", "send", "typed", "instructions"].iter().any(|word| reply.text().contains(word));

    for outsider in OUTSIDERS {
        for route in ["tools", "tools.shop", "seats.mailer"] {
            for reply in both_ways(&node, outsider, route, "").await {
                let is_bob = outsider.0 == "mesh.as.bob";
                assert_eq!(reply.text().contains("mesh.as.bob.tool.shop.echo"), is_bob, "{route}: {reply:?}");
                assert!(!reply.text().contains(r#""who""#) && !reply.text().contains(r#""send""#), "{reply:?}");
                assert!(is_bob || (is_silent(&reply) && (route != "tools" || reply.ok()["modules"] == json!([]))));
            }
        }

        let probe = [outsider.1, &[("Mesh-Probe", "true"), ("Mesh-Timeout-Ms", "0")]].concat();
        for reply in both_ways(&node, (outsider.0, &probe), "tool.shop.who", "{}").await {
            assert!(reply.ok()["longest_call_ms"].is_u64() && is_silent(&reply), "{reply:?}");
        }
    }

    for verb in ["PING", "INFO", "STATS"] {
        let mut answers = node.scatter(&format!("$SRV.{verb}"), b"").await;
        node.catalogue().await;
        node.site.cli(&["status"]).await.ok();
        assert!(answers.arrived().is_empty());
    }

    let as_bob = async |route: &str| node.request(&format!("mesh.as.bob.{route}"), &[], b"").await.ok();
    assert_eq!(as_bob("mcp.shop.resources.list").await["resources"], json!([]));
    assert_eq!(
        as_bob("mcp.shop.resources.templates.list").await["resourceTemplates"][0]["uriTemplate"],
        "note://{name}"
    );
    let prompts = as_bob("mcp.shop.prompts.list").await["prompts"].take();
    assert_eq!((prompts.as_array().unwrap().len(), &prompts[0]["name"]), (1, &json!("odd name")));

    let whole = node.request("mesh.as.gateway.tools.shop", &[("Mesh-Unfiltered", "true")], b"").await;
    assert!(whole.ok()["restricted"] == true && whole.text().contains(r#""who""#));
    assert_says(
        node.site.cli(&["ls", "shop", "--as", "ann"]).await.ok(),
        &["who", "greet", "mesh.as.ann.seat.mailer.send"],
    );
    for command in [&["logs", "shop"][..], &["calls", "shop"], &["restart", "shop"], &["health", "--node", "alpha"]] {
        node.site.cli(command).await.ok();
    }
}

#[tokio::test]
async fn an_update_of_a_part_of_a_resource_needs_the_right_to_that_part() {
    let rules =
        "[[modules.shop.access]]\ncallers = ['*']\ntools = ['notify']\nresources = ['note://a', 'note://a/open']";
    let (_bus, node) = mesh(&module("shop", &OLD, rules)).await;
    let mut updates = node.listen("_INBOX.news").await;
    let subject = "mesh.as.bob.mcp.shop.resources.subscribe";
    node.request(subject, &[("Mesh-Notify-To", "_INBOX.news")], br#"{"uri":"note://a"}"#).await.ok();

    for uri in ["note://a/secret", "note://a/open"] {
        let update = json!({"method": "notifications/resources/updated", "params": {"uri": uri}});
        super::call_as(&node, "ann", "shop.notify", update).await.ok();
    }
    assert_eq!(updates.next().await.json()["params"]["uri"], "note://a/open");
}
