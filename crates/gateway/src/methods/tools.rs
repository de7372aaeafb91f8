//! `tools/call`.

use super::tasks;
use crate::call::{self, AwaitedTask, Call, Ended};
use crate::context::Context;
use crate::directory::is_connected;
use crate::listing::{Listing, ModuleCopy, Tool};
use crate::own_node::MODULE_START;
use crate::revision::{self, Era};
use crate::rpc::{Fault, Outcome};
use crate::{Voice, affinity, names, uris};
use bytes::Bytes;
use mesh_client::{Error, ErrorKind, Exchange, Reply};
use mesh_mcp::json::{self, Object};
use std::sync::Arc;

/// The error codes that MCP keeps for itself, such as that for a missing capability.
const CODES_OF_MCP: std::ops::RangeInclusive<i64> = -32099..=-32020;

pub(super) async fn call(context: &mut Context) -> Outcome {
    let tool = match find(context).await {
        Ok(tool) => tool,
        Err(fault) => return unknown(context, fault),
    };
    if let Some(trace) = &mut context.trace {
        trace.span.set(if tool.target.seat { "mesh.seat" } else { "mesh.module" }, &tool.target.owner);
    }

    let call = match Call::resume(context)? {
        Some(Ok(call)) => Ok(call),
        Some(Err(question)) => return Ok(question),
        None => start(context, &tool).await,
    };

    match finish(context, &tool, call).await {
        Ok(result) => Ok(result),
        Err(Error::Failed(failed)) if failed.rpc.as_ref().is_some_and(|rpc| stays_an_error(context, rpc.code)) => {
            Err(Error::Failed(failed).into())
        }
        Err(Error::Failed(failed)) if failed.kind == ErrorKind::UnknownTool && !tool.is_listed => {
            unknown(context, Fault::invalid_params(failed.message))
        }
        // Any other failure is a result, so that the model sees its cause.
        Err(Error::Failed(failed)) => Ok(failure(&format!("{}: {failed}", failed.kind))),
        Err(other) => Ok(failure(&other.to_string())),
    }
}

/// In a request an unknown name is the client's mistake, but in the arguments of `call_tool` it is the model's.
fn unknown(context: &Context, fault: Fault) -> Outcome {
    if context.is_indirect { Ok(failure(&fault.message)) } else { Err(fault) }
}

/// Whether a bundle's JSON-RPC error reaches the client as one. It does where the gateway stands in for the bundle, and
/// where the client, not its model, must act on it.
fn stays_an_error(context: &Context, code: i64) -> bool {
    let params = &context.request.params;
    (context.has_lone_module() && !context.is_indirect)
        || CODES_OF_MCP.contains(&code)
        || params.get("task").or(params.get("requestState")).is_some()
}

pub(super) fn failure(cause: &str) -> Bytes {
    Object::new().json("content", &json::array([text_part(cause)])).json("isError", "true").finish().into()
}

pub(super) fn text_part(text: &str) -> String {
    Object::new().string("type", "text").string("text", text).finish()
}

async fn find(context: &Context) -> Result<Arc<Tool>, Fault> {
    let name = context.request.string("name")?;
    if let Some(tool) = context.viewer().tool(&name).await
        && is_connected(&context.gateway().directory.client())
    {
        return Ok(tool);
    }
    Box::pin(find_unlisted(context, &name)).await
}

async fn find_unlisted(context: &Context, name: &str) -> Result<Arc<Tool>, Fault> {
    let (directory, viewer) = (&context.gateway().directory, context.viewer());
    // Only a listing can say what a hashed name stands for. Any other needs none at a restricted module.
    let needs_listing = names::may_be_hashed(name) || !is_connected(&directory.client());
    if !needs_listing && let Some(tool) = viewer.unseen_tool(name).await {
        return Ok(Arc::new(tool));
    }

    directory.refresh().await;
    if context.gateway().own_node.get().is_some()
        && let Some(module) = module_of(context, name)
    {
        directory.tools_known(Some(module), MODULE_START).await;
    }
    let listing = viewer.view().await;
    if let Some(tool) = listing.tools.get(name) {
        return Ok(tool.clone());
    }
    if needs_listing && let Some(tool) = viewer.unseen_tool(name).await {
        return Ok(Arc::new(tool));
    }

    Err(Fault::invalid_params(not_offered(context, &listing, name).await))
}

