//! The gateway reads in a client's message what serde_json reads, and refuses the rest in one line of JSON.
#![no_main]
#![allow(dead_code, reason = "the gateway's files have more than its parser")]

#[path = "../../crates/gateway/src/message.rs"]
mod message;
mod oracle;
#[path = "../../crates/gateway/src/rpc.rs"]
mod rpc;

use message::{Input, Members, Message, Request};
use oracle::{entries, is_json, one_line};
use rpc::Response;
use serde_json::value::RawValue;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const INVALID_PARAMS: i64 = -32602;

/// The last member of that name, unless it is `null`.
fn member<'a>(members: &[(String, &'a str)], name: &str) -> Option<&'a str> {
    members.iter().rfind(|(key, _)| key == name).map(|(_, value)| *value).filter(|value| *value != "null")
}

/// Returns the refusal's id and its code.
fn refusal(message: &Message) -> (&str, i64) {
    let Message::Invalid(Response { id, body, code }) = message else { panic!("it was not refused") };
    let body = str::from_utf8(body).unwrap();
    assert!(!body.contains(['\r', '\n']) && body.len() < id.len() + 1024, "{body:?}");

    let members = entries(body).expect("a refusal is a JSON object");
    let keys: Vec<_> = members.iter().map(|(key, _)| key).collect();
    assert_eq!(keys, ["jsonrpc", "id", "error"]);
    assert_eq!((members[0].1, members[1].1), ("\"2.0\"", &**id));

    let error: serde_json::Value = serde_json::from_str(members[2].1).unwrap();
    assert!(error["message"].is_string() && error["code"].as_i64() == *code);
    (id, code.unwrap())
}

fn assert_has(kept: &Members, sent: &[(String, &str)]) {
    assert_eq!(entries(&kept.without(&[]).finish()).unwrap(), sent);
    for (key, _) in sent.iter().take(8) {
        assert_eq!(kept.get(key), member(sent, key));
    }
}

/// Unlike elsewhere, a later `null` does not take back an earlier `arguments` or `_meta`.
fn last_object<'a>(params: &[(String, &'a str)], name: &str) -> Option<&'a str> {
    params.iter().rfind(|(key, value)| key == name && *value != "null").map(|(_, value)| *value)
}

fn check_params(request: &Request, params: &str) {
    let arguments = last_object(&entries(params).unwrap(), "arguments");
    assert_eq!(request.arguments.as_deref(), arguments.map(str::as_bytes));

    let params = one_line(params);
    let mut params = entries(&params).unwrap();
    assert_has(&request.meta, &entries(last_object(&params, "_meta").unwrap_or("{}")).unwrap());
    params.retain(|(key, _)| key != "arguments" && key != "_meta");
    assert_has(&request.params, &params);
}

fn are_sound(params: &str) -> bool {
    let is_sound = |(key, value): &(String, &str)| {
        !["arguments", "_meta"].contains(&&**key) || value.starts_with('{') || *value == "null"
    };
    entries(params).is_some_and(|params| params.iter().all(is_sound))
}

/// `text` is JSON.
fn check_message(message: &Message, text: &str) {
    let members = entries(text).unwrap_or_default();
    let [id, method, params, result, error] =
        ["id", "method", "params", "result", "error"].map(|name| member(&members, name));
    let (echoed_id, params) = (one_line(id.unwrap_or("null")), params.unwrap_or("{}"));

    match (id, method.map(oracle::string)) {
        (Some(_), Some(Some(method))) if are_sound(params) => {
            let Message::Request(request) = message else { panic!("a request was not read as one") };
            assert_eq!((&request.id, &request.method), (&echoed_id, &method));
            check_params(request, params);
        }
        (Some(_), Some(Some(_))) => assert_eq!(refusal(message), (&*echoed_id, INVALID_PARAMS)),
        (None, Some(Some(sent))) => {
            assert!(
                matches!(message, Message::Notification { method, params: own } if *method == sent && own == params)
            );
        }
        (Some(sent), None) if error.or(result).is_some() => {
            let Message::Response { id, outcome } = message else { panic!("a response was not read as one") };
            let expected = error.map_or_else(|| Ok(one_line(result.unwrap())), |error| Err(one_line(error)));
            assert_eq!((&**id, outcome), (sent, &expected));
        }
        // Two peers that each answered the other's complaint would never stop.
        (None, None) if error.is_some() => assert!(matches!(message, Message::Notification { .. })),
        _ => assert_eq!(refusal(message), (&*echoed_id, INVALID_REQUEST)),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = str::from_utf8(bytes).ok().map(|text| text.trim_start_matches('\u{feff}')).filter(|text| is_json(text));
    let batch = text.and_then(|text| serde_json::from_str::<Vec<&RawValue>>(text).ok());
    let batch = batch.filter(|batch| (1..=256).contains(&batch.len()));

    match (Input::read(&bytes.to_vec().into()), text) {
        (Input::Batch(messages), _) => {
            let batch = batch.expect("only an array of 1 to 256 is a batch");
            assert_eq!(messages.len(), batch.len());
            for (message, element) in messages.iter().zip(batch) {
                check_message(message, element.get());
            }
        }
        (Input::One(message), Some(text)) => {
            assert!(batch.is_none());
            check_message(&message, text);
        }
        (Input::One(Message::Response { id, outcome }), None) => {
            assert!(is_json(&id) && outcome.is_err_and(|error| is_json(&error)));
        }
        (Input::One(message), None) => assert_eq!(refusal(&message).1, PARSE_ERROR),
    }
});
