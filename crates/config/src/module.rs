//! One module's settings.

mod definition;
mod health;
mod identity;
mod isolation;
mod remote;

pub use definition::Definition;
pub use health::HealthCall;
pub use isolation::{Isolate, callers_files};

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use glob::Pattern;

use crate::bus::Reads;
use crate::document::{self, Table};
use crate::environment::{self, Environment};
use crate::launch::{LatePath, Launch, Withheld};
use crate::remote::Remote;
use crate::section::Section;
use crate::template::Scope;
use crate::values::{parse_duration, parse_glob, parse_name, parse_size, parse_subject_pattern};
use crate::{Auth, ConfigError, Invocation, keys};
use definition::Written;

const OFFERS: [&str; 2] = ["resources", "prompts"];
const ASKS: [&str; 5] = ["elicitation", "elicitation.url", "sampling", "sampling.tools", "roots"];

/// A `[modules.NAME]` table. `Debug` is deterministic and shows no secret.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModuleConfig {
    /// Its name on the mesh.
    pub name: String,
    /// The folder of the file that defines it.
    pub dir: PathBuf,
    /// The seats that it holds alongside any other holders. Never one of `exclusive_seats`.
    pub seats: Vec<String>,
    /// The seats that have one holder in the whole mesh.
    pub exclusive_seats: Vec<String>,
    /// How long an exclusive seat outlasts a silent holder.
    pub seat_lease: Duration,
    /// The limit on the handshake and the tool list together.
    pub handshake_timeout: Duration,
    /// The limit on a call, from its arrival. See also [`Self::timeout_of`].
    pub call_timeout: Duration,
    /// How far progress may extend a call.
    pub max_call_timeout: Option<Duration>,
    /// How long a stopping bundle has before SIGKILL.
    pub stop_timeout: Duration,
    /// How long a replaced bundle has to finish its calls.
    pub drain_timeout: Duration,
    /// A valid `regex_lite` expression that stderr must match before the handshake.
    pub ready: Option<String>,
    /// How long to wait for that match.
    pub ready_timeout: Duration,
    /// How long an unused child is kept.
    pub idle_timeout: Option<Duration>,
    /// Calls at one child.
    pub max_in_flight: usize,
    /// Calls waiting behind those; may be 0.
    pub max_queued: usize,
    /// The size of all waiting calls together.
    pub max_queued_bytes: usize,
    /// The longest line from the child, in bytes.
    pub max_message: usize,
    /// Whether to end a child that has stopped answering.
    pub end_wedged: bool,
    /// How many children serve it.
    pub replicas: usize,
    /// When it is first launched.
    pub start: Start,
    /// How a new version takes over.
    pub swap: Swap,
    /// What triggers a swap.
    pub watch: Watch,
    /// Events that call its tools.
    pub on: Vec<Reaction>,
    /// Credentials for a connection of its own.
    pub bus: Option<Auth>,
    /// Subject patterns of the events that it may publish; `None` for any.
    pub publish: Option<Vec<String>>,
    /// The Unix user that it runs as.
    pub user: Option<String>,
    /// Resource limits.
    pub limits: Limits,
    /// Its confinement.
    pub sandbox: Option<Sandbox>,
    /// A scenario that a new version must pass.
    pub verify: Option<PathBuf>,
    /// What the bundle may ask its callers, such as `elicitation`.
    pub asks: Vec<String>,
    /// How long a call may wait for the answers to its questions, all together.
    pub ask_timeout: Duration,
    /// What the node answers `roots/list` with; `None` if it does not.
    pub roots: Option<Vec<PathBuf>>,
    /// Who gets a child of their own; `None` if callers share the children.
    pub isolate: Option<Isolate>,
    /// How many such children there may be.
    pub max_children: usize,
    /// How long a new version is watched, and rolled back if it is bad.
    pub probation: Option<Duration>,
    /// The call that shows whether its bundle works.
    #[doc(hidden)]
    pub health: Option<Box<HealthCall>>,
    /// Whether a change to its secret files is a swap.
    pub watch_secrets: bool,
    written: Written,
    depends_on_caller: bool,
    offer: Option<Vec<String>>,
    pub(crate) launch: Launch,
    pub(crate) remote: Option<Box<Remote>>,
    pub(crate) bus_reads: Reads,
    allow: Option<Vec<Pattern>>,
    deny: Vec<Pattern>,
    tool_timeouts: BTreeMap<String, Duration>,
    sandbox_read: Vec<LatePath>,
    sandbox_write: Vec<LatePath>,
}

