//! Calls over HTTP through the gateway, the bus and a node, beside the same calls made on the bus.

use crate::load::Run;
use crate::median;
use crate::rig::{Program, Rig, until};
use mesh_bench::{after, number};
use rustix::event::{PollFd, PollFlags, Timespec};
use serde_json::json;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);
const PATIENCE: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

/// A connection with at most one request open.
pub(crate) struct Connection {
    socket: TcpStream,
    received: Vec<u8>,
    accept: &'static str,
}

impl Connection {
    pub(crate) fn open(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).expect("the gateway listens");
        socket.set_nodelay(true).expect("a socket");
        Self { socket, received: Vec::new(), accept: "application/json, text/event-stream" }
    }

    /// For requests that may be slow, which the gateway would otherwise answer with a stream.
    pub(crate) fn without_streams(port: u16) -> Self {
        Self { accept: "application/json", ..Self::open(port) }
    }

    /// `session` is a header line, or empty.
    fn post(&mut self, session: &str, body: &str) {
        let request = format!(
            "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
             Accept: {}\r\n{session}Content-Length: {}\r\n\r\n{body}",
            self.accept,
            body.len()
        );
        self.socket.write_all(request.as_bytes()).expect("the gateway reads");
    }

    /// Reads once, and returns the response if that has completed it.
    fn read(&mut self) -> Option<String> {
        let mut chunk = [0; 4096];
        let count = self.socket.read(&mut chunk).expect("the gateway answers");
        assert!(count > 0, "the gateway has closed a connection");
        self.received.extend_from_slice(&chunk[..count]);

        let body = after(&self.received, "\r\n\r\n")?;
        let length = number(&self.received[after(&self.received, "content-length: ").expect("plain JSON")..]);
        let is_whole = self.received.len() >= body + length;
        is_whole.then(|| String::from_utf8(std::mem::take(&mut self.received)).expect("UTF-8"))
    }

    pub(crate) fn exchange(&mut self, session: &str, body: &str) -> String {
        self.post(session, body);
        std::iter::repeat_with(|| self.read()).flatten().next().unwrap_or_default()
    }

    /// Returns the header line that names the new session.
    pub(crate) fn open_session(&mut self) -> String {
        let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
        let response = self
            .exchange("", &json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}).to_string());
        let line = response.split_inclusive('\n').find(|line| line.starts_with("mcp-session-id")).expect("a session");

        self.exchange(line, r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
        line.to_owned()
    }
}

/// Keeps `width` calls in flight, in each of `sessions` in turn, until `is_done` of the time and the calls so far.
pub(crate) fn load(port: u16, sessions: &[String], width: usize, is_done: impl Fn(Duration, usize) -> bool) -> Run {
    let mut connections: Vec<_> = (0..width).map(|_| Connection::open(port)).collect();
    let mut open = vec![None; width];
    let mut micros = Vec::new();
    let mut calls = 0;
    let began = Instant::now();

    loop {
        for (connection, open) in connections.iter_mut().zip(&mut open) {
            if open.is_none() && !is_done(began.elapsed(), calls) {
                calls += 1;
                let stamp = format!("x{calls:055}");
                let params = format!(r#"{{"name":"echo","arguments":{{"p":"{stamp}"}}}}"#);
                *open = Some((stamp, Instant::now()));
                let body = format!(r#"{{"jsonrpc":"2.0","id":{calls},"method":"tools/call","params":{params}}}"#);
                connection.post(&sessions[calls % sessions.len()], &body);
            }
        }
        if open.iter().all(Option::is_none) {
            return Run::of(micros, 0, began.elapsed());
        }

        let mut polled: Vec<_> = connections.iter().map(|each| PollFd::new(&each.socket, PollFlags::IN)).collect();
        assert!(rustix::event::poll(&mut polled, Some(&PATIENCE)) != Ok(0), "a reply is missing");
        let readable: Vec<_> = (0..width).filter(|index| !polled[*index].revents().is_empty()).collect();
        for index in readable {
            if let Some(response) = connections[index].read() {
                let (stamp, sent) = open[index].take().expect("a call was answered twice");
                assert!(response.contains(&stamp), "a wrong reply: {response}");
                micros.push(sent.elapsed().as_secs_f64() * 1e6);
            }
        }
    }
}

pub(crate) fn run(rig: &Rig) {
    let _node = rig.simple_node("behind", json!({}));
    let (gateway, port) = rig.gateway(&["--module", "behind"]);
    until("the gateway listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    let mut connection = Connection::open(port);
    let one = [connection.open_session()];

    beside_the_bus(rig, port, &one);
    a_million_calls(&gateway, port, &one);

    let many: Vec<_> = (0..1000).map(|_| connection.open_session()).collect();
    let rate = |sessions| load(port, sessions, 32, |time, _| time >= ROUND).per_second;
    let (in_one, in_many): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (rate(&one), rate(&many))).unzip();
    let (in_one, in_many) = (median(in_one), median(in_many));
    println!(
        "\nOver 1,000 sessions in turn: {in_many:.0} calls/s ({:.2}× one session's), and {:.1} MiB.",
        in_many / in_one,
        gateway.memory() / 1024.0
    );
}

fn beside_the_bus(rig: &Rig, port: u16, session: &[String]) {
    let mut caller = rig.caller();
    println!("| | on the bus | through the gateway |\n| --- | --- | --- |");

    for (label, width) in [("64 B, 32 in flight: calls/s", 32), ("64 B, one at a time: p50 µs", 1)] {
        let figure = |run: Run| if width == 1 { run.p50 } else { run.per_second };
        let mut round = |_| {
            let direct = caller.load("mesh.tool.behind.echo", 64, width, ROUND);
            (figure(direct), figure(load(port, session, width, |time, _| time >= ROUND)))
        };
        let (direct, through): (Vec<_>, Vec<_>) = (0..ROUNDS).map(&mut round).unzip();
        crate::floor::row(label, &[median(direct), median(through)]);
    }
}

fn a_million_calls(gateway: &Program, port: u16, session: &[String]) {
    println!("\n| calls in one session | calls/s | the gateway's memory |\n| --- | --- | --- |");
    let mut first = None;

    for step in 1..=5 {
        let rate = load(port, session, 32, |_, calls| calls >= 200_000).per_second;
        let ratio = rate / *first.get_or_insert(rate);
        println!("| {} | {rate:.0} ({ratio:.2}×) | {:.1} MiB |", step * 200_000, gateway.memory() / 1024.0);
    }
}
