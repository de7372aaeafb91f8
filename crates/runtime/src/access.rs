//! The one place where a module's access rules are applied: to a call, and to what a caller is shown.

use bytes::Bytes;
use mesh_access::{Decision, Policy, Principal, Refusal, Target};
use mesh_config::{Callers, ModuleConfig};
use mesh_mcp::json;
use mesh_protocol::{Method, Origin};
use mesh_supervisor::{Answer, Call, Failure, Listing, Tool};
use std::sync::Arc;
use std::time::Instant;

/// One caller before the rules of one module that has any.
#[derive(Clone)]
pub(crate) struct Access {
    policy: Arc<Policy>,
    callers: Arc<Callers>,
    origin: Origin,
}

/// What the rules still have to say about a call that they have let in.
pub(crate) struct Pass {
    access: Access,
    method: Option<Method>,
    recheck: Option<Recheck>,
}

/// A decision that rests on how a tool is listed is made again for a child with another list, such as a new version's.
struct Recheck {
    tool: Box<str>,
    arguments: Bytes,
    /// The list that the call was granted and counted by, if it has been.
    granted_by: Option<Arc<Listing>>,
}

impl Access {
    pub(crate) fn new(policy: Arc<Policy>, callers: Arc<Callers>, origin: Origin) -> Self {
        Self { policy, callers, origin }
    }

    fn principal(&self) -> Principal<'_> {
        Principal::new(&self.origin, &self.callers)
    }

    /// `listing` is the module's, if it is known.
    pub(crate) fn admit(self, call: &Call, listing: Option<Arc<Listing>>) -> Result<Pass, Failure> {
        let (method, now) = (call.method(), Instant::now());
        let decision = match method {
            Some(method) => self.policy.decide_method(self.principal(), method, &call.arguments, now),
            None => {
                let target = Target::Tool { name: &call.tool, arguments: &call.arguments, listing: listing.as_deref() };
                self.policy.decide(self.principal(), &target, Some(now))
            }
        };

        // A copy, since the original holds on to all that was read from the bus with it.
        let recheck = |granted_by| Recheck {
            tool: call.tool.clone(),
            arguments: Bytes::copy_from_slice(&call.arguments),
            granted_by,
        };
        let recheck = match decision {
            Decision::Granted { by_listing: true } if method.is_none() => Some(recheck(listing)),
            Decision::Granted { .. } => None,
            Decision::Deferred => Some(recheck(None)),
            Decision::Refused(refusal) => return Err(failure(refusal)),
        };
        Ok(Pass { access: self, method, recheck })
    }

    /// Whether an update of this resource may be passed on.
    pub(crate) fn shows_resource(&self, uri: &str) -> bool {
        self.policy.shows_resource(self.principal(), uri)
    }
}

impl Pass {
    pub(crate) fn access(&self) -> &Access {
        &self.access
    }

    /// Just before the call goes to a child with this list.
    pub(crate) fn permit(&mut self, listing: &Arc<Listing>) -> Result<(), Failure> {
        let Some(Recheck { tool, arguments, granted_by }) = &mut self.recheck else { return Ok(()) };
        if granted_by.as_ref().is_some_and(|known| Arc::ptr_eq(known, listing)) {
            return Ok(());
        }

        let target = Target::Tool { name: tool, arguments, listing: Some(listing) };
        let uncounted = granted_by.is_none().then(Instant::now);
        if let Decision::Refused(refusal) = self.access.policy.decide(self.access.principal(), &target, uncounted) {
            return Err(failure(refusal));
        }
        *granted_by = Some(listing.clone());
        Ok(())
    }

    pub(crate) fn shows_tool(&self, tool: &Tool) -> bool {
        self.access.policy.shows_tool(self.access.principal(), tool)
    }

    /// Takes out of a list what no rule could grant.
    pub(crate) fn filter(&self, answer: &mut Answer) {
        let Some(method) = self.method else { return };
        let page = String::from_utf8_lossy(&answer.body);
        if let Some(filtered) = self.access.policy.filter_page(self.access.principal(), method, &page) {
            answer.body = filtered.into();
        }
    }
}

fn failure(Refusal { kind, message, retry_after }: Refusal) -> Failure {
    let mut failure = Failure::refusal(kind, message);
    failure.retry_after = retry_after;
    failure
}

/// Whoever asks for a list.
#[derive(Clone)]
pub(crate) struct Viewer {
    pub(crate) origin: Origin,
    /// It is a delegate that wants all that any caller could see.
    pub(crate) is_unfiltered: bool,
}

impl Viewer {
    pub(crate) const ANONYMOUS: Self = Self { origin: Origin::Anonymous, is_unfiltered: false };
}

/// What one caller is shown of one module.
pub(crate) enum View {
    All,
    Granted(Access),
    /// The module needs a name, and the caller has none.
    Nothing,
}

impl View {
    pub(crate) fn new(access: Option<Access>, config: &ModuleConfig, viewer: &Viewer) -> Self {
        if viewer.is_unfiltered {
            return Self::All;
        }
        if config.needs_name() && !viewer.origin.is_named() {
            return Self::Nothing;
        }
        access.map_or(Self::All, Self::Granted)
    }

    pub(crate) fn shows_module(&self, listing: Option<&Listing>) -> bool {
        self.shows(|policy, principal| policy.shows_module(principal, listing))
    }

    pub(crate) fn shows_tool(&self, tool: &Tool) -> bool {
        self.shows(|policy, principal| policy.shows_tool(principal, tool))
    }

    /// A bundle's `capabilities`, without the lists that have nothing for the caller. `None` if none is taken out.
    pub(crate) fn narrow(&self, capabilities: &str) -> Option<String> {
        let is_hidden = |family: &&str| !self.shows(|policy, principal| policy.shows_family(principal, family));
        let mut hidden: Vec<_> = ["resources", "prompts"].into_iter().filter(is_hidden).collect();
        if hidden.len() == 2 {
            hidden.push("completions");
        }

        let changes: Vec<_> = hidden.into_iter().map(|name| (name, None)).collect();
        (!changes.is_empty()).then(|| json::with_members(capabilities, &changes))
    }

    fn shows(&self, test: impl Fn(&Policy, Principal<'_>) -> bool) -> bool {
        match self {
            Self::All => true,
            Self::Granted(access) => test(&access.policy, access.principal()),
            Self::Nothing => false,
        }
    }
}
