//! Common mistakes in a client's file, and what to change.

use std::path::Path;

use crate::document::{Table, as_table, get};
use crate::environment::Environment;
use crate::template::{Scope, Template};
use crate::{keys, remote};

/// The keys whose misspellings would change what runs, or what it may do.
const SPELLED_RIGHT: [&str; 11] = [
    "command",
    "args",
    "env",
    "envFile",
    "cwd",
    "timeout",
    "disabled",
    "includeTools",
    "excludeTools",
    "disabledTools",
    "sandboxEnabled",
];

/// A key without the differences of case, `_` and `-`.
pub(super) fn plain(key: &str) -> String {
    key.replace(['_', '-'], "").to_ascii_lowercase()
}

/// What to change about each key that the client would ignore, and that was surely meant to count.
pub(super) fn in_keys(entry: &Table, is_remote: bool) -> Vec<String> {
    let mut slips = Vec::new();
    let could_use = |key: &str| key != "tools" && (is_remote || (key != "url" && !remote::OWN_KEYS.contains(&key)));
    for key in entry.keys().filter(|key| !SPELLED_RIGHT.contains(&key.as_str())) {
        if let Some(right) = meant(key) {
            slips.push(format!("`{key}` is ignored: write `{right}`"));
        } else if is_remote && matches!(plain(key).as_str(), "header" | "headers") {
            slips.push(format!("`{key}` is ignored: write `headers`"));
        } else if could_use(key) && keys::MODULE.iter().any(|ours| ours.name == key) {
            slips.push(format!("`{key}` is ignored in a client's entry: define the server under `modules` to use it"));
        } else if plain(key) == "mcpservers" {
            slips.push(format!("`{key}` is ignored inside a server: move its servers up one level"));
        }
    }
    slips
}

fn meant(key: &str) -> Option<&'static str> {
    let key = plain(key);
    if let Some(right) = keys::usual_name(&key) {
        return Some(right);
    }
    if key == "allowedtools" {
        return Some("includeTools");
    }

    SPELLED_RIGHT.into_iter().find(|right| {
        let right = plain(right);
        if key == right {
            // Lists of tools are read however they are written.
            return !right.ends_with("tools");
        }
        key.len().abs_diff(right.len()) <= 1 && strsim::osa_distance(&key, &right) == 1
    })
}

/// A command with a space in it is a path only if there is such a file. `anchored` is `written` from its folder.
pub(super) fn in_command(written: &str, anchored: &str, env: &Environment, dir: &Path) -> Option<String> {
    // A space that `${workspaceFolder}` put there is no slip.
    if !written.replace(&*dir.to_string_lossy(), "").contains(char::is_whitespace) {
        return None;
    }

    let program = Scope::new(env, dir).program(&Template::parse_path(anchored).ok()?).ok()?;
    let program = Path::new(&program);
    let has_space = program.to_string_lossy().contains(char::is_whitespace);
    if !has_space || (program.is_absolute() && program.exists()) {
        return None;
    }
    Some(
        "`command` has a space and names no file: leave only the program there, and list its arguments in `args`"
            .into(),
    )
}

/// The key of a file without a list of servers that shows what was meant, and what to change.
pub(super) fn at_top_level(root: &Table) -> Option<(&str, &'static str)> {
    if get(root, "command").is_some_and(|value| as_table(value).is_none()) {
        return Some(("command", "a server needs a name: put its keys under modules.NAME or mcpServers.NAME"));
    }

    for key in root.keys() {
        match plain(key).as_str() {
            "mcpservers" | "mcpserver" => return Some((key, "unknown key (did you mean `mcpServers`?)")),
            "contextservers" => return Some((key, "unknown key (did you mean `context_servers`?)")),
            _ => {}
        }
    }
    None
}
