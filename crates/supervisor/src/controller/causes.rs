//! The failures that a module's status shows, each for as long as it holds.

use std::time::SystemTime;

pub(super) struct Cause {
    /// What failed and what follows from it.
    pub(super) error: String,
    /// Why.
    pub(super) reason: String,
    pub(super) time: SystemTime,
    /// Orders causes, since the clock may be set back.
    number: u64,
}

#[derive(Default)]
pub(super) struct Causes {
    /// A child ended unasked. This holds for as long as the version that crashed is in force.
    exit: Option<Cause>,
    /// A child could not start. This holds until one does.
    start: Option<Cause>,
    /// A new version failed. This holds until that change works, or another takes its place.
    change: Option<Cause>,
    /// The module is unhealthy.
    health: Option<Cause>,
    count: u64,
}

impl Causes {
    pub(super) fn exited(&mut self, reason: &str) {
        self.exit = Some(self.cause(reason.to_owned(), reason));
    }

    pub(super) fn start_failed(&mut self, reason: &str) {
        // Whatever made the last child exit is likely what keeps this one from starting, and ends with it.
        self.exit = None;
        self.start = Some(self.cause(reason.to_owned(), reason));
    }

    pub(super) fn change_failed(&mut self, reason: &str) {
        self.set_change(change_error(reason), reason, None);
    }

    /// `time` is given for what has happened in an earlier run of the node.
    pub(super) fn set_change(&mut self, error: String, reason: &str, time: Option<SystemTime>) {
        let cause = self.cause(error, reason);
        self.change = Some(Cause { time: time.unwrap_or(cause.time), ..cause });
    }

    pub(super) fn set_ill_health(&mut self, reason: Option<&str>) {
        if self.health.as_ref().map(|cause| cause.reason.as_str()) != reason {
            self.health = reason.map(|reason| self.cause(reason.to_owned(), reason));
        }
    }

    /// A child of the version in force serves. `change_pending` says whether what failed is still asked for.
    pub(super) fn started(&mut self, change_pending: bool) {
        self.start = None;
        if !change_pending {
            self.change = None;
        }
    }

    /// A new version serves.
    pub(super) fn replaced(&mut self, change_pending: bool) {
        self.exit = None;
        self.started(change_pending);
    }

    pub(super) fn latest(&self) -> Option<&Cause> {
        [&self.exit, &self.start, &self.change, &self.health].into_iter().flatten().max_by_key(|cause| cause.number)
    }

    pub(super) fn start(&self) -> Option<&Cause> {
        self.start.as_ref()
    }

    pub(super) fn change(&self) -> Option<&Cause> {
        self.change.as_ref()
    }

    pub(super) fn latest_but_start(&self) -> Option<&Cause> {
        [&self.exit, &self.change].into_iter().flatten().max_by_key(|cause| cause.number)
    }

    fn cause(&mut self, error: String, reason: &str) -> Cause {
        self.count += 1;
        Cause { error, reason: reason.to_owned(), time: SystemTime::now(), number: self.count }
    }
}

pub(super) fn change_error(reason: &str) -> String {
    format!("{}: {reason}", mesh_protocol::NEW_VERSION_FAILED)
}
