//! The key tables as a JSON Schema, for editors.

use serde_json::{Map, Value, json};

use crate::keys::{Key, Kind, ROOT};

/// The JSON Schema of our own format.
pub fn schema() -> Value {
    let mut root = table(ROOT);
    root["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    root["title"] = json!("mesh-tools configuration");
    let modules = &mut root["properties"]["modules"];
    modules["propertyNames"] = shape(&Kind::Name);
    modules["additionalProperties"]["oneOf"] = json!([{"required": ["command"]}, {"required": ["url"]}]);
    modules["additionalProperties"]["properties"]["on"]["items"]["required"] = json!(["event", "tool"]);
    modules["additionalProperties"]["properties"]["health"]["required"] = json!(["tool"]);
    modules["additionalProperties"]["properties"]["access"]["items"]["required"] = json!(["callers"]);
    root
}

fn table(keys: &[Key]) -> Value {
    let properties: Map<_, _> = keys.iter().map(|key| (key.name.to_owned(), property(key))).collect();
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn property(key: &Key) -> Value {
    let mut property = shape(&key.kind);
    property["description"] = json!(key.help);
    if !key.default.is_empty() {
        property["default"] = serde_json::from_str(key.default).unwrap_or_else(|_| json!(key.default));
    }
    property
}

fn shape(kind: &Kind) -> Value {
    match kind {
        Kind::Text => json!({"type": "string"}),
        Kind::Name => json!({"type": "string", "pattern": "^[A-Za-z0-9_-]{1,64}$"}),
        Kind::Flag => json!({"type": "boolean"}),
        Kind::Count(least, most) => json!({"type": "integer", "minimum": least, "maximum": most}),
        Kind::Duration => json!({"type": "string", "examples": ["500ms", "10s", "5m"]}),
        Kind::Size => json!({"type": ["string", "integer"], "examples": ["512KiB", "16MiB"]}),
        Kind::Choice(choices) => json!({"enum": choices}),
        Kind::List => json!({"type": ["array", "string"], "items": {"type": "string"}}),
        Kind::FlagOrList => json!({"type": ["boolean", "array", "string"], "items": {"type": "string"}}),
        Kind::Variables => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        Kind::Object => json!({"type": "object"}),
        Kind::Lists => json!({"type": "object", "additionalProperties": shape(&Kind::List)}),
        Kind::Table(keys) => table(keys),
        Kind::Named(keys) => json!({"type": "object", "additionalProperties": table(keys)}),
        Kind::Tables(keys) => json!({"type": "array", "items": table(keys)}),
    }
}
