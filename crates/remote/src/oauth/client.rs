//! A client of an authorization server, and its requests for tokens.

use super::assertion::SigningKey;
use super::discovery::Authority;
use super::documents::Documents;
use crate::refusal::Refusal;
use mesh_config::remote::OAuth;
use oauth2::basic::{BasicClient, BasicRequestTokenError, BasicTokenResponse};
use oauth2::{AuthType, AuthorizationCode, ClientId, ClientSecret, HttpRequest, HttpResponse, PkceCodeVerifier};
use oauth2::{RedirectUrl, RefreshToken, RequestTokenError, Scope, TokenResponse, TokenUrl};
use serde::{Deserialize, Serialize};
use std::time::{Duration, SystemTime};
use url::Url;

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
pub(super) const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";
/// A longer life is taken for this one, which keeps the arithmetic on times in range.
const LONGEST_LIFE: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// All that a request for a token needs beside the module's settings. It is a part of a stored login.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) issuer: String,
    pub(super) token_endpoint: String,
    pub(super) resource: String,
    pub(super) id: String,
    /// Whether it has registered itself. Any other has its secret or key in the module's settings.
    pub(super) is_dynamic: bool,
    /// Only that of a dynamic client.
    pub(super) secret: Option<String>,
    /// Whether a secret goes in the body, and not in the header `Authorization`.
    pub(super) posts_secret: bool,
}

/// What is exchanged for a token.
pub(super) enum Proof {
    ClientCredentials { scopes: Vec<String> },
    Code { code: String, verifier: PkceCodeVerifier, redirect_uri: RedirectUrl },
    Refresh(String),
}

/// What an authorization server has given. It is a part of a stored login.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Issued {
    pub(super) access_token: String,
    pub(super) refresh_token: Option<String>,
    /// In milliseconds since 1970.
    pub(super) issued_at: u64,
    /// In seconds.
    pub(super) expires_in: Option<u64>,
}

/// Each message is a sentence.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum GrantError {
    /// The authorization server has said no, and would again.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Failed(String),
}

impl Client {
    /// The one with this id, which the operator has registered.
    pub(super) fn registered(documents: &Documents, authority: &Authority, id: &str) -> Result<Self, String> {
        let supports = |method| authority.supports(AUTH_METHODS, method);
        Ok(Self {
            issuer: authority.issuer.clone(),
            token_endpoint: authority.endpoint(documents, "token_endpoint")?.into(),
            resource: authority.resource.clone(),
            id: id.to_owned(),
            is_dynamic: false,
            secret: None,
            posts_secret: supports("client_secret_basic") == Some(false)
                && supports("client_secret_post") == Some(true),
        })
    }

    pub(super) async fn request(
        &self,
        documents: &Documents,
        oauth: &OAuth,
        proof: Proof,
    ) -> Result<Issued, GrantError> {
        let url = documents.trust(&self.token_endpoint).map_err(GrantError::Failed)?;
        let mut client = BasicClient::new(ClientId::new(self.id.clone()))
            .set_token_uri(TokenUrl::from_url(url.clone()))
            .set_auth_type(if self.posts_secret { AuthType::RequestBody } else { AuthType::BasicAuth });
        if let Some(secret) = if self.is_dynamic { &self.secret } else { &oauth.client_secret } {
            client = client.set_client_secret(ClientSecret::new(secret.clone()));
        }

        let mut more = vec![("resource", self.resource.clone())];
        if let Some(pem) = oauth.private_key.as_ref().filter(|_| !self.is_dynamic) {
            let assertion = SigningKey::read(pem).and_then(|key| key.assertion(&self.id, &self.issuer));
            more.push(("client_assertion_type", JWT_BEARER.to_owned()));
            more.push(("client_assertion", assertion.map_err(GrantError::Failed)?));
        }

        let asked_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let send = |request| send(documents.clone(), url.clone(), request, more.clone());
        let outcome = match proof {
            Proof::ClientCredentials { scopes } => {
                let request = client.exchange_client_credentials();
                request.add_scopes(scopes.into_iter().map(Scope::new)).request_async(&send).await
            }
            Proof::Code { code, verifier, redirect_uri } => {
                let client = client.set_redirect_uri(redirect_uri);
                client
                    .exchange_code(AuthorizationCode::new(code))
                    .set_pkce_verifier(verifier)
                    .request_async(&send)
                    .await
            }
            Proof::Refresh(token) => {
                client.exchange_refresh_token(&RefreshToken::new(token)).request_async(&send).await
            }
        };

        let response: BasicTokenResponse = outcome.map_err(|error| describe(&documents.shown(&url), error))?;
        Ok(Issued {
            access_token: response.access_token().secret().clone(),
            refresh_token: response.refresh_token().map(|token| token.secret().clone()),
            issued_at: asked_at.as_millis() as u64,
            expires_in: response
                .expires_in()
                .filter(|life| !life.is_zero())
                .map(|life| life.min(LONGEST_LIFE).as_secs()),
        })
    }
}

/// `more` are the parameters that every request of a client has.
async fn send(
    documents: Documents,
    url: Url,
    request: HttpRequest,
    more: Vec<(&'static str, String)>,
) -> Result<HttpResponse, GrantError> {
    let (parts, mut body) = request.into_parts();
    body.push(b'&');
    body.extend(url::form_urlencoded::Serializer::new(String::new()).extend_pairs(more).finish().into_bytes());

    let response = documents.send(parts.method, &url, parts.headers, body).await.map_err(GrantError::Failed)?;
    let (status, headers) = (response.status(), response.headers().clone());
    if !matches!(status.as_u16(), 200 | 400 | 401 | 403) {
        return Err(GrantError::Failed(documents.refused(&url, response).await));
    }

    let mut answer = HttpResponse::new(documents.read(&url, response).await.map_err(GrantError::Failed)?);
    *answer.status_mut() = status;
    *answer.headers_mut() = headers;
    if status.is_success() || serde_json::from_slice::<oauth2::basic::BasicErrorResponse>(answer.body()).is_ok() {
        return Ok(answer);
    }
    let refusal = Refusal::of_body(status, String::from_utf8_lossy(answer.body()).into_owned());
    Err(GrantError::Failed(format!("{} {}", documents.shown(&url), refusal.describe())))
}

/// A body that cannot be read is not quoted, since it may hold a token.
fn describe(endpoint: &str, error: BasicRequestTokenError<GrantError>) -> GrantError {
    let denied = |error: oauth2::basic::BasicErrorResponse| GrantError::Denied(format!("{endpoint} answered {error}"));
    match error {
        RequestTokenError::ServerResponse(error) => denied(error),
        RequestTokenError::Request(error) => error,
        // Some give an error with the status 200.
        RequestTokenError::Parse(error, body) => serde_json::from_slice(&body).map_or_else(
            |_| GrantError::Failed(format!("{endpoint} answered with no usable token (at `{}`)", error.path())),
            denied,
        ),
        RequestTokenError::Other(why) => GrantError::Failed(format!("{endpoint} answered with no token: {why}")),
    }
}
