//! A call's arguments from the command line: one JSON object, or `key=value` words typed by the tool's schema.

use mesh_mcp::json;
use serde_json::{Map, Value, value::RawValue};

/// How deep `$ref` and `anyOf` are followed.
const DEEPEST: usize = 8;

/// The JSON that the words are, if they need no schema: none, one object, or `-` for stdin.
pub(crate) fn literal(words: &[String]) -> anyhow::Result<Option<String>> {
    let text = match words {
        [] => return Ok(Some("{}".to_owned())),
        _ if are_on_stdin(words) => {
            std::io::read_to_string(std::io::stdin()).map_err(|error| crate::usage(format!("stdin: {error}")))?
        }
        [word] if word.trim_start().starts_with(['{', '[']) => word.clone(),
        _ => return Ok(None),
    };
    Ok(Some(object(&text).map_err(crate::usage)?.to_owned()))
}

/// The text without what surrounds it, if it is one JSON object.
pub(crate) fn object(text: &str) -> Result<&str, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    serde_json::from_str::<&RawValue>(text).map_err(|error| format!("the arguments are not JSON: {error}"))?;
    if text.starts_with('{') { Ok(text) } else { Err("the arguments must be one JSON object".to_owned()) }
}

/// `key=value` takes the type that the schema gives the key; `key:=json` is JSON whatever the schema says. A list is
/// JSON, or its key repeated. Numbers keep every digit.
pub(crate) fn typed(words: &[String], schema: Option<&Value>) -> Result<String, String> {
    let root = schema.unwrap_or(&Value::Null);
    let mut members: Vec<(&str, Member)> = Vec::new();
    for word in words {
        let (key, text) =
            word.split_once('=').ok_or_else(|| format!("{word:?} is not key=value; or give one JSON object"))?;
        let (key, member) = match key.strip_suffix(':') {
            Some(key) if kind_of(text).is_some() => (key, Member::Whole(text.to_owned())),
            Some(key) => return Err(format!("{key}:= takes JSON, and {text:?} is none")),
            None => (key, member(key, text, root)?),
        };
        match (members.iter_mut().find(|(known, _)| *known == key), member) {
            (None, member) => members.push((key, member)),
            (Some((_, Member::Items(items))), Member::Items(more)) => items.extend(more),
            (Some(_), _) => return Err(format!("{key} is given twice")),
        }
    }
    let written = members.into_iter().map(|(key, member)| format!("{}:{}", Value::from(key), member.into_json()));
    Ok(format!("{{{}}}", written.collect::<Vec<_>>().join(",")))
}

/// The JSON that the text of one `key=value` stands for.
pub(crate) fn value(key: &str, text: &str, schema: &Value) -> Result<String, String> {
    member(key, text, schema).map(Member::into_json)
}

/// A prompt's arguments, whose values are all strings. In JSON, any other value stands for its text.
pub(crate) fn strings(words: &[String]) -> anyhow::Result<Map<String, Value>> {
    if let Some(object) = literal(words)? {
        let entries = json::entries(&object).unwrap_or_default();
        return Ok(entries.into_iter().map(|(key, value)| (key, json::display(value).into())).collect());
    }

    let mut arguments = Map::new();
    for word in words {
        let Some((key, value)) = word.split_once('=') else {
            return Err(crate::usage(format!("{word:?} is not key=value; or give one JSON object")));
        };
        if arguments.insert(key.to_owned(), value.into()).is_some() {
            return Err(crate::usage(format!("{key} is given twice")));
        }
    }
    Ok(arguments)
}

/// Whether the words say that the arguments are on stdin.
pub(crate) fn are_on_stdin(words: &[String]) -> bool {
    words == ["-"]
}

/// `sku: string, count?: integer`
pub(crate) fn signature(schema: Option<&Value>) -> String {
    let root = schema.unwrap_or(&Value::Null);
    let parameters = root["properties"].as_object().into_iter().flatten().map(|(key, property)| {
        let required = root["required"].as_array().is_some_and(|required| required.iter().any(|name| name == key));
        let types: Vec<_> = choices(property, root, 0).into_iter().map(|(name, _)| name).collect();
        format!(
            "{key}{}: {}",
            if required { "" } else { "?" },
            if types.is_empty() { "any".into() } else { types.join("|") }
        )
    });
    parameters.collect::<Vec<_>>().join(", ")
}

enum Member {
    Whole(String),
    Items(Vec<String>),
}

impl Member {
    fn into_json(self) -> String {
        match self {
            Self::Whole(value) => value,
            Self::Items(items) => format!("[{}]", items.join(",")),
        }
    }
}

