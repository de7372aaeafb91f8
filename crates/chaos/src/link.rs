//! The network between one program and another, which can be cut, blocked one way or slowed down.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::{sync::watch, task::JoinSet};

/// A slow link passes one buffer in this time, each way.
const SLOW_PAUSE: Duration = Duration::from_millis(150);
const BUFFER_SIZE: usize = 16 * 1024;

/// What a link does with the bytes that go one way.
#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Flow {
    #[default]
    Open,
    /// Nothing passes, and neither end is told.
    Blocked,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// From the end that connects, and back to it.
    outward: Flow,
    inward: Flow,
    is_slow: bool,
    /// How often its connections have been broken.
    breaks: u64,
}

pub(crate) struct Link {
    pub(crate) port: u16,
    state: watch::Sender<State>,
    /// Cloned for as long as a connection lasts.
    carried: Arc<()>,
    _listener: JoinSet<()>,
}

impl Link {
    pub(crate) async fn to(target_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (state, watched) = watch::channel(State::default());
        let carried = Arc::new(());
        let counter = Arc::downgrade(&carried);

        let mut task = JoinSet::new();
        task.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(carry(near, target_port, watched.clone(), counter.upgrade()));
            }
        });
        Self { port, state, carried, _listener: task }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.carried) > 1
    }

    /// Bytes that were blocked pass once it is open again, as they do when TCP sends them again.
    pub(crate) fn set(&self, outward: Flow, inward: Flow) {
        self.state.send_modify(|state| *state = State { outward, inward, ..*state });
    }

    pub(crate) fn set_slow(&self, is_slow: bool) {
        self.state.send_modify(|state| state.is_slow = is_slow);
    }

    /// Closes its connections, with whatever was blocked in them, and opens it for new ones.
    pub(crate) fn reset(&self) {
        self.state.send_modify(|state| {
            *state = State { breaks: state.breaks + 1, is_slow: state.is_slow, ..State::default() }
        });
    }
}

/// As the value of `NATS_URL`.
pub(crate) fn urls(links: &[Link]) -> String {
    links.iter().map(|link| format!("nats://127.0.0.1:{}", link.port)).collect::<Vec<_>>().join(",")
}

async fn carry(mut near: TcpStream, target_port: u16, state: watch::Receiver<State>, _counted: Option<Arc<()>>) {
    let breaks = state.borrow().breaks;
    let Ok(mut far) = TcpStream::connect((Ipv4Addr::LOCALHOST, target_port)).await else { return };
    let _ = (near.set_nodelay(true), far.set_nodelay(true));
    let (near_reader, near_writer) = near.split();
    let (far_reader, far_writer) = far.split();

    let outward = pass(near_reader, far_writer, state.clone(), |state| state.outward);
    let inward = pass(far_reader, near_writer, state.clone(), |state| state.inward);
    let mut state = state;
    tokio::select! {
        biased;
        _ = state.wait_for(|state| state.breaks != breaks) => {}
        _ = async { tokio::try_join!(outward, inward) } => {}
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
    flow: fn(&State) -> Flow,
) -> std::io::Result<()> {
    let mut buffer = vec![0; BUFFER_SIZE];
    loop {
        let read = from.read(&mut buffer).await;
        if state.borrow().is_slow {
            tokio::time::sleep(SLOW_PAUSE).await;
        }
        // The end of a connection is held back as well.
        let _ = state.wait_for(|state| flow(state) != Flow::Blocked).await;

        match read? {
            0 => return to.shutdown().await,
            size => to.write_all(&buffer[..size]).await?,
        }
    }
}
