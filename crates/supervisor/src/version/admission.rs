//! Keeps a version that has not passed its gate from being launched, by whatever way the launch comes about.

use super::LaunchError;
use super::files::{self, Snapshot};
use super::id::VersionId;
use super::resolved::{Inputs, Resolved};
use super::store::{self, Accepted, Rejected, Verdicts};
use crate::context::NodeContext;
use crate::gate::{Baseline, Examination, Input};
use crate::log::Log;
use crate::secrets::Secrets;
use mesh_process::{FileAccess, FileError, with_files};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Default)]
pub(crate) struct Admission {
    /// Held through an examination, so that replicas share one.
    memory: tokio::sync::Mutex<Memory>,
    reconsider: AtomicBool,
}

#[derive(Default)]
struct Memory {
    /// The settings and files that were admitted last, which spares reading those files again.
    admitted: Option<(String, Snapshot)>,
    /// `None` until they have been read from the state folder.
    verdicts: Option<Verdicts>,
    /// The inputs of the version whose stored tools a lazy module offers. It may not have been launched by this node.
    offered: Option<Inputs>,
}

impl Memory {
    async fn verdicts(&mut self, node: &NodeContext, module: &str) -> Result<&mut Verdicts, FileError> {
        Ok(match &mut self.verdicts {
            Some(verdicts) => verdicts,
            unread => unread.insert(store::load_verdicts(node, module).await?),
        })
    }
}

/// What the stored verdicts know a version by.
struct Identity {
    id: VersionId,
    /// The version together with its scenario. A rejection holds only until either changes.
    trial: String,
    input_files: Inputs,
}

fn trial_of(id: &VersionId, scenario: &Path, files: &FileAccess) -> Result<String, FileError> {
    files::fingerprint(&[scenario.to_owned()], &id.0, files)
}

impl Admission {
    /// Lets the next launch examine a version that was rejected.
    pub(crate) fn reconsider(&self) {
        self.reconsider.store(true, Relaxed);
    }

    /// Returns the files as they passed, or `None` for a module without `verify`. A child can be trusted only if they
    /// are still so once it has started.
    pub(crate) async fn admit(
        &self,
        node: &Arc<NodeContext>,
        log: &Log,
        version: &Arc<Resolved>,
    ) -> Result<Option<Snapshot>, LaunchError> {
        let Some(scenario) = &version.config().verify else { return Ok(None) };
        let mut memory = self.memory.lock().await;
        let reconsider = self.reconsider.swap(false, Relaxed);

        let (program, snapshot) = inspect(node, version).await?;
        let admitted = Some((version.settings_digest(), snapshot.clone()));
        if memory.admitted != admitted {
            let offered = memory.offered.clone();
            let trial = Trial { node, log, version, scenario, program, snapshot: &snapshot, offered };
            trial.judge(memory.verdicts(node, &version.config().name).await?, reconsider).await?;
            memory.admitted = admitted;
        }
        Ok(Some(snapshot))
    }

    /// Notes the version that a lazy module is known by until it is launched.
    pub(crate) async fn note_offered(&self, inputs: Inputs) {
        self.memory.lock().await.offered = Some(inputs);
    }

    /// Notes that a version without `verify` has started. The next one with `verify` is compared with it.
    pub(crate) async fn note_untested(
        &self,
        node: &NodeContext,
        module: &str,
        inputs: &Inputs,
    ) -> Result<(), FileError> {
        // An examination that is under way is about to replace this version, and must not hold its child up.
        let Ok(mut memory) = self.memory.try_lock() else { return Ok(()) };
        memory.admitted = None;

        let verdicts = memory.verdicts(node, module).await?;
        let is_new = verdicts.untested.replace(inputs.clone()).as_ref() != Some(inputs);
        if is_new && !verdicts.accepted.is_empty() {
            store::save_verdicts(node, module, verdicts).await?;
        }
        Ok(())
    }
}

/// Finds the program, and notes the state of the version's files.
async fn inspect(node: &Arc<NodeContext>, version: &Arc<Resolved>) -> Result<(PathBuf, Snapshot), LaunchError> {
    let (node, version) = (node.clone(), version.clone());
    with_files(move |files| {
        let snapshot = version.snapshot(files)?;

        // A file that cannot be launched at all has a better message than any scenario would give.
        match version.find_executable(&node, files) {
            Ok(program) => Ok((program, snapshot)),
            Err(error) => Err(LaunchError::Spawn(Secrets::new(version.secrets()).mask(&error).into())),
        }
    })
    .await?
}

/// One version before the gate.
struct Trial<'a> {
    node: &'a NodeContext,
    log: &'a Log,
    version: &'a Arc<Resolved>,
    scenario: &'a Path,
    program: PathBuf,
    snapshot: &'a Snapshot,
    offered: Option<Inputs>,
}

