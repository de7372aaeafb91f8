//! Tells the sender of a command that it is still under way, so that a slow answer is not taken for a lost one.

use crate::bus::{Bus, ReplyTo};
use async_nats::HeaderMap;
use mesh_client::header;
use mesh_protocol::control::HEARTBEAT;
use std::sync::Arc;
use tokio::task::AbortHandle;

/// Sends reports of progress until it is dropped.
pub(super) struct Heartbeat(AbortHandle);

impl Heartbeat {
    /// `None` unless the command's `headers` accept progress on its reply subject.
    pub(super) fn start(bus: &Arc<Bus>, headers: Option<&HeaderMap>, to: Option<&ReplyTo>) -> Option<Self> {
        if header::get(headers, header::ACCEPT_PROGRESS) != Some("true") {
            return None;
        }
        let (bus, subject) = (bus.clone(), to?.subject.clone());
        let mut report = HeaderMap::new();
        report.insert(header::PROGRESS, "true");

        let task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                if !bus.is_congested() {
                    bus.send(subject.clone(), Some(report.clone()), "{}".into());
                }
            }
        });
        Some(Self(task.abort_handle()))
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.0.abort();
    }
}
