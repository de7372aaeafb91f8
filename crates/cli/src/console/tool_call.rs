//! Calling a tool for the user, and the command that makes the same call.

use super::jobs::{Ending, Job};
use super::refusal::Refusal;
use super::request::Request;
use crate::begun_task::BegunTask;
use crate::task;
use mesh_client::{Client, Error, ErrorKind, ModuleEntry, Progress, Reply, State, Step, ToolEntry, Wanted};
use mesh_mcp::json;
use serde_json::Value;
use std::cell::OnceCell;

/// A larger result is not kept.
const LARGEST_RESULT: usize = 16 * 1024 * 1024;

pub(super) struct ListedTool {
    pub(super) module: String,
    /// As its bundle lists it, which for a seat's verb is `<seat>.<verb>`.
    pub(super) name: String,
    pub(super) entry: ToolEntry,
}

/// A module with its tools, from a node that knows them, and if possible one where it runs.
pub(super) async fn module_entry(request: &Request, module: &str) -> Result<ModuleEntry, Refusal> {
    let mut copies = request.copies(module)?;
    copies.retain(|copy| copy.node.is_present());
    copies.sort_by_key(|copy| (copy.tools.is_none_or(|tools| tools.count == 0), copy.status.state != State::Ready));

    let client = request.client().map_err(Refusal::unavailable)?;
    let mut failure = "no node that serves it answers".to_owned();
    for copy in copies {
        match client.node(copy.node.name()).module(module).await {
            Ok(entry) => return Ok(entry),
            Err(error) => failure = error.to_string(),
        }
    }
    Err(Refusal::unavailable(failure))
}

impl ListedTool {
    /// The tool that the query names.
    pub(super) async fn find(request: &Request, module: &str) -> Result<Self, Refusal> {
        let wanted = request.query.get("name");
        let entry = module_entry(request, module).await?;
        let Some((name, tool)) = entry.tools().find(|(name, _)| name == wanted) else {
            return Err(Refusal::not_found(format!("{module} lists no tool {wanted:.128} for this caller.")));
        };
        Ok(Self { module: module.to_owned(), name, entry: tool.clone() })
    }

    pub(super) fn schema(&self) -> &Value {
        self.entry.input.as_ref().unwrap_or(&Value::Null)
    }
}

pub(super) async fn run(client: &Client, tool: &ListedTool, node: Option<&str>, arguments: &str, job: &Job) -> Ending {
    let task = OnceCell::new();
    let outcome = tokio::select! {
        biased;
        () = job.cancellation.cancelled() => None,
        outcome = call(client, tool, node, arguments, job, &task) => Some(outcome),
    };

    // Dropping a call cancels it, but not a task that it has begun.
    if let (Some(task), None | Some(Err(_))) = (task.get(), &outcome) {
        task.cancel(client).await;
    }

    match outcome {
        None => Ending::Cancelled,
        Some(Ok(reply)) if reply.body.len() > LARGEST_RESULT => {
            Ending::Failed("the tool ran, but its result is over 16 MiB; the command prints such a result".to_owned())
        }
        Some(Ok(reply)) => Ending::Answered(String::from_utf8_lossy(&reply.body).into_owned()),
        Some(Err(Error::Failed(failure))) => Ending::Failed(format!("{}: {failure}", failure.kind)),
        Some(Err(error)) => Ending::Failed(error.to_string()),
    }
}

/// `task` is set once the call has begun one.
async fn call(
    client: &Client,
    tool: &ListedTool,
    node: Option<&str>,
    arguments: &str,
    job: &Job,
    task: &OnceCell<BegunTask>,
) -> Result<Reply, Error> {
    let mut request = client.tool(&tool.module, &tool.name).at(node).full_result();
    if task::is_required(&tool.entry) {
        request = request.params(r#"{"task":{}}"#);
    }

    let wanted = Wanted { progress: true, ..Wanted::default() };
    let mut exchange = request.wanting(wanted).start(arguments.to_owned().into()).await?;
    let reply = loop {
        match exchange.next().await {
            Step::Progress(report) => *job.progress.borrow_mut() = Progress::read(&report),
            Step::Done(outcome) => break outcome?,
            Step::Notification(_) | Step::Question(_) => {}
        }
    };

    let begun = BegunTask::in_reply(&reply, &tool.module).filter(|_| task::is_required(&tool.entry));
    let Some(begun) = begun else { return Ok(reply) };
    let task = task.get_or_init(|| begun);
    loop {
        match task.result_request(client).send(task.params.clone()).await {
            // A task may outlast its module's `call_timeout`.
            Err(Error::Failed(failure)) if failure.kind == ErrorKind::Timeout => {}
            outcome => return outcome,
        }
    }
}

/// A line for a POSIX shell. `None` if the name has characters that would act on a terminal when pasted.
pub(super) fn command(flags: &[String], node: Option<&str>, name: &str, arguments: &str) -> Option<String> {
    let arguments = json::printable_ascii(&json::one_line(arguments));
    let mut words = vec!["mesh-tools", "call"];
    words.extend(flags.iter().map(String::as_str));
    if let Some(node) = node {
        words.extend(["--node", node]);
    }
    if name.starts_with('-') {
        words.push("--");
    }
    words.extend([name, &arguments]);

    shlex::try_join(words).ok().filter(|line| crate::output::plain(line) == *line)
}

#[cfg(test)]
mod tests {
    use super::command;

    #[test]
    fn a_shell_reads_the_command_as_the_same_words() {
        let (name, arguments) = ("-shop.$(echo no) `a` 'b' \"c\" !d", "{\"say\":\n\"it's $HOME \\\\ é!\"}");
        let line = command(&["--as".to_owned(), "ann".to_owned()], Some("alpha"), name, arguments).unwrap();

        let script = format!("printf '%s\\n' {line}");
        let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
        let words: Vec<_> = str::from_utf8(&printed).unwrap().lines().collect();
        assert_eq!(words[..8], ["mesh-tools", "call", "--as", "ann", "--node", "alpha", "--", name]);
        assert_eq!(mesh_mcp::json::to_value(words[8]), mesh_mcp::json::to_value(arguments));

        assert_eq!(command(&[], None, "shop.a\u{3}b", "{}"), None);
    }
}
