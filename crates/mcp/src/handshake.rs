//! Agrees on a revision with a server and lists its tools.

use crate::json::{self, Object};
use crate::{Listing, RpcError, Tool, meta};
use serde_json::value::RawValue;
use std::collections::HashSet;

const OFFERED: &str = "2025-11-25";
/// The revision that has no `initialize`.
#[doc(hidden)]
pub const STATELESS: &str = "2026-07-28";
const CLIENT: &str = concat!(r#"{"name":"mesh-tools","version":""#, env!("CARGO_PKG_VERSION"), r#""}"#);
/// The most that all pages of one tool list may hold.
const LIST_LIMIT: usize = 64 * 1024 * 1024;
/// The most tools that are taken from one list.
#[doc(hidden)]
pub const MOST_TOOLS: usize = 16_384;
/// The most skipped entries of one list that are named.
const MOST_SKIPPED: usize = 20;

/// The way to a server. Parameters and results are JSON text.
pub trait Peer {
    /// Sends a request and waits for its reply, for ever if none comes.
    fn request(&self, method: &'static str, params: &str) -> impl Future<Output = Result<String, RpcError>> + Send;
    /// Sends a request whose reply does not matter.
    fn open(&self, method: &'static str, params: &str);
    /// Sends a notification.
    fn notify(&self, method: &'static str, params: &str);
}

/// A server answered, but not with what was asked.
#[derive(Debug, thiserror::Error)]
#[error("refused {method}: {cause}")]
pub struct Refused {
    method: &'static str,
    cause: String,
}

/// What the handshake settled.
#[derive(Debug, Clone)]
pub struct Server {
    /// Without tools.
    identity: Listing,
    meta: String,
}

impl Server {
    /// `result` is that of `initialize` or `server/discover`.
    fn new(revision: &str, result: &str, info: Option<&str>, meta: String) -> Self {
        let raw = |value: Option<&str>| RawValue::from_string(value?.to_owned()).ok();
        let identity = Listing {
            revision: revision.to_owned(),
            version: json::member(info, "version").map(|version| json::display(version).into_owned()),
            instructions: json::string_member(result, "instructions").map(String::from),
            capabilities: raw(json::member(Some(result), "capabilities")),
            server_info: raw(info),
            ..Listing::default()
        };
        Self { identity, meta }
    }

    /// The members that every request's `_meta` must have; none before the stateless revision.
    pub fn meta(&self) -> &str {
        &self.meta
    }

    /// Whether it has the `tools` capability. Some list tools without it.
    #[doc(hidden)]
    pub fn declares_tools(&self) -> bool {
        self.identity.capability("tools").is_some()
    }

    /// Its identity with no tools, and why it has none.
    #[doc(hidden)]
    pub fn without_tools(&self, why: &str) -> Listing {
        Listing { skipped: vec![format!("it has no tools: it declares none, and {why}")], ..self.empty_listing() }
    }

    fn empty_listing(&self) -> Listing {
        self.identity.clone()
    }

    /// A request's parameters: `members` and whatever the revision demands.
    pub fn params(&self, members: &str) -> String {
        let params = Object::new().extend(members);
        if self.meta.is_empty() {
            return params.finish();
        }
        params.object("_meta", Object::new().extend(&self.meta)).finish()
    }
}

/// Sends `initialize`, and `server/discover` only if that is refused: a server of both eras then keeps the older
/// rules, under which it may send requests of its own.
pub async fn greet(peer: &impl Peer) -> Result<Server, Refused> {
    greet_with(peer, "{}").await
}

/// The same, as a client with these capabilities.
#[doc(hidden)]
pub async fn greet_with(peer: &impl Peer, capabilities: &str) -> Result<Server, Refused> {
    match peer.request("initialize", &initialize_params(capabilities)).await {
        Ok(result) => Ok(finish_initialize(peer, &result)),
        Err(refusal) => try_discover(peer, capabilities).await.map_err(|second| {
            let supported = second.supported.or(refusal.supported);
            Refused { method: "initialize", cause: with_revisions(refusal.message, supported) }
        }),
    }
}

/// The `params` of `initialize`.
#[doc(hidden)]
pub fn initialize_params(capabilities: &str) -> String {
    let hello = Object::new().string("protocolVersion", OFFERED).json("capabilities", capabilities);
    hello.json("clientInfo", CLIENT).finish()
}

/// Sends `server/discover`, and `initialize` only if that is refused by a server of the older era.
#[doc(hidden)]
pub async fn greet_stateless_first(peer: &impl Peer, capabilities: &str) -> Result<Server, Refused> {
    match try_discover(peer, capabilities).await {
        Ok(server) => Ok(server),
        // Behind one URL there may be an old and a new server, for as long as an upgrade takes.
        Err(refusal) if refusal.supported.as_ref().is_some_and(|list| list.contains(STATELESS)) => {
            discover(peer, capabilities).await
        }
        Err(_) => greet_with(peer, capabilities).await,
    }
}

/// Sends `server/discover` alone, for a server that does not outlive an `initialize`.
#[doc(hidden)]
pub async fn discover(peer: &impl Peer, capabilities: &str) -> Result<Server, Refused> {
    let refused = |error: RpcError| with_revisions(error.message, error.supported);
    try_discover(peer, capabilities).await.map_err(|error| Refused { method: "server/discover", cause: refused(error) })
}

fn with_revisions(message: String, supported: Option<String>) -> String {
    match supported {
        Some(list) => format!("{message} (it speaks {list})"),
        None => message,
    }
}

fn finish_initialize(peer: &impl Peer, result: &str) -> Server {
    let [revision, capabilities, info] =
        json::members(result, ["protocolVersion", "capabilities", "serverInfo"]).unwrap_or_default();

    peer.notify("notifications/initialized", "{}");
    if json::member(capabilities, "logging").is_some() {
        // Some servers keep their log to themselves until they are given a level.
        peer.open("logging/setLevel", r#"{"level":"info"}"#);
    }

    Server::new(&revision.map_or(OFFERED.into(), json::display), result, info, String::new())
}

/// What the stateless revision wants in the `_meta` of every request.
#[doc(hidden)]
pub fn stateless_meta(capabilities: &str, log_level: &str) -> Object {
    Object::new()
        .string(meta::PROTOCOL_VERSION, STATELESS)
        .json(meta::CLIENT_CAPABILITIES, capabilities)
        .json(meta::CLIENT_INFO, CLIENT)
        .string(meta::LOG_LEVEL, log_level)
}

/// The handshake of the stateless revision.
async fn try_discover(peer: &impl Peer, capabilities: &str) -> Result<Server, RpcError> {
    let own_meta = stateless_meta(capabilities, "info");
    let result = peer.request("server/discover", &Object::new().object("_meta", own_meta.clone()).finish()).await?;

    let [its_meta, info] = json::members(&result, ["_meta", "serverInfo"]).unwrap_or_default();
    let info = json::member(its_meta, meta::SERVER_INFO).or(info);
    let server = Server::new(STATELESS, &result, info, own_meta.members().to_owned());

    let mut changes = Object::new();
    for list in ["tools", "resources", "prompts"] {
        if json::member(server.identity.capability(list), "listChanged") == Some("true") {
            changes = changes.json(&format!("{list}ListChanged"), "true");
        }
    }
    if !changes.members().is_empty() {
        peer.open("subscriptions/listen", &server.params(Object::new().object("notifications", changes).members()));
    }
    Ok(server)
}

/// Reads every page of `tools/list`, if the server declares tools.
pub async fn list_tools(peer: &impl Peer, server: &Server) -> Result<Listing, Refused> {
    if server.declares_tools() { read_tools(peer, server).await } else { Ok(server.empty_listing()) }
}

/// The same, whatever it declares. The reasons in [`Listing::skipped`] quote entries whole.
#[doc(hidden)]
pub async fn read_tools(peer: &impl Peer, server: &Server) -> Result<Listing, Refused> {
    let refused = |cause| Refused { method: "tools/list", cause };
    let mut listing = server.empty_listing();
    let mut names = HashSet::new();
    let mut size = 0;

    let mut page = Some(Object::new());
    while let Some(params) = page {
        let result = peer.request("tools/list", &server.params(params.members())).await;
        let result = result.map_err(|error| refused(error.message))?;
        size += result.len();
        if size > LIST_LIMIT {
            return Err(refused("its pages add up to more than 64 MiB".to_owned()));
        }

        let [tools, cursor] = json::members(&result, ["tools", "nextCursor"]).unwrap_or_default();
        for entry in tools.and_then(json::elements).unwrap_or_default() {
            if listing.tools.len() == MOST_TOOLS {
                listing.skipped.push(format!("skipped all tools after the first {MOST_TOOLS}"));
                return Ok(listing);
            }
            match Tool::read(entry) {
                Some(tool) if names.insert(tool.name.clone()) => listing.tools.push(tool),
                _ if listing.skipped.len() == MOST_SKIPPED => {}
                Some(tool) => listing.skipped.push(format!("skipped a second tool named {:?}", tool.name)),
                None => listing.skipped.push(format!("skipped a tool without a usable name: {entry}")),
            }
        }
        page = cursor.filter(|cursor| *cursor != "\"\"").map(|cursor| Object::new().json("cursor", cursor));
    }
    Ok(listing)
}
