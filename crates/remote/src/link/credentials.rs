//! Sends a request with its credentials, and decides what a refusal of those means for the session.

use super::{Link, Patience, Request};
use crate::error_response::ErrorResponse;
use crate::event::Reporter;
use crate::fault::{Fault, FaultKind};
use crate::oauth::{Challenge, Tokens};
use mesh_process::with_files;
use reqwest::header::AUTHORIZATION;
use reqwest::{Response, StatusCode};
use std::sync::Arc;

impl Link {
    /// Gives any response but one that refuses the credentials.
    pub(crate) async fn send(
        &self,
        request: &mut Request,
        patience: Patience,
        to: &Reporter,
    ) -> Result<Response, Fault> {
        let outcome = match &self.tokens {
            Some(tokens) => self.send_with_token(tokens, request, patience, to).await,
            None => self.send_with_header(request, patience, to).await,
        };

        match outcome {
            Err(Fault { kind: FaultKind::Unauthorized, cause }) if !request.opens_session => {
                Err(Box::pin(self.judge_refusal(patience, to)).await.because(cause))
            }
            outcome => outcome,
        }
    }

    /// For a session whose credentials have worked before.
    async fn judge_refusal(&self, patience: Patience, to: &Reporter) -> FaultKind {
        let config = self.options.config.clone();
        let current = with_files(move |files| config.server_with(&|path| files.before_read(path))).await;
        if matches!(current, Ok(Some(Ok(current))) if current != self.server) {
            return FaultKind::Stale;
        }
        if !patience.is_callers {
            return FaultKind::Unauthorized;
        }

        // The server may guard only this tool. A request for its list shows whether the session is still welcome.
        to.tools_may_have_changed().await;
        FaultKind::Refused
    }

    async fn send_with_header(
        &self,
        request: &mut Request,
        patience: Patience,
        to: &Reporter,
    ) -> Result<Response, Fault> {
        let response = self.follow(request, patience, to).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }

        let cause = Box::pin(read_refusal(request, response)).await?;
        Err(FaultKind::Unauthorized.because(format!("refused the header Authorization: it {cause}")))
    }

    async fn send_with_token(
        &self,
        tokens: &Arc<Tokens>,
        request: &mut Request,
        patience: Patience,
        to: &Reporter,
    ) -> Result<Response, Fault> {
        if let Some(warning) = tokens.take_warning() {
            to.warn(warning);
        }

        let mut token = tokens.current().await?;
        let mut is_last_try = false;
        loop {
            if let Some(token) = &token {
                request.headers.insert(AUTHORIZATION, token.header());
            }
            let response = self.follow(request, patience, to).await?;

            // Some gateways answer 403 to a request without a token.
            let withholds_token = token.is_none() && self.server.oauth.has_own_credentials();
            let Some(challenge) = Challenge::of(&response, withholds_token) else { return Ok(response) };
            let answer = Box::pin(read_refusal(request, response)).await?;

            let next = if is_last_try {
                Err(tokens.note_refused_again(&challenge))
            } else {
                Box::pin(tokens.replace(token, challenge)).await
            };
            token = Some(next.map_err(|fault| fault.kind.because(format!("{}; it {answer}", fault.cause)))?);
            is_last_try = true;
        }
    }
}

/// What a 401 or 403 says, unless it is about the session and not the credentials.
async fn read_refusal(request: &Request, response: Response) -> Result<String, Fault> {
    let refusal = ErrorResponse::read(response).await;
    if request.names_session && refusal.says_session_not_found() {
        return Err(refusal.session_lost());
    }
    Ok(refusal.describe())
}
