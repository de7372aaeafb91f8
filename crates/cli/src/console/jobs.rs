//! What the user has set going: calls, restarts, rollbacks and retries. A job goes on if its page is closed.

use super::fields::Fields;
use super::paths;
use super::refusal::Refusal;
use axum::http::StatusCode;
use mesh_client::Progress;
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

/// A new job takes the place of the oldest that has ended. If none has, it is refused.
const MOST_JOBS: usize = 16;
/// The name of a form's hidden field that differs each time its page is shown.
pub(super) const TICKET: &str = "ticket";
/// A form that comes again within this time, with the same ticket, is the second half of a double click.
const DOUBLE_CLICK: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Jobs {
    kept: RefCell<VecDeque<Rc<Job>>>,
    last_id: Cell<u64>,
}

pub(super) struct Job {
    pub(super) id: u64,
    /// The address of the page that shows it.
    pub(super) subject: String,
    /// Such as `the restart of shop`.
    pub(super) title: String,
    /// The form that began it.
    pub(super) form: Fields,
    /// For a call whose arguments could be read: their JSON.
    pub(super) arguments: OnceCell<String>,
    pub(super) progress: RefCell<Option<Progress>>,
    /// What it has done so far, for a person.
    pub(super) steps: RefCell<Vec<String>>,
    /// Only a call heeds it.
    pub(super) cancellation: CancellationToken,
    began: Instant,
    end: OnceCell<(Ending, Duration)>,
    has_ended: CancellationToken,
}

pub(super) enum Ending {
    /// With a tool's whole MCP result.
    Answered(String),
    Done,
    Failed(String),
    Cancelled,
}

impl Jobs {
    /// Whoever gets the job must see to it that it is [finished](Job::finish).
    pub(super) fn add(&self, subject: String, title: String, form: &Fields) -> Result<Rc<Job>, Refusal> {
        let mut kept = self.kept.borrow_mut();
        if kept.len() == MOST_JOBS {
            let Some(oldest) = kept.iter().position(|job| job.ending().is_some()) else {
                let why = format!("{MOST_JOBS} calls and changes are under way already. Wait for one, or cancel it.");
                return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, why));
            };
            kept.remove(oldest);
        }

        self.last_id.update(|id| id + 1);
        let job = Rc::new(Job {
            id: self.last_id.get(),
            subject,
            title,
            form: form.clone(),
            arguments: OnceCell::new(),
            progress: RefCell::default(),
            steps: RefCell::default(),
            cancellation: CancellationToken::new(),
            began: Instant::now(),
            end: OnceCell::new(),
            has_ended: CancellationToken::new(),
        });
        kept.push_back(job.clone());
        Ok(job)
    }

    pub(super) fn get(&self, id: u64) -> Option<Rc<Job>> {
        self.kept.borrow().iter().find(|job| job.id == id).cloned()
    }

    /// The job that this very submission has begun already.
    pub(super) fn begun_by(&self, form: &Fields) -> Option<Rc<Job>> {
        let is_same = |job: &&Rc<Job>| job.form == *form && job.began.elapsed() < DOUBLE_CLICK;
        self.kept.borrow().iter().find(is_same).filter(|_| !form.get(TICKET).is_empty()).cloned()
    }

    pub(super) fn under_way(&self) -> Vec<Rc<Job>> {
        self.kept.borrow().iter().filter(|job| job.ending().is_none()).cloned().collect()
    }

    /// Cancels every call, and waits until each has ended.
    pub(super) async fn cancel_calls(&self) {
        let calls: Vec<_> = self.under_way().into_iter().filter(|job| job.arguments.get().is_some()).collect();
        for call in &calls {
            call.cancellation.cancel();
        }
        for call in &calls {
            call.ended().await;
        }
    }
}

impl Job {
    pub(super) fn path(&self) -> String {
        paths::with_query(&self.subject, &[("job", &self.id.to_string())])
    }

    pub(super) fn finish(&self, ending: Ending) {
        self.end.get_or_init(|| (ending, self.began.elapsed()));
        self.has_ended.cancel();
    }

    /// `None` while it is under way.
    pub(super) fn ending(&self) -> Option<&Ending> {
        self.end.get().map(|(ending, _)| ending)
    }

    pub(super) async fn ended(&self) {
        self.has_ended.cancelled().await;
    }

    /// How long it took, or has taken so far.
    pub(super) fn duration(&self) -> Duration {
        self.end.get().map_or_else(|| self.began.elapsed(), |(_, duration)| *duration)
    }

    pub(super) fn report(&self, step: impl ToString) {
        self.steps.borrow_mut().push(step.to_string());
    }
}
