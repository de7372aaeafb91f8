//! `mesh-tools logs`

use super::{Outcome, verdict};
use crate::{loaded::Loaded, mesh::Mesh, output, usage};
use mesh_runtime::BackgroundFolder;
use std::io::{BufRead, BufReader, Seek};
use std::time::Duration;

const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Without one, the whole log of the node that `mcp --start` runs, or ran last for --config
    module: Option<String>,
    /// Go on showing new lines
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    mesh: Mesh,
}

pub(super) async fn run(Args { module, follow, mesh }: Args) -> Outcome {
    let Some(module) = module else { return node_log(&mesh, follow).await };
    let client = mesh.settings.connect().await?;
    let nodes = mesh.settings.nodes(&client, Some(&module)).await?;
    let mut shown = vec![0; nodes.len()];
    loop {
        let mut lines = Vec::new();
        for (node, after) in nodes.iter().zip(&mut shown) {
            for line in client.node(node).logs(&module, *after).await? {
                if *after > 0 && line.number > *after + 1 {
                    tracing::warn!(target: "mesh", "{} lines on {node} went by too fast", line.number - *after - 1);
                }
                *after = line.number;
                lines.push((node, line));
            }
        }
        lines.sort_by(|a, b| a.1.time.cmp(&b.1.time));
        for (node, line) in lines {
            match (mesh.json, nodes.len()) {
                (true, _) => {
                    output::print_json(&serde_json::json!({"time": line.time, "node": node, "text": line.text}))?
                }
                (false, 1) => output::print(output::plain(&format!("{}  {}", line.time, line.text)))?,
                (false, _) => output::print(output::plain(&format!("{}  {node}  {}", line.time, line.text)))?,
            }
        }
        if !follow {
            return verdict(true);
        }
        tokio::time::sleep(FOLLOW_PAUSE).await;
    }
}

/// Reads the file, so that it also shows why a node has ended.
async fn node_log(mesh: &Mesh, follow: bool) -> Outcome {
    let source = mesh.settings.source();
    let config = Loaded::leniently(&source)?.config;
    let folder = match mesh.settings.background_node(&config)? {
        Some(node) => node.background,
        None => source.file.map(|file| BackgroundFolder::of(&config.state_dir, &file)),
    };
    let Some(path) = folder.map(|folder| folder.log_path()).filter(|path| path.exists()) else {
        return Err(usage("name a module, or give the --config of a node that `mcp --start` has run"));
    };

    let mut log = BufReader::new(std::fs::File::open(path)?);
    let mut line = Vec::new();
    loop {
        log.read_until(b'\n', &mut line)?;
        if line.pop_if(|last| *last == b'\n').is_some() {
            let text = String::from_utf8_lossy(&line);
            if mesh.json {
                let (time, text) = text.split_once(' ').unwrap_or_default();
                output::print_json(&serde_json::json!({"time": time, "text": text}))?;
            } else {
                output::print(output::plain(&text))?;
            }
            line.clear();
            continue;
        }

        if !follow {
            return verdict(true);
        }
        tokio::time::sleep(FOLLOW_PAUSE).await;
        // The node empties a log that has reached its limit.
        if log.get_ref().metadata()?.len() < log.stream_position()? {
            log.rewind()?;
        }
    }
}
