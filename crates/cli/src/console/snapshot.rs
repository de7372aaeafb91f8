//! The mesh as the monitor last saw it.

use crate::seats::Seat;
use mesh_client::operate::{ModuleStatus, NodeStatus};
use mesh_client::{Catalogue, ModuleEntry, State};
use mesh_protocol::NEW_VERSION_FAILED;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// For this long, a failure that a module has got over still counts as a problem.
const FRESH: Duration = Duration::from_secs(15 * 60);

#[derive(Default, Clone)]
pub(super) struct Snapshot {
    /// False until the first look at the mesh has ended.
    pub(super) is_known: bool,
    /// Why the bus cannot be used. The rest is then what was seen before.
    pub(super) bus_problem: Option<String>,
    /// By name.
    pub(super) nodes: Vec<Node>,
    pub(super) seats: Vec<Seat>,
}

#[derive(Clone)]
pub(super) struct Node {
    /// Its own answer, or else what its catalogue says of the same.
    pub(super) status: NodeStatus,
    pub(super) contact: Contact,
    /// By module. One that access rules hide from this caller is missing.
    pub(super) tools: Rc<HashMap<String, ToolList>>,
}

#[derive(Clone, Copy)]
pub(super) struct ToolList {
    pub(super) count: usize,
    /// Of the tools' names.
    pub(super) checksum: u32,
}

impl ToolList {
    pub(super) fn of(entry: &ModuleEntry) -> Self {
        let names: Vec<_> = entry.tools().map(|(name, _)| name).collect();
        Self { count: names.len(), checksum: crc32fast::hash(names.join("\n").as_bytes()) }
    }
}

#[derive(Clone)]
pub(super) enum Contact {
    Full,
    /// The bus does not let this user send commands, for this cause.
    CatalogueOnly(String),
    Silent {
        since: Instant,
        cause: String,
    },
    Left {
        since: Instant,
    },
}

/// A module on one node.
#[derive(Clone, Copy)]
pub(super) struct ModuleCopy<'a> {
    pub(super) node: &'a Node,
    pub(super) status: &'a ModuleStatus,
    pub(super) tools: Option<ToolList>,
}

impl Node {
    pub(super) fn name(&self) -> &str {
        &self.status.node
    }

    pub(super) fn is_present(&self) -> bool {
        matches!(self.contact, Contact::Full | Contact::CatalogueOnly(_))
    }

    pub(super) fn takes_commands(&self) -> bool {
        matches!(self.contact, Contact::Full)
    }

    fn copies(&self) -> impl Iterator<Item = ModuleCopy<'_>> {
        self.status.modules.iter().map(|status| ModuleCopy {
            node: self,
            status,
            tools: self.tools.get(&status.name).copied(),
        })
    }
}

impl ModuleCopy<'_> {
    /// `None` if its node does not answer.
    pub(super) fn state(&self) -> Option<State> {
        self.node.is_present().then_some(self.status.state)
    }

    /// Whether its last failure is recent, or is why it still runs an older version.
    pub(super) fn has_fresh_cause(&self) -> bool {
        let Some(cause) = &self.status.last_cause else { return false };
        let time = self.status.last_cause_time.as_deref().and_then(|time| humantime::parse_rfc3339(time).ok());
        cause.starts_with(NEW_VERSION_FAILED) || time.is_none_or(|time| time.elapsed().unwrap_or_default() < FRESH)
    }

    /// Lower is worse.
    pub(super) fn rank(&self) -> u8 {
        match self.state() {
            Some(State::Failed) => 0,
            Some(State::Unhealthy) | None => 1,
            Some(_) if self.has_fresh_cause() => 2,
            Some(State::Starting) => 3,
            Some(_) => 4,
        }
    }
}

impl Snapshot {
    pub(super) fn copies(&self) -> impl Iterator<Item = ModuleCopy<'_>> {
        self.nodes.iter().flat_map(Node::copies)
    }

    pub(super) fn copies_of(&self, module: &str) -> Vec<ModuleCopy<'_>> {
        self.copies().filter(|copy| copy.status.name == module).collect()
    }

    /// Each module's copies, the worst first.
    pub(super) fn modules(&self) -> BTreeMap<&str, Vec<ModuleCopy<'_>>> {
        let mut modules = BTreeMap::<_, Vec<_>>::new();
        for copy in self.copies() {
            modules.entry(copy.status.name.as_str()).or_default().push(copy);
        }
        for copies in modules.values_mut() {
            copies.sort_by_key(ModuleCopy::rank);
        }
        modules
    }
}

/// As much of a node's status as its catalogue has.
pub(super) fn status_from(catalogue: &Catalogue) -> NodeStatus {
    let mut status = NodeStatus::default();
    status.node = catalogue.node.clone();
    status.version = catalogue.version.clone();

    for entry in &catalogue.modules {
        let mut module = ModuleStatus::default();
        module.name = entry.name.clone();
        module.state = entry.state;
        module.version = entry.version.clone();
        module.pids = entry.pids.clone();
        module.launches = entry.launches;
        module.last_cause = entry.error.clone();
        module.last_cause_time = entry.error_time.clone();
        status.modules.push(module);
    }
    status
}
