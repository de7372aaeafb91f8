//! The official clients and the conformance suite, against `mesh-tools mcp`.

use crate::gateway::{assert_fails, said};
use crate::gateway_http::listen;
use crate::{BINARY, assert_says, mesh, shop};
use mesh_testkit::{Running, Site, Value, json, repository};
use std::path::PathBuf;

fn fixture(name: &str) -> PathBuf {
    repository().join("crates/cli/tests/it/gateway_fixtures").join(name)
}

fn python() -> PathBuf {
    repository().join("target/tools/python/bin/python")
}

/// Has an official client follow a plan, and returns its report.
async fn run_client(site: &Site, language: &str, plan: Value) -> Value {
    let (program, script) = if language == "python" { (python(), "client.py") } else { ("node".into(), "client.cjs") };
    let mut command = site.program(program);
    command.arg(fixture(script)).arg(plan.to_string());
    Running::spawn(command.env("NODE_PATH", repository().join("target/tools/node/node_modules"))).finish().await.json()
}

async fn lists_calls_cancels_and_hears_changes(language: &str) {
    for (http, revision) in [(false, "2025-11-25"), (true, "2025-11-25"), (false, "2026-07-28"), (true, "2026-07-28")] {
        let (_bus, node) = shop(&[], "call_timeout = '10m'").await;
        let (_gateway, url) = listen(&node.site, &[]).await;
        let calls = json!([
            {"name": "shop__progress", "arguments": {"steps": 3, "ms": 20}},
            {"name": "shop__crash", "arguments": {"stderr": "error: no luck"}},
        ]);
        let plan = json!({
            "url": http.then_some(url), "command": BINARY, "stateless": revision == "2026-07-28", "calls": calls,
            "journal": node.journal("shop").0,
        });
        let report = run_client(&node.site, language, plan).await;
        assert_eq!(report["revision"], revision);
        assert_eq!(said(&report["results"][0])["tool"], "progress");
        // A client may drop a report that reaches it together with the result.
        assert_eq!(report["progress"][0], "step 1", "{report}");
        assert_fails(&report["results"][1], &["no luck"]);
        assert_eq!(report["added"], json!(["shop__extra"]));
        assert_eq!(node.journal("shop").received("notifications/cancelled").len(), 1);
    }
}

#[tokio::test]
async fn the_python_client_works_on_both_transports_in_both_eras() {
    lists_calls_cancels_and_hears_changes("python").await;
}

#[tokio::test]
async fn the_typescript_client_works_on_both_transports_in_both_eras() {
    lists_calls_cancels_and_hears_changes("typescript").await;
}

#[tokio::test]
async fn public_servers_from_an_mcp_servers_file_work_through_the_gateway() {
    for (language, stateless) in [("typescript", false), ("python", true)] {
        let (_bus, node, servers) = crate::real_servers::serve_all().await;
        let (mut calls, mut expected) = (Vec::new(), Vec::new());
        for server in &servers {
            for call in server["calls"].as_array().unwrap() {
                let tool = format!("{}__{}", server["name"].as_str().unwrap(), call["tool"].as_str().unwrap());
                calls.push(json!({"name": tool, "arguments": call["arguments"]}));
                expected.push(call);
            }
        }

        let report =
            run_client(&node.site, language, json!({"command": BINARY, "stateless": stateless, "calls": calls})).await;
        for (at, call) in expected.iter().enumerate() {
            let result = &report["results"][at];
            assert_eq!(result["isError"] == true, call["contains"].is_null(), "{call}: {result}");
            assert_says(result.to_string(), &[call["contains"].as_str().or(call["error_contains"].as_str()).unwrap()]);
        }
        node.stop().await;
    }
}

/// docs/mcp-gateway.md says why the suite's other scenarios cannot apply.
#[tokio::test]
async fn the_conformance_suite_passes_its_scenarios_for_tools_and_transport() {
    let toml = format!("[modules.suite]\ncommand = {}\nargs = {}", json!(python()), json!([fixture("conformance.py")]));
    let (_bus, node) = mesh(&toml).await;
    let (_gateway, url) = listen(&node.site, &["--module", "suite"]).await;
    for scenario in [
        "server-initialize",
        "ping",
        "tools-list",
        "tools-call-simple-text",
        "tools-call-image",
        "tools-call-audio",
        "tools-call-embedded-resource",
        "tools-call-mixed-content",
        "tools-call-error",
        "tools-call-with-progress",
        "json-schema-2020-12",
        "server-sse-multiple-streams",
        "dns-rebinding-protection",
    ] {
        let mut command = node.site.program("conformance");
        let report =
            Running::spawn(command.args(["server", "--url", &url, "--scenario", scenario])).finish().await.ok();
        assert_says(&report, &["SUCCESS", ", 0 failed, 0 warnings"]);
    }
}
