//! `mesh/publish`: the envelope that a bundle sends, and the answer that it gets.

use bytes::Bytes;
use mesh_mcp::json;
use mesh_telemetry::Span;
use std::collections::BTreeMap;

const LONGEST_NAME: usize = 255;
const RESERVED_HEADERS: [&str; 3] = ["mesh-", "nats-", "ce-"];

/// An event that is safe to put on a bus.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Publication {
    /// A literal subject.
    pub event: String,
    /// JSON, as the bundle wrote it.
    pub data: Bytes,
    /// The bundle's own id for it, on one line.
    pub id: Option<String>,
    /// Valid names, and values on one line.
    pub headers: BTreeMap<String, String>,
}

impl Publication {
    /// Reads the parameters of `mesh/publish`. The error says what is wrong with them.
    pub fn read(params: &str) -> Result<Self, String> {
        let [event, data, id, headers] =
            json::members(params, ["event", "data", "id", "headers"]).ok_or("params must be an object")?;

        let event = event.and_then(json::string).ok_or("event must be a string")?.into_owned();
        check_name(&event)?;

        let id = id.map(|id| json::display(id).into_owned());
        if let Some(id) = &id {
            check_id(id)?;
        }

        let headers: BTreeMap<String, String> =
            serde_json::from_str(headers.unwrap_or("{}")).map_err(|_| "headers must be an object of strings")?;
        for (name, value) in &headers {
            check_header(name, value)?;
        }

        Ok(Self { event, data: Bytes::copy_from_slice(data.unwrap_or("null").as_bytes()), id, headers })
    }

    pub(crate) fn has_header(&self, name: &str) -> bool {
        self.headers.keys().any(|own| own.eq_ignore_ascii_case(name))
    }

    /// Names this span as the event's cause.
    pub(crate) fn join_trace(&mut self, span: &Span) {
        self.headers.insert("traceparent".to_owned(), span.traceparent());

        let state = span.tracestate().filter(|state| check_header("tracestate", state).is_ok());
        if let Some(state) = state.filter(|_| !self.has_header("tracestate")) {
            self.headers.insert("tracestate".to_owned(), state);
        }
    }

    /// Whether the event is among those that a subject pattern, with `*` and `>`, stands for.
    pub(crate) fn matches(&self, pattern: &str) -> bool {
        mesh_protocol::subject_matches(pattern, &self.event)
    }
}

fn check_name(event: &str) -> Result<(), String> {
    if event.len() > LONGEST_NAME {
        return Err(format!("event is {} bytes long, and may be {LONGEST_NAME}", event.len()));
    }

    let not_literal = |c: char| c.is_whitespace() || c.is_control() || c == '*' || c == '>';
    if event.split('.').any(str::is_empty) || event.contains(not_literal) {
        return Err(format!("event {event:?} is no literal subject: words with dots between, no space, * or >"));
    }
    Ok(())
}

fn check_id(id: &str) -> Result<(), String> {
    if id.is_empty() || id.len() > LONGEST_NAME || id.contains(char::is_control) || id.trim() != id {
        return Err(format!("id must be one line of 1 to {LONGEST_NAME} bytes, with no space at either end"));
    }
    Ok(())
}

fn check_header(name: &str, value: &str) -> Result<(), String> {
    let lower = name.to_ascii_lowercase();
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':') {
        Err(format!(
            "header name {:?} must be printable ASCII, without a space, colon or line break",
            format!("{name:.80}")
        ))
    } else if RESERVED_HEADERS.iter().any(|prefix| lower.starts_with(prefix)) {
        Err(format!("header {name:.80} is reserved: names starting Mesh-, Nats- or ce- are the node's"))
    } else if value.contains(|c: char| c.is_control() && c != '\t') {
        Err(format!("header {name:.80} has a line break or a control character in its value"))
    } else {
        Ok(())
    }
}

/// Owed to the bundle for one event. Until it is settled it counts against what that child may have under way.
pub struct Receipt(Option<Box<Settle>>);

type Settle = dyn FnOnce(Result<(), &str>) + Send + Sync;

impl Receipt {
    pub(crate) fn new(settle: impl FnOnce(Result<(), &str>) + Send + Sync + 'static) -> Self {
        Self(Some(Box::new(settle)))
    }

    /// Tells the bundle that its event was accepted, or why not.
    pub fn settle(mut self, outcome: Result<(), &str>) {
        self.settle_once(outcome);
    }

    fn settle_once(&mut self, outcome: Result<(), &str>) {
        if let Some(settle) = self.0.take() {
            settle(outcome);
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.settle_once(Err("the node gave the event up before the bus had confirmed it"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn patterns_match_as_subjects_do() {
        let event = Publication::read(r#"{"event":"order.placed"}"#).unwrap();
        let patterns = [">", "order.>", "*.placed", "order.placed", "order", "*", "order.placed.>", "order.*.*"];
        assert_eq!(patterns.map(|p| event.matches(p)), [true, true, true, true, false, false, false, false]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_is_accepted_cannot_break_out_of_a_subject_or_a_header(
            event in "[ab.]{1,3}[ *>\r\n\té]?", name in "(X-|cE-|NATS-)?[ab][: \né]?", value in "[ab]?[\r\n]?",
        ) {
            let read = Publication::read(&json!({"event": event, "headers": {&name: value}}).to_string());
            let subject_ok = event.split('.').all(|word| !word.is_empty() && word.chars().all(char::is_alphabetic));
            let name_ok = ["a", "b", "X-a", "X-b"].contains(&name.as_str());
            prop_assert_eq!(read.is_ok(), subject_ok && name_ok && !value.contains(['\r', '\n']));
        }
    }
}
