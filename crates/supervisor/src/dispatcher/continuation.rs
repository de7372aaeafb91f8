//! Requests that continue something, and responses that begin it: a task, a list's next page, a subscription.

use super::request::Request;
use super::tasks::State;
use super::{Dispatcher, response, rounds};
use crate::call::{Answer, Failure, FailureKind};
use crate::lifecycle::Generation;
use mesh_mcp::json::{self, Object};
use mesh_mcp::{Response, code};
use mesh_protocol::Method;
use std::time::Instant;

/// Followed by a child's number, this cursor of `tasks/list` leads to the tasks of that child.
const NEXT_CHILD: &str = "mesh/child/";

/// Where a request goes.
pub(super) enum Destination {
    AnyChild,
    Child(Generation),
    /// The node answers it.
    Answered(Result<Answer, Failure>),
}

impl Dispatcher {
    pub(super) fn destination(&mut self, request: &mut Request) -> Destination {
        match request.method {
            Some(Method::Subscribe) => {
                self.subscribe_again(request).map_or(Destination::AnyChild, Destination::Answered)
            }
            Some(Method::Unsubscribe) => Destination::Answered(self.unsubscribe(request)),
            Some(Method::ListTasks) => self.child_for_task_list(request),
            Some(method) if method.names_a_task() => self.child_of_task(request),
            Some(method) if self.is_known_empty(method) => Destination::Answered(Ok(empty_list(method))),
            _ => {
                let token = request.params.get("requestState").or_else(|| request.params.get("cursor"));
                let child = token.and_then(|token| self.affinities.child_of(&token));
                child.filter(|child| self.is_serving(*child)).map_or(Destination::AnyChild, Destination::Child)
            }
        }
    }

    /// Many bundles declare resources and prompts but have none. A client that lists all must not launch them all.
    fn is_known_empty(&self, method: Method) -> bool {
        self.listing_while_idle
            .as_ref()
            .is_some_and(|listing| listing.empty_lists.iter().any(|list| list == method.name()))
    }

    fn child_of_task(&self, request: &mut Request) -> Destination {
        let id = request.params.string("taskId").unwrap_or_default();
        let Some(task) = self.tasks.of_caller(&id, &request.origin) else {
            let message = format!("{} has no task {:?} on this node", self.config.name, format!("{id:.128}"));
            return Destination::Answered(Err(response::rpc_failure(code::INVALID_PARAMS, message)));
        };
        if let State::Lost(cause) = &task.state {
            return Destination::Answered(Err(FailureKind::Exited.with(format!("the task was lost: {cause}"))));
        }

        request.params.set(&[("taskId", Some(&json::quote(&task.own_id)))]);
        request.task = Some(id.into());
        Destination::Child(task.child)
    }

    /// The list goes through the children in the order of their numbers.
    fn child_for_task_list(&self, request: &mut Request) -> Destination {
        let mut first = 0;
        if let Some(cursor) = request.params.get("cursor") {
            let Some(number) = json::display(&cursor).strip_prefix(NEXT_CHILD).and_then(|number| number.parse().ok())
            else {
                let child =
                    self.affinities.child_of(&cursor).filter(|child| self.task_holders(*child).any(|id| id == *child));
                return child.map_or(Destination::AnyChild, Destination::Child);
            };
            first = number;
            request.params.set(&[("cursor", None)]);
        }

        match self.task_holders(first).min() {
            Some(child) => Destination::Child(child),
            None => Destination::Answered(Ok(empty_list(Method::ListTasks))),
        }
    }

    fn task_holders(&self, first: Generation) -> impl Iterator<Item = Generation> {
        self.children.iter().filter(move |child| child.id >= first && child.takes_pinned()).map(|child| child.id)
    }

