//! Reads a response that is no success: what it says of the request, and its cause in words.

use crate::fault::{Fault, FaultKind};
use crate::http;
use mesh_mcp::json::{self, Object};
use mesh_mcp::{code, parse_id};
use mesh_protocol::header::SOURCES;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};
use std::borrow::Cow;
use std::time::{Duration, SystemTime};
use url::Url;

/// As much of a body as is read for its words. A cause is cut shorter once its secrets have been masked.
const LONGEST_BODY: usize = 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// A response that carries no MCP, or has the status of a failure.
pub(crate) struct ErrorResponse {
    pub(crate) status: StatusCode,
    pub(crate) retry_after: Option<Duration>,
    /// Where it redirects to, and whether that is another origin.
    location: Option<(Url, bool)>,
    /// Whether it is from a mesh's gateway.
    names_sources: bool,
    /// Empty unless it is whole.
    body: String,
    is_whole: bool,
}

impl ErrorResponse {
    pub(crate) async fn read(response: Response) -> Self {
        let status = response.status();
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| parse_retry_after(value.to_str().ok()?));
        let location = http::location(&response).map(|to| (to.clone(), to.origin() != response.url().origin()));
        let names_sources = response.headers().contains_key(SOURCES);

        let body = tokio::time::timeout(BODY_TIMEOUT, http::read_body(response, LONGEST_BODY)).await;
        let body = body.ok().and_then(Result::ok);
        let (is_whole, body) = (body.is_some(), body.unwrap_or_default());
        Self {
            status,
            retry_after,
            location,
            names_sources,
            body: String::from_utf8_lossy(&body).into_owned(),
            is_whole,
        }
    }

    /// A success whose body is no response.
    pub(crate) fn of_body(status: StatusCode, body: String) -> Self {
        Self { status, retry_after: None, location: None, names_sources: false, body, is_whole: true }
    }

    /// The JSON-RPC error in the body, its code, and whether it is addressed to this request.
    fn rpc_error(&self, request: Option<u64>) -> Option<(&str, i32, bool)> {
        let [id, error] = json::members(&self.body, ["id", "error"])?;
        let code = json::member(error, "code")?.parse().ok()?;
        Some((error?, code, request.is_some() && id.and_then(parse_id) == request))
    }

    pub(crate) fn is_header_mismatch(&self) -> bool {
        self.rpc_error(None).is_some_and(|(_, code, _)| code == code::HEADER_MISMATCH)
    }

    /// Whether it comes from a server that knows neither Streamable HTTP nor this way to open HTTP+SSE.
    pub(crate) fn suggests_other_transport(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 404 | 405) && self.rpc_error(None).is_none()
    }

    /// Whether it is how servers turn a request away for its session or its revision: with 404, as MCP asks, or 400.
    pub(crate) fn may_be_about_session(&self) -> bool {
        let is_about_method = self.rpc_error(None).is_some_and(|(_, code, _)| code == code::METHOD_NOT_FOUND);
        matches!(self.status.as_u16(), 400 | 404) && !is_about_method
    }

    /// Whether it is the 404 with which MCP ends a session, and not an answer to the request.
    pub(crate) fn is_plain_not_found(&self, request: Option<u64>) -> bool {
        let is_its = self.rpc_error(request).is_some_and(|(_, _, is_its)| is_its);
        self.status == StatusCode::NOT_FOUND && self.is_whole && !is_its
    }

    /// Some servers give 401 for that.
    pub(crate) fn says_session_not_found(&self) -> bool {
        self.words().to_ascii_lowercase().ends_with("session not found")
    }

    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        self.is_whole && self.status == other.status && self.words() == other.words()
    }

    /// The server's own error, as the response to a request, if that is what it has given.
    pub(crate) fn as_response(&self, request: u64) -> Option<String> {
        let (error, _, is_its) = self.rpc_error(Some(request))?;
        let is_about_request = match self.status.as_u16() {
            401 | 403 | 407 | 429 | 503 => false,
            408 | 499.. => is_its,
            _ => true,
        };
        let response = Object::new().string("jsonrpc", "2.0").number("id", request).json("error", error);
        is_about_request.then(|| response.finish())
    }

    pub(crate) fn session_lost(&self) -> Fault {
        FaultKind::Stale.because(format!("no longer knows the session: it {}", self.describe()))
    }

    pub(crate) fn fault(&self) -> Fault {
        let kind = match self.status.as_u16() {
            429 => FaultKind::Busy(self.retry_after),
            508 if self.names_sources => FaultKind::Loop,
            // From a proxy, 503 may also mean that the server died with the request.
            503 if self.rpc_error(None).is_some() => FaultKind::Refused,
            // The body may have been the error of a tool that has run.
            400 | 404 if !self.is_whole => FaultKind::Failed,
            // Some give 408 when a handler runs for too long.
            200..300 | 303 | 408 | 499.. => FaultKind::Failed,
            _ => FaultKind::Refused,
        };
        kind.because(self.describe())
    }

    /// Follows "the server".
    pub(crate) fn describe(&self) -> String {
        let mut cause = format!("answered {}", self.status.as_u16());
        if let Some(reason) = self.status.canonical_reason() {
            cause += &format!(" {reason}");
        }
        if let Some(wait) = self.retry_after {
            cause += &format!(" (Retry-After: {}s)", wait.as_secs());
        }

        match &self.location {
            Some((to, true)) => {
                let origin = to.origin().ascii_serialization();
                format!("{cause}, a redirect to {origin}, and credentials follow none to another origin")
            }
            Some((_, false)) => format!("{cause}, a redirect that is not followed; give its target as the url"),
            None if !self.is_whole => cause + " with a body that is cut off or too large",
            None => cause + &self.describe_body(),
        }
    }

    /// The message in a body of JSON, or else the whole body.
    fn words(&self) -> Cow<'_, str> {
        let body = self.body.trim_start_matches('\u{feff}').trim();
        let [error, description, message] =
            json::members(body, ["error", "error_description", "message"]).unwrap_or_default();
        json::member(error, "message").or(description).or(message).or(error).map_or(body.into(), json::display)
    }

    fn describe_body(&self) -> String {
        let body = self.body.trim_start_matches('\u{feff}').trim();
        if body.starts_with('<') {
            let title = title(body).map(|title| format!(", titled \"{title}\"")).unwrap_or_default();
            return format!(" with an HTML page, as from a proxy or a login screen{title}");
        }

        match (&*self.words(), self.status.is_success()) {
            ("", false) => String::new(),
            ("", true) => " with no JSON-RPC response".to_owned(),
            (words, false) => format!(": {words}"),
            (words, true) => format!(" with no JSON-RPC response, but: {words}"),
        }
    }
}

