//! Finds out whether a server that has refused a request still has the session.
//!
//! Servers word that in many ways, and a tool that has run can say anything. So the words are not read: a harmless
//! request is sent, which only a server without the session refuses.

use super::{Link, Patience};
use crate::error_response::ErrorResponse;
use crate::event::Reporter;
use crate::outgoing::Outgoing;
use mesh_mcp::json::Object;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

impl Link {
    /// How the server refuses every request of this session, if it does.
    pub(crate) async fn probe(&self, to: &Reporter) -> Option<ErrorResponse> {
        static PROBES: AtomicU64 = AtomicU64::new(0);
        let id = format!("probe-{}", PROBES.fetch_add(1, Relaxed));

        // Not `ping`, which the stateless revision lacks.
        let mut params = Object::new();
        if self.is_stateless() {
            params = params.object("_meta", mesh_mcp::stateless_meta("{}", "info"));
        }
        let message = Object::new().string("jsonrpc", "2.0").string("id", &id).string("method", "tools/list");
        let mut request = self.post(&Outgoing::read(message.object("params", params).finish().into()));

        let no_waiting = Patience { deadline: Instant::now(), is_callers: true };
        let response = tokio::time::timeout(PROBE_TIMEOUT, self.send(&mut request, no_waiting, to)).await.ok()?.ok()?;
        if response.status().is_success() {
            return None;
        }
        Some(ErrorResponse::read(response).await).filter(ErrorResponse::may_be_about_session)
    }
}
