//! The nats-server that a node runs for itself when no bus is configured.

use super::server_program;
use crate::write_private;
use mesh_process::{Launch, Ledger, Lock, LockError, NotReady, Ready};
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio::{sync::oneshot, task::JoinHandle};

const READY: &str = r"(?s)client connections on 127\.0\.0\.1:(?<port>\d+).*Server is ready";
const READY_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct PrivateBus {
    pub(crate) url: String,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
    _files: Files,
}

/// The files that hold the token, which go when the bus does.
struct Files {
    paths: [PathBuf; 2],
    _lock: Lock,
}

impl Drop for Files {
    fn drop(&mut self) {
        for path in &self.paths {
            let _ = std::fs::remove_file(path);
        }
    }
}

pub(crate) fn read_url(state_dir: &Path) -> Result<String, String> {
    let file = state_dir.join("bus.url");
    let missing = |error| {
        format!(
            "no bus: no URL is given, and {} cannot be read ({error}); start a node with `mesh-tools serve` or \
             `mcp --start`, or pass --bus URL",
            file.display()
        )
    };
    std::fs::read_to_string(&file).map_err(missing)
}

impl PrivateBus {
    pub(crate) async fn start(state_dir: &Path, ledger: &Ledger) -> Result<Self, String> {
        let lock = Lock::take(state_dir.join("bus.lock")).map_err(|error| match error {
            LockError::Held { pid } => format!(
                "another node (pid {pid}) runs a private bus in {}; join it with --bus, or use another state_dir",
                state_dir.display()
            ),
            other => other.to_string(),
        })?;
        let files = Files { paths: ["bus.conf", "bus.url"].map(|name| state_dir.join(name)), _lock: lock };
        let [settings, url_file] = &files.paths;

        // The token goes in a file because a command line is public.
        let token = crate::random_token();
        write_private(settings, &format!("max_payload: 8MB\nauthorization {{ token: \"{token}\" }}\n"))?;

        let mut launch = Launch::new(server_program::find()?);
        launch.ledger = Some(ledger.clone());
        launch.args = vec!["-c".into(), settings.into(), "-js".into(), "-sd".into(), state_dir.join("bus").into()];
        launch.args.extend(["-a".into(), "127.0.0.1".into(), "-p".into()]);

        let server = run(&launch, "-1").await?;
        let port = server.captures["port"].clone();
        let url = format!("nats://{token}@127.0.0.1:{port}");
        write_private(url_file, &url)?;
        tracing::info!(target: "mesh", "the private bus is on port {port}; its URL is in {}", url_file.display());
        let (stop, stopped) = oneshot::channel();
        Ok(Self { url, stop, task: tokio::spawn(keep_running(server, launch, port, stopped)), _files: files })
    }

    pub(crate) async fn stop(self) {
        drop(self.stop);
        let _ = self.task.await;
    }
}

async fn run(launch: &Launch, port: &str) -> Result<Ready, String> {
    let mut launch = launch.clone();
    launch.args.push(port.into());
    let pattern = regex_lite::Regex::new(READY).map_err(|error| error.to_string())?;
    launch.start_until_ready(&pattern, READY_TIMEOUT).await.map_err(|error| match error {
        NotReady::Spawn(error) => format!("the private bus cannot start: {error}"),
        other => format!("the private bus (nats-server) cannot start: {other}"),
    })
}

/// Starts the server again whenever it dies, on the same port, so that its URL stays good.
async fn keep_running(mut server: Ready, launch: Launch, port: String, mut stopped: oneshot::Receiver<()>) {
    loop {
        let exit = tokio::select! {
            exit = server.child.wait() => exit,
            _ = &mut stopped => break,
        };
        let words = server.output.last_words().unwrap_or_default();
        tracing::error!(target: "mesh", "the private bus exited ({exit}): {words}; starting it again");
        let again = async {
            loop {
                tokio::time::sleep(Duration::from_millis(200)).await;
                match run(&launch, &port).await {
                    Ok(server) => return server,
                    Err(error) => tracing::error!(target: "mesh", "{error}"),
                }
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::select! {
            started = again => server = started,
            _ = &mut stopped => break,
        }
    }
    server.child.terminate();
    server.child.gone().await;
}
