//! Servers on the official SDKs, as modules.

use super::{desk, fixture, start_error};
use crate::door::tls::certificate;
use crate::gateway_clients::{SDK_2, python};
use crate::{assert_says, site};
use futures_util::future::join_all;
use mesh_testkit::{Bus, Node, Port, Running, Signal, Site, eventually, json, repository, tool};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::LazyLock;
use std::{fs, path::PathBuf};
use tokio::net::TcpStream;

const SESSIONS: &str = "2025-11-25";
const STATELESS: &str = "2026-07-28";
const CALLERS: usize = 16;

static GO_SERVER: LazyLock<PathBuf> = LazyLock::new(|| {
    let binary = repository().join("target/go-server");
    let mut go = Command::new(tool("go"));
    let built = go.current_dir(fixture("go")).args(["build", "-buildvcs=false", "-o"]).arg(&binary).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    binary
});

async fn start(site: &Site, language: &str, mode: &str, port: &Port, more: &[&str]) -> Running {
    let mut command = match language {
        "python" => site.program(python()),
        "typescript" => site.program("node"),
        _ => site.program(&*GO_SERVER),
    };
    match language {
        "python" => command.arg("-B").arg(fixture("server.py")),
        "typescript" => command.arg(fixture("server.cjs")).env("NODE_PATH", repository().join(SDK_2)),
        _ => &mut command,
    };

    let server = Running::spawn(command.args([mode, &port.number().to_string()]).args(more));
    eventually("the server listens", async || {
        assert!(server.process().is_alive());
        TcpStream::connect(("127.0.0.1", port.number())).await.is_ok()
    })
    .await;
    server
}

fn url(mode: &str, port: &Port) -> String {
    format!("http://127.0.0.1:{}/{}", port.number(), if mode == "sse" { "sse" } else { "mcp" })
}

