//! A child for each caller or session, and the `${caller}` in its settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use super::ModuleConfig;
use crate::ConfigError;
use crate::environment::{self, Environment};
use crate::section::Section;
use crate::template::Scope;

/// The variable's name.
const CALLER: &str = "caller";
/// Stands for every caller in the path of a secret file.
const ANY_CALLER: &str = "${caller}";
/// Its value for the child that lists the tools and serves the node's own calls.
const NODE_CALLER: &str = "_node";
const USUAL_IDLE_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Who gets a child of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolate {
    /// Each named caller. The child is relaunched as any other.
    Caller,
    /// Each session. When the child ends, the session is lost.
    Session,
}

impl Isolate {
    /// As the configuration spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Caller => "caller",
            Self::Session => "session",
        }
    }
}

impl ModuleConfig {
    /// The settings of one caller's child.
    #[doc(hidden)]
    #[must_use]
    pub fn for_caller(&self, caller: &str) -> Self {
        let mut config = self.clone().with_variables(BTreeMap::from([(CALLER.to_owned(), caller.to_owned())]));
        config.idle_timeout.get_or_insert(USUAL_IDLE_TIMEOUT);
        config
    }

    /// Whether it has no child for a caller without a name.
    #[doc(hidden)]
    pub fn needs_name(&self) -> bool {
        self.isolate == Some(Isolate::Caller) || self.depends_on_caller
    }

    /// Whether its children are launched with `${caller}`.
    #[doc(hidden)]
    pub fn depends_on_caller(&self) -> bool {
        self.depends_on_caller
    }

    /// What `command` names, which is the same for all callers and is known though the rest of a launch may fail.
    #[doc(hidden)]
    pub fn program(&self) -> Option<OsString> {
        self.launch.program(self.launch.scope(&environment::current(), &self.dir)).ok()
    }

    /// The secret files of all its callers, as paths for [`callers_files`].
    pub(super) fn secret_files_of_any_caller(&self, env: &Environment) -> Vec<PathBuf> {
        let mut variables = self.launch.variables.clone();
        variables.insert(CALLER.to_owned(), ANY_CALLER.to_owned());
        self.own_secret_files(Scope { extra: &variables, ..self.launch.scope(env, &self.dir) })
    }

    /// Checks the settings that bear on `isolate`, and makes these the settings of the node's own child.
    pub(super) fn settle_isolation(&mut self, module: &Section) -> Result<(), ConfigError> {
        let paths = self.sandbox_read.iter().chain(&self.sandbox_write).map(|path| ("sandbox", &path.template));
        let remote = self.remote.iter().flat_map(|remote| remote.templates());
        let users = self.launch.templates().chain(paths).chain(remote);
        let users: Vec<_> = users.filter(|(_, template)| template.variables().contains(&CALLER)).collect();
        let user = users.first().copied();

        if self.isolate.is_none() {
            // Without `isolate` it is a variable of the environment like any other, but hardly ever meant as one.
            if let Some((key, template)) = user
                && !module.env.contains_key(OsStr::new(CALLER))
                && template.source().contains("${caller}")
            {
                return Err(module.error(key, r#"has ${caller}, which needs isolate = "caller" or "session""#));
            }
            if module.has("max_children") {
                return Err(module.error("max_children", "needs `isolate`; children that callers share are `replicas`"));
            }
            return Ok(());
        }

        if let Some(("command", _)) = user {
            return Err(module.error("command", "cannot have ${caller}: all callers run the same program"));
        }
        if users.iter().any(|(key, _)| *key == "oauth") {
            return Err(module.error("oauth", "cannot have ${caller}: all callers share a module's tokens"));
        }
        if self.replicas > 1 {
            return Err(module.error("replicas", "must be 1 with `isolate`, which gives each its own child"));
        }
        self.depends_on_caller = user.is_some();
        self.launch.variables.insert(CALLER.to_owned(), NODE_CALLER.to_owned());
        Ok(())
    }
}

/// The files that exist now for those of the [secret files](crate::Config::secret_files) that each caller has one of.
#[doc(hidden)]
pub fn callers_files(secret_files: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in secret_files.iter().filter_map(|path| path.to_str()).filter(|path| path.contains(ANY_CALLER)) {
        let parts: Vec<_> = path.split(ANY_CALLER).map(glob::Pattern::escape).collect();
        files.extend(glob::glob(&parts.join("*")).into_iter().flatten().flatten());
    }
    files
}
