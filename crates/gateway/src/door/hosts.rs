//! The names that the gateway answers to. They keep a web page from reaching it through its visitor's browser.

use crate::Error;
use axum::http::header::{HOST, ORIGIN};
use axum::http::{HeaderMap, Uri, uri::Authority};
use mesh_config::gateway::GatewayConfig;
use std::net::IpAddr;

/// Beside `localhost` and IP addresses.
pub(crate) struct Hosts(Vec<String>);

impl Hosts {
    pub(super) fn of(table: &GatewayConfig) -> Result<Self, Error> {
        let name = |text: &String| match text.parse::<Authority>() {
            Ok(authority) if !text.contains('*') => Ok(authority.host().to_owned()),
            _ => Err(Error(format!("{text:?} is no host name; write one such as mesh.example.com"))),
        };
        let mut names = table.allow_hosts.iter().map(name).collect::<Result<Vec<_>, _>>()?;

        if let Some(url) = &table.url {
            let host = url.parse::<Uri>().ok().and_then(|url| url.host().map(str::to_owned));
            names.push(host.ok_or_else(|| Error(format!("gateway.url: {url} has no valid host")))?);
        }
        Ok(Self(names))
    }

    /// The error is for the client.
    pub(crate) fn check(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let named = |host: &str| {
            host.eq_ignore_ascii_case("localhost") || self.0.iter().any(|name| name.eq_ignore_ascii_case(host))
        };
        let ip = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().ok();

        // A web page reaches us by pointing a name of its own at our address. It cannot do that with a number.
        let host = headers.get(HOST).and_then(|value| Authority::try_from(value.as_bytes()).ok());
        if !host.is_some_and(|host| named(host.host()) || ip(host.host()).is_some()) {
            return Err("this Host is not the gateway's; name it in gateway.url or with --allow-host");
        }

        for origin in headers.get_all(ORIGIN) {
            let origin = Uri::try_from(origin.as_bytes()).ok().filter(|origin| origin.scheme().is_some());
            let host = origin.as_ref().and_then(Uri::host);
            if !host.is_some_and(|host| named(host) || ip(host).is_some_and(|ip| ip.is_loopback())) {
                return Err("this Origin is not trusted; name its host in gateway.allow_hosts or with --allow-host");
            }
        }
        Ok(())
    }
}