fn member(key: &str, text: &str, root: &Value) -> Result<Member, String> {
    if root["properties"].get(key).is_none() && root["additionalProperties"] == false {
        return Err(format!("the tool has no parameter {key}; it takes ({})", signature(Some(root))));
    }
    let allowed = choices(&root["properties"][key], root, 0);
    let item =
        |(name, list): &(&str, &Value)| (*name == "array").then(|| fit(text, &choices(&list["items"], root, 0)))?;
    let as_item = || {
        allowed.iter().find_map(item).filter(|_| kind_of(text) != Some("array")).map(|item| Member::Items(vec![item]))
    };
    fit(text, &allowed).map(Member::Whole).or_else(as_item).ok_or_else(|| {
        let types: Vec<_> = allowed.iter().map(|(name, _)| *name).collect();
        format!("{key} must be of type {}, and {text:?} is not", types.join(" or "))
    })
}

/// The text as JSON of one of the allowed types. Where a string is allowed, what was typed stays text.
fn fit(text: &str, allowed: &[(&str, &Value)]) -> Option<String> {
    let allows = |wanted: &str| allowed.iter().any(|(name, _)| *name == wanted);
    match kind_of(text) {
        _ if allows("string") => Some(Value::from(text).to_string()),
        Some(kind) if allowed.is_empty() || allows(kind) || (kind == "integer" && allows("number")) => {
            Some(text.trim().to_owned())
        }
        None if allowed.is_empty() => Some(Value::from(text).to_string()),
        _ => None,
    }
}

/// The JSON Schema type of a text that is JSON.
fn kind_of(text: &str) -> Option<&'static str> {
    let json = serde_json::from_str::<&RawValue>(text).ok()?.get();
    Some(match json.as_bytes().first()? {
        b'{' => "object",
        b'[' => "array",
        b'"' => "string",
        b't' | b'f' => "boolean",
        b'n' => "null",
        _ if json.contains(['.', 'e', 'E']) => "number",
        _ => "integer",
    })
}

/// The types that a schema allows, each with the part of the schema that says so. Empty if it allows any.
pub(crate) fn types<'a>(schema: &'a Value, root: &'a Value) -> Vec<(&'a str, &'a Value)> {
    choices(schema, root, 0)
}

fn choices<'a>(schema: &'a Value, root: &'a Value, depth: usize) -> Vec<(&'a str, &'a Value)> {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    let mut found: Vec<_> =
        listed("type").chain([&schema["type"]]).filter_map(Value::as_str).map(|name| (name, schema)).collect();
    if found.is_empty() && depth < DEEPEST {
        let target = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
        let branches = listed("anyOf").chain(listed("oneOf")).chain(listed("allOf")).chain(target);
        found.extend(branches.flat_map(|branch| choices(branch, root, depth + 1)));
        let constants = listed("enum").chain(schema.get("const"));
        found.extend(constants.filter_map(|value| Some((kind_of(&value.to_string())?, schema))));
    }
    found.dedup_by_key(|(name, _)| *name);
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    fn typed(line: &str) -> Result<String, String> {
        let schema = json!({"$defs": {"Size": {"enum": ["1", "2"]}}, "properties": {
            "sku": {"type": "string"}, "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "price": {"type": ["number", "null"]}, "gift": {"type": "boolean"}, "size": {"$ref": "#/$defs/Size"},
            "tags": {"type": "array", "items": {"type": "string"}}, "loop": {"$ref": "#/properties/loop"},
        }});
        super::typed(&line.split(' ').map(String::from).collect::<Vec<_>>(), Some(&schema))
    }

    #[test]
    fn values_take_the_type_of_their_key_and_keep_their_digits() {
        assert_eq!(
            typed(
                "sku=1.10 count=123456789012345678901234567890 price=2 gift=true size=1 tags=7 tags=a=b loop=3 more=x"
            )
            .unwrap(),
            r#"{"sku":"1.10","count":123456789012345678901234567890,"price":2,"gift":true,"size":"1","tags":["7","a=b"],"loop":3,"more":"x"}"#
        );
        assert_eq!(typed(r#"tags=["a"] sku:=null count=null"#).unwrap(), r#"{"tags":["a"],"sku":null,"count":null}"#);
    }

    #[test]
    fn a_value_that_does_not_fit_is_refused_by_its_key() {
        for line in ["count=two", "count=1.5", "count=1,\"x\":2", "count=1 count=2", "count:=x", "count"] {
            assert!(typed(line).unwrap_err().contains("count"), "{line}");
        }
    }
}
