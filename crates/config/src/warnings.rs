//! What is valid, but probably not what the operator wants.

mod callers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::launch::Launch;
use crate::template::Template;
use crate::{Config, ModuleConfig, environment};

/// How many of the modules that inherit a variable a warning names.
const MOST_NAMED: usize = 5;

impl Config {
    /// Risks that `check` reports: a secret that reaches another module or a command line, an unpinned package, a
    /// way round a rule.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        let mut heirs = Heirs::new(self);
        for (name, module) in &self.modules {
            let launch = &module.launch;
            for variable in variables(module).into_iter().filter(|variable| is_private(module, variable)) {
                if let Some(heirs) = heirs.of(variable) {
                    warnings.push(format!(
                        "{name}'s ${{{variable}}} is also inherited by {heirs}: set inherit_env = false there"
                    ));
                }
            }
            for variable in launch.args.iter().flat_map(Template::variables).filter(|v| environment::looks_secret(v)) {
                warnings.push(format!(
                    "{name} has ${{{variable}}} in args, where every user of the machine can see it: pass it in env"
                ));
            }
            if let Some((package, pin)) = unpinned_package(launch) {
                warnings.push(format!(
                    "{name} runs {package} unpinned, so any launch may fetch new code: add {pin}VERSION to its name"
                ));
            }
        }

        for variable in &self.telemetry.secret_variables {
            if let Some(heirs) = heirs.of(variable) {
                warnings.push(format!(
                    "the collector's credentials in {variable} are inherited by {heirs}: set inherit_env = false there"
                ));
            }
        }

        warnings.extend(self.warnings_about_callers());
        warnings
    }
}

/// Finds the modules that inherit a variable which their own settings never mention.
struct Heirs<'a> {
    /// The modules that inherit everything. Any other one inherits only what it asked for.
    open: Vec<&'a ModuleConfig>,
    /// For each variable, the open modules that set or use it.
    mentions: BTreeMap<&'a str, BTreeSet<&'a str>>,
    /// Earlier answers, since many modules may use the same variable.
    known: BTreeMap<&'a str, Option<String>>,
}

impl<'a> Heirs<'a> {
    fn new(config: &'a Config) -> Self {
        let modules = config.modules.values().map(|module| &**module);
        let open: Vec<_> = modules.filter(|module| module.launch.inherits_everything()).collect();

        let mut mentions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for module in &open {
            for variable in module.launch.env.keys().map(String::as_str).chain(variables(module)) {
                mentions.entry(variable).or_default().insert(module.name.as_str());
            }
        }
        Self { open, mentions, known: BTreeMap::new() }
    }

    /// Their names, as a warning lists them.
    fn of(&mut self, variable: &'a str) -> Option<String> {
        if !self.known.contains_key(variable) {
            self.known.insert(variable, self.find(variable));
        }
        self.known[variable].clone()
    }

    fn find(&self, variable: &str) -> Option<String> {
        // The same variables are kept from every open module.
        if self.open.first()?.launch.is_denied(variable) {
            return None;
        }

        let nobody = BTreeSet::new();
        let mentioning = self.mentions.get(variable).unwrap_or(&nobody);
        let heirs = self.open.iter().map(|module| module.name.as_str()).filter(|name| !mentioning.contains(name));
        let named: Vec<_> = heirs.take(MOST_NAMED).collect();
        if named.is_empty() {
            return None;
        }

        match self.open.len() - mentioning.len() - named.len() {
            0 => Some(named.join(", ")),
            more => Some(format!("{} and {more} more", named.join(", "))),
        }
    }
}

/// Whether a variable comes from the node's environment, and may be a secret.
fn is_private(module: &ModuleConfig, variable: &str) -> bool {
    !environment::is_public(variable) && !module.launch.variables.contains_key(variable)
}

fn variables(module: &ModuleConfig) -> BTreeSet<&str> {
    let remote = module.remote.iter().flat_map(|remote| remote.templates());
    let remote = remote.filter(|(key, _)| *key != "tls").map(|(_, template)| template);
    module.launch.env.values().chain(&module.launch.args).chain(remote).flat_map(Template::variables).collect()
}

/// The registry package that a runner such as `npx` would fetch at whatever version, and how a version is attached.
fn unpinned_package(launch: &Launch) -> Option<(&str, &'static str)> {
    let runner = Path::new(launch.command.template.as_literal()?).file_name()?.to_str()?;
    let args: Vec<_> = launch.args.iter().map(|arg| arg.as_literal().unwrap_or("$")).collect();
    let (python, args) = match (runner, args.as_slice()) {
        ("npx" | "bunx" | "pnpx", args) | ("pnpm" | "yarn", ["dlx", args @ ..]) | ("npm", ["exec", args @ ..]) => {
            (false, args)
        }
        ("uvx", args) | ("uv", ["tool", "run", args @ ..]) | ("pipx", ["run", args @ ..]) => (true, args),
        _ => return None,
    };
    let package = package_among(args, python)?;
    // A path, a URL or a variable is not ours to judge, and a URL may hold a password.
    if package.starts_with(['.', '/', '$']) || package.contains(':') {
        return None;
    }
    let version = package.split_once("==").or_else(|| package.get(1..)?.split_once('@')).map(|(_, version)| version);
    let exact = |version: &str| {
        let numbers = version.split('.').take_while(|part| part.starts_with(|c: char| c.is_ascii_digit())).count();
        !version.contains('*') && numbers >= if python { 1 } else { 3 }
    };
    (!version.is_some_and(exact)).then_some((package, if python { "==" } else { "@" }))
}

fn package_among<'a>(args: &[&'a str], python: bool) -> Option<&'a str> {
    const WITH_A_VALUE: [&str; 10] = [
        "-p",
        "--python",
        "--with",
        "--index",
        "--index-url",
        "--default-index",
        "--directory",
        "--env-file",
        "--registry",
        "--prefix",
    ];
    let naming: &[&str] = if python { &["--from", "--spec"] } else { &["--package", "-p"] };
    let mut args = args.iter().copied();
    while let Some(arg) = args.next() {
        match arg.split_once('=') {
            _ if !arg.starts_with('-') => return Some(arg),
            Some((option, package)) if naming.contains(&option) => return Some(package),
            None if naming.contains(&arg) => return args.next(),
            None if WITH_A_VALUE.contains(&arg) => drop(args.next()),
            _ => {}
        }
    }
    None
}
