//! What the mesh says that it serves.

use crate::client::{FIRST_ANSWER, encode};
use crate::{Client, Error, header};
use mesh_protocol::{Catalogue, ModuleEntry, PageRequest, Subjects, is_name, nearest};
use serde_json::value::RawValue;

/// An entry with its bundle's JSON still as text, which nothing in that JSON can keep from being read.
#[doc(hidden)]
pub type RawEntry = ModuleEntry<Box<RawValue>>;

/// What a tool belongs to.
#[derive(Clone, Copy)]
pub(crate) enum Owner<'a> {
    Module(&'a str),
    Seat(&'a str),
}

impl<'a> Owner<'a> {
    pub(crate) fn new(is_seat: bool, name: &'a str) -> Self {
        if is_seat { Self::Seat(name) } else { Self::Module(name) }
    }

    pub(crate) fn check_name(self) -> Result<(), Error> {
        let (what, name) = match self {
            Self::Module(name) => ("module", name),
            Self::Seat(name) => ("seat", name),
        };
        if is_name(name) {
            return Ok(());
        }
        Err(Error::Invalid(format!("{name:?} cannot name a {what}: that takes 1 to 64 letters, digits, _ or -")))
    }

    pub(crate) fn entry_subject(self, subjects: &Subjects) -> String {
        match self {
            Self::Module(name) => subjects.module_entry(name),
            Self::Seat(name) => subjects.seat_entry(name),
        }
    }
}

/// Reads each schema on its own, and as nearly as a `Value` can hold it.
#[doc(hidden)]
pub fn with_values(entry: RawEntry) -> ModuleEntry {
    entry.map_json(|json| mesh_mcp::json::to_value(json.get()))
}

impl Client {
    /// Every node's whole catalogue, by node name.
    pub async fn catalogues(&self) -> Result<Vec<Catalogue>, Error> {
        let mut catalogues: Vec<Catalogue<RawEntry>> =
            self.gather(self.own_subjects().catalogue(), &[], |_| false).await?;
        catalogues.sort_by(|a, b| a.node.cmp(&b.node));
        // A node that is moving to another server answers on both.
        catalogues.dedup_by(|a, b| a.node == b.node);

        for catalogue in &mut catalogues {
            while let Some(after) = catalogue.next.take() {
                let subject = self.own_subjects().of_node(&catalogue.node).catalogue();
                let page = self.ask(subject, encode(&PageRequest { after })?, FIRST_ANSWER);
                let left = || Error::Unanswered(format!("{} left in the middle of its catalogue", catalogue.node));
                let page: Catalogue<RawEntry> = page.await?.ok_or_else(left)?;
                catalogue.modules.extend(page.modules);
                catalogue.next = page.next;
            }
        }
        Ok(catalogues.into_iter().map(|catalogue| catalogue.map(with_values)).collect())
    }

    /// A module on every node that serves it, with its tools' schemas. Never empty: the error says what is missing.
    pub async fn module(&self, module: &str) -> Result<Vec<ModuleEntry>, Error> {
        self.entries(Owner::Module(module), |_| false).await
    }

    /// The same for the modules that hold a seat or stand by for it.
    pub async fn seat_holders(&self, seat: &str) -> Result<Vec<ModuleEntry>, Error> {
        self.entries(Owner::Seat(seat), |_| false).await
    }

    /// All entries, or those up to one that is `enough`.
    pub(crate) async fn entries(
        &self,
        owner: Owner<'_>,
        enough: impl Fn(&RawEntry) -> bool,
    ) -> Result<Vec<ModuleEntry>, Error> {
        owner.check_name()?;
        let mut entries = self.gather(owner.entry_subject(self.own_subjects()), &[], enough).await?;
        if entries.is_empty() {
            return Err(self.explain_missing(owner).await);
        }

        entries.sort_by(|a, b| (&a.node, &a.name).cmp(&(&b.node, &b.name)));
        entries.dedup_by(|a, b| (&a.node, &a.name) == (&b.node, &b.name));
        Ok(entries.into_iter().map(with_values).collect())
    }

    /// Entries without their tools.
    pub(crate) async fn brief_entries(&self, owner: Owner<'_>) -> Result<Vec<RawEntry>, Error> {
        self.gather(owner.entry_subject(self.own_subjects()), &[(header::BRIEF, "true")], |_| false).await
    }

    /// The brief entry of one copy that takes calls on a tool's subject. It needs no right but that to call the tool.
    /// The tool does not run, since the deadline has passed; an older node says only that.
    pub(crate) async fn probe(&self, subject: &str) -> Result<Vec<RawEntry>, Error> {
        self.gather(subject.to_owned(), &[(header::PROBE, "true"), (header::TIMEOUT_MS, "0")], |_| true).await
    }

    /// Says why nobody answers for a module or a seat.
    pub(crate) async fn explain_missing(&self, owner: Owner<'_>) -> Error {
        let what = match owner {
            Owner::Module(name) => format!("no node serves the module {name}"),
            Owner::Seat(name) => format!("no module holds the seat {name}"),
        };
        let Ok(catalogues) = self.catalogues().await else { return Error::Missing(what) };
        if catalogues.is_empty() {
            let subject = self.own_subjects().catalogue();
            let mut message = format!("{what}; the bus is up, but no node answers on {subject}");
            if self.speaker().name.is_some() {
                message += " (a node of an older release, or under its permissions, serves no named caller)";
            }
            return Error::Missing(message);
        }

        let modules: Vec<_> = catalogues.iter().flat_map(|catalogue| &catalogue.modules).collect();
        Error::Missing(format!("{what}; {}", hint(owner, &modules)))
    }
}

fn hint(owner: Owner<'_>, modules: &[&ModuleEntry]) -> String {
    let groups = || modules.iter().flat_map(|module| module.registrations.iter().map(move |group| (module, group)));
    let (name, nearest, lister) = match owner {
        Owner::Module(name) => (name, nearest(name, modules.iter().map(|module| &*module.name)), None),
        Owner::Seat(name) => {
            let held = groups().filter(|(_, group)| group.held == Some(true)).map(|(_, group)| &*group.module);
            (name, nearest(name, held), groups().find(|(_, group)| group.seat && group.module == name))
        }
    };

    match (lister, nearest) {
        (_, Some(nearest)) if nearest == name => "it is just starting or stopping".to_owned(),
        (Some((module, group)), _) if group.exclusive => format!("{} stands by until the lease is free", module.name),
        (Some((module, _)), _) => format!("{} lists its verbs, but does not have it in `seats`", module.name),
        (None, Some(nearest)) => format!("the nearest is {nearest}"),
        (None, None) => "the nodes have none".to_owned(),
    }
}
