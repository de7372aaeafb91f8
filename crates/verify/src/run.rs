//! A run, phase by phase.

use crate::Outcome::{Blocked, Cancelled, Interrupted, Passed};
use crate::report::Trouble;
use crate::scenario::{Scenario, Variables};
use crate::steps::{self, Capture};
use crate::{Phase, Progress, Report, candidate::Candidate, ledger, root::Root};
use mesh_config::{ModuleConfig, Start, Watch};
use mesh_process::{FileAccess, Launch, Ready, Stream, Tail, with_files};
use mesh_supervisor::{Module, NodeContext, State};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The phase's own deadline is what ends a hook or a wait for a service.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 3600);

type Listener<'a> = &'a mut (dyn FnMut(&Progress) + Send);

/// Runs a scenario in `root`, or else in a fresh folder. It is cancelled when `cancel` resolves, and then still cleans
/// up. `listener` hears of each phase and step that has run.
pub async fn run(
    scenario: &Scenario,
    root: Option<&Path>,
    cancel: impl Future<Output = ()>,
    listener: Listener<'_>,
) -> Report {
    run_for(None, scenario, root, cancel, listener).await
}

/// The same, against a module's new version if there is one.
pub(crate) async fn run_for(
    candidate: Option<&Candidate>,
    scenario: &Scenario,
    folder: Option<&Path>,
    cancel: impl Future<Output = ()>,
    listener: Listener<'_>,
) -> Report {
    let began = Instant::now();
    let mut run = Run {
        scenario,
        candidate,
        folder,
        listener,
        root: None,
        context: Arc::new(NodeContext::new("verify", None)),
        variables: Variables::new(),
        services: Vec::new(),
        module: None,
        events: Arc::default(),
        steps: scenario.step_names().map(|name| (name, None)).collect(),
    };
    let mut cancel = std::pin::pin!(cancel);
    let mut trouble = None;
    for phase in [Phase::Prerequisites, Phase::Install, Phase::Reset, Phase::Launch, Phase::Setup, Phase::Steps] {
        let is_hook = matches!(phase, Phase::Install | Phase::Reset | Phase::Setup);
        if trouble.is_none() && (!is_hook || scenario.hook(phase).is_some()) {
            trouble = run.phase(phase, cancel.as_mut()).await.err();
        }
    }
    let mut dirty = false;
    if let Some(temporary) = run.root.as_ref().map(Root::is_temporary)
        && let Err(mut unfinished) = run.phase(Phase::Cleanup, std::future::pending()).await
    {
        dirty = !temporary;
        unfinished.message += if dirty { "; the root stays dirty until `verify --reset`" } else { "" };
        trouble = Some(match trouble {
            Some(first) => first.outcome.because(format!("{}\n{}", first.message, unfinished.message)),
            None => unfinished,
        });
    }
    Report {
        scenario: scenario.file.display().to_string(),
        outcome: trouble.as_ref().map_or(Passed, |trouble| trouble.outcome),
        message: trouble.map(|trouble| trouble.message),
        dirty,
        steps: run.steps,
        took: began.elapsed(),
    }
}

/// What has been started is kept here and not in a phase's future, so that cleanup finds it after any abort.
struct Run<'a> {
    scenario: &'a Scenario,
    candidate: Option<&'a Candidate>,
    folder: Option<&'a Path>,
    listener: Listener<'a>,
    context: Arc<NodeContext>,
    variables: Variables,
    services: Vec<Ready>,
    module: Option<Module>,
    events: Arc<Capture>,
    steps: Vec<(String, Option<Progress>)>,
    root: Option<Root>,
}

