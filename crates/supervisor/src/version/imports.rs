//! The code that a script loads, as far as its text shows. No language is parsed: a file or folder beside the script
//! counts if its name is a word of the script, or of another that counts.
//!
//! This errs towards too much. It only decides whether an old script may be run with today's neighbours.

use super::files;
use super::release::{Contents, Role};
use crate::shortage::if_readable;
use mesh_config::{is_interpreter, is_named_like_code};
use mesh_process::{FileAccess, FileError};
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

const MOST_IMPORTS: usize = 64;
const MOST_FILES_READ: usize = 256;
/// Of each file, this much is read.
const MOST_BYTES_READ: u64 = 1 << 20;

pub(super) struct Search<'a> {
    /// The launch's working folder, with every link resolved.
    pub(super) cwd: &'a Path,
    /// The node's own folder, whose copies are nobody's imports.
    pub(super) own_folder: &'a Path,
    pub(super) files: &'a FileAccess,
}

impl Search<'_> {
    /// `script` has every link resolved.
    pub(super) fn of_script(&self, script: &Path, text: &str) -> Result<BTreeSet<PathBuf>, FileError> {
        let Some(folder) = script.parent() else { return Ok(BTreeSet::new()) };

        let mut neighbours = files::entries_of(folder)?;
        if let Some(parent) = folder.parent().filter(|_| text.contains("../") || text.contains("/..")) {
            neighbours.extend(files::entries_of(parent)?);
        }
        neighbours.retain(|neighbour| neighbour != script);

        let mut imports = self.named_by(text, neighbours)?;
        imports.extend(self.scripts_named_by(text)?.into_iter().filter(|other| other != script));
        Ok(imports)
    }

    /// For `python -m`.
    pub(super) fn of_module(&self, name: &str) -> Result<BTreeSet<PathBuf>, FileError> {
        self.named_by(name, files::entries_of(self.cwd)?)
    }

    fn named_by(&self, text: &str, mut neighbours: Vec<PathBuf>) -> Result<BTreeSet<PathBuf>, FileError> {
        neighbours.retain(|path| !self.own_folder.starts_with(path) && (!is_interpreter(path) || path.is_dir()));
        let mut imports = BTreeSet::new();
        let mut unread = Vec::new();
        let mut text = text.to_owned();

        for _ in 0..MOST_FILES_READ {
            let words = Words::of(&text);
            for neighbour in neighbours.extract_if(.., |path| words.name(path)).take(MOST_IMPORTS - imports.len()) {
                let code = Contents::list(Role::Imported, &neighbour, &[], self.files)?.files;
                if !code.is_empty() {
                    unread.extend(code.into_iter().map(|(path, _)| path));
                    imports.insert(neighbour);
                }
            }

            let Some(next) = unread.pop().filter(|_| !neighbours.is_empty()) else { break };
            text = read_script(&next, self.files)?.unwrap_or_default();
        }
        Ok(imports)
    }

    /// Scripts that a wrapper starts by their path, wherever they are.
    fn scripts_named_by(&self, text: &str) -> Result<Vec<PathBuf>, FileError> {
        let words = text.split(|c: char| c.is_whitespace() || "'\"`;()=".contains(c));
        let named: BTreeSet<_> = words.map(Path::new).filter(|word| is_named_like_code(word)).collect();

        let mut scripts = Vec::new();
        for path in
            named.into_iter().take(MOST_IMPORTS).map(|word| self.cwd.join(word).components().collect::<PathBuf>())
        {
            if self.files.stat(&path)?.is_some_and(|file| file.is_file()) {
                scripts.push(path);
            }
        }
        Ok(scripts)
    }
}

/// The words of a script that could be the name of something beside it.
#[derive(Default)]
struct Words<'a> {
    of_anything: HashSet<&'a str>,
    /// Those that a slash follows, as `srv` in `/srv/data`. They cannot mean a file.
    of_folders: HashSet<&'a str>,
}

