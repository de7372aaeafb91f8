//! The end of a login in the browser: the redirect, which comes to a port of this machine or is pasted.

use axum::http::{StatusCode, Uri};
use mesh_config::remote::is_loopback;
use std::net::{IpAddr, Ipv4Addr};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use url::{Host, Url};

const DONE: &str = "mesh-tools has your answer. You can close this page and go back to the terminal.";
const NOT_OURS: &str = "This is not the login that mesh-tools is waiting for.";

/// Returns the redirect URI, and a listener on it if there can be one.
pub(super) async fn bind(configured: Option<&str>) -> Result<(String, Option<TcpListener>), String> {
    let Some(uri) = configured else {
        let failed = |error| format!("cannot listen for the login's redirect: {error}");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failed)?;
        return Ok((format!("http://{}/callback", listener.local_addr().map_err(failed)?), Some(listener)));
    };

    let Some(url) = Url::parse(uri).ok().filter(|url| url.scheme() == "http" && is_loopback(url)) else {
        return Ok((uri.to_owned(), None));
    };
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::from(address),
        Some(Host::Ipv6(address)) => address.into(),
        _ => Ipv4Addr::LOCALHOST.into(),
    };
    // If the port is taken, the redirect can still be pasted.
    Ok((uri.to_owned(), TcpListener::bind((address, url.port().unwrap_or(80))).await.ok()))
}

/// The parameters of a redirect.
pub(super) struct Redirect(Vec<(String, String)>);

impl Redirect {
    /// Reads a whole URL, or its query alone.
    pub(super) fn parse(text: &str) -> Self {
        let text = text.trim().trim_matches(['"', '\'', '<', '>']);
        let query = text.split_once('?').map_or(text, |(_, query)| query);
        let query = query.split('#').next().unwrap_or_default();
        Self(url::form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

/// Serves until the task is dropped, and hands on the query of each request that has this `state`.
pub(super) fn serve(listener: TcpListener, state: String, found: mpsc::Sender<String>) -> AbortOnDropHandle<()> {
    let answer = move |uri: Uri| async move {
        let query = format!("?{}", uri.query().unwrap_or_default());
        if Redirect::parse(&query).get("state") != Some(&state) {
            return (StatusCode::NOT_FOUND, NOT_OURS);
        }
        let _ = found.try_send(query);
        (StatusCode::OK, DONE)
    };

    let router = axum::Router::new().fallback(answer);
    AbortOnDropHandle::new(tokio::spawn(async move { drop(axum::serve(listener, router).await) }))
}
