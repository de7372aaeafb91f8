//! The subjects that belong to the node and not to one module, and where each request on them goes.

use super::{Request, call, cancel};
use crate::admin::{control, service_api};
use crate::bus::subscription::Subscription;
use crate::catalogue;
use crate::module::BusModule;
use crate::node::Node;
use mesh_protocol::{ErrorKind, PageRequest, QUEUE_GROUP, Route, Subjects};
use std::sync::Arc;

pub(crate) struct NodeSubjects {
    /// Those that bring calls, which a stopping node leaves first.
    pub(crate) calls: Vec<Subscription>,
    /// Kept until the node exits.
    pub(crate) others: Vec<Subscription>,
}

pub(crate) async fn listen(node: &Arc<Node>) -> NodeSubjects {
    let subjects = &node.bus.subjects;
    let named = subjects.of_caller("*");
    let own = [named.of_node(&node.bus.node), subjects.of_node(&node.bus.node)];

    let calls = own.iter().flat_map(|own| ["tool", "seat", "mcp"].map(|kind| format!("{}.{kind}.>", own.prefix())));
    // What must not run twice is in a queue group, since the node has two subscriptions while it changes servers.
    let calls = subscribe(node, Vec::from_iter(calls), Some(QUEUE_GROUP)).await;
    let mut others = subscribe(node, [subjects.control(&node.bus.node, "*")], Some(QUEUE_GROUP)).await;

    let mut questions = vec![named.cancel("*"), subjects.cancel("*"), "$SRV.>".to_owned()];
    questions.extend(own.iter().flat_map(|own| [own.cancel("*"), own.module_entry("*"), own.seat_entry("*")]));
    // The catalogue comes last, so that whoever has seen it can use all the others.
    questions.extend([&named, &own[0], &own[1], subjects].map(Subjects::catalogue));
    others.extend(subscribe(node, questions, None).await);
    NodeSubjects { calls, others }
}

async fn subscribe(
    node: &Arc<Node>,
    patterns: impl IntoIterator<Item = String>,
    group: Option<&str>,
) -> Vec<Subscription> {
    let mut subscriptions = Vec::new();
    for pattern in patterns {
        let handler = node.clone();
        subscriptions.push(node.ingress.listen(pattern, group, move |request| handle(&handler, request)).await);
    }
    subscriptions
}

fn handle(node: &Arc<Node>, request: Request<'_>) {
    let bus = &node.bus;
    let lacks = |what: &str, name: &str| format!("the node {} {what} {name:?} with such a tool", bus.node);

    match request.route {
        Route::Tool { module: name, .. } | Route::Mcp { module: name, .. } => match node.module(name) {
            Some(module) => call::submit(&module, request),
            None => node.ingress.refuse_unrouted(request, lacks("serves no module", name)),
        },
        Route::Seat { seat, .. } => match node.module_for_seat(seat) {
            Some(module) => call::submit(&module, request),
            None => node.ingress.refuse_unrouted(request, lacks("holds no seat", seat)),
        },
        Route::Cancel { name } => cancel::submit(node, name, &request),
        Route::Catalogue => {
            let viewer = request.viewer();
            let Some(to) = request.reply_to else { return };
            let mut asked: PageRequest = serde_json::from_slice(&request.payload).unwrap_or_default();
            // It may have to wait, and no module's name is longer.
            asked.after = format!("{:.65}", asked.after);
            let asked_node = node.clone();
            let page =
                move || crate::to_json(&catalogue::page(&asked_node.bus, &asked_node.modules(), &viewer, &asked.after));
            node.catalogue_lane.reply(bus, to, "", std::iter::once_with(page));
        }
        Route::ModuleEntry { module } => {
            describe(node, node.module(module), lacks("serves no module", module), request)
        }
        Route::SeatEntry { seat } => describe(node, node.module_for_seat(seat), lacks("holds no seat", seat), request),
        Route::Control { verb } => {
            control::handle(node, verb, &request.payload, request.headers.as_ref(), request.reply_to)
        }
        Route::Service { verb, name, id } => {
            if let Some(to) = request.reply_to {
                service_api::handle(node, verb, name, id, to);
            }
        }
        // These have subscriptions of their own.
        Route::Event { .. } | Route::Claim => {}
    }
}

fn describe(node: &Node, module: Option<Arc<BusModule>>, missing: String, request: Request<'_>) {
    if let Some(module) = module {
        catalogue::reply_with_entry(&module, request.viewer(), request.is_brief(), request.reply_to);
    } else if let Some(to) = request.reply_to {
        node.bus.reply_error(to, "", ErrorKind::UnknownTool, &missing);
    }
}
