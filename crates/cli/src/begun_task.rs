//! A task that a call has begun. Whoever stops waiting for its result must cancel it.

use mesh_client::{Client, Reply, Request};
use mesh_mcp::json::{self, Object};
use std::time::Duration;

const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct BegunTask {
    module: String,
    node: Option<String>,
    /// Those of a request about it.
    pub(crate) params: String,
}

impl BegunTask {
    /// `None` if the bundle has answered at once.
    pub(crate) fn in_reply(reply: &Reply, module: &str) -> Option<Self> {
        let task = json::member(str::from_utf8(&reply.body).ok(), "task");
        let params = Object::new().json("taskId", json::member(task, "taskId")?).finish();
        Some(Self { module: module.to_owned(), node: reply.node.clone(), params })
    }

    pub(crate) fn result_request<'a>(&self, client: &'a Client) -> Request<'a> {
        self.request(client, "tasks/result")
    }

    pub(crate) async fn cancel(&self, client: &Client) {
        let cancelled = self.request(client, "tasks/cancel").send(self.params.clone());
        let _ = tokio::time::timeout(CANCEL_TIMEOUT, cancelled).await;
    }

    fn request<'a>(&self, client: &'a Client, method: &str) -> Request<'a> {
        client.mcp(&self.module, method).at(self.node.as_deref())
    }
}
