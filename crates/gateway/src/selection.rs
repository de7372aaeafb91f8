//! The part of the mesh that a gateway offers.

use crate::names::Target;

/// The part of the mesh that a gateway offers. By default, all of it.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Selection {
    /// If there are any, a tool is offered when one matches its name here, its `owner.tool`, or its module or seat.
    /// Resources, prompts and instructions are offered when one matches their module.
    pub only: Vec<glob::Pattern>,
    /// One module, under its own names.
    pub module: Option<String>,
    /// One node, which then gets every call.
    pub node: Option<String>,
    /// Of the tools, only those that declare `readOnlyHint`.
    pub read_only: bool,
    /// Lists `search_tools`, `describe_tool` and `call_tool` in place of the tools that are offered.
    pub search: bool,
}

impl Selection {
    pub(crate) fn admits(&self, name: &str, target: &Target) -> bool {
        self.only.is_empty() || self.only.iter().any(|pattern| target.is_matched_by(pattern, name))
    }

    pub(crate) fn names_whole(&self, module: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|pattern| pattern.matches(module))
    }
}
