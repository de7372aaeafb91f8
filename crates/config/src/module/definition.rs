//! The settings that say how a module is started, in a form that can be stored, so that an earlier version can be run
//! after its file has changed. All other settings, and with them whatever confines it, are always those of the day.

mod secrets;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::ModuleConfig;
use crate::document::{self, Table};
use crate::environment::{self, looks_secret};
use crate::launch::Withheld;
use crate::section::Section;
use crate::template::Template;
use crate::{ConfigError, keys, overrides};
use secrets::Secret;

const STARTING_KEYS: [&str; 12] =
    ["command", "args", "cwd", "env", "env_file", "ready", "url", "headers", "oauth", "tls", "transport", "stateless"];

/// A module's [`Source`], as JSON. It takes no part in comparisons, since two spellings of a setting are the same setting.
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

/// What a module's settings were read from.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Source {
    /// Relative paths start at its folder.
    file: PathBuf,
    table: Map<String, Value>,
    /// The keys that variables have set, each with its variable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    overridden: Vec<(Vec<String>, String)>,
    /// The command line, if it was typed at a shell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    argv: Vec<String>,
}

/// How a version was started. It is stored, so a later release must be able to read it.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[doc(hidden)]
pub struct Definition {
    /// With only the keys that say how it is started, and without their secrets.
    source: Source,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    secrets: Vec<Secret>,
    /// The values of the variables in `command`, `args` and `cwd`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    variables: BTreeMap<String, String>,
    /// The variables that the bundle must not inherit.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    withheld: BTreeSet<String>,
}

impl Definition {
    /// What tells it from another. A new secret is no such difference, unless it is a part of the `url`. The text is for
    /// hashing, never for showing.
    pub fn identity(&self) -> String {
        let Source { file, table, argv, .. } = &self.source;
        let keys: Vec<_> = self.secrets.iter().map(|secret| &secret.key).collect();
        let url = self.secrets.iter().find(|secret| secret.is_url()).map(|secret| &secret.value);

        let mut identity = json!([file.parent(), table, argv, self.variables, keys, url]);
        identity.sort_all_objects();
        identity.to_string()
    }
}

impl Written {
    /// `file` is empty for a module from the command line or the environment.
    pub(super) fn new(file: &Path, table: &Table, argv: &[String]) -> Self {
        let file = if file.as_os_str().is_empty() { &environment::current_dir().join("(no file)") } else { file };
        let mut source =
            Source { file: file.to_string_lossy().as_ref().into(), argv: argv.to_vec(), ..Source::default() };

        // Rules are read apart from a module's settings.
        for (key, value) in table.iter().filter(|(key, _)| *key != "access") {
            source.table.insert(key.clone(), document::to_json(value));
            find_overridden(&mut vec![key.clone()], value, &mut source.overridden);
        }
        source.overridden.sort();
        Self(serde_json::to_string(&source).unwrap_or_default().into())
    }

    fn parse(&self) -> Source {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl Source {
    fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        self.table.retain(|key, _| keep(key));
        self.overridden.retain(|(key, _)| key.first().is_some_and(|key| keep(key)));
    }

    fn to_table(&self) -> Result<Table, String> {
        let json = Value::from(self.table.clone());
        let mut table = document::from_json(json.clone()).into_table().map_err(|error| error.to_string())?;
        for (key, variable) in &self.overridden {
            if let Some(text) = key.iter().fold(&json, |value, part| &value[part]).as_str() {
                overrides::set(&mut table, key, variable, text);
            }
        }
        Ok(table)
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

impl ModuleConfig {
    pub(crate) fn note_written(&mut self, file: &Path, table: &Table, argv: &[String]) {
        self.written = Written::new(file, table, argv);
    }

    /// How it is started, to be stored.
    #[doc(hidden)]
    pub fn definition(&self) -> Definition {
        let mut source = self.written.parse();
        source.retain(|key| STARTING_KEYS.contains(&key));
        let secrets = secrets::take_out(&mut source.table);
        Definition {
            source,
            secrets,
            variables: self.command_line_variables(),
            withheld: self.launch.withheld().clone(),
        }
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
            if name != "caller" && !looks_secret(name) && !secrets::is_within(&value) {
                values.insert(name.to_owned(), value);
            }
        }
        values
    }

    /// These settings, but started as an earlier version was.
    #[doc(hidden)]
    pub fn earlier(&self, definition: &Definition) -> Result<Self, ConfigError> {
        let env = environment::current();
        let at = document::join("modules", &self.name);
        let refused = |problem| ConfigError::new("", &at, problem);
        let source = self.earlier_source(definition).map_err(refused)?;
        let table = source.to_table().map_err(refused)?;

        let section = Section::new(&source.file, &env, at.clone(), Some(&table), keys::MODULE)?;
        let mut module = Self::read(&self.name, &section, self.seat_lease)?;
        if module.is_remote() != self.is_remote() {
            return Err(refused("one version is a URL, and the other a command".to_owned()));
        }
        if !source.argv.is_empty() {
            module.take_literally(&source.argv)?;
        }
        module.note_written(&source.file, &table, &source.argv);
        module.launch.withhold(&Withheld::new(&(&definition.withheld | self.launch.withheld())));

        let mut changed = definition.variables.clone();
        changed.retain(|name, value| std::env::var(name).unwrap_or_default() != *value);
        module.launch.variables.extend(changed);
        module.resolve_sandbox(&env).map_err(|problem| section.error("sandbox", problem))?;
        Ok(module)
    }

    fn earlier_source(&self, definition: &Definition) -> Result<Source, String> {
        let mut source = self.written.parse();
        let mut earlier = definition.source.clone();
        if earlier.file.parent() != source.file.parent() {
            return Err(format!("its settings were in another folder, in {}", earlier.file.display()));
        }
        secrets::put_back(&definition.secrets, &source.table, &mut earlier.table)?;

        source.retain(|key| !STARTING_KEYS.contains(&key));
        source.table.extend(earlier.table);
        source.overridden.extend(earlier.overridden);
        source.argv = earlier.argv;
        Ok(source)
    }
}
