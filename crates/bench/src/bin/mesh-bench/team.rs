//! What names, rules and the audit log cost a call, and a child for each of many callers.

use crate::floor::row;
use crate::median;
use crate::rig::{Rig, until};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);
const CALLERS: usize = 1000;

/// Four nodes take turns. The first has none of this configured, and is called anonymously.
pub(crate) fn names(rig: &Rig) {
    let audited = |name: &str, rule: Value| {
        let settings = json!({"callers": {"groups": {"ops": ["ann"]}}, "audit": {"file": format!("{name}.jsonl")}});
        rig.node_with(name, settings, [(name.to_owned(), json!({"access": [rule]}))])
    };
    let when = "tool != 'echo' || size(args.n) <= 100";
    let hosts = [
        ("mesh.tool.plain.echo", rig.simple_node("plain", json!({}))),
        ("mesh.as.ann.tool.named.echo", rig.simple_node("named", json!({}))),
        ("mesh.as.ann.tool.rule.echo", audited("rule", json!({"callers": ["group:ops"], "tools": ["ec*"]}))),
        ("mesh.as.ann.tool.when.echo", audited("when", json!({"callers": ["group:ops"], "when": when}))),
    ];

    let mut caller = rig.caller();
    let mut calls = [0.0; 4];
    let (mut rates, mut cpus, mut p50s) = (vec![Vec::new(); 4], vec![Vec::new(); 4], vec![Vec::new(); 4]);
    for _ in 0..ROUNDS {
        for (index, (subject, host)) in hosts.iter().enumerate() {
            let before = host.cpu();
            let many = caller.load(subject, 64, 128, ROUND);
            cpus[index].push((host.cpu() - before) / many.calls * 1e3);
            let one = caller.load(subject, 64, 1, ROUND / 4);

            assert_eq!(many.refused + one.refused, 0);
            calls[index] += many.calls + one.calls;
            rates[index].push(many.per_second);
            p50s[index].push(one.p50);
        }
    }

    drop(hosts);
    for (name, calls) in [("rule", calls[2]), ("when", calls[3])] {
        let log = std::fs::File::open(rig.path(&format!("{name}.jsonl"))).expect("the audit file");
        assert_eq!(BufReader::new(log).split(b'\n').count(), calls as usize, "each call has one record");
    }

    println!("| | anonymous | named | with a rule, audited | with a `when` on its arguments, audited |");
    println!("| --- | --- | --- | --- | --- |");
    let medians = |samples: Vec<Vec<f64>>| samples.into_iter().map(median).collect::<Vec<_>>();
    row("64 B, 128 in flight: calls/s", &medians(rates));
    row("64 B, one at a time: p50 µs", &medians(p50s));
    row("host CPU per small call: ns", &medians(cpus));
}

pub(crate) fn callers(rig: &Rig) {
    let _shared = rig.simple_node("shared", json!({}));
    let node = rig.simple_node("own", json!({"isolate": "caller", "max_children": CALLERS}));
    let subjects = |module: &str| (0..CALLERS).map(|n| format!("mesh.as.c{n}.tool.{module}.echo")).collect::<Vec<_>>();
    let (own, shared) = (subjects("own"), subjects("shared"));
    let mut caller = rig.caller();

    let (began, before) = (Instant::now(), node.memory());
    assert_eq!(caller.load_each(&own, 64, Duration::from_millis(1)).refused, 0);
    let (all_served, memory) = (began.elapsed(), (node.memory() - before) / CALLERS as f64);
    let first = children(&mut caller);

    let mut rate = |subjects: &[String]| caller.load_each(subjects, 64, ROUND).per_second;
    let rates: Vec<_> = (0..ROUNDS).map(|_| (rate(&own), rate(&shared))).collect();
    let mut p50 = |subject: &str| caller.load(subject, 64, 1, ROUND / 4).p50;
    let lone = median((0..15).map(|_| p50(&own[5]) / p50(&shared[5])).collect());

    let began = Instant::now();
    assert_eq!(caller.ask_with("mesh.node.own.ctl.restart", br#"{"module":"own"}"#).as_deref(), Ok("{}"));
    let swap = began.elapsed();
    until("the old children are gone", || !first.iter().any(|pid| is_there(*pid)));
    let second = children(&mut caller);
    drop(node);
    assert!(!second.iter().any(|pid| is_there(*pid)), "a child has outlived the node");

    let ratio = median(rates.iter().map(|(own, shared)| own / shared).collect());
    let rate = median(rates.iter().map(|(own, _)| *own).collect());
    println!("| {CALLERS} callers, each with a child | |\n| --- | --- |");
    println!("| all first calls, sent at once, answered in | {all_served:.2?} |");
    println!("| the node's memory for each, keeper included | {memory:.0} KiB |");
    println!("| calls/s with one call each in flight | {rate:.0} ({ratio:.2}× a shared child's) |");
    println!("| one caller's p50 beside a shared child's | {lone:.2}× |");
    println!("| a swap of all | {swap:.2?} |");
}

/// The pids of the callers' children, of which each must have its own.
fn children(caller: &mut crate::load::Caller) -> BTreeSet<u64> {
    let status = caller.ask("mesh.node.own.ctl.status").expect("the node's status");
    let status: Value = serde_json::from_str(&status).expect("JSON");
    let rows = status["modules"][0]["children"].as_array().expect("a list of children");

    let pids: BTreeSet<_> = rows.iter().filter_map(|row| row["pids"][0].as_u64()).collect();
    assert_eq!(pids.len(), CALLERS);
    pids
}

fn is_there(pid: u64) -> bool {
    Path::new("/proc").join(pid.to_string()).exists()
}
