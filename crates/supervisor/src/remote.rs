//! What the sessions of a module that is a URL have in common: its tokens, and where its login is kept.

use mesh_config::Config;
use mesh_config::remote::Server;
use mesh_remote::Http;
use mesh_remote::oauth::{LoginFile, LoginPlace, Tokens};
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Where a node's logins are, and how one is made.
#[doc(hidden)]
#[derive(Clone)]
pub struct Logins {
    state_dir: PathBuf,
    config_file: Option<PathBuf>,
}

impl Logins {
    pub fn of(config: &Config) -> Self {
        Self { state_dir: config.state_dir.clone(), config_file: config.files.first().cloned() }
    }

    /// The node's state folder is often not the one that the operator's shell would find.
    fn command(&self, module: &str) -> String {
        let config = self.config_file.as_ref().map(|file| format!(" --config {}", quoted(file))).unwrap_or_default();
        format!("mesh-tools login {module}{config} --state-dir {}", quoted(&self.state_dir))
    }
}

/// As a shell reads it.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The tokens of the module's latest session. The next shares them if its settings are the same.
#[derive(Default)]
pub(crate) struct SharedTokens(Mutex<Option<Arc<Tokens>>>);

impl SharedTokens {
    pub(crate) fn for_server(
        &self,
        module: &str,
        server: &Server,
        http: &Http,
        logins: Option<&Logins>,
    ) -> Arc<Tokens> {
        let mut latest = self.0.lock();
        if let Some(tokens) = latest.as_ref().filter(|tokens| tokens.are_for(server)) {
            return tokens.clone();
        }

        let place = |logins: &Logins| LoginPlace {
            file: LoginFile::new(&logins.state_dir, module),
            command: logins.command(module),
        };
        latest.insert(Tokens::new(server, http.clone(), logins.map(place))).clone()
    }
}
