//! A person's login: OAuth's authorization code flow, with PKCE.

use super::challenge::Challenge;
use super::client::{AUTH_METHODS, Client, Proof, SecretIn};
use super::discovery::{Authority, covers};
use super::documents::Documents;
use super::redirect::{self, Redirect};
use super::store::{LoginFile, StoredLogin};
use crate::http::{self, Http, MOST_REDIRECTS};
use mesh_config::remote::{Grant, OAuth, Server, Transport};
use mesh_mcp::json::Object;
use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope};
use reqwest::Method;
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::json;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

const OFFLINE_ACCESS: &str = "offline_access";

/// A login that waits for its redirect. Errors may quote the server, so its secrets must be masked.
pub struct Login {
    /// Where the person must go.
    pub url: Url,
    documents: Documents,
    oauth: OAuth,
    file: LoginFile,
    client: Client,
    expects_issuer: bool,
    scopes: Vec<String>,
    state: CsrfToken,
    verifier: PkceCodeVerifier,
    redirect_uri: RedirectUrl,
    redirects: mpsc::Receiver<String>,
    _listener: Option<AbortOnDropHandle<()>>,
}

impl Login {
    /// `more_scopes` are asked for beside the usual ones, and those of the last login.
    pub async fn begin(server: &Server, file: LoginFile, more_scopes: &[String]) -> Result<Self, String> {
        let oauth = server.oauth.clone();
        if server.has_authorization() {
            return Err("it has the header Authorization, which a login would replace; remove that first".into());
        }
        if oauth.grant == Some(Grant::ClientCredentials) {
            return Err(r#"it has grant = "client_credentials", so it would not use a login"#.into());
        }
        // Nobody should go through a login that cannot be kept.
        drop(file.lock().await?);

        let documents = Documents { http: Http::new(server)?, server: server.url.clone() };
        let challenge = provoke_challenge(&documents, server).await?;
        let authority = Authority::discover(&documents, &oauth, &challenge).await?;
        if authority.supports("code_challenge_methods_supported", "S256") == Some(false) {
            return Err(format!("{} does not support PKCE with S256", authority.issuer));
        }
        let endpoint = authority.endpoint(&documents, "authorization_endpoint")?;
        let scopes = scopes(&authority, server, &challenge, &file, more_scopes).await;

        let (redirect_uri, listener) = redirect::bind(oauth.redirect_uri.as_deref()).await?;
        let client = match &oauth.client_id {
            Some(id) => Client::registered(&documents, &authority, id)?,
            None => register(&documents, &authority, &redirect_uri, &scopes).await?,
        };
        let redirect_uri = RedirectUrl::new(redirect_uri).map_err(|error| format!("oauth.redirect_uri: {error}"))?;

        let (pkce, verifier) = PkceCodeChallenge::new_random_sha256();
        let asker = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(endpoint))
            .set_redirect_uri(redirect_uri.clone());
        let mut request = asker
            .authorize_url(CsrfToken::new_random)
            .set_pkce_challenge(pkce)
            .add_scopes(scopes.iter().cloned().map(Scope::new));

        let mut own = vec![("resource", client.resource.clone())];
        if scopes.iter().any(|scope| scope == OFFLINE_ACCESS) {
            // OpenID Connect grants that scope only so.
            own.push(("prompt", "consent".to_owned()));
        }
        for (name, value) in oauth.with_params(own) {
            request = request.add_extra_param(name.to_owned(), value);
        }
        let (url, state) = request.url();

        let (found, redirects) = mpsc::channel(1);
        let _listener = listener.map(|listener| redirect::serve(listener, state.secret().clone(), found));
        let expects_issuer = authority.sends_issuer();
        Ok(Self {
            url,
            documents,
            oauth,
            file,
            client,
            expects_issuer,
            scopes,
            state,
            verifier,
            redirect_uri,
            redirects,
            _listener,
        })
    }

    /// Whether a browser on this machine can bring the redirect.
    pub fn is_listening(&self) -> bool {
        !self.redirects.is_closed()
    }

    /// Waits for that. `None` if it cannot come.
    pub async fn redirected(&mut self) -> Option<String> {
        self.redirects.recv().await
    }

    /// Whether a pasted text is this login's redirect.
    pub fn recognizes(&self, redirect: &str) -> bool {
        Redirect::parse(redirect).get("state") == Some(self.state.secret())
    }

