//! A file as a tree of values, whatever its syntax. Knows no keys.

use std::io::{ErrorKind, Read};
use std::path::Path;

use config::{FileFormat, Format, Value, ValueKind};
use jsonc_parser::{ParseOptions, ast};

use crate::ConfigError;

pub(crate) type Table = config::Map<String, Value>;

const LARGEST_FILE: u64 = 64 << 20;

pub(crate) fn read_text(path: &Path) -> Result<String, String> {
    let mut text = String::new();
    match std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_string(&mut text)) {
        Ok(size) if size as u64 > LARGEST_FILE => Err("is larger than 64MiB".into()),
        Ok(_) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) if error.kind() == ErrorKind::InvalidData => Err("is not UTF-8 text (save it as UTF-8)".into()),
        Err(error) => Err(format!("cannot be read: {error}")),
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

pub(crate) fn is_yaml(path: &Path) -> bool {
    matches!(extension(path).as_str(), "yaml" | "yml")
}

pub(crate) fn read(path: &Path) -> Result<Table, ConfigError> {
    let table = read_text(path).and_then(|text| match extension(path).as_str() {
        // What a failed save leaves. Taken as valid, it would make a reload stop every module.
        _ if text.trim().is_empty() => Err("is empty (if that is meant, put a comment in it)".into()),
        // TOML keeps the line ends of a multi-line string as the editor saved them.
        "toml" => parse(FileFormat::Toml, &text.replace("\r\n", "\n")),
        "json" | "jsonc" => parse_json(&text),
        _ if is_yaml(path) => parse(FileFormat::Yaml, &text),
        _ => Err("its name must end in .toml, .yaml, .yml, .json or .jsonc".into()),
    });
    table.map_err(|problem| ConfigError::new(path.display(), "", problem))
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

fn parse_json(text: &str) -> Result<Table, String> {
    let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
    let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options).map_err(|error| error.to_string())?;
    match parsed.value.map(|root| from_syntax(root, "")).transpose()?.map(|root| root.kind) {
        Some(ValueKind::Table(table)) => Ok(table),
        None => Ok(Table::new()),
        Some(_) => Err("must hold a JSON object".into()),
    }
}

fn from_syntax(value: ast::Value<'_>, at: &str) -> Result<Value, String> {
    Ok(match value {
        ast::Value::StringLit(text) => text.value.into_owned().into(),
        // Kept as typed, so that `1.10` reaches a bundle as `1.10`.
        ast::Value::NumberLit(number) => number.value.into(),
        ast::Value::BooleanLit(flag) => flag.value.into(),
        ast::Value::NullKeyword(_) => Value::default(),
        ast::Value::Array(list) => {
            list.elements.into_iter().map(|item| from_syntax(item, at)).collect::<Result<Vec<_>, _>>()?.into()
        }
        ast::Value::Object(object) => {
            let mut table = Table::new();
            for property in object.properties {
                let name = property.name.into_string();
                let key = join(at, &name);
                if table.insert(name, from_syntax(property.value, &key)?).is_some() {
                    return Err(format!("{key}: is given twice"));
                }
            }
            table.into()
        }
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

pub(crate) fn as_table(value: &Value) -> Option<&Table> {
    if let ValueKind::Table(table) = &value.kind { Some(table) } else { None }
}
