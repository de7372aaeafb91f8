//! The tasks that a module's children have begun. Each is kept with its child, and keeps that child running.

use super::addresses::Addresses;
use super::request::Request;
use crate::audience::Listener;
use crate::lifecycle::Generation;
use mesh_mcp::json;
use mesh_protocol::Origin;
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Past this, a task is forgotten to make room: one that is over if there is any, and the one that would expire first.
const MOST_TASKS: usize = 4096;
/// How long a task is remembered after it was last heard of, if its bundle does not say; and at most.
const USUAL_LIFETIME: Duration = Duration::from_secs(60 * 60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// A shorter id may come from a counter, so another child may have given it out for a task that is long forgotten.
const SHORTEST_UNIQUE_ID: usize = 16;

#[derive(Default)]
pub(super) struct Tasks {
    /// By the id that callers know. That is the child's own, unless another child may have used it already.
    by_id: HashMap<Box<str>, Task>,
    /// The child that began the module's first task.
    first_child: Option<Generation>,
}

pub(super) struct Task {
    pub(super) child: Generation,
    /// The id that its child knows.
    pub(super) own_id: String,
    pub(super) state: State,
    lifetime: Duration,
    expires: Instant,
    addresses: Addresses,
    listener: Option<Box<dyn Listener>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum State {
    Running,
    /// Its result has yet to be fetched.
    Finished,
    Collected,
    /// Its child has ended, for this reason.
    Lost(Arc<str>),
}

impl Task {
    fn needs_its_child(&self) -> bool {
        matches!(self.state, State::Running | State::Finished)
    }
}

impl Tasks {
    /// Notes a new task, which `task` describes. Returns its id at the child, and the id for callers.
    pub(super) fn begin(
        &mut self,
        child: Generation,
        task: &str,
        request: &Request,
        now: Instant,
    ) -> Option<(String, Box<str>)> {
        let own_id = json::string_member(task, "taskId")?.into_owned();
        let may_repeat = own_id.len() < SHORTEST_UNIQUE_ID && *self.first_child.get_or_insert(child) != child;
        let is_taken = may_repeat || self.by_id.get(&*own_id).is_some_and(|other| other.child != child);
        let id: Box<str> = if is_taken { alias(&own_id, child).into() } else { own_id.as_str().into() };

        if self.by_id.len() >= MOST_TASKS {
            let least_needed = self.by_id.iter().min_by_key(|(_, task)| (task.needs_its_child(), task.expires));
            self.by_id.remove(&least_needed?.0.clone());
        }

        let [old_ttl, ttl] = json::members(task, ["ttl", "ttlMs"])?;
        let lifetime = ttl.or(old_ttl).and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
        let lifetime = lifetime.unwrap_or(USUAL_LIFETIME).min(LONGEST_LIFETIME);
        let task = Task {
            child,
            own_id: own_id.clone(),
            state: State::Running,
            lifetime,
            expires: now + lifetime.max(USUAL_LIFETIME),
            addresses: Addresses::of(request),
            listener: request.caller.listener(),
        };
        self.by_id.insert(id.clone(), task);
        Some((own_id, id))
    }

    pub(super) fn get(&self, id: &str) -> Option<&Task> {
        self.by_id.get(id)
    }

    /// To anybody but the caller that began it, a task does not exist.
    pub(super) fn of_caller(&self, id: &str, origin: &Origin) -> Option<&Task> {
        self.get(id).filter(|task| task.addresses.origin.name() == origin.name())
    }

    /// Notes how a task stands, by a description that has its `status`.
    pub(super) fn observe(&mut self, id: &str, description: &str, now: Instant) {
        let [status, result, error] = json::members(description, ["status", "result", "error"]).unwrap_or_default();
        let state = match status.map(json::display).as_deref() {
            Some("cancelled") => State::Collected,
            Some("completed" | "failed") if result.or(error).is_some() => State::Collected,
            Some("completed" | "failed") => State::Finished,
            _ => State::Running,
        };
        self.advance(id, state, now);
    }

    /// A task's state only moves forward. Its `ttl` may be shorter than it runs, so that counts only once it is over.
    pub(super) fn advance(&mut self, id: &str, state: State, now: Instant) {
        let Some(task) = self.by_id.get_mut(id) else { return };
        if task.state == State::Running || (task.state == State::Finished && state == State::Collected) {
            task.state = state;
        }
        task.expires =
            now + if task.state == State::Running { task.lifetime.max(USUAL_LIFETIME) } else { task.lifetime };
    }

    /// Takes a child's `notifications/tasks/status` to the caller that began the task. Says when that now expires.
    pub(super) fn report_status(
        &mut self,
        child: Generation,
        method: &str,
        params: &str,
        now: Instant,
    ) -> Option<Instant> {
        let own_id = json::string_member(params, "taskId").map(String::from);
        let (id, params) = self.for_callers(child, own_id, params);
        let id = id?;

        self.observe(&id, &params, now);
        let task = self.by_id.get(&id)?;
        if let Some(listener) = &task.listener {
            listener.notify(method, &params);
        }
        Some(task.expires)
    }

    /// For a child's message that names a task: the id that callers know, and the message with that id in it.
    pub(super) fn for_callers<'a>(
        &self,
        child: Generation,
        own_id: Option<String>,
        message: &'a str,
    ) -> (Option<Box<str>>, Cow<'a, str>) {
        let Some(own_id) = own_id else { return (None, message.into()) };

        let alias = alias(&own_id, child);
        if self.by_id.contains_key(&*alias) {
            let renamed = json::replace_member(message, "taskId", &own_id, &alias);
            return (Some(alias.into()), renamed.into());
        }
        // One that is unknown must not pass for another child's.
        let is_own = self.by_id.get(&*own_id).is_some_and(|task| task.child == child);
        (Some(if is_own { own_id.into() } else { alias.into() }), message.into())
    }

    pub(super) fn running_at(&self, child: Generation) -> impl Iterator<Item = &Addresses> {
        self.by_id
            .values()
            .filter(move |task| task.child == child && task.state == State::Running)
            .map(|task| &task.addresses)
    }

    /// Whether a task runs at this child, or has its result there. With no child given, at any.
    pub(super) fn need(&self, child: Option<Generation>) -> bool {
        self.by_id.values().any(|task| task.needs_its_child() && child.is_none_or(|child| task.child == child))
    }

    pub(super) fn lose(&mut self, child: Generation, cause: &str) {
        let cause: Arc<str> = cause.into();
        self.by_id.retain(|_, task| task.child != child || task.state != State::Collected);
        for task in self.by_id.values_mut().filter(|task| task.child == child && task.needs_its_child()) {
            task.state = State::Lost(cause.clone());
        }
    }

    /// Forgets those that have expired, and says when the next will.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        self.by_id.retain(|_, task| task.expires > now);
        self.by_id.values().map(|task| task.expires).min()
    }

    pub(super) fn expiry(&self, id: &str) -> Option<Instant> {
        Some(self.by_id.get(id)?.expires)
    }
}

fn alias(own_id: &str, child: Generation) -> String {
    format!("{own_id}~{child}")
}