/// The module that a name would belong to.
fn module_of<'a>(context: &'a Context, name: &'a str) -> Option<&'a str> {
    context.viewer().lone_module().or(name.split_once("__").map(|(module, _)| module))
}

/// Says that the caller's `listing` lacks this name, and what the reason may be.
pub(super) async fn not_offered(context: &Context, listing: &Listing, name: &str) -> String {
    let directory = &context.gateway().directory;
    let snapshot = directory.snapshot().await;
    // A cause is for the person whose file the node serves, and only about a module that is offered.
    let is_personal = context.gateway().own_node.get().is_some() && context.gateway().voice != Voice::Delegate;
    let module = module_of(context, name).filter(|module| is_personal && directory.selection.names_whole(module));
    let failure = module.and_then(|module| snapshot.copies(Some(module)).find_map(ModuleCopy::failure));

    let name = format!("{name:.128}");
    let hint = if !is_connected(&directory.client()) {
        "the gateway has lost the bus".to_owned()
    } else if let Some(failure) = failure {
        failure
    } else if let Some(nearest) = mesh_protocol::nearest(&name, listing.tools.keys().map(String::as_str)) {
        format!("the nearest is {nearest}")
    } else {
        "it has none at all".to_owned()
    };
    format!("the mesh offers no tool named {name} now; {hint}")
}

/// Whether the client could not follow a task of this tool's. It may not know the older form of tasks, or the tool.
fn hides_tasks(context: &Context, tool: &Tool) -> bool {
    !tool.traits.is_stateless && (context.era == Era::Stateless || context.is_indirect)
}

async fn start(context: &mut Context, tool: &Tool) -> Result<Call, Error> {
    let node = affinity::take_node(&mut context.request.params, "requestState");
    if hides_tasks(context, tool) {
        // Where a tool insists on a task, the gateway waits for it.
        context.request.params.set("task", tool.requires_task.then(|| "{}".to_owned()));
    }

    let client = call::client(context, tool.traits)?;
    let target = &tool.target;
    let request =
        if target.seat { client.seat(&target.owner, &target.tool) } else { client.tool(&target.owner, &target.tool) };
    let mut request = request.full_result();

    let params = call::params(context, tool.traits, &["name"]);
    if !params.members().is_empty() {
        request = request.params(&params.finish());
    }
    let arguments = context.request.arguments.take().unwrap_or_default();
    Call::start(context, request, tool.traits, node.as_deref(), arguments).await
}

async fn finish(context: &Context, tool: &Tool, call: Result<Call, Error>) -> Result<Bytes, Error> {
    match call?.run(context).await? {
        Ended::Parked(question) => Ok(question),
        // Only a reply that has begun something names its node.
        Ended::Replied(reply, exchange) if reply.node.is_some() => {
            Box::pin(follow(context, tool, reply, exchange)).await
        }
        Ended::Replied(reply, _) => match revision::result_type(&reply.body).filter(|kind| kind != "complete") {
            // The node has not checked it: its bundle is of the older era, or the node of the first release.
            Some(kind) => Ok(failure(&format!("tool_error: the tool answered {kind:.80}, which cannot be passed on"))),
            None => Ok(for_client(context, tool, reply.body)),
        },
    }
}

async fn follow(context: &Context, tool: &Tool, reply: Reply, exchange: Box<Exchange>) -> Result<Bytes, Error> {
    let Some(place) = tasks::begun_by(&reply) else {
        return Ok(for_client(context, tool, affinity::mark(reply, "requestState", tool.traits.has_copies)));
    };
    if !hides_tasks(context, tool) {
        return Ok(tasks::remember(context, place, reply.body, exchange));
    }

    let task = AwaitedTask::of_gateway(place, call::client(context, tool.traits)?);
    match Call::for_task_result(context, task).await?.run(context).await? {
        Ended::Parked(question) => Ok(question),
        Ended::Replied(reply, _) => Ok(for_client(context, tool, reply.body)),
    }
}

fn for_client(context: &Context, tool: &Tool, result: Bytes) -> Bytes {
    if context.has_lone_module() {
        return result;
    }
    uris::in_tool_result(result, tool.resources_at.as_deref())
}
