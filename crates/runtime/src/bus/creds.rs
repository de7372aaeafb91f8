//! A NATS credentials file: a user's JWT, and the seed that proves it.

use mesh_process::FileAccess;
use nkeys::KeyPair;
use regex_lite::Regex;
use std::fmt::Display;
use std::path::Path;
use std::sync::LazyLock;

/// A value between two lines of dashes. async-nats reads a file by the same pattern, but keeps its parser to itself.
static BLOCK: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"-{3,}.*-{3,}\r?\n([\w\-.=]+)\r?\n-{3,}.*-{3,}\r?\n").expect("the pattern is valid"));

pub(super) struct Creds {
    pub(super) jwt: String,
    pub(super) key: KeyPair,
}

impl Creds {
    /// It may block. No error quotes the file.
    pub(super) fn read(file: &Path, files: &FileAccess) -> Result<Self, String> {
        let unusable = |why: &dyn Display| format!("the creds file {} cannot be used: {why}", file.display());
        files.before_read(file)?;
        let text = std::fs::read_to_string(file).map_err(|error| unusable(&error))?;

        let mut blocks = BLOCK.captures_iter(&text).map(|block| block[1].to_owned());
        let jwt = blocks.next().ok_or_else(|| unusable(&"it holds no whole user JWT"))?;
        let seed = blocks.next().ok_or_else(|| unusable(&"it holds no whole seed after its JWT"))?;
        let key = KeyPair::from_seed(&seed).map_err(|_| unusable(&"its seed is damaged"))?;
        Ok(Self { jwt, key })
    }
}
