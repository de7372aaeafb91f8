//! A record as it waits for its sink, and the line of JSON that it becomes there.

use mesh_access::Target;
use mesh_mcp::json::{self, Object};
use mesh_protocol::audit::{self, AuditRecord};
use mesh_protocol::{ErrorKind, Method, Origin, TraceId};
use mesh_supervisor::Audited;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// As much of a tool's name or a URI as a record has.
pub(super) const LONGEST_NAME: usize = 1024;
/// Larger arguments are left out, and a note takes their place.
const LARGEST_ARGUMENTS: usize = 64 * 1024;
const DEEPEST_ARGUMENTS: usize = 32;
/// What an entry counts for beside its texts.
const OVERHEAD: usize = 256;

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) time: SystemTime,
    /// `None` for an operator's command.
    pub(super) origin: Option<Origin>,
    pub(super) module: Option<Arc<str>>,
    pub(super) what: What,
    pub(super) failure: Option<ErrorKind>,
    pub(super) duration: Duration,
    pub(super) trace_id: Option<TraceId>,
    pub(super) audited: Audited,
}

#[derive(Clone)]
pub(super) enum What {
    Tool(Box<str>),
    Method(Method),
    Command(Box<str>),
}

/// What all of a node's records have in common.
#[derive(Clone)]
pub(super) struct Format {
    pub(super) node: String,
    pub(super) has_arguments: bool,
}

impl Entry {
    /// About how much memory it holds.
    pub(super) fn size(&self) -> usize {
        let name = if let What::Tool(name) = &self.what { name.len() } else { 0 };
        let groups: usize = self.origin.iter().flat_map(Origin::groups).map(String::len).sum();
        OVERHEAD + name + groups + self.body().len()
    }

    fn body(&self) -> &[u8] {
        self.audited.body.as_deref().unwrap_or_default()
    }

    /// Appends it as one line of ASCII, without the line's end.
    pub(super) fn write(&self, format: &Format, out: &mut Vec<u8>) {
        let (method, tool) = match &self.what {
            What::Tool(name) => ("tools/call".into(), Some(Cow::Borrowed(&**name)).filter(|name| !name.is_empty())),
            What::Method(method) => (method.name().into(), self.target(*method).map(Cow::Owned)),
            What::Command(verb) => (format!("ctl/{verb}").into(), None),
        };
        let record = AuditRecord {
            format: audit::FORMAT,
            time: crate::timestamp(self.time).into(),
            node: format.node.as_str().into(),
            caller: self.origin.as_ref().map_or(audit::OPERATOR, Origin::name).into(),
            via: self.origin.as_ref().and_then(Origin::via).map(Cow::Borrowed),
            module: self.module.as_deref().map(Cow::Borrowed),
            method,
            tool,
            outcome: self.failure.map_or(audit::OK.into(), |kind| kind.to_string().into()),
            duration_ms: mesh_protocol::recent::millis(self.duration),
            version: self.audited.version().map(|version| version[..version.floor_char_boundary(LONGEST_NAME)].into()),
            trace_id: self.trace_id.map(|id| id.to_string().into()),
            arguments: if format.has_arguments && self.origin.is_some() { self.arguments() } else { None },
        };

        let start = out.len();
        // Neither this type nor a `Vec` can fail.
        let _ = serde_json::to_writer(&mut *out, &record);

        // Otherwise a name could hold what some readers take for a line's end, or a terminal for a command.
        if !out[start..].iter().all(|byte| (b' '..=b'~').contains(byte)) {
            let line = out.split_off(start);
            out.extend(json::printable_ascii(&String::from_utf8_lossy(&line)).bytes());
        }
    }

    /// The resource's URI or the prompt's name.
    fn target(&self, method: Method) -> Option<String> {
        let target = Target::of_method(method, self.body()).ok()?;
        Some(format!("{:.LONGEST_NAME$}", self.audited.mask(target.name()?)))
    }

    fn arguments(&self) -> Option<Box<RawValue>> {
        let body = self.body().trim_ascii();
        let text = match str::from_utf8(body) {
            _ if body.len() > LARGEST_ARGUMENTS => json::quote(&format!("({} bytes, left out)", body.len())),
            Ok("") => "{}".to_owned(),
            Ok(text) if json::is_valid(text) => mask_members(&self.audited.mask_json(&json::one_line(text)), 0),
            _ => json::quote(&format!("({} bytes that are no JSON)", body.len())),
        };
        RawValue::from_string(json::mend(&text)).ok()
    }
}

/// Masks the value of each member whose name, such as `password` or `apiKey`, says that it is a secret.
fn mask_members(value: &str, depth: usize) -> String {
    if depth > DEEPEST_ARGUMENTS {
        return json::quote("(nested too deeply, left out)");
    }
    if let Some(elements) = json::elements(value) {
        return json::array(elements.into_iter().map(|element| mask_members(element, depth + 1)));
    }
    let Some(members) = json::entries(value) else { return value.to_owned() };

    let mut object = Object::new();
    for (key, value) in members {
        // A bare `key` is nearly always the name of something in a store.
        let is_secret = mesh_config::looks_secret(&key) && !["key", "keys"].contains(&key.as_str());
        object =
            if is_secret { object.string(&key, "***") } else { object.json(&key, &mask_members(value, depth + 1)) };
    }
    object.finish()
}
