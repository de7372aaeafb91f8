//! Why a message got no answer, and what that says of the request and of the session.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub kind: FaultKind,
    /// Follows "the server". It may quote the server, so secrets must be masked before it is shown.
    pub cause: String,
}

/// Only after [`FaultKind::Failed`] may the request have run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FaultKind {
    /// The server has turned this request away.
    Refused,
    /// The same, for now, and perhaps it has said for how long.
    Busy(Option<Duration>),
    /// The server had the request.
    Failed,
    /// No connection can be made, or none to where the server wants its messages. The session is over.
    Unreachable,
    /// The server has lost the session, or refused credentials that have changed since. A new session may take the
    /// request.
    Stale,
    /// The server accepts no credentials that can be had without a person. The session is over.
    Unauthorized,
    /// The server is a gateway that leads back to this node. The session is over.
    Loop,
}

impl FaultKind {
    pub fn ends_session(self) -> bool {
        match self {
            Self::Refused | Self::Busy(_) | Self::Failed => false,
            Self::Unreachable | Self::Stale | Self::Unauthorized | Self::Loop => true,
        }
    }

    pub(crate) fn because(self, cause: impl Into<String>) -> Fault {
        Fault { kind: self, cause: cause.into() }
    }
}
