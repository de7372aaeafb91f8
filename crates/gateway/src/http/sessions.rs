//! The sessions of clients over HTTP. Few clients end theirs, so the gateway does.

use crate::caller::{Caller, Pass};
use crate::outlet::Outlet;
use crate::session::Session;
use crate::viewer::Viewer;
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A session with no request and no open stream ends after this; agents think for long between calls.
const IDLE_SESSION: Duration = Duration::from_secs(30 * 60);
const SWEEP: Duration = Duration::from_secs(60);

pub(super) struct Sessions {
    limit: usize,
    by_id: Mutex<HashMap<String, Arc<Entry>>>,
}

pub(super) struct Entry {
    id: String,
    owner: Arc<Caller>,
    /// The module of the path that it was opened at.
    path: Option<Arc<str>>,
    /// Those of its latest request.
    groups: Mutex<Vec<String>>,
    pub(super) session: Arc<Session>,
    last_used: Mutex<Instant>,
    /// Closed when its stream has ended, and dropped to end it.
    stream: Mutex<Option<oneshot::Sender<()>>>,
}

/// Counts the end of a session's stream as a use.
pub(super) struct StreamGuard(Arc<Entry>);

impl Drop for StreamGuard {
    fn drop(&mut self) {
        self.0.touch();
    }
}

impl Entry {
    pub(super) fn touch(&self) {
        *self.last_used.lock() = Instant::now();
    }

    /// Whether the caller's groups are other than at its last request, as a new login's may be.
    pub(super) fn note_pass(&self, pass: &Pass) -> bool {
        let mut groups = self.groups.lock();
        let have_changed = *groups != pass.groups;
        if have_changed {
            groups.clone_from(&pass.groups);
        }
        have_changed
    }

    /// A session has one stream. The receiver resolves when a newer one takes this one's place.
    pub(super) fn open_stream(self: &Arc<Self>) -> (oneshot::Receiver<()>, StreamGuard) {
        let (keep, replaced) = oneshot::channel();
        *self.stream.lock() = Some(keep);
        (replaced, StreamGuard(self.clone()))
    }

    fn has_stream(&self) -> bool {
        self.stream.lock().as_ref().is_some_and(|stream| !stream.is_closed())
    }
}

impl Sessions {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, by_id: Mutex::default() }
    }

    /// Makes room if need be: at the caller's own limit among its own sessions, and at the gateway's among those of
    /// whoever has most. It fails if each of those has a request open, with words for the client.
    pub(super) fn open(&self, viewer: &Viewer) -> Result<(String, Arc<Entry>), String> {
        let owner = &viewer.pass.caller;
        let mut sessions = self.by_id.lock();
        let own = || sessions.values().filter(|entry| Arc::ptr_eq(&entry.owner, owner));
        let full = |whose, limit| format!("{whose} already has {limit} sessions, each with a request open");

        let ended = match &owner.share {
            Some(share) if own().count() >= share.sessions => {
                Some(most_dispensable(own()).ok_or_else(|| full("this caller", share.sessions))?)
            }
            _ if sessions.len() >= self.limit => {
                Some(most_dispensable(sessions.values()).ok_or_else(|| full("the gateway", self.limit))?)
            }
            _ => None,
        };
        if let Some(ended) = ended {
            sessions.remove(&ended.id);
            ended.session.end();
        }

        let id = crate::random_token();
        let entry = Arc::new(Entry {
            id: id.clone(),
            owner: owner.clone(),
            path: viewer.path.clone(),
            groups: viewer.pass.groups.clone().into(),
            session: Session::new(Outlet::default()),
            last_used: Instant::now().into(),
            stream: Mutex::default(),
        });
        sessions.insert(id.clone(), entry.clone());
        Ok((id, entry))
    }

    /// To anybody else, and at any other path, a session does not exist.
    pub(super) fn get(&self, id: &str, viewer: &Viewer) -> Option<Arc<Entry>> {
        let is_own = |entry: &&Arc<Entry>| Arc::ptr_eq(&entry.owner, &viewer.pass.caller) && entry.path == viewer.path;
        let entry = self.by_id.lock().get(id).filter(is_own)?.clone();
        entry.touch();
        Some(entry)
    }

    pub(super) fn end_dismissed_ones(&self) {
        self.end_where(|entry| entry.owner.is_dismissed());
    }

    pub(super) fn end(&self, entry: &Entry) {
        self.by_id.lock().remove(&entry.id);
        entry.session.end();
    }

    pub(super) fn end_all(&self) {
        self.end_where(|_| true);
    }

    /// Never returns.
    pub(super) async fn end_idle_ones(&self) {
        loop {
            tokio::time::sleep(SWEEP).await;
            self.end_where(|entry| {
                // A long call is a use for as long as it lasts.
                if entry.session.is_busy() || entry.has_stream() {
                    entry.touch();
                }
                entry.last_used.lock().elapsed() >= IDLE_SESSION
            });
        }
    }

    fn end_where(&self, which: impl Fn(&Entry) -> bool) {
        for (_, entry) in self.by_id.lock().extract_if(|_, entry| which(entry)) {
            entry.session.end();
        }
    }
}

/// Of the caller that has most, the session that has been idle longest. One whose client is still connected goes last.
fn most_dispensable<'a>(entries: impl Iterator<Item = &'a Arc<Entry>> + Clone) -> Option<Arc<Entry>> {
    let mut counts = HashMap::<_, usize>::new();
    for entry in entries.clone() {
        *counts.entry(Arc::as_ptr(&entry.owner)).or_default() += 1;
    }

    let rank = |entry: &&Arc<Entry>| {
        (Reverse(counts[&Arc::as_ptr(&entry.owner)]), entry.has_stream(), *entry.last_used.lock())
    };
    entries.filter(|entry| !entry.session.is_busy()).min_by_key(rank).cloned()
}
