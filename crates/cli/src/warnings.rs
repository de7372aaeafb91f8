//! The warnings that no node can give by itself, since they come of comparing the nodes.

use mesh_client::operate::{ModuleStatus, NodeStatus};
use std::collections::BTreeMap;

/// Adds them to the modules' own.
pub(crate) fn compare_copies(nodes: &mut [NodeStatus]) {
    warn_of_copies_without(nodes, "access rules", |module| module.has_rules);
    warn_of_copies_without(nodes, "isolate", |module| module.isolate.is_some());
}

/// A call goes to any copy of a module, so a `guard` holds only once every copy has it.
fn warn_of_copies_without(nodes: &mut [NodeStatus], guard: &str, has_it: fn(&ModuleStatus) -> bool) {
    let mut guarded_on = BTreeMap::new();
    for node in &*nodes {
        for module in node.modules.iter().filter(|module| has_it(module)) {
            guarded_on.insert(module.name.clone(), node.node.clone());
        }
    }

    for node in nodes {
        let is_old = !node.features.iter().any(|feature| feature == mesh_protocol::CALLERS_FEATURE);
        let remedy = if is_old { "upgrade this node" } else { "give it the same" };
        for module in node.modules.iter_mut().filter(|module| !has_it(module)) {
            if let Some(other) = guarded_on.get(&module.name) {
                module
                    .warnings
                    .push(format!("this copy lacks the {guard} of that on {other}, and takes calls too: {remedy}"));
            }
        }
    }
}
