//! Retrying and dropping dead letters.

use crate::durable::{STREAM, lines, publish};
use crate::leases::{await_holder, jetstream};
use crate::observing::get;
use crate::{assert_says, site};
use mesh_testkit::{Bus, BusOptions, Caller, Finished, Node, Port, Signal, Site, Value, eventually, json, module};

/// A module whose reactions, each a pattern and a tool, give up at their first failure.
fn reacting(name: &str, reactions: &[(&str, &str)], keys: &str) -> String {
    module(name, &[], &(on(reactions) + keys))
}

fn on(reactions: &[(&str, &str)]) -> String {
    let table = |(event, tool): &(&str, &str)| format!("{{ event = '{event}', tool = '{tool}', max_deliver = 1 }}");
    let tables: Vec<_> = reactions.iter().map(table).collect();
    format!("on = [{}]\n", tables.join(", "))
}

/// Its reaction fails until [`mend`] gives it the tool.
fn audit(keys: &str) -> String {
    reacting("audit", &[("shop.>", "record")], keys)
}

async fn mend(node: &Node, module: &str, tool: &str) {
    let subject = format!("mesh.node.{}.tool.{module}.relist", node.site.name());
    node.request(&subject, &[], json!({"tools": [tool]}).to_string().as_bytes()).await.ok();
    node.await_entry(module, "lists the tool", |entry| entry["registrations"].to_string().contains(tool)).await;
}

/// A node with the stream and the module `shop`. `toml` comes before that.
async fn node(bus: &Bus, name: &str, toml: &str) -> Node {
    site().on(bus).named(name).serve(&[STREAM, toml, &module("shop", &[], "")].concat()).await
}

async fn order(node: &Node, id: &str, data: Value) {
    publish(node, "shop", json!({"event": "order.placed", "id": id, "data": data})).await;
}

fn arguments(flags: &str) -> Vec<&str> {
    ["events", "--dead"].into_iter().chain(flags.split_whitespace()).collect()
}

async fn dead(site: &Site, flags: &str) -> Finished {
    site.cli(&arguments(flags)).await
}

async fn listed(site: &Site, flags: &str) -> Vec<Value> {
    lines(&dead(site, &format!("--json {flags}")).await)
}

/// How many messages the stream of dead letters holds, whatever the command shows.
async fn stored(caller: &Caller) -> u64 {
    let info = caller.request("$JS.API.STREAM.INFO.MESH_EVENTS_DEAD", &[], b"").await.json();
    info["state"]["messages"].as_u64().unwrap()
}

async fn await_stored(caller: &Caller, count: u64) {
    eventually(&format!("there are {count} dead letters"), async || stored(caller).await == count).await;
}

/// The stdout of a command that must exit 1.
fn unsettled(finished: Finished) -> String {
    finished.failed(1);
    finished.stdout
}

#[tokio::test]
async fn a_retry_reaches_only_the_reaction_that_failed_with_the_events_id_and_removes_the_letter() {
    for old in [false, true] {
        let bus = BusOptions { jetstream: true, old, ..Default::default() }.start().await;
        let audit = reacting("audit", &[("shop.>", "record"), ("shop.order.*", "who")], "");
        let node = node(&bus, "alpha", &(audit + &reacting("bank", &[("shop.>", "who")], ""))).await;
        let (id, trace) = ("-o 1 €%", "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01");
        let event = json!({"event": "order.placed", "id": id, "data": {"n": 1}, "headers": {"traceparent": trace}});
        publish(&node, "shop", event).await;
        await_stored(&node, 1).await;
        for module in ["audit", "bank"] {
            node.journal(module).await_calls("who", 1).await;
        }
        mend(&node, "audit", "record").await;
        let mut listener = node.listen("mesh.event.>").await;

        let shown = node.site.cli(&["events", "--dead", "--retry", "--json", "--id", id]).await.json();

        assert_eq!((&shown["outcome"], &shown["id"]), (&json!("handled"), &json!(id)));
        let call = node.journal("audit").received("tools/call").pop().unwrap()["params"].take();
        let meta = json!({"mesh/event": "shop.order.placed", "mesh/event-id": id, "traceparent": trace});
        assert_eq!(call, json!({"name": "record", "arguments": {"n": 1}, "_meta": meta}));
        assert_eq!(stored(&node).await, 0);

        // Whatever the retry had set off would come before this event.
        order(&node, "later", json!({"n": 2})).await;
        assert_eq!(listener.next().await.header("ce-id"), Some("later"));
        for module in ["audit", "bank"] {
            node.journal(module).await_calls("who", 2).await;
            assert_eq!(node.journal(module).calls("who"), [json!({"n": 1}), json!({"n": 2})]);
        }
    }
}

