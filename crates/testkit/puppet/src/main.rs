//! A scriptable bundle. This file is its start and its side of MCP; README.md lists what it can be told.

mod descendants;
mod flags;
mod library;
mod tools;
mod wire;

use flags::FLAGS;
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use std::{io, path::Path, process, thread};

/// Nothing here waits longer, so that a failed test leaves nothing for long.
const LIFETIME: Duration = Duration::from_secs(120);
const STATELESS: &str = "2026-07-28";

fn main() {
    if let Some(shape) = FLAGS.one("be") {
        return descendants::be(shape);
    }
    let mut terms = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM]).unwrap();
    thread::spawn(move || {
        for signal in terms.forever() {
            wire::record("term", "null");
            if !FLAGS.has("ignore-term") {
                signal_hook::low_level::emulate_default_handler(signal).unwrap();
            }
        }
    });
    start();
    for line in io::stdin().lines().map_while(Result::ok) {
        let Ok(message) = serde_json::from_str::<Value>(&line) else {
            wire::record("garbage", &json!(line).to_string());
            continue;
        };
        wire::record("received", &line);
        receive(message, line);
    }
    wire::record("eof", "null");
    if FLAGS.has("linger") {
        thread::sleep(LIFETIME);
    }
}

fn start() {
    FLAGS.all("say").for_each(|text| eprintln!("{text}"));
    let shapes = FLAGS.all("descend").flat_map(|shapes| shapes.split(','));
    wire::record("start", &json!(shapes.map(descendants::start).collect::<Vec<_>>()).to_string());
    thread::sleep(Duration::from_millis(FLAGS.number("delay").unwrap_or(0)));
    FLAGS.all("await").for_each(await_file);
    FLAGS.all("announce").for_each(|text| eprintln!("{text}"));
    if let Some(code) = FLAGS.number("exit") {
        process::exit(code as i32);
    }
    if let Some(millis) = FLAGS.number("crash-after") {
        thread::spawn(move || {
            thread::sleep(Duration::from_millis(millis));
            eprintln!("fatal: its time is up");
            process::exit(1);
        });
    }
}

fn await_file(path: &str) {
    let began = Instant::now();
    while !Path::new(path).exists() && began.elapsed() < LIFETIME {
        thread::sleep(Duration::from_millis(5));
    }
}

fn receive(message: Value, line: String) {
    let (id, params) = (&message["id"], &message["params"]);
    let Some(method) = message["method"].as_str() else { return wire::answered(message) };
    if id.is_null() || FLAGS.all("ignore").any(|ignored| ignored == method) {
        return;
    }
    let revision = FLAGS.one("revision").unwrap_or("2025-11-25");
    let stateless = FLAGS.is_stateless();
    if stateless && params["_meta"]["io.modelcontextprotocol/protocolVersion"] != STATELESS {
        let error = json!({"code": -32022, "message": "unsupported revision", "data": {"supported": [STATELESS]}});
        wire::reply(id, "error", error);
        if FLAGS.has("brittle") {
            process::exit(1);
        }
        return;
    }
    let info = json!({"name": "puppet", "version": FLAGS.version()});
    let mut capabilities = json!({"tools": {"listChanged": true}, "logging": {}});
    if FLAGS.has("no-tools") {
        capabilities = json!({});
    } else if FLAGS.has("library") {
        capabilities = library::capabilities();
    }

    let mut result = match (method, stateless) {
        ("initialize", false) => json!({"protocolVersion": revision, "capabilities": capabilities, "serverInfo": info}),
        ("ping" | "logging/setLevel", false) => json!({}),
        ("server/discover", true) => json!({
            "resultType": "complete", "supportedVersions": [STATELESS], "capabilities": capabilities,
            "_meta": {"io.modelcontextprotocol/serverInfo": info},
        }),
        ("subscriptions/listen", true) => return,
        ("tools/list", _) => {
            let number = params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
            return wire::reply(id, "result", tools::page(number));
        }
        ("tools/call", _) => return tools::call(message, line),
        _ if FLAGS.has("library") && library::answer(method, id, params) => return,
        _ => return wire::reply(id, "error", json!({"code": -32601, "message": format!("no method {method}")})),
    };
    if FLAGS.has("library") && matches!(method, "initialize" | "server/discover") {
        result["instructions"] = json!("Read the notes first.");
    }
    wire::reply(id, "result", result);
}
