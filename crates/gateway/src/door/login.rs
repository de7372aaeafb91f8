//! Logins: a JWT of the issuer's becomes a caller with groups.

use super::Denial;
use super::issuer::Issuer;
use super::jwt::{self, Key, Rejection};
use super::names::{self, Reserved};
use super::token_file::Hash;
use crate::Error;
use crate::caller::{Caller, Pass};
use mesh_config::gateway::{Limits, Oidc};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Tokens whose signature need not be checked again. Past this, all are forgotten.
const MOST_VERIFIED: usize = 4096;
/// Past this, the caller who has been away longest is forgotten, unless it has a session or a request.
const MOST_CALLERS: usize = 16_384;
/// After this long without a request, a caller's stateless clients lose their tasks and their session.
const IDLE_CALLER: Duration = Duration::from_secs(24 * 60 * 60);
const SWEEP: Duration = Duration::from_secs(60);
const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";

pub(crate) struct Logins {
    oidc: Oidc,
    /// The gateway's.
    url: String,
    issuer: Issuer,
    reserved: Reserved,
    limits: Limits,
    verified: Mutex<HashMap<Hash, Arc<Login>>>,
    /// By name, so that a caller's next token finds its sessions.
    callers: Mutex<HashMap<String, Visitor>>,
}

struct Login {
    pass: Arc<Pass>,
    audiences: Vec<String>,
    /// Those that it was checked against.
    keys: Arc<Vec<Key>>,
}

struct Visitor {
    caller: Arc<Caller>,
    /// When a token of its was last checked.
    seen: Instant,
}

impl Logins {
    pub(super) fn new(oidc: &Oidc, url: &str, reserved: Reserved, limits: Limits) -> Result<Self, Error> {
        Ok(Self {
            oidc: oidc.clone(),
            url: url.to_owned(),
            issuer: Issuer::new(oidc)?,
            reserved,
            limits,
            verified: Mutex::default(),
            callers: Mutex::default(),
        })
    }

    pub(super) async fn admit(&self, token: &str, hash: &Hash, module: Option<&str>) -> Result<Arc<Pass>, Denial> {
        let keys = self.issuer.keys();
        let known = self.verified.lock().get(hash).filter(|login| Arc::ptr_eq(&login.keys, &keys)).cloned();
        let login = match known {
            Some(login) => login,
            None => Box::pin(self.verify(token, hash, module)).await?,
        };

        if login.pass.has_expired() {
            return Err(refused("it has expired"));
        }
        self.check_audience(&login.audiences, module)?;
        Ok(login.pass.clone())
    }

    async fn verify(&self, token: &str, hash: &Hash, module: Option<&str>) -> Result<Arc<Login>, Denial> {
        let (claims, keys) = self.claims(token).await?;
        // A token for another service must leave no trace here.
        let audiences = strings(&claims["aud"]).map(str::to_owned).collect::<Vec<_>>();
        self.check_audience(&audiences, module)?;
        self.check_scopes(&claims)?;

        let name = self.name(&claims)?;
        let groups = strings(claim(&claims, &self.oidc.groups_claim)).filter(|group| !group.is_empty());
        let mut groups: Vec<_> = groups.map(|group| names::of_login(&self.oidc.prefix, group)).collect();
        groups.sort();
        groups.dedup();

        let expires = Some(claims["exp"].as_f64().unwrap_or_default() as u64);
        let pass = Arc::new(Pass { caller: self.caller(name)?, groups, expires });
        let login = Arc::new(Login { pass, audiences, keys });

        let mut verified = self.verified.lock();
        if verified.len() >= MOST_VERIFIED {
            verified.clear();
        }
        verified.insert(*hash, login.clone());
        Ok(login)
    }

    /// Asks the issuer for its keys again before it gives up on a signature.
    async fn claims(&self, token: &str) -> Result<(Value, Arc<Vec<Key>>), Denial> {
        let mut keys = self.issuer.keys();
        let mut outcome = jwt::verify(token, &keys, &self.issuer.name);
        let mut trouble = None;
        if outcome == Err(Rejection::NoKey) {
            let known = self.issuer.refresh().await;
            outcome = jwt::verify(token, &known.keys, &self.issuer.name);
            keys = known.keys;
            trouble = known.trouble;
        }

        match (outcome, trouble) {
            (Ok(claims), _) => Ok((claims, keys)),
            (Err(Rejection::Invalid(why)), _) => Err(refused(&why)),
            (Err(Rejection::NoKey), None) => Err(refused(&format!("no key of {} has signed it", self.issuer.name))),
            (Err(Rejection::NoKey), Some(trouble)) => {
                Err(Denial::Unavailable(format!("the login cannot be checked now: the gateway {trouble}")))
            }
        }
    }

    /// A token for the whole gateway is good at each module's path too, but not the other way round.
    fn check_audience(&self, audiences: &[String], module: Option<&str>) -> Result<(), Denial> {
        let is_ours = |audience: &String| {
            let path = audience.trim_end_matches('/').strip_prefix(&self.url);
            self.oidc.audience.contains(audience)
                || path.is_some_and(|path| path.is_empty() || (module.is_some() && path.strip_prefix('/') == module))
        };
        if audiences.iter().any(is_ours) {
            return Ok(());
        }

        let given = json!(audiences).to_string();
        Err(refused(&format!(
            "its audience is {given:.300}, which is neither {} nor in gateway.oidc.audience",
            self.resource(module)
        )))
    }

