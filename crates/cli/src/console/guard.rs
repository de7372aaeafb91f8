//! Who may use the console: the one browser that opened the printed address, and no other site through that browser.

use anyhow::anyhow;
use axum::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use axum::http::{Method, uri::Authority};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use std::cell::Cell;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use subtle::ConstantTimeEq;

/// Only the console's own files may run or style a page. A bundle's images and sounds are embedded as data.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src data:; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(crate) struct Guard {
    address: SocketAddr,
    token: String,
    is_token_spent: Cell<bool>,
    /// The name and value of the cookie that the token is traded for.
    cookie: String,
}

impl Guard {
    pub(crate) fn new(address: SocketAddr) -> anyhow::Result<Self> {
        // A browser sends a host's cookies to all its ports, so each console needs a name of its own.
        let cookie = format!("mesh-console-{}={}", address.port(), secret()?);
        Ok(Self { address, token: secret()?, is_token_spent: Cell::new(false), cookie })
    }

    pub(crate) fn entry_url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("http://{address}/?token={}", self.token)
    }

    /// The value of `Set-Cookie`, for the first request that brings the token.
    pub(super) fn redeem(&self, token: &str) -> Option<String> {
        let is_valid = is_same(token.as_bytes(), &self.token) && !self.is_token_spent.replace(true);
        is_valid.then(|| format!("{}; Path=/; HttpOnly; SameSite=Lax", self.cookie))
    }

    pub(super) fn has_session(&self, headers: &HeaderMap) -> bool {
        let lines = headers.get_all(header::COOKIE).iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        cookies.any(|cookie| is_same(cookie.trim_ascii(), &self.cookie))
    }
}

/// Refuses what another site has made the browser send. The error is for the user.
pub(super) fn check_source(method: &Method, headers: &HeaderMap) -> Result<(), &'static str> {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());

    // A site can point a name of its own at this address, but not a number or `localhost`.
    let host = text("host").unwrap_or_default();
    let is_own =
        |name: &str| name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if !host.parse::<Authority>().is_ok_and(|authority| is_own(authority.host())) {
        return Err("The console answers only to localhost and to IP addresses.");
    }

    let is_from_here = match text("origin") {
        Some(origin) => origin.strip_prefix("http://") == Some(host),
        None => method == Method::GET || method == Method::HEAD,
    };
    // A link from elsewhere may open a page, but no other site may load one unseen.
    let is_embedded = matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"))
        && text("sec-fetch-dest") != Some("document");
    if !is_from_here || is_embedded {
        return Err("The console takes requests only from its own pages.");
    }
    Ok(())
}

/// For every response.
pub(super) fn add_headers(headers: &mut HeaderMap) {
    let all = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    for (name, value) in all {
        headers.insert(name, HeaderValue::from_static(value));
    }
}

fn secret() -> anyhow::Result<String> {
    let random = ring::rand::generate::<[u8; 32]>(&ring::rand::SystemRandom::new());
    Ok(BASE64_URL_SAFE_NO_PAD.encode(random.map_err(|_| anyhow!("the system gives no random bytes"))?.expose()))
}

fn is_same(given: &[u8], secret: &str) -> bool {
    given.ct_eq(secret.as_bytes()).into()
}
