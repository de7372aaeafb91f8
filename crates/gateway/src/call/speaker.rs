//! Whom a request goes out as: its caller, and its session on the mesh.

use crate::Voice;
use crate::caller::Pass;
use crate::context::Context;
use crate::listing::Traits;
use crate::viewer::speak_for;
use mesh_client::{Client, Error, Session};
use std::sync::Arc;
use tokio::sync::oneshot;

/// It outlasts a connection.
pub(crate) struct Speaker {
    pass: Arc<Pass>,
    voice: Voice,
    session: Option<Session>,
}

impl Speaker {
    /// `traits` are those of the module that is to be spoken to.
    pub(crate) fn new(context: &Context, traits: Traits) -> Self {
        let (gateway, on_mesh) = (context.gateway(), context.mesh_session());
        if traits.has_session_children
            && let Some(ended) = on_mesh.expect_child()
        {
            end_children_later(context, ended);
        }

        // A node takes the calls of one name and session for one client's, and would put any's question to any other.
        let needs_session = traits.has_session_children || gateway.voice != Voice::Anonymous;
        let session = needs_session.then(|| on_mesh.get().clone());
        Self { pass: context.viewer().pass.clone(), voice: gateway.voice, session }
    }

    pub(crate) fn on(&self, client: Client) -> Result<Client, Error> {
        let client = speak_for(&self.pass, self.voice, client)?;
        Ok(match &self.session {
            Some(session) => client.with_session(session),
            None => client,
        })
    }
}

fn end_children_later(context: &Context, ended: oneshot::Receiver<()>) {
    let gateway = context.gateway();
    let (clients, stopping) = (gateway.directory.clients(), gateway.stopping.clone());
    let session = context.mesh_session().get().clone();
    // Only the name is kept, since the caller itself may own the session.
    let name = context.viewer().pass.caller.name.clone().filter(|_| gateway.voice == Voice::Delegate);

    gateway.session_enders.spawn(async move {
        stopping.run_until_cancelled(ended).await;

        let client = clients.borrow().clone();
        if let Ok(client) = name.map_or(Ok(client.clone()), |name| client.on_behalf_of(&name, &[])) {
            client.with_session(&session).end_session().await;
        }
    });
}
