//! A version's settings with their variables and files read, for one launch.

use super::files::{self, Snapshot};
use super::id::{Digest, VersionId};
use super::{LaunchError, paths, watched_paths};
use crate::context::NodeContext;
use crate::gate::Input;
use mesh_config::remote::Server;
use mesh_config::{CodeArgument, Invocation, ModuleConfig, Sandbox};
use mesh_process::{FileAccess, FileError, Launch};
use mesh_remote::Http;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

/// A digest for each input: of its value, or of the files that it leads to.
pub(crate) type Inputs = BTreeMap<Input, String>;

pub(crate) struct Resolved {
    config: Arc<ModuleConfig>,
    /// For a URL it has only the secrets.
    invocation: Invocation,
    /// If the module is a URL.
    remote: Option<Box<(Server, Http)>>,
    /// The file that `command` names, even if nothing is there yet. `None` for a name that is not on `PATH`.
    program: Option<PathBuf>,
    /// Which argument names the script, the package or the Python module to run.
    code_argument: Option<usize>,
    /// The program, the watched paths and the script, whether or not the first and last are watched.
    paths: Vec<PathBuf>,
    /// The secret files that callers have now, if this launch could be kept from them.
    callers_files: Vec<PathBuf>,
    /// What it may read and write, if that is no longer what its settings say.
    sandbox: Option<Box<Sandbox>>,
}

impl Resolved {
    pub(super) fn read(config: Arc<ModuleConfig>, node: &NodeContext, files: &FileAccess) -> Result<Self, LaunchError> {
        if let Some(server) = config.server_with(&|path| files.before_read(path)) {
            return server.and_then(|server| Self::of_server(config, server)).map_err(LaunchError::Settings);
        }

        let invocation = config.invocation_with(&node.node, &|path| files.before_read(path));
        let invocation = invocation.map_err(LaunchError::Settings)?;
        let program = find_program(&node.launch_for(&config, &invocation), files)?;

        for (_, script) in invocation.possible_scripts() {
            files.stat(&script)?;
        }
        let script = invocation.script();
        let code_argument = invocation.code_argument().map(CodeArgument::index);

        let mut paths = Vec::from_iter(program.clone());
        paths.extend(watched_paths(&config, program.as_deref()));
        paths.extend(script);
        paths.dedup();

        let is_confined = config.sandbox.is_some() || config.verify.is_some();
        let callers_files = if is_confined { mesh_config::callers_files(&node.hidden()) } else { Vec::new() };
        Ok(Self { config, invocation, remote: None, program, code_argument, paths, callers_files, sandbox: None })
    }

    fn of_server(config: Arc<ModuleConfig>, server: Server) -> Result<Self, String> {
        let http = Http::new(&server)?;
        Ok(Self {
            invocation: Invocation::nothing(server.secrets.clone()),
            remote: Some(Box::new((server, http))),
            program: None,
            code_argument: None,
            paths: watched_paths(&config, None),
            callers_files: Vec::new(),
            sandbox: None,
            config,
        })
    }

    pub(crate) fn remote(&self) -> Option<&(Server, Http)> {
        self.remote.as_deref()
    }

    /// The file that would be run, which is empty for a URL. The error has secrets in it.
    pub(super) fn find_executable(&self, node: &NodeContext, files: &FileAccess) -> Result<PathBuf, String> {
        if self.remote.is_some() {
            return Ok(PathBuf::new());
        }
        self.launch(node).resolve_with(files).map_err(|error| error.to_string())
    }

    pub(crate) fn config(&self) -> &Arc<ModuleConfig> {
        &self.config
    }

    pub(super) fn invocation(&self) -> &Invocation {
        &self.invocation
    }

    pub(crate) fn program(&self) -> Option<&Path> {
        self.program.as_deref()
    }

    pub(crate) fn secrets(&self) -> &[String] {
        &self.invocation.secrets
    }

    pub(crate) fn launch(&self, node: &NodeContext) -> Launch {
        let mut launch = node.launch_for(&self.config, &self.invocation);
        if let Some(sandbox) = &mut launch.confinement.sandbox {
            sandbox.hidden = self.hidden(node);
            if let Some(redirected) = &self.sandbox {
                sandbox.read.clone_from(&redirected.read);
                sandbox.write.clone_from(&redirected.write);
            }
        }
        launch
    }

