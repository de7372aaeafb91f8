//! What a client sends, read without building a tree. Arguments stay where they lie.

use crate::rpc::{Fault, Response};
use bytes::Bytes;
use mesh_mcp::code;
use mesh_mcp::json::{self, Object, Outline};

const LARGEST_BATCH: usize = 256;

/// A line of stdin, or a request's body.
pub(crate) enum Input {
    One(Message),
    Batch(Vec<Message>),
}

pub(crate) enum Message {
    Request(Request),
    Notification {
        method: String,
        params: String,
    },
    /// To a request of the gateway's: its `result`, or its `error`.
    Response {
        id: String,
        outcome: Result<String, String>,
    },
    /// Something that is none of those, and its answer.
    Invalid(Response),
}

pub(crate) struct Request {
    pub(crate) id: String,
    pub(crate) method: String,
    /// The members of `params`, apart from the next two.
    pub(crate) params: Members,
    pub(crate) arguments: Option<Bytes>,
    pub(crate) meta: Members,
}

/// An object's keys, and their values as JSON text.
#[derive(Default, Clone)]
pub(crate) struct Members(Vec<(String, String)>);

impl Members {
    /// `null` counts as absent. Of two members with one key the last counts, as in most readers.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().rfind(|(own, _)| own == key).map(|(_, value)| value.as_str()).filter(|value| *value != "null")
    }

    pub(crate) fn string(&self, key: &str) -> Option<std::borrow::Cow<'_, str>> {
        json::lossy_string(self.get(key)?)
    }

    /// With no value, takes the member out.
    pub(crate) fn set(&mut self, key: &str, value: Option<String>) {
        self.0.retain(|(own, _)| own != key);
        self.0.extend(value.map(|value| (key.to_owned(), value)));
    }

    pub(crate) fn without(&self, keys: &[&str]) -> Object {
        let kept = self.0.iter().filter(|(key, _)| !keys.contains(&key.as_str()));
        kept.fold(Object::new(), |object, (key, value)| object.json(key, value))
    }
}

impl Input {
    pub(crate) fn read(bytes: &Bytes) -> Self {
        let Ok(text) = str::from_utf8(bytes) else {
            return Self::One(unreadable(&String::from_utf8_lossy(bytes), "it is not UTF-8"));
        };
        let text = text.trim_start_matches('\u{feff}');
        if let Some(message) = Message::read(text, bytes) {
            return Self::One(message);
        }

        match json::elements(text) {
            Some(elements) if (1..=LARGEST_BATCH).contains(&elements.len()) => {
                let read = |element| Message::read(element, bytes).unwrap_or_else(|| invalid(None, "it is no object"));
                Self::Batch(elements.into_iter().map(read).collect())
            }
            Some(_) => Self::One(invalid(None, &format!("a batch has 1 to {LARGEST_BATCH} messages"))),
            None if json::is_valid(text) => Self::One(invalid(None, "it is no object")),
            None => Self::One(unreadable(text, &json::describe_fault(text))),
        }
    }
}

impl Message {
    /// `text` is a part of `source`. `None` if it is no JSON object.
    fn read(text: &str, source: &Bytes) -> Option<Self> {
        let [id, method, params, result, error] = json::members(text, ["id", "method", "params", "result", "error"])?;
        let one_line = |value: &str| json::one_line(value).into_owned();

        let Some(method) = method else {
            return Some(match (id, error, result) {
                (Some(id), Some(error), _) => Self::Response { id: id.to_owned(), outcome: Err(one_line(error)) },
                (Some(id), None, Some(result)) => Self::Response { id: id.to_owned(), outcome: Ok(one_line(result)) },
                // A client's own report of a line that it could not read. An answer would start a loop.
                (None, Some(_), _) => Self::Notification { method: String::new(), params: "{}".to_owned() },
                _ => invalid(id, "it has no method"),
            });
        };
        let Some(method) = json::lossy_string(method).map(String::from) else {
            return Some(invalid(id, "its method is no string"));
        };

        Some(match id {
            Some(id) => match Request::read(one_line(id), method, params.unwrap_or("{}"), source) {
                Ok(request) => Self::Request(request),
                Err(why) => Self::Invalid(Response::refusal(Some(&one_line(id)), Fault::invalid_params(why))),
            },
            None => Self::Notification { method, params: params.unwrap_or("{}").to_owned() },
        })
    }
}

