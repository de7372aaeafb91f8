//! JSON as serde_json reads it, for the targets to compare the product's own scanner with.

use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

pub fn is_json(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

pub fn one_line(text: &str) -> String {
    text.replace(['\r', '\n'], " ")
}

/// An object's members in order, repeated keys included. `None` if `text` is not one object.
pub fn entries(text: &str) -> Option<Vec<(String, &str)>> {
    let members = serde_json::Deserializer::from_str(text).deserialize_map(Entries).ok().filter(|_| is_json(text))?;
    members.into_iter().map(|(key, value)| Some((string(key.get())?, value.get()))).collect()
}

/// What a string says, with U+FFFD for half a surrogate pair. `None` for any other value.
pub fn string(value: &str) -> Option<String> {
    let reader = &mut serde_json::Deserializer::from_str(value);
    value.starts_with('"').then(|| reader.deserialize_bytes(Lossy).unwrap())
}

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

struct Lossy;

impl Visitor<'_> for Lossy {
    type Value = String;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    /// serde_json writes half a pair as three bytes that are no UTF-8, the first of which is 0xED.
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            if chunk.invalid().starts_with(&[0xed]) {
                text.push(char::REPLACEMENT_CHARACTER);
            }
        }
        Ok(text)
    }
}
