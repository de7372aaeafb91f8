//! The two gateways, each of which lets every caller in by a token.

use crate::cluster::Cluster;
use crate::history::CALLERS;
use crate::link::{self, Link};
use mesh_testkit::{Port, Running, Signal, Site};
use parking_lot::Mutex;
use std::io::Write;
use std::time::Duration;
use std::{fs, path::Path};

pub(crate) const COUNT: usize = 2;

pub(crate) struct Gateways(Vec<Gateway>);

struct Gateway {
    site: Site,
    port: Port,
    /// One for each of the [`CALLERS`].
    tokens: Vec<String>,
    links: Vec<Link>,
    running: Mutex<Option<Running>>,
    log: fs::File,
}

/// What a client needs to get in.
#[derive(Clone)]
pub(crate) struct Door {
    pub(crate) gateway: usize,
    pub(crate) url: String,
    pub(crate) caller: &'static str,
    pub(crate) token: String,
}

impl Gateways {
    pub(crate) async fn start(binary: &Path, cluster: &Cluster, logs: &Path) -> Self {
        let mut gateways = Vec::new();
        for number in 0..COUNT {
            let (links, port) = (cluster.links().await, Port::free());
            let site = Site::new(binary).env("NATS_URL", link::urls(&links));
            site.configure(&format!("[gateway]\nlisten = '127.0.0.1:{}'\ntokens = 'tokens.toml'", port.number()));

            let mut tokens = Vec::new();
            for caller in CALLERS {
                tokens.push(site.cli(&["token", "add", caller, "--config", "mesh.toml"]).await.ok().trim().to_owned());
            }
            let log = fs::File::create(logs.join(format!("g{number}.log"))).unwrap();
            let gateway = Gateway { site, port, tokens, links, running: Mutex::default(), log };
            gateway.launch().await;
            gateways.push(gateway);
        }
        Self(gateways)
    }

    /// Every caller's, at every gateway.
    pub(crate) fn doors(&self) -> Vec<Door> {
        let mut doors = Vec::new();
        for (gateway, Gateway { port, tokens, .. }) in self.0.iter().enumerate() {
            for (caller, token) in CALLERS.into_iter().zip(tokens) {
                let url = format!("http://127.0.0.1:{}/mcp", port.number());
                doors.push(Door { gateway, url, caller, token: token.clone() });
            }
        }
        doors
    }

    /// All their links to the servers.
    pub(crate) fn links(&self) -> impl Iterator<Item = &Link> {
        self.0.iter().flat_map(|gateway| &gateway.links)
    }

    pub(crate) async fn kill_for(&self, number: usize, time: Duration) {
        self.0[number].end(Signal::KILL).await;
        tokio::time::sleep(time).await;
        self.0[number].launch().await;
    }

    pub(crate) async fn stop(&self) {
        for gateway in &self.0 {
            gateway.end(Signal::TERM).await;
        }
    }
}

impl Gateway {
    async fn launch(&self) {
        let running = self.site.spawn(&["mcp", "--http", "--config", "mesh.toml"]);
        running.await_log("MCP is on ").await;
        *self.running.lock() = Some(running);
    }

    async fn end(&self, signal: Signal) {
        let running = self.running.lock().take().unwrap();
        assert!(running.process().is_alive(), "a gateway has ended by itself");
        let finished = running.end(signal).await;
        (&self.log).write_all(finished.stderr.as_bytes()).unwrap();
        assert!(signal == Signal::KILL || finished.status.success(), "a gateway stopped with {}", finished.status);
    }
}
