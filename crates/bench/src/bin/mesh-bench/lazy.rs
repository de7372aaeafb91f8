//! A node with 10,000 lazy modules, beside one with 10.

use crate::gateway::Connection;
use crate::median;
use crate::rig::{Program, Rig, beside, free_port, until};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

const FEW: usize = 10;
const MANY: usize = 10_000;
/// As `bench-bundle` lists them.
const TOOLS_EACH: usize = 20;
/// A debug build on a busy machine needs many minutes for the first start.
const LONGEST_START: Duration = Duration::from_secs(30 * 60);
const IDLE: Duration = Duration::from_secs(10);
const ROUND: Duration = Duration::from_millis(250);
const ROUNDS: usize = 15;
/// How often a command or a list is timed.
const SAMPLES: usize = 3;

/// A column of the table: each figure with its row's label.
type Figures = Vec<(&'static str, String)>;

/// A node's configuration. Its modules are `<name>-0` and so on.
struct Setup<'a> {
    rig: &'a Rig,
    name: &'static str,
    count: usize,
}

pub(crate) fn run(rig: &Rig) {
    let (_small, of_few) = Setup { rig, name: "few", count: FEW }.measure();
    let (_large, of_many) = Setup { rig, name: "many-lazy", count: MANY }.measure();

    println!("| lazy modules of {TOOLS_EACH} tools | {FEW} | {MANY} |\n| --- | --- | --- |");
    for ((label, few), (_, many)) in of_few.iter().zip(&of_many) {
        println!("| {label} | {few} | {many} |");
    }

    let mut caller = rig.caller();
    let mut p50 = |node| caller.load(&format!("mesh.tool.{node}-0.echo"), 64, 1, ROUND).p50;
    let (few, many): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (p50("few"), p50("many-lazy"))).unzip();
    let ratio = median(few.iter().zip(&many).map(|(few, many)| many / few).collect());
    println!("| p50 of a warm call | {:.0} µs | {:.0} µs ({ratio:.2}×) |", median(few), median(many));
}

