//! The `[gateway]` table: the door by which a team's MCP clients reach the mesh.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use url::{Host, Url};

use crate::bus::Reads;
use crate::remote::{is_below, is_loopback};
use crate::section::Section;
use crate::template::{Scope, Template};
use crate::{Auth, ConfigError, Environment, keys, values};

const LONGEST_PREFIX: usize = 32;

/// The `[gateway]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GatewayConfig {
    /// Where it listens.
    pub listen: SocketAddr,
    /// Its public URL, which ends in `/mcp`. Set whenever `oidc` is.
    pub url: Option<String>,
    /// More names to accept in `Host` and `Origin`.
    pub allow_hosts: Vec<String>,
    /// The certificate that it serves.
    pub tls: Option<Certificate>,
    /// The file of callers' names and token hashes.
    pub tokens: Option<PathBuf>,
    /// The provider whose logins it accepts.
    pub oidc: Option<Oidc>,
    /// What clients may hold, and for how long.
    pub limits: Limits,
    /// Credentials of its own for the bus.
    pub bus: Option<Auth>,
}

/// The `[gateway.tls]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Certificate {
    /// The certificate and its chain.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

/// The `[gateway.oidc]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Oidc {
    /// The provider's URL, as its tokens give it.
    pub issuer: String,
    /// What a token's `aud` may be instead of the gateway's URL.
    pub audience: Vec<String>,
    /// What clients are told to ask for.
    pub scopes: Vec<String>,
    /// What a token must have.
    pub required_scopes: Vec<String>,
    /// The claim that names the caller.
    pub caller_claim: String,
    /// The claim that lists the caller's groups.
    pub groups_claim: String,
    /// What is put in front of a login's name and groups.
    pub prefix: String,
    /// The certificate authorities to trust for the provider, instead of the system's.
    pub ca: Option<PathBuf>,
}

/// The `[gateway.limits]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Open connections.
    pub connections: usize,
    /// Sessions.
    pub sessions: Quota,
    /// Unanswered calls.
    pub calls: Quota,
    /// Open `subscriptions/listen` requests.
    pub listeners: Quota,
    /// How long the TLS handshake, or a request's headers, may take.
    pub header_timeout: Duration,
    /// How long a request's body may take.
    pub body_timeout: Duration,
    /// How long a connection stays open between requests.
    pub idle_timeout: Duration,
    /// How long a client may take no byte of what waits for it.
    pub write_timeout: Duration,
}

/// How many of a thing there may be at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Quota {
    /// Of all clients together.
    pub total: usize,
    /// Of one caller, where the gateway tells callers apart.
    pub per_caller: usize,
}

impl GatewayConfig {
    /// Whether a URL leads to it, as far as that shows without looking up a name.
    pub(crate) fn is_at(&self, url: &Url) -> bool {
        let public = self.url.as_deref().and_then(|public| Url::parse(public).ok());
        if public.is_some_and(|public| public.origin() == url.origin() && is_below(url, public.path())) {
            return true;
        }

        let own = self.listen.ip();
        let is_own_host = match url.host() {
            Some(Host::Ipv4(address)) if address == own => true,
            Some(Host::Ipv6(address)) if address == own => true,
            Some(Host::Domain("localhost")) => own.is_loopback() || own.is_unspecified(),
            _ => own.is_unspecified() && is_loopback(url),
        };
        is_own_host && url.port_or_known_default() == Some(self.listen.port())
    }

    /// `reads` is told of the variables and files that no bundle may have.
    pub(crate) fn read(gateway: &Section, reads: &mut Reads) -> Result<Option<Self>, ConfigError> {
        if gateway.is_present() { Self::read_keys(gateway, reads).map(Some) } else { Ok(None) }
    }

    fn read_keys(gateway: &Section, reads: &mut Reads) -> Result<Self, ConfigError> {
        let bus = gateway.section("bus")?;
        let config = Self {
            listen: gateway.required("listen", |text| values::parse_address(&expand(gateway, text)?))?,
            url: gateway.optional("url", |text| parse_public_url(&expand(gateway, text)?))?,
            allow_hosts: gateway.list("allow_hosts", |text| expand(gateway, text))?.unwrap_or_default(),
            tls: Certificate::read(&gateway.section("tls")?)?,
            tokens: gateway.path("tokens")?,
            oidc: Oidc::read(&gateway.section("oidc")?)?,
            limits: Limits::read(&gateway.section("limits")?)?,
            bus: if bus.is_present() { Some(Auth::read(&bus, reads)?) } else { None },
        };
        if config.oidc.is_some() && config.url.is_none() {
            return Err(gateway.error("oidc", "needs `url` beside it: the URL that clients know the gateway by"));
        }

        reads.files.extend(config.tokens.clone());
        reads.files.extend(config.tls.as_ref().map(|tls| tls.key.clone()));
        Ok(config)
    }

    /// Whether it tells its clients apart, and so calls as a delegate.
    pub fn names_callers(&self) -> bool {
        self.tokens.is_some() || self.oidc.is_some()
    }

