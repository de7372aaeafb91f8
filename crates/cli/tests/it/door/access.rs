//! What access rules leave a caller to see and to call through the gateway.

use super::client::Client;
use super::team::Team;
use crate::gateway::{Session, assert_fails, said};
use crate::{assert_says, mesh};
use mesh_testkit::{Value, json, module};

/// Ann may do everything, Bob a little at `shop`, and anybody else only what `open` offers.
fn modules() -> String {
    let shop = "[[modules.shop.access]]\ncallers = ['ann']\n\
                [[modules.shop.access]]\ncallers = ['bob']\ntools = ['who', 'echo']\nprompts = ['greet']";
    let vault = "seats = ['safe']\n[[modules.vault.access]]\ncallers = ['ann']";
    module("open", &["--bare", "--tool", "hello"], "")
        + &module("shop", &["--library"], shop)
        + &module("vault", &["--library", "--tool", "safe.unlock", "--tool", "read gold"], vault)
}

#[tokio::test]
async fn lists_instructions_and_hints_show_a_caller_only_its_own_part() {
    let team = Team::start(&modules()).await;
    let (ann, bob, eve) = (team.member("ann").await, team.visitor("bob").await, team.member("eve").await);

    assert!(ann.tools().await.contains(&"safe__unlock".to_owned()));
    assert_eq!(bob.tools().await, ["open__hello", "shop__echo", "shop__who"]);
    assert_eq!(eve.tools().await, ["open__hello"]);
    assert_eq!(Client { url: format!("{}/shop", team.url), ..bob.clone() }.tools().await, ["echo", "who"]);
    assert_eq!(Client { url: format!("{}/vault", team.url), ..bob.clone() }.tools().await, [""; 0]);

    assert_eq!(ann.listed("prompts", "name").await.len(), 4);
    assert_eq!(bob.listed("prompts", "name").await, ["shop__greet"]);
    assert_eq!((ann.listed("resources", "uri").await.len(), bob.listed("resources", "uri").await.len()), (4, 0));

    assert_says(ann.initialize().await.text().await.unwrap(), &["# vault"]);
    assert_says(ann.ask("tools/call", json!({"name": "vault_who"})).await.to_string(), &["nearest is vault__who"]);
    let told = [
        eve.initialize().await.text().await.unwrap(),
        eve.ask("tools/call", json!({"name": "vau_who"})).await.to_string(),
        eve.ask("prompts/get", json!({"name": "vau_greet"})).await.to_string(),
        eve.ask("resources/read", json!({"uri": "note://a"})).await.to_string(),
    ];
    assert!(told.iter().all(|text| !text.contains("vault") && !text.contains("shop")), "{told:#?}");
}

#[tokio::test]
async fn the_node_refuses_and_audits_a_call_alike_whether_or_not_the_tool_exists() {
    let team = Team::start(&format!("[audit]\nfile = 'audit.jsonl'\n{}", modules())).await;
    let (ann, bob) = (team.member("ann").await, team.member("bob").await);
    let hashed = ann.tools().await.into_iter().find(|name| name.starts_with("vault__read_gold")).unwrap();
    assert_eq!(said(&ann.call(&hashed, json!({})).await)["tool"], "read gold");

    for (owner, real, made_up) in [
        ("shop", "crash", "crush"),
        ("vault", "who", "woe"),
        ("safe", "unlock", "unpick"),
        ("vault", &hashed["vault__".len()..], "read_gold_01234567"),
    ] {
        let refusal = bob.call(&format!("{owner}__{real}"), json!({})).await;
        assert_fails(&refusal, &["forbidden: ", real]);
        let other = bob.call(&format!("{owner}__{made_up}"), json!({})).await;
        assert_eq!(other.to_string().replace(made_up, real), refusal.to_string());
    }
    assert_eq!(ann.ask("tools/call", json!({"name": "shop__crush"})).await["error"]["code"], -32602);

    for (method, params) in [
        ("resources/read", json!({"uri": "mesh://vault/note://a"})),
        ("resources/subscribe", json!({"uri": "mesh://vault/note://a"})),
        ("prompts/get", json!({"name": "vault__greet"})),
        ("completion/complete", json!({"ref": {"type": "ref/prompt", "name": "vault__greet"}})),
    ] {
        assert_says(bob.ask(method, params).await["error"].to_string(), &["forbidden: ", "vault"]);
    }

    team.node.stop().await;
    let audit = std::fs::read_to_string(team.site().path("audit.jsonl")).unwrap();
    let mut records = audit.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let record = records.find(|record| record["tool"] == "crush").unwrap();
    assert_eq!(json!([record["caller"], record["via"], record["outcome"]]), json!(["bob", "gateway", "forbidden"]));
}

