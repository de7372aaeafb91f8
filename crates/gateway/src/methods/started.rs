//! A request under `mcp --start`: it brings the node back if that is away, and waits for modules that are starting.

use super::{dispatch, search, stopped};
use crate::context::Context;
use crate::own_node::{self, MODULE_START, OwnNode};
use crate::rpc::Outcome;
use std::time::Duration;

/// Lists wait for starting modules until their node is this old. The handshake has waited for the first five seconds,
/// and some clients give up on a request after ten.
const LISTS_WAIT_UNTIL: Duration = Duration::from_secs(13);

pub(super) async fn dispatch_with(node: &OwnNode, context: &mut Context) -> Outcome {
    let directory = &context.gateway().directory;
    let process = match node.running(directory).await {
        Ok(process) => process,
        Err(cause) => return stopped(context, &format!("unavailable: {cause}")),
    };

    let reads_list = match context.request.method.as_str() {
        "tools/call" => context.searches() && context.request.name().is_some_and(|name| search::reads_list(&name)),
        method => method == "tools/list" && !context.searches(),
    };
    if let Some(module) = context.viewer().lone_module() {
        // Even the handshake is the bundle's.
        directory.tools_known(Some(module), MODULE_START).await;
    } else if reads_list {
        directory.tools_known(None, LISTS_WAIT_UNTIL.saturating_sub(process.age())).await;
    }

    // The gateway answers these itself.
    if matches!(&*context.request.method, "initialize" | "server/discover" | "tools/list") {
        return dispatch(context).await;
    }
    tokio::select! {
        biased;
        outcome = dispatch(context) => outcome,
        () = own_node::silenced(&*process) => {
            stopped(context, "exited: the node ended before it answered, so the request may or may not have run")
        }
    }
}
