//! The paths that a launch names: its program, its folder, and those in its arguments and variables.

use mesh_config::{Invocation, LOADER_VARIABLES, is_named_like_code};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// Offers `replace` each path, made absolute, and puts in its place what that returns.
pub(super) fn rewrite(invocation: &mut Invocation, replace: &mut dyn FnMut(&Path) -> Option<PathBuf>) {
    let cwd = invocation.cwd.clone();

    if Path::new(&invocation.program).is_absolute()
        && let Some(program) = replace(Path::new(&invocation.program))
    {
        invocation.program = program.into();
    }
    if let Some(folder) = replace(&cwd) {
        invocation.cwd = folder;
    }

    for argument in &mut invocation.args {
        // A bare word is more likely a word than a file.
        let is_path = |path: &Path| path.as_os_str().as_bytes().contains(&b'/') || is_named_like_code(path);
        *argument = rewrite_within(argument, &mut |path| if is_path(path) { replace(&cwd.join(path)) } else { None });
    }
    for (name, value) in &mut invocation.env {
        let holds_paths = LOADER_VARIABLES.iter().any(|known| name == known);
        let is_path = |path: &Path| path.is_absolute() || (holds_paths && !path.as_os_str().is_empty());
        *value = rewrite_within(value, &mut |path| if is_path(path) { replace(&cwd.join(path)) } else { None });
    }
}

/// Looks between each `=` and `:`, as in `--config=app.toml` or a search path.
fn rewrite_within(text: &OsStr, replace: &mut dyn FnMut(&Path) -> Option<PathBuf>) -> OsString {
    let mut rewritten = Vec::new();
    for piece in text.as_bytes().split_inclusive(|byte| b"=:".contains(byte)) {
        let word = piece.strip_suffix(b"=").or(piece.strip_suffix(b":")).unwrap_or(piece);
        match replace(Path::new(OsStr::from_bytes(word))) {
            Some(path) => rewritten.extend(path.as_os_str().as_bytes()),
            None => rewritten.extend(word),
        }
        rewritten.extend(&piece[word.len()..]);
    }
    OsString::from_vec(rewritten)
}

/// `path` with `to` for the `from` that it begins with.
pub(super) fn moved(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    let rest = path.strip_prefix(from).ok()?;
    Some(to.components().chain(rest.components()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_paths_through_the_link_are_moved() {
        let mut invocation = Invocation::nothing(Vec::new());
        invocation.program = "/opt/current/.venv/bin/python".into();
        invocation.cwd = "/opt".into();
        let args = ["./current/a.py", "--config=/opt/current/c", "current", "/opt/currently/x", "http://x:80/?a=b"];
        invocation.args = args.map(OsString::from).into();
        let env = [("PYTHONPATH", "current:/usr/lib::"), ("MODE", "current"), ("DATA", "/opt/current/data")];
        invocation.env = env.map(|(name, value)| (name.into(), value.into())).into();

        rewrite(&mut invocation, &mut |path| moved(path, Path::new("/opt/current"), Path::new("/opt/1")));

        assert_eq!(invocation.program, "/opt/1/.venv/bin/python");
        assert_eq!(invocation.cwd, Path::new("/opt"));
        assert_eq!(invocation.args, ["/opt/1/a.py", "--config=/opt/1/c", args[2], args[3], args[4]]);
        assert_eq!(Vec::from_iter(invocation.env.values()), ["/opt/1/data", "current", "/opt/1:/usr/lib::"]);
    }
}
