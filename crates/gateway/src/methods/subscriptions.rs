//! What a client hears without asking each time: changes to the lists, and updates of resources.

use super::resources::{self, Resource};
use crate::call::{self, Speaker};
use crate::caller::Place;
use crate::context::Context;
use crate::directory::Changes;
use crate::listing::{Digest, LISTS, Listing};
use crate::outlet::Outlet;
use crate::rpc::{self, Fault, Outcome};
use crate::session::{MOST_SUBSCRIPTIONS, Session};
use crate::uris;
use crate::viewer::Viewer;
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::join_all;
use mesh_client::{Client, Subscription};
use mesh_mcp::json::{self, Object};
use mesh_mcp::{code, meta};
use std::collections::HashMap;
use std::time::Duration;
use tokio::sync::watch;

/// The pause between attempts to subscribe again on a new connection.
const RETRY: Duration = Duration::from_secs(1);

/// Where notifications go, and the id of the `subscriptions/listen` that they belong to, if any.
#[derive(Clone)]
struct Audience {
    outlet: Outlet,
    subscription_id: Option<String>,
}

impl Audience {
    fn notification(&self, method: &str, params: &str) -> Bytes {
        rpc::notification(method, &meta::with(params, meta::SUBSCRIPTION_ID, self.subscription_id.as_deref()))
    }

    fn tell_of_change(&self, list: &str) {
        self.outlet.push_once(self.notification(&format!("notifications/{list}/list_changed"), "{}"));
    }
}

/// For a client that has come by `initialize`.
pub(super) fn notify_of_changes(viewer: &Viewer, session: &Session) {
    let audience = Audience { outlet: session.outlet.clone(), subscription_id: None };
    let viewer = viewer.clone();
    session.start_notifier(async move { follow_lists(viewer, LISTS.into(), audience).await.await });
}

/// For a session whose caller has come back with other groups. What it has subscribed to was granted to the old ones.
pub(crate) fn follow_new_groups(viewer: &Viewer, session: &Session) {
    if !session.stop_following() {
        return;
    }

    let audience = Audience { outlet: session.outlet.clone(), subscription_id: None };
    for list in LISTS {
        audience.tell_of_change(list);
    }
    notify_of_changes(viewer, session);
}

/// Changes whenever a list does as one caller sees it. In the order of [`LISTS`].
fn marks(view: &Listing, changes: &Changes) -> [(Digest, u64); 3] {
    let events = |list: &str, counts: &HashMap<String, u64>| {
        let is_seen = |module: &String| view.modules.get(module).is_some_and(|module| module.offers(list));
        counts.iter().filter(|(module, _)| is_seen(module)).map(|(_, count)| count).sum()
    };
    let [tools, resources, prompts] = view.list_digests;
    [(tools, 0), (resources, events("resources", &changes.resources)), (prompts, events("prompts", &changes.prompts))]
}

/// Notes how the lists stand. What it returns tells of their changes, until it is dropped.
async fn follow_lists(
    viewer: Viewer,
    mut lists: Vec<&'static str>,
    audience: Audience,
) -> impl Future<Output = ()> + use<> {
    let mut changes = viewer.gateway.directory.changes();
    let view = viewer.view().await;
    let mut known = marks(&view, &changes.borrow());
    if viewer.gateway.directory.selection.search {
        lists.retain(|list| *list != "tools");
    }

    async move {
        while changes.changed().await.is_ok() {
            let view = viewer.last_view().await;
            let now = marks(&view, &changes.borrow());
            for (index, list) in LISTS.iter().enumerate() {
                if now[index] != known[index] && lists.contains(list) {
                    audience.tell_of_change(list);
                }
            }
            known = now;
        }
    }
}

pub(super) async fn subscribe(context: &Context) -> Outcome {
    let uri = context.request.string("uri")?;
    if !context.session().has_room_for_subscription(&uri) {
        return Err(too_many());
    }

    let audience = Audience { outlet: context.session().outlet.clone(), subscription_id: None };
    let follower = follow_resource(context, &uri, audience).await?;
    context.session().subscribe(uri, follower);
    Ok(rpc::empty())
}

pub(super) fn unsubscribe(context: &Context) -> Outcome {
    context.session().unsubscribe(&context.request.string("uri")?);
    Ok(rpc::empty())
}

