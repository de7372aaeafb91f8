//! OAuth, as MCP uses it: finding a server's authorization server, a person's [`Login`], and the [`Tokens`] of a
//! module.

mod assertion;
mod challenge;
mod client;
mod discovery;
mod documents;
mod login;
mod redirect;
mod store;
mod token;
mod tokens;

pub(crate) use challenge::Challenge;
pub use login::Login;
pub use store::LoginFile;
pub use tokens::{LoginPlace, Masks, Tokens, finish_renewals};

use mesh_config::remote::OAuth;

pub(crate) fn check(oauth: &OAuth) -> Result<(), String> {
    oauth.private_key.as_ref().map(assertion::SigningKey::read).transpose().map(drop)
}
