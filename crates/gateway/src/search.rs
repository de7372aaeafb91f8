//! The index behind `mcp --search`. Each is made of one listing, so a tool that a caller cannot see affects none of
//! its results.

mod ranking;
mod terms;

use crate::rpc;
use bytes::Bytes;
use mesh_mcp::json::{self, Object};
use ranking::{Document, Ranking};

/// How many words of a description one word of a name is worth.
const NAME_WEIGHT: f32 = 3.0;
/// How much of one text is indexed, in bytes.
const LONGEST_TEXT: usize = 8192;
/// How much of a description a search result has, in bytes.
const LONGEST_SUMMARY: usize = 200;
/// How deep in a schema parameters are looked for.
const DEEPEST_PARAMETER: usize = 4;

pub(crate) struct Index {
    /// Each tool's entry in `tools/list`, by its name.
    tools: Vec<(String, Bytes)>,
    ranking: Ranking,
}

impl Index {
    /// `list` is a result of `tools/list`.
    pub(crate) fn new(list: &Bytes) -> Self {
        let entries = json::member(Some(rpc::text(list)), "tools").and_then(json::elements).unwrap_or_default();
        let mut tools = Vec::new();
        for entry in entries {
            let name = json::string_member(entry, "name").unwrap_or_default().into_owned();
            tools.push((name, list.slice_ref(entry.as_bytes())));
        }
        tools.sort_unstable();

        let ranking = Ranking::new(tools.iter().map(|(name, entry)| document(name, rpc::text(entry))));
        Self { tools, ranking }
    }

    /// The name and the summary of each of the best matches, as JSON.
    pub(crate) fn search(&self, query: &str, limit: usize) -> Vec<String> {
        let mut best = self.ranking.best(query, limit);
        if let Some(named) = self.position(query.trim()) {
            best.retain(|&tool| tool != named);
            best.insert(0, named);
            best.truncate(limit);
        }

        let result = |(name, entry): &(String, Bytes)| {
            Object::new().string("name", name).string("description", &summary(rpc::text(entry))).finish()
        };
        best.into_iter().map(|tool| result(&self.tools[tool])).collect()
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&str> {
        Some(rpc::text(&self.tools[self.position(name)?].1))
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.tools.binary_search_by(|(other, _)| other.as_str().cmp(name)).ok()
    }
}

fn document(name: &str, entry: &str) -> Document {
    let mut document = Document::default();
    document.add(name, NAME_WEIGHT);
    add_prose(&mut document, entry);
    if let Some(schema) = json::member(Some(entry), "inputSchema") {
        add_parameters(&mut document, schema, DEEPEST_PARAMETER);
    }
    document
}

/// Adds what a tool or a parameter says of itself.
fn add_prose(document: &mut Document, object: &str) {
    let texts = json::members(object, ["title", "description"]).unwrap_or_default();
    for text in texts.into_iter().flatten().filter_map(json::lossy_string) {
        document.add(&text[..text.floor_char_boundary(LONGEST_TEXT)], 1.0);
    }
}

fn add_parameters(document: &mut Document, schema: &str, depth: usize) {
    if depth == 0 {
        return;
    }
    let [properties, items] = json::members(schema, ["properties", "items"]).unwrap_or_default();

    for (name, parameter) in properties.and_then(json::entries).unwrap_or_default() {
        document.add(&name, 1.0);
        add_prose(document, parameter);
        add_parameters(document, parameter, depth - 1);
    }
    if let Some(items) = items {
        add_parameters(document, items, depth - 1);
    }
}

/// The start of a tool's description, on one line.
fn summary(entry: &str) -> String {
    let text = json::string_member(entry, "description").or_else(|| json::string_member(entry, "title"));
    let mut summary = String::new();

    for word in text.as_deref().unwrap_or_default().split_whitespace() {
        if !summary.is_empty() {
            summary.push(' ');
        }
        summary.push_str(word);
        if summary.len() > LONGEST_SUMMARY {
            summary.truncate(summary.floor_char_boundary(LONGEST_SUMMARY));
            summary.push('…');
            break;
        }
    }
    summary
}
