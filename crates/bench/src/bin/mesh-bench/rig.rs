//! The bus, the hosts under test, and what `/proc` says of them.

use crate::load::Caller;
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// The programs that have not been waited for, whose pids are therefore still their own.
static RUNNING: Mutex<Vec<Pid>> = Mutex::new(Vec::new());

fn stop(which: impl Fn(Pid) -> bool) {
    for pid in RUNNING.lock().unwrap_or_else(PoisonError::into_inner).extract_if(.., |pid| which(*pid)) {
        let _ = rustix::process::kill_process(pid, Signal::TERM);
    }
}

/// A program that is stopped when this is dropped.
pub(crate) struct Program(Child);

impl Drop for Program {
    fn drop(&mut self) {
        stop(|pid| pid == Pid::from_child(&self.0));
        let _ = self.0.wait();
    }
}

impl Program {
    pub(crate) fn start(program: impl AsRef<Path>, args: &[&str]) -> Self {
        Self::start_with(program, args, Stdio::null())
    }

    fn start_with(program: impl AsRef<Path>, args: &[&str], stdout: Stdio) -> Self {
        let mut command = Command::new(program.as_ref());
        command.args(args).env_remove("NATS_URL").stdout(stdout).stderr(Stdio::null());
        // These would turn traces on, or change what they cost.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_")) {
            command.env_remove(name);
        }
        let started = Self(command.spawn().unwrap_or_else(|error| panic!("{}: {error}", program.as_ref().display())));
        RUNNING.lock().unwrap_or_else(PoisonError::into_inner).push(Pid::from_child(&started.0));
        started
    }

    /// The host's own processes: itself and its keepers, without bundles.
    fn own(&self) -> Vec<PathBuf> {
        let children = tasks(&proc(self.0.id()))
            .flat_map(|task| read(&task, "children").split_whitespace().map(proc).collect::<Vec<_>>());
        let keepers = children.filter(|child| !read(child, "comm").starts_with("bench-"));
        keepers.chain([proc(self.0.id())]).collect()
    }

    /// The time that they have spent on a CPU, in microseconds.
    pub(crate) fn cpu(&self) -> f64 {
        self.own()
            .iter()
            .flat_map(|process| tasks(process))
            .map(|task| mesh_bench::number(read(&task, "schedstat").as_bytes()) as f64 / 1e3)
            .sum()
    }

    /// Their proportional set size, in KiB.
    pub(crate) fn memory(&self) -> f64 {
        self.rollup("Pss:")
    }

    /// The part of that which is not the program's file.
    pub(crate) fn heap(&self) -> f64 {
        self.rollup("Pss_Anon:")
    }

    fn rollup(&self, field: &str) -> f64 {
        let size =
            |rollup: String| mesh_bench::number(rollup.split_once(field).unwrap_or_default().1.trim_start().as_bytes());
        self.own().iter().map(|process| size(read(process, "smaps_rollup")) as f64).sum()
    }

    /// How many processes it is the parent of.
    pub(crate) fn children(&self) -> usize {
        tasks(&proc(self.0.id())).map(|task| read(&task, "children").split_whitespace().count()).sum()
    }

    pub(crate) fn descriptors(&self) -> usize {
        fs::read_dir(proc(self.0.id()).join("fd")).map_or(0, Iterator::count)
    }
}

fn proc(pid: impl ToString) -> PathBuf {
    Path::new("/proc").join(pid.to_string())
}

fn tasks(process: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(process.join("task")).into_iter().flatten().flatten().map(|task| task.path())
}

fn read(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap_or_default()
}

pub(crate) fn beside(name: &str) -> String {
    std::env::current_exe().expect("our own path").with_file_name(name).display().to_string()
}

pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + Duration::from_secs(300);
    while !holds() {
        assert!(Instant::now() < give_up, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").and_then(|probe| probe.local_addr()).expect("a free port").port()
}

pub(crate) struct Rig {
    port: u16,
    folder: tempfile::TempDir,
    _bus: Program,
}

impl Rig {
    pub(crate) fn start() -> Self {
        // A release build aborts at a panic, and drops nothing.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            stop(|_| true);
        }));
        let port = free_port();
        let bus = Program::start("nats-server", &["-a", "127.0.0.1", "-p", &port.to_string()]);
        until("the bus is up", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        Self { port, folder: tempfile::tempdir().expect("a temporary folder"), _bus: bus }
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub(crate) fn caller(&self) -> Caller {
        Caller::new(self.port)
    }

    /// `bench-floor` in one of its roles, answering on `mesh.tool.<role>.echo`.
    pub(crate) fn floor(&self, role: &str) -> Program {
        let (subject, port, bundle) = (format!("mesh.tool.{role}.echo"), self.port.to_string(), beside("bench-bundle"));
        let args = [role, &port, &subject, &bundle];
        let floor = Program::start(beside("bench-floor"), &args[..if role == "relay" { 4 } else { 3 }]);
        let mut caller = self.caller();
        until("the floor answers", || caller.ask(&subject).is_ok());
        floor
    }

    /// A node on which every module has started, or failed to. A module with no `command` or `url` is `bench-bundle`.
    pub(crate) fn node(&self, name: &str, modules: impl IntoIterator<Item = (String, Value)>) -> Program {
        self.node_with(name, json!({}), modules)
    }

    /// A file in the folder of the nodes' configurations.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The same as [`Rig::node`], with more of the node's own settings.
    pub(crate) fn node_with(
        &self,
        name: &str,
        mut config: Value,
        modules: impl IntoIterator<Item = (String, Value)>,
    ) -> Program {
        let with_command = |(module, mut keys): (String, Value)| {
            if keys.get("url").is_none() {
                keys.as_object_mut().expect("a table").entry("command").or_insert(beside("bench-bundle").into());
            }
            (module, keys)
        };
        let modules: serde_json::Map<_, _> = modules.into_iter().map(with_command).collect();
        let (file, url) = (self.folder.path().join(format!("{name}.json")), format!("nats://127.0.0.1:{}", self.port));
        config["node"] = name.into();
        config["state_dir"] = ".".into();
        config["bus"] = json!({"url": url});
        config["modules"] = modules.clone().into();
        fs::write(&file, config.to_string()).expect("a writable folder");
        let node = Program::start(beside("mesh-tools"), &["serve", "--config", &file.display().to_string()]);
        let mut caller = self.caller();
        for module in modules.keys() {
            let entry = format!("mesh.node.{name}.tools.{module}");
            until("the modules have started", || {
                caller.ask(&entry).is_ok_and(|entry| !entry.contains(r#""state":"starting""#))
            });
        }
        node
    }

    /// A gateway, and the loopback port that it is about to listen on.
    pub(crate) fn gateway(&self, flags: &[&str]) -> (Program, u16) {
        let (port, url) = (free_port(), format!("nats://127.0.0.1:{}", self.port));
        let args = ["mcp", "--bus", &url, "--http", &port.to_string()];
        (Program::start(beside("mesh-tools"), &[&args, flags].concat()), port)
    }

    /// A console, and the address that lets a browser in.
    pub(crate) fn console(&self) -> (Program, String) {
        let args = ["console", "--bus", &format!("nats://127.0.0.1:{}", self.port)];
        let mut console = Program::start_with(beside("mesh-tools"), &args, Stdio::piped());
        let url = BufReader::new(console.0.stdout.take().expect("a pipe")).lines().next();
        (console, url.and_then(Result::ok).expect("its address"))
    }

    /// `bench-server`, and the loopback port that it listens on.
    pub(crate) fn server(&self) -> (Program, u16) {
        let port = free_port();
        let server = Program::start(beside("bench-server"), &[&port.to_string()]);
        until("the server is up", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        (server, port)
    }

    /// A node whose one module has its name.
    pub(crate) fn simple_node(&self, name: &str, keys: Value) -> Program {
        self.node(name, [(name.to_owned(), keys)])
    }
}
