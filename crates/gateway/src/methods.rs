//! The MCP server that a client meets, whatever carries its messages.

mod handshake;
mod lists;
mod prompts;
mod resources;
mod search;
mod started;
mod subscriptions;
mod tasks;
mod tools;

pub(crate) use subscriptions::follow_new_groups;

use crate::Gateway;
use crate::context::{Context, Origin};
use crate::message::{Input, Message, Request};
use crate::revision::Era;
use crate::rpc::{self, Fault, Outcome, Response};
use crate::session::OpenRequest;
use crate::trace::Trace;
use futures_util::future::{BoxFuture, join_all};
use mesh_client::{LogLevel, Method};
use mesh_mcp::{code, json, meta};

/// A session keeps its client's.
const LARGEST_CAPABILITIES: usize = 64 * 1024;

/// Gives no response if the client has cancelled its request.
pub(crate) type Answering = BoxFuture<'static, Option<Response>>;

/// Takes in what a client has sent. Whatever later messages depend on has been done when this returns.
/// `None` if there is nothing to answer.
pub(crate) fn accept(origin: &Origin, input: Input) -> Option<Answering> {
    let messages = match input {
        Input::One(message) => return accept_message(origin, message),
        Input::Batch(messages) => messages,
    };

    let answering: Vec<_> = messages.into_iter().filter_map(|message| accept_message(origin, message)).collect();
    if answering.is_empty() {
        return None;
    }
    Some(Box::pin(async move {
        let responses: Vec<_> = join_all(answering).await.into_iter().flatten().collect();
        (!responses.is_empty()).then(|| Response::batch(&responses))
    }))
}

fn accept_message(origin: &Origin, message: Message) -> Option<Answering> {
    match message {
        Message::Request(request) => Some(accept_request(origin, request)),
        Message::Invalid(response) => Some(ready(response)),
        Message::Response { id, outcome } => {
            origin.session.answer(&id, outcome.as_deref().map_err(String::as_str));
            None
        }
        Message::Notification { method, params } => {
            match method.as_str() {
                "notifications/initialized" => subscriptions::notify_of_changes(&origin.viewer, &origin.session),
                "notifications/cancelled" => origin.session.cancel(json::member(Some(&params), "requestId")?),
                _ => {}
            }
            None
        }
    }
}

fn accept_request(origin: &Origin, request: Request) -> Answering {
    match Era::of(&request, None).and_then(|era| apply_settings(origin, &request, era).map(|()| era)) {
        Ok(era) => {
            let open = origin.session.open(&request.id);
            let trace = Trace::start(&request, &origin.carrier, origin.viewer.pass.caller.name.as_deref());
            Box::pin(answer(Context { origin: origin.clone(), era, request, is_indirect: false, trace }, open))
        }
        Err(fault) => ready(Response::new(request.id, Err(fault))),
    }
}

fn ready(response: Response) -> Answering {
    Box::pin(std::future::ready(Some(response)))
}

/// Notes what a request says of its client.
fn apply_settings(origin: &Origin, request: &Request, era: Era) -> Result<(), Fault> {
    let level = |word: &str| word.parse::<LogLevel>().map_err(|error| Fault::invalid_params(error.to_string()));

    match (era, request.method.as_str()) {
        (Era::Sessions, "initialize") => {
            let capabilities = request.params.get("capabilities");
            if capabilities.is_some_and(|capabilities| capabilities.len() > LARGEST_CAPABILITIES) {
                return Err(Fault::invalid_params(format!(
                    "capabilities may have at most {LARGEST_CAPABILITIES} bytes"
                )));
            }
            origin.session.set_capabilities(capabilities);
        }
        (Era::Sessions, "logging/setLevel") => origin.session.set_log_level(level(&request.string("level")?)?),
        (Era::Sessions, _) => {}
        (Era::Stateless, _) => {
            request.meta.get(meta::LOG_LEVEL).map(|word| level(&json::display(word))).transpose()?;
        }
    }
    Ok(())
}

