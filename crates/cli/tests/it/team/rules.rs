//! Access rules at work on a node, and as `can` and `check` explain them.

use super::{call_as, control, reload, request_as, status};
use crate::{assert_says, mesh, shop, site};
use mesh_testkit::{Bus, eventually, json, module};

fn rule(keys: &str) -> String {
    format!("[[modules.shop.access]]\n{keys}\n")
}

/// The puppet's flags for a list in which these two tools are read-only or not.
fn listing(who: bool, echo: bool) -> String {
    let tool = |name, read_only| json!({"name": name, "annotations": {"readOnlyHint": read_only}});
    json!({"tools": [tool("who", who), tool("echo", echo), {"name": "hold"}]}).to_string()
}

#[tokio::test]
async fn groups_conditions_and_rates_decide_a_call() {
    let rules = [
        rule("callers = ['group:ops']"),
        rule("callers = ['*']\ntools = ['e*']\nwhen = 'args.amount <= 100'\nrate = '2/1h'"),
    ];
    let (_bus, node) = mesh(&format!("callers.groups.ops = ['ann']\n{}", module("shop", &[], &rules.concat()))).await;
    let much = json!({"amount": 101});

    call_as(&node, "ann", "shop.echo", much.clone()).await.ok();
    let login = [("Mesh-Caller", "cy"), ("Mesh-Groups", "x%2Cy,ops")];
    request_as(&node, "gateway", "tool.shop.echo", &login, much.clone()).await.ok();
    assert_eq!(call_as(&node, "bob", "shop.echo", much).await.failure("forbidden"), "bob may not call shop.echo");
    let twice = node.request("mesh.as.bob.tool.shop.echo", &[], br#"{"amount":1,"Amount":1000}"#).await;
    assert_says(twice.failure("bad_request"), &["amount", "twice"]);

    call_as(&node, "bob", "shop.echo", json!({"amount": 1})).await.ok();
    let hint = call_as(&node, "bob", "shop.ewho", json!({"amount": 1})).await.failure("unknown_tool");
    assert!(!hint.contains(r#""who""#), "{hint}");

    let limited = call_as(&node, "bob", "shop.echo", json!({"amount": 1})).await;
    limited.failure("busy");
    let wait: u64 = limited.header("Mesh-Retry-After-Ms").unwrap().parse().unwrap();
    assert!((1_500_000..=1_800_000).contains(&wait), "{wait}");
    call_as(&node, "dee", "shop.echo", json!({"amount": 1})).await.ok();
}

#[tokio::test]
async fn a_reload_applies_rules_and_groups_without_a_swap_and_a_broken_rule_changes_nothing() {
    let (_bus, node) = shop(&[], "").await;
    let pid = node.call("shop.who", json!({})).await.ok()["pid"].take();
    let mut events = node.listen("mesh.node.alpha.lifecycle.shop").await;
    let ruled = module("shop", &[], &rule("callers = ['group:ops']\ntools = ['who', 'woh']"));

    for (member, other) in [("ann", "bob"), ("bob", "ann")] {
        let report = reload(&node, &format!("callers.groups.ops = ['{member}']\n{ruled}")).await;
        assert_eq!((&report["access"], &report["changed"]), (&json!(["shop"]), &json!([])));
        assert_says(report["warnings"].to_string(), &["woh", "matches no tool"]);
        assert_eq!(events.next().await.json()["event"], "access");
        assert_eq!(call_as(&node, member, "shop.who", json!({})).await.ok()["pid"], pid);
        call_as(&node, other, "shop.who", json!({})).await.failure("forbidden");
    }

    node.site.configure(&module("shop", &[], &rule("callers = ['*']\nwhen = 'args.n <'")));
    assert_says(control(&node, "reload", json!({})).await.failure("bad_request"), &["access[0].when", "no CEL"]);
    call_as(&node, "ann", "shop.who", json!({})).await.failure("forbidden");

    reload(&node, &module("shop", &[], "")).await;
    assert_eq!(node.call("shop.who", json!({})).await.ok()["pid"], pid);
}

#[tokio::test]
async fn read_only_goes_by_the_list_of_the_child_that_gets_the_call() {
    let (bus, site) = (Bus::start().await, site());
    let open = site.path("open");
    site.install("run", &["--list", &listing(true, false), "--await", &open]);
    let rules = [rule("callers = ['ann']"), rule("callers = ['bob']\nread_only = true")].concat();
    let node = site.on(&bus).launch(&format!("[modules.shop]\ncommand = './run'\nmax_in_flight = 1\n{rules}")).await;

    // Both come before the tools are known.
    let early = ["shop.who", "shop.echo"].map(|tool| call_as(&node, "bob", tool, json!({})));
    eventually("both wait", async || status(&node).await["queued"] == 2).await;
    node.site.write("open", "");
    let [reading, writing] = early;
    reading.await.ok();
    writing.await.failure("forbidden");

    // This one is granted by the old version's list, and then meets the new version.
    let _held = call_as(&node, "ann", "shop.hold", json!({}));
    node.journal("run").await_calls("hold", 1).await;
    let queued = call_as(&node, "bob", "shop.who", json!({}));
    eventually("it waits", async || status(&node).await["queued"] == 1).await;
    node.site.install("run", &["--list", &listing(false, true)]);
    queued.await.failure("forbidden");
    assert_eq!((node.journal("run").calls("who").len(), node.journal("run").calls("echo").len()), (1, 0));
}

#[tokio::test]
async fn a_reaction_passes_the_rules_and_check_says_so() {
    let keys = format!("on = [{{ event = 'notes.*', tool = 'who' }}]\n{}", rule("callers = []"));
    let (_bus, node) = mesh(&[module("shop", &[], &keys), module("notes", &[], "isolate = 'caller'")].concat()).await;
    node.serve.await_log("is ready: ").await;
    call_as(&node, "ann", "notes.publish", json!({"event": "made"})).await.ok();
    node.journal("shop").await_calls("who", 1).await;

    let checked = node.site.cli(&["check", "--config", "mesh.toml"]).await.ok();
    let warnings =
        ["names mean nothing on a bus without permissions", "passes its access rules", "every caller's child"];
    assert_says(checked, &warnings);
}

#[tokio::test]
async fn status_warns_of_a_copy_without_the_rules() {
    let (bus, alpha) = shop(&[], &rule("callers = ['ann']")).await;
    let _beta = site().named("beta").on(&bus).serve(&module("shop", &[], "isolate = 'caller'")).await;
    let warnings = ["shop on beta: this copy lacks the access rules", "shop on alpha: this copy lacks the isolate"];
    assert_says(alpha.site.cli(&["status"]).await.ok(), &warnings);
}

#[tokio::test]
async fn can_explains_each_rule_with_no_bus_and_launches_the_bundle_only_for_annotations() {
    let site = site();
    let rules = [
        rule("callers = ['group:ops']"),
        rule("callers = ['bob']\ntools = ['echo']\nwhen = 'args.amount <= 100'\nrate = '60/m'"),
        rule("callers = ['cy']\nread_only = true"),
    ];
    let shop = module("shop", &["--list", &listing(true, false)], &format!("deny = ['crash']\n{}", rules.concat()));
    site.configure(&format!("callers.groups.ops = ['ann']\n{shop}"));
    let can = async |words: &str| {
        site.cli(&[vec!["can"], words.split(' ').collect(), vec!["--config", "mesh.toml"]].concat()).await
    };

    assert_says(can("ann shop.who").await.ok(), &["allowed: ann may call shop.who (in ops)", "rule 1: grants it"]);
    assert_says(can(r#"bob shop.echo {"amount":5}"#).await.ok(), &["rule 2: grants it, 60 times in 1m"]);
    can("dee shop.who --group ops").await.ok();
    for (words, reasons) in [
        (r#"bob shop.echo {"amount":500}"#, ["forbidden: bob may not call shop.echo", "is false: args.amount <= 100"]),
        ("bob shop.echo", ["rule 1: is for other callers", "fails (No such key: amount)"]),
        (r#"bob shop.echo {"amount":5,"amount":6}"#, ["bad_request", "twice"]),
        ("anonymous shop.who", ["forbidden", "rule 3: is for other callers"]),
        ("ann shop.crash", ["unknown_tool", "deny"]),
    ] {
        let refused = can(words).await;
        refused.failed(1);
        assert_says(&refused.stdout, &reasons);
    }
    assert_says(can("ann shpo.who").await.failed(2), &["the nearest is shop"]);
    assert!(site.journal("shop").entries("start").is_empty());

    assert_eq!(can("cy shop.who --json").await.json()["allowed"], true);
    assert_says(can("cy shop.echo").await.stdout, &["forbidden", "readOnlyHint"]);
    assert_eq!(site.inhabitants(), [0u32; 0]);
}
