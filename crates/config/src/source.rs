//! Loading: gathers the file and what it includes, lays the environment and flags over them, and reads the result.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::budget::Budget;
use crate::clients::ClientsFile;
use crate::document::{self, Table, join};
use crate::environment::{self, Environment};
use crate::module::placeholder_table;
use crate::overrides::{self, Names, Override};
use crate::section::Section;
use crate::values::{LONGEST_NAME, make_name, parse_name};
use crate::{Config, ConfigError, ModuleConfig, Rule, include, keys};

/// Where a configuration comes from: the command line's flags. They beat the environment, which beats the file.
#[derive(Clone, Default)]
pub struct Source {
    /// `--config`.
    pub file: Option<PathBuf>,
    /// `--node`.
    pub node: Option<String>,
    /// `--bus`.
    pub bus_url: Option<String>,
    /// `--state-dir`.
    pub state_dir: Option<PathBuf>,
    /// `--name NAME -- COMMAND…`, taken literally.
    pub inline: Option<(String, Vec<String>)>,
}

impl Source {
    /// Reads everything anew.
    pub fn load(&self) -> Result<Config, ConfigError> {
        self.load_in(&environment::current())
    }

    /// As [`Self::load`], with `env` in place of this process's environment.
    pub fn load_in(&self, env: &Environment) -> Result<Config, ConfigError> {
        self.read(env, false)
    }

    /// As [`Self::load`], with or without the flag `--remote`.
    #[doc(hidden)]
    pub fn load_with(&self, remote_flag: bool) -> Result<Config, ConfigError> {
        self.read(&environment::current(), remote_flag)
    }

    fn read(&self, env: &Environment, remote_flag: bool) -> Result<Config, ConfigError> {
        let file = self.file.as_ref().map(|file| environment::absolute(Path::new("."), file)).unwrap_or_default();
        let mut found = Found::default();
        let mut root = if self.file.is_some() { document::read(&file, &mut found.budget)? } else { Table::new() };

        let (for_modules, for_node): (Vec<_>, Vec<_>) = overrides::from_environment(env)?
            .into_iter()
            .partition(|setting| overrides::after(&setting.key, "modules").is_some());
        found.includes_remote = remote_flag || self.includes_remote(&file, &root, env, &for_node)?;
        if self.file.is_some() {
            found.take_modules(&file, &mut root, env, keys::ROOT)?;
        }
        self.override_node(&mut root, env, &for_node, &mut found.notes);
        let root = Section::new(&file, env, String::new(), Some(&root), keys::ROOT)?;

        for included in include::files(&root)? {
            if included != file {
                let mut table = document::read(&included, &mut found.budget)?;
                found.take_modules(&included, &mut table, env, keys::INCLUDED)?;
            }
        }
        if let Some((name, argv)) = &self.inline {
            parse_name(name).map_err(|problem| ConfigError::new("--name", "", problem))?;
            found.define(name, Definition { file: PathBuf::new(), table: placeholder_table(argv) })?;
        }
        found.name_the_misnamed();
        found.override_modules(&for_modules)?;

        let seat_lease = root.duration("seat_lease")?;
        let mut modules = Vec::new();
        let mut access = BTreeMap::new();
        for (name, Definition { file, table }) in &found.modules {
            let section = Section::new(file, env, join("modules", name), Some(table), keys::MODULE)?;
            let mut module = ModuleConfig::read(name, &section, seat_lease)?;
            module.resolve_sandbox(env).map_err(|problem| section.error("sandbox", problem))?;
            let argv = self.inline.as_ref().filter(|(inline, _)| inline == name).map(|(_, argv)| argv.as_slice());
            if let Some(argv) = argv {
                module.take_literally(argv)?;
            }
            module.note_written(file, table, argv.unwrap_or_default());
            modules.push(module);

            let rules = Rule::read_all(&section)?;
            if !rules.is_empty() {
                access.insert(name.clone(), rules);
            }
        }
        let mut config = Config::read(&root, modules)?;
        config.access = access;
        config.files = found.files;
        config.notes = found.notes;
        config.remote_flag = remote_flag;
        for name in &found.of_clients {
            skip_if_own_gateway(&mut config, name, &found.modules[name].file, env);
        }
        Ok(config)
    }

    /// This key is read ahead of the others, since it decides which of the file's own entries are modules.
    fn includes_remote(
        &self,
        file: &Path,
        root: &Table,
        env: &Environment,
        settings: &[Override],
    ) -> Result<bool, ConfigError> {
        const KEY: &str = "include_remote";
        let mut alone = Table::from_iter(root.get(KEY).map(|value| (KEY.to_owned(), value.clone())));
        self.override_node(&mut alone, env, settings, &mut Vec::new());
        Section::new(file, env, String::new(), Some(&alone), keys::ROOT)?.flag(KEY)
    }

    fn override_node(&self, root: &mut Table, env: &Environment, settings: &[Override], notes: &mut Vec<String>) {
        if let Some(url) = environment::nonempty(env, "NATS_URL") {
            overrides::set(root, &["bus", "url"], "NATS_URL", &url.to_string_lossy());
        }
        for Override { variable, key, value } in settings {
            match overrides::locate(key, keys::ROOT, Some(root)) {
                Some(parts) => overrides::set(root, &parts, variable, value),
                None if key.contains("__") => notes.push(format!("{variable} is ignored: it names no key")),
                // Kubernetes sets such variables for a service named mesh-tools.
                None => {}
            }
        }
        let state_dir = self.state_dir.as_ref().map(|dir| dir.to_string_lossy().into_owned());
        let flags = [("--node", &["node"][..], &self.node), ("--bus", &["bus", "url"], &self.bus_url)];
        for (flag, parts, value) in flags.into_iter().chain([("--state-dir", &["state_dir"][..], &state_dir)]) {
            if let Some(value) = value.as_ref().filter(|value| !value.is_empty()) {
                overrides::set(root, parts, flag, &value.replace("${", "$${"));
            }
        }
    }
}

