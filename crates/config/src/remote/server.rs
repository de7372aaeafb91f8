//! A remote server's settings with their variables and files read, for one session.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::{Grant, OAuthSettings, Remote, Transport};
use crate::document::{join, read_text};
use crate::environment::looks_secret;
use crate::launch::{LatePath, maskable};
use crate::template::{MOST_ADDED_TO_VALUE, Scope, Template};

/// A part of a URL, or a header's value, of this length is taken for a secret whatever it is called.
pub(crate) const SECRET_FROM: usize = 16;

/// Everything needed to open a session with a remote server. It has no `Debug`, since most of it is secret.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Server {
    /// Without a user or a password, which have become a header.
    pub url: Url,
    /// Names and values that HTTP can carry.
    pub headers: Vec<(String, String)>,
    /// The defaults, if the module has no such table.
    pub oauth: OAuth,
    /// More certificate authorities.
    pub ca: Option<Pem>,
    /// The node's certificate and its key.
    pub identity: Option<(Pem, Pem)>,
    pub transport: Transport,
    pub is_stateless: bool,
    pub reconnect_timeout: Duration,
    /// Values to mask, longest first.
    pub secrets: Vec<String>,
}

/// A file's path and its text.
pub type Pem = (PathBuf, String);

/// A module's `oauth` table.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OAuth {
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub private_key: Option<Pem>,
    pub scopes: Vec<String>,
    pub grant: Option<Grant>,
    pub issuer: Option<String>,
    pub redirect_uri: Option<String>,
    params: Vec<(String, String)>,
}

impl OAuth {
    /// Whether the client can get tokens without a person.
    pub fn has_own_credentials(&self) -> bool {
        (self.client_secret.is_some() || self.private_key.is_some()) && self.grant != Some(Grant::AuthorizationCode)
    }

    /// The parameters of a request to the authorization server, with the operator's laid over them.
    pub fn with_params<'a>(&'a self, mut own: Vec<(&'a str, String)>) -> Vec<(&'a str, String)> {
        own.retain(|(name, _)| self.params.iter().all(|(other, _)| other != name));
        own.extend(
            self.params.iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (&**name, value.clone())),
        );
        own
    }
}

impl Server {
    /// All of its URL that is ever shown. Some services keep a key in the path.
    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    /// Whether its settings give the header that OAuth would.
    pub fn has_authorization(&self) -> bool {
        self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
    }

    /// Whether it is sent anything that is meant to be secret.
    pub fn has_credentials(&self) -> bool {
        let is_address = |secret: &String| self.url.as_str().starts_with(secret) || self.origin().contains(secret);
        self.oauth != OAuth::default() || !self.secrets.iter().all(is_address)
    }
}

/// A client's secret as it is written, as a form has it, and as the header `Authorization` does.
pub fn secret_forms(client_id: &str, secret: &str) -> [String; 3] {
    let [id, in_form] =
        [client_id, secret].map(|text| url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>());
    let in_header = base64::engine::general_purpose::STANDARD.encode(format!("{id}:{in_form}"));
    [secret.to_owned(), in_form, in_header]
}

