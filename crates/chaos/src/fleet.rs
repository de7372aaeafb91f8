//! The three nodes, their bundles, and what those wrote down.

mod modules;

pub(crate) use modules::{ALL as MODULES, STREAM};

use crate::cluster::Cluster;
use crate::history::{Call, Execution, Life, Shared, Span, now};
use crate::link::{self, Link};
use crate::wait::within;
use crate::{SIZE, http};
use mesh_testkit::{Disk, PATIENCE, Port, Process, Running, Signal, Site, Value, eventually};
use parking_lot::Mutex;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io::Write};

/// Many times `stop_timeout`, and far less than a stray descendant of the puppet would live.
const LAST_CHANCE: Duration = Duration::from_secs(20);
/// A service manager's wait before it starts a node again.
const RESTART_PAUSE: Duration = Duration::from_millis(500);
const REFILL_PAUSE: Duration = Duration::from_millis(50);
const NO_SPACE: &str = "No space left on device";

struct Member {
    /// Only while it is ready, with the time at which it was started.
    serve: Mutex<Option<(Running, u64)>>,
    disk: Disk,
    site: Site,
    links: Vec<Link>,
    metrics: Port,
    log: fs::File,
}

pub(crate) struct Fleet {
    binary: PathBuf,
    remote_url: String,
    members: Vec<Member>,
    history: Shared,
}

fn about(process: Process, file: &str) -> String {
    fs::read_to_string(format!("/proc/{}/{file}", process.pid())).unwrap_or_default()
}

/// Starting and stopping.
impl Fleet {
    pub(crate) async fn start(
        binary: &Path,
        cluster: &Cluster,
        remote_url: &str,
        history: Shared,
        logs: &Path,
    ) -> Self {
        let mut fleet = Self { binary: binary.into(), remote_url: remote_url.into(), members: Vec::new(), history };
        for node in 0..SIZE {
            let links = cluster.links().await;
            let site = Site::new(binary).named(&format!("n{node}")).env("NATS_URL", link::urls(&links));
            let disk = Disk::mount(site.path("state")).await;
            let log = fs::File::create(logs.join(format!("n{node}.log"))).unwrap();
            fleet.members.push(Member { serve: Mutex::default(), disk, site, links, metrics: Port::free(), log });

            fleet.deploy(node, "0");
            fleet.release(node, "0", &[]);
            fleet.configure(node, "0");
            fleet.launch(node).await;
        }
        fleet
    }

    /// Replaces the file that the module `work` runs.
    pub(crate) fn deploy(&self, node: usize, version: &str) {
        let flags = ["--tool", "mailer.send", "--descend", "daemon", "--version", version];
        self.members[node].site.install("work", &flags);
    }

    /// Replaces the file that the module `shop` runs.
    pub(crate) fn release(&self, node: usize, version: &str, flags: &[&str]) {
        self.members[node].site.install("shop", &[&["--version", version], flags].concat());
    }

    /// Writes the configuration, with this version of the module that wants the exclusive seat.
    pub(crate) fn configure(&self, node: usize, version: &str) {
        let Member { site, metrics, .. } = &self.members[node];
        let toml = modules::configuration(metrics.number(), &format!("{}{node}", self.remote_url), version);
        // A node that is starting must not read half of it.
        let draft = site.write("draft.toml", format!("node = 'n{node}'\n{toml}"));
        fs::rename(draft, site.path("mesh.toml")).unwrap();
    }

    /// A node may refuse to start on a full disk, if it says so. It is then started again.
    pub(crate) async fn launch(&self, node: usize) {
        let Member { site, serve, disk, log, .. } = &self.members[node];
        let ready = format!("node n{node} is ready");
        eventually(&ready, async || {
            let began = now();
            let running = Running::spawn(disk.enter(site, &self.binary).args(["serve", "--config", "mesh.toml"]));
            let has_ended = || !running.process().is_alive();
            eventually(&ready, async || has_ended() || running.log().contains(&ready)).await;
            if !has_ended() {
                *serve.lock() = Some((running, began));
                return true;
            }

            let said = running.finish().await.stderr;
            assert!(said.lines().last().is_some_and(|line| line.contains(NO_SPACE)), "n{node} did not start:\n{said}");
            (&*log).write_all(said.as_bytes()).unwrap();
            tokio::time::sleep(RESTART_PAUSE).await;
            false
        })
        .await;
    }