impl<'a> Words<'a> {
    fn of(text: &'a str) -> Self {
        let is_separator = |c: char| !c.is_alphanumeric() && c != '_' && c != '-';
        let mut words = Self::default();

        for piece in without_interpreter(text).split_inclusive(is_separator) {
            match piece.strip_suffix('/') {
                Some(folder) => words.of_folders.insert(folder),
                None => words.of_anything.insert(piece.trim_end_matches(is_separator)),
            };
        }
        words
    }

    fn name(&self, path: &Path) -> bool {
        let Some(stem) = path.file_stem().map(OsStr::to_string_lossy) else { return false };
        self.of_anything.contains(&*stem) || (self.of_folders.contains(&*stem) && path.is_dir())
    }
}

/// `#!/usr/bin/env` does not load the folders `bin` and `env`, which many projects have.
fn without_interpreter(text: &str) -> &str {
    match text.strip_prefix("#!") {
        Some(rest) => rest.trim_start_matches(' ').trim_start_matches(|c: char| !c.is_whitespace()),
        None => text,
    }
}

/// The start of its text, if it is a script.
pub(super) fn read_script(path: &Path, files: &FileAccess) -> Result<Option<String>, FileError> {
    files.stat(path)?;
    let Some(mut file) = if_readable(path, fs::File::open(path))? else { return Ok(None) };

    let mut bytes = vec![0; 2];
    if file.read_exact(&mut bytes).is_err() || (bytes != b"#!" && !is_named_like_code(path)) {
        return Ok(None);
    }
    let read = file.take(MOST_BYTES_READ).read_to_end(&mut bytes);
    Ok(read.ok().map(|_| String::from_utf8_lossy(&bytes).into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn imports_of(script: &str, tree: &[(&str, &str)]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        let root = &root.path().canonicalize().unwrap();
        for (name, text) in tree {
            fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
            fs::write(root.join(name), text).unwrap();
        }

        let search = Search { cwd: root, own_folder: &root.join("state/shop"), files: &FileAccess::default() };
        let script = root.join(script);
        let text = read_script(&script, search.files).unwrap().unwrap();
        let imports = search.of_script(&script, &text).unwrap();
        imports.iter().map(|path| path.strip_prefix(root).unwrap().display().to_string()).collect()
    }

    #[test]
    fn code_that_a_script_names_counts_and_so_does_what_that_names() {
        let tree = [
            ("server.py", "import prices\nfrom lib import tax\nopen('stock.json'); data = state = 1"),
            ("prices.py", "import currency"),
            ("currency.py", ""),
            ("lib/tax.py", "import rates"),
            ("rates.py", ""),
            ("another_bundle.py", ""),
            ("stock.json", ""),
            ("data/orders.db", ""),
            ("state/shop/copy.py", ""),
        ];
        assert_eq!(imports_of("server.py", &tree), ["currency.py", "lib", "prices.py", "rates.py"]);
    }

    #[test]
    fn a_folder_in_a_path_is_no_file_and_the_interpreters_path_names_nothing() {
        let script = "#!/usr/bin/env node\nopen('/srv/orders/today'); require(__dirname + '/lib/tax')";
        let tree = [
            ("run", script),
            ("orders.js", ""),
            ("srv.js", ""),
            ("bin/deploy.sh", ""),
            ("env/activate.py", ""),
            ("lib/tax.js", ""),
        ];
        assert_eq!(imports_of("run", &tree), ["lib"]);
    }

    #[test]
    fn a_wrapper_is_followed_out_of_its_folder() {
        let wrapper = "#!/bin/sh\npython tools/migrate.py && exec node \"$(dirname \"$0\")/../src/index.js\"";
        let tree =
            [("app/bin/run", wrapper), ("app/src/index.js", ""), ("tools/migrate.py", ""), ("app/docs/x.js", "")];
        assert_eq!(imports_of("app/bin/run", &tree), ["app/src", "tools/migrate.py"]);
    }
}
