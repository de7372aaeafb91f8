//! What the nodes serve, with schemas. A catalogue has none, so they are fetched for the modules that changed.

use crate::Selection;
use crate::listing::ModuleCopy;
use crate::node_process::NodeProcess;
use crate::snapshot::Snapshot;
use futures_util::{StreamExt, stream};
use mesh_client::{Client, Error, ModuleEntry};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const PARALLEL_FETCHES: usize = 64;
/// Of one module at a time.
const MOST_WARNINGS: usize = 100;

/// A module on a node.
struct Copy {
    /// Its line in the catalogue when `full` was fetched; `None` once `full` is in doubt.
    brief: Option<ModuleEntry>,
    full: Arc<ModuleCopy>,
}

#[derive(Default)]
pub(crate) struct Survey {
    /// By node and module.
    copies: BTreeMap<(String, String), Copy>,
    /// Those that answered the last time, each with its id.
    nodes: BTreeMap<String, String>,
    has_changed: bool,
}

impl Survey {
    pub(crate) fn snapshot(&self, selection: &Selection) -> Snapshot {
        let copies = self.copies.values().map(|copy| copy.full.clone()).collect();
        Snapshot::new(copies, self.nodes.clone(), selection)
    }

    /// Whether a copy has come, gone or been fetched since this was last asked.
    pub(crate) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Whether some module has yet to say what its tools are.
    pub(crate) fn awaits_tools(&self) -> bool {
        self.copies.values().any(|copy| copy.full.awaits_tools())
    }

    /// Has the next update fetch this copy, though its line in the catalogue may look the same.
    pub(crate) fn doubt(&mut self, node: &str, module: &str) {
        if let Some(copy) = self.copies.get_mut(&(node.to_owned(), module.to_owned())) {
            copy.brief = None;
        }
    }

    pub(crate) fn doubt_all(&mut self) {
        self.copies.values_mut().for_each(|copy| copy.brief = None);
    }

    pub(crate) async fn update(
        &mut self,
        client: &Client,
        selection: &Selection,
        own_node: Option<&dyn NodeProcess>,
    ) -> Result<(), Error> {
        let mut catalogues = client.catalogues().await?;
        let node = own_node.map(NodeProcess::name).or(selection.node.as_deref());
        catalogues.retain(|catalogue| node.is_none_or(|node| node == catalogue.node));

        match own_node {
            Some(own) if !own.is_serving() => return Ok(()),
            Some(own) if catalogues.is_empty() => {
                let name = own.name();
                return Err(Error::Missing(format!("the node {name} runs but does not answer; try `mesh-tools stop`")));
            }
            _ => {}
        }

        let (mut heard, mut listed) = (BTreeMap::new(), BTreeMap::new());
        for catalogue in catalogues {
            let is_chosen = |name: &str| selection.module.as_ref().is_none_or(|only| only == name);
            let modules = catalogue.modules.into_iter();
            let modules = modules.filter(|brief| !brief.stopping && is_chosen(&brief.name));
            listed.extend(modules.map(|brief| ((catalogue.node.clone(), brief.name.clone()), brief)));
            heard.insert(catalogue.node, catalogue.id);
        }
        let late = self.late_nodes(client, &heard).await;
        let count = self.copies.len();
        self.copies.retain(|key, _| listed.contains_key(key) || late.contains(&key.0));
        self.has_changed |= self.copies.len() != count || self.nodes != heard;
        self.nodes = heard;

        listed.retain(|key, brief| self.copies.get(key).is_none_or(|copy| copy.brief.as_ref() != Some(brief)));
        let fetch = |(key, brief): ((String, String), ModuleEntry)| async move {
            let full = client.node(&key.0).raw_module(&key.1).await;
            (key, brief, full)
        };
        let mut fetched = stream::iter(listed).map(fetch).buffer_unordered(PARALLEL_FETCHES);
        while let Some((key, brief, full)) = fetched.next().await {
            match full {
                Ok(entry) => {
                    let full = Arc::new(ModuleCopy::new(entry));
                    if own_node.is_none() || !self.keeps_listing_while_it_starts(&key, &full) {
                        self.insert(key, Copy { brief: Some(brief), full });
                    }
                }
                // The copy stays as it was known, and the next update asks again.
                Err(error) => {
                    tracing::warn!(target: "mesh", "cannot read the tools of {} on {}: {error}", key.1, key.0)
                }
            }
        }
        Ok(())
    }

    /// After a restart of its node, calls wait there until the module is ready, so its old tools stay listed.
    fn keeps_listing_while_it_starts(&mut self, key: &(String, String), new: &ModuleCopy) -> bool {
        let Some(old) = self.copies.get_mut(key) else { return false };
        let keeps = old.full.entry.revision.is_some() && new.awaits_tools() && !new.differs_by_caller();
        if keeps {
            old.brief = None;
        }
        keeps
    }

    fn insert(&mut self, key: (String, String), copy: Copy) {
        let known: BTreeSet<_> = self.copies.get(&key).iter().flat_map(|old| old.full.warnings()).collect();
        let warnings: Vec<_> = copy.full.warnings().filter(|warning| !known.contains(warning)).collect();
        for warning in warnings.iter().take(MOST_WARNINGS) {
            tracing::warn!(target: "mesh", "{warning}");
        }
        if warnings.len() > MOST_WARNINGS {
            let more = warnings.len() - MOST_WARNINGS;
            tracing::warn!(target: "mesh", "{}: {more} more changes to its tools are not logged", key.1);
        }
        self.copies.insert(key, copy);
        self.has_changed = true;
    }

    /// A busy node can miss a question put to all. Its tools leave the list only if it is silent when asked alone.
    async fn late_nodes(&self, client: &Client, heard: &BTreeMap<String, String>) -> BTreeSet<String> {
        let silent: BTreeMap<_, _> =
            self.copies.keys().filter(|(node, _)| !heard.contains_key(node)).cloned().collect();
        let probe = |(node, module): (String, String)| async move {
            let answer = client.node(&node).module(&module).await;
            matches!(answer, Ok(_) | Err(Error::Failed(_))).then_some(node)
        };
        stream::iter(silent)
            .map(probe)
            .buffer_unordered(PARALLEL_FETCHES)
            .filter_map(std::future::ready)
            .collect()
            .await
    }
}
