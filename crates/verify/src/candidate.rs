//! How a scenario runs a module's new version: always with the module's own code, but away from its real data.
//!
//! A scenario may put its own arguments, folder or loader variables in place of the module's. Those too may decide
//! which code runs, so a change to one that the scenario replaces is refused: no run could vouch for it.

use crate::scenario::{Scenario, Variables};
use mesh_config::{CodeArgument, Invocation, LOADER_VARIABLES, ModuleConfig};
use mesh_process::{FileAccess, FileError};
use mesh_supervisor::{Examination, Input, Logins, Pass};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Stands for the root while the run is planned, so that a plan is the same from one run to the next.
const PLANNED_ROOT: &str = "/${ROOT}";

/// The version to examine, and how the scenario runs it.
pub(crate) struct Candidate {
    examination: Examination,
    /// The scenario's `[bundle]`, with the module's code put in.
    bundle: Map<String, Value>,
    /// What of the module's the run does not use.
    replaced: Vec<Input>,
    /// A digest of the arguments that are replaced, and of those that replace them.
    substitution: Option<String>,
}

impl Candidate {
    /// Decides what the run takes from the module, and what from the scenario.
    pub(crate) fn plan(examination: Examination, scenario: &Scenario, files: &FileAccess) -> Result<Self, FileError> {
        if examination.module.is_remote() {
            return Ok(Self { examination, bundle: scenario.bundle.clone(), replaced: Vec::new(), substitution: None });
        }

        let variables = placeholders(scenario);
        let scenarios = scenarios_invocation(&examination, scenario, &variables, files);
        let mut candidate =
            Self { examination, bundle: scenario.bundle.clone(), replaced: Vec::new(), substitution: None };

        for invocation in scenarios.iter().chain([&candidate.examination.invocation]) {
            files.stat(Path::new(&invocation.program))?;
            for (_, script) in invocation.possible_scripts() {
                files.stat(&script)?;
            }
        }

        candidate.bundle.insert("command".into(), literal(candidate.examination.program.as_os_str()));
        match scenarios.filter(|scenarios| candidate.fits_the_modules_program(scenarios)) {
            Some(scenarios) => candidate.use_scenarios_arguments(&scenarios),
            None => candidate.use_modules_arguments(),
        }
        candidate.plan_environment(&variables);
        Ok(candidate)
    }

    /// Whether the scenario's arguments were written for the program that the module runs.
    fn fits_the_modules_program(&self, scenarios: &Invocation) -> bool {
        let modules = &self.examination.invocation;
        let (scenarios_program, modules_program) = (Path::new(&scenarios.program), Path::new(&modules.program));

        // Another copy of the program, as in another release's folder, takes the same arguments.
        let is_a_copy = !scenarios.args.is_empty() && scenarios_program.file_name() == modules_program.file_name();
        let kind = |invocation: &Invocation| invocation.code_argument().as_ref().map(std::mem::discriminant);
        (is_a_copy || canonical(scenarios_program) == canonical(modules_program)) && kind(scenarios) == kind(modules)
    }

    fn use_modules_arguments(&mut self) {
        let modules = &self.examination.invocation;
        self.bundle.insert("args".into(), modules.args.iter().map(|argument| literal(argument)).collect());
        self.bundle.insert("cwd".into(), literal(modules.cwd.as_os_str()));
    }

    fn use_scenarios_arguments(&mut self, scenarios: &Invocation) {
        let modules = &self.examination.invocation;
        self.substitution = substitution(&other_arguments(modules), &other_arguments(scenarios));
        let has_folder = self.bundle.contains_key("cwd");
        if self.substitution.is_some() {
            self.replaced.push(Input::Arguments);
            let unused = modules.args.iter().enumerate().filter(|(_, argument)| !scenarios.args.contains(argument));
            self.replaced.extend(unused.map(|(index, _)| Input::Argument(index)));
        } else if code(scenarios) != code(modules) && !has_folder {
            return self.use_modules_arguments();
        }

        if let (Some(slot), Some(code)) = (scenarios.code_argument(), code(modules))
            && let Some(arguments) = self.bundle.get_mut("args")
        {
            // A single argument may be written without its list.
            match arguments.get_mut(slot.index()) {
                Some(argument) => *argument = literal(&code),
                None => *arguments = json!([literal(&code)]),
            }
        }

        // A folder that the scenario names is never overruled, since it may be what keeps the run off real data.
        if modules.finds_code_by_folder() && !has_folder {
            self.bundle.insert("cwd".into(), literal(modules.cwd.as_os_str()));
        } else if canonical(&scenarios.cwd) != canonical(&modules.cwd) {
            self.replaced.push(Input::Folder);
        }
    }

