//! Calls to a module that is a URL, beside the same calls made straight to its server.

use crate::floor::row;
use crate::gateway::load;
use crate::median;
use crate::rig::Rig;
use serde_json::json;
use std::time::Duration;

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);
const CALLERS: usize = 1000;

pub(crate) fn run(rig: &Rig) {
    let (_server, port) = rig.server();
    let url = format!("http://127.0.0.1:{port}/mcp");
    let (_far, _near) = (rig.simple_node("far", json!({"url": url})), rig.simple_node("near", json!({})));
    let mut caller = rig.caller();

    println!("| | straight to the server | as a module | a bundle |\n| --- | --- | --- | --- |");
    for (label, width) in [("64 B, 32 in flight: calls/s", 32), ("64 B, one at a time: p50 µs", 1)] {
        let mut figures = [const { Vec::new() }; 3];
        for _ in 0..ROUNDS {
            let direct = load(port, &[String::new()], width, |time, _| time >= ROUND);
            let [far, near] =
                ["far", "near"].map(|name| caller.load(&format!("mesh.tool.{name}.echo"), 64, width, ROUND));
            for (samples, run) in figures.iter_mut().zip([direct, far, near]) {
                samples.push(if width == 1 { run.p50 } else { run.per_second });
            }
        }
        row(label, &figures.map(median));
    }

    let node = rig.simple_node("each", json!({"url": url, "isolate": "caller", "max_children": CALLERS}));
    let before = node.memory();
    for n in 0..CALLERS {
        assert_eq!(caller.ask(&format!("mesh.as.c{n}.tool.each.echo")).as_deref(), Ok("{}"));
    }
    println!("\nA session for each of {CALLERS} callers takes {:.0} KiB.", (node.memory() - before) / CALLERS as f64);
}
