//! What nodes say that they serve.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One node's modules.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Catalogue {
    /// The node's name.
    pub node: String,
    /// Its version of mesh-tools.
    pub version: String,
    /// By name.
    pub modules: Vec<ModuleEntry>,
    #[serde(default, skip_serializing)]
    pub(crate) next: Option<String>,
}

/// What a call to a module would meet.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It would wait for the child.
    Starting,
    /// It would be served.
    Ready,
    /// It would launch a child.
    Idle,
    /// It would be told `unavailable`.
    Failed,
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
pub struct ModuleEntry {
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
    /// The bundle's `serverInfo` version.
    pub version: Option<String>,
    /// The MCP revision that the bundle speaks.
    pub revision: Option<String>,
    /// Whether it takes no new calls, and only answers those that it has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopping: bool,
    /// The longest that any call can take; not inside a [`Catalogue`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longest_call_ms: Option<u64>,
    /// Its own tools, and its seats.
    pub registrations: Vec<Registration>,
}

impl ModuleEntry {
    /// Every tool, with the name that its bundle lists it under: `<seat>.<verb>` for a seat's.
    pub fn tools(&self) -> impl Iterator<Item = (String, &ToolEntry)> {
        self.registrations.iter().flat_map(|group| {
            let listed = |name: &str| if group.seat { format!("{}.{name}", group.module) } else { name.to_owned() };
            group.tools.iter().map(move |tool| (listed(&tool.name), tool))
        })
    }
}

/// A module's own tools, or the verbs of one seat.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Registration {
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
    pub tools: Vec<ToolEntry>,
}

/// One tool or verb. The description and the schemas are there only where one module was asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolEntry {
    /// The tool's name, or the verb.
    pub name: String,
    /// Where to call it.
    pub subject: String,
    /// Its name for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// MCP's hints on how it behaves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<Value>,
    /// What it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON Schema of its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Value>,
    /// The JSON Schema of its result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
}
