//! What to run for a module: the command as configured, and its evaluation at each launch.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::budget::size_text;
use crate::document::join;
use crate::environment::{self, Environment};
use crate::section::Section;
use crate::template::{MOST_ADDED_TO_VALUE, Scope, Template};
use crate::{ConfigError, Invocation, read_env_file, telemetry};

/// The limit on `args` and `env` together, once expanded. Linux itself takes at most 6 MiB.
const LARGEST_LAUNCH: usize = 8 << 20;

/// A path evaluated later than the load, with the folder where it starts if relative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LatePath {
    pub(crate) template: Template,
    base: PathBuf,
}

impl LatePath {
    pub(crate) fn parse(section: &Section, name: &str, text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("is empty".into());
        }
        Ok(Self { template: visible(text)?, base: section.base(name) })
    }

    pub(crate) fn resolve(&self, scope: Scope) -> Result<PathBuf, String> {
        Scope { dir: &self.base, ..scope }.path(&self.template)
    }
}

/// Parses a value that other users of the machine can see.
fn visible(text: &str) -> Result<Template, String> {
    let template = Template::parse_path(text)?;
    if template.files().is_empty() {
        Ok(template)
    } else {
        Err("${file:…} would show a secret to every user of the machine: pass it in env".into())
    }
}

/// The variables that bus settings read, and that a bundle might otherwise inherit.
pub(crate) struct Withheld(Arc<BTreeSet<String>>);

impl Withheld {
    pub(crate) fn new(names: &BTreeSet<String>) -> Self {
        Self(Arc::new(names.iter().filter(|name| !environment::is_the_nodes_own(name)).cloned().collect()))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Launch {
    /// The module's full key, for errors.
    pub(crate) at: String,
    pub(crate) command: LatePath,
    pub(crate) args: Vec<Template>,
    cwd: Option<LatePath>,
    pub(crate) env: BTreeMap<String, Template>,
    env_file: Option<LatePath>,
    /// The names inherited beside the basics; `None` for all.
    inherit: Option<Vec<String>>,
    /// Modules that inherit everything share one set.
    withheld: Arc<BTreeSet<String>>,
    pub(crate) variables: BTreeMap<String, String>,
}

impl Launch {
    pub(crate) fn read(module: &Section) -> Result<Self, ConfigError> {
        let path = |name| module.optional(name, |text| LatePath::parse(module, name, text));
        let missing = || module.error("command", "is missing (or for a remote server, `url`)");
        Ok(Self {
            at: module.at.clone(),
            command: path("command")?.ok_or_else(missing)?,
            args: module.list("args", visible)?.unwrap_or_default(),
            cwd: path("cwd")?,
            env: module.templates("env", Template::parse_path)?.into_iter().collect(),
            env_file: path("env_file")?,
            inherit: match module.as_flag("inherit_env") {
                Some(true) => None,
                Some(false) => Some(Vec::new()),
                None => module.list("inherit_env", |name| Ok(name.to_owned()))?,
            },
            withheld: Arc::default(),
            variables: BTreeMap::new(),
        })
    }

    /// For a module that is a URL: it runs nothing and inherits nothing.
    pub(crate) fn nothing(module: &Section) -> Self {
        Self {
            at: module.at.clone(),
            command: LatePath { template: Template::default(), base: PathBuf::new() },
            args: Vec::new(),
            cwd: None,
            env: BTreeMap::new(),
            env_file: None,
            inherit: Some(Vec::new()),
            withheld: Arc::default(),
            variables: BTreeMap::new(),
        }
    }

    /// Replaces the command by one typed at a shell, which has already expanded what it should.
    pub(crate) fn take_literally(&mut self, program: &str, args: &[String]) {
        self.command = LatePath { template: Template::literal(program), base: environment::current_dir() };
        self.args = args.iter().map(|arg| Template::literal(arg)).collect();
    }

    /// Every value that is evaluated at a launch, with its key. The command comes first.
    pub(crate) fn templates(&self) -> impl Iterator<Item = (&'static str, &Template)> {
        let command = [("command", &self.command.template)].into_iter();
        command
            .chain(self.args.iter().map(|arg| ("args", arg)))
            .chain(self.cwd.iter().map(|cwd| ("cwd", &cwd.template)))
            .chain(self.env.values().map(|value| ("env", value)))
            .chain(self.env_file.iter().map(|file| ("env_file", &file.template)))
    }

    /// `command`, `args` and `cwd`.
    pub(crate) fn command_line(&self) -> impl Iterator<Item = &Template> {
        self.templates().filter(|(key, _)| ["command", "args", "cwd"].contains(key)).map(|(_, template)| template)
    }

    pub(crate) fn forget_environment(&mut self) {
        self.env.clear();
        self.env_file = None;
    }

    pub(crate) fn withheld(&self) -> &BTreeSet<String> {
        &self.withheld
    }

    pub(crate) fn inherits_everything(&self) -> bool {
        self.inherit.is_none()
    }

    /// Whether `name` is kept from the bundle, whatever `inherit_env` says.
    pub(crate) fn is_denied(&self, name: &str) -> bool {
        environment::is_the_nodes_own(name) || self.withheld.contains(name)
    }

    /// Keeps only the names that matter here, so that other modules' settings do not make this one look changed.
    pub(crate) fn withhold(&mut self, Withheld(names): &Withheld) {
        self.withheld = match &self.inherit {
            Some(listed) => Arc::new(listed.iter().filter(|name| names.contains(*name)).cloned().collect()),
            None => Arc::clone(names),
        };
    }

    fn inherited(&self, env: &Environment) -> Environment {
        let listed: BTreeSet<_> = self.inherit.iter().flatten().map(String::as_str).collect();
        let mut inherited = Environment::new();
        for (name, value) in env {
            let text = name.to_string_lossy();
            let wanted = self.inherits_everything() || environment::is_basic(&text) || listed.contains(&*text);
            if wanted && !self.is_denied(&text) {
                inherited.insert(name.clone(), value.clone());
            }
        }
        inherited
    }

    pub(crate) fn scope<'a>(&'a self, env: &'a Environment, dir: &'a Path) -> Scope<'a> {
        Scope { extra: &self.variables, most_added: MOST_ADDED_TO_VALUE, ..Scope::new(env, dir) }
    }

