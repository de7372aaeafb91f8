//! Calls a child's health tool, and reports how each call has gone.

use super::ChildTask;
use crate::command::ChildEvent;
use crate::secrets::Secrets;
use mesh_config::HealthCall;
use mesh_mcp::json::Object;
use mesh_mcp::{Peer, Server, Shape};
use std::convert::Infallible;
use std::time::Instant;
use tokio::time::{sleep, timeout};

/// In characters.
const LONGEST_CAUSE: usize = 500;

impl ChildTask {
    /// Callers' children make none: the module's own stands for them.
    pub(super) async fn check_health(&self, peer: &impl Peer, server: &Server, secrets: &Secrets) -> Infallible {
        let Some(health) = self.config().health.as_ref().filter(|_| self.version.general().is_none()) else {
            return std::future::pending().await;
        };

        loop {
            if let Some(outcome) = Box::pin(self.call_health_tool(health, peer, server)).await {
                let describe = |why: String| {
                    let why = secrets.mask_line(&why);
                    format!("{}'s health call to {} failed: {why:.LONGEST_CAUSE$}", self.shared.name, health.tool)
                };
                self.report(ChildEvent::Checked(outcome.map_err(describe)));
            }
            Box::pin(sleep(health.every)).await;
        }
    }

    /// `None` if the call shows nothing.
    async fn call_health_tool(
        &self,
        health: &HealthCall,
        peer: &impl Peer,
        server: &Server,
    ) -> Option<Result<(), String>> {
        let params =
            server.params(Object::new().string("name", &health.tool).json("arguments", &health.args).members());
        let allowed = self.config().timeout_of(&health.tool);
        let output_count = || self.dispatcher.with(|dispatcher| dispatcher.output_count(self.id));
        let before = output_count();

        match timeout(allowed, peer.request("tools/call", &params)).await {
            Ok(Ok(result)) => Some(mesh_mcp::read_result(&result, Shape::Text).map(drop)),
            Ok(Err(error)) => Some(Err(error.message)),
            Err(_) => {
                // A bundle that does one thing at a time may be rightly busy with a long call.
                let is_busy = self.dispatcher.with(|dispatcher| dispatcher.has_call_in_time(self.id, Instant::now()));
                (!is_busy || output_count() != before).then(|| Err(format!("it was not answered in {allowed:?}")))
            }
        }
    }
}