    /// The run inherits what the module inherits, and has its loader variables unless the scenario sets them.
    fn plan_environment(&mut self, variables: &Variables) {
        let modules = &self.examination.invocation;
        let inherited = modules.env.iter().filter(|(name, value)| std::env::var_os(name).as_ref() == Some(value));
        self.bundle.insert("inherit_env".into(), inherited.filter_map(|(name, _)| name.to_str()).collect());

        let Value::Object(env) = self.bundle.entry("env").or_insert(json!({})) else { return };
        for name in LOADER_VARIABLES {
            let Some(scenarios) = env.get(name) else { continue };
            let scenarios = scenarios.as_str().and_then(|text| crate::scenario::expand(text, variables).ok());
            if scenarios.map(OsString::from).as_ref() != modules.env.get(OsStr::new(name)) {
                self.replaced.push(Input::LoaderVariable(name.to_owned()));
            }
        }
        for (name, value) in modules.loader_variables() {
            env.entry(name).or_insert_with(|| literal(value));
        }
    }

    /// Why no run of this scenario can pass the version, if so.
    pub(crate) fn refusal(&self) -> Option<String> {
        let baseline = self.examination.baseline.as_ref()?;

        // If the same arguments are replaced by the same as before, the change is among those that do run.
        let is_run = |input: &Input| *input == Input::Arguments && self.substitution == baseline.substitution;
        let (what, input) = self.replaced.iter().find_map(|input| {
            if baseline.changed.contains(input) && !is_run(input) {
                return Some(("", input));
            }
            baseline.changed_files.contains(input).then_some(("a watched file in ", input))
        })?;

        Some(format!(
            "{what}the module's `{}` has changed, but the scenario's [bundle] runs with its own, so it cannot test that \
             change; make the two the same, or reload once without `verify` to take the change untested",
            String::from(input.clone())
        ))
    }

    /// What is noted of a run that has passed.
    pub(crate) fn pass(&self) -> Pass {
        let is_untested = self.examination.baseline.is_none() && self.substitution.is_some();
        let warning = "its scenario passed with other `args` than the module has, so the module's own were not tested";
        Pass { substitution: self.substitution.clone(), warning: is_untested.then(|| warning.to_owned()) }
    }

    /// The files that a sandboxed bundle may not read.
    pub(crate) fn hidden(&self) -> Vec<PathBuf> {
        self.examination.hidden.clone()
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.examination.module.is_remote()
    }

    /// The logins of the node, unless the scenario has credentials of its own.
    pub(crate) fn logins(&self) -> Option<Logins> {
        self.examination
            .logins
            .clone()
            .filter(|_| !["headers", "oauth"].iter().any(|key| self.bundle.contains_key(*key)))
    }

    /// The settings of a run against the module's URL. A scenario that names another server may count on test data,
    /// so it is not run against this one.
    fn remote_config(&self, scenario: &Scenario, variables: &Variables) -> Result<ModuleConfig, String> {
        let module = &self.examination.module;
        let another = "the scenario's [bundle] names another server than the module's `url`, so it cannot test this one; \
                       make the two the same, or leave `url` and `command` out of [bundle]";
        if self.bundle.contains_key("command") {
            return Err(another.to_owned());
        }

        let mut bundle = self.bundle.clone();
        bundle.entry("url").or_insert_with(|| "http://localhost".into());
        let mut config = scenario.module(&module.name, bundle, variables)?;

        let env = std::env::vars_os().collect();
        if self.bundle.contains_key("url") && config.url_in(&env).is_none_or(|url| Some(url) != module.url_in(&env)) {
            return Err(another.to_owned());
        }
        config.take_server_of(module);
        Ok(config)
    }