async fn answer(mut context: Context, mut open: OpenRequest) -> Option<Response> {
    let (gateway, pass) = (context.gateway().clone(), context.viewer().pass.clone());

    // Dropping a request's work cancels its call.
    let outcome = tokio::select! {
        biased;
        () = pass.caller.dismissed() => Some(stopped(&context, "cancelled: the token has been removed")),
        _ = &mut open.cancelled => None,
        () = gateway.stopping.cancelled() => Some(stopped(&context, "cancelled: the gateway is stopping")),
        outcome = serve(&gateway, &mut context) => Some(outcome),
    };
    drop(open);

    // A question belongs to one of the session's calls, and none is left.
    if !context.session().is_busy() {
        context.session().withdraw_questions(context.outlet(), |_| true);
    }
    let outcome = context.era.adapt(&context.request.method, outcome?);
    if let Some(trace) = context.trace {
        trace.end(&outcome);
    }
    Some(Response::new(context.request.id, outcome))
}

fn stopped(context: &Context, cause: &str) -> Outcome {
    match context.request.method.as_str() {
        "tools/call" => Ok(tools::failure(cause)),
        "subscriptions/listen" => Ok(subscriptions::end_of_listening(context)),
        _ => Err(Fault::new(code::INTERNAL_ERROR, cause)),
    }
}

async fn serve(gateway: &Gateway, context: &mut Context) -> Outcome {
    match gateway.own_node.get() {
        // These must neither start a node that was stopped, nor end with it.
        Some(node) if !matches!(&*context.request.method, "ping" | "logging/setLevel" | "subscriptions/listen") => {
            Box::pin(started::dispatch_with(node, context)).await
        }
        _ => dispatch(context).await,
    }
}

async fn dispatch(context: &mut Context) -> Outcome {
    if context.request.method == "tools/call" && !context.searches() {
        return tools::call(context).await;
    }
    // Boxed, so that a call to a tool does not carry the memory that these need.
    Box::pin(dispatch_other(context)).await
}

async fn dispatch_other(context: &mut Context) -> Outcome {
    let name = context.request.method.as_str();
    match (context.era, name) {
        (Era::Sessions, "initialize") => return Ok(handshake::initialize(context).await),
        (Era::Sessions, "ping" | "logging/setLevel") => return Ok(rpc::empty()),
        (Era::Stateless, "server/discover") => return Ok(handshake::discover(context).await),
        (Era::Stateless, "subscriptions/listen") => return subscriptions::listen(context).await,
        (_, "tools/list") if context.searches() => return Ok(search::list(context.gateway())),
        (_, "tools/call") => return search::call(context).await,
        // One page, since many clients never ask for a second.
        (era, "tools/list") => return Ok(context.viewer().view().await.tools_result(era)),
        _ => {}
    }

    let Some(method) = Method::from_name(name) else { return Err(Fault::no_method(name)) };
    match (context.era, method) {
        (Era::Stateless, Method::Subscribe | Method::Unsubscribe | Method::ListTasks | Method::TaskResult)
        | (Era::Sessions, Method::UpdateTask) => Err(Fault::no_method(name)),
        (_, Method::ListResources | Method::ListTemplates | Method::ListPrompts) => lists::list(context, method).await,
        (_, Method::ReadResource) => resources::read(context).await,
        (_, Method::Subscribe) => subscriptions::subscribe(context).await,
        (_, Method::Unsubscribe) => subscriptions::unsubscribe(context),
        (_, Method::GetPrompt) => prompts::get(context).await,
        (_, Method::Complete) => prompts::complete(context).await,
        (_, Method::ListTasks) => tasks::list(context).await,
        (_, Method::TaskResult) => tasks::result(context).await,
        (_, Method::GetTask | Method::UpdateTask | Method::CancelTask) => tasks::forward(context, method).await,
    }
}
