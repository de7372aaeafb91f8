//! What a server says of itself and its tools.

use crate::json;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// A server's identity and tools. Its serialised form is stored, so fields are only ever added.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listing {
    /// The MCP revision that it speaks.
    pub revision: String,
    /// `serverInfo.version`.
    pub version: Option<String>,
    /// In the order listed, each name once.
    pub tools: Vec<Tool>,
    /// How the server says that it is best used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// Its `capabilities`, as it wrote them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Box<RawValue>>,
    /// Its `serverInfo`, as it wrote it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub server_info: Option<Box<RawValue>>,
    /// The methods, such as `prompts/list`, that listed nothing when it started.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_lists: Vec<String>,
    /// Why entries of the list were left out.
    #[serde(skip)]
    pub skipped: Vec<String>,
    /// The names that the module's `allow` and `deny` took out of `tools`, if that is known.
    #[doc(hidden)]
    #[serde(skip)]
    pub withheld: Option<Vec<String>>,
    /// If the server is a mesh's gateway: the ids of the nodes that it draws on.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
}

impl Listing {
    /// The value of one of its capabilities, such as `resources`.
    #[doc(hidden)]
    pub fn capability(&self, name: &str) -> Option<&str> {
        json::member(self.capabilities.as_deref().map(RawValue::get), name)
    }
}

/// The members of a tool's entry that [`Tool`] has fields for.
const KNOWN: [&str; 6] = ["name", "title", "description", "inputSchema", "outputSchema", "annotations"];

/// One entry of `tools/list`. Schemas stay as they were written.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are MCP's")]
pub struct Tool {
    pub name: String,
    pub title: Option<String>,
    pub description: Option<String>,
    pub input: Option<Box<RawValue>>,
    pub output: Option<Box<RawValue>>,
    pub annotations: Option<Box<RawValue>>,
    /// Whatever else it was listed with, such as `_meta` and `icons`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other: BTreeMap<String, Box<RawValue>>,
}

impl Tool {
    /// `None` if the entry has no name that a call could give back.
    pub(crate) fn read(entry: &str) -> Option<Self> {
        let [name, title, description, input, output, annotations] = json::members(entry, KNOWN)?;
        let text = |value: Option<&str>| json::lossy_string(value?).map(String::from);
        let raw = |value: Option<&str>| RawValue::from_string(value?.to_owned()).ok();
        let other = json::entries(entry)?.into_iter().filter(|(key, _)| !KNOWN.contains(&key.as_str()));

        Some(Self {
            name: json::string(name?).filter(|name| !name.is_empty())?.into_owned(),
            title: text(title),
            description: text(description),
            input: raw(input),
            output: raw(output),
            annotations: raw(annotations),
            other: other.filter_map(|(key, value)| Some((key, raw(Some(value))?))).collect(),
        })
    }

    /// The seat and the verb that its name splits into, if it has a dot with text on both sides.
    pub fn seat_and_verb(&self) -> Option<(&str, &str)> {
        self.name.split_once('.').filter(|(seat, verb)| !seat.is_empty() && !verb.is_empty())
    }
}
