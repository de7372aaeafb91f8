//! Keeps an issuer's keys current. While it is down, the keys that are known go on working.

use super::jwt::{self, Key};
use crate::{Error, files};
use mesh_config::gateway::Oidc;
use mesh_config::remote::is_loopback;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use url::Url;

/// How soon a key that the issuer has withdrawn stops working.
const REFRESH: Duration = Duration::from_secs(5 * 60);
const RETRY: Duration = Duration::from_secs(15);
/// The least time between two fetches, whatever tokens clients send.
const PAUSE: Duration = Duration::from_secs(2);
/// For all the requests of one fetch.
const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Keys that could not be confirmed for this long are dropped.
const OLDEST_KEYS: Duration = Duration::from_secs(24 * 60 * 60);
const LARGEST_DOCUMENT: usize = 1 << 20;

pub(super) struct Issuer {
    /// As tokens give it.
    pub(super) name: String,
    url: Url,
    http: reqwest::Client,
    known: watch::Sender<Known>,
    wake: Notify,
}

#[derive(Clone, Default)]
pub(super) struct Known {
    /// The same value for as long as the issuer's keys are the same.
    pub(super) keys: Arc<Vec<Key>>,
    /// Why the last fetch failed.
    pub(super) trouble: Option<String>,
    /// When it began.
    fetched: Option<Instant>,
}

impl Issuer {
    pub(super) fn new(oidc: &Oidc) -> Result<Self, Error> {
        let url = Url::parse(&oidc.issuer).map_err(|error| Error(format!("gateway.oidc.issuer: {error}")))?;
        let unusable = |error: &dyn std::error::Error| Error(format!("cannot set up requests to {url}: {error}"));

        let tls = rustls::ClientConfig::builder_with_provider(crate::tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| unusable(&error))?
            .with_root_certificates(authorities(oidc, &url)?)
            .with_no_client_auth();
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .pool_max_idle_per_host(0)
            .user_agent(concat!("mesh-tools/", env!("CARGO_PKG_VERSION")));
        if is_loopback(&url) {
            http = http.no_proxy();
        }

        let http = http.build().map_err(|error| unusable(&error))?;
        Ok(Self { name: oidc.issuer.clone(), url, http, known: watch::Sender::default(), wake: Notify::new() })
    }

    pub(super) fn keys(&self) -> Arc<Vec<Key>> {
        self.known.borrow().keys.clone()
    }

    /// Waits for a fetch that begins after now.
    pub(super) async fn refresh(&self) -> Known {
        let (asked, mut known) = (Instant::now(), self.known.subscribe());
        self.wake.notify_one();

        let fetched = known.wait_for(|known| known.fetched.is_some_and(|began| began > asked));
        let _ = timeout(PAUSE + 2 * FETCH_TIMEOUT, fetched).await;
        self.known.borrow().clone()
    }

    /// Never returns.
    pub(super) async fn keep_current(&self) {
        let (mut last_set, mut confirmed) = (Value::Null, Instant::now());
        loop {
            let began = Instant::now();
            let fetched = timeout(FETCH_TIMEOUT, self.fetch()).await;
            let mut known = self.known.borrow().clone();

            match fetched.unwrap_or_else(|_| Err(format!("it has not answered in {FETCH_TIMEOUT:?}"))) {
                Ok(set) => {
                    if set != last_set || known.trouble.is_some() {
                        known.keys = Arc::new(jwt::read_keys(&set));
                        self.log_keys(known.keys.len());
                    }
                    known.trouble = None;
                    last_set = set;
                    confirmed = began;
                }
                Err(cause) => {
                    let trouble = format!("cannot fetch the keys of {}: {cause}", self.name);
                    if known.trouble.as_ref() != Some(&trouble) {
                        tracing::warn!(target: "mesh", "{trouble}; only logins under keys that are known work meanwhile");
                    }
                    if confirmed.elapsed() > OLDEST_KEYS {
                        known.keys = Arc::default();
                    }
                    known.trouble = Some(trouble);
                }
            }

            let due = if known.trouble.is_some() { RETRY } else { REFRESH };
            self.known.send_replace(Known { fetched: Some(began), ..known });
            sleep(PAUSE).await;
            let _ = timeout(due, self.wake.notified()).await;
        }
    }

    fn log_keys(&self, count: usize) {
        let name = &self.name;
        match count {
            0 => {
                tracing::warn!(target: "mesh", "no login works: {name} has no RSA, P-256, P-384 or Ed25519 signing key")
            }
            _ => tracing::info!(target: "mesh", "the gateway has the keys of {name}: {count}"),
        }
    }

    /// Its JWK Set.
    async fn fetch(&self) -> Result<Value, String> {
        let metadata = self.metadata().await?;
        if metadata["issuer"] != self.name {
            let own = metadata["issuer"].to_string();
            return Err(format!("it calls itself {own:.200}; write exactly that as gateway.oidc.issuer"));
        }

        let url = metadata["jwks_uri"].as_str().and_then(|url| Url::parse(url).ok());
        let url = url.ok_or("its metadata has no valid jwks_uri")?;
        if url.scheme() != "https" && !(is_loopback(&url) && is_loopback(&self.url)) {
            return Err(format!("its jwks_uri is not an https URL: {:.200}", url.as_str()));
        }

        let set = self.get(url.as_str()).await?;
        if set["keys"].is_array() { Ok(set) } else { Err(format!("{:.200} is no JWK Set", url.as_str())) }
    }

    /// By OpenID Connect Discovery, or else by RFC 8414.
    async fn metadata(&self) -> Result<Value, String> {
        let openid = format!("{}/.well-known/openid-configuration", self.name.trim_end_matches('/'));
        let cause = match self.get(&openid).await {
            Ok(metadata) => return Ok(metadata),
            Err(cause) => cause,
        };

        let (origin, path) = (self.url.origin().ascii_serialization(), self.url.path().trim_end_matches('/'));
        self.get(&format!("{origin}/.well-known/oauth-authorization-server{path}")).await.map_err(|_| cause)
    }

    async fn get(&self, url: &str) -> Result<Value, String> {
        let failed = |error: reqwest::Error| format!("{url:.200}: {}", root_cause(&error));
        let mut response = self.http.get(url).header("accept", "application/json").send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(format!("{url:.200} answered {}", response.status()));
        }

        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > LARGEST_DOCUMENT {
                return Err(format!("{url:.200} is larger than {} MiB", LARGEST_DOCUMENT >> 20));
            }
        }
        serde_json::from_slice(&body).map_err(|error| format!("{url:.200} is not JSON: {error}"))
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

fn authorities(oidc: &Oidc, url: &Url) -> Result<RootCertStore, Error> {
    let mut store = RootCertStore::empty();
    let Some(path) = &oidc.ca else {
        store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if store.is_empty() && url.scheme() == "https" {
            let advice = "install ca-certificates, or set gateway.oidc.ca";
            return Err(Error(format!("this system has no certificate authorities to check {url} by; {advice}")));
        }
        return Ok(store);
    };

    let pem = files::read(path).map_err(|error| Error(format!("{} cannot be read: {error}", path.display())))?;
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
    if store.is_empty() {
        return Err(Error(format!("{} holds no certificate in PEM", path.display())));
    }
    Ok(store)
}
