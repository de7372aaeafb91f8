//! A bundle that counts the words of a text.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rmcp::handler::server::wrapper::{Json, Parameters};
use rmcp::model::{CustomNotification, ServerNotification};
use rmcp::{Peer, RoleServer, ServerHandler, ServiceExt, schemars, tool, tool_handler, tool_router};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Deserialize, schemars::JsonSchema)]
struct Text {
    text: String,
}

#[derive(Serialize, schemars::JsonSchema)]
struct Count {
    words: usize,
    /// Up to three, the most frequent first.
    commonest: Vec<String>,
}

struct Words;

#[tool_router]
impl Words {
    #[tool(description = "Count the words of a text, and find the commonest.")]
    async fn count(&self, node: Peer<RoleServer>, Parameters(input): Parameters<Text>) -> Result<Json<Count>, String> {
        let mut tally = BTreeMap::<String, usize>::new();
        for word in input.text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()) {
            *tally.entry(word.to_lowercase()).or_default() += 1;
        }
        let words = tally.values().sum();
        let mut ranked: Vec<_> = tally.into_iter().collect();
        ranked.sort_by_key(|(_, times)| Reverse(*times));
        let commonest = ranked.into_iter().take(3).map(|(word, _)| word).collect();
        publish(&node, "text.counted", json!({"words": words})).await?;
        Ok(Json(Count { words, commonest }))
    }
}

#[tool_handler(name = "words")]
impl ServerHandler for Words {}

/// Puts an event on the mesh. As a notification it works in every MCP revision.
async fn publish(node: &Peer<RoleServer>, event: &str, data: Value) -> Result<(), String> {
    let message = CustomNotification::new("mesh/publish", Some(json!({"event": event, "data": data})));
    node.send_notification(ServerNotification::CustomNotification(message)).await.map_err(|error| error.to_string())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    Words.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}
