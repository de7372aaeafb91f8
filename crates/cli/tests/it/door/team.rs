//! A node whose `serve` runs the gateway.

use super::client::Client;
use crate::site;
use mesh_testkit::{Node, Running, Site};

/// The start of a `[gateway]` table with named tokens.
pub(super) const TOKENS: &str = "[gateway]\nlisten = '127.0.0.1:0'\ntokens = 'tokens.toml'\n";

pub(super) struct Team {
    pub(super) node: Node,
    pub(super) url: String,
}

/// Where a running `serve` or `mcp` has its gateway.
pub(super) async fn url_of(running: &Running) -> String {
    running.await_log("MCP is on ").await.rsplit(' ').next().unwrap().to_owned()
}

pub(super) async fn add_token(site: &Site, name: &str) -> String {
    site.cli(&["token", "add", name, "--config", "mesh.toml"]).await.ok().trim_end().to_owned()
}

impl Team {
    /// On a private bus, with named tokens. `toml` goes on in the `[gateway]` table.
    pub(super) async fn start(toml: &str) -> Self {
        Self::at(&site(), &format!("{TOKENS}{toml}")).await
    }

    pub(super) async fn at(site: &Site, toml: &str) -> Self {
        let node = site.serve(toml).await;
        Self { url: url_of(&node.serve).await, node }
    }

    pub(super) fn site(&self) -> &Site {
        &self.node.site
    }

    pub(super) async fn token(&self, name: &str) -> String {
        add_token(self.site(), name).await
    }

    pub(super) async fn remove_token(&self, name: &str) {
        self.site().cli(&["token", "rm", name, "--config", "mesh.toml"]).await.ok();
    }

    /// A new caller's client, with a session.
    pub(super) async fn member(&self, name: &str) -> Client {
        Client::open(&self.url, &self.token(name).await).await
    }

    /// A new caller's stateless client.
    pub(super) async fn visitor(&self, name: &str) -> Client {
        Client::stateless(&self.url, &self.token(name).await)
    }

    pub(super) async fn reload(&self, toml: &str) {
        self.site().configure(&format!("{TOKENS}{toml}"));
        self.site().cli(&["reload", "--config", "mesh.toml"]).await.ok();
    }
}
