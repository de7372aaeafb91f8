//! With `--search`, three tools stand for all others: `search_tools`, `describe_tool` and `call_tool`.
//!
//! The first two answer from the caller's own listing. The third becomes an ordinary call, which a node checks.

use super::tools::{self, failure, text_part};
use crate::Gateway;
use crate::context::Context;
use crate::listing::Listing;
use crate::rpc::{self, Outcome};
use crate::search::Index;
use bytes::Bytes;
use mesh_mcp::json::{self, Object};
use serde_json::json;
use std::collections::BTreeSet;
use std::sync::Arc;

const DEFAULT_LIMIT: usize = 5;
const HIGHEST_LIMIT: usize = 50;
/// In bytes.
const LONGEST_QUERY: usize = 1024;
/// How many modules the instructions name.
const MOST_NAMED_MODULES: usize = 100;

/// The result of `tools/list`.
pub(super) fn list(gateway: &Gateway) -> Bytes {
    let name = json!({"type": "string", "description": "The tool's name, as search_tools gave it."});
    let tools = json!([
        {
            "name": "search_tools",
            "description": "Finds tools by keywords. Many more tools are available than are listed here, so search \
                before concluding that something cannot be done. Returns names and short descriptions, best match \
                first. If none fits, search again with other words.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "What the tool should do, such as \"create branch\"."},
                    "limit": {"type": "integer", "minimum": 1, "maximum": HIGHEST_LIMIT, "default": DEFAULT_LIMIT},
                },
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": true},
        },
        {
            "name": "describe_tool",
            "description": "Returns a tool's full description and the schema of its arguments. Use it before the \
                first call to that tool.",
            "inputSchema": {"type": "object", "properties": {"name": name}, "required": ["name"]},
            "annotations": {"readOnlyHint": true},
        },
        {
            "name": "call_tool",
            "description": "Calls a tool that search_tools has found, and returns its result.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": name,
                    "arguments": {
                        "type": "object",
                        "additionalProperties": true,
                        "description": "The tool's arguments, as its inputSchema defines them.",
                    },
                },
                "required": ["name"],
            },
            "annotations": {"readOnlyHint": gateway.directory.selection.read_only},
        },
    ]);
    json!({"tools": tools}).to_string().into()
}

/// They take the place of the modules' own, which `describe_tool` gives with each tool.
pub(super) fn instructions(listing: &Listing) -> String {
    let mut text =
        "Find a tool with search_tools, read its schema with describe_tool, and run it with call_tool.".into();
    // Not `listing.modules`, which also has those at which this caller may do nothing.
    let owners: BTreeSet<_> = listing.tools.values().map(|tool| tool.target.owner.as_str()).collect();
    let names: Vec<_> = owners.iter().copied().take(MOST_NAMED_MODULES).collect();

    if !names.is_empty() {
        text = format!("{text} The tools come from these servers: {}", names.join(", "));
        text += &match owners.len() - names.len() {
            0 => ".".to_owned(),
            more => format!(", and {more} more."),
        };
    }
    text
}

pub(super) fn reads_list(tool: &str) -> bool {
    matches!(tool, "search_tools" | "describe_tool")
}

/// A mistake in the arguments is a result, so that the model sees it.
pub(super) async fn call(context: &mut Context) -> Outcome {
    let arguments = context.request.arguments.clone().unwrap_or_else(rpc::empty);
    let answer = match context.request.string("name")?.as_str() {
        "search_tools" => search_tools(context, rpc::text(&arguments)).await,
        "describe_tool" => describe_tool(context, rpc::text(&arguments)).await,
        "call_tool" => match unwrap_call(context, &arguments) {
            Ok(()) => return tools::call(context).await,
            Err(mistake) => Err(mistake),
        },
        _ => return tools::call(context).await,
    };

    Ok(match answer {
        Ok(texts) => {
            let content = json::array(texts.iter().map(|text| text_part(text)));
            Object::new().json("content", &content).finish().into()
        }
        Err(mistake) => failure(&mistake),
    })
}

