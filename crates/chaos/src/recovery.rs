//! Watches the fleet come back once the faults have stopped.

use crate::fleet::MODULES;
use crate::history::{BAD, Recovery, now};
use crate::world::World;
use crate::{SIZE, traffic};
use futures_util::future::join_all;
use mesh_testkit::Value;
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// Longer than a probation and than a bad version lives, so that neither is mistaken for a recovery.
const STEADY_MS: u64 = 4000;
/// Well past what the checker allows.
const GIVE_UP_MS: u64 = 90_000;
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);

/// Waits until every module on every node serves a good version and every route has had a success, and for a while no
/// plain call has failed. Says whether that came about.
pub(crate) async fn watch(world: &World) -> bool {
    let began = now();
    let mut recovery = Recovery { millis: 0, last: "nothing".to_owned() };
    let mut steady_since = began;

    loop {
        let copies = (0..SIZE).flat_map(|node| MODULES.map(|module| probe(world, node, module)));
        let failing = join_all(copies).await.into_iter().find_map(Result::err);
        let failing = failing.or_else(|| {
            let history = world.history.lock();
            let call = traffic::last_failure(&history, began).filter(|call| call.ended > Some(steady_since))?;
            Some(format!("{:?} by {:?}: {:?}", call.route, call.entry, call.replies))
        });
        if failing.is_some() {
            steady_since = now();
        }

        let trouble = failing.or_else(|| traffic::unserved(&world.history.lock(), began));
        let has_recovered = trouble.is_none() && now() - steady_since >= STEADY_MS;
        if let Some(last) = trouble {
            recovery = Recovery { millis: now() - began, last };
        }
        if has_recovered || recovery.millis > GIVE_UP_MS {
            world.history.lock().recoveries.push(recovery);
            return has_recovered;
        }
        sleep(PAUSE).await;
    }
}

async fn probe(world: &World, node: usize, module: &str) -> Result<(), String> {
    let request = world.cluster.client(node).request(format!("mesh.as.ann.node.n{node}.tool.{module}.who"), "".into());
    let answer = match timeout(PROBE_TIMEOUT, request).await {
        Ok(Ok(reply)) => serde_json::from_slice::<Value>(&reply.payload).unwrap_or_default(),
        Ok(Err(error)) => error.to_string().into(),
        Err(_) => "no answer".into(),
    };

    let is_good = answer["pid"].is_u64() && !answer["version"].as_str().is_some_and(|label| label.starts_with(BAD));
    if is_good { Ok(()) } else { Err(format!("{module} on n{node}: {:.300}", answer.to_string())) }
}
