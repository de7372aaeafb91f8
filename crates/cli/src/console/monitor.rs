//! Watches the mesh while somebody looks at the console: asks the nodes how they are, and listens to their events.

use super::history::PERIOD;
use super::snapshot::{self, Contact, Node, Snapshot, ToolList};
use super::state::Console;
use crate::{seats, warnings};
use futures_util::StreamExt;
use futures_util::future::join_all;
use mesh_client::operate::NodeStatus;
use mesh_client::{Client, Error};
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::time::MissedTickBehavior;

/// The catalogues are read this often, and after any lifecycle event.
const BETWEEN_SURVEYS: Duration = Duration::from_secs(15);
/// How long a node that has gone is still shown.
const REMEMBERED: Duration = Duration::from_secs(5 * 60);
/// How long a node that has been silent is waited for, so that it does not hold up the news of the others.
const SECOND_CHANCE: Duration = Duration::from_secs(1);
const BETWEEN_CONNECTS: Duration = Duration::from_secs(1);

pub(super) async fn run(console: Rc<Console>) {
    let mut snapshot = Snapshot { is_known: true, ..Snapshot::default() };
    loop {
        if !console.is_attended() {
            console.snapshot.send_replace(None);
            snapshot = Snapshot { is_known: true, ..Snapshot::default() };
            console.await_attention().await;
        }

        let Err(problem) = watch(&console, &mut snapshot).await else { continue };
        snapshot.bus_problem = Some(problem);
        console.snapshot.send_replace(Some(Rc::new(snapshot.clone())));

        // A private bus has another address once its node has been restarted, so the settings are read again.
        tokio::time::sleep(BETWEEN_CONNECTS).await;
        let connection = console.settings.connect().await.map_err(|error| format!("{error:#}"));
        drop(console.connection.replace(connection));
    }
}

/// Returns when nobody looks any more, or with the reason why the bus cannot be used.
async fn watch(console: &Console, snapshot: &mut Snapshot) -> Result<(), String> {
    let client = console.client()?;
    let mut events = client.events(">").await.map_err(|error| error.to_string())?;
    let changes = client.nats().subscribe(client.subjects().lifecycle("*", "*")).await;
    let mut changes = changes.map_err(|error| error.to_string())?;
    let has_changed = Cell::new(true);

    let listen = async {
        loop {
            tokio::select! {
                Some(event) = events.next() => console.feed.borrow_mut().add(event),
                Some(_) = changes.next() => has_changed.set(true),
                else => return Err("the connection to the bus is closed".to_owned()),
            }
        }
    };
    tokio::select! {
        // It takes all that has arrived before the connection reads more, so a flood of events builds no backlog.
        outcome = tokio::task::unconstrained(listen) => outcome,
        outcome = poll(console, snapshot, &has_changed) => outcome,
    }
}

async fn poll(console: &Console, snapshot: &mut Snapshot, has_changed: &Cell<bool>) -> Result<(), String> {
    let mut ticks = tokio::time::interval(PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut surveyed = Instant::now();

    while console.is_attended() {
        ticks.tick().await;
        let client = console.client()?;

        let has_nobody = !snapshot.nodes.iter().any(Node::is_present);
        if has_changed.take() || has_nobody || surveyed.elapsed() >= BETWEEN_SURVEYS {
            survey(&client, console.settings.node.as_deref(), snapshot).await?;
            surveyed = Instant::now();
        }
        if ask_nodes(&client, &mut snapshot.nodes).await {
            has_changed.set(true);
        }
        check_bus(&console.client()?, &snapshot.nodes).await?;

        console.history.borrow_mut().add(&snapshot.nodes, Instant::now());
        snapshot.bus_problem = None;
        console.snapshot.send_replace(Some(Rc::new(snapshot.clone())));
    }
    Ok(())
}

/// Finds the nodes, their seats and their tools.
async fn survey(client: &Client, only: Option<&str>, snapshot: &mut Snapshot) -> Result<(), String> {
    let mut catalogues = match client.catalogues().await {
        Ok(catalogues) => catalogues,
        Err(Error::Bus(refusal)) => return Err(refusal),
        // A node has left in the middle of its answer. The next survey does without it.
        Err(_) => return Ok(()),
    };
    // A seat may be held by a node other than the one that is shown.
    snapshot.seats = seats::of(&catalogues);
    catalogues.retain(|catalogue| only.is_none_or(|name| name == catalogue.node));

    for node in &mut snapshot.nodes {
        let is_listed = catalogues.iter().any(|catalogue| catalogue.node == node.name());
        if !is_listed && matches!(node.contact, Contact::CatalogueOnly(_)) {
            node.contact = Contact::Left { since: Instant::now() };
            node.status.modules.clear();
        }
    }

    for catalogue in catalogues {
        let tools = catalogue.modules.iter().map(|entry| (entry.name.clone(), ToolList::of(entry))).collect();
        let seen = Node { status: snapshot::status_from(&catalogue), contact: Contact::Full, tools: Rc::new(tools) };
        match snapshot.nodes.binary_search_by(|node| node.name().cmp(&catalogue.node)) {
            Ok(index) => snapshot.nodes[index] = seen,
            Err(index) => snapshot.nodes.insert(index, seen),
        }
    }
    Ok(())
}

/// Says whether a node has gone. One that the user may not ask is tried again only after a survey.
async fn ask_nodes(client: &Client, nodes: &mut Vec<Node>) -> bool {
    nodes.retain(|node| !matches!(node.contact, Contact::Left { since } if since.elapsed() > REMEMBERED));
    let present = |nodes: &[Node]| nodes.iter().filter(|node| node.is_present()).count();
    let before = present(nodes);

    let asked = nodes.iter_mut().filter(|node| matches!(node.contact, Contact::Full | Contact::Silent { .. }));
    join_all(asked.map(|node| ask_node(client, node))).await;

    let mut answered: Vec<_> = nodes.iter_mut().filter(|node| node.takes_commands()).collect();
    let mut statuses: Vec<NodeStatus> = answered.iter_mut().map(|node| std::mem::take(&mut node.status)).collect();
    warnings::compare_copies(&mut statuses);
    for (node, status) in answered.into_iter().zip(statuses) {
        node.status = status;
    }
    present(nodes) < before
}

async fn ask_node(client: &Client, node: &mut Node) {
    let patience = if node.takes_commands() { Duration::MAX } else { SECOND_CHANCE };
    let Ok(answer) = tokio::time::timeout(patience, client.node(node.name()).status()).await else { return };
    node.contact = match (answer, &node.contact) {
        (Ok(status), _) => {
            node.status = status;
            Contact::Full
        }
        (Err(Error::Bus(refusal)), _) => Contact::CatalogueOnly(refusal),
        (Err(Error::Missing(_)), _) => {
            node.status.modules.clear();
            Contact::Left { since: Instant::now() }
        }
        (Err(error), Contact::Silent { since, .. }) => Contact::Silent { since: *since, cause: error.to_string() },
        (Err(error), _) => Contact::Silent { since: Instant::now(), cause: error.to_string() },
    };
}

/// If every node is silent, the bus may be. One that works says at once that nobody listens on an unused subject.
async fn check_bus(client: &Client, nodes: &[Node]) -> Result<(), String> {
    if nodes.iter().any(Node::is_present) || !nodes.iter().any(|node| matches!(node.contact, Contact::Silent { .. })) {
        return Ok(());
    }
    match client.node(&format!("nobody-{}", mesh_client::unique_number())).status().await {
        Err(Error::Unanswered(_)) => Err("the bus does not answer".to_owned()),
        _ => Ok(()),
    }
}
