//! One machine's worth of files and environment.

use crate::{Bus, Finished, Journal, Process, Running, Value, puppet, search_path};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, os::unix::fs::PermissionsExt, process::Command, sync::Arc};
use tempfile::TempDir;

/// A temporary folder that is the home and working folder of whatever runs in it. Clones share the folder.
///
/// Its environment is `PATH`, `HOME`, `STATE_DIRECTORY` (its `state` folder), `NATS_URL` once it is [`on`](Self::on) a
/// bus, and what [`env`](Self::env) adds. So configuration files need no `[bus]`, and commands no `--bus`.
#[derive(Clone)]
pub struct Site {
    binary: PathBuf,
    folder: Arc<TempDir>,
    env: Vec<(String, OsString)>,
    pub(crate) name: String,
    pub(crate) url: Option<String>,
}

impl Site {
    /// A site for this `mesh-tools`, whose node is `alpha` and runs a private bus.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let folder = Arc::new(TempDir::new_in(std::env::temp_dir().canonicalize().unwrap()).unwrap());
        let site =
            Self { binary: binary.into(), folder: folder.clone(), env: Vec::new(), name: "alpha".into(), url: None };
        site.env("PATH", search_path()).env("HOME", folder.path()).env("STATE_DIRECTORY", folder.path().join("state"))
    }

    /// Puts it on a bus.
    pub fn on(self, bus: &Bus) -> Self {
        self.on_url(&bus.url())
    }

    /// Puts it on the bus at this URL, which may hold credentials.
    pub fn on_url(mut self, url: &str) -> Self {
        self.url = Some(url.into());
        self.env("NATS_URL", url)
    }

    /// Names its node.
    pub fn named(mut self, node: &str) -> Self {
        self.name = node.into();
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Unsets a variable.
    pub fn without(mut self, name: &str) -> Self {
        self.env.retain(|(set, _)| set != name);
        self
    }

    /// Its node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The full path of a file in it.
    pub fn path(&self, name: &str) -> String {
        self.folder().join(name).into_os_string().into_string().unwrap()
    }

    /// Writes a file, and its folders, and returns its full path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Renames a new executable over `name`, as a deployment does, and returns its full path.
    pub fn executable(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        // Another process writes it: were it ever open here, a neighbouring test's new child could keep it busy.
        let (text, draft) = (self.write(&format!("{name}.text"), content), self.path(&format!("{name}.draft")));
        assert!(Command::new("cp").args([&text, &draft]).status().unwrap().success());
        fs::remove_file(text).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        fs::rename(draft, self.path(name)).unwrap();
        self.path(name)
    }

    /// Deploys, as the [`executable`](Self::executable) `name`, a script that becomes the puppet with these flags and
    /// keeps the [`journal`](Self::journal) `name`.
    pub fn install(&self, name: &str, flags: &[&str]) -> String {
        let journal = self.path(&format!("{name}.journal"));
        let words = [&[puppet(), "--journal", &journal], flags].concat();
        let words: Vec<_> = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        self.executable(name, format!("#!/bin/sh\nexec {} \"$@\"\n", words.join(" ")))
    }

    /// The journal of a [`module`](crate::module), or of what [`install`](Self::install) deployed.
    pub fn journal(&self, name: &str) -> Journal {
        Journal(self.path(&format!("{name}.journal")).into())
    }

    /// Writes `mesh.toml`: the node's name, then `toml`. Returns its full path.
    pub fn configure(&self, toml: &str) -> String {
        self.write("mesh.toml", format!("node = \"{}\"\n{toml}", self.name))
    }

    /// Any program, set to run here.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder()).env_clear().envs(self.env.iter().cloned());
        command
    }

    /// `mesh-tools` with these arguments, set to run here.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(args);
        command
    }

    /// Starts `mesh-tools`.
    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::spawn(&mut self.command(args))
    }

    /// Runs `mesh-tools` to its end.
    pub async fn cli(&self, args: &[&str]) -> Finished {
        self.spawn(args).finish().await
    }

    /// One of the [`inhabitants`](Self::inhabitants), such as a daemon, which is the test's but no descendant of it.
    #[track_caller]
    pub fn inhabitant(&self, pid: &Value) -> Process {
        let pid = self.inhabitants().into_iter().find(|own| pid == own);
        pid.and_then(Process::detached).expect("no such process lives on this site")
    }

    /// The pids of all living processes that have this site's `HOME`, wherever in the process tree they went.
    pub fn inhabitants(&self) -> Vec<u32> {
        let mark = format!("HOME={}", self.folder().display());
        let marked = |environment: Vec<u8>| environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes());
        crate::process::all_pids().filter(|pid| fs::read(format!("/proc/{pid}/environ")).is_ok_and(marked)).collect()
    }
}
