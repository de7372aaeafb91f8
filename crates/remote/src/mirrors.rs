//! The headers in which a request of the stateless revision repeats its name and some arguments.

use crate::outgoing::Outgoing;
use base64::Engine;
use mesh_mcp::mirror::{ANNOTATION, Mirror, name_key};
use mesh_mcp::{Listing, json};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use std::collections::{HashMap, HashSet};

/// The keywords whose value is a schema or a list of schemas, and those whose value is a table of schemas.
const SUBSCHEMAS: [&str; 11] = [
    "items",
    "prefixItems",
    "contains",
    "additionalProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
];
const TABLES: [&str; 4] = ["$defs", "definitions", "patternProperties", "dependentSchemas"];

/// Those of a server's tools that have any, by name.
#[derive(Default)]
pub(crate) struct Mirrors(HashMap<String, Vec<Mirror>>);

impl Mirrors {
    /// Takes the tools out of the listing that ask for a header which cannot be sent, as MCP demands.
    pub(crate) fn of(listing: &mut Listing) -> Self {
        let mut mirrors = HashMap::new();
        listing.tools.retain(|tool| {
            let schema = tool.input.as_ref().map(|schema| schema.get()).filter(|schema| schema.contains(ANNOTATION));
            let Some(schema) = schema.map(json::mend) else { return true };

            if let Err(why) = check(&json::to_value(&schema), Place::Root, &mut HashSet::new()) {
                listing.skipped.push(format!("skipped the tool {:?}: its {ANNOTATION} {why}", tool.name));
                return false;
            }
            mirrors.insert(tool.name.clone(), Mirror::all_in(&schema));
            true
        });
        Self(mirrors)
    }

    pub(crate) fn add_headers(&self, message: &Outgoing, headers: &mut HeaderMap) {
        let Some(key) = name_key(&message.method) else { return };
        let [name, arguments] = json::members(message.params(), [key, "arguments"]).unwrap_or_default();
        let Some(name) = name.map(json::display) else { return };
        headers.insert("mcp-name", encode(&name));

        for mirror in self.0.get(&*name).filter(|_| message.method == "tools/call").into_iter().flatten() {
            if let (Ok(header), Some(value)) = (HeaderName::try_from(&mirror.header), mirror.value_in(arguments)) {
                headers.insert(header, encode(&json::display(value)));
            }
        }
    }
}

/// Where a schema stands in a tool's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Root,
    /// Nothing but `properties` leads to it.
    Property,
    Elsewhere,
}

/// The error follows the annotation's name.
fn check(schema: &Value, place: Place, seen: &mut HashSet<HeaderName>) -> Result<(), String> {
    if let Some(schemas) = schema.as_array() {
        return schemas.iter().try_for_each(|schema| check(schema, Place::Elsewhere, seen));
    }

    if let Some(annotation) = schema.get(ANNOTATION) {
        let name = annotation.as_str().and_then(|name| HeaderName::try_from(name).ok());
        let name = name.ok_or_else(|| format!("{annotation} is no name of a header"))?;
        if place != Place::Property || matches!(schema["type"].as_str(), Some("object" | "array" | "null" | "number")) {
            return Err(format!("{annotation} is not on a property that is a string, an integer or a boolean"));
        }
        if !seen.insert(name) {
            return Err(format!("{annotation} stands twice"));
        }
    }

    let values = |key: &str| schema[key].as_object().into_iter().flat_map(|table| table.values());
    let inner = if place == Place::Elsewhere { Place::Elsewhere } else { Place::Property };
    values("properties").try_for_each(|property| check(property, inner, seen))?;

    let mut others = SUBSCHEMAS.iter().filter_map(|key| schema.get(key)).chain(TABLES.into_iter().flat_map(values));
    others.try_for_each(|other| check(other, Place::Elsewhere, seen))
}

/// What a header could not hold unchanged goes as `=?base64?…?=`.
fn encode(text: &str) -> HeaderValue {
    let looks_encoded = text.starts_with("=?base64?") && text.ends_with("?=");
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text && !looks_encoded;

    let encoded = || format!("=?base64?{}?=", base64::engine::general_purpose::STANDARD.encode(text));
    let value = if is_plain { HeaderValue::from_str(text) } else { HeaderValue::try_from(encoded()) };
    value.expect("printable ASCII is a header's value")
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn an_annotation_counts_only_on_a_property_with_a_plain_value() {
        let is_valid = |schema: Value| check(&schema, Place::Root, &mut HashSet::new()).is_ok();
        let marked = json!({"type": "string", ANNOTATION: "Region"});

        assert!(is_valid(json!({"properties": {"a": {"properties": {"b": marked}}, ANNOTATION: {"type": "object"}}})));
        assert!(!is_valid(marked.clone()));
        assert!(!is_valid(json!({"properties": {"a": {"items": marked}}})));
        assert!(!is_valid(json!({"anyOf": [{"properties": {"a": marked}}]})));
        assert!(!is_valid(json!({"properties": {"a": marked, "b": {ANNOTATION: "REGION"}}})));
        assert!(!is_valid(json!({"properties": {"a": {ANNOTATION: "two words"}}})));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_comes_back_from_its_header(text in prop_oneof![any::<String>(), "(=\\?base64\\?)?[ a\r\n\t]{0,4}(\\?=)?"]) {
            let header = encode(&text);
            let header = header.to_str().unwrap().trim();
            let decoded = match header.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
                Some(encoded) => base64::engine::general_purpose::STANDARD.decode(encoded).unwrap(),
                None => header.into(),
            };
            prop_assert_eq!(decoded, text.as_bytes());
        }
    }
}
