//! Whom the gateway lets in over HTTP, and as which caller.

mod hosts;
mod issuer;
mod jwt;
mod keyring;
mod login;
mod names;
mod token_file;

pub use keyring::Token;
pub(crate) use login::Logins;
pub use token_file::{TokenEntry, TokenFile};

use crate::Error;
use crate::caller::{Caller, Pass};
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use hosts::Hosts;
use keyring::Keyring;
use mesh_config::Config;
use mesh_config::gateway::GatewayConfig;
use std::sync::Arc;
use std::time::Duration;

/// How often the files of tokens are looked at when no request does it, so that open streams end too.
const POLL: Duration = Duration::from_millis(200);

pub(crate) struct Door {
    pub(crate) hosts: Hosts,
    keyrings: Vec<Arc<Keyring>>,
    pub(crate) logins: Option<Logins>,
    /// Everybody's pass, where no credentials are asked for.
    open: Option<Arc<Pass>>,
}

/// Why a request is not let in. Each text is for the client.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Denial {
    NoToken,
    /// Another token may do.
    BadToken(String),
    LacksScope(String),
    /// The login is good, but cannot be a caller.
    Unfit(String),
    /// The token cannot be checked now.
    Unavailable(String),
}

impl Door {
    /// Reads its files, and asks no server. `config` is the node's, where the table has `tokens` or `oidc`.
    pub(crate) fn new(table: &GatewayConfig, config: Option<&Config>, token: Option<Token>) -> Result<Self, Error> {
        let share = table.names_callers().then_some(table.limits);
        let mut keyrings = Vec::new();
        if let Some(file) = config.and_then(TokenFile::of) {
            keyrings.push(Keyring::of_callers(file, table.limits)?);
        }
        if let Some(token) = token {
            keyrings.push(Keyring::of_one_token(token, share)?);
        }

        let reserved = config.map(names::Reserved::of).unwrap_or_default();
        let logins = match (&table.oidc, &table.url) {
            (Some(oidc), Some(url)) => Some(Logins::new(oidc, url, reserved, table.limits)?),
            _ => None,
        };

        let is_open = keyrings.is_empty() && !table.names_callers();
        let open = is_open.then(|| Pass::of(Caller::new(None, None)));
        Ok(Self { hosts: Hosts::of(table)?, keyrings, logins, open })
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// What the operator should know of the files as they were last read.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        self.keyrings.iter().filter_map(|keyring| keyring.warning())
    }

    /// `module` is the one that the request's path names.
    pub(crate) async fn admit(&self, headers: &HeaderMap, module: Option<&str>) -> Result<Arc<Pass>, Denial> {
        if let Some(pass) = &self.open {
            return Ok(pass.clone());
        }
        let token = bearer_token(headers).ok_or(Denial::NoToken)?;
        let hash = token_file::hash(token);

        let mut denial = Denial::BadToken("this token is not known here; ask the gateway's operator for one".into());
        for keyring in &self.keyrings {
            match keyring.find(&hash).await {
                Ok(Some(pass)) => return Ok(pass),
                Ok(None) => {}
                Err(unavailable) => denial = unavailable,
            }
        }

        let Some(logins) = &self.logins else { return Err(denial) };
        if !jwt::is_one(token) {
            return Err(match denial {
                Denial::BadToken(_) => Denial::BadToken("this is neither a token of the gateway's nor a JWT".into()),
                other => other,
            });
        }

        let pass = logins.admit(token, &hash, module).await?;
        // Only an empty prefix lets the two meet.
        match pass.caller.name.as_deref().filter(|name| self.keyrings.iter().any(|keyring| keyring.has(name))) {
            Some(name) => Err(Denial::Unfit(format!("{name} is the name of a token here, which no login can have"))),
            None => Ok(pass),
        }
    }

    /// Follows the files and the issuer's keys, and never returns. `on_dismissal` hears that tokens have been removed.
    pub(crate) async fn keep_current(&self, on_dismissal: impl Fn()) {
        let files = async {
            while self.keyrings.iter().any(|keyring| keyring.has_file()) {
                tokio::time::sleep(POLL).await;
                for keyring in &self.keyrings {
                    if keyring.poll().await {
                        on_dismissal();
                    }
                }
            }
        };
        let logins = async {
            if let Some(logins) = &self.logins {
                logins.keep_current().await;
            }
        };
        tokio::join!(files, logins, std::future::pending::<()>());
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}
