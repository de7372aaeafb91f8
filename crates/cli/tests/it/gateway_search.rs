//! `mcp --search`: three tools in place of all.

use crate::gateway::{Session, assert_fails, said};
use crate::{assert_says, mesh, shop};
use mesh_testkit::{Value, eventually, json, module, repository};

pub(crate) fn names_in(result: &Value) -> Vec<String> {
    said(result)["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

async fn search(session: &mut Session, query: &str) -> Vec<String> {
    names_in(&session.call("search_tools", json!({"query": query})).await)
}

#[tokio::test]
async fn a_tool_is_found_by_its_name_its_description_or_its_parameters() {
    let tool = |name: &str, about: &str, properties: Value| {
        let schema = json!({"type": "object", "properties": properties});
        json!({"name": name, "description": about, "inputSchema": schema})
    };
    let list = json!({"tools": [
        tool("createInvoice", "Bills a customer.", json!({})),
        tool("stock.count_units", &format!("Counts\n  {}", "größer ".repeat(100)), json!({})),
        tool("ship", "Sends a parcel, but no invoice.", json!({"postalCode": {"description": "The district."}})),
        tool("order", "", json!({"lines": {"type": "array", "items": {"properties": {"sku": {}}}}})),
    ]});
    let (_bus, node) = shop(&["--list", &list.to_string()], "").await;

    for mut session in [Session::open(&node.site, &["--search"]).await, Session::stateless(&node.site, &["--search"])] {
        assert_eq!(session.names().await, ["search_tools", "describe_tool", "call_tool"]);
        assert_eq!(search(&mut session, "invoices").await, ["shop__createInvoice", "shop__ship"]);
        for (query, name) in [
            ("billing", "shop__createInvoice"),
            ("UNITS", "shop__stock_count_units"),
            ("postal", "shop__ship"),
            ("district", "shop__ship"),
            ("sku", "shop__order"),
        ] {
            let found = search(&mut session, query).await;
            assert!(found.len() == 1 && found[0].starts_with(name), "{query}: {found:?}");
        }
        assert_eq!(search(&mut session, "shop__ship").await[0], "shop__ship");

        let long = said(&session.call("search_tools", json!({"query": "shop count", "limit": 1})).await);
        let summary = long["tools"][0]["description"].as_str().unwrap();
        assert!(summary.starts_with("Counts größer") && summary.ends_with('…') && summary.len() < 210, "{summary}");
        assert_eq!((long["tools"].as_array().unwrap().len(), &long["searched"]), (1, &json!(4)));
        assert_eq!(search(&mut session, "weather ?!").await, [""; 0]);
    }
}

#[tokio::test]
async fn a_description_and_a_call_are_those_of_the_full_list() {
    let (_bus, node) = shop(&["--library"], "").await;
    let (mut full, mut session) =
        tokio::join!(Session::open(&node.site, &[]), Session::open(&node.site, &["--search"]));

    for tool in full.tools().await {
        assert_eq!(said(&session.call("describe_tool", json!({"name": tool["name"]})).await), tool);
    }
    let described = session.call("describe_tool", json!({"name": "shop__who"})).await;
    assert_says(described["content"][1]["text"].as_str().unwrap(), &["instructions of the server shop"]);

    let arguments = r#"{"n":123456789012345678901234567890,"s":"\u00e9"}"#;
    let params = format!(r#"{{"name":"call_tool","arguments":{{"name":"shop__echo","arguments":{arguments}}}}}"#);
    session.write(format!(r#"{{"jsonrpc":"2.0","id":900,"method":"tools/call","params":{params}}}"#));
    assert_eq!(session.answer(900).await["result"]["content"][0]["text"], arguments);

    let quoted = json!({"name": "shop__echo", "arguments": "{\"n\":\n1}"});
    assert_eq!(said(&session.call("call_tool", quoted).await), json!({"n": 1}));

    let arguments = json!({"name": "shop__progress", "arguments": {"steps": 1, "ms": 1}});
    session
        .result("tools/call", json!({"name": "call_tool", "arguments": arguments, "_meta": {"progressToken": 7}}))
        .await;
    assert_eq!(session.hear("notifications/progress").await["params"]["progressToken"], 7);
}

#[tokio::test]
async fn each_mistake_is_a_result_that_a_model_can_act_on() {
    let (_bus, node) = shop(&[], "").await;
    let mut session = Session::open(&node.site, &["--search"]).await;

    for (tool, arguments, words) in [
        ("search_tools", json!({}), "query is required"),
        ("search_tools", json!({"query": ["a"]}), "as a string"),
        ("search_tools", json!({"query": "a".repeat(1025)}), "1024 bytes"),
        ("search_tools", json!({"query": "a", "limit": 0}), "1 to 50"),
        ("describe_tool", json!({"name": "shop.who"}), "the nearest is shop__who"),
        ("call_tool", json!({"name": "shop__woh"}), "the nearest is shop__who"),
        ("call_tool", json!({"name": "call_tool"}), "no tool named call_tool"),
        ("call_tool", json!({"name": "shop__echo", "path": "/"}), "has no path; give the tool"),
        ("call_tool", json!({"name": "shop__echo", "arguments": "[1]"}), "must be an object"),
        ("call_tool", json!({"name": "shop__crash", "arguments": {"stderr": "error: no ink"}}), "no ink"),
    ] {
        assert_fails(&session.call(tool, arguments).await, &[words]);
    }
}

#[tokio::test]
async fn the_search_follows_the_mesh_and_the_list_stays_the_same() {
    let (_bus, node) = mesh(&module("shop", &["--tool", "refund"], "")).await;
    let mut session = Session::open(&node.site, &["--search"]).await;
    assert_eq!(search(&mut session, "refund exchange").await, ["shop__refund"]);

    node.call("shop.relist", json!({"tools": ["exchange"]})).await.ok();
    eventually("the new tool is found", async || search(&mut session, "refund exchange").await == ["shop__exchange"])
        .await;
    assert_eq!(session.changes(), 0);
}

#[tokio::test]
async fn what_a_flag_leaves_out_is_neither_found_nor_described_nor_called() {
    let (_bus, node) = shop(&[], "").await;
    let mut session = Session::open(&node.site, &["--search", "--only", "shop__who"]).await;
    assert_eq!(search(&mut session, "shop who echo").await, ["shop__who"]);
    for tool in ["describe_tool", "call_tool"] {
        assert_fails(&session.call(tool, json!({"name": "shop__echo"})).await, &["no tool named shop__echo"]);
    }
}

/// Prints the figures of docs/performance.md with `--nocapture`.
#[tokio::test]
async fn most_queries_find_the_right_tool_of_the_public_servers_among_the_first_five() {
    let (_bus, node, _) = crate::real_servers::serve_all().await;
    let (mut full, mut session) =
        tokio::join!(Session::open(&node.site, &[]), Session::open(&node.site, &["--search"]));
    let queries = std::fs::read_to_string(repository().join("tests/search-queries.json")).unwrap();
    let queries = serde_json::from_str::<Value>(&queries).unwrap()["queries"].take();
    let (queries, all) = (queries.as_array().unwrap(), full.names().await);

    let (mut first, mut in_five, mut bytes) = (0, 0, 0);
    for query in queries {
        let right: Vec<String> = serde_json::from_value(query["right"].clone()).unwrap();
        assert!(right.iter().all(|name| all.contains(name)), "{query}");

        let found = session.call("search_tools", json!({"query": query["query"]})).await;
        let described = session.call("describe_tool", json!({"name": right[0]})).await;
        bytes += found.to_string().len() + described.to_string().len();
        match names_in(&found).iter().position(|name| right.contains(name)) {
            Some(place) => (first, in_five) = (first + usize::from(place == 0), in_five + 1),
            None => println!("missed: {}", query["query"]),
        }
    }

    let (whole, short) = (json!(full.tools().await).to_string().len(), json!(session.tools().await).to_string().len());
    println!("{} tools, {} queries: {first} first, {in_five} in the first five", all.len(), queries.len());
    println!("lists of {whole} and {short} bytes; a search and a description take {}", bytes / queries.len());
    assert!(queries.len() == 40 && in_five >= 30 && short * 10 < whole);

    // A model cannot know that this one runs only as a task.
    let call = json!({"name": "everything__simulate-research-query", "arguments": {"topic": "tea"}});
    assert_says(session.call("call_tool", call).await.to_string(), &["Research Report: tea"]);
}
