//! What `config permissions` prints, on a real server.

use crate::durable::{STREAM, lines, publish};
use crate::gateway::{Session, said};
use crate::leases::await_holder;
use crate::{assert_says, site};
use mesh_testkit::{Bus, BusOptions, Caller, Node, Signal, Site, eventually, json, module, repository};

const ROLES: [&str; 4] = ["node", "caller", "operator", "module_bank"];

pub(crate) fn every_feature(events: &str) -> String {
    let verbs = ["--tool", "mailer.send", "--tool", "scheduler.tick"];
    let shop = module("shop", &verbs, "seats = ['mailer']\nexclusive_seats = ['scheduler']\npublish = ['order.>']");
    let bank = module("bank", &[], "bus = { user = 'module_bank', password = 'p' }");
    let audit = module("audit", &[], "on = [{ event = 'shop.order.*', tool = 'who' }]");
    [events, &shop, &bank, &audit].concat()
}

fn url(bus: &Bus, role: &str) -> String {
    bus.url().replace("//", &format!("//{role}:p@"))
}

/// A server with a user for each of these roles, and `root`.
async fn with_roles(roles: &str) -> Bus {
    let users = ROLES.map(|role| format!("{{user: {role}, password: p, permissions: $MESH_{}}}", role.to_uppercase()));
    let config = format!("{roles}\nauthorization {{ users: [{}, {{user: root, password: p}}] }}", users.join(", "));
    BusOptions { config, jetstream: true, old: false }.start().await
}

/// A server with the printed roles, and a node that the test reaches as a caller.
pub(crate) async fn guarded(toml: &str) -> (Bus, Node) {
    let site = site();
    let roles = site.cli(&["config", "permissions", "--config", &site.configure(toml)]).await.ok();
    let bus = with_roles(&roles).await;
    let node = site.on_url(&url(&bus, "caller")).env("MESH_TOOLS_BUS__URL", url(&bus, "node")).serve(toml).await;
    node.serve.await_log("node alpha is ready").await;
    (bus, node)
}

pub(crate) fn acting_as(bus: &Bus, role: &str) -> Site {
    site().on_url(&url(bus, role))
}

#[tokio::test]
async fn the_printed_permissions_suffice_for_every_feature() {
    for events in ["", STREAM] {
        let (bus, node) = guarded(&every_feature(events)).await;
        let (caller, operator) = (acting_as(&bus, "caller"), acting_as(&bus, "operator"));
        await_holder(&node, "alpha").await;
        let listener = caller.spawn(&["events", "-n", "1"]);
        listener.await_log("listening").await;
        publish(&node, "shop", json!({"event": "order.placed", "data": {"n": 1}})).await;
        publish(&node, "shop", json!({"event": "order.broken", "data": [1]})).await;
        publish(&node, "bank", json!({"event": "paid"})).await;
        assert_says(listener.finish().await.ok(), &["shop.order.placed"]);
        node.journal("audit").await_calls("who", 1).await;
        let callers =
            "ls,ls shop,seats,call shop.progress steps=2,call --seat mailer.send a=1,call --node alpha shop.who";
        for command in callers.split(',') {
            caller.cli(&command.split(' ').collect::<Vec<_>>()).await.ok();
        }
        assert_eq!(said(&Session::open(&caller, &[]).await.call("shop__who", json!({})).await)["node"], "alpha");
        let held = caller.spawn(&["call", "shop.hold", "{}"]);
        node.journal("shop").await_calls("hold", 1).await;
        held.end(Signal::INT).await;
        node.journal("shop").await_received("notifications/cancelled", 1).await;
        for command in ["status", "calls shop", "logs shop", "health", "restart shop", "reload"] {
            operator.cli(&[command.split(' ').collect(), vec!["--node", "alpha"]].concat()).await.ok();
        }
        Caller::connect(&url(&bus, "operator")).await.request("$SRV.PING", &[], b"").await.ok();
        if events == STREAM {
            assert_eq!(lines(&operator.cli(&["events", "--since", "1h", "--json", "-n", "3"]).await).len(), 3);
            let dead = async || lines(&operator.cli(&["events", "--dead", "--json"]).await).len() == 1;
            eventually("there is a dead letter", dead).await;
            let retried = operator.cli(&["events", "--dead", "--retry"]).await;
            assert_says(&retried.stdout, &["failed again: the arguments must be one JSON object\n"]);
            assert_says(operator.cli(&["events", "--dead", "--drop"]).await.ok(), &["dropped"]);
        }
        node.stop().await;
        let log = bus.server().log();
        assert!(!log.contains("Violation"), "{log}");
    }
}

