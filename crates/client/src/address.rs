//! Where a bus is, kept apart from the credentials that its URL may carry.

use crate::Error;
use async_nats::{ConnectOptions, ServerAddr};

/// One or more servers. Shows and debugs without credentials.
#[derive(Clone)]
pub struct Address {
    servers: Vec<ServerAddr>,
    user: Option<(String, Option<String>)>,
}

impl Address {
    /// Reads URLs such as `nats://host:4222`, `nats://TOKEN@host` and `tls://USER:PASSWORD@host`.
    pub fn parse<'a>(urls: impl IntoIterator<Item = &'a str>) -> Result<Self, Error> {
        let mut address = Self { servers: Vec::new(), user: None };
        for (number, text) in (1..).zip(urls) {
            // The text itself may hold a password, so it is never shown.
            let bad =
                |why: &str| Error::Invalid(format!("bus URL number {number} {why}; write it as nats://HOST:PORT"));
            let text = text.trim();
            let text = if text.contains("://") { text.to_owned() } else { format!("nats://{text}") };
            let mut url = url::Url::parse(&text).map_err(|error| bad(&format!("cannot be read ({error})")))?;
            if !matches!(url.scheme(), "nats" | "tls") || !url.has_host() || url.path().len() > 1 {
                return Err(bad("is no nats:// or tls:// address"));
            }
            let decode = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
            if !url.username().is_empty() {
                address.user = Some((decode(url.username()), url.password().map(decode)));
            }
            url.set_password(None).and_then(|()| url.set_username("")).map_err(|()| bad("has no host"))?;
            address.servers.push(ServerAddr::from_url(url).map_err(|_| bad("is no NATS address"))?);
        }
        Ok(address)
    }

    /// The same servers, for a connection that has credentials of its own.
    #[must_use]
    pub fn without_credentials(&self) -> Self {
        Self { servers: self.servers.clone(), user: None }
    }

    /// The same, and these servers too.
    #[doc(hidden)]
    #[must_use]
    pub fn with_servers(&self, more: impl IntoIterator<Item = ServerAddr>) -> Self {
        Self { servers: self.servers.iter().cloned().chain(more).collect(), user: self.user.clone() }
    }

    /// The name or address of the first server.
    #[doc(hidden)]
    pub fn first_host(&self) -> Option<&str> {
        Some(self.servers.first()?.host())
    }

    /// Puts the URL's credentials on top of those that an auth callback gives.
    #[doc(hidden)]
    pub fn add_credentials(&self, auth: &mut async_nats::Auth) {
        match self.user.clone() {
            Some((user, Some(password))) => {
                auth.username = Some(user);
                auth.password = Some(password);
            }
            Some((token, None)) => auth.token = Some(token),
            None => {}
        }
    }

    /// Connects with the URL's credentials on top of `options`.
    pub async fn connect(&self, options: ConnectOptions) -> Result<async_nats::Client, async_nats::ConnectError> {
        let options = match self.user.clone() {
            Some((user, Some(password))) => options.user_and_password(user, password),
            Some((token, None)) => options.token(token),
            None => options,
        };
        options.connect(self.servers.as_slice()).await
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let shown =
            self.servers.iter().map(|server| format!("{}://{}:{}", server.scheme(), server.host(), server.port()));
        f.write_str(&shown.collect::<Vec<_>>().join(", "))
    }
}

impl std::fmt::Debug for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_decoded_and_never_shown() {
        let address = Address::parse(["tls://ann:p%40ss@a.example", " b.example:5222"]).unwrap();
        assert_eq!(address.user, Some(("ann".into(), Some("p@ss".into()))));
        assert_eq!(address.to_string(), "tls://a.example:4222, nats://b.example:5222");
        for url in ["http://ann:hunter2@host", "nats://ann:hunter2/x@host", "nats://hunter2/x@host"] {
            assert!(!Address::parse([url]).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
