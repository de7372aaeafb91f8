//! What nodes say that they serve.
//!
//! Callers read a bundle's JSON as a `Value`. A node writes the same types with that JSON as raw text, so that it
//! passes through unchanged.

mod tool;

pub use tool::ToolEntry;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What this release's nodes can do that the first release's could not.
#[doc(hidden)]
pub const FEATURES: [&str; 8] =
    ["mcp", "params", "notify", "ask", CALLERS_FEATURE, LETTERS_FEATURE, VERSIONS_FEATURE, RECENT_FEATURE];
/// How an entry's `error` begins while the module runs an earlier version, since the latest did not start.
#[doc(hidden)]
pub const NEW_VERSION_FAILED: &str = "the new version failed, and the old one keeps serving";
/// Names, access rules and children for each caller.
#[doc(hidden)]
pub const CALLERS_FEATURE: &str = "callers";
/// The commands that retry and drop dead letters.
#[doc(hidden)]
pub const LETTERS_FEATURE: &str = "letters";
/// Kept versions, with the commands `versions` and `rollback`.
#[doc(hidden)]
pub const VERSIONS_FEATURE: &str = "versions";
/// The command that lists finished calls.
#[doc(hidden)]
pub const RECENT_FEATURE: &str = "recent";

/// One node's modules.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Catalogue<Entry = ModuleEntry> {
    /// The node's name.
    pub node: String,
    /// Its version of mesh-tools.
    pub version: String,
    /// What it can do beyond the first release, such as `mcp`.
    #[serde(default)]
    pub features: Vec<String>,
    /// What the node calls itself to another mesh's gateway. It is new at each start.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// By name.
    pub modules: Vec<Entry>,
    /// On a page that is not the last: what to send as [`PageRequest::after`] for the next.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

impl<Entry> Catalogue<Entry> {
    /// With no modules yet.
    #[doc(hidden)]
    pub fn new(node: &str, version: &str) -> Self {
        let features = FEATURES.map(String::from).into();
        Self {
            node: node.to_owned(),
            version: version.to_owned(),
            features,
            id: String::new(),
            modules: Vec::new(),
            next: None,
        }
    }

    /// The same, with each entry converted.
    #[doc(hidden)]
    pub fn map<Other>(self, convert: impl Fn(Entry) -> Other) -> Catalogue<Other> {
        let Self { node, version, features, id, modules, next } = self;
        Catalogue { node, version, features, id, modules: modules.into_iter().map(convert).collect(), next }
    }
}

/// The body of a request for the catalogue.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[doc(hidden)]
pub struct PageRequest {
    /// Only the modules whose names sort after this one.
    pub after: String,
}

/// What a call to a module would meet.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It would wait for the child.
    #[default]
    Starting,
    /// It would be served.
    Ready,
    /// It would launch a child.
    Idle,
    /// It would be told `unavailable`.
    Failed,
    /// It would go to a healthy copy if there is one. This one fails its health calls.
    Unhealthy,
    /// A state that is newer than this crate.
    #[serde(other)]
    Other,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

/// One module on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ModuleEntry<Json = Value> {
    /// The module's name.
    pub name: String,
    /// The node; empty inside a [`Catalogue`].
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// How it stands.
    pub state: State,
    /// The bundle's own processes.
    pub pids: Vec<u32>,
    /// How many children it has launched.
    pub launches: u64,
    /// The last cause.
    pub error: Option<String>,
    /// When that happened, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_time: Option<String>,
    /// The bundle's `serverInfo` version.
    pub version: Option<String>,
    /// The MCP revision that the bundle speaks.
    pub revision: Option<String>,
    /// The bundle's `capabilities`, without those that the module does not offer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Json>,
    /// How the bundle says that it is best used; not inside a [`Catalogue`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The bundle's whole `serverInfo`; not inside a [`Catalogue`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_info: Option<Json>,
    /// What the bundle may ask its callers, such as `elicitation`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub asks: Vec<String>,
    /// Whether it has access rules or needs a name, so that callers may see different parts of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restricted: bool,
    /// `caller` or `session`, if it has a child for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolate: Option<String>,
    /// If it is a URL: the id of its node, and those of the nodes behind that URL. A gateway finds loops by them.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// Whether it takes no new calls, and only answers those that it has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopping: bool,
    /// The longest that any call can take; not inside a [`Catalogue`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_call_ms: Option<u64>,
    /// Its own tools, and its seats.
    pub registrations: Vec<Registration<Json>>,
}

