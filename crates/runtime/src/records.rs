//! Where the record of each call goes.

pub(crate) mod recent;

use crate::audit::Audit;
use mesh_protocol::CallRecord;
use mesh_supervisor::Audited;
use parking_lot::Mutex;
use recent::RecentCalls;
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) struct Records {
    pub(crate) audit: Audit,
    pub(crate) recent: Mutex<RecentCalls>,
}

impl Records {
    pub(crate) fn new(audit: Audit) -> Arc<Self> {
        Arc::new(Self { audit, recent: Mutex::new(RecentCalls::new(SystemTime::now())) })
    }

    /// `module` is `None` for a call that named none.
    pub(crate) fn add(&self, module: Option<&Arc<str>>, record: &CallRecord<'_>, audited: Option<Box<Audited>>) {
        self.recent.lock().add(module.map_or("", |name| name), record, SystemTime::now());
        if let Some(audited) = audited {
            self.audit.record_call(module.cloned(), record, *audited);
        }
    }
}
