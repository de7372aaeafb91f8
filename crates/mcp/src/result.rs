//! Turns the result of `tools/call` into the body that a caller gets.

use crate::json;
use std::borrow::Cow;

/// How much of a result the caller wants.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// All of it, `isError` and all.
    Whole,
    /// `structuredContent`, since the tool declared an `outputSchema`.
    Structured,
    /// The first text part.
    Text,
}

/// What a successful call answers.
#[derive(Debug, PartialEq, Eq)]
pub struct Body<'a> {
    /// One JSON value; borrowed where the result holds it as it is.
    pub json: Cow<'a, str>,
    /// How many parts of the result it leaves out.
    pub omitted: usize,
}

/// The body, or the tool's own words for its failure (empty if it gave none).
pub fn read_result(result: &str, shape: Shape) -> Result<Body<'_>, String> {
    let whole = |json| Ok(Body { json, omitted: 0 });
    if shape == Shape::Whole {
        return whole(result.into());
    }
    let [content, structured, is_error, kind] =
        json::members(result, ["content", "structuredContent", "isError", "resultType"])
            .ok_or("the tool's result is not an object")?;
    if let Some(kind) = kind.map(json::display).filter(|kind| kind != "complete") {
        return Err(format!("the tool answered {kind}, and a caller on the bus cannot give it more input"));
    }
    let failed = is_error == Some("true");
    if let (false, Shape::Structured, Some(structured)) = (failed, shape, structured) {
        return whole(structured.into());
    }
    let parts = content.and_then(json::elements).unwrap_or_default();
    let text = parts.iter().find_map(|part| match json::members(part, ["type", "text"])? {
        [None | Some("\"text\""), Some(text)] if text.starts_with('"') => Some(text),
        _ => None,
    });
    match (text, content) {
        _ if failed => Err(text.map(json::display).unwrap_or_default().into_owned()),
        (Some(text), _) => Ok(Body { json: encoded_value(text).unwrap_or(text.into()), omitted: parts.len() - 1 }),
        (None, Some(content)) if !parts.is_empty() => whole(format!(r#"{{"content":{content}}}"#).into()),
        (None, _) => whole(structured.unwrap_or("\"\"").into()),
    }
}

/// The JSON that a string's content is, if it is.
fn encoded_value(text: &str) -> Option<Cow<'_, str>> {
    // Most prose shows in its first byte that it is no JSON, and is then never unescaped.
    let may_be = matches!(text.as_bytes()[1], b'{' | b'[' | b'\\' | b' ' | b'-' | b'0'..=b'9' | b't' | b'f' | b'n');
    may_be.then(|| json::string(text))?.filter(|value| json::is_valid(value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn body(result: &str, shape: Shape) -> (String, usize) {
        read_result(result, shape).map(|body| (body.json.into_owned(), body.omitted)).unwrap()
    }

    #[test]
    fn structured_content_wins_only_where_the_tool_declared_it() {
        let result = r#"{"content":[{"type":"image"},{"type":"text","text":"hi"}],"structuredContent":{"n":1}}"#;
        assert_eq!(body(result, Shape::Structured), (r#"{"n":1}"#.into(), 0));
        assert_eq!(body(result, Shape::Text), (r#""hi""#.into(), 1));
        assert_eq!(body(result, Shape::Whole), (result.into(), 0));
    }

    #[test]
    fn results_without_text_still_have_a_body() {
        assert_eq!(body(r#"{"content":[{"type":"image"}]}"#, Shape::Text).0, r#"{"content":[{"type":"image"}]}"#);
        assert_eq!(body(r#"{"content":[],"structuredContent":[1]}"#, Shape::Text).0, "[1]");
        assert_eq!(body(r#"{"content":null}"#, Shape::Structured).0, r#""""#);
    }

    #[test]
    fn a_failure_gives_the_tools_words() {
        let result = r#"{"isError":true,"content":[{"type":"text","text":"no\nstock"}],"structuredContent":{}}"#;
        assert_eq!(read_result(result, Shape::Structured), Err("no\nstock".into()));
        assert!(read_result(r#"{"resultType":"input_required"}"#, Shape::Text).unwrap_err().contains("input_required"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn text_is_the_value_it_encodes_or_else_a_string(text in r#"[ \n]?(\{"a": ?[0-9]{1,30}\}|true|nul|-?[0-9.]{1,3}|"x"|.{0,8})"#) {
            let result = format!(r#"{{"content":[{{"type":"text","text":{}}}]}}"#, json::quote(&text));
            let is_json = serde_json::from_str::<serde_json::Value>(&text).is_ok();
            prop_assert_eq!(body(&result, Shape::Text).0, if is_json { text } else { json::quote(&text) });
        }
    }
}
