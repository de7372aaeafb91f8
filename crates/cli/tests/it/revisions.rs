//! Every revision of MCP, as an official SDK speaks it.

use crate::{assert_says, site};
use mesh_testkit::{Bus, json, repository};

#[tokio::test]
async fn a_real_server_of_each_revision_answers_reports_publishes_logs_and_changes_its_tools() {
    let revisions = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"];
    let (bus, server) = (Bus::start().await, repository().join("crates/cli/tests/it/sdk_server.cjs"));
    let site = site().on(&bus).env("NODE_PATH", repository().join("target/tools/node/node_modules"));
    let table = |date| {
        format!("[modules.{date}]\ncommand = 'node'\nargs = {}\nhandshake_timeout = '60s'\n", json!([server, date]))
    };
    let node = site.serve(&revisions.map(table).concat()).await;
    let inbox = node.nats().new_inbox();
    let (mut events, mut progress) = (node.listen("mesh.event.>").await, node.listen(&inbox).await);
    for date in revisions {
        let entry = node.entry(date).await;
        assert_eq!(json!([entry["revision"], entry["version"]]), json!([date, "3.1.4"]), "{entry}");
        assert_eq!(
            node.call_with(&format!("{date}.grow"), &[("Mesh-Progress-To", &inbox)], json!({})).await.ok(),
            "done"
        );
        assert_eq!((events.next().await.json(), progress.next().await.json()), (json!(date), json!({"progress": 1})));
        assert_says(node.serve.await_log(&format!("growing under {date}")).await, &["warning"]);
        node.await_entry(date, "has its new tool", |entry| entry.to_string().contains(".grown")).await;
        assert_eq!(node.call(&format!("{date}.grown"), json!({})).await.ok(), "new");
    }
}