#[tokio::test]
async fn a_retry_that_fails_leaves_one_letter_with_the_new_cause_and_is_not_counted_again() {
    let (bus, port) = (jetstream().await, Port::free());
    let http = format!("http.listen = '127.0.0.1:{}'\n", port.number());
    let node = node(&bus, "alpha", &(http + &reacting("audit", &[("shop.>", "crash")], ""))).await;
    order(&node, "o-1", json!({"stderr": "error: no luck"})).await;
    await_stored(&node, 1).await;
    let first = listed(&node.site, "").await.remove(0);
    assert_says(first["dead"]["error"].to_string(), &["no luck"]);

    node.site.configure(&[STREAM, &module("audit", &["--bare"], &on(&[("shop.>", "crash")]))].concat());
    node.site.cli(&["reload"]).await.ok();
    for deliveries in [2, 3] {
        let shown = unsettled(dead(&node.site, "--retry").await);

        let letter = listed(&node.site, "").await.remove(0);
        let cause = letter["dead"]["error"].as_str().unwrap();
        assert!(!cause.contains("no luck"), "{cause}");
        assert_says(shown, &["shop.order.placed  id o-1  audit.crash  failed again: ", cause]);
        assert_eq!(letter["dead"]["deliveries"], deliveries);
        assert!(["id", "time", "data", "node"].iter().all(|key| letter[key] == first[key]), "{letter}");
        assert_eq!(stored(&node).await, 1);
    }
    assert_says(get(port.number(), "/metrics"), &["mesh_dead_letters_total{module=\"audit\"} 1\n"]);
}

#[tokio::test]
async fn the_pattern_the_module_the_id_the_age_and_the_count_each_narrow_the_selection() {
    let bus = jetstream().await;
    let reactions = ["audit", "mail"].map(|name| reacting(name, &[("*.>", "record")], "")).concat();
    let node = node(&bus, "alpha", &(reactions + &module("bank", &[], ""))).await;
    for (module, event, id) in [("shop", "placed", "1"), ("bank", "paid", "1"), ("shop", "sent", "2")] {
        publish(&node, module, json!({"event": event, "id": id})).await;
    }
    await_stored(&node, 6).await;
    let site = &node.site;
    let names = |letters: Vec<Value>| {
        let name = |letter: &Value| format!("{}>{}", letter["event"], letter["dead"]["module"]).replace('"', "");
        let mut names: Vec<_> = letters.iter().map(name).collect();
        names.sort();
        names.join(" ")
    };

    assert_eq!(names(listed(site, "--id 1 --module mail").await), "paid>mail placed>mail");
    assert_says(dead(site, "--drop --id 1").await.failed(2), &["several modules", "bank, shop"]);
    assert_says(dead(site, "--drop --id 3").await.failed(1), &["no dead letter", "\"3\""]);
    for bad in ["--drop --retry", "--drop --module a.*", "--drop shop..x"] {
        dead(site, bad).await.failed(2);
    }
    site.cli(&["events", "--drop"]).await.failed(2);
    assert_eq!(dead(site, "--drop --since 1ms").await.ok(), "");
    assert_eq!(stored(&node).await, 6);

    assert_eq!(names(listed(site, "bank --drop --id 1").await), "paid>audit paid>mail");
    assert_eq!(names(listed(site, "*.sent --drop --module mail --since 1h").await), "sent>mail");
    assert_eq!(listed(site, "--drop --module audit -n 1").await.len(), 1);
    assert_eq!(stored(&node).await, 2);
    assert_says(dead(site, "--drop").await.ok(), &["shop.placed  id 1  mail.record  dropped"]);
    assert_eq!(stored(&node).await, 0);
}

#[tokio::test]
async fn of_two_reactions_with_one_tool_each_has_its_letter_and_that_of_a_removed_one_stays() {
    let bus = jetstream().await;
    let node = node(&bus, "alpha", &reacting("audit", &[("shop.>", "record"), ("shop.order.*", "record")], "")).await;
    order(&node, "o-1", json!({"n": 1})).await;
    await_stored(&node, 2).await;
    node.site.configure(&[STREAM, &audit("")].concat());
    node.site.cli(&["reload"]).await.ok();
    mend(&node, "audit", "record").await;
    let before = node.journal("audit").calls("record").len();

    let shown = unsettled(dead(&node.site, "--retry").await);

    assert_says(shown, &["handled", "stays: alpha: audit no longer has the reaction that called record"]);
    assert_eq!((node.journal("audit").calls("record").len(), stored(&node).await), (before + 1, 1));
}

