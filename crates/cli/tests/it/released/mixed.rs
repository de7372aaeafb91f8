//! The released binary and today's, side by side. `./dev compat` builds the first and runs these.

use super::release::old_binary;
use super::state::{assert_lazy_module_waits_for_its_call, assert_verdicts_hold, install_lazy_program, runs};
use super::streams::{await_acknowledged, await_token};
use super::{Release, serve, with_stream, words};
use crate::durable::{lines, publish};
use crate::gateway::{Session, assert_fails, said};
use crate::leases::{await_holder, jetstream};
use crate::{BINARY, assert_says};
use mesh_testkit::{Bus, Node, Running, Signal, Site, Value, eventually, json, module};
use std::collections::BTreeSet;

/// Old and new, and then new and old.
fn both_ways() -> [[Site; 2]; 2] {
    let release = Release::chosen();
    [[release.old_site(), release.new_site()], [release.new_site(), release.old_site()]]
}

async fn fleet(site: &Site, bus: &Bus, name: &str) -> Node {
    let node = serve(&with_stream(site.clone().on(bus)), name, "fleet.toml").await;
    node.serve.await_log("is ready: ").await;
    node
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn the_commands_of_one_version_call_a_node_of_the_other() {
    for [serving, calling] in both_ways() {
        let bus = jetstream().await;
        let node = fleet(&serving, &bus, "alpha").await;
        await_holder(&node, "alpha").await;
        let calling = calling.on(&bus);
        let run = async |command: &str| calling.cli(&words(command)).await;

        for call in ["shop.who", "--node alpha shop.who", "--seat mailer.send", "--seat scheduler.tick"] {
            assert_eq!(run(&format!("call {call} --json")).await.json()["node"], "alpha");
        }
        run("call shop.progress steps=2").await.ok();
        assert!(run(r#"call shop.big {"bytes":1500000}"#).await.ok().len() >= 1_500_000);
        assert_says(run("call shop.whom").await.failed(1), &["who"]);

        let held = calling.spawn(&words("call shop.hold {}"));
        node.journal("shop").await_calls("hold", 1).await;
        assert_says(run("calls shop").await.ok(), &["hold"]);
        held.end(Signal::INT).await;
        node.journal("shop").await_received("notifications/cancelled", 1).await;
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn recent_calls_come_from_the_new_nodes_and_an_old_one_is_named() {
    let (release, bus) = (Release::chosen(), jetstream().await);
    let _old = fleet(&release.old_site(), &bus, "alpha").await;
    let new = fleet(&release.new_site(), &bus, "beta").await;
    new.site.cli(&words("call --node beta shop.who")).await.ok();
    let _held = new.site.spawn(&words("call --node alpha shop.hold {}"));

    let recent = new.site.cli(&words("calls --recent")).await;
    assert_says(recent.failed(1), &["alpha is left out", "upgrade it"]);
    assert_says(&recent.stdout, &["shop.who"]);
    eventually("the open call is listed", async || new.site.cli(&["calls"]).await.ok().contains("shop.hold")).await;
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn the_commands_of_one_version_operate_a_node_of_the_other() {
    for [serving, operating] in both_ways() {
        let bus = jetstream().await;
        let node = fleet(&serving, &bus, "alpha").await;
        await_holder(&node, "alpha").await;
        let operating = operating.on(&bus);
        let run = async |command: &str| operating.cli(&words(command)).await.ok();

        assert_says(run("ls").await, &["shop", "broken", "failed"]);
        assert_says(run("ls shop").await, &["structured", "Has every optional field."]);
        assert_says(run("seats").await, &["mailer", "scheduler", "exclusive"]);
        assert_says(run("status").await, &["alpha", "shop", "ready"]);
        assert_says(run("logs shop").await, &["open"]);
        run("health --node alpha").await;

        let before = node.bundle("shop").await;
        run("restart shop").await;
        before.ended().await;

        serving.write("fleet.toml", module("added", &[], ""));
        assert_says(run("reload").await, &["added", "shop"]);
        node.call("added.who", json!({})).await.ok();
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn a_node_that_keeps_no_versions_is_restarted_with_the_others_and_stops_a_rollback_before_it_begins() {
    let [[old, new], _] = both_ways();
    let bus = jetstream().await;
    let _nodes = (fleet(&old, &bus, "alpha").await, fleet(&new, &bus, "beta").await);
    let operator = new.on(&bus);

    assert_says(operator.cli(&words("restart shop")).await.ok(), &["on alpha", "on beta"]);
    assert_says(operator.cli(&words("rollback shop")).await.failed(1), &["nothing was rolled back, since alpha"]);
    let versions = operator.cli(&words("versions shop")).await;
    assert_says(versions.failed(1), &["alpha cannot tell its versions"]);
    assert_says(versions.stdout, &["beta", "active"]);
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn the_gateway_of_one_version_lists_calls_and_follows_a_node_of_the_other() {
    for [serving, offering] in both_ways() {
        let bus = jetstream().await;
        let node = serving.on(&bus).serve(&module("shop", &["--bare", "--tool", "first"], "")).await;
        let mut session = Session::open(&offering.on(&bus), &[]).await;

        assert_eq!(session.names().await, ["shop__first"]);
        assert_eq!(said(&session.call("shop__first", json!({"n": 1})).await)["arguments"], json!({"n": 1}));

        let seen = session.changes();
        node.site.configure(&module("shop", &["--bare", "--tool", "crash"], ""));
        node.site.cli(&["reload"]).await.ok();
        session.follow(seen, &["shop__crash"]).await;
        assert_fails(&session.call("shop__crash", json!({"stderr": "error: no luck"})).await, &["no luck"]);
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn two_versions_share_the_calls_of_a_module_and_a_seat_and_each_is_run_once() {
    let [[old, new], _] = both_ways();
    let bus = jetstream().await;
    let nodes = [fleet(&old, &bus, "alpha").await, fleet(&new, &bus, "beta").await];

    for (subject, tool) in [("mesh.tool.shop.who", "who"), ("mesh.seat.mailer.send", "mailer.send")] {
        let mut answering = BTreeSet::new();
        let mut sent = 0;
        eventually("both nodes have answered", async || {
            answering.insert(nodes[0].request(subject, &[], b"").await.ok()["node"].to_string());
            sent += 1;
            answering.len() == 2
        })
        .await;
        assert_eq!(nodes.iter().map(|node| node.journal("shop").calls(tool).len()).sum::<usize>(), sent);
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn a_named_call_never_reaches_a_node_that_knows_no_names_and_status_warns_of_that_copy() {
    let [[old, new], _] = both_ways();
    let bus = Bus::start().await;
    let alpha = old.on(&bus).serve(&module("shop", &[], "")).await;
    let beta = new.on(&bus).named("beta").serve(&module("shop", &[], "access = [{ callers = ['ann'] }]")).await;

    // A copy that starts beside a working one takes calls only once it is ready.
    let is_answered = async || alpha.try_request("mesh.as.ann.tool.shop.who", &[], b"").await.is_ok();
    eventually("the new copy takes calls", is_answered).await;
    for _ in 0..20 {
        assert_eq!(alpha.request("mesh.as.ann.tool.shop.who", &[], b"").await.ok()["node"], "beta");
    }
    assert_says(beta.site.cli(&["status"]).await.ok(), &["shop on alpha: this copy lacks", "upgrade this node"]);
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn a_failed_copy_of_one_version_leaves_the_calls_to_a_working_copy_of_the_other() {
    for [working, failing] in both_ways() {
        let bus = Bus::start().await;
        let _alpha = working.on(&bus).serve(&module("shop", &[], "")).await;
        let beta = failing.on(&bus).named("beta").serve(&module("shop", &["--exit", "1"], "")).await;

        let mut in_a_row = 0;
        eventually("the failed copy takes no calls", async || {
            let failed = beta.call("shop.who", json!({})).await.kind().is_some();
            in_a_row = if failed { 0 } else { in_a_row + 1 };
            in_a_row == 40
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn a_name_that_one_version_has_is_refused_to_the_other() {
    for [first, second] in both_ways() {
        let bus = Bus::start().await;
        let _alpha = first.on(&bus).serve("").await;

        let second = second.on(&bus);
        let refusal = second.cli(&["serve", "--config", &second.configure("")]).await.failed(1);
        assert_says(refusal, &["already on the bus"]);
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn an_exclusive_seat_passes_between_versions_at_a_stop_and_after_a_kill() {
    // The long lease cannot run out within a test, so that seat must have been handed back.
    for (lease, signal) in [("10m", Signal::TERM), ("4s", Signal::KILL)] {
        for [holding, standing_by] in both_ways() {
            let bus = jetstream().await;
            let keys = format!("exclusive_seats = ['scheduler']\nseat_lease = '{lease}'");
            let cron = module("cron", &["--tool", "scheduler.tick"], &keys);
            let alpha = holding.on(&bus).serve(&cron).await;
            let token = await_holder(&alpha, "alpha").await;

            let beta = standing_by.on(&bus).named("beta").serve(&cron).await;
            beta.serve.await_log("cron on alpha").await;
            beta.request("mesh.node.beta.seat.scheduler.tick", &[], b"").await.failure("unavailable");

            alpha.serve.end(signal).await;
            assert!(await_holder(&beta, "beta").await > token);
        }
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn without_a_stream_each_event_reaches_one_of_two_versions() {
    for [publishing, other] in both_ways() {
        let bus = Bus::start().await;
        let audit = module("audit", &[], "on = [{ event = 'shop.order.*', tool = 'who' }]");
        let alpha = publishing.on(&bus).serve(&(module("shop", &[], "") + &audit)).await;
        let beta = other.on(&bus).named("beta").serve(&audit).await;
        let listener = beta.site.spawn(&words("events -n 1"));
        listener.await_log("listening").await;

        alpha.call("shop.publish", json!({"event": "order.paid", "count": 100})).await.ok();

        assert_says(listener.finish().await.ok(), &["shop.order.paid"]);
        let reacted = || [&alpha, &beta].map(|node| node.journal("audit").calls("who").len());
        eventually("all have reacted", async || reacted().iter().sum::<usize>() >= 100).await;
        alpha.stop().await;
        beta.stop().await;
        assert_eq!(reacted().iter().sum::<usize>(), 100);
        assert!(!reacted().contains(&0));
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn one_version_takes_a_durable_reaction_over_from_the_other_and_reads_what_it_stored() {
    for [first, second] in both_ways() {
        let bus = jetstream().await;
        let alpha = fleet(&first, &bus, "alpha").await;
        publish(&alpha, "shop", json!({"event": "order.placed", "data": {"n": 1}})).await;
        publish(&alpha, "shop", json!({"event": "order.broken", "data": [2]})).await;
        await_acknowledged(&alpha, 2).await;
        alpha.stop().await;

        let store = serve(&alpha.site, "store", "holder.toml").await;
        publish(&store, "shop", json!({"event": "order.paid", "data": {"n": 3}})).await;
        let beta = fleet(&second, &bus, "beta").await;
        await_acknowledged(&beta, 3).await;
        assert_eq!(beta.journal("audit").calls("who"), [json!({"n": 3})]);

        let data = async |command: &str| -> Vec<Value> {
            lines(&beta.site.cli(&words(command)).await).iter().map(|event| event["data"].clone()).collect()
        };
        assert_eq!(data("events --since 1h --json -n 3").await, [json!({"n": 1}), json!([2]), json!({"n": 3})]);
        assert_eq!(data("events --dead --json").await, [json!([2])]);
    }
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn the_dead_letter_of_an_old_node_stays_until_a_new_one_joins_and_the_old_command_reads_its_successor() {
    let [[old, new], _] = both_ways();
    let bus = jetstream().await;
    let alpha = fleet(&old, &bus, "alpha").await;
    publish(&alpha, "shop", json!({"event": "order.broken", "data": [1]})).await;
    await_acknowledged(&alpha, 1).await;
    let operator = new.clone().on(&bus);
    let retry = async || operator.cli(&words("events --dead --retry")).await.stdout;

    assert_says(retry().await, &["stays: alpha: its release cannot retry or drop dead letters"]);

    let _beta = fleet(&new, &bus, "beta").await;
    assert_says(retry().await, &["failed again"]);
    assert_eq!(alpha.site.cli(&words("events --dead --json")).await.json()["dead"]["deliveries"], 2);
}

/// Runs `state.toml` by its real path, on the site's private bus.
async fn serve_privately(site: &Site, binary: &str) -> Node {
    let mut command = site.program(binary);
    command.args(words("serve --node alpha --config state.toml"));

    let node = site.attach(Running::spawn(&mut command)).await;
    node.settled().await;
    node
}

#[tokio::test]
#[ignore = "needs the released binary: ./dev compat"]
async fn an_upgrade_keeps_verdicts_lazy_lists_and_the_private_bus_with_its_events_and_tokens() {
    for signal in [Signal::TERM, Signal::KILL] {
        let site = with_stream(Release::chosen().new_site());
        let config = std::fs::read_to_string(site.path("state.toml")).unwrap();
        // The private bus knows no users.
        let config: String = config.split_inclusive('\n').filter(|line| !line.starts_with("bus =")).collect();
        let cron = module("cron", &["--tool", "janitor.sweep"], "exclusive_seats = ['janitor']\nseat_lease = '2s'");
        site.write("state.toml", config + &cron);
        install_lazy_program(&site);

        let old = serve_privately(&site, &old_binary()).await;
        assert_verdicts_hold(&old).await;
        let token = await_token(&old, "janitor.sweep").await;
        publish(&old, "few", json!({"event": "stored"})).await;
        let verified = runs(&site);
        let processes = old.process().descendants();
        old.serve.end(signal).await;

        let new = serve_privately(&site, BINARY).await;
        assert_verdicts_hold(&new).await;
        assert_eq!(runs(&site), verified, "a version that had its verdict was verified again");
        assert_lazy_module_waits_for_its_call(&new).await;
        new.call("lazy.kept", json!({})).await.ok();
        assert!(await_token(&new, "janitor.sweep").await > token);
        assert_says(site.cli(&words("events --since 1h -n 1")).await.ok(), &["few.stored"]);
        for process in processes {
            process.ended().await;
        }
    }
}
