//! The versions that a module has served, and those that it has turned down. No I/O, and time is passed in.
//!
//! This is format 1 of `versions/<module>/history.json`.

use super::id::VersionId;
use super::release::Release;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::SystemTime;

/// The active version and those before it. A third is needed when one that was still on probation has been replaced.
const MOST_SERVED: usize = 3;
const MOST_REJECTED: usize = 8;
/// In characters.
const LONGEST_TEXT: usize = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The active one comes first.
    served: Vec<Served>,
    /// The latest comes first.
    rejected: Vec<Rejected>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Served {
    pub(crate) release: Arc<Release>,
    /// The bundle's `serverInfo` version.
    pub(crate) label: Option<String>,
    /// When it last took over.
    pub(crate) since: SystemTime,
    /// It has passed its probation, or had none.
    pub(crate) is_proven: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Rejected {
    pub(crate) id: VersionId,
    pub(crate) label: Option<String>,
    pub(crate) time: SystemTime,
    pub(crate) reason: Reason,
    pub(crate) cause: String,
    /// It is not tried again unless an operator asks. That holds until a version from the disk takes over.
    pub(crate) is_barred: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reason {
    /// It did not start, or did not pass its gate.
    Start,
    Probation,
    Operator,
}

impl Served {
    /// For a message.
    pub(crate) fn name(&self) -> String {
        name(&self.release.id, self.label.as_deref())
    }
}

impl Rejected {
    pub(crate) fn name(&self) -> String {
        name(&self.id, self.label.as_deref())
    }
}

/// Many bundles give every version the same label, so the id is named too.
fn name(id: &VersionId, label: Option<&str>) -> String {
    match label {
        Some(label) => format!("version {label} ({})", id.short()),
        None => format!("version {}", id.short()),
    }
}

impl History {
    pub(crate) fn active(&self) -> Option<&Served> {
        self.served.first()
    }

    /// What a rollback returns to.
    pub(crate) fn previous(&self) -> Option<&Served> {
        self.served.get(1)
    }

    pub(crate) fn releases(&self) -> impl Iterator<Item = &Arc<Release>> {
        self.served.iter().map(|served| &served.release)
    }

    pub(crate) fn rejected(&self) -> &[Rejected] {
        &self.rejected
    }

    pub(crate) fn barred(&self) -> impl Iterator<Item = &Rejected> {
        self.rejected.iter().filter(|rejected| rejected.is_barred)
    }

    pub(crate) fn is_active(&self, release: &Release) -> bool {
        self.active().is_some_and(|active| active.release.id == release.id)
    }

    /// A child of this release serves.
    pub(crate) fn serve(&mut self, release: Arc<Release>, label: Option<&str>, now: SystemTime) {
        let label = label.map(|label| format!("{label:.100}"));
        if self.is_active(&release) {
            self.served[0].release = release;
            self.served[0].label = label;
            return;
        }

        // The first has nothing to be compared with, and one that is put back has been proved already.
        let earlier = self.served.iter().position(|served| served.release.id == release.id);
        let is_proven = self.served.is_empty() || earlier.is_some_and(|index| self.served.remove(index).is_proven);

        self.rejected.retain(|rejected| rejected.id != release.id);
        self.served.insert(0, Served { release, label, since: now, is_proven });
        if self.served.len() > MOST_SERVED {
            let has_another_proven = self.served[..MOST_SERVED].iter().any(|served| served.is_proven);
            self.served.remove(if has_another_proven { MOST_SERVED } else { MOST_SERVED - 1 });
        }
    }

    pub(crate) fn prove(&mut self) {
        if let Some(active) = self.served.first_mut() {
            active.is_proven = true;
        }
    }

    /// Notes a version that could not start. Says whether that is news.
    pub(crate) fn reject(&mut self, id: &VersionId, cause: &str, now: SystemTime) -> bool {
        let is_news = self.rejected.first().is_none_or(|latest| latest.id != *id);
        let earlier = self.rejected.iter().find(|rejected| rejected.id == *id && rejected.is_barred);

        // One that was rolled back, and has been tried again on request, is still that.
        if earlier.is_none() {
            let cause = format!("{cause:.LONGEST_TEXT$}");
            self.add(Rejected {
                id: id.clone(),
                label: None,
                time: now,
                reason: Reason::Start,
                cause,
                is_barred: false,
            });
        }
        is_news
    }

    /// Makes the previous version the active one, and bars that which was.
    pub(crate) fn roll_back(&mut self, reason: Reason, cause: &str, now: SystemTime) {
        if self.previous().is_some() {
            self.bar_active(reason, cause, now);
            self.served[0].since = now;
        }
    }

    /// The active version has failed its probation, and another is about to replace it. It is nothing to return to.
    pub(crate) fn discard_active(&mut self, cause: &str, now: SystemTime) {
        if self.previous().is_some() {
            self.bar_active(Reason::Probation, cause, now);
        }
        self.lift_bars();
    }

    fn bar_active(&mut self, reason: Reason, cause: &str, now: SystemTime) {
        let Served { release, label, .. } = self.served.remove(0);
        let cause = format!("{cause:.LONGEST_TEXT$}");
        self.add(Rejected { id: release.id.clone(), label, time: now, reason, cause, is_barred: true });
    }

    pub(crate) fn lift_bars(&mut self) {
        for rejected in &mut self.rejected {
            rejected.is_barred = false;
        }
    }

    fn add(&mut self, rejected: Rejected) {
        self.rejected.retain(|other| other.id != rejected.id);
        self.rejected.insert(0, rejected);
        if self.rejected.len() > MOST_REJECTED {
            let oldest_unbarred = self.rejected.iter().rposition(|other| !other.is_barred).filter(|index| *index > 0);
            self.rejected.remove(oldest_unbarred.unwrap_or(MOST_REJECTED));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use mesh_config::ModuleConfig;
    use proptest::prelude::*;

    fn releases() -> Vec<Arc<Release>> {
        let config = |number| ModuleConfig::for_command("shop", &[format!("shop{number}")]).unwrap();
        (0..12).map(|number| Release::new(&config(number), Vec::new(), Vec::new()).into()).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn in_any_history_a_proven_version_is_kept_and_a_bar_holds(
            steps in prop::collection::vec((0..5usize, 0..12usize), 0..60)
        ) {
            let (releases, now) = (releases(), SystemTime::UNIX_EPOCH);
            let mut history = History::default();
            let mut barred = Vec::new();

            for (kind, number) in steps {
                let release = &releases[number];
                match (kind, history.active().cloned()) {
                    (0 | 1, _) => {
                        history.lift_bars();
                        barred.clear();
                        history.serve(release.clone(), None, now);
                        prop_assert!(history.is_active(release));
                    }
                    (2, _) => history.prove(),
                    (3, _) if !history.is_active(release) => drop(history.reject(&release.id, "no", now)),
                    (4, Some(active)) if !active.is_proven => {
                        let previous = history.previous().map(|previous| previous.release.clone());
                        history.roll_back(Reason::Probation, "bad", now);
                        prop_assert!(history.is_active(&previous.unwrap()));
                        barred.push(active.release.id.clone());
                    }
                    _ => {}
                }

                prop_assert!(history.served.len() <= MOST_SERVED && history.rejected.len() <= MOST_REJECTED);
                prop_assert!(history.served.is_empty() || history.served.iter().any(|served| served.is_proven));
                prop_assert!(barred.iter().all(|id| history.barred().any(|rejected| rejected.id == *id)));
                prop_assert_eq!(history.barred().count(), barred.len());
            }
        }
    }
}
