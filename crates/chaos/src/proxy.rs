//! The wire between one node and one server, which can be cut.

use std::net::Ipv4Addr;
use std::sync::Arc;
use tokio::net::{TcpListener, TcpStream};
use tokio::{sync::watch, task::JoinSet};

pub(crate) struct Proxy {
    pub(crate) port: u16,
    cut: watch::Sender<bool>,
    /// Cloned for as long as a connection lasts.
    carried: Arc<()>,
    _listener: JoinSet<()>,
}

impl Proxy {
    pub(crate) async fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let (port, (cut, is_cut), carried) =
            (listener.local_addr().unwrap().port(), watch::channel(false), Arc::new(()));
        let (mut task, counter) = (JoinSet::new(), Arc::downgrade(&carried));
        task.spawn(async move {
            while let Ok((node, _)) = listener.accept().await {
                tokio::spawn(carry(node, server_port, is_cut.clone(), counter.upgrade()));
            }
        });
        Self { port, cut, carried, _listener: task }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.carried) > 1
    }

    /// While it is cut nothing passes and neither end is told. Mending it closes the connections that it had.
    pub(crate) fn set_cut(&self, cut: bool) {
        self.cut.send_replace(cut);
    }
}

async fn carry(mut node: TcpStream, server_port: u16, mut cut: watch::Receiver<bool>, _counted: Option<Arc<()>>) {
    let Ok(mut server) = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port)).await else { return };
    let _ = (node.set_nodelay(true), server.set_nodelay(true));
    tokio::select! {
        biased;
        _ = cut.wait_for(|cut| *cut) => {}
        _ = tokio::io::copy_bidirectional(&mut node, &mut server) => return,
    }
    let _ = cut.wait_for(|cut| !cut).await;
}
