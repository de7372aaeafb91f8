//! A secret that changes.

use super::*;
use crate::assert_says;
use crate::load::Load;
use crate::team::reload;
use mesh_testkit::module;

async fn token(node: &Node) -> Value {
    node.call("shop.env", json!({})).await.ok()["env"]["TOKEN"].take()
}

async fn await_token(node: &Node, expected: &str) {
    eventually(&format!("the bundle has the token {expected}"), async || token(node).await == expected).await;
}

async fn with_token_file(keys: &str) -> (Bus, Node) {
    let (bus, site) = (Bus::start().await, site());
    site.install("shop", &[]);
    site.write("token", "first");
    let node = site.on(&bus).serve(&format!("{SHOP}env.TOKEN = '${{file:token}}'\n{keys}")).await;
    (bus, node)
}

#[tokio::test]
async fn a_link_flip_in_a_kubernetes_volume_swaps_the_module_and_loses_no_call() {
    let (bus, site) = (Bus::start().await, site());
    site.install("shop", &[]);
    for (folder, secret) in [("..1", "first"), ("..2", "second"), ("..3", "second"), ("..4", "third")] {
        site.write(&format!("volume/{folder}/env"), format!("TOKEN={secret}"));
    }
    flip(&site, "volume/..data", "..1");
    flip(&site, "volume/env", "..data/env");
    let toml = format!("{SHOP}env_file = 'volume/env'\nwatch_secrets = true\nprobation = '10m'");
    let unwatched = "\n[modules.bank]\ncommand = './shop'\nenv_file = 'volume/env'";
    let node = site.on(&bus).serve(&(toml + unwatched)).await;
    let load = Load::start(&node, "shop", 8);

    flip(&node.site, "volume/..data", "..2");
    await_token(&node, "second").await;
    flip(&node.site, "volume/..data", "..3");
    load.finish(&node.journal("shop")).await;
    flip(&node.site, "volume/..data", "..4");
    await_token(&node, "third").await;

    assert_eq!((&node.entry("shop").await["launches"], &node.entry("bank").await["launches"]), (&json!(3), &json!(1)));
    let history = versions(&node).await;
    assert!(history["previous"].is_null() && history["probation_ends"].is_null(), "{history}");
}

#[tokio::test]
async fn a_secret_is_rotated_while_a_rejected_file_is_on_disk() {
    for keys in ["", "watch_secrets = true", "watch_secrets = true\nwatch = false"] {
        let (_bus, node) = with_token_file(keys).await;
        node.site.install("shop", &CANNOT_START);
        if !keys.contains("watch = false") {
            await_error(&node, "no schema").await;
        }

        node.site.write("token", "second");
        if keys.is_empty() {
            assert_says(node.site.cli(&["restart", "shop"]).await.failed(1), &["no schema"]);
        }
        await_token(&node, "second").await;

        // A file that is not watched waits for its rollout, and is not even tried.
        let error = node.entry("shop").await["error"].to_string();
        assert_eq!(error.contains("no schema"), !keys.contains("watch = false"), "{error}");
    }
}

#[tokio::test]
async fn a_secret_that_the_bundle_cannot_start_with_leaves_the_old_child_serving() {
    let (_bus, node) = with_token_file("watch_secrets = true\nenv.PUPPET_FLAGS = '${file:token}'").await;
    node.await_state("shop", "failed").await;
    node.site.write("token", "--version 2");
    await_version(&node, "2").await;

    node.site.write("token", "--exit 1");
    await_error(&node, "the old one keeps serving").await;
    assert_eq!(version(&node).await, "2");

    node.site.write("token", "--version 2");
    node.await_entry("shop", "has no error", |entry| entry["error"].is_null()).await;
}

#[tokio::test]
async fn a_secret_in_the_settings_is_rotated_while_those_are_rolled_back() {
    let bus = Bus::start().await;
    let shop = |version, token: &str| module("shop", &["--version", version], &format!("env.TOKEN = '{token}'"));
    let node = site().on(&bus).serve(&shop("1", "first")).await;
    reload(&node, &shop("2", "first")).await;
    node.site.cli(&["rollback", "shop"]).await.ok();

    assert_eq!(reload(&node, &shop("2", "second")).await["failed"], json!({}));
    assert_eq!([version(&node).await, token(&node).await], ["1", "second"]);
    assert_eq!(reload(&node, &shop("2", "second")).await["changed"], json!([]));
}