    /// Runs `program` instead, if given, and puts for each path what `replace` returns.
    pub(super) fn redirect(&mut self, program: Option<&Path>, replace: &mut dyn FnMut(&Path) -> Option<PathBuf>) {
        paths::rewrite(&mut self.invocation, replace);

        let program = program.map(Path::to_owned).or_else(|| replace(self.program.as_ref()?));
        if let Some(program) = program.filter(|program| Some(program) != self.program.as_ref()) {
            self.invocation.program = program.into();
        }

        self.sandbox = self.config.sandbox.clone().map(Box::new);
        for path in self.sandbox.iter_mut().flat_map(|sandbox| sandbox.read.iter_mut().chain(&mut sandbox.write)) {
            if let Some(other) = replace(path) {
                *path = other;
            }
        }
    }

    /// After [`Resolved::redirect`].
    pub(super) fn let_read(&mut self, folder: &Path) {
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.read.push(folder.to_owned());
        }
    }

    /// What no sandbox may show.
    pub(super) fn hidden(&self, node: &NodeContext) -> Vec<PathBuf> {
        [node.hidden(), self.callers_files.clone()].concat()
    }

    pub(super) fn snapshot(&self, files: &FileAccess) -> Result<Snapshot, FileError> {
        Snapshot::take(self.paths.clone(), files)
    }

    /// Reads the version's files whole.
    pub(super) fn id(&self, files: &FileAccess) -> Result<VersionId, FileError> {
        Ok(VersionId(files::fingerprint(&self.paths, &self.settings_digest(), files)?))
    }

    /// A digest of every setting that decides what runs, or what it may do.
    pub(super) fn settings_digest(&self) -> String {
        let mut digest = Digest::default();
        for (name, value) in self.config.identity() {
            digest.field(name, value);
        }

        digest.field("program", self.invocation.program.as_bytes());
        if let Some((server, _)) = self.remote() {
            digest.field("url", server.url.as_str());
        }
        if let Some(index) = self.code_argument {
            digest.field("code", self.invocation.args[index].as_bytes());
        }
        for (input, value) in self.inputs() {
            digest.field(&String::from(input), value);
        }
        digest.finish()
    }

    /// What a scenario can replace, although it may decide which code runs. The program and the code argument are left
    /// out, since the gate always runs those.
    pub(crate) fn inputs(&self) -> Inputs {
        let mut arguments = Digest::default();
        for (index, argument) in self.invocation.args.iter().enumerate() {
            if Some(index) == self.code_argument {
                arguments.field("code", "");
            } else {
                arguments.field("argument", argument.as_bytes());
            }
        }

        let digest_of = |value: &OsStr| {
            let mut digest = Digest::default();
            digest.raw(value.as_bytes());
            digest.finish()
        };
        let mut inputs = Inputs::from([(Input::Arguments, arguments.finish())]);
        inputs.insert(Input::Folder, digest_of(self.invocation.cwd.as_os_str()));
        for (name, value) in self.invocation.loader_variables() {
            inputs.insert(Input::LoaderVariable(name.to_owned()), digest_of(value));
        }
        inputs
    }

    /// The contents of the watched files that each input leads to. A scenario that replaces the input does not run
    /// them. The program and the script are left out, since the gate always runs those.
    pub(super) fn input_files(&self, files: &FileAccess) -> Result<Inputs, FileError> {
        let script = self.invocation.script();
        let mut watched: Vec<_> = files::walk(&self.paths, files)?.into_iter().map(|(path, _)| path).collect();
        watched.retain(|path| path.is_file() && Some(path) != self.program.as_ref() && Some(path) != script.as_ref());

        let mut inputs = Inputs::new();
        for (input, places) in self.input_places(script.as_deref()) {
            let places: Vec<_> = places.iter().flat_map(|place| self.spellings(place)).collect();
            let reached = watched.iter().filter(|file| places.iter().any(|place| file.starts_with(place)));
            let reached: Vec<_> = reached.cloned().collect();
            if !reached.is_empty() {
                inputs.insert(input, files::fingerprint(&reached, "", files)?);
            }
        }
        Ok(inputs)
    }

    /// The files and folders that each input may name.
    fn input_places(&self, script: Option<&Path>) -> Vec<(Input, Vec<PathBuf>)> {
        let cwd = &self.invocation.cwd;
        let mut places = Vec::new();

        for (index, argument) in self.invocation.args.iter().enumerate() {
            let argument = argument.to_string_lossy();
            let value = argument.split_once('=').map_or(&*argument, |(_flag, value)| value);
            if !value.is_empty() && Some(index) != self.code_argument {
                places.push((Input::Argument(index), vec![cwd.join(value)]));
            }
        }

        for (name, value) in self.invocation.loader_variables() {
            // An interpreter looks beside its script whatever the variable says.
            let folders = std::env::split_paths(value).map(|folder| cwd.join(folder));
            let folders = folders.filter(|folder| script.and_then(Path::parent) != Some(folder));
            places.push((Input::LoaderVariable(name.to_owned()), folders.collect()));
        }

        if self.invocation.finds_code_by_folder() {
            places.push((Input::Folder, vec![cwd.clone()]));
        }
        places
    }

    /// The names that a walk of the watched paths may give to `place`, whichever links and `..` either goes through.
    fn spellings(&self, place: &Path) -> Vec<PathBuf> {
        let mut spellings = Vec::new();
        if !place.components().any(|component| component == Component::ParentDir) {
            spellings.push(place.to_owned());
        }

        let Ok(real) = place.canonicalize() else { return spellings };
        for watched in &self.paths {
            let Ok(real_watched) = watched.canonicalize() else { continue };
            if let Ok(inside) = real.strip_prefix(&real_watched) {
                spellings.push(watched.join(inside));
            } else if real_watched.starts_with(&real) {
                spellings.push(watched.clone());
            }
        }
        spellings
    }

    /// Changes whenever the module could list other tools. Unlike the id it reads no file's contents, since a node
    /// may have thousands of lazy modules.
    pub(crate) fn tools_key(&self, files: &FileAccess) -> Result<String, FileError> {
        let mut digest = Digest::default();
        digest.field("settings", self.settings_digest());
        digest.field("files", self.tools_stamp(files)?);
        Ok(digest.finish())
    }

    /// The first argument counts too if it is a file, since it may be a script with no telling name.
    fn tools_stamp(&self, files: &FileAccess) -> Result<files::Stamp, FileError> {
        let mut paths = self.paths.clone();
        if let Some(first) = self.invocation.args.first() {
            let path = self.invocation.cwd.join(first);
            if files.stat(&path)?.is_some_and(|file| file.is_file()) {
                paths.push(path);
            }
        }
        files::stamp(&paths, files)
    }

    /// What format 1 of the stored verdicts has in place of the id.
    pub(super) fn format_1_id(&self, files: &FileAccess) -> Result<VersionId, FileError> {
        Ok(VersionId(files::fingerprint(&self.paths, &self.config.format_1_text(), files)?))
    }

    /// What format 1 of the stored tools has as its key.
    pub(super) fn format_1_tools_key(&self, files: &FileAccess) -> Result<String, FileError> {
        let mut digest = Digest::default();
        digest.raw(self.config.format_1_text());
        digest.raw(format!("{:?}", self.invocation.args));
        digest.raw(self.tools_stamp(files)?);
        Ok(digest.finish())
    }
}

/// The program that callers' children will run, for a module whose settings cannot be read for `_node`.
pub(crate) fn program_of_callers(config: &ModuleConfig, files: &FileAccess) -> Option<PathBuf> {
    let mut launch = Launch::new(config.program().filter(|_| config.depends_on_caller())?);
    launch.env.extend(std::env::var_os("PATH").map(|path| ("PATH".into(), path)));
    find_program(&launch, files).ok()?
}

fn find_program(launch: &Launch, files: &FileAccess) -> Result<Option<PathBuf>, FileError> {
    let named = Path::new(&launch.program);
    if named.is_absolute() {
        return Ok(Some(named.to_owned()));
    }
    if let Ok(path) = launch.resolve_with(files) {
        return Ok(Some(path));
    }

    // A file that cannot be launched is still the one to watch.
    for folder in launch.env.get(OsStr::new("PATH")).iter().flat_map(std::env::split_paths) {
        let path = folder.join(named);
        if files.stat(&path)?.is_some_and(|file| file.is_file()) {
            return Ok(Some(path));
        }
    }
    Ok(None)
}
