//! Keeps the node of `mcp --start` running. One that has died is started again at once, and one that was stopped at
//! the next request. How a node is started is the command's business.

use crate::directory::Directory;
use crate::node_process::{NodeProcess, NodeStarter};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep};

/// Before a node is started again that has died soon after its start. It doubles up to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a request for one module waits for its start. A client's file gives a server two minutes.
pub(crate) const MODULE_START: Duration = Duration::from_secs(150);
/// The last replies of a node that has ended may still be on their way.
const LAST_REPLIES: Duration = Duration::from_millis(500);

pub(crate) struct OwnNode {
    starter: Arc<dyn NodeStarter>,
    /// The run whose bus the directory is on.
    joined: watch::Sender<Arc<dyn NodeProcess>>,
    /// Held during a start. It has the time and the cause of the last one that failed.
    starting: Mutex<Option<(Instant, String)>>,
}

impl OwnNode {
    pub(crate) fn new(starter: Arc<dyn NodeStarter>, running: Arc<dyn NodeProcess>) -> Self {
        Self { starter, joined: watch::Sender::new(running), starting: Mutex::default() }
    }

    /// The node, which is started first if it has ended or is stopping.
    pub(crate) async fn running(&self, directory: &Directory) -> Result<Arc<dyn NodeProcess>, String> {
        let asked = Instant::now();
        let mut failure = self.starting.lock().await;
        let known = self.joined.borrow().clone();
        if known.is_serving() {
            return Ok(known);
        }
        // All requests that have waited for one attempt share its outcome.
        if let Some((_, cause)) = failure.as_ref().filter(|(time, _)| *time > asked) {
            return Err(cause.clone());
        }

        let started = self.starter.start().await;
        let started = started.inspect_err(|cause| *failure = Some((Instant::now(), cause.clone())))?;
        directory.move_to(started.clone()).await;
        self.joined.send_replace(started.clone());
        Ok(started)
    }

    pub(crate) async fn restart_when_dead(&self, directory: &Directory) -> std::convert::Infallible {
        let mut joined = self.joined.subscribe();
        let mut pause = Duration::ZERO;
        loop {
            let (node, since) = (joined.borrow_and_update().clone(), Instant::now());
            node.ended().await;

            if node.was_stopped() {
                tracing::info!(target: "mesh", "the node was stopped; the next request starts it again");
            } else {
                tracing::warn!(target: "mesh", "the node has ended; starting it again");
                if since.elapsed() > LONGEST_PAUSE {
                    pause = Duration::ZERO;
                }
                sleep(pause).await;
                pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);

                if let Err(cause) = self.running(directory).await {
                    tracing::error!(target: "mesh", "{cause}; the next request tries again");
                }
            }
            let _ = joined.changed().await;
        }
    }
}

/// Resolves when no reply can come from the node any more.
pub(crate) async fn silenced(node: &dyn NodeProcess) {
    node.ended().await;
    sleep(LAST_REPLIES).await;
}
