//! The mesh as one client meets it. The gateway decides no access: where callers may see different things, it asks the
//! nodes on the caller's behalf.

use crate::caller::{Pass, View};
use crate::listing::{Digest, Listing, ModuleCopy, Tool, Traits};
use crate::names::{self, Target};
use crate::snapshot::Snapshot;
use crate::{Gateway, Voice};
use futures_util::{StreamExt, stream};
use mesh_client::{Client, Error, RawEntry, is_name};
use mesh_protocol::ANONYMOUS;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How long a caller's view is believed, in case permissions deny the gateway the lifecycle events.
const FRESH: Duration = Duration::from_secs(5);
/// A caller's first list waits this long for its own children, where no other child has listed a module's tools.
const FIRST_VIEW: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(100);
const PARALLEL_FETCHES: usize = 64;

#[derive(Clone)]
pub(crate) struct Viewer {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) pass: Arc<Pass>,
    /// The module of `/mcp/<module>`.
    pub(crate) path: Option<Arc<str>>,
}

/// The listings that callers have now. Callers with the same rights share one.
#[derive(Default)]
pub(crate) struct SharedViews(Mutex<HashMap<Digest, Weak<Listing>>>);

impl SharedViews {
    fn share(&self, listing: Listing) -> Arc<Listing> {
        let mut shared = self.0.lock();
        if let Some(same) = shared.get(&listing.digest).and_then(Weak::upgrade) {
            return same;
        }

        let listing = Arc::new(listing);
        shared.retain(|_, listing| listing.strong_count() > 0);
        shared.insert(listing.digest, Arc::downgrade(&listing));
        listing
    }
}

/// A handle on a delegate's connection that speaks for the holder of a pass.
pub(crate) fn speak_for(pass: &Pass, voice: Voice, client: Client) -> Result<Client, Error> {
    match voice {
        Voice::Delegate => client.on_behalf_of(pass.caller.name.as_deref().unwrap_or(ANONYMOUS), &pass.groups),
        Voice::Anonymous | Voice::Named => Ok(client),
    }
}

impl Viewer {
    /// The module that the gateway stands in for, by `--module` or by the request's path.
    pub(crate) fn lone_module(&self) -> Option<&str> {
        self.path.as_deref().or(self.gateway.directory.selection.module.as_deref())
    }

    /// All that any caller might see. It says how to reach a module, and is never shown to a client.
    pub(crate) async fn whole(&self) -> Arc<Listing> {
        self.whole_of(&*self.gateway.directory.snapshot().await)
    }

    fn whole_of(&self, snapshot: &Snapshot) -> Arc<Listing> {
        snapshot.listing(&self.gateway.directory.selection, self.path.as_deref())
    }

    /// What this caller may see.
    pub(crate) async fn view(&self) -> Arc<Listing> {
        self.view_within(FRESH).await
    }

    /// The same, but the nodes are asked only if something is known to have changed. Every client that listens comes
    /// here at each snapshot, and each launch of a caller's child makes one.
    pub(crate) async fn last_view(&self) -> Arc<Listing> {
        self.view_within(Duration::MAX).await
    }

    async fn view_within(&self, age: Duration) -> Arc<Listing> {
        let directory = &self.gateway.directory;
        directory.settled().await;

        let whole = self.whole().await;
        // Any other gateway has one caller, and the nodes have shown it only that caller's part.
        if self.gateway.voice != Voice::Delegate || !whole.differs_by_caller {
            return whole;
        }
        Box::pin(self.own_view(age)).await
    }

    async fn own_view(&self, age: Duration) -> Arc<Listing> {
        let (directory, caller) = (&self.gateway.directory, &self.pass.caller);
        let _turn = caller.viewing.lock().await;

        let snapshot = directory.snapshot().await;
        let whole = self.whole_of(&snapshot).digest;
        let rule_changes = directory.rule_changes();
        // Without the bus, a view stays as it was, as the whole listing does.
        let has_bus = directory.connected_client().is_ok();
        let is_current = |view: &&View| {
            (view.whole, view.rule_changes) == (whole, rule_changes)
                && view.groups == self.pass.groups
                && (view.asked.elapsed() < age || !has_bus)
        };
        if let Some(view) = caller.views.lock().get(&self.path).filter(is_current) {
            return view.listing.clone();
        }

        let asked = Instant::now();
        let is_first = !caller.views.lock().contains_key(&self.path);
        let (own, common): (Vec<_>, Vec<_>) =
            snapshot.copies(self.path.as_deref()).partition(|copy| copy.differs_by_caller());
        let fetches: Vec<_> = own.iter().map(|copy| self.fetch(&copy.entry, is_first.then_some(asked))).collect();
        let fetched: Vec<_> = stream::iter(fetches).buffered(PARALLEL_FETCHES).collect().await;

        let copies = common.into_iter().chain(fetched.iter().flatten());
        let listing = self.gateway.views.share(Listing::new(copies, &directory.selection, self.path.as_deref()));
        let view = View { listing: listing.clone(), groups: self.pass.groups.clone(), whole, rule_changes, asked };
        caller.views.lock().insert(self.path.clone(), view);
        listing
    }

