//! Whom a client trusts, and who it is.

use mesh_config::remote::{Pem, Server};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ClientConfig, RootCertStore};
use std::sync::{Arc, LazyLock};

/// Read once, since a node may open thousands of sessions.
static SYSTEM_AUTHORITIES: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(store)
});

/// The first call reads files, so it may block.
pub(crate) fn client_config(server: &Server) -> Result<ClientConfig, String> {
    let mut authorities = SYSTEM_AUTHORITIES.clone();
    if let Some(ca) = &server.ca {
        let (added, _) = Arc::make_mut(&mut authorities).add_parsable_certificates(certificates("tls.ca", ca)?);
        if added == 0 {
            return Err(format!("tls.ca: {} holds no certificate that can be used", ca.0.display()));
        }
    }
    if authorities.is_empty() && server.url.scheme() == "https" {
        return Err("this system has no certificate authorities; install ca-certificates, or set tls.ca".into());
    }

    #[allow(deprecated, reason = "rustls marks it for its lack of post-quantum key exchange, and still supports it")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| format!("cannot set up TLS: {error}"))?.with_root_certificates(authorities);

    let Some((cert, key)) = &server.identity else { return Ok(builder.with_no_client_auth()) };
    builder
        .with_client_auth_cert(certificates("tls.cert", cert)?, private_key("tls.key", key)?)
        .map_err(|error| format!("tls: {} and {} cannot be used: {error}", cert.0.display(), key.0.display()))
}

fn certificates(key: &str, (path, text): &Pem) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    chain.ok_or_else(|| format!("{key}: {} does not hold whole certificates in PEM", path.display()))
}

pub(crate) fn private_key(key: &str, (path, text): &Pem) -> Result<PrivateKeyDer<'static>, String> {
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| {
        format!("{key}: {} does not hold a whole private key in PEM, without a passphrase", path.display())
    })
}
