//! The HTTP client, which by itself repeats no request and follows no redirect, and the words for its errors.

use crate::tls;
use bytesize::ByteSize;
use hyper_util::client::proxy::matcher::Matcher;
use mesh_config::remote::Server;
use reqwest::header::{CONTENT_TYPE, LOCATION};
use reqwest::{Method, RequestBuilder, Response};
use rustls::CertificateError;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;
use url::Url;

/// For the name lookup, the connection and the TLS handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Node and uvicorn close an idle connection after 5 s. A call that crossed that close could not be sent again.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
pub(crate) const MOST_REDIRECTS: usize = 5;

/// Clones share their connections.
#[derive(Clone)]
pub struct Http(reqwest::Client);

impl Http {
    /// It may read the system's certificates, so it may block.
    pub fn new(server: &Server) -> Result<Self, String> {
        // hyper still moves a request to a new connection if an idle one closes before a byte of it is written.
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::client_config(server)?)
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .user_agent(concat!("mesh-tools/", env!("CARGO_PKG_VERSION")))
            .build();
        client.map(Self).map_err(|error| format!("cannot set up HTTP: {}", root_cause(&error)))
    }

    pub(crate) fn request(&self, method: Method, url: &Url) -> RequestBuilder {
        self.0.request(method, url.clone())
    }
}

/// Why a body was not read.
pub(crate) enum BodyError {
    TooLarge(usize),
    Broken(reqwest::Error),
}

impl BodyError {
    /// Follows "the server". `limit` is the name of the limit.
    pub(crate) fn describe(&self, limit: &str) -> String {
        match self {
            Self::TooLarge(size) => format!("sent a message larger than {limit} ({})", ByteSize(*size as u64)),
            Self::Broken(error) => format!("broke off its answer: {}", root_cause(error)),
        }
    }
}

pub(crate) async fn read_body(mut response: Response, limit: usize) -> Result<Vec<u8>, BodyError> {
    let announced = response.content_length().unwrap_or_default();
    if announced > limit as u64 {
        return Err(BodyError::TooLarge(limit));
    }

    let mut body = Vec::with_capacity(announced as usize);
    while let Some(chunk) = response.chunk().await.map_err(BodyError::Broken)? {
        if body.len() + chunk.len() > limit {
            return Err(BodyError::TooLarge(limit));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Whether a response's body is of this type, whatever its parameters.
pub(crate) fn has_type(response: &Response, wanted: &str) -> bool {
    let value = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).is_some_and(|kind| kind.trim().eq_ignore_ascii_case(wanted))
}

/// Where a redirect leads.
pub(crate) fn location(response: &Response) -> Option<Url> {
    let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(location.to_str().ok()?).ok()
}

/// Follows "the server". It never has the URL, which may hold a secret.
pub(crate) fn describe(error: &reqwest::Error, url: &Url) -> String {
    if !error.is_connect() {
        return match tls_error(error) {
            Some(tls) => format!("ended the connection: {}", describe_tls(tls)),
            None if error.is_timeout() => "did not answer in time".to_owned(),
            None => format!("did not answer: {}", root_cause(error)),
        };
    }

    let why = if let Some(tls) = tls_error(error) {
        describe_tls(tls)
    } else if error.is_dns() {
        format!("the DNS lookup failed ({})", root_cause(error))
    } else if error.is_timeout() {
        format!("no connection was made in {CONNECT_TIMEOUT:?}")
    } else if causes(error).filter_map(io_kind).any(|kind| kind == ErrorKind::ConnectionRefused) {
        "the connection was refused".to_owned()
    } else {
        root_cause(error)
    };

    match url.as_str().parse().ok().and_then(|uri| Matcher::from_env().intercept(&uri)) {
        Some(proxy) => format!("cannot be reached through the proxy {}: {why}", proxy.uri()),
        None => format!("cannot be reached: {why}"),
    }
}

fn describe_tls(error: &rustls::Error) -> String {
    match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "its certificate is from an authority that is not trusted (name that one in tls.ca)".to_owned()
        }
        rustls::Error::InvalidCertificate(problem) => format!("its certificate is not valid: {problem}"),
        rustls::Error::AlertReceived(_) if refuses_certificate(error) => {
            format!("it wants another client certificate, which tls.cert and tls.key give ({error})")
        }
        rustls::Error::InvalidMessage(_) => format!("it does not speak TLS; is its URL http://? ({error})"),
        _ => format!("TLS failed: {error}"),
    }
}

/// Under TLS 1.3 this comes only after the request has been written, but the server has not read that.
pub(crate) fn refuses_certificate(error: &rustls::Error) -> bool {
    use rustls::AlertDescription::*;
    matches!(error, rustls::Error::AlertReceived(CertificateRequired | BadCertificate | CertificateExpired | UnknownCA))
}

pub(crate) fn tls_error(error: &reqwest::Error) -> Option<&rustls::Error> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

fn io_kind(error: &(dyn Error + 'static)) -> Option<ErrorKind> {
    error.downcast_ref::<io::Error>().map(io::Error::kind)
}

pub(crate) fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}

/// All that lies under an error. The `source` of an I/O error skips the error that it wraps.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |cause| match cause.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &dyn Error),
        None => (*cause).source(),
    })
}
