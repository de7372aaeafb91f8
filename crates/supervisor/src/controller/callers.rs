//! The controller's part in `isolate`. Its own pool holds the child for `_node`, which proves each new version and
//! lists the tools. Where `${caller}` keeps that child from starting, callers' children stand in for it.

use super::Controller;
use crate::call::FailureKind;
use crate::host::NoticeKind;
use crate::isolation::Summary;
use crate::lifecycle::{Event, State};
use crate::version::Version;
use std::sync::Arc;

/// Whether this version's children for callers may start although the one for `_node` does not.
fn may_differ_by_caller(version: &Version) -> bool {
    version.config().depends_on_caller() && version.config().verify.is_none()
}

impl Controller {
    /// Has callers' children follow the active version, and tells the requesters when they have. `proof` says how the
    /// start of the child for `_node` went.
    pub(super) fn roll_out(&mut self, proof: Result<(), String>) {
        let rollout = self.callers.follow(self.versions.active().clone());
        self.has_callers_listing = false;
        if rollout.is_empty() {
            self.outcome = Some(if self.lacks_own_files { Ok(()) } else { proof });
            return;
        }

        let requesters = std::mem::take(&mut self.requesters);
        let lacks_own_files = self.lacks_own_files;
        tokio::spawn(async move {
            let outcomes = rollout.run().await;
            // One caller's failure is its own, so the version has failed only if nobody could start it.
            let outcome = match outcomes.first() {
                _ if proof.is_ok() || outcomes.iter().any(Result::is_ok) => Ok(()),
                Some(failure) => failure.clone(),
                None if lacks_own_files => Ok(()),
                None => proof,
            };
            for requester in requesters {
                let _ = requester.send(outcome.clone());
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

    /// After the child for `_node` has failed to start: whether the candidate is to be put in force all the same.
    pub(super) fn is_for_callers_to_prove(&self) -> bool {
        if !self.starting_candidate().is_some_and(|candidate| may_differ_by_caller(candidate)) {
            return false;
        }

        // Where the old version has its files for `_node` and the new one has not, a path is more likely misspelt.
        let had_files = self.versions.can_fall_back() && self.versions.active().config().depends_on_caller();
        !had_files && (self.lacks_own_files || !self.versions.can_fall_back())
    }

    pub(super) fn promote_unproven(&mut self) {
        self.promote_candidate(Err(self.latest_loss.clone()));
        self.versions.note_failed_start();

        // The old version's own children must go, though nothing has taken their place.
        if self.pool.lifecycle().is_serving() {
            self.pool.handle(Event::Unused);
            self.pool.handle(Event::Replace(self.versions.active().policy()));
        }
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
            self.show_tools(Arc::clone(listing));
            self.notify(NoticeKind::Tools, None, "a caller's child has listed its tools".to_owned());
        }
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
