//! Calls a tool that runs only as a task, and waits for its result as for any other's.

use crate::begun_task::BegunTask;
use crate::exchange::Caller;
use mesh_client::{Error, ErrorKind, Reply, Request, ToolEntry};
use mesh_mcp::{Shape, code};
use mesh_protocol::FailureBody;
use std::time::{Duration, Instant};

/// With less of `--timeout` left than this, the result is not asked for again.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

/// Whether a plain call may have been refused for being no task. MCP has an error code for that, but some SDKs say it
/// in a result with `isError`.
pub(crate) fn may_be_demanded(outcome: &Result<Reply, Error>, is_whole: bool) -> bool {
    let mentions_task = |words: &str| words.to_lowercase().contains("task");
    match outcome {
        Err(Error::Failed(failure)) if failure.kind == ErrorKind::ToolError => {
            let has_code = failure.rpc.as_ref().is_some_and(|rpc| rpc.code == i64::from(code::METHOD_NOT_FOUND));
            has_code || mentions_task(&failure.message)
        }
        Ok(reply) if is_whole => {
            let result = String::from_utf8_lossy(&reply.body);
            mesh_mcp::read_result(&result, Shape::Text).is_err_and(|words| mentions_task(&words))
        }
        Ok(_) | Err(_) => false,
    }
}

pub(crate) fn is_required(tool: &ToolEntry) -> bool {
    tool.other.get("execution").is_some_and(|execution| execution["taskSupport"] == "required")
}

/// Begins the task, and gives its result in the given shape. `--timeout` covers all of it.
pub(crate) async fn call(
    caller: &Caller<'_>,
    request: Request<'_>,
    arguments: String,
    shape: Shape,
) -> Result<Reply, Error> {
    let began = Instant::now();
    let mut reply = caller.send(request.params(r#"{"task":{}}"#).full_result(), arguments).await?;
    let module = reply.module.clone().unwrap_or_else(|| caller.name.to_owned());
    let node = reply.node.clone();

    // A bundle may also answer at once.
    if let Some(task) = BegunTask::in_reply(&reply, &module) {
        reply = await_result(caller, task, began).await?;
    }

    let result = String::from_utf8_lossy(&reply.body).into_owned();
    let body = mesh_mcp::read_result(&result, shape).map_err(|words| {
        let message = if words.trim().is_empty() { "the task failed" } else { &words };
        FailureBody::new(ErrorKind::ToolError, message, &module, node.as_deref().unwrap_or_default()).error
    })?;
    reply.omitted_parts = body.omitted;
    reply.body = body.json.into_owned().into();
    Ok(reply)
}

async fn await_result(caller: &Caller<'_>, task: BegunTask, began: Instant) -> Result<Reply, Error> {
    caller.unfinished_task.replace(Some(task.clone()));
    let time_left = || caller.flags.timeout.map(|timeout| timeout.saturating_sub(began.elapsed()));

    loop {
        match caller.send_within(task.result_request(caller.client), task.params.clone(), time_left()).await {
            Ok(reply) => {
                caller.unfinished_task.take();
                return Ok(reply);
            }
            // A task may outlast its module's `call_timeout`.
            Err(Error::Failed(failure))
                if failure.kind == ErrorKind::Timeout && time_left().is_none_or(|left| left > SHORTEST_WAIT) => {}
            Err(error) => return Err(error),
        }
    }
}
