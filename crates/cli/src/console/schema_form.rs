//! The fields that a tool's input schema makes, and the arguments that they make once filled in.

use super::fields::Fields;
use crate::arguments;
use mesh_mcp::json::{self, Object};
use serde_json::Value;

/// One property of the schema.
pub(super) struct Field<'a> {
    pub(super) key: &'a str,
    /// The name of its control. It is plain ASCII, since a browser rewrites the line ends in a name.
    pub(super) name: String,
    pub(super) schema: &'a Value,
    pub(super) is_required: bool,
    /// Such as `integer or null`.
    pub(super) type_name: String,
    pub(super) control: Control,
}

pub(super) enum Control {
    /// The JSON of each value to choose from.
    Choice(Vec<String>),
    Text,
    Number,
    Json,
}

pub(super) fn fields(schema: &Value) -> Vec<Field<'_>> {
    let required = schema["required"].as_array().map(Vec::as_slice).unwrap_or_default();
    let mut fields = Vec::new();
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let types = arguments::types(property, schema);
        let mut names: Vec<_> = types.iter().map(|(name, _)| *name).collect();
        if names.is_empty() {
            names.push("any");
        }

        fields.push(Field {
            key,
            name: format!("arg-{}", url::form_urlencoded::byte_serialize(key.as_bytes()).collect::<String>()),
            schema: property,
            is_required: required.iter().any(|name| name == key),
            type_name: names.join(" or "),
            control: control(property, &types),
        });
    }
    fields
}

fn control(property: &Value, types: &[(&str, &Value)]) -> Control {
    if let Some(values) = choices(property, types) {
        return Control::Choice(values);
    }

    let names: Vec<_> = types.iter().map(|(name, _)| *name).filter(|name| *name != "null").collect();
    if names.contains(&"string") {
        return Control::Text;
    }
    if !names.is_empty() && names.iter().all(|name| ["integer", "number"].contains(name)) {
        return Control::Number;
    }
    Control::Json
}

/// Every value that the property allows, if they can be listed.
fn choices(property: &Value, types: &[(&str, &Value)]) -> Option<Vec<String>> {
    let branches = ["oneOf", "anyOf"].into_iter().find_map(|key| property[key].as_array());
    let constants = branches.and_then(|branches| branches.iter().map(|branch| branch.get("const")).collect());
    let mut values: Vec<&Value> = constants.unwrap_or_default();

    // Of several branches with one type only the first is among `types`, so its values may not be all.
    let has_other_branches = branches.is_some_and(|branches| branches.len() > types.len());
    if values.is_empty() && !has_other_branches {
        for (name, part) in types {
            match (*name, part["enum"].as_array(), part.get("const")) {
                (_, Some(listed), _) => values.extend(listed),
                (_, None, Some(constant)) => values.push(constant),
                ("boolean", ..) => values.extend([&Value::Bool(true), &Value::Bool(false)]),
                ("null", ..) => values.push(&Value::Null),
                _ => return None,
            }
        }
    }

    let mut texts = Vec::new();
    for text in values.into_iter().map(|value| json::printable_ascii(&value.to_string())) {
        if !texts.contains(&text) {
            texts.push(text);
        }
    }
    (!texts.is_empty()).then_some(texts)
}

/// The JSON object that a submitted form stands for. An empty field is left out, unless it is a required text.
pub(super) fn arguments(schema: &Value, form: &Fields) -> Result<String, String> {
    let mut object = Object::new();
    for Field { key, name, is_required, control, .. } in fields(schema) {
        // A browser sends every line end as CR LF.
        let text = form.get(&name).replace("\r\n", "\n");
        let is_empty = if matches!(control, Control::Text) { text.is_empty() } else { text.trim().is_empty() };
        if is_empty && !is_required {
            continue;
        }

        let value = match control {
            Control::Text => json::quote(&text),
            _ if is_empty => return Err(format!("{key} is required")),
            Control::Choice(values) if values.contains(&text) => text,
            Control::Choice(_) => return Err(format!("{text} is not among the choices for {key}")),
            // Otherwise a list with a slip in it would pass for one string.
            Control::Json if text.trim_start().starts_with(['[', '{']) && !json::is_valid(&text) => {
                return Err(format!("{key} begins as JSON does, but is not valid JSON"));
            }
            Control::Number | Control::Json => arguments::value(key, &text, schema)?,
        };
        object = object.json(key, &value);
    }
    Ok(object.finish())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn schema() -> Value {
        json!({"required": ["note"], "$defs": {"Size": {"enum": ["s", 2]}}, "properties": {
            "note": {"type": "string"},
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "gift": {"type": "boolean"},
            "size": {"$ref": "#/$defs/Size"},
            "colour": {"oneOf": [{"const": "red", "title": "Red"}, {"const": "blue"}]},
            "open": {"anyOf": [{"type": "string", "enum": ["auto"]}, {"type": "string"}]},
            "tags": {"type": "array", "items": {"type": "string"}},
            "odd\nkey": true,
        }})
    }

    fn submit(query: &str) -> Result<String, String> {
        arguments(&schema(), &Fields::parse(query.as_bytes()))
    }

    #[test]
    fn each_property_gets_the_control_that_can_hold_all_its_values() {
        let schema = schema();
        let controls = fields(&schema).into_iter().map(|field| match field.control {
            Control::Choice(values) => values.join(" "),
            Control::Text => "text".to_owned(),
            Control::Number => "number".to_owned(),
            Control::Json => "json".to_owned(),
        });
        let expected = ["text", "number", "true false", r#""s" 2"#, r#""red" "blue""#, "text", "json", "json"];
        assert_eq!(controls.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn values_keep_their_digits_and_lines_and_empty_fields_are_left_out() {
        assert_eq!(submit("arg-count=+&arg-gift=&arg-open=").unwrap(), r#"{"note":""}"#);
        assert_eq!(
            submit(r#"arg-note=1%0D%0A2&arg-count=123456789012345678901&arg-size=2&arg-tags=a&arg-odd%250Akey=[1]"#)
                .unwrap(),
            r#"{"note":"1\n2","count":123456789012345678901,"size":2,"tags":["a"],"odd\nkey":[1]}"#
        );
    }

    #[test]
    fn a_value_that_does_not_fit_is_refused_by_its_key() {
        for (query, key) in
            [("arg-count=1.5", "count"), (r#"arg-gift=true,"x":1"#, "gift"), ("arg-tags=[\"a\",", "tags")]
        {
            assert!(submit(query).unwrap_err().contains(key), "{query}");
        }
    }
}
