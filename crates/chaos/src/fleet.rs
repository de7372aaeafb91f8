//! The three nodes, their bundles, and what those wrote down.

use crate::history::{Call, Execution, Shared};
use crate::{Cluster, SIZE, proxy::Proxy};
use mesh_testkit::{PATIENCE, Process, Running, Signal, Site, Value, eventually, module};
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fs, io::Write, path::Path};

pub(crate) const STREAM: &str = "MESH_EVENTS";
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(2);
/// Many times `stop_timeout`, and far less than a stray descendant of the puppet would live.
const LAST_CHANCE: Duration = Duration::from_secs(20);

struct Member {
    site: Site,
    wires: Vec<Proxy>,
    /// Only while it is ready.
    serve: Mutex<Option<Running>>,
    log: fs::File,
}

pub(crate) struct Fleet {
    members: Vec<Member>,
    history: Shared,
}

/// Polls for at most `limit`, and says whether the condition came true.
pub(crate) async fn within(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() > limit {
            return false;
        }
        tokio::time::sleep(Duration::from_millis(20) + began.elapsed() / 4).await;
    }
    true
}

fn about(process: Process, file: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{file}", process.pid())).unwrap_or_default()
}

impl Fleet {
    pub(crate) async fn start(binary: &Path, cluster: &Cluster, history: Shared, logs: &Path) -> Self {
        let mut fleet = Self { members: Vec::new(), history };
        for node in 0..SIZE {
            let mut wires = Vec::new();
            for server in &cluster.servers {
                wires.push(Proxy::to(server.port()).await);
            }
            let urls: Vec<_> = wires.iter().map(|wire| format!("nats://127.0.0.1:{}", wire.port)).collect();
            let site = Site::new(binary).named(&format!("n{node}")).env("NATS_URL", urls.join(","));
            let log = fs::File::create(logs.join(format!("n{node}.log"))).unwrap();
            fleet.members.push(Member { site, wires, serve: Mutex::default(), log });
            fleet.deploy(node, "0");
            fleet.configure(node, "0");
            fleet.launch(node).await;
        }
        fleet
    }

    /// Replaces the file that the module `work` runs.
    pub(crate) fn deploy(&self, node: usize, version: &str) {
        self.members[node]
            .site
            .install("work", &["--tool", "mailer.send", "--descend", "daemon", "--version", version]);
    }

    /// Writes the configuration, with this version of the module that wants the exclusive seat.
    pub(crate) fn configure(&self, node: usize, version: &str) {
        let limits = format!("call_timeout = '{CALL_TIMEOUT:?}'\nstop_timeout = '1s'");
        let events = format!("events = {{ stream = '{STREAM}', replicas = {SIZE}, publish_timeout = '1500ms' }}");
        let reaction = "on = [{ event = 'work.tick', tool = 'echo', max_deliver = 1000 }]";
        let cron = ["--tool", "scheduler.tick", "--descend", "setsid", "--version", version];
        self.members[node].site.configure(
            &[
                format!(
                    "seat_lease = '1s'\n{events}\n[modules.work]\ncommand = './work'\nseats = ['mailer']\n{limits}\n"
                ),
                module("cron", &cron, &format!("exclusive_seats = ['scheduler']\n{limits}")),
                module("audit", &[], &format!("{reaction}\n{limits}")),
            ]
            .concat(),
        );
    }

    pub(crate) async fn launch(&self, node: usize) {
        let Member { site, serve, .. } = &self.members[node];
        let running = site.spawn(&["serve", "--config", "mesh.toml"]);
        running.await_log(&format!("node n{node} is ready")).await;
        *serve.lock() = Some(running);
    }