    /// Ends a node, and notes what outlives it and what it has audited.
    pub(crate) async fn end(&self, node: usize, signal: Signal) {
        let Member { site, serve, log, .. } = &self.members[node];
        let is_killed = signal == Signal::KILL;
        let counted = self.audit_records_lost(node).await;

        let (running, began) = serve.lock().take().unwrap();
        assert!(running.process().is_alive(), "n{node} has ended by itself");
        let below = running.process().descendants();
        let finished = running.end(signal).await;
        let span = Span { from: began, to: now() };
        (&*log).write_all(finished.stderr.as_bytes()).unwrap();
        assert!(is_killed || finished.status.success(), "n{node} stopped with {}", finished.status);

        let before = finished.stderr.split_once(" audit records in all were not stored").map(|(before, _)| before);
        let logged = before.map_or(0, |before| before.rsplit(' ').next().unwrap().parse().unwrap());
        let life = Life { node, span, is_killed, records_lost: counted.max(logged), audited: self.take_audited(node) };
        self.history.lock().lives.push(life);
        self.history.lock().rollbacks += finished.stderr.matches(" was rolled back, ").count();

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
}

/// What faults are aimed at.
impl Fleet {
    /// Waits until the node is up.
    pub(crate) async fn process(&self, node: usize) -> Process {
        let mut found = None;
        eventually("a node is up", async || {
            found = self.members[node].serve.lock().as_ref().map(|(serve, _)| serve.process());
            found.is_some()
        })
        .await;
        found.unwrap()
    }

    /// The living bundles of a node that have an argument ending in `word`.
    pub(crate) fn bundles(&self, node: usize, word: &str) -> Vec<Process> {
        let below = self.members[node].serve.lock().as_ref().map(|(serve, _)| serve.process().descendants());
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

    /// A node's links to the servers.
    pub(crate) fn links(&self, node: usize) -> &[Link] {
        &self.members[node].links
    }

    pub(crate) fn connected_to(&self, server: usize) -> impl Iterator<Item = usize> {
        (0..SIZE).filter(move |node| self.links(*node)[server].is_in_use())
    }

    /// Keeps a node's state folder full for this long. What the node frees is soon taken again.
    pub(crate) async fn fill_disk(&self, node: usize, time: Duration) {
        let disk = &self.members[node].disk;
        disk.fill().await;
        let began = Instant::now();
        while began.elapsed() < time {
            tokio::time::sleep(REFILL_PAUSE).await;
            disk.fill().await;
        }
        disk.free();
    }
}

/// What was written down.
impl Fleet {
    /// Whether a bundle of this version has begun to run.
    pub(crate) fn has_run(&self, node: usize, module: &str, version: &str) -> bool {
        let journal = fs::read_to_string(self.members[node].site.path(&format!("{module}.journal")));
        journal.is_ok_and(|journal| journal.contains(&format!(r#""version":"{version}""#)))
    }

    async fn audit_records_lost(&self, node: usize) -> usize {
        let url = format!("http://127.0.0.1:{}/metrics", self.members[node].metrics.number());
        let metrics = http::await_body(&url).await;
        let count = metrics.lines().find_map(|line| line.strip_prefix("mesh_audit_records_lost_total "));
        count.unwrap().parse().unwrap()
    }

    /// The number and the caller of each call in the node's audit file, which is then removed.
    fn take_audited(&self, node: usize) -> Vec<(usize, String)> {
        let path = self.members[node].disk.path("audit.jsonl");
        let text = fs::read_to_string(&path).unwrap();
        fs::remove_file(path).unwrap();

        // A line that a full disk has torn is no record.
        let records = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let read = |record: Value| {
            Some((record["arguments"]["call"].as_u64()? as usize, record["caller"].as_str()?.to_owned()))
        };
        records.filter_map(read).collect()
    }

    pub(crate) fn executions(&self) -> Vec<Execution> {
        let mut executions = Vec::new();
        for (node, member) in self.members.iter().enumerate() {
            for journal in modules::JOURNALS.map(|module| member.site.journal(module)) {
                let mut starts = HashMap::<_, Vec<_>>::new();
                for entry in journal.entries("start") {
                    starts.entry(entry["pid"].as_u64()).or_default().extend(entry["ms"].as_u64());
                }

                for entry in journal.entries("received") {
                    let (pid, at) = (entry["pid"].as_u64(), entry["ms"].as_u64().unwrap());
                    let started = starts[&pid].iter().rfind(|started| **started <= at).unwrap();
                    if entry["message"]["method"] == "tools/call" {
                        executions.extend(Execution::read(
                            &entry["message"]["params"],
                            node,
                            pid.unwrap(),
                            *started,
                            at,
                        ));
                    }
                }
            }
        }
        executions
    }

    pub(crate) fn reacted(&self) -> BTreeSet<String> {
        let calls = self.members.iter().flat_map(|member| member.site.journal("audit").received("tools/call"));
        calls.filter_map(|call| call["params"]["_meta"]["mesh/event-id"].as_str().map(str::to_owned)).collect()
    }

    /// Gives redeliveries their time. Those that never come are the checker's to find.
    pub(crate) async fn await_reactions(&self) {
        let due: BTreeSet<_> = self.history.lock().calls.iter().filter_map(Call::acknowledged).cloned().collect();
        within(2 * PATIENCE, || due.is_subset(&self.reacted())).await;
    }
}
