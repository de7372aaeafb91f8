//! Finds the entries of a client's file that lead back to this mesh. The mesh must not serve itself.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::environment::{self, Environment};
use crate::{Config, Invocation, ModuleConfig};

/// What tells one configuration file from another, however its path is spelt.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileIdentity {
    /// Relative paths in the file start here, so a link in another folder is another configuration.
    pub folder: PathBuf,
    /// The file itself, with every link resolved.
    pub target: PathBuf,
}

impl FileIdentity {
    /// The file need not exist.
    pub fn of(file: &Path) -> Self {
        let resolved = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let file = environment::absolute(Path::new("."), file);
        let folder = resolved(file.parent().unwrap_or(&file).to_owned());
        Self { target: resolved(folder.join(file.file_name().unwrap_or_default())), folder }
    }
}

/// A path from a command line that no shell has read, as an editor's is: `~/` is still the home folder.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), environment::home(&environment::current())) {
        (Ok(rest), Some(home)) if !path.exists() => home.join(rest),
        _ => path.to_owned(),
    }
}

/// The file that the arguments of a `mesh-tools` command name with `--config` or `-c`.
pub fn config_argument(args: &[OsString]) -> Option<PathBuf> {
    Some(expand_home(flag_value(args, "--config").or_else(|| flag_value(args, "-c"))?.as_ref()))
}

fn flag_value<'a>(args: &'a [OsString], flag: &str) -> Option<&'a OsStr> {
    let at = args.iter().position(|arg| arg.as_bytes().starts_with(flag.as_bytes()))?;
    match &args[at].as_bytes()[flag.len()..] {
        [] => args.get(at + 1).map(OsString::as_os_str),
        [b'=', value @ ..] | value => Some(OsStr::from_bytes(value)),
    }
}

/// What a module runs, if that is `mesh-tools mcp`.
fn gateway_command(module: &ModuleConfig, env: &Environment) -> Option<Invocation> {
    if Path::new(&module.program_in(env)?).file_name()? != "mesh-tools" {
        return None;
    }
    module.invocation_in("", env).ok().filter(|command| command.args.iter().any(|arg| arg == "mcp"))
}

fn file_of(command: &Invocation) -> Option<PathBuf> {
    let from_environment = || Some(environment::nonempty(&command.env, "MESH_TOOLS_CONFIG")?.into());
    Some(command.cwd.join(config_argument(&command.args).or_else(from_environment)?))
}

impl Config {
    /// The configurations that its modules name, of those that run `mesh-tools mcp`.
    #[doc(hidden)]
    pub fn files_of_gateways(&self) -> Vec<PathBuf> {
        let env = environment::current();
        self.modules.values().filter_map(|module| file_of(&gateway_command(module, &env)?)).collect()
    }

    pub(crate) fn is_own_gateway(&self, module: &ModuleConfig, env: &Environment) -> bool {
        if let Some(url) = module.url_in(env) {
            return self.gateway.as_ref().is_some_and(|gateway| gateway.is_at(&url));
        }
        let Some(command) = gateway_command(module, env) else { return false };

        let has_variable = |name| environment::nonempty(&command.env, name).is_some();
        let has_flag = |flag| flag_value(&command.args, flag).is_some();
        let is_elsewhere = ["--bus", "--state-dir"].into_iter().any(has_flag)
            || ["NATS_URL", "MESH_TOOLS_BUS__URL", "MESH_TOOLS_STATE_DIR"].into_iter().any(has_variable);

        match file_of(&command) {
            Some(_) if is_elsewhere && !command.args.iter().any(|arg| arg == "--start") => false,
            Some(file) => self.files.iter().any(|own| FileIdentity::of(own) == FileIdentity::of(&file)),
            // It looks for the private bus on this machine.
            None => !is_elsewhere && self.bus.urls.is_empty(),
        }
    }
}
