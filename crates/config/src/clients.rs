//! The server lists of MCP clients, turned into our own module tables.
//! An entry that we cannot serve as its client would becomes a note, and the rest still run.

mod common;
mod continue_dev;
mod gemini;
mod goose;
mod lists;
mod opencode;
mod references;
mod remote;
mod server;
mod slips;
mod timeout;
mod tools;
mod zed;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use config::{Value, ValueKind};

use self::lists::{Format, List};
use self::server::{Client, Server};
use crate::budget::{Budget, Size};
use crate::document::{Table, as_table, as_text, get, join};
use crate::environment::Environment;
use crate::keys::{self, Key};
use crate::section::Section;
use crate::{ConfigError, ModuleConfig};

/// A file that may be a client's.
pub(crate) struct ClientsFile<'a> {
    pub(crate) path: &'a Path,
    pub(crate) env: &'a Environment,
    /// Whether entries that are a URL are served.
    pub(crate) includes_remote: bool,
    pub(crate) notes: &'a mut Vec<String>,
    pub(crate) budget: &'a mut Budget,
}

impl ClientsFile<'_> {
    /// Returns the servers that `root` lists for a client, and drops that client's keys from it.
    pub(crate) fn take_servers(&mut self, root: &mut Table, ours: &[Key]) -> Result<Vec<(String, Table)>, ConfigError> {
        let per_project = self.skip_projects(root)?;
        let (lists, unread) = lists::take(root, self.path, ours);
        for key in unread {
            self.note(format!("`{key}` is not read, since the file has another list of servers"))?;
        }

        let mut servers = Vec::new();
        for list in &lists {
            self.read_list(list, root, &mut servers)?;
        }

        // A file with `modules` is ours, and a mistyped key in it must still be an error.
        if root.contains_key("modules") {
            return Ok(servers);
        }
        if per_project || !lists.is_empty() {
            // Zed has a table `node`, for Node.js.
            let is_zeds = |name: &str, value: &Value| name == "node" && as_table(value).is_some();
            root.retain(|name, value| ours.iter().any(|key| key.name == name) && !is_zeds(name, value));
        } else if let Some((key, problem)) = slips::at_top_level(root) {
            return Err(ConfigError::new(self.path.display(), &join("", key), problem));
        }
        Ok(servers)
    }

    /// Names the servers that Claude Code keeps for single projects. Returns whether the file has such a list.
    fn skip_projects(&mut self, root: &Table) -> Result<bool, ConfigError> {
        let mut found = false;
        for (project, settings) in get(root, "projects").and_then(as_table).into_iter().flatten() {
            let servers = as_table(settings).and_then(|settings| get(settings, "mcpServers")).and_then(as_table);
            let Some(servers) = servers else { continue };

            found = true;
            for name in servers.keys() {
                self.note(format!("{name:?} is skipped: it belongs to the project {project:?}"))?;
            }
        }
        Ok(found)
    }

    fn read_list(&mut self, list: &List, root: &Table, servers: &mut Vec<(String, Table)>) -> Result<(), ConfigError> {
        let path = self.path;
        let refusal = |problem: &str| ConfigError::new(path.display(), list.key, problem);
        let entries = named_entries(&list.servers).ok_or_else(|| refusal("must be a table of servers"))?;
        let client = self.client(list, root);

        let mut seen = BTreeSet::new();
        for (name, entry) in &entries {
            let mut server = Server::new(name, path, self.env);
            let table = match &client {
                Ok(_) if !seen.insert(name) => Err("an earlier entry has the same name".into()),
                Ok(client) => server.translate(entry, client.as_ref(), self.includes_remote),
                // The file has restrictions that we cannot read, and they may be about this server.
                Err(problem) => Err(problem.clone()),
            };
            self.budget.spend_values(server.rules_applied).map_err(|problem| refusal(&problem))?;

            match table.and_then(|table| self.check(table, join(list.key, name))) {
                Ok(table) => {
                    for note in server.notes {
                        self.note(format!("{name:?}: {note}"))?;
                    }
                    servers.push((name.clone(), table));
                }
                Err(reason) => self.note(format!("{name:?} is skipped: {reason}"))?,
            }
        }
        Ok(())
    }

    /// Reads the settings beside the list that apply to its servers.
    fn client(&mut self, list: &List, root: &Table) -> Result<Box<dyn Client>, String> {
        Ok(match list.format {
            Format::Common => Box::new(common::Common),
            Format::Continue => Box::new(continue_dev::Continue),
            Format::Gemini => Box::new(gemini::Gemini::read(root, self.path, self.budget)?),
            Format::Goose => Box::new(goose::Goose::read(self.path, self.budget)?),
            Format::Opencode => Box::new(opencode::Opencode::read(root)?),
            Format::Zed => Box::new(zed::Zed::read(root)?),
        })
    }

    fn check(&self, table: Table, at: String) -> Result<Table, String> {
        Section::new(self.path, self.env, at, Some(&table), keys::MODULE)
            .and_then(|section| ModuleConfig::read("", &section, Duration::ZERO))
            .map_err(|error| format!("{}: {}", error.key, error.problem))?;
        Ok(table)
    }

    /// Notes repeat names from the file, so they count against its limits.
    fn note(&mut self, text: String) -> Result<(), ConfigError> {
        let note = format!("{}: {text}", self.path.display());
        let spent = self.budget.spend(Size { values: 0, bytes: note.len() });
        self.notes.push(note);
        spent.map_err(|problem| ConfigError::new(self.path.display(), "", format!("naming its faults {problem}")))
    }
}

/// The entries of a table, or those of a list by their `name`.
fn named_entries(servers: &Value) -> Option<Vec<(String, &Value)>> {
    let items = match &servers.kind {
        ValueKind::Nil => return Some(Vec::new()),
        ValueKind::Table(table) => return Some(table.iter().map(|(name, entry)| (name.clone(), entry)).collect()),
        ValueKind::Array(items) => items,
        _ => return None,
    };

    let mut entries = Vec::new();
    for (number, entry) in (1..).zip(items) {
        let keys = as_table(entry)?;
        let text = |key| get(keys, key).and_then(as_text);
        let name = match text("name").or_else(|| text("uses")) {
            // Cut, since a name is repeated in every note about its server.
            Some(name) => name.chars().take(256).collect(),
            None => format!("server-{number}"),
        };
        entries.push((name, entry));
    }
    Some(entries)
}
