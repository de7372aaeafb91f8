//! One entry on its way to a module table: what all clients have in common.

use std::path::Path;
use std::time::Duration;

use config::{Value, ValueKind};

use super::references::{escape, escape_path};
use super::timeout::{self, Unit};
use super::tools::Filter;
use super::{remote, slips};
use crate::document::{Table, as_table, as_text, get};
use crate::environment::Environment;

/// A first `npx` or `uvx` has to download the server.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);
/// A hosted server may have to be woken first.
const REMOTE_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The keys that say what runs, as most clients spell them and as we do.
const LAUNCH_KEYS: [(&str, &str); 5] =
    [("command", "command"), ("args", "args"), ("cwd", "cwd"), ("env", "env"), ("envFile", "env_file")];

/// Where clients keep their settings inside a project.
const SETTINGS_FOLDERS: [&str; 7] = [".vscode", ".cursor", ".codex", ".gemini", ".roo", ".zed", ".opencode"];

/// What is particular to one client.
pub(super) trait Client {
    /// Gives the entry the common keys and our syntax for references, and applies the file's restrictions to it.
    /// The error is the reason to skip it.
    fn adapt(&self, server: &mut Server) -> Result<(), String>;
}

pub(super) struct Server<'a> {
    pub(super) name: &'a str,
    pub(super) file: &'a Path,
    pub(super) env: &'a Environment,
    /// The project that the file belongs to.
    pub(super) workspace: &'a Path,
    pub(super) entry: Table,
    /// Whether it is a URL. Its entry then has only our own keys for what to reach.
    pub(super) is_remote: bool,
    pub(super) tools: Filter,
    pub(super) timeout: Option<Duration>,
    /// What the operator should know, if it is served.
    pub(super) notes: Vec<String>,
    /// How many rules from elsewhere in the file were applied to it. Like aliases, they count against the limits.
    pub(super) rules_applied: usize,
}

impl<'a> Server<'a> {
    pub(super) fn new(name: &'a str, file: &'a Path, env: &'a Environment) -> Self {
        let dir = file.parent().unwrap_or(file);
        let in_project = SETTINGS_FOLDERS.iter().any(|name| dir.ends_with(name));
        Self {
            name,
            file,
            env,
            workspace: dir.parent().filter(|_| in_project).unwrap_or(dir),
            entry: Table::new(),
            is_remote: false,
            tools: Filter::default(),
            timeout: None,
            notes: Vec::new(),
            rules_applied: 0,
        }
    }

    /// The module table for `entry`, or the reason to skip it.
    pub(super) fn translate(
        &mut self,
        entry: &Value,
        client: &dyn Client,
        includes_remote: bool,
    ) -> Result<Table, String> {
        self.entry = as_table(entry).ok_or("it is not a table of keys")?.clone();
        self.is_remote = remote::is_remote(&self.entry);
        self.refuse_unservable(includes_remote)?;
        if self.is_remote {
            self.notes.extend(remote::unused_keys(&self.entry));
            remote::use_our_keys(&mut self.entry)?;
        }
        client.adapt(self)?;

        self.tools.read_entry(&self.entry)?;
        if self.tools.allows_nothing() {
            self.notes.push("its list of allowed tools is empty, so none is served".into());
        }

        let server = if self.is_remote { Some(remote::take_keys(&mut self.entry)?) } else { None };
        let slips = slips::in_keys(&self.entry, self.is_remote);
        if !self.is_remote && self.get("command").is_none() && !slips.is_empty() {
            return Err(format!("it has no `command` ({})", slips.join("; ")));
        }
        self.notes.extend(slips);

        let mut table = server.unwrap_or_else(|| self.launch_keys());
        self.tools.write(&mut table);
        self.write_timeouts(&mut table)?;
        Ok(table)
    }

    fn refuse_unservable(&self, includes_remote: bool) -> Result<(), String> {
        let flag = |name| self.get(name).map(|value| value.clone().into_bool().ok());
        if flag("disabled") == Some(Some(true)) || flag("enabled") == Some(Some(false)) {
            return Err("it is disabled".into());
        }

        if self.is_remote && !includes_remote {
            return Err("it is a URL; to serve those too, set include_remote = true or give --remote".into());
        }

        // VS Code's rules name domains and paths to deny, which Landlock cannot express.
        if flag("sandboxEnabled").is_some_and(|enabled| enabled != Some(false)) {
            return Err(
                "`sandboxEnabled` needs VS Code's own sandbox (define it under `modules`, with a `sandbox`)".into()
            );
        }
        Ok(())
    }

    pub(super) fn get(&self, key: &str) -> Option<&Value> {
        get(&self.entry, key)
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.get(key).and_then(as_text)
    }

