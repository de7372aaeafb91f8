//! A message for the server, and what HTTP needs to know of it.

use bytes::Bytes;
use mesh_mcp::{Message, json, meta, parse_id};

pub(crate) struct Outgoing {
    pub(crate) body: Bytes,
    /// If it is a request.
    pub(crate) id: Option<u64>,
    /// Empty for an answer.
    pub(crate) method: String,
    params: Bytes,
}

impl Outgoing {
    pub(crate) fn read(body: Bytes) -> Self {
        let (mut id, mut method, mut params) = (None, String::new(), Bytes::new());
        if let Some(Message::Request { id: own, method: name, params: members }) = Message::parse(text(&body)) {
            id = own.and_then(parse_id);
            method = name.into_owned();
            params = body.slice_ref(members.unwrap_or_default().as_bytes());
        }
        Self { body, id, method, params }
    }

    pub(crate) fn params(&self) -> &str {
        text(&self.params)
    }

    /// Whether it begins a session.
    pub(crate) fn is_greeting(&self) -> bool {
        self.method == "initialize" || self.method == "server/discover"
    }

    /// The revision that a request of the stateless era names.
    pub(crate) fn own_revision(&self) -> Option<String> {
        json::string_member(json::member(Some(self.params()), "_meta")?, meta::PROTOCOL_VERSION).map(String::from)
    }

    /// The request that it withdraws.
    pub(crate) fn cancels(&self) -> Option<u64> {
        if self.method != "notifications/cancelled" {
            return None;
        }
        parse_id(json::member(Some(self.params()), "requestId")?)
    }
}

/// Our own messages are always UTF-8.
fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap_or_default()
}

/// The requests that a text from the server is, or was meant as, the response to. Only a batch has several.
pub(crate) fn answered_ids(text: &str) -> Vec<u64> {
    let answered = |message: Message| match message {
        Message::Reply { id, .. } => parse_id(id),
        Message::Request { .. } => None,
    };

    if let Some(message) = Message::parse(text) {
        return Vec::from_iter(answered(message));
    }
    if let Some(messages) = mesh_mcp::batch(text) {
        return messages.into_iter().filter_map(answered).collect();
    }
    match json::outline(text) {
        Some(json::Outline::Response { id }) => Vec::from_iter(parse_id(id)),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_response_with_the_id_answers_a_request() {
        for text in [r#"{"id":7,"result":{}}"#, r#"[{"method":"x"},{"id":"7","error":{}}]"#, r#"{"id":7,"result":NaN}"#]
        {
            assert!(answered_ids(text).contains(&7), "{text}");
        }
        for text in [r#"{"id":7,"method":"ping"}"#, r#"{"id":8,"result":{}}"#, r#"{"id":null,"error":{}}"#, "<html>"] {
            assert!(!answered_ids(text).contains(&7), "{text}");
        }
    }
}
