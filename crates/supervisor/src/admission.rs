//! Keeps a version that has not passed its gate from being launched, by whatever way the launch comes about.

use crate::{Site, files, log::Log, store};
use futures_util::future::BoxFuture;
use mesh_config::ModuleConfig;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// Judges a version of a module.
pub trait Gate: Send + Sync {
    /// Runs `scenario` against the module as it is on disk. Dropping the future must abort the run.
    /// `hidden` are the files that a sandboxed bundle may not read.
    fn examine(
        &self,
        module: Arc<ModuleConfig>,
        scenario: PathBuf,
        hidden: Vec<PathBuf>,
    ) -> BoxFuture<'static, Result<(), Rejection>>;
}

/// Why a version did not pass.
#[derive(Debug, Clone)]
pub struct Rejection {
    /// The outcome and its cause.
    pub message: String,
    /// Whether the version itself is at fault, so that examining it again would be pointless.
    pub lasting: bool,
}

/// Leave to launch the files as they were.
pub(crate) struct Admitted(Option<(Vec<PathBuf>, files::Stamp)>);

impl Admitted {
    /// Whether the files are still those that passed. A child is trusted only if this holds once it has started.
    pub(crate) fn still_holds(&self) -> bool {
        self.0.as_ref().is_none_or(|(paths, stamp)| files::stamp(paths) == *stamp)
    }
}

#[derive(Default)]
pub(crate) struct Admission {
    /// What was admitted last, which spares reading it again. The lock makes replicas share one examination.
    last: tokio::sync::Mutex<Option<(Arc<ModuleConfig>, files::Stamp)>>,
    reconsider: AtomicBool,
}

impl Admission {
    /// Lets the next launch examine a version that was rejected.
    pub(crate) fn reconsider(&self) {
        self.reconsider.store(true, Ordering::Relaxed);
    }

    pub(crate) async fn admit(&self, site: &Site, config: &Arc<ModuleConfig>, log: &Log) -> Result<Admitted, String> {
        let Some(scenario) = &config.verify else { return Ok(Admitted(None)) };
        let gate = site.gate.as_ref().ok_or("it has `verify`, and nothing here can run a scenario")?;
        let mut last = self.last.lock().await;
        // A file that cannot be launched at all has a better message than any scenario would give.
        site.launch_of(config)?.0.resolve().map_err(|error| error.to_string())?;
        let paths = files::of_version(site, config);
        let version = (config.clone(), files::stamp(&paths));
        let admitted = Admitted(Some((paths.clone(), version.1)));
        let reconsider = self.reconsider.swap(false, Ordering::Relaxed);
        if last.as_ref() == Some(&version) {
            return Ok(admitted);
        }
        let fingerprint = digest(paths, format!("{config:?}")).await?;
        let mut verdicts = store::load_verdicts(site, &config.name);
        if verdicts.accepted.as_ref() != Some(&fingerprint) {
            let trial = digest(vec![scenario.clone()], fingerprint.clone()).await?;
            if let Some((_, message)) = verdicts.rejected.as_ref().filter(|(known, _)| *known == trial && !reconsider) {
                return Err(format!("the version on disk was rejected by verify: {message}"));
            }
            log.info(&format!("verifying the version on disk with {}", scenario.display()));
            let verdict = gate.examine(config.clone(), scenario.clone(), site.hidden.lock().clone());
            let verdict = verdict.await;
            if !admitted.still_holds() {
                return Err("its files changed while they were being verified".to_owned());
            }
            match &verdict {
                Ok(()) => verdicts.accepted = Some(fingerprint),
                Err(Rejection { message, lasting: true }) => verdicts.rejected = Some((trial, message.clone())),
                Err(Rejection { lasting: false, .. }) => {}
            }
            if let Err(error) = store::save_verdicts(site, &config.name, &verdicts) {
                log.warn(&format!("the verdict cannot be kept, so this version will be verified again: {error}"));
            }
            verdict
                .map_err(|rejection| format!("the version on disk was rejected by verify: {}", rejection.message))?;
        }
        *last = Some(version);
        Ok(admitted)
    }
}

async fn digest(paths: Vec<PathBuf>, context: String) -> Result<String, String> {
    tokio::task::spawn_blocking(move || files::fingerprint(&paths, &context))
        .await
        .map_err(|error| error.to_string())?
}
