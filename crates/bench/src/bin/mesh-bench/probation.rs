//! What a probation and health calls cost a call.

use crate::floor::row;
use crate::median;
use crate::rig::Rig;
use serde_json::{Value, json};
use std::time::Duration;

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(1);

/// Three nodes take turns. The second counts calls for its next version to be compared with, and the third judges them.
pub(crate) fn run(rig: &Rig) {
    let keys = json!({"probation": "1h", "health": {"tool": "echo", "every": "1s"}});
    let mut caller = rig.caller();

    // Other settings are a second version, since a node that starts again finds the first in its state folder.
    drop(rig.simple_node("judged", json!({"env": {"VERSION": "1"}})));
    let hosts = [("off", json!({})), ("proven", keys.clone()), ("judged", keys)];
    let hosts = hosts.map(|(name, keys)| (format!("mesh.tool.{name}.echo"), rig.simple_node(name, keys)));

    let versions = caller.ask_with("mesh.node.judged.ctl.versions", br#"{"module":"judged"}"#).expect("its versions");
    let versions: Value = serde_json::from_str(&versions).expect("JSON");
    assert!(versions["probation_ends"].is_string(), "it is not on probation: {versions}");

    let (mut rates, mut cpus) = (vec![Vec::new(); hosts.len()], vec![Vec::new(); hosts.len()]);
    for _ in 0..ROUNDS {
        for (index, (subject, host)) in hosts.iter().enumerate() {
            let before = host.cpu();
            let load = caller.load(subject, 64, 128, ROUND);
            assert_eq!(load.refused, 0);
            cpus[index].push((host.cpu() - before) / load.calls * 1e3);
            rates[index].push(load.per_second);
        }
    }

    println!("| | neither key | both, on a proven version | both, on probation |\n| --- | --- | --- | --- |");
    let medians = |samples: Vec<Vec<f64>>| samples.into_iter().map(median).collect::<Vec<_>>();
    row("64 B, 128 in flight: calls/s", &medians(rates));
    row("host CPU per small call: ns", &medians(cpus));
}
