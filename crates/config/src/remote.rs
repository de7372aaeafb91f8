//! A module that is a URL: its settings as they were written.

mod server;

pub use server::{OAuth, Pem, Server, is_below, is_loopback, secret_forms};
pub(crate) use server::{SECRET_FROM, secrets_in};

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::ConfigError;
use crate::document::join;
use crate::launch::LatePath;
use crate::section::Section;
use crate::template::{Scope, Template};

/// The keys that mean nothing without a `url`.
pub(crate) const OWN_KEYS: [&str; 6] = ["headers", "oauth", "tls", "transport", "stateless", "reconnect_timeout"];
/// The keys that are about a process.
const PROCESS_KEYS: [&str; 11] =
    ["command", "args", "cwd", "env", "env_file", "inherit_env", "ready", "ready_timeout", "user", "limits", "sandbox"];
/// The headers that say how a message is carried, which is the transport's to decide.
const TRANSPORT_HEADERS: [&str; 12] = [
    "accept",
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "last-event-id",
    "mcp-method",
    "mcp-name",
    "mcp-protocol-version",
    "mcp-session-id",
    "transfer-encoding",
];

/// Which of MCP's transports over HTTP is tried first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Streamable,
    /// HTTP+SSE, of revision 2024-11-05.
    Sse,
}

/// How a client gets its access tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Grant {
    ClientCredentials,
    AuthorizationCode,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Remote {
    /// The module's full key, for errors.
    at: String,
    pub(crate) url: Template,
    pub(crate) headers: BTreeMap<String, Template>,
    pub(crate) oauth: Option<OAuthSettings>,
    ca: Option<LatePath>,
    /// The certificate and its key.
    identity: Option<(LatePath, LatePath)>,
    transport: Transport,
    is_stateless: bool,
    reconnect_timeout: Duration,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct OAuthSettings {
    client_id: Option<Template>,
    client_secret: Option<Template>,
    private_key: Option<LatePath>,
    scopes: Vec<String>,
    grant: Option<Grant>,
    issuer: Option<Template>,
    redirect_uri: Option<Template>,
    params: Vec<(String, Template)>,
}

impl Remote {
    /// `None` for a module that is a command.
    pub(crate) fn read(module: &Section) -> Result<Option<Self>, ConfigError> {
        let Some(url) = module.optional("url", parse_url_template)? else {
            return match OWN_KEYS.into_iter().find(|key| module.has(key)) {
                Some(key) => Err(module.error(key, "needs `url`: it is a setting of a remote server")),
                None => Ok(None),
            };
        };
        if let Some(key) = PROCESS_KEYS.into_iter().find(|key| module.has(key)) {
            return Err(module.error(key, "cannot go with `url`: a remote server has no process here"));
        }

        let tls = module.section("tls")?;
        let path = |name| tls.optional(name, |text| LatePath::parse(&tls, name, text));
        let identity = match (path("cert")?, path("key")?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => return Err(module.error("tls", "needs both cert and key, or neither")),
        };

        let remote = Self {
            at: module.at.clone(),
            url,
            headers: read_headers(module)?,
            oauth: OAuthSettings::read(&module.section("oauth")?)?,
            ca: path("ca")?,
            identity,
            transport: module.choice("transport", &[Transport::Streamable, Transport::Sse])?,
            is_stateless: module.flag("stateless")?,
            reconnect_timeout: module.duration("reconnect_timeout")?,
        };
        if remote.oauth.is_some() && remote.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization")) {
            return Err(module.error("oauth", "cannot go with the header Authorization: remove one of them"));
        }
        Ok(Some(remote))
    }

    /// Every value that is evaluated for a session, with its key.
    pub(crate) fn templates(&self) -> impl Iterator<Item = (&'static str, &Template)> {
        let tls = self.ca.iter().chain(self.identity.iter().flat_map(|(cert, key)| [cert, key]));
        std::iter::once(("url", &self.url))
            .chain(self.headers.values().map(|value| ("headers", value)))
            .chain(tls.map(|path| ("tls", &path.template)))
            .chain(self.oauth.iter().flat_map(OAuthSettings::templates).map(|value| ("oauth", value)))
    }

    pub(crate) fn secret_files(&self, scope: Scope) -> Vec<PathBuf> {
        let referenced = self.templates().flat_map(|(_, template)| template.files()).map(|path| scope.path(path));
        let own_key = self.identity.iter().map(|(_, key)| key);
        let keys = own_key.chain(self.oauth.iter().flat_map(|oauth| &oauth.private_key));
        referenced.chain(keys.map(|key| key.resolve(scope))).flatten().collect()
    }

    /// The settings that decide which server is reached and as whom, as they were written.
    pub(crate) fn identity(&self) -> Vec<(&'static str, Value)> {
        let sources: Vec<_> = self.templates().map(|(key, template)| (key, template.source())).collect();
        let names: Vec<_> = self.headers.keys().collect();
        let scopes = self.oauth.as_ref().map(|oauth| &oauth.scopes);
        vec![("remote", json!([sources, names, scopes, self.is_stateless]))]
    }

    pub(crate) fn has_credentials(&self) -> bool {
        !self.headers.is_empty() || self.oauth.is_some()
    }

    /// Puts the credentials of `other`, whose relative files start at `dir`, in place of its own.
    pub(crate) fn take_credentials_of(&mut self, other: &Self, dir: &Path) {
        self.headers.clone_from(&other.headers);
        self.oauth.clone_from(&other.oauth);

        let of_oauth = self.oauth.iter_mut().flat_map(|oauth| [&mut oauth.client_id, &mut oauth.client_secret]);
        for template in self.headers.values_mut().chain(of_oauth.flatten()) {
            template.anchor_files(dir);
        }
    }
}