#[tokio::test]
async fn a_gateway_with_one_caller_leaves_a_hidden_modules_refusal_to_the_node_too() {
    let (_bus, node) = mesh(&modules()).await;
    for flags in [&[][..], &["--as", "eve"]] {
        let mut session = Session::open(&node.site, flags).await;
        assert_eq!(session.names().await, ["open__hello"]);
        assert_fails(&session.call("vault__who", json!({})).await, &["forbidden: ", "vault", "who"]);
        assert_eq!(session.ask("tools/call", json!({"name": "nowhere__who"})).await["error"]["code"], -32602);
    }

    for flags in [&["--as", "ann", "--only", "shop__echo"][..], &["--as", "ann", "--read-only"]] {
        let refused = Session::open(&node.site, flags).await.ask("tools/call", json!({"name": "shop__crash"})).await;
        assert_eq!(refused["error"]["code"], -32602);
    }
}

#[tokio::test]
async fn new_rules_show_in_the_next_list_and_are_told_only_to_whom_they_concern() {
    let shop = |tools: &str| {
        let rules = format!("[[modules.shop.access]]\ncallers = ['ann']\ntools = [{tools}]");
        module("shop", &[], &format!("{rules}\n[[modules.shop.access]]\ncallers = ['bob']\ntools = ['who']"))
    };
    let team = Team::start(&shop("'who'")).await;
    let (ann, bob) = (team.member("ann").await, team.member("bob").await);
    let (mut anns, mut bobs) = (ann.listen().await, bob.listen().await);
    assert_eq!(ann.tools().await, ["shop__who"]);

    team.reload(&shop("'echo'")).await;
    assert_eq!(ann.tools().await, ["shop__echo"]);
    assert_fails(&ann.call("shop__who", json!({})).await, &["forbidden: "]);
    assert_eq!(anns.next().await.unwrap()["method"], "notifications/tools/list_changed");

    assert_eq!(bob.tools().await, ["shop__who"]);
    bob.end().await;
    assert_eq!(bobs.next().await, None);
}

#[tokio::test]
async fn a_caller_past_its_rate_is_told_when_to_come_back() {
    let team = Team::start(&module("shop", &[], "[[modules.shop.access]]\ncallers = ['*']\nrate = '1/1h'")).await;
    let (ann, bob) = (team.member("ann").await, team.member("bob").await);

    assert_eq!(said(&ann.call("shop__who", json!({})).await)["tool"], "who");
    assert_fails(&ann.call("shop__who", json!({})).await, &["busy: ", "again in"]);
    assert_eq!(said(&bob.call("shop__who", json!({})).await)["tool"], "who");
}

#[tokio::test]
async fn a_search_a_description_and_an_indirect_call_obey_the_rules() {
    let bus = mesh_testkit::Bus::start().await;
    let team = Team::at(&crate::site().on(&bus), &format!("{}{}", super::team::TOKENS, modules())).await;
    let gateway = team.site().spawn(&["mcp", "--search", "--http", "0", "--config", "mesh.toml"]);
    let (ann, bob) = (team.token("ann").await, team.token("bob").await);
    let url = super::team::url_of(&gateway).await;
    let (ann, bob) = (Client::open(&url, &ann).await, Client::stateless(&url, &bob));

    let query = json!({"query": "unlock crash hello", "limit": 50});
    let found =
        async |client: &Client| crate::gateway_search::names_in(&client.call("search_tools", query.clone()).await);
    assert!(found(&ann).await.contains(&"safe__unlock".to_owned()));
    assert_eq!(found(&bob).await, ["open__hello"]);
    assert!(!bob.ask("server/discover", json!({})).await.to_string().contains("vault"));

    let (real, made_up) = (json!({"name": "shop__crash"}), json!({"name": "shop__crush"}));
    assert_eq!(said(&ann.call("describe_tool", real.clone()).await)["name"], "shop__crash");
    for (tool, words) in [("describe_tool", "no tool named"), ("call_tool", "forbidden: ")] {
        let refusal = bob.call(tool, real.clone()).await;
        assert_fails(&refusal, &[words]);
        assert_eq!(bob.call(tool, made_up.clone()).await.to_string().replace("crush", "crash"), refusal.to_string());
    }
    assert_eq!(said(&bob.call("call_tool", json!({"name": "shop__who"})).await)["meta"]["mesh/caller"], "bob");
}
