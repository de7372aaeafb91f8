//! The certificate that the gateway serves, which follows its files.

use crate::{Error, files};
use mesh_config::gateway::Certificate;
use parking_lot::Mutex;
use rustls::InconsistentKeys;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio_rustls::TlsAcceptor;

const POLL: Duration = Duration::from_secs(1);

/// ring, which the connection to the bus has brought into the binary already.
#[allow(deprecated, reason = "rustls marks it for its lack of post-quantum key exchange, and still supports it")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) struct Tls {
    pub(crate) acceptor: TlsAcceptor,
    paths: Certificate,
    current: Arc<Current>,
    /// What the files held at the start.
    first: Pair,
}

#[derive(Debug)]
struct Current(Mutex<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().clone())
    }
}

/// The bytes of the two files.
#[derive(Clone, PartialEq, Eq)]
struct Pair {
    cert: Vec<u8>,
    key: Vec<u8>,
}

impl Tls {
    pub(crate) fn new(paths: &Certificate) -> Result<Self, Error> {
        let first = Pair::read(paths).map_err(Error)?;
        let current = Arc::new(Current(Mutex::new(first.certified(paths).map_err(Error)?)));

        let mut config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error(format!("cannot set up TLS: {error}")))?
            .with_no_client_auth()
            .with_cert_resolver(current.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), paths: paths.clone(), current, first })
    }

    /// Never returns. Connections that are open keep the certificate that they began with.
    pub(crate) async fn keep_current(&self) {
        let mut known = Ok(self.first.clone());
        loop {
            tokio::time::sleep(POLL).await;
            let paths = self.paths.clone();
            let Ok(read) = tokio::task::spawn_blocking(move || Pair::read(&paths)).await else { continue };
            if read == known {
                continue;
            }

            match read.clone().and_then(|pair| pair.certified(&self.paths)) {
                Ok(certified) => {
                    *self.current.0.lock() = certified;
                    tracing::info!(target: "mesh", "the gateway serves the new certificate in {}", self.paths.cert.display());
                }
                Err(problem) => tracing::warn!(target: "mesh", "the gateway keeps its old certificate: {problem}"),
            }
            known = read;
        }
    }
}

impl Pair {
    fn read(paths: &Certificate) -> Result<Self, String> {
        let read =
            |path: &Path| files::read(path).map_err(|error| format!("{} cannot be read: {error}", path.display()));
        Ok(Self { cert: read(&paths.cert)?, key: read(&paths.key)? })
    }

    fn certified(&self, paths: &Certificate) -> Result<Arc<CertifiedKey>, String> {
        let (cert, key) = (paths.cert.display(), paths.key.display());

        let chain = CertificateDer::pem_slice_iter(without_mark(&self.cert)).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| format!("{cert} does not hold whole certificates in PEM"))?;
        let private = PrivateKeyDer::from_pem_slice(without_mark(&self.key))
            .map_err(|_| format!("{key} does not hold a whole private key in PEM, without a passphrase"))?;

        match CertifiedKey::from_der(chain, private, &provider()) {
            Ok(certified) => Ok(Arc::new(certified)),
            Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(format!("{key} is not the key of the first certificate in {cert}"))
            }
            Err(error) => Err(format!("{cert} and {key} cannot be used: {error}")),
        }
    }
}

/// Without the byte order mark that some editors write.
fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