async fn search_tools(context: &Context, arguments: &str) -> Result<Vec<String>, String> {
    let query = required(arguments, "query")?;
    if query.len() > LONGEST_QUERY {
        return Err(format!("bad_request: query may have at most {LONGEST_QUERY} bytes; give a few keywords"));
    }
    let limit = match json::member(Some(arguments), "limit") {
        None | Some("null") => DEFAULT_LIMIT,
        Some(limit) => {
            let number = json::display(limit).parse::<f64>().ok();
            let limit = (1..=HIGHEST_LIMIT).find(|&limit| Some(limit as f64) == number);
            limit.ok_or_else(|| format!("bad_request: limit must be a whole number from 1 to {HIGHEST_LIMIT}"))?
        }
    };

    let listing = context.viewer().view().await;
    let found = index(context.gateway(), &listing).await?.search(&query, limit);
    let result = Object::new().json("tools", &json::array(found)).number("searched", listing.tools.len());
    Ok(vec![result.finish()])
}

async fn describe_tool(context: &Context, arguments: &str) -> Result<Vec<String>, String> {
    let name = required(arguments, "name")?;
    let listing = context.viewer().view().await;
    let index = index(context.gateway(), &listing).await?;
    let (Some(tool), Some(entry)) = (listing.tools.get(&name), index.entry(&name)) else {
        return Err(tools::not_offered(context, &listing, &name).await);
    };

    let mut texts = vec![entry.to_owned()];
    let module = listing.modules.get(&tool.target.owner).filter(|_| !tool.target.seat);
    if let Some(instructions) = module.and_then(|module| module.instructions.as_deref()) {
        texts.push(format!("The instructions of the server {}:\n\n{}", tool.target.owner, instructions.trim()));
    }
    Ok(texts)
}

/// Makes the request a call to the tool that its arguments name. That tool's arguments stay the bytes that they were.
fn unwrap_call(context: &mut Context, arguments: &Bytes) -> Result<(), String> {
    let text = rpc::text(arguments);
    let name = required(text, "name")?;
    let entries = json::entries(text).unwrap_or_default();
    if let Some((key, _)) = entries.iter().find(|(key, _)| key != "name" && key != "arguments") {
        return Err(format!(
            "bad_request: call_tool has no {key:.80}; give the tool's arguments as an object named arguments"
        ));
    }

    context.request.arguments = match json::member(Some(text), "arguments") {
        None | Some("null") => None,
        Some(object) if object.starts_with('{') => Some(arguments.slice_ref(object.as_bytes())),
        // Models often quote an object whose schema they were not given.
        Some(other) => {
            let quoted = json::string(other).filter(|text| json::entries(text).is_some());
            Some(quoted.ok_or("bad_request: arguments must be an object")?.into_owned().into())
        }
    };
    context.request.params.set("name", Some(json::quote(&name)));
    context.is_indirect = true;
    Ok(())
}

fn required(arguments: &str, key: &str) -> Result<String, String> {
    let value = json::string_member(arguments, key).filter(|value| !value.trim().is_empty());
    value.map(String::from).ok_or_else(|| format!("bad_request: {key} is required, as a string that is not empty"))
}

/// It is made at the first search of a list, and off the thread that serves calls.
async fn index(gateway: &Gateway, listing: &Listing) -> Result<Arc<Index>, String> {
    let make = async || {
        // Each change of a module's state makes a new listing, mostly of the same tools.
        let digest = listing.tools_digest();
        if let Some((_, same)) = gateway.latest_index.lock().as_ref().filter(|(latest, _)| *latest == digest) {
            return Ok(same.clone());
        }

        let list = listing.tools_result(crate::revision::Era::Sessions);
        let made = tokio::task::spawn_blocking(move || Arc::new(Index::new(&list))).await;
        let index = made.map_err(|_| "cancelled: the gateway is stopping")?;
        *gateway.latest_index.lock() = Some((digest, index.clone()));
        Ok(index)
    };
    listing.index.get_or_try_init(make).await.cloned()
}
