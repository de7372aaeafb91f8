//! The requests that OAuth makes. None has the module's headers, and none goes over plain HTTP unless the module does.

use crate::error_response::ErrorResponse;
use crate::http::{self, Http, MOST_REDIRECTS};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, Response};
use serde_json::Value;
use std::time::Duration;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(8);
pub(super) const LARGEST_DOCUMENT: usize = 1 << 20;
const JSON: HeaderValue = HeaderValue::from_static("application/json");

/// Each error is a sentence that begins with a URL.
#[derive(Clone)]
pub(super) struct Documents {
    pub(super) http: Http,
    /// The server's own URL, of which only the origin may be shown.
    pub(super) server: Url,
}

impl Documents {
    /// A URL that the server or its metadata has named.
    pub(super) fn trust(&self, named: &str) -> Result<Url, String> {
        match Url::parse(named) {
            Ok(url) if url.scheme() == "https" || url.scheme() == self.server.scheme() => Ok(url),
            _ => Err(format!("{named:.200} is not an https URL")),
        }
    }

    /// `None` if there is no such document.
    pub(super) async fn get(&self, url: &Url) -> Result<Option<Value>, String> {
        let mut url = url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let response = self.send(Method::GET, &url, HeaderMap::from_iter([(ACCEPT, JSON)]), Vec::new()).await?;
            if let Some(target) = http::location(&response) {
                url = self.trust(target.as_str())?;
                continue;
            }

            if response.status().is_server_error() || response.status().as_u16() == 429 {
                return Err(self.refused(&url, response).await);
            }
            if !response.status().is_success() {
                return Ok(None);
            }
            // Many sites answer any path with their front page.
            return Ok(serde_json::from_slice(&self.read(&url, response).await?).ok().filter(Value::is_object));
        }
        Err(format!("{} redirected more than {MOST_REDIRECTS} times", self.shown(&url)))
    }

    pub(super) async fn post(&self, url: &Url, document: &Value) -> Result<Value, String> {
        let headers = HeaderMap::from_iter([(ACCEPT, JSON), (CONTENT_TYPE, JSON)]);
        let response = self.send(Method::POST, url, headers, document.to_string().into()).await?;
        if !response.status().is_success() {
            return Err(self.refused(url, response).await);
        }

        let body = self.read(url, response).await?;
        serde_json::from_slice(&body).map_err(|error| format!("{} answered with no JSON: {error}", self.shown(url)))
    }

    pub(super) async fn send(
        &self,
        method: Method,
        url: &Url,
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<Response, String> {
        let request = self.http.request(method, url).headers(headers).timeout(TIMEOUT);
        let request = if body.is_empty() { request } else { request.body(body) };
        request.send().await.map_err(|error| format!("{} {}", self.shown(url), http::describe(&error, url)))
    }

    pub(super) async fn read(&self, url: &Url, response: Response) -> Result<Vec<u8>, String> {
        let body = http::read_body(response, LARGEST_DOCUMENT).await;
        body.map_err(|error| format!("{} {}", self.shown(url), error.describe("a document may be")))
    }

    pub(super) async fn refused(&self, url: &Url, response: Response) -> String {
        format!("{} {}", self.shown(url), ErrorResponse::read(response).await.describe())
    }

    /// The address of the server's metadata has the server's path in it.
    pub(super) fn shown(&self, url: &Url) -> String {
        let origin = url.origin().ascii_serialization();
        if url.origin() == self.server.origin() { origin } else { format!("{origin}{:.200}", url.path()) }
    }
}