impl Setup<'_> {
    /// Returns the node of the later start, which still runs.
    fn measure(&self) -> (Program, Figures) {
        let mut figures = Figures::new();

        let (node, took) = self.start();
        figures.push(("ready at the first start, which launches each", format!("{took:.2?}")));
        assert_eq!(self.launched(), self.count);
        until("the bundles have been stopped", || node.children() == 0);
        figures.push(("memory after that", format!("{:.1} MiB", node.memory() / 1024.0)));
        drop(node);

        let (node, took) = self.start();
        figures.push(("ready at a later start", format!("{took:.2?}")));
        self.measure_idle(&node, &mut figures);
        figures.push(("modules launched again at that start", self.launched().to_string()));

        figures.push(("the first call to a module", format!("{:.1} ms", self.first_call())));
        figures.push(("`mesh-tools ls`", format!("{:.0} ms", self.command("ls"))));
        figures.push(("`mesh-tools status`", format!("{:.0} ms", self.command("status"))));
        self.measure_gateway(&mut figures);
        (node, figures)
    }

    /// Returns the node once `/readyz` says that it is ready, and how long that took.
    fn start(&self) -> (Program, Duration) {
        // Without `idle_timeout`, each bundle that the first start has launched would go on running.
        let module = json!({"command": beside("bench-bundle"), "start": "lazy", "idle_timeout": "1s"});
        let modules: Value = (0..self.count).map(|number| (self.module(number), module.clone())).collect();
        let port = free_port();
        let config = json!({
            "node": self.name,
            "state_dir": ".",
            "bus": {"url": self.rig.url()},
            "http": {"listen": format!("127.0.0.1:{port}")},
            "modules": modules,
        });
        let file = self.rig.path(&format!("{}.json", self.name));
        std::fs::write(&file, config.to_string()).expect("a writable folder");

        let began = Instant::now();
        let node = Program::start(beside("mesh-tools"), &["serve", "--config", &file.display().to_string()]);
        while !readiness(port).is_ok_and(|response| response.contains(" 200 OK\r\n")) {
            assert!(began.elapsed() < LONGEST_START, "gave up waiting until the node is ready");
            // Asking costs the node time, so a long start is asked about less often.
            std::thread::sleep(Duration::from_millis(1) + began.elapsed() / 200);
        }
        (node, began.elapsed())
    }

    fn module(&self, number: usize) -> String {
        format!("{}-{number}", self.name)
    }

    /// How many modules the node has launched. None may have failed, which would not keep the node from being ready.
    fn launched(&self) -> usize {
        let mut caller = self.rig.caller();
        let is_launched = |number: &usize| {
            let entry = caller.ask(&format!("mesh.tools.{}", self.module(*number))).expect("a module's entry");
            assert!(entry.contains(r#""error":null"#), "{entry:.400}");
            !entry.contains(r#""launches":0,"#)
        };
        (0..self.count).filter(is_launched).count()
    }

    fn measure_idle(&self, node: &Program, figures: &mut Figures) {
        // What follows a start is not idling.
        std::thread::sleep(IDLE / 5);
        let before = node.cpu();
        std::thread::sleep(IDLE);
        let share = (node.cpu() - before) / IDLE.as_micros() as f64;

        let memory = node.memory();
        figures.push(("memory when idle", format!("{:.1} MiB", memory / 1024.0)));
        figures.push(("the same for each module", format!("{:.1} KiB", memory / self.count as f64)));
        figures.push(("processes when idle, the node included", (1 + node.children()).to_string()));
        figures.push(("CPU when idle", format!("{:.3}% of a core", share * 100.0)));
    }

    /// The median, in milliseconds.
    fn first_call(&self) -> f64 {
        let mut caller = self.rig.caller();
        let call = |number| {
            let subject = format!("mesh.tool.{}.echo", self.module(number));
            millis(|| assert_eq!(caller.ask(&subject).as_deref(), Ok("{}")))
        };
        median((0..FEW).map(call).collect())
    }

    /// The median time of a command that prints a row for each module, in milliseconds.
    fn command(&self, verb: &str) -> f64 {
        let mut command = Command::new(beside("mesh-tools"));
        command.args([verb, "--bus", &self.rig.url(), "--node", self.name]).env_remove("NATS_URL");

        let mut run = || {
            let output = command.output().expect("mesh-tools runs");
            let rows = String::from_utf8_lossy(&output.stdout).lines().filter(|row| row.starts_with(self.name)).count();
            assert_eq!(rows, self.count, "{verb}: {}", String::from_utf8_lossy(&output.stderr));
        };
        median((0..SAMPLES).map(|_| millis(&mut run)).collect())
    }

    fn measure_gateway(&self, figures: &mut Figures) {
        let began = Instant::now();
        let (gateway, port) = self.rig.gateway(&["--node", self.name]);
        until("the gateway listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let mut connection = Connection::without_streams(port);
        let session = connection.open_session();

        let mut list = || {
            let response = connection.exchange(&session, r#"{"jsonrpc":"2.0","id":1,"method":"tools/list"}"#);
            let tools = memchr::memmem::find_iter(response.as_bytes(), "\"inputSchema\"").count();
            assert_eq!(tools, self.count * TOOLS_EACH, "{response:.400}");
        };
        list();
        figures.push(("from a gateway's start to its first `tools/list`", format!("{:.2?}", began.elapsed())));

        let later = median((0..SAMPLES).map(|_| millis(&mut list)).collect());
        figures.push(("a later `tools/list`", format!("{later:.1} ms")));
        figures.push(("the gateway's memory", format!("{:.1} MiB", gateway.memory() / 1024.0)));
    }
}

fn readiness(port: u16) -> std::io::Result<String> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    socket.write_all(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;

    let mut response = String::new();
    socket.read_to_string(&mut response)?;
    Ok(response)
}

fn millis(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}
