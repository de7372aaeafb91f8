//! Goose's `extensions`, in its `config.yaml` or in a recipe.

use std::collections::BTreeMap;
use std::path::Path;

use config::ValueKind;

use super::references::{Found, escape, is_name, to_template, variable_at};
use super::server::{Client, Server};
use super::timeout::Unit;
use super::tools::{for_a_model, names_at, under};
use crate::budget::Budget;
use crate::document::{self, Table, as_table, as_text, get};

/// Where Goose keeps the user's choices about single tools, beside `config.yaml`.
const PERMISSIONS_FILE: &str = "permission.yaml";

pub(super) struct Goose {
    /// By `EXTENSION__TOOL`.
    never_allowed: BTreeMap<String, ()>,
}

impl Goose {
    pub(super) fn read(file: &Path, budget: &mut Budget) -> Result<Self, String> {
        let permissions = document::read_beside(file, PERMISSIONS_FILE, budget)?;
        let tools = names_at(&permissions, &["user", "never_allow"]);
        let tools = tools.map_err(|problem| format!("{PERMISSIONS_FILE}: {problem}"))?;
        Ok(Self { never_allowed: tools.into_iter().flatten().map(|tool| (tool, ())).collect() })
    }
}

impl Client for Goose {
    fn adapt(&self, server: &mut Server) -> Result<(), String> {
        if !server.is_remote && server.text("type").is_some_and(|kind| kind != "stdio") {
            return Err("its `type` is not `stdio`, so only Goose can run it".into());
        }

        let name: String = server.text("name").unwrap_or(server.name).split_whitespace().collect();
        let prefix = for_a_model(&name, "-").to_lowercase() + "__";
        for (tool, ()) in under(&self.never_allowed, &prefix) {
            server.tools.deny_name(tool);
            server.rules_applied += 1;
        }

        server.rename("cmd", "command");
        server.rename("envs", "env");
        server.read_timeout("timeout", Unit::Seconds);
        if server.is_remote {
            let given = server.get("env").and_then(as_table).cloned().unwrap_or_default();
            return server.rewrite(|_, text| to_template(text, |rest| Ok(reference_at(rest, &given))));
        }

        server.take_literally()?;
        add_secrets(server)
    }
}

/// In a URL or a header, `$NAME` and `${NAME}` are one of the entry's `envs`, or else the node's variable.
fn reference_at<'a>(text: &'a str, given: &Table) -> Found<'a> {
    let (name, after) = variable_at(text)?;
    let value = get(given, name).and_then(as_text).map_or_else(|| format!("${{{name}}}"), escape);
    Some((value, after))
}

/// Goose looks for each of `env_keys` in its environment, and then in a keyring that we cannot read.
fn add_secrets(server: &mut Server) -> Result<(), String> {
    let names = names_at(&server.entry, &["env_keys"])?.unwrap_or_default();
    if !names.iter().all(|name| is_name(name)) {
        return Err("`env_keys` takes only the names of variables: put values in `envs`".into());
    }

    if server.get("env").is_none() {
        server.entry.insert("env".into(), Table::new().into());
    }
    // Anything but a table is the file's mistake, which reading the module will report.
    if let ValueKind::Table(env) = &mut server.entry["env"].kind {
        for name in names {
            let reference = format!("${{{name}}}");
            env.entry(name).or_insert(reference.into());
        }
    }
    Ok(())
}
