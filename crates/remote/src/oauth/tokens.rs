//! A module's access token, which all its sessions share: from a stored login, or from the client's own credentials.

use super::challenge::Challenge;
use super::client::{Client, GrantError, Issued, Proof};
use super::discovery::{Authority, covers, is_same_issuer};
use super::documents::Documents;
use super::store::{LoginFile, StoredLogin};
use crate::fault::{Fault, FaultKind};
use crate::http::Http;
use mesh_config::remote::{Grant, Server};
use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

/// A token is renewed when a quarter of its life is left, or this much.
const RENEW_AHEAD: Duration = Duration::from_secs(5 * 60);
/// It is no longer sent when a tenth of its life is left, or this much.
const STOP_AHEAD: Duration = Duration::from_secs(5);
/// After a failure, or a token that the server has never accepted, no other is asked for this soon.
const PAUSE: Duration = Duration::from_secs(2);
const MOST_MASKS: usize = 16;
const MOST_SCOPES: usize = 64;

/// The latest tokens, to be masked wherever a server's words are shown.
pub type Masks = Arc<Mutex<Vec<String>>>;

pub(crate) struct Token {
    issued: Issued,
    header: HeaderValue,
    is_of_login: bool,
    was_accepted: AtomicBool,
}

impl Token {
    pub(crate) fn header(&self) -> HeaderValue {
        self.header.clone()
    }

    pub(crate) fn note_accepted(&self) {
        self.was_accepted.store(true, Relaxed);
    }
}

impl Issued {
    /// Whether no more is left of its life than this part of it, and than `most`.
    fn has_left(&self, part: u32, most: Duration) -> bool {
        let Some(life) = self.expires_in.map(Duration::from_secs) else { return false };
        self.age() + (life / part).min(most) >= life
    }

    fn age(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(self.issued_at))
    }

    fn is_due(&self) -> bool {
        self.has_left(4, RENEW_AHEAD)
    }

    fn is_spent(&self) -> bool {
        self.has_left(10, STOP_AHEAD)
    }
}

pub struct Tokens {
    documents: Documents,
    /// The one that they were made for.
    server: Server,
    /// `None` where there is no state folder.
    file: Option<LoginFile>,
    /// The command that makes a login.
    login_command: String,
    masks: Masks,
    token: Mutex<Option<Arc<Token>>>,
    /// Held while a token is being got.
    renewal: Arc<tokio::sync::Mutex<Renewal>>,
}

#[derive(Default)]
struct Renewal {
    /// For client credentials: the client once it has been found, and the scopes that it asks for.
    client: Option<(Client, Vec<String>)>,
    /// A login that is newer than its file, which could not be written; and what the file still has.
    unsaved: Option<(StoredLogin, StoredLogin)>,
    failure: Option<(Instant, Fault)>,
}

impl Tokens {
    pub fn new(server: &Server, http: Http, file: Option<LoginFile>, login_command: String) -> Arc<Self> {
        Arc::new(Self {
            documents: Documents { http, server: server.url.clone() },
            server: server.clone(),
            file: file.filter(|_| server.oauth.grant != Some(Grant::ClientCredentials) && !server.has_authorization()),
            login_command,
            masks: Masks::default(),
            token: Mutex::default(),
            renewal: Arc::default(),
        })
    }

    /// Whether a session with this server can share them.
    pub fn are_for(&self, server: &Server) -> bool {
        let own = &self.server;
        (&own.url, &own.oauth, &own.ca, &own.identity) == (&server.url, &server.oauth, &server.ca, &server.identity)
            && own.has_authorization() == server.has_authorization()
    }

    pub fn masks(&self) -> Masks {
        self.masks.clone()
    }

    /// Takes up a login that has been made, replaced or removed since its file was last read.
    pub async fn reload(&self) -> Result<(), String> {
        let mut renewal = self.renewal.lock().await;
        renewal.failure = None;

        match self.stored_login(&renewal).await? {
            Some(login) if self.token.lock().as_ref().is_some_and(|token| token.issued == login.issued) => {}
            Some(login) => drop(self.adopt(login.issued, true)),
            None => drop(self.token.lock().take_if(|token| token.is_of_login)),
        }
        Ok(())
    }

    /// The token to send. `None` until the server has asked for one.
    pub(crate) async fn current(self: &Arc<Self>) -> Result<Option<Arc<Token>>, Fault> {
        let Some(token) = self.token.lock().clone() else { return Ok(None) };
        if token.issued.is_spent() {
            return Box::pin(self.renew(Some(token), None)).await.map(Some);
        }

        // No request waits for a renewal while the old token is good.
        if token.issued.is_due()
            && let Ok(mut renewal) = self.renewal.clone().try_lock_owned()
            && renewal.failure.as_ref().is_none_or(|(time, _)| time.elapsed() >= PAUSE)
        {
            let (this, old) = (self.clone(), token.clone());
            tokio::spawn(async move { this.obtain_once(&mut renewal, Some(old), None).await.is_ok() });
        }
        Ok(Some(token))
    }