    /// The keys in which `new` differs that a running gateway cannot take over. It follows what its files hold, and
    /// nothing of the table.
    pub fn needs_restart(old: Option<&Self>, new: Option<&Self>) -> Vec<String> {
        let (Some(old), Some(new)) = (old, new) else {
            return if old == new { Vec::new() } else { vec!["gateway".to_owned()] };
        };

        let Self { listen, url, allow_hosts, tls, tokens, oidc, limits, bus } = old;
        let keys = [
            ("listen", *listen != new.listen),
            ("url", *url != new.url),
            ("allow_hosts", *allow_hosts != new.allow_hosts),
            ("tls", *tls != new.tls),
            ("tokens", *tokens != new.tokens),
            ("oidc", *oidc != new.oidc),
            ("limits", *limits != new.limits),
            ("bus", *bus != new.bus),
        ];
        keys.into_iter().filter(|(_, differs)| *differs).map(|(key, _)| format!("gateway.{key}")).collect()
    }
}

/// An empty table.
impl Default for GatewayConfig {
    fn default() -> Self {
        let env = Environment::new();
        let root = Section::new(Path::new("/"), &env, String::new(), None, keys::ROOT);
        let read = root.and_then(|root| Self::read_keys(&root.section("gateway")?, &mut Reads::default()));
        read.expect("the defaults are valid")
    }
}

impl Certificate {
    fn read(tls: &Section) -> Result<Option<Self>, ConfigError> {
        if !tls.is_present() {
            return Ok(None);
        }

        let path = |name| tls.required(name, |text| tls.resolve(name, text));
        Ok(Some(Self { cert: path("cert")?, key: path("key")? }))
    }
}

impl Oidc {
    fn read(oidc: &Section) -> Result<Option<Self>, ConfigError> {
        if !oidc.is_present() {
            return Ok(None);
        }

        let required_scopes = oidc.list("required_scopes", parse_scope)?.unwrap_or_default();
        Ok(Some(Self {
            issuer: oidc.required("issuer", |text| parse_issuer(&expand(oidc, text)?))?,
            audience: oidc.list("audience", |text| nonempty(&expand(oidc, text)?))?.unwrap_or_default(),
            scopes: oidc.list("scopes", parse_scope)?.unwrap_or_else(|| required_scopes.clone()),
            required_scopes,
            caller_claim: oidc.required("caller_claim", nonempty)?,
            groups_claim: oidc.required("groups_claim", nonempty)?,
            prefix: oidc.required("prefix", parse_prefix)?,
            ca: oidc.path("ca")?,
        }))
    }
}

impl Limits {
    fn read(limits: &Section) -> Result<Self, ConfigError> {
        Ok(Self {
            connections: limits.count("connections")?,
            sessions: Quota::read(limits, "sessions")?,
            calls: Quota::read(limits, "calls")?,
            listeners: Quota::read(limits, "listeners")?,
            header_timeout: limits.duration("header_timeout")?,
            body_timeout: limits.duration("body_timeout")?,
            idle_timeout: limits.duration("idle_timeout")?,
            write_timeout: limits.duration("write_timeout")?,
        })
    }
}

impl Quota {
    fn read(limits: &Section, name: &str) -> Result<Self, ConfigError> {
        let total = limits.count(name)?;
        let key = format!("{name}_per_caller");
        let per_caller = limits.optional_count(&key)?.unwrap_or(total.div_ceil(4));
        if per_caller > total {
            return Err(limits.error(&key, format!("must not be above `{name}`, which is {total}")));
        }
        Ok(Self { total, per_caller })
    }
}

fn expand(section: &Section, text: &str) -> Result<String, String> {
    Scope::new(section.env, &section.dir()).text(&Template::parse(text)?)
}

fn nonempty(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("must not be empty".into()) } else { Ok(text.to_owned()) }
}

/// The parts of an HTTP URL that has no user, query or fragment, and that can stand between quotes in a header.
struct PlainUrl<'a> {
    has_tls: bool,
    authority: &'a str,
    path: &'a str,
}

impl<'a> PlainUrl<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));

        let is_plain = rest.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\?#<>*".contains(&byte));
        let has_host = !authority.is_empty() && !authority.contains('@');
        let url = Self { has_tls: scheme == "https", authority, path };
        (is_plain && has_host && matches!(scheme, "http" | "https")).then_some(url)
    }

    fn is_loopback(&self) -> bool {
        let with_port = self.authority.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
        let host = with_port.map_or(self.authority, |(host, _)| host);
        host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

fn parse_public_url(text: &str) -> Result<String, String> {
    let text = text.trim_end_matches('/');
    match PlainUrl::parse(text) {
        Some(url) if url.path.ends_with("/mcp") => Ok(text.to_owned()),
        _ => Err("must be a URL that ends in /mcp, such as \"https://mesh.example.com/mcp\"".into()),
    }
}

fn parse_issuer(text: &str) -> Result<String, String> {
    let url = PlainUrl::parse(text).ok_or("must be a URL such as \"https://login.example.com\"")?;
    if !url.has_tls && !url.is_loopback() {
        return Err("must be an https URL unless it is on loopback, or anybody on the way could swap its keys".into());
    }
    Ok(text.to_owned())
}

fn parse_scope(text: &str) -> Result<String, String> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte)) {
        return Err(format!("{text:?} is not a scope: give each as one word, in a list"));
    }
    Ok(text.to_owned())
}

fn parse_prefix(text: &str) -> Result<String, String> {
    let fits = text.chars().all(|c| c.is_ascii_alphanumeric() || "_.@+-".contains(c));
    if !fits || text.starts_with(|c: char| !c.is_ascii_alphanumeric()) || text.len() > LONGEST_PREFIX {
        return Err(format!(
            "{text:?} cannot begin a caller's name: use up to {LONGEST_PREFIX} letters, digits and `_.@+-`, with a \
             letter or digit first"
        ));
    }
    Ok(text.to_owned())
}
