//! What a request of the stateless revision repeats in HTTP headers, so that a proxy can route it without its body.

use crate::json;

/// The key of a property's schema that asks for a header.
pub const ANNOTATION: &str = "x-mcp-header";

/// The member of a method's `params` that the header `Mcp-Name` repeats.
pub fn name_key(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        "tasks/get" | "tasks/update" | "tasks/cancel" => Some("taskId"),
        _ => None,
    }
}

/// An argument of a tool that is repeated in a header.
#[derive(Debug, Clone)]
pub struct Mirror {
    pub header: String,
    path: Vec<String>,
}

impl Mirror {
    /// Those of an input schema, which [`json::mend`] has kept to a safe depth.
    pub fn all_in(schema: &str) -> Vec<Self> {
        mirrors(schema, &[])
    }

    /// Its argument as JSON, unless that is absent or null.
    pub fn value_in<'a>(&self, arguments: Option<&'a str>) -> Option<&'a str> {
        self.path.iter().fold(arguments, |object, key| json::member(object, key))
    }
}

fn mirrors(schema: &str, path: &[String]) -> Vec<Mirror> {
    let mut found = Vec::new();
    if !schema.contains(ANNOTATION) {
        return found;
    }

    for (name, property) in json::member(Some(schema), "properties").and_then(json::entries).unwrap_or_default() {
        let path = [path, &[name]].concat();
        found.extend(mirrors(property, &path));
        if let Some(header) = json::string_member(property, ANNOTATION) {
            found.push(Mirror { header: format!("Mcp-Param-{header}"), path });
        }
    }
    found
}
