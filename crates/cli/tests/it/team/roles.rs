//! The roles of named callers and of a gateway, on a real server.

use crate::mcp_methods::OLD;
use crate::questions::{accepted, elicitation};
use crate::{assert_says, site};
use mesh_client::{Address, Client};
use mesh_testkit::{Bus, BusOptions, Caller, Node, Value, eventually, json, module};

fn url(bus: &Bus, user: &str) -> String {
    bus.url().replace("//", &format!("//{user}:p@"))
}

/// A server on which each user has its printed role, and a node with every feature that needs a right.
async fn team() -> (Bus, Node) {
    let flags = [&OLD[..], &["--tool", "mailer.send"]].concat();
    let keys = "seats = ['mailer']\nasks = ['elicitation']\nisolate = 'session'";
    let toml = ["audit.stream = 'MESH_AUDIT'\n", &module("shop", &flags, keys)].concat();

    let site = site();
    let print = ["config", "permissions", "--config", &site.configure(&toml)];
    let general = site.cli(&print).await.ok();
    let named = site.cli(&[&print[..], &["--caller", "ann", "--caller", "b.b", "--caller", "b_b"]].concat()).await.ok();

    let variables = named.lines().filter_map(|line| line.strip_suffix(" = {"));
    let roles = ["ann", "bob", "other"].into_iter().zip(variables.map(str::to_owned));
    let fixed = ["node", "caller", "operator", "gateway"].map(|role| (role, format!("MESH_{}", role.to_uppercase())));
    let users: Vec<_> =
        roles.chain(fixed).map(|(user, role)| format!("{{user: {user}, password: p, permissions: ${role}}}")).collect();

    let config = format!("{general}\n{named}\nauthorization {{ users: [{}] }}", users.join(", "));
    let bus = BusOptions { config, jetstream: true, old: false }.start().await;
    let node = site.on_url(&url(&bus, "caller")).env("MESH_TOOLS_BUS__URL", url(&bus, "node")).serve(&toml).await;
    node.serve.await_log("node alpha is ready").await;
    (bus, node)
}

async fn connect(bus: &Bus, user: &str) -> Client {
    let options = async_nats::ConnectOptions::new().custom_inbox_prefix(format!("_INBOX_as.{user}"));
    let client = Client::connect_with(&Address::parse([url(bus, user).as_str()]).unwrap(), options).await.unwrap();
    client.with_caller(user).unwrap()
}

#[tokio::test]
async fn the_printed_roles_suffice_for_a_named_caller_a_gateway_and_the_audit_stream() {
    let (bus, node) = team().await;
    let bob = site().on_url(&url(&bus, "bob"));
    for command in
        ["ls", "ls shop", "seats", "call shop.progress steps=2", "call --seat mailer.send a=1", "read shop note://a"]
    {
        bob.cli(&[command.split(' ').collect(), vec!["--as", "b.b"]].concat()).await.ok();
    }

    let for_cy = connect(&bus, "gateway").await.on_behalf_of("cy", &["ops".to_owned()]).unwrap();
    for (client, name) in [(connect(&bus, "ann").await, "ann"), (for_cy, "cy")] {
        let who: Value = client.tool("shop", "who").call(&json!({})).await.unwrap();
        assert_eq!(who["meta"]["mesh/caller"], name);

        let ask = client.tool("shop", "ask").on_question(|question| question.answer(&accepted()).unwrap());
        assert_eq!(ask.call::<Value>(&elicitation()).await.unwrap()["result"], accepted());
    }

    let operator = site().on_url(&url(&bus, "operator"));
    eventually("the records are stored", async || {
        operator.cli(&["audit"]).await.ok().contains("shop.ask  via gateway")
    })
    .await;
    node.stop().await;
    assert!(!bus.server().log().contains("Violation"), "{}", bus.server().log());
}

#[tokio::test]
async fn a_role_speaks_only_as_its_name_and_reads_only_its_own_replies() {
    let (bus, node) = team().await;
    let as_ann = site().on_url(&url(&bus, "bob")).cli(&["call", "shop.who", "{}", "--as", "ann"]).await;
    assert_says(as_ann.failed(1), &["the bus refused"]);

    let nobody =
        "mesh.node.alpha.ctl.status mesh.audit.alpha mesh.event.shop.x _INBOX_as.ann.x mesh.node.alpha.answer.1";
    let private = "_INBOX_as.> _INBOX_as.dee.> mesh.as.*.tool.shop.> mesh.as.ann.tool.shop.> mesh.audit.* >";
    for (user, publish, subscribe) in [
        ("ann", "mesh.tool.shop.who mesh.as.b_b.tool.shop.who mesh.as.gateway.tool.shop.who", "_INBOX.> mesh.event.>"),
        ("bob", "mesh.as.b_b.tool.shop.who", "_INBOX_as.gateway.> mesh.node.*.lifecycle.*"),
        ("gateway", "mesh.tool.shop.who mesh.as.ann.tool.shop.who", "_INBOX.> _INBOX_as.ann.>"),
        ("caller", "mesh.as.ann.tool.shop.who mesh.as.gateway.tool.shop.who", "_INBOX_as.gateway.>"),
    ] {
        let client = Caller::connect(&url(&bus, user)).await;
        let denied = async |what: &str, subject: &str| {
            let is_users = |line: &str| line.contains(&format!("user:{user}")) || line.contains(&format!("{user:?}"));
            let says = |line: &str| line.contains(what) && is_users(line) && line.contains(&format!("{subject:?}"));
            eventually(&format!("{user} is denied {subject}"), async || bus.server().log().lines().any(says)).await;
        };
        for subject in nobody.split(' ').chain(publish.split(' ')) {
            client.nats().publish(subject.to_owned(), "".into()).await.unwrap();
            denied("Publish Violation", subject).await;
        }
        for subject in private.split(' ').chain(subscribe.split(' ')) {
            let _subscription = client.nats().subscribe(subject.to_owned()).await.unwrap();
            denied("Subscription Violation", subject).await;
        }
    }
    assert!(node.journal("shop").calls("who").is_empty());
}