    /// Another token for a request that the server has refused.
    pub(crate) async fn replace(
        self: &Arc<Self>,
        refused: Option<Arc<Token>>,
        challenge: Challenge,
    ) -> Result<Arc<Token>, Fault> {
        self.renew(refused, Some(challenge)).await
    }

    /// The fault of a request whose second token was refused too.
    pub(crate) fn give_up(&self, challenge: &Challenge) -> Fault {
        let is_of_login = self.token.lock().as_ref().is_none_or(|token| token.is_of_login);
        match (is_of_login, challenge.lacks_scope) {
            (true, _) => self.needs_login("", Some(challenge)),
            (false, true) => FaultKind::Refused
                .because(format!("needs scopes that the client is not given: {}", challenge.scopes.join(" "))),
            (false, false) => FaultKind::Unauthorized.because("refuses the tokens that the client is given"),
        }
    }

    /// In a task of its own, since a refresh token may be spent even if the request that needed it is withdrawn.
    async fn renew(
        self: &Arc<Self>,
        old: Option<Arc<Token>>,
        challenge: Option<Challenge>,
    ) -> Result<Arc<Token>, Fault> {
        let mut renewal = self.renewal.clone().lock_owned().await;
        let this = self.clone();
        let task = tokio::spawn(async move { this.obtain_once(&mut renewal, old, challenge.as_ref()).await });
        task.await.unwrap_or_else(|_| Err(FaultKind::Refused.because("got no token before the node stopped")))
    }

    /// Of the requests that find the same token wanting, only the first asks for another.
    async fn obtain_once(
        &self,
        renewal: &mut Renewal,
        old: Option<Arc<Token>>,
        challenge: Option<&Challenge>,
    ) -> Result<Arc<Token>, Fault> {
        let is_old = |token: &Arc<Token>| old.as_ref().is_some_and(|old| Arc::ptr_eq(old, token));
        if let Some(newer) = self.token.lock().clone().filter(|token| !is_old(token) && !token.issued.is_spent()) {
            return Ok(newer);
        }

        let login = self.stored_login(renewal).await.map_err(|why| no_token(&why))?;
        if let Some(login) = login.as_ref().filter(|login| is_successor(login, old.as_deref())) {
            return self.adopt(login.issued.clone(), true);
        }
        let has_credentials = self.server.oauth.client_secret.is_some() || self.server.oauth.private_key.is_some();
        if login.is_none() && (!has_credentials || self.server.oauth.grant == Some(Grant::AuthorizationCode)) {
            return Err(self.needs_login("", challenge));
        }
        if let Some(challenge) = challenge.filter(|challenge| challenge.lacks_scope && login.is_some()) {
            return Err(self.give_up(challenge));
        }
        if let Some((_, fault)) = renewal.failure.as_ref().filter(|(time, _)| time.elapsed() < PAUSE) {
            return Err(fault.clone());
        }

        let outcome = match login {
            Some(_) => self.refresh(renewal, old.as_deref(), challenge).await,
            None => self.use_credentials(renewal, old.as_deref(), challenge).await,
        };
        renewal.failure = outcome.as_ref().err().map(|fault| (Instant::now(), fault.clone()));
        outcome
    }

    async fn refresh(
        &self,
        renewal: &mut Renewal,
        old: Option<&Token>,
        challenge: Option<&Challenge>,
    ) -> Result<Arc<Token>, Fault> {
        let Some(file) = &self.file else { return Err(self.needs_login("", challenge)) };
        let _lock = file.lock().await.map_err(|why| no_token(&why))?;

        // Another node may have refreshed it while this one waited for the lock.
        let login = self.stored_login(renewal).await.map_err(|why| no_token(&why))?;
        let mut login = login.ok_or_else(|| self.needs_login("", challenge))?;
        if is_successor(&login, old) {
            return self.adopt(login.issued, true);
        }

        let refresh_token = login.issued.refresh_token.clone();
        let refresh_token = refresh_token.ok_or_else(|| self.needs_login(" (the last one has run out)", challenge))?;
        if challenge.is_some() && old.is_some_and(is_fruitless) {
            return Err(self.needs_login("", challenge));
        }
        let issued = match login
            .client
            .request(&self.documents, &self.server.oauth, Proof::Refresh(refresh_token.clone()))
            .await
        {
            Ok(issued) => issued,
            Err(GrantError::Denied(why)) => return Err(self.needs_login(&format!(" ({why})"), challenge)),
            Err(GrantError::Failed(why)) => return Err(no_token(&why)),
        };

        let on_disk = renewal.unsaved.take().map_or_else(|| login.clone(), |(_, on_disk)| on_disk);
        login.issued = Issued { refresh_token: issued.refresh_token.clone().or(Some(refresh_token)), ..issued };
        if let Err(why) = file.save(login.clone()).await {
            tracing::warn!(target: "mesh", "a refreshed login will be lost when the node stops: {why}");
            renewal.unsaved = Some((login.clone(), on_disk));
        }
        self.adopt(login.issued, true)
    }