/// A URL without references is checked at once. Any other is checked when it is evaluated.
fn parse_url_template(text: &str) -> Result<Template, String> {
    let template = Template::parse(text)?;
    if text.is_empty() || template.as_literal().is_some() {
        server::parse_url(text)?;
    }
    Ok(template)
}

fn read_headers(module: &Section) -> Result<BTreeMap<String, Template>, ConfigError> {
    let mut headers = BTreeMap::<String, Template>::new();
    for (name, value) in module.templates("headers", Template::parse)? {
        // What is no name may be a whole header with its secret, so it is not quoted.
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte)) {
            return Err(module.error("headers", "a header's name holds a space, a colon or the like"));
        }
        if headers.keys().any(|other| other.eq_ignore_ascii_case(&name)) {
            return Err(module.error("headers", format!("has {} twice", join("", &name))));
        }

        // Files of clients often repeat these, with the values that are sent anyway.
        if !TRANSPORT_HEADERS.contains(&name.to_ascii_lowercase().as_str()) {
            headers.insert(name, value);
        }
    }
    Ok(headers)
}

impl OAuthSettings {
    fn read(oauth: &Section) -> Result<Option<Self>, ConfigError> {
        if !oauth.is_present() {
            return Ok(None);
        }

        let words = |text: &str| Ok(text.split_whitespace().map(str::to_owned).collect::<Vec<_>>());
        let settings = Self {
            client_id: oauth.optional("client_id", Template::parse)?,
            client_secret: oauth.optional("client_secret", Template::parse)?,
            private_key: oauth.optional("private_key", |text| LatePath::parse(oauth, "private_key", text))?,
            scopes: oauth.list("scopes", words)?.unwrap_or_default().concat(),
            grant: oauth.optional_choice("grant", &[Grant::ClientCredentials, Grant::AuthorizationCode])?,
            issuer: oauth.optional("issuer", parse_url_template)?,
            redirect_uri: oauth.optional("redirect_uri", parse_url_template)?,
            params: oauth.templates("params", Template::parse)?,
        };

        let has_proof = settings.client_secret.is_some() || settings.private_key.is_some();
        if settings.client_secret.is_some() && settings.private_key.is_some() {
            return Err(oauth.error("private_key", "cannot go with client_secret: remove one of them"));
        }
        if has_proof && settings.client_id.is_none() {
            return Err(oauth.error("client_id", "is missing"));
        }
        if settings.grant == Some(Grant::ClientCredentials) && !has_proof {
            return Err(oauth.error("grant", "needs a client_id, and its client_secret or private_key"));
        }
        Ok(Some(settings))
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        let texts = [&self.client_id, &self.client_secret, &self.issuer, &self.redirect_uri];
        let params = self.params.iter().map(|(_, value)| value);
        texts.into_iter().flatten().chain(params).chain(self.private_key.iter().map(|key| &key.template))
    }
}

/// The URL and the headers may hold literal secrets, so they appear as a digest.
impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digest = DefaultHasher::new();
        self.hash(&mut digest);
        f.debug_struct("Remote")
            .field("headers", &self.headers.keys())
            .field("digest", &digest.finish())
            .finish_non_exhaustive()
    }
}
