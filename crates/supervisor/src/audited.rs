//! What a call carries along for its record in the audit log.

use crate::secrets::Secrets;
use bytes::Bytes;
use std::borrow::Cow;
use std::sync::Arc;

/// What the audit log needs of a call beside its [`CallRecord`](mesh_protocol::CallRecord).
#[derive(Default, Clone)]
#[doc(hidden)]
pub struct Audited {
    /// A copy of a tool's arguments, or of another method's `params`.
    pub body: Option<Bytes>,
    /// The child that had the call, or else the latest that could have had it.
    pub(crate) child: Option<Arc<ChildFacts>>,
}

/// What outlasts a child in the records of its calls.
pub(crate) struct ChildFacts {
    pub(crate) version: Option<String>,
    pub(crate) secrets: Arc<Secrets>,
}

impl Audited {
    /// The bundle's `serverInfo` version.
    pub fn version(&self) -> Option<&str> {
        self.child.as_ref()?.version.as_deref()
    }

    /// Text without the secrets that the child was given.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.child.as_ref().map_or(Cow::Borrowed(text), |child| child.secrets.mask(text))
    }

    /// The same for JSON, which stays JSON.
    pub fn mask_json<'a>(&self, json: &'a str) -> Cow<'a, str> {
        self.child.as_ref().map_or(Cow::Borrowed(json), |child| child.secrets.mask_json(json))
    }
}