    fn check_scopes(&self, claims: &Value) -> Result<(), Denial> {
        let granted = || strings(&claims["scope"]).chain(strings(&claims["scp"])).flat_map(|scopes| scopes.split(' '));
        match self.oidc.required_scopes.iter().find(|scope| granted().all(|granted| granted != *scope)) {
            Some(scope) => Err(Denial::LacksScope(format!("the login lacks the scope {scope}"))),
            None => Ok(()),
        }
    }

    fn name(&self, claims: &Value) -> Result<String, Denial> {
        let key = &self.oidc.caller_claim;
        let own = match claim(claims, key) {
            Value::String(text) if !text.is_empty() => text.clone(),
            Value::Number(number) if !number.is_f64() => number.to_string(),
            _ => return Err(Denial::Unfit(format!("the login has no `{key}`, which gateway.oidc.caller_claim names"))),
        };
        // At many providers anybody can type any address into their profile.
        if key == "email" && [json!(false), json!("false")].contains(&claims["email_verified"]) {
            return Err(Denial::Unfit("the login's email address is not verified".into()));
        }

        let name = names::of_login(&self.oidc.prefix, &own);
        self.reserved
            .check(&name)
            .map_err(|problem| Denial::Unfit(format!("the login's `{key}` is unfit: {problem}")))?;
        Ok(name)
    }

    fn caller(&self, name: String) -> Result<Arc<Caller>, Denial> {
        let mut callers = self.callers.lock();
        if callers.len() >= MOST_CALLERS && !callers.contains_key(&name) {
            let away = callers.iter().filter(|(_, visitor)| visitor.is_away());
            let Some(oldest) = away.min_by_key(|(_, visitor)| visitor.seen).map(|(name, _)| name.clone()) else {
                return Err(Denial::Unavailable(format!("the gateway already has {MOST_CALLERS} logins in use")));
            };
            callers.remove(&oldest);
        }

        let visitor = callers.entry(name).or_insert_with_key(|name| Visitor {
            caller: Arc::new(Caller::new(Some(name.clone()), Some(&self.limits))),
            seen: Instant::now(),
        });
        visitor.seen = Instant::now();
        Ok(visitor.caller.clone())
    }

    /// Never returns.
    pub(super) async fn keep_current(&self) {
        let sweep = async {
            loop {
                tokio::time::sleep(SWEEP).await;
                self.verified.lock().retain(|_, login| !login.pass.has_expired());
                self.callers.lock().retain(|_, visitor| !visitor.is_away() || visitor.seen.elapsed() < IDLE_CALLER);
            }
        };
        tokio::join!(self.issuer.keep_current(), sweep);
    }
}

/// What tells a client where to log in (RFC 9728). `module` is the one that the request's path names.
impl Logins {
    fn resource(&self, module: Option<&str>) -> String {
        module.map_or_else(|| self.url.clone(), |module| format!("{}/{module}", self.url))
    }

    /// The path that follows the well-known one, if a request is for metadata.
    pub(crate) fn described_path(path: &str) -> Option<&str> {
        path.strip_prefix(WELL_KNOWN)
    }

    pub(crate) fn metadata(&self, module: Option<&str>) -> Value {
        let mut metadata = json!({
            "resource": self.resource(module),
            "authorization_servers": [self.oidc.issuer],
            "bearer_methods_supported": ["header"],
        });
        if !self.oidc.scopes.is_empty() {
            metadata["scopes_supported"] = json!(self.oidc.scopes);
        }
        metadata
    }

    /// The parameters of `WWW-Authenticate`. The configuration has seen to it that none holds a quote.
    pub(crate) fn challenge(&self, module: Option<&str>) -> Vec<String> {
        let resource = self.resource(module);
        let path_at = resource.match_indices('/').nth(2).map_or(resource.len(), |(at, _)| at);
        let (origin, path) = resource.split_at(path_at);

        let mut parameters = vec![format!("resource_metadata=\"{origin}{WELL_KNOWN}{path}\"")];
        if !self.oidc.scopes.is_empty() {
            parameters.push(format!("scope=\"{}\"", self.oidc.scopes.join(" ")));
        }
        parameters
    }
}

impl Visitor {
    /// Whether nothing else holds the caller: no session, request or known token.
    fn is_away(&self) -> bool {
        Arc::strong_count(&self.caller) == 1
    }
}

fn refused(why: &str) -> Denial {
    Denial::BadToken(format!("the login is refused: {why}"))
}

/// A claim's own name may hold dots, as a URL does. Otherwise they lead into objects.
fn claim<'a>(claims: &'a Value, key: &str) -> &'a Value {
    claims.get(key).unwrap_or_else(|| key.split('.').fold(claims, |value, part| &value[part]))
}

/// A string, or those in an array.
fn strings(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}
