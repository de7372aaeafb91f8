//! `mesh-tools events`

mod settle;

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};
use futures_util::{StreamExt, TryStreamExt};
use mesh_client::{Client, DeadLetter, Event, LetterFilter};
use mesh_protocol::control::LetterAction;
use serde_json::value::RawValue;
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// MODULE.EVENT with * and >, or a module's name
    #[arg(default_value = ">")]
    pattern: String,
    /// First replay this much of the stream, such as 1h; with --dead, only the letters that failed since
    #[arg(long, value_parser = mesh_config::parse_duration)]
    since: Option<Duration>,
    /// Show the events that a module gave up reacting to, and exit
    #[arg(long)]
    dead: bool,
    /// Only the dead letters of this module's reactions
    #[arg(long, value_name = "NAME", requires = "dead")]
    module: Option<String>,
    /// Only the dead letters of the event with this id; may be repeated
    #[arg(long, requires = "dead", allow_hyphen_values = true)]
    id: Vec<String>,
    /// Hand each of those dead letters to the reaction that failed, and remove it if that succeeds
    #[arg(long, requires = "dead", conflicts_with = "drop")]
    retry: bool,
    /// Remove each of those dead letters
    #[arg(long, requires = "dead")]
    drop: bool,
    /// Exit after this many
    #[arg(long, short = 'n')]
    count: Option<usize>,
    #[command(flatten)]
    mesh: Mesh,
}

#[derive(serde::Serialize)]
struct Shown<'a> {
    time: &'a str,
    module: &'a str,
    event: &'a str,
    id: &'a str,
    node: &'a str,
    data: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dead: Option<&'a DeadLetter>,
}

pub(super) async fn run(args: Args) -> Outcome {
    let client = args.mesh.settings.connect().await?;
    let pattern = args.pattern.strip_prefix(&client.subjects().event("")).unwrap_or(&args.pattern);
    if args.dead {
        return dead_letters(&client, &args, pattern).await;
    }

    let events = match args.since {
        Some(since) => client.replay(pattern, since).await?,
        None => client.events(pattern).await?.map(Ok).boxed(),
    };
    client.nats().flush().await?;
    tracing::info!(target: "mesh", "listening for {}", client.subjects().event(pattern));

    let mut events = events.take(args.count.unwrap_or(usize::MAX));
    while let Some(event) = events.try_next().await? {
        show(&event, None, args.mesh.json)?;
    }
    verdict(true)
}

async fn dead_letters(client: &Client, args: &Args, pattern: &str) -> Outcome {
    let mut filter = LetterFilter::default();
    filter.pattern = Some(pattern.to_owned());
    filter.since = args.since;
    filter.module = args.module.clone();
    filter.ids = args.id.clone();

    if args.retry || args.drop {
        let action = if args.retry { LetterAction::Retry } else { LetterAction::Drop };
        return settle::run(client, &args.mesh, action, filter, args.count).await;
    }

    let mut letters = client.stored_letters(filter).await?.take(args.count.unwrap_or(usize::MAX));
    while let Some(letter) = letters.try_next().await? {
        show(&letter.event, Some(&letter.record), args.mesh.json)?;
    }
    verdict(true)
}

fn show(event: &Event, dead: Option<&DeadLetter>, json: bool) -> anyhow::Result<()> {
    let Event { time, module, event: name, id, node, .. } = event;
    let text = String::from_utf8_lossy(&event.data);
    if json {
        // Anybody may publish on an event's subject; what is not JSON is shown as a string.
        let data = serde_json::from_str(&text.replace(['\n', '\r'], " "))
            .or_else(|_| serde_json::value::to_raw_value(&text))?;
        return output::print_json(&Shown { time, module, event: name, id, node, data, dead });
    }
    let fate = dead.map(|DeadLetter { module, tool, deliveries, error, data_omitted, .. }| {
        let omitted = if *data_omitted == Some(true) { " (too large to keep)" } else { "" };
        format!("{omitted}  id {id}  {module}.{tool} gave up after {deliveries} deliveries: {error}")
    });
    Ok(output::print(output::plain(&format!("{time}  {module}.{name}  {text}{}", fate.unwrap_or_default())))?)
}
