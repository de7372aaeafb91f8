//! A real nats-server for one test.

use crate::{Caller, Port, Process, Running, Signal, eventually, tool};
use std::{fs, net::TcpStream, process::Command};
use tempfile::TempDir;

/// How a [`Bus`] differs from the default.
#[derive(Clone, Debug, Default)]
pub struct BusOptions {
    /// More lines of the server's configuration file.
    pub config: String,
    /// Turns JetStream on. Its store survives a restart.
    pub jetstream: bool,
    /// Runs version 2.9.
    pub old: bool,
}

impl BusOptions {
    /// Starts the server, and waits until it is ready.
    pub async fn start(self) -> Bus {
        let mut bus = Bus { server: None, options: self, port: Port::free(), folder: TempDir::new().unwrap() };
        bus.resume().await;
        bus
    }
}

/// A server on a free loopback port.
pub struct Bus {
    server: Option<Running>,
    options: BusOptions,
    port: Port,
    folder: TempDir,
}

impl Bus {
    /// A current server with no options.
    pub async fn start() -> Self {
        BusOptions::default().start().await
    }

    /// Its port, which stays the same across restarts.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port())
    }

    /// A new connection to it.
    pub async fn caller(&self) -> Caller {
        Caller::connect(&self.url()).await
    }

    /// The running server, for its log.
    pub fn server(&self) -> &Running {
        self.server.as_ref().expect("the bus is stopped")
    }

    /// Its process, to [`freeze`](Process::freeze) and [`thaw`](Process::thaw).
    pub fn process(&self) -> Process {
        self.server().process()
    }

    /// Kills the server with SIGKILL.
    pub async fn kill(&mut self) {
        self.server.take().expect("the bus is stopped").end(Signal::KILL).await;
    }

    /// Starts a killed server again, on the same port.
    pub async fn resume(&mut self) {
        assert!(self.server.is_none(), "the bus is running");
        let file = self.folder.path().join("nats.conf");
        fs::write(&file, format!("host: 127.0.0.1\n{}\n", self.options.config)).unwrap();
        let mut command = Command::new(tool(if self.options.old { "nats-server-2.9" } else { "nats-server" }));
        command.arg("--config").arg(file).args(["--port", &self.port().to_string()]);
        if self.options.jetstream {
            command.args(["--jetstream", "--store_dir"]).arg(self.folder.path());
        }
        self.server.insert(Running::spawn(&mut command)).await_log("Server is ready").await;
        eventually("the bus listens", async || TcpStream::connect(("127.0.0.1", self.port())).is_ok()).await;
    }

    /// Replaces [`BusOptions::config`], from the server's next start.
    pub fn reconfigure(&mut self, config: String) {
        self.options.config = config;
    }

    /// Deletes a killed server's JetStream store.
    pub fn lose_store(&self) {
        assert!(self.server.is_none(), "the bus is running");
        fs::remove_dir_all(self.folder.path().join("jetstream")).unwrap();
    }

    /// [`kill`](Self::kill), then [`resume`](Self::resume).
    pub async fn restart(&mut self) {
        self.kill().await;
        self.resume().await;
    }
}