#[tokio::test]
async fn the_printed_permissions_refuse_what_a_role_does_not_need() {
    let (bus, _node) = guarded(&every_feature(STREAM)).await;
    let everyone = "$JS.API.STREAM.DELETE.MESH_EVENTS $KV.MESH_SEATS.other mesh.event.shop.refund orders.create \
                    $JS.API.STREAM.MSG.DELETE.MESH_EVENTS";
    let outsiders = "mesh.event.shop.order.placed $KV.MESH_SEATS.scheduler mesh.node.alpha.claim _INBOX.forged \
                     mesh.dead.audit $JS.API.STREAM.MSG.DELETE.MESH_EVENTS_DEAD";
    for (role, publish, subscribe) in [
        (
            "node",
            "mesh.tool.shop.who mesh.event.bank.paid mesh.node.beta.ctl.reload",
            "mesh.tool.other.> mesh.node.beta.tool.>",
        ),
        (
            "caller",
            &format!("{outsiders} mesh.node.alpha.ctl.reload mesh.node.alpha.ctl.retry mesh.node.alpha.ctl.drop"),
            "mesh.tool.shop.> mesh.seat.scheduler.>",
        ),
        ("operator", outsiders, "mesh.tool.shop.>"),
        ("module_bank", &format!("{outsiders} mesh.tool.shop.who"), "mesh.event.>"),
    ] {
        let client = Caller::connect(&url(&bus, role)).await;
        let denied = async |what: &str, subject: &str| {
            let says =
                |line: &str| line.contains(what) && line.contains(role) && line.contains(&format!("{subject:?}"));
            eventually(&format!("{role} is denied {subject}"), async || bus.server().log().lines().any(says)).await;
        };
        for subject in everyone.split(' ').chain(publish.split(' ')) {
            client.nats().publish(subject.to_owned(), "".into()).await.unwrap();
            denied("Publish Violation", subject).await;
        }
        for subject in subscribe.split(' ') {
            let _subscription = client.nats().subscribe(subject.to_owned()).await.unwrap();
            denied("Subscription Violation", subject).await;
        }
    }
}

#[tokio::test]
async fn a_server_takes_the_printed_roles_when_it_uses_none_and_keeps_its_tags() {
    let site = site();
    let roles = site.cli(&["config", "permissions", "--config", &site.configure(&every_feature(STREAM))]).await.ok();
    for server in ["nats-server", "nats-server-2.9"] {
        let mut server = site.program(mesh_testkit::tool(server));
        server.args(["-t", "--config", &site.write("nats.conf", &roles)]);
        mesh_testkit::Running::spawn(&mut server).finish().await.ok();
    }

    let system = "accounts { SYS { users: [{user: sys, password: p}] } }\nsystem_account: SYS";
    let bus =
        BusOptions { config: format!("server_tags: [mine]\n{roles}\n{system}"), ..Default::default() }.start().await;
    let server = Caller::connect(&url(&bus, "sys")).await.request("$SYS.REQ.SERVER.PING", &[], b"").await.json();
    assert_eq!(server["server"]["tags"], json!(["mine"]));
}

