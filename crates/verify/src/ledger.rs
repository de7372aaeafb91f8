//! The paths that a run may create, written down before it starts, and their removal.
//!
//! The file is there from the start of a run until its cleanup has finished, so it is also what makes a root dirty.

use serde::{Deserialize, Serialize};
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};

/// The folder in a root that is the runner's own.
pub(crate) const OWN: &str = ".mesh-verify";
const FORMAT: u32 = 1;
const VARIABLE: &str = "${ROOT}/";

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// Relative to the root.
    paths: Vec<PathBuf>,
}

fn file(root: &Path) -> PathBuf {
    root.join(OWN).join("paths.json")
}

/// The paths under `${ROOT}` that these strings name, whole or as a word of a command, up to any further variable.
pub(crate) fn named_in(strings: &[String]) -> Vec<PathBuf> {
    let whole = strings.iter().filter_map(|text| text.strip_prefix(VARIABLE));
    let ends_word = |c: char| c.is_whitespace() || "\"'`:;,|&<>()?".contains(c);
    let words =
        strings.iter().flat_map(|text| text.split(VARIABLE).skip(1)).filter_map(|rest| rest.split(ends_word).next());
    let known = |path: &str| Path::new(path).iter().take_while(|part| !part.to_string_lossy().contains("${")).collect();
    whole.chain(words).map(known).collect()
}

/// Writes down, for each path, the first step of it that is not there yet. What is there already is not the run's.
pub(crate) fn begin(root: &Path, paths: &[PathBuf]) -> io::Result<()> {
    let first_new = |path: &PathBuf| {
        let mut steps: Vec<_> = path.ancestors().collect();
        steps.reverse();
        let new = steps.into_iter().find(|step| root.join(step).symlink_metadata().is_err())?;
        matches!(inside(root, new), Ok(Some(_))).then(|| new.to_owned())
    };
    let mut paths: Vec<_> = paths.iter().filter_map(first_new).collect();
    paths.sort();
    paths.dedup();
    let draft = file(root).with_extension("new");
    fs::write(&draft, serde_json::to_vec(&Stored { format: FORMAT, paths })?)?;
    fs::rename(draft, file(root))
}

/// The paths of a run that has not been cleaned up; `None` if there is no such run.
pub(crate) fn read(root: &Path) -> Result<Option<Vec<PathBuf>>, String> {
    let unreadable =
        |cause: &dyn std::fmt::Display| format!("the ledger {} cannot be read: {cause}", file(root).display());
    match fs::read(file(root)).map(|bytes| serde_json::from_slice::<Stored>(&bytes)) {
        Ok(Ok(Stored { format: FORMAT, paths })) => Ok(Some(paths)),
        Ok(Ok(Stored { format, .. })) => Err(unreadable(&format!("its format {format} is not known"))),
        Ok(Err(error)) => Err(unreadable(&error)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(&error)),
    }
}

/// Removes each listed path that it may, and names the first that it may not or cannot. `root` has no links in it.
pub(crate) fn remove_listed(root: &Path) -> Result<(), String> {
    let outcomes: Vec<_> = read(root)?.iter().flatten().map(|path| remove(root, path)).collect();
    outcomes.into_iter().collect()
}

/// Makes the root clean.
pub(crate) fn end(root: &Path) -> Result<(), String> {
    absent_is_fine(fs::remove_file(file(root)))
        .map_err(|error| format!("cannot remove {}: {error}", file(root).display()))
}

fn remove(root: &Path, listed: &Path) -> Result<(), String> {
    let Some(path) = inside(root, listed)? else { return Ok(()) };
    // Neither of these follows a link, at the path or beneath it.
    let removed = path
        .symlink_metadata()
        .and_then(|found| if found.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) });
    absent_is_fine(removed).map_err(|error| format!("cannot remove {}: {error}", path.display()))
}

