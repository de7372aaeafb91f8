//! The run's HTTP client, which speaks only to loopback.

use mesh_testkit::eventually;
use std::sync::LazyLock;
use std::time::Duration;

/// It keeps no connection, so that a request never meets one that a killed program has left.
pub(crate) static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    #[allow(deprecated, reason = "it takes ring, as the product does")]
    let tls = rustls::ClientConfig::builder().with_root_certificates(rustls::RootCertStore::empty());
    let builder = reqwest::Client::builder().tls_backend_preconfigured(tls.with_no_client_auth());
    builder.no_proxy().pool_max_idle_per_host(0).build().unwrap()
});

/// Asks until the status is one of success.
pub(crate) async fn await_body(url: &str) -> String {
    let mut body = None;
    eventually(&format!("{url} answers well"), async || {
        body = get(url).await;
        body.is_some()
    })
    .await;
    body.unwrap()
}

async fn get(url: &str) -> Option<String> {
    let response = CLIENT.get(url).timeout(Duration::from_secs(5)).send().await.ok()?;
    response.error_for_status().ok()?.text().await.ok()
}
