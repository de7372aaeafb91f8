//! Inflicts the faults of one round.
//!
//! They run in lanes: bundles, releases, nodes, servers, disks and so on. A lane has one fault at a time, and the lanes
//! overlap freely.

use crate::cluster::Cluster;
use crate::fleet::Fleet;
use crate::history::{BAD, Fault, Kind, Shared, Span, now};
use crate::link::{Flow, Link};
use crate::plan::Planned;
use crate::wait::within;
use crate::world::World;
use crate::{SIZE, gateways};
use mesh_testkit::{PATIENCE, Process, Signal};
use std::time::Duration;
use tokio::time::{Instant, sleep, sleep_until};

/// How long a lane waits for a new version to run. A node that is down or has a full disk may take longer.
const DEPLOY_PATIENCE: Duration = Duration::from_secs(6);
/// A release that cannot start, one that crashes soon after, and one that fails every call.
const BAD_RELEASES: [&[&str]; 3] = [&["--exit", "1"], &["--crash-after", "400"], &["--fail", "*"]];
/// A full disk and a slow link last at least this long, so that something needs them meanwhile.
const LEAST_HARDSHIP: Duration = Duration::from_secs(2);

pub(crate) async fn inflict(round: &[Planned], world: &mut World) {
    use Kind::*;
    let World { history, fleet, gateways, remote, cluster } = world;
    let (history, fleet, gateways) = (&*history, &*fleet, &*gateways);
    let lane = Lane { round, began: Instant::now(), history };

    let on_servers = [KillServer, FreezeServer, Split, OneWaySplit, KillTwoServers, EmptyDisk];
    tokio::join!(
        lane.run(&[KillBundle, FreezeBundle, Swap, Reload], async |fault| on_bundle(fault, fleet, history).await),
        lane.run(&[GoodRelease, BadRelease], async |fault| release(fault, fleet, history).await),
        lane.run(&[KillNode, FreezeNode, RestartNode, Cut], async |fault| on_node(fault, fleet).await),
        lane.run(&on_servers, async |fault| on_server(fault, cluster, fleet).await),
        lane.run(&[FullDisk], async |fault| {
            fault.during(fleet.fill_disk(fault.target, LEAST_HARDSHIP + fault.hold)).await
        }),
        lane.run(&[KillGateway], async |fault| {
            let target = fault.variant % gateways::COUNT;
            Fault { target, ..fault.during(gateways.kill_for(target, fault.hold)).await }
        }),
        lane.run(&[RestartRemote], async |fault| fault.during(remote.restart(fault.hold)).await),
        lane.run(&[SlowLinks], async |fault| {
            let links: Vec<_> = (0..SIZE).flat_map(|node| fleet.links(node)).chain(gateways.links()).collect();
            fault.during(slow_down(&links, LEAST_HARDSHIP + fault.hold)).await
        }),
    );
}

struct Lane<'a> {
    round: &'a [Planned],
    began: Instant,
    history: &'a Shared,
}

impl Lane<'_> {
    async fn run(&self, kinds: &[Kind], mut inflict: impl AsyncFnMut(&Planned) -> Fault) {
        for planned in self.round.iter().filter(|planned| kinds.contains(&planned.kind)) {
            sleep_until(self.began + planned.due).await;
            let fault = inflict(planned).await;
            self.history.lock().faults.push(fault);
        }
    }
}

impl Planned {
    /// A fault that lasts as long as the action.
    async fn during(&self, action: impl Future) -> Fault {
        let from = now();
        action.await;
        let span = Span { from, to: now() };
        Fault { kind: self.kind, target: self.target, span, severed: Vec::new(), servers: Vec::new() }
    }

    async fn freeze(&self, process: Process) -> Fault {
        self.during(async {
            process.signal(Signal::STOP);
            sleep(self.hold).await;
            process.thaw();
        })
        .await
    }
}

/// Whatever the seed chose, each lull begins with a version on a disk that starts well and must be rolled back.
pub(crate) async fn leave_bad_release(lull: usize, fleet: &Fleet) {
    let (node, version) = (lull % SIZE, format!("{BAD}lull-{lull}"));
    fleet.release(node, &version, BAD_RELEASES[2 - lull % 2]);
    assert!(within(PATIENCE, || fleet.has_run(node, "shop", &version)).await, "n{node} has not tried {version}");
}

async fn await_deploy(history: &Shared, runs: impl FnMut() -> bool) {
    if within(DEPLOY_PATIENCE, runs).await {
        history.lock().prompt_deploys += 1;
    }
}

async fn slow_down(links: &[&Link], time: Duration) {
    for link in links {
        link.set_slow(true);
    }
    sleep(time).await;
    for link in links {
        link.set_slow(false);
    }
}

