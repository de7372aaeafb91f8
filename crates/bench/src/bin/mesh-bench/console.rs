//! How quick the console's pages are with many modules, and what an open console costs a node.

use crate::floor::row;
use crate::median;
use crate::rig::{Rig, until};
use serde_json::json;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const SIZES: [usize; 2] = [10, 1000];
/// Each page's name, its path, and a text that shows it to be whole.
const PAGES: [(&str, &str, &str); 3] =
    [("the overview", "/", "/modules/m0"), ("a module", "/modules/m0", "name=echo"), ("calls", "/calls", ".echo")];
const LOADS: usize = 51;
const ROUNDS: usize = 5;
/// Long enough for the console to ask the node twice.
const ROUND: Duration = Duration::from_secs(4);

struct Browser {
    host: String,
    cookie: String,
}

impl Browser {
    fn enter(url: &str) -> Self {
        let (host, query) = url.trim_start_matches("http://").split_once('/').expect("a path");
        let mut browser = Self { host: host.to_owned(), cookie: String::new() };
        let response = browser.get(&format!("/{query}"));
        let cookie = response.split_once("set-cookie: ").and_then(|(_, rest)| rest.split(';').next());
        browser.cookie = cookie.expect("a cookie").to_owned();
        until("the console has seen the node", || browser.get("/").contains("/modules/m0"));
        browser
    }

    fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(&self.host).expect("the console listens");
        let request = format!("GET {path} HTTP/1.0\r\nHost: {}\r\nCookie: {}\r\n\r\n", self.host, self.cookie);
        let mut response = String::new();
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut response)).expect("a response");
        response
    }

    /// In milliseconds.
    fn time(&self, path: &str, expected: &str) -> f64 {
        let began = Instant::now();
        assert!(self.get(path).contains(expected), "{path} lacks {expected}");
        began.elapsed().as_secs_f64() * 1e3
    }
}

pub(crate) fn run(rig: &Rig) {
    let mut caller = rig.caller();
    let (mut times, mut rates, mut idle) = (vec![Vec::new(); PAGES.len()], Vec::new(), Vec::new());

    for count in SIZES {
        let node = rig.node("watched", (0..count).map(|n| (format!("m{n}"), json!({}))));
        for n in 0..count {
            assert_eq!(caller.ask(&format!("mesh.tool.m{n}.echo")).as_deref(), Ok("{}"));
        }

        let (console, url) = rig.console();
        let browser = Browser::enter(&url);
        for ((_, path, expected), times) in PAGES.iter().zip(&mut times) {
            times.push(median((0..LOADS).map(|_| browser.time(path, expected)).collect()));
        }
        let before = node.cpu();
        std::thread::sleep(5 * ROUND);
        idle.push((node.cpu() - before) / (5 * ROUND).as_micros() as f64 * 100.0);
        drop(console);

        let mut rate = || caller.load("mesh.tool.m0.echo", 64, 128, ROUND).per_second;
        let round = |_| {
            let alone = rate();
            let (_console, url) = rig.console();
            Browser::enter(&url);
            rate() / alone
        };
        rates.push(median((0..ROUNDS).map(round).collect()));
    }

    println!("| | {} modules | {} modules |\n| --- | --- | --- |", SIZES[0], SIZES[1]);
    for ((name, ..), times) in PAGES.iter().zip(times) {
        row(&format!("{name}: ms"), &times);
    }
    println!("| an idle node's CPU while it is watched | {:.2}% | {:.2}% |", idle[0], idle[1]);
    println!("| calls/s while it is watched, relative to unwatched | {:.2}× | {:.2}× |", rates[0], rates[1]);
}
