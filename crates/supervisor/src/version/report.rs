//! A module's history, as an operator is shown it.

use super::archive::Archive;
use super::history::{Reason, Rejected, Served};
use crate::status::Status;
use mesh_protocol::control::{ModuleVersions, RejectedVersion, ServedVersion};
use std::time::SystemTime;

pub(crate) async fn report(status: &Status, archive: &Archive) -> ModuleVersions {
    let history = &status.history;
    let mut report = ModuleVersions::default();
    report.active = history.active().map(served);
    report.rejected = history.rejected().iter().map(rejected).collect();
    report.probation_ends = status.probation_ends.map(timestamp);

    if let Some(previous) = history.previous() {
        let mut row = served(previous);
        row.problem = archive.check(previous.release.clone(), &status.config).await.err().map(|why| why.to_string());
        report.previous = Some(row);
    }
    if let Some((row, active)) = report.active.as_mut().zip(history.active()).filter(|_| status.is_behind) {
        row.problem = archive.check(active.release.clone(), &status.config).await.err().map(|why| why.to_string());
    }
    report
}

fn served(served: &Served) -> ServedVersion {
    let mut row = ServedVersion::default();
    row.id = served.release.id.short();
    row.version = served.label.clone();
    row.since = timestamp(served.since);
    row.proven = served.is_proven;
    row
}

fn rejected(rejected: &Rejected) -> RejectedVersion {
    let mut row = RejectedVersion::default();
    row.id = rejected.id.short();
    row.version = rejected.label.clone();
    row.time = timestamp(rejected.time);
    row.reason = match rejected.reason {
        Reason::Start => "start",
        Reason::Probation => "probation",
        Reason::Operator => "operator",
    }
    .to_owned();
    row.cause = rejected.cause.clone();
    row.held = rejected.is_barred;
    row
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
