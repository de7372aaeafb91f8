//! What a module needs from whoever runs it.

use crate::audited::Audited;
use crate::publication::{Publication, Receipt};
use mesh_config::ModuleConfig;
use mesh_protocol::CallRecord;
use std::sync::Arc;

/// Where one module's events and lifecycle events go. Its methods must neither block nor call into the module.
pub trait Host: Send + Sync + 'static {
    /// Publishes an event, in the order of these calls, and settles the receipt.
    fn publish(&self, event: Publication, receipt: Receipt);

    /// Receives a lifecycle event.
    fn notice(&self, _notice: Notice) {}

    /// The fencing token for a call to an exclusive seat, or why it may not be served here now.
    /// `None` where nothing competes for the seat.
    fn fence(&self, _seat: &str) -> Option<Result<u64, String>> {
        None
    }

    /// Where the events of a child with these settings go, if not to [`Host::publish`]. The child holds it for as
    /// long as it runs, so a version's credentials are used by that version's children alone.
    #[doc(hidden)]
    fn events_for(&self, _config: &ModuleConfig) -> Option<Arc<dyn Host>> {
        None
    }

    /// Receives a lifecycle event that has no [`NoticeKind`].
    #[doc(hidden)]
    fn announce(&self, _event: &str, _pid: Option<u32>, _message: &str) {}

    /// A call has been answered. `audited` is what it was given for the audit log.
    #[doc(hidden)]
    fn record(&self, _record: &CallRecord<'_>, _audited: Option<Box<Audited>>) {}

    /// Other settings have come into force.
    #[doc(hidden)]
    fn activate(&self, _config: &ModuleConfig) {}
}

/// A lifecycle event of a module.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub kind: NoticeKind,
    /// The child that it happened to.
    pub pid: Option<u32>,
    /// Why, or what it means, for a person.
    pub message: String,
}

/// The kinds of lifecycle event.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoticeKind {
    /// A child was launched.
    Launch,
    /// A child takes calls.
    Ready,
    /// A child that had started has ended.
    Exit,
    /// A child could not start.
    Failure,
    /// A new version has taken over.
    Swap,
    /// The serving child has changed its tools.
    Tools,
}
