//! One tool as clients see it: as its bundle wrote it, apart from what the official TypeScript client would refuse.

use super::{entry, output_schema};
use crate::revision::Era;
use mesh_client::ToolEntry;
use mesh_mcp::json::{self, Object};
use mesh_mcp::mirror::Mirror;
use serde_json::value::RawValue;

pub(crate) struct Description {
    /// All members but its name and the next two.
    members: Object,
    output: Option<String>,
    execution: Option<String>,
    /// Whether its output is an object, as the older era demands.
    has_object_output: bool,
    is_stateless: bool,
    pub(super) is_read_only: bool,
    pub(super) requires_task: bool,
    pub(super) mirrors: Vec<Mirror>,
    /// What was changed, for the log.
    pub(super) mended: Vec<String>,
}

impl Description {
    /// `is_stateless` is the era of its bundle.
    pub(super) fn new(tool: &ToolEntry<Box<RawValue>>, is_stateless: bool) -> Self {
        let mut mended = Vec::new();
        let mut members = Object::new();
        for (key, text) in [("title", &tool.title), ("description", &tool.description)] {
            members = members.optional(key, text.as_deref().map(json::quote).as_deref());
        }

        let input = tool.input.as_deref().map(|schema| readable("inputSchema", schema, &mut mended));
        let input = object_schema("inputSchema", input.as_deref().unwrap_or(r#"{"type":"object"}"#), &mut mended);
        members = members.json("inputSchema", &input);

        let annotations = tool.annotations.as_deref().and_then(|hints| annotations(hints, &mut mended));
        members = members.optional("annotations", annotations.as_deref());

        let mut execution = None;
        for (key, value) in &tool.other {
            let value = readable(key, value, &mut mended);
            if !entry::is_fit(key, &value) {
                mended.push(format!("left out its malformed {key:.80}"));
            } else if key == "execution" {
                execution = Some(value);
            } else {
                members = members.json(key, &value);
            }
        }

        let output = tool.output.as_deref().and_then(|schema| output(schema, is_stateless, &mut mended));
        Self {
            members,
            has_object_output: output.as_deref().is_some_and(describes_object),
            output,
            is_stateless,
            is_read_only: json::member(annotations.as_deref(), "readOnlyHint") == Some("true"),
            requires_task: json::member(execution.as_deref(), "taskSupport")
                .is_some_and(|word| json::display(word) == "required"),
            execution,
            mirrors: Mirror::all_in(&input),
            mended,
        }
    }

    pub(super) fn entry(&self, name: &str, era: Era) -> String {
        let output = self.output.as_deref().filter(|_| self.has_object_output || era == Era::Stateless);
        // A client can begin a task only at a bundle of its own era.
        let execution = self.execution.as_deref().filter(|_| self.is_stateless == (era == Era::Stateless));

        let entry = Object::new().string("name", name).extend(self.members.members());
        entry.optional("outputSchema", output).optional("execution", execution).finish()
    }
}

fn readable(key: &str, value: &RawValue, mended: &mut Vec<String>) -> String {
    let readable = json::mend(value.get());
    if readable != value.get() {
        mended.push(format!("its {key:.80} has half a surrogate pair, a number out of range or over 100 levels"));
    }
    readable
}

fn annotations(hints: &RawValue, mended: &mut Vec<String>) -> Option<String> {
    let hints = readable("annotations", hints, mended);
    let Some(entries) = json::entries(&hints) else {
        mended.push("left out its annotations, which are no object".to_owned());
        return None;
    };

    let unfit = entries.iter().filter(|(key, value)| !entry::is_fit(key, value));
    let unfit: Vec<_> = unfit.map(|(key, _)| (key.as_str(), None)).collect();
    if unfit.is_empty() {
        return Some(hints);
    }
    mended.push(format!("left out its malformed annotation {}", unfit[0].0));
    Some(json::with_members(&hints, &unfit))
}

fn describes_object(schema: &str) -> bool {
    json::string_member(schema, "type").as_deref() == Some("object")
}

fn output(schema: &RawValue, is_stateless: bool, mended: &mut Vec<String>) -> Option<String> {
    let mut schema = readable("outputSchema", schema, mended);
    // In the older era the output is an object, whether or not the schema says so.
    let is_object = describes_object(&schema) || (!is_stateless && json::members(&schema, ["type"]) == Some([None]));
    if is_object {
        schema = object_schema("outputSchema", &schema, mended);
    }

    // The client keeps compiled schemas by this, and would hold a result against another tool's schema with the same.
    if json::member(Some(&schema), "$id").is_some() {
        schema = json::with_members(&schema, &[("$id", None)]);
        mended.push("left out the $id of its outputSchema".to_owned());
    }

    match output_schema::check(&json::to_value(&schema)) {
        Ok(()) => Some(schema),
        Err(why) => {
            mended.push(format!("left out its outputSchema, which a client may fail to compile: {why}"));
            None
        }
    }
}

/// A schema whose top level has the shape that MCP demands of an object's. It allows what it did, where that was clear.
fn object_schema(which: &str, schema: &str, mended: &mut Vec<String>) -> String {
    let entries = json::entries(schema).unwrap_or_default();
    let is_list_of_strings =
        |value| json::elements(value).is_some_and(|all| all.iter().all(|name| name.starts_with('"')));

    let mut changes = Vec::new();
    if !describes_object(schema) {
        changes.push(("type", Some("\"object\"".to_owned())));
    }
    for (key, value) in &entries {
        match key.as_str() {
            "$schema" if !value.starts_with('"') => changes.push(("$schema", None)),
            "required" if !is_list_of_strings(value) => changes.push(("required", None)),
            "properties" => match json::entries(value) {
                Some(properties) if properties.iter().all(|(_, schema)| schema.starts_with('{')) => {}
                properties => changes.push(("properties", properties.map(|properties| as_objects(&properties)))),
            },
            _ => {}
        }
    }
    if changes.is_empty() {
        return schema.to_owned();
    }

    let keys: Vec<_> = changes.iter().map(|(key, _)| *key).collect();
    mended.push(format!("mended {} in its {which}", keys.join(" and ")));
    let changes: Vec<_> = changes.iter().map(|(key, value)| (*key, value.as_deref())).collect();
    json::with_members(if entries.is_empty() { "{}" } else { schema }, &changes)
}

fn as_objects(properties: &[(String, &str)]) -> String {
    let mut object = Object::new();
    for (name, schema) in properties {
        let schema = match *schema {
            "false" => r#"{"not":{}}"#,
            schema if schema.starts_with('{') => schema,
            _ => "{}",
        };
        object = object.json(name, schema);
    }
    object.finish()
}
