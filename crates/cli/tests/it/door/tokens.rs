//! Named tokens: the command that keeps them, and how soon the gateway follows their file.

use super::client::Client;
use super::team::{TOKENS, Team, add_token};
use crate::gateway::{assert_fails, said};
use crate::gateway_http::listen;
use crate::{assert_says, shop, site};
use futures_util::future::join_all;
use mesh_testkit::{Site, json, module};
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};

fn configured(more: &str) -> Site {
    let site = site();
    site.configure(&format!("{TOKENS}{more}"));
    site
}

async fn names(site: &Site) -> Vec<String> {
    let listed = site.cli(&["token", "ls", "--json", "--config", "mesh.toml"]).await.json();
    listed.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_token_is_printed_alone_and_only_its_hash_is_kept() {
    let site = configured("");
    let added = site.cli(&["token", "add", "ann.b@example.com", "--config", "mesh.toml"]).await;
    let token = added.ok().strip_suffix('\n').unwrap().to_owned();
    assert!(token.len() > 64 && token.bytes().all(|byte| byte.is_ascii_graphic()) && added.stderr.is_empty());

    let file = site.path("tokens.toml");
    assert!(!fs::read_to_string(&file).unwrap().contains(&token[5..25]));
    assert_eq!(fs::metadata(&file).unwrap().mode() & 0o777, 0o600);
    assert_says(site.cli(&["token", "ls", "--config", "mesh.toml"]).await.ok(), &["ann.b@example.com"]);

    let again = site.cli(&["token", "add", "ann.b@example.com", "--config", "mesh.toml"]).await;
    assert_says(again.failed(1), &["has a token already", "token rm"]);
    assert_says(site.cli(&["token", "rm", "bob", "--config", "mesh.toml"]).await.failed(1), &["no token named"]);
    site.cli(&["token", "rm", "ann.b@example.com", "--config", "mesh.toml"]).await.ok();
    assert_eq!(names(&site).await, [""; 0]);
    assert_says(site.cli(&["token", "ls"]).await.failed(2), &["--config", "[gateway]"]);
}

#[tokio::test]
async fn a_file_that_exists_keeps_its_owner_its_mode_and_the_link_to_it() {
    let site = configured("");
    let file = site.write("kept/tokens", "");
    symlink(&file, site.path("tokens.toml")).unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    // Only root can give it away.
    let _ = chown(&file, Some(12345), Some(12346));
    let before = fs::metadata(&file).unwrap();

    add_token(&site, "ann").await;
    let after = fs::metadata(&file).unwrap();
    assert_eq!((after.uid(), after.gid(), after.mode()), (before.uid(), before.gid(), before.mode()));
    assert_says(fs::read_to_string(&file).unwrap(), &["[tokens.ann]"]);
}

#[tokio::test]
async fn commands_that_run_at_once_lose_no_token() {
    let site = configured("");
    let callers: Vec<_> = (10..26).map(|number| format!("caller{number}")).collect();
    join_all(callers.iter().map(|name| add_token(&site, name))).await;
    assert_eq!(names(&site).await, callers);
}

#[tokio::test]
async fn no_token_is_named_as_anonymous_a_delegate_or_a_login() {
    let site = configured(
        "url = 'http://localhost/mcp'\noidc.issuer = 'http://localhost'\n[callers]\ndelegates = ['gateway', 'edge']",
    );
    for (name, why) in [
        ("anonymous", "every caller who has none"),
        ("edge", "is a delegate"),
        ("sso+ann", "the names of logins"),
        ("../ann", "cannot name a caller"),
        ("_node", "cannot name a caller"),
    ] {
        assert_says(site.cli(&["token", "add", name, "--config", "mesh.toml"]).await.failed(2), &[why]);
    }
    assert_eq!(names(&site).await, [""; 0]);
}

#[tokio::test]
async fn a_reserved_name_that_is_written_by_hand_lets_nobody_in() {
    let team = Team::start("").await;
    let (ann, bob) = (team.visitor("ann").await, team.visitor("bob").await);
    let text = fs::read_to_string(team.site().path("tokens.toml")).unwrap();

    for name in ["anonymous", "gateway", "\"a b\""] {
        team.site().write("tokens.toml", text.replace("tokens.bob", &format!("tokens.{name}")));
        assert_eq!((ann.status().await, bob.status().await), (200, 401), "{name}");
    }
    team.node.serve.await_log("gateway is a delegate").await;

    team.node.stop().await;
    assert_says(team.site().cli(&["serve", "--config", "mesh.toml"]).await.failed(2), &["tokens.toml", "a b"]);
}

#[tokio::test]
async fn a_token_works_and_stops_working_at_the_very_next_request() {
    let team = Team::start("").await;
    assert_eq!(Client::stateless(&team.url, "").status().await, 401);
    assert_eq!(Client::stateless(&team.url, "guess").status().await, 401);

    for _ in 0..10 {
        let ann = team.visitor("ann").await;
        assert_eq!(ann.status().await, 200);
        team.remove_token("ann").await;
        assert_eq!(ann.status().await, 401);
    }
}

#[tokio::test]
async fn removing_a_token_ends_its_streams_calls_and_sessions_and_nobody_elses() {
    let team = Team::start(&module("shop", &[], "call_timeout = '10m'")).await;
    let (ann, bob) = (team.member("ann").await, team.member("bob").await);
    let streams = [ann.listen().await, Client::stateless(&team.url, &ann.token).listen().await];
    let (anns, bobs) = (ann.begin("shop__hold", json!({})), bob.begin("shop__hold", json!({"key": "b"})));
    team.node.journal("shop").await_calls("hold", 2).await;

    team.remove_token("ann").await;
    join_all(streams.map(|stream| stream.ended())).await;
    assert_fails(&anns.await.answer().await["result"], &["the token has been removed"]);
    team.node.journal("shop").await_received("notifications/cancelled", 1).await;
    assert_eq!(ann.with_token(&team.token("ann").await).status().await, 404);

    bob.call("shop__release", json!({"key": "b"})).await;
    assert_eq!(said(&bobs.await.answer().await["result"])["tool"], "hold");
}

#[tokio::test]
async fn a_broken_or_missing_file_lets_nobody_in_until_it_is_mended() {
    let team = Team::start("").await;
    let ann = team.visitor("ann").await;
    let file = team.site().path("tokens.toml");
    let good = fs::read_to_string(&file).unwrap();

    for (text, status, logged) in [
        (format!("{good}oops"), 503, "tokens.toml: line"),
        (good.replace("format = 1", "format = 2"), 503, "upgrade mesh-tools"),
        (good.replace("sha256", "token"), 503, "may hold only `sha256`"),
        (String::new(), 401, "is empty"),
    ] {
        fs::write(&file, text).unwrap();
        assert_eq!(ann.status().await, status);
        assert_eq!(ann.with_token("").status().await, 401);
        team.node.serve.await_log(logged).await;

        fs::write(&file, &good).unwrap();
        assert_eq!(ann.status().await, 200);
    }

    let stream = ann.listen().await;
    fs::remove_file(&file).unwrap();
    assert_eq!(ann.status().await, 401);
    stream.ended().await;
}

#[tokio::test]
async fn a_rewritten_token_file_holds_at_once_and_ends_the_old_tokens_sessions() {
    let (_bus, node) = shop(&[], "").await;
    let file = node.site.write("token", "token-10");
    let (_gateway, url) = listen(&node.site, &["--token-file", &file]).await;
    let first = Client::open(&url, "token-10").await;
    let stream = first.listen().await;

    // Each is as long as the last, in the same file, and may come within the same tick of the clock.
    let client = Client::stateless(&url, "");
    for number in 11..40 {
        fs::write(&file, format!("token-{number}")).unwrap();
        assert_eq!(client.with_token(&format!("token-{}", number - 1)).status().await, 401);
        assert_eq!(client.with_token(&format!("token-{number}")).status().await, 200);
    }
    stream.ended().await;
    assert_eq!(first.with_token("token-39").status().await, 404);
}

#[tokio::test]
async fn a_token_that_comes_through_a_pipe_is_read_once() {
    let (_bus, node) = shop(&[], "").await;
    let gateway = node.site.spawn(&["mcp", "--http", "0", "--token-file", "/dev/stdin"]);
    std::io::Write::write_all(&mut gateway.stdin(), b"piped\n").unwrap();

    let client = Client::stateless(&super::team::url_of(&gateway).await, "piped");
    assert_eq!((client.status().await, client.with_token("other").status().await), (200, 401));
}

#[tokio::test]
async fn the_shared_tokens_variable_lets_nobody_past_named_tokens() {
    let team = Team::at(&site().env("MESH_TOOLS_MCP_TOKEN", "left-over"), TOKENS).await;
    assert_eq!(Client::stateless(&team.url, "left-over").status().await, 401);
}
