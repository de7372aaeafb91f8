//! How a node, or one module, reaches the bus. These values are expanded once, at load.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use crate::section::Section;
use crate::template::{Scope, Template};
use crate::{ConfigError, environment, values};

/// The `[bus]` table. `Debug` hides its secrets.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct BusConfig {
    /// The servers; empty for the private bus. A URL may hold a password.
    pub urls: Vec<String>,
    /// The first token of every subject.
    pub prefix: String,
    /// How the subjects begin that replies come back on; `None` for NATS's `_INBOX`. Never `prefix`.
    pub inbox_prefix: Option<String>,
    /// The JetStream domain that holds the streams and leases; `None` for that of the server connected to.
    pub jetstream_domain: Option<String>,
    /// The node's credentials.
    pub auth: Auth,
    /// The `[bus.tls]` table.
    pub tls: Tls,
}

/// Credentials for the bus. `Debug` hides the secrets.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Auth {
    /// A NATS credentials file.
    pub creds: Option<PathBuf>,
    /// An nkey seed.
    pub nkey: Option<String>,
    /// A token.
    pub token: Option<String>,
    /// A user name; set exactly when `password` is.
    pub user: Option<String>,
    /// The user's password.
    pub password: Option<String>,
}

/// TLS towards the bus.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tls {
    /// Certificate authorities to trust.
    pub ca: Option<PathBuf>,
    /// The node's certificate; set exactly when `key` is.
    pub cert: Option<PathBuf>,
    /// The certificate's private key.
    pub key: Option<PathBuf>,
    /// Refuse a server that offers no TLS.
    pub required: bool,
    /// Whether the TLS handshake comes before the server's INFO.
    pub first: bool,
}

/// What bus settings read, so that bundles can be kept from it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reads {
    pub(crate) variables: BTreeSet<String>,
    pub(crate) files: BTreeSet<PathBuf>,
}

impl Reads {
    fn expand(&mut self, section: &Section, name: &str, template: &Template) -> Result<String, String> {
        let base = section.base(name);
        let scope = Scope::new(section.env, &base);
        let private = template.variables().into_iter().filter(|variable| !environment::is_public(variable));
        self.variables.extend(private.map(str::to_owned));
        self.files.extend(template.files().into_iter().filter_map(|path| scope.path(path).ok()));
        scope.text(template)
    }

    /// A value that expands to nothing, such as `${TOKEN:-}`, counts as absent.
    pub(crate) fn text(&mut self, section: &Section, name: &str) -> Result<Option<String>, ConfigError> {
        let text = section.optional(name, |text| self.expand(section, name, &Template::parse(text)?))?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    pub(crate) fn path(&mut self, section: &Section, name: &str) -> Result<Option<PathBuf>, ConfigError> {
        let text = section.optional(name, |text| {
            let template = Template::parse_path(text)?;
            if !template.files().is_empty() {
                return Err("takes the path of the file itself, without ${file:…}".into());
            }
            let path = self.expand(section, name, &template)?;
            if path.contains('\n') { Err("takes the path of a file, not its contents".into()) } else { Ok(path) }
        })?;
        Ok(text.filter(|text| !text.is_empty()).map(|text| environment::absolute(&section.base(name), text)))
    }
}

impl BusConfig {
    /// Its URLs, without the user, password or token that they may hold.
    #[doc(hidden)]
    pub fn urls_without_credentials(&self) -> Vec<String> {
        let without = |url: &String| {
            let Some((before, host)) = url.rsplit_once('@') else { return url.clone() };
            before.split_once("://").map_or_else(|| host.to_owned(), |(scheme, _)| format!("{scheme}://{host}"))
        };
        self.urls.iter().map(without).collect()
    }

