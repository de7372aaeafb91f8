//! `mesh_mcp::json` says of any text what serde_json says.
#![no_main]

use mesh_mcp::json;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Keeps repeated keys, and keys that are half a surrogate pair.
struct Entries;

impl<'a> Visitor<'a> for Entries {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

fn decoded(value: &str) -> Option<String> {
    serde_json::from_str(value).ok()
}

fn compare(text: &str, depth: usize) {
    let valid = serde_json::from_str::<IgnoredAny>(text).is_ok();
    assert_eq!(json::is_valid(text), valid);
    if valid && text.trim() == text {
        assert_eq!(json::string(text).map(String::from), decoded(text));
        assert_eq!(json::display(text), decoded(text).unwrap_or(text.into()));
    }

    let elements = serde_json::from_str::<Vec<&RawValue>>(text).ok();
    let elements = elements.map(|all| all.into_iter().map(RawValue::get).collect::<Vec<_>>());
    assert_eq!(json::elements(text), elements);

    let entries = serde_json::Deserializer::from_str(text).deserialize_map(Entries).ok().filter(|_| valid);
    let member = |name: &str| {
        let (_, value) = entries.iter().flatten().rfind(|(key, _)| decoded(key.get()).as_deref() == Some(name))?;
        Some(value.get()).filter(|value| *value != "null")
    };
    let names = ["id", "", "é", "result"];
    assert_eq!(json::members(text, names), entries.as_ref().map(|_| names.map(member)));
    for name in entries.iter().flatten().take(4).filter_map(|(key, _)| decoded(key.get())) {
        assert_eq!(json::member(Some(text), &name), member(&name));
    }

    let values = entries.iter().flatten().flat_map(|(key, value)| [key.get(), value.get()]);
    values.chain(elements.into_iter().flatten()).filter(|_| depth < 4).for_each(|value| compare(value, depth + 1));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    compare(&text, 0);
    assert_eq!(decoded(&json::quote(&text)).as_deref(), Some(&*text));
});
