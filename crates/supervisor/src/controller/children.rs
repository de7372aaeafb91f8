//! Follows what becomes of the module's own children.

use super::Controller;
use crate::command::{ChildEvent, Lost};
use crate::host::NoticeKind;
use crate::lifecycle::{Event, Generation};
use crate::pool::Loss;
use crate::version::Found;
use mesh_mcp::Listing;
use std::sync::Arc;
use std::time::Instant;

impl Controller {
    pub(super) fn handle_child(&mut self, id: Generation, event: ChildEvent) {
        match event {
            ChildEvent::Found(found) => {
                self.secrets.note_launch(found.secrets.as_ref());
                self.pool.found(id, found);
            }
            ChildEvent::Launched(process) => {
                self.launches += 1;
                self.announce(NoticeKind::Launch, Some(process.pid()), format!("launched pid {}", process.pid()));
                self.pool.launched(id, process);
            }
            ChildEvent::Connecting(origin) => {
                self.launches += 1;
                self.announce(NoticeKind::Launch, None, format!("connecting to {origin}"));
            }
            ChildEvent::Ready(listing) => {
                self.pool.listed(id, listing);
                self.pool.handle(Event::Ready(id));
            }
            ChildEvent::ToolsChanged(listing) => {
                if self.pool.listed(id, listing.clone()) {
                    self.show_tools(listing);
                    self.notify(NoticeKind::Tools, None, "its tools were listed again".to_owned());
                }
            }
            ChildEvent::Checked(outcome) => self.checked(id, outcome),
            ChildEvent::TimedOut => self.pool.probe(id),
            ChildEvent::Drained => self.pool.handle(Event::Drained(id)),
            ChildEvent::Lost(lost) => {
                if let Some(loss) = self.pool.lost(id, &lost) {
                    // The end of an older version's child says nothing about the version that is starting.
                    if !loss.was_stopped && !loss.had_started {
                        self.lacks_own_files =
                            lost.lacks_own_files && self.versions.requested().config().verify.is_none();
                    }
                    if lost.is_loop && !self.pool.lifecycle().is_serving() {
                        self.listing = None;
                    }
                    self.report_loss(loss, lost);
                }
            }
            ChildEvent::Gone => {
                self.pool.gone(id);
                self.health.forget(id);
            }
        }
    }

    fn report_loss(&mut self, loss: Loss, Lost { cause, stderr, is_shortage, .. }: Lost) {
        if loss.was_stopped {
            return self.announce(NoticeKind::Exit, loss.pid, loss.stop_message(self.versions.active().config()));
        }

        self.shared.log.loss(&cause, &stderr);
        if loss.had_started {
            self.shared.stats.lock().exits += 1;
            self.causes.exited(&cause);
            self.notify(NoticeKind::Exit, loss.pid, cause.clone());
        } else {
            self.notify(NoticeKind::Failure, loss.pid, cause.clone());
        }

        if loss.was_serving {
            self.note_crash_on_probation(&cause);
        } else {
            self.releases.failed = loss.release;
        }
        self.latest_loss = cause;
        self.was_shortage = is_shortage;
    }

    pub(super) fn serving(&mut self, pid: Option<u32>, listing: Arc<Listing>, found: Found) {
        self.lacks_own_files = false;
        self.has_promoted = self.starting_candidate().is_some();
        if self.has_promoted {
            self.promote_candidate();
            self.secrets.note_swap(found.secrets.clone());
            self.roll_out(None);
        } else {
            self.versions.note_started();
        }
        self.note_served(self.confirmed_release(found), &listing);
        self.causes.started(self.is_behind());
        self.serving_since = Some(Instant::now());

        let count = listing.tools.len();
        self.show_tools(listing);
        self.announce(NoticeKind::Ready, pid, format!("ready with {count} tool{}", if count == 1 { "" } else { "s" }));
    }

    pub(super) fn swapped(&self) {
        let message = match self.listing.as_ref().and_then(|listing| listing.version.as_ref()) {
            Some(version) => format!("version {version} has taken over"),
            None => "the new version has taken over".to_owned(),
        };
        self.announce(NoticeKind::Swap, None, message);
    }
}
