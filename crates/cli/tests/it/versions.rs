//! A bad version undoes itself: kept versions, probation, rollbacks, health calls and new secrets.

mod callers;
mod fleet;
mod full_disk;
mod health;
mod kept;
mod probation;
mod secrets;

use crate::site;
use crate::swapping::{await_error, await_version};
use mesh_testkit::{Bus, Node, Site, Value, eventually, json};
use std::{fs, os::unix::fs::symlink};

const SHOP: &str = "[modules.shop]\ncommand = './shop'\n";
const CANNOT_START: [&str; 4] = ["--say", "error: no schema", "--exit", "1"];

/// A node whose `shop` is the replaceable `./shop`, at version 1.
async fn deployed(keys: &str) -> (Bus, Node) {
    let (bus, site) = (Bus::start().await, site());
    site.install("shop", &[]);
    let node = site.on(&bus).serve(&[SHOP, keys].concat()).await;
    (bus, node)
}

/// Stops the node, and starts it again with the same configuration.
async fn restarted(node: Node) -> Node {
    node.stop().await.ok();
    let node = node.site.attach(node.site.spawn(&["serve", "--config", "mesh.toml"])).await;
    node.settled().await;
    node
}

/// The version that answers a call on this very node.
async fn version(node: &Node) -> Value {
    node.request(&format!("mesh.node.{}.tool.shop.who", node.site.name()), &[], b"").await.ok()["version"].take()
}

async fn crash(node: &Node) {
    node.request(&format!("mesh.node.{}.tool.shop.crash", node.site.name()), &[], b"").await.failure("exited");
}

async fn versions(node: &Node) -> Value {
    let subject = format!("mesh.node.{}.ctl.versions", node.site.name());
    node.request(&subject, &[], json!({"module": "shop"}).to_string().as_bytes()).await.ok()
}

async fn await_proven(node: &Node, version: &str) {
    eventually(&format!("version {version} has passed its probation"), async || {
        let active = versions(node).await["active"].take();
        active["version"] == version && active["proven"] == true
    })
    .await;
}

fn flip(site: &Site, link: &str, target: &str) {
    symlink(target, site.path("draft")).unwrap();
    fs::rename(site.path("draft"), site.path(link)).unwrap();
}
