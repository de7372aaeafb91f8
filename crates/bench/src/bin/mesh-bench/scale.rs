//! Many modules, replicas, crashes, floods and events.

use crate::median;
use crate::rig::{Rig, beside, until};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const SECOND: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(10);

pub(crate) fn modules(rig: &Rig) {
    let (_single, mut caller) = (rig.simple_node("single", json!({})), rig.caller());
    println!(
        "| modules of 20 tools | ready in | memory each, keeper included | p50 beside one module's | CPU when idle |"
    );
    println!("| --- | --- | --- | --- | --- |");
    for count in [10, 100, 1000] {
        let began = Instant::now();
        let node = rig.node("many", (0..count).map(|n| (format!("m{n}"), json!({}))));
        let ready = began.elapsed();
        (0..count).for_each(|n| assert_eq!(caller.ask(&format!("mesh.tool.m{n}.echo")).as_deref(), Ok("{}")));
        let memory = node.memory() / f64::from(count);
        let mut p50 = |module| caller.load(&format!("mesh.tool.{module}.echo"), 64, 1, SECOND / 4).p50;
        let ratio = median((0..15).map(|_| p50("m5") / p50("single")).collect());
        let before = node.cpu();
        std::thread::sleep(IDLE);
        let idle = (node.cpu() - before) / IDLE.as_micros() as f64 * 100.0;
        println!("| {count} | {ready:.2?} | {memory:.0} KiB | {ratio:.2}× | {idle:.3}% of a core |");
    }
}

pub(crate) fn replicas(rig: &Rig) {
    let _node = rig.node("replicas", [1, 8].map(|count| (format!("r{count}"), json!({"replicas": count}))));
    let mut caller = rig.caller();
    let [_, one, eight] = ["r8", "r1", "r8"]
        .map(|module| caller.load(&format!("mesh.tool.{module}.slow"), 64, 32, 3 * SECOND).per_second);
    println!(
        "A serial bundle of 10 ms: {one:.0} calls/s with one replica, {eight:.0} with eight ({:.2}×).",
        eight / one
    );
}

/// From spawning the bundle to its answer to a first call, with no host.
fn own_start() -> std::io::Result<f64> {
    let began = Instant::now();
    let mut child = Command::new(beside("bench-bundle")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(std::io::ErrorKind::BrokenPipe)?;
    let mut answers = BufReader::new(stdout).lines();
    for rest in [r#"initialize"}"#, r#"tools/list"}"#, r#"tools/call","params":{"name":"echo","arguments":{}}}"#] {
        stdin.write_all(format!("{{\"id\":1,\"method\":\"{rest}\n").as_bytes())?;
        answers.next().ok_or(std::io::ErrorKind::UnexpectedEof)??;
    }
    let took = began.elapsed().as_secs_f64() * 1e3;
    drop(stdin);
    child.wait().map(|_| took)
}

pub(crate) fn crashes(rig: &Rig) {
    let (node, mut caller) = (rig.simple_node("crashing", json!({})), rig.caller());
    let (mut relaunches, mut starts) = (Vec::new(), Vec::new());
    println!("| crashes | descriptors | anonymous memory |\n| --- | --- | --- |");
    for cycle in 1..=5000 {
        assert!(caller.ask("mesh.tool.crashing.crash").is_err_and(|headers| headers.contains("502")));
        let began = Instant::now();
        assert_eq!(caller.ask("mesh.tool.crashing.echo").as_deref(), Ok("{}"));
        relaunches.push(began.elapsed().as_secs_f64() * 1e3);
        starts.push(own_start().expect("the bundle runs"));
        if [10, 1000, 2000, 3000, 4000, 5000].contains(&cycle) {
            println!("| {cycle} | {} | {:.0} KiB |", node.descriptors(), node.heap());
        }
    }
    let (relaunch, start) = (median(relaunches), median(starts));
    println!("\nA call that finds its child dead: {relaunch:.2} ms, of which the bundle's own start is {start:.2} ms.");
}

/// With few cores a flood slows everything on the machine, so the same flood at the floor shows what is not the node's.
pub(crate) fn flood(rig: &Rig) {
    let (node, _floor) =
        (rig.node("flood", ["quiet", "flooded"].map(|name| (name.to_owned(), json!({})))), rig.floor("relay"));
    let mut caller = rig.caller();
    println!(
        "| flood | its calls/s, answered + refused | a quiet module's p99 | the node's memory |\n| --- | --- | --- | --- |"
    );
    for (what, target, size, width) in [
        ("1,000 calls waiting for a slow tool", "flooded.slow", 64, 1000),
        ("200 calls of 256 kB waiting for it", "flooded.slow", 256_000, 200),
        ("64 B, 128 in flight, at full speed", "flooded.echo", 64, 128),
        ("the same at the floor, not at the node", "relay.echo", 64, 128),
        ("256 kB, past the queue, at full speed", "flooded.slow", 256_000, 400),
    ] {
        let quiet = caller.load("mesh.tool.quiet.echo", 64, 1, 2 * SECOND).p99;
        let (flood, during, memory) = std::thread::scope(|scope| {
            let flood = scope.spawn(|| rig.caller().load(&format!("mesh.tool.{target}"), size, width, 4 * SECOND));
            std::thread::sleep(SECOND);
            let (during, memory) = (caller.load("mesh.tool.quiet.echo", 64, 1, 2 * SECOND).p99, node.memory() / 1024.0);
            (flood.join().expect("the flood ends"), during, memory)
        });
        let rates = format!("{:.0} + {:.0}", flood.per_second, flood.refused as f64 / flood.calls * flood.per_second);
        println!(
            "| {what} | {rates} | {during:.0} µs ({:.1}× its quiet {quiet:.0}) | {memory:.0} MiB |",
            during / quiet
        );
    }
}

pub(crate) fn events(rig: &Rig) {
    let (_node, mut caller) = (rig.simple_node("events", json!({})), rig.caller());
    let rate = |_| {
        let began = Instant::now();
        assert_eq!(caller.ask("mesh.tool.events.publish").as_deref(), Ok("{}"));
        200_000.0 / began.elapsed().as_secs_f64()
    };
    println!("One bundle with 1,000 in flight: {:.0} accepted events/s.", median((0..5).map(rate).collect()));
}

pub(crate) fn python(rig: &Rig) {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bundles/python/run");
    let (began, mut caller) = (Instant::now(), rig.caller());
    let _node = rig.node("python", (0..50).map(|n| (format!("p{n}"), json!({"command": example}))));
    let mut catalogue = String::new();
    until("the catalogue comes", || caller.ask("mesh.node.python.tools").map(|answer| catalogue = answer).is_ok());
    let first_time = catalogue.matches(r#""launches":1,"error":null"#).count();
    println!(
        "{first_time} of 50 bundles on the official Python SDK came up at their first launch, in {:.1?}.",
        began.elapsed()
    );
}