    async fn use_credentials(
        &self,
        renewal: &mut Renewal,
        old: Option<&Token>,
        challenge: Option<&Challenge>,
    ) -> Result<Arc<Token>, Fault> {
        let (client, mut scopes) = match renewal.client.clone() {
            Some(known) => known,
            None => self.find_client(challenge.unwrap_or(&Challenge::default())).await.map_err(|why| no_token(&why))?,
        };

        // The operator's own list is never widened.
        let wanted =
            challenge.iter().filter(|_| self.server.oauth.scopes.is_empty()).flat_map(|challenge| &challenge.scopes);
        let more: Vec<_> = wanted.filter(|scope| !scopes.contains(scope)).cloned().collect();
        if let Some(challenge) = challenge
            && more.is_empty()
            && (challenge.lacks_scope || old.is_some_and(is_fruitless))
        {
            return Err(self.give_up(challenge));
        }
        scopes.extend(more);
        scopes.truncate(MOST_SCOPES);

        match client
            .request(&self.documents, &self.server.oauth, Proof::ClientCredentials { scopes: scopes.clone() })
            .await
        {
            Ok(issued) => {
                renewal.client = Some((client, scopes));
                self.adopt(issued, false)
            }
            Err(GrantError::Denied(why)) if self.server.oauth.grant.is_none() && old.is_none() => {
                Err(self.needs_login(&format!(", or other client credentials ({why})"), challenge))
            }
            Err(error) => Err(no_token(&error.to_string())),
        }
    }

    async fn find_client(&self, challenge: &Challenge) -> Result<(Client, Vec<String>), String> {
        let authority = Authority::discover(&self.documents, &self.server.oauth, challenge).await?;
        let client = Client::registered(
            &self.documents,
            &authority,
            self.server.oauth.client_id.as_deref().unwrap_or_default(),
        )?;
        Ok((client, authority.scopes(&self.server.oauth, challenge)))
    }

    /// The stored login, if it was made for this server and these settings.
    async fn stored_login(&self, renewal: &Renewal) -> Result<Option<StoredLogin>, String> {
        let Some(file) = &self.file else { return Ok(None) };
        let login = match (file.load().await?, &renewal.unsaved) {
            (Some(stored), Some((newer, on_disk))) if stored == *on_disk => Some(newer.clone()),
            (stored, _) => stored,
        };

        Ok(login.filter(|StoredLogin { client, .. }| {
            covers(&client.resource, &self.documents.server)
                && self.server.oauth.issuer.as_ref().is_none_or(|issuer| is_same_issuer(issuer, &client.issuer))
                && self.server.oauth.client_id.as_ref().map_or(client.is_dynamic, |id| *id == client.id)
        }))
    }

    fn adopt(&self, issued: Issued, is_of_login: bool) -> Result<Arc<Token>, Fault> {
        let mut masks = self.masks.lock();
        for secret in issued.refresh_token.iter().chain([&issued.access_token]) {
            masks.retain(|known| known != secret);
            masks.insert(0, secret.clone());
        }
        masks.truncate(MOST_MASKS);

        let header = HeaderValue::try_from(format!("Bearer {}", issued.access_token));
        let header = header.map_err(|_| no_token("the one that was issued cannot be sent in a header"))?;
        let token = Token { issued, header, is_of_login, was_accepted: AtomicBool::new(false) };
        Ok(self.token.lock().insert(Arc::new(token)).clone())
    }

    /// `detail` follows "a login".
    fn needs_login(&self, detail: &str, challenge: Option<&Challenge>) -> Fault {
        let mut command = self.login_command.clone();
        let scopes = challenge.iter().flat_map(|challenge| &challenge.scopes);

        // The server's words must not become another command in the operator's shell.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ":._-/@+,=".contains(c);
        for scope in scopes.filter(|scope| scope.chars().all(is_plain) && !scope.starts_with('-')).take(16) {
            command += &format!(" --scope {scope}");
        }

        if challenge.is_some_and(|challenge| challenge.lacks_scope) {
            return FaultKind::Refused.because(format!("needs a login with more scopes: run `{command}`"));
        }
        FaultKind::Unauthorized.because(format!("needs a login{detail}: run `{command}`"))
    }
}

/// Whether a stored login has a good token other than `old`.
fn is_successor(login: &StoredLogin, old: Option<&Token>) -> bool {
    old.is_none_or(|old| old.issued != login.issued) && !login.issued.is_spent()
}

/// Whether a token is new, and the server has refused it from the start.
fn is_fruitless(token: &Token) -> bool {
    !token.was_accepted.load(Relaxed) && token.issued.age() < PAUSE
}

fn no_token(why: &str) -> Fault {
    FaultKind::Refused.because(format!("needs a token, and none could be got: {why}"))
}