#[tokio::test]
async fn with_an_inbox_prefix_every_role_works_and_none_can_read_anothers_replies() {
    for events in ["", STREAM] {
        let site = site();
        let toml = format!("bus.inbox_prefix = '_INBOX_node'\n{}", every_feature(events));
        let roles = site.cli(&["config", "permissions", "--config", &site.configure(&toml)]).await.ok();
        let bus = with_roles(&roles).await;
        let node = site.on_url(&url(&bus, "root")).env("MESH_TOOLS_BUS__URL", url(&bus, "node")).serve(&toml).await;
        let acting = |role| acting_as(&bus, role).env("MESH_TOOLS_BUS__INBOX_PREFIX", format!("_INBOX_{role}"));

        await_holder(&node, "alpha").await;
        publish(&node, "bank", json!({"event": "paid"})).await;
        publish(&node, "shop", json!({"event": "order.placed"})).await;
        node.journal("audit").await_calls("who", 1).await;
        acting("caller").cli(&["call", "shop.progress", "steps=2"]).await.ok();
        acting("operator").cli(&["status"]).await.ok();
        assert!(!bus.server().log().contains("Violation"), "{}", bus.server().log());

        let inboxes = ["_INBOX_node.>", "_INBOX_caller.>", "_INBOX_operator.>", "_INBOX_node_module_bank.>"];
        for (role, own) in ROLES.into_iter().zip(inboxes) {
            let client = Caller::connect(&url(&bus, role)).await;
            for inbox in inboxes.into_iter().chain(["_INBOX.>"]).filter(|inbox| *inbox != own) {
                let _subscription = client.nats().subscribe(inbox).await.unwrap();
                let says = |line: &str| line.contains(&format!("user:{role}")) || line.contains(&format!("{role:?}"));
                let denied = |line: &str| says(line) && line.contains(&format!("{inbox:?}"));
                eventually(&format!("{role} is denied {inbox}"), async || bus.server().log().lines().any(denied)).await;
            }
        }
    }
}

#[tokio::test]
async fn no_subject_that_a_caller_names_borrows_the_nodes_rights() {
    let (bus, node) = guarded(&every_feature(STREAM)).await;
    let root = Caller::connect(&url(&bus, "root")).await;
    for subject in ["mesh.event.shop.order.forged", "$KV.MESH_SEATS.scheduler", "orders.create"] {
        let mut heard = root.listen(subject).await;
        for asked in ["mesh.tool.shop.echo", "mesh.tools", "mesh.tools.shop", "mesh.node.alpha.tool.absent.echo"] {
            node.nats().publish_with_reply(asked, subject, r#"{"forged":1}"#.into()).await.unwrap();
        }
        let progress = [("Mesh-Progress-To", subject)];
        node.call_with("shop.progress", &progress, json!({})).await.failure("bad_request");
        node.call("shop.echo", json!({})).await.ok();
        root.round_trip().await;
        assert!(heard.arrived().iter().all(|message| message.text().contains("lease_ms")));
    }
}

#[tokio::test]
async fn the_example_in_deploy_is_what_the_command_prints_and_a_server_takes_it() {
    let example = std::fs::read_to_string(repository().join("deploy/nats-permissions.conf")).unwrap();
    let toml: String = example.split_inclusive('\n').filter_map(|line| line.strip_prefix("#     ")).collect();
    let site = site();
    let printed = site.cli(&["config", "permissions", "--config", &site.write("mesh.toml", toml)]).await.ok();
    assert!(printed.contains("scheduler") && example.contains(&printed), "it should hold:\n{printed}");
    let mut server = site.program(mesh_testkit::tool("nats-server"));
    server.args(["-t", "--config", &site.write("nats.conf", example)]);
    server.envs(["NODE", "CALLER", "OPERATOR"].map(|role| (format!("{role}_PASSWORD"), "password")));
    mesh_testkit::Running::spawn(&mut server).finish().await.ok();
}
