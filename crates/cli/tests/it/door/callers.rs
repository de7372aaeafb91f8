//! Each caller's sessions, tasks and questions are its own, and a bundle learns only its name.

use super::client::Client;
use super::team::Team;
use crate::gateway::{Session, said};
use crate::gateway_http::listen;
use crate::{assert_says, shop};
use mesh_testkit::{Value, json, module};
use reqwest::Method;

/// The arguments of the puppet's `ask`.
pub(super) fn question(message: &str) -> Value {
    let params = json!({"message": message, "requestedSchema": {"type": "object", "properties": {}}});
    json!({"method": "elicitation/create", "params": params})
}

#[tokio::test]
async fn a_bundle_hears_the_callers_name_and_never_its_token() {
    let team = Team::start(&module("shop", &[], "")).await;
    let (ann, bob) = (team.member("ann").await, team.visitor("bob.b@example.com").await);

    for (client, name) in [(&ann, "ann"), (&bob, "bob.b@example.com")] {
        let claim = json!({"name": "shop__who", "_meta": {"mesh/caller": "eve"}});
        assert_eq!(said(&client.result("tools/call", claim).await)["meta"]["mesh/caller"], name);

        let environment = client.call("shop__env", json!({})).await.to_string();
        let journal = std::fs::read_to_string(team.node.journal("shop").0).unwrap();
        assert!(!(environment + &journal + &team.node.serve.log()).contains(&client.token));
    }
}

#[tokio::test]
async fn a_gateway_without_a_door_is_anonymous_and_adds_nothing_unless_it_is_given_a_name() {
    let (_bus, node) = shop(&[], "").await;
    let mut sent = node.listen("mesh.tool.shop.>").await;
    let (_gateway, url) = listen(&node.site, &[]).await;
    let client = Client::open(&url, "").await;

    assert_eq!(said(&client.call("shop__who", json!({})).await)["meta"]["mesh/caller"], json!(null));
    let first = sent.next().await;
    assert!(["Mesh-Session", "Mesh-Caller", "Mesh-Probe"].iter().all(|name| first.header(name).is_none()), "{first:?}");

    let mut named = Session::open(&node.site, &["--as", "ann"]).await;
    assert_eq!(said(&named.call("shop__who", json!({})).await)["meta"]["mesh/caller"], "ann");
}

#[tokio::test]
async fn to_anybody_else_a_session_is_as_one_that_does_not_exist() {
    let team = Team::start("").await;
    let ann = team.member("ann").await;
    let thief = ann.with_token(&team.token("bob").await);
    let lost = Client { session: Some("0".repeat(32)), ..thief.clone() };

    for method in [Method::POST, Method::GET, Method::DELETE] {
        let answer = async |client: &Client| {
            let response = client.request(method.clone()).body(r#"{"id":1,"method":"ping"}"#).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        };
        let stolen = answer(&thief).await;
        assert_eq!((stolen.0, &stolen), (404, &answer(&lost).await));
    }
    assert_eq!(ann.status().await, 200);
}

#[tokio::test]
async fn only_its_caller_can_answer_a_stateless_clients_question() {
    let team = Team::start(&module("shop", &[], "asks = ['elicitation']")).await;
    let (ann, bob) = (team.visitor("ann").await, team.visitor("bob").await);

    let asked = ann.call("shop__ask", question("Sure?")).await;
    let answer = json!({
        "name": "shop__ask", "requestState": asked["requestState"], "inputResponses": {"question": {"action": "accept"}},
    });
    assert_says(bob.ask("tools/call", answer.clone()).await["error"].to_string(), &["no call waits"]);
    assert_eq!(said(&ann.result("tools/call", answer).await)["result"]["action"], "accept");
}

#[tokio::test]
async fn a_callers_unanswered_questions_cancel_its_own_and_nobody_elses() {
    let shop = module("shop", &[], "asks = ['elicitation']\nisolate = 'caller'");
    let team = Team::start(&format!("limits = {{ calls = 12, calls_per_caller = 8 }}\n{shop}")).await;
    let (ann, bob) = (team.visitor("ann").await, team.visitor("bob").await);

    let asked = bob.call("shop__ask", question("Bob?")).await;
    for _ in 0..3 {
        assert_eq!(ann.call("shop__ask", question("Ann?")).await["resultType"], "input_required");
    }
    let answer = json!({
        "name": "shop__ask", "requestState": asked["requestState"], "inputResponses": {"question": {"action": "accept"}},
    });
    assert_eq!(said(&bob.result("tools/call", answer).await)["result"]["action"], "accept");
}

#[tokio::test]
async fn only_its_caller_can_read_or_cancel_a_stateless_clients_task() {
    let team = Team::start(&module("shop", &["--library", "--revision", "2026-07-28"], "")).await;
    let (ann, bob) = (team.visitor("ann").await, team.visitor("bob").await);

    let task = json!({"taskId": ann.call("shop__task", json!({})).await["taskId"]});
    for method in ["tasks/get", "tasks/cancel"] {
        assert_says(bob.ask(method, task.clone()).await["error"].to_string(), &["has no task"]);
    }
    assert_eq!(Client::stateless(&team.url, &ann.token).result("tasks/get", task).await["status"], "working");
}
