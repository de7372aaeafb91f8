//! The bundles that people copy do their work and publish it, as config/demo.toml serves them.

use crate::site;
use mesh_testkit::{Bus, json, repository};

#[tokio::test]
async fn every_example_answers_and_publishes() {
    let bus = Bus::start().await;
    let site = site().on(&bus).named("demo");
    let site = site.clone().env("MAILDIR", site.path("Maildir")).env("OUTBOX", site.path("outbox.jsonl"));
    let config = repository().join("config/demo.toml");
    let node = site.attach(site.spawn(&["serve", "--config", config.to_str().unwrap()])).await;
    node.settled().await;
    let mut events = node.listen("mesh.event.>").await;
    let mail = json!({"to": "ann@example.com", "subject": "Hello", "body": "größe"});
    for (module, tool, arguments, (key, value), event) in [
        ("shop", "quote", json!({"sku": "A1", "count": 2}), ("count", json!(2)), "quote.made"),
        ("words", "count", json!({"text": "one two three"}), ("words", json!(3)), "text.counted"),
        ("maildir", "mailer.send", mail.clone(), ("to", mail["to"].clone()), "mail.sent"),
        ("outbox", "mailer.send", mail.clone(), ("to", mail["to"].clone()), "mail.sent"),
        ("disk", "free", json!({"path": "/"}), ("path", json!("/")), "space.checked"),
    ] {
        let entry = node.entry(module).await;
        assert_eq!(entry["state"], "ready", "has ./dev setup been run? {entry}");
        assert_eq!(node.call(&format!("{module}.{tool}"), arguments).await.ok()[key], value, "{module}");
        assert_eq!(events.next().await.subject(), format!("mesh.event.{module}.{event}"));
    }
    assert!(std::fs::read_to_string(site.path("outbox.jsonl")).unwrap().contains("größe"));
    assert_eq!(std::fs::read_dir(site.path("Maildir/new")).unwrap().count(), 1);
    assert!(node.request("mesh.seat.mailer.send", &[], mail.to_string().as_bytes()).await.ok()["id"].is_string());
    assert_eq!(
        node.call("disk.crash", json!({})).await.failure("exited"),
        "disk's bundle exited (3): fatal: asked to crash"
    );
    node.stop().await;
    assert_eq!(site.inhabitants(), [0; 0]);
}
