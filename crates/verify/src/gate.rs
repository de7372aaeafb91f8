//! A scenario as the gate that a module's new version must pass.

use crate::Outcome;
use crate::candidate::Candidate;
use crate::run::run_for;
use crate::scenario::Scenario;
use futures_util::future::{BoxFuture, FutureExt};
use mesh_config::{Invocation, ModuleConfig};
use mesh_process::{FileAccess, with_files};
use mesh_supervisor::{Examination, Gate, NodeContext, Pass, Rejection};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::{oneshot, watch};

/// Runs a module's `verify` scenario, each time in a fresh root.
#[derive(Default, Clone)]
pub struct ScenarioGate {
    /// The modules whose scenario is running or cleaning up.
    busy: watch::Sender<BTreeSet<String>>,
}

impl ScenarioGate {
    /// Waits until every run, also one that is no longer wanted, has cleaned up.
    pub async fn finished(&self) {
        let _ = self.busy.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    /// Waits until the module's earlier run is over. That one may still hold a port, and its cleanup would undo the
    /// next one's hooks.
    async fn take_turn(&self, module: &str) {
        let mut changes = self.busy.subscribe();
        while !self.busy.send_if_modified(|busy| busy.insert(module.to_owned())) {
            let _ = changes.changed().await;
        }
    }

    fn end_turn(&self, module: &str) {
        self.busy.send_if_modified(|busy| busy.remove(module));
    }
}

impl Gate for ScenarioGate {
    fn examine(
        &self,
        module: Arc<ModuleConfig>,
        scenario: PathBuf,
        hidden: Vec<PathBuf>,
    ) -> BoxFuture<'static, Result<(), Rejection>> {
        let gate = self.clone();
        let resolve = move |files: &FileAccess| {
            if module.is_remote() {
                let (invocation, program) = (Invocation::nothing(Vec::new()), PathBuf::new());
                return Ok(Examination { module, invocation, program, scenario, hidden, logins: None, baseline: None });
            }

            let invocation = module.invocation("verify").map_err(interrupted)?;
            let launch = NodeContext::new("verify", None).launch_for(&module, &invocation);
            let program = launch.resolve_with(files).map_err(interrupted)?;
            Ok(Examination { module, invocation, program, scenario, hidden, logins: None, baseline: None })
        };

        async move {
            let examination = with_files(resolve).await.map_err(interrupted)??;
            gate.examine_change(examination).await.map(drop)
        }
        .boxed()
    }

    fn examine_change(&self, examination: Examination) -> BoxFuture<'static, Result<Pass, Rejection>> {
        let gate = self.clone();
        let (mut sender, verdict) = oneshot::channel();

        // A task of its own, so that an examination that is no longer wanted still cleans up.
        tokio::spawn(async move {
            let module = examination.module.name.clone();
            tokio::select! {
                biased;
                () = sender.closed() => return,
                () = gate.take_turn(&module) => {}
            }

            let verdict = judge(examination, sender.closed()).await;
            gate.end_turn(&module);
            let _ = sender.send(verdict);
        });

        async move { verdict.await.unwrap_or_else(|_| Err(interrupted("the run was dropped"))) }.boxed()
    }
}

async fn judge(examination: Examination, cancel: impl Future<Output = ()>) -> Result<Pass, Rejection> {
    let plan = move |files: &FileAccess| {
        files.stat(&examination.scenario).map_err(interrupted)?;
        let scenario = Scenario::read(&examination.scenario).map_err(interrupted)?;
        let candidate = Candidate::plan(examination, &scenario, files).map_err(interrupted)?;
        Ok((scenario, candidate))
    };
    let (scenario, candidate) = with_files(plan).await.map_err(interrupted)??;

    if let Some(reason) = candidate.refusal() {
        return Err(rejection(Outcome::Blocked, &reason));
    }

    let report = run_for(Some(&candidate), &scenario, None, cancel, &mut |_| ()).await;
    match report.message {
        // A remote server can mend with no change here.
        Some(message) if candidate.is_remote() => {
            Err(Rejection { lasting: false, ..rejection(report.outcome, &message) })
        }
        Some(message) => Err(rejection(report.outcome, &message)),
        None => Ok(candidate.pass()),
    }
}

fn rejection(outcome: Outcome, message: &str) -> Rejection {
    Rejection { message: format!("{outcome}: {}", message.replace('\n', "; ")), lasting: outcome == Outcome::Failed }
}

fn interrupted(cause: impl Display) -> Rejection {
    rejection(Outcome::Interrupted, &cause.to_string())
}
