//! `isolate = "session"`: a session stays with its child, or is told that it is lost.

use super::{control, request_as, status};
use crate::mcp_methods::OLD;
use crate::questions::{accepted, elicitation};
use crate::{assert_says, shop, site};
use futures_util::future::join_all;
use mesh_client::{Client, Error, ErrorKind, Session};
use mesh_testkit::{Node, Process, Reply, Signal, Value, eventually, json, module};

const ISOLATE: &str = "isolate = 'session'\n";

fn call_in(
    node: &Node,
    caller: &str,
    session: &str,
    tool: &str,
    arguments: Value,
) -> impl Future<Output = Reply> + use<> {
    request_as(node, caller, &format!("tool.shop.{tool}"), &[("Mesh-Session", session)], arguments)
}

async fn child_of(node: &Node, caller: &str, session: &str) -> Process {
    Process::living(&call_in(node, caller, session, "who", json!({})).await.ok()["pid"])
}

async fn who(client: &Client) -> Result<Value, Error> {
    client.tool("shop", "who").call(&json!({})).await
}

#[track_caller]
fn assert_lost(outcome: Result<Value, Error>) {
    assert!(matches!(&outcome, Err(Error::Failed(failure)) if failure.kind == ErrorKind::SessionLost), "{outcome:?}");
}

#[tokio::test]
async fn a_session_is_a_caller_and_its_header() {
    let (_bus, node) = shop(&[], ISOLATE).await;
    let mut pids = std::collections::BTreeSet::new();
    for _ in 0..2 {
        for (caller, session) in [("ann", "1"), ("ann", "2"), ("bob", "1"), ("anonymous", "1")] {
            pids.insert(child_of(&node, caller, session).await.pid());
        }
    }
    assert_eq!(pids.len(), 4);

    let failed = call_in(&node, "ann", "1", "absent", json!({})).await;
    assert_eq!((failed.kind().as_deref(), failed.header("Mesh-Node")), (Some("unknown_tool"), Some("alpha")));
    assert_says(node.call("shop.who", json!({})).await.failure("forbidden"), &["Mesh-Session"]);
    call_in(&node, "ann", &"x".repeat(129), "who", json!({})).await.failure("bad_request");
}

#[tokio::test]
async fn however_its_child_ends_a_session_is_told_once_and_then_begins_anew() {
    let (_bus, node) = shop(&[], &[ISOLATE, "max_children = 1"].concat()).await;
    for ending in ["crash", "kill", "restart", "crowd"] {
        let child = child_of(&node, "ann", "1").await;
        let cause = match ending {
            "crash" => call_in(&node, "ann", "1", "crash", json!({"stderr": "error: oops"})).await.failure("exited"),
            "kill" => {
                child.signal(Signal::KILL);
                node.serve.await_log("SIGKILL").await;
                "SIGKILL".to_owned()
            }
            "restart" => {
                control(&node, "restart", json!({"module": "shop"})).await.ok();
                "replaced".to_owned()
            }
            _ => {
                child_of(&node, "bob", "1").await;
                "max_children".to_owned()
            }
        };
        assert_says(call_in(&node, "ann", "1", "echo", json!({})).await.failure("session_lost"), &[&cause]);
        child.ended().await;
    }
    child_of(&node, "ann", "1").await;
    assert!(node.journal("shop").calls("echo").is_empty());
}

#[tokio::test]
async fn calls_that_wait_for_a_child_that_dies_do_not_meet_a_fresh_one() {
    let (_bus, node) = shop(&[], &[ISOLATE, "max_in_flight = 1"].concat()).await;
    let child = child_of(&node, "ann", "1").await;
    let held = call_in(&node, "ann", "1", "hold", json!({}));
    node.journal("shop").await_calls("hold", 1).await;
    let queued = [(); 2].map(|()| call_in(&node, "ann", "1", "echo", json!({})));
    eventually("both wait", async || status(&node).await["queued"] == 2).await;

    child.signal(Signal::KILL);
    held.await.failure("exited");
    for reply in join_all(queued).await {
        reply.failure("session_lost");
    }
    assert_ne!(child_of(&node, "ann", "1").await.pid(), child.pid());
}

#[tokio::test]
async fn an_unused_session_is_lost_and_one_that_is_ended_frees_its_child() {
    let (_bus, node) = shop(&[], &[ISOLATE, "idle_timeout = '200ms'"].concat()).await;
    call_in(&node, "ann", "1", "who", json!({})).await.ok();
    eventually("it is stopped", async || status(&node).await["children"].is_null()).await;
    assert_says(call_in(&node, "ann", "1", "who", json!({})).await.failure("session_lost"), &["idle_timeout"]);

    let (bus, _node) = shop(&[], ISOLATE).await;
    let client = Client::connect(&bus.url()).await.unwrap().with_session(&Session::new());
    let child = Process::living(&who(&client).await.unwrap()["pid"]);
    client.end_session().await;
    child.ended().await;
    who(&client).await.unwrap();
}

