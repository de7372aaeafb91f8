//! What comes before a launch: reading the version's files, watching them, and passing the gate.
//!
//! All reading is done on another thread, so a file system that hangs fails this launch and stops nothing else.

use crate::command::Command;
use crate::secrets::Secrets;
use crate::shared::Shared;
use crate::version::{Inputs, LaunchError, Resolved, Snapshot, Version, program_of_callers, store, watch};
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
pub(crate) struct Prepared {
    pub(crate) secrets: Arc<Secrets>,
    /// The files as the gate passed them, if the module has `verify`.
    pub(crate) verified: Option<Snapshot>,
    /// What a later version with `verify` is compared with, if this one has none.
    pub(crate) untested: Option<Inputs>,
    /// What its tools are stored under, if the module is lazy.
    pub(crate) tools_key: Option<String>,
}

pub(crate) async fn prepare(shared: &Arc<Shared>, version: &Arc<Version>) -> Result<(Backend, Prepared), LaunchError> {
    if let Some(general) = version.general() {
        return prepare_for_caller(shared, version, general).await;
    }

    let (resolved, tools_key) = with_files({
        let (shared, version) = (shared.clone(), version.clone());
        move |files| {
            let resolved = resolve_and_watch(&shared, &version, files)?;
            let is_lazy = version.config().start == Start::Lazy;
            let tools_key = if is_lazy { Some(resolved.tools_key(files)?) } else { None };
            Ok::<_, LaunchError>((Arc::new(resolved), tools_key))
        }
    })
    .await??;

    let verified = shared.admission.admit(&shared.node, &shared.log, &resolved).await?;
    let (backend, secrets) = backend(shared, &resolved).await?;
    let untested = verified.is_none().then(|| resolved.inputs());
    Ok((backend, Prepared { secrets, verified, untested, tools_key }))
}

/// A caller's child runs only what the gate has passed for the module. Watching and storing are left to the module's own.
async fn prepare_for_caller(
    shared: &Arc<Shared>,
    version: &Arc<Version>,
    general: &Arc<Version>,
) -> Result<(Backend, Prepared), LaunchError> {
    let resolve = |version: &Arc<Version>| {
        let (node, version) = (shared.node.clone(), version.clone());
        with_files(move |files| version.resolve(&node, files))
    };

    let mut verified = None;
    if general.config().verify.is_some() {
        verified = shared.admission.admit(&shared.node, &shared.log, &Arc::new(resolve(general).await??)).await?;
    }

    let (backend, secrets) = backend(shared, &resolve(version).await??).await?;
    Ok((backend, Prepared { secrets, verified, untested: None, tools_key: None }))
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