fn title(page: &str) -> Option<&str> {
    let start = page.to_ascii_lowercase().find("<title")?;
    let (_, rest) = page[start..].split_once('>')?;
    Some(rest.split_once('<')?.0.trim())
}

/// A number of seconds, or a date.
fn parse_retry_after(text: &str) -> Option<Duration> {
    let wait = match text.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn refusal(status: u16, body: &str) -> ErrorResponse {
        ErrorResponse::of_body(StatusCode::from_u16(status).unwrap(), body.to_owned())
    }

    #[test]
    fn a_lost_session_is_told_from_an_error_about_the_request() {
        let error = |id: &str, code: i32, words: &str| {
            format!(r#"{{"id":{id},"error":{{"code":{code},"message":"{words}"}}}}"#)
        };
        assert!(refusal(404, "").is_plain_not_found(Some(7)));
        assert!(refusal(404, &error("null", -32001, "Session not found")).is_plain_not_found(Some(7)));
        assert!(!refusal(404, &error("7", -32001, "Session not found")).is_plain_not_found(Some(7)));
        assert!(!ErrorResponse { is_whole: false, ..refusal(404, "") }.is_plain_not_found(Some(7)));
        assert!(!refusal(404, &error("7", -32601, "Method not found")).may_be_about_session());

        let lost = refusal(400, &error("7", -32000, "No valid session ID"));
        assert!(lost.says_the_same_as(&refusal(400, &error("8", -32000, "No valid session ID"))));
        assert!(!lost.says_the_same_as(&refusal(400, &error("7", -32000, "No such ticket"))));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(parse_retry_after(" 7"), Some(Duration::from_secs(7)));
        assert_eq!(parse_retry_after("Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert_eq!(parse_retry_after("Fri, 31 Dec 2100 23:59:59 GMT"), Some(LONGEST_RETRY_AFTER));
        assert_eq!(parse_retry_after("18446744073709551615"), Some(LONGEST_RETRY_AFTER));
        assert_eq!(parse_retry_after("soon"), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_body_makes_a_success_or_a_proxys_error_count_as_not_run(
            status in prop::sample::select(vec![200, 202, 408, 500, 502, 504]),
            body in prop_oneof![any::<String>(), "(<|<TITLE|<title>|İ|é|>|session|\\{\"error\":\\{\"code\":1\\}\\}){0,6}"],
        ) {
            let refusal = refusal(status, &body);
            prop_assert!(!refusal.may_be_about_session());
            prop_assert_eq!(refusal.fault().kind, FaultKind::Failed);
        }
    }
}