/// When a module is first launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// With the node.
    Eager,
    /// At its first call, once its tools are known.
    Lazy,
}

/// How a new version takes over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Swap {
    /// It starts beside the old one.
    Overlap,
    /// It starts once the old one has stopped.
    StopFirst,
}

/// Which files trigger a swap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Watch {
    /// The command's own file.
    Command,
    /// These paths; never empty.
    Paths(Vec<PathBuf>),
    /// None.
    Off,
}

/// An event that calls a tool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reaction {
    /// A valid subject pattern over `<module>.<event>`.
    pub event: String,
    /// The tool, by its listed name.
    pub tool: String,
    /// Attempts before the event becomes a dead letter.
    pub max_deliver: u32,
}

/// A bundle's resource limits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Bytes of memory.
    pub memory: Option<u64>,
    /// Descriptors per process.
    pub open_files: Option<u64>,
    /// Processes.
    pub processes: Option<u64>,
}

/// What a confined bundle may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sandbox {
    /// Paths that it may read.
    pub read: Vec<PathBuf>,
    /// Paths that it may also write.
    pub write: Vec<PathBuf>,
    /// Whether it may use the network.
    pub network: bool,
    /// How much the kernel must be able to enforce.
    pub mode: SandboxMode,
}

/// How much of a sandbox the kernel must be able to enforce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SandboxMode {
    /// All of it.
    #[default]
    Strict,
    /// The rules for files, which older kernels can enforce too.
    Files,
}

impl ModuleConfig {
    /// A module with default settings that runs `argv`, taken literally, in the current folder. A lone URL is a remote
    /// server.
    pub fn for_command(name: &str, argv: &[String]) -> Result<Self, ConfigError> {
        let at = document::join("modules", name);
        let mut module = Self::standalone(name, &placeholder_table(argv), Path::new(""), at)?;
        module.take_literally(argv)?;
        module.note_written(Path::new(""), &placeholder_table(argv), argv);
        Ok(module)
    }

    /// Puts a command line in place of that of its [`placeholder_table`].
    pub(crate) fn take_literally(&mut self, argv: &[String]) -> Result<(), ConfigError> {
        let command = argv.split_first().filter(|(program, _)| !program.is_empty());
        let (program, args) =
            command.ok_or_else(|| ConfigError::new("", &self.name, "has no command: give one after `--`"))?;
        if self.remote.is_none() {
            self.launch.take_literally(program, args);
        }
        Ok(())
    }

    /// A module from the keys in `table`, which was found in `file`. Errors call the table `name`.
    pub fn from_table(name: &str, table: serde_json::Value, file: &Path) -> Result<Self, ConfigError> {
        let file = environment::absolute(Path::new("."), file);
        let table = document::from_json(table).into_table();
        let table = table.map_err(|_| ConfigError::new(file.display(), name, "must be a table of keys"))?;
        Self::standalone(name, &table, &file, name.to_owned())
    }

    fn standalone(name: &str, table: &Table, file: &Path, at: String) -> Result<Self, ConfigError> {
        let env = environment::current();
        parse_name(name).map_err(|problem| ConfigError::new(file.display(), "", problem))?;
        let seat_lease = Section::new(file, &env, String::new(), None, keys::ROOT)?.duration("seat_lease")?;
        let mut module = Self::read(name, &Section::new(file, &env, at, Some(table), keys::MODULE)?, seat_lease)?;
        module.note_written(file, table, &[]);
        module.launch.withhold(&Withheld::new(&module.bus_reads.variables));
        Ok(module.with_variables(BTreeMap::new()))
    }

