//! An entry that is a URL, under the keys that the clients have for its address, its headers and its login.

use config::{Value, ValueKind};

use super::references::is_name;
use super::slips::plain;
use crate::document::{Table, as_table, as_text, get, lookup};

/// Our keys for what to reach. A client's references may stand in them.
pub(super) const KEYS: [&str; 4] = ["url", "headers", "oauth", "transport"];

/// Gemini CLI prefers `httpUrl` to `url`.
const URL_KEYS: [&str; 4] = ["httpUrl", "url", "serverUrl", "uri"];
const TYPE_KEYS: [&str; 3] = ["type", "transportType", "transport"];
const HEADER_KEYS: [&[&str]; 3] = [&["requestOptions", "headers"], &["http_headers"], &["headers"]];
/// Our key for each of the clients', which are given without case, `_` and `-`.
const OAUTH_KEYS: [(&str, &str); 5] = [
    ("clientid", "client_id"),
    ("clientsecret", "client_secret"),
    ("scopes", "scopes"),
    ("scope", "scopes"),
    ("redirecturi", "redirect_uri"),
];

pub(super) fn is_remote(entry: &Table) -> bool {
    let is_remote_type = text(entry, "type").is_some_and(|kind| kind.contains("http") || kind == "sse");
    let has_url = URL_KEYS.iter().chain(&["tcp"]).any(|key| get(entry, key).is_some());
    is_remote_type || (has_url && get(entry, "command").is_none())
}

/// A note for each setting that the client would use, and that has no key here.
pub(super) fn unused_keys(entry: &Table) -> Vec<String> {
    let unused: [(&[&str], &str); 4] = [
        (&["oauth", "authorizationUrl"], "oauth.issuer"),
        (&["oauth", "tokenUrl"], "oauth.issuer"),
        (&["oauth", "audiences"], "oauth.params"),
        (&["requestOptions", "caBundlePath"], "tls.ca"),
    ];
    let present = unused.into_iter().filter(|(path, _)| lookup(entry, path).is_some());
    present
        .map(|(path, ours)| {
            format!("`{}` is ignored: define the server under `modules`, with `{ours}`", path.join("."))
        })
        .collect()
}

/// Gives the entry our [`KEYS`] in place of the client's. The error is the reason to skip it.
pub(super) fn use_our_keys(entry: &mut Table) -> Result<(), String> {
    if get(entry, "headersHelper").is_some() {
        return Err("`headersHelper` runs a program for its headers (write them under `headers`)".into());
    }
    if text(entry, "authProviderType").is_some_and(|kind| kind != "dynamic_discovery") {
        return Err("its `authProviderType` needs credentials that only Gemini CLI can get".into());
    }

    let url = URL_KEYS.iter().find_map(|key| get(entry, key)).ok_or("it has no `url`")?.clone();
    let is_sse = get(entry, "httpUrl").is_none() && TYPE_KEYS.iter().any(|key| text(entry, key) == Some("sse"));
    let headers = headers(entry)?;
    let oauth = oauth(entry);

    for key in KEYS {
        entry.shift_remove(key);
    }
    entry.insert("url".into(), url);
    entry.insert("headers".into(), headers.into());
    entry.insert("transport".into(), if is_sse { "sse" } else { "http" }.into());
    entry.extend(oauth.map(|oauth| ("oauth".to_owned(), oauth.into())));
    Ok(())
}

/// Takes our [`KEYS`] out of the entry, once the client's references in them have been rewritten.
pub(super) fn take_keys(entry: &mut Table) -> Result<Table, String> {
    let mut table: Table = KEYS.iter().filter_map(|key| entry.shift_remove_entry(*key)).collect();
    let mut headers = table.get("headers").and_then(as_table).cloned().unwrap_or_default();

    // Codex names variables, and leaves out the header of one that is not set.
    for (header, variable) in get(entry, "env_http_headers").and_then(as_table).into_iter().flatten() {
        set_header(&mut headers, header, format!("${{{}:-}}", variable_name("env_http_headers", variable)?).into());
    }
    if let Some(variable) = get(entry, "bearer_token_env_var") {
        let value = format!("Bearer ${{{}}}", variable_name("bearer_token_env_var", variable)?);
        set_header(&mut headers, "Authorization", value.into());
    }

    // A client logs in only if it has no token to send.
    if headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) {
        table.shift_remove("oauth");
    }
    table.insert("headers".into(), headers.into());
    Ok(table)
}

fn headers(entry: &Table) -> Result<Table, String> {
    let mut headers = Table::new();
    if let Some(token) = text(entry, "bearer_token").or_else(|| text(entry, "apiKey")) {
        set_header(&mut headers, "Authorization", format!("Bearer {token}").into());
    }

    for path in HEADER_KEYS {
        let Some(value) = lookup(entry, path) else { continue };
        let table =
            as_table(value).ok_or_else(|| format!("`{}` must be a table of names and values", path.join(".")))?;
        for (name, value) in table {
            set_header(&mut headers, name, value.clone());
        }
    }
    Ok(headers)
}

fn set_header(headers: &mut Table, name: &str, value: Value) {
    headers.retain(|other, _| !other.eq_ignore_ascii_case(name));
    headers.insert(name.to_owned(), value);
}

/// A client's `oauth`, or Cursor's `auth`, always stands for a person's login.
fn oauth(entry: &Table) -> Option<Table> {
    let mut oauth = Table::from_iter(get(entry, "scopes").map(|scopes| ("scopes".to_owned(), scopes.clone())));
    let theirs = ["oauth", "auth"].into_iter().find_map(|key| get(entry, key).and_then(as_table));

    for (key, value) in theirs.into_iter().flatten().filter(|(_, value)| !is_blank(value)) {
        let key = plain(key);
        if let Some((_, ours)) = OAUTH_KEYS.iter().find(|(theirs, _)| *theirs == key) {
            oauth.insert((*ours).to_owned(), value.clone());
        } else if key == "callbackport" {
            oauth.insert("redirect_uri".into(), format!("http://localhost:{value}/callback").into());
        }
    }

    if oauth.is_empty() {
        return None;
    }
    oauth.insert("grant".into(), "authorization_code".into());
    Some(oauth)
}

fn is_blank(value: &Value) -> bool {
    matches!(value.kind, ValueKind::Nil) || as_text(value) == Some("")
}

fn variable_name<'a>(key: &str, value: &'a Value) -> Result<&'a str, String> {
    as_text(value).filter(|name| is_name(name)).ok_or_else(|| format!("`{key}` takes only the name of a variable"))
}

fn text<'a>(entry: &'a Table, key: &str) -> Option<&'a str> {
    get(entry, key).and_then(as_text)
}
