//! The link from a reaction to the call that has published its event.

use super::collector::{Collector, Span};
use super::{CONSUMER, site, traced, traceparent};
use crate::durable::{STREAM, publish};
use crate::leases::jetstream;
use mesh_testkit::{Node, eventually, json, module};

/// `shop`, and `mailer`, whose tool reacts to its events and gives up at the first failure.
fn modules(tool: &str) -> String {
    let reaction = format!("on = [{{ event = 'shop.>', tool = '{tool}', max_deliver = 1 }}]");
    module("shop", &[], "") + &module("mailer", &[], &reaction)
}

async fn reaction_to(collector: &Collector, event: &str) -> Span {
    collector.find(&format!("the reaction to {event}"), |span| span.text("mesh.event") == event).await
}

#[track_caller]
fn assert_follows(reaction: &Span, call: &Span) {
    assert_eq!(reaction.links(), [(call.trace.clone(), call.id.clone())]);
    assert_eq!((&reaction.trace, &reaction.parent), (&call.trace, &call.id));
}

async fn assert_reactions_are_linked(collector: &Collector, node: &Node) {
    let headers = [("traceparent", &*traceparent(1)), ("tracestate", "a=1")];
    node.call_with("shop.publish", &headers, json!({"event": "bare"})).await.ok();

    let reaction = reaction_to(collector, "shop.bare").await;
    assert_follows(&reaction, &collector.under(1).await);
    assert_eq!((&*reaction.name, &reaction.json["kind"]), ("tools/call who", &json!(CONSUMER)));
    reaction.assert_has(&[("mesh.module", "mailer"), ("mesh.node", "alpha")]);
    let meta = node.journal("mailer").received("tools/call")[0]["params"]["_meta"].take();
    assert_eq!((&meta["traceparent"], &meta["tracestate"]), (&json!(reaction.traceparent()), &json!("a=1")));

    // The bundle's own word counts, however it spells the header.
    publish(node, "shop", json!({"event": "named", "headers": {"Traceparent": traceparent(2)}})).await;
    let reaction = collector.under(2).await;
    assert_eq!(reaction.text("mesh.event"), "shop.named");
    assert_eq!(reaction.links(), [(reaction.trace.clone(), reaction.parent.clone())]);
}

#[tokio::test]
async fn a_reaction_is_linked_to_the_call_that_published_its_event() {
    let (collector, _bus, node) = traced(&modules("who")).await;
    assert_reactions_are_linked(&collector, &node).await;
}

#[tokio::test]
async fn so_is_the_reaction_to_a_stored_event() {
    let (collector, bus) = tokio::join!(Collector::start(), jetstream());
    let node = site().on(&bus).serve(&[&collector.key(), STREAM, &modules("who")].concat()).await;
    assert_reactions_are_linked(&collector, &node).await;
}

#[tokio::test]
async fn so_is_the_retry_of_a_dead_letter() {
    let (collector, bus) = tokio::join!(Collector::start(), jetstream());
    let node = site().on(&bus).serve(&[&collector.key(), STREAM, &modules("send")].concat()).await;
    publish(&node, "shop", json!({"event": "sold", "id": "s-1"})).await;
    let letters = async || node.site.cli(&["events", "--dead", "--json"]).await.stdout;
    eventually("the event is a dead letter", async || letters().await.contains("s-1")).await;

    node.call("mailer.relist", json!({"tools": ["send"]})).await.ok();
    node.await_entry("mailer", "lists the tool", |entry| entry["registrations"].to_string().contains("send")).await;
    node.site.cli(&["events", "--dead", "--retry", "--id", "s-1"]).await.ok();

    let call = collector.named("tools/call publish").await;
    for has_failed in [true, false] {
        let is_it = |span: &Span| span.name == "tools/call send" && span.has_failed() == has_failed;
        assert_follows(&collector.find("an attempt", is_it).await, &call);
    }
}

#[tokio::test]
async fn an_event_that_either_of_two_calls_may_have_published_is_linked_to_neither() {
    let (collector, _bus, node) = traced(&modules("who")).await;
    let assert_unlinked = async |event: &str| {
        publish(&node, "shop", json!({"event": event})).await;
        let reaction = reaction_to(&collector, &format!("shop.{event}")).await;
        assert_eq!((reaction.links(), &*reaction.parent), (vec![], ""));
    };

    let held = node.call_with("shop.hold", &[("Mesh-Call-Id", "held")], json!({"key": "k"}));
    node.journal("shop").await_calls("hold", 1).await;
    assert_unlinked("beside-an-open-call").await;

    // The bundle is still at work on it.
    node.nats().publish("mesh.cancel.shop", "held".into()).await.unwrap();
    held.await.failure("cancelled");
    assert_unlinked("beside-a-cancelled-call").await;
}
