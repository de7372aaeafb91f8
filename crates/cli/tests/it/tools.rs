//! What a module does tool by tool: progress, timeouts, patterns, titles, and replies in pieces.

use crate::{assert_says, shop};
use mesh_client::{Client, Error, ErrorKind};
use mesh_testkit::{Value, json};

#[tokio::test]
async fn progress_goes_to_the_callers_inbox_and_to_no_other_subject() {
    let (_bus, node) = shop(&[], "").await;
    let inbox = node.nats().new_inbox();
    let mut reports = node.listen(&inbox).await;
    node.call_with("shop.progress", &[("Mesh-Progress-To", &inbox)], json!({"steps": 3, "ms": 1})).await.ok();
    let heard: Vec<_> =
        reports.arrived().iter().map(|report| json!([report.json()["progress"], report.json()["total"]])).collect();
    assert_eq!(heard, [json!([1, 3]), json!([2, 3]), json!([3, 3])]);
    for subject in ["mesh.event.shop.forged", "$JS.API.STREAM.DELETE.X", "orders.new", "_INBOX.*", "_INBOX.a b"] {
        let refused = node.call_with("shop.progress", &[("Mesh-Progress-To", subject)], json!({"steps": 1})).await;
        assert_says(refused.failure("bad_request"), &["Mesh-Progress-To"]);
    }
    assert_eq!(node.journal("shop").calls("progress").len(), 1);
}

#[tokio::test]
async fn a_tool_has_its_own_timeout_which_progress_extends_up_to_the_limit() {
    let tools = "[modules.shop.tools.hold]\ncall_timeout = '100ms'\n[modules.shop.tools.progress]\ncall_timeout = '2s'";
    let (_bus, node) = shop(&[], &format!("call_timeout = '5s'\nmax_call_timeout = '5s'\n{tools}")).await;
    let extended = node.call("shop.progress", json!({"steps": 5, "ms": 450}));
    let endless = node.call("shop.progress", json!({"steps": 500, "ms": 100}));
    let impatient = node.call_with("shop.progress", &[("Mesh-Timeout-Ms", "500")], json!({"steps": 500, "ms": 100}));
    assert_says(node.call("shop.hold", json!({})).await.failure("timeout"), &["in 100ms"]);
    assert_says(impatient.await.failure("timeout"), &["in 500ms"]);
    extended.await.ok();
    assert_says(endless.await.failure("timeout"), &["in 5s"]);
}

#[tokio::test]
async fn allow_and_deny_choose_the_tools_on_every_route() {
    let flags = ["--bare", "--tool", "read_a", "--tool", "read_secret", "--tool", "write", "--tool", "mailer.send"];
    let (_bus, node) = shop(&flags, "seats = ['mailer']\nallow = ['read_*']\ndeny = ['*secret']").await;
    assert_eq!(
        node.entry("shop").await["registrations"][0]["tools"],
        json!([{"name": "read_a", "subject": "mesh.tool.shop.read_a"}])
    );
    node.call("shop.read_a", json!({})).await.ok();
    for subject in [
        "mesh.tool.shop.read_secret",
        "mesh.tool.shop.%77rite",
        "mesh.node.alpha.tool.shop.write",
        "mesh.seat.mailer.send",
    ] {
        node.request(subject, &[], b"").await.failure("unknown_tool");
    }
    assert_eq!(node.journal("shop").received("tools/call").len(), 1);
}

#[tokio::test]
async fn titles_annotations_and_the_revision_reach_the_catalogue() {
    let list =
        json!({"tools": [{"name": "wipe", "title": "Wipe it", "annotations": {"destructiveHint": true}}]}).to_string();
    let (_bus, node) = shop(&["--list", &list, "--revision", "2025-03-26"], "").await;
    for entry in [node.entry("shop").await, node.request("mesh.tools.shop", &[], b"").await.ok()] {
        let tool = &entry["registrations"][0]["tools"][0];
        assert_eq!(
            json!([entry["revision"], tool["title"], tool["annotations"]]),
            json!(["2025-03-26", "Wipe it", {"destructiveHint": true}])
        );
    }
}

#[tokio::test]
async fn a_large_reply_comes_in_pieces_to_those_who_accept_them() {
    let (bus, node) = shop(&[], "").await;
    let (size, client) = (5_000_000, Client::connect(&bus.url()).await.unwrap());
    assert_says(node.call("shop.big", json!({"bytes": size})).await.failure("too_large"), &["Mesh-Accept-Pieces"]);
    assert_eq!(client.tool("shop", "big").call::<String>(&json!({"bytes": size})).await.unwrap().len(), size);
    assert_eq!(node.site.cli(&["call", "shop.big", &format!("bytes={size}")]).await.ok().trim_end().len(), size);
}

#[tokio::test]
async fn the_typed_client_calls_hears_and_tells_failures_apart() {
    let (bus, _node) = shop(&["--tool", "mailer.send"], "seats = ['mailer']").await;
    let client = Client::connect(&bus.url()).await.unwrap();
    let mut events = client.events("shop").await.unwrap();
    client.tool("shop", "publish").call::<Value>(&json!({"event": "a.b", "data": 1, "id": "x"})).await.unwrap();
    let event = futures_util::StreamExt::next(&mut events).await.unwrap();
    assert_eq!(
        (&*event.module, &*event.event, &*event.id, &*event.node, &*event.data),
        ("shop", "a.b", "x", "alpha", &b"1"[..])
    );
    assert_eq!(
        client.seat("mailer", "send").on_node("alpha").call::<Value>(&json!({})).await.unwrap()["module"],
        "shop"
    );
    let failed = client.tool("shop", "nothing").send("").await;
    assert!(
        matches!(failed, Err(Error::Failed(failure)) if failure.kind == ErrorKind::UnknownTool && failure.node == "alpha")
    );
    assert!(matches!(client.tool("shoe", "echo").send("").await, Err(Error::Missing(_))));
    assert!(matches!(client.tool("shop.>", "echo").send("").await, Err(Error::Invalid(_))));
    assert!(matches!(client.tool("shop", "echo").call::<u8>(&json!({})).await, Err(Error::BadReply(_))));
}