    /// One copy, as its node shows it to this caller. With `waits_since`, it waits for a child that is starting.
    async fn fetch(&self, known: &RawEntry, waits_since: Option<Instant>) -> Option<ModuleCopy> {
        loop {
            let copy = match self.ask(&known.node, &known.name).await {
                Ok(entry) => ModuleCopy::new(entry),
                Err(error) => {
                    tracing::debug!(target: "mesh", "{} is left out of a caller's lists: {error}", known.name);
                    return None;
                }
            };
            if !copy.awaits_tools() || waits_since.is_none_or(|since| since.elapsed() >= FIRST_VIEW) {
                return Some(copy);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    async fn ask(&self, node: &str, module: &str) -> Result<RawEntry, Error> {
        let client = speak_for(&self.pass, self.gateway.voice, self.gateway.directory.connected_client()?)?;
        client.node(node).raw_module(module).await
    }

    /// A tool that this caller sees. A call to one that it has seen before costs no question to the nodes, which check
    /// the call itself anyway.
    pub(crate) async fn tool(&self, name: &str) -> Option<Arc<Tool>> {
        let tool = self.whole().await.tools.get(name).cloned();
        let was_seen = |tool: &Tool| {
            let views = self.pass.caller.views.lock();
            let seen = views.get(&self.path).and_then(|view| view.listing.tools.get(name));
            seen.is_some_and(|seen| seen.target == tool.target)
        };

        match tool {
            Some(tool) if !tool.traits.is_restricted || self.gateway.voice != Voice::Delegate || was_seen(&tool) => {
                Some(tool)
            }
            _ => Box::pin(self.view()).await.tools.get(name).cloned(),
        }
    }

    /// What a name that this caller does not see would mean at a restricted module. The node must hear such a call, so
    /// that it is audited, and so that the answer is the same whether or not the tool exists.
    pub(crate) async fn unseen_tool(&self, name: &str) -> Option<Tool> {
        let selection = &self.gateway.directory.selection;
        let (owner, tool) = match self.lone_module() {
            Some(module) => (module, name),
            None => name.split_once("__")?,
        };
        // Nobody can vouch that a tool which is not listed only reads.
        if selection.read_only || !is_name(name) || tool.is_empty() {
            return None;
        }

        let whole = self.whole().await;
        let seat = whole.restricted_seats.get(owner).filter(|_| !whole.modules.contains_key(owner));
        let target = Target { seat: seat.is_some(), owner: owner.to_owned(), tool: tool.to_owned() };
        let offered_as = if self.path.is_some() { &names::joined(owner, tool) } else { name };
        if !selection.admits(offered_as, &target) {
            return None;
        }

        let traits = match seat {
            Some(traits) => *traits,
            None => self.restricted(owner).await?,
        };
        Some(Tool::unlisted(target, traits))
    }

    /// Whether a request for a module's resources or prompts is for its node to refuse, not for the gateway.
    pub(crate) async fn leaves_to_node(&self, module: &str) -> bool {
        self.gateway.directory.selection.names_whole(module) && self.restricted(module).await.is_some()
    }

    /// `None` unless the module is on the mesh and restricted.
    async fn restricted(&self, module: &str) -> Option<Traits> {
        let snapshot = self.gateway.directory.snapshot().await;
        if snapshot.whole.modules.contains_key(module) || self.gateway.voice == Voice::Delegate {
            return Some(snapshot.whole.traits_of(module)).filter(|traits| traits.is_restricted);
        }

        // A catalogue leaves out a module at which its caller may do nothing.
        let asks: Vec<_> = snapshot.nodes.keys().map(|node| self.ask(node, module)).collect();
        let entries: Vec<_> = stream::iter(asks).buffered(PARALLEL_FETCHES).collect().await;
        Some(Traits::of(entries.iter().flatten())).filter(|traits| traits.is_restricted)
    }
}
