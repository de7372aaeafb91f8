//! Turns the nodes' modules into what clients are offered.

pub(crate) mod entry;
mod output_schema;
pub(crate) mod tool;

use crate::Selection;
use crate::names::{self, Target};
use crate::revision::Era;
use crate::search::Index;
use bytes::Bytes;
use mesh_client::{RawEntry, State};
use mesh_mcp::json::{self, Object};
use mesh_mcp::mirror::Mirror;
use mesh_protocol::NEW_VERSION_FAILED;
use sha2::{Digest as _, Sha256};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use tokio::sync::OnceCell;
use tool::Description;

/// Stands for some content, which no bundle can make another's collide with.
pub(crate) type Digest = [u8; 32];

/// The lists that a client can hear changes of.
pub(crate) const LISTS: [&str; 3] = ["tools", "resources", "prompts"];

/// A module on one node, and its tools as clients see them, in the order of [`RawEntry::listed_tools`].
pub(crate) struct ModuleCopy {
    pub(crate) entry: RawEntry,
    descriptions: Vec<Description>,
}

/// What the gateway must know of a module in order to call it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traits {
    pub(crate) may_ask: bool,
    pub(crate) is_stateless: bool,
    /// Whether more than one node may get a call.
    pub(crate) has_copies: bool,
    /// Whether a node may refuse some callers.
    pub(crate) is_restricted: bool,
    pub(crate) has_session_children: bool,
}

#[derive(Default)]
pub(crate) struct Listing {
    /// By the name that clients see.
    pub(crate) tools: HashMap<String, Arc<Tool>>,
    pub(crate) modules: BTreeMap<String, ModuleOffer>,
    /// The seats that a restricted module holds.
    pub(crate) restricted_seats: HashMap<String, Traits>,
    /// Whether some caller may be shown something else.
    pub(crate) differs_by_caller: bool,
    /// Of all that it holds.
    pub(crate) digest: Digest,
    /// Of what a client is shown of each list.
    pub(crate) list_digests: [Digest; 3],
    /// Made at the first search.
    pub(crate) index: OnceCell<Arc<Index>>,
    /// The result of `tools/list`, in each era.
    for_sessions: Bytes,
    for_stateless: Bytes,
}

#[derive(Debug)]
pub(crate) struct Tool {
    pub(crate) target: Target,
    pub(crate) traits: Traits,
    /// The module that answers it, if that is known and its resources are offered.
    pub(crate) resources_at: Option<String>,
    /// False if the gateway only guesses that there is such a tool.
    pub(crate) is_listed: bool,
    pub(crate) requires_task: bool,
    pub(crate) mirrors: Vec<Mirror>,
}

#[derive(Debug)]
pub(crate) struct ModuleOffer {
    /// Its bundle's, without those that are not offered.
    pub(crate) capabilities: String,
    pub(crate) instructions: Option<String>,
    pub(crate) server_info: Option<String>,
    traits: Traits,
}

/// One tool or verb, and the copies that list it. The first is believed.
type Listers<'a> = Vec<(&'a RawEntry, &'a Description)>;
/// A tool's name for clients, what that stands for, and its place in its bundle's list.
type Named<'a> = (String, (Target, (usize, Listers<'a>)));

impl ModuleCopy {
    pub(crate) fn new(entry: RawEntry) -> Self {
        let is_stateless = Traits::of([&entry]).is_stateless;
        let descriptions = entry.listed_tools().map(|(_, tool)| Description::new(tool, is_stateless)).collect();
        Self { entry, descriptions }
    }

    /// Whether it has yet to say what its tools are.
    pub(crate) fn awaits_tools(&self) -> bool {
        self.entry.state == State::Starting && self.entry.revision.is_none()
    }

    /// Whether a caller must ask for it itself. Where no child has listed its tools, that launches the caller's own.
    pub(crate) fn differs_by_caller(&self) -> bool {
        self.entry.restricted || (self.entry.isolate.is_some() && self.entry.revision.is_none())
    }

    /// Why it has never listed its tools, if it has failed to start.
    pub(crate) fn failure(&self) -> Option<String> {
        let cause = self.entry.error.as_ref().filter(|_| self.entry.revision.is_none())?;
        // Its last good version is about to start.
        if cause.starts_with(NEW_VERSION_FAILED) {
            return None;
        }
        Some(format!("{} has not started: {cause}", self.entry.name))
    }

    /// Why it runs another version than its files and settings say, if it does.
    fn rejected_change(&self) -> Option<String> {
        let cause = self.entry.error.as_ref()?.strip_prefix(NEW_VERSION_FAILED)?;
        self.entry.revision.as_ref()?;
        Some(format!(
            "{} goes on with its previous version and settings, since the new ones failed{cause}",
            self.entry.name
        ))
    }

