//! One evaluation of a module's command, and which parts of it name the code that runs.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SCRIPT_EXTENSIONS: [&str; 13] =
    ["py", "pyz", "js", "mjs", "cjs", "ts", "mts", "sh", "rb", "pl", "php", "jar", "dll"];
/// Programs whose first argument that is no flag names a package to fetch and run.
const PACKAGE_RUNNERS: [&str; 4] = ["npx", "pnpx", "bunx", "uvx"];
/// Programs that look in their working folder for a project to run, unless they are given a script.
const PROJECT_RUNNERS: [&str; 17] = [
    "bun", "bundle", "cargo", "deno", "dotnet", "go", "gradle", "make", "mvn", "node", "npm", "pdm", "pipenv", "pnpm",
    "poetry", "uv", "yarn",
];

/// The other programs that only run what their arguments name. Each may have a version after its name.
const INTERPRETERS: [&str; 13] =
    ["bash", "dash", "docker", "env", "java", "nodejs", "perl", "php", "podman", "python", "ruby", "sh", "tsx"];

/// Variables that tell Linux or a language's runtime where to find code.
#[doc(hidden)]
pub const LOADER_VARIABLES: [&str; 14] = [
    "CLASSPATH",
    "GEM_PATH",
    "JAVA_HOME",
    "JAVA_TOOL_OPTIONS",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NODE_OPTIONS",
    "NODE_PATH",
    "PATH",
    "PERL5LIB",
    "PYTHONHOME",
    "PYTHONPATH",
    "RUBYLIB",
    "VIRTUAL_ENV",
];

/// Whether a file has the extension of a script or the like.
#[doc(hidden)]
pub fn is_named_like_code(file: &Path) -> bool {
    file.extension().is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found == *known))
}

/// Whether a program is, by its name, one that runs other code, and so is not itself what is deployed.
#[doc(hidden)]
pub fn is_interpreter(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');

    // Ruby has a `bundle`, but here that is more often the name of the bundle itself.
    name != "bundle" && INTERPRETERS.iter().chain(&PACKAGE_RUNNERS).chain(&PROJECT_RUNNERS).any(|known| name == *known)
}

/// Everything needed to start a bundle once. `Debug` shows no variable's value and no secret.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Invocation {
    /// An absolute path, or a bare name to look up on `PATH`.
    pub program: OsString,
    /// The arguments, without the program.
    pub args: Vec<OsString>,
    /// The working folder.
    pub cwd: PathBuf,
    /// The child's whole environment.
    pub env: BTreeMap<OsString, OsString>,
    /// Values to mask in logs and last words, longest first. Each line of a multi-line one is here too.
    pub secrets: Vec<String>,
}

/// The argument that tells an interpreter what to run, by its index.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CodeArgument {
    Script(usize),
    Package(usize),
    PythonModule(usize),
}

impl CodeArgument {
    pub fn index(self) -> usize {
        match self {
            Self::Script(index) | Self::Package(index) | Self::PythonModule(index) => index,
        }
    }
}

impl Invocation {
    /// That of a module which is a URL.
    #[doc(hidden)]
    pub fn nothing(secrets: Vec<String>) -> Self {
        Self { program: OsString::new(), args: Vec::new(), cwd: PathBuf::new(), env: BTreeMap::new(), secrets }
    }

    /// The script that an interpreter is given: the first argument that names a file of code. Any other file may be data.
    pub fn script(&self) -> Option<PathBuf> {
        self.possible_scripts().map(|(_, file)| file).find(|file| file.is_file())
    }

    /// The arguments that are named like files of code, each with its index. They may not exist.
    #[doc(hidden)]
    pub fn possible_scripts(&self) -> impl Iterator<Item = (usize, PathBuf)> {
        let files = self.args.iter().map(|argument| self.cwd.join(argument)).enumerate();
        files.filter(|(_, file)| is_named_like_code(file))
    }

    /// Looks at the [`possible_scripts`](Self::possible_scripts), so it may block.
    #[doc(hidden)]
    pub fn code_argument(&self) -> Option<CodeArgument> {
        let program = Path::new(&self.program).file_name()?;
        let is_flag = |argument: &OsString| argument.as_bytes().starts_with(b"-");
        let script = self.possible_scripts().find(|(_, file)| file.is_file()).map(|(index, _)| index);

        if program.as_bytes().starts_with(b"python")
            && let Some(flag) = self.args.iter().position(|argument| argument == "-m")
            && flag + 1 < self.args.len()
            && script.is_none_or(|script| script > flag)
        {
            return Some(CodeArgument::PythonModule(flag + 1));
        }
        if PACKAGE_RUNNERS.iter().any(|runner| program == *runner) {
            return self.args.iter().position(|argument| !is_flag(argument)).map(CodeArgument::Package);
        }
        script.map(CodeArgument::Script)
    }

    /// Whether its working folder decides which code runs, as with `python -m`, `npm start` or `go run .`
    #[doc(hidden)]
    pub fn finds_code_by_folder(&self) -> bool {
        let program = Path::new(&self.program).file_name().unwrap_or_default();
        match self.code_argument() {
            Some(CodeArgument::PythonModule(_)) => true,
            Some(CodeArgument::Script(_) | CodeArgument::Package(_)) => false,
            None => PROJECT_RUNNERS.iter().any(|runner| program == *runner),
        }
    }

    /// The [`LOADER_VARIABLES`] that it does not simply inherit from this process.
    #[doc(hidden)]
    pub fn loader_variables(&self) -> impl Iterator<Item = (&'static str, &OsStr)> {
        LOADER_VARIABLES.into_iter().filter_map(|name| {
            let value = self.env.get(OsStr::new(name))?;
            (std::env::var_os(name).as_ref() != Some(value)).then_some((name, value.as_os_str()))
        })
    }
}

impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mask = |arg: &OsString| {
            self.secrets.iter().fold(arg.to_string_lossy().into_owned(), |arg, secret| arg.replace(secret, "***"))
        };
        f.debug_struct("Invocation")
            .field("program", &self.program)
            .field("args", &self.args.iter().map(mask).collect::<Vec<_>>())
            .field("cwd", &self.cwd)
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}