impl<Json> ModuleEntry<Json> {
    /// With nothing known but its name and state.
    #[doc(hidden)]
    pub fn new(name: &str, state: State) -> Self {
        Self {
            name: name.to_owned(),
            node: String::new(),
            state,
            pids: Vec::new(),
            launches: 0,
            error: None,
            error_time: None,
            version: None,
            revision: None,
            capabilities: None,
            instructions: None,
            server_info: None,
            asks: Vec::new(),
            restricted: false,
            isolate: None,
            sources: Vec::new(),
            stopping: false,
            longest_call_ms: None,
            registrations: Vec::new(),
        }
    }

    /// [`ModuleEntry::tools`], whatever holds the bundle's JSON.
    #[doc(hidden)]
    pub fn listed_tools(&self) -> impl Iterator<Item = (String, &ToolEntry<Json>)> {
        self.registrations.iter().flat_map(|group| {
            let listed = |name: &str| if group.seat { format!("{}.{name}", group.module) } else { name.to_owned() };
            group.tools.iter().map(move |tool| (listed(&tool.name), tool))
        })
    }

    /// The same, with each piece of the bundle's JSON converted on its own.
    #[doc(hidden)]
    pub fn map_json<Other>(self, convert: impl Fn(Json) -> Other) -> ModuleEntry<Other> {
        ModuleEntry {
            name: self.name,
            node: self.node,
            state: self.state,
            pids: self.pids,
            launches: self.launches,
            error: self.error,
            error_time: self.error_time,
            version: self.version,
            revision: self.revision,
            capabilities: self.capabilities.map(&convert),
            instructions: self.instructions,
            server_info: self.server_info.map(&convert),
            asks: self.asks,
            restricted: self.restricted,
            isolate: self.isolate,
            sources: self.sources,
            stopping: self.stopping,
            longest_call_ms: self.longest_call_ms,
            registrations: self.registrations.into_iter().map(|group| group.map_json(&convert)).collect(),
        }
    }
}

impl ModuleEntry {
    /// Every tool, with the name that its bundle lists it under: `<seat>.<verb>` for a seat's.
    pub fn tools(&self) -> impl Iterator<Item = (String, &ToolEntry)> {
        self.listed_tools()
    }
}

/// A module's own tools, or the verbs of one seat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Registration<Json = Value> {
    /// The module's name, or the seat's.
    pub module: String,
    /// Whether it is a seat.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seat: bool,
    /// For a seat: whether this module answers on the seat's subjects now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<bool>,
    /// Whether the seat has one holder in the whole mesh. A module that does not hold it then stands by.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// The holder's fencing token, for an exclusive seat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<u64>,
    /// Its tools or verbs.
    pub tools: Vec<ToolEntry<Json>>,
}

impl<Json> Registration<Json> {
    /// A module's own, with no tools yet.
    #[doc(hidden)]
    pub fn new(module: &str) -> Self {
        Self { module: module.to_owned(), seat: false, held: None, exclusive: false, token: None, tools: Vec::new() }
    }

    fn map_json<Other>(self, convert: impl Fn(Json) -> Other) -> Registration<Other> {
        let Self { module, seat, held, exclusive, token, tools } = self;
        let tools = tools.into_iter().map(|tool| tool.map_json(&convert)).collect();
        Registration { module, seat, held, exclusive, token, tools }
    }
}