#[tokio::test]
async fn the_letter_of_a_module_that_no_node_serves_stays_until_it_is_dropped() {
    let bus = jetstream().await;
    let (alpha, beta) = (node(&bus, "alpha", &audit("")).await, node(&bus, "beta", "").await);
    order(&beta, "o-1", json!({})).await;
    await_stored(&beta, 1).await;
    alpha.stop().await;

    assert_says(unsettled(dead(&beta.site, "--retry").await), &["stays: no node serves the module audit"]);
    assert_eq!(stored(&beta).await, 1);

    dead(&beta.site, "--drop").await.ok();
    assert_eq!(stored(&beta).await, 0);
}

#[tokio::test]
async fn a_letter_without_its_data_stays_while_one_of_an_event_without_data_or_a_large_one_is_retried() {
    let bus = jetstream().await;
    let node = node(&bus, "alpha", &audit("")).await;
    for (id, length) in [("over", 40), ("large", 1000)] {
        let data = json!({"text": "x".repeat(1024 * 1024 - length - 20)}).to_string();
        node.request("mesh.event.shop.big", &[("ce-id", id)], data.as_bytes()).await;
    }
    order(&node, "empty", Value::Null).await;
    await_stored(&node, 3).await;
    assert_says(dead(&node.site, "--id over").await.ok(), &["null (too large to keep)  id over"]);
    assert_says(unsettled(dead(&node.site, "--retry --id large").await), &["failed again"]);
    mend(&node, "audit", "record").await;

    let shown = unsettled(dead(&node.site, "--retry").await);

    assert_says(shown, &["id over  audit.record  stays: alpha: the event's data was too large to keep"]);
    assert_eq!(listed(&node.site, "").await.iter().map(|letter| &letter["id"]).collect::<Vec<_>>(), ["over"]);
    let calls = node.journal("audit").calls("record");
    assert!(calls.iter().rev().take(2).any(|call| call["text"].as_str().is_some_and(|text| text.len() > 1_000_000)));
}

#[tokio::test]
async fn a_retry_of_an_exclusive_seats_verb_goes_to_the_holder_with_its_token() {
    let bus = jetstream().await;
    let keys = "exclusive_seats = ['scheduler']\nseat_lease = '10m'";
    let cron = module("cron", &["--tool", "scheduler.tick"], &(on(&[("shop.>", "scheduler.plan")]) + keys));
    let holder = node(&bus, "beta", &cron).await;
    let token = await_holder(&holder, "beta").await;
    let standby = node(&bus, "alpha", &cron).await;
    order(&holder, "o-1", json!({})).await;
    await_stored(&holder, 1).await;
    mend(&holder, "cron", "scheduler.plan").await;
    mend(&standby, "cron", "scheduler.plan").await;

    let refused = unsettled(dead(&holder.site, "--retry --node alpha").await);
    assert_says(refused, &["stays: alpha: it does not hold the exclusive seat of scheduler.plan"]);
    dead(&holder.site, "--retry").await.ok();

    let call = holder.journal("cron").received("tools/call").pop().unwrap();
    assert_eq!(call["params"]["_meta"]["mesh/fencing-token"], token);
    assert_eq!(standby.journal("cron").calls("scheduler.plan"), [Value::Null; 0]);
}

/// A node with one letter, whose tool holds each call until the file `go` exists.
async fn holding(bus: &Bus) -> Node {
    let node = node(bus, "alpha", &reacting("audit", &[("shop.>", "hold")], "")).await;
    order(&node, "o-1", json!({"file": node.site.path("go")})).await;
    node.journal("audit").await_calls("hold", 1).await;
    node.call("audit.crash", json!({})).await.failure("exited");
    await_stored(&node, 1).await;
    node
}

#[tokio::test]
async fn a_node_that_dies_in_a_retry_loses_no_letter_and_the_command_ends() {
    let bus = jetstream().await;
    let alpha = holding(&bus).await;
    let retry = alpha.site.spawn(&arguments("--retry"));
    alpha.journal("audit").await_calls("hold", 2).await;

    alpha.serve.end(Signal::KILL).await;

    assert_says(unsettled(retry.finish().await), &["unknown", "nobody answered"]);
    assert_eq!(stored(&alpha).await, 1);
    alpha.site.write("go", "");
    let beta = node(&bus, "beta", &reacting("audit", &[("shop.>", "hold")], "")).await;
    assert_says(dead(&beta.site, "--retry").await.ok(), &["handled"]);
}

