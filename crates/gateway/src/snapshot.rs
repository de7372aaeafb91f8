//! What the nodes served at one time, and the listings that are made of it.

use crate::Selection;
use crate::listing::{Listing, ModuleCopy};
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Snapshot {
    copies: Vec<Arc<ModuleCopy>>,
    /// Also those that show no module, each with its id.
    pub(crate) nodes: BTreeMap<String, String>,
    pub(crate) whole: Arc<Listing>,
    /// For `/mcp/<module>`, each made when it is first needed.
    by_module: Mutex<HashMap<String, Arc<Listing>>>,
}

impl Snapshot {
    pub(crate) fn new(copies: Vec<Arc<ModuleCopy>>, nodes: BTreeMap<String, String>, selection: &Selection) -> Self {
        let whole = Arc::new(Listing::new(copies.iter().map(Arc::as_ref), selection, None));
        Self { copies, nodes, whole, by_module: Mutex::default() }
    }

    /// Those of one module, or all.
    pub(crate) fn copies(&self, module: Option<&str>) -> impl Iterator<Item = &ModuleCopy> {
        self.copies.iter().map(Arc::as_ref).filter(move |copy| module.is_none_or(|module| copy.entry.name == module))
    }

    /// `module` is the one that the request's path names.
    pub(crate) fn listing(&self, selection: &Selection, module: Option<&str>) -> Arc<Listing> {
        let Some(name) = module else { return self.whole.clone() };
        if !self.whole.modules.contains_key(name) {
            return Arc::new(Listing::new(std::iter::empty(), selection, module));
        }

        let mut by_module = self.by_module.lock();
        let make = || Arc::new(Listing::new(self.copies(module), selection, module));
        by_module.entry(name.to_owned()).or_insert_with(make).clone()
    }
}