impl Run<'_> {
    async fn phase(&mut self, phase: Phase, cancel: impl Future<Output = ()>) -> Result<(), Trouble> {
        let (began, deadline) = (Instant::now(), self.scenario.deadline(phase));
        let interrupted = |cause| Interrupted.because(cause);
        let work = async {
            match phase {
                Phase::Prerequisites => self.prepare().await.map_err(|cause| Blocked.because(cause)),
                Phase::Install | Phase::Reset | Phase::Setup => self.hook(phase).await.map_err(interrupted),
                Phase::Launch => self.launch().await.map_err(interrupted),
                Phase::Steps => self.perform().await,
                Phase::Cleanup => self.clean().await.map_err(interrupted),
            }
        };
        let outcome = tokio::select! {
            biased;
            outcome = tokio::time::timeout(deadline, work) => outcome.unwrap_or_else(|_| Err(interrupted(format!("not done in {deadline:?}")))),
            () = cancel => Err(Cancelled.because("cancelled")),
        };
        (self.listener)(&Progress {
            phase: Some(phase),
            step: None,
            ok: outcome.is_ok(),
            ms: began.elapsed().as_millis() as u64,
        });
        outcome.map_err(|trouble| match trouble.message.starts_with("step ") {
            true => trouble,
            false => trouble.outcome.because(format!("{phase}: {}", trouble.message)),
        })
    }

    async fn prepare(&mut self) -> Result<(), String> {
        let scenario = self.scenario.clone();
        let missing = with_files(move |files| missing_prerequisites(&scenario, files)).await;
        let missing = missing.map_err(|error| error.to_string())?;
        if !missing.is_empty() {
            return Err(format!("it needs {}", missing.join("; ")));
        }
        let root = Root::open(self.folder)?;
        let mut paths = ledger::named_in(&self.scenario.strings);
        paths.extend(self.scenario.creates.iter().map(Into::into));
        ledger::begin(&root.path, &paths).map_err(|error| format!("the root's ledger cannot be written: {error}"))?;
        let mut context = NodeContext::new("verify", None);
        context.ledger = Some(root.launches.clone());
        context.logins = self.candidate.and_then(Candidate::logins);
        context.hide(self.candidate.map(Candidate::hidden).unwrap_or_default());
        self.variables.insert("ROOT".to_owned(), root.path.display().to_string());
        self.context = Arc::new(context);
        self.root = Some(root);
        Ok(())
    }

    async fn launch_of(context: &NodeContext, helper: ModuleConfig) -> Result<Launch, String> {
        let helper = Arc::new(helper);
        let evaluate = {
            let helper = helper.clone();
            move |files: &FileAccess| helper.invocation_with("verify", &|path| files.before_read(path))
        };
        let invocation = with_files(evaluate).await.map_err(|error| error.to_string())??;

        let mut launch = context.launch_for(&helper, &invocation);
        launch.stdin = Stream::Null;
        Ok(launch)
    }

    async fn hook(&mut self, phase: Phase) -> Result<(), String> {
        let Some(argv) = self.scenario.hook(phase) else { return Ok(()) };
        let launch =
            Self::launch_of(&self.context, self.scenario.helper(argv, &BTreeMap::new(), &self.variables)?).await?;
        let ran = launch.run(FOR_EVER).await.map_err(|error| error.to_string())?;
        let Some(exit) = ran.exit.filter(|exit| !exit.success()) else { return Ok(()) };
        let mut tail = Tail::default();
        tail.push(if ran.stderr.is_empty() { &ran.stdout } else { &ran.stderr });
        Err(format!(
            "the hook {} exited ({exit}): {}",
            argv.0,
            tail.last_words().as_deref().unwrap_or("it wrote nothing")
        ))
    }

    async fn launch(&mut self) -> Result<(), String> {
        for service in &self.scenario.services {
            let helper = self.scenario.helper(&service.command, &service.env, &self.variables)?;
            let launch = Self::launch_of(&self.context, helper).await?;
            let ready = launch.start_until_ready(&service.ready, FOR_EVER).await;
            let ready = ready.map_err(|error| format!("the service {}: {error}", service.command.0))?;
            self.variables.extend(ready.captures.clone().into_iter().filter(|(name, _)| name != "ROOT"));
            self.services.push(ready);
        }
        let mut config = match self.candidate {
            Some(candidate) => candidate.config(self.scenario, &self.variables)?,
            None => self.scenario.module("bundle", self.scenario.bundle.clone(), &self.variables)?,
        };
        config.watch = Watch::Off;
        config.verify = None;
        config.start = Start::Eager;
        config.idle_timeout = None;

        let module = self.module.insert(Module::start(Arc::new(config), self.context.clone(), self.events.clone()));
        let status = module.started().await;
        status.error.filter(|_| status.state == State::Failed).map_or(Ok(()), Err)
    }

    async fn perform(&mut self) -> Result<(), Trouble> {
        let module = self.module.as_ref().ok_or_else(|| Interrupted.because("the bundle was not launched"))?;
        for (step, (name, result)) in self.scenario.steps.iter().zip(&mut self.steps) {
            let began = Instant::now();
            let mut outcome = steps::perform(step, module, &self.events, &self.variables).await;
            // A wrong answer from a bundle whose service has died says nothing about the bundle.
            if let (Err(_), Some(cause)) = (&outcome, dead_service(self.scenario, &self.services)) {
                outcome = Err(Interrupted.because(cause));
            }
            let ms = began.elapsed().as_millis() as u64;
            (self.listener)(result.insert(Progress { phase: None, step: Some(name.clone()), ok: outcome.is_ok(), ms }));
            outcome.map_err(|trouble| trouble.outcome.because(format!("step {name}: {}", trouble.message)))?;
        }
        Ok(())
    }

    /// The hook runs while the services still do, since it may have something to undo there.
    async fn clean(&mut self) -> Result<(), String> {
        if let Some(module) = &self.module {
            module.stop("the scenario is over").await;
        }
        let hooked = self.hook(Phase::Cleanup).await;
        self.services.iter().for_each(|service| service.child.terminate());
        futures_util::future::join_all(self.services.iter().map(|service| service.child.gone())).await;
        let Some(root) = &self.root else { return hooked };
        root.sweep().await.and(hooked).and_then(|()| ledger::end(&root.path))
    }
}

fn dead_service(scenario: &Scenario, services: &[Ready]) -> Option<String> {
    use futures_util::FutureExt;
    scenario.services.iter().zip(services).find_map(|(service, running)| {
        let (exit, words) = (running.child.wait().now_or_never()?, running.output.last_words().unwrap_or_default());
        Some(format!("the service {} exited ({exit}): {words}", service.command.0))
    })
}

fn missing_prerequisites(scenario: &Scenario, files: &FileAccess) -> Vec<String> {
    use std::env::consts::{ARCH, OS};
    let requires = &scenario.requires;
    let other = |what: &str, wanted: &Option<String>, actual: &str| {
        wanted
            .as_ref()
            .filter(|wanted| *wanted != actual)
            .map(|wanted| format!("the {what} {wanted}, and this is {actual}"))
    };
    let absent = |command: &&String| {
        let mut launch = Launch::new(command);
        launch.cwd = scenario.file.parent().map(Path::to_owned);
        launch.resolve_with(files).is_err()
    };
    let commands = requires.commands.iter().filter(absent).map(|command| format!("the command {command}"));
    let unset = requires.env.iter().filter(|name| std::env::var_os(name).is_none_or(|value| value.is_empty()));
    let platform = other("system", &requires.os, OS).into_iter().chain(other("architecture", &requires.arch, ARCH));
    platform.chain(commands).chain(unset.map(|name| format!("the variable {name}"))).collect()
}