    /// Gives a key of the client's its common name.
    pub(super) fn rename(&mut self, theirs: &str, common: &str) {
        if let Some(value) = self.entry.shift_remove(theirs) {
            self.entry.insert(common.into(), value);
        }
    }

    /// Reads the timeout under `key`. One that makes no sense is left out, with a note.
    pub(super) fn read_timeout(&mut self, key: &str, unit: Unit) {
        let Some(value) = self.get(key) else { return };
        let (duration, doubt) = timeout::read(value, unit);
        self.timeout = duration.or(self.timeout);
        if let Some(doubt) = doubt {
            self.notes.push(format!("`{key}` {doubt}"));
        }
    }

    /// Passes each string of the keys that say what runs through `change`, which is also told the key.
    pub(super) fn rewrite(
        &mut self,
        mut change: impl FnMut(&'static str, &str) -> Result<String, String>,
    ) -> Result<(), String> {
        let keys = if self.is_remote { &remote::KEYS[..] } else { &LAUNCH_KEYS.map(|(theirs, _)| theirs)[..] };
        for key in keys {
            if let Some(value) = self.entry.get_mut(*key) {
                rewrite_strings(value, &mut |text| change(key, text))?;
            }
        }
        Ok(())
    }

    /// For a client that expands nothing.
    pub(super) fn take_literally(&mut self) -> Result<(), String> {
        self.rewrite(|_, text| Ok(escape(text)))
    }

    fn launch_keys(&mut self) -> Table {
        let mut table = Table::new();
        for (theirs, ours) in LAUNCH_KEYS {
            if let Some(value) = self.get(theirs) {
                table.insert(ours.into(), value.clone());
            }
        }
        anchor_paths(&mut table, self.workspace);
        table.insert("inherit_env".into(), self.get("env_vars").map_or_else(|| false.into(), inherited_names));

        if let (Some(written), Some(anchored)) = (self.text("command"), get(&table, "command").and_then(as_text)) {
            self.notes.extend(slips::in_command(written, anchored, self.env, self.workspace));
        }
        table
    }

    fn write_timeouts(&self, table: &mut Table) -> Result<(), String> {
        let text = |duration: Duration| Value::from(humantime::format_duration(duration).to_string());
        // Several clients wait as long for a server to start as for a call.
        let least = if self.is_remote { REMOTE_HANDSHAKE_TIMEOUT } else { HANDSHAKE_TIMEOUT };
        table.insert("handshake_timeout".into(), text(self.timeout.unwrap_or_default().max(least)));
        if let Some(timeout) = self.timeout {
            table.insert("call_timeout".into(), text(timeout));
        }

        for (theirs, unit, ours) in [
            ("startup_timeout_ms", "ms", "handshake_timeout"),
            ("startup_timeout_sec", "s", "handshake_timeout"),
            ("tool_timeout_sec", "s", "call_timeout"),
        ] {
            if let Some(number) = self.get(theirs) {
                let number = number.clone().into_float().map_err(|_| format!("{theirs} is not a number"))?;
                table.insert(ours.into(), format!("{number}{unit}").into());
            }
        }
        Ok(())
    }
}

fn rewrite_strings(value: &mut Value, change: &mut dyn FnMut(&str) -> Result<String, String>) -> Result<(), String> {
    match &mut value.kind {
        ValueKind::String(text) => *text = change(text)?,
        ValueKind::Array(items) => items.iter_mut().try_for_each(|item| rewrite_strings(item, change))?,
        ValueKind::Table(table) => table.values_mut().try_for_each(|item| rewrite_strings(item, change))?,
        _ => {}
    }
    Ok(())
}

/// Codex lists each variable by its name, or as a table with a `name`.
fn inherited_names(list: &Value) -> Value {
    let ValueKind::Array(items) = &list.kind else { return list.clone() };
    let name = |item: &Value| as_table(item).and_then(|table| table.get("name")).unwrap_or(item).clone();
    items.iter().map(name).collect::<Vec<_>>().into()
}

/// Clients start a server in the workspace, and look for a relative command in its working folder.
fn anchor_paths(table: &mut Table, workspace: &Path) {
    let workspace = escape_path(workspace);
    let anchored = |base: &str, path: &str| {
        if path.starts_with(['/', '~', '$']) { path.to_owned() } else { format!("{base}/{path}") }
    };

    table.entry("cwd".into()).or_insert_with(|| ".".into());
    for key in ["cwd", "env_file"] {
        if let Some(path) = table.get(key).and_then(as_text) {
            table.insert(key.into(), anchored(&workspace, path).into());
        }
    }

    let text = |key| table.get(key).and_then(as_text);
    if let (Some(cwd), Some(command)) = (text("cwd"), text("command").filter(|command| command.contains('/'))) {
        table.insert("command".into(), anchored(cwd, command).into());
    }
}
