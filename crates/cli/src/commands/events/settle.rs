//! `mesh-tools events --dead` with `--retry` or `--drop`

use crate::commands::{Outcome, verdict};
use crate::letters::{self, Fleet};
use crate::{mesh::Mesh, output, usage};
use futures_util::{StreamExt, TryStreamExt, stream};
use mesh_client::{Client, DeadLetter, Event, LetterFilter, StoredLetter};
use mesh_protocol::control::{LetterAction, LetterOutcome};
use std::collections::BTreeSet;

/// How many letters are under way at a time. A node takes 64 commands, and others' must fit too.
const AT_ONCE: usize = 8;
/// How many letters one command takes. They are all read first, so that one which fails again is not tried twice.
const MOST_LETTERS: usize = 50_000;

#[derive(serde::Serialize)]
struct Shown<'a> {
    time: &'a str,
    module: &'a str,
    event: &'a str,
    id: &'a str,
    /// As it was before.
    dead: &'a DeadLetter,
    #[serde(flatten)]
    outcome: &'a LetterOutcome,
}

/// Succeeds only if each letter that was selected has been handled or dropped.
pub(super) async fn run(
    client: &Client,
    mesh: &Mesh,
    action: LetterAction,
    filter: LetterFilter,
    count: Option<usize>,
) -> Outcome {
    let ids = filter.ids.clone();
    let mut letters = select(client, filter).await?;
    let mut is_complete = check_ids(&ids, &letters)?;

    letters.truncate(count.unwrap_or(usize::MAX));
    if letters.len() > MOST_LETTERS {
        tracing::warn!(target: "mesh", "only the oldest {MOST_LETTERS} letters are taken; run it again for the rest");
        letters.truncate(MOST_LETTERS);
        is_complete = false;
    }
    if letters.is_empty() {
        tracing::info!(target: "mesh", "no dead letter is selected");
        return verdict(is_complete);
    }

    let fleet = Fleet::survey(client, &mesh.settings).await?;
    let settle = async |letter| (letter, fleet.settle(action, letter).await);
    let mut outcomes = stream::iter(&letters).map(settle).buffer_unordered(AT_ONCE);
    let mut removed = 0;
    while let Some((letter, outcome)) = outcomes.next().await {
        removed += usize::from(matches!(outcome, LetterOutcome::Handled | LetterOutcome::Dropped));
        // A reader that has gone, such as `head`, must not end the work half way as a success.
        let _ = show(letter, &outcome, mesh.json);
    }

    let done = if action == LetterAction::Retry { "handled" } else { "dropped" };
    tracing::info!(target: "mesh", "dead letters {done}: {removed} of {}", letters.len());
    verdict(is_complete && removed == letters.len())
}

/// One more than a command takes, if there are that many.
async fn select(client: &Client, mut filter: LetterFilter) -> anyhow::Result<Vec<StoredLetter>> {
    filter.without_data = true;
    let without_headers = |mut letter: StoredLetter| {
        letter.event.headers = Default::default();
        letter
    };
    Ok(client.stored_letters(filter).await?.take(MOST_LETTERS + 1).map_ok(without_headers).try_collect().await?)
}

/// Says whether each id has a letter. Fails if an id stands for the events of several modules.
fn check_ids(ids: &[String], letters: &[StoredLetter]) -> anyhow::Result<bool> {
    let mut has_all = true;
    for id in ids {
        let events = letters.iter().map(|letter| &letter.event).filter(|event| event.id == *id);
        let publishers: BTreeSet<_> = events.map(|event| &event.module).collect();
        if publishers.len() > 1 {
            let names = output::joined(publishers);
            return Err(usage(format!(
                "events of several modules have the id {id:?}; give one as the PATTERN: {names}"
            )));
        }
        if publishers.is_empty() {
            tracing::error!(target: "mesh", "no dead letter that is selected has the id {id:?}");
            has_all = false;
        }
    }
    Ok(has_all)
}

fn show(letter: &StoredLetter, outcome: &LetterOutcome, json: bool) -> anyhow::Result<()> {
    let Event { time, module, event, id, .. } = &letter.event;
    let dead = &letter.record;
    if json {
        return output::print_json(&Shown { time, module, event, id, dead, outcome });
    }

    let words = letters::describe(outcome);
    let line = format!("{module}.{event}  id {id}  {}.{}  {words}", dead.module, dead.tool);
    Ok(output::print(output::plain(&line))?)
}
