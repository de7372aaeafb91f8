//! What a request asks for, in the terms that rules are written in.

use mesh_mcp::{Listing, Tool, distinct_entries, fold_key, json};
use mesh_protocol::Method;
use std::borrow::Cow;

#[derive(Debug, Clone)]
pub enum Target<'a> {
    /// `listing` is `None` while the module's tools are not known.
    Tool {
        name: &'a str,
        arguments: &'a [u8],
        listing: Option<&'a Listing>,
    },
    Resource {
        uri: Cow<'a, str>,
    },
    Prompt {
        name: Cow<'a, str>,
        arguments: &'a [u8],
    },
    /// One of the lists, which is filtered afterwards.
    Resources,
    Prompts,
    /// Any request about tasks. The dispatcher shows a caller only its own.
    Tasks,
}

impl<'a> Target<'a> {
    /// Reads a method's `params`. The error follows "the params".
    pub fn of_method(method: Method, params: &'a [u8]) -> Result<Self, String> {
        let params = || str::from_utf8(params).map_err(|error| format!("are not UTF-8: {error}"));

        match method {
            Method::ListResources | Method::ListTemplates => Ok(Self::Resources),
            Method::ListPrompts => Ok(Self::Prompts),
            Method::ListTasks | Method::GetTask | Method::TaskResult | Method::UpdateTask | Method::CancelTask => {
                Ok(Self::Tasks)
            }
            Method::ReadResource | Method::Subscribe | Method::Unsubscribe => {
                Ok(Self::Resource { uri: string(params()?, "uri")? })
            }
            Method::GetPrompt => {
                let arguments = member(params()?, "arguments")?.unwrap_or_default();
                Ok(Self::Prompt { name: string(params()?, "name")?, arguments: arguments.as_bytes() })
            }
            Method::Complete => Self::of_reference(member(params()?, "ref")?.ok_or("must have a ref")?),
        }
    }

    /// A bundle may go by whichever of `name` and `uri` it finds, so a reference must have just the one of its type.
    fn of_reference(reference: &'a str) -> Result<Self, String> {
        match (&*string(reference, "type")?, member(reference, "name")?, member(reference, "uri")?) {
            ("ref/prompt", _, None) => Ok(Self::Prompt { name: string(reference, "name")?, arguments: b"" }),
            ("ref/resource", None, _) => Ok(Self::Resource { uri: string(reference, "uri")? }),
            _ => Err("must refer to a prompt by its name, or to a resource by its uri".to_owned()),
        }
    }

    /// The tool's name, the prompt's, or the resource's URI.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Tool { name, .. } => Some(name),
            Self::Resource { uri: name } | Self::Prompt { name, .. } => Some(name),
            Self::Resources | Self::Prompts | Self::Tasks => None,
        }
    }

    /// The tool as it is listed.
    pub(crate) fn listed(&self) -> Option<&'a Tool> {
        let Self::Tool { name, listing, .. } = self else { return None };
        (*listing)?.tools.iter().find(|tool| tool.name == *name)
    }

    /// What a refusal says that the caller may not do.
    pub(crate) fn describe(&self, module: &str) -> String {
        let name = format!("{:.200}", self.name().unwrap_or_default());
        match self {
            Self::Tool { .. } => format!("call {module}.{}", name.escape_debug()),
            Self::Resource { .. } => format!("use the resource {name:?} of {module}"),
            Self::Prompt { .. } => format!("use the prompt {name:?} of {module}"),
            Self::Resources => format!("list the resources of {module}"),
            Self::Prompts => format!("list the prompts of {module}"),
            Self::Tasks => format!("use the tasks of {module}"),
        }
    }
}

/// A member's value, unless the bundle could find another under that key.
fn member<'a>(object: &'a str, key: &str) -> Result<Option<&'a str>, String> {
    match distinct_entries(object)?.into_iter().find(|(given, _)| fold_key(given) == key) {
        Some((given, _)) if given != key => Err(format!("have {given:?} for {key:?}")),
        found => Ok(found.map(|(_, value)| value).filter(|value| *value != "null")),
    }
}

fn string<'a>(object: &'a str, key: &str) -> Result<Cow<'a, str>, String> {
    member(object, key)?.and_then(json::string).ok_or_else(|| format!("must have a string as {key}"))
}
