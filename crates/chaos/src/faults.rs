//! Plans faults from a seed, and inflicts them.
//!
//! Bundles, nodes and servers each suffer one fault at a time, so JetStream keeps its quorum; the three overlap freely.

use crate::fleet::{Fleet, within};
use crate::history::{Fault, Kind, Shared, Span, now};
use crate::{Cluster, SIZE};
use mesh_testkit::{Bus, PATIENCE, Process, Signal};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

const PACE: Duration = Duration::from_millis(800);
/// Both sides of the lease, the publish timeout and the call timeout.
const HOLDS_MS: [u64; 5] = [50, 200, 600, 1400, 2400];

pub(crate) struct Planned {
    number: u32,
    kind: Kind,
    target: usize,
    module: &'static str,
    hold: Duration,
}

/// Each ten in a row are one of every kind.
pub(crate) fn plan(count: usize, seed: u64) -> Vec<Planned> {
    let (mut rng, mut deck) = (fastrand::Rng::with_seed(seed), Kind::ALL);
    let next = |number: usize| {
        if number.is_multiple_of(deck.len()) {
            rng.shuffle(&mut deck);
        }
        Planned {
            number: number as u32,
            kind: deck[number % deck.len()],
            target: rng.usize(..SIZE),
            module: rng.choice(["work", "work", "cron", "cron", "audit"]).unwrap(),
            hold: Duration::from_millis(rng.choice(HOLDS_MS).unwrap()),
        }
    };
    (0..count).map(next).collect()
}

pub(crate) async fn inflict(plan: Vec<Planned>, cluster: &mut Cluster, fleet: &Fleet, history: &Shared) {
    use Kind::*;
    let lane = Lane { plan: &plan, began: Instant::now(), history };
    tokio::join!(
        lane.run(&[KillBundle, FreezeBundle, Swap, Reload], async |fault| on_bundle(fault, fleet).await),
        lane.run(&[KillNode, FreezeNode, RestartNode, Cut], async |fault| on_node(fault, fleet).await),
        lane.run(&[KillServer, FreezeServer], async |fault| {
            on_server(fault, &mut cluster.servers[fault.target], fleet).await
        }),
    );
}

struct Lane<'a> {
    plan: &'a [Planned],
    began: Instant,
    history: &'a Shared,
}

impl Lane<'_> {
    async fn run(&self, kinds: &[Kind], mut inflict: impl AsyncFnMut(&Planned) -> Fault) {
        for planned in self.plan.iter().filter(|planned| kinds.contains(&planned.kind)) {
            sleep_until(self.began + PACE * planned.number).await;
            let fault = inflict(planned).await;
            self.history.lock().faults.push(fault);
        }
    }
}

impl Planned {
    fn lasted(&self, from: u64, severed: Vec<usize>) -> Fault {
        Fault { kind: self.kind, target: self.target, span: Span { from, to: now() }, severed }
    }

    async fn freeze(&self, process: Process) -> Fault {
        let from = now();
        process.signal(Signal::STOP);
        sleep(self.hold).await;
        process.thaw();
        self.lasted(from, Vec::new())
    }
}

async fn on_bundle(fault: &Planned, fleet: &Fleet) -> Fault {
    let (node, version) = (fault.target, format!("v{}", fault.number));
    let await_bundle = async |word: &str| {
        let mut found = None;
        let look = || {
            found = fleet.bundles(node, word).pop();
            found.is_some()
        };
        within(PATIENCE, look).await;
        found.unwrap_or_else(|| panic!("n{node} runs no bundle with {word}"))
    };
    if let Kind::Swap | Kind::Reload = fault.kind {
        let (process, from) = (fleet.process(node).await, now());
        if fault.kind == Kind::Swap {
            fleet.deploy(node, &version);
        } else {
            fleet.configure(node, &version);
            process.signal(Signal::HUP);
        }
        await_bundle(&version).await;
        return fault.lasted(from, Vec::new());
    }
    // A killed bundle is launched again only by a call, which a standby's may not get for long; so another will do.
    let bundle = match fleet.bundles(node, &format!("{}.journal", fault.module)).pop() {
        Some(bundle) => bundle,
        None => await_bundle(".journal").await,
    };
    if fault.kind == Kind::FreezeBundle {
        return fault.freeze(bundle).await;
    }
    let (tree, from) = (fleet.tree_of(node, bundle).await, now());
    bundle.signal(Signal::KILL);
    fleet.expect_end_of(tree).await;
    fault.lasted(from, Vec::new())
}

async fn on_node(fault: &Planned, fleet: &Fleet) -> Fault {
    let (node, from) = (fault.target, now());
    match fault.kind {
        Kind::FreezeNode => fault.freeze(fleet.process(node).await).await,
        Kind::Cut => {
            fleet.set_cut(node, true);
            sleep(fault.hold).await;
            fleet.set_cut(node, false);
            fault.lasted(from, vec![node])
        }
        kind => {
            let killed = kind == Kind::KillNode;
            fleet.end(node, if killed { Signal::KILL } else { Signal::TERM }).await;
            let done = fault.lasted(from, Vec::from_iter(killed.then_some(node)));
            fleet.launch(node).await;
            done
        }
    }
}

async fn on_server(fault: &Planned, server: &mut Bus, fleet: &Fleet) -> Fault {
    if fault.kind == Kind::FreezeServer {
        return fault.freeze(server.process()).await;
    }
    let (from, severed) = (now(), fleet.connected_to(fault.target));
    server.kill().await;
    sleep(fault.hold).await;
    server.resume().await;
    fault.lasted(from, severed)
}
