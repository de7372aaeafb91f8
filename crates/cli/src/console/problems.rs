//! What is wrong with the mesh, worst first.

use super::history::{History, LATELY};
use super::snapshot::{Contact, ModuleCopy, Node, Snapshot};
use crate::output::{age, joined};
use mesh_client::State;
use std::time::Instant;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    Error,
    Warning,
}

pub(super) struct Problem {
    pub(super) severity: Severity,
    /// The module that it is about. `what` continues its name.
    pub(super) module: Option<String>,
    pub(super) what: String,
    pub(super) cause: Option<String>,
    /// In RFC 3339.
    pub(super) time: Option<String>,
    /// Whether the causes are those of its module's failed calls.
    pub(super) is_of_calls: bool,
}

impl Problem {
    fn new(severity: Severity, what: String, cause: Option<String>) -> Self {
        Self { severity, module: None, what, cause, time: None, is_of_calls: false }
    }

    fn of(mut self, module: &str) -> Self {
        self.module = Some(module.to_owned());
        self
    }
}

pub(super) fn find(snapshot: &Snapshot, history: &History) -> Vec<Problem> {
    let mut problems: Vec<_> = snapshot.nodes.iter().flat_map(of_node).collect();

    for seat in snapshot.seats.iter().filter(|seat| seat.holders.is_empty()) {
        let standbys = joined(seat.standbys.iter().map(|place| format!("{} on {}", place.module, place.node)));
        let what = format!("Nobody holds the seat {}", seat.seat);
        problems.push(Problem::new(Severity::Error, what, Some(format!("standing by: {standbys}"))));
    }

    for (name, copies) in snapshot.modules() {
        problems.extend(of_module(name, &copies, history));
    }
    problems.sort_by_key(|problem| problem.severity);
    problems
}

fn of_node(node: &Node) -> Vec<Problem> {
    let name = node.name();
    let ago = |since: &Instant| age(since.elapsed().as_secs().max(1) * 1000);
    let mut problems = Vec::new();

    match (&node.contact, &node.status.unready) {
        (Contact::Silent { since, cause }, _) => {
            let what = format!("The node {name} has not answered for {}", ago(since));
            return vec![Problem::new(Severity::Error, what, Some(cause.clone()))];
        }
        (Contact::Left { since }, _) => {
            return vec![Problem::new(Severity::Warning, format!("The node {name} left {} ago", ago(since)), None)];
        }
        (_, Some(why)) => {
            problems.push(Problem::new(Severity::Warning, format!("The node {name} is not ready"), Some(why.clone())));
        }
        (_, None) => {}
    }

    let lost = node.status.audit_records_lost;
    if lost > 0 {
        let what = format!("The node {name} could not store {lost} audit records");
        problems.push(Problem::new(Severity::Warning, what, Some("its log says why".to_owned())));
    }
    problems
}

pub(super) fn of_module(name: &str, copies: &[ModuleCopy<'_>], history: &History) -> Vec<Problem> {
    let mut problems = Vec::new();
    for copy in copies.iter().filter(|copy| copy.node.is_present()) {
        let (node, status) = (copy.node.name(), copy.status);
        let trouble = match status.state {
            State::Failed => Some((Severity::Error, format!("has failed on {node}"))),
            State::Unhealthy => Some((Severity::Error, format!("is unhealthy on {node}"))),
            _ => copy.has_fresh_cause().then(|| (Severity::Warning, format!("has had a failure on {node}"))),
        };
        if let Some((severity, what)) = trouble {
            let problem = Problem::new(severity, what, status.last_cause.clone());
            problems.push(Problem { time: status.last_cause_time.clone(), ..problem });
        }

        for child in status.children.iter().filter(|child| child.state == State::Failed) {
            let what = format!("cannot start for {} on {node}", child.caller);
            problems.push(Problem::new(Severity::Warning, what, child.last_cause.clone()));
        }
        for warning in &status.warnings {
            problems.push(Problem::new(Severity::Warning, format!("has a warning on {node}"), Some(warning.clone())));
        }
    }

    let lately = history.lately(Some(name), Instant::now());
    if lately.errors > 0 {
        let severity = if lately.errors * 2 > lately.calls { Severity::Error } else { Severity::Warning };
        let what = format!("failed {} of {} calls in the last {LATELY:?}", lately.errors, lately.calls);
        problems.push(Problem { is_of_calls: true, ..Problem::new(severity, what, None) });
    }

    problems.sort_by_key(|problem| problem.severity);
    problems.into_iter().map(|problem| problem.of(name)).collect()
}
