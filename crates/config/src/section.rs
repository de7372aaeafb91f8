//! Typed reading of one table against its keys: defaults, unknown keys, and errors that say where.
//! A value with an origin came from that variable or flag; one without came from the file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use config::{Value, ValueKind};

use crate::ConfigError;
use crate::document::{self, Table, join};
use crate::environment::{self, Environment};
use crate::keys::{self, Key, Kind};
use crate::template::{Scope, Template};
use crate::values;

type Read<T> = Result<T, ConfigError>;

pub(crate) struct Section<'a> {
    /// Empty when there is no file.
    file: &'a Path,
    pub(crate) env: &'a Environment,
    pub(crate) at: String,
    table: Option<&'a Table>,
    keys: &'static [Key],
}

impl<'a> Section<'a> {
    pub(crate) fn new(
        file: &'a Path,
        env: &'a Environment,
        at: String,
        table: Option<&'a Table>,
        keys: &'static [Key],
    ) -> Read<Self> {
        let section = Self { file, env, at, table, keys };
        let mut names = table.into_iter().flat_map(Table::keys);
        match names.find(|name| keys.iter().all(|key| key.name != *name)) {
            Some(unknown) => Err(section.error(unknown, format!("unknown key ({})", suggestion(unknown, keys)))),
            None => Ok(section),
        }
    }

