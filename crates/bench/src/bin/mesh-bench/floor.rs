//! The node beside its floors, which take turns round after round.

use crate::load::Run;
use crate::median;
use crate::rig::{Program, Rig};
use serde_json::json;
use std::time::Duration;

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);

type Hosts = Vec<(&'static str, Program)>;
/// For each host, each round's run and the CPU time of one of its calls.
type Rounds = Vec<Vec<(Run, f64)>>;

fn rounds(rig: &Rig, hosts: &Hosts, size: usize, width: usize) -> Rounds {
    let (mut all, mut caller): (Rounds, _) = (hosts.iter().map(|_| Vec::new()).collect(), rig.caller());
    for _ in 0..ROUNDS {
        for ((name, host), runs) in hosts.iter().zip(&mut all) {
            let before = host.cpu();
            let run = caller.load(&format!("mesh.tool.{name}.echo"), size, width, ROUND);
            assert_eq!(run.refused, 0);
            let cpu = (host.cpu() - before) / run.calls;
            runs.push((run, cpu));
        }
    }
    all
}

/// One row: each host's figure, and its ratio to the first's.
pub(crate) fn row(label: &str, figures: &[f64]) {
    let digits = usize::from(figures[0] < 1000.0);
    let others: String =
        figures[1..].iter().map(|figure| format!(" {figure:.digits$} ({:.2}×) |", figure / figures[0])).collect();
    println!("| {label} | {:.digits$} |{others}", figures[0]);
}

fn medians(rounds: &Rounds, figure: impl Fn(&(Run, f64)) -> f64) -> Vec<f64> {
    rounds.iter().map(|runs| median(runs.iter().map(&figure).collect())).collect()
}

pub(crate) fn compare(rig: &Rig) {
    let hosts =
        vec![("relay", rig.floor("relay")), ("node", rig.simple_node("node", json!({}))), ("nats", rig.floor("nats"))];
    let memory = || hosts.iter().map(|(_, host)| host.memory() / 1024.0).collect::<Vec<_>>();
    // Long enough for whatever a host does now and then, such as a ping, to have been done.
    std::thread::sleep(Duration::from_secs(12));
    let idle = memory();
    println!("| | floor | mesh-tools | async-nats alone |\n| --- | --- | --- | --- |");
    let (many, one, large) =
        (rounds(rig, &hosts, 64, 128), rounds(rig, &hosts, 64, 1), rounds(rig, &hosts, 256 * 1024, 8));
    row("64 B, 128 in flight: calls/s", &medians(&many, |(run, _)| run.per_second));
    row("64 B, one at a time: p50 µs", &medians(&one, |(run, _)| run.p50));
    row("64 B, one at a time: p99 µs", &medians(&one, |(run, _)| run.p99));
    row("256 KiB, 8 in flight: calls/s", &medians(&large, |(run, _)| run.per_second));
    row("host CPU per small call: ns", &medians(&many, |(_, cpu)| cpu * 1e3));
    row("host memory, idle: MiB", &idle);
    row("host memory, after load: MiB", &memory());
}

pub(crate) fn growth(rig: &Rig) {
    let hosts = vec![("relay", rig.floor("relay")), ("node", rig.simple_node("node", json!({})))];
    println!("| calls/s | floor | mesh-tools |\n| --- | --- | --- |");
    for (size, width) in [(64, 12), (64, 128), (64, 1280), (2560, 8), (25_600, 8), (256_000, 8)] {
        row(
            &format!("{size} B, {width} in flight"),
            &medians(&rounds(rig, &hosts, size, width), |(run, _)| run.per_second),
        );
    }
}