fn too_many() -> Fault {
    Fault::new(code::INTERNAL_ERROR, format!("busy: a client may subscribe to at most {MOST_SUBSCRIPTIONS} resources"))
}

/// Subscribes. What it returns passes the updates on, until it is dropped.
async fn follow_resource(
    context: &Context,
    uri: &str,
    audience: Audience,
) -> Result<impl Future<Output = ()> + use<>, Fault> {
    let resource = resources::locate(context, uri).await?;
    let directory = &context.gateway().directory;
    let node = directory.node().map(String::from);
    let mut clients = directory.clients();

    let _place = call::take_place(context)?;
    let speaker = Speaker::new(context, context.whole().await.traits_of(&resource.module));
    let client = speaker.on(directory.connected_client()?)?;
    let mut updates =
        client.subscribe_at(&resource.module, &resource.uri, node.as_deref(), context.trace_headers()).await?;
    Ok(async move {
        loop {
            tokio::select! {
                Some(update) = updates.next() => {
                    let params =
                        if resource.is_qualified { uris::qualify(&update.params, "uri", &resource.module) } else { update.params };
                    audience.outlet.offer(audience.notification(&update.method, &params));
                }
                Ok(()) = clients.changed() => updates = subscribe_again(&mut clients, &speaker, &resource, node.as_deref()).await,
                else => return,
            }
        }
    })
}

async fn subscribe_again(
    clients: &mut watch::Receiver<Client>,
    speaker: &Speaker,
    resource: &Resource,
    node: Option<&str>,
) -> Subscription {
    loop {
        let client = speaker.on(clients.borrow_and_update().clone());
        if let Ok(client) = client
            && let Ok(updates) = client.subscribe_at(&resource.module, &resource.uri, node, &[]).await
        {
            return updates;
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// `subscriptions/listen`, which goes on until it is dropped or its login expires.
pub(super) async fn listen(context: &Context) -> Outcome {
    if !context.can_stream() {
        return Err(Fault::new(code::INVALID_REQUEST, "subscriptions/listen needs Accept: text/event-stream"));
    }
    let pass = &context.viewer().pass;
    let own = pass.caller.share.as_ref().map(|share| &share.listeners);
    let _place = Place::take(&context.gateway().listeners, own, "listeners")
        .map_err(|busy| Fault::new(code::INTERNAL_ERROR, busy))?;

    let filter = context.request.params.get("notifications");
    let wants = |list: &&str| json::member(filter, &format!("{list}ListChanged")) == Some("true");
    let lists: Vec<_> = LISTS.into_iter().filter(wants).collect();
    let asked = json::member(filter, "resourceSubscriptions").and_then(json::elements).unwrap_or_default();
    if asked.len() > MOST_SUBSCRIPTIONS {
        return Err(too_many());
    }

    let audience = Audience { outlet: context.outlet().clone(), subscription_id: Some(context.request.id.clone()) };
    let mut agreed =
        lists.iter().fold(Object::new(), |agreed, list| agreed.json(&format!("{list}ListChanged"), "true"));
    let list_follower = follow_lists(context.viewer().clone(), lists, audience.clone()).await;

    let mut subscribed = Vec::new();
    let mut followers = Vec::new();
    for uri in asked {
        match follow_resource(context, &json::display(uri), audience.clone()).await {
            Ok(follower) => {
                subscribed.push(uri);
                followers.push(follower);
            }
            Err(fault) => tracing::warn!(target: "mesh", "a client cannot subscribe to {uri:.200}: {}", fault.message),
        }
    }
    if !subscribed.is_empty() {
        agreed = agreed.json("resourceSubscriptions", &json::array(subscribed));
    }

    let acknowledgement = Object::new().object("notifications", agreed).finish();
    audience.outlet.push(audience.notification("notifications/subscriptions/acknowledged", &acknowledgement));
    tokio::select! {
        _ = async { tokio::join!(list_follower, join_all(followers)) } => {}
        () = pass.expired() => {}
    }
    Ok(end_of_listening(context))
}

pub(super) fn end_of_listening(context: &Context) -> Bytes {
    meta::with("{}", meta::SUBSCRIPTION_ID, Some(&context.request.id)).into()
}