    /// Finishes a call whose response may begin, continue or end something. `outcome` is what it reads as.
    pub(super) fn conclude(
        &mut self,
        id: Generation,
        request: Request,
        response: &Response<'_>,
        outcome: Result<Answer, Failure>,
        now: Instant,
    ) {
        let is_stateless = self.child(id).is_some_and(|child| child.is_stateless());
        if let Ok(result) = response.result()
            && response.requires_input()
        {
            if is_stateless {
                return self.require_input(id, request, result, now);
            }
            // A client would take it for questions, which nothing has checked against `asks`.
            if request.method.is_some() || request.accepts_input_required {
                let message =
                    format!("{}'s bundle answered input_required, which its revision lacks", self.config.name);
                return self.finish(request, Err(FailureKind::ToolError.with(message)));
            }
        }

        let outcome = match (request.method, outcome) {
            (None, _)
                if let Err(why) =
                    rounds::check_requests(&self.config, json::member(response.task(false), "inputRequests")) =>
            {
                Err(FailureKind::ToolError.with(format!("{}'s task has a question, but {why}", self.config.name)))
            }
            (None, outcome) => self.begin_task(id, &request, response, now).map_or(outcome, Ok),
            (Some(method), outcome) if method.names_a_task() => self.follow_task(&request, outcome, now),
            (Some(Method::Subscribe), Ok(answer)) => {
                if let (Some(child), Some(uri)) = (self.child(id), request.params.string("uri")) {
                    child.note_subscribed(uri);
                }
                self.add_subscriber(&request).map(|()| answer)
            }
            (Some(method), Ok(answer)) if method.list_key().is_some() => Ok(self.follow_page(id, &request, answer)),
            (Some(_), outcome) => outcome,
        };
        self.finish(request, outcome);
    }

    /// The answer to a call that has begun a task: the whole result, whatever the caller asked for.
    fn begin_task(
        &mut self,
        child: Generation,
        request: &Request,
        response: &Response<'_>,
        now: Instant,
    ) -> Option<Answer> {
        let task = response.task(request.params.get("task").is_some())?;
        let (own_id, id) = self.tasks.begin(child, task, request, now)?;
        self.tasks.observe(&id, task, now);
        self.note_task_expiry(&id);

        let (_, result) = self.tasks.for_callers(child, Some(own_id), response.result().ok()?);
        Some(response::located(result.into_owned()))
    }

    fn follow_task(
        &mut self,
        request: &Request,
        outcome: Result<Answer, Failure>,
        now: Instant,
    ) -> Result<Answer, Failure> {
        let id = request.task.as_deref().unwrap_or_default();
        let body = outcome.as_ref().ok().and_then(|answer| str::from_utf8(&answer.body).ok());
        match (request.method, body) {
            // An error is a result too: that of a task which has failed.
            (Some(Method::TaskResult), _) => self.tasks.advance(id, State::Collected, now),
            (_, Some(description)) => self.tasks.observe(id, description, now),
            (_, None) => {}
        }
        self.note_task_expiry(id);

        if let Err(why) = rounds::check_requests(&self.config, json::member(body, "inputRequests")) {
            return Err(FailureKind::ToolError.with(format!("{}'s task has a question, but {why}", self.config.name)));
        }
        let (Some(body), Some(task)) = (body, self.tasks.get(id).filter(|task| task.own_id != id)) else {
            return outcome;
        };
        let renamed = json::replace_member(body, "taskId", &task.own_id, id);
        outcome.map(|answer| Answer { body: renamed.into(), ..answer })
    }

    fn note_task_expiry(&mut self, id: &str) {
        if let Some(expiry) = self.tasks.expiry(id) {
            self.note_deadline(expiry);
        }
    }

    /// Takes a child's `notifications/tasks/status`.
    pub(crate) fn report_task_status(&mut self, child: Generation, method: &str, params: &str, now: Instant) {
        if let Some(expiry) = self.tasks.report_status(child, method, params, now) {
            self.note_deadline(expiry);
        }
        self.tidy();
    }

    fn follow_page(&mut self, child: Generation, request: &Request, answer: Answer) -> Answer {
        let page = str::from_utf8(&answer.body).unwrap_or_default();
        let cursor = json::member(Some(page), "nextCursor");
        if let Some(cursor) = cursor {
            self.affinities.remember(cursor, child);
        }
        if request.method != Some(Method::ListTasks) {
            return answer;
        }

        let tasks = json::member(Some(page), "tasks").and_then(json::elements).unwrap_or_default();
        let callers_own = |task| {
            let (id, task) = self.tasks.for_callers(child, json::string_member(task, "taskId").map(String::from), task);
            self.tasks.of_caller(&id?, &request.origin).map(|_| task)
        };
        let tasks = json::array(tasks.into_iter().filter_map(callers_own));

        let next_child = self.task_holders(child + 1).min().map(|next| json::quote(&format!("{NEXT_CHILD}{next}")));
        let changes = [("tasks", Some(tasks.as_str())), ("nextCursor", cursor.or(next_child.as_deref()))];
        response::located(json::with_members(page, &changes))
    }
}

fn empty_list(method: Method) -> Answer {
    response::located(Object::new().json(method.list_key().unwrap_or_default(), "[]").finish())
}
