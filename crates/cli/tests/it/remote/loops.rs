//! Meshes that serve each other's gateways.

use super::mock::{Mock, status};
use super::{serve, start_error};
use crate::gateway_http::listen;
use crate::team::reload;
use crate::{assert_says, mesh};
use mesh_testkit::{Port, eventually, json, module};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const LOOP: &str = "508 Loop Detected: this gateway serves that node's own modules";

fn remote(name: &str, url: &str) -> String {
    format!("[modules.{name}]\nurl = '{url}'\n")
}

#[tokio::test]
async fn a_mesh_does_not_serve_its_own_gateway() {
    let port = Port::free();
    let url = format!("http://localhost:{}/mcp", port.number());
    let own =
        format!("include_remote = true\ninclude = 'mcp*.json'\n[gateway]\nlisten = '127.0.0.1:{}'\n", port.number());
    let own = own + &module("shop", &[], "");
    let (_bus, node) = mesh(&own).await;

    node.site.write("mcp.json", json!({"mcpServers": {"mesh": {"url": url}}}).to_string());
    reload(&node, &own).await;
    assert_says(node.site.cli(&["check", "-c", "mesh.toml"]).await.ok(), &["\"mesh\" is skipped", "own gateway"]);
    assert_eq!(node.entry("mesh").await, json!(null));

    // No setting shows whose this one is.
    let (_gateway, url) = listen(&node.site, &[]).await;
    reload(&node, &(own + &remote("again", &url))).await;
    assert_says(start_error(&node, "again").await, &[LOOP]);
}

#[tokio::test]
async fn the_link_that_would_close_a_circle_of_meshes_is_refused() {
    let shop = module("shop", &[], "");
    let mut meshes = Vec::new();
    for _ in 0..3 {
        let (bus, node) = mesh(&shop).await;
        let (gateway, url) = listen(&node.site, &[]).await;
        meshes.push((node, url, bus, gateway));
    }
    let link =
        async |from: usize, to: usize| reload(&meshes[from].0, &(shop.clone() + &remote("next", &meshes[to].1))).await;

    link(0, 1).await;
    link(1, 2).await;
    let (first, last) = (&meshes[0].0, &meshes[2].0);
    let far = async || first.call("next.next__shop__echo", json!({"n": 1})).await;
    eventually("the first mesh reaches the last", async || far().await.kind().is_none()).await;

    // The first gateway must have seen what its node now draws on.
    let inspected = async || first.site.cli(&["inspect", "--url", &meshes[0].1]).await.ok();
    eventually("its gateway has the far tools", async || inspected().await.contains("next__next__shop__echo")).await;
    link(2, 0).await;
    assert_says(start_error(last, "next").await, &[LOOP]);
    assert_eq!(far().await.ok(), json!({"n": 1}));

    // One module of that gateway leads nowhere else.
    reload(last, &(shop.clone() + &remote("next", &format!("{}/shop", meshes[0].1)))).await;
    assert_eq!(last.call("next.echo", json!({"n": 2})).await.ok(), json!({"n": 2}));
}

#[tokio::test]
async fn a_module_that_is_refused_at_its_start_keeps_no_tools() {
    let is_loop = Arc::new(AtomicBool::new(false));
    let checked = is_loop.clone();
    let gateway = Mock::start(move |_| status(508, &["Mesh-Sources: 0"], "").filter(|_| checked.load(Relaxed))).await;
    let (_bus, node) = serve(&gateway.url(), "idle_timeout = '100ms'").await;
    assert_says(node.await_state("desk", "idle").await.to_string(), &["echo"]);

    is_loop.store(true, Relaxed);
    assert_says(node.call("desk.echo", json!({})).await.failure("unavailable"), &["508"]);
    assert!(!node.entry("desk").await.to_string().contains("echo"));
}

#[tokio::test]
async fn a_circle_that_closes_from_both_sides_at_once_is_broken() {
    let ports = [Port::free(), Port::free()];
    let toml = |own: usize| {
        let gateway = format!("[gateway]\nlisten = '127.0.0.1:{}'\n", ports[own].number());
        gateway + &remote("other", &format!("http://127.0.0.1:{}/mcp/other", ports[1 - own].number()))
    };
    let (first, second) = (toml(0), toml(1));
    let ((_bus, one), (_other_bus, other)) = tokio::join!(mesh(&first), mesh(&second));

    eventually("one of the two is refused", async || {
        one.request("mesh.mcp.other.resources.list", &[], b"").await;
        let entries = [one.entry("other").await, other.entry("other").await];
        entries.iter().any(|entry| entry["error"].as_str().is_some_and(|error| error.contains(LOOP)))
    })
    .await;
}
