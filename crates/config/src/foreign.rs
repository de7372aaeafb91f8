//! The server lists of MCP clients (Claude, Cursor, VS Code, Codex), turned into our own module tables.
//! An entry that we cannot serve becomes a note, and the rest still run.

use std::path::Path;
use std::time::Duration;

use config::{Value, ValueKind};

use crate::document::{self, Table, as_table, get, join};
use crate::environment::Environment;
use crate::keys::{self, Key};
use crate::section::Section;
use crate::{ConfigError, ModuleConfig};

/// A first `npx` or `uvx` has to download the server.
const HANDSHAKE_TIMEOUT: &str = "120s";

/// Returns the servers that `root` lists for another program, and drops that program's keys from it.
pub(crate) fn take_servers(
    root: &mut Table,
    file: &Path,
    env: &Environment,
    ours: &[Key],
    notes: &mut Vec<String>,
) -> Result<Vec<(String, Table)>, ConfigError> {
    let mut lists: Vec<_> = ["mcpServers", "servers", "mcp_servers"]
        .into_iter()
        .filter_map(|key| Some((key, root.shift_remove(key)?)))
        .collect();
    let in_settings = get(root, "mcp").and_then(as_table).and_then(|mcp| get(mcp, "servers"));
    lists.extend(in_settings.map(|servers| ("mcp.servers", servers.clone())));
    let mut per_project = false;
    for (project, settings) in get(root, "projects").and_then(as_table).into_iter().flatten() {
        let servers = as_table(settings).and_then(|settings| get(settings, "mcpServers")).and_then(as_table);
        per_project |= servers.is_some();
        for name in servers.into_iter().flat_map(Table::keys) {
            notes.push(format!("{}: {name:?} is skipped: it belongs to the project {project:?}", file.display()));
        }
    }
    // A file with `modules` is ours, and a mistyped key in it must still be an error.
    if (per_project || !lists.is_empty()) && !root.contains_key("modules") {
        root.retain(|name, _| ours.iter().any(|key| key.name == name));
    }

    let mut servers = Vec::new();
    for (key, list) in lists.iter().filter(|(_, list)| !matches!(list.kind, ValueKind::Nil)) {
        let list = as_table(list).ok_or_else(|| ConfigError::new(file.display(), key, "must be a table of servers"))?;
        for (name, entry) in list {
            let table = translate(entry, file).and_then(|table| check(table, file, env, join(key, name)));
            match table {
                Ok(table) => servers.push((name.clone(), table)),
                Err(reason) => notes.push(format!("{}: {name:?} is skipped: {reason}", file.display())),
            }
        }
    }
    Ok(servers)
}

fn check(table: Table, file: &Path, env: &Environment, at: String) -> Result<Table, String> {
    Section::new(file, env, at, Some(&table), keys::MODULE)
        .and_then(|section| ModuleConfig::read("", &section, Duration::ZERO))
        .map_err(|error| format!("{}: {}", error.key, error.problem))?;
    Ok(table)
}

