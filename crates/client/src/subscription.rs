//! A subscription to a resource. A node keeps one for a minute, so it is repeated for as long as it is held.

use crate::inbox::{Delivery, Slot};
use crate::request::Wanted;
use crate::{Client, Error, Notification};
use mesh_mcp::json::Object;
use mesh_protocol::Method;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::sync::oneshot;

/// It is also how soon a bundle that has ended is launched again, or another node takes over.
const RENEWAL: Duration = Duration::from_secs(5);

/// A resource's updates, as a stream. Dropping it unsubscribes.
#[non_exhaustive]
pub struct Subscription {
    slot: Slot,
    _keep: oneshot::Sender<()>,
}

struct Renewal {
    client: Client,
    module: String,
    params: String,
    /// The subscription's slot, which all of its requests name as their session.
    session: u64,
    /// The only node that may have it.
    pinned: Option<String>,
    /// The node that has it now.
    node: Option<String>,
}

impl Client {
    /// Subscribes to a resource at one node. If that node goes, the subscription moves to another.
    pub async fn subscribe(&self, module: &str, uri: &str) -> Result<Subscription, Error> {
        self.subscribe_at(module, uri, None, &[]).await
    }

    /// The same, at this node alone if one is given. `headers` go with the first request, and not with its renewals.
    #[doc(hidden)]
    pub async fn subscribe_at(
        &self,
        module: &str,
        uri: &str,
        node: Option<&str>,
        headers: &[(&str, String)],
    ) -> Result<Subscription, Error> {
        let slot = self.inbox().await?.slot("".into(), None);
        let mut renewal = Renewal {
            client: self.clone(),
            module: module.to_owned(),
            params: Object::new().string("uri", uri).finish(),
            session: slot.number,
            pinned: node.map(str::to_owned),
            node: None,
        };
        renewal.node = renewal.send(Method::Subscribe, headers).await?;

        let (keep, dropped) = oneshot::channel();
        tokio::spawn(renewal.run(dropped));
        Ok(Subscription { slot, _keep: keep })
    }
}

impl Renewal {
    /// Returns the node that answered.
    async fn send(&self, method: Method, headers: &[(&str, String)]) -> Result<Option<String>, Error> {
        let wanted = Wanted { notifications: true, session: Some(self.session), ..Wanted::default() };
        let request = self.client.mcp(&self.module, method.name()).at(self.pinned.as_deref().or(self.node.as_deref()));
        Ok(request.wanting(wanted).headers(headers).send_in_background(self.params.clone()).await?.node)
    }

    async fn run(mut self, mut dropped: oneshot::Receiver<()>) {
        let mut has_warned = false;
        while tokio::time::timeout(RENEWAL, &mut dropped).await.is_err() {
            let mut renewed = self.send(Method::Subscribe, &[]).await;
            if renewed.is_err() && self.node.take().is_some() {
                renewed = self.send(Method::Subscribe, &[]).await;
            }

            if let Err(error) = &renewed
                && !has_warned
            {
                tracing::warn!(target: "mesh", "a subscription at {} may miss updates for now: {error}", self.module);
            }
            has_warned = renewed.is_err();
            self.node = renewed.ok().flatten();
        }

        // If this fails, it ends by itself within a minute.
        let _ = self.send(Method::Unsubscribe, &[]).await;
    }
}

impl futures_util::Stream for Subscription {
    type Item = Notification;

    /// It ends only with the connection.
    fn poll_next(self: std::pin::Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Notification>> {
        loop {
            match ready!(self.slot.poll_next(cx)) {
                Delivery::Notification(message) => {
                    let notification = Notification::read(&message.payload);
                    // The log messages of its own requests come this way too.
                    if notification.as_ref().is_some_and(|news| news.method == "notifications/resources/updated") {
                        return Poll::Ready(notification);
                    }
                }
                Delivery::Closed(_) => return Poll::Ready(None),
                _ => {}
            }
        }
    }
}