/// A client of this mesh lists the gateway among its servers, and the mesh must not serve itself.
fn skip_if_own_gateway(config: &mut Config, name: &str, file: &Path, env: &Environment) {
    if config.modules.get(name).is_some_and(|module| config.is_own_gateway(module, env)) {
        config.modules.remove(name);
        config.notes.push(format!("{}: {name:?} is skipped: it is this mesh's own gateway", file.display()));
    }
}

struct Definition {
    /// Empty for a module from the command line or the environment.
    file: PathBuf,
    table: Table,
}

#[derive(Default)]
struct Found {
    modules: BTreeMap<String, Definition>,
    /// Other programs' entries whose names we cannot use. They are named last, so that they never take a real name.
    misnamed: Vec<(String, Definition)>,
    /// The names of the modules that are entries of clients' files.
    of_clients: BTreeSet<String>,
    includes_remote: bool,
    files: Vec<PathBuf>,
    notes: Vec<String>,
    budget: Budget,
}

impl Found {
    /// Takes the modules of a file, whose top-level table is `root`.
    fn take_modules(
        &mut self,
        file: &Path,
        root: &mut Table,
        env: &Environment,
        keys: &'static [keys::Key],
    ) -> Result<(), ConfigError> {
        self.files.push(file.to_owned());

        let Self { notes, budget, includes_remote, .. } = self;
        let mut clients_file = ClientsFile { path: file, env, includes_remote: *includes_remote, notes, budget };
        for (name, table) in clients_file.take_servers(root, keys)? {
            let definition = Definition { file: file.to_owned(), table };
            if parse_name(&name).is_ok() {
                self.define(&name, definition)?;
                self.of_clients.insert(name);
            } else {
                self.misnamed.push((name, definition));
            }
        }
        let section = Section::new(file, env, String::new(), Some(root), keys)?;
        for (name, value) in section.entries("modules")? {
            let key = join("modules", name);
            parse_name(name).map_err(|problem| ConfigError::new(file.display(), &key, problem))?;
            self.define(name, Definition { file: file.to_owned(), table: section.table_at(value, &key)?.clone() })?;
        }
        Ok(())
    }

    fn define(&mut self, name: &str, definition: Definition) -> Result<(), ConfigError> {
        if let Some(first) = self.modules.get(name) {
            let origin = definition.file.parent().map_or("--name".into(), |_| definition.file.to_string_lossy());
            let problem = format!("is already defined in {} (rename or remove one)", first.file.display());
            return Err(ConfigError::new(origin, &join("modules", name), problem));
        }
        self.modules.insert(name.to_owned(), definition);
        Ok(())
    }

    fn name_the_misnamed(&mut self) {
        // Every name in another script has the same stem, so each stem's search goes on where it last stopped.
        let mut numbers = BTreeMap::new();
        for (given, definition) in std::mem::take(&mut self.misnamed) {
            let stem = make_name(&given, "server");
            let number = numbers.entry(stem.clone()).or_insert(1);
            let mut name = stem.clone();
            while self.modules.contains_key(&name) {
                *number += 1;
                let suffix = format!("-{number}");
                name = format!("{}{suffix}", &stem[..stem.len().min(LONGEST_NAME - suffix.len())]);
            }
            let file = definition.file.display();
            self.notes.push(format!("{file}: {given:?} is served as {name}: a name is 1 to 64 of A-Z a-z 0-9 _ -"));
            self.of_clients.insert(name.clone());
            self.modules.insert(name, definition);
        }
    }

    fn override_modules(&mut self, settings: &[Override]) -> Result<(), ConfigError> {
        let keys = settings.iter().filter_map(|setting| Some((setting, overrides::after(&setting.key, "modules")?)));
        let mut names = Names::default();
        for name in self.modules.keys() {
            names.add(name);
        }

        // A command or a URL alone makes a module, so that a container needs no file.
        for (setting, key) in keys.clone() {
            if let Some(name) = key.strip_suffix("__COMMAND").or_else(|| key.strip_suffix("__URL"))
                && !name.contains("__")
                && names.starting(key).is_empty()
            {
                let name = parse_name(&name.to_lowercase()).map_err(|e| ConfigError::new(&setting.variable, "", e))?;
                self.define(&name, Definition { file: PathBuf::new(), table: Table::new() })?;
                names.add(&name);
            }
        }

        for (Override { variable, value, .. }, key) in keys {
            let mut targets = names.starting(key).into_iter().filter_map(|(name, rest)| {
                Some((name, overrides::locate(rest, keys::MODULE, Some(&self.modules[name].table))?))
            });
            let Some((name, parts)) = targets.next() else {
                self.notes.push(format!("{variable} is ignored: it names no key of a module here"));
                continue;
            };
            if let Some((other, _)) = targets.next() {
                return Err(ConfigError::new(variable, "", format!("fits both {name} and {other}: rename one")));
            }
            if let Some(module) = self.modules.get_mut(name) {
                overrides::set(&mut module.table, &parts, variable, value);
            }
        }
        Ok(())
    }
}
