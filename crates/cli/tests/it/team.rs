//! A team on one mesh, as the bus sees it: names, rules, a child for each, fair turns and the audit log.

mod audit;
mod children;
mod names;
mod roles;
mod routes;
mod rules;
mod sessions;

use mesh_testkit::{Caller, Node, Reply, Value};

/// A request on `mesh.as.<caller>.<route>`.
pub(crate) fn request_as(
    bus: &Caller,
    caller: &str,
    route: &str,
    headers: &[(&str, &str)],
    body: Value,
) -> impl Future<Output = Reply> + use<> {
    let body = if body.is_null() { String::new() } else { body.to_string() };
    bus.request(&format!("mesh.as.{caller}.{route}"), headers, body.as_bytes())
}

/// Calls `<module>.<tool>` under a name.
pub(crate) fn call_as(bus: &Caller, caller: &str, tool: &str, arguments: Value) -> impl Future<Output = Reply> + use<> {
    request_as(bus, caller, &format!("tool.{tool}"), &[], arguments)
}

/// The node's answer to an operator's command.
async fn control(node: &Node, verb: &str, body: Value) -> Reply {
    node.request(&format!("mesh.node.{}.ctl.{verb}", node.site.name()), &[], body.to_string().as_bytes()).await
}

/// The first module's row of `status`.
async fn status(node: &Node) -> Value {
    control(node, "status", mesh_testkit::json!({})).await.ok()["modules"][0].take()
}

/// Writes another configuration, and has the node apply it.
pub(crate) async fn reload(node: &Node, toml: &str) -> Value {
    node.site.configure(toml);
    control(node, "reload", mesh_testkit::json!({})).await.ok()
}
