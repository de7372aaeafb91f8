//! A client of an authorization server, and its requests for tokens.

use super::assertion::SigningKey;
use super::discovery::Authority;
use super::documents::Documents;
use super::token::Issued;
use crate::error_response::ErrorResponse;
use mesh_config::remote::OAuth;
use oauth2::basic::{BasicClient, BasicErrorResponse, BasicTokenResponse};
use oauth2::{AuthType, AuthorizationCode, ClientId, ClientSecret, HttpRequest, HttpResponse, PkceCodeVerifier};
use oauth2::{RedirectUrl, RefreshToken, RequestTokenError, Scope, TokenResponse, TokenUrl};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::{Duration, SystemTime};
use url::{Url, form_urlencoded};

const JWT_BEARER: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
pub(super) const AUTH_METHODS: &str = "token_endpoint_auth_methods_supported";
/// In seconds. A longer life is taken for this one, which keeps the arithmetic on times in range.
const LONGEST_LIFE: f64 = 10.0 * 365.0 * 24.0 * 60.0 * 60.0;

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
    pub(super) secret_in: SecretIn,
}

/// Where a request has the client's secret.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SecretIn {
    Header,
    Body,
    /// With the id in the body too, which some servers demand and others refuse.
    HeaderWithId,
}

/// What is exchanged for a token.
pub(super) enum Proof {
    /// With the scopes to ask for.
    ClientCredentials(Vec<String>),
    Code {
        code: String,
        verifier: String,
        redirect_uri: RedirectUrl,
    },
    Refresh(String),
}

/// Each cause is a sentence.
#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum GrantError {
    /// The authorization server has said no, and would again.
    #[error("{cause}")]
    Denied { cause: String, is_of_client: bool },
    #[error("{cause}")]
    Failed { cause: String, retry_after: Option<Duration> },
}

fn failed(cause: String) -> GrantError {
    GrantError::Failed { cause, retry_after: None }
}

impl Client {
    /// The one with this id, which the operator has registered.
    pub(super) fn registered(documents: &Documents, authority: &Authority, id: &str) -> Result<Self, String> {
        let supports = |method| authority.supports(AUTH_METHODS, method);
        let takes_only_body =
            supports("client_secret_basic") == Some(false) && supports("client_secret_post") == Some(true);
        Ok(Self {
            issuer: authority.issuer.clone(),
            token_endpoint: authority.endpoint(documents, "token_endpoint")?.into(),
            resource: authority.resource.clone(),
            id: id.to_owned(),
            is_dynamic: false,
            secret: None,
            secret_in: if takes_only_body { SecretIn::Body } else { SecretIn::Header },
        })
    }

    /// No metadata says where one client must put its secret, so this tries each place, and keeps the one that works.
    pub(super) async fn first_request(
        &mut self,
        documents: &Documents,
        oauth: &OAuth,
        proof: &Proof,
    ) -> Result<Issued, GrantError> {
        let is_refused = |outcome: &Result<_, _>| matches!(outcome, Err(GrantError::Denied { is_of_client: true, .. }));
        let first = self.request(documents, oauth, proof).await;
        if !is_refused(&first) || self.secret(oauth).is_none() {
            return first;
        }

        let tried = self.secret_in;
        for place in
            [SecretIn::Header, SecretIn::Body, SecretIn::HeaderWithId].into_iter().filter(|place| *place != tried)
        {
            self.secret_in = place;
            let outcome = self.request(documents, oauth, proof).await;
            if !is_refused(&outcome) {
                return outcome;
            }
        }
        first
    }