/// Where a listed path really is, if that is strictly inside the root; `None` if its folder is gone.
fn inside(root: &Path, listed: &Path) -> Result<Option<PathBuf>, String> {
    let refused = || format!("{} does not lie inside {}, and is left alone", listed.display(), root.display());
    let joined = root.join(listed);
    let (Some(Component::Normal(name)), Some(folder)) = (listed.components().next_back(), joined.parent()) else {
        return Err(refused());
    };
    match folder.canonicalize() {
        Ok(folder) if folder.starts_with(root) && !folder.join(name).starts_with(root.join(OWN)) => {
            Ok(Some(folder.join(name)))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(_) | Err(_) => Err(refused()),
    }
}

fn absent_is_fine(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::fs::symlink;

    /// A root, beside a folder whose name starts the same and which holds a file that must survive.
    fn place() -> (tempfile::TempDir, PathBuf, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let [root, outside] = ["root", "root2"].map(|name| folder.path().canonicalize().unwrap().join(name));
        fs::create_dir_all(root.join(OWN)).and_then(|()| fs::create_dir(&outside)).unwrap();
        fs::write(outside.join("precious"), "").unwrap();
        (folder, root, outside)
    }

    fn list(root: &Path, paths: &[&str]) {
        fs::write(file(root), serde_json::json!({"format": 1, "paths": paths}).to_string()).unwrap();
    }

    #[test]
    fn paths_are_found_whole_and_as_words() {
        let strings =
            ["${ROOT}/my shop.db", "cp '${ROOT}/a' ${ROOT}/b/c;", "sqlite:${ROOT}/d/${port}/e?x", "${ROOT}", "/f"];
        let named = named_in(&strings.map(String::from));
        assert_eq!(named, ["my shop.db", "my", "a", "b/c", "d"].map(PathBuf::from));
    }

    #[test]
    fn only_what_was_not_there_is_listed_and_removed() {
        let (_folder, root, outside) = place();
        fs::create_dir(root.join("kept")).and_then(|()| symlink(&outside, root.join("out"))).unwrap();
        let asked = [
            "kept",
            "kept/new",
            "kept/new",
            "made/deep/file",
            "never",
            "../root2/new",
            "out/new",
            ".mesh-verify/x",
            "",
        ];
        begin(&root, &asked.map(PathBuf::from)).unwrap();
        assert_eq!(read(&root).unwrap().unwrap(), ["kept/new", "made", "never"].map(PathBuf::from));
        fs::create_dir_all(root.join("made/deep")).unwrap();
        ["kept/new", "kept/unlisted"].into_iter().for_each(|name| fs::write(root.join(name), "").unwrap());
        remove_listed(&root).and_then(|()| end(&root)).unwrap();
        assert_eq!(["kept/new", "made", "kept/unlisted"].map(|name| root.join(name).exists()), [false, false, true]);
        assert_eq!((read(&root), remove_listed(&root), end(&root)), (Ok(None), Ok(()), Ok(())));
    }

    #[test]
    fn a_link_is_removed_and_never_followed() {
        let (_folder, root, outside) = place();
        fs::create_dir(root.join("made")).unwrap();
        ["link", "made/link"].into_iter().for_each(|name| symlink(&outside, root.join(name)).unwrap());
        list(&root, &["link", "made", "gone/file"]);
        remove_listed(&root).unwrap();
        assert!(outside.join("precious").exists() && root.read_dir().unwrap().count() == 1);
    }

    #[test]
    fn nothing_outside_the_root_nor_the_root_itself_is_removed_whatever_the_ledger_says() {
        let (_folder, root, outside) = place();
        symlink(&outside, root.join("out")).and_then(|()| symlink("loop", root.join("loop"))).unwrap();
        let absolute = outside.join("precious");
        for path in [
            "../root2/precious",
            "out/precious",
            absolute.to_str().unwrap(),
            "..",
            ".",
            "",
            "../root",
            OWN,
            ".mesh-verify/paths.json",
            "loop/x",
        ] {
            fs::write(root.join("mine"), "").unwrap();
            list(&root, &[path, "mine"]);
            assert!(remove_listed(&root).unwrap_err().contains("left alone"), "{path}");
            assert!(absolute.exists() && file(&root).exists() && !root.join("mine").exists(), "{path}");
        }
    }

    #[test]
    fn a_ledger_that_cannot_be_read_is_never_taken_for_none() {
        let (_folder, root, _) = place();
        for text in ["", "{ torn", r#"{"format": 2, "paths": []}"#] {
            fs::write(file(&root), text).unwrap();
            assert!(remove_listed(&root).unwrap_err().contains("paths.json cannot be read"));
        }
        fs::remove_file(file(&root)).and_then(|()| fs::create_dir(file(&root))).unwrap();
        assert!(read(&root).is_err() && end(&root).is_err());
    }
}
