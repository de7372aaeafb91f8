//! The file of callers' names and token hashes: its format, and the commands that change it.

use super::names::Reserved;
use crate::Error;
use crate::files::{self, LARGEST_FILE};
use mesh_config::Config;
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use toml_edit::{DocumentMut, Item, Table, value};

const FORMAT: i64 = 1;
const NEW_FILE: &str = "# Kept by `mesh-tools token`. It holds hashes, from which no token can be made.\nformat = 1\n";
/// Lets people and secret scanners tell what a token is for.
const TOKEN_PREFIX: &str = "mesh_";

/// The SHA-256 of a token. A token is 256 random bits, so a slow hash would add nothing.
pub(crate) type Hash = [u8; 32];

pub(crate) fn hash(token: &str) -> Hash {
    Sha256::digest(token).into()
}

/// One caller's token.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenEntry {
    /// The caller.
    pub name: String,
    /// When it was added, in RFC 3339.
    pub created: Option<String>,
    pub(super) hash: Hash,
}

/// The file that `gateway.tokens` names.
#[derive(Clone)]
pub struct TokenFile {
    pub(super) path: PathBuf,
    pub(super) reserved: Reserved,
}

impl TokenFile {
    /// `None` if the configuration names none.
    pub fn of(config: &Config) -> Option<Self> {
        Some(Self { path: config.gateway.as_ref()?.tokens.clone()?, reserved: Reserved::of(config) })
    }

    /// Fails if no token may have this name.
    pub fn check_name(&self, name: &str) -> Result<(), Error> {
        self.reserved.check_for_token(name).map_err(Error)
    }

    /// Its entries by name. A file that does not exist has none.
    pub fn list(&self) -> Result<Vec<TokenEntry>, Error> {
        Ok(self.read()?.1)
    }

    /// Makes a token for a caller who has none, and returns it.
    pub fn add(&self, name: &str) -> Result<String, Error> {
        self.check_name(name)?;
        let token = format!("{TOKEN_PREFIX}{}{}", crate::random_token(), crate::random_token());

        self.edit(|tokens| {
            if tokens.contains_key(name) {
                return Err(format!("{name} has a token already; to replace it, run `mesh-tools token rm` first"));
            }
            let mut entry = Table::new();
            entry["sha256"] = value(hash(&token).map(|byte| format!("{byte:02x}")).concat());
            entry["created"] = value(humantime::format_rfc3339_seconds(SystemTime::now()).to_string());
            tokens.insert(name, Item::Table(entry));
            Ok(())
        })?;
        Ok(token)
    }

    /// Removes a caller's token.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.edit(|tokens| match tokens.remove(name) {
            Some(_) => Ok(()),
            None => Err(format!("there is no token named {name:?}; `mesh-tools token ls` shows them")),
        })
    }

    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error(format!("{}: {problem}", self.path.display()))
    }

    fn read(&self) -> Result<(DocumentMut, Vec<TokenEntry>), Error> {
        let bytes = match files::read(&self.path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(self.error(format!("cannot be read: {error}"))),
        };
        parse(&bytes).map_err(|problem| self.error(problem))
    }

    /// Changes the table of tokens, and keeps the rest of the file as it was written.
    fn edit(&self, change: impl FnOnce(&mut Table) -> Result<(), String>) -> Result<(), Error> {
        // A link stays a link. The lock is on the folder, since the file is replaced.
        let target = fs::canonicalize(&self.path).unwrap_or_else(|_| self.path.clone());
        let folder = File::open(target.parent().unwrap_or(Path::new("/")))
            .and_then(|folder| folder.lock().map(|()| folder))
            .map_err(|error| self.error(format!("its folder cannot be locked: {error}")))?;

        let (mut document, _) = self.read()?;
        let mut tokens = document.remove("tokens").and_then(|item| item.into_table().ok()).unwrap_or_default();
        change(&mut tokens).map_err(|problem| self.error(problem))?;
        tokens.set_implicit(true);
        document.insert("tokens", Item::Table(tokens));

        let text = document.to_string();
        if text.len() > LARGEST_FILE {
            return Err(self.error(format!("would be larger than {} MiB; remove some tokens", LARGEST_FILE >> 20)));
        }
        let written = replace(&target, &text).and_then(|()| folder.sync_all());
        written.map_err(|error| self.error(format!("cannot be replaced: {error}")))
    }
}

/// Renames a new file over `target`, with the old one's owner and mode. The caller holds the folder's lock.
fn replace(target: &Path, text: &str) -> io::Result<()> {
    let draft = target.with_file_name(format!(".{}.new", target.file_name().unwrap_or_default().display()));
    // A command that was killed may have left one.
    let _ = fs::remove_file(&draft);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;

    let mut write = || {
        let old = fs::metadata(target).ok();
        if let Some(old) = &old {
            let kept = fchown(&file, Some(old.uid()), Some(old.gid()));
            kept.map_err(|error| io::Error::other(format!("its owner cannot be kept ({error}); run this as root")))?;
        }
        file.set_permissions(fs::Permissions::from_mode(old.map_or(0o600, |old| old.mode() & 0o777)))?;

        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, target)
    };
    write().inspect_err(|_| _ = fs::remove_file(&draft))
}

