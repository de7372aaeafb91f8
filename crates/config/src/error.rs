//! The one error of loading: where, which key, what is wrong.

use std::fmt;

/// Why a configuration was refused. Names the file or variable and the full key, and never quotes a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub(crate) origin: String,
    pub(crate) key: String,
    pub(crate) problem: String,
}

impl ConfigError {
    pub(crate) fn new(origin: impl fmt::Display, key: &str, problem: impl Into<String>) -> Self {
        Self { origin: origin.to_string(), key: key.to_owned(), problem: problem.into() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in [&self.origin, &self.key].into_iter().filter(|place| !place.is_empty()) {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.problem)
    }
}

impl std::error::Error for ConfigError {}
