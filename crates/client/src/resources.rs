//! A module's resources and prompts. Results are MCP's own; [`Client::mcp`] gives them as bytes.

use crate::client::encode;
use crate::request::Wanted;
use crate::{Client, Error};
use mesh_mcp::json::{self, Object};
use mesh_protocol::Method;
use serde::Serialize;
use serde_json::{Value, json};

/// What all pages of one list may hold together, and how many there may be.
const LARGEST_LIST: usize = 64 * 1024 * 1024;
const MOST_PAGES: usize = 10_000;

impl Client {
    /// Every page of `resources/list`.
    pub async fn resources(&self, module: &str) -> Result<Vec<Value>, Error> {
        self.list(module, Method::ListResources).await
    }

    /// Every page of `resources/templates/list`.
    pub async fn resource_templates(&self, module: &str) -> Result<Vec<Value>, Error> {
        self.list(module, Method::ListTemplates).await
    }

    /// Every page of `prompts/list`.
    pub async fn prompts(&self, module: &str) -> Result<Vec<Value>, Error> {
        self.list(module, Method::ListPrompts).await
    }

    /// The result of `resources/read`, which has `contents`.
    pub async fn read_resource(&self, module: &str, uri: &str) -> Result<Value, Error> {
        self.result_of(module, Method::ReadResource, &json!({"uri": uri})).await
    }

    /// The result of `prompts/get`, which has `messages`. Each argument's value is a string.
    pub async fn prompt(&self, module: &str, name: &str, arguments: &impl Serialize) -> Result<Value, Error> {
        #[derive(Serialize)]
        struct Params<'a, T> {
            name: &'a str,
            arguments: T,
        }
        self.result_of(module, Method::GetPrompt, &Params { name, arguments }).await
    }

    async fn result_of(&self, module: &str, method: Method, params: &impl Serialize) -> Result<Value, Error> {
        let reply = self.mcp(module, method.name()).send(encode(params)?).await?;
        Ok(json::to_value(&String::from_utf8_lossy(&reply.body)))
    }

    async fn list(&self, module: &str, method: Method) -> Result<Vec<Value>, Error> {
        Ok(self
            .list_entries(module, method, None, Wanted::default(), &[])
            .await?
            .iter()
            .map(|entry| json::to_value(entry))
            .collect())
    }

    /// The entries of all pages of a list, as JSON text. Later pages are asked of the node that gave the first.
    /// `headers` go with each request.
    #[doc(hidden)]
    pub async fn list_entries(
        &self,
        module: &str,
        method: Method,
        node: Option<&str>,
        wanted: Wanted,
        headers: &[(&str, String)],
    ) -> Result<Vec<String>, Error> {
        let mut node = node.map(str::to_owned);
        let mut params = Object::new();
        let mut entries = Vec::new();
        let mut size = 0;

        for _ in 0..MOST_PAGES {
            let request = self.mcp(module, method.name()).at(node.as_deref()).wanting(wanted).headers(headers);
            let reply = request.send_in_background(params.finish()).await?;
            size += reply.body.len();
            if size > LARGEST_LIST {
                break;
            }

            let page = String::from_utf8_lossy(&reply.body);
            let [listed, cursor] =
                json::members(&page, [method.list_key().unwrap_or_default(), "nextCursor"]).unwrap_or_default();
            entries.extend(listed.and_then(json::elements).unwrap_or_default().into_iter().map(str::to_owned));

            let Some(cursor) = cursor.filter(|cursor| *cursor != "\"\"") else { return Ok(entries) };
            params = Object::new().json("cursor", cursor);
            node = reply.node;
        }
        Err(Error::BadReply(format!("{module}'s {} has over {MOST_PAGES} pages, or over 64 MiB", method.name())))
    }
}
