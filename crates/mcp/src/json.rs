//! Looks into JSON text without building a tree: every value stays a slice of its source.

use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;

/// Whether `text` is one JSON value.
pub fn is_valid(text: &str) -> bool {
    serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The named members of an object. `null` counts as absent. `None` if `text` is not one JSON object.
pub fn members<'a, const N: usize>(text: &'a str, names: [&str; N]) -> Option<[Option<&'a str>; N]> {
    struct Pick<'n, const N: usize>([&'n str; N]);
    impl<'a, const N: usize> Visitor<'a> for Pick<'_, N> {
        type Value = [Option<&'a str>; N];
        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("an object")
        }
        fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            let mut found = [None; N];
            while let Some((key, value)) = map.next_entry::<&RawValue, Option<&RawValue>>()? {
                let key = string(key.get());
                if let Some(at) = self.0.iter().position(|name| key.as_deref() == Some(name)) {
                    found[at] = value.map(RawValue::get);
                }
            }
            Ok(found)
        }
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    let found = parser.deserialize_map(Pick(names)).ok()?;
    parser.end().ok().map(|()| found)
}

/// One member of an object, if both are there.
pub fn member<'a>(text: Option<&'a str>, name: &str) -> Option<&'a str> {
    members(text?, [name])?[0]
}

/// The elements of an array. `None` if `text` is not one JSON array.
pub fn elements(text: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(text).ok()?.into_iter().map(RawValue::get).collect())
}

/// What a valid JSON string says. `None` for any other value, or for half a surrogate pair.
pub fn string(value: &str) -> Option<Cow<'_, str>> {
    let inner = value.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') { serde_json::from_str(value).ok().map(Cow::Owned) } else { Some(Cow::Borrowed(inner)) }
}

/// A string's content, or any other value as it was written: for showing to a person.
pub fn display(value: &str) -> Cow<'_, str> {
    string(value).unwrap_or(Cow::Borrowed(value))
}

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
