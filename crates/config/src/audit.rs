//! The `[audit]` table.

use std::path::PathBuf;
use std::time::Duration;

use crate::ConfigError;
use crate::section::Section;
use crate::values::parse_name;

/// Where the record of each call goes. At least one of `file` and `stream` is set.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct AuditConfig {
    pub file: Option<PathBuf>,
    pub stream: Option<String>,
    /// How long a created stream keeps a record.
    pub max_age: Duration,
    /// How many servers hold a created stream.
    pub replicas: usize,
    /// Whether a record has its call's arguments.
    pub arguments: bool,
}

impl AuditConfig {
    pub(crate) fn read(audit: &Section) -> Result<Option<Self>, ConfigError> {
        if !audit.is_present() {
            return Ok(None);
        }

        let config = Self {
            file: audit.path("file")?,
            stream: audit.optional("stream", parse_name)?,
            max_age: audit.duration("max_age")?,
            replicas: audit.count("replicas")?,
            arguments: audit.flag("arguments")?,
        };
        if config.file.is_none() && config.stream.is_none() {
            return Err(audit.error("file", "is missing: the audit log needs a `file`, a `stream` or both"));
        }
        Ok(Some(config))
    }
}
