//! Unmodified public servers, served from an `mcpServers` file, do real work.

use crate::{assert_says, site};
use mesh_testkit::{Bus, Node, Running, Value, json, repository};

/// A node that serves them all, and each server with the calls that it must answer.
pub(crate) async fn serve_all() -> (Bus, Node, Vec<Value>) {
    let bus = Bus::start().await;
    let site = site().on(&bus).env("MESH_TOOLS_NODE", "alpha");
    let author = ["-c", "user.name=test", "-c", "user.email=test@example.com"];
    for args in [&["init", "repo"][..], &["-C", "repo", "commit", "--allow-empty", "-m", "first commit"]] {
        Running::spawn(site.program("git").args(author).args(args)).finish().await.ok();
    }
    let listed = std::fs::read_to_string(repository().join("tests/real-servers.json")).unwrap();
    let listed: Value = serde_json::from_str(&listed.replace("${DIR}", &site.path("repo"))).unwrap();
    let servers = listed["servers"].as_array().unwrap();
    let entry = |server: &Value| {
        let env = server.get("env").cloned().unwrap_or(json!({}));
        (
            server["name"].as_str().unwrap().to_owned(),
            json!({"command": server["command"], "args": server["args"], "env": env}),
        )
    };
    let file = site.write("mcp.json", json!({"mcpServers": servers.iter().map(entry).collect::<Value>()}).to_string());
    let node = site.attach(site.spawn(&["serve", "--config", &file])).await;
    node.settled().await;
    (bus, node, servers.clone())
}

#[tokio::test]
async fn public_servers_work_through_call_and_through_a_plain_client_in_python() {
    let (_bus, node, servers) = serve_all().await;
    let site = &node.site;
    let python = repository().join("target/tools/python/bin/python");
    let client = repository().join("crates/cli/tests/it/plain_client.py");
    for through_python in [false, true] {
        for server in &servers {
            for call in server["calls"].as_array().unwrap() {
                let tool = format!("{}.{}", server["name"].as_str().unwrap(), call["tool"].as_str().unwrap());
                let arguments = call["arguments"].to_string();
                let finished = match through_python {
                    true => Running::spawn(site.program(&python).arg(&client).args([&tool, &arguments])).finish().await,
                    false => site.cli(&["call", "--json", &tool, &arguments]).await,
                };
                match call["contains"].as_str() {
                    Some(text) => assert_says(finished.json().to_string(), &[text]),
                    None => {
                        assert_says(finished.failed(1) + &finished.stdout, &[call["error_contains"].as_str().unwrap()])
                    }
                }
            }
        }
        if !through_python {
            // The calls are written for servers that have done nothing yet.
            std::fs::remove_file(site.path("repo/memory.jsonl")).unwrap();
            assert_says(node.call("everything.toggle-simulated-logging", json!({})).await.text(), &["Stopped"]);
        }
    }
    node.stop().await;
    assert_eq!(site.inhabitants(), [0; 0]);
}
