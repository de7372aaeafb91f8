//! What we know about environment variables: which are basic, which are the node's, which look secret.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// A whole process environment.
pub type Environment = BTreeMap<OsString, OsString>;

pub(crate) fn current() -> Environment {
    std::env::vars_os().collect()
}

/// A variable's value; empty counts as unset.
pub(crate) fn nonempty<'a>(env: &'a Environment, name: &str) -> Option<&'a OsStr> {
    env.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
}

/// `path` as seen from `base`, without `.` parts. Symlinks and `..` stay.
pub(crate) fn absolute(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    let joined = base.join(path);
    std::path::absolute(&joined).unwrap_or(joined).components().collect()
}

pub(crate) fn current_dir() -> PathBuf {
    absolute(Path::new("."), "")
}

pub(crate) fn home(env: &Environment) -> Option<PathBuf> {
    nonempty(env, "HOME").map(PathBuf::from).or_else(std::env::home_dir)
}

/// The state folder when no flag or file names one: `$MESH_TOOLS_STATE_DIR`, `$STATE_DIRECTORY`, else the XDG one.
pub fn default_state_dir() -> PathBuf {
    state_dir(&current())
}

pub(crate) fn state_dir(env: &Environment) -> PathBuf {
    let own = nonempty(env, "MESH_TOOLS_STATE_DIR").map(PathBuf::from);
    let systemd = || std::env::split_paths(nonempty(env, "STATE_DIRECTORY")?).next();
    let xdg = nonempty(env, "XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    let shared = xdg.or_else(|| Some(home(env)?.join(".local/state"))).unwrap_or_else(|| "/var/lib".into());
    absolute(Path::new("."), own.or_else(systemd).unwrap_or_else(|| shared.join("mesh-tools")))
}

/// What every bundle gets, even with `inherit_env = false`.
pub(crate) fn is_basic(name: &str) -> bool {
    const PLAIN: [&str; 6] = ["PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR"];
    const PROXY: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"];
    const CA: [&str; 7] = [
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
        "NODE_EXTRA_CA_CERTS",
        "REQUESTS_CA_BUNDLE",
        "CURL_CA_BUNDLE",
        "GIT_SSL_CAINFO",
        "PIP_CERT",
    ];
    PLAIN.contains(&name) || CA.contains(&name) || PROXY.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
}

/// Says where and who we are, so its value is no secret wherever it is used.
pub(crate) fn is_public(name: &str) -> bool {
    const PLACES: [&str; 7] =
        ["PWD", "LOGNAME", "SHELL", "TERM", "HOSTNAME", "STATE_DIRECTORY", "CREDENTIALS_DIRECTORY"];
    is_basic(name) || PLACES.contains(&name) || name.starts_with("XDG_") || name.starts_with("LC_")
}

/// What no bundle inherits.
pub(crate) fn is_the_nodes_own(name: &str) -> bool {
    ["NATS_", "MESH_TOOLS_", "WATCHDOG_"].iter().any(|prefix| name.starts_with(prefix))
        || ["NOTIFY_SOCKET", "CREDENTIALS_DIRECTORY"].contains(&name)
}

/// Judged by words, so that `MAX_TOKENS`, `KEYBOARD` and `KEY_FILE` are not masked.
#[doc(hidden)]
pub fn looks_secret(name: &str) -> bool {
    const ENDINGS: [&str; 8] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "DSN"];
    const WORDS: [&str; 6] = ["PASS", "PAT", "KEYS", "SECRETS", "CREDENTIALS", "AUTHORIZATION"];
    let name = name.to_ascii_uppercase();
    let secret = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    name.split(['_', '-', '.']).any(secret) && !["_FILE", "_PATH", "_DIR"].iter().any(|place| name.ends_with(place))
}