impl Request {
    fn read(id: String, method: String, params: &str, source: &Bytes) -> Result<Self, &'static str> {
        let mut request = Self { id, method, params: Members::default(), arguments: None, meta: Members::default() };
        let member = |(key, value): (String, &str)| (key, json::one_line(value).into_owned());

        for (key, value) in json::entries(params).ok_or("params must be an object")? {
            match (key.as_str(), value) {
                ("arguments" | "_meta", "null") => {}
                ("arguments", _) if value.starts_with('{') => {
                    request.arguments = Some(source.slice_ref(value.as_bytes()))
                }
                ("arguments", _) => return Err("arguments must be an object"),
                ("_meta", _) => {
                    let entries = json::entries(value).ok_or("_meta must be an object")?;
                    request.meta = Members(entries.into_iter().map(member).collect());
                }
                _ => request.params.0.push(member((key, value))),
            }
        }
        Ok(request)
    }

    /// A member of `params` that must be a string.
    pub(crate) fn string(&self, key: &str) -> Result<String, Fault> {
        let string = self.params.string(key).map(String::from);
        string.ok_or_else(|| Fault::invalid_params(format!("{:.128} needs {key}, as a string", self.method)))
    }

    /// The tool, prompt, resource or task that it is about.
    pub(crate) fn name(&self) -> Option<std::borrow::Cow<'_, str>> {
        self.params.string(mesh_mcp::mirror::name_key(&self.method)?)
    }
}

fn invalid(id: Option<&str>, why: &str) -> Message {
    let fault = Fault::new(code::INVALID_REQUEST, format!("the message is no JSON-RPC request: {why}"));
    Message::Invalid(Response::refusal(id.map(json::one_line).as_deref(), fault))
}

/// Whoever has sent a request waits for an answer, however broken it is.
pub(crate) fn unreadable(text: &str, why: &str) -> Message {
    let id = match json::outline(text) {
        Some(Outline::Request { id }) => Some(id),
        Some(Outline::Response { id }) => {
            let error =
                Object::new().number("code", code::PARSE_ERROR).string("message", "the client's answer is no JSON");
            return Message::Response { id: id.to_owned(), outcome: Err(error.finish()) };
        }
        None => None,
    };
    Message::Invalid(Response::refusal(id, Fault::new(code::PARSE_ERROR, format!("the message cannot be read: {why}"))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// The id that an input is answered under.
    fn answered(text: &str) -> Option<String> {
        match Input::read(&Bytes::from(text.to_owned())) {
            Input::One(Message::Request(request)) => Some(request.id),
            Input::One(Message::Invalid(response)) => {
                assert!(json::is_valid(crate::rpc::text(&response.body)) && !response.body.contains(&b'\n'));
                Some(response.id)
            }
            _ => None,
        }
    }

    #[test]
    fn arguments_stay_as_they_were_written() {
        let arguments = r#"{"n": 123456789012345678901234567890, "s": "\ud83d"}"#;
        let line = format!(r#"{{"id":"a","method":"tools/call","params":{{"arguments":{arguments},"name":"t"}}}}"#);
        let Input::One(Message::Request(request)) = Input::read(&line.into()) else { panic!("no request") };
        assert_eq!((request.arguments.as_deref(), request.name().as_deref()), (Some(arguments.as_bytes()), Some("t")));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_request_with_an_id_is_answered_under_it(
            id in r#"[1-9][0-9]{0,25}|"[a-z]{0,3}""#,
            method in r#""(tools/call|\\ud83d|)"|7|null|\{\}"#,
            params in r#"(\{|\[|"arguments":|"_meta":|"\\ud83d"|NaN|null|1|,|\n|\}|\]){0,8}"#,
        ) {
            let text = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{method},"params":{params}}}"#);
            prop_assert_eq!(answered(&text), Some(id));
        }

        #[test]
        fn no_text_is_answered_with_anything_but_one_line_of_json(text in r#"([{}\[\]:,"\n]|"id"|"method"|"error"|1|é){0,14}"#) {
            answered(&text);
        }
    }
}