impl Trial<'_> {
    async fn judge(&self, verdicts: &mut Verdicts, reconsider: bool) -> Result<(), LaunchError> {
        let identity = self.identify(verdicts).await?;

        if let Some(accepted) = verdicts.accepted.iter().find(|accepted| accepted.id == identity.id) {
            verdicts.accept(accepted.clone());
            self.save(verdicts).await;
            return Ok(());
        }
        if let Some(rejected) = &verdicts.rejected
            && rejected.trial == identity.trial
            && !reconsider
        {
            return Err(LaunchError::Rejected(rejected.message.clone()));
        }

        let gate = self.node.gate.as_ref().ok_or(LaunchError::NoGate)?;
        self.log.info(&format!("verifying the version on disk with {}", self.scenario.display()));
        let verdict = gate.examine_change(self.examination(&identity, verdicts)).await;
        if !self.snapshot.is_current().await? {
            return Err(LaunchError::ChangedWhileVerified);
        }

        match verdict {
            Ok(pass) => {
                if let Some(warning) = &pass.warning {
                    self.log.warn(warning);
                }
                verdicts.accept(self.accepted(&identity, pass.substitution));
                self.save(verdicts).await;
                Ok(())
            }
            Err(rejection) => {
                let message = Secrets::new(self.version.secrets()).mask(&rejection.message).into_owned();
                if rejection.lasting {
                    verdicts.rejected = Some(Rejected { trial: identity.trial, message: message.clone() });
                    self.save(verdicts).await;
                }
                Err(LaunchError::Rejected(message))
            }
        }
    }

    /// Reads the version's files. If format 1 has a verdict on this version, that becomes one of today's format.
    async fn identify(&self, verdicts: &mut Verdicts) -> Result<Identity, FileError> {
        let (version, scenario) = (self.version.clone(), self.scenario.to_owned());
        let has_format_1 = verdicts.format_1.is_some();
        let (identity, former) = with_files(move |files| {
            let id = version.id(files)?;
            let trial = trial_of(&id, &scenario, files)?;
            let identity = Identity { id, trial, input_files: version.input_files(files)? };
            if !has_format_1 {
                return Ok::<_, FileError>((identity, None));
            }

            let former_id = version.format_1_id(files)?;
            let former_trial = trial_of(&former_id, &scenario, files)?;
            Ok((identity, Some((former_id, former_trial))))
        })
        .await??;

        let Some((mut old, (former_id, former_trial))) = verdicts.format_1.take().zip(former) else {
            return Ok(identity);
        };
        if old.accepted.take_if(|id| *id == former_id).is_some() {
            verdicts.accept(self.accepted(&identity, None));
        }
        if let Some((_, message)) = old.rejected.take_if(|(trial, _)| *trial == former_trial) {
            verdicts.rejected = Some(Rejected { trial: identity.trial.clone(), message });
        }
        if old.accepted.is_some() || old.rejected.is_some() {
            verdicts.format_1 = Some(old);
        }
        Ok(identity)
    }

    fn accepted(&self, identity: &Identity, substitution: Option<String>) -> Accepted {
        let input_files = identity.input_files.clone();
        Accepted { id: identity.id.clone(), inputs: self.version.inputs(), input_files, substitution }
    }

    fn examination(&self, identity: &Identity, verdicts: &Verdicts) -> Examination {
        Examination {
            module: self.version.config().clone(),
            invocation: self.version.invocation().clone(),
            program: self.program.clone(),
            scenario: self.scenario.to_owned(),
            hidden: self.version.hidden(self.node),
            logins: self.node.logins.clone(),
            baseline: self.baseline(identity, verdicts),
        }
    }

    /// Compares the version with the one that was admitted last, with or without the gate.
    fn baseline(&self, identity: &Identity, verdicts: &Verdicts) -> Option<Baseline> {
        let inputs = self.version.inputs();
        let (None, Some(earlier)) = (&verdicts.untested, verdicts.accepted.first()) else {
            let changed = differences(verdicts.untested.as_ref().or(self.offered.as_ref())?, &inputs);
            return Some(Baseline { changed, changed_files: BTreeSet::new(), substitution: None });
        };

        let mut changed_files = differences(&earlier.input_files, &identity.input_files);
        changed_files
            .retain(|input| earlier.input_files.contains_key(input) && identity.input_files.contains_key(input));
        let changed = differences(&earlier.inputs, &inputs);
        Some(Baseline { changed, changed_files, substitution: earlier.substitution.clone() })
    }

    async fn save(&self, verdicts: &Verdicts) {
        if let Err(error) = store::save_verdicts(self.node, &self.version.config().name, verdicts).await {
            self.log.warn(&format!("the verdict cannot be kept, so this version will be verified again: {error}"));
        }
    }
}

/// The inputs in which two sets differ.
fn differences(one: &Inputs, other: &Inputs) -> BTreeSet<Input> {
    one.keys().chain(other.keys()).filter(|name| one.get(*name) != other.get(*name)).cloned().collect()
}
