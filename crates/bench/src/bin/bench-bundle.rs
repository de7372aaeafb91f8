//! A bundle that costs next to nothing. It trusts its host to write `id` first, and its callers to nest no objects.
//!
//! `echo` answers with its arguments, `slow` does after 10 ms, `crash` exits, and `publish` answers once 200,000
//! events have been accepted. Sixteen more tools act as `echo`, which makes twenty. Given a file, it lists
//! the tools in that instead.

use mesh_bench::{Inbox, Outbox, after, number};
use std::fs::File;
use std::os::fd::AsFd;

const EVENTS: usize = 200_000;
const EVENTS_IN_FLIGHT: usize = 1000;
const PUBLISH: &[u8] =
    b"{\"jsonrpc\":\"2.0\",\"id\":0,\"method\":\"mesh/publish\",\"params\":{\"event\":\"tick\",\"data\":{\"n\":1}}}\n";

fn main() -> std::io::Result<()> {
    // The standard handles would buffer a second time.
    let mut stdin = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut stdout = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    let (mut inbox, mut outbox, mut publishing, mut accepted) = (Inbox::default(), Outbox::default(), 0, 0);
    while inbox.fill(&mut stdin) {
        while let Some(line) = inbox.line() {
            let Some(id) = after(line, "\"id\":").map(|at| number(&line[at..])) else { continue };
            let Some(method) = after(line, "\"method\":\"").map(|at| &line[at..]) else {
                assert!(after(line, "\"result\"").is_some(), "an event was refused");
                accepted += 1;
                match EVENTS - accepted {
                    0 => answer_text(&mut outbox, publishing, b"{}"),
                    left if left >= EVENTS_IN_FLIGHT => outbox.put(&[PUBLISH]),
                    _ => {}
                }
                continue;
            };
            let Some(tool) = method.strip_prefix(b"tools/call\",\"params\":{\"name\":\"") else {
                answer(&mut outbox, id, &[handshake(method).as_bytes()]);
                continue;
            };
            let rest = &tool[after(tool, "\"arguments\":").unwrap_or(0)..];
            let arguments = memchr::memchr(b'}', rest).map_or(rest, |end| &rest[..=end]);
            match tool[0] {
                b'c' => std::process::exit(1),
                b'p' => {
                    (publishing, accepted) = (id, 0);
                    outbox.put(&[PUBLISH; EVENTS_IN_FLIGHT]);
                }
                b's' => {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                    answer_text(&mut outbox, id, arguments);
                    outbox.flush(&mut stdout);
                }
                _ => answer_text(&mut outbox, id, arguments),
            }
        }
        outbox.flush(&mut stdout);
    }
    Ok(())
}

fn handshake(method: &[u8]) -> String {
    if !method.starts_with(b"tools/list") {
        return r#"{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}"#.to_owned();
    }
    if let Some(file) = std::env::args().nth(1) {
        return std::fs::read_to_string(file).expect("a list of tools");
    }
    let names =
        ["echo", "slow", "crash", "publish"].map(String::from).into_iter().chain((0..16).map(|n| format!("echo{n}")));
    let tools: Vec<_> = names.map(|name| format!(r#"{{"name":"{name}","inputSchema":{{"type":"object"}}}}"#)).collect();
    format!(r#"{{"tools":[{}]}}"#, tools.join(","))
}

fn answer(outbox: &mut Outbox, id: usize, result: &[&[u8]]) {
    outbox.put(&[b"{\"jsonrpc\":\"2.0\",\"id\":", itoa::Buffer::new().format(id).as_bytes(), b",\"result\":"]);
    outbox.put(result);
    outbox.put(&[b"}\n"]);
}

fn answer_text(outbox: &mut Outbox, id: usize, text: &[u8]) {
    outbox.put(&[b"{\"jsonrpc\":\"2.0\",\"id\":", itoa::Buffer::new().format(id).as_bytes()]);
    outbox.put(&[b",\"result\":{\"content\":[{\"type\":\"text\",\"text\":\""]);
    let mut done = 0;
    for at in memchr::memchr2_iter(b'"', b'\\', text) {
        outbox.put(&[&text[done..at], b"\\"]);
        done = at;
    }
    outbox.put(&[&text[done..], b"\"}]}}\n"]);
}
