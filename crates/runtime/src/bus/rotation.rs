//! Reads a connection's files again before each attempt to reconnect, so that rotating them needs no restart.
//!
//! By itself async-nats keeps the credentials that it was first given. It does read the TLS files at each attempt, but
//! names no file that is at fault, and leaves a thread behind at each attempt on a file that stalls.

use super::creds::Creds;
use super::options;
use async_nats::{AuthError, ConnectOptions};
use mesh_client::Address;
use mesh_config::BusConfig;
use mesh_process::{FileAccess, with_files};
use parking_lot::Mutex;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Between two looks at TLS files that cannot be used.
const PAUSE: Duration = Duration::from_millis(250);

/// The files of one connection.
struct Files {
    /// What the log calls the connection.
    name: String,
    bus: BusConfig,
    /// The last that could be read.
    creds: Mutex<Option<Creds>>,
    /// The first attempt comes just after the files were read, and must fail rather than wait.
    is_first_attempt: AtomicBool,
    creds_fault: Fault,
    tls_fault: Fault,
}

/// The options for a new connection to `address`. Fails if a file cannot be used now.
pub(super) async fn options(name: &str, bus: &BusConfig, address: &Address) -> Result<ConnectOptions, String> {
    let files = Arc::new(Files {
        name: name.to_owned(),
        bus: bus.clone(),
        creds: Mutex::default(),
        is_first_attempt: AtomicBool::new(true),
        creds_fault: Fault::default(),
        tls_fault: Fault::default(),
    });
    options::check_nkey(&bus.auth)?;
    files.read_creds().await?;
    files.check_tls().await?;

    let mut options = ConnectOptions::new();
    if bus.auth.creds.is_some() {
        let (files, address) = (files.clone(), address.clone());
        options = ConnectOptions::with_auth_callback(move |nonce| ready(files.sign(&nonce, &address)));
    }

    // This callback may choose the server. It is used because it alone runs before an attempt and outside its timeout.
    Ok(options::apply(options, bus).reconnect_to_server_callback(move |_, _| {
        let files = files.clone();
        async move {
            files.before_attempt().await;
            None
        }
    }))
}

impl Files {
    async fn before_attempt(&self) {
        if self.is_first_attempt.swap(false, Relaxed) {
            return;
        }
        let name = &self.name;

        while let Err(cause) = self.check_tls().await {
            if self.tls_fault.is_new(&cause) {
                tracing::warn!(target: "mesh", "{name} cannot reconnect until this is mended: {cause}");
            }
            tokio::time::sleep(PAUSE).await;
        }
        self.tls_fault.clear();

        match self.read_creds().await {
            Ok(()) => self.creds_fault.clear(),
            Err(cause) if self.creds_fault.is_new(&cause) => {
                tracing::warn!(target: "mesh", "{name} tries the credentials that it last read: {cause}");
            }
            Err(_) => {}
        }
    }

    async fn read_creds(&self) -> Result<(), String> {
        let Some(file) = self.bus.auth.creds.clone() else { return Ok(()) };
        let creds = on_own_thread(move |files| Creds::read(&file, files)).await?;
        *self.creds.lock() = Some(creds);
        Ok(())
    }

    async fn check_tls(&self) -> Result<(), String> {
        let tls = self.bus.tls.clone();
        if tls.ca.is_none() && tls.cert.is_none() {
            return Ok(());
        }
        on_own_thread(move |files| options::check_tls(&tls, files)).await
    }

    /// Answers the server's challenge. async-nats then sends no other credentials, so those that an auth callout may
    /// want beside the JWT are given here too.
    fn sign(&self, nonce: &[u8], address: &Address) -> Result<async_nats::Auth, AuthError> {
        let mut auth = async_nats::Auth::new();
        if let Some(Creds { jwt, key }) = &*self.creds.lock() {
            auth.jwt = Some(jwt.clone());
            auth.signature = Some(key.sign(nonce).map_err(AuthError::new)?);
        }

        auth.token = self.bus.auth.token.clone();
        auth.username = self.bus.auth.user.clone();
        auth.password = self.bus.auth.password.clone();
        address.add_credentials(&mut auth);
        Ok(auth)
    }
}

async fn on_own_thread<T: Send + 'static>(
    job: impl FnOnce(&FileAccess) -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    with_files(job).await.map_err(|error| error.to_string())?
}

/// The last cause that was logged, so that attempts which fail alike make one line.
#[derive(Default)]
struct Fault(Mutex<Option<String>>);

impl Fault {
    fn is_new(&self, cause: &str) -> bool {
        self.0.lock().replace(cause.to_owned()).as_deref() != Some(cause)
    }

    fn clear(&self) {
        *self.0.lock() = None;
    }
}
