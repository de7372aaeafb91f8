//! The gateway inside `serve`, and alone with the same table.

use super::client::{Client, http};
use super::team::{TOKENS, Team, add_token, url_of};
use crate::gateway::said;
use crate::gateway_http::listen;
use crate::{assert_says, mesh, shop, site};
use mesh_testkit::{Bus, BusOptions, Port, Signal, eventually, json, module};
use std::net::TcpListener;

const OPEN: &str = "[gateway]\nlisten = '127.0.0.1:0'\n";

fn has_gateway_thread(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads
        .filter_map(|thread| std::fs::read(thread.unwrap().path().join("comm")).ok())
        .any(|name| name == b"gateway\n")
}

#[tokio::test]
async fn the_first_list_of_a_starting_node_has_its_modules_and_only_the_table_costs_a_thread() {
    let site = site();
    let serve = site.spawn(&["serve", "--config", &site.configure(&format!("{OPEN}{}", module("shop", &[], "")))]);
    let client = Client::open(&url_of(&serve).await, "").await;
    assert!(client.tools().await.contains(&"shop__who".to_owned()));
    assert!(has_gateway_thread(serve.process().pid()));

    let stopped = serve.end(Signal::TERM).await;
    assert!(stopped.status.success() && !stopped.stderr.contains("WARN"), "{stopped:#?}");

    let (_bus, node) = shop(&[], "").await;
    assert!(!has_gateway_thread(node.process().pid()));
}

