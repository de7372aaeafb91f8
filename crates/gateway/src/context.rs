//! One request that is being answered, and the client that it came from.

use crate::Gateway;
use crate::listing::Listing;
use crate::mesh_session::MeshSession;
use crate::message::Request;
use crate::outlet::Outlet;
use crate::revision::{Era, TASKS_EXTENSION};
use crate::session::Session;
use crate::task_table::TaskTable;
use crate::trace::{Carrier, Trace};
use crate::viewer::Viewer;
use mesh_client::LogLevel;
use mesh_mcp::{json, meta};
use std::sync::Arc;

/// Whether a client takes messages before a request's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Streaming {
    Yes,
    /// It accepts anything, as `curl` does. It gets what it has asked for, but no log messages by default.
    IfAsked,
    No,
}

/// Whom a request came from, and where the messages go that belong to it.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(crate) viewer: Viewer,
    pub(crate) session: Arc<Session>,
    pub(crate) outlet: Outlet,
    pub(crate) streaming: Streaming,
    pub(crate) carrier: Carrier,
}

pub(crate) struct Context {
    pub(crate) origin: Origin,
    pub(crate) era: Era,
    pub(crate) request: Request,
    /// Whether it came through `call_tool`, so that the client knows nothing of the tool.
    pub(crate) is_indirect: bool,
    pub(crate) trace: Option<Box<Trace>>,
}

impl Context {
    pub(crate) fn gateway(&self) -> &Arc<Gateway> {
        &self.origin.viewer.gateway
    }

    pub(crate) fn viewer(&self) -> &Viewer {
        &self.origin.viewer
    }

    /// See [`Viewer::whole`].
    pub(crate) async fn whole(&self) -> Arc<Listing> {
        self.viewer().whole().await
    }

    /// Whether the gateway stands in for one module, under that module's own names.
    pub(crate) fn has_lone_module(&self) -> bool {
        self.viewer().lone_module().is_some()
    }

    /// Whether the gateway lists the tools of `--search` in place of all others.
    pub(crate) fn searches(&self) -> bool {
        self.gateway().directory.selection.search
    }

    pub(crate) fn session(&self) -> &Session {
        &self.origin.session
    }

    pub(crate) fn outlet(&self) -> &Outlet {
        &self.origin.outlet
    }

    /// What makes a request on the bus a part of this one's trace. Empty if it has no span.
    pub(crate) fn trace_headers(&self) -> &[(&'static str, String)] {
        self.trace.as_ref().map_or(&[], |trace| &trace.headers)
    }

    pub(crate) fn can_stream(&self) -> bool {
        self.origin.streaming != Streaming::No
    }

    pub(crate) fn progress_token(&self) -> Option<&str> {
        self.request.meta.get("progressToken").filter(|_| self.can_stream())
    }

    /// The level that the client has named, if any.
    pub(crate) fn log_level(&self) -> Option<LogLevel> {
        match self.era {
            Era::Sessions => self.session().log_level(),
            Era::Stateless => self.request.meta.string(meta::LOG_LEVEL)?.parse().ok(),
        }
    }

    pub(crate) fn takes_log_messages(&self) -> bool {
        let by_default = self.era == Era::Sessions && self.origin.streaming == Streaming::Yes;
        by_default || (self.can_stream() && self.log_level().is_some())
    }

    /// The client's capabilities, as a stateless bundle may be told of them.
    pub(crate) fn capabilities(&self) -> String {
        if self.era == Era::Stateless {
            return self.request.meta.get(meta::CLIENT_CAPABILITIES).unwrap_or("{}").to_owned();
        }

        // Tasks have another form in each era, and this client knows only the older.
        let declared = self.session().capabilities();
        let extensions = json::member(declared.as_deref(), "extensions");
        let extensions = extensions.map(|extensions| json::with_members(extensions, &[(TASKS_EXTENSION, None)]));
        json::with_members(
            declared.as_deref().unwrap_or("{}"),
            &[("tasks", None), ("extensions", extensions.as_deref())],
        )
    }

    /// Whether the client has the capability for a question, such as `elicitation` for `elicitation/create`.
    pub(crate) fn can_answer(&self, method: &str) -> bool {
        json::member(Some(&self.capabilities()), method.split('/').next().unwrap_or_default()).is_some()
    }

    /// One caller's stateless clients cannot be told apart, so only the bundle's ids keep their tasks from each other.
    pub(crate) fn tasks(&self) -> &TaskTable {
        match self.era {
            Era::Sessions => &self.session().tasks,
            Era::Stateless => &self.viewer().pass.caller.tasks,
        }
    }

    pub(crate) fn mesh_session(&self) -> &MeshSession {
        match self.era {
            Era::Sessions => &self.session().on_mesh,
            Era::Stateless => &self.viewer().pass.caller.session,
        }
    }
}
