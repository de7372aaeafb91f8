//! What `call`, `read` and `prompt` share: a request with its progress, log messages and questions, and Ctrl-C.

use crate::begun_task::BegunTask;
use crate::{elicitation, mesh::Mesh, output, terminal::Terminal};
use futures_util::future::LocalBoxFuture;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use mesh_client::{Client, Error, LogLevel, Notification, Question, Reply, Request, Step, Wanted};
use mesh_mcp::json;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{IsTerminal, Write};
use std::{process::ExitCode, time::Duration};

/// How long an interrupted command waits for its cancellation to leave.
const LAST_MESSAGES: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// A deadline shorter than the module's, such as 2s
    #[arg(long, value_parser = mesh_config::parse_duration)]
    pub(crate) timeout: Option<Duration>,
    /// Show the bundle's log messages on stderr, from this level up: debug, info, notice, warning, error, ...
    #[arg(long, value_name = "LEVEL")]
    log: Option<LogLevel>,
    #[command(flatten)]
    pub(crate) mesh: Mesh,
}

impl Flags {
    /// Gives a node's failure its kind, or with `--json` prints it whole.
    pub(crate) fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(Error::Failed(failure)) = error.downcast_ref() else { return error };
        if !self.mesh.json {
            return anyhow::anyhow!("{}: {failure}", failure.kind);
        }
        output::print_json(&serde_json::json!({ "error": failure })).err().unwrap_or(error)
    }
}

/// Sends a command's requests on behalf of whoever runs it.
pub(crate) struct Caller<'a> {
    pub(crate) client: &'a Client,
    pub(crate) flags: &'a Flags,
    /// The module or seat that is called.
    pub(crate) name: &'a str,
    pub(crate) unfinished_task: RefCell<Option<BegunTask>>,
    terminal: Terminal,
    /// Shared by its requests, so that a node takes them for one caller's.
    session: u64,
}

/// A question that is being asked, or waits for its turn.
struct OpenQuestion<'a> {
    id: String,
    asking: LocalBoxFuture<'a, ()>,
}

impl<'a> Caller<'a> {
    pub(crate) fn new(client: &'a Client, flags: &'a Flags, name: &'a str, is_stdin_used: bool) -> Self {
        let terminal = Terminal::new(is_stdin_used);
        Self {
            client,
            flags,
            name,
            unfinished_task: RefCell::default(),
            terminal,
            session: mesh_client::unique_number(),
        }
    }

    /// Runs a command's work until it is done, or until Ctrl-C.
    pub(crate) async fn run(&self, work: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
        let outcome = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => None,
            outcome = work => Some(outcome),
        };
        self.terminal.abandon_prompt();

        if let Some(task) = self.unfinished_task.take() {
            task.cancel(self.client).await;
        }
        let Some(outcome) = outcome else {
            // Dropping the call has queued its cancellation, which must leave before the process ends.
            let _ = tokio::time::timeout(LAST_MESSAGES, self.client.nats().flush()).await;
            tracing::warn!(target: "mesh", "cancelled");
            return Ok(ExitCode::from(130));
        };
        outcome.map_err(|error| self.flags.explain(error))
    }

    /// Sends a request to the node, and with the timeout, that the flags give.
    pub(crate) async fn send(&self, request: Request<'_>, body: String) -> Result<Reply, Error> {
        self.send_within(request.at(self.flags.mesh.settings.node.as_deref()), body, self.flags.timeout).await
    }

    pub(crate) async fn send_within(
        &self,
        mut request: Request<'_>,
        body: String,
        timeout: Option<Duration>,
    ) -> Result<Reply, Error> {
        if let Some(timeout) = timeout {
            request = request.timeout(timeout);
        }
        if let Some(level) = self.flags.log {
            request = request.log_level(level);
        }
        let wanted = Wanted {
            progress: std::io::stderr().is_terminal(),
            // A person is told when a question is withdrawn.
            notifications: self.flags.log.is_some() || self.terminal.is_interactive(),
            questions: true,
            session: Some(self.session),
        };
        let mut exchange = request.wanting(wanted).start(body.into()).await?;

        // Dropping the bar clears it.
        let mut bar = None;
        let mut questions = VecDeque::new();
        loop {
            let step = tokio::select! {
                biased;
                step = exchange.next() => step,
                () = ask_first(&mut questions) => continue,
            };
            match step {
                Step::Progress(report) if questions.is_empty() => draw(bar.get_or_insert_with(new_bar), &report),
                Step::Progress(_) => {}
                Step::Question(question) if question.method == "elicitation/create" => {
                    bar = None;
                    questions.push_back(self.open(question));
                }
                // Dropping it refuses it: there is no model here to sample, and there are no roots.
                Step::Question(_) => {}
                Step::Notification(notification) if notification.method == "notifications/cancelled" => {
                    self.withdraw(&mut questions, &notification);
                }
                Step::Notification(notification) => self.show_log(&notification, bar.as_ref()),
                Step::Done(outcome) => {
                    self.terminal.abandon_prompt();
                    return outcome;
                }
            }
        }
    }

    fn open(&self, question: Question) -> OpenQuestion<'_> {
        let id = question.id().to_owned();
        let asking = Box::pin(async move {
            let result = elicitation::ask(&self.terminal, self.name, &json::to_value(&question.params)).await;
            question.answer_with(Ok(&result.to_string()));
        });
        OpenQuestion { id, asking }
    }

    fn withdraw(&self, questions: &mut VecDeque<OpenQuestion<'_>>, cancellation: &Notification) {
        let id = json::string_member(&cancellation.params, "requestId").unwrap_or_default();
        let Some(place) = questions.iter().position(|question| question.id == id) else { return };

        questions.remove(place);
        if place == 0 {
            self.terminal.abandon_prompt();
            self.terminal.say("the question was withdrawn");
        }
    }

    fn show_log(&self, notification: &Notification, bar: Option<&ProgressBar>) {
        if self.flags.log.is_none() || notification.method != "notifications/message" {
            return;
        }

        let parts = json::members(&notification.params, ["level", "logger", "data"]).unwrap_or_default();
        let parts: Vec<_> = parts.into_iter().flatten().map(json::display).collect();
        let line = output::plain(&format!("{}: {}", self.name, parts.join(": ")));

        let write = || _ = writeln!(std::io::stderr(), "{line}");
        match bar {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }
}

/// Ends when the first question has been answered. Nothing is lost if this future is dropped.
async fn ask_first(questions: &mut VecDeque<OpenQuestion<'_>>) {
    let Some(first) = questions.front_mut() else { return std::future::pending().await };
    first.asking.as_mut().await;
    questions.pop_front();
}

fn new_bar() -> ProgressBar {
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr())
}

fn draw(bar: &ProgressBar, report: &[u8]) {
    let report: Value = json::to_value(&String::from_utf8_lossy(report));
    let Some(progress) = report["progress"].as_f64() else { return };

    let message = output::plain(report["message"].as_str().unwrap_or_default());
    let (template, message) = match report["total"].as_f64().filter(|total| *total > 0.0) {
        Some(total) => {
            bar.set_length(1000);
            bar.set_position((progress / total * 1000.0) as u64);
            ("{bar:30} {percent:>3}% {wide_msg}", message)
        }
        None => ("{spinner} {wide_msg}", format!("{progress} {message}")),
    };
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.set_message(message);
    bar.tick();
}
