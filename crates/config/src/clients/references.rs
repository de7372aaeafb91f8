//! Rewrites a client's references to variables in our own `${…}` syntax.

use std::ffi::OsStr;
use std::path::Path;

use crate::environment::Environment;

/// `text` as a template with no references.
pub(super) fn escape(text: &str) -> String {
    text.replace("${", "$${")
}

pub(super) fn escape_path(path: &Path) -> String {
    escape(&path.to_string_lossy())
}

/// The letters, digits and `_` that `text` begins with, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len()))
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && split_name(text).1.is_empty()
}

/// The name in the `$NAME` or `${NAME}` that `text` begins with, and what follows.
pub(super) fn variable_at(text: &str) -> Option<(&str, &str)> {
    let (name, after) = match text.strip_prefix("${") {
        Some(inside) => {
            let (name, after) = split_name(inside);
            (name, after.strip_prefix('}')?)
        }
        None => split_name(text.strip_prefix('$')?),
    };
    is_name(name).then_some((name, after))
}

/// Adds a reference to a template. After a `$`, it would be read as the escape `$${`.
pub(super) fn push_reference(template: &mut String, reference: &str) -> Result<(), String> {
    if template.ends_with('$') {
        return Err(
            "a `$` directly before a reference cannot be passed on (remove it, or put it in the variable)".into()
        );
    }
    template.push_str(reference);
    Ok(())
}

/// A client's reference in our syntax, and the text that follows it.
pub(super) type Found<'a> = Option<(String, &'a str)>;

/// `text` as a template whose only references are those that `reference_at` finds at the start of what it is given.
pub(super) fn to_template(
    text: &str,
    reference_at: impl for<'a> Fn(&'a str) -> Result<Found<'a>, String>,
) -> Result<String, String> {
    let mut template = String::new();
    let mut literal = String::new();
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        if let Some((reference, after)) = reference_at(rest)? {
            template.push_str(&escape(&std::mem::take(&mut literal)));
            push_reference(&mut template, &reference)?;
            rest = after;
        } else {
            literal.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    Ok(template + &escape(&literal))
}

/// The variables that editors and agents fill in themselves.
pub(super) struct Predefined(Vec<(String, String)>);

impl Predefined {
    pub(super) fn new(file: &Path, workspace: &Path, env: &Environment) -> Self {
        let mut variables = vec![
            ("userHome", "${HOME}".to_owned()),
            ("pathSeparator", "/".to_owned()),
            ("/", "/".to_owned()),
            ("workspaceFolderBasename", escape_path(workspace.file_name().unwrap_or_default().as_ref())),
            ("workspaceFolder", escape_path(workspace)),
        ];

        // The folder of a Claude Code plugin or a Gemini CLI extension, unless the operator has said where it is.
        for name in ["CLAUDE_PLUGIN_ROOT", "extensionPath"] {
            if !env.contains_key(OsStr::new(name)) {
                variables.push((name, escape_path(file.parent().unwrap_or(file))));
            }
        }
        Self(variables.into_iter().map(|(name, value)| (format!("${{{name}}}"), value)).collect())
    }

    /// Whether `text` begins with a reference to one of them.
    pub(super) fn begins(&self, text: &str) -> bool {
        self.0.iter().any(|(reference, _)| text.starts_with(reference))
    }

    pub(super) fn fill_in(&self, text: &str) -> Result<String, String> {
        for kind in ["${input:", "${command:", "${config:"] {
            if let Some((name, _)) = text.split_once(kind).and_then(|(_, rest)| rest.split_once('}')) {
                return Err(format!("only an editor can fill in {kind}{name}}} (write ${{env:NAME}} there)"));
            }
        }

        let mut text = text.to_owned();
        for (reference, value) in &self.0 {
            text = text.replace(reference, value);
        }
        Ok(text)
    }
}