    /// Adds `${NAME}` values that beat the environment and are no secrets. They reach sandbox paths too.
    #[must_use]
    pub fn with_variables(mut self, variables: BTreeMap<String, String>) -> Self {
        self.launch.variables.extend(variables);
        // A variable that is still missing may be added later; until then `invocation` reports it.
        self.resolve_sandbox(&environment::current()).ok();
        self
    }

    /// Whether `allow` and `deny` let this tool onto the mesh.
    pub fn exposes(&self, tool: &str) -> bool {
        let matches = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(tool));
        self.allow.as_deref().is_none_or(matches) && !matches(&self.deny)
    }

    /// Whether it serves its bundle's `resources`, or its `prompts`.
    pub fn offers(&self, what: &str) -> bool {
        match &self.offer {
            Some(offer) => offer.iter().any(|offered| offered == what),
            // Whoever has restricted its tools may not expect the same data to be readable another way.
            None => self.allow.is_none() && self.deny.is_empty(),
        }
    }

    /// The patterns of `allow` and `deny`, each with the name of its key.
    #[doc(hidden)]
    pub fn tool_patterns(&self) -> impl Iterator<Item = (&'static str, &Pattern)> {
        let allowed = self.allow.iter().flatten().map(|pattern| ("allow", pattern));
        allowed.chain(self.deny.iter().map(|pattern| ("deny", pattern)))
    }

    /// The tools that have a `call_timeout` of their own.
    #[doc(hidden)]
    pub fn tools_with_timeouts(&self) -> impl Iterator<Item = &str> {
        self.tool_timeouts.keys().map(String::as_str)
    }

    /// The tool's own `call_timeout`, else the module's.
    pub fn timeout_of(&self, tool: &str) -> Duration {
        self.tool_timeouts.get(tool).copied().unwrap_or(self.call_timeout)
    }

    /// The longest that any of its calls may take, progress and questions included.
    pub fn longest_call(&self) -> Duration {
        let timeouts = self.tool_timeouts.values().copied().chain(self.max_call_timeout);
        let working = timeouts.fold(self.call_timeout, Duration::max);
        if self.asks.is_empty() { working } else { working.saturating_add(self.ask_timeout) }
    }

    /// What to run now: variables and files are read anew. The error names the key and what it lacks.
    pub fn invocation(&self, node: &str) -> Result<Invocation, String> {
        self.invocation_in(node, &environment::current())
    }

    /// As [`Self::invocation`], with `env` in place of this process's environment.
    pub fn invocation_in(&self, node: &str, env: &Environment) -> Result<Invocation, String> {
        self.evaluate(node, self.launch.scope(env, &self.dir))
    }

    /// As [`Self::invocation`]. `before_read` is told of each file that is about to be read, and may forbid it.
    #[doc(hidden)]
    pub fn invocation_with(
        &self,
        node: &str,
        before_read: &dyn Fn(&Path) -> Result<(), String>,
    ) -> Result<Invocation, String> {
        self.evaluate(node, Scope { before_read, ..self.launch.scope(&environment::current(), &self.dir) })
    }

    /// The command alone, for which no secret is read.
    pub(crate) fn program_in(&self, env: &Environment) -> Option<std::ffi::OsString> {
        self.launch.program(self.launch.scope(env, &self.dir)).ok()
    }

    fn evaluate(&self, node: &str, scope: Scope) -> Result<Invocation, String> {
        if self.is_remote() {
            return Err(format!("{} is a URL, and has no command to run", self.name));
        }
        self.sandbox_paths(scope.env).map_err(|problem| format!("{}.sandbox: {problem}", self.launch.at))?;
        self.launch.evaluate(scope, &self.name, node)
    }

    /// The files that hold its secrets: `env_file`, every `${file:…}`, and its bus credentials.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        self.secret_files_in(&environment::current())
    }

    pub(crate) fn secret_files_in(&self, env: &Environment) -> Vec<PathBuf> {
        let mut files = self.bus_reads.files.clone();
        files.extend(self.own_secret_files(self.launch.scope(env, &self.dir)));
        if self.depends_on_caller {
            files.extend(self.secret_files_of_any_caller(env));
        }
        files.into_iter().collect()
    }

    /// The secret files that each launch reads.
    #[doc(hidden)]
    pub fn launch_secret_files(&self) -> Vec<PathBuf> {
        self.own_secret_files(self.launch.scope(&environment::current(), &self.dir))
    }

    fn own_secret_files(&self, scope: Scope) -> Vec<PathBuf> {
        self.remote.as_ref().map_or_else(|| self.launch.secret_files(scope), |remote| remote.secret_files(scope))
    }

    fn sandbox_paths(&self, env: &Environment) -> Result<(Vec<PathBuf>, Vec<PathBuf>), String> {
        let scope = self.launch.scope(env, &self.dir);
        let resolve = |paths: &[LatePath]| paths.iter().map(|path| path.resolve(scope)).collect::<Result<_, _>>();
        Ok((resolve(&self.sandbox_read)?, resolve(&self.sandbox_write)?))
    }

    pub(crate) fn resolve_sandbox(&mut self, env: &Environment) -> Result<(), String> {
        let paths = self.sandbox_paths(env)?;
        if let Some(sandbox) = &mut self.sandbox {
            (sandbox.read, sandbox.write) = paths;
        }
        Ok(())
    }

    /// Leaves the sandbox's paths to [`Self::resolve_sandbox`].
    pub(crate) fn read(name: &str, module: &Section, seat_lease: Duration) -> Result<Self, ConfigError> {
        let exclusive_seats = distinct(module.list("exclusive_seats", parse_name)?);
        let mut seats = distinct(module.list("seats", parse_name)?);
        let exclusive: BTreeSet<_> = exclusive_seats.iter().collect();
        seats.retain(|seat| !exclusive.contains(seat));
        let (bus, sandbox) = (module.section("bus")?, module.section("sandbox")?);
        let paths = |name| sandbox.list(name, |text| LatePath::parse(&sandbox, name, text));
        let network = sandbox.flag("network")?;
        let mode = sandbox.choice("mode", &[SandboxMode::Strict, SandboxMode::Files])?;
        let mut bus_reads = Reads::default();
        let auth = Auth::read(&bus, &mut bus_reads)?;
        if bus.is_present() && auth == Auth::default() {
            return Err(module.error("bus", "needs creds, nkey, token, or user and password"));
        }
        let remote = Remote::read(module)?.map(Box::new);
        let mut config = Self {
            name: name.to_owned(),
            dir: module.dir(),
            launch: if remote.is_some() { Launch::nothing(module) } else { Launch::read(module)? },
            remote,
            probation: module.optional("probation", parse_duration)?,
            health: HealthCall::read(module, &exclusive_seats)?,
            watch_secrets: module.flag("watch_secrets")?,
            written: Written::default(),
            seats,
            exclusive_seats,
            seat_lease: module.optional("seat_lease", parse_duration)?.unwrap_or(seat_lease),
            handshake_timeout: module.duration("handshake_timeout")?,
            call_timeout: module.duration("call_timeout")?,
            max_call_timeout: module.optional("max_call_timeout", parse_duration)?,
            stop_timeout: module.duration("stop_timeout")?,
            drain_timeout: module.duration("drain_timeout")?,
            ready: module.optional("ready", parse_regex)?,
            ready_timeout: module.duration("ready_timeout")?,
            idle_timeout: module.optional("idle_timeout", parse_duration)?,
            max_in_flight: module.count("max_in_flight")?,
            max_queued: module.count("max_queued")?,
            max_queued_bytes: module.size("max_queued_bytes")?,
            max_message: module.size("max_message")?,
            end_wedged: module.flag("end_wedged")?,
            replicas: module.count("replicas")?,
            start: module.choice("start", &[Start::Eager, Start::Lazy])?,
            swap: module.choice("swap", &[Swap::Overlap, Swap::StopFirst])?,
            watch: Watch::read(module)?,
            on: module.sections("on")?.iter().map(Reaction::read).collect::<Result<_, _>>()?,
            bus: bus.is_present().then_some(auth),
            bus_reads,
            publish: module.list("publish", parse_subject_pattern)?,
            user: module.optional("user", parse_nonempty)?,
            limits: Limits::read(&module.section("limits")?)?,
            sandbox: sandbox.is_present().then_some(Sandbox { read: Vec::new(), write: Vec::new(), network, mode }),
            sandbox_read: paths("read")?.unwrap_or_default(),
            sandbox_write: paths("write")?.unwrap_or_default(),
            verify: module.path("verify")?,
            asks: distinct(module.list("asks", |text| parse_one_of(text, &ASKS))?),
            ask_timeout: module.duration("ask_timeout")?,
            roots: module.list("roots", |text| module.resolve("roots", text))?,
            isolate: module.optional_choice("isolate", &[Isolate::Caller, Isolate::Session])?,
            max_children: module.count("max_children")?,
            depends_on_caller: false,
            offer: module.list("offer", |text| parse_one_of(text, &OFFERS))?,
            allow: module.list("allow", parse_glob)?,
            deny: module.list("deny", parse_glob)?.unwrap_or_default(),
            tool_timeouts: tool_timeouts(module)?,
        };
        if config.max_call_timeout.is_some_and(|most| most < config.call_timeout) {
            return Err(module.error("max_call_timeout", "must not be shorter than call_timeout"));
        }
        config.settle_isolation(module)?;
        Ok(config)
    }
}