#[tokio::test]
async fn a_taken_port_fails_the_start_before_any_bundle_runs() {
    let (site, taken) = (site(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = taken.local_addr().unwrap();
    let file = site.configure(&format!("[gateway]\nlisten = '{address}'\n{}", module("shop", &[], "")));

    assert_says(site.cli(&["serve", "--config", &file]).await.failed(1), &[&format!("cannot listen on {address}")]);
    assert!(!site.journal("shop").0.exists());
}

#[tokio::test]
async fn a_table_that_cannot_work_is_refused_with_what_to_change() {
    let site = site();
    let login = "url = 'https://mesh.example/mcp'\noidc.issuer = 'https://login.example'";
    for (table, why) in [
        ("listen = '0.0.0.0:0'", "set `tokens` or `oidc`"),
        ("url = 'https://mesh.example'", "ends in /mcp"),
        ("tls.cert = 'cert.pem'", "gateway.tls.key: is missing"),
        ("oidc.issuer = 'https://login.example'", "needs `url` beside it"),
        ("url = 'https://mesh.example/mcp'\noidc.issuer = 'http://login.example'", "must be an https URL"),
        (&format!("{login}\noidc.prefix = 'sso:'"), "cannot begin a caller's name"),
        (&format!("{login}\noidc.scopes = 'a b'"), "is not a scope"),
        (&format!("{login}\noidc.ca = 'mesh.toml'"), "holds no certificate"),
        ("limits = { calls = 4, calls_per_caller = 5 }", "must not be above `calls`"),
        ("tokens = 'tokens.toml'\n[callers]\ndelegates = []", "callers.delegates must list gateway"),
    ] {
        let file = site.configure(&format!("[gateway]\n{table}"));
        assert_says(site.cli(&["serve", "--config", &file]).await.failed(2), &[why]);
    }
}

#[tokio::test]
async fn the_offline_check_finds_a_broken_file_and_warns_of_tokens_without_tls() {
    let site = site();
    let check = |table: &str| {
        let file = site.configure(&format!("[gateway]\nlisten = '0.0.0.0:1'\ntokens = 'tokens.toml'\n{table}"));
        let config = mesh_config::Source { file: Some(file.into()), ..Default::default() }.load().unwrap();
        mesh_gateway::check_door(&config).map(|warnings| warnings.join("\n")).map_err(|error| error.to_string())
    };
    assert_says(check("").unwrap(), &["does not exist", "unencrypted"]);

    add_token(&site, "ann").await;
    assert_eq!(check("url = 'https://mesh.example/mcp'").unwrap(), "");
    site.write("tokens.toml", "[tokens.ann]");
    assert_says(check("").unwrap_err(), &["tokens.toml", "format = 1"]);
}

#[tokio::test]
async fn clients_are_told_that_the_bus_is_down_and_served_once_it_is_up() {
    let mut bus = Bus::start().await;
    bus.kill().await;
    let site = site().on(&bus);
    let serve = site.spawn(&["serve", "--config", &site.configure(&format!("{OPEN}{}", module("shop", &[], "")))]);
    let client = Client::stateless(&url_of(&serve).await, "");

    let (status, why) = client.knock().await;
    assert_eq!(status, 503);
    assert_says(why, &["has not joined the mesh yet", "cannot reach the bus"]);

    bus.resume().await;
    eventually("the gateway serves", async || client.status().await == 200).await;
    assert_eq!(said(&client.call("shop__who", json!({})).await)["tool"], "who");
}

#[tokio::test]
async fn a_call_under_way_is_finished_and_its_question_answered_while_the_node_stops() {
    let team = Team::at(&site(), &format!("{OPEN}{}", module("shop", &[], "asks = ['elicitation']"))).await;
    let client = Client::open(&team.url, "").await;
    let mut call = client.begin("shop__ask", super::callers::question("Sure?")).await;
    let question = call.next().await.unwrap();

    team.node.process().signal(Signal::TERM);
    eventually("new requests are refused", async || client.status().await == 503).await;
    client.post(json!({"id": question["id"], "result": {"action": "accept"}})).await;

    assert_eq!(said(&call.answer().await["result"])["result"]["action"], "accept");
    team.node.serve.finish().await.ok();
}

#[tokio::test]
async fn a_call_at_another_node_is_finished_before_the_gateway_stops() {
    let (bus, other) = shop(&[], "").await;
    let team = Team::at(&site().on(&bus).named("beta"), OPEN).await;
    let client = Client::open(&team.url, "").await;
    let call = client.begin("shop__hold", json!({"key": "k"}));
    other.journal("shop").await_calls("hold", 1).await;

    team.node.process().signal(Signal::TERM);
    eventually("new requests are refused", async || client.status().await == 503).await;
    other.call("shop.release", json!({"key": "k"})).await.ok();

    assert_eq!(said(&call.await.answer().await["result"])["tool"], "hold");
    team.node.serve.finish().await.ok();
}

#[tokio::test]
async fn alone_it_follows_the_same_table_and_flags_beat_that() {
    let (bus, _node) = shop(&[], "").await;
    let (site, port) = (site().on(&bus), Port::free());
    let table = format!("listen = '127.0.0.1:{}'\nurl = 'https://mesh.example/team/mcp'", port.number());
    site.configure(&format!("[gateway]\ntokens = 'tokens.toml'\n{table}"));
    let token = add_token(&site, "ann").await;

    let by_table = site.spawn(&["mcp", "--http", "--config", "mesh.toml"]);
    assert_eq!(url_of(&by_table).await, format!("http://127.0.0.1:{}/mcp", port.number()));
    let (_by_flag, url) =
        listen(&site, &["--config", "mesh.toml", "--token-file", &site.write("token", "shared")]).await;

    let caller = async |url: &str, token: &str| {
        said(&Client::stateless(url, token).call("shop__who", json!({})).await)["meta"]["mesh/caller"].take()
    };
    assert_eq!(caller(&url, &token).await, "ann");
    assert_eq!(caller(&url.replace("/mcp", "/team/mcp"), &token).await, "ann");
    assert_eq!(caller(&url, "shared").await, json!(null));

    for (host, status) in [("mesh.example", 401), ("other.example", 403)] {
        assert_eq!(http(&[]).get(&url).header("host", host).send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn the_gateway_joins_under_its_own_credentials_and_needs_only_a_delegates_rights() {
    let users = r#"authorization { users = [
        { user: node, password: n }
        { user: door, password: d, permissions: {
            publish: ["mesh.as.gateway.>"], subscribe: ["_INBOX_as.gateway.>", "mesh.node.*.lifecycle.*"] } }
    ] }"#;
    let bus = BusOptions { config: users.into(), ..BusOptions::default() }.start().await;
    let site = site().on_url(&bus.url().replace("://", "://node:n@"));
    let toml = |password: &str| {
        let own = format!("bus = {{ user = 'door', password = '{password}' }}");
        format!("{TOKENS}{own}\n[bus]\ninbox_prefix = '_INBOX_node'\n{}", module("shop", &[], ""))
    };

    let serve = site.spawn(&["serve", "--config", &site.configure(&toml("d"))]);
    let ann = Client::open(&url_of(&serve).await, &add_token(&site, "ann").await).await;
    assert_eq!(said(&ann.call("shop__who", json!({})).await)["meta"]["mesh/caller"], "ann");
    assert!(!bus.server().log().contains("Violation"), "{}", bus.server().log());

    let refused = site.cli(&["mcp", "--http", "--config", &site.configure(&toml("wrong"))]).await;
    assert_says(refused.failed(1).to_lowercase(), &["authorization violation"]);
}

#[tokio::test]
async fn a_modules_path_serves_it_under_its_own_names_and_offers_no_more_than_mcp() {
    let toml = module("shop", &["--library", "--version", "7"], "") + &module("mail", &[], "");
    let (_bus, node) = mesh(&toml).await;
    let (_gateway, url) = listen(&node.site, &[]).await;

    let shop = Client::open(&format!("{url}/shop"), "").await;
    assert_says(shop.initialize().await.text().await.unwrap(), &[r#""version":"7""#]);
    assert_eq!(said(&shop.call("who", json!({})).await)["module"], "shop");
    assert_eq!(shop.listed("prompts", "name").await, ["greet", "odd name"]);
    assert_eq!(shop.result("resources/read", json!({"uri": "note://a"})).await["contents"][0]["uri"], "note://a");
    assert_eq!(shop.ask("tools/call", json!({"name": "mail__who"})).await["error"]["code"], -32602);

    assert_eq!(Client { url: url.clone(), ..shop.clone() }.status().await, 404);
    assert_eq!(Client::stateless(&format!("{url}/nowhere"), "").tools().await, [""; 0]);
    assert_eq!(Client::stateless(&format!("{url}/a/b"), "").status().await, 404);

    let (_narrow, url) = listen(&node.site, &["--only", "shop__e*", "--only", "who"]).await;
    let shop = Client::stateless(&format!("{url}/shop"), "");
    assert_eq!(shop.tools().await, ["echo", "env"]);
    assert_eq!(shop.ask("tools/call", json!({"name": "who"})).await["error"]["code"], -32602);
    assert_eq!(shop.send("resources/read", json!({"uri": "note://a"})).await.status(), 404);
}

#[tokio::test]
async fn a_reload_names_the_keys_that_need_a_restart() {
    let team = Team::start("").await;
    team.reload("limits.calls = 8").await;
    team.node.serve.await_log("gateway.limits has changed").await;
}

#[tokio::test]
async fn no_sandboxed_bundle_may_read_the_tokens_or_the_key() {
    let site = site();
    super::tls::certificate(&site, "served").await;
    let file = site.configure(&super::tls::with_tls("served.pem", "served.key"));

    let config = mesh_config::Source { file: Some(file.into()), ..Default::default() }.load().unwrap();
    let hidden = mesh_runtime::hidden_files(&config);
    assert!(["tokens.toml", "served.key"].iter().all(|name| hidden.contains(&site.path(name).into())), "{hidden:?}");
}
