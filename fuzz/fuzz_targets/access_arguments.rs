//! An access rule sees the arguments that serde_json sees, and none that two decoders could read in two ways.
#![no_main]
#![allow(dead_code, reason = "the included files have more than this target needs")]

#[path = "../../crates/access/src/arguments.rs"]
mod arguments;
mod oracle;

use arguments::Value;
use serde_json::{Value as Json, json, value::RawValue};

/// It has `path` at the top, in each element of `items`, and so on down.
const SCHEMA: &str = r##"{"$ref":"#/$defs/a","$defs":{"a":{"allOf":[{"properties":{"path":{}}}],
    "properties":{"items":{"items":{"$ref":"#/$defs/a"}}}}}}"##;

fn to_json(value: &Value<'_>) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => json!(flag),
        Value::Int(number) => json!(number),
        Value::UInt(number) => json!(number),
        Value::Float(number) => json!(number),
        Value::String(text) => json!(text),
        Value::List(elements) => elements.iter().map(to_json).collect(),
        Value::Map(members) => members.iter().map(|(key, member)| (key.to_string(), to_json(member))).collect(),
    }
}

/// The ASCII that Go's decoder takes a key for.
fn folded(key: &str) -> String {
    key.replace('ſ', "s").replace('\u{212a}', "k").to_ascii_lowercase()
}

fn has_a_key_twice(text: &str) -> bool {
    let Some(members) = oracle::entries(text) else {
        let elements = serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default();
        return elements.iter().any(|element| has_a_key_twice(element.get()));
    };
    let keys: std::collections::BTreeSet<_> = members.iter().map(|(key, _)| folded(key)).collect();
    keys.len() < members.len() || members.iter().any(|(_, member)| has_a_key_twice(member))
}

fn is_misspelled(value: &Json) -> bool {
    let Some(members) = value.as_object() else { return false };
    let is_wrong = |key: &String| ["path", "items"].iter().any(|name| key != name && folded(key) == *name);
    members.keys().any(is_wrong) || value["items"].as_array().is_some_and(|items| items.iter().any(is_misspelled))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = if bytes.trim_ascii().is_empty() { b"{}" } else { bytes };
    let expected = serde_json::from_slice::<Json>(text).ok().filter(Json::is_object);
    let read = arguments::read(bytes, None);

    let Some(expected) = expected else { return assert!(read.is_err()) };
    let text = str::from_utf8(text).unwrap();
    let Ok(value) = read else {
        // The node folds more letters than Go does.
        return assert!(has_a_key_twice(text) || !text.is_ascii() || text.contains("\\u"));
    };
    assert!(!has_a_key_twice(text));
    assert_eq!(to_json(&value), expected);

    let fits_schema = arguments::read(bytes, Some(SCHEMA)).is_ok();
    assert!(!(fits_schema && is_misspelled(&expected)));
    assert!(fits_schema || text.contains(|c: char| c.is_ascii_uppercase() || !c.is_ascii() || c == '\\'));
});
