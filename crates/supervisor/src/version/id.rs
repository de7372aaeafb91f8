//! The identity of a version, and the hashing that makes it.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// A digest of a version's named settings and of the contents of its files. It is stored, so the same version must
/// get the same id from every later release.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VersionId(pub(super) String);

impl VersionId {
    /// As an operator is shown it.
    pub(crate) fn short(&self) -> String {
        format!("{:.12}", self.0)
    }
}

/// SHA-256, in hex.
#[derive(Default)]
pub(super) struct Digest(Sha256);

impl Digest {
    /// Adds a named value. Both are written with their lengths, so no two lists of fields hash alike.
    pub(super) fn field(&mut self, name: &str, value: impl AsRef<[u8]>) {
        for part in [name.as_bytes(), value.as_ref()] {
            self.raw((part.len() as u64).to_le_bytes());
            self.raw(part);
        }
    }

    pub(super) fn raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes);
    }

    pub(super) fn finish(self) -> String {
        self.0.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    }
}
