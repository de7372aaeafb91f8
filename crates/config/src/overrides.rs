//! Lays `MESH_TOOLS_*` variables over the tables read from files. `__` separates the parts of a key.

use std::collections::BTreeMap;

use config::{Value, ValueKind};

use crate::document::Table;
use crate::environment::Environment;
use crate::keys::{Key, Kind};
use crate::values::LONGEST_NAME;
use crate::{ConfigError, document};

pub(crate) struct Override {
    pub(crate) variable: String,
    /// The variable's name without our prefix.
    pub(crate) key: String,
    pub(crate) value: String,
}

pub(crate) fn from_environment(env: &Environment) -> Result<Vec<Override>, ConfigError> {
    let mut overrides = Vec::new();
    for (variable, value) in env.iter().filter(|(_, value)| !value.is_empty()) {
        let variable = variable.to_string_lossy();
        if let Some(key) = variable.strip_prefix("MESH_TOOLS_") {
            let value = value.to_str().ok_or_else(|| ConfigError::new(&variable, "", "is not UTF-8"))?;
            overrides.push(Override { variable: variable.to_string(), key: key.to_owned(), value: value.to_owned() });
        }
    }
    Ok(overrides)
}

/// `name` as a variable spells it. A variable's name can hold neither `-` nor `.`, so `_` stands for them.
fn spelling(name: &str) -> String {
    name.replace(['-', '.'], "_").to_ascii_uppercase()
}

/// What follows `name` and `__` in `key`.
pub(crate) fn after<'a>(key: &'a str, name: &str) -> Option<&'a str> {
    let (head, rest) = key.split_at_checked(name.len())?;
    if spelling(head) == spelling(name) { rest.strip_prefix("__") } else { None }
}

/// Modules' names by their spelling, so that a variable is not compared with each of them.
#[derive(Default)]
pub(crate) struct Names(BTreeMap<String, Vec<String>>);

impl Names {
    pub(crate) fn add(&mut self, name: &str) {
        self.0.entry(spelling(name)).or_default().push(name.to_owned());
    }

    /// The names that `key` begins with, in order, each with what follows it and `__`.
    pub(crate) fn starting<'a>(&self, key: &'a str) -> Vec<(&str, &'a str)> {
        let mut found = Vec::new();
        for (end, _) in key.match_indices('_').take(LONGEST_NAME + 1) {
            if let Some(rest) = key[end..].strip_prefix("__")
                && let Some(names) = self.0.get(&spelling(&key[..end]))
            {
                found.extend(names.iter().map(|name| (name.as_str(), rest)));
            }
        }
        found.sort_unstable();
        found
    }
}

/// The parts of the key that `text` spells, if it is one.
pub(crate) fn locate(text: &str, keys: &[Key], table: Option<&Table>) -> Option<Vec<String>> {
    keys.iter().find_map(|key| {
        let inner = table.and_then(|table| table.get(key.name)).and_then(document::as_table);
        let mut parts = match key.kind {
            Kind::Table(keys) => locate(after(text, key.name)?, keys, inner)?,
            // Unlike a variable's name, a header's has no case, and rarely `_`.
            Kind::Variables if key.name == "headers" => {
                let rest = after(text, key.name)?;
                let known = inner.into_iter().flat_map(Table::keys).find(|name| spelling(name) == spelling(rest));
                vec![known.cloned().unwrap_or_else(|| rest.replace('_', "-"))]
            }
            Kind::Variables => vec![after(text, key.name)?.to_owned()],
            Kind::Lists => {
                let rest = after(text, key.name)?;
                let known = inner.into_iter().flat_map(Table::keys).find(|name| spelling(name) == spelling(rest));
                vec![known.cloned().unwrap_or_else(|| rest.to_ascii_lowercase())]
            }
            Kind::Named(keys) => {
                let rest = after(text, key.name)?;
                let known = inner.into_iter().flat_map(Table::keys).find(|name| after(rest, name).is_some()).cloned();
                let name = known.or_else(|| Some(rest.rsplit_once("__")?.0.to_ascii_lowercase()))?;
                [vec![name.clone()], locate(after(rest, &name)?, keys, None)?].concat()
            }
            Kind::Tables(_) => return None,
            _ => text.eq_ignore_ascii_case(key.name).then(Vec::new)?,
        };
        parts.insert(0, key.name.to_owned());
        Some(parts)
    })
}

/// Sets a value, and marks it as coming from `origin`.
pub(crate) fn set(table: &mut Table, parts: &[impl AsRef<str>], origin: &str, text: &str) {
    let Some((first, rest)) = parts.split_first() else { return };
    let slot = table.entry(first.as_ref().to_owned()).or_default();
    if rest.is_empty() {
        *slot = Value::new(Some(&origin.to_owned()), text);
        return;
    }
    if matches!(slot.kind, ValueKind::Nil) {
        *slot = Table::new().into();
    }
    // Anything but a table is the file's mistake, which reading it will report.
    if let ValueKind::Table(inner) = &mut slot.kind {
        set(inner, rest, origin, text);
    }
}