#[tokio::test]
async fn whoever_has_most_children_gives_one_up() {
    let (_bus, node) = shop(&[], &[ISOLATE, "max_children = 3"].concat()).await;
    let bob = child_of(&node, "bob", "1").await;
    for session in 0..6 {
        child_of(&node, "ann", &session.to_string()).await;
    }
    assert_eq!(child_of(&node, "bob", "1").await.pid(), bob.pid());

    let _held = ["4", "5"].map(|session| call_in(&node, "ann", session, "hold", json!({})));
    node.journal("shop").await_calls("hold", 2).await;
    call_in(&node, "ann", "6", "who", json!({})).await.failure("busy");
    assert!(bob.is_alive());
}

#[tokio::test]
async fn a_child_counts_against_max_children_until_it_is_gone() {
    let (_bus, node) = shop(&["--linger"], &[ISOLATE, "max_children = 1\nstop_timeout = '300ms'"].concat()).await;
    let first = child_of(&node, "ann", "1").await;
    let held = call_in(&node, "ann", "1", "hold", json!({"file": node.site.path("open")}));
    node.journal("shop").await_calls("hold", 1).await;

    drop(request_as(&node, "ann", "cancel.shop", &[("Mesh-Session", "1")], Value::Null));
    eventually("the session has ended", async || status(&node).await["children"][0]["state"] == "idle").await;
    assert_says(call_in(&node, "ann", "2", "who", json!({})).await.failure("busy"), &["max_children"]);

    node.site.write("open", "");
    held.await.ok();
    child_of(&node, "ann", "2").await;
    assert!(!first.is_alive());
}

#[tokio::test]
async fn nobody_loses_a_child_to_a_call_that_could_not_run() {
    let (_bus, node) = shop(&[], &[ISOLATE, "max_children = 1"].concat()).await;
    let ann = child_of(&node, "ann", "1").await;
    node.request("mesh.as.bob.tool.shop.who", &[], b"[not JSON").await.failure("bad_request");
    assert_eq!(child_of(&node, "ann", "1").await.pid(), ann.pid());
}

#[tokio::test]
async fn on_two_nodes_a_session_stays_with_its_child_and_hears_when_that_node_goes_or_restarts() {
    let toml = module("shop", &["--tool", "mailer.send"], &[ISOLATE, "seats = ['mailer']"].concat());
    let (bus, alpha) = crate::mesh(&toml).await;
    let beta = site().named("beta").on(&bus).serve(&toml).await;
    let ann = Client::connect(&bus.url()).await.unwrap().with_caller("ann").unwrap();

    let mut on_beta = Vec::new();
    while on_beta.len() < 2 {
        let client = ann.with_session(&Session::new());
        let nothing = json!({});
        let by_seat = client.seat("mailer", "send").call::<Value>(&nothing);
        let (first, others) = tokio::join!(by_seat, join_all((0..12).map(|_| who(&client))));
        let first = first.unwrap();
        assert!(others.into_iter().all(|other| other.unwrap()["pid"] == first["pid"]));
        on_beta.extend((first["node"] == "beta").then_some(client));
    }

    beta.stop().await;
    assert_lost(who(&on_beta[0]).await);
    assert_eq!(who(&on_beta[0]).await.unwrap()["node"], "alpha");

    // The new process has no memory of the session, and its name is the old one's.
    let _beta = beta.site.serve(&toml).await;
    assert_lost(who(&on_beta[1]).await);
    who(&on_beta[1]).await.unwrap();
    drop(alpha);
}

#[tokio::test]
async fn each_session_gets_the_questions_of_its_own_child_whatever_others_leave_open() {
    let (bus, node) = shop(&OLD, &[ISOLATE, "asks = ['elicitation']"].concat()).await;
    let _held = call_in(&node, "bob", "1", "hold", json!({}));
    node.journal("shop").await_calls("hold", 1).await;

    let mesh = Client::connect(&bus.url()).await.unwrap();
    let ask = async |name: &str| {
        let client = mesh.with_session(&Session::new());
        let answer = |question: mesh_client::Question| {
            let mut result = accepted();
            result["content"] = json!({"name": name});
            question.answer(&result).unwrap();
        };
        let reply: Value = client.tool("shop", "ask").on_question(answer).call(&elicitation()).await.unwrap();
        assert_eq!(reply["result"]["content"]["name"], name);
    };
    join_all(["one", "two", "three"].map(ask)).await;
}

#[tokio::test]
async fn a_list_or_a_subscription_does_not_use_up_the_news_of_a_loss() {
    let (bus, node) = shop(&OLD, ISOLATE).await;
    let client = Client::connect(&bus.url()).await.unwrap().with_session(&Session::new());
    let crash = async || client.tool("shop", "crash").call::<Value>(&json!({})).await.unwrap_err();

    crash().await;
    assert_eq!(client.resources("shop").await.unwrap().len(), 2);
    assert_lost(who(&client).await);

    let _subscription = client.subscribe("shop", "note://a").await.unwrap();
    crash().await;
    node.journal("shop").await_received("resources/subscribe", 2).await;
    assert_lost(who(&client).await);
    who(&client).await.unwrap();
}