    /// Why it has no tools or old ones, and what had to be changed in them so that clients take them.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let changes = self.entry.listed_tools().zip(&self.descriptions).flat_map(move |((name, _), description)| {
            description.mended.iter().map(move |what| format!("{}.{name:.128}: {what}", self.entry.name))
        });
        self.failure().or_else(|| self.rejected_change()).into_iter().chain(changes)
    }
}

impl Tool {
    /// One of which only its module is known.
    pub(crate) fn unlisted(target: Target, traits: Traits) -> Self {
        Self { target, traits, resources_at: None, is_listed: false, requires_task: false, mirrors: Vec::new() }
    }
}

impl Traits {
    pub(crate) fn of<'a>(copies: impl IntoIterator<Item = &'a RawEntry>) -> Self {
        let mut traits = Self::default();
        for (count, copy) in copies.into_iter().enumerate() {
            traits.may_ask |= !copy.asks.is_empty();
            traits.is_stateless |= copy.revision.as_deref() == Some(mesh_mcp::STATELESS);
            traits.has_copies = count > 0;
            traits.is_restricted |= copy.restricted;
            traits.has_session_children |= copy.isolate.as_deref() == Some("session");
        }
        traits
    }
}

impl ModuleOffer {
    fn new(copies: &[&RawEntry], is_whole: bool) -> Self {
        // A node of the first release says nothing of these.
        let believed = copies.iter().find(|copy| copy.capabilities.is_some()).unwrap_or(&copies[0]);
        let mended = |json: &serde_json::value::RawValue| json::mend(json.get());

        let capabilities = believed.capabilities.as_deref().map(mended).filter(|value| value.starts_with('{'));
        let withheld =
            if is_whole { &[][..] } else { &[("resources", None), ("prompts", None), ("completions", None)] };
        Self {
            capabilities: json::with_members(capabilities.as_deref().unwrap_or("{}"), withheld),
            instructions: believed.instructions.clone().filter(|_| is_whole),
            server_info: believed.server_info.as_deref().map(mended),
            traits: Traits::of(copies.iter().copied()),
        }
    }

    pub(crate) fn offers(&self, capability: &str) -> bool {
        json::member(Some(&self.capabilities), capability).is_some()
    }
}