    /// The settings of the run, which has no more rights than the module has.
    pub(crate) fn config(&self, scenario: &Scenario, variables: &Variables) -> Result<ModuleConfig, String> {
        let module = &self.examination.module;
        let root = PathBuf::from(&variables["ROOT"]);

        let mut config = if module.is_remote() {
            self.remote_config(scenario, variables)?
        } else {
            scenario.module(&module.name, self.bundle.clone(), variables)?
        };
        config.handshake_timeout = config.handshake_timeout.max(module.handshake_timeout);
        config.user = module.user.clone().or(config.user);
        config.limits = module.limits.clone();
        if !self.bundle.contains_key("asks") {
            config.asks = module.asks.clone();
        }
        if let Some(mut sandbox) = module.sandbox.clone() {
            sandbox.write.push(root.clone());
            config.sandbox = Some(sandbox);
        }

        if config.user.is_some() {
            // Sticky, as /tmp is: that user can add to the root, but cannot touch its ledger.
            std::fs::set_permissions(&root, PermissionsExt::from_mode(0o1733)).map_err(|error| error.to_string())?;
        }
        Ok(config)
    }
}

/// Fixed values for the variables that only a run can give.
fn placeholders(scenario: &Scenario) -> Variables {
    let announced = scenario.services.iter().flat_map(|service| service.ready.capture_names().flatten());
    let mut variables: Variables = announced.map(|name| (name.to_owned(), format!("${{{name}}}"))).collect();
    variables.insert("ROOT".to_owned(), PLANNED_ROOT.to_owned());
    variables
}

/// What the scenario would run by itself. `None` if it names no command line, or one that cannot be evaluated.
fn scenarios_invocation(
    examination: &Examination,
    scenario: &Scenario,
    variables: &Variables,
    files: &FileAccess,
) -> Option<Invocation> {
    let mut bundle = scenario.bundle.clone();
    if bundle.contains_key("args") {
        bundle.entry("command").or_insert_with(|| literal(&examination.invocation.program));
    }

    // The environment may name files that a hook has yet to make, and plays no part here.
    bundle.retain(|key, _| ["command", "args", "cwd"].contains(&key.as_str()));
    let config = scenario.module(&examination.module.name, bundle, variables).ok()?;
    config.invocation_with("verify", &|path| files.before_read(path)).ok()
}

/// The script, package or Python module that the program is told to run.
fn code(invocation: &Invocation) -> Option<OsString> {
    match invocation.code_argument()? {
        CodeArgument::Script(index) => {
            Some(invocation.cwd.join(&invocation.args[index]).components().collect::<PathBuf>().into())
        }
        CodeArgument::Package(index) | CodeArgument::PythonModule(index) => Some(invocation.args[index].clone()),
    }
}

/// The arguments, with `None` in place of the one that names the code.
fn other_arguments(invocation: &Invocation) -> Vec<Option<String>> {
    let code = invocation.code_argument().map(CodeArgument::index);
    let arguments = invocation.args.iter().enumerate();
    arguments.map(|(index, argument)| (Some(index) != code).then(|| argument.to_string_lossy().into_owned())).collect()
}

/// A digest of how two lists of arguments differ, which arguments added to both leave alone. `None` if they are equal.
fn substitution(modules: &[Option<String>], scenarios: &[Option<String>]) -> Option<String> {
    if modules == scenarios {
        return None;
    }

    let difference = if modules.len() == scenarios.len() {
        json!(modules.iter().zip(scenarios).filter(|(modules, scenarios)| modules != scenarios).collect::<Vec<_>>())
    } else {
        let start = modules.iter().zip(scenarios).take_while(|(modules, scenarios)| modules == scenarios).count();
        let (modules, scenarios) = (&modules[start..], &scenarios[start..]);
        let end = modules
            .iter()
            .rev()
            .zip(scenarios.iter().rev())
            .take_while(|(modules, scenarios)| modules == scenarios)
            .count();
        json!({"real": modules[..modules.len() - end], "own": scenarios[..scenarios.len() - end]})
    };
    Some(Sha256::digest(difference.to_string()).iter().map(|byte| format!("{byte:02x}")).collect())
}

/// A bare name stays as it is.
fn canonical(path: &Path) -> PathBuf {
    if path.is_relative() { path.to_owned() } else { std::fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()) }
}

/// A value that reads back as this very text.
fn literal(text: &OsStr) -> Value {
    text.to_string_lossy().replace("${", "$${").into()
}