fn translate(entry: &Value, file: &Path) -> Result<Table, String> {
    let entry = as_table(entry).ok_or("it is not a table of keys")?;
    let flag = |name| get(entry, name).and_then(|value| value.clone().into_bool().ok());
    if flag("disabled") == Some(true) || flag("enabled") == Some(false) {
        return Err("it is disabled".into());
    }
    let remote = get(entry, "type").and_then(as_text).is_some_and(|kind| kind.contains("http") || kind == "sse");
    let has_url = ["url", "serverUrl", "httpUrl"].iter().any(|key| get(entry, key).is_some());
    if remote || (has_url && get(entry, "command").is_none()) {
        return Err("it is a URL, and only servers that run as a command can be served".into());
    }

    let workspace = workspace_folder(file);
    let mut table = Table::new();
    for (theirs, ours) in
        [("command", "command"), ("args", "args"), ("cwd", "cwd"), ("env", "env"), ("envFile", "env_file")]
    {
        if let Some(value) = get(entry, theirs) {
            table.insert(ours.into(), substitute(value, workspace)?);
        }
    }
    anchor_paths(&mut table, workspace);

    let inherited = get(entry, "env_vars").map(|names| map_items(names, &|name| as_table(name)?.get("name").cloned()));
    table.insert("inherit_env".into(), inherited.unwrap_or_else(|| false.into()));
    for (theirs, ours) in [("enabled_tools", "allow"), ("disabled_tools", "deny"), ("disabledTools", "deny")] {
        if let Some(names) = get(entry, theirs) {
            table.insert(ours.into(), map_items(names, &|name| Some(glob::Pattern::escape(as_text(name)?).into())));
        }
    }
    table.insert("handshake_timeout".into(), HANDSHAKE_TIMEOUT.into());
    for (theirs, unit, ours) in [
        ("startup_timeout_ms", "ms", "handshake_timeout"),
        ("startup_timeout_sec", "s", "handshake_timeout"),
        ("tool_timeout_sec", "s", "call_timeout"),
    ] {
        if let Some(number) = get(entry, theirs) {
            let number = number.clone().into_float().map_err(|_| format!("{theirs} is not a number"))?;
            table.insert(ours.into(), format!("{number}{unit}").into());
        }
    }
    Ok(table)
}

/// The project that the file belongs to: the folder above an editor's own.
fn workspace_folder(file: &Path) -> &Path {
    let dir = file.parent().unwrap_or(file);
    let hidden = [".vscode", ".cursor", ".codex"].iter().any(|name| dir.ends_with(name));
    dir.parent().filter(|_| hidden).unwrap_or(dir)
}

/// These programs start a server in the workspace, and look for a relative command in its working folder.
fn anchor_paths(table: &mut Table, workspace: &Path) {
    let workspace = escape(workspace.as_os_str());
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

/// Replaces an editor's own variables in every string.
fn substitute(value: &Value, workspace: &Path) -> Result<Value, String> {
    Ok(match &value.kind {
        ValueKind::String(text) => {
            for kind in ["${input:", "${command:", "${config:"] {
                if let Some((name, _)) = text.split_once(kind).and_then(|(_, rest)| rest.split_once('}')) {
                    return Err(format!("only an editor can fill in {kind}{name}}} (write ${{env:NAME}} there)"));
                }
            }
            let variables = [
                ("${userHome}", "${HOME}".to_owned()),
                ("${pathSeparator}", "/".to_owned()),
                ("${/}", "/".to_owned()),
                ("${workspaceFolderBasename}", escape(workspace.file_name().unwrap_or_default())),
                ("${workspaceFolder}", escape(workspace.as_os_str())),
            ];
            variables.iter().fold(text.clone(), |text, (name, value)| text.replace(name, value)).into()
        }
        ValueKind::Array(items) => {
            items.iter().map(|item| substitute(item, workspace)).collect::<Result<Vec<_>, _>>()?.into()
        }
        ValueKind::Table(table) => {
            let entries = table.iter().map(|(name, value)| Ok((name.clone(), substitute(value, workspace)?)));
            entries.collect::<Result<document::Table, String>>()?.into()
        }
        _ => value.clone(),
    })
}

fn escape(path: &std::ffi::OsStr) -> String {
    path.to_string_lossy().replace("${", "$${")
}

fn as_text(value: &Value) -> Option<&str> {
    if let ValueKind::String(text) = &value.kind { Some(text) } else { None }
}

/// Changes the items of a list that `change` knows, and leaves the rest for reading to judge.
fn map_items(list: &Value, change: &dyn Fn(&Value) -> Option<Value>) -> Value {
    let ValueKind::Array(items) = &list.kind else { return list.clone() };
    items.iter().map(|item| change(item).unwrap_or_else(|| item.clone())).collect::<Vec<_>>().into()
}
