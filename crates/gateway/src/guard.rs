//! Where the gateway listens, and whom it lets in.

use crate::Error;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderMap, StatusCode, Uri, uri::Authority};
use sha2::{Digest, Sha256};
use std::net::{IpAddr, SocketAddr};
use subtle::ConstantTimeEq;

/// A bearer token. Only its digest is kept, so a comparison takes as long whatever the length.
pub struct Token([u8; 32]);

impl Token {
    /// Takes the token as an editor saved it. `origin` says where it came from, for the error.
    pub fn new(text: &str, origin: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let example = "`openssl rand -hex 32` makes one";
            return Err(Error(format!("{origin} must hold a token: one word of printable ASCII; {example}")));
        }
        Ok(Self(Sha256::digest(text).into()))
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && bool::from(Sha256::digest(token.trim())[..].ct_eq(&self.0))
        })
    }
}

/// An address that is safe to listen on.
pub struct Endpoint {
    pub(crate) address: SocketAddr,
    token: Option<Token>,
    hosts: Vec<String>,
}

impl Endpoint {
    /// `hosts` are the names that clients may know the gateway by, beside `localhost` and IP addresses.
    pub fn new(address: SocketAddr, token: Option<Token>, hosts: &[String]) -> Result<Self, Error> {
        if token.is_none() && !address.ip().to_canonical().is_loopback() {
            return Err(Error(format!(
                "other machines can reach {address}, so it needs a bearer token: give --token-file FILE, or set \
                 MESH_TOOLS_MCP_TOKEN"
            )));
        }
        let name = |text: &String| match text.parse::<Authority>() {
            Ok(authority) if !text.contains('*') => Ok(authority.host().to_owned()),
            _ => Err(Error(format!("{text:?} is no host name; write one such as mesh.example.com"))),
        };
        Ok(Self { address, token, hosts: hosts.iter().map(name).collect::<Result<_, _>>()? })
    }

    pub(crate) fn admit(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let named = |host: &str| {
            host.eq_ignore_ascii_case("localhost") || self.hosts.iter().any(|name| name.eq_ignore_ascii_case(host))
        };
        let ip = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
        // A web page reaches us by pointing a name of its own at our address. It cannot do that with a number.
        let host = headers.get(HOST).and_then(|value| Authority::try_from(value.as_bytes()).ok());
        if !host.is_some_and(|host| named(host.host()) || ip(host.host()).is_some()) {
            return Err((StatusCode::FORBIDDEN, "this Host is not the gateway's; name it with --allow-host"));
        }
        for origin in headers.get_all(ORIGIN) {
            let origin = Uri::try_from(origin.as_bytes()).ok().filter(|origin| origin.scheme().is_some());
            let host = origin.as_ref().and_then(Uri::host);
            if !host.is_some_and(|host| named(host) || ip(host).is_some_and(|ip| ip.is_loopback())) {
                return Err((StatusCode::FORBIDDEN, "this Origin is not trusted; name its host with --allow-host"));
            }
        }
        match &self.token {
            Some(token) if !token.is_in(headers) => {
                Err((StatusCode::UNAUTHORIZED, "send the gateway's token as `Authorization: Bearer TOKEN`"))
            }
            _ => Ok(()),
        }
    }
}
