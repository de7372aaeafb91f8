//! `mesh-tools read`

use super::{Outcome, verdict};
use crate::exchange::{self, Caller};
use crate::output;
use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use futures_util::{FutureExt, StreamExt};
use mesh_client::{Error, Reply};
use mesh_mcp::json::{self, Object};
use std::io::{IsTerminal, Write};
use std::time::Duration;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The module that has the resource
    module: String,
    /// The resource; `mesh-tools ls MODULE` shows them
    uri: String,
    /// Read it again each time that it changes
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    flags: exchange::Flags,
}

pub(super) async fn run(args: Args) -> Outcome {
    let client = args.flags.mesh.settings.connect().await?;
    let caller = Caller::new(&client, &args.flags, &args.module, false);
    if args.follow { caller.run(follow(&args, &caller)).await } else { caller.run(read_once(&args, &caller)).await }
}

async fn read_once(args: &Args, caller: &Caller<'_>) -> Outcome {
    print(args, &read(args, caller).await?)?;
    verdict(true)
}

async fn follow(args: &Args, caller: &Caller<'_>) -> Outcome {
    // Before the first read, so that no change falls between the two.
    let subscribing =
        caller.client.subscribe_at(&args.module, &args.uri, args.flags.mesh.settings.node.as_deref(), &[]);
    let subscribed = tokio::time::timeout(args.flags.timeout.unwrap_or(Duration::MAX), subscribing).await;
    let mut updates =
        subscribed.ok().with_context(|| format!("timeout: {} did not answer resources/subscribe", args.module))??;
    print(args, &read(args, caller).await?)?;

    while updates.next().await.is_some() {
        // One read serves all the updates that have come by now.
        while let Some(Some(_)) = updates.next().now_or_never() {}

        match read(args, caller).await {
            Ok(reply) => print(args, &reply)?,
            Err(error) => tracing::warn!(target: "mesh", "{} has changed, but cannot be read: {error}", args.uri),
        }
    }
    anyhow::bail!("the connection to the bus has closed")
}

async fn read(args: &Args, caller: &Caller<'_>) -> Result<Reply, Error> {
    let params = Object::new().string("uri", &args.uri).finish();
    caller.send(caller.client.mcp(&args.module, "resources/read"), params).await
}

fn print(args: &Args, reply: &Reply) -> anyhow::Result<()> {
    let result = String::from_utf8_lossy(&reply.body);
    if args.flags.mesh.json {
        return Ok(output::print_text(&json::one_line(&result))?);
    }

    let contents = json::member(Some(&result), "contents").and_then(json::elements);
    let contents = contents.with_context(|| format!("{}'s result has no contents; --json shows it", args.module))?;
    let mut stdout = std::io::stdout();
    // A text that stands alone in a file or a pipe is copied exactly. Any other ends its line.
    let is_exact = contents.len() == 1 && !args.follow && !stdout.is_terminal();

    for content in contents {
        let parts = json::members(content, ["text", "blob"]).unwrap_or_default();
        match parts.map(|part| part.and_then(json::lossy_string)) {
            [Some(text), _] if is_exact => stdout.write_all(text.as_bytes())?,
            [Some(text), _] => output::print_text(&text)?,
            [None, Some(_)] if stdout.is_terminal() => {
                anyhow::bail!("{} is binary, and stdout is a terminal; redirect it to a file, or use --json", args.uri)
            }
            [None, Some(blob)] => {
                let bytes = decode(&blob).with_context(|| format!("the blob of {} is not base64", args.uri))?;
                stdout.write_all(&bytes)?;
            }
            [None, None] => anyhow::bail!("a part of {} has neither text nor blob; --json shows it", args.uri),
        }
    }
    Ok(stdout.flush()?)
}

/// Some encoders break their lines, and some leave out the padding.
fn decode(blob: &str) -> Result<Vec<u8>, base64::DecodeError> {
    STANDARD_NO_PAD.decode(blob.replace(['\n', '\r'], "").trim_end_matches('='))
}
