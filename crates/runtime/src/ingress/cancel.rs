//! Withdraws calls, and ends sessions. A module looks through all its calls to find one, so a burst of cancellations is
//! applied at once.

use super::Request;
use crate::node::Node;
use std::sync::Arc;

/// No reply subject or call id is longer.
const LONGEST_KEY: usize = 2048;

/// `name` is a module's or a seat's. The body is a call's reply subject or its id; with none, the session ends.
pub(super) fn submit(node: &Arc<Node>, name: &str, request: &Request<'_>) {
    if request.payload.is_empty() {
        if let Some(module) = node.module(name).or_else(|| node.module_for_seat(name)) {
            module.supervisor.end_session(&request.origin);
        }
        return;
    }
    if request.payload.len() > LONGEST_KEY {
        return;
    }

    let mut pending = node.cancellations.lock();
    if pending.is_empty() {
        let node = node.clone();
        tokio::spawn(async move { apply(&node) });
    }
    let by_caller = pending.entry(name.to_owned()).or_default();
    let keys = by_caller.entry(request.origin.name().to_owned()).or_default();
    keys.insert(String::from_utf8_lossy(&request.payload).into_owned());
}

fn apply(node: &Node) {
    let pending = std::mem::take(&mut *node.cancellations.lock());

    for routes in node.current_and_retiring() {
        let config = routes.module.config();
        let names = [&config.name].into_iter().chain(&config.seats).chain(&config.exclusive_seats);
        for by_caller in names.filter_map(|name| pending.get(name)) {
            let supervisor = &routes.module.supervisor;
            supervisor.cancel_all(&|origin, key| by_caller.get(origin.name()).is_some_and(|keys| keys.contains(key)));
        }
    }
}
