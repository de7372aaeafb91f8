//! A URL is a module like any other.

use super::mock::{Mock, Request, json_body};
use super::{desk, serve};
use crate::gateway_clients::{SDK_2, run_script};
use crate::gateway_http::listen;
use crate::team::{call_as, reload};
use crate::{assert_says, mesh, site};
use mesh_testkit::{Bus, json, module};

#[tokio::test]
async fn it_has_seats_reactions_rules_an_audit_log_and_the_gateway() {
    let server = Mock::start(|_| None).await;
    let keys = "seats = ['mailer']\non = [{ event = 'shop.sold', tool = 'echo' }]\n\
                access = [{ callers = ['ann'] }, { callers = ['anonymous'], tools = ['echo'] }]";
    let toml = format!("[audit]\nfile = 'audit.jsonl'\n{}{}", desk(&server.url(), keys), module("shop", &[], ""));
    let (_bus, node) = mesh(&toml).await;

    assert_eq!(node.request("mesh.as.ann.seat.mailer.send", &[], br#"{"to":"bob"}"#).await.ok(), json!({"to": "bob"}));
    assert_eq!(server.calls()[0].body["params"]["_meta"]["mesh/caller"], "ann");
    call_as(&node, "bob", "desk.echo", json!({})).await.failure("forbidden");

    node.call("shop.publish", json!({"event": "sold", "data": {"sku": "A1"}})).await.ok();
    server.await_requests(1, |request| request.arguments()["sku"] == "A1").await;

    let (_gateway, url) = listen(&node.site, &[]).await;
    let plan = json!({"url": url, "calls": [{"name": "desk__echo", "arguments": {"n": "through"}}]});
    assert_says(run_script(&node.site, SDK_2, "client.cjs", plan).await.to_string(), &[r#"{\"n\":\"through\"}"#]);

    node.stop().await;
    let audit = node.site.cli(&["audit", "--config", "mesh.toml", "--module", "desk"]).await.ok();
    assert_says(audit, &["ann", "mailer.send", "bob", "forbidden"]);
}

#[tokio::test]
async fn a_new_url_takes_over_only_if_it_passes_the_scenario() {
    let (old, new) = (Mock::start(|_| None).await, Mock::start(|_| None).await);
    let bad =
        Mock::start(|request| json_body(200, &request.answer(json!({"n": 0}))).filter(|_| request.is_call())).await;
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let steps = "[[steps]]\ncall = 'echo'\nargs = { n = 7 }\nexpect = { n = 7 }\n";
    site.write("checks/scenario.toml", steps);
    site.write("key", "key-of-the-desk");

    let keys = "verify = 'checks/scenario.toml'\nheaders.X-Key = '${file:key}'";
    let node = site.serve(&desk(&old.url(), keys)).await;
    assert_eq!((old.calls().len(), old.calls()[0].header("x-key")), (1, "key-of-the-desk"));

    assert_says(reload(&node, &desk(&bad.url(), keys)).await.to_string(), &["rejected by verify"]);
    node.call("desk.echo", json!({})).await.ok();
    assert_eq!(old.calls().len(), 2);

    // Its steps may be meant for test data.
    site.write("checks/scenario.toml", format!("[bundle]\nurl = '{}'\n{steps}", old.url()));
    assert_says(reload(&node, &desk(&new.url(), keys)).await.to_string(), &["another server"]);
    assert_eq!(new.calls().len(), 0);
    assert_says(site.cli(&["verify", "checks/scenario.toml"]).await.ok(), &["passed"]);

    site.write("checks/scenario.toml", format!("[bundle]\nheaders.X-Key = 'key-for-tests'\n{steps}"));
    reload(&node, &desk(&new.url(), keys)).await;
    node.call("desk.echo", json!({})).await.ok();
    let used: Vec<_> = new.calls().iter().map(|call| call.header("x-key").to_owned()).collect();
    assert_eq!(used, ["key-for-tests", "key-of-the-desk"]);
}

#[tokio::test]
async fn an_idle_module_closes_its_session_and_a_call_opens_another() {
    let server = Mock::start(|_| None).await;
    let (_bus, node) = serve(&server.url(), "idle_timeout = '100ms'").await;

    server.await_requests(1, |request| request.verb == "DELETE").await;
    node.call("desk.echo", json!({})).await.ok();
    assert_eq!(server.calls()[0].header("mcp-session-id"), "session-2");
}

#[tokio::test]
async fn inspect_takes_a_url_or_a_configured_module() {
    let server = Mock::start(|_| None).await;
    let site = site().env("KEY", "key-of-the-desk");
    assert_says(site.cli(&["inspect", "--", &server.url()]).await.ok(), &["echo", "2025-06-18"]);

    let flags = ["inspect", "--url", &server.url(), "-H", "X-Key: ${KEY}", "--json", "--call", "echo", "n=1"];
    assert_eq!(site.cli(&flags).await.json(), json!({"n": 1}));
    site.configure(&desk(&server.url(), "headers.X-Key = 'from-the-file'"));
    site.cli(&["inspect", "--config", "mesh.toml", "--name", "desk", "--call", "echo"]).await.ok();

    let used: Vec<_> = server.calls().iter().map(|call| call.header("x-key").to_owned()).collect();
    assert_eq!(used, ["key-of-the-desk", "from-the-file"]);
    assert_eq!(server.requests(|request| request.verb == "DELETE").len(), 3);
}

#[tokio::test]
async fn a_clients_entry_is_served_with_the_flag_and_stays_through_a_reload() {
    let server = Mock::start(|_| None).await;
    let bus = Bus::start().await;
    let site = site().on(&bus).env("DESK_TOKEN", "token-of-the-desk");
    site.write(
        "config.toml",
        format!("[mcp_servers.desk]\nurl = '{}'\nbearer_token_env_var = 'DESK_TOKEN'", server.url()),
    );
    assert_says(site.cli(&["check", "-c", "config.toml"]).await.ok(), &["\"desk\" is skipped", "--remote", "0 of 0"]);
    assert_says(site.cli(&["check", "-c", "config.toml", "--remote"]).await.ok(), &["1 of 1"]);

    let node = site.attach(site.spawn(&["serve", "-c", "config.toml", "--remote", "--node", "alpha"])).await;
    site.cli(&["reload"]).await.ok();
    node.call("desk.echo", json!({})).await.ok();
    assert_eq!(server.calls()[0].header("authorization"), "Bearer token-of-the-desk");
}

#[tokio::test]
async fn check_warns_of_credentials_over_plain_http_and_sends_nothing() {
    let server = Mock::start(|_| None).await;
    let site = site();
    let key = "headers.Authorization = 'Bearer abcdefgh'";
    for (url, keys, is_warned) in [
        ("http://desk.test/mcp", key, true),
        ("http://desk.test/mcp", "oauth.client_id = 'mesh'", true),
        ("http://ann:secret@desk.test/mcp", "", true),
        ("http://desk.test/mcp?api_key=abc", "", true),
        ("http://desk.test/mcp", "isolate = 'caller'\nheaders.X-Key = '${file:keys/${caller}}'", true),
        ("http://desk.test/streamable-http-mcp", "headers.X-Region = 'north'", false),
        ("https://desk.test/mcp", key, false),
        (&server.url(), key, false),
    ] {
        let said = site.cli(&["check", "--config", &site.configure(&desk(url, keys))]).await.ok();
        assert_eq!(said.contains("plain HTTP"), is_warned, "{url} {keys}: {said}");
    }
    assert_eq!(server.requests(|_| true).len(), 0);
}

#[tokio::test]
async fn a_server_that_has_failed_its_scenario_is_examined_again() {
    let mut is_first = true;
    let script = move |request: &Request| {
        json_body(200, &request.answer(json!({"n": 0}))).filter(|_| request.is_call() && std::mem::take(&mut is_first))
    };
    let (server, bus) = (Mock::start(script).await, Bus::start().await);
    let site = site().on(&bus);
    site.write("scenario.toml", "[[steps]]\ncall = 'echo'\nargs = { n = 7 }\nexpect = { n = 7 }\n");

    site.serve(&desk(&server.url(), "verify = 'scenario.toml'")).await.await_state("desk", "ready").await;
    assert_eq!(server.calls().len(), 2);
}
