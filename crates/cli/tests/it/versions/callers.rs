//! Versions of a module that has a child for each caller.

use super::*;
use crate::assert_says;
use crate::team::{call_as, request_as};

const OWN_TOKEN: &str = "isolate = 'caller'\nenv.TOKEN = '${file:tokens/${caller}}'\n";

/// With and without a token for `_node`, whose child can start only if it has one.
async fn with_tokens(has_own_child: bool, keys: &str) -> (Bus, Node) {
    let (bus, site) = (Bus::start().await, site());
    for caller in ["ann", "bob", "eve"].into_iter().chain(has_own_child.then_some("_node")) {
        site.write(&format!("tokens/{caller}"), format!("secret-of-{caller}"));
    }
    site.install("shop", &[]);
    let node = site.on(&bus).serve(&[SHOP, OWN_TOKEN, keys].concat()).await;
    assert_eq!([version_for(&node, "ann").await, version_for(&node, "bob").await], ["1", "1"]);
    (bus, node)
}

async fn version_for(node: &Node, caller: &str) -> Value {
    call_as(node, caller, "shop.who", json!({})).await.ok()["version"].take()
}

/// An anonymous caller is told nothing of such a module.
async fn await_error_for_ann(node: &Node, words: &str) -> String {
    let error = async || request_as(node, "ann", "tools.shop", &[], Value::Null).await.ok()["error"].to_string();
    eventually(&format!("shop says {words}"), async || error().await.contains(words)).await;
    error().await
}

async fn await_version_for_all(node: &Node, version: &str) {
    for caller in ["ann", "bob", "eve"] {
        eventually(&format!("{caller} has {version}"), async || version_for(node, caller).await == version).await;
    }
}

#[tokio::test]
async fn callers_get_the_last_good_version_while_a_rejected_one_is_on_disk() {
    for has_own_child in [true, false] {
        let (_bus, node) = with_tokens(has_own_child, "").await;

        // It fails slowly, so that after the restart a call comes before the node has found that out.
        node.site.install("shop", &[&CANNOT_START[..], &["--delay", "700"]].concat());
        await_error_for_ann(&node, "the new version failed").await;

        call_as(&node, "ann", "shop.crash", json!({})).await.failure("exited");
        assert_eq!([version_for(&node, "ann").await, version_for(&node, "eve").await], ["1", "1"]);

        let node = restarted(node).await;
        assert_eq!(version_for(&node, "bob").await, "1");
        await_error_for_ann(&node, "the new version failed").await;
    }
}

#[tokio::test]
async fn it_takes_two_callers_crashes_to_roll_a_version_back_and_their_causes_stay_private() {
    for has_own_child in [true, false] {
        let (_bus, node) = with_tokens(has_own_child, "probation = '10m'").await;
        node.site.install("shop", &["--version", "2"]);
        await_version_for_all(&node, "2").await;

        let crash = json!({"stderr": "fatal: a private matter"});
        for _ in 0..3 {
            call_as(&node, "ann", "shop.crash", crash.clone()).await.failure("exited");
            assert_eq!(version_for(&node, "ann").await, "2");
        }
        call_as(&node, "bob", "shop.crash", crash).await.failure("exited");

        let error = await_error_for_ann(&node, "was rolled back").await;
        assert!(error.contains("two callers") && !error.contains("private"), "{error}");
        assert_eq!([version_for(&node, "ann").await, version_for(&node, "eve").await], ["1", "1"]);

        let node = restarted(node).await;
        assert_eq!(version_for(&node, "bob").await, "1");
    }
}

#[tokio::test]
async fn a_rollback_by_hand_reaches_every_callers_child() {
    for has_own_child in [true, false] {
        let (_bus, node) = with_tokens(has_own_child, "").await;
        node.site.install("shop", &["--version", "2"]);
        await_version_for_all(&node, "2").await;

        assert_says(node.site.cli(&["rollback", "shop"]).await.ok(), &["it runs version 1"]);
        assert_eq!([version_for(&node, "ann").await, version_for(&node, "eve").await], ["1", "1"]);
    }
}

#[tokio::test]
async fn one_callers_new_secret_swaps_that_callers_child_alone() {
    let (_bus, node) = with_tokens(false, "watch_secrets = true").await;
    let pid_of_bob = async || call_as(&node, "bob", "shop.who", json!({})).await.ok()["pid"].take();
    let before = pid_of_bob().await;

    node.site.write("tokens/ann", "another-secret");
    let token_of_ann = async || call_as(&node, "ann", "shop.env", json!({})).await.ok()["env"]["TOKEN"].take();
    eventually("Ann has her new token", async || token_of_ann().await == "another-secret").await;
    assert_eq!(pid_of_bob().await, before);
}

#[tokio::test]
async fn a_shared_secret_swaps_every_callers_child() {
    for has_own_child in [true, false] {
        let (bus, site) = (Bus::start().await, site());
        for caller in ["ann", "bob", "eve"].into_iter().chain(has_own_child.then_some("_node")) {
            site.write(&format!("tokens/{caller}"), caller);
        }
        site.install("shop", &[]);
        site.write("shared", "--version 1");
        let keys = "watch_secrets = true\nenv.PUPPET_FLAGS = '${file:shared}'";
        let node = site.on(&bus).serve(&[SHOP, OWN_TOKEN, keys].concat()).await;
        await_version_for_all(&node, "1").await;

        for version in ["2", "3", "2"] {
            node.site.write("shared", format!("--version {version}"));
            await_version_for_all(&node, version).await;
        }
    }
}
