//! A caller's members of a request's `params`, checked, and without those that are not a caller's to set.

use crate::json::{self, Object};
use crate::meta;
use std::borrow::Cow;
use std::collections::HashSet;

/// Keys of `_meta` that belong to the connection with the bundle. A caller's own `progressToken`, for one, could name
/// another caller's call.
const CONNECTIONS_KEYS: [&str; 5] =
    ["progressToken", meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL];

/// JSON text on one line.
#[doc(hidden)]
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub struct Params {
    /// All members but `_meta`.
    pub members: Object,
    pub meta: Object,
    /// What the caller said that it is capable of.
    pub capabilities: Option<Box<str>>,
}

impl Params {
    /// `text` is one object, or nothing. It may not have the members in `reserved`. The members of `own_meta` replace
    /// the caller's. The error follows "the params".
    pub fn read(text: &str, reserved: &[&str], own_meta: Object) -> Result<Self, String> {
        let mut params = Self { meta: own_meta, ..Self::default() };
        if text.trim_ascii().is_empty() {
            return Ok(params);
        }
        if !json::is_valid(text) {
            return Err(format!("are not JSON: {}", json::describe_fault(text)));
        }

        let text = json::one_line(text);
        for (key, value) in distinct_entries(&text)? {
            let folded = fold_key(&key);
            if reserved.contains(&&*folded) {
                return Err(format!("may not have {key:?}"));
            }
            if folded != "_meta" {
                params.members = params.members.json(&key, value);
            } else if value != "null" {
                params.add_meta(value)?;
            }
        }
        Ok(params)
    }

    fn add_meta(&mut self, callers: &str) -> Result<(), String> {
        let own = self.meta.clone().finish();
        let own = json::entries(&own).unwrap_or_default();

        for (key, value) in json::entries(callers).ok_or("must have an object as _meta")? {
            if key == meta::CLIENT_CAPABILITIES {
                self.capabilities = Some(value.into());
            }

            let folded = fold_key(&key);
            let mut taken = CONNECTIONS_KEYS.into_iter().chain(own.iter().map(|(key, _)| key.as_str()));
            if !folded.starts_with("mesh/") && !taken.any(|taken| taken.eq_ignore_ascii_case(&folded)) {
                self.meta = std::mem::take(&mut self.meta).json(&key, value);
            }
        }
        Ok(())
    }

    /// The value of a member other than `_meta`. `null` counts as absent.
    pub fn get(&self, key: &str) -> Option<String> {
        if self.members.members().is_empty() {
            return None;
        }
        json::member(Some(&self.members.clone().finish()), key).map(str::to_owned)
    }

    /// The same, for a string.
    pub fn string(&self, key: &str) -> Option<String> {
        json::lossy_string(&self.get(key)?).map(String::from)
    }

    /// Sets members, or with no value takes them out.
    pub fn set(&mut self, changes: &[(&str, Option<&str>)]) {
        let changed = json::with_members(&std::mem::take(&mut self.members).finish(), changes);
        self.members = Object::new().extend(&changed[1..changed.len() - 1]);
    }

    pub fn size(&self) -> usize {
        self.members.members().len() + self.meta.members().len() + self.capabilities.as_deref().map_or(0, str::len)
    }
}

/// The members of an object, unless a bundle could take two of them for one. The error follows "the params".
#[doc(hidden)]
pub fn distinct_entries(text: &str) -> Result<Vec<(String, &str)>, String> {
    let entries = json::entries(text).ok_or("must be one JSON object")?;

    let mut seen = HashSet::new();
    match entries.iter().find(|(key, _)| !seen.insert(fold_key(key).into_owned())) {
        Some((key, _)) => Err(format!("have {:?} twice", format!("{key:.80}"))),
        None => Ok(entries),
    }
}

/// A key as Go's decoder compares it, which takes `Name` for `name`, and `ſ` for `s`.
#[doc(hidden)]
pub fn fold_key(key: &str) -> Cow<'_, str> {
    if key.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return key.into();
    }
    key.to_uppercase().to_lowercase().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read(text: &str) -> Result<Params, String> {
        Params::read(text, &["name", "arguments"], Object::new().string("traceparent", "own"))
    }

    #[test]
    fn a_callers_members_stay_as_written() {
        let params = read("{\"task\":{\n\"n\":1e999},\"_meta\":{\"a\":\"\\ud83d\",\"traceparent\":\"its\"}}").unwrap();
        assert_eq!(params.members.members(), r#""task":{ "n":1e999}"#);
        assert_eq!(params.meta.members(), r#""traceparent":"own","a":"\ud83d""#);
    }

    #[test]
    fn a_reserved_or_repeated_member_is_refused_however_it_is_spelled() {
        for text in [
            r#"{"name":1}"#,
            r#"{"\u006eame":1}"#,
            r#"{"ARGUMENTſ":1}"#,
            r#"{"a":1,"a":1}"#,
            r#"{"_meta":{},"_META":{}}"#,
            r#"{"_meta":[]}"#,
            "[]",
            "{",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_spelling_gets_one_of_the_nodes_keys_through(
            meta in r"_(m|M|\\u006d)eta",
            key in r"(m|M|\\u006d)e(s|ſ)h(/|\\/|\\u002f)[a-z]{0,3}|(p|P|\\u0070)rogress[tT]o(k|\u{212a})en",
        ) {
            let params = read(&format!(r#"{{"{meta}":{{"{key}":1,"kept":2}}}}"#)).unwrap();
            prop_assert_eq!(params.members.members(), "");
            prop_assert_eq!(params.meta.members(), r#""traceparent":"own","kept":2"#);
        }
    }
}
