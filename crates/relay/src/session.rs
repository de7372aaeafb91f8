//! What the client has set up, which each new server must be told again.

use crate::rewrite;
use mesh_mcp::json;
use std::{collections::BTreeMap, sync::LazyLock};

/// The id of the replayed handshake, and of the other replayed requests. Their replies are not for the client.
/// The process id keeps a relay behind another relay apart.
pub(crate) static HANDSHAKE_ID: LazyLock<String> =
    LazyLock::new(|| format!("\"mesh-tools-{}-handshake\"", std::process::id()));
pub(crate) static REPLAY_ID: LazyLock<String> = LazyLock::new(|| format!("\"mesh-tools-{}-replay", std::process::id()));
/// A client that sets up more than this has the rest forgotten at a swap.
const MOST_KEPT: usize = 1024;

#[derive(Default)]
pub(crate) struct Session {
    /// The parameters of `initialize`.
    hello: Option<String>,
    initialized: bool,
    /// The `_meta` of a client that speaks the stateless revision.
    stateless: Option<String>,
    /// Method and parameters of the log level and of each resource subscription.
    settings: BTreeMap<String, (String, String)>,
    /// The parameters of each `subscriptions/listen`, by id. It is never answered, so it moves to each new server.
    listens: BTreeMap<String, String>,
}

impl Session {
    /// Notes what a message of the client's sets up or ends. True if it is a request that no server will finish.
    pub(crate) fn note(&mut self, id: Option<&str>, method: &str, params: Option<&str>) -> bool {
        let text = params.unwrap_or("{}");
        let uri = || json::member(params, "uri").unwrap_or_default().to_owned();
        if self.hello.is_none() && self.stateless.is_none() {
            let meta = json::member(params, "_meta");
            self.stateless = json::member(meta, "io.modelcontextprotocol/protocolVersion").and(meta).map(str::to_owned);
        }
        match (method, id) {
            ("initialize", _) => self.hello = Some(text.to_owned()),
            ("notifications/initialized", _) => self.initialized = true,
            ("resources/unsubscribe", _) => _ = self.settings.remove(&uri()),
            ("logging/setLevel" | "resources/subscribe", _) if self.settings.len() < MOST_KEPT => {
                self.settings.insert(uri(), (method.to_owned(), text.to_owned()));
            }
            ("subscriptions/listen", Some(id)) if self.listens.len() < MOST_KEPT => {
                self.listens.insert(rewrite::key(id), text.to_owned());
                return true;
            }
            ("notifications/cancelled", _) => self.end_listen(json::member(params, "requestId").unwrap_or_default()),
            _ => {}
        }
        false
    }

    pub(crate) fn is_listen(&self, id: &str) -> bool {
        self.listens.contains_key(&rewrite::key(id))
    }

    pub(crate) fn end_listen(&mut self, id: &str) {
        self.listens.remove(&rewrite::key(id));
    }

    /// The client's `initialize` failed, so it will start over.
    pub(crate) fn forget_hello(&mut self) {
        self.hello = None;
    }

    /// The request whose answer proves a new server; `None` before the client has said anything to replay.
    pub(crate) fn handshake(&self) -> Option<String> {
        let discover =
            || Some(request(&HANDSHAKE_ID, "server/discover", &format!(r#"{{"_meta":{}}}"#, self.stateless.as_ref()?)));
        self.hello.as_ref().map(|params| request(&HANDSHAKE_ID, "initialize", params)).or_else(discover)
    }

    /// What follows the handshake.
    pub(crate) fn rest(&self) -> Vec<String> {
        let initialized =
            self.initialized.then(|| r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#.to_owned());
        let setting = |(n, (method, params)): (usize, &(String, String))| {
            request(&format!("{}-{n}\"", *REPLAY_ID), method, params)
        };
        let listens = self.listens.iter().map(|(id, params)| request(id, "subscriptions/listen", params));
        initialized.into_iter().chain(self.settings.values().enumerate().map(setting)).chain(listens).collect()
    }

    /// How the client is told that the tools may have changed.
    pub(crate) fn tools_changed(&self) -> Vec<String> {
        let start = r#"{"jsonrpc":"2.0","method":"notifications/tools/list_changed""#;
        let wants = |params: &str| {
            json::member(json::member(Some(params), "notifications"), "toolsListChanged") == Some("true")
        };
        let listening = self.listens.iter().filter(|(_, params)| wants(params));
        let tagged = listening.map(|(id, _)| {
            format!(r#"{start},"params":{{"_meta":{{"io.modelcontextprotocol/subscriptionId":{id}}}}}}}"#)
        });
        self.initialized.then(|| format!("{start}}}")).into_iter().chain(tagged).collect()
    }
}

fn request(id: &str, method: &str, params: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
}
