//! One module on several nodes.

use crate::{assert_says, site};
use mesh_chaos::Cluster;
use mesh_testkit::{Bus, Caller, Node, Signal, eventually, json, module};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

async fn copy(bus: &Bus, name: &str, flags: &[&str]) -> Node {
    let flags = [&["--tool", "mailer.send"], flags].concat();
    site().on(bus).named(name).launch(&module("shop", &flags, "seats = ['mailer']\nhandshake_timeout = '60s'")).await
}

/// Who answers 50 calls to the module and 50 to its seat: nodes, and kinds of failure.
async fn answerers(caller: &Caller) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for subject in ["mesh.tool.shop.who", "mesh.seat.mailer.send"].repeat(50) {
        all.insert(match caller.try_request(subject, &[], b"").await {
            Ok(reply) => reply.kind().unwrap_or_else(|| reply.json()["node"].as_str().unwrap().into()),
            Err(_) => "nobody".into(),
        });
    }
    all
}

async fn await_answerers(caller: &Caller, wanted: &[&str]) {
    eventually(&format!("{wanted:?} answer"), async || answerers(caller).await.iter().eq(wanted)).await;
}

#[tokio::test]
async fn a_failed_copy_takes_calls_only_while_no_other_works() {
    let bus = Bus::start().await;
    let broken = copy(&bus, "alpha", &["--say", "error: no database", "--exit", "1"]).await;
    broken.await_state("shop", "failed").await;
    assert_says(broken.call("shop.who", json!({})).await.failure("unavailable"), &["no database"]);
    for signal in [Signal::TERM, Signal::KILL] {
        let working = copy(&bus, "beta", &[]).await;
        await_answerers(&broken, &["beta"]).await;
        assert_says(
            broken.request("mesh.node.alpha.tool.shop.who", &[], b"").await.failure("unavailable"),
            &["database"],
        );
        working.serve.end(signal).await;
        await_answerers(&broken, &["unavailable"]).await;
    }
}

#[tokio::test]
async fn a_starting_copy_stands_aside_and_shares_the_calls_once_it_is_ready() {
    let bus = Bus::start().await;
    let alpha = copy(&bus, "alpha", &[]).await;
    alpha.settled().await;
    let beta = copy(&bus, "beta", &["--await", "go"]).await;
    assert!(answerers(&alpha).await.iter().eq(["alpha"]));
    beta.site.write("go", "");
    await_answerers(&alpha, &["alpha", "beta"]).await;
}

/// Restarts the node on each of `buses` in turn, while 16 callers on each keep calling.
async fn restart_under_load<T>(buses: [&Bus; 3], start_bystander: impl AsyncFnOnce() -> T) {
    let toml = module("shop", &["--tool", "mailer.send"], "seats = ['mailer']");
    let (stop, next) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU64::new(0)));
    let (mut nodes, mut callers) = (Vec::new(), tokio::task::JoinSet::new());
    for (number, bus) in buses.iter().enumerate() {
        nodes.push(site().on(bus).named(&format!("n{number}")).serve(&toml).await);
    }
    let _bystander = start_bystander().await;
    for bus in buses {
        let caller = bus.caller().await;
        for subject in ["mesh.tool.shop.who", "mesh.seat.mailer.send"].repeat(8) {
            let (caller, stop, next) = (caller.clone(), stop.clone(), next.clone());
            callers.spawn(async move {
                while !stop.load(Relaxed) && next.load(Relaxed) < 2_000_000 {
                    let n = next.fetch_add(1, Relaxed);
                    let reply = caller.request(subject, &[], json!({"n": n}).to_string().as_bytes()).await;
                    assert_eq!(reply.ok()["arguments"]["n"], n);
                }
            });
        }
    }
    let restarts = std::env::var("RESTARTS").map_or(9, |count| count.parse().unwrap());
    for at in (0..3).cycle().take(restarts) {
        nodes[at].stop().await;
        nodes[at] = nodes[at].site.serve(&toml).await;
        let before = next.load(Relaxed);
        eventually("calls go on", async || next.load(Relaxed) > before + 200).await;
    }
    stop.store(true, Relaxed);
    callers.join_all().await;
    let calls = nodes.iter().flat_map(|node| node.journal("shop").received("tools/call"));
    let mut ran: Vec<_> = calls.filter_map(|call| call["params"]["arguments"]["n"].as_u64()).collect();
    ran.sort_unstable();
    assert!(ran.iter().copied().eq(0..next.load(Relaxed)));
    println!("{restarts} restarts, {} calls, each answered and run once", ran.len());
}

#[tokio::test]
async fn restarting_nodes_one_by_one_loses_no_call() {
    restart_under_load([&Bus::start().await; 3], async || ()).await;
}

#[tokio::test]
async fn a_failed_copy_does_not_step_in_for_a_node_that_stops_while_others_work() {
    let bus = Bus::start().await;
    restart_under_load([&bus; 3], async || {
        let broken = copy(&bus, "alpha", &["--exit", "1"]).await;
        broken.await_state("shop", "failed").await;
        await_answerers(&broken, &["n0", "n1", "n2"]).await;
        broken
    })
    .await;
}

#[tokio::test]
async fn restarting_nodes_one_by_one_loses_no_call_on_a_cluster() {
    let cluster = Cluster::start().await;
    restart_under_load([0, 1, 2].map(|server| &cluster.servers[server]), async || ()).await;
}

#[tokio::test]
async fn a_node_moves_on_to_the_next_of_several_urls() {
    let (mut first, mut second) = (Bus::start().await, Bus::start().await);
    second.kill().await;
    let toml = format!("bus.url = [{:?}, {:?}]\n{}", second.url(), first.url(), module("shop", &[], ""));
    let node = site().on(&first).without("NATS_URL").serve(&toml).await;
    first.kill().await;
    second.resume().await;
    let caller = second.caller().await;
    eventually("it serves there", async || caller.try_request("mesh.tool.shop.who", &[], b"").await.is_ok()).await;
    node.site.cli(&["call", "--config", "mesh.toml", "shop.who"]).await.ok();
}

#[tokio::test]
async fn a_second_live_node_of_one_name_is_refused() {
    let bus = Bus::start().await;
    let (first, other) = (copy(&bus, "alpha", &[]).await, site().on(&bus));
    let refusal = other.cli(&["serve", "--config", &other.configure(&module("shop", &[], ""))]).await.failed(1);
    assert_says(refusal, &["alpha is already on the bus", &first.process().pid().to_string()]);
    first.serve.end(Signal::KILL).await;
    copy(&bus, "alpha", &[]).await.call("shop.who", json!({})).await.ok();
}

#[tokio::test]
async fn a_node_that_took_the_name_of_a_frozen_one_gives_way_when_that_wakes() {
    let bus = Bus::start().await;
    let (first, other) = (copy(&bus, "alpha", &[]).await, site().on(&bus));
    let mut questions = first.listen("mesh.node.alpha.claim").await;
    first.process().freeze().await;
    let second = other.serve(&module("shop", &[], "")).await;
    for _ in 0..3 {
        questions.next().await;
    }
    first.process().thaw();
    assert_says(second.serve.finish().await.failed(1), &["alpha is already on the bus"]);
    first.reachable().await;
}
