//! A file as a tree of values, whatever its syntax. Knows no keys.

mod json;
mod toml;
mod yaml;

use std::io::Read;
use std::path::Path;

use config::{FileFormat, Format, Value, ValueKind};

use crate::ConfigError;
use crate::budget::{Budget, LARGEST_CONFIG, Size, size_text};

pub(crate) type Table = config::Map<String, Value>;

/// A key is copied into the full key of everything under it. Some clients use paths as keys.
const LONGEST_KEY: usize = 4 << 10;

/// Reads a file of at most `limit` bytes.
pub(crate) fn read_text(path: &Path, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| format!("cannot be read: {error}"))? > limit {
        return Err(format!("is larger than the limit of {}", size_text(limit)));
    }

    let text = String::from_utf8(bytes).map_err(|_| "is not UTF-8 text (save it as UTF-8)")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The text of a TOML file that is within the limits of a configuration, and so is safe to parse.
#[doc(hidden)]
pub fn read_toml_text(path: &Path) -> Result<String, String> {
    let text = read_text(path, LARGEST_CONFIG)?;
    toml::measure(&text, &mut Budget::default())?;
    Ok(text)
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(crate) fn is_yaml(path: &Path) -> bool {
    matches!(extension(path).as_str(), "yaml" | "yml")
}

pub(crate) fn is_json(path: &Path) -> bool {
    matches!(extension(path).as_str(), "json" | "jsonc")
}

pub(crate) fn read(path: &Path, budget: &mut Budget) -> Result<Table, ConfigError> {
    read_table(path, budget).map_err(|problem| ConfigError::new(path.display(), "", problem))
}

/// Reads the file `name` in the folder of `file`. One that is not there holds nothing.
pub(crate) fn read_beside(file: &Path, name: &str, budget: &mut Budget) -> Result<Table, String> {
    let path = file.with_file_name(name);
    if !path.exists() {
        return Ok(Table::new());
    }
    read(&path, budget).map_err(|error| error.to_string())
}

fn read_table(path: &Path, budget: &mut Budget) -> Result<Table, String> {
    let text = read_text(path, LARGEST_CONFIG)?;
    budget.spend(Size { values: 0, bytes: text.len() })?;
    // What a failed save leaves. Taken as valid, it would make a reload stop every module.
    if text.trim().is_empty() {
        return Err("is empty (if that is meant, put a comment in it)".into());
    }

    let table = if is_json(path) {
        json::measure(&text, budget)?;
        json::parse(&text)?
    } else if is_yaml(path) {
        yaml::measure(&text, budget)?;
        let mut table = parse(FileFormat::Yaml, &text)?;
        yaml::apply_merge_keys(&mut table);
        table
    } else if extension(path) == "toml" {
        // TOML keeps the line ends of a multi-line string as the editor saved them.
        let text = text.replace("\r\n", "\n");
        toml::measure(&text, budget)?;
        parse(FileFormat::Toml, &text)?
    } else {
        return Err("its name must end in .toml, .yaml, .yml, .json or .jsonc".into());
    };

    if has_long_key(&table) {
        return Err(format!("has a key that is longer than the limit of {}", size_text(LONGEST_KEY)));
    }
    Ok(table)
}

fn has_long_key(table: &Table) -> bool {
    fn is_within(value: &Value) -> bool {
        match &value.kind {
            ValueKind::Table(table) => has_long_key(table),
            ValueKind::Array(items) => items.iter().any(is_within),
            _ => false,
        }
    }
    table.iter().any(|(name, value)| name.len() > LONGEST_KEY || is_within(value))
}

fn parse(format: FileFormat, text: &str) -> Result<Table, String> {
    format.parse(None, text).map_err(|error| {
        // Both of these messages quote the file, which may hold a secret.
        if error.to_string().starts_with("invalid type") {
            return "must hold a table of keys".into();
        }
        let quotes_the_file =
            |line: &&str| line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit()).starts_with('|');
        error.to_string().lines().filter(|line| !quotes_the_file(line)).collect::<Vec<_>>().join(": ")
    })
}

pub(crate) fn from_json(value: serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match value {
        Json::Null => Value::default(),
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().into(), Value::from),
        Json::String(text) => text.into(),
        Json::Array(items) => items.into_iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(map) => map.into_iter().map(|(name, value)| (name, from_json(value))).collect::<Table>().into(),
    }
}

pub(crate) fn to_json(value: &Value) -> serde_json::Value {
    value.clone().try_deserialize().unwrap_or_default()
}

/// The full key of `name` inside the table at `parent`.
pub(crate) fn join(parent: &str, name: &str) -> String {
    let bare = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-$".contains(c));
    let name = if bare { name.to_owned() } else { format!("{name:?}") };
    if parent.is_empty() { name } else { format!("{parent}.{name}") }
}

/// The value under `name`; null counts as absent.
pub(crate) fn get<'a>(table: &'a Table, name: &str) -> Option<&'a Value> {
    table.get(name).filter(|value| !matches!(value.kind, ValueKind::Nil))
}

/// The value that `path` leads to through tables inside each other.
pub(crate) fn lookup<'a>(table: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (name, rest) = path.split_first()?;
    let value = get(table, name)?;
    if rest.is_empty() { Some(value) } else { lookup(as_table(value)?, rest) }
}

pub(crate) fn as_text(value: &Value) -> Option<&str> {
    if let ValueKind::String(text) = &value.kind { Some(text) } else { None }
}

pub(crate) fn as_table(value: &Value) -> Option<&Table> {
    if let ValueKind::Table(table) = &value.kind { Some(table) } else { None }
}
