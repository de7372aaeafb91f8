//! Configurations as users write them, loaded from real files.

mod callers;
mod clients;
mod expansion;
mod launch;
mod layers;
mod limits;
mod own_format;
mod published;
mod remote;
mod telemetry;
mod versions;

use std::path::PathBuf;

use mesh_config::remote::Server;
use mesh_config::{Config, Environment, Invocation, Source};

/// A folder of files and an environment to load them in.
struct Site {
    dir: tempfile::TempDir,
    env: Environment,
}

impl Site {
    fn new(variables: &[(&str, &str)]) -> Self {
        let basics = [("HOME", "/home/me"), ("PATH", "/bin")];
        let env = basics.iter().chain(variables).map(|(name, value)| (name.into(), value.into())).collect();
        // Brackets, since the folder becomes part of glob patterns.
        Self { dir: tempfile::Builder::new().prefix("site [1] ").tempdir().unwrap(), env }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, text: &str) -> Source {
        let file = self.path(name);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(&file, text).unwrap();
        Source { file: Some(file), ..Source::default() }
    }

    fn load(&self, name: &str, text: &str) -> Config {
        self.write(name, text).load_in(&self.env).unwrap_or_else(|error| panic!("{error}"))
    }

    fn refusal(&self, name: &str, text: &str) -> String {
        self.write(name, text).load_in(&self.env).expect_err(text).to_string()
    }

    fn server(&self, config: &Config, module: &str) -> Server {
        config.modules[module].server_in(&self.env).unwrap().unwrap_or_else(|error| panic!("{error}"))
    }

    fn launch(&self, config: &Config, module: &str) -> Invocation {
        config.modules[module].invocation_in("alpha", &self.env).unwrap()
    }
}

fn variables(invocation: &Invocation) -> Vec<String> {
    let given = invocation.env.iter().filter(|(name, _)| *name != "MESH_MODULE" && *name != "MESH_NODE");
    given.map(|(name, value)| format!("{}={}", name.display(), value.display())).collect()
}

fn headers(server: &Server) -> Vec<String> {
    server.headers.iter().map(|(name, value)| format!("{name}: {value}")).collect()
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}
