//! `rollback`, `versions`, and changes that go from node to node.

use super::*;
use crate::assert_says;

async fn pair(keys: &str) -> (Bus, [Node; 2]) {
    let bus = Bus::start().await;
    let serve = async |name| {
        let site = site().on(&bus).named(name);
        site.install("shop", &[]);
        site.serve(&format!("{SHOP}watch = false\n{keys}")).await
    };
    let nodes = [serve("alpha").await, serve("beta").await];
    (bus, nodes)
}

fn ship(nodes: &[Node; 2], flags: &[&str]) {
    nodes.iter().for_each(|node| drop(node.site.install("shop", flags)));
}

async fn both_versions([alpha, beta]: &[Node; 2]) -> Value {
    json!([version(alpha).await, version(beta).await])
}

#[tokio::test]
async fn a_rollback_goes_over_the_fleet_and_holds_until_there_is_a_new_version() {
    let (bus, nodes) = pair("").await;
    let operator = site().on(&bus);
    assert_says(operator.cli(&["rollback", "shop"]).await.failed(1), &["no earlier version on alpha", "on beta"]);
    ship(&nodes, &["--version", "2"]);
    operator.cli(&["restart", "shop"]).await.ok();

    // One that was cut short after the first node goes on where it was.
    operator.cli(&["rollback", "shop", "--node", "alpha"]).await.ok();
    let told = operator.cli(&["rollback", "shop"]).await.ok();
    assert_says(told, &["left shop on alpha: it runs version 1", "rolled back shop on beta: it runs version 1"]);
    assert_eq!(nodes[0].entry("shop").await["error"], Value::Null);
    assert_says(operator.cli(&["status"]).await.ok(), &["warning: shop on beta: version 2", "an operator asked"]);

    let fleet = operator.cli(&["versions", "shop", "--json"]).await.json();
    for (row, node) in fleet.as_array().unwrap().iter().zip(["alpha", "beta"]) {
        let rejected = &row["rejected"][0];
        let seen = json!([row["node"], row["active"]["version"], rejected["version"], rejected["reason"]]);
        assert_eq!(seen, json!([node, "1", "2", "operator"]));
        assert!(rejected["time"].as_str().unwrap() <= row["active"]["since"].as_str().unwrap());
    }

    let [alpha, beta] = nodes;
    let nodes = [restarted(alpha).await, beta];
    crash(&nodes[1]).await;
    assert_says(operator.cli(&["restart", "shop"]).await.ok(), &["still rolled back"]);
    assert_eq!(both_versions(&nodes).await, json!(["1", "1"]));

    operator.cli(&["restart", "shop", "--retry", "--node", "alpha"]).await.ok();
    nodes[1].site.install("shop", &["--version", "3"]);
    operator.cli(&["restart", "shop"]).await.ok();
    assert_eq!(both_versions(&nodes).await, json!(["2", "3"]));
    assert!(!operator.cli(&["status"]).await.ok().contains("warning"));
}

#[tokio::test]
async fn a_restart_stops_at_the_first_node_where_the_version_does_not_start_or_fails_its_probation() {
    let (bus, nodes) = pair("probation = '2s'").await;
    let operator = site().on(&bus);

    ship(&nodes, &CANNOT_START);
    assert_says(operator.cli(&["restart", "shop"]).await.failed(1), &["stopped before beta", "no schema"]);
    ship(&nodes, &["--version", "2", "--crash-after", "700"]);
    let told = operator.cli(&["restart", "shop"]).await.failed(1);
    assert_says(told, &["stopped before beta", "rolled back on alpha", "its time is up"]);
    assert_eq!(both_versions(&nodes).await, json!(["1", "1"]));
    assert_eq!(nodes[1].entry("shop").await["launches"], 1);

    ship(&nodes, &["--version", "3"]);
    operator.cli(&["restart", "shop"]).await.ok();
    assert_eq!(both_versions(&nodes).await, json!(["3", "3"]));
    assert_eq!(versions(&nodes[0]).await["active"]["proven"], true);
}

#[tokio::test]
async fn a_reload_of_all_nodes_stops_at_the_first_that_fails() {
    let (bus, nodes) = pair("").await;
    let operator = site().on(&bus);
    let configure =
        |args: &[&str]| nodes.iter().for_each(|node| drop(node.site.configure(&format!("{SHOP}args = {args:?}"))));

    configure(&CANNOT_START);
    let failed = operator.cli(&["reload", "--all"]).await;
    assert_says(failed.failed(1), &["stopped before beta", "shop failed on alpha"]);
    assert_says(failed.stdout, &["alpha: shop failed", "no schema"]);
    assert_eq!(nodes[1].entry("shop").await["launches"], 1);

    configure(&["--version", "2"]);
    assert_says(operator.cli(&["reload"]).await.ok(), &["alpha: changed: shop", "beta: changed: shop"]);
    assert_eq!(both_versions(&nodes).await, json!(["2", "2"]));
}

#[tokio::test]
async fn a_rollback_that_cannot_be_done_changes_nothing_and_stops() {
    let (bus, nodes) = pair("swap = 'stop-first'").await;
    let operator = site().on(&bus);
    let copies = fs::read_dir(nodes[0].site.path("state/nodes/alpha/versions/shop")).unwrap();
    let copy = copies.map(|entry| entry.unwrap().path()).find(|path| path.extension().is_none()).unwrap();
    ship(&nodes, &["--version", "2"]);
    operator.cli(&["restart", "shop"]).await.ok();

    fs::remove_file(copy).unwrap();
    assert_says(operator.cli(&["rollback", "shop"]).await.failed(1), &["stopped before beta", "missing or damaged"]);
    assert_eq!(both_versions(&nodes).await, json!(["2", "2"]));
    assert_eq!(nodes[0].entry("shop").await["launches"], 2);
}
