//! The controller's part in `isolate`. Its own pool holds the child for `_node`, which proves each new version and
//! lists the tools. Where `${caller}` keeps that child from starting, callers' children stand in for it.

use super::Controller;
use super::causes::change_error;
use crate::call::FailureKind;
use crate::command::Command;
use crate::host::NoticeKind;
use crate::isolation::Summary;
use crate::lifecycle::{Event, State};
use crate::version::Version;
use mesh_mcp::Listing;
use std::sync::Arc;

/// Whether this version's children for callers may start although the one for `_node` does not.
pub(super) fn may_differ_by_caller(version: &Version) -> bool {
    version.config().depends_on_caller() && version.config().verify.is_none()
}

impl Controller {
    /// Has callers' children follow the active version, and tells the requesters when they have. `listing` is that of
    /// a caller's child which has proved it. A caller for whom it fails keeps the old child, and `status` says so.
    pub(super) fn roll_out(&mut self, listing: Option<Arc<Listing>>) {
        self.has_callers_listing = listing.is_some();
        let rollout = self.callers.follow(self.versions.running().clone(), listing);
        if rollout.is_empty() {
            self.outcome = Some(Ok(()));
            return;
        }

        let requesters = std::mem::take(&mut self.requesters);
        tokio::spawn(async move {
            rollout.run().await;
            for requester in requesters {
                let _ = requester.send(Ok(()));
            }
        });
    }

    /// Calls that waited for a shared child must not run in the one for `_node`.
    pub(super) fn turn_callers_away(&self) {
        if self.versions.active().config().isolate.is_some() {
            let message = format!("{} has just been given a child for each caller; call again", self.shared.name);
            self.dispatcher.with(|dispatcher| dispatcher.turn_away(&FailureKind::Unavailable.with(message)));
        }
    }

    /// After the child for `_node` has failed to start the candidate: whether that says nothing about the candidate.
    pub(super) fn is_for_callers_to_prove(&self) -> bool {
        let could_not_start_before = !self.versions.can_fall_back();
        self.starting_candidate().is_some_and(|candidate| may_differ_by_caller(candidate))
            && (self.lacks_own_files || could_not_start_before)
    }

    pub(super) fn prove_through_callers(&mut self) {
        let Some(candidate) = self.versions.candidate().cloned() else { return };
        if !self.callers.has_served() {
            return self.promote_unproven();
        }

        self.pool.revert();
        let (shared, callers) = (self.shared.clone(), self.callers.clone());
        let trial = tokio::spawn(async move {
            let outcome = callers.try_version(&candidate).await;
            shared.send(Command::Tried(tokio::task::id(), outcome));
        });
        self.examination = Some(trial.abort_handle());
    }

    pub(super) fn tried(&mut self, outcome: Result<Option<Arc<Listing>>, String>) {
        match outcome {
            Ok(listing) => self.promote_for_callers(listing),
            Err(cause) => {
                // Every caller can read the module's error, and one caller's cause may be private.
                self.latest_loss = "it started for none of the callers that it was tried for; see the log".to_owned();
                self.was_shortage = false;
                self.reject_candidate();
                self.outcome = Some(Err(change_error(&cause)));
            }
        }
    }

    /// With no caller to try it for, the candidate is taken as it would be at the node's start.
    fn promote_unproven(&mut self) {
        if !self.lacks_own_files {
            for requester in self.requesters.drain(..) {
                let _ = requester.send(Err(self.latest_loss.clone()));
            }
        }
        self.promote_for_callers(None);
    }

    fn promote_for_callers(&mut self, listing: Option<Arc<Listing>>) {
        self.promote_candidate();
        self.roll_out(listing.clone());
        self.versions.note_failed_start();

        match listing {
            Some(listing) => self.served_for_caller(listing),
            None => self.listing = None,
        }
        self.notify(NoticeKind::Tools, None, "the new version's tools are listed by a caller's child".to_owned());

        // The old version's own children must go, though nothing may take their place.
        self.pool.handle(Event::Unused);
        self.pool.handle(Event::Replace(self.versions.active().policy()));
    }

    /// Whether the child for `_node` has failed in a way that says nothing about the module.
    pub(super) fn can_do_without_own_child(&self, callers: &Summary) -> bool {
        self.pool.lifecycle().state() == State::Failed
            && may_differ_by_caller(self.versions.active())
            && (self.lacks_own_files || callers.first_listing.is_some())
    }

    /// Shows the tools of the first caller's child, if the module's own cannot list any.
    pub(super) fn show_callers_tools(&mut self, callers: &Summary) {
        if let Some(listing) = &callers.first_listing
            && !self.has_callers_listing
            && self.pool.lifecycle().state() == State::Failed
        {
            self.has_callers_listing = true;
            self.served_for_caller(listing.clone());
            self.notify(NoticeKind::Tools, None, "a caller's child has listed its tools".to_owned());
        }
    }

    /// A caller's child has proved the release that the child for `_node` could not start.
    fn served_for_caller(&mut self, listing: Arc<Listing>) {
        let release = self.versions.running().kept().or(self.releases.failed.as_ref()).cloned();
        self.note_served(release, &listing);
        self.show_tools(listing);
    }

    /// What a call would meet, given the state of the module's own pool.
    pub(super) fn state_for_callers(&self, own: State, callers: &Summary) -> State {
        if own != State::Idle && !self.can_do_without_own_child(callers) {
            return own;
        }

        let any = |state| callers.children.iter().any(|child| child.state == state);
        if any(State::Ready) {
            State::Ready
        } else if self.listing.is_none() && any(State::Starting) {
            State::Starting
        } else {
            State::Idle
        }
    }
}
