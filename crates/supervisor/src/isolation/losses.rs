//! The sessions whose child has ended, and whose caller has not been told yet.

use super::PoolKey;
use std::collections::{BTreeMap, HashMap};

/// Past this the oldest is forgotten. A caller that sends its child's token is told all the same.
const MOST_LOSSES: usize = 16_384;
const LONGEST_CAUSE: usize = 500;

#[derive(Default)]
pub(super) struct Losses {
    /// Each with its number in `by_age`.
    causes: HashMap<PoolKey, (u64, String)>,
    by_age: BTreeMap<u64, PoolKey>,
    count: u64,
}

impl Losses {
    pub(super) fn add(&mut self, key: PoolKey, cause: &str) {
        self.take(&key);
        if self.causes.len() == MOST_LOSSES
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.causes.remove(&oldest);
        }

        self.count += 1;
        self.by_age.insert(self.count, key.clone());
        self.causes.insert(key, (self.count, format!("{cause:.LONGEST_CAUSE$}")));
    }

    /// Why the session was lost. It is told once.
    pub(super) fn take(&mut self, key: &PoolKey) -> Option<String> {
        let (number, cause) = self.causes.remove(key)?;
        self.by_age.remove(&number);
        Some(cause)
    }
}