    pub(crate) fn read(bus: &Section, reads: &mut Reads) -> Result<Self, ConfigError> {
        let urls = bus.list("url", |text| parse_urls(&reads.expand(bus, "url", &Template::parse(text)?)?))?;
        let expand = |text: &str| Scope::new(bus.env, &bus.dir()).text(&Template::parse(text)?);
        let name = |text: &str| values::parse_name(&expand(text)?);

        let prefix = bus.required("prefix", name)?;
        let inbox_prefix = bus.optional("inbox_prefix", |text| parse_inbox_prefix(&expand(text)?))?;
        if inbox_prefix.as_ref().is_some_and(|inbox| inbox.split('.').next() == Some(&prefix)) {
            return Err(bus.error("inbox_prefix", "must differ from bus.prefix, or replies would be taken for calls"));
        }

        Ok(Self {
            urls: urls.unwrap_or_default().concat(),
            prefix,
            inbox_prefix,
            jetstream_domain: bus.optional("jetstream_domain", name)?,
            auth: Auth::read(bus, reads)?,
            tls: Tls::read(&bus.section("tls")?, reads)?,
        })
    }
}

/// One name, or the inbox of a named caller's role, which has that caller's token after it.
fn parse_inbox_prefix(text: &str) -> Result<String, String> {
    match text.strip_prefix("_INBOX_as.") {
        Some(token) if !token.contains('.') => values::parse_caller_name(&token.replace("%2E", "."))?,
        _ => values::parse_name(text)?,
    };
    Ok(text.to_owned())
}

fn parse_urls(text: &str) -> Result<Vec<String>, String> {
    text.split(',').map(str::trim).filter(|url| !url.is_empty()).map(parse_url).collect()
}

/// A URL may hold a password, so an error never quotes it.
fn parse_url(url: &str) -> Result<String, String> {
    let (scheme, address) = url.split_once("://").unwrap_or(("nats", url));
    match scheme.to_ascii_lowercase().as_str() {
        "nats" | "tls" if !address.is_empty() && !address.contains(char::is_whitespace) => Ok(url.to_owned()),
        "ws" | "wss" => Err("WebSocket is not supported: use the server's nats:// or tls:// port".into()),
        _ => Err("is not a NATS URL such as nats://127.0.0.1:4222".into()),
    }
}

impl Auth {
    pub(crate) fn read(section: &Section, reads: &mut Reads) -> Result<Self, ConfigError> {
        let auth = Self {
            creds: reads.path(section, "creds")?,
            nkey: reads.text(section, "nkey")?,
            token: reads.text(section, "token")?,
            user: reads.text(section, "user")?,
            password: reads.text(section, "password")?,
        };
        reads.files.extend(auth.creds.clone());
        together(section, ("user", auth.user.is_some()), ("password", auth.password.is_some()))?;
        Ok(auth)
    }
}

impl Tls {
    fn read(section: &Section, reads: &mut Reads) -> Result<Self, ConfigError> {
        let tls = Self {
            ca: reads.path(section, "ca")?,
            cert: reads.path(section, "cert")?,
            key: reads.path(section, "key")?,
            required: section.flag("required")?,
            first: section.flag("first")?,
        };
        reads.files.extend(tls.key.clone());
        together(section, ("cert", tls.cert.is_some()), ("key", tls.key.is_some()))?;
        Ok(tls)
    }
}

pub(crate) fn together(section: &Section, first: (&str, bool), second: (&str, bool)) -> Result<(), ConfigError> {
    match (first, second) {
        ((given, true), (missing, false)) | ((missing, false), (given, true)) => {
            Err(section.error(given, format!("needs `{missing}` beside it")))
        }
        _ => Ok(()),
    }
}

impl fmt::Debug for BusConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hide = |url: &String| url.rsplit_once('@').map_or_else(|| url.clone(), |(_, host)| format!("***@{host}"));
        f.debug_struct("BusConfig")
            .field("urls", &self.urls.iter().map(hide).collect::<Vec<_>>())
            .field("prefix", &self.prefix)
            .field("inbox_prefix", &self.inbox_prefix)
            .field("jetstream_domain", &self.jetstream_domain)
            .field("auth", &self.auth)
            .field("tls", &self.tls)
            .finish()
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hide = |secret: &Option<String>| secret.as_ref().map(|_| "***");
        f.debug_struct("Auth")
            .field("creds", &self.creds)
            .field("nkey", &hide(&self.nkey))
            .field("token", &hide(&self.token))
            .field("user", &self.user)
            .field("password", &hide(&self.password))
            .finish()
    }
}
