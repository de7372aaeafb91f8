//! The names that clients may be let in under.

use mesh_config::Config;

const ANONYMOUS: &str = "anonymous";
fn is_caller_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.@+-".contains(c))
}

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
            delegates: vec!["gateway".to_owned()],
            login_prefix: oidc.map(|oidc| oidc.prefix.clone()).filter(|prefix| !prefix.is_empty()),
        }
    }

    /// Fails if no client may have this name.
    pub(crate) fn check(&self, name: &str) -> Result<(), String> {
        if !is_caller_name(name) {
            return Err(format!(
                "\"{:.128}\" cannot name a caller: use 1 to 128 letters, digits and `_.@+-`, with a letter or digit \
                 first",
                name.escape_debug().to_string()
            ));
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
