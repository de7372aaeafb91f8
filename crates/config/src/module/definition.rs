//! A module's settings in a form that can be stored, so that an earlier version can be run after its file has changed.
//!
//! Secrets are left out, and come from the settings of the day, as those in files and variables do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::ModuleConfig;
use crate::document::{self, Table};
use crate::environment::{self, looks_secret};
use crate::launch::Withheld;
use crate::section::Section;
use crate::template::Template;
use crate::{ConfigError, keys, overrides};

/// The tables in which a value may be a secret.
const WITH_SECRETS: [&str; 4] = ["env", "headers", "bus", "oauth"];

/// A module's table, as JSON. It takes no part in comparisons, since two spellings of a setting are the same setting.
#[derive(Clone, Default)]
pub(super) struct Written(Arc<str>);

impl PartialEq for Written {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Written {}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

/// What a module's settings can be read from again. It is stored, so a later release must be able to read it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[doc(hidden)]
pub struct Definition {
    /// Relative paths start at its folder.
    file: PathBuf,
    table: Map<String, Value>,
    /// The keys that variables have set, each with its variable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    overridden: Vec<(Vec<String>, String)>,
    /// The command line, if it was typed at a shell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    argv: Vec<String>,
    seat_lease: Duration,
    /// The values of the variables in `command`, `args` and `cwd`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    variables: BTreeMap<String, String>,
    /// The variables that the bundle must not inherit.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    withheld: BTreeSet<String>,
    /// The secrets that were left out of `table`, each by its table and its name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<(String, String)>,
}

impl Definition {
    /// Whether any was left out.
    pub fn lacks_secrets(&self) -> bool {
        !self.secrets.is_empty()
    }
}

impl Written {
    /// `file` is empty for a module from the command line or the environment.
    pub(super) fn new(file: &Path, table: &Table, argv: &[String]) -> Self {
        let file = if file.as_os_str().is_empty() { &environment::current_dir().join("(no file)") } else { file };
        let mut definition =
            Definition { file: file.to_string_lossy().as_ref().into(), argv: argv.to_vec(), ..Definition::default() };

        // Rules are no part of a version: the latest hold, whichever one runs.
        for (key, value) in table.iter().filter(|(key, _)| *key != "access") {
            definition.table.insert(key.clone(), document::to_json(value));
            find_overridden(&mut vec![key.clone()], value, &mut definition.overridden);
        }
        definition.overridden.sort();
        Self(serde_json::to_string(&definition).unwrap_or_default().into())
    }

    fn parse(&self) -> Definition {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

fn find_overridden(key: &mut Vec<String>, value: &config::Value, found: &mut Vec<(Vec<String>, String)>) {
    if let Some(variable) = value.origin() {
        found.push((key.clone(), variable.to_owned()));
    }
    for (name, inner) in document::as_table(value).into_iter().flatten() {
        key.push(name.clone());
        find_overridden(key, inner, found);
        key.pop();
    }
}

/// Whether this value is itself a secret, and does not only say where one is.
fn is_secret(name: &str, value: &Value) -> bool {
    let Some(text) = value.as_str() else { return false };
    let names_one = Template::parse(text).is_ok_and(|text| !text.variables().is_empty() || !text.files().is_empty());
    !names_one && name != "private_key" && (looks_secret(name) || has_password(text))
}

fn has_password(text: &str) -> bool {
    url::Url::parse(text).is_ok_and(|url| url.password().is_some())
}

impl ModuleConfig {
    pub(crate) fn note_written(&mut self, file: &Path, table: &Table, argv: &[String]) {
        self.written = Written::new(file, table, argv);
    }

    /// These settings, to be stored.
    #[doc(hidden)]
    pub fn definition(&self) -> Definition {
        let mut definition = self.written.parse();
        definition.seat_lease = self.seat_lease;
        definition.variables = self.command_line_variables();
        definition.withheld = self.launch.withheld().clone();

        for key in WITH_SECRETS {
            let Some(Value::Object(table)) = definition.table.get_mut(key) else { continue };
            table.retain(|name, value| {
                let is_secret = is_secret(name, value);
                if is_secret {
                    definition.secrets.push((key.to_owned(), name.clone()));
                }
                !is_secret
            });
        }
        definition.secrets.sort();
        definition
    }

    /// The [`identity`](Self::identity) with the command line, which is the same for every caller, and without the
    /// secrets that a [`Definition`] leaves out. It is for hashing.
    #[doc(hidden)]
    pub fn stored_identity(&self) -> Vec<(&'static str, String)> {
        let mut identity = self.identity();
        let table = self.written.parse().table;
        for (name, value) in WITH_SECRETS.iter().filter_map(|key| table.get(*key)?.as_object()).flatten() {
            if is_secret(name, value) {
                identity.iter_mut().for_each(|(_, setting)| *setting = setting.replace(&value.to_string(), "null"));
            }
        }

        let written: Vec<_> = self.launch.command_line().map(Template::source).collect();
        let command_line = serde_json::json!([self.dir.to_string_lossy(), written, self.command_line_variables()]);
        identity.push(("command line", command_line.to_string()));
        identity
    }

    /// These settings without `env` and `env_file`, to find its files by when those cannot be read.
    #[doc(hidden)]
    #[must_use]
    pub fn without_environment(&self) -> Self {
        let mut config = self.clone();
        config.launch.forget_environment();
        config
    }

    /// Secrets and `${caller}` are left out.
    fn command_line_variables(&self) -> BTreeMap<String, String> {
        let mut values = BTreeMap::new();
        for name in self.launch.command_line().flat_map(Template::variables) {
            let value = self.launch.variables.get(name).cloned().or_else(|| std::env::var(name).ok());
            let value = value.unwrap_or_default();
            if name != "caller" && !looks_secret(name) && !has_password(&value) {
                values.insert(name.to_owned(), value);
            }
        }
        values
    }

    /// The settings that this module had before, with the secrets that it has now.
    #[doc(hidden)]
    pub fn earlier(&self, definition: &Definition) -> Result<Self, ConfigError> {
        let env = environment::current();
        let at = document::join("modules", &self.name);
        let table = self.earlier_table(definition).map_err(|problem| ConfigError::new("", &at, problem))?;

        let section = Section::new(&definition.file, &env, at, Some(&table), keys::MODULE)?;
        let mut module = Self::read(&self.name, &section, definition.seat_lease)?;
        if !definition.argv.is_empty() {
            module.take_literally(&definition.argv)?;
        }
        module.note_written(&definition.file, &table, &definition.argv);
        module.launch.withhold(&Withheld::new(&(&definition.withheld | self.launch.withheld())));

        let mut changed = definition.variables.clone();
        changed.retain(|name, value| std::env::var(name).unwrap_or_default() != *value);
        Ok(module.with_variables(changed))
    }

    fn earlier_table(&self, definition: &Definition) -> Result<Table, String> {
        let current = Value::from(self.written.parse().table);
        let mut json = Value::from(definition.table.clone());
        for (table, name) in &definition.secrets {
            let (Some(secret), Some(Value::Object(slot))) = (current[table].get(name), json.get_mut(table)) else {
                return Err(format!("the secret {table}.{name} was not kept, and the configuration no longer has it"));
            };
            slot.insert(name.clone(), secret.clone());
        }

        let mut table = document::from_json(json.clone()).into_table().map_err(|error| error.to_string())?;
        for (key, variable) in &definition.overridden {
            if let Some(text) = key.iter().fold(&json, |value, part| &value[part]).as_str() {
                overrides::set(&mut table, key, variable, text);
            }
        }
        Ok(table)
    }
}
