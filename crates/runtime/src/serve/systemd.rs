//! What the node tells systemd: that it is ready, reloading or stopping, and that it still responds.

use crate::admin::http::NodeSlot;
use crate::node::{Node, Phase};
use mesh_protocol::State;
use sd_notify::NotifyState;
use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

/// This is the thread that serves calls, and a manager that has stopped reading must not hold it.
const SEND_TIMEOUT: Duration = Duration::from_millis(50);

/// How the node stands, in one line.
pub(super) fn summary(node: &Node) -> String {
    let states: Vec<_> = node.modules().iter().map(|module| module.shown_state()).collect();
    let mut counts = Vec::new();
    for state in [State::Ready, State::Idle, State::Starting, State::Unhealthy, State::Failed] {
        let count = states.iter().filter(|other| **other == state).count();
        if count > 0 {
            counts.push(format!("{count} {state}"));
        }
    }

    let modules = if counts.is_empty() { "no modules".to_owned() } else { format!("modules: {}", counts.join(", ")) };
    if node.bus.is_connected() { modules } else { format!("the bus is lost; {modules}") }
}

/// Runs on the thread that serves calls, so whatever stalls calls stalls this. A lost bus does not count: a restart
/// would not bring it back.
pub(super) async fn feed_watchdog(node: NodeSlot) {
    let Some(period) = sd_notify::watchdog_enabled() else { return };
    loop {
        match node.get().filter(|node| node.phase() == Phase::Running) {
            Some(node) => notify(&[NotifyState::Watchdog, NotifyState::Status(&summary(node))]),
            None => notify(&[NotifyState::Watchdog]),
        }
        tokio::time::sleep(period / 3).await;
    }
}

pub(super) fn notify(states: &[NotifyState<'_>]) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let message: String = states.iter().map(|state| format!("{state}\n")).collect();

    if let Err(error) = send(&socket, &message) {
        tracing::warn!(target: "mesh", "cannot notify systemd: {error}");
    }
}

fn send(socket: &OsStr, message: &str) -> io::Result<()> {
    // `sd_notify::notify` takes every address for a path, but the protocol lets `@` start an abstract one.
    let address = match socket.as_encoded_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(socket)?,
    };

    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(SEND_TIMEOUT))?;
    sender.send_to_addr(message.as_bytes(), &address).map(drop)
}
