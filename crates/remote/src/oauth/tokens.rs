//! A module's access token, which all its sessions share. This is when another is got; `renewal` is how.

mod renewal;

use super::challenge::Challenge;
use super::documents::Documents;
use super::store::LoginFile;
use super::token::{Issued, Token};
use crate::fault::{Fault, FaultKind};
use crate::http::Http;
use mesh_config::remote::{Grant, Server};
use parking_lot::Mutex;
use renewal::Renewal;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};
use tokio_util::task::TaskTracker;

/// After a server has refused a new token too, its refusals get no other for this long. Tokens are often metered.
const PAUSE_AFTER_FRUITLESS: Duration = Duration::from_secs(10);
const MOST_MASKS: usize = 16;

/// Each renewal is a task of its own, since a refresh token may be spent even if nobody waits for the answer.
static RENEWALS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Call this before the process exits, so that no refreshed login is lost. Each step of a renewal has a deadline.
pub async fn finish_renewals() {
    RENEWALS.close();
    RENEWALS.wait().await;
}

/// The latest tokens, to be masked wherever a server's words are shown.
pub type Masks = Arc<Mutex<Vec<String>>>;

/// Where a module's login is kept, and the command that makes one.
pub struct LoginPlace {
    pub file: LoginFile,
    pub command: String,
}

pub struct Tokens {
    documents: Documents,
    /// The one that they were made for.
    server: Server,
    /// `None` if there is no state folder, or the settings rule a login out.
    login: Option<LoginPlace>,
    masks: Masks,
    state: Mutex<State>,
    /// Held while a token is being got.
    renewal: Arc<tokio::sync::Mutex<Renewal>>,
}

#[derive(Default)]
struct State {
    token: Option<Arc<Token>>,
    /// When the server last refused a request's second token.
    fruitless_at: Option<Instant>,
    /// Follows "the server".
    warning: Option<String>,
}

impl Tokens {
    pub fn new(server: &Server, http: Http, login: Option<LoginPlace>) -> Arc<Self> {
        Arc::new(Self {
            documents: Documents { http, server: server.url.clone() },
            server: server.clone(),
            login: login
                .filter(|_| server.oauth.grant != Some(Grant::ClientCredentials) && !server.has_authorization()),
            masks: Masks::default(),
            state: Mutex::default(),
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
        let renewal = self.renewal.lock().await;
        match (renewal.stored_login(self).await?, self.token()) {
            (Some(login), Some(token)) if token.issued == login.issued => {}
            (Some(login), _) => drop(self.adopt(login.issued, true)),
            (None, _) => drop(self.state.lock().token.take_if(|token| token.is_of_login)),
        }
        Ok(())
    }

    /// What has gone wrong with no request to tell of it.
    pub(crate) fn take_warning(&self) -> Option<String> {
        self.state.lock().warning.take()
    }

    /// The token to send. `None` until the server has asked for one, unless the settings say where to get it.
    pub(crate) async fn current(self: &Arc<Self>) -> Result<Option<Arc<Token>>, Fault> {
        let oauth = &self.server.oauth;
        match self.token() {
            None if oauth.issuer.is_none() || !oauth.has_own_credentials() => Ok(None),
            Some(token) if !token.issued.is_spent() => {
                if token.issued.is_due() {
                    self.renew_in_background(token.clone());
                }
                Ok(Some(token))
            }
            old => Box::pin(self.renew(old, None)).await.map(Some),
        }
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
    pub(crate) fn note_refused_again(&self, challenge: &Challenge) -> Fault {
        if !challenge.lacks_scope {
            self.state.lock().fruitless_at = Some(Instant::now());
        }
        self.not_accepted(challenge)
    }

    async fn renew(
        self: &Arc<Self>,
        old: Option<Arc<Token>>,
        challenge: Option<Challenge>,
    ) -> Result<Arc<Token>, Fault> {
        let (this, mut renewal) = (self.clone(), self.renewal.clone().lock_owned().await);
        let task = RENEWALS.spawn(async move { renewal.obtain(&this, old.as_ref(), challenge.as_ref()).await });
        task.await.unwrap_or_else(|_| Err(FaultKind::Refused.because("got no token before the node stopped")))
    }

    /// No request waits for a renewal while the old token is good.
    fn renew_in_background(self: &Arc<Self>, old: Arc<Token>) {
        let Ok(mut renewal) = self.renewal.clone().try_lock_owned() else { return };
        if renewal.is_pausing() {
            return;
        }

        let this = self.clone();
        RENEWALS.spawn(async move {
            if let Err(fault) = renewal.obtain(&this, Some(&old), None).await {
                this.warn(format!("will soon refuse calls, since its token runs out: it {}", fault.cause));
            }
        });
    }

    fn token(&self) -> Option<Arc<Token>> {
        self.state.lock().token.clone()
    }

    fn warn(&self, warning: String) {
        self.state.lock().warning = Some(warning);
    }

    fn was_fruitless_lately(&self) -> bool {
        self.state.lock().fruitless_at.is_some_and(|time| time.elapsed() < PAUSE_AFTER_FRUITLESS)
    }

    fn adopt(&self, issued: Issued, is_of_login: bool) -> Result<Arc<Token>, Fault> {
        for secret in issued.refresh_token.iter().chain([&issued.access_token]) {
            self.mask(secret);
        }

        let token =
            Token::new(issued, is_of_login).ok_or_else(|| no_token("no header can hold the one that was issued"))?;
        let mut state = self.state.lock();
        state.fruitless_at = None;
        Ok(state.token.insert(Arc::new(token)).clone())
    }

    fn mask(&self, secret: &str) {
        let mut masks = self.masks.lock();
        masks.retain(|known| known != secret);
        masks.insert(0, secret.to_owned());
        masks.truncate(MOST_MASKS);
    }
}

/// The faults.
impl Tokens {
    /// For a challenge that no other token would meet.
    fn not_accepted(&self, challenge: &Challenge) -> Fault {
        if self.token().is_none_or(|token| token.is_of_login) {
            return self.needs_login("", Some(challenge));
        }
        if challenge.lacks_scope {
            let scopes = challenge.scopes.join(" ");
            return FaultKind::Refused.because(format!("needs scopes that the client is not given: {scopes}"));
        }
        FaultKind::Unauthorized.because("refuses the tokens that the client is given")
    }

    /// `detail` follows "a login".
    fn needs_login(&self, detail: &str, challenge: Option<&Challenge>) -> Fault {
        let advice = match &self.login {
            Some(login) => format!("run `{}{}`", login.command, scope_flags(challenge)),
            None => "only a module in a configuration can have one, from `mesh-tools login`".to_owned(),
        };

        if challenge.is_some_and(|challenge| challenge.lacks_scope) {
            return FaultKind::Refused.because(format!("needs a login with more scopes: {advice}"));
        }
        FaultKind::Unauthorized.because(format!("needs a login{detail}: {advice}"))
    }
}

/// The server's words must not become another command in the operator's shell, so odd scopes are left out.
fn scope_flags(challenge: Option<&Challenge>) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ":._-/@+,=".contains(c);
    let scopes = challenge.iter().flat_map(|challenge| &challenge.scopes);
    let scopes = scopes.filter(|scope| scope.chars().all(is_plain) && !scope.starts_with('-'));
    scopes.take(16).map(|scope| format!(" --scope {scope}")).collect()
}

fn no_token(why: &str) -> Fault {
    FaultKind::Refused.because(format!("needs a token, and none could be got: {why}"))
}
