//! What comes before a launch: reading the version's files, watching them, keeping them, and passing the gate.
//!
//! All reading is done on another thread, so a file system that hangs fails this launch and stops nothing else.

use crate::command::Command;
use crate::secrets::Secrets;
use crate::shared::Shared;
use crate::shortage::Shortage;
use crate::version::{
    Found, Inputs, LaunchError, Mirror, Release, Resolved, Snapshot, Version, program_of_callers, store, watch,
};
use mesh_config::Start;
use mesh_mcp::Listing;
use mesh_process::{FileAccess, Launch, with_files};
use mesh_remote::{Link, Options};
use std::sync::Arc;

/// What a child is made of.
pub(crate) enum Backend {
    Process(Box<Launch>),
    /// A session with a server that is a URL.
    Remote(Arc<Link>),
}

/// What a child's task needs beside the launch itself.
#[derive(Default)]
pub(crate) struct Prepared {
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) found: Found,
    /// The files as the gate passed them, if the module has `verify`, or as a kept release had them.
    pub(crate) verified: Option<Snapshot>,
    /// What a later version with `verify` is compared with, if this one has none.
    pub(crate) untested: Option<Inputs>,
    /// What its tools are stored under, if the module is lazy.
    pub(crate) tools_key: Option<String>,
    /// The folder that a kept release's copies run from.
    pub(crate) mirror: Option<Mirror>,
}

pub(crate) async fn prepare(
    shared: &Arc<Shared>,
    version: &Arc<Version>,
    found: &mut Found,
) -> Result<(Backend, Prepared), LaunchError> {
    // Read first, so that a secret which changes during the launch counts as a change.
    found.secrets = version.secrets_digest().await;

    let mut prepared = Prepared::default();
    let resolved = match (version.kept(), version.general()) {
        (Some(release), _) => {
            found.release = Some(release.clone());
            restore(shared, version, release, &mut prepared).await?
        }
        (None, Some(general)) => prepare_for_caller(shared, version, general, &mut prepared).await?,
        (None, None) => {
            let resolved;
            (resolved, found.release) = survey(shared, version).await;
            prepare_own(shared, resolved?, &mut prepared).await?
        }
    };

    let (backend, secrets) = backend(shared, &resolved).await?;
    Ok((backend, Prepared { secrets, found: found.clone(), ..prepared }))
}

/// A version that has been read for a launch.
pub(crate) struct OnDisk {
    resolved: Arc<Resolved>,
    tools_key: Option<String>,
}

/// Reads and watches the version on disk, and keeps what is needed to run it again. A launch goes ahead without that.
pub(crate) async fn survey(
    shared: &Arc<Shared>,
    version: &Arc<Version>,
) -> (Result<OnDisk, LaunchError>, Option<Arc<Release>>) {
    let read = with_files({
        let (shared, version) = (shared.clone(), version.clone());
        move |files| {
            let on_disk = read(&shared, &version, files);
            let resolved = match &on_disk {
                Ok(on_disk) => Some(on_disk.resolved.clone()),
                Err(LaunchError::File(_)) => None,
                Err(_) => version.resolve_files(&shared.node, files).map(Arc::new),
            };
            (on_disk, resolved)
        }
    });
    let (on_disk, resolved) = read.await.unwrap_or_else(|error| (Err(error.into()), None));
    let Some(resolved) = resolved else { return (on_disk, None) };

    match shared.archive.survey(version.config().clone(), resolved).await {
        Ok(release) => (on_disk, release),
        // It would get no probation if it were launched now.
        Err(error) if error.is_shortage() => (Err(error.into()), None),
        Err(error) => {
            shared.log.warn(&format!("this version cannot be kept: {error}"));
            (on_disk, None)
        }
    }
}

fn read(shared: &Arc<Shared>, version: &Arc<Version>, files: &FileAccess) -> Result<OnDisk, LaunchError> {
    let resolved = resolve_and_watch(shared, version, files)?;
    let is_lazy = version.config().start == Start::Lazy;
    let tools_key = if is_lazy { Some(resolved.tools_key(files)?) } else { None };
    Ok(OnDisk { resolved: resolved.into(), tools_key })
}

