//! A node's whole configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::bus::Reads;
use crate::gateway::GatewayConfig;
use crate::launch::Withheld;
use crate::section::Section;
use crate::template::{Scope, Template};
use crate::values::{make_name, parse_address, parse_name};
use crate::{AuditConfig, BusConfig, Callers, ConfigError, ModuleConfig, Rule, TelemetryConfig, environment};

/// Everything that a node is told. All paths are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The node's name.
    pub node: String,
    /// Where it keeps its state.
    pub state_dir: PathBuf,
    /// How long a stopping node waits for its calls.
    pub shutdown_timeout: Duration,
    /// How many bundles may be starting at once, if the operator has said.
    pub max_parallel_launches: Option<usize>,
    /// The `[bus]` table.
    pub bus: BusConfig,
    /// The `[events]` table.
    pub events: EventsConfig,
    /// Where metrics and health checks are served.
    pub http_listen: Option<SocketAddr>,
    /// The `[callers]` table.
    #[doc(hidden)]
    pub callers: Callers,
    /// The access rules of each module that has any.
    #[doc(hidden)]
    pub access: BTreeMap<String, Vec<Rule>>,
    /// The `[audit]` table.
    #[doc(hidden)]
    pub audit: Option<AuditConfig>,
    /// The `[telemetry]` table.
    #[doc(hidden)]
    pub telemetry: TelemetryConfig,
    /// The `[gateway]` table.
    #[doc(hidden)]
    pub gateway: Option<GatewayConfig>,
    /// The modules, by name.
    pub modules: BTreeMap<String, Arc<ModuleConfig>>,
    /// Every configuration file that was read.
    pub files: Vec<PathBuf>,
    /// Entries that were skipped or renamed, for the operator to see.
    pub notes: Vec<String>,
    /// Whether it was loaded with `--remote`, as it must be again.
    #[doc(hidden)]
    pub remote_flag: bool,
    /// The folder of the node that `mcp --start` runs for this file, if that is the node in question.
    #[doc(hidden)]
    pub background_dir: Option<PathBuf>,
    /// For such a node: how long it stays after its last client.
    #[doc(hidden)]
    pub stop_after: Option<Duration>,
    bus_files: BTreeSet<PathBuf>,
}

/// How events are confirmed and kept.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventsConfig {
    /// The JetStream stream that keeps them.
    pub stream: Option<String>,
    /// How long a created stream keeps one.
    pub max_age: Duration,
    /// How many servers hold a created stream.
    pub replicas: usize,
    /// How long the server has to confirm one.
    pub publish_timeout: Duration,
}

impl Config {
    /// The files that hold secrets of the node or of any module.
    pub fn secret_files(&self) -> Vec<PathBuf> {
        let env = environment::current();
        let mut files = self.bus_files.clone();
        files.extend(self.modules.values().flat_map(|module| module.secret_files_in(&env)));
        files.into_iter().collect()
    }

    /// The folder of the node's own files and of its private bus. Logins are always in `state_dir`.
    #[doc(hidden)]
    pub fn run_dir(&self) -> &Path {
        self.background_dir.as_ref().unwrap_or(&self.state_dir)
    }

    /// Whether the node is named after the machine, as it is by default.
    #[doc(hidden)]
    pub fn has_default_name(&self) -> bool {
        self.node == host_name()
    }

    pub(crate) fn read(root: &Section, modules: Vec<ModuleConfig>) -> Result<Self, ConfigError> {
        let mut reads = Reads::default();
        let bus = BusConfig::read(&root.section("bus")?, &mut reads)?;
        let gateway = GatewayConfig::read(&root.section("gateway")?, &mut reads)?;
        let telemetry = TelemetryConfig::read(&root.section("telemetry")?, &mut reads)?;
        reads.variables.extend(modules.iter().flat_map(|module| module.bus_reads.variables.clone()));
        let withheld = Withheld::new(&reads.variables);
        let modules = modules.into_iter().map(|mut module| {
            module.launch.withhold(&withheld);
            (module.name.clone(), Arc::new(module))
        });
        let expand = |text: &str| Scope::new(root.env, &root.dir()).text(&Template::parse(text)?);
        let events = root.section("events")?;
        Ok(Self {
            node: root.optional("node", |text| parse_name(&expand(text)?))?.unwrap_or_else(host_name),
            state_dir: root.path("state_dir")?.unwrap_or_else(|| environment::state_dir(root.env)),
            shutdown_timeout: root.duration("shutdown_timeout")?,
            max_parallel_launches: root.optional_count("max_parallel_launches")?,
            bus,
            events: EventsConfig {
                stream: events.optional("stream", parse_name)?,
                max_age: events.duration("max_age")?,
                replicas: events.count("replicas")?,
                publish_timeout: events.duration("publish_timeout")?,
            },
            http_listen: root.section("http")?.optional("listen", |text| parse_address(&expand(text)?))?,
            callers: Callers::read(&root.section("callers")?)?,
            access: BTreeMap::new(),
            audit: AuditConfig::read(&root.section("audit")?)?,
            telemetry,
            gateway,
            modules: modules.collect(),
            files: Vec::new(),
            notes: Vec::new(),
            remote_flag: false,
            background_dir: None,
            stop_after: None,
            bus_files: reads.files,
        })
    }
}

fn host_name() -> String {
    make_name(&rustix::system::uname().nodename().to_string_lossy(), "node")
}
