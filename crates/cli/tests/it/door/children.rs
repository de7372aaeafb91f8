//! A child for each caller or session, behind the door.

use super::callers::question;
use super::client::Client;
use super::team::{TOKENS, Team};
use crate::gateway::{Session, assert_fails, said};
use crate::{assert_says, shop, site};
use mesh_testkit::{Bus, Process, Signal, Value, eventually, json, module};

async fn who(client: &Client) -> Value {
    said(&client.call("shop__who", json!({})).await)
}

#[tokio::test]
async fn each_caller_has_a_memory_server_with_a_file_of_its_own() {
    let team = Team::start(
        "[modules.notes]\ncommand = 'mcp-server-memory'\nisolate = 'caller'\n\
         env = { MEMORY_FILE_PATH = '${HOME}/${caller}.jsonl' }",
    )
    .await;
    let (ann, bob) = (team.member("ann").await, team.visitor("bob").await);

    for (client, secret) in [(&ann, "apricot"), (&bob, "banana")] {
        let entities = json!({"entities": [{"name": secret, "entityType": "fruit", "observations": []}]});
        client.call("notes__create_entities", entities).await;
    }
    for (client, name, own, other) in [(&ann, "ann", "apricot", "banana"), (&bob, "bob", "banana", "apricot")] {
        let graph = client.call("notes__read_graph", json!({})).await.to_string();
        let file = std::fs::read_to_string(team.site().path(&format!("{name}.jsonl"))).unwrap();
        assert!([graph, file].iter().all(|text| text.contains(own) && !text.contains(other)));
    }
}

#[tokio::test]
async fn a_callers_first_list_waits_for_its_own_child_where_the_nodes_cannot_start() {
    let site = site();
    site.write("secrets/ann", "s3cret");
    let shop = module("shop", &["--delay", "300"], "isolate = 'caller'\nenv = { KEY = '${file:secrets/${caller}}' }");
    let team = Team::at(&site, &format!("{TOKENS}{shop}")).await;

    let ann = team.visitor("ann").await;
    assert!(ann.tools().await.contains(&"shop__who".to_owned()));
    assert_fails(&team.visitor("bob").await.call("shop__who", json!({})).await, &["unavailable: ", "secrets/bob"]);
    assert_eq!(who(&ann).await["meta"]["mesh/caller"], "ann");
}

#[tokio::test]
async fn two_clients_of_one_caller_are_each_asked_their_own_question_at_once() {
    let team = Team::start(&module("shop", &[], "isolate = 'session'\nasks = ['elicitation']")).await;
    let first = team.member("ann").await;
    let second = Client::open(&team.url, &first.token).await;

    let mut asked = Vec::new();
    for (client, word) in [(&first, "one"), (&second, "two")] {
        let mut call = client.begin("shop__ask", question(word)).await;
        let question = call.next().await.unwrap();
        assert_eq!(question["params"]["message"], word);
        asked.push((client, word, call, question));
    }
    for (client, word, mut call, question) in asked.into_iter().rev() {
        client.post(json!({"id": question["id"], "result": {"action": "accept", "content": {"word": word}}})).await;
        assert_eq!(said(&call.answer().await["result"])["result"]["content"]["word"], word);
    }
}

#[tokio::test]
async fn a_sessions_child_ends_with_the_session_or_its_token_and_stateless_clients_share_their_callers() {
    let team = Team::start(&module("shop", &[], "isolate = 'session'")).await;
    let (ann, bob) = (team.member("ann").await, team.member("bob").await);
    let stateless = || Client::stateless(&team.url, &bob.token);

    let pids = [who(&ann).await, who(&bob).await, who(&stateless()).await].map(|mut who| who["pid"].take());
    assert!(pids[0] != pids[1] && pids[1] != pids[2]);
    assert_eq!(who(&stateless()).await["pid"], pids[2]);
    let [anns, bobs, shared] = pids.map(|pid| Process::living(&pid));

    ann.end().await;
    eventually("the ended session's child is gone", async || !anns.is_alive()).await;
    assert!(bobs.is_alive() && shared.is_alive());

    team.remove_token("bob").await;
    eventually("the removed token's children are gone", async || !bobs.is_alive() && !shared.is_alive()).await;
}

#[tokio::test]
async fn a_client_on_stdio_has_a_child_until_it_leaves() {
    let (_bus, node) = shop(&[], "isolate = 'session'").await;
    let mut first = Session::open(&node.site, &["--as", "ann"]).await;
    let mut second = Session::open(&node.site, &["--as", "ann"]).await;

    let pid = said(&first.call("shop__who", json!({})).await)["pid"].take();
    assert_ne!(said(&second.call("shop__who", json!({})).await)["pid"], pid);
    let child = Process::living(&pid);

    first.gateway.end(Signal::TERM).await.ok();
    eventually("its child is gone", async || !child.is_alive()).await;
}

#[tokio::test]
async fn on_two_nodes_a_session_stays_with_its_child_and_is_told_once_that_it_is_lost() {
    let (bus, shop) = (Bus::start().await, module("shop", &[], "isolate = 'session'"));
    let nodes = [site().on(&bus).named("one").serve(&shop).await, site().on(&bus).named("two").serve(&shop).await];
    let team = Team::at(&site().on(&bus), TOKENS).await;
    let ann = team.member("ann").await;

    let at_once = futures_util::future::join_all([(); 16].map(|()| who(&ann))).await;
    assert!(at_once.iter().all(|who| who["pid"] == at_once[0]["pid"]), "{at_once:#?}");

    assert_fails(&ann.call("shop__crash", json!({})).await, &["exited: "]);
    assert_fails(&ann.call("shop__who", json!({})).await, &["session_lost: ", "shop"]);
    let anew = who(&ann).await;
    assert_ne!(anew["pid"], at_once[0]["pid"]);

    nodes[usize::from(anew["node"] == "two")].stop().await;
    assert_says(ann.call("shop__who", json!({})).await.to_string(), &["session_lost: "]);
    assert_ne!(who(&ann).await["node"], anew["node"]);
}
