//! The gateway's door: tokens, logins, TLS, and what each caller finds behind it.

mod access;
mod callers;
mod children;
mod client;
mod limits;
mod logins;
mod serving;
mod team;
pub(crate) mod tls;
mod tokens;