#[tokio::test]
async fn a_retry_outlives_its_command_and_no_other_command_runs_the_letter_meanwhile() {
    let bus = jetstream().await;
    let node = holding(&bus).await;
    let first = node.site.spawn(&arguments("--retry"));
    node.journal("audit").await_calls("hold", 2).await;
    first.end(Signal::KILL).await;

    let mut commands = node.listen("mesh.node.alpha.ctl.retry").await;
    let second = node.site.spawn(&arguments("--retry"));
    commands.next().await;
    commands.next().await;
    node.site.write("go", "");

    assert_says(unsettled(second.finish().await), &["gone"]);
    assert_eq!((node.journal("audit").calls("hold").len(), stored(&node).await), (2, 0));
}

#[tokio::test]
async fn the_command_waits_for_a_tool_that_is_slower_than_its_patience_with_a_silent_node() {
    let bus = jetstream().await;
    let node = holding(&bus).await;
    let mut replies = node.listen("_INBOX.>").await;
    let retry = node.site.spawn(&arguments("--retry"));

    // The command gives up after five that are missed.
    for _ in 0..6 {
        while replies.next().await.header("Mesh-Progress").is_none() {}
    }
    node.site.write("go", "");

    assert_says(retry.finish().await.ok(), &["handled"]);
}

#[tokio::test]
async fn a_letter_that_a_dying_node_stored_anew_and_did_not_remove_counts_once() {
    let bus = jetstream().await;
    let node = node(&bus, "alpha", &audit("")).await;
    let mut letters = node.listen("mesh.dead.audit").await;
    order(&node, "o-1", json!({"n": 1})).await;
    let old = letters.next().await;
    await_stored(&node, 1).await;

    let mut record: Value = serde_json::from_str(old.header("Mesh-Dead").unwrap()).unwrap();
    record["replaces"] = json!(1);
    record["error"] = json!("the new cause");
    let (record, key) = (record.to_string(), format!("{}:1", old.header("Nats-Msg-Id").unwrap()));
    let headers = [("Mesh-Dead", record.as_str()), ("Nats-Msg-Id", &key), ("ce-id", "o-1")];
    node.request("mesh.dead.audit", &headers, old.text().as_bytes()).await;
    assert_eq!(stored(&node).await, 2);

    assert_eq!(dead(&node.site, "--json").await.json()["dead"]["error"], "the new cause");
    mend(&node, "audit", "record").await;
    assert_eq!(dead(&node.site, "--retry --json").await.json()["outcome"], "handled");
    assert_eq!(stored(&node).await, 0);
}

async fn make_2000_letters(node: &Node) {
    for _ in 0..4 {
        node.call("shop.publish", json!({"event": "tick", "count": 500})).await.ok();
    }
    await_stored(node, 2000).await;
}

#[tokio::test]
async fn thousands_of_letters_are_each_tried_once_even_by_a_module_with_a_short_queue() {
    let bus = jetstream().await;
    let node = node(&bus, "alpha", &audit("max_in_flight = 2\nmax_queued = 2")).await;
    make_2000_letters(&node).await;

    assert_eq!(unsettled(dead(&node.site, "--retry").await).matches("failed again").count(), 2000);
    assert_eq!(stored(&node).await, 2000);

    mend(&node, "audit", "record").await;
    let before = node.journal("audit").calls("record").len();
    assert_eq!(listed(&node.site, "--retry").await.len(), 2000);
    assert_eq!((node.journal("audit").calls("record").len(), stored(&node).await), (before + 2000, 0));
}

#[tokio::test]
async fn a_list_ends_when_its_last_letters_are_dropped_while_it_is_read() {
    let bus = jetstream().await;
    let node = node(&bus, "alpha", &audit("")).await;
    make_2000_letters(&node).await;

    let client = mesh_client::Client::connect(&bus.url()).await.unwrap();
    let letters = client.dead_letters(None).await.unwrap();
    dead(&node.site, "--drop").await.ok();

    let letters: Vec<_> = mesh_testkit::soon("the list ends", futures_util::StreamExt::collect(letters)).await;
    assert!(letters.len() < 2000 && letters.iter().all(Result::is_ok));
}

