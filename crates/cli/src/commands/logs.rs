//! `mesh-tools logs`

use super::{Outcome, verdict};
use crate::{mesh::Mesh, output};
use std::time::Duration;

const FOLLOW_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Args {
    module: String,
    /// Go on showing new lines
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    mesh: Mesh,
}

pub(super) async fn run(Args { module, follow, mesh }: Args) -> Outcome {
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
