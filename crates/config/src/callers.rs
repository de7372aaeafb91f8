//! The `[callers]` table: who may speak for others, and who is in which group.

use std::collections::BTreeMap;

use crate::ConfigError;
use crate::section::Section;
use crate::values::parse_caller_name;

/// The `[callers]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Callers {
    /// Those who may speak for others.
    pub delegates: Vec<String>,
    /// Each caller's groups, by its name.
    groups: BTreeMap<String, Vec<String>>,
}

impl Callers {
    pub fn is_delegate(&self, name: &str) -> bool {
        self.delegates.iter().any(|delegate| delegate == name)
    }

    /// The groups that the configuration puts a caller in.
    pub fn groups_of(&self, name: &str) -> &[String] {
        self.groups.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn read(callers: &Section) -> Result<Self, ConfigError> {
        let named = |text: &str| match text {
            "anonymous" => Err("anonymous is everybody without a name, and cannot be listed here".to_owned()),
            _ => parse_caller_name(text),
        };

        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (group, members) in callers.named_lists("groups", named)? {
            for member in members {
                groups.entry(member).or_default().push(group.to_owned());
            }
        }

        let delegates = callers.list("delegates", named)?.unwrap_or_else(|| vec!["gateway".to_owned()]);
        Ok(Self { delegates, groups })
    }
}