/// The table of a module whose command is put in afterwards, untouched by expansion; or that of a lone URL.
pub(crate) fn placeholder_table(argv: &[String]) -> Table {
    match argv {
        [url] if url.starts_with("http://") || url.starts_with("https://") => {
            Table::from_iter([("url".to_owned(), url.replace("${", "$${").into())])
        }
        _ => Table::from_iter([("command".to_owned(), "-".into())]),
    }
}

impl Watch {
    fn read(module: &Section) -> Result<Self, ConfigError> {
        Ok(match module.as_flag("watch") {
            Some(true) => Self::Command,
            Some(false) => Self::Off,
            None => {
                let paths = module.list("watch", |text| module.resolve("watch", text))?;
                paths.filter(|paths| !paths.is_empty()).map_or(Self::Off, Self::Paths)
            }
        })
    }
}

impl Reaction {
    fn read(section: &Section) -> Result<Self, ConfigError> {
        Ok(Self {
            event: section.required("event", parse_subject_pattern)?,
            tool: section.required("tool", parse_nonempty)?,
            max_deliver: section.count("max_deliver")?.try_into().unwrap_or(u32::MAX),
        })
    }
}

impl Limits {
    fn read(section: &Section) -> Result<Self, ConfigError> {
        Ok(Self {
            memory: section.optional("memory", parse_size)?,
            open_files: section.optional_count("open_files")?.map(|count| count as u64),
            processes: section.optional_count("processes")?.map(|count| count as u64),
        })
    }
}

fn tool_timeouts(module: &Section) -> Result<BTreeMap<String, Duration>, ConfigError> {
    let tools = module.named_sections("tools")?;
    tools.iter().map(|(name, tool)| Ok(((*name).to_owned(), tool.duration("call_timeout")?))).collect()
}

fn distinct(names: Option<Vec<String>>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    names.into_iter().flatten().filter(|name| seen.insert(name.clone())).collect()
}

fn parse_nonempty(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("is empty".into()) } else { Ok(text.to_owned()) }
}

fn parse_one_of(text: &str, words: &[&str]) -> Result<String, String> {
    if words.contains(&text) { Ok(text.to_owned()) } else { Err(format!("{text:?} is none of {}", words.join(", "))) }
}

fn parse_regex(text: &str) -> Result<String, String> {
    regex_lite::Regex::new(text).map(|_| text.to_owned()).map_err(|error| format!("is no regular expression: {error}"))
}
