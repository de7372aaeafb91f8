//! Gemini CLI's `settings.json`: the common format with `$NAME`, and lists that switch servers and tools off.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::Path;

use config::ValueKind;

use super::references::{Predefined, push_reference, variable_at};
use super::server::{Client, Server};
use super::timeout::Unit;
use super::tools::{for_a_model, names_at, under};
use crate::budget::Budget;
use crate::document::{self, Table, as_table, as_text, get, lookup};
use crate::environment::Environment;

/// Where `gemini mcp disable` keeps its choices, beside the user's settings.
const SWITCHES_FILE: &str = "mcp-server-enablement.json";

// Each setting, then its name in older versions.
const ALLOWED: [&[&str]; 2] = [&["mcp", "allowed"], &["allowMCPServers"]];
const EXCLUDED: [&[&str]; 2] = [&["mcp", "excluded"], &["excludeMCPServers"]];
const EXCLUDED_TOOLS: [&[&str]; 2] = [&["tools", "exclude"], &["excludeTools"]];

/// Whether a file with these `mcpServers` is Gemini CLI's, by its name or by keys that only Gemini CLI has.
pub(super) fn owns(file: &Path, root: &Table, servers: &Table) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    let is_in = |folder: &str| file.parent().is_some_and(|dir| dir.ends_with(folder));
    let is_settings = name == "settings.json" && ![".claude", ".vscode", ".cursor"].into_iter().any(is_in);
    if is_settings || name.contains("gemini") || is_in(".gemini") {
        return true;
    }

    let has_schema = get(root, "$schema").and_then(as_text).is_some_and(|url| url.contains("gemini"));
    let has_setting = [ALLOWED, EXCLUDED, EXCLUDED_TOOLS].concat().iter().any(|path| lookup(root, path).is_some());
    let has_key = |entry: &Table| ["includeTools", "excludeTools", "trust"].iter().any(|key| entry.contains_key(*key));
    has_schema || has_setting || servers.values().filter_map(as_table).any(has_key)
}

pub(super) struct Gemini {
    allowed: Option<BTreeSet<String>>,
    /// Why a server is off, by its name in lower case.
    off: BTreeMap<String, &'static str>,
    /// Tools that are excluded from every server.
    tools_anywhere: Vec<String>,
    /// Tools that are excluded by a name that has their server's in it.
    tools_by_server: BTreeMap<String, ()>,
}

impl Gemini {
    pub(super) fn read(root: &Table, file: &Path, budget: &mut Budget) -> Result<Self, String> {
        let mut off = BTreeMap::new();
        for name in setting(root, EXCLUDED)?.unwrap_or_default() {
            off.insert(normal(&name), "it is in `mcp.excluded`");
        }
        for (name, state) in document::read_beside(file, SWITCHES_FILE, budget)? {
            let enabled = as_table(&state).and_then(|state| get(state, "enabled"));
            if enabled.is_some_and(|enabled| matches!(enabled.kind, ValueKind::Boolean(false))) {
                off.insert(normal(&name), "it is disabled in mcp-server-enablement.json");
            }
        }

        let tools = setting(root, EXCLUDED_TOOLS)?.unwrap_or_default();
        // `name(arguments)` restricts the commands of Gemini CLI's own shell tool.
        let tools = tools.into_iter().filter(|tool| !tool.contains('('));
        let (by_server, anywhere): (Vec<_>, _) =
            tools.partition(|tool| tool.starts_with("mcp_") || tool.contains("__"));
        Ok(Self {
            allowed: setting(root, ALLOWED)?.map(|names| names.iter().map(|name| normal(name)).collect()),
            off,
            tools_anywhere: anywhere,
            tools_by_server: by_server.into_iter().map(|tool| (tool, ())).collect(),
        })
    }

    fn exclude_tools(&self, server: &mut Server) -> Result<(), String> {
        let name = for_a_model(server.name, "-.:");
        let mut tools: Vec<_> = self.tools_anywhere.iter().map(String::as_str).collect();
        for prefix in [format!("mcp_{name}_"), format!("{name}__")] {
            tools.extend(under(&self.tools_by_server, &prefix).into_iter().map(|(tool, ())| tool));
        }
        server.rules_applied += tools.len();

        if tools.contains(&"*") || self.tools_by_server.contains_key("mcp_*") {
            return Err("`tools.exclude` hides all its tools".into());
        }
        for tool in tools {
            server.tools.deny_name(tool);
        }
        Ok(())
    }
}

impl Client for Gemini {
    fn adapt(&self, server: &mut Server) -> Result<(), String> {
        let name = normal(server.name);
        if self.allowed.as_ref().is_some_and(|allowed| !allowed.contains(&name)) {
            return Err("it is not in `mcp.allowed`".into());
        }
        if let Some(reason) = self.off.get(&name) {
            return Err((*reason).into());
        }
        self.exclude_tools(server)?;
        server.read_timeout("timeout", Unit::Milliseconds);

        let env = server.env;
        let predefined = Predefined::new(server.file, server.workspace, env);
        let mut keys_with_unset = BTreeSet::new();
        server.rewrite(|key, text| {
            let (template, has_unset) = expand(text, key == "env", env, &predefined)?;
            if has_unset {
                keys_with_unset.insert(key);
            }
            predefined.fill_in(&template)
        })?;

        // What looks like a name may be the end of a password, so it is not quoted.
        for key in keys_with_unset {
            let outcome = if key == "env" { "becomes empty" } else { "stays as written" };
            server.notes.push(format!("`{key}` names a variable that is not set, which {outcome}, as in Gemini CLI"));
        }
        Ok(())
    }
}

fn setting(root: &Table, [current, older]: [&[&str]; 2]) -> Result<Option<Vec<String>>, String> {
    Ok(names_at(root, current)?.or(names_at(root, older)?))
}

fn normal(server: &str) -> String {
    server.trim().to_lowercase()
}

/// Turns `$NAME` into `${NAME}`. Either form of a variable that is not set is dropped in `env`, and is text elsewhere.
/// Returns the template, and whether it had such a variable.
fn expand(text: &str, in_env: bool, env: &Environment, predefined: &Predefined) -> Result<(String, bool), String> {
    let mut template = String::new();
    let mut has_unset = false;
    let mut rest = text;
    while let Some(start) = rest.find('$') {
        template.push_str(&rest[..start]);
        rest = &rest[start..];

        let Some((name, after)) = variable_at(rest).filter(|_| !predefined.begins(rest)) else {
            let plain = if rest.starts_with("$${") { "$${" } else { "$" };
            template.push_str(plain);
            rest = &rest[plain.len()..];
            continue;
        };
        let written = &rest[..rest.len() - after.len()];
        rest = after;

        if env.contains_key(OsStr::new(name)) {
            push_reference(&mut template, &format!("${{{name}}}"))?;
        } else if in_env && template.ends_with('\\') {
            // Gemini CLI undoes this escape only for a variable that is not set.
            template.pop();
            template.push_str(&written.replace("${", "$${"));
        } else {
            has_unset = true;
            if !in_env {
                template.push_str(&written.replace("${", "$${"));
            }
        }
    }
    Ok((template + rest, has_unset))
}