impl Listing {
    /// With `path`, the copies are those of that one module, which is offered under its own names.
    pub(crate) fn new<'a>(
        copies: impl Iterator<Item = &'a ModuleCopy>,
        selection: &Selection,
        path: Option<&str>,
    ) -> Self {
        let mut copies: Vec<_> = copies.collect();
        // Where copies differ, a working one is believed. Idle counts as working, so that the list does not change
        // each time a module rests.
        copies.sort_by_key(|copy| (copy.entry.state == State::Failed, &copy.entry.node));

        let mut by_module = BTreeMap::<_, Vec<_>>::new();
        for copy in &copies {
            by_module.entry(&copy.entry.name).or_default().push(&copy.entry);
        }
        let offer =
            |(name, copies): (&String, Vec<_>)| (name.clone(), ModuleOffer::new(&copies, selection.names_whole(name)));
        let mut listing = Self { modules: by_module.into_iter().map(offer).collect(), ..Self::default() };

        let prefixed = selection.module.is_none() && path.is_none();
        let mut tools = selected(&copies, selection, selection.module.is_none());
        if path.is_some() {
            // A module's path offers what `/mcp` does and no more, whatever a pattern would make of the other names.
            let offered: HashSet<_> = tools.iter().map(|(_, (_, (_, listers)))| &raw const *listers[0].1).collect();
            tools = names::assign(targets(&copies, false), false).into_iter().collect();
            tools.retain(|(_, (_, (_, listers)))| offered.contains(&&raw const *listers[0].1));
        }
        if !prefixed {
            tools.sort_by_key(|(_, (_, (position, _)))| *position);
        }

        let result = |era| {
            let entries = tools.iter().map(|(name, (_, (_, listers)))| listers[0].1.entry(name, era));
            Bytes::from(Object::new().json("tools", &json::array(entries)).finish())
        };
        listing.for_sessions = result(Era::Sessions);
        listing.for_stateless = Some(result(Era::Stateless))
            .filter(|own| *own != listing.for_sessions)
            .unwrap_or(listing.for_sessions.clone());

        let mut all = Sha256::new();
        for (name, (target, (_, listers))) in tools {
            let tool = listing.tool(target, &listers);
            if tool.target.seat && tool.traits.is_restricted {
                listing.restricted_seats.insert(tool.target.owner.clone(), tool.traits);
            }
            all.update(format!("{tool:?}"));
            listing.tools.insert(name, Arc::new(tool));
        }

        listing.differs_by_caller = copies.iter().any(|copy| copy.differs_by_caller());
        listing.list_digests = LISTS.map(|list| listing.list_digest(list));
        all.update(listing.tools_digest());
        all.update(format!("{:?} {}", listing.modules, listing.differs_by_caller));
        listing.digest = all.finalize().into();
        listing
    }

    fn list_digest(&self, list: &str) -> Digest {
        match list {
            "tools" => {
                Sha256::new().chain_update(&self.for_sessions).chain_update(&self.for_stateless).finalize().into()
            }
            _ => Sha256::digest(self.offering(list).collect::<Vec<_>>().join(" ")).into(),
        }
    }

    fn tool(&self, target: Target, listers: &Listers<'_>) -> Tool {
        let (believed, description) = listers[0];
        let is_one_module = listers.iter().all(|(copy, _)| copy.name == believed.name);
        let offers_resources = self.modules.get(&believed.name).is_some_and(|module| module.offers("resources"));
        Tool {
            target,
            traits: Traits::of(listers.iter().map(|(copy, _)| *copy)),
            resources_at: (is_one_module && offers_resources).then(|| believed.name.clone()),
            is_listed: true,
            requires_task: description.requires_task,
            mirrors: description.mirrors.clone(),
        }
    }

    pub(crate) fn tools_digest(&self) -> Digest {
        let [tools, ..] = self.list_digests;
        tools
    }

    pub(crate) fn tools_result(&self, era: Era) -> Bytes {
        match era {
            Era::Sessions => self.for_sessions.clone(),
            Era::Stateless => self.for_stateless.clone(),
        }
    }

    /// The modules that offer a capability, such as `prompts`.
    pub(crate) fn offering(&self, capability: &str) -> impl Iterator<Item = &str> {
        self.modules.iter().filter(move |(_, module)| module.offers(capability)).map(|(name, _)| name.as_str())
    }

    pub(crate) fn traits_of(&self, module: &str) -> Traits {
        self.modules.get(module).map(|module| module.traits).unwrap_or_default()
    }

    /// The patterns of `--only` that offer nothing.
    pub(crate) fn unmatched(&self, selection: &Selection) -> Vec<String> {
        let is_used = |pattern: &glob::Pattern| {
            self.tools.iter().any(|(name, tool)| tool.target.is_matched_by(pattern, name))
                || self.offering("resources").chain(self.offering("prompts")).any(|module| pattern.matches(module))
        };
        selection.only.iter().filter(|pattern| !is_used(pattern)).map(ToString::to_string).collect()
    }
}

/// The tools that the selection offers. They are named before they are filtered, so that a filter changes no name.
fn selected<'a>(copies: &[&'a ModuleCopy], selection: &Selection, prefixed: bool) -> Vec<Named<'a>> {
    let mut tools: Vec<_> = names::assign(targets(copies, prefixed), prefixed).into_iter().collect();
    tools.retain(|(name, (target, (_, listers)))| {
        let is_read_only = listers.iter().all(|(_, description)| description.is_read_only);
        selection.admits(name, target) && (is_read_only || !selection.read_only)
    });
    tools
}

/// Every tool and verb, with its place in its bundle's list.
fn targets<'a>(copies: &[&'a ModuleCopy], prefixed: bool) -> BTreeMap<Target, (usize, Listers<'a>)> {
    let mut targets = BTreeMap::<_, (usize, Listers<'a>)>::new();
    for ModuleCopy { entry, descriptions } in copies {
        let tools = entry.registrations.iter().flat_map(|group| group.tools.iter().map(move |tool| (group, tool)));
        for (position, ((group, listed), description)) in tools.zip(descriptions).enumerate() {
            // A seat with only a standby stays listed: it is between holders.
            let seat = prefixed && (group.held == Some(true) || group.exclusive);
            let (owner, tool) = match (seat, group.seat) {
                (true, _) => (&group.module, listed.name.clone()),
                (false, true) => (&entry.name, format!("{}.{}", group.module, listed.name)),
                (false, false) => (&entry.name, listed.name.clone()),
            };

            let first = (listed.list_position.unwrap_or(position), Vec::new());
            targets.entry(Target { seat, owner: owner.clone(), tool }).or_insert(first).1.push((entry, description));
        }
    }
    targets
}
