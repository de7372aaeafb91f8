//! What the gateway remembers of one client. A stateless request over HTTP is a session of its own.

use crate::mesh_session::MeshSession;
use crate::outlet::Outlet;
use crate::rpc;
use crate::task_table::TaskTable;
use mesh_client::{LogLevel, Question};
use mesh_mcp::json::Object;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

/// Past this, the oldest is declined.
const MOST_QUESTIONS: usize = 256;
pub(crate) const MOST_SUBSCRIPTIONS: usize = 1024;

pub(crate) struct Session {
    /// What nodes know it by, so that they need not tell its calls apart.
    pub(crate) number: u64,
    /// For what belongs to no request.
    pub(crate) outlet: Outlet,
    pub(crate) tasks: TaskTable,
    pub(crate) on_mesh: MeshSession,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Those of its `initialize`.
    capabilities: Option<Arc<str>>,
    log_level: Option<LogLevel>,
    /// Its unanswered requests, each with its id. Dropping the sender cancels it.
    open: FxHashMap<u64, (String, oneshot::Sender<()>)>,
    /// By the id that it was asked under.
    questions: BTreeMap<u64, Question>,
    last_number: u64,
    subscriptions: HashMap<String, AbortOnDropHandle<()>>,
    /// Tells it of changes to the lists.
    notifier: Option<AbortOnDropHandle<()>>,
}

/// A request's place among the open ones, until it is dropped.
pub(crate) struct OpenRequest {
    session: Arc<Session>,
    number: u64,
    pub(crate) cancelled: oneshot::Receiver<()>,
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.session.state.lock().open.remove(&self.number);
    }
}

impl Session {
    pub(crate) fn new(outlet: Outlet) -> Arc<Self> {
        Arc::new(Self {
            number: mesh_client::unique_number(),
            outlet,
            tasks: TaskTable::default(),
            on_mesh: MeshSession::default(),
            state: Mutex::default(),
        })
    }

    /// Cancels its requests, and ends its subscriptions and its children.
    pub(crate) fn end(&self) {
        let _state = std::mem::take(&mut *self.state.lock());
        self.outlet.close();
        self.on_mesh.end();
    }

    /// Ends its subscriptions and its notifier, and says whether it had a notifier.
    pub(crate) fn stop_following(&self) -> bool {
        let mut state = self.state.lock();
        state.subscriptions.clear();
        state.notifier.take().is_some()
    }

    pub(crate) fn capabilities(&self) -> Option<Arc<str>> {
        self.state.lock().capabilities.clone()
    }

    pub(crate) fn set_capabilities(&self, capabilities: Option<&str>) {
        self.state.lock().capabilities = capabilities.map(Arc::from);
    }

    pub(crate) fn log_level(&self) -> Option<LogLevel> {
        self.state.lock().log_level
    }

    pub(crate) fn set_log_level(&self, level: LogLevel) {
        self.state.lock().log_level = Some(level);
    }

    pub(crate) fn start_notifier(&self, notifier: impl Future<Output = ()> + Send + 'static) {
        self.state.lock().notifier.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(notifier)));
    }
}

/// The client's requests.
impl Session {
    pub(crate) fn open(self: &Arc<Self>, id: &str) -> OpenRequest {
        let (cancel, cancelled) = oneshot::channel();
        let mut state = self.state.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.open.insert(number, (id.to_owned(), cancel));
        OpenRequest { session: self.clone(), number, cancelled }
    }

    pub(crate) fn cancel(&self, id: &str) {
        self.state.lock().open.retain(|_, (own, _)| own != id);
    }

    pub(crate) fn is_busy(&self) -> bool {
        !self.state.lock().open.is_empty()
    }
}

/// Bundles' questions, for a client that takes requests.
impl Session {
    pub(crate) fn ask(&self, question: Question, outlet: &Outlet) {
        let mut state = self.state.lock();
        if state.questions.len() >= MOST_QUESTIONS {
            state.questions.pop_first();
        }

        state.last_number += 1;
        let id = state.last_number;
        outlet.push(rpc::request(id, &question.method, &question.params));
        state.questions.insert(id, question);
    }

    pub(crate) fn answer(&self, id: &str, outcome: Result<&str, &str>) {
        if let Some(question) = id.parse().ok().and_then(|id| self.state.lock().questions.remove(&id)) {
            question.answer_with(outcome);
        }
    }

    /// Tells the client that these need no answer any more.
    pub(crate) fn withdraw_questions(&self, outlet: &Outlet, which: impl Fn(&Question) -> bool) {
        for (id, _) in self.state.lock().questions.extract_if(.., |_, question| which(question)) {
            outlet.push(rpc::notification("notifications/cancelled", &Object::new().number("requestId", id).finish()));
        }
    }
}

/// Subscriptions to resources, by the URI that the client knows.
impl Session {
    pub(crate) fn has_room_for_subscription(&self, uri: &str) -> bool {
        let subscriptions = &self.state.lock().subscriptions;
        subscriptions.len() < MOST_SUBSCRIPTIONS || subscriptions.contains_key(uri)
    }

    pub(crate) fn subscribe(&self, uri: String, follower: impl Future<Output = ()> + Send + 'static) {
        self.state.lock().subscriptions.insert(uri, AbortOnDropHandle::new(tokio::spawn(follower)));
    }

    pub(crate) fn unsubscribe(&self, uri: &str) {
        self.state.lock().subscriptions.remove(uri);
    }
}
