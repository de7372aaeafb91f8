//! A connection's credentials and TLS. Their files are checked here, so that every command finds the same faults.

use super::creds::Creds;
use async_nats::ConnectOptions;
use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use async_nats::rustls::{ClientConfig, RootCertStore};
use mesh_config::{Auth, BusConfig, Tls};
use mesh_process::FileAccess;
use std::fmt::Display;
use std::path::Path;

/// Each subscription is emptied whenever it is polled, so this is never reached; it must only exceed one burst.
const SUBSCRIPTION_CAPACITY: usize = 1 << 22;

/// Adds what every connection has, apart from its creds file.
pub(super) fn apply(mut options: ConnectOptions, bus: &BusConfig) -> ConnectOptions {
    options = options.subscription_capacity(SUBSCRIPTION_CAPACITY);
    if let Some(prefix) = &bus.inbox_prefix {
        options = options.custom_inbox_prefix(prefix);
    }
    with_tls(with_auth(options, &bus.auth), &bus.tls)
}

fn with_auth(mut options: ConnectOptions, auth: &Auth) -> ConnectOptions {
    if let Some(seed) = &auth.nkey {
        options = options.nkey(seed.clone());
    }
    if let Some(token) = &auth.token {
        options = options.token(token.clone());
    }
    if let Some(user) = &auth.user {
        options = options.user_and_password(user.clone(), auth.password.clone().unwrap_or_default());
    }
    options
}

/// async-nats is given the paths, and reads them again at each connect, so a renewed certificate needs no restart.
fn with_tls(mut options: ConnectOptions, tls: &Tls) -> ConnectOptions {
    if let Some(ca) = &tls.ca {
        options = options.add_root_certificates(ca.clone());
    }
    if let (Some(cert), Some(key)) = (&tls.cert, &tls.key) {
        options = options.add_client_certificate(cert.clone(), key.clone());
    }
    if tls.first {
        options = options.tls_first();
    }
    if tls.required || tls.ca.is_some() || tls.cert.is_some() {
        options = options.require_tls(true);
    }
    options
}

/// It reads a file, so it may block.
pub(super) fn check_auth(auth: &Auth, files: &FileAccess) -> Result<(), String> {
    if let Some(file) = &auth.creds {
        Creds::read(file, files)?;
    }
    check_nkey(auth)
}

pub(super) fn check_nkey(auth: &Auth) -> Result<(), String> {
    if let Some(seed) = &auth.nkey {
        nkeys::KeyPair::from_seed(seed).map_err(|_| "`nkey` is no seed: that has 58 letters and digits, SU first")?;
    }
    Ok(())
}

/// It reads files, so it may block.
pub(super) fn check_tls(tls: &Tls, files: &FileAccess) -> Result<(), String> {
    if let Some(ca) = &tls.ca {
        for certificate in read_certificates(ca, files)? {
            RootCertStore::empty().add(certificate).map_err(|error| unusable(ca, error))?;
        }
    }

    if let (Some(cert), Some(key)) = (&tls.cert, &tls.key) {
        let chain = read_certificates(cert, files)?;
        let secret = PrivateKeyDer::from_pem_slice(&read_file(key, files)?)
            .map_err(|_| unusable(key, "it holds no private key in PEM that is not encrypted"))?;
        #[expect(deprecated, reason = "async-nats calls the same, and this is to refuse what that will")]
        let builder = ClientConfig::builder();
        builder
            .with_root_certificates(RootCertStore::empty())
            .with_client_auth_cert(chain, secret)
            .map_err(|error| unusable(key, format!("it cannot be used with {}: {error}", cert.display())))?;
    }
    Ok(())
}

fn read_certificates(file: &Path, files: &FileAccess) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(&read_file(file, files)?).collect::<Result<Vec<_>, _>>() {
        Ok(certificates) if certificates.is_empty() => Err(unusable(file, "it holds no certificate in PEM")),
        Ok(certificates) => Ok(certificates),
        // The error may quote a line of the file, which may hold a key too.
        Err(_) => Err(unusable(file, "its PEM is damaged")),
    }
}

fn read_file(file: &Path, files: &FileAccess) -> Result<Vec<u8>, String> {
    files.before_read(file)?;
    std::fs::read(file).map_err(|error| unusable(file, error))
}

fn unusable(file: &Path, why: impl Display) -> String {
    format!("[bus.tls] names {}: {why}", file.display())
}
