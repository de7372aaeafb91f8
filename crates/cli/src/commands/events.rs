//! `mesh-tools events`

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};
use futures_util::StreamExt;
use mesh_client::{DeadLetter, Event};
use serde_json::value::RawValue;
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// MODULE.EVENT with * and >, or a module's name
    #[arg(default_value = ">")]
    pattern: String,
    /// First replay this much of the stream, such as 1h
    #[arg(long, value_parser = mesh_config::parse_duration)]
    since: Option<Duration>,
    /// Show the events that a module gave up reacting to, and exit
    #[arg(long, conflicts_with = "pattern")]
    dead: bool,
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
    let events = match (args.dead, args.since) {
        (true, since) => {
            client.dead_letters(since).await?.map(|next| next.map(|(dead, event)| (event, Some(dead)))).boxed()
        }
        (false, Some(since)) => {
            client.replay(pattern, since).await?.map(|next| next.map(|event| (event, None))).boxed()
        }
        (false, None) => client.events(pattern).await?.map(|event| Ok((event, None))).boxed(),
    };
    if !args.dead {
        client.nats().flush().await?;
        tracing::info!(target: "mesh", "listening for {}", client.subjects().event(pattern));
    }
    let mut events = events.take(args.count.unwrap_or(usize::MAX));
    while let Some((event, dead)) = events.next().await.transpose()? {
        show(&event, dead.as_ref(), args.mesh.json)?;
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
    let fate = dead.map(|dead| {
        format!("  {}.{} gave up after {} deliveries: {}", dead.module, dead.tool, dead.deliveries, dead.error)
    });
    Ok(output::print(output::plain(&format!("{time}  {module}.{name}  {text}{}", fate.unwrap_or_default())))?)
}
