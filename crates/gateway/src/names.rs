//! The names that clients see: within `[A-Za-z0-9_-]{1,64}`, never alike, and the same on every gateway.

use mesh_client::is_name;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

/// What is left of 64 characters beside `_` and eight hex digits.
const STEM: usize = 55;
/// A long owner gives way first, so that the tool stays recognisable.
const LEAST_OWNER: usize = 16;

/// A module's tool or prompt, or a seat's verb. Modules sort first, and so win a name that both want.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub(crate) seat: bool,
    pub(crate) owner: String,
    pub(crate) tool: String,
}

impl Target {
    /// `name` is what clients see it as.
    pub(crate) fn is_matched_by(&self, pattern: &glob::Pattern, name: &str) -> bool {
        [name, &self.owner, &format!("{}.{}", self.owner, self.tool)].iter().any(|text| pattern.matches(text))
    }

    /// The name as it stands, if that is fit and its first `__` is where the owner ends.
    fn plain(&self, prefixed: bool) -> Option<String> {
        let name = if prefixed { joined(&self.owner, &self.tool) } else { self.tool.clone() };
        (is_name(&name) && (!prefixed || name.find("__") == Some(self.owner.len()))).then_some(name)
    }

    fn hashed(&self, prefixed: bool, attempt: u32) -> String {
        let fit = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        let mut stem: String = self.tool.chars().map(fit).take(STEM).collect();
        if prefixed {
            let room = STEM.saturating_sub(stem.len() + 2).max(LEAST_OWNER);
            stem = format!("{:.room$}__{stem}", self.owner);
        }
        let kind = if self.seat { "seat" } else { "module" };
        let [a, b, c, d, ..]: [u8; 32] =
            Sha256::digest(format!("{attempt} {kind} {} {}", self.owner, self.tool)).into();
        format!("{stem:.STEM$}_{:08x}", u32::from_be_bytes([a, b, c, d]))
    }
}

pub(crate) fn joined(owner: &str, tool: &str) -> String {
    format!("{owner}__{tool}")
}

/// Whether a name ends as those do that had to be changed.
pub(crate) fn may_be_hashed(name: &str) -> bool {
    name.rsplit_once('_').is_some_and(|(_, end)| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Names every target. One that cannot have its plain name ends in a hash of what it stands for.
pub(crate) fn assign<T>(targets: BTreeMap<Target, T>, prefixed: bool) -> BTreeMap<String, (Target, T)> {
    let (mut named, mut unfit) = (BTreeMap::new(), Vec::new());
    for (target, value) in targets {
        match target.plain(prefixed).filter(|name| !named.contains_key(name)) {
            Some(name) => drop(named.insert(name, (target, value))),
            None => unfit.push((target, value)),
        }
    }
    for (target, value) in unfit {
        let free = (0..).map(|attempt| target.hashed(prefixed, attempt)).find(|name| !named.contains_key(name));
        named.extend(free.map(|name| (name, (target, value))));
    }
    named
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{collection::vec, prelude::*};

    fn names(targets: &[(bool, &str, &str)], prefixed: bool) -> Vec<String> {
        let target =
            |&(seat, owner, tool): &(bool, &str, &str)| Target { seat, owner: owner.into(), tool: tool.into() };
        let named = assign(targets.iter().map(|each| (target(each), ())).collect(), prefixed);
        let name_of = |each| named.iter().find(|(_, (other, ()))| *other == target(each)).unwrap().0.clone();
        targets.iter().map(name_of).collect()
    }

    #[test]
    fn names_that_people_have_saved_stay_as_they_are() {
        let targets = [(false, "a", "b__c"), (false, "a__b", "c"), (false, "shop", "files.read"), (true, "a", "b__c")];
        assert_eq!(
            names(&targets, true),
            ["a__b__c", "a__b__c_28204d82", "shop__files_read_0fe2ee2d", "a__b__c_221d3679"]
        );
    }

    #[test]
    fn a_tool_that_is_called_like_a_hashed_name_does_not_hide_the_other() {
        let hashed = names(&[(false, "a", "b.c")], true).remove(0);
        let both = names(&[(false, "a", "b.c"), (false, "a", &hashed[3..])], true);
        assert!(both[0] != hashed && both[1] == hashed);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_name_is_fit_and_only_a_twin_changes_one(
            all in vec((any::<bool>(), "[a_]{1,3}|a{60}[ab]{1,4}", "[a_. é]{1,3}|a{70}[ab]"), 1..20),
            prefixed: bool,
        ) {
            let all: Vec<_> = all.iter().map(|(seat, owner, tool)| (*seat, &**owner, &**tool)).collect();
            for (&(seat, owner, tool), name) in all.iter().zip(names(&all, prefixed)) {
                prop_assert!(is_name(&name), "{name}");
                if prefixed && !(seat && all.contains(&(false, owner, tool))) {
                    prop_assert_eq!(&names(&[(seat, owner, tool)], true)[0], &name);
                }
            }
        }
    }
}