    /// Exchanges the redirect's code for tokens, and stores them. Says whether they can be refreshed.
    pub async fn finish(mut self, redirect: &str) -> Result<bool, String> {
        if !self.recognizes(redirect) {
            return Err("that is not the redirect of this login".into());
        }
        let redirect = Redirect::parse(redirect);

        // Nothing else of a redirect is believed, or shown, unless it is from the server that was asked.
        let issuer = &self.client.issuer;
        match redirect.get("iss") {
            Some(named) if named != issuer => return Err(format!("the redirect names another issuer than {issuer}")),
            None if self.expects_issuer => {
                return Err(format!("the redirect names no issuer, though {issuer} always does"));
            }
            _ => {}
        }
        if let Some(error) = redirect.get("error") {
            let description = redirect.get("error_description").map(|words| format!(": {words}")).unwrap_or_default();
            return Err(format!("{issuer} answered {error}{description}"));
        }

        let code = redirect.get("code").ok_or("the redirect has no code")?.to_owned();
        let proof = Proof::Code { code, verifier: self.verifier.into_secret(), redirect_uri: self.redirect_uri };
        let issued =
            self.client.first_request(&self.documents, &self.oauth, &proof).await.map_err(|error| error.to_string())?;

        let can_refresh = issued.refresh_token.is_some();
        let _lock = self.file.lock().await?;
        self.file.save(StoredLogin::new(self.client, self.scopes, issued)).await?;
        Ok(can_refresh)
    }
}

/// Greets the server without a token. One that lets that pass has its metadata at the usual place.
async fn provoke_challenge(documents: &Documents, server: &Server) -> Result<Challenge, String> {
    let own = server.headers.iter();
    let own = own.filter_map(|(name, value)| HeaderName::try_from(name).ok().zip(value.try_into().ok()));
    let mut headers: HeaderMap = own.collect();
    headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));

    let greeting = Object::new().string("jsonrpc", "2.0").number("id", 1).string("method", "initialize");
    let greeting = greeting.json("params", &mesh_mcp::initialize_params("{}")).finish();
    let (mut url, mut is_get) = (server.url.clone(), server.transport == Transport::Sse);

    for _ in 0..=MOST_REDIRECTS {
        let (method, body) = if is_get { (Method::GET, Vec::new()) } else { (Method::POST, greeting.clone().into()) };
        let response = documents.send(method, &url, headers.clone(), body).await?;

        if let Some(target) = http::location(&response).filter(|target| target.origin() == url.origin()) {
            url = target;
        } else if !is_get && matches!(response.status().as_u16(), 404 | 405) {
            is_get = true;
        } else {
            return Ok(Challenge::of(&response, true).unwrap_or_default());
        }
    }
    Err(format!("{} redirected more than {MOST_REDIRECTS} times", server.origin()))
}

async fn scopes(
    authority: &Authority,
    server: &Server,
    challenge: &Challenge,
    file: &LoginFile,
    more: &[String],
) -> Vec<String> {
    // A request for more scopes must not lose those that other tools need. A file that cannot be read is replaced.
    let earlier = file.load().await.ok().flatten().filter(|login| {
        !more.is_empty() && login.client.issuer == authority.issuer && covers(&login.client.resource, &server.url)
    });
    let earlier = earlier.map(|login| login.scopes).unwrap_or_default();

    // Scopes that the server has named for a request come before its general list.
    let has_named = !more.is_empty() && server.oauth.scopes.is_empty() && challenge.scopes.is_empty();
    let usual = if has_named { Vec::new() } else { authority.scopes(&server.oauth, challenge) };

    let mut scopes = Vec::<String>::new();
    for scope in usual.iter().chain(&earlier).chain(more).flat_map(|scopes| scopes.split_whitespace()) {
        if !scopes.iter().any(|known| known == scope) {
            scopes.push(scope.to_owned());
        }
    }

    // A list of this alone would replace the defaults of the authorization server.
    let is_offered = authority.supports("scopes_supported", OFFLINE_ACCESS) == Some(true);
    if is_offered && !scopes.is_empty() && !scopes.iter().any(|scope| scope == OFFLINE_ACCESS) {
        scopes.push(OFFLINE_ACCESS.to_owned());
    }
    scopes
}

/// Registers a client, by RFC 7591. Each login has its own, so none is ever shown to another authorization server.
async fn register(
    documents: &Documents,
    authority: &Authority,
    redirect_uri: &str,
    scopes: &[String],
) -> Result<Client, String> {
    let advice = |why| format!("cannot register a client: {why}; register one there yourself, and set oauth.client_id");
    let endpoint = authority.endpoint(documents, "registration_endpoint").map_err(advice)?;

    let mut methods = ["none", "client_secret_post", "client_secret_basic"].into_iter();
    let method = methods.find(|method| authority.supports(AUTH_METHODS, method) != Some(false)).unwrap_or("none");
    let mut request = json!({
        "client_name": "mesh-tools",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    });
    if !scopes.is_empty() {
        request["scope"] = scopes.join(" ").into();
    }

    let given = documents.post(&endpoint, &request).await.map_err(advice)?;
    let id = given["client_id"].as_str().ok_or_else(|| advice("the answer has no client_id".to_owned()))?;
    let method = given["token_endpoint_auth_method"].as_str().unwrap_or(method);
    Ok(Client {
        is_dynamic: true,
        secret: given["client_secret"].as_str().filter(|_| method != "none").map(str::to_owned),
        secret_in: if method == "client_secret_post" { SecretIn::Body } else { SecretIn::Header },
        ..Client::registered(documents, authority, id)?
    })
}
