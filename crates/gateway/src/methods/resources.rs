//! `resources/read`, and which module a URI belongs to.

use super::lists;
use crate::call::{Call, Ended};
use crate::context::Context;
use crate::rpc::{Fault, Outcome};
use crate::{affinity, uris};
use mesh_client::Method;
use mesh_mcp::code;
use mesh_mcp::json::{self, Object};

/// A resource as its module knows it.
pub(super) struct Resource {
    pub(super) module: String,
    pub(super) uri: String,
    /// Whether the client has named the module in the URI, and so expects it in what comes back.
    pub(super) is_qualified: bool,
}

pub(super) async fn read(context: &mut Context) -> Outcome {
    let asked = context.request.string("uri")?;
    let Resource { module, uri, is_qualified } = locate(context, &asked).await?;

    let call = match Call::resume(context)? {
        Some(Ok(call)) => call,
        Some(Err(question)) => return Ok(question),
        None => {
            let node = affinity::take_node(&mut context.request.params, "requestState");
            let clients_params = context.request.params.clone();
            if is_qualified {
                context.request.params.set("uri", Some(json::quote(&uri)));
            }
            let call = Call::forward(context, &module, Method::ReadResource, node.as_deref()).await;
            context.request.params = clients_params;
            call?
        }
    };

    match call.run(context).await? {
        Ended::Parked(question) => Ok(question),
        Ended::Replied(reply, _) => {
            let has_copies = context.whole().await.traits_of(&module).has_copies;
            let result = affinity::mark(reply, "requestState", has_copies);
            Ok(if is_qualified { uris::in_contents(result, &module) } else { result })
        }
    }
}

/// A bundle's own URI is found too, as a tool's text or `_meta` may have given it, unless two modules list it.
pub(super) async fn locate(context: &Context, uri: &str) -> Result<Resource, Fault> {
    let unqualified = |module: &str| Resource { module: module.to_owned(), uri: uri.to_owned(), is_qualified: false };
    if let Some(module) = lists::lone_module(context, "resources").await? {
        return Ok(unqualified(&module));
    }

    if let Some((module, own)) = uris::split(uri) {
        if !lists::reaches(context, module, "resources").await {
            return Err(not_found(uri, "the gateway offers no resources of that module"));
        }
        return Ok(Resource { module: module.to_owned(), uri: own.to_owned(), is_qualified: true });
    }

    let mut modules: Vec<_> = context.viewer().view().await.offering("resources").map(str::to_owned).collect();
    if modules.len() > 1 {
        let listed = lists::gather(context, Method::ListResources).await?;
        let is_it = |entry: &str| json::string_member(entry, "uri").as_deref() == Some(uri);
        modules = listed.into_iter().filter(|(_, entry)| is_it(entry)).map(|(module, _)| module).collect();
        modules.dedup();
    }
    match &modules[..] {
        [module] => Ok(unqualified(module)),
        [] => Err(not_found(uri, "no module lists it; name its module, as in mesh://MODULE/URI")),
        several => {
            Err(not_found(uri, &format!("{} list it; name one, as in mesh://MODULE/URI", several.join(" and "))))
        }
    }
}

fn not_found(uri: &str, why: &str) -> Fault {
    Fault::new(code::RESOURCE_NOT_FOUND, format!("cannot find {uri:.200}: {why}"))
        .with_data(Object::new().string("uri", uri))
}
