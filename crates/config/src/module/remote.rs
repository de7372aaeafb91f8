//! What a module that is a URL gives in place of a command.

use std::path::Path;

use url::Url;

use super::ModuleConfig;
use crate::environment::{self, Environment};
use crate::remote::Server;
use crate::template::Scope;

impl ModuleConfig {
    /// Whether it is a URL, and not a command.
    pub fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// What a message calls the thing that answers its calls.
    #[doc(hidden)]
    pub fn noun(&self) -> &'static str {
        if self.is_remote() { "server" } else { "bundle" }
    }

    /// Its remote server, with variables and files read anew; `None` for a command. `before_read` is told of each file
    /// that is about to be read, and may forbid it.
    #[doc(hidden)]
    pub fn server_with(&self, before_read: &dyn Fn(&Path) -> Result<(), String>) -> Option<Result<Server, String>> {
        let remote = self.remote.as_ref()?;
        Some(remote.evaluate(Scope { before_read, ..self.launch.scope(&environment::current(), &self.dir) }))
    }

    /// The same, with `env` in place of this process's environment, and any file allowed.
    #[doc(hidden)]
    pub fn server_in(&self, env: &Environment) -> Option<Result<Server, String>> {
        Some(self.remote.as_ref()?.evaluate(self.launch.scope(env, &self.dir)))
    }

    /// Its URL, if that can be told without reading a file.
    #[doc(hidden)]
    pub fn url_in(&self, env: &Environment) -> Option<Url> {
        let scope = Scope { before_read: &|_| Err(String::new()), ..self.launch.scope(env, &self.dir) };
        self.remote.as_ref()?.evaluate_url(scope, &mut Vec::new()).ok()
    }

    /// Makes these the settings of a run against `module`'s server. Credentials of its own stay.
    #[doc(hidden)]
    pub fn take_server_of(&mut self, module: &Self) {
        let (Some(own), Some(mut remote)) = (&self.remote, module.remote.clone()) else { return };
        if own.has_credentials() {
            remote.take_credentials_of(own, &self.dir);
        }

        self.remote = Some(remote);
        self.dir.clone_from(&module.dir);
        self.launch.variables.extend(module.launch.variables.clone());
    }
}
