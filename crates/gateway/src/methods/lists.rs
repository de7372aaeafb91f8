//! The lists of resources, templates and prompts. They are asked of the modules each time, since they may change at will.

use crate::call::{self, Call, Ended};
use crate::context::Context;
use crate::listing::entry;
use crate::names::{self, Target};
use crate::rpc::{Fault, Outcome};
use crate::{affinity, uris};
use futures_util::{StreamExt, stream};
use mesh_client::{Error, ErrorKind, Method};
use mesh_mcp::code;
use mesh_mcp::json::{self, Object};
use std::collections::BTreeMap;
use std::sync::Once;
use std::time::Duration;

const RIGHTS: &str = "`mesh-tools config permissions` prints the rights that they need";
const PARALLEL_LISTS: usize = 64;
/// A module that takes longer is left out, so that it hides no other's entries.
const LIST_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) async fn list(context: &mut Context, method: Method) -> Outcome {
    let entries = match lone_module(context, method.family()).await? {
        Some(module) => return page(context, &module, method).await,
        None if method == Method::ListPrompts => {
            let renamed = |(name, (_, entry)): (String, (Target, String))| {
                json::with_members(&entry, &[("name", Some(&json::quote(&name)))])
            };
            named_prompts(context).await?.into_iter().map(renamed).collect()
        }
        None => {
            let key = if method == Method::ListResources { "uri" } else { "uriTemplate" };
            let listed = gather(context, method).await?;
            listed.iter().map(|(module, entry)| uris::qualify(entry, key, module)).collect::<Vec<_>>()
        }
    };
    Ok(Object::new().json(method.list_key().unwrap_or_default(), &json::array(entries)).finish().into())
}

/// The module that the gateway stands in for, once it is on the mesh. It fails if that does not offer the capability.
pub(super) async fn lone_module(context: &Context, capability: &str) -> Result<Option<String>, Fault> {
    let Some(name) = context.viewer().lone_module() else { return Ok(None) };

    match context.whole().await.modules.get(name) {
        Some(module) if module.offers(capability) => Ok(Some(name.to_owned())),
        Some(_) => Err(Fault::no_method(&context.request.method)),
        None => Ok(context.viewer().leaves_to_node(name).await.then(|| name.to_owned())),
    }
}

/// Whether a request that names a module goes to it. A restricted module's node says itself what it does not offer.
pub(super) async fn reaches(context: &Context, module: &str, capability: &str) -> bool {
    if context.has_lone_module() {
        return false;
    }
    context.whole().await.modules.get(module).is_some_and(|module| module.offers(capability))
        || context.viewer().leaves_to_node(module).await
}

async fn page(context: &mut Context, module: &str, method: Method) -> Outcome {
    let node = affinity::take_node(&mut context.request.params, "cursor");
    let has_copies = context.whole().await.traits_of(module).has_copies;

    match Call::forward(context, module, method, node.as_deref()).await?.run(context).await? {
        Ended::Replied(reply, _) => Ok(affinity::mark(reply, "nextCursor", has_copies)),
        Ended::Parked(question) => Ok(question),
    }
}

/// Every module's prompts, by the names that clients see.
pub(super) async fn named_prompts(context: &Context) -> Result<BTreeMap<String, (Target, String)>, Error> {
    let mut prompts = BTreeMap::new();
    for (module, entry) in gather(context, Method::ListPrompts).await? {
        let name = json::string_member(&entry, "name").unwrap_or_default().into_owned();
        prompts.entry(Target { seat: false, owner: module, tool: name }).or_insert(entry);
    }
    Ok(names::assign(prompts, true))
}

/// All pages of all modules that offer the list. Each entry comes with its module, and is fit for a strict client.
pub(super) async fn gather(context: &Context, method: Method) -> Result<Vec<(String, String)>, Error> {
    let _place = call::take_place(context)?;
    context.gateway().directory.connected_client()?;
    let node = context.gateway().directory.node();
    let node = node.as_deref();
    let listing = &context.viewer().view().await;

    let of_module = |module: String| async move {
        let traits = listing.traits_of(&module);
        let listed = async {
            let (client, wanted) = (call::client(context, traits)?, call::wanted(context, traits));
            client.list_entries(&module, method, node, wanted, context.trace_headers()).await
        };
        let cause = match tokio::time::timeout(LIST_TIMEOUT, listed).await {
            Ok(Ok(entries)) => {
                let entries = entry::fit_all(&module, &entries, method);
                return entries.into_iter().map(|entry| (module.clone(), entry)).collect();
            }
            Ok(Err(Error::Failed(failure))) if failure.kind == ErrorKind::Forbidden => return Vec::new(),
            // Permissions that the first release printed would have this said for every module, at every list.
            Ok(Err(Error::Bus(cause))) if cause.contains("may not publish") => {
                static SAID: Once = Once::new();
                SAID.call_once(
                    || tracing::warn!(target: "mesh", "resources and prompts are left out: {cause}; {RIGHTS}"),
                );
                return Vec::new();
            }
            Ok(Err(error)) => match Fault::from(error) {
                // Many bundles have resources and no templates, and say so in this way.
                fault if fault.is(code::METHOD_NOT_FOUND) => return Vec::new(),
                fault => fault.message,
            },
            Err(_) => format!("it took over {LIST_TIMEOUT:?}"),
        };
        tracing::warn!(target: "mesh", "{module} is left out of {}: {cause}", method.name());
        Vec::new()
    };

    let modules: Vec<_> = listing.offering(method.family()).map(str::to_owned).collect();
    Ok(stream::iter(modules).map(of_module).buffered(PARALLEL_LISTS).concat().await)
}