/// Each case is a mode of the server, the module's keys, and the revision that they must agree on.
async fn serves(language: &str, cases: &[(&str, &str, &str)]) {
    for (mode, keys, revision) in cases {
        let (bus, port) = (Bus::start().await, Port::free());
        let site = site().on(&bus);
        let _server = start(&site, language, mode, &port, &[]).await;
        let node = site.serve(&desk(&url(mode, &port), keys)).await;

        let entry = node.entry("desk").await;
        let (case, expected) = (format!("{mode} {keys}: {entry}"), (json!("ready"), json!(revision), json!([])));
        assert_eq!((entry["state"].clone(), entry["revision"].clone(), entry["pids"].clone()), expected, "{case}");

        let mut progress = node.listen("_INBOX.progress").await;
        let added = node.call_with("desk.add", &[("Mesh-Progress-To", "_INBOX.progress")], json!({"a": 2, "b": 3}));
        assert_eq!(added.await.ok(), json!({"sum": 5}), "{case}");
        if *mode != "json" {
            assert_eq!(progress.next().await.json()["total"].as_f64(), Some(2.0), "{case}");
        }

        node.call("desk.add", json!({"a": 2})).await.failure("tool_error");
        let read = node.request("mesh.mcp.desk.resources.read", &[], br#"{"uri":"memo://greeting"}"#).await.ok();
        assert_eq!(read["contents"][0]["text"], "hello", "{case}");

        let log = node.stop().await.stderr;
        assert!(!log.contains("WARN"), "{case}: {log}");
    }
}

#[tokio::test]
async fn a_python_server_is_served_in_each_of_its_modes() {
    let cases = [
        ("stream", "", SESSIONS),
        ("stream", "stateless = true", STATELESS),
        ("json", "transport = 'sse'", SESSIONS),
        ("sessionless", "", SESSIONS),
        ("sse", "", SESSIONS),
    ];
    serves("python", &cases).await;
}

#[tokio::test]
async fn a_typescript_server_is_served_in_each_of_its_modes() {
    let cases = [
        ("stream", "", SESSIONS),
        ("json", "stateless = true", SESSIONS),
        ("sessionless", "", SESSIONS),
        ("stateless", "", STATELESS),
    ];
    serves("typescript", &cases).await;
}

#[tokio::test]
async fn a_go_server_is_served_in_each_of_its_modes() {
    let cases = [
        ("stream", "", SESSIONS),
        ("json", "", SESSIONS),
        ("sessionless", "stateless = true", STATELESS),
        ("sse", "", SESSIONS),
        ("sse", "transport = 'sse'", SESSIONS),
    ];
    serves("go", &cases).await;
}

/// What became of the calls that [`CALLERS`] callers made one after another, each with an id of its own.
#[derive(Default)]
struct Load {
    sent: Cell<usize>,
    answered: RefCell<BTreeSet<usize>>,
    lost: RefCell<Vec<String>>,
    is_over: Cell<bool>,
}

impl Load {
    async fn call(&self, node: &Node) {
        while !self.is_over.get() {
            let id = self.sent.replace(self.sent.get() + 1);
            let reply = node.call("desk.note", json!({"id": id})).await;
            match reply.kind() {
                None => drop(self.answered.borrow_mut().insert(id)),
                Some(_) => self.lost.borrow_mut().push(reply.failure("exited")),
            }
        }
    }

    async fn await_more(&self) {
        let wanted = self.answered.borrow().len() + 200;
        eventually("calls are answered", async || self.answered.borrow().len() >= wanted).await;
    }
}

/// No call may be lost but those that were at the server, or on their way to it, when it went: each is `exited`, and a
/// kill costs each caller at most one. A server that stops gracefully may close a connection under a second call too.
async fn restart_under_load(language: &str, mode: &str, signal: Signal) {
    let (bus, port, load) = (Bus::start().await, Port::free(), Load::default());
    let site = site().on(&bus);
    let first = start(&site, language, mode, &port, &[]).await;
    let node = site
        .serve(&desk(&url(mode, &port), "reconnect_timeout = '1m'\ncall_timeout = '1m'\nhandshake_timeout = '1m'"))
        .await;

    let restart = async {
        load.await_more().await;
        if signal == Signal::KILL {
            // While the kernel closes a dying server's sockets one by one, the rest still take calls.
            node.process().signal(Signal::STOP);
        }
        first.end(signal).await;
        node.process().signal(Signal::CONT);

        let second = start(&site, language, mode, &port, &[]).await;
        load.await_more().await;
        load.is_over.set(true);
        second
    };
    let (_second, _) = tokio::join!(restart, join_all((0..CALLERS).map(|_| load.call(&node))));

    let ran: Vec<usize> =
        fs::read_to_string(site.path("notes")).unwrap().lines().map(|id| id.parse().unwrap()).collect();
    let distinct: BTreeSet<_> = ran.iter().copied().collect();
    assert_eq!(ran.len(), distinct.len(), "{mode}: a call ran twice");
    assert!(load.answered.borrow().is_subset(&distinct), "{mode}");

    let lost = load.lost.take();
    assert!(signal == Signal::TERM || lost.len() <= CALLERS, "{mode}: {lost:#?}");
    for cause in lost {
        assert_says(cause, &["desk's server at http://127.0.0.1:"]);
    }
}

#[tokio::test]
async fn a_python_server_that_is_restarted_under_load_loses_only_the_calls_that_it_had() {
    restart_under_load("python", "stream", Signal::KILL).await;
    restart_under_load("python", "json", Signal::TERM).await;
}

#[tokio::test]
async fn a_typescript_server_that_is_restarted_under_load_loses_only_the_calls_that_it_had() {
    for mode in ["stream", "stateless"] {
        restart_under_load("typescript", mode, Signal::KILL).await;
    }
}

#[tokio::test]
async fn a_go_server_that_is_restarted_under_load_loses_only_the_calls_that_it_had() {
    for mode in ["stream", "json", "sse"] {
        restart_under_load("go", mode, Signal::KILL).await;
    }
}

#[tokio::test]
async fn a_server_that_comes_back_in_another_mode_is_greeted_again() {
    let changes = [
        ("python", "sessionless", "stream"),
        ("typescript", "stateless", "stream"),
        ("typescript", "sessionless", "stateless"),
        ("go", "sessionless", "stream"),
    ];
    for (language, before, after) in changes {
        let (bus, port) = (Bus::start().await, Port::free());
        let site = site().on(&bus);
        let first = start(&site, language, before, &port, &[]).await;
        let node = site.serve(&desk(&url(before, &port), "reconnect_timeout = '1m'")).await;

        first.end(Signal::KILL).await;
        let _second = start(&site, language, after, &port, &[]).await;
        assert_eq!(node.call("desk.add", json!({"a": 2, "b": 3})).await.ok()["sum"], 5, "{language} {after}");
    }
}

#[tokio::test]
async fn each_side_of_tls_is_checked_and_its_failure_named() {
    let (bus, port) = (Bus::start().await, Port::free());
    let site = site().on(&bus);
    for name in ["server", "node"] {
        certificate(&site, name).await;
    }
    let _server = start(&site, "typescript", "stream", &port, &["server", "node"]).await;

    let identity = "cert = 'node.pem', key = 'node.key'";
    let modules = [
        ("good", "127.0.0.1", format!("ca = 'server.pem', {identity}")),
        ("untrusted", "127.0.0.1", identity.to_owned()),
        ("misnamed", "localhost", format!("ca = 'server.pem', {identity}")),
        ("nameless", "127.0.0.1", "ca = 'server.pem'".to_owned()),
        ("garbled", "127.0.0.1", "ca = 'server.key'".to_owned()),
    ];
    let table =
        |(name, host, tls)| format!("[modules.{name}]\nurl = 'https://{host}:{}'\ntls = {{ {tls} }}\n", port.number());
    let node = site.serve(&modules.map(table).concat()).await;

    assert_eq!(node.call("good.add", json!({"a": 2, "b": 3})).await.ok()["sum"], 5);
    assert_says(start_error(&node, "untrusted").await, &["certificate", "not trusted", "tls.ca"]);
    assert_says(start_error(&node, "misnamed").await, &["certificate", "localhost"]);
    assert_says(start_error(&node, "nameless").await, &["client certificate", "tls.cert"]);
    assert_says(start_error(&node, "garbled").await, &["tls.ca", "server.key", "certificates in PEM"]);
}