async fn on_bundle(fault: &Planned, fleet: &Fleet, history: &Shared) -> Fault {
    let (node, version) = (fault.target, format!("v{}", fault.number));
    if let Kind::Swap | Kind::Reload = fault.kind {
        let process = fleet.process(node).await;
        let change = async {
            if fault.kind == Kind::Swap {
                fleet.deploy(node, &version);
            } else {
                fleet.configure(node, &version);
                process.signal(Signal::HUP);
            }
            await_deploy(history, || !fleet.bundles(node, &version).is_empty()).await;
        };
        return fault.during(change).await;
    }

    // A killed bundle is launched again only by a call, which a standby's may not get for long; so another will do.
    let mut bundles = fleet.bundles(node, &format!("{}.journal", fault.module));
    within(PATIENCE, || {
        if bundles.is_empty() {
            bundles = fleet.bundles(node, ".journal");
        }
        !bundles.is_empty()
    })
    .await;
    assert!(!bundles.is_empty(), "n{node} runs no bundle");
    let bundle = bundles[fault.variant % bundles.len()];

    if fault.kind == Kind::FreezeBundle {
        return fault.freeze(bundle).await;
    }
    let tree = fleet.tree_of(node, bundle).await;
    fault
        .during(async {
            bundle.signal(Signal::KILL);
            fleet.expect_end_of(tree).await;
        })
        .await
}

/// Whatever is released stays on the disk, so that a bad version also meets the faults that follow.
async fn release(fault: &Planned, fleet: &Fleet, history: &Shared) -> Fault {
    let (version, flags) = match fault.kind {
        Kind::BadRelease => (format!("{BAD}{}", fault.number), BAD_RELEASES[fault.variant % BAD_RELEASES.len()]),
        _ => (format!("v{}", fault.number), &[][..]),
    };
    fault
        .during(async {
            fleet.release(fault.target, &version, flags);
            await_deploy(history, || fleet.has_run(fault.target, "shop", &version)).await;
        })
        .await
}

async fn on_node(fault: &Planned, fleet: &Fleet) -> Fault {
    let node = fault.target;
    match fault.kind {
        Kind::FreezeNode => fault.freeze(fleet.process(node).await).await,
        Kind::Cut => {
            let cut = async {
                for link in fleet.links(node) {
                    link.set(Flow::Blocked, Flow::Blocked);
                }
                sleep(fault.hold).await;
                for link in fleet.links(node) {
                    link.reset();
                }
            };
            Fault { severed: vec![node], ..fault.during(cut).await }
        }
        kind => {
            let is_killed = kind == Kind::KillNode;
            let ended = fault.during(fleet.end(node, if is_killed { Signal::KILL } else { Signal::TERM })).await;
            fleet.launch(node).await;
            Fault { severed: Vec::from_iter(is_killed.then_some(node)), ..ended }
        }
    }
}

/// Such a fault lasts until the servers can all reach each other again.
async fn on_server(fault: &Planned, cluster: &mut Cluster, fleet: &Fleet) -> Fault {
    let mut servers = vec![fault.target];
    match fault.kind {
        Kind::FreezeServer => return fault.freeze(cluster.servers[fault.target].process()).await,
        Kind::KillTwoServers => servers.push((fault.target + 1) % SIZE),
        // What only two servers have is lost if one of them loses its disk and the other is away.
        Kind::EmptyDisk => cluster.await_replicas().await,
        _ => {}
    }

    let connected = || servers.iter().flat_map(|server| fleet.connected_to(*server));
    let mut severed: Vec<_> = connected().collect();
    let suffer = async {
        match fault.kind {
            Kind::Split | Kind::OneWaySplit => split(fault, cluster).await,
            _ => kill(fault, cluster, &servers).await,
        }
        cluster.await_routes().await;
    };
    // A node may move to such a server in the middle of it.
    let look_on = async {
        loop {
            severed.extend(connected());
            sleep(Duration::from_millis(20)).await;
        }
    };
    let done = tokio::select! {
        done = fault.during(suffer) => done,
        never = look_on => never,
    };
    severed.sort_unstable();
    severed.dedup();

    if fault.kind == Kind::EmptyDisk {
        cluster.await_replicas().await;
    }
    Fault { severed, servers, ..done }
}

async fn kill(fault: &Planned, cluster: &mut Cluster, servers: &[usize]) {
    for server in servers {
        cluster.servers[*server].kill().await;
    }
    if fault.kind == Kind::EmptyDisk {
        cluster.servers[fault.target].lose_store();
    }
    sleep(fault.hold).await;
    for server in servers {
        cluster.servers[*server].resume().await;
    }
}

/// Half of all splits end with the held bytes delivered late, and the others with those bytes lost.
async fn split(fault: &Planned, cluster: &Cluster) {
    let (server, other) = (fault.target, (fault.target + 1) % SIZE);
    let (sent, received) = match fault.kind {
        Kind::Split => (Flow::Blocked, Flow::Blocked),
        _ if fault.variant % 4 < 2 => (Flow::Blocked, Flow::Open),
        _ => (Flow::Open, Flow::Blocked),
    };
    cluster.network.set(server, sent, received);

    let (carries, ()) = tokio::join!(cluster.carries(server, other), sleep(fault.hold));
    assert!(!carries, "the split has not parted s{server} from s{other}");
    if fault.variant.is_multiple_of(2) {
        cluster.network.set(server, Flow::Open, Flow::Open);
    } else {
        cluster.network.reset(server);
    }
}
