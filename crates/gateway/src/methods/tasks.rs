//! Tasks. Each is asked about at the node that began it, and only by the session that it belongs to.

use crate::call::{self, AwaitedTask, Call, Ended};
use crate::context::Context;
use crate::outlet::Outlet;
use crate::revision::{Era, TASKS_EXTENSION};
use crate::rpc::{self, Fault, Outcome};
use crate::task_table::TaskPlace;
use crate::uris;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use mesh_client::{Error, Exchange, Method, Reply, Step};
use mesh_mcp::code;
use mesh_mcp::json::{self, Object};
use tokio_util::task::AbortOnDropHandle;

const PARALLEL_GETS: usize = 16;

/// The task that a tool's reply has begun, in either era's form.
pub(super) fn begun_by(reply: &Reply) -> Option<TaskPlace> {
    let result = rpc::text(&reply.body);
    let [kind, task] = json::members(result, ["resultType", "task"])?;
    let task = if kind.map(json::display).as_deref() == Some("task") { result } else { task? };

    let id = json::string_member(task, "taskId")?.into_owned();
    Some(TaskPlace { module: reply.module.clone()?, node: reply.node.clone()?, id })
}

/// Notes a task for the client, and returns the result that has begun it.
pub(super) fn remember(context: &Context, place: TaskPlace, result: Bytes, exchange: Box<Exchange>) -> Bytes {
    let own_id = place.id.clone();
    let follow = |id: &str| {
        let follower = follow_status(exchange, own_id.clone(), id.to_owned(), context.session().outlet.clone());
        (context.era == Era::Sessions).then(|| AbortOnDropHandle::new(tokio::spawn(follower)))
    };
    let id = context.tasks().add(place, &context.gateway().task_claims, follow);
    renamed(result, &own_id, &id)
}

async fn follow_status(mut exchange: Box<Exchange>, own_id: String, id: String, outlet: Outlet) {
    loop {
        match exchange.next().await {
            Step::Notification(news) if news.method == "notifications/tasks/status" => {
                outlet.offer(rpc::notification(
                    &news.method,
                    &json::replace_member(&news.params, "taskId", &own_id, &id),
                ));
                let status = json::string_member(&news.params, "status");
                if matches!(status.as_deref(), Some("completed" | "failed" | "cancelled")) {
                    return;
                }
            }
            Step::Done(_) => return,
            Step::Question(question) => exchange.pass_on(question),
            Step::Notification(_) | Step::Progress(_) => {}
        }
    }
}

fn renamed(result: Bytes, own_id: &str, id: &str) -> Bytes {
    if own_id == id { result } else { json::replace_member(rpc::text(&result), "taskId", own_id, id).into() }
}

fn find(context: &Context) -> Result<(String, TaskPlace), Fault> {
    let extensions = || json::member(Some(&context.capabilities()), "extensions").map(str::to_owned);
    if context.era == Era::Stateless && json::member(extensions().as_deref(), TASKS_EXTENSION).is_none() {
        let required = Object::new().object("extensions", Object::new().json(TASKS_EXTENSION, "{}"));
        let fault = Fault::new(code::MISSING_CAPABILITY, format!("tasks need the extension {TASKS_EXTENSION}"));
        return Err(fault.with_data(Object::new().object("requiredCapabilities", required)));
    }

    let id = context.request.string("taskId")?;
    let is_in_reach = |place: &TaskPlace| context.viewer().lone_module().is_none_or(|module| module == place.module);
    let place = context
        .tasks()
        .get(&id)
        .filter(is_in_reach)
        .ok_or_else(|| Fault::invalid_params(format!("this client has no task {id:.128}")))?;
    Ok((id, place))
}

/// `tasks/get`, `tasks/update` or `tasks/cancel`.
pub(super) async fn forward(context: &mut Context, method: Method) -> Outcome {
    let (id, place) = find(context)?;
    context.request.params.set("taskId", Some(json::quote(&place.id)));

    let reply = match Call::forward(context, &place.module, method, Some(&place.node)).await?.run(context).await? {
        Ended::Replied(reply, _) => reply,
        Ended::Parked(question) => return Ok(question),
    };
    let task = renamed(reply.body, &place.id, &id);

    // In the stateless form, a task that has completed holds its result.
    let Some(result) = json::member(Some(rpc::text(&task)), "result") else { return Ok(task) };
    let result = with_uris(context, &place.module, task.slice_ref(result.as_bytes())).await;
    Ok(json::with_members(rpc::text(&task), &[("result", Some(rpc::text(&result)))]).into())
}

pub(super) async fn result(context: &Context) -> Outcome {
    let (id, place) = find(context)?;
    let module = place.module.clone();

    match Call::for_task_result(context, AwaitedTask::of_client(place, id)).await?.run(context).await? {
        Ended::Replied(reply, _) => Ok(with_uris(context, &module, reply.body).await),
        Ended::Parked(question) => Ok(question),
    }
}

async fn with_uris(context: &Context, module: &str, result: Bytes) -> Bytes {
    if context.has_lone_module() {
        return result;
    }
    uris::in_tool_result(result, context.whole().await.offering("resources").find(|offering| *offering == module))
}

/// The session's own tasks, in one page. A bundle's list would show every caller's.
pub(super) async fn list(context: &Context) -> Outcome {
    let _place = call::take_place(context)?;
    context.gateway().directory.connected_client()?;
    let listing = &context.whole().await;

    let describe = |(id, place): (String, TaskPlace)| async move {
        let traits = listing.traits_of(&place.module);
        let (client, wanted) = (call::client(context, traits).ok()?, call::wanted(context, traits));
        let request = client.mcp(&place.module, Method::GetTask.name()).on_node(&place.node).wanting(wanted);
        let request = request.headers(context.trace_headers());
        match request.send(Object::new().string("taskId", &place.id).finish()).await {
            Ok(reply) => Some(renamed(reply.body, &place.id, &id)),
            Err(error) => {
                // Its bundle has forgotten it.
                if matches!(error, Error::Failed(failure) if failure.rpc.is_some()) {
                    context.tasks().remove(&id);
                }
                None
            }
        }
    };
    let tasks: Vec<_> = stream::iter(context.tasks().all()).map(describe).buffered(PARALLEL_GETS).collect().await;
    Ok(Object::new().json("tasks", &json::array(tasks.iter().flatten().map(|task| rpc::text(task)))).finish().into())
}