    pub(super) async fn request(
        &self,
        documents: &Documents,
        oauth: &OAuth,
        proof: &Proof,
    ) -> Result<Issued, GrantError> {
        let url = documents.trust(&self.token_endpoint).map_err(failed)?;
        let mut client = BasicClient::new(ClientId::new(self.id.clone()))
            .set_token_uri(TokenUrl::from_url(url.clone()))
            .set_auth_type(if self.secret_in == SecretIn::Body { AuthType::RequestBody } else { AuthType::BasicAuth });
        if let Some(secret) = self.secret(oauth) {
            client = client.set_client_secret(ClientSecret::new(secret.clone()));
        }

        let more = self.more_parameters(oauth).map_err(failed)?;
        let send = |request| send(documents.clone(), url.clone(), request, more.clone());
        let asked_at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let outcome = match proof {
            Proof::ClientCredentials(scopes) => {
                let request = client.exchange_client_credentials();
                request.add_scopes(scopes.iter().cloned().map(Scope::new)).request_async(&send).await
            }
            Proof::Code { code, verifier, redirect_uri } => {
                let client = client.set_redirect_uri(redirect_uri.clone());
                let request = client.exchange_code(AuthorizationCode::new(code.clone()));
                request.set_pkce_verifier(PkceCodeVerifier::new(verifier.clone())).request_async(&send).await
            }
            Proof::Refresh(token) => {
                client.exchange_refresh_token(&RefreshToken::new(token.clone())).request_async(&send).await
            }
        };

        let endpoint = documents.shown(&url);
        let response: BasicTokenResponse = outcome.map_err(|error| match error {
            RequestTokenError::ServerResponse(error) => judge(&endpoint, &error),
            RequestTokenError::Request(error) => error,
            // The body is not quoted, since it may hold a token.
            RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
                failed(format!("{endpoint} answered with no token"))
            }
        })?;
        Ok(Issued {
            access_token: response.access_token().secret().clone(),
            refresh_token: response.refresh_token().map(|token| token.secret().clone()),
            issued_at: asked_at.as_millis() as u64,
            expires_in: response.expires_in().map(|life| life.as_secs()),
        })
    }

    fn secret<'a>(&'a self, oauth: &'a OAuth) -> Option<&'a String> {
        if self.is_dynamic { self.secret.as_ref() } else { oauth.client_secret.as_ref() }
    }

    /// Those that every request of the client has, as a form.
    fn more_parameters(&self, oauth: &OAuth) -> Result<String, String> {
        let mut own = vec![("resource", self.resource.clone())];
        if self.secret_in == SecretIn::HeaderWithId {
            own.push(("client_id", self.id.clone()));
        }
        if let Some(pem) = oauth.private_key.as_ref().filter(|_| !self.is_dynamic) {
            own.push(("client_assertion_type", JWT_BEARER.to_owned()));
            own.push(("client_assertion", SigningKey::read(pem)?.assertion(&self.id, &self.issuer)?));
        }
        Ok(form_urlencoded::Serializer::new(String::new()).extend_pairs(oauth.with_params(own)).finish())
    }
}

/// Makes the request, and gives the answer in the shape that RFC 6749 has for it.
async fn send(documents: Documents, url: Url, request: HttpRequest, more: String) -> Result<HttpResponse, GrantError> {
    let (parts, mut body) = request.into_parts();
    if !more.is_empty() {
        body.extend(format!("&{more}").into_bytes());
    }

    let response = documents.send(parts.method, &url, parts.headers, body).await.map_err(failed)?;
    let status = response.status();
    let describe = |refusal: ErrorResponse| GrantError::Failed {
        cause: format!("{} {}", documents.shown(&url), refusal.describe()),
        retry_after: refusal.retry_after,
    };
    if !matches!(status.as_u16(), 200 | 201 | 400 | 401 | 403) {
        return Err(describe(ErrorResponse::read(response).await));
    }

    let body = documents.read(&url, response).await.map_err(failed)?;
    let document: Value = serde_json::from_slice(&body).unwrap_or_default();
    // Some give an error with the status 200.
    if document["error"].is_string() {
        let error = json!({"error": document["error"], "error_description": document["error_description"].as_str()});
        let mut answer = HttpResponse::new(error.to_string().into());
        *answer.status_mut() = reqwest::StatusCode::BAD_REQUEST;
        return Ok(answer);
    }
    if !status.is_success() {
        return Err(describe(ErrorResponse::of_body(status, String::from_utf8_lossy(&body).into_owned())));
    }
    Ok(HttpResponse::new(regular_token(&document).to_string().into()))
}

/// Servers write the life of a token as a string or a fraction, leave its type out, and give empty refresh tokens.
fn regular_token(document: &Value) -> Value {
    let text = |name: &str| document[name].as_str().filter(|text| !text.is_empty());
    let life = document["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
    json!({
        "access_token": text("access_token"),
        "token_type": "bearer",
        "refresh_token": text("refresh_token"),
        "expires_in": life.filter(|life| *life >= 1.0).map(|life| life.min(LONGEST_LIFE) as u64),
    })
}

fn judge(endpoint: &str, error: &BasicErrorResponse) -> GrantError {
    let cause = format!("{endpoint} answered {error}");
    match error.error().as_ref() {
        "server_error" | "temporarily_unavailable" | "slow_down" => failed(cause),
        code => GrantError::Denied { cause, is_of_client: matches!(code, "invalid_client" | "unauthorized_client") },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_irregular_token_is_read_as_it_was_meant() {
        for (life, expected) in
            [(json!("3600"), Some(3600)), (json!(3600.5), Some(3600)), (json!(-1), None), (json!(0), None)]
        {
            let document = json!({"access_token": "a", "refresh_token": "", "scope": ["x"], "expires_in": life});
            let token: BasicTokenResponse = serde_json::from_value(regular_token(&document)).unwrap();
            assert_eq!(token.expires_in().map(|life| life.as_secs()), expected);
            assert!(token.refresh_token().is_none());
        }
    }
}
