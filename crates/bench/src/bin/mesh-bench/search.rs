//! `search_tools` over 20,000 tools, beside a plain call through the same gateway.

use crate::gateway::Connection;
use crate::median;
use crate::rig::{Rig, until};
use serde_json::{Value, json};
use std::net::TcpStream;
use std::time::Instant;

const MODULES: usize = 20;
const TOOLS_EACH: usize = 1000;
const VOCABULARY: f64 = 5000.0;
const SAMPLES: usize = 2000;

/// Words that are as unevenly common as those of a language: the nth is about n times rarer than the first.
fn words(random: &mut fastrand::Rng, count: usize, between: &str) -> String {
    let words: Vec<_> = (0..count).map(|_| format!("word{}", VOCABULARY.powf(random.f64()) as usize)).collect();
    words.join(between)
}

fn tool(random: &mut fastrand::Rng, number: usize) -> Value {
    let parameter = |_| (words(random, 2, "_"), json!({"type": "string", "description": words(random, 8, " ")}));
    let properties: Value = (0..3).map(parameter).collect();
    json!({
        "name": format!("{}_{number}", words(random, 2, "_")),
        "description": words(random, 40, " "),
        "inputSchema": {"type": "object", "properties": properties},
    })
}

pub(crate) fn run(rig: &Rig) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut modules = Vec::new();
    for module in 0..MODULES {
        let mut tools: Vec<_> = (1..TOOLS_EACH).map(|number| tool(&mut random, number)).collect();
        tools.push(json!({"name": "echo", "inputSchema": {"type": "object"}}));
        let file = rig.path(&format!("tools{module}.json"));
        std::fs::write(&file, json!({"tools": tools}).to_string()).expect("a writable folder");
        modules.push((format!("many{module}"), json!({"args": [file]})));
    }

    let _node = rig.node("search", modules);
    let (gateway, port) = rig.gateway(&["--search", "--node", "search"]);
    until("the gateway listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut connection = Connection::open(port);
    let session = connection.open_session();

    let mut micros = |name: &str, arguments: Value, expected: &str| {
        let params = json!({"name": name, "arguments": arguments});
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
        let began = Instant::now();
        let response = connection.exchange(&session, &request);
        let micros = began.elapsed().as_secs_f64() * 1e6;
        assert!(response.contains(expected), "a wrong reply: {response}");
        micros
    };
    let found = format!(r#"}}],\"searched\":{}"#, MODULES * TOOLS_EACH);

    let before = gateway.memory();
    let first = micros("search_tools", json!({"query": "word1"}), &found);
    let commonest: Vec<_> = (1..=12).map(|rank| format!("word{rank}")).collect();
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..SAMPLES {
        samples[0].push(micros("many0__echo", json!({"p": "stamp"}), "stamp"));
        samples[1].push(micros("search_tools", json!({"query": words(&mut random, 6, " ")}), &found));
        samples[2].push(micros("search_tools", json!({"query": commonest.join(" ")}), &found));
    }

    let [plain, usual, worst] = samples.map(median);
    println!("| one at a time | p50 µs | plain calls |\n| --- | --- | --- |");
    for (label, time) in [("a plain call", plain), ("a search for 6 words", usual), ("for the 12 commonest", worst)] {
        println!("| {label} | {time:.0} | {:.1} |", time / plain);
    }
    let (before, after) = (before / 1024.0, gateway.memory() / 1024.0);
    println!("\nThe first search took {:.0} ms, and the gateway grew from {before:.0} to {after:.0} MiB.", first / 1e3);
}
