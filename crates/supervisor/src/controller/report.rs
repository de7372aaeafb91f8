//! Tells the dispatcher, the status and the host how the module stands.

use super::Controller;
use super::boot::Boot;
use crate::host::{Notice, NoticeKind};
use crate::isolation::Summary;
use crate::lifecycle::State;
use crate::status::Status;
use crate::version::Reason;
use mesh_mcp::Listing;
use std::sync::Arc;

impl Controller {
    pub(super) fn report(&mut self) {
        let callers = self.callers.summary();
        self.show_callers_tools(&callers);
        let status = self.current_status(callers);

        let lifecycle = self.pool.lifecycle();
        let is_down = if self.lacks_own_files { lifecycle.is_backing_off() } else { self.is_down() };
        let failure = self.causes.latest().filter(|_| is_down).map(|cause| cause.error.as_str());
        self.dispatcher.with(|dispatcher| {
            dispatcher.set_config(status.config.clone());
            dispatcher.set_lacks_children(lifecycle.awaits_demand());
            dispatcher.set_listing_while_idle(self.listing.clone().filter(|_| status.state == State::Idle));
            dispatcher.set_refusal(self.halted.as_deref().or(failure));
            dispatcher.dispatch();
        });

        if !self.status.borrow().same_as(&status) {
            self.status.send_replace(status);
        }
    }

    /// Whether the failure of a change still holds.
    pub(super) fn is_behind(&self) -> bool {
        self.versions.is_behind() || self.is_stuck_with_version()
    }

    fn current_status(&self, callers: Summary) -> Status {
        let state = match self.pool.lifecycle().state() {
            State::Idle if self.boot != Boot::Done => State::Starting,
            own => self.state_for_callers(own, &callers),
        };

        let mut warnings = self.warnings.clone();
        warnings.extend(self.releases.unreadable.clone());
        let by_hand = self.releases.history.barred().find(|barred| barred.reason == Reason::Operator);
        warnings.extend(by_hand.map(|barred| self.describe_rollback(barred)));

        let mut cause = self.causes.latest();
        if self.can_do_without_own_child(&callers) {
            cause = self.causes.latest_but_start();
            let reason = self.causes.start().map_or("", |cause| &cause.reason);
            warnings.push(format!("its child for _node cannot start, so a caller's child lists its tools: {reason}"));
        }

        Status {
            state,
            config: self.versions.active().config().clone(),
            requested: self.versions.requested().config().clone(),
            listing: self.listing.clone(),
            error: cause.map(|cause| cause.error.clone()),
            last_cause: cause.map(|cause| cause.reason.clone()),
            cause_time: cause.map(|cause| cause.time),
            warnings,
            launches: self.launches + callers.launches,
            since: self.serving_since.filter(|_| state == State::Ready),
            callers: callers.children.into(),
            unhealthy: self.health.cause().map(str::to_owned),
            is_behind: self.versions.is_behind(),
            is_held_back: self.releases.bars_any()
                && self.held_back.as_ref() == Some(self.versions.requested().config()),
            probation_ends: self.probation_ends(),
            history: self.releases.history.clone(),
            processes: [self.pool.processes(), callers.processes].concat(),
            over: self.pool.lifecycle().is_over() && self.callers.is_empty(),
        }
    }

    pub(super) fn show_tools(&mut self, listing: Arc<Listing>) {
        self.shared.stats.lock().add_rows(&listing);

        let warnings = crate::unmatched::warnings(self.versions.active().config(), &listing);
        for new in warnings.iter().filter(|warning| !self.warnings.contains(warning)) {
            self.shared.log.warn(new);
        }
        self.warnings = warnings;
        self.listing = Some(listing);
    }

    /// Logs a lifecycle event, and tells the host.
    pub(super) fn announce(&self, kind: NoticeKind, pid: Option<u32>, message: String) {
        self.shared.log.info(&message);
        self.notify(kind, pid, message);
    }

    pub(super) fn notify(&self, kind: NoticeKind, pid: Option<u32>, message: String) {
        self.shared.host.notice(Notice { kind, pid, message });
    }
}
