//! The examples in the manual do what it says.

mod guide;

use crate::{assert_says, site};
use mesh_testkit::{Running, module, repository};

fn example(page: &str, language: &str) -> String {
    let text = std::fs::read_to_string(repository().join(page)).unwrap();
    text.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0.to_owned()
}

#[tokio::test]
async fn the_python_and_node_examples_call_a_tool_on_the_private_bus() {
    let node = site().serve(&module("shop", &["--tool", "quote"], "")).await;
    let site = node.site.clone().env("NATS_URL", std::fs::read_to_string(node.site.path("state/bus.url")).unwrap());
    std::os::unix::fs::symlink(repository().join("target/tools/node/node_modules"), site.path("node_modules")).unwrap();
    let python = repository().join("target/tools/python/bin/python");
    for (language, file, program) in [("python", "call.py", python), ("js", "call.mjs", "node".into())] {
        let script = site.write(file, example("docs/calling.md", language));
        assert_says(Running::spawn(site.program(program).arg(script)).finish().await.ok(), &["quote", "A1"]);
    }
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let entries = ["docs", "docs/guides"].into_iter().flat_map(|folder| repository().join(folder).read_dir().unwrap());
    let docs = entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension() == Some("md".as_ref()));
    for page in docs.chain(["README.md", "CONTRIBUTING.md", "bundles/README.md"].map(|page| repository().join(page))) {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in
            text.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |line: &str| {
                line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-").replace(['`', '\'', ',', ':'], "")
            };
            let has_anchor = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{} links to {link}", page.display());
        }
    }
}

#[tokio::test]
async fn the_team_demo_runs_the_configuration_of_the_guide() {
    let config = std::fs::read_to_string(repository().join("config/team.toml")).unwrap();
    assert!(config.ends_with(&example("docs/guides/team.md", "toml")));

    let site = site().env("MESH_TOOLS", crate::BINARY);
    let shown = Running::spawn(&mut site.program(repository().join("scripts/demo-team"))).finish().await.ok();
    let refusal = shown.lines().rfind(|line| line.contains("forbidden")).unwrap();
    assert_says(refusal, &["cy", "notes.delete_entities  via gateway"]);
    assert_eq!(site.inhabitants(), [0; 0]);
}

#[tokio::test]
async fn the_first_call_of_the_readme_works() {
    guide::follow("README.md").await;
}

#[tokio::test]
async fn the_guide_for_an_editor_works() {
    guide::follow("docs/guides/editor.md").await;
}

#[tokio::test]
async fn the_guide_for_a_team_works() {
    guide::follow("docs/guides/team.md").await;
}

#[tokio::test]
async fn the_guide_for_a_seat_in_python_works() {
    guide::follow("docs/guides/python-seat.md").await;
}

#[tokio::test]
async fn the_guide_for_a_deployment_works() {
    guide::follow("docs/guides/deployment.md").await;
}

#[tokio::test]
async fn the_guide_for_a_slow_or_failing_call_works() {
    guide::follow("docs/guides/troubleshooting.md").await;
}
