//! A module's resources, templates and prompts, as `ls`, `inspect` and the console show them.

use crate::output;
use mesh_client::{Client, Error, Method, ModuleEntry, RpcError};
use serde::Serialize;
use serde_json::Value;

/// A list is `None` if the module does not offer it, or if it could not be had.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Library {
    #[serde(skip_serializing_if = "Option::is_none")]
    resources: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_templates: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompts: Option<Vec<Value>>,
}

/// A module's entry with its lists, as one JSON object.
#[derive(Serialize)]
pub(crate) struct Described<'a> {
    #[serde(flatten)]
    pub(crate) entry: &'a ModuleEntry,
    #[serde(flatten)]
    pub(crate) library: Library,
}

/// Many bundles that have resources do not know the method that lists templates. They have none.
pub(crate) fn is_unknown_method(error: Option<&RpcError>) -> bool {
    error.is_some_and(|error| error.code == i64::from(mesh_mcp::code::METHOD_NOT_FOUND))
}

/// Whether the module's capabilities have the list that this method gets.
pub(crate) fn offers(entry: &ModuleEntry, method: Method) -> bool {
    entry.capabilities.as_ref().is_some_and(|capabilities| !capabilities[method.family()].is_null())
}

/// All pages of a list, by way of the bus.
pub(crate) async fn list(
    client: &Client,
    module: &str,
    method: Method,
    node: Option<&str>,
) -> Result<Vec<Value>, String> {
    match client.list_entries(module, method, node, mesh_client::Wanted::default(), &[]).await {
        Ok(entries) => Ok(entries.iter().map(|entry| mesh_mcp::json::to_value(entry)).collect()),
        Err(Error::Failed(failure)) if is_unknown_method(failure.rpc.as_deref()) => Ok(Vec::new()),
        Err(error) => Err(error.to_string()),
    }
}

impl Library {
    /// Asks for each list that the module's capabilities have. One that fails is logged, and left out.
    pub(crate) async fn gather(entry: &ModuleEntry, list: impl AsyncFn(Method) -> Result<Vec<Value>, String>) -> Self {
        let offered = async |method: Method| {
            if !offers(entry, method) {
                return None;
            }
            let listed = list(method).await;
            if let Err(cause) = &listed {
                tracing::warn!(target: "mesh", module = entry.name, "{} failed: {cause}", method.name());
            }
            listed.ok()
        };

        let (resources, resource_templates, prompts) =
            tokio::join!(offered(Method::ListResources), offered(Method::ListTemplates), offered(Method::ListPrompts));
        Self { resources, resource_templates, prompts }
    }

    /// Continues what [`output::describe`] begins.
    pub(crate) fn print(&self) -> std::io::Result<()> {
        print_section("resources", self.resources.as_deref(), |entry| resource(entry, "uri"))?;
        print_section("resource templates", self.resource_templates.as_deref(), |entry| {
            resource(entry, "uriTemplate")
        })?;
        print_section("prompts", self.prompts.as_deref(), prompt)
    }
}

fn print_section(title: &str, entries: Option<&[Value]>, describe: fn(&Value) -> Vec<String>) -> std::io::Result<()> {
    let Some(entries) = entries.filter(|entries| !entries.is_empty()) else { return Ok(()) };

    output::print(format!("  {title}"))?;
    for line in entries.iter().flat_map(describe) {
        output::print(format!("    {}", output::plain(&line)))?;
    }
    Ok(())
}

fn resource(entry: &Value, address_key: &str) -> Vec<String> {
    let facts: Vec<_> = [address_key, "name", "mimeType"].iter().filter_map(|key| entry[key].as_str()).collect();

    let mut lines = vec![facts.join("  ")];
    lines.extend(summary(entry).map(|summary| format!("    {summary}")));
    lines
}

/// `who, tone?`
pub(crate) fn prompt_signature(entry: &Value) -> String {
    let mark = |argument: &Value| if argument["required"] == true { "" } else { "?" };
    output::joined(arguments(entry).iter().map(|argument| format!("{}{}", name(argument), mark(argument))))
}

fn arguments(prompt: &Value) -> &[Value] {
    prompt["arguments"].as_array().map(Vec::as_slice).unwrap_or_default()
}

fn prompt(entry: &Value) -> Vec<String> {
    let mut lines = vec![format!("{}({})", name(entry), prompt_signature(entry))];
    lines.extend(summary(entry).map(|summary| format!("    {summary}")));
    for argument in arguments(entry) {
        lines.extend(summary(argument).map(|summary| format!("    {}: {summary}", name(argument))));
    }
    lines
}

fn name(entry: &Value) -> &str {
    entry["name"].as_str().unwrap_or_default()
}

fn summary(entry: &Value) -> Option<&str> {
    entry["description"].as_str().or(entry["title"].as_str())?.trim().lines().next()
}
