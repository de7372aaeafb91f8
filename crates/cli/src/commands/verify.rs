//! `mesh-tools verify`

use super::Outcome as Exit;
use crate::{output, usage};
use anyhow::Context;
use mesh_verify::{Outcome, Progress, Scenario};
use std::{path::PathBuf, process::ExitCode};
use tokio::signal::unix::{SignalKind, signal};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("job").required(true).args(["scenarios", "init_root", "reset"])))]
pub(crate) struct Args {
    /// The scenarios to run, one after another
    #[arg(value_name = "SCENARIO.toml")]
    scenarios: Vec<PathBuf>,
    /// Work in this marked folder, not in a fresh one
    #[arg(long, value_name = "DIR", requires = "scenarios")]
    root: Option<PathBuf>,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE", requires = "scenarios")]
    junit: Option<PathBuf>,
    /// Mark a folder as one that runs may work in
    #[arg(long, value_name = "DIR")]
    init_root: Option<PathBuf>,
    /// End and remove what an unfinished run left in a root
    #[arg(long, value_name = "DIR")]
    reset: Option<PathBuf>,
    /// Print a JSON line for each phase, step and scenario
    #[arg(long)]
    json: bool,
}

pub(super) async fn run(args: Args) -> Exit {
    let done = match (&args.init_root, &args.reset) {
        (Some(folder), _) => mesh_verify::init_root(folder).map(|()| format!("{} is a test root", folder.display())),
        (_, Some(folder)) => mesh_verify::reset_root(folder).await.map(|()| format!("{} is clean", folder.display())),
        (None, None) => return run_scenarios(&args).await,
    };
    let outcome = if done.is_ok() { Outcome::Passed } else { Outcome::Blocked };
    let (Ok(message) | Err(message)) = done;
    match args.json {
        true => output::print_json(&serde_json::json!({"outcome": outcome, "message": message}))?,
        false if outcome == Outcome::Passed => output::print(message)?,
        false => tracing::error!(target: "mesh", "{message}"),
    }
    Ok(ExitCode::from(outcome.code()))
}

async fn run_scenarios(args: &Args) -> Exit {
    let scenarios =
        args.scenarios.iter().map(|file| Scenario::load(file)).collect::<Result<Vec<_>, _>>().map_err(usage)?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    mesh_process::adopt_orphans()?;
    // A reader that has gone must not cut a run short of its cleanup, or turn its exit code into success.
    let show =
        |json: serde_json::Value, text: String| _ = output::print(if args.json { json.to_string() } else { text });
    let mut reports = Vec::new();
    for (scenario, file) in scenarios.iter().zip(&args.scenarios) {
        let cancel = async {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        let mut listener = |progress: &Progress| show(serde_json::json!(progress), line(progress));
        let report = mesh_verify::run(scenario, args.root.as_deref(), cancel, &mut listener).await;
        let why: String = report
            .message
            .iter()
            .flat_map(|message| message.lines())
            .map(|line| format!("\n  {}", output::plain(line)))
            .collect();
        show(serde_json::json!(report), format!("{}: {}{why}", report.outcome, file.display()));
        reports.push(report);
        if reports.iter().any(|report| report.outcome == Outcome::Cancelled) {
            break;
        }
    }
    let outcome = reports.iter().map(|report| report.outcome).max().unwrap_or(Outcome::Passed);
    if scenarios.len() > 1 {
        let (passed, all) =
            (reports.iter().filter(|report| report.outcome == Outcome::Passed).count(), scenarios.len());
        show(
            serde_json::json!({"outcome": outcome, "passed": passed, "scenarios": all}),
            format!("{outcome}: {passed} of {all} scenarios passed"),
        );
    }
    let written = args.junit.iter().try_for_each(|file| {
        std::fs::write(file, mesh_verify::junit(&reports)).with_context(|| format!("cannot write {}", file.display()))
    });
    let unwritten =
        written.inspect_err(|error| tracing::error!(target: "mesh", "{error:#}")).err().map(|_| Outcome::Interrupted);
    Ok(ExitCode::from(unwritten.map_or(outcome, |trouble| trouble.max(outcome)).code()))
}

fn line(progress: &Progress) -> String {
    let what = progress
        .phase
        .map_or_else(|| format!("  step {}", progress.step.as_deref().unwrap_or_default()), |phase| phase.to_string());
    output::plain(&format!("{} {what} ({})", if progress.ok { "ok    " } else { "not ok" }, output::age(progress.ms)))
}
