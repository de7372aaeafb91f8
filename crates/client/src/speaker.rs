//! Who a client speaks as, and for whom: the subjects and headers that all of its requests have.

use crate::header;
use crate::session::Session;
use async_nats::HeaderMap;

#[derive(Clone, Default)]
pub(crate) struct Speaker {
    /// `None` for an anonymous client.
    pub(crate) name: Option<String>,
    /// The caller that a delegate speaks for.
    pub(crate) principal: Option<String>,
    /// That caller's groups, encoded.
    pub(crate) groups: Option<String>,
    pub(crate) is_unfiltered: bool,
    pub(crate) session: Option<Session>,
}

impl Speaker {
    pub(crate) fn add_headers(&self, headers: &mut HeaderMap) {
        if let Some(principal) = &self.principal {
            headers.insert(header::CALLER, principal.as_str());
        }
        if let Some(groups) = &self.groups {
            headers.insert(header::GROUPS, groups.as_str());
        }
        if self.is_unfiltered {
            headers.insert(header::UNFILTERED, "true");
        }
        if let Some(id) = self.session.as_ref().and_then(Session::header) {
            headers.insert(header::SESSION, id);
        }
    }
}
