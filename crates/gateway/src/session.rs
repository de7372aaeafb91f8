//! The MCP server that one client meets: for a session, or for a single stateless request.

use crate::{Gateway, call};
use futures_util::StreamExt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use std::sync::{Arc, OnceLock};
use tokio::{sync::OwnedSemaphorePermit, task::AbortHandle};

pub(crate) struct Session {
    gateway: Arc<Gateway>,
    /// Tells a client that came by `initialize` of changes. A stateless one asks for them with `subscriptions/listen`.
    herald: OnceLock<AbortHandle>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Session {
    pub(crate) fn new(gateway: Arc<Gateway>, place: Option<OwnedSemaphorePermit>) -> Self {
        Self { gateway, herald: OnceLock::new(), _place: place }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.herald.get().into_iter().for_each(AbortHandle::abort);
    }
}

impl ServerHandler for Session {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("mesh-tools", env!("CARGO_PKG_VERSION")))
    }

    /// One page, since many clients never ask for a second.
    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let listing = self.gateway.directory.listing().await;
        Ok(ListToolsResult::with_all_items(listing.values().map(|(_, tool)| tool.clone()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        call::answer(&self.gateway, request, &context).await.map(Into::into)
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let mut changes = self.gateway.directory.changes();
        let herald = async move {
            while changes.next().await.is_some() {
                let _ = context.peer.notify_tool_list_changed().await;
            }
        };
        self.herald.get_or_init(|| tokio::spawn(herald).abort_handle());
    }

    fn accepted_subscription_filter(&self, requested: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        // rmcp cuts this down to the capabilities.
        Some(requested.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let herald = self.gateway.directory.changes().for_each(|()| async {
            let _ = context.sink().notify_tool_list_changed().await;
        });
        tokio::select! {
            () = herald => {}
            () = context.cancelled() => {}
            () = self.gateway.stopping.cancelled() => {}
        }
        Ok(())
    }
}