#[tokio::test]
async fn a_node_of_an_older_release_is_named_and_sent_nothing() {
    let bus = jetstream().await;
    let alpha = node(&bus, "alpha", &audit("")).await;
    order(&alpha, "o-1", json!({})).await;
    await_stored(&alpha, 1).await;
    let mut status = alpha.request("mesh.node.alpha.ctl.status", &[], b"").await.ok();
    status.as_object_mut().unwrap().remove("features");
    alpha.stop().await;

    let mut commands = alpha.listen("mesh.node.alpha.ctl.*").await;
    let retry = alpha.site.spawn(&arguments("--retry --node alpha"));
    let asked = commands.next().await;
    alpha.nats().publish(asked.0.reply.unwrap(), status.to_string().into()).await.unwrap();

    assert_says(unsettled(retry.finish().await), &["stays: alpha: its release cannot retry or drop", "upgrade it"]);
    assert!(commands.arrived().is_empty());
}

#[tokio::test]
async fn neither_an_events_headers_nor_a_commands_body_choose_what_a_retry_calls() {
    let bus = jetstream().await;
    let node = node(&bus, "alpha", &audit("")).await;
    let forged = json!({
        "format": 1, "event": "bank.forged", "module": "audit", "tool": "who", "deliveries": 1, "error": "",
    });
    let forged = forged.to_string();
    let headers = [("Mesh-Dead", forged.as_str()), ("mesh-dead", &forged), ("nats-msg-id", "x:1"), ("ce-id", "o-1")];
    node.request("mesh.event.shop.real", &headers, br#"{"n":1}"#).await;
    await_stored(&node, 1).await;
    assert_eq!(listed(&node.site, "").await[0]["dead"]["event"], "shop.real");
    mend(&node, "audit", "record").await;
    let retry = |body: Value| node.request("mesh.node.alpha.ctl.retry", &[], body.to_string().as_bytes());

    retry(json!({"module": "audit"})).await.failure("bad_request");
    retry(json!({"module": "shop", "sequence": 1})).await.failure("bad_request");
    retry(json!({"module": "audit", "sequence": 1, "id": "o-2"})).await.failure("bad_request");
    assert_eq!(retry(json!({"module": "audit", "sequence": 2})).await.ok(), json!({"outcome": "gone"}));
    let body = json!({"module": "audit", "sequence": 1, "tool": "who", "event": "bank.forged", "data": {"n": 2}});
    assert_eq!(retry(body).await.ok(), json!({"outcome": "handled"}));

    let call = node.journal("audit").received("tools/call").pop().unwrap()["params"].take();
    let meta = json!({"mesh/event": "shop.real", "mesh/event-id": "o-1"});
    assert_eq!(call, json!({"name": "record", "arguments": {"n": 1}, "_meta": meta}));
}

#[tokio::test]
async fn each_retry_and_drop_is_audited_and_access_rules_hide_no_module_from_them() {
    let bus = jetstream().await;
    let audit = reacting("audit", &[("shop.>", "who")], "[[modules.audit.access]]\ncallers = ['ann']");
    let node = node(&bus, "alpha", &format!("audit.file = 'audit.jsonl'\n{audit}")).await;
    order(&node, "o-1", json!([1])).await;
    await_stored(&node, 1).await;

    assert_says(unsettled(dead(&node.site, "--retry").await), &["failed again: the arguments must be"]);
    dead(&node.site, "--drop").await.ok();

    assert_says(node.stop().await.stderr, &[r#"its dead letter of "shop.order.placed" with the id "o-1" was dropped"#]);
    let records = std::fs::read_to_string(node.site.path("audit.jsonl")).unwrap();
    for verb in ["retry", "drop"] {
        let line = records.lines().find(|line| line.contains(&format!("ctl/{verb}"))).unwrap();
        assert_says(line, &[r#""caller":"operator""#, r#""module":"audit""#]);
    }
}

#[tokio::test]
async fn letters_are_retried_and_dropped_in_a_jetstream_domain() {
    let bus = BusOptions { config: "jetstream { domain: hub }".into(), jetstream: true, old: false }.start().await;
    let site = site().on(&bus).env("MESH_TOOLS_BUS__JETSTREAM_DOMAIN", "hub");
    let node = site.serve(&[STREAM, &audit(""), &module("shop", &[], "")].concat()).await;
    order(&node, "o-1", json!({})).await;
    await_stored(&node, 1).await;

    assert_says(unsettled(dead(&site, "--retry").await), &["failed again"]);
    dead(&site, "--drop").await.ok();
    assert_eq!(stored(&node).await, 0);
}
