//! A client's session on the mesh, where a module may keep a child for it.

use mesh_client::Session;
use parking_lot::Mutex;
use std::sync::OnceLock;
use tokio::sync::oneshot;

/// It costs nothing until a call needs it, and ends at the latest when it is dropped.
#[derive(Default)]
pub(crate) struct MeshSession {
    session: OnceLock<Session>,
    /// Dropped to have its children stopped.
    keep_children: Mutex<Option<oneshot::Sender<()>>>,
}

impl MeshSession {
    pub(crate) fn get(&self) -> &Session {
        self.session.get_or_init(Session::new)
    }

    /// Notes that it is about to have a child. The first time, this returns what resolves when it ends.
    pub(crate) fn expect_child(&self) -> Option<oneshot::Receiver<()>> {
        let mut keep_children = self.keep_children.lock();
        if keep_children.is_some() {
            return None;
        }

        let (keep, ended) = oneshot::channel();
        *keep_children = Some(keep);
        Some(ended)
    }

    pub(crate) fn end(&self) {
        *self.keep_children.lock() = None;
    }
}
