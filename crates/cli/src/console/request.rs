//! What a page or an action is given.

use super::fields::Fields;
use super::jobs::Job;
use super::refusal::Refusal;
use super::snapshot::{ModuleCopy, Snapshot};
use super::state::Console;
use mesh_client::Client;
use std::rc::Rc;

/// A request that has passed the guard.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) console: Rc<Console>,
    pub(super) snapshot: Rc<Snapshot>,
    pub(super) query: Fields,
    pub(super) form: Fields,
    /// If the script is refreshing a page: the ids and the versions of its live parts, with spaces between.
    pub(super) refresh: Option<String>,
}

impl Request {
    /// Whether the whole page is wanted, with the parts that are not live.
    pub(super) fn wants_all(&self) -> bool {
        self.refresh.is_none()
    }

    pub(super) fn wants(&self, part: &str) -> bool {
        self.wants_all() || self.names(part)
    }

    /// Whether the page that is being refreshed shows a part in this `data-version` already.
    pub(super) fn has_version(&self, version: &str) -> bool {
        self.names(version)
    }

    fn names(&self, word: &str) -> bool {
        self.refresh.as_ref().is_some_and(|words| words.split(' ').any(|other| other == word))
    }

    /// Or why the bus cannot be used.
    pub(super) fn client(&self) -> Result<Client, String> {
        match &self.snapshot.bus_problem {
            Some(problem) => Err(problem.clone()),
            None => self.console.client(),
        }
    }

    /// The node that a call is to go to, if it is not left to the bus.
    pub(super) fn node_of<'a>(&'a self, job: &'a Job) -> Option<&'a str> {
        self.console.settings.node.as_deref().or(Some(job.form.get("node")).filter(|node| !node.is_empty()))
    }

    /// Never empty.
    pub(super) fn copies(&self, module: &str) -> Result<Vec<ModuleCopy<'_>>, Refusal> {
        let copies = self.snapshot.copies_of(module);
        if !copies.is_empty() {
            return Ok(copies);
        }
        self.client().map_err(Refusal::unavailable)?;
        Err(Refusal::not_found(format!("No node serves the module {module:.64}.")))
    }

    /// The nodes that a restart or a rollback of a module goes through.
    pub(super) fn nodes_to_change(&self, module: &str) -> Result<Vec<String>, Refusal> {
        Ok(self.copies(module)?.iter().map(|copy| copy.node.name().to_owned()).collect())
    }

    /// The job that the query names, if it is about this subject and is still kept.
    pub(super) fn job(&self, subject: &str) -> Option<Rc<Job>> {
        self.console.jobs.get(self.query.get("job").parse().ok()?).filter(|job| job.subject == subject)
    }
}
