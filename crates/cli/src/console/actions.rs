//! The forms that change something. Each begins a job that does what the matching command does.

use super::jobs::{Ending, Job};
use super::refusal::Refusal;
use super::request::Request;
use super::tool_call::{self, ListedTool};
use super::{paths, schema_form};
use crate::letters::{self, Fleet};
use crate::rollback::Plan;
use crate::{arguments, rollout};
use anyhow::{bail, ensure};
use futures_util::TryStreamExt;
use mesh_client::{Client, LetterFilter};
use mesh_protocol::control::{LetterAction, LetterOutcome};
use std::future::ready;
use std::rc::Rc;
use tokio::task::spawn_local;

pub(super) fn call(request: &Request, module: &str) -> Result<Rc<Job>, Refusal> {
    let Request { console, form, query, .. } = request;
    let name = query.get("name");
    let job = console.jobs.add(paths::tool(module, name), format!("the call of {module}.{name}"), form)?;

    // From here on a failure is the job's, so that the page comes back with what was typed.
    let (request, module, started) = (request.clone(), module.to_owned(), job.clone());
    spawn_local(async move {
        let ending = prepare_and_call(&request, &module, &started).await;
        started.finish(ending.unwrap_or_else(Ending::Failed));
    });
    Ok(job)
}

async fn prepare_and_call(request: &Request, module: &str, job: &Job) -> Result<Ending, String> {
    let tool = ListedTool::find(request, module).await.map_err(|refusal| refusal.message)?;
    let arguments = match job.form.get("mode") {
        "json" if job.form.get("json").trim().is_empty() => "{}".to_owned(),
        "json" => arguments::object(job.form.get("json"))?.to_owned(),
        _ => schema_form::arguments(tool.schema(), &job.form)?,
    };

    let arguments = job.arguments.get_or_init(|| arguments);
    if job.form.get("action") == "command" {
        return Ok(Ending::Done);
    }
    Ok(tool_call::run(&request.client()?, &tool, request.node_of(job), arguments, job).await)
}

pub(super) fn cancel(request: &Request) -> Result<Rc<Job>, Refusal> {
    let job = request.form.get("job").parse().ok().and_then(|id| request.console.jobs.get(id));
    let job = job.ok_or_else(|| Refusal::not_found("That call has ended."))?;
    job.cancellation.cancel();
    Ok(job)
}

pub(super) fn restart(request: &Request, module: &str) -> Result<Rc<Job>, Refusal> {
    let nodes = request.nodes_to_change(module)?;
    let (subject, module) = (paths::under_module(module, "restart"), module.to_owned());

    start(request, subject, format!("the restart of {module}"), async move |client, job| {
        let restart = async |node: &str| {
            job.report(format!("restarting {module} on {node}"));
            if let Err(error) = client.node(node).restart(&module).await {
                bail!("{module} was not restarted on {node}: {error}");
            }
            job.report(format!("restarted {module} on {node}"));
            Ok(vec![module.clone()])
        };
        let waits_for_probation = true;
        rollout::change_each(client, &nodes, waits_for_probation, restart).await
    })
}

pub(super) fn roll_back(request: &Request, module: &str) -> Result<Rc<Job>, Refusal> {
    let nodes = request.nodes_to_change(module)?;
    let (subject, module) = (paths::under_module(module, "rollback"), module.to_owned());

    start(request, subject, format!("the rollback of {module}"), async move |client, job| {
        let plan = Plan::make(client, &nodes, &module).await?;
        ensure!(
            plan.starting_point() == job.form.get("from"),
            "nothing was rolled back, since the versions have changed since you were asked"
        );

        let report = |done: crate::rollback::Done<'_>| {
            job.report(done);
            Ok(())
        };
        let left_out = plan.run(client, report).await?;
        ensure!(left_out.is_empty(), "{module} has had no earlier version on {}", left_out.join(", "));
        Ok(())
    })
}

pub(super) fn retry(request: &Request) -> Result<Rc<Job>, Refusal> {
    let console = request.console.clone();
    let mut filter = LetterFilter::default();
    filter.module = Some(request.form.get("module").to_owned());
    filter.without_data = true;

    let subject = paths::letters(request.query.get("module"));
    start(request, subject, "the retry of a dead letter".to_owned(), async move |client, job| {
        let stored = client.stored_letters(filter).await?;
        let mut chosen = stored.try_filter(|letter| ready(letter.sequence.to_string() == job.form.get("sequence")));
        let Some(letter) = chosen.try_next().await? else { bail!(letters::describe(&LetterOutcome::Gone)) };

        let outcome = Fleet::survey(client, &console.settings).await?.settle(LetterAction::Retry, &letter).await;
        let words = format!("{} for {}: {}", letter.record.event, letter.record.module, letters::describe(&outcome));
        ensure!(outcome == LetterOutcome::Handled, words);
        job.report(words);
        Ok(())
    })
}

fn start(
    request: &Request,
    subject: String,
    title: String,
    work: impl AsyncFnOnce(&Client, &Job) -> anyhow::Result<()> + 'static,
) -> Result<Rc<Job>, Refusal> {
    let client = request.client().map_err(Refusal::unavailable)?;
    let job = request.console.jobs.add(subject, title, &request.form)?;
    let started = job.clone();
    spawn_local(async move {
        match work(&client, &started).await {
            Ok(()) => started.finish(Ending::Done),
            Err(error) => started.finish(Ending::Failed(format!("{error:#}"))),
        }
    });
    Ok(job)
}
