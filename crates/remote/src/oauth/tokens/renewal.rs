//! How another token is got. The first row that applies decides.
//!
//! | situation | outcome |
//! | --- | --- |
//! | Another request, node or `login` has got one meanwhile. | That one. |
//! | There is no login, and the client has no credentials of its own. | It needs a login. |
//! | The server has refused the token, and would refuse a new one too. | That refusal. |
//! | The same request to the authorization server has just failed. | That failure. |
//! | There is a login. | It is refreshed and stored. |
//! | Otherwise. | The client's credentials are exchanged. |

use super::{Tokens, no_token};
use crate::fault::{Fault, FaultKind};
use crate::oauth::challenge::Challenge;
use crate::oauth::client::{Client, GrantError, Proof};
use crate::oauth::discovery::{Authority, covers, is_same_issuer};
use crate::oauth::store::StoredLogin;
use crate::oauth::token::{Issued, Token};
use mesh_config::remote::secret_forms;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a request for a token is not repeated after it has failed, and after it was denied.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(2);
const PAUSE_AFTER_DENIAL: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);
const MOST_SCOPES: usize = 64;

#[derive(Default)]
pub(super) struct Renewal {
    /// For client credentials, once they have worked.
    client: Option<Client>,
    scopes: Vec<String>,
    /// More scopes that the client has been denied, and until when it does not ask again.
    denied_scopes: Option<(Vec<String>, Instant)>,
    unsaved: Option<Unsaved>,
    setback: Option<Setback>,
}

/// A refreshed login whose file could not be written.
struct Unsaved {
    login: StoredLogin,
    on_disk: StoredLogin,
}

/// The last request for a token, if it failed.
struct Setback {
    fault: Fault,
    until: Instant,
    /// The login that it was for. Another one need not wait.
    login: Option<Issued>,
}

/// A fault, and how long it is taken to hold.
type Failure = (Fault, Duration);

impl Renewal {
    pub(super) fn is_pausing(&self) -> bool {
        self.setback.as_ref().is_some_and(|setback| Instant::now() < setback.until)
    }

    /// `old` is the token that is running out, or that the server has refused with `challenge`.
    pub(super) async fn obtain(
        &mut self,
        tokens: &Tokens,
        old: Option<&Arc<Token>>,
        challenge: Option<&Challenge>,
    ) -> Result<Arc<Token>, Fault> {
        let is_successor = |issued: &Issued| old.is_none_or(|old| old.issued != *issued) && !issued.is_spent();
        if let Some(token) = tokens.token().filter(|token| is_successor(&token.issued)) {
            return Ok(token);
        }
        let login = self.stored_login(tokens).await.map_err(|why| no_token(&why))?.map(|login| login.issued);
        if let Some(issued) = login.clone().filter(is_successor) {
            return tokens.adopt(issued, true);
        }

        if login.is_none() && !tokens.server.oauth.has_own_credentials() {
            return Err(tokens.needs_login("", challenge));
        }
        let more_scopes = if login.is_some() { Vec::new() } else { self.missing_scopes(tokens, challenge) };
        if let Some(challenge) = challenge.filter(|_| old.is_some() && more_scopes.is_empty())
            && (challenge.lacks_scope || tokens.was_fruitless_lately())
        {
            return Err(tokens.not_accepted(challenge));
        }
        if let Some(setback) = self.setback.as_ref().filter(|setback| setback.login == login && self.is_pausing()) {
            return Err(setback.fault.clone());
        }

        let outcome = match &login {
            Some(issued) => self.refresh(tokens, issued, challenge).await,
            None => self.use_credentials(tokens, more_scopes, challenge).await,
        };
        self.setback = None;
        match outcome {
            Ok(issued) => tokens.adopt(issued, login.is_some()),
            Err((fault, pause)) => {
                self.setback = Some(Setback { fault: fault.clone(), until: Instant::now() + pause, login });
                Err(fault)
            }
        }
    }

    /// The stored login, if it was made for this server and these settings.
    pub(super) async fn stored_login(&self, tokens: &Tokens) -> Result<Option<StoredLogin>, String> {
        let Some(place) = &tokens.login else { return Ok(None) };
        let stored = place.file.load().await.map_err(|why| format!("{why}; to replace it, run `{}`", place.command))?;
        let login = match &self.unsaved {
            Some(unsaved) if stored.as_ref() == Some(&unsaved.on_disk) => Some(unsaved.login.clone()),
            _ => stored,
        };

        let oauth = &tokens.server.oauth;
        Ok(login.filter(|StoredLogin { client, .. }| {
            covers(&client.resource, &tokens.server.url)
                && oauth.issuer.as_ref().is_none_or(|issuer| is_same_issuer(issuer, &client.issuer))
                && oauth.client_id.as_ref().map_or(client.is_dynamic, |id| *id == client.id)
        }))
    }

