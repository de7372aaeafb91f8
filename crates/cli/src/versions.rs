//! A module's versions as a table, for `versions` and the console.

use crate::output::{joined, to_the_second};
use mesh_protocol::control::{ModuleVersions, RejectedVersion, ServedVersion};

/// One node's rows: its name, the standing, the id, the label, the time and a note.
pub(crate) fn rows(node: &str, versions: &ModuleVersions) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    let mut add = |standing: &str, id: &str, label: &Option<String>, time: &str, note: String| {
        rows.push(vec![node.to_owned(), standing.to_owned(), id.to_owned(), joined(label), to_the_second(time), note]);
    };

    match &versions.active {
        Some(active) => {
            add("active", &active.id, &active.version, &active.since, note(active, &versions.probation_ends))
        }
        None => add("active", "", &None, "", "none has served yet".to_owned()),
    }
    if let Some(previous) = &versions.previous {
        add("previous", &previous.id, &previous.version, &previous.since, note(previous, &None));
    }
    for rejected in &versions.rejected {
        add("rejected", &rejected.id, &rejected.version, &rejected.time, cause(rejected));
    }
    rows
}

fn note(version: &ServedVersion, probation_ends: &Option<String>) -> String {
    match (&version.problem, probation_ends) {
        (Some(problem), _) => format!("cannot be launched again: {problem}"),
        (None, Some(end)) => format!("on probation until {}", to_the_second(end)),
        (None, None) if version.proven => String::new(),
        (None, None) => "has not passed its probation".to_owned(),
    }
}

fn cause(rejected: &RejectedVersion) -> String {
    let what = if rejected.reason == "start" { "did not start" } else { "rolled back" };
    format!("{what}: {}", rejected.cause)
}