/// An empty file has no tokens. No error quotes a value, since somebody may have pasted a token there.
pub(super) fn parse(bytes: &[u8]) -> Result<(DocumentMut, Vec<TokenEntry>), String> {
    let text = str::from_utf8(bytes).map_err(|_| "is not UTF-8 text (save it as UTF-8)")?;
    let text = text.trim_start_matches('\u{feff}');
    let text = if text.trim().is_empty() { NEW_FILE } else { text };

    let document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start).min(text.len())];
        format!("line {}: {}", memchr::memchr_iter(b'\n', before).count() + 1, error.message())
    })?;
    match document.get("format").and_then(Item::as_integer) {
        Some(FORMAT) => {}
        Some(format) if format > FORMAT => {
            return Err(format!("has format {format}, and this version reads only {FORMAT}; upgrade mesh-tools"));
        }
        _ => return Err(format!("must begin with `format = {FORMAT}`, a number without quotes")),
    }
    if document.iter().any(|(key, _)| !matches!(key, "format" | "tokens")) {
        return Err("may hold only `format` and a table [tokens.NAME] for each caller".into());
    }

    let entries = match document.get("tokens") {
        Some(tokens) => read_entries(tokens)?,
        None => Vec::new(),
    };
    Ok((document, entries))
}

fn read_entries(tokens: &Item) -> Result<Vec<TokenEntry>, String> {
    let tokens = tokens.as_table_like().ok_or("`tokens` must hold a table [tokens.NAME] for each caller")?;
    let read = |(name, item): (&str, &Item)| {
        read_entry(name, item).map_err(|problem| format!("the token of {:.130}: {problem}", format!("{name:?}")))
    };
    let mut entries = tokens.iter().map(read).collect::<Result<Vec<_>, _>>()?;
    entries.sort_by(|a, b| a.name.cmp(&b.name));

    let mut owners = HashMap::new();
    for entry in &entries {
        if let Some(other) = owners.insert(entry.hash, &entry.name) {
            return Err(format!("{other:?} and {:?} have the same token; give each their own", entry.name));
        }
    }
    Ok(entries)
}

fn read_entry(name: &str, item: &Item) -> Result<TokenEntry, &'static str> {
    let table = item.as_table_like().ok_or("must be a table with `sha256`")?;
    if table.iter().any(|(key, _)| !matches!(key, "sha256" | "created")) {
        return Err("may hold only `sha256` and `created`; a name with a dot needs quotes");
    }

    let hash = table.get("sha256").and_then(Item::as_str).and_then(parse_hash);
    let created = table.get("created").and_then(|created| match created.as_datetime() {
        Some(time) => Some(time.to_string()),
        None => created.as_str().map(str::to_owned),
    });
    Ok(TokenEntry { name: name.to_owned(), created, hash: hash.ok_or("`sha256` must be a string of 64 hex digits")? })
}

fn parse_hash(text: &str) -> Option<Hash> {
    let digits = text.chars().map(|digit| digit.to_digit(16).map(|digit| digit as u8)).collect::<Option<Vec<_>>>()?;
    let digits: [u8; 64] = digits.try_into().ok()?;
    Some(std::array::from_fn(|at| digits[2 * at] << 4 | digits[2 * at + 1]))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};
    use std::collections::BTreeMap;

    fn file_in(folder: &tempfile::TempDir) -> TokenFile {
        TokenFile { path: folder.path().join("tokens.toml"), reserved: Reserved::default() }
    }

    #[test]
    fn every_way_to_write_the_table_can_be_added_to_and_keeps_its_comments() {
        let sum = "ab".repeat(32);
        for tokens in [
            format!("[tokens.ann]\nsha256 = '{sum}'"),
            format!("[tokens]\nann = {{ sha256 = '{sum}' }}"),
            format!("[tokens]\nann.sha256 = '{sum}'"),
            format!("tokens = {{ ann = {{ sha256 = '{sum}' }} }}"),
            format!("tokens.ann.sha256 = '{sum}'"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let file = file_in(&folder);
            fs::write(&file.path, format!("# Ask Ann.\nformat = 1\n{tokens}")).unwrap();

            let token = file.add("bob").unwrap();
            let hashes: Vec<_> = file.list().unwrap().into_iter().map(|entry| entry.hash).collect();
            assert_eq!(hashes, [[0xab; 32], hash(&token)], "{tokens}");
            assert!(fs::read_to_string(&file.path).unwrap().starts_with("# Ask Ann.\n"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]
        #[test]
        fn the_file_holds_exactly_the_tokens_that_were_added_and_not_removed(
            steps in vec((any::<bool>(), "[a1][a.@+]?"), 1..8),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let file = file_in(&folder);
            let mut expected = BTreeMap::new();
            for (adds, name) in steps {
                if !adds {
                    prop_assert_eq!(file.remove(&name).is_ok(), expected.remove(&name).is_some());
                } else if let Ok(token) = file.add(&name) {
                    prop_assert!(expected.insert(name, hash(&token)).is_none());
                } else {
                    prop_assert!(expected.contains_key(&name));
                }
            }
            let listed: BTreeMap<_, _> = file.list().unwrap().into_iter().map(|entry| (entry.name, entry.hash)).collect();
            prop_assert_eq!(listed, expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_error_repeats_a_token_that_was_pasted_into_the_file(
            text in r#"(format = 1\n)?(\[tokens\.a\]\n|\[tokens\]\n|sha256 = |a = |"mesh_secret"|\n|\[|é){0,8}"#,
        ) {
            if let Err(problem) = parse(text.as_bytes()) {
                prop_assert!(!problem.contains("mesh_secret"), "{problem}");
            }
        }
    }
}
