//! Zed's `context_servers`, and the tools that its default profile and its permissions switch off.

use std::collections::BTreeMap;
use std::time::Duration;

use config::{Value, ValueKind};
use glob::Pattern;

use super::server::{Client, Server};
use super::timeout::{self, Unit};
use super::tools::under;
use crate::document::{Table, as_table, as_text, get, lookup};

/// Zed counts seconds now, and once counted milliseconds.
const UNIT: Unit = Unit::LikelySeconds;

pub(super) struct Zed {
    timeout: Option<Duration>,
    profile_name: String,
    /// The profile's `context_servers`.
    presets: Table,
    enabled_by_default: bool,
    /// Whether each tool may be called, by `mcp:SERVER:TOOL`.
    permitted: BTreeMap<String, bool>,
    permitted_by_default: bool,
}

impl Zed {
    pub(super) fn read(root: &Table) -> Result<Self, String> {
        let profile_name = lookup(root, &["agent", "default_profile"]).and_then(as_text).unwrap_or("write");
        let profile = |key| lookup(root, &["agent", "profiles", profile_name, key]);
        let enabled_by_default = match profile("enable_all_context_servers") {
            Some(value) => switch("enable_all_context_servers", value)?,
            // Of Zed's own profiles, only this one has them on.
            None => profile_name == "write",
        };

        let permissions = |key| lookup(root, &["agent", "tool_permissions", key]);
        let mut permitted = BTreeMap::new();
        for (tool, rule) in permissions("tools").and_then(as_table).into_iter().flatten() {
            if let Some(mode) = as_table(rule).and_then(|rule| get(rule, "default")).and_then(as_text) {
                permitted.insert(tool.clone(), mode != "deny");
            }
        }

        Ok(Self {
            timeout: get(root, "context_server_timeout").and_then(|value| timeout::read(value, UNIT).0),
            profile_name: profile_name.chars().take(64).collect(),
            presets: profile("context_servers").and_then(as_table).cloned().unwrap_or_default(),
            enabled_by_default,
            permitted,
            permitted_by_default: permissions("default").and_then(as_text) != Some("deny"),
        })
    }

    /// A tool is offered if the profile enables it and the permissions do not deny it.
    fn filter_tools(&self, server: &mut Server) -> Result<(), String> {
        let mut enabled = BTreeMap::new();
        for (tool, value) in lookup(&self.presets, &[server.name, "tools"]).and_then(as_table).into_iter().flatten() {
            enabled.insert(tool.as_str(), switch(tool, value)?);
        }
        let permitted: BTreeMap<_, _> = under(&self.permitted, &format!("mcp:{}:", server.name)).into_iter().collect();

        let mut offered = BTreeMap::new();
        for tool in enabled.keys().chain(permitted.keys()) {
            let is_enabled = enabled.get(tool).copied().unwrap_or(self.enabled_by_default);
            let is_permitted = permitted.get(tool).map_or(self.permitted_by_default, |permitted| **permitted);
            offered.insert(Pattern::escape(tool), is_enabled && is_permitted);
        }
        let those = |wanted: bool| offered.keys().filter(|tool| offered[*tool] == wanted).cloned().collect();

        if self.enabled_by_default && self.permitted_by_default {
            server.tools.deny = those(false);
        } else {
            server.tools.allow = Some(those(true));
        }
        if server.tools.allows_nothing() {
            let profile = &self.profile_name;
            return Err(format!(
                "the default profile {profile:?} and `agent.tool_permissions` allow none of its tools"
            ));
        }
        Ok(())
    }
}

impl Client for Zed {
    fn adapt(&self, server: &mut Server) -> Result<(), String> {
        // Older versions have `path`, `args` and `env` in a table under `command`.
        if let Some(command) = server.get("command").and_then(as_table).cloned() {
            server.entry.shift_remove("command");
            server.entry.extend(command);
            server.rename("path", "command");
        }
        let is_extension = server.get("settings").is_some() || server.text("source") == Some("extension");
        if is_extension && !server.is_remote && server.get("command").is_none() {
            return Err("it is an extension, which only Zed can start".into());
        }

        self.filter_tools(server)?;
        server.timeout = self.timeout;
        server.read_timeout("timeout", UNIT);
        server.take_literally()
    }
}

fn switch(key: &str, value: &Value) -> Result<bool, String> {
    match value.kind {
        ValueKind::Boolean(on) => Ok(on),
        _ => Err(format!("`{key}` in the default profile must be true or false")),
    }
}
