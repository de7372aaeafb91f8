//! A scenario as the gate that a module's new version must pass.

use crate::scenario::{Scenario, Variables};
use crate::{Outcome, run::run_for};
use futures_util::future::{BoxFuture, FutureExt};
use mesh_config::{Invocation, ModuleConfig};
use mesh_supervisor::{Gate, Rejection};
use serde_json::json;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::sync::{oneshot, watch};

/// Runs a module's `verify` scenario, each time in a fresh root.
#[derive(Default)]
pub struct ScenarioGate {
    /// The modules whose scenario is running or cleaning up.
    busy: watch::Sender<BTreeSet<String>>,
}

impl ScenarioGate {
    /// Waits until every run, also one that is no longer wanted, has cleaned up.
    pub async fn finished(&self) {
        let _ = self.busy.subscribe().wait_for(BTreeSet::is_empty).await;
    }
}

impl Gate for ScenarioGate {
    fn examine(
        &self,
        module: Arc<ModuleConfig>,
        scenario: PathBuf,
        hidden: Vec<PathBuf>,
    ) -> BoxFuture<'static, Result<(), Rejection>> {
        let (verdict, told) = oneshot::channel();
        let (wanted, mut unwanted) = oneshot::channel::<()>();
        let (busy, name) = (self.busy.clone(), module.name.clone());
        // A task of its own, so that an examination that is no longer wanted still cleans up.
        tokio::spawn(async move {
            // The run that this one supersedes may still hold a port, and its cleanup would undo this one's hooks.
            let mut turns = busy.subscribe();
            while !busy.send_if_modified(|busy| busy.insert(name.clone())) {
                tokio::select! {
                    biased;
                    _ = &mut unwanted => return,
                    _ = turns.changed() => {}
                }
            }
            let (outcome, message) = match Scenario::read(&scenario) {
                Ok(scenario) => {
                    let report =
                        run_for(Some(&Candidate { module, hidden }), &scenario, None, unwanted.map(drop), &mut |_| ())
                            .await;
                    (report.outcome, report.message)
                }
                Err(cause) => (Outcome::Interrupted, Some(cause)),
            };
            busy.send_modify(|busy| _ = busy.remove(&name));
            let _ = verdict.send(message.map(|message| rejection(outcome, &message)));
        });
        async move {
            let rejected = told.await.unwrap_or_else(|_| Some(rejection(Outcome::Interrupted, "the run was dropped")));
            drop(wanted);
            rejected.map_or(Ok(()), Err)
        }
        .boxed()
    }
}

fn rejection(outcome: Outcome, message: &str) -> Rejection {
    Rejection { message: format!("{outcome}: {}", message.replace('\n', "; ")), lasting: outcome == Outcome::Failed }
}

/// What a command really runs: its program, and the script or the package that the program is given.
fn code(invocation: &Invocation) -> (PathBuf, Option<PathBuf>, Option<&OsStr>) {
    let file = |path: &Path| std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let program = Path::new(&invocation.program);
    let fetches = ["npx", "pnpx", "bunx", "uvx"].iter().any(|runner| program.ends_with(runner));
    let package = invocation.args.iter().find(|arg| fetches && !arg.as_encoded_bytes().starts_with(b"-"));
    (file(program), invocation.script().map(|script| file(&script)), package.map(|package| package.as_os_str()))
}

/// The module whose new version is examined.
pub(crate) struct Candidate {
    module: Arc<ModuleConfig>,
    pub(crate) hidden: Vec<PathBuf>,
}

impl Candidate {
    /// The scenario's `[bundle]`, which keeps the run away from the module's real data, but with the module's program,
    /// and with no more rights than the module has.
    pub(crate) fn config(&self, scenario: &Scenario, variables: &Variables) -> Result<ModuleConfig, String> {
        let (module, mut table) = (&self.module, scenario.bundle.clone());
        let real = module.invocation("verify")?;
        let own = scenario.module(&module.name, table.clone(), variables).and_then(|own| own.invocation("verify"));
        if !own.is_ok_and(|own| code(&own) == code(&real)) {
            let literal = |text: &OsStr| text.to_string_lossy().replace("${", "$${");
            table.insert("command".into(), json!(literal(&real.program)));
            table.insert("args".into(), real.args.iter().map(|arg| literal(arg)).collect());
            table.insert("cwd".into(), json!(literal(real.cwd.as_os_str())));
        }
        let inherited = real.env.iter().filter(|(name, value)| std::env::var_os(name).as_ref() == Some(value));
        table.insert("inherit_env".into(), inherited.filter_map(|(name, _)| name.to_str()).collect());

        let mut config = scenario.module(&module.name, table, variables)?;
        config.handshake_timeout = config.handshake_timeout.max(module.handshake_timeout);
        (config.user, config.limits) = (module.user.clone().or(config.user), module.limits.clone());
        let root = PathBuf::from(&variables["ROOT"]);
        if let Some(mut sandbox) = module.sandbox.clone() {
            sandbox.write.push(root.clone());
            config.sandbox = Some(sandbox);
        }
        if config.user.is_some() {
            // Sticky, as /tmp is: that user can add to the root, but cannot touch its ledger.
            std::fs::set_permissions(&root, PermissionsExt::from_mode(0o1733)).map_err(|error| error.to_string())?;
        }
        Ok(config)
    }
}