    fn value(&self, name: &str) -> Option<&'a Value> {
        document::get(self.table?, name)
    }

    fn key(&self, name: &str) -> &'static Key {
        self.keys.iter().find(|key| key.name == name).expect("only declared keys are read")
    }

    pub(crate) fn is_present(&self) -> bool {
        self.table.is_some()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    /// Whether the key is written with nothing after it, which otherwise reads as absent.
    pub(crate) fn is_null(&self, name: &str) -> bool {
        self.table.is_some_and(|table| table.contains_key(name)) && !self.has(name)
    }

    pub(crate) fn error(&self, name: &str, problem: impl Into<String>) -> ConfigError {
        self.error_at(self.value(name), &join(&self.at, name), problem)
    }

    fn error_at(&self, value: Option<&Value>, key: &str, problem: impl Into<String>) -> ConfigError {
        match value.and_then(Value::origin) {
            Some(origin) => ConfigError::new(origin, key, problem),
            None => ConfigError::new(self.file.display(), key, problem),
        }
    }

    /// The folder of the file, or the current one when there is no file.
    pub(crate) fn dir(&self) -> PathBuf {
        self.file.parent().map_or_else(environment::current_dir, Path::to_owned)
    }

    /// Where a relative path under this key starts.
    pub(crate) fn base(&self, name: &str) -> PathBuf {
        if self.value(name).and_then(Value::origin).is_some() { environment::current_dir() } else { self.dir() }
    }

    /// A value whose exact spelling matters. The parsers turn an unquoted `1.10` or `010` into another text.
    fn verbatim(&self, value: &Value, key: &str) -> Read<String> {
        match &value.kind {
            ValueKind::String(text) => Ok(text.clone()),
            ValueKind::Boolean(flag) if !document::is_yaml(self.file) => Ok(flag.to_string()),
            ValueKind::Table(_) | ValueKind::Array(_) => Err(self.error_at(Some(value), key, "must be a string")),
            _ => Err(self.error_at(Some(value), key, "must be a string: put it in quotes, so that it stays as typed")),
        }
    }

    /// The key's value, else its default, through `parse`.
    pub(crate) fn optional<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Read<Option<T>> {
        let key = self.key(name);
        let text = match self.value(name) {
            None if key.default.is_empty() => return Ok(None),
            None => key.default.to_owned(),
            Some(value) if name == "command" && matches!(value.kind, ValueKind::Array(_)) => {
                return Err(self.error(name, "must be a string: the program alone, with its arguments in `args`"));
            }
            Some(value) if matches!(key.kind, Kind::Text | Kind::Name) => {
                self.verbatim(value, &join(&self.at, name))?
            }
            Some(value) => value.clone().into_string().map_err(|_| self.error(name, "must be a single value"))?,
        };
        parse(&text).map(Some).map_err(|problem| self.error(name, problem))
    }

    pub(crate) fn required<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Read<T> {
        self.optional(name, parse)?.ok_or_else(|| self.error(name, "is missing"))
    }

    pub(crate) fn duration(&self, name: &str) -> Read<Duration> {
        self.required(name, values::parse_duration)
    }

    pub(crate) fn size(&self, name: &str) -> Read<usize> {
        Ok(self.required(name, values::parse_size)?.try_into().unwrap_or(usize::MAX))
    }

    pub(crate) fn flag(&self, name: &str) -> Read<bool> {
        self.required(name, values::parse_flag)
    }

    pub(crate) fn count(&self, name: &str) -> Read<usize> {
        self.optional_count(name)?.ok_or_else(|| self.error(name, "is missing"))
    }

    pub(crate) fn optional_count(&self, name: &str) -> Read<Option<usize>> {
        let Kind::Count(least, most) = self.key(name).kind else { unreachable!("{name} is no count") };
        self.optional(name, |text| {
            let count = text.trim().parse().ok().filter(|count| (least..=most).contains(count));
            count.ok_or_else(|| format!("must be a whole number from {least} to {most}"))
        })
    }

    /// `variants` are in the order of the key's choices.
    pub(crate) fn choice<T: Copy>(&self, name: &str, variants: &[T]) -> Read<T> {
        self.optional_choice(name, variants)?.ok_or_else(|| self.error(name, "is missing"))
    }

    pub(crate) fn optional_choice<T: Copy>(&self, name: &str, variants: &[T]) -> Read<Option<T>> {
        let Kind::Choice(choices) = self.key(name).kind else { unreachable!("{name} is no choice") };
        self.optional(name, |text| match choices.iter().position(|choice| *choice == text) {
            Some(index) => Ok(variants[index]),
            None => Err(format!("must be {}, not {text:?}", choices.join(" or "))),
        })
    }

    pub(crate) fn path(&self, name: &str) -> Read<Option<PathBuf>> {
        self.optional(name, |text| self.resolve(name, text))
    }

    /// `text`, found under the key `name`, as an absolute path.
    pub(crate) fn resolve(&self, name: &str, text: &str) -> Result<PathBuf, String> {
        Scope::new(self.env, &self.base(name)).path(&Template::parse_path(text)?)
    }

    /// A list. A lone string in a file is one item; a variable separates its items by commas.
    pub(crate) fn list<T>(&self, name: &str, parse: impl FnMut(&str) -> Result<T, String>) -> Read<Option<Vec<T>>> {
        self.value(name).map(|value| self.items(name, &join(&self.at, name), value, parse)).transpose()
    }

    /// A table of lists under names that the user picks.
    pub(crate) fn named_lists<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Read<Vec<(&'a str, Vec<T>)>> {
        let at = join(&self.at, name);
        let entries = self.entries(name)?.into_iter().filter(|(_, value)| !matches!(value.kind, ValueKind::Nil));
        entries.map(|(entry, value)| Ok((entry, self.items(name, &join(&at, entry), value, &parse)?))).collect()
    }

    /// The list `value`, which belongs to the key `name` and is found at `key`.
    fn items<T>(
        &self,
        name: &str,
        key: &str,
        value: &Value,
        mut parse: impl FnMut(&str) -> Result<T, String>,
    ) -> Read<Vec<T>> {
        let texts: Vec<String> = match &value.kind {
            ValueKind::String(text) if value.origin().is_some() => text.split(',').map(|i| i.trim().into()).collect(),
            ValueKind::String(text) if name == "args" && text.contains(char::is_whitespace) => {
                return Err(self.error(name, "must be a list, with one string for each argument"));
            }
            ValueKind::String(text) => vec![text.clone()],
            ValueKind::Array(items) => {
                let items = items.iter().enumerate();
                items.map(|(index, item)| self.verbatim(item, &format!("{key}[{index}]"))).collect::<Read<_>>()?
            }
            _ => return Err(self.error_at(Some(value), key, "must be a list of strings")),
        };
        let parsed = texts.iter().enumerate().map(|(index, text)| {
            parse(text).map_err(|problem| self.error_at(Some(value), &format!("{key}[{index}]"), problem))
        });
        parsed.collect()
    }

    /// For a key that takes a flag or a list: the flag, unless it is a list.
    pub(crate) fn as_flag(&self, name: &str) -> Option<bool> {
        self.flag(name).ok()
    }

    /// The entries of a table whose names the user picks.
    pub(crate) fn entries(&self, name: &str) -> Read<Vec<(&'a str, &'a Value)>> {
        let table = self.value(name).map(|value| self.table_at(value, &join(&self.at, name))).transpose()?;
        Ok(table.into_iter().flatten().map(|(name, value)| (name.as_str(), value)).collect())
    }

    /// Any table, as JSON. A variable gives it as JSON text.
    pub(crate) fn object(&self, name: &str) -> Read<serde_json::Map<String, serde_json::Value>> {
        let Some(value) = self.value(name) else { return Ok(serde_json::Map::new()) };
        let json = match document::as_text(value).filter(|_| value.origin().is_some()) {
            Some(text) => serde_json::from_str(text).unwrap_or_default(),
            None => document::to_json(value),
        };

        match json {
            serde_json::Value::Object(object) => Ok(object),
            _ => Err(self.error(name, "must be a table of names and values (in a variable, a JSON object)")),
        }
    }

    /// A table of names, each with a value that may hold references.
    pub(crate) fn templates(
        &self,
        name: &str,
        parse: fn(&str) -> Result<Template, String>,
    ) -> Read<Vec<(String, Template)>> {
        if self.value(name).is_some_and(|value| document::as_table(value).is_none()) {
            let form = if document::is_json(self.file) { r#"{"NAME": "value"}"# } else { "one key for each variable" };
            return Err(self.error(name, format!("must be a table of names and values: write {form}")));
        }

        let mut variables = Vec::new();
        for (variable, value) in self.entries(name)? {
            // A name with `=` in it is a whole assignment, and its value may be a secret.
            if variable.is_empty() || variable.contains(['=', '\0']) {
                return Err(self.error(name, "a variable's name is empty or holds `=`"));
            }
            if !matches!(value.kind, ValueKind::Nil) {
                let key = join(&join(&self.at, name), variable);
                let template = parse(&self.verbatim(value, &key)?);
                variables.push((variable.to_owned(), template.map_err(|e| self.error_at(Some(value), &key, e))?));
            }
        }
        Ok(variables)
    }

    pub(crate) fn table_at(&self, value: &'a Value, key: &str) -> Read<&'a Table> {
        document::as_table(value).ok_or_else(|| self.error_at(Some(value), key, "must be a table of keys"))
    }

    fn inner(&self, name: &str, at: String, value: Option<&'a Value>) -> Read<Self> {
        let (Kind::Table(keys) | Kind::Named(keys) | Kind::Tables(keys)) = self.key(name).kind else {
            unreachable!("{name} holds no table")
        };
        let table = value.map(|value| self.table_at(value, &at)).transpose()?;
        Self::new(self.file, self.env, at, table, keys)
    }

    /// A table within this one; an absent one gives its defaults.
    pub(crate) fn section(&self, name: &str) -> Read<Self> {
        self.inner(name, join(&self.at, name), self.value(name))
    }

    pub(crate) fn named_sections(&self, name: &str) -> Read<Vec<(&'a str, Self)>> {
        let at = join(&self.at, name);
        let entries = self.entries(name)?.into_iter();
        entries.map(|(entry, value)| Ok((entry, self.inner(name, join(&at, entry), Some(value))?))).collect()
    }

    pub(crate) fn sections(&self, name: &str) -> Read<Vec<Self>> {
        let at = join(&self.at, name);
        match self.value(name).map(|value| &value.kind) {
            None => Ok(Vec::new()),
            Some(ValueKind::Array(items)) => {
                items.iter().enumerate().map(|(i, item)| self.inner(name, format!("{at}[{i}]"), Some(item))).collect()
            }
            Some(_) => Err(self.error(name, format!("must be a list of tables (in TOML, [[{at}]])"))),
        }
    }
}

fn suggestion(unknown: &str, keys: &[Key]) -> String {
    let unknown = unknown.to_lowercase().replace('-', "_");
    let names = || keys.iter().map(|key| key.name).filter(|name| !name.starts_with('$'));
    if let Some(usual) = keys::usual_name(&unknown.replace('_', ""))
        && names().any(|name| name == usual)
    {
        return format!("did you mean `{usual}`?");
    }

    let likeness = |name: &str| {
        let contained = unknown.len() > 2 && (name.contains(&unknown) || unknown.contains(name)) && name.len() > 2;
        strsim::normalized_damerau_levenshtein(&unknown, name) + if contained { 0.3 } else { 0.0 }
    };
    match names().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) >= 0.5) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("the keys here are {}", names().collect::<Vec<_>>().join(", ")),
    }
}