    /// The settings that make up the environment, as they were written. The command line is identified by its values.
    pub(crate) fn identity(&self) -> Vec<(&'static str, Value)> {
        let env: Vec<_> = self.env.iter().map(|(name, template)| (name, template.source())).collect();
        let env_file = self.env_file.as_ref().map(|file| (file.base.to_string_lossy(), file.template.source()));
        vec![("env", json!(env)), ("env_file", json!(env_file)), ("inherit_env", json!(self.inherit))]
    }

    pub(crate) fn program(&self, scope: Scope) -> Result<OsString, String> {
        Scope { dir: &self.command.base, ..scope }.program(&self.command.template)
    }

    pub(crate) fn evaluate(&self, scope: Scope, module: &str, node: &str) -> Result<Invocation, String> {
        let at = |key: &str, problem: String| format!("{}.{key}: {problem}", self.at);
        let program = self.program(scope).map_err(|problem| at("command", problem))?;

        let mut size = 0;
        let mut expand = |template: &Template, secrets: &mut Vec<String>| {
            let value = scope.value(template, secrets)?;
            size += value.len();
            if size > LARGEST_LAUNCH {
                return Err(format!("takes args and env together past the limit of {}", size_text(LARGEST_LAUNCH)));
            }
            Ok(value)
        };

        let mut args = Vec::new();
        for (index, arg) in self.args.iter().enumerate() {
            args.push(expand(arg, &mut Vec::new()).map_err(|problem| at(&format!("args[{index}]"), problem))?);
        }
        let cwd = self.cwd.as_ref().map_or_else(|| Ok(scope.dir.to_owned()), |cwd| cwd.resolve(scope));
        let cwd = cwd.map_err(|problem| at("cwd", problem))?;

        let mut secrets = self.secrets_by_name(scope.env);
        let mut given = Vec::new();
        if let Some(file) = &self.env_file {
            let read = |path: PathBuf| (scope.before_read)(&path).and_then(|()| read_env_file(path));
            let variables = file.resolve(scope).and_then(read).map_err(|problem| at("env_file", problem))?;
            given.extend(variables.into_iter().map(|(name, value)| (name, OsString::from(value))));
        }
        for (name, template) in &self.env {
            let value = expand(template, &mut secrets).map_err(|problem| at(&join("env", name), problem))?;
            given.push((name.clone(), value));
        }
        let mut env = self.inherited(scope.env);
        for (name, value) in given {
            if environment::looks_secret(&name) {
                secrets.push(value.to_string_lossy().into_owned());
            }
            env.insert(name.into(), value);
        }
        secrets.extend(telemetry::header_secrets(&env));
        env.extend([("MESH_MODULE".into(), module.into()), ("MESH_NODE".into(), node.into())]);
        Ok(Invocation { program, args, cwd, env, secrets: maskable(&secrets) })
    }

    /// The values of secret-looking variables that `args` or `inherit_env` name.
    fn secrets_by_name(&self, env: &Environment) -> Vec<String> {
        let listed = self.inherit.iter().flatten().map(String::as_str);
        let names = self.args.iter().flat_map(Template::variables).chain(listed);
        let names: BTreeSet<_> = names.collect();
        let secret =
            names.into_iter().filter(|name| environment::looks_secret(name) && !self.variables.contains_key(*name));
        secret.filter_map(|name| Some(environment::nonempty(env, name)?.to_string_lossy().into_owned())).collect()
    }

    pub(crate) fn secret_files(&self, scope: Scope) -> Vec<PathBuf> {
        let referenced = self.env.values().flat_map(Template::files).map(|path| scope.path(path));
        referenced.chain(self.env_file.iter().map(|file| file.resolve(scope))).flatten().collect()
    }
}

/// Logs are masked line by line, and a secret that holds another must go first.
pub(crate) fn maskable(secrets: &[String]) -> Vec<String> {
    // A line such as `{` in a JSON key file gives nothing away, and masking it would garble the log.
    let telling = |line: &&str| line.contains(char::is_alphanumeric);
    let parts = secrets.iter().flat_map(|secret| secret.lines().map(str::trim).filter(telling).chain([secret.trim()]));
    let distinct: BTreeSet<_> = parts.filter(|part| !part.is_empty()).collect();
    let mut secrets: Vec<_> = distinct.into_iter().map(str::to_owned).collect();
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

/// `env` and `args` may hold literal secrets, so they appear as a digest, which still changes when they do.
/// Format 1 of the state folder hashed this text, so it and the derived `Hash` must stay as they are.
impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digest = DefaultHasher::new();
        self.hash(&mut digest);
        f.debug_struct("Launch")
            .field("command", &self.command)
            .field("env", &self.env.keys())
            .field("digest", &digest.finish())
            .finish_non_exhaustive()
    }
}