async fn prepare_own(shared: &Shared, on_disk: OnDisk, prepared: &mut Prepared) -> Result<Arc<Resolved>, LaunchError> {
    let OnDisk { resolved, tools_key } = on_disk;
    prepared.verified = shared.admission.admit(&shared.node, &shared.log, &resolved).await?;
    prepared.untested = prepared.verified.is_none().then(|| resolved.inputs());
    prepared.tools_key = tools_key;
    Ok(resolved)
}

/// A caller's child runs only what the gate has passed for the module. Watching and storing are left to the module's own.
async fn prepare_for_caller(
    shared: &Arc<Shared>,
    version: &Arc<Version>,
    general: &Arc<Version>,
    prepared: &mut Prepared,
) -> Result<Arc<Resolved>, LaunchError> {
    let resolve = |version: &Arc<Version>| {
        let (node, version) = (shared.node.clone(), version.clone());
        with_files(move |files| version.resolve(&node, files).map(Arc::new))
    };

    if general.config().verify.is_some() {
        prepared.verified = shared.admission.admit(&shared.node, &shared.log, &resolve(general).await??).await?;
    }
    resolve(version).await?
}

/// A release that has served has passed its gate, so it is not examined again.
async fn restore(
    shared: &Arc<Shared>,
    version: &Arc<Version>,
    release: &Arc<Release>,
    prepared: &mut Prepared,
) -> Result<Arc<Resolved>, LaunchError> {
    release.config_under(version.general().unwrap_or(version).config()).map_err(LaunchError::NotKept)?;

    let (shared, version, release) = (shared.clone(), version.clone(), release.clone());
    let (resolved, restored) = with_files(move |files| {
        let mut resolved = version.resolve(&shared.node, files)?;
        let restored = shared.archive.restore(&release, &mut resolved, files)?;
        Ok::<_, LaunchError>((resolved, restored))
    })
    .await??;

    prepared.verified = Some(restored.in_place);
    prepared.mirror = restored.mirror;
    Ok(resolved.into())
}

async fn backend(shared: &Shared, resolved: &Resolved) -> Result<(Backend, Arc<Secrets>), LaunchError> {
    let secrets = Secrets::new(resolved.secrets());
    let Some((server, http)) = resolved.remote() else {
        return Ok((Backend::Process(resolved.launch(&shared.node).into()), secrets.into()));
    };

    let tokens = shared.tokens.for_server(&shared.name, server, http, shared.node.logins.as_ref());
    tokens.reload().await.map_err(LaunchError::Settings)?;
    let secrets = secrets.with_tokens(tokens.masks());

    let options = Options { config: resolved.config().clone(), lost_at: *shared.session_lost_at.lock() };
    let link = Link::new(server.clone(), http.clone(), tokens, options).map_err(LaunchError::Settings)?;
    Ok((Backend::Remote(link), secrets.into()))
}

/// The tools that an earlier run has stored for this very version. Any trouble is left for a launch to report.
pub(crate) async fn stored_tools(shared: Arc<Shared>, version: Arc<Version>) -> Option<Listing> {
    let load = {
        let shared = shared.clone();
        move |files: &FileAccess| {
            let resolved = resolve_and_watch(&shared, &version, files).ok()?;
            Some((store::load_tools(&shared.node, &resolved, files)?, resolved.inputs()))
        }
    };

    let (listing, inputs) = with_files(load).await.ok()??;
    shared.admission.note_offered(inputs).await;
    Some(listing)
}

/// The watch begins before the launch, so that no change can fall between the two.
fn resolve_and_watch(
    shared: &Arc<Shared>,
    version: &Arc<Version>,
    files: &FileAccess,
) -> Result<Resolved, LaunchError> {
    let resolved = version.resolve(&shared.node, files);

    // A version that cannot be launched is watched too, since a new file may mend it.
    let paths = match &resolved {
        Ok(resolved) => version.watched_paths(resolved.program()),
        Err(_) => version.watched_paths(program_of_callers(version.config(), files).as_deref()),
    };
    if !paths.is_empty() {
        let (module, changed) = (Arc::downgrade(shared), Arc::downgrade(version));
        let watch = watch::watch_with(paths, files, move || {
            if let Some(module) = module.upgrade() {
                module.send(Command::FilesChanged(changed.clone()));
            }
        })?;
        shared.send(Command::Watching(version.clone(), watch));
    }
    resolved
}
