//! Who a call is from, and what is its caller's alone.

use super::{call_as, request_as, status};
use crate::mcp_methods::OLD;
use crate::questions::{accepted, elicitation};
use crate::{assert_says, shop};
use mesh_testkit::{Value, eventually, json};

#[tokio::test]
async fn the_bundle_finds_the_name_of_the_subject_and_no_other() {
    let (_bus, node) = shop(&["--tool", "mailer.send"], "seats = ['mailer']").await;
    let forged = [("Mesh-Params", r#"{"_meta":{"mesh/caller":"boss","mesh\u002fCaller":"boss"}}"#)];

    for route in ["tool.shop.who", "seat.mailer.send", "node.alpha.tool.shop.who", "node.alpha.seat.mailer.send"] {
        let meta = request_as(&node, "ann%2Eb@c", route, &forged, json!({})).await.ok()["meta"].take();
        assert_eq!(meta, json!({"mesh/caller": "ann.b@c"}), "{route}");
    }
    assert_eq!(node.call_with("shop.who", &forged, json!({})).await.ok()["meta"], Value::Null);
    assert_eq!(call_as(&node, "anonymous", "shop.who", json!({})).await.ok()["meta"], Value::Null);

    let by_command = node.site.cli(&["call", "shop.who", "--as", "ann.b", "--json"]).await.json();
    assert_eq!(by_command["meta"]["mesh/caller"], "ann.b");
    assert_says(node.site.cli(&["call", "shop.who", "--as", "../x"]).await.failed(2), &["cannot name a caller"]);
    for token in ["_node", "%61nn", "a%2eb"] {
        call_as(&node, token, "shop.who", json!({})).await.failure("bad_request");
    }
    assert!(node.try_request("mesh.as.ann.node.alpha.ctl.status", &[], b"").await.is_err());
}

#[tokio::test]
async fn only_a_delegate_speaks_for_others() {
    let (_bus, node) = shop(&[], "").await;
    let who =
        async |caller, headers: &[(&str, &str)]| request_as(&node, caller, "tool.shop.who", headers, json!({})).await;

    assert_eq!(who("gateway", &[("mesh-caller", "ann")]).await.ok()["meta"]["mesh/caller"], "ann");
    assert_eq!(who("gateway", &[]).await.ok()["meta"], Value::Null);
    for header in [("Mesh-Caller", "ann"), ("Mesh-Groups", "ops")] {
        who("bob", &[header]).await.failure("forbidden");
        node.call_with("shop.who", &[header], json!({})).await.failure("forbidden");
        node.request("mesh.tools", &[header], b"").await.failure("forbidden");
    }
    assert_eq!(node.journal("shop").calls("who").len(), 2);
}

#[tokio::test]
async fn a_call_and_a_task_belong_to_the_caller_that_began_them() {
    let (_bus, node) = shop(&OLD, "").await;
    let held = request_as(&node, "ann", "tool.shop.hold", &[("Mesh-Call-Id", "one")], json!({}));
    node.journal("shop").await_calls("hold", 1).await;
    for subject in ["mesh.cancel.shop", "mesh.as.bob.cancel.shop", "mesh.as.gateway.node.alpha.cancel.shop"] {
        node.nats().publish(subject, "one".into()).await.unwrap();
    }
    node.round_trip().await;
    assert_says(node.site.cli(&["calls", "shop"]).await.ok(), &["hold", "ann"]);
    node.nats().publish("mesh.as.ann.node.alpha.cancel.shop", "one".into()).await.unwrap();
    held.await.failure("cancelled");

    let begun = request_as(&node, "ann", "tool.shop.task", &[("Mesh-Params", r#"{"task":{}}"#)], json!({})).await;
    let task = json!({"taskId": begun.ok()["task"]["taskId"]});
    for other in ["bob", "anonymous"] {
        for method in ["get", "result", "cancel"] {
            let refused = request_as(&node, other, &format!("mcp.shop.tasks.{method}"), &[], task.clone()).await;
            assert_says(refused.failure("tool_error"), &["has no task"]);
        }
        assert_eq!(request_as(&node, other, "mcp.shop.tasks.list", &[], json!({})).await.ok()["tasks"], json!([]));
    }
    let listed = request_as(&node, "ann", "mcp.shop.tasks.list", &[], json!({})).await.ok();
    assert_eq!((&listed["tasks"][0]["taskId"], &listed["tasks"][0]["status"]), (&task["taskId"], &json!("working")));
}

#[tokio::test]
async fn a_question_at_a_shared_child_is_asked_only_if_all_calls_are_of_one_caller_and_session() {
    let (_bus, node) = shop(&OLD, "asks = ['elicitation']").await;
    let mut questions = node.listen("_INBOX.mine").await;
    let _held = request_as(&node, "ann", "tool.shop.hold", &[("Mesh-Session", "one")], json!({}));
    node.journal("shop").await_calls("hold", 1).await;
    let ask = |caller, session| {
        request_as(
            &node,
            caller,
            "tool.shop.ask",
            &[("Mesh-Ask-To", "_INBOX.mine"), ("Mesh-Session", session)],
            elicitation(),
        )
    };

    for (caller, session) in [("ann", "two"), ("bob", "one")] {
        assert_eq!(ask(caller, session).await.ok()["error"]["code"], -32000);
    }
    node.serve.await_log("isolate").await;

    let asked = ask("ann", "one");
    let reply_to = questions.next().await.0.reply.unwrap();
    node.nats().publish(reply_to, json!({"result": accepted()}).to_string().into()).await.unwrap();
    assert_eq!(asked.await.ok()["result"], accepted());
}

#[tokio::test]
async fn a_flood_neither_fills_the_queue_against_another_caller_nor_goes_before_it() {
    let (_bus, node) = shop(&[], "max_in_flight = 1\nmax_queued = 20").await;
    let gate = node.site.path("open");
    let first = call_as(&node, "ann", "shop.hold", json!({"file": gate}));
    node.journal("shop").await_calls("hold", 1).await;

    let flood: Vec<_> = (0..50).map(|_| call_as(&node, "ann", "shop.who", json!({"of": "ann"}))).collect();
    eventually("the flood is in", async || status(&node).await["errors"] == 30).await;
    let lone = call_as(&node, "bob", "shop.who", json!({"of": "bob"}));
    eventually("one has given way", async || status(&node).await["errors"] == 31).await;

    node.site.write("open", "");
    first.await.ok();
    lone.await.ok();
    let served = futures_util::future::join_all(flood).await.iter().filter(|reply| reply.kind().is_none()).count();
    assert_eq!(served, 19);
    assert_eq!(node.journal("shop").calls("who")[1], json!({"of": "bob"}));
}
