//! The notify protocol, against a socket.

use crate::{assert_says, site};
use mesh_testkit::{Bus, Signal, Site, json, module, soon};
use std::os::{linux::net::SocketAddrExt, unix::net::SocketAddr};
use std::time::Duration;
use tokio::net::UnixDatagram;

struct Manager(UnixDatagram);

impl Manager {
    fn of(site: Site) -> (Self, Site) {
        let path = site.path("notify.sock");
        (Self(UnixDatagram::bind(&path).unwrap()), site.env("NOTIFY_SOCKET", path))
    }

    /// All that is said up to and with the message that holds `text`.
    async fn until(&self, text: &str) -> String {
        let (mut heard, mut buffer) = (String::new(), [0; 4096]);
        let hear = async {
            while !heard.contains(text) {
                let length = self.0.recv(&mut buffer).await.unwrap();
                heard += &format!("{}\n", str::from_utf8(&buffer[..length]).unwrap());
            }
        };
        soon(&format!("the node notifies {text}"), hear).await;
        heard
    }

    /// All that is said until a while has passed in silence.
    async fn until_silence(&self) -> String {
        let (mut heard, mut buffer) = (String::new(), [0; 4096]);
        let hear = async {
            while let Ok(length) = tokio::time::timeout(Duration::from_millis(500), self.0.recv(&mut buffer)).await {
                heard += str::from_utf8(&buffer[..length.unwrap()]).unwrap();
            }
        };
        soon("the node is silent", hear).await;
        heard
    }
}

#[tokio::test]
async fn ready_comes_once_the_bus_is_connected_and_each_module_is_ready_or_failed() {
    let mut bus = Bus::start().await;
    bus.kill().await;
    let (manager, site) = Manager::of(site().on(&bus));
    let slow = module("slow", &["--await", "go"], "handshake_timeout = '90s'");
    let serve = site.spawn(&["serve", "--config", &site.configure(&(slow + "[modules.broken]\ncommand = './absent'"))]);
    serve.await_log(&bus.port().to_string()).await;
    bus.resume().await;
    let node = site.attach(serve).await;
    assert!(!manager.until_silence().await.contains("READY=1"));
    site.write("go", "");
    let heard = manager.until("READY=1").await;
    assert_eq!(node.entry("slow").await["state"], "ready");
    node.process().signal(Signal::TERM);
    assert_says(heard + &manager.until("STOPPING=1").await, &["STATUS="]);
    node.serve.finish().await.ok();
}

#[tokio::test]
async fn a_reload_is_announced_and_ends_in_ready_even_if_the_file_is_bad() {
    let bus = Bus::start().await;
    let (manager, site) = Manager::of(site().on(&bus));
    let node = site.serve(&module("shop", &[], "")).await;
    manager.until("READY=1").await;
    for toml in [module("added", &[], ""), "no = 'such key'".into()] {
        site.configure(&toml);
        node.process().signal(Signal::HUP);
        assert_says(manager.until("READY=1").await, &["RELOADING=1", "MONOTONIC_USEC="]);
        node.call("added.echo", json!({})).await.ok();
    }
}

#[tokio::test]
async fn the_watchdog_is_fed_only_while_the_node_runs() {
    let bus = Bus::start().await;
    let (manager, site) = Manager::of(site().on(&bus).env("WATCHDOG_USEC", "200000"));
    let node = site.serve(&module("shop", &[], "")).await;
    for _ in 0..3 {
        manager.until("WATCHDOG=1").await;
    }
    node.process().freeze().await;
    manager.until_silence().await;
    node.process().thaw();
    manager.until("WATCHDOG=1").await;
}

#[tokio::test]
async fn a_socket_in_the_abstract_namespace_is_notified_too() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let address = SocketAddr::from_abstract_name(site.path("notify")).unwrap();
    let socket = std::os::unix::net::UnixDatagram::bind_addr(&address).unwrap();
    socket.set_nonblocking(true).unwrap();
    let manager = Manager(UnixDatagram::from_std(socket).unwrap());
    let _node = site.clone().env("NOTIFY_SOCKET", format!("@{}", site.path("notify"))).serve("").await;
    manager.until("READY=1").await;
}