    /// Waits until the node is up.
    pub(crate) async fn process(&self, node: usize) -> Process {
        let mut found = None;
        eventually("a node is up", async || {
            found = self.members[node].serve.lock().as_ref().map(Running::process);
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// Ends a node, and notes what outlives it.
    pub(crate) async fn end(&self, node: usize, signal: Signal) {
        let Member { site, serve, log, .. } = &self.members[node];
        let running = serve.lock().take().unwrap();
        assert!(running.process().is_alive(), "n{node} has ended by itself");
        let below = running.process().descendants();
        let finished = running.end(signal).await;
        (&*log).write_all(finished.stderr.as_bytes()).unwrap();
        assert!(signal == Signal::KILL || finished.status.success(), "n{node} stopped with {}", finished.status);
        self.expect_end_of(below).await;
        within(LAST_CHANCE, || site.inhabitants().is_empty()).await;
        self.history.lock().left.extend(site.inhabitants());
    }

    pub(crate) async fn expect_end_of(&self, mut doomed: Vec<Process>) {
        self.history.lock().doomed += doomed.len();
        within(LAST_CHANCE, || {
            doomed.retain(|process| process.is_alive());
            doomed.is_empty()
        })
        .await;
        self.history.lock().left.extend(doomed.iter().map(|process| process.pid()));
    }

    /// The living bundles of a node that have an argument ending in `word`.
    pub(crate) fn bundles(&self, node: usize, word: &str) -> Vec<Process> {
        let below = self.members[node].serve.lock().as_ref().map(|serve| serve.process().descendants());
        let wanted = |process: &Process| {
            about(*process, "comm") == "puppet\n" && about(*process, "cmdline").contains(&format!("{word}\0"))
        };
        below.into_iter().flatten().filter(wanted).collect()
    }

    /// A bundle and all that it started, which its keeper has adopted.
    pub(crate) async fn tree_of(&self, node: usize, bundle: Process) -> Vec<Process> {
        let (below, status) = (self.process(node).await.descendants(), about(bundle, "status"));
        let keeper = below.into_iter().find(|process| status.contains(&format!("\nPPid:\t{}\n", process.pid())));
        keeper.map_or(Vec::new(), Process::descendants)
    }

    pub(crate) fn set_cut(&self, node: usize, cut: bool) {
        self.members[node].wires.iter().for_each(|wire| wire.set_cut(cut));
    }

    pub(crate) fn connected_to(&self, server: usize) -> Vec<usize> {
        (0..SIZE).filter(|node| self.members[*node].wires[server].is_in_use()).collect()
    }

    fn received(&self, node: usize, module: &str) -> impl Iterator<Item = Value> + use<> {
        let entries = self.members[node].site.journal(module).entries("received");
        entries.into_iter().filter(|entry| entry["message"]["method"] == "tools/call")
    }

    pub(crate) fn executions(&self) -> Vec<Execution> {
        let read = |node, entry: Value| {
            let params = &entry["message"]["params"];
            Execution {
                call: params["arguments"]["call"].as_u64().map_or(usize::MAX, |call| call as usize),
                tool: params["name"].as_str().unwrap_or_default().to_owned(),
                node,
                pid: entry["pid"].as_u64().unwrap(),
                at: entry["ms"].as_u64().unwrap(),
                token: params["_meta"]["mesh/fencing-token"].as_u64(),
            }
        };
        let journals = (0..SIZE).flat_map(|node| [(node, "work"), (node, "cron")]);
        journals.flat_map(|(node, module)| self.received(node, module).map(move |entry| read(node, entry))).collect()
    }

    pub(crate) fn reacted(&self) -> BTreeSet<String> {
        let id = |entry: Value| entry["message"]["params"]["_meta"]["mesh/event-id"].as_str().map(str::to_owned);
        (0..SIZE).flat_map(|node| self.received(node, "audit")).filter_map(id).collect()
    }

    /// Gives redeliveries their time. Those that never come are the checker's to find.
    pub(crate) async fn await_reactions(&self) {
        let due: BTreeSet<_> = self.history.lock().calls.iter().filter_map(Call::acknowledged).cloned().collect();
        within(PATIENCE, || due.is_subset(&self.reacted())).await;
    }
}
