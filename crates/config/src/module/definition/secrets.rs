//! Keeps the secrets that are written out in a module's settings from being stored. It errs towards too many, since a
//! value that is left out is only taken from the settings of the day.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::environment::looks_secret;
use crate::remote::{SECRET_FROM, secrets_in};
use crate::template::Template;

type Table = Map<String, Value>;

/// A value that has been taken out of a table.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Secret {
    pub(super) key: Vec<String>,
    /// Known only to the process that has read it.
    #[serde(skip)]
    pub(super) value: Option<String>,
}

impl Secret {
    pub(super) fn is_url(&self) -> bool {
        self.key == ["url"]
    }
}

pub(super) fn take_out(table: &mut Table) -> Vec<Secret> {
    let mut secrets = Vec::new();
    take_out_below(&[], table, &mut secrets);
    secrets.sort_by(|one, other| one.key.cmp(&other.key));
    secrets
}

fn take_out_below(parent: &[String], table: &mut Table, secrets: &mut Vec<Secret>) {
    table.retain(|name, value| {
        let key = [parent, std::slice::from_ref(name)].concat();
        match value {
            Value::Object(inner) => take_out_below(&key, inner, secrets),
            Value::String(text) if may_hold_one(&key, text) => {
                secrets.push(Secret { key, value: Some(text.clone()) });
                return false;
            }
            _ => {}
        }
        true
    });
}

/// Each secret gets today's value if there is one. A URL that is still known stays, since it names the server.
pub(super) fn put_back(secrets: &[Secret], today: &Table, table: &mut Table) -> Result<(), String> {
    let today = Value::from(today.clone());
    for secret in secrets {
        let todays = secret.key.iter().fold(&today, |value, name| &value[name]).as_str();
        let known = secret.value.as_deref();
        let value = if secret.is_url() { known.or(todays) } else { todays.or(known) };

        let Some((value, (name, parents))) = value.zip(secret.key.split_last()) else {
            return Err(format!(
                "the secret {} was not kept, and the configuration no longer has it",
                secret.key.join(".")
            ));
        };
        if let Some(parent) = parents.iter().try_fold(&mut *table, |table, name| table.get_mut(name)?.as_object_mut()) {
            parent.insert(name.clone(), value.into());
        }
    }
    Ok(())
}

fn may_hold_one(key: &[String], text: &str) -> bool {
    // `Bearer ${TOKEN}` only says where one is.
    let own_text = Template::parse(text).map_or_else(|_| text.to_owned(), |template| template.own_text());
    if matches!(own_text.trim(), "" | "Bearer" | "Basic") {
        return false;
    }

    let key: Vec<_> = key.iter().map(String::as_str).collect();
    match key[..] {
        ["url"] => text.contains(['@', '?']) || url::Url::parse(text).is_ok_and(|url| !secrets_in(&url).is_empty()),
        ["headers", name] => {
            let is_credential = ["auth", "cookie"].iter().any(|word| name.to_ascii_lowercase().contains(word));
            is_credential || looks_secret(name) || own_text.len() >= SECRET_FROM
        }
        ["env", name] | ["oauth", "params", name] => looks_secret(name) || is_within(text),
        ["oauth", "client_secret"] => true,
        _ => false,
    }
}

/// Whether a text has a URL's password in it, or an assignment such as `password=…`.
pub(super) fn is_within(text: &str) -> bool {
    let user = text.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    let mut assigned = text.split([' ', ';', '&', '?', ',']).filter_map(|pair| pair.split_once('='));
    user.is_some_and(|(user, _)| user.contains(':'))
        || assigned.any(|(name, _)| looks_secret(name) || name.eq_ignore_ascii_case("pwd"))
}