/// Whether a URL leads to this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// Whether a URL's path is `path`, or goes on from it.
pub fn is_below(url: &Url, path: &str) -> bool {
    url.path().strip_prefix(path.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// The error never quotes the text, which may hold a secret.
pub(super) fn parse_url(text: &str) -> Result<Url, String> {
    let lower = text.trim().to_ascii_lowercase();
    if !lower.starts_with("http://") && !lower.starts_with("https://") {
        return Err("must begin with https:// or http://".into());
    }

    let mut url = Url::parse(text.trim()).map_err(|error| format!("is no URL: {error}"))?;
    url.set_fragment(None);
    Ok(url)
}

impl Remote {
    /// Reads no file unless the URL itself names one.
    pub(crate) fn evaluate_url(&self, scope: Scope, secrets: &mut Vec<String>) -> Result<Url, String> {
        let url = text(&self.url, scope, secrets).and_then(|url| parse_url(&url));
        url.map_err(|problem| format!("{}.url: {problem}", self.at))
    }

    pub(crate) fn evaluate(&self, scope: Scope) -> Result<Server, String> {
        let at = |key: &str, problem: String| format!("{}.{key}: {problem}", self.at);
        let mut secrets = Vec::new();

        let mut url = self.evaluate_url(scope, &mut secrets)?;
        let mut headers = Vec::new();
        for (name, template) in &self.headers {
            let value = header_value(name, template, scope, &mut secrets);
            headers.push((name.clone(), value.map_err(|problem| at(&join("headers", name), problem))?));
        }

        headers.retain(|(_, value)| !value.is_empty());

        secrets.extend(secrets_in(&url));
        if let Some(basic) = take_user(&mut url, &mut secrets) {
            if self.oauth.is_some() || headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
                return Err(at("url", "has a user, which cannot go with `oauth` or the header Authorization".into()));
            }
            headers.push(("Authorization".to_owned(), basic));
        }

        let oauth = self.oauth.as_ref().map(|oauth| oauth.evaluate(scope, &mut secrets)).transpose();
        let pem = |key: &str, path: &LatePath| read_pem(path, scope).map_err(|problem| at(key, problem));
        let identity = match &self.identity {
            Some((cert, key)) => Some((pem("tls.cert", cert)?, pem("tls.key", key)?)),
            None => None,
        };
        Ok(Server {
            url,
            headers,
            oauth: oauth.map_err(|problem| format!("{}.oauth.{problem}", self.at))?.unwrap_or_default(),
            ca: self.ca.as_ref().map(|ca| pem("tls.ca", ca)).transpose()?,
            identity,
            transport: self.transport,
            is_stateless: self.is_stateless,
            reconnect_timeout: self.reconnect_timeout,
            secrets: maskable(&secrets),
        })
    }
}

impl OAuthSettings {
    /// The error begins with its key.
    fn evaluate(&self, scope: Scope, secrets: &mut Vec<String>) -> Result<OAuth, String> {
        let value = |key: &str, template: &Option<Template>| {
            let value = template.as_ref().map(|template| match text(template, scope, &mut Vec::new())? {
                value if value.is_empty() => Err("is empty".to_owned()),
                value => Ok(value),
            });
            value.transpose().map_err(|problem| format!("{key}: {problem}"))
        };
        let url = |key: &str, template: &Option<Template>| {
            let url = value(key, template)?;
            url.as_deref().map(parse_url).transpose().map_err(|problem| format!("{key}: {problem}"))?;
            Ok::<_, String>(url)
        };

        let mut params = Vec::new();
        for (name, template) in &self.params {
            let value =
                text(template, scope, secrets).map_err(|problem| format!("{}: {problem}", join("params", name)))?;
            params.push((name.clone(), value));
        }

        let private_key = self.private_key.as_ref().map(|path| read_pem(path, scope)).transpose();
        let oauth = OAuth {
            client_id: value("client_id", &self.client_id)?,
            client_secret: value("client_secret", &self.client_secret)?,
            private_key: private_key.map_err(|problem| format!("private_key: {problem}"))?,
            scopes: self.scopes.clone(),
            grant: self.grant,
            issuer: url("issuer", &self.issuer)?,
            redirect_uri: url("redirect_uri", &self.redirect_uri)?,
            params,
        };
        if let (Some(id), Some(secret)) = (&oauth.client_id, &oauth.client_secret) {
            secrets.extend(secret_forms(id, secret));
        }
        Ok(oauth)
    }
}

/// Without the space or line break that is often pasted along with a token.
fn text(template: &Template, scope: Scope, secrets: &mut Vec<String>) -> Result<String, String> {
    let value = scope.value(template, secrets)?.into_string().map_err(|_| "the value is not UTF-8")?;
    Ok(value.trim().to_owned())
}

fn header_value(name: &str, template: &Template, scope: Scope, secrets: &mut Vec<String>) -> Result<String, String> {
    let value = text(template, scope, secrets)?;
    if value.contains(|c: char| c.is_control() && c != '\t') {
        return Err("holds a line break or another control character, which no header can carry".into());
    }

    let is_written_out = template.as_literal().is_some() && !name.eq_ignore_ascii_case("user-agent");
    let is_credential = looks_secret(name) || name.eq_ignore_ascii_case("cookie");
    if is_credential || (is_written_out && value.len() >= SECRET_FROM) {
        // A server that quotes a credential leaves out its scheme, as in `Bearer`.
        let parts = value.split([' ', ';', '=']).filter(|part| part.len() >= SECRET_FROM);
        secrets.extend(parts.chain(value.split_once(' ').map(|(_, rest)| rest)).map(str::to_owned));
        secrets.push(value.clone());
    }
    Ok(value)
}

/// The parts of a URL's path and query that may be keys, as they are sent and as a server reads them.
pub(crate) fn secrets_in(url: &Url) -> Vec<String> {
    let is_words = |segment: &str| segment.bytes().all(|byte| byte.is_ascii_lowercase() || b"-_.".contains(&byte));
    let segments = url.path().split('/').filter(|segment| segment.len() >= SECRET_FROM && !is_words(segment));
    let pairs = url.query().unwrap_or_default().split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair)));
    let values = pairs.filter(|(name, value)| looks_secret(name) || value.len() >= SECRET_FROM).map(|(_, value)| value);
    segments.chain(values).flat_map(|part| [part.to_owned(), decoded(part)]).collect()
}

/// Takes the user and the password out of a URL, and returns the header's value that stands for them.
fn take_user(url: &mut Url, secrets: &mut Vec<String>) -> Option<String> {
    if url.username().is_empty() && url.password().is_none() {
        return None;
    }

    let (user, password) = (decoded(url.username()), url.password().map(decoded));
    let pair = format!("{user}:{}", password.as_deref().unwrap_or_default());
    let encoded = base64::engine::general_purpose::STANDARD.encode(pair);
    secrets.extend([password.unwrap_or(user), encoded.clone()]);

    url.set_username("").and(url.set_password(None)).ok()?;
    Some(format!("Basic {encoded}"))
}

fn decoded(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

fn read_pem(path: &LatePath, scope: Scope) -> Result<Pem, String> {
    let path = path.resolve(scope)?;
    (scope.before_read)(&path)?;
    let text = read_text(&path, MOST_ADDED_TO_VALUE).map_err(|problem| format!("{}: {problem}", path.display()))?;
    Ok((path, text))
}