    async fn refresh(
        &mut self,
        tokens: &Tokens,
        old: &Issued,
        challenge: Option<&Challenge>,
    ) -> Result<Issued, Failure> {
        let needs_login = |detail: &str| (tokens.needs_login(detail, challenge), PAUSE_AFTER_DENIAL);
        let file = &tokens.login.as_ref().ok_or_else(|| needs_login(""))?.file;
        let _lock = file.lock().await.map_err(failed)?;

        // Another node may have refreshed it while this one waited for the lock.
        let mut login = self.stored_login(tokens).await.map_err(failed)?.ok_or_else(|| needs_login(""))?;
        if login.issued != *old && !login.issued.is_spent() {
            return Ok(login.issued);
        }
        let on_disk = match self.unsaved.as_ref().filter(|unsaved| unsaved.login == login) {
            Some(unsaved) => unsaved.on_disk.clone(),
            None => login.clone(),
        };

        if let Some(secret) = &login.client.secret {
            for form in secret_forms(&login.client.id, secret) {
                tokens.mask(&form);
            }
        }
        let refresh_token =
            login.issued.refresh_token.clone().ok_or_else(|| needs_login(" (the last one cannot be refreshed)"))?;
        let proof = Proof::Refresh(refresh_token.clone());
        let issued = match login.client.request(&tokens.documents, &tokens.server.oauth, &proof).await {
            Ok(issued) => issued,
            Err(GrantError::Denied { cause, .. }) => return Err(needs_login(&format!(" ({cause})"))),
            Err(GrantError::Failed { cause, retry_after }) => return Err(failed_for(&cause, retry_after)),
        };

        login.issued = Issued { refresh_token: issued.refresh_token.clone().or(Some(refresh_token)), ..issued };
        self.unsaved = None;
        if let Err(why) = file.save(login.clone()).await {
            tokens.warn(format!("has refreshed its login, which will be lost when the node stops: {why}"));
            self.unsaved = Some(Unsaved { login: login.clone(), on_disk });
        }
        Ok(login.issued)
    }

    /// The scopes of a challenge that the client has not asked for yet. The operator's own list is never widened.
    fn missing_scopes(&self, tokens: &Tokens, challenge: Option<&Challenge>) -> Vec<String> {
        let Some(challenge) = challenge.filter(|_| tokens.server.oauth.scopes.is_empty()) else { return Vec::new() };
        let denied = self.denied_scopes.as_ref().filter(|(_, until)| Instant::now() < *until);
        let is_new =
            |scope: &&String| !self.scopes.contains(scope) && denied.is_none_or(|(denied, _)| !denied.contains(scope));
        challenge.scopes.iter().filter(is_new).take(MOST_SCOPES.saturating_sub(self.scopes.len())).cloned().collect()
    }

    async fn use_credentials(
        &mut self,
        tokens: &Tokens,
        more_scopes: Vec<String>,
        challenge: Option<&Challenge>,
    ) -> Result<Issued, Failure> {
        let (documents, oauth) = (&tokens.documents, &tokens.server.oauth);
        let (client, scopes, outcome) = match self.client.clone() {
            Some(client) => {
                let scopes = [&self.scopes[..], &more_scopes].concat();
                let outcome = client.request(documents, oauth, &Proof::ClientCredentials(scopes.clone())).await;
                (client, scopes, outcome)
            }
            None => {
                let challenge = challenge.cloned().unwrap_or_default();
                let authority = Authority::discover(documents, oauth, &challenge).await.map_err(failed)?;
                let id = oauth.client_id.as_deref().unwrap_or_default();
                let mut client = Client::registered(documents, &authority, id).map_err(failed)?;

                let scopes = authority.scopes(oauth, &challenge);
                let outcome = client.first_request(documents, oauth, &Proof::ClientCredentials(scopes.clone())).await;
                (client, scopes, outcome)
            }
        };

        match outcome {
            Ok(issued) => {
                self.client = Some(client);
                self.scopes = scopes;
                Ok(issued)
            }
            Err(GrantError::Failed { cause, retry_after }) => Err(failed_for(&cause, retry_after)),
            // Only the wider scopes are denied, which must hold up no other request.
            Err(GrantError::Denied { cause, .. }) if self.client.is_some() && !more_scopes.is_empty() => {
                self.denied_scopes = Some((more_scopes, Instant::now() + PAUSE_AFTER_DENIAL));
                Err((no_token(&cause), Duration::ZERO))
            }
            Err(GrantError::Denied { cause, .. }) => {
                let has_worked = self.client.take().is_some();
                let fault = if has_worked || tokens.login.is_none() {
                    FaultKind::Unauthorized.because(format!("needs other client credentials ({cause})"))
                } else {
                    tokens.needs_login(&format!(", or other client credentials ({cause})"), challenge)
                };
                Err((fault, PAUSE_AFTER_DENIAL))
            }
        }
    }
}

fn failed(why: String) -> Failure {
    failed_for(&why, None)
}

fn failed_for(why: &str, retry_after: Option<Duration>) -> Failure {
    (no_token(why), retry_after.unwrap_or_default().clamp(PAUSE_AFTER_FAILURE, LONGEST_PAUSE))
}
