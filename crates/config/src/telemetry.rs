//! The `[telemetry]` table, and the secrets in OpenTelemetry's variables.

use std::ffi::OsStr;
use std::fmt;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::ConfigError;
use crate::bus::Reads;
use crate::environment::{self, Environment, looks_secret};
use crate::section::Section;

/// The variables with the headers for a collector of traces. The first beats the second.
#[doc(hidden)]
pub const OTLP_HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_TRACES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"];
/// A header's value of this length is taken for a secret whatever the header is called.
const SECRET_FROM: usize = 16;

/// Where traces go.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct TelemetryConfig {
    /// The collector's base URL, which may hold credentials.
    pub otlp: Option<Url>,
    /// Those of [`OTLP_HEADER_VARIABLES`] that hold a secret.
    pub(crate) secret_variables: Vec<&'static str>,
}

impl TelemetryConfig {
    pub(crate) fn read(telemetry: &Section, reads: &mut Reads) -> Result<Self, ConfigError> {
        let otlp = reads.text(telemetry, "otlp")?.map(|text| parse_collector_url(&text));
        let otlp = otlp.transpose().map_err(|problem| telemetry.error("otlp", problem))?;
        if otlp.as_ref().is_some_and(|url| url.path().trim_end_matches('/').ends_with("/v1/traces")) {
            return Err(telemetry.error("otlp", "is the collector's base URL: leave out /v1/traces"));
        }

        let holds_secret = |name: &&str| {
            environment::nonempty(telemetry.env, name).is_some_and(|headers| !secrets_in(headers).is_empty())
        };
        Ok(Self { otlp, secret_variables: OTLP_HEADER_VARIABLES.into_iter().filter(holds_secret).collect() })
    }
}

impl fmt::Debug for TelemetryConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.otlp.as_ref().map(|url| url.origin().ascii_serialization());
        f.debug_struct("TelemetryConfig").field("otlp", &origin).finish_non_exhaustive()
    }
}

/// The error follows the name of a key or a variable. It never quotes the text, which may hold a secret.
#[doc(hidden)]
pub fn parse_collector_url(text: &str) -> Result<Url, String> {
    let lower = text.trim().to_ascii_lowercase();
    if !lower.starts_with("http://") && !lower.starts_with("https://") {
        return Err("must begin with http:// or https://, as in http://127.0.0.1:4318; gRPC is not supported".into());
    }
    Url::parse(text.trim()).map_err(|error| format!("is no URL: {error}"))
}

/// The secrets among the collector's headers in a bundle's environment.
pub(crate) fn header_secrets(env: &Environment) -> Vec<String> {
    OTLP_HEADER_VARIABLES.iter().filter_map(|name| environment::nonempty(env, name)).flat_map(secrets_in).collect()
}

/// Each secret value of a list such as `a=1,b=x%20y`: as written, as sent, and without a scheme such as `Bearer`.
fn secrets_in(headers: &OsStr) -> Vec<String> {
    let mut secrets = Vec::new();
    for (name, value) in headers.to_string_lossy().split(',').filter_map(|header| header.split_once('=')) {
        let value = value.trim();
        if value.is_empty() || (value.len() < SECRET_FROM && !looks_secret(name.trim())) {
            continue;
        }

        let sent = percent_decode_str(value).decode_utf8_lossy();
        if let Some((_, credentials)) = sent.split_once(' ').filter(|_| looks_secret(name.trim())) {
            secrets.push(credentials.to_owned());
        }
        secrets.extend([value.to_owned(), sent.into_owned()]);
    }
    secrets
}
