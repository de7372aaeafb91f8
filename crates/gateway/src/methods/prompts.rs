//! `prompts/get`, and `completion/complete` for a prompt's or a template's arguments.

use super::{lists, resources};
use crate::call::{Call, Ended};
use crate::context::Context;
use crate::rpc::{Fault, Outcome};
use crate::{affinity, names, uris};
use bytes::Bytes;
use mesh_client::Method;
use mesh_mcp::json;

pub(super) async fn get(context: &mut Context) -> Outcome {
    let asked = context.request.string("name")?;
    let (module, name) = locate(context, &asked).await?;

    let call = match Call::resume(context)? {
        Some(Ok(call)) => call,
        Some(Err(question)) => return Ok(question),
        None => {
            let node = affinity::take_node(&mut context.request.params, "requestState");
            let clients_params = context.request.params.clone();
            context.request.params.set("name", Some(json::quote(&name)));
            let call = Call::forward(context, &module, Method::GetPrompt, node.as_deref()).await;
            context.request.params = clients_params;
            call?
        }
    };

    let reply = match call.run(context).await? {
        Ended::Parked(question) => return Ok(question),
        Ended::Replied(reply, _) => reply,
    };
    let listing = context.whole().await;
    let result = affinity::mark(reply, "requestState", listing.traits_of(&module).has_copies);
    if context.has_lone_module() {
        return Ok(result);
    }
    Ok(uris::in_prompt(result, listing.offering("resources").find(|offering| *offering == module)))
}

/// The module of a prompt, and its name there.
async fn locate(context: &Context, name: &str) -> Result<(String, String), Fault> {
    if let Some(module) = lists::lone_module(context, "prompts").await? {
        return Ok((module, name.to_owned()));
    }

    if let Some((module, own)) = name.split_once("__").filter(|_| !names::may_be_hashed(name))
        && lists::reaches(context, module, "prompts").await
    {
        return Ok((module.to_owned(), own.to_owned()));
    }

    let mut prompts = lists::named_prompts(context).await?;
    if let Some((target, _)) = prompts.remove(name) {
        return Ok((target.owner, target.tool));
    }
    let name = format!("{name:.128}");
    let nearest = mesh_protocol::nearest(&name, prompts.keys().map(String::as_str));
    let hint = nearest.map_or("it has none at all".to_owned(), |nearest| format!("the nearest is {nearest}"));
    Err(Fault::invalid_params(format!("the mesh offers no prompt named {name} now; {hint}")))
}

pub(super) async fn complete(context: &mut Context) -> Outcome {
    lists::lone_module(context, "completions").await?;

    let reference = context.request.params.get("ref").unwrap_or_default().to_owned();
    let member = |key| json::string_member(&reference, key);
    let (module, key, own) = match (member("type").as_deref(), member("name"), member("uri")) {
        (Some("ref/prompt"), Some(name), _) => {
            let (module, name) = locate(context, &name).await?;
            (module, "name", name)
        }
        (Some("ref/resource"), _, Some(uri)) => {
            let resource = resources::locate(context, &uri).await?;
            (resource.module, "uri", resource.uri)
        }
        _ => return Err(Fault::invalid_params("ref must be a ref/prompt with a name, or a ref/resource with a uri")),
    };

    if context.whole().await.modules.get(&module).is_some_and(|module| !module.offers("completions")) {
        return Ok(Bytes::from_static(br#"{"completion":{"values":[]}}"#));
    }
    context.request.params.set("ref", Some(json::with_members(&reference, &[(key, Some(&json::quote(&own)))])));
    match Call::forward(context, &module, Method::Complete, None).await?.run(context).await? {
        Ended::Replied(reply, _) => Ok(reply.body),
        Ended::Parked(question) => Ok(question),
    }
}
