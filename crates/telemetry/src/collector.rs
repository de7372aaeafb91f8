//! The HTTP client that posts spans to the collector. It runs on the SDK's thread alone, and blocks that.

use crate::settings::Settings;
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use parking_lot::Mutex;
use prost::Message;
use reqwest::header::HeaderMap;
use rustls::{ClientConfig, RootCertStore};
use std::error::Error;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::runtime::Runtime;
use url::Url;

/// The rest of a longer answer is not read.
const LONGEST_ANSWER: usize = 64 * 1024;

pub(crate) struct Collector {
    url: Url,
    headers: HeaderMap,
    timeout: Duration,
    /// Made at the first export, since that may read the system's certificates.
    client: OnceLock<Result<(Runtime, reqwest::Client), String>>,
    /// Of the latest request.
    trouble: Mutex<Option<Trouble>>,
}

/// What was wrong with a request. It quotes nothing of the answer, which could repeat a header.
pub(crate) struct Trouble {
    pub(crate) cause: String,
    /// How many spans the collector has rejected, in a request that it has otherwise accepted.
    pub(crate) rejected: usize,
}

impl Collector {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            url: settings.url.clone(),
            headers: settings.headers.clone(),
            timeout: settings.timeout,
            client: OnceLock::new(),
            trouble: Mutex::new(None),
        }
    }

    pub(crate) fn take_trouble(&self) -> Option<Trouble> {
        self.trouble.lock().take()
    }

    /// All of the URL that is ever shown.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }

    fn make_client(&self) -> Result<(Runtime, reqwest::Client), Box<dyn Error>> {
        let mut authorities = RootCertStore::empty();
        if self.url.scheme() == "https" {
            authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(deprecated, reason = "rustls marks it for its lack of post-quantum key exchange, and supports it")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;

        let mut client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.with_root_certificates(authorities).with_no_client_auth())
            // A redirect would take the headers to another host.
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(self.headers.clone())
            .timeout(self.timeout);
        if mesh_config::remote::is_loopback(&self.url) {
            client = client.no_proxy();
        }

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("traces-dns").build()?;
        Ok((runtime, client.build()?))
    }

    fn post(&self, request: Request<Bytes>) -> Result<Response<Bytes>, String> {
        let made =
            self.client.get_or_init(|| self.make_client().map_err(|error| format!("cannot set up HTTP: {error}")));
        let (runtime, client) = made.as_ref().map_err(String::clone)?;
        let (head, body) = request.into_parts();

        let exchange = async {
            let mut answer = client.post(self.url.clone()).headers(head.headers).body(body).send().await?;
            let mut body = Vec::new();
            while body.len() < LONGEST_ANSWER
                && let Some(chunk) = answer.chunk().await?
            {
                body.extend_from_slice(&chunk);
            }

            let mut response = Response::new(Bytes::from(body));
            *response.status_mut() = answer.status();
            *response.headers_mut() = std::mem::take(answer.headers_mut());
            Ok(response)
        };
        runtime.block_on(exchange).map_err(|error| self.describe(&error))
    }

    /// The error's own text has the whole URL, so this takes the cause that lies deepest under it.
    fn describe(&self, error: &reqwest::Error) -> String {
        if error.is_timeout() {
            return format!("it did not answer in {:?}", self.timeout);
        }
        let deepest = std::iter::successors(error.source(), |cause| (*cause).source()).last();
        deepest.map_or_else(|| "the request failed".to_owned(), ToString::to_string)
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let outcome = self.post(request);
        *self.trouble.lock() = match &outcome {
            Ok(response) => trouble_in(response),
            Err(cause) => Some(Trouble { cause: cause.clone(), rejected: 0 }),
        };
        Ok(outcome?)
    }
}

fn trouble_in(response: &Response<Bytes>) -> Option<Trouble> {
    if !response.status().is_success() {
        return Some(Trouble { cause: format!("it answered {}", response.status()), rejected: 0 });
    }

    let partial = ExportTraceServiceResponse::decode(&response.body()[..]).ok()?.partial_success?;
    let rejected = usize::try_from(partial.rejected_spans).ok().filter(|rejected| *rejected > 0)?;
    Some(Trouble { cause: format!("it rejected {rejected} of a batch; its own log may say why"), rejected })
}

impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Collector").field(&self.origin()).finish()
    }
}
