//! The names that clients may be let in under.

use mesh_config::Config;
use mesh_protocol::{ANONYMOUS, is_caller_name, not_a_caller_name};

/// The names that mean something else on this mesh.
#[derive(Clone, Default)]
pub(crate) struct Reserved {
    delegates: Vec<String>,
    /// What the names of logins start with, unless that is nothing.
    login_prefix: Option<String>,
}

impl Reserved {
    pub(crate) fn of(config: &Config) -> Self {
        let oidc = config.gateway.as_ref().and_then(|gateway| gateway.oidc.as_ref());
        Self {
            delegates: config.callers.delegates.clone(),
            login_prefix: oidc.map(|oidc| oidc.prefix.clone()).filter(|prefix| !prefix.is_empty()),
        }
    }

    /// Fails if no client may have this name.
    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        if !is_caller_name(name) {
            return Err(not_a_caller_name(name));
        }
        if name == ANONYMOUS {
            return Err(format!("{name} is the name of every caller who has none; choose another"));
        }
        if self.delegates.iter().any(|delegate| delegate == name) {
            return Err(format!("{name} is a delegate, which may speak for every caller; choose another name"));
        }
        Ok(())
    }

    /// Fails if no token may have this name.
    pub(crate) fn check_for_token(&self, name: &str) -> Result<(), String> {
        self.check(name)?;
        match &self.login_prefix {
            Some(prefix) if name.starts_with(prefix) => {
                Err(format!("{name} starts with {prefix}, as the names of logins do; choose another"))
            }
            _ => Ok(()),
        }
    }
}

/// A login's name or group, after the prefix. `+` and each byte that a name cannot hold become `+` and two hex digits,
/// so no two logins get the same name.
pub(super) fn of_login(prefix: &str, own: &str) -> String {
    let mut name = prefix.to_owned();
    for byte in own.bytes() {
        if byte.is_ascii_alphanumeric() || b"_.@-".contains(&byte) {
            name.push(byte.into());
        } else {
            name += &format!("+{byte:02X}");
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn names_that_rules_and_files_are_made_out_to_stay_as_they_are() {
        let names = ["ann_b@example.com", "auth0|42", "a+b", "/ops", "é"].map(|own| of_login("sso+", own));
        assert_eq!(names, ["sso+ann_b@example.com", "sso+auth0+7C42", "sso+a+2Bb", "sso++2Fops", "sso++C3+A9"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_logins_name_is_fit_and_can_be_read_back(own in "(.|[+%/.]|2B){1,8}") {
            let name = of_login("sso+", &own);
            prop_assert!(is_caller_name(&name), "{name}");

            let escaped = name.strip_prefix("sso+").unwrap().replace('+', "%");
            prop_assert_eq!(percent_encoding::percent_decode_str(&escaped).decode_utf8().unwrap(), own);
        }
    }
}
